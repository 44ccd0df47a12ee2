"""A chart's rows, reduced in the engine to as many points as a screen can show."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from math import floor, log10

from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.engines.values import Value
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.models import Chart

_BUCKETS = 400
_MOST_BARS = 200
_MOST_SERIES = 6
_BINS = 16
_DAY = 86_400


@dataclass
class Plot:
    kind: str
    names: list[str]
    bars: list[tuple[str, list[float | None]]]
    """Each group's label, and its value in each series that has one."""
    points: list[list[tuple[float, float]]]
    x_label: Callable[[float], str] = str
    remark: str = ""

    @property
    def heights(self) -> list[float]:
        return [0, *(value for _, values in self.bars for value in values if value is not None)]


def present(values: list[float | None]) -> list[tuple[int, float]]:
    """Returns a group's values, each after its series' number."""
    return [(series, value) for series, value in enumerate(values) if value is not None]


def number_label(value: float) -> str:
    if 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def plot(rows: Rows, total: int, chart: Chart) -> Plot:
    """Reduces the rows to what a chart draws. Raises NodeError."""
    values = {name.lower(): value for name, value in rows.values().items()}
    types = {each.name.lower(): each.type for each in rows.layout()}
    names = chart.y or [chart.x]
    for name in (chart.x, *names, *filter(None, [chart.series])):
        if name.lower() not in values:
            raise NodeError(f"The result has no column {name}.")
        if name in names and values[name.lower()].family != "number":
            raise NodeError(f"{name} is {types[name.lower()]}, and a chart needs numbers there.")
    x = values[chart.x.lower()]
    ys = [f"CAST({values[name.lower()].sql} AS DOUBLE)" for name in names]
    label = f"left(coalesce({x.text}, 'null'), 60)"
    in_order = f"{rows.source} {rows.order}"
    drawn = Plot(chart.kind, names, [], [], number_label)
    if chart.series:
        ys = _split(rows, ys[0], values[chart.series.lower()], drawn)
    if chart.kind == "bar" and chart.series:
        _add_grouped_bars(rows, x, ys, drawn)
        return drawn
    if chart.kind == "bar":
        heights = ", ".join(f"if(abs({y}) <= 1.7976931348623157e308, {y}, NULL) AS y{n}" for n, y in enumerate(ys))
        drawn.bars = [
            (row[0], list(row[1:])) for row in rows.ask(f"SELECT {label}, {heights} FROM {in_order} LIMIT {_MOST_BARS}")
        ]
        if total > _MOST_BARS:
            drawn.remark = f"The first {_MOST_BARS} of {total:,} rows"
        else:
            drawn.remark = ""
        return drawn
    if chart.kind == "histogram":
        drawn.bars = [(label, [count]) for label, count in histogram(rows, x)]
        return drawn
    if x.family == "moment":
        along = x.seconds
        drawn.x_label = lambda seconds: _moment(seconds, x, with_time=not x.is_whole)
    elif x.family == "number":
        along = f"CAST({x.sql} AS DOUBLE)"
    elif chart.series:  # the series share their labels, which are drawn in order
        along = f"CAST(dense_rank() OVER (ORDER BY {x.text}) - 1 AS DOUBLE)"
        [labels] = rows.ask(f"SELECT min({label}), max({label}) FROM {rows.source}")
        drawn.x_label = lambda position: str(labels[position > 0])
    else:  # text is drawn in the order of the rows
        along = f"CAST(row_number() OVER ({rows.order}) - 1 AS DOUBLE)"
        ends = [rows.ask(f"SELECT {label} FROM {in_order} LIMIT 1 OFFSET {max(n, 0)}") for n in (0, total - 1)]
        drawn.x_label = lambda position: str(ends[position > 0][0][0])
    for y in ys:
        pairs = f"(SELECT {along} AS x, {y} AS y FROM {rows.source}) WHERE abs(x) < 1e300 AND abs(y) < 1e300"
        [(x_low, x_high, y_low, y_high)] = rows.ask(f"SELECT min(x), max(x), min(y), max(y) FROM {pairs}")
        if x_low is None:
            drawn.points.append([])
        elif chart.kind == "scatter":
            cell = f"{_bucket('x', x_low, x_high, _BUCKETS)}, {_bucket('y', y_low, y_high, _BUCKETS // 3)}"
            drawn.points.append(rows.ask(f"SELECT min(x), min(y) FROM {pairs} GROUP BY {cell}"))
        else:  # the lowest and highest of each stretch, so that no spike is lost
            stretch = _bucket("x", x_low, x_high, _BUCKETS)
            extremes = rows.ask(f"SELECT min_by(x, y), min(y), max_by(x, y), max(y) FROM {pairs} GROUP BY {stretch}")
            drawn.points.append(sorted({point for each in extremes for point in (each[:2], each[2:])}))
    return drawn


