"""Writes Excel workbooks. A value that a cell can't hold as a number or a date is written as text."""

import re
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import xlsxwriter
from duckdb.sqltypes import DuckDBPyType
from xlsxwriter.exceptions import XlsxWriterException
from xlsxwriter.format import Format
from xlsxwriter.worksheet import Worksheet

from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.values import FLOATS, NUMBERS, decimal_size, row_text_sql
from querylane_tui.core.problems import NodeError

MOST_ROWS = 1_048_575
MOST_COLUMNS = 16_384
LONGEST_TEXT = 32_767
_DIGITS_THAT_EXCEL_KEEPS = 15
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d{1,3})?)?")
_FIRST_DAY = "1900-03-01"  # before it, Excel's calendar is wrong


class _Exact(float):
    """A float that prints all its digits. XlsxWriter prints 16, and a double can need 17."""

    def __format__(self, specification: str) -> str:
        return repr(float(self)).removesuffix(".0").upper()


class Workbook:
    def __init__(self, path: Path, scratch: Path) -> None:
        self.path = path
        self._book = xlsxwriter.Workbook(
            str(path), {"constant_memory": True, "tmpdir": str(scratch), "use_zip64": True}
        )
        self._bold = self._book.add_format({"bold": True})

    def add_sheet(self, name: str | None, cursor: Cursor, table: str) -> tuple[int, list[str]]:
        """Returns the number of rows, and the columns in which some number or time had to be text."""
        columns = cursor.describe(f"FROM {table}")
        (rows,) = cursor.one(f"SELECT count(*) FROM {table}")
        if rows > MOST_ROWS or len(columns) > MOST_COLUMNS:
            raise NodeError(
                f"{rows:,} rows of {len(columns):,} columns don't fit a sheet, which holds {MOST_ROWS:,} of {MOST_COLUMNS:,}."
            )
        try:
            sheet = self._book.add_worksheet(name)
        except XlsxWriterException as error:
            raise NodeError(str(error)) from None
        kinds = [type.id for _, type in columns]
        styles = [self._style(type) for _, type in columns]
        widths = [len(column) for column, _ in columns]
        as_text = set()
        number = 0
        for position, (column, _) in enumerate(columns):
            _write_text(sheet, 0, position, column, self._bold)
        for batch in cursor.stream(f'SELECT {row_text_sql(columns)} FROM {table} AS "#"'):
            for row in batch:
                number += 1
                for position, text in enumerate(row):
                    if text is None:
                        continue
                    if len(text) > LONGEST_TEXT // 2 and len(text.encode("utf-16-le")) > 2 * LONGEST_TEXT:
                        raise NodeError(
                            f"Column {columns[position][0]}, row {number}: a cell holds at most {LONGEST_TEXT:,} characters."
                        )
                    widths[position] = max(widths[position], len(text))
                    value = _native(text, kinds[position])
                    if value is not None:
                        sheet.write(number, position, value, styles[position])
                        continue
                    _write_text(sheet, number, position, text)
                    as_text.add(position)
        for position, width in enumerate(widths):
            sheet.set_column(position, position, min(width + 2, 60))
        sheet.freeze_panes(1, 0)
        return rows, [
            columns[n][0] for n in sorted(as_text) if kinds[n] in NUMBERS or kinds[n].startswith(("date", "timestamp"))
        ]

    def close(self) -> None:
        try:
            self._book.close()
        except XlsxWriterException as error:
            raise NodeError(f"Can't write the workbook: {error}") from None

    def _style(self, type: DuckDBPyType) -> Format | None:
        if type.id == "date":
            code = "yyyy-mm-dd"
        elif type.id.startswith("timestamp"):
            code = "yyyy-mm-dd hh:mm:ss"
        elif type.id in NUMBERS - FLOATS:
            # Without a format, Excel shows 12 digits as 1.2E+11.
            code = "0"
            _, places = decimal_size(type) or (0, 0)
            if places:
                code += "." + "0" * min(places, _DIGITS_THAT_EXCEL_KEEPS)
        else:
            return None
        return self._book.add_format({"num_format": code})


def _native(text: str, kind: str) -> float | bool | date | None:
    if kind in NUMBERS:
        number = Decimal(text)
        fits = kind in FLOATS or len(text.replace(".", "").lstrip("-").strip("0")) <= _DIGITS_THAT_EXCEL_KEEPS
        if fits and number.is_finite() and (kind in FLOATS or abs(number) < 1e15):
            return _Exact(number)
        return None
    if kind == "boolean":
        return text == "true"
    if kind.startswith(("date", "timestamp")) and _MOMENT.fullmatch(text) and text >= _FIRST_DAY:
        return datetime.fromisoformat(text)
    return None


def _write_text(sheet: Worksheet, row: int, column: int, text: str, style: Format | None = None) -> None:
    """Writes a text cell. XlsxWriter's `write` would make formulas and links of text."""
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take this for its own XML
        sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:], *filter(None, [style]))
    else:
        sheet.write_string(row, column, text, style)
