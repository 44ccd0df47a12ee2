"""The ways that people and programs spell a number, a date or a truth value."""

import re
from dataclasses import dataclass
from typing import Literal

from querylane_tui.core.sql.quoting import literal

Family = Literal["boolean", "exact", "float", "date", "instant"]
VALUE = "<value>"


@dataclass(frozen=True)
class Spelling:
    family: Family
    pattern: str
    """What the text looks like, in syntax that Python and RE2 share."""
    sql: str = VALUE
    """The typed value or, for an exact number, its plain digits."""
    type: str = ""
    valid: str = "true"
    """What the pattern can't tell: that the day exists, that a double holds every digit."""
    convention: str | None = None
    """The choice that it depends on: the decimal mark, or the order of day and month."""
    note: str | None = None

    def looks_right(self, text: str) -> bool:
        return re.fullmatch(self.pattern, text, re.ASCII) is not None

    def fits(self, value: str) -> str:
        shape = f"regexp_full_match({value}, {literal(self.pattern)})"
        return (
            shape
            if self.valid == "true"
            else f"CASE WHEN {shape} THEN {self.valid.replace(VALUE, value)} ELSE false END"
        )

    def read(self, value: str) -> str:
        return self.sql.replace(VALUE, value)


def _significant(text: str) -> str:
    return f"trim(regexp_replace({text}, '[eE].*|[^0-9eE]', '', 'g'), '0')"


def _written_number(mark: str, groupers: str) -> Spelling:
    fraction = rf"[{mark}]\d+"
    grouped = "|".join(rf"[1-9]\d{{0,2}}(?:[{each}]\d{{3}})+" for each in (groupers, "\u00a0\u202f\u2009", "'’"))
    lakhs = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""
    whole = rf"(?:0|[1-9]\d*|{grouped}{lakhs})"
    # Without a fraction, `+4712`, `555 123`, `(12)` and `12-` are more likely phone numbers and codes.
    with_fraction = rf"(?:{whole}|[1-9]\d{{0,2}}(?: \d{{3}})+)?{fraction}"
    pattern = rf" *(?:[-−]?{whole}|[-−+]?{with_fraction}|{with_fraction}-|\((?:{with_fraction}|{grouped})\)) *"
    digits = f"replace(regexp_replace({VALUE}, '[^0-9{mark}]', '', 'g'), '{mark}', '.')"
    sql = f"(if(regexp_matches({VALUE}, '[-−(]'), '-', '') || {digits})"
    return Spelling("exact", pattern, sql, convention=mark, note=f"numbers written like 1{groupers}234{mark}5")


_WHOLE = r"-?(?:0|[1-9]\d*)"
INTEGER = Spelling("exact", _WHOLE)
DECIMAL = Spelling("exact", rf"{_WHOLE}(?:\.\d+)?", convention=".")
DOUBLE = Spelling(
    "float",
    # `1E5` is a code. A program writes a sign or a fraction: `1e+05`, `1.0E5`.
    rf"{_WHOLE}(?:(?:\.\d+)?(?:[eE][-+]\d+)?|\.\d+[eE]\d+)|nan|NaN|-?(?:inf|Inf|Infinity)",
    f"CAST({VALUE} AS DOUBLE)",
    "DOUBLE",
    f"coalesce({_significant(VALUE)} = {_significant(f'TRY_CAST({VALUE} AS DOUBLE)::VARCHAR')}, false)",
)
BOOLEAN = Spelling("boolean", "true|false|True|False|TRUE|FALSE", f"CAST({VALUE} AS BOOLEAN)", "BOOLEAN")


def _iso(family: Family, pattern: str, type: str) -> Spelling:
    return Spelling(family, pattern, f"CAST({VALUE} AS {type})", type, f"TRY_CAST({VALUE} AS {type}) IS NOT NULL")


