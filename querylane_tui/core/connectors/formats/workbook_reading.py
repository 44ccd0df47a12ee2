"""A sheet of a workbook, as columns of text."""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile, ZipFile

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
from querylane_tui.core.connectors.formats.header import LONGEST_PREAMBLE, Header, find_header, sample_of
from querylane_tui.core.connectors.formats.memory import Memory
from querylane_tui.core.connectors.formats.merged_cells import filled_down
from querylane_tui.core.connectors.formats.options import ALL_SHEETS, ReadOptions
from querylane_tui.core.connectors.formats.stray_rows import NumberedRow, StrayRows
from querylane_tui.core.connectors.formats.workbook_gaps import close_gaps, extent_of, original_columns
from querylane_tui.core.connectors.formats.workbook_markup import Markup, padded, part_of_sheet, read_markup, repack
from querylane_tui.core.local.names import unique_names
from querylane_tui.core.problems import NodeError, unknown
from querylane_tui.core.wording import first_few

_ROWS_OF_A_FULL_SHEET = (65_536, 1_048_576)
_MOST_EMPTY_CELLS = 10_000_000
_DAY_ZERO = datetime(1899, 12, 31)
_WRITTEN_NUMBER = re.compile(r"\W*\d[\d\s]*[.,][\d.,]+\W*")
_DAMAGE = (CalamineError, BadZipFile, zlib.error, EOFError, ParseError, KeyError, StopIteration)


class WorkbookFile:
    def __init__(
        self,
        name: str,
        path: Path,
        settings: ReadOptions,
        memory: Memory,
        new_scratch_file: Callable[[], Path],
        check_cancelled: Callable[[], None],
    ) -> None:
        try:
            book = _Book(name, path, settings.skip or 0, new_scratch_file, check_cancelled)
            (sheet, markup_file, closed_rows, moved_columns), others = book.choose(settings.sheet)
            markup = read_markup(name, markup_file, sheet.name, check_cancelled) if markup_file else Markup()
        except _DAMAGE as error:
            raise _damaged(name, error) from None
        if not settings.sheet:
            memory.note_sheet(name, sheet.name, others)
        memory.note_currencies(name, markup.currencies)
        if markup.uncomputed and not settings.formulas:
            raise NodeError(
                f"{markup.uncomputed} Open the workbook in a spreadsheet, and save it."
                ' To read it as it is, set formulas = "as_saved".'
            )
        texts = (list(map(_text, row)) for row in _rows(sheet, markup))
        sample = sample_of(texts, settings.skip)
        header = find_header(name, sample, settings, memory, width=sheet.width)
        header = _named_by_original_places(header, sheet.start[1] if sheet.start else 0, moved_columns)
        _refuse_mixed_signs(name, markup, header.names, sheet.start[1] if sheet.start else 0, settings)
        if others and not settings.sheet and sheet.height in _ROWS_OF_A_FULL_SHEET:
            raise NodeError(
                f"The sheet {sheet.name} of {name} is full, so the table may go on in {others[0]}. Set `sheet` to"
                f' "{ALL_SHEETS}" to read every sheet, each of which needs a header, or to "1" for the first alone.'
            )
        if not settings.sheet and memory.has_gained_sheets(others) and (sequel := book.sheet_with(header, others)):
            raise NodeError(
                f"The sheet {sequel} of {name} has the header of {sheet.name}, so the table may go on there."
                f' Set `sheet` to "{ALL_SHEETS}" to read every sheet, or to "1" for the first alone.'
            )
        kinds: list[set[type]] = [set() for _ in range(sheet.width)]

        stray_rows = StrayRows(name, header, sample, settings)

        def body() -> Iterator[tuple[int, list[object]]]:
            rows = islice(enumerate(_rows(sheet, markup), 1), header.above + header.is_a_row, None)
            # Closing a gap moves the cells, and not what is said of their merging.
            if markup.merged and not (closed_rows or moved_columns):
                return filled_down(rows, markup.merged, sheet.start[1] if sheet.start else 0)
            return rows

        summing_rows: set[tuple[str, ...]] = set()

        # Beside numbers that were typed as text with a decimal comma, the number cells must be spelled with one too.
        with_commas = _with_written_numbers(row for _, row in body()) if settings.decimal == "," else set()

        def numbered(durations: Iterable[int]) -> Iterator[NumberedRow]:
            for number, row in body():
                for position in durations:
                    row[position] = _as_a_duration(row[position])
                for seen, cell in zip(kinds, row, strict=True):
                    seen.add(int if isinstance(cell, float) and cell.is_integer() else type(cell))
                for position in with_commas:
                    row[position] = _with_a_decimal_comma(row[position])
                texts = list(map(_text, row))
                if number - 1 in markup.summing_rows:
                    summing_rows.add(tuple(texts))
                yield number, texts

        copy = new_scratch_file()

        def write(durations: Iterable[int]) -> int:
            rows = (row for _, row in stray_rows.without(numbered(durations)))
            return write_rows(copy, sheet.width, rows, check_cancelled)

        longest = write(())
        if durations := _hours_past_a_day(kinds, (row for _, row in body())):
            stray_rows = StrayRows(name, header, sample, settings)
            longest = write(durations)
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
            fraction_columns=frozenset(
                each for n, each in enumerate(header.names) if float in kinds[n] and n not in with_commas
            ),
            notes=(*filter(None, [markup.uncomputed]), *stray_rows.note),
            left_out_rows=closed_rows,
            summing_rows=frozenset(summing_rows),
        )

    def as_it_is(self) -> Sheet:
        return self._sheet

    tidied = as_it_is


