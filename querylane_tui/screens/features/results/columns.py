"""The lines of the Columns tab."""

from collections.abc import Sequence

from rich.text import Text

from querylane_tui.widgets.grid import Page
from querylane_tui.widgets.listing import Entry
from querylane_tui.widgets.theme import fitted, text

_STATISTICS = ("nulls", "distinct", "min", "max", "mean")


def column_entries(columns: Sequence[tuple[str, str]], statistics: Page | None) -> list[Entry]:
    """Returns a table with a heading, and a line for each column whose value is the column's position."""
    titles = ["column", "type"]
    rows = [[text(name), text((type.lower(), "cyan"))] for name, type in columns]
    widest = 200
    if statistics is not None:
        titles += _STATISTICS
        widest = 24
        for row, values in zip(rows, statistics, strict=True):
            row.extend(text(value or "") for value in values)
    heading = [text((title, "bold")) for title in titles]
    widths = [min(max(cell.cell_len for cell in cells), widest) for cells in zip(heading, *rows, strict=True)]

    def line(cells: list[Text]) -> Text:
        return Text("  ").join(map(fitted, cells, widths))

    entries = [Entry(line(heading), lead=Text(), selectable=False)]
    return entries + [Entry(line(row), position, lead=Text()) for position, row in enumerate(rows)]
