"""The lines of the Columns tab."""

from collections.abc import Callable, Sequence

from rich.text import Text

from querylane_tui.widgets.grid import Page
from querylane_tui.widgets.listing import Entry
from querylane_tui.widgets.small_table import table_lines
from querylane_tui.widgets.theme import text

_STATISTICS = ("nulls", "distinct", "min", "max", "mean")


def column_entries(
    columns: Sequence[tuple[str, str]], statistics: Page | None, describe: Callable[[str], str]
) -> list[Entry]:
    """Returns a table with a heading, and a line for each column whose value is the column's position."""
    titles = ["column", "type"]
    rows = [[text(name), text((type.lower(), "cyan"))] for name, type in columns]
    widest = 200
    if statistics is not None:
        titles += _STATISTICS
        widest = 24
        for row, values in zip(rows, statistics, strict=True):
            row.extend(text(value or "") for value in values)
    elif any(describe(name) for name, _ in columns):
        titles.append("description")
        for row, (name, _) in zip(rows, columns, strict=True):
            row.append(text(describe(name)))
    heading = [text((title, "bold")) for title in titles]
    first, *lines = table_lines(heading, rows, widest)
    entries = [Entry(first, lead=Text(), selectable=False)]
    return entries + [Entry(line, position, lead=Text()) for position, line in enumerate(lines)]
