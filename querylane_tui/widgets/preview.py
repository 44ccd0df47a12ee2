"""The first rows of a source, as a form shows them."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.text import Text

from querylane_tui.widgets.grid import cell_text
from querylane_tui.widgets.small_table import table_lines
from querylane_tui.widgets.theme import fitted, text

if TYPE_CHECKING:
    from querylane_tui.core.analysis.trials import Preview

_ROWS = 4
_NOTES = 2
_WIDEST = 18


def preview_text(preview: "Preview", width: int, redact: Callable[[str], str]) -> Text:
    columns = preview.columns[: width // 3]
    lines = [
        [text((column.name, "bold")) for column in columns],
        [text((column.type.lower(), "cyan")) for column in columns],
    ]
    lines += [[cell_text(cell) for cell in row[: len(columns)]] for row in preview.rows[:_ROWS]]
    table = table_lines(lines[0], lines[1:], _WIDEST)
    notes = [text((redact(note), "dim")) for note in preview.notes[-_NOTES:]]
    return Text("\n").join(fitted(line, width) for line in table + notes)
