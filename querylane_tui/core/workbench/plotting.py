"""A chart node's rows, reduced in the engine to as many points as a screen can show."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from querylane_tui.core.engines.duck.browsing import StoredTable
from querylane_tui.core.engines.duck.values import NUMBERS, column_sql, text_sql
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
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def plot(table: StoredTable, chart: Chart) -> Plot:
    """Raises NodeError."""
    types = {name.lower(): type for name, type in table.columns}
    source, names = f'{table.table} AS "#"', chart.y or [chart.x]
    for name in (chart.x, *names):
        if name.lower() not in types:
            raise NodeError(f"The result has no column {name}. Run the node again.")
        if name in names and types[name.lower()].id not in NUMBERS:
            raise NodeError(f"{name} is {types[name.lower()]}, and a chart needs numbers there.")
    x_type, x, ys = (
        types[chart.x.lower()],
        column_sql(chart.x),
        [f"CAST({column_sql(name)} AS DOUBLE)" for name in names],
    )
    label = f"left(coalesce({text_sql(x, x_type)}, 'null'), 60)"
    drawn = Plot(chart.kind, names, [], [], number_label)
    if chart.kind == "bar":
        values = ", ".join(f"if(isfinite({y}), {y}, 0)" for y in ys)
        drawn.bars = [
            (row[0], list(row[1:]))
            for row in table.cursor.run(f"SELECT {label}, {values} FROM {source} LIMIT {_MOST_BARS}")
        ]
        drawn.remark = f"The first {_MOST_BARS} of {table.rows:,} rows" if table.rows > _MOST_BARS else ""
        return drawn
    if x_type.id == "date" or x_type.id.startswith("timestamp"):
        along, drawn.x_label = f"epoch({x})", lambda seconds: _moment(seconds, with_time=x_type.id != "date")
    elif x_type.id in NUMBERS:
        along = f"CAST({x} AS DOUBLE)"
    else:  # text is drawn in the order of the rows
        along = "CAST(row_number() OVER () - 1 AS DOUBLE)"
        ends = [
            table.cursor.run(f"SELECT {label} FROM {source} LIMIT 1 OFFSET {max(n, 0)}") for n in (0, table.rows - 1)
        ]
        drawn.x_label = lambda position: str(ends[position > 0][0][0])
    for y in ys:
        pairs = f"(FROM (SELECT {along} AS x, {y} AS y FROM {source}) WHERE abs(x) < 1e300 AND abs(y) < 1e300)"
        x_low, x_high, y_low, y_high = table.cursor.one(f"SELECT min(x), max(x), min(y), max(y) FROM {pairs}")
        if x_low is None:
            drawn.points.append([])
        elif chart.kind == "histogram":
            counts = dict(
                table.cursor.run(f"SELECT {_bucket('x', x_low, x_high, _BINS)}, count(*) FROM {pairs} GROUP BY 1")
            )
            step = (x_high - x_low) / _BINS
            drawn.bars = [
                (f"≥ {number_label(x_low + n * step)}", [counts.get(n, 0)]) for n in range(_BINS if step else 1)
            ]
        elif chart.kind == "scatter":
            cell = f"{_bucket('x', x_low, x_high, _BUCKETS)}, {_bucket('y', y_low, y_high, _BUCKETS // 3)}"
            drawn.points.append(table.cursor.run(f"SELECT min(x), min(y) FROM {pairs} GROUP BY {cell}"))
        else:  # the lowest and highest of each stretch, so that no spike is lost
            extremes = (
                f"SELECT unnest([{{x: arg_min(x, y), y: min(y)}}, {{x: arg_max(x, y), y: max(y)}}]) AS p FROM {pairs}"
            )
            grouped = f"{extremes} GROUP BY {_bucket('x', x_low, x_high, _BUCKETS)}"
            drawn.points.append(table.cursor.run(f"SELECT DISTINCT p.x, p.y FROM ({grouped}) ORDER BY ALL"))
    return drawn


def _bucket(value: str, low: float, high: float, buckets: int) -> str:
    return f"least(floor(({value} - '{low!r}'::DOUBLE) / '{(high - low) or 1.0!r}'::DOUBLE * {buckets}), {buckets - 1})::INTEGER"


def _moment(seconds: float, *, with_time: bool) -> str:
    try:
        return (datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds)).strftime(
            "%Y-%m-%d %H:%M" if with_time else "%Y-%m-%d"
        )
    except OverflowError:
        return "…"
