"""The ways that people and programs spell a number, a date or a truth value."""

import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from querylane_tui.core.connectors.formats.options import ReadOptions
from querylane_tui.core.sql.quoting import literal

Family = Literal["boolean", "exact", "float", "date", "instant", "time", "duration"]
VALUE = "<value>"


@dataclass(frozen=True)
class Spelling:
    family: Family
    pattern: str
    """What the text looks like, in syntax that Python and RE2 share."""
    sql: str = VALUE
    """The SQL of the typed value or, for an exact number, of its plain digits."""
    type: str = ""
    valid: str = "true"
    """The condition for what the pattern can't tell: that the day exists, or that a double holds every digit."""
    convention: str | None = None
    """The choice that the spelling depends on: the decimal mark, or the order of day and month."""
    note: str | None = None
    date_format: str | None = None

    def looks_right(self, text: str) -> bool:
        return re.fullmatch(self.pattern, text, re.ASCII) is not None

    def fits(self, value: str) -> str:
        shape = f"regexp_full_match({value}, {literal(self.pattern)})"
        if self.valid == "true":
            return shape
        return f"CASE WHEN {shape} THEN {self.valid.replace(VALUE, value)} ELSE false END"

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


_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_MONTH = "(?:0?[1-9]|1[0-2])"
_YEAR = r"[1-9]\d{3}"
_MONTH_NAME = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]{0,6}"
_ISO_DATE = r"\d{4}-\d\d-\d\d"
_ISO_TIME = r"[T ](?:[01]\d|2[0-3]):\d\d(?::\d\d(?:\.\d{1,%d}0*)?)?"
ISO_DATES = [
    _iso("date", _ISO_DATE, "DATE"),
    _iso("date", f"{_ISO_DATE}(?:{_ISO_TIME % 6})?", "TIMESTAMP"),
    _iso("date", f"{_ISO_DATE}(?:{_ISO_TIME % 9})?", "TIMESTAMP_NS"),
    _iso("instant", rf"{_ISO_DATE}{_ISO_TIME % 6}(?:Z|[-+]\d\d(?::?\d\d)?)", "TIMESTAMPTZ"),
]
_NARROW_SPACE = "\u202f"
_CLOCK = rf"(?: \d\d?:\d\d(?::\d\d(?:\.\d{{1,6}})?)?(?:[ {_NARROW_SPACE}][AaPp][Mm])?)?"
_CLOCK_FORMATS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_FINE_CLOCK = r"(?: \d\d?:\d\d:\d\d(?:\.\d{1,9})?)?"


def _instant(digits: int, type: str) -> Spelling:
    """Returns the spelling of a time with a space before its zone, as Ruby and git write it, or with more digits, as
    .NET does.
    """
    offset = f"regexp_replace({VALUE}, ' ?(UTC|GMT|Z)$| ([-+][0-9:]+)$', '\\2')"
    zoned = f"if(regexp_matches({VALUE}, '[CTZ]$'), {offset} || 'Z', {offset})"
    pattern = rf"{_ISO_DATE}{_ISO_TIME % digits} ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)"
    return Spelling("instant", pattern, f"CAST({zoned} AS {type})", type, f"TRY_CAST({zoned} AS {type}) IS NOT NULL")


_INSTANTS = [_instant(6, "TIMESTAMPTZ"), _instant(9, "TIMESTAMPTZ_NS")]
_TWELVE_HOURS = f"try_strptime(replace({VALUE}, ' ', ''), ['%I:%M%p', '%I:%M:%S%p'])"
_TIMES = [
    # `03:45` is as likely a song's length or a score, so it needs its seconds.
    _iso("time", r"(?:[01]?\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,6}0*)?", "TIME"),
    Spelling("time", r"(?:0?[1-9]|1[0-2]):[0-5]\d(?::[0-5]\d)? ?[AaPp][Mm]", f"CAST({_TWELVE_HOURS} AS TIME)", "TIME"),
]
DURATION = _iso("duration", r"-?\d{1,9}:[0-5]\d:[0-5]\d(?:\.\d{1,6})?", "INTERVAL")


