"""Quotes names and values for DuckDB. SQL that any engine may run gets them from its Dialect instead."""

import json
from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal

Scalar = str | bool | int | float | Decimal | date | None


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(value: Scalar | Sequence[Scalar]) -> str:
    """Returns a value as an SQL constant that means the same wherever it stands."""
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).lower()
        case str():
            return "'" + value.replace("'", "''") + "'"
        case int() | float() | Decimal():
            if isinstance(value, Decimal):
                digits = format(value, "f")
            else:
                digits = repr(value)
            # `1-{{ n }}` must not start a comment.
            if digits.startswith("-"):
                return f"({digits})"
            return digits
        case datetime():
            type = "TIMESTAMPTZ" if value.tzinfo else "TIMESTAMP"
            return f"{type} '{value.isoformat(' ')}'"
        case date():
            return f"DATE '{value.isoformat()}'"
    return "[" + ", ".join(map(literal, value)) + "]"


def node_table(name: str) -> str:
    """Returns the name by which a query reaches an input, output or resource.

    It is qualified, so that a CTE of the same name can't hide it.
    """
    return f"temp.{identifier(name)}"


def json_object_sql(fields: Sequence[tuple[str, str]], quote: Callable[[str], str]) -> str:
    """Returns SQL for a JSON object, from each key and the SQL of its JSON text. `quote` is the dialect's `literal`."""
    parts = ["'{'"]
    separator = ""
    for name, sql in fields:
        key = json.dumps(name, ensure_ascii=False)
        parts += [quote(f"{separator}{key}:"), sql]
        separator = ","
    return f"concat({', '.join(parts)}, '}}')"
