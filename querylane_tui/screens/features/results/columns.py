"""The lines of the Columns tab."""

from collections.abc import Callable, Sequence

from rich.text import Text

from querylane_tui.widgets.grid import Page, short_number
from querylane_tui.widgets.listing import Entry
from querylane_tui.widgets.small_table import table_lines
from querylane_tui.widgets.theme import text

_WIDE_ENOUGH_FOR_TYPES = 76
_STATISTICS = ("nulls", "distinct", "min", "max", "mean")


def column_entries(
    columns: Sequence[tuple[str, str]], statistics: Page | None, describe: Callable[[str], str], width: int
) -> list[Entry]:
    """Returns a table with a heading, and a line for each column whose value is the column's position."""
    titles = ["column", "type"]
    rows = [[text(name), text((type.lower(), "cyan"))] for name, type in columns]
    widest = 200
    if statistics is not None:
        # In a narrow pane the types give way, and the name, min and max share what the counts and the mean leave.
        kept = 2 if width >= _WIDE_ENOUGH_FOR_TYPES else 1
        titles[kept:] = _STATISTICS
        widest = max((width - 30) // (2 + kept), 8)
        for row, values in zip(rows, statistics, strict=True):
            row[kept:] = (text(value or "") for value in (*values[:-1], short_number(values[-1] or "")))
    elif any(describe(name) for name, _ in columns):
        titles.append("description")
        for row, (name, _) in zip(rows, columns, strict=True):
            row.append(text(describe(name)))
    heading = [text((title, "bold")) for title in titles]
    first, *lines = table_lines(heading, rows, widest)
    # Only descriptions are worth a second line.
    lead = Text() if statistics is None else None
    entries = [Entry(first, lead=lead, selectable=False)]
    return entries + [Entry(line, position, lead=lead) for position, line in enumerate(lines)]
