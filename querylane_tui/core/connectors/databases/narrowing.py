"""Fetching only the part of a table that a query needs.

The query still applies its own filter to what arrives. So a condition may go to the server if that keeps at least the
rows which DuckDB would keep.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal, NamedTuple

from querylane_tui.core.sql.quoting import Scalar

Family = Literal["number", "text", "moment", "instant", "boolean"]
"""The values that a column can be compared with, alike on the server and in DuckDB."""
_MOST_VALUES = 1000
_ISO = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?(Z|[-+]\d\d(:\d\d)?)?)?")


class Condition(NamedTuple):
    column: str
    """In lower case."""
    operator: str
    """A comparison, BETWEEN, IN, IS NULL or IS NOT NULL."""
    values: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Need:
    names: frozenset[str] | None = None
    """Every word, in lower case, that could be one of the table's columns. It is None if all of them are needed."""
    conditions: tuple[Condition, ...] = ()


@dataclass(frozen=True)
class Part:
    columns: Sequence[str]
    where: str = ""
    """The whole clause, with a placeholder for each parameter."""
    parameters: Sequence[Scalar] = ()


def part_for(
    need: Need, columns: Mapping[str, Family | None], quote: Callable[[str], str], placeholder: str
) -> Part | None:
    """Returns None where the whole table must be fetched."""
    by_lower_case = {name.lower(): name for name in columns}
    # DuckDB would rename one of two names that differ only in case, and a driver would take a % for a placeholder.
    if not columns or len(by_lower_case) < len(columns) or any("%" in name for name in columns):
        return None
    wanted = [name for name in columns if need.names is None or name.lower() in need.names] or list(columns)[:1]
    clauses = []
    parameters: list[Scalar] = []
    for column, operator, values in need.conditions:
        family = columns.get(by_lower_case.get(column, ""))
        sent = _as_sent(values, family, operator) if family else None
        if sent is not None:
            operands = " AND ".join([placeholder] * len(sent))
            if operator == "IN":
                operands = f"({', '.join([placeholder] * len(sent))})"
            clauses.append(f"{quote(by_lower_case[column])} {operator} {operands}".strip())
            parameters += sent
    if not clauses and len(wanted) == len(columns):
        return None
    return Part(wanted, f" WHERE {' AND '.join(clauses)}" if clauses else "", parameters)


def _as_sent(values: Collection[Any], family: Family, operator: str) -> list[Scalar] | None:
    # A collation may order text otherwise, and may find more texts equal, but never fewer.
    if len(values) > _MOST_VALUES or (family == "text" and values and operator not in ("=", "IN")):
        return None
    sent = [_value(value, family) for value in values]
    return None if any(each is None for each in sent) else sent


def _value(value: Any, family: Family) -> Scalar:
    match family, value:
        case "boolean", bool():
            return value
        case "number", int() | Decimal() if not isinstance(value, bool):
            return value
        # Any encoding of a server holds these.
        case "text", str() if value.isascii() and value.isprintable():
            return value
        # DuckDB reads text as the column's type, and for a date it would cut a time off.
        case "moment", str() if re.fullmatch(r"\d{4}-\d\d-\d\d", value):
            with suppress(ValueError):
                return date.fromisoformat(value)
        case "instant", str() if _ISO.fullmatch(value):
            with suppress(ValueError):
                return _value(datetime.fromisoformat(value), family)
        # A time without a zone means another instant to a server in another zone.
        case "instant", datetime() if value.tzinfo and 1 < value.year < 9999:
            return value
        case "moment", date() if not getattr(value, "tzinfo", None) and 1 < value.year < 9999:
            return value
    return None
