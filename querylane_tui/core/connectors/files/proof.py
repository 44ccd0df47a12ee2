"""Finds the type that every value of a text column survives.

The first rows suggest a spelling. One scan then looks for a value that doesn't fit it, in all
columns at once; if there is one, it narrows the choice and that column is scanned again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from querylane_tui.core.connectors.files.spellings import DECIMAL, DOUBLE, INTEGER, Family, Spelling
from querylane_tui.core.engines.duck.cursor import Cursor

_SAMPLE_ROWS = 200
_MOST_DIGITS = 38
_MOST_PLACES_OF_MONEY = 9


@dataclass
class TextColumn:
    name: str
    sql: str
    """The text, or NULL."""
    candidates: Sequence[Spelling]
    seen: list[str] = field(default_factory=list)
    """Its first values, and each one that ruled out a spelling."""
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
        return self.spelling.family if self.spelling else None

    def typed(self, value: str) -> str:
        return f"CAST({self.spelling.read(value)} AS {self.type})" if self.spelling else value

    def keep_as_text(self) -> None:
        self.spelling, self.rival, self.type = None, None, "VARCHAR"
        self.sql, self.original, self.currency = self.original or self.sql, None, ""


def prove(cursor: Cursor, source: str, columns: Sequence[TextColumn], also: str = "count(*)") -> int:
    """Settles each column. The first scan computes the aggregate `also` too, and that is returned."""
    if columns:
        sample = cursor.run(f"SELECT {', '.join(column.sql for column in columns)} FROM {source} LIMIT {_SAMPLE_ROWS}")
        for column, values in zip(columns, zip(*sample, strict=True), strict=bool(sample)):
            column.seen = [value for value in values if value is not None]
    trials = [_Trial(column) for column in columns]
    result = _scan(cursor, source, trials, also)
    while trials := [trial for trial in trials if not trial.settled]:
        _scan(cursor, source, trials, "count(*)")
    return result


def _scan(cursor: Cursor, source: str, trials: Sequence["_Trial"], also: str) -> int:
    questions = [trial.questions() for trial in trials]
    answers = iter(
        cursor.one(f"SELECT {', '.join([also, *(each for asked in questions for each in asked)])} FROM {source}")
    )
    result = next(answers)
    for trial, asked in zip(trials, questions, strict=True):
        trial.hear([next(answers) for _ in asked])
    return int(result or 0)


class _Trial:
    def __init__(self, column: TextColumn) -> None:
        self.settled = False
        self._column = column
        self._left = list(column.candidates)
        self._narrow(column.seen)
        self._unless_double: tuple[Spelling, str] | None = None

    def _narrow(self, values: Sequence[str]) -> None:
        values = list(dict.fromkeys(values))
        self._left = [spelling for spelling in self._left if all(map(spelling.looks_right, values))]

    def _contenders(self) -> list[Spelling]:
        best = self._left[:1]
        if best and best[0].convention:
            best += [other for other in self._left if other.convention not in (None, best[0].convention)][:1]
        return best

    def questions(self) -> list[str]:
        value, asked = self._column.sql, []
        if not self._column.seen:
            return [f"any_value({value})"]
        for spelling in self._contenders():
            asked.append(f"any_value(CASE WHEN NOT {spelling.fits(value)} THEN {value} END)")
        if self._left and self._left[0].family == "exact":
            asked += size_questions(self._left[0], value)
        return asked

    def hear(self, answers: list[str | int | None]) -> None:
        column, contenders = self._column, self._contenders()
        misfits = [answer for answer in answers if isinstance(answer, str)]
        if column.seen:
            self._left = [
                each for each in self._left if each not in contenders or answers[contenders.index(each)] is None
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
        column, best = self._column, contenders[0]
        type = exact_type(*(int(size or 0) for size in sizes)) if best.family == "exact" else best.type
        printed_floats = best is DECIMAL and int(sizes[1] or 0) > _MOST_PLACES_OF_MONEY
        if printed_floats or type is None:  # as DECIMAL(38, 17), they would overflow in any product
            self._unless_double = (best, type) if type else None
            self._left = [DOUBLE] if printed_floats else []
            return
        self.settled = True
        if any(character.isdigit() for character in "".join(column.seen)) or best is not DOUBLE:
            column.spelling, column.rival, column.type = best, next(iter(contenders[1:]), None), type


def size_questions(spelling: Spelling, value: str) -> list[str]:
    """The arguments of `exact_type`."""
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
    return "HUGEINT" if beyond_bigint else "BIGINT"


def decimal_type(whole_digits: int, places: int) -> str | None:
    if whole_digits + places > _MOST_DIGITS:
        return None
    return f"DECIMAL({18 if whole_digits + places <= 18 else _MOST_DIGITS},{places})"
