"""Finds the type that every value of a text column survives.

The first rows suggest a spelling. One scan then looks for a value that doesn't fit it, in all
columns at once; if there is one, it narrows the choice and that column is scanned again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from querylane_tui.core.connectors.formats.spellings import DECIMAL, DOUBLE, INTEGER, Family, Spelling
from querylane_tui.core.local.cursor import Cursor

_SAMPLE_ROWS = 200
_MOST_DIGITS = 38
_MOST_PLACES_OF_MONEY = 9


@dataclass
class TextColumn:
    name: str
    sql: str
    """The SQL of the column's text, which may be NULL."""
    candidates: Sequence[Spelling]
    seen: list[str] = field(default_factory=list)
    """The column's first values, and each value that ruled out a spelling."""
    spelling: Spelling | None = None
    rival: Spelling | None = None
    """A spelling of the other convention that fits every value too."""
    type: str = "VARCHAR"
    spoiler: str | None = None
    """The value that ruled out the last spelling."""
    currency: str = ""
    """The sign that `sql` takes off every value."""
    original: str | None = None
    """The text as it is in the file, if `sql` has taken something off."""

    @property
    def family(self) -> Family | None:
        if not self.spelling:
            return None
        return self.spelling.family

    def typed(self, value: str) -> str:
        if self.spelling:
            return f"CAST({self.spelling.read(value)} AS {self.type})"
        return value

    def keep_as_text(self) -> None:
        self.spelling = None
        self.rival = None
        self.type = "VARCHAR"
        self.sql = self.original or self.sql
        self.original = None
        self.currency = ""


def prove(cursor: Cursor, source: str, columns: Sequence[TextColumn], also: str = "count(*)") -> Any:
    """Finds each column's type. The first scan also computes the aggregate `also`, whose value is returned."""
    if columns:
        sample = cursor.run(f"SELECT {', '.join(column.sql for column in columns)} FROM {source} LIMIT {_SAMPLE_ROWS}")
        for column, values in zip(columns, zip(*sample, strict=True), strict=bool(sample)):
            column.seen = [value for value in values if value is not None]
    searches = [_TypeSearch(column) for column in columns]
    result = _scan(cursor, source, searches, also)
    while not all(search.settled for search in searches):
        _scan(cursor, source, [search for search in searches if not search.settled], "count(*)")
    return result


def _scan(cursor: Cursor, source: str, searches: Sequence["_TypeSearch"], also: str) -> Any:
    aggregates = [search.aggregates() for search in searches]
    answers = iter(
        cursor.one(f"SELECT {', '.join([also, *(each for wanted in aggregates for each in wanted)])} FROM {source}")
    )
    result = next(answers)
    for search, wanted in zip(searches, aggregates, strict=True):
        search.take_answers([next(answers) for _ in wanted])
    return result


class _TypeSearch:
    """The search for one column's type."""

    def __init__(self, column: TextColumn) -> None:
        self.settled = False
        self._column = column
        self._candidates = list(column.candidates)
        self._narrow(column.seen)
        self._unless_double: tuple[Spelling, str] | None = None

    def _narrow(self, values: Sequence[str]) -> None:
        values = list(dict.fromkeys(values))
        self._candidates = [spelling for spelling in self._candidates if all(map(spelling.looks_right, values))]

    def _contenders(self) -> list[Spelling]:
        best = self._candidates[:1]
        if best and best[0].convention:
            best += [other for other in self._candidates if other.convention not in (None, best[0].convention)][:1]
        return best

    def aggregates(self) -> list[str]:
        value = self._column.sql
        wanted = []
        if not self._column.seen:
            return [f"any_value({value})"]
        for spelling in self._contenders():
            wanted.append(f"any_value(CASE WHEN NOT {spelling.fits(value)} THEN {value} END)")
        if self._candidates and self._candidates[0].family == "exact":
            wanted += size_questions(self._candidates[0], value)
        return wanted

    def take_answers(self, answers: list[str | int | None]) -> None:
        column = self._column
        contenders = self._contenders()
        misfits = [answer for answer in answers if isinstance(answer, str)]
        if column.seen:
            self._candidates = [
                each for each in self._candidates if each not in contenders or answers[contenders.index(each)] is None
            ]
        if misfits:
            column.seen += misfits
            column.spoiler = misfits[0]
            self._narrow(misfits)
        elif column.seen and contenders:
            self._accept(contenders, answers[len(contenders) :])
        else:
            self.settled = True
            if self._unless_double:
                column.spelling, column.type = self._unless_double

    def _accept(self, contenders: list[Spelling], sizes: Sequence[str | int | None]) -> None:
        column = self._column
        best = contenders[0]
        if best.family == "exact":
            type = exact_type(*(int(size or 0) for size in sizes))
        else:
            type = best.type
        printed_floats = best is DECIMAL and int(sizes[1] or 0) > _MOST_PLACES_OF_MONEY
        if printed_floats:
            # As DECIMAL(38, 17), such values would overflow in any product.
            self._candidates = [DOUBLE]
            self._unless_double = (best, type) if type else None
            return
        if type is None:
            self._candidates = []
            self._unless_double = None
            return
        self.settled = True
        if any(character.isdigit() for character in "".join(column.seen)) or best is not DOUBLE:
            column.spelling = best
            column.rival = next(iter(contenders[1:]), None)
            column.type = type


def size_questions(spelling: Spelling, value: str) -> list[str]:
    """Returns the aggregates whose values are the arguments of `exact_type`."""
    digits = spelling.read(value)
    if spelling is INTEGER:
        return [
            f"max(strlen({digits}))",
            "0",
            f"count_if(strlen({digits}) > 18 AND TRY_CAST({digits} AS BIGINT) IS NULL)",
        ]
    whole = f"strpos({digits} || '.', '.')"
    return [f"max({whole}) - 1", f"greatest(max(strlen({digits}) - {whole}), 0)", f"count_if({whole} > 19)"]


def exact_type(whole_digits: int, places: int, beyond_bigint: int) -> str | None:
    if places or whole_digits > _MOST_DIGITS:
        return decimal_type(whole_digits, places)
    if beyond_bigint:
        return "HUGEINT"
    return "BIGINT"


def decimal_type(whole_digits: int, places: int) -> str | None:
    if whole_digits + places > _MOST_DIGITS:
        return None
    if whole_digits + places <= 18:
        return f"DECIMAL(18,{places})"
    return f"DECIMAL({_MOST_DIGITS},{places})"
