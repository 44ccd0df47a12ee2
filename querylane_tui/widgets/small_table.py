"""A few rows as aligned lines, with some cells marked."""

from collections.abc import Collection, Sequence

from rich.text import Text

from querylane_tui.store.records import Row, to_json
from querylane_tui.widgets.grid import cell_text
from querylane_tui.widgets.theme import fitted, text

_WIDEST_CELL = 32


def table_lines(names: Sequence[Text], rows: Sequence[Sequence[Text]], widest: int = _WIDEST_CELL) -> list[Text]:
    """Returns the heading, and a line for each row."""
    widths = [min(max(cell.cell_len for cell in cells), widest) for cells in zip(names, *rows, strict=True)]
    lines = [Text("  ", end="").join(map(fitted, cells, widths)) for cells in (names, *rows)]
    for line in lines:
        line.rstrip()
    return lines


def sample_lines(rows: Sequence[Row], marked: Collection[str], style: str) -> list[Text]:
    """The marked columns come first, so that a narrow pane shows them."""
    if not rows:
        return []
    names = sorted(rows[0], key=lambda name: name not in marked)
    cells = [[_cell(row.get(name), style if name in marked else "") for name in names] for row in rows]
    return table_lines([text((name, "dim underline")) for name in names], cells)


def _cell(value: object, style: str) -> Text:
    if value is not None and not isinstance(value, str):
        value = to_json(value).decode()
    cell = cell_text(value)
    if value == "":
        cell = text(('""', "dim"))
    cell.stylize(style)
    return cell
