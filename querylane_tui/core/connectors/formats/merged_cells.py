"""A cell that spans several rows has its value only in the first, and shows it for them all."""

from collections.abc import Iterable, Iterator, Sequence

from querylane_tui.core.connectors.formats.workbook_markup import Position

NumberedCells = tuple[int, list[object]]


def filled_down(
    rows: Iterable[NumberedCells], merged: Sequence[tuple[Position, int]], left: int
) -> Iterator[NumberedCells]:
    """Gives each row the values that span it. The rows are numbered from 1, and start in the sheet's column `left`.

    A number to the right of ordinary cells is more likely an amount than a key, and would then count several times.
    """
    spans = {(row + 1, column - left): last + 1 for (row, column), last in merged}
    columns = sorted({column for _, column in spans if column >= 0})
    leading = {column for number, column in enumerate(columns) if number == column}
    spanning: dict[int, tuple[object, int]] = {}
    for number, row in rows:
        for column in (each for each in columns if each < len(row)):
            value, last = spanning.get(column, ("", 0))
            if (number, column) in spans:
                if column in leading or not isinstance(row[column], int | float):
                    spanning[column] = row[column], spans[number, column]
            elif number <= last and row[column] == "" and any(cell != "" for cell in row):
                row[column] = value
        yield number, row
