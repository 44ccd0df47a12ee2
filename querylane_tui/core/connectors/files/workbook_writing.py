"""Excel workbooks. What a cell can't hold as a number or a date, it holds as text."""

import re
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import xlsxwriter
from xlsxwriter.exceptions import XlsxWriterException

from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.engines.duck.values import FLOATS, NUMBERS, row_text_sql
from querylane_tui.core.problems import NodeError

MOST_ROWS, MOST_COLUMNS, LONGEST_TEXT = 1_048_575, 16_384, 32_767
_DIGITS_THAT_EXCEL_KEEPS = 15
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d{1,3})?)?")
_FIRST_DAY = "1900-03-01"  # before it, Excel's calendar is wrong


class _Exact(float):
    """XlsxWriter prints 16 digits, and a double can need 17."""

    def __format__(self, specification: str) -> str:
        return repr(float(self)).removesuffix(".0").upper()


class Workbook:
    def __init__(self, path: Path, scratch: Path) -> None:
        self._book = xlsxwriter.Workbook(
            str(path), {"constant_memory": True, "tmpdir": str(scratch), "use_zip64": True}
        )
        self._bold = self._book.add_format({"bold": True})

    def add_sheet(self, name: str | None, cursor: Cursor, table: str) -> tuple[int, list[str]]:
        """Returns the number of rows, and the columns in which some number or time had to be text."""
        columns, (rows,) = cursor.describe(f"FROM {table}"), cursor.one(f"SELECT count(*) FROM {table}")
        if rows > MOST_ROWS or len(columns) > MOST_COLUMNS:
            raise NodeError(
                f"{rows:,} rows of {len(columns):,} columns don't fit a sheet, which holds {MOST_ROWS:,} of {MOST_COLUMNS:,}."
            )
        try:
            sheet = self._book.add_worksheet(name)
        except XlsxWriterException as error:
            raise NodeError(str(error)) from None
        kinds, styles = [type.id for _, type in columns], [self._style(type) for _, type in columns]
        widths, as_text, number = [len(column) for column, _ in columns], set(), 0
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
                    if (value := _native(text, kinds[position])) is not None:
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

    def _style(self, type: Any) -> Any:
        places = int(type.children[1][1]) if type.id == "decimal" else 0
        code = "yyyy-mm-dd" if type.id == "date" else "yyyy-mm-dd hh:mm:ss" if type.id.startswith("timestamp") else None
        if type.id in NUMBERS - FLOATS:  # else Excel shows 12 digits as 1.2E+11
            code = "0." + "0" * min(places, _DIGITS_THAT_EXCEL_KEEPS) if places else "0"
        return self._book.add_format({"num_format": code}) if code else None


def _native(text: str, kind: str) -> float | bool | date | None:
    if kind in NUMBERS:
        number = Decimal(text)
        fits = kind in FLOATS or len(text.replace(".", "").lstrip("-").strip("0")) <= _DIGITS_THAT_EXCEL_KEEPS
        return _Exact(number) if fits and number.is_finite() and (kind in FLOATS or abs(number) < 1e15) else None
    if kind == "boolean":
        return text == "true"
    if kind.startswith(("date", "timestamp")) and _MOMENT.fullmatch(text) and text >= _FIRST_DAY:
        return datetime.fromisoformat(text)
    return None


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any = None) -> None:
    """Never `write`, which makes formulas and links of text."""
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take this for its own XML
        sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:], *filter(None, [style]))
    else:
        sheet.write_string(row, column, text, style)
