"""What the checks on a field's values mean. This is the same on every engine."""

import re
from collections.abc import Sequence
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation

from querylane_tui.core.engines.rows import CheckMismatch, Newest, Rows
from querylane_tui.core.engines.values import Bound, Value, beyond_decimal
from querylane_tui.core.problems import NodeError

Allowed = str | bool | int | Decimal

_PLAIN_INTEGERS = {"TINYINT", "SMALLINT", "INTEGER", "BIGINT"}


def is_one_of(rows: Rows, field: Value, allowed: Sequence[Allowed]) -> str:
    """Returns the condition that the field's text is that of an allowed value. Raises CheckMismatch."""
    texts = [_allowed_text(value) for value in allowed]
    texts += [str(value) for value in allowed if isinstance(value, Decimal)]
    if field.is_float or field.family == "json":
        # A double writes 10000000000000000 as 1e+16.
        numbers = [value for value in allowed if not isinstance(value, str | bool) and -1e308 < value < 1e308]
        texts += [text for text in map(repr, map(float, numbers)) if "e" in text]
    return rows.is_listed(field, list(dict.fromkeys(texts)))


def is_outside(rows: Rows, field: Value, low: Bound | None, high: Bound | None) -> str:
    """Returns the condition that the field is out of range, without a cast that could round. Raises CheckMismatch."""
    sides = []
    for operator, bound in (("<", low), (">", high)):
        if bound is None:
            continue
        try:
            sides.append(_is_beyond(rows, field, operator, _meant_bound(bound, field.family)))
        except (ValueError, InvalidOperation, NodeError):
            # A column of nulls has whatever type its reader gave it, so it fits any bound.
            if not _has_values(rows, field):
                return "false"
            raise CheckMismatch(f"The field is {field.type_name}, which can't be compared with {bound}") from None
    if field.is_float:
        sides.append(field.is_nan())
    return f"({' OR '.join(sides)})"


def is_missing_from(
    rows: Rows, fields: Sequence[Value], other: Rows, other_fields: Sequence[Value], among: str = "true"
) -> str:
    """Returns the condition that no row of `other` which meets `among` has this row's key. Raises CheckMismatch."""
    keys = []
    other_keys = []
    for field, other_field in zip(fields, other_fields, strict=True):
        if field.family == other_field.family == "moment":
            key, other_key = field.moment_keys(other_field)
        elif _compare_exactly(field, other_field):
            key = field.key
            other_key = other_field.key
        else:
            other_key = other.exact_text(other_field)
            key = rows.exact_text(field)
        keys.append(key)
        other_keys.append(other_key)
    has_an_empty_field = " OR ".join(field.is_empty() for field in other_fields)
    return rows.lacks(keys, other, other_keys, among=f"NOT ({has_an_empty_field}) AND {among}")


def newest_of(rows: Rows, field: Value, horizon: datetime) -> Newest:
    """Finds the field's latest date or time up to the horizon. Raises CheckMismatch."""
    if field.family in ("moment", "json"):
        return rows.newest(field, horizon)
    if _has_values(rows, field):
        raise CheckMismatch(f"The field is {field.type_name}, not a date or a time")
    return Newest(None, 0, 0)


def _has_values(rows: Rows, field: Value) -> bool:
    return rows.any(f"NOT {field.is_empty()}")


def _compare_exactly(one: Value, other: Value) -> bool:
    """Whether both are numbers that `=` compares without rounding either."""
    if one.family != "number" or other.family != "number":
        return False
    return one.type_name == other.type_name or {one.type_name, other.type_name} <= _PLAIN_INTEGERS


def _is_beyond(rows: Rows, field: Value, operator: str, bound: Bound) -> str:
    """Raises ValueError or NodeError if the field can't be compared with the bound."""
    literal = field.dialect.literal
    match field.family, bound:
        case "number", int() | Decimal() if field.decimal_size:
            return beyond_decimal(field.sql, *field.decimal_size, operator, bound)
        case "varchar" | "enum" | "json", str():
            return f"{field.text} {operator} {literal(bound)}"
        case ("number", int() | Decimal()) | ("moment", datetime()) | ("json", _):
            return field.compare(operator, bound)
        case "moment", date():
            # All of the bound's day is in range.
            return f"CAST({field.sql} AS DATE) {operator} {literal(bound)}"
        case "time", str():
            return f"{field.sql} {operator} TIME {literal(time.fromisoformat(bound).isoformat())}"
        case "interval", str():
            interval = f"INTERVAL {literal(bound)}"
            rows.ask(f"SELECT {interval}")
            return f"{field.sql} {operator} {interval}"
    raise ValueError


def _allowed_text(value: Allowed) -> str:
    if isinstance(value, Decimal):
        text = format(value, "f")
        if "." in text:
            return text.rstrip("0").rstrip(".")
        return text
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)


def _meant_bound(bound: Bound, family: str) -> Bound:
    """Reads a bound that is text as the number or date that it spells, if any.

    Raises ValueError or InvalidOperation.
    """
    if not isinstance(bound, str):
        return bound
    # By the alphabet, 1000 is below 500.
    if (family == "number" and Decimal(bound).is_finite()) or re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", bound):
        return Decimal(bound)
    if re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", bound):
        parsed = datetime.fromisoformat(bound)
        if len(bound) == len("2026-12-31"):
            return parsed.date()
        return parsed
    return bound