def _split(rows: Rows, y: str, series: Value, drawn: Plot) -> list[str]:
    """Names the series after the column's most common values, and returns the y of each, null in the others' rows."""
    value = f"coalesce({series.text}, 'null')"
    found = rows.ask(
        f"SELECT v, count(*) OVER () FROM (SELECT {value} AS v FROM {rows.source}) AS t"
        f" GROUP BY v ORDER BY count(*) DESC, v LIMIT {_MOST_SERIES}"
    )
    drawn.names = sorted(name for name, _ in found)
    if found and found[0][1] > _MOST_SERIES:
        drawn.remark = f"The {_MOST_SERIES} most common of {found[0][1]:,} values"
    return [f"CASE WHEN {value} = {rows.dialect.literal(name)} THEN {y} END" for name in drawn.names]


def _add_grouped_bars(rows: Rows, x: Value, ys: list[str], drawn: Plot) -> None:
    sums = "".join(f", sum(if(abs({y}) < 1e300, {y}, NULL)), count({y})" for y in ys)
    label = f"min(left(coalesce({x.text}, 'null'), 60))"
    found = rows.ask(
        f"SELECT {label}{sums} FROM {rows.source} GROUP BY {x.sql} ORDER BY {x.sql} LIMIT {_MOST_BARS + 1}"
    )
    drawn.bars = [(row[0], list(row[1::2])) for row in found[:_MOST_BARS]]
    are_sums = any(count > 1 for row in found for count in row[2::2])
    remarks = [drawn.remark, "Sums" if are_sums else "", f"The first {_MOST_BARS} groups" if found[_MOST_BARS:] else ""]
    drawn.remark = " · ".join(filter(None, remarks))


def histogram(rows: Rows, value: Value) -> list[tuple[str, int]]:
    """Counts the finite numbers or times in equal stretches. Those of numbers start at round values."""
    is_a_moment = value.family == "moment"
    along = value.seconds if is_a_moment else f"CAST({value.sql} AS DOUBLE)"
    finite = f"(SELECT {along} AS x FROM {rows.source}) WHERE abs(x) < 1e300"
    [(low, high)] = rows.ask(f"SELECT min(x), max(x) FROM {finite}")
    if low is None:
        return []
    step = round_step(high - low, _BINS)
    if is_a_moment and high - low >= _BINS * _DAY / 4:
        step = max(round_step((high - low) / _DAY, _BINS), 1) * _DAY
    elif value.is_whole:
        step = max(step, _DAY if is_a_moment else 1)
    start = floor(low / step) * step
    bins = floor((high - start) / step) + 1
    counts = dict(
        rows.ask(f"SELECT {_bucket('x', start, start + bins * step, bins)}, count(*) FROM {finite} GROUP BY 1")
    )

    def label(edge: float) -> str:
        if is_a_moment:
            return _moment(edge, value, with_time=step < _DAY or _has_a_zone(value))
        return tick_label(edge, step)

    return [(f"≥ {label(start + n * step)}", counts.get(n, 0)) for n in range(bins)]


def round_step(span: float, most_steps: int) -> float:
    """Returns the least of 1, 2 or 5 times a power of ten that covers the span in so many steps."""
    if span < 1e-300:
        return 1.0
    power = 10.0 ** floor(log10(span / most_steps))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor * most_steps >= span)


def tick_label(value: float, step: float) -> str:
    """Writes a multiple of a round step, with just the digits that tell it from its neighbours."""
    places = max(-floor(log10(step)), 0)
    if places > 8 or abs(value) >= 1e15:
        return f"{value:.6g}"
    return f"{value + 0.0:,.{places}f}"


def _bucket(value: str, low: float, high: float, buckets: int) -> str:
    share = f"({value} - CAST('{low!r}' AS DOUBLE)) / CAST('{(high - low) or 1.0!r}' AS DOUBLE)"
    return f"CAST(greatest(least(floor({share} * {buckets} + 1e-9), {buckets - 1}), 0) AS INTEGER)"


def _has_a_zone(value: Value) -> bool:
    return "WITH TIME ZONE" in value.type_name.upper()


def _moment(seconds: float, value: Value, *, with_time: bool) -> str:
    """A time with a zone is written in the machine's, as the grid has it."""
    try:
        moment = datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds)
        moment = moment.astimezone() if _has_a_zone(value) else moment
    except (OverflowError, ValueError):
        return "…"
    return moment.strftime("%Y-%m-%d %H:%M" if with_time else "%Y-%m-%d")