class _Loaded(NamedTuple):
    sheet: CalamineSheet
    markup_file: Path | None
    """The zip that it was read from. An older Excel's file, named as a newer one's, is no zip."""
    closed_rows: int = 0
    moved_columns: Mapping[int, int] = {}


class _Book:
    def __init__(
        self,
        name: str,
        path: Path,
        skip: int,
        new_scratch_file: Callable[[], Path],
        check_cancelled: Callable[[], None],
    ) -> None:
        self._name = name
        self._path = path
        self._skip = skip
        self._new_scratch_file = new_scratch_file
        self._check_cancelled = check_cancelled

    def choose(self, wanted: str | None) -> tuple[_Loaded, list[str]]:
        """Returns the sheet to read, and the names of the others."""
        try:
            return self._choose(wanted)
        except ZipError:
            repacked = self._new_scratch_file().with_suffix(".xlsx")
            repack(self._path, repacked, self._check_cancelled)
            self._path = repacked
            return self._choose(wanted)

    def sheet_with(self, header: Header, names: Iterable[str]) -> str | None:
        """Returns the first of these sheets that has the header's row near its top."""
        wanted = [cell for cell in header.cells if cell]
        with CalamineWorkbook.from_path(self._path) as workbook:
            for name in names if wanted else ():
                rows = islice(_rows(self._load(workbook, name).sheet, Markup()), header.above + 1)
                if any([text for text in map(_text, row) if text] == wanted for row in rows):
                    return name
        return None

    def filled_sheets(self) -> list[str]:
        with CalamineWorkbook.from_path(self._path) as workbook:
            return [name for name in _visible_sheets(workbook) if self._load(workbook, name).sheet.height]

    def _choose(self, wanted: str | None) -> tuple[_Loaded, list[str]]:
        with CalamineWorkbook.from_path(self._path) as workbook:
            load = partial(self._load, workbook)
            if wanted:
                match = [each for each in workbook.sheet_names if each.lower() == wanted.lower()]
                if not match and wanted.isdecimal() and int(wanted):
                    match = workbook.sheet_names[int(wanted) - 1 :]
                if not match:
                    raise NodeError(f"{self._name}: {unknown('sheet', wanted, workbook.sheet_names)}")
                return load(match[0]), []
            names = _visible_sheets(workbook)
            filled = (each for each in map(load, names) if each.sheet.height)
            first = next(filled, None)
            if first is None:
                raise NodeError(f"{self._name} is empty.")
            if not _is_a_table(first.sheet) and any(_is_a_table(other.sheet) for other in filled):
                raise NodeError(
                    f"The first sheet of {self._name} looks like notes. Set `sheet` to one of: {', '.join(names)}."
                )
            return first, [each for each in names if each != first.sheet.name]

    def _load(self, workbook: CalamineWorkbook, name: str) -> _Loaded:
        if not _is_office_xml(self._path):
            return _Loaded(workbook.get_sheet_by_name(name, load_merged_cells=False), None)
        part = part_of_sheet(self._path, name)
        extent = extent_of(self._path, part, self._check_cancelled)
        if not extent.is_mostly_empty:
            return _Loaded(workbook.get_sheet_by_name(name, load_merged_cells=False), self._path)
        copy = self._new_scratch_file().with_suffix(".xlsx")
        closed_rows = close_gaps(self._path, part, extent, copy, self._skip + LONGEST_PREAMBLE, self._check_cancelled)
        closed = extent_of(copy, part, self._check_cancelled)
        if closed.area > max(_MOST_EMPTY_CELLS, 1000 * closed.cells):
            raise NodeError(f"The cells of {name} in {self._name} are scattered too thinly to be a table.")
        with CalamineWorkbook.from_path(copy) as nearer:
            return _Loaded(
                nearer.get_sheet_by_name(name, load_merged_cells=False), copy, closed_rows, original_columns(extent)
            )


