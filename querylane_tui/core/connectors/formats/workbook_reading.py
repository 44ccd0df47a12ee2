"""A sheet of an Excel workbook, as columns of text."""

import zlib
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, is_zipfile

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
    ZipError,
)

from querylane_tui.core.connectors.formats.delimited import Sheet, write_rows
from querylane_tui.core.connectors.formats.header import find_header, sample_of
from querylane_tui.core.connectors.formats.options import ReadOptions
from querylane_tui.core.connectors.formats.preamble import TextRow
from querylane_tui.core.connectors.formats.workbook_markup import Markup, padded, read_markup, repack
from querylane_tui.core.problems import NodeError, unknown

_DAMAGE = (CalamineError, BadZipFile, zlib.error, EOFError, ParseError, KeyError, StopIteration)


class WorkbookFile:
    def __init__(
        self,
        name: str,
        path: Path,
        settings: ReadOptions,
        new_scratch_file: Callable[[], Path],
        check_cancelled: Callable[[], None],
    ) -> None:
        try:
            try:
                sheet, others = _open(name, path, settings.sheet)
            except ZipError:
                repacked = new_scratch_file().with_suffix(".xlsx")
                repack(path, repacked, check_cancelled)
                sheet, others = _open(name, repacked, settings.sheet)
            # An older Excel's file, named as a newer one's, is no zip.
            if is_zipfile(path):
                markup = read_markup(name, path, sheet.name, check_cancelled)
            else:
                markup = Markup()
        except _DAMAGE as error:
            raise NodeError(f"{name} is cut short, has a password, or isn't an Excel workbook: {error}") from None
        texts = (list(map(_text, row)) for row in _rows(sheet, markup))
        header = find_header(name, sample_of(texts, settings.skip), settings, width=sheet.width)
        kinds: list[set[type]] = [set() for _ in range(sheet.width)]

        def body() -> Iterator[TextRow]:
            for row in islice(_rows(sheet, markup), header.above + header.is_a_row, None):
                for seen, cell in zip(kinds, row, strict=True):
                    seen.add(type(cell))
                yield list(map(_text, row))

        copy = new_scratch_file()
        longest = write_rows(copy, sheet.width, body(), check_cancelled)
        columns = dict(zip(header.names, kinds, strict=True))
        description = f"the sheet {sheet.name}"
        if others and not settings.sheet:
            description += f" (there is also {', '.join(others)})"
        self._sheet = Sheet(
            name,
            copy,
            header,
            "cells",
            description,
            tidied=True,
            longest_row=longest,
            text_columns=frozenset(
                each for each, seen in columns.items() if seen <= {str} and each not in settings.types
            ),
            duration_columns=frozenset(each for each, seen in columns.items() if timedelta in seen),
            notes=tuple(markup.notes),
        )

    def as_it_is(self) -> Sheet:
        return self._sheet

    tidied = as_it_is


def _open(name: str, path: Path, wanted: str | None) -> tuple[CalamineSheet, list[str]]:
    with CalamineWorkbook.from_path(path) as workbook:
        return _choose(name, workbook, wanted)


def _rows(sheet: CalamineSheet, markup: Markup) -> Iterator[list[object]]:
    """Yields the cells from the sheet's first row, where `skip` counts from, and from its first column that has any."""
    if not sheet.height:
        return
    left = sheet.start[1] if sheet.start else 0
    rows: Iterator[Any] = sheet.iter_rows(preserve_errors=True)
    for number, cells in enumerate(rows):
        row: list[object] = list(cells[len(cells) - sheet.width :])
        if markup.padding:
            row = [_with_padding(cell, markup.padding.get((number, left + n))) for n, cell in enumerate(row)]
        yield row


def _with_padding(cell: object, format: str | None) -> object:
    if not format or isinstance(cell, bool) or not isinstance(cell, int | float):
        return cell
    if cell >= 0 and cell == int(cell):
        return padded(int(cell), format)
    return cell


def _choose(name: str, workbook: CalamineWorkbook, wanted: str | None) -> tuple[CalamineSheet, list[str]]:
    load = partial(workbook.get_sheet_by_name, load_merged_cells=False)
    if wanted:
        match = [each for each in workbook.sheet_names if each.lower() == wanted.lower()]
        if not match:
            raise NodeError(f"{name}: {unknown('sheet', wanted, workbook.sheet_names)}")
        return load(match[0]), []
    names = [
        each.name
        for each in workbook.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
    ]
    filled = (sheet for sheet in map(load, names) if sheet.height)
    first = next(filled, None)
    if first is None:
        raise NodeError(f"{name} is empty.")
    if (first.width == 1 or first.height == 1) and any(other.width > 1 and other.height > 1 for other in filled):
        raise NodeError(f"The first sheet of {name} looks like notes. Set `sheet` to one of: {', '.join(names)}.")
    return first, [each for each in names if each != first.name]


def _text(cell: object) -> str:
    if isinstance(cell, float):
        if cell.is_integer() and abs(cell) < 1e16:
            return str(int(cell))
        return repr(cell)
    if isinstance(cell, datetime):
        return cell.isoformat()
    if isinstance(cell, timedelta):
        hours, rest = divmod(abs(cell), timedelta(hours=1))
        sign = "-" if cell < timedelta(0) else ""
        return f"{sign}{hours}:{str(rest).removeprefix('0:')}"
    if isinstance(cell, CellError):
        return cell.value
    return str(cell)