_DAY, _MONTH, _YEAR = r"(?:0?[1-9]|[12]\d|3[01])", "(?:0?[1-9]|1[0-2])", r"[1-9]\d{3}"
_MONTH_NAME = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}"
_ISO_DATE = r"\d{4}-\d\d-\d\d"
_ISO_TIME = r"[T ](?:[01]\d|2[0-3]):\d\d(?::\d\d(?:\.\d{1,%d}0*)?)?"
ISO_DATES = [
    _iso("date", _ISO_DATE, "DATE"),
    _iso("date", f"{_ISO_DATE}(?:{_ISO_TIME % 6})?", "TIMESTAMP"),
    _iso("date", f"{_ISO_DATE}(?:{_ISO_TIME % 9})?", "TIMESTAMP_NS"),
    _iso("instant", rf"{_ISO_DATE}{_ISO_TIME % 6}(?:Z|[-+]\d\d(?::?\d\d)?)", "TIMESTAMPTZ"),
]
_CLOCK = r"(?: \d\d?:\d\d(?::\d\d(?:\.\d{1,6})?)?(?: [AaPp][Mm])?)?"
_CLOCK_FORMATS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
TWO_DIGIT_YEAR = rf"(?:{_DAY}/{_MONTH}|{_MONTH}/{_DAY}|{_DAY}[- ]{_MONTH_NAME})[-/ ]\d\d{_CLOCK}"


def _written_date(format: str) -> list[Spelling]:
    """A strptime format, alone and with a time after it."""
    parts = {"%d": _DAY, "%m": _MONTH, "%Y": _YEAR, "%y": r"\d\d", "%b": _MONTH_NAME}
    if re.search("%[dmYy]%", format):  # `20261231` must have every digit
        parts |= {"%d": r"\d\d", "%m": r"\d\d"}
    pattern = re.sub("%-?.|.", lambda m: parts.get(m[0], ".+" if m[0][0] == "%" else re.escape(m[0])), format)
    day, month = format.find("%d"), format.find("%m")
    order = None if min(day, month) < 0 or format.startswith("%Y") else "%d/%m" if day < month else "%m/%d"

    def spelling(family: Family, type: str, clock: str, formats: list[str]) -> Spelling:
        formats += [each.replace("%b", "%B") for each in formats if "%b" in each]
        parsed = f"try_strptime(trim({VALUE}), {literal(formats)})"
        sql, valid = f"CAST({parsed} AS {type})", f"{parsed} IS NOT NULL"
        return Spelling(family, f" *{pattern}{clock} *", sql, type, valid, order, f"dates as {format}")

    if re.search("%[zZ]", format):
        return [spelling("instant", "TIMESTAMPTZ", "", [format])]
    if re.search("%-?[HIMScXT]", format):
        return [spelling("date", "TIMESTAMP", "", [format])]
    return [
        spelling("date", "DATE", "", [format]),
        spelling("date", "TIMESTAMP", _CLOCK, [format + each for each in _CLOCK_FORMATS]),
    ]


_DATE_FORMATS = [
    *(
        separator.join(order)
        for separator in "/.-"
        for order in (("%Y", "%m", "%d"), ("%d", "%m", "%Y"), ("%m", "%d", "%Y"))
    ),
    *("%d %b %Y", "%d-%b-%Y", "%d/%b/%Y", "%d. %b %Y", "%b %d, %Y", "%b %d %Y"),
]
_WRITTEN_DATES = [spelling for format in _DATE_FORMATS for spelling in _written_date(format)]
_WRITTEN_NUMBERS = [_written_number(".", ","), _written_number(",", ".")]
JSON_NUMBERS = [INTEGER, DECIMAL, DOUBLE]


def date_spellings(date_format: str | None) -> list[Spelling]:
    """For what the file itself calls text, and so is no number."""
    return [each for each in cell_spellings(date_format) if each.family in ("date", "instant")]


def cell_spellings(date_format: str | None) -> list[Spelling]:
    """Every spelling that a cell may have, the plainest first."""
    given = _written_date(date_format) if date_format else []
    order = given[0].convention if given else None
    dates = [spelling for spelling in _WRITTEN_DATES if order is None or spelling.convention in (None, order)]
    return [*given, BOOLEAN, INTEGER, DECIMAL, *_WRITTEN_NUMBERS, DOUBLE, *ISO_DATES, *dates]
