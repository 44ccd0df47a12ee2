"""The Chart tab: lines and points in braille dots, bars in blocks."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TYPE_CHECKING

from rich.text import Text

from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.theme import Part, fitted, text

if TYPE_CHECKING:
    from querylane_tui.core.analysis.plotting import Plot

_COLOURS = ("blue", "yellow", "green", "magenta", "cyan", "red")
_FILLS = "█▒░▓"
_DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))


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
            self.show(
                [Entry(line) for line in _bars(plot, self.size.width - 1)], self.cursor if self.has_focus else None
            )
        elif any(plot.points):
            self.show([Entry(line, selectable=False) for line in _dots(plot, self.size.width, self.size.height)])
        else:
            self.explain(text(("There are no values to draw.", "dim")))

    def on_resize(self) -> None:
        if self._plot:
            self.draw(self._plot)


def _legend(plot: "Plot", marks: str) -> Text:
    parts: list[Part] = [
        (f"{marks[n % len(marks)]} {name}  ", _COLOURS[n % len(_COLOURS)]) for n, name in enumerate(plot.names)
    ]
    return text(*parts, (plot.remark, "dim"))


def _bars(plot: "Plot", width: int) -> Iterator[Text]:
    from querylane_tui.core.analysis.plotting import number_label

    values = [value for _, row in plot.bars for value in row]
    low = min(0, *values)
    high = max(0, *values)
    label_width = min(max(text(label).cell_len for label, _ in plot.bars), width // 3)
    room = max(width - label_width - max(len(number_label(value)) for value in values) - 2, 1)
    span = high / 2 - low / 2 or 1  # halves, so that the widest doubles don't overflow
    yield _legend(plot, _FILLS)
    for label, row in plot.bars:
        for n, value in enumerate(row):
            start, end = (round((each / 2 - low / 2) / span * room) for each in sorted((0, value)))
            bar = _FILLS[n % len(_FILLS)] * (end - start) or ("▏" if value else "")
            name = fitted(text("" if n else label), label_width, right=True)
            yield text(name, " " * (start + 1), (bar, _COLOURS[n % len(_COLOURS)]), (f" {number_label(value)}", "dim"))


def _dots(plot: "Plot", width: int, height: int) -> Iterator[Text]:
    from querylane_tui.core.analysis.plotting import number_label

    xs, ys = zip(*(point for series in plot.points for point in series), strict=True)
    x_low = min(xs)
    x_high = max(xs)
    y_low = min(ys)
    y_high = max(ys)
    rows = max(height - 2, 2)
    ticks = {row: number_label(y_high - (y_high - y_low) * row / (rows - 1)) for row in (0, (rows - 1) // 2, rows - 1)}
    margin = max(map(len, ticks.values()))
    columns = max(width - margin - 2, 2)
    cells: dict[tuple[int, int], tuple[int, int]] = {}
    for number, series in reversed(list(enumerate(plot.points))):
        dots = [
            (
                (x - x_low) / (x_high - x_low or 1) * (columns * 2 - 1),
                (y_high - y) / (y_high - y_low or 1) * (rows * 4 - 1),
            )
            for x, y in series
        ]
        for (x0, y0), (x1, y1) in pairwise(dots[:]) if plot.kind == "line" else ():
            steps = int(max(abs(x1 - x0), abs(y1 - y0))) + 1
            dots += [(x0 + (x1 - x0) * step / steps, y0 + (y1 - y0) * step / steps) for step in range(1, steps)]
        for x, y in dots:
            (column, across) = divmod(round(x), 2)
            (row, down) = divmod(round(y), 4)
            cells[row, column] = (cells.get((row, column), (0, 0))[0] | _DOTS[across][down], number)
    yield _legend(plot, "●")
    for row in range(rows):
        line = text((f"{ticks.get(row, ''):>{margin}} {'┤' if row in ticks else '│'}", "dim"))
        for column in range(columns):
            bits, number = cells.get((row, column), (0, 0))
            line.append(chr(0x2800 + bits) if bits else " ", _COLOURS[number % len(_COLOURS)] if bits else None)
        yield line
    first = text((plot.x_label(x_low), "dim"))
    last = text((plot.x_label(x_high), "dim"))
    yield text(" " * (margin + 2), fitted(first, columns - last.cell_len), last)
