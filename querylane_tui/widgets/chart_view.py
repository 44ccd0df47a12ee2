"""The Chart tab: lines and points in braille dots, bars in blocks."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from math import ceil, floor
from typing import TYPE_CHECKING

from rich.text import Text

from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.theme import Part, fitted, text

if TYPE_CHECKING:
    from querylane_tui.core.analysis.plotting import Plot

_COLOURS = ("blue", "yellow", "green", "magenta", "cyan", "red")
_FILLS = "█▒░▓"
_EMPTY_BRAILLE = 0x2800
_DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
"""The bit of each dot of a braille character, which is two dots wide and four high."""
Point = tuple[float, float]


class ChartView(Listing):
    def __init__(self) -> None:
        super().__init__(id="chart")
        self._plot: Plot | None = None

    def explain(self, why: Text) -> None:
        self._plot = None
        self.show([Entry(why, lead=Text(), selectable=False)])

    def draw(self, plot: "Plot") -> None:
        self._plot = plot
        if plot.bars:
            cursor = self.cursor if self.has_focus else None
            self.show([Entry(line) for line in _bars(plot, self.size.width - 1)], cursor)
        elif any(plot.points):
            self.show([Entry(line, selectable=False) for line in _dots(plot, self.size.width, self.size.height)])
        else:
            self.explain(text(("There are no values to draw.", "dim")))

    def on_resize(self) -> None:
        if self._plot:
            self.draw(self._plot)


def _legend(plot: "Plot", marks: str) -> Text:
    parts: list[Part] = []
    for series, name in enumerate(plot.names):
        parts.append((f"{marks[series % len(marks)]} {name}  ", _colour(series)))
    return text(*parts, (plot.remark, "dim"))


def _bars(plot: "Plot", width: int) -> Iterator[Text]:
    from querylane_tui.core.analysis.plotting import number_label, present

    values = plot.heights
    low = min(values)
    high = max(values)
    label_width = min(max(text(label).cell_len for label, _ in plot.bars), width // 3)
    number_width = max(len(number_label(value)) for value in values)
    room = max(width - label_width - number_width - 2, 1)
    # Work in halves, since the distance between the widest doubles would overflow.
    span = (high / 2 - low / 2) or 1

    def position(value: float) -> int:
        return round((value / 2 - low / 2) / span * room)

    yield _legend(plot, _FILLS)
    for label, row in plot.bars:
        if not present(row):
            yield text(fitted(text(label), label_width, right=True), (" ∅ null", "dim"))
        for number, (series, value) in enumerate(present(row)):
            start = position(min(0, value))
            end = position(max(0, value))
            bar = _FILLS[series % len(_FILLS)] * (end - start)
            if value and not bar:
                bar = "▏"
            name = fitted(text(label if number == 0 else ""), label_width, right=True)
            yield text(name, " " * (start + 1), (bar, _colour(series)), (f" {number_label(value)}", "dim"))


def _axis(low: float, high: float, rows: int) -> tuple[float, float, dict[int, str]]:
    """Returns round ends for the y axis, and the label of each row that has one. The last of those is the bottom row."""
    from querylane_tui.core.analysis.plotting import round_step, tick_label

    step = round_step(high - low, max(rows // 2 - 1, 2))
    first = floor(low / step)
    steps = max(ceil(high / step) - first, 1)
    rows_a_step = max((rows - 1) // steps, 1)
    ticks = {(steps - n) * rows_a_step: tick_label((first + n) * step, step) for n in range(steps + 1)}
    return first * step, (first + steps) * step, ticks


def _dots(plot: "Plot", width: int, height: int) -> Iterator[Text]:
    xs, ys = zip(*(point for series in plot.points for point in series), strict=True)
    x_low = min(xs)
    x_high = max(xs)
    y_low, y_high, ticks = _axis(min(ys), max(ys), max(height - 2, 4))
    rows = max(ticks) + 1
    margin = max(map(len, ticks.values()))
    columns = max(width - margin - 2, 2)

    def in_dots(x: float, y: float) -> Point:
        across = (x - x_low) / (x_high - x_low or 1)
        down = (y_high - y) / (y_high - y_low or 1)
        return across * (columns * 2 - 1), 1.5 + down * (rows - 1) * 4

    bits: dict[tuple[int, int], int] = defaultdict(int)
    colours: dict[tuple[int, int], str] = {}
    # The first series is drawn last, so that a character which several series share has its colour.
    for series, points in reversed(list(enumerate(plot.points))):
        dots = [in_dots(x, y) for x, y in points]
        if plot.kind == "line":
            dots += _dots_between(dots)
        for x, y in dots:
            column, across = divmod(round(x), 2)
            row, down = divmod(round(y), 4)
            bits[row, column] |= _DOTS[across][down]
            colours[row, column] = _colour(series)
    yield _legend(plot, "●")
    for row in range(rows):
        axis = "┤" if row in ticks else "│"
        line = text((f"{ticks.get(row, ''):>{margin}} {axis}", "dim"))
        for column in range(columns):
            if (row, column) in bits:
                line.append(chr(_EMPTY_BRAILLE + bits[row, column]), colours[row, column])
            else:
                line.append(" ")
        yield line
    first = text((plot.x_label(x_low), "dim"))
    last = text((plot.x_label(x_high), "dim"))
    yield text(" " * (margin + 2), fitted(first, columns - last.cell_len), last)


def _dots_between(points: list[Point]) -> list[Point]:
    """Returns the dots that join each point to the next with a straight line."""
    dots = []
    for (x0, y0), (x1, y1) in pairwise(points):
        steps = int(max(abs(x1 - x0), abs(y1 - y0))) + 1
        dots += [(x0 + (x1 - x0) * step / steps, y0 + (y1 - y0) * step / steps) for step in range(1, steps)]
    return dots


def _colour(series: int) -> str:
    return _COLOURS[series % len(_COLOURS)]