def _written_date(format: str, first_year: int | None) -> list[Spelling]:
    """Returns the spellings of a strptime format, alone and with a time after it."""
    parts = {"%d": _DAY, "%m": _MONTH, "%Y": _YEAR, "%y": r"\d\d", "%b": _MONTH_NAME}
    if re.search(r"%[dmYy]%|\.%y", format):  # `20261231` must have every digit, and `1.2.10` is a version
        parts |= {"%d": r"\d\d", "%m": r"\d\d"}

    def part_pattern(part: re.Match[str]) -> str:
        if part[0].startswith("%"):
            return parts.get(part[0], ".+")
        return re.escape(part[0])

    pattern = re.sub("%-?.|.", part_pattern, format)
    day = format.find("%d")
    month = format.find("%m")
    if min(day, month) < 0 or format.startswith(("%Y", "%y")):
        order = None
    elif day < month:
        order = "%d/%m"
    else:
        order = "%m/%d"

    def spelling(family: Family, type: str, clock: str, formats: list[str]) -> Spelling:
        formats += [each.replace("%b", "%B") for each in formats if "%b" in each]
        # Java, .NET and Apple put a narrow space before AM and PM.
        text = f"replace({VALUE}, '{_NARROW_SPACE}', ' ')" if clock is _CLOCK else VALUE
        parsed = f"try_strptime(trim({text}), {literal(formats)})"
        if first_year and "%y" in format:
            parsed = _in_century(parsed, first_year)
        sql = f"CAST({parsed} AS {type})"
        valid = f"{parsed} IS NOT NULL"
        return Spelling(family, f" *{pattern}{clock} *", sql, type, valid, order, f"dates as {format}", format)

    if re.search("%[zZ]", format):
        return [spelling("instant", "TIMESTAMPTZ", "", [format])]
    if re.search("%-?[HIMScXT]", format):
        return [spelling("date", "TIMESTAMP", "", [format])]
    return [
        spelling("date", "DATE", "", [format]),
        spelling("date", "TIMESTAMP", _CLOCK, [format + each for each in _CLOCK_FORMATS]),
        spelling("date", "TIMESTAMP_NS", _FINE_CLOCK, [f"{format} %H:%M:%S.%n", f"{format} %H:%M:%S", format]),
    ]


def or_in_iso_form(date: Spelling) -> Spelling:
    """Returns the spelling of dates of which some are written that way, and others as `2026-12-31`."""
    iso = ISO_DATES[0]
    is_iso = f"regexp_full_match({VALUE}, {literal(iso.pattern)})"
    return replace(
        date,
        pattern=f"{date.pattern}|{iso.pattern}",
        sql=f"CASE WHEN {is_iso} THEN {iso.sql} ELSE {date.sql} END",
        valid=f"CASE WHEN {is_iso} THEN {iso.valid} ELSE {date.valid} END",
    )


def _in_century(moment: str, first_year: int) -> str:
    """Moves a date by whole centuries, into the hundred years from `first_year`.

    The result is null if its day isn't in that year.
    """
    years = f"({first_year} + (year({moment}) - {first_year} + 10000) % 100 - year({moment}))"
    moved = f"({moment} + to_years(CAST({years} AS INTEGER)))"
    return f"CASE WHEN day({moved}) = day({moment}) THEN {moved} END"


_DATE_FORMATS = [
    *(
        separator.join(order)
        for separator in "/.-"
        for order in (("%Y", "%m", "%d"), ("%d", "%m", "%Y"), ("%m", "%d", "%Y"))
    ),
    *("%d %b %Y", "%d-%b-%Y", "%d/%b/%Y", "%d. %b %Y", "%b %d, %Y", "%b %d %Y"),
]
_SHORT_YEAR_FORMATS = ["%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%d %b %y", "%d/%b/%y"]
_WRITTEN_NUMBERS = [_written_number(".", ","), _written_number(",", ".")]
JSON_NUMBERS = [INTEGER, DECIMAL, DOUBLE]
NUMBERS = [INTEGER, DECIMAL, *_WRITTEN_NUMBERS]


def date_spellings(settings: ReadOptions, *, short_years: bool = True) -> list[Spelling]:
    """Returns the spellings for a value that the file itself marks as text, and that so can't be a number."""
    every = _spellings(settings.date_format, settings.first_year, short_years)
    return [each for each in every if each.family in ("date", "instant")]


def cell_spellings(settings: ReadOptions) -> list[Spelling]:
    """Returns every spelling that a cell may have, the plainest first."""
    return _spellings(settings.date_format, settings.first_year, True)


@cache
def _spellings(date_format: str | None, first_year: int | None, short_years: bool) -> list[Spelling]:
    given = []
    if date_format:
        given = _written_date(date_format, first_year)
    order = given[0].convention if given else None
    formats = list(_DATE_FORMATS)
    if short_years:
        formats += _SHORT_YEAR_FORMATS
    written = [spelling for format in formats for spelling in _written_date(format, first_year)]
    dates = [spelling for spelling in written if order is None or spelling.convention in (None, order)]
    return [*given, BOOLEAN, *NUMBERS, DOUBLE, *ISO_DATES, *_INSTANTS, *_TIMES, *dates]
