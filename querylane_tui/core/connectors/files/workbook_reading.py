"""A sheet of an Excel workbook, as columns of text."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetTypeEnum, SheetVisibleEnum

from querylane_tui.core.connectors.files.delimited import Sheet, write_rows
from querylane_tui.core.connectors.files.header import SAMPLE_ROWS, Row, find_header
from querylane_tui.core.connectors.resource_settings import FileSettings
from querylane_tui.core.problems import NodeError, unknown


class WorkbookFile:
    def __init__(
        self, name: str, path: Path, settings: FileSettings, copy: Path, check_cancelled: Callable[[], None]
    ) -> None:
        try:
            with CalamineWorkbook.from_path(path) as workbook:
                sheet, others = _choose(name, workbook, settings.sheet)
        except CalamineError as error:
            raise NodeError(f"{name} is cut short, has a password, or isn't an Excel workbook: {error}") from None
        top = sheet.start[0] if sheet.start else 0  # `skip` counts from the sheet's first row, as the user does
        rows = [[""] * sheet.width] * top + [
            list(map(_text, row))
            for row in sheet.to_python(nrows=SAMPLE_ROWS + (settings.skip or 0), preserve_errors=True)
        ]
        header = find_header(name, rows, settings, width=sheet.width)
        typed: set[int] = set()

        def body() -> Iterator[Row]:
            cells: Iterator[Any] = sheet.iter_rows(preserve_errors=True)
            for number, row in enumerate(cells):
                if number >= header.above + header.is_a_row:
                    row = row[len(row) - sheet.width :]
                    typed.update(position for position, cell in enumerate(row) if not isinstance(cell, str))
                    yield list(map(_text, row))

        longest = write_rows(copy, sheet.width, body(), check_cancelled)
        texts = frozenset(
            column
            for position, column in enumerate(header.names)
            if position not in typed and column not in settings.types
        )
        description = f"the sheet {sheet.name}" + (
            f" (there is also {', '.join(others)})" if others and not settings.sheet else ""
        )
        self._sheet = Sheet(
            name, copy, header, "cells", description, tidied=True, longest_row=longest, text_columns=texts
        )

    def as_it_is(self) -> Sheet:
        return self._sheet

    tidied = as_it_is


def _choose(name: str, workbook: CalamineWorkbook, wanted: str | None) -> tuple[CalamineSheet, list[str]]:
    load = partial(workbook.get_sheet_by_name, load_merged_cells=False)
    if wanted:
        if not (match := [each for each in workbook.sheet_names if each.lower() == wanted.lower()]):
            raise NodeError(f"{name}: {unknown('sheet', wanted, workbook.sheet_names)}")
        return load(match[0]), []
    names = [
        each.name
        for each in workbook.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
    ]
    filled = (sheet for sheet in map(load, names) if sheet.height)
    if (first := next(filled, None)) is None:
        raise NodeError(f"{name} is empty.")
    if (first.width == 1 or first.height == 1) and any(other.width > 1 and other.height > 1 for other in filled):
        raise NodeError(f"The first sheet of {name} looks like notes. Set `sheet` to one of: {', '.join(names)}.")
    return first, [each for each in names if each != first.name]


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e16 else repr(cell)
    if isinstance(cell, datetime):
        return cell.isoformat()
    return cell.value if isinstance(cell, CellError) else str(cell)