def sheets_of(
    name: str, path: Path, new_scratch_file: Callable[[], Path], check_cancelled: Callable[[], None]
) -> list[str]:
    """Returns the names of the visible sheets that have cells. Raises NodeError."""
    try:
        names = _Book(name, path, 0, new_scratch_file, check_cancelled).filled_sheets()
    except _DAMAGE as error:
        raise _damaged(name, error) from None
    if not names:
        raise NodeError(f"{name} is empty.")
    return names


def _refuse_mixed_signs(file: str, markup: Markup, names: Sequence[str], left: int, settings: ReadOptions) -> None:
    for position, name in enumerate(names, left):
        if len(markup.signs[position]) > 1 and name not in settings.types:
            raise NodeError(
                f"Column {name} of {file} shows {first_few(sorted(markup.signs[position]))}, which its numbers lack."
                " Put that in a column of its own. If one has it already, give this one a type with `types`."
            )


def _damaged(name: str, error: Exception) -> NodeError:
    return NodeError(f"{name} is cut short, has a password, or isn't a workbook: {error}. If it is text, set `format`.")


def _visible_sheets(workbook: CalamineWorkbook) -> list[str]:
    return [
        each.name
        for each in workbook.sheets_metadata
        if each.typ == SheetTypeEnum.WorkSheet and each.visible == SheetVisibleEnum.Visible
    ]


def _named_by_original_places(header: Header, left: int, moved_columns: Mapping[int, int]) -> Header:
    """A column without a name is called after its position, which mustn't depend on the gaps that were closed."""
    numbered = {f"column{new - left + 1}": f"column{old - left + 1}" for new, old in moved_columns.items()}
    names = [
        numbered.get(name, name) if name in header.unnamed or not header.is_a_row else name for name in header.names
    ]
    names = unique_names(names)
    unnamed = {new for old, new in zip(header.names, names, strict=True) if old in header.unnamed}
    return replace(header, names=tuple(names), unnamed=frozenset(unnamed))


def _is_office_xml(path: Path) -> bool:
    """OpenDocument's files are zips too, and an older Excel's file has its theme in it as one."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            return False
    with ZipFile(path) as book:
        return "content.xml" not in book.namelist()


def _is_a_table(sheet: CalamineSheet) -> bool:
    return sheet.width > 1 and sheet.height > 1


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


def _hours_past_a_day(kinds: Sequence[set[type]], rows: Iterable[list[object]]) -> set[int]:
    """Returns the positions of the columns of times in which some pass 24 hours, and so come as days of 1900."""
    mixed = {position for position, seen in enumerate(kinds) if time in seen and seen & {date, datetime}}
    for row in rows if mixed else ():
        mixed -= {position for position in mixed if isinstance(_as_a_duration(row[position]), date)}
    return mixed


def _as_a_duration(cell: object) -> object:
    if isinstance(cell, time):
        return datetime.combine(_DAY_ZERO, cell) - _DAY_ZERO
    if isinstance(cell, date) and (cell.year, cell.month) <= (1900, 2):
        moment = cell if isinstance(cell, datetime) else datetime.combine(cell, time())
        return moment - _DAY_ZERO
    return cell


def _with_written_numbers(rows: Iterable[list[object]]) -> set[int]:
    """Returns the positions of the columns that have a text such as `1.200` or `2,50`."""
    return {
        n for row in rows for n, cell in enumerate(row) if isinstance(cell, str) and _WRITTEN_NUMBER.fullmatch(cell)
    }


def _with_a_decimal_comma(cell: object) -> object:
    if isinstance(cell, float) and not cell.is_integer():
        return f"{Decimal(repr(cell)):f}".replace(".", ",")
    return cell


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
