"""Values with something around them that isn't part of them: padding, or a currency sign."""

import re
from collections.abc import Sequence

from querylane_tui.core.connectors.formats.proof import TextColumn
from querylane_tui.core.connectors.formats.spellings import NUMBERS, Spelling
from querylane_tui.core.sql.quoting import literal

_PADDING = " \t\u00a0"
_SPACE = "[ \u00a0\u202f]*"
_CURRENCY = re.compile(r"[A-Z]{0,2}[$€£¥￥₹₽₩₺₪₫฿₴₦₱]|zł|Kč|kr\b")


def undecorated(column: TextColumn, earlier_currency: str) -> TextColumn | None:
    """For a column that stayed text, returns the same column without its padding or currency sign, if that might give
    it a type.
    """
    values = [value for value in (each.strip(_PADDING) for each in column.seen) if value]
    trimmed = f"nullif(trim({column.sql}, {literal(_PADDING)}), '')"
    sign = next(filter(None, map(_CURRENCY.search, values)), None)
    if sign is None:
        is_padded = values != column.seen and _has_a_spelling(values, column.candidates)
        if is_padded or _may_be_blank_at_first(column, values):
            return TextColumn(column.name, trimmed, column.candidates, original=column.sql)
        return None
    mark = sign[0].replace("$", "[$]")
    # Excel's Accounting format shows a zero as a dash.
    zero = f"{mark}{_SPACE}-|-{_SPACE}{mark}"
    values = ["0" if re.fullmatch(zero, value) else value for value in values]
    trimmed = f"regexp_replace({trimmed}, {literal(f'^(?:{zero})$')}, '0')"
    amount = f"([-−+(]?){mark}{_SPACE}([^ ].*)|(.*[0-9)]){_SPACE}{mark}([-)]?)"
    # A zero needs no sign, and neither does any amount once the column's currency is known.
    unsigned = r"[-−+(]?[0-9][0-9.,]*[-)]?" if sign[0] == earlier_currency else "0(?:[.,]0+)?"
    amount += f"|({unsigned})"
    amounts = [re.fullmatch(amount, value) for value in values]
    numbers = [spelling for spelling in NUMBERS if spelling in column.candidates]
    if not all(amounts) or not _has_a_spelling([each.expand(r"\1\2\3\4\5") for each in amounts if each], numbers):
        return None
    # Any other value gets a mark that no number has, so that it keeps the column text.
    bare = rf"regexp_replace({trimmed}, {literal(f'^(?:{amount})$')}, '\1\2\3\4\5')"
    sql = f"CASE WHEN regexp_full_match({trimmed}, {literal(amount)}) THEN {bare} ELSE '?' || {trimmed} END"
    return TextColumn(column.name, sql, numbers, currency=sign[0], original=column.sql)


def _has_a_spelling(values: Sequence[str], candidates: Sequence[Spelling]) -> bool:
    return bool(values) and any(all(map(spelling.looks_right, values)) for spelling in candidates)


def _may_be_blank_at_first(column: TextColumn, values: Sequence[str]) -> bool:
    return bool(column.seen and column.candidates) and not values
