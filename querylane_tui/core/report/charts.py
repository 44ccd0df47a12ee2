"""A chart node's picture, as shapes that the report's template turns into SVG."""

from contextlib import closing
from dataclasses import dataclass, field
from math import ceil, floor
from typing import NamedTuple

from querylane_tui.core.analysis.plotting import Plot, number_label, plot, present, round_step, tick_label
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.models import Chart
from querylane_tui.core.project.results import Results
from querylane_tui.store.records import Execution

WIDTH = 720
_HEIGHT = 240
_MARGIN = 130
_BAR_STEP = 16
_MOST_BARS = 60
_LONGEST_LABEL = 18


class Label(NamedTuple):
    x: float
    y: float
    text: str
    anchor: str = "end"


class Bar(NamedTuple):
    series: int
    x: float
    y: float
    width: float


@dataclass
class Picture:
    names: list[str] = field(default_factory=list)
    remark: str = ""
    height: int = 0
    labels: list[Label] = field(default_factory=list)
    bars: list[Bar] = field(default_factory=list)
    paths: list[str] = field(default_factory=list)
    """One for each series."""
    are_dots: bool = False


def picture_of(chart: Chart, execution: Execution, results: Results) -> Picture:
    if not (execution.result and execution.report.outputs):
        return Picture(remark="The chart's rows are no longer kept.")
    try:
        with closing(results.browse(StoredTable.of(execution, next(iter(execution.report.outputs))))) as browser:
            drawn = plot(browser.shown(), browser.rows, chart)
    except NodeError:
        return Picture(remark="The chart can't be drawn from these rows.")
    if drawn.bars and drawn.names:
        return _bars(drawn)
    return _points(drawn) if any(drawn.points) else Picture(remark="The chart has no values to draw.")


def _bars(drawn: Plot) -> Picture:
    groups = drawn.bars[: max(_MOST_BARS // len(drawn.names), 1)]
    cut = f"Only the first {len(groups)} are drawn" if groups != drawn.bars else ""
    picture = Picture(drawn.names, " · ".join(filter(None, [drawn.remark, cut])))
    # In halves, since the distance between the widest doubles would overflow.
    halves = [value / 2 for value in drawn.heights]
    low, span = min(halves), max(halves) - min(halves) or 1

    def x_of(value: float) -> float:
        return round(_MARGIN + (value / 2 - low) / span * (WIDTH - _MARGIN - 80), 1)

    for name, values in groups:
        label = name if len(name) <= _LONGEST_LABEL else f"{name[: _LONGEST_LABEL - 1]}…"
        picture.labels.append(Label(_MARGIN - 6, picture.height + 11, label))
        if not present(values):
            picture.height += _BAR_STEP
        for series, value in present(values):
            start, end = x_of(min(value, 0)), x_of(max(value, 0))
            picture.bars.append(Bar(series, start, picture.height, round(end - start, 1)))
            picture.labels.append(Label(end + 4, picture.height + 11, number_label(value), "start"))
            picture.height += _BAR_STEP
    return picture


def _points(drawn: Plot) -> Picture:
    picture = Picture(drawn.names, drawn.remark, _HEIGHT, are_dots=drawn.kind == "scatter")
    xs, ys = zip(*(point for series in drawn.points for point in series), strict=True)
    left, right = min(xs), max(xs)
    step = round_step(max(ys) - min(ys), 5)
    lowest = floor(min(ys) / step)
    steps = max(ceil(max(ys) / step) - lowest, 1)

    def place(x: float, y: float) -> tuple[float, float]:
        across = (x - left) / (right - left or 1) * (WIDTH - _MARGIN - 10)
        up = (y / step - lowest) / steps * (_HEIGHT - 34)
        return round(_MARGIN + across, 1), round(_HEIGHT - 24 - up, 1)

    for tick in (step * (lowest + number) for number in range(steps + 1)):
        picture.labels.append(Label(_MARGIN - 8, place(left, tick)[1] + 4, tick_label(tick, step)))
    picture.labels.append(Label(_MARGIN, _HEIGHT - 4, drawn.x_label(left), "start"))
    picture.labels.append(Label(WIDTH - 10, _HEIGHT - 4, drawn.x_label(right)))
    for series in drawn.points:
        places = [f"{x} {y}" for x, y in (place(*point) for point in series)]
        # A line of no length is a dot.
        picture.paths.append(f"M{('h0M' if picture.are_dots else 'L').join(places)}h0" if places else "")
    return picture
