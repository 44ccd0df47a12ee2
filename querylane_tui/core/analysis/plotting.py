"""A chart node's rows, reduced in the engine to as many points as a screen can show."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.models import Chart

_BUCKETS = 400
_MOST_BARS = 200
_BINS = 16


@dataclass
class Plot:
    kind: str
    names: list[str]
    bars: list[tuple[str, list[float]]]
    points: list[list[tuple[float, float]]]
    x_label: Callable[[float], str] = str
    remark: str = ""


def number_label(value: float) -> str:
    if 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def plot(rows: Rows, total: int, chart: Chart) -> Plot:
    """Reduces the rows to what a chart draws. Raises NodeError."""
    values = {name.lower(): value for name, value in rows.values().items()}
    types = {each.name.lower(): each.type for each in rows.layout()}
    names = chart.y or [chart.x]
    for name in (chart.x, *names):
        if name.lower() not in values:
            raise NodeError(f"The result has no column {name}. Run the node again.")
        if name in names and values[name.lower()].family != "number":
            raise NodeError(f"{name} is {types[name.lower()]}, and a chart needs numbers there.")
    x = values[chart.x.lower()]
    ys = [f"CAST({values[name.lower()].sql} AS DOUBLE)" for name in names]
    label = f"left(coalesce({x.text}, 'null'), 60)"
    in_order = f"{rows.source} {rows.order}"
    drawn = Plot(chart.kind, names, [], [], number_label)
    if chart.kind == "bar":
        heights = ", ".join(f"if(abs({y}) <= 1.7976931348623157e308, {y}, 0) AS y{n}" for n, y in enumerate(ys))
        drawn.bars = [
            (row[0], list(row[1:])) for row in rows.ask(f"SELECT {label}, {heights} FROM {in_order} LIMIT {_MOST_BARS}")
        ]
        if total > _MOST_BARS:
            drawn.remark = f"The first {_MOST_BARS} of {total:,} rows"
        else:
            drawn.remark = ""
        return drawn
    if x.family == "moment":
        along = x.seconds
        drawn.x_label = lambda seconds: _moment(seconds, with_time=not x.is_whole)
    elif x.family == "number":
        along = f"CAST({x.sql} AS DOUBLE)"
    else:  # text is drawn in the order of the rows
        along = f"CAST(row_number() OVER ({rows.order}) - 1 AS DOUBLE)"
        ends = [rows.ask(f"SELECT {label} FROM {in_order} LIMIT 1 OFFSET {max(n, 0)}") for n in (0, total - 1)]
        drawn.x_label = lambda position: str(ends[position > 0][0][0])
    for y in ys:
        pairs = f"(SELECT {along} AS x, {y} AS y FROM {rows.source}) WHERE abs(x) < 1e300 AND abs(y) < 1e300"
        [(x_low, x_high, y_low, y_high)] = rows.ask(f"SELECT min(x), max(x), min(y), max(y) FROM {pairs}")
        if x_low is None:
            drawn.points.append([])
        elif chart.kind == "histogram":
            counts = dict(rows.ask(f"SELECT {_bucket('x', x_low, x_high, _BINS)}, count(*) FROM {pairs} GROUP BY 1"))
            step = (x_high - x_low) / _BINS
            drawn.bars = [
                (f"≥ {number_label(x_low + n * step)}", [counts.get(n, 0)]) for n in range(_BINS if step else 1)
            ]
        elif chart.kind == "scatter":
            cell = f"{_bucket('x', x_low, x_high, _BUCKETS)}, {_bucket('y', y_low, y_high, _BUCKETS // 3)}"
            drawn.points.append(rows.ask(f"SELECT min(x), min(y) FROM {pairs} GROUP BY {cell}"))
        else:  # the lowest and highest of each stretch, so that no spike is lost
            stretch = _bucket("x", x_low, x_high, _BUCKETS)
            extremes = rows.ask(f"SELECT min_by(x, y), min(y), max_by(x, y), max(y) FROM {pairs} GROUP BY {stretch}")
            drawn.points.append(sorted({point for each in extremes for point in (each[:2], each[2:])}))
    return drawn


def _bucket(value: str, low: float, high: float, buckets: int) -> str:
    share = f"({value} - CAST('{low!r}' AS DOUBLE)) / CAST('{(high - low) or 1.0!r}' AS DOUBLE)"
    return f"CAST(least(floor({share} * {buckets}), {buckets - 1}) AS INTEGER)"


def _moment(seconds: float, *, with_time: bool) -> str:
    try:
        return (datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds)).strftime(
            "%Y-%m-%d %H:%M" if with_time else "%Y-%m-%d"
        )
    except OverflowError:
        return "…"
