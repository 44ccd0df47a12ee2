"""Settles what the values alone leave open: `1.234`, `01/02/2026`. The rest of the file may tell; nothing is guessed."""

import re
from collections.abc import Sequence

from querylane_tui.core.connectors.files.proof import TextColumn, exact_type, size_questions
from querylane_tui.core.connectors.files.spellings import TWO_DIGIT_YEAR
from querylane_tui.core.connectors.resource_settings import FileSettings
from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.problems import NodeError

_NEARLY_ALL = 0.6
_WITH_A_UNIT = r"[-(]?[$€£¥] ?-?[\d.,]+\)?|-?[\d.,]+ ?[$€£¥%]"


def settle_conventions(
    cursor: Cursor, source: str, columns: Sequence[TextColumn], settings: FileSettings, delimiter: str
) -> None:
    """Raises NodeError, naming the setting, for a column that can be read in two ways."""
    for column in columns:
        if _convention(column) == "," and not column.rival and settings.decimal != ",":
            _doubt_decimal_commas(column, [other for other in columns if not other.rival], delimiter)
    certain = {_convention(column) for column in columns if not column.rival}
    for column in columns:
        if column.spelling and column.rival:
            _choose(cursor, source, column, certain, settings, delimiter)
        elif not column.spelling and column.seen and column.name not in settings.types and _has_short_years(column):
            raise NodeError(
                f"Column {column.name} has dates with two-digit years, such as {column.seen[0]}."
                ' Set `date_format`, for example "%d/%m/%y", or keep them as text with `types`.'
            )


def _doubt_decimal_commas(column: TextColumn, others: Sequence[TextColumn], delimiter: str) -> None:
    """`10.100.200.101` is an address, and where commas separate things, `"1,2"` may be a list."""
    with_commas = [value for value in column.seen if "," in value]
    if not with_commas and (delimiter != ";" or any(value.count(".") == 3 for value in column.seen)):
        column.keep_as_text()
    elif delimiter == "," and not any(re.search(r"[^-\d,]", value) for value in with_commas):
        if any(_convention(other) == "." for other in others):
            column.keep_as_text()
        else:
            raise NodeError(
                f'Column {column.name} has "{with_commas[0]}". Set `decimal` to "," if that is a number, or `types` to keep it text.'
            )


def _has_short_years(column: TextColumn) -> bool:
    return all(re.fullmatch(TWO_DIGIT_YEAR, value) for value in column.seen)


def _convention(column: TextColumn) -> str | None:
    return column.spelling.convention if column.spelling else None


def _choose(
    cursor: Cursor, source: str, column: TextColumn, certain: set[str | None], settings: FileSettings, delimiter: str
) -> None:
    assert column.spelling and column.rival
    both = {column.spelling.convention: column.spelling, column.rival.convention: column.rival}
    differ = f"{column.spelling.read(column.sql)} <> {column.rival.read(column.sql)}"
    example = cursor.run(f"SELECT {column.sql} FROM {source} WHERE {differ} LIMIT 1")
    # A column in which every value has three digits after its mark, as 48.137 has, may well be foreign to the file.
    follows_the_file = (
        column.family != "exact" or "." in certain or any(value.strip("- ").isdecimal() for value in column.seen)
    )
    told = {settings.decimal} & set(both) or (certain & set(both) if follows_the_file else set())
    if not example or (not told and "." in both and "," not in example[0][0] and delimiter != ";"):
        return
    if len(told) != 1 and column.family == "exact":
        raise NodeError(
            f'Column {column.name} has {example[0][0]}, which may hold a fraction or thousands. Set `decimal` to "." or ",".'
        )
    if len(told) != 1:
        formats = " or ".join(f'"{(each.note or "").rpartition(" ")[2]}"' for each in both.values())
        raise NodeError(
            f"Column {column.name} has {example[0][0]}, and no value shows which is the day. Set `date_format` to {formats}."
        )
    column.spelling = both[told.pop()]
    if column.family == "exact":
        sizes = cursor.one(f"SELECT {', '.join(size_questions(column.spelling, column.sql))} FROM {source}")
        column.type = exact_type(*sizes) or "VARCHAR"


def why_text(column: TextColumn) -> str | None:
    """For a column that is nearly all numbers or dates, the value that kept it text."""
    if column.spelling or len(column.seen) < 2:
        return None
    if column.candidates and all(re.fullmatch(_WITH_A_UNIT, value) for value in column.seen):
        return f"Column {column.name} stayed text because a number would lose the unit in '{column.seen[0]}'."
    values = list(dict.fromkeys(column.seen)) if len(set(column.seen)) > 10 else column.seen
    best = max(column.candidates, key=lambda spelling: sum(map(spelling.looks_right, values[:20])), default=None)
    misfits = [value for value in column.seen if best and not best.looks_right(value)]
    culprit = next(iter(misfits), column.spoiler)
    if best is None or culprit is None or len(misfits) > (1 - _NEARLY_ALL) * len(column.seen):
        return None
    advice = "" if re.search(r"\d", culprit) else " If that means no value, list it in `null`."
    return f"Column {column.name} stayed text because of '{culprit}'.{advice}"
