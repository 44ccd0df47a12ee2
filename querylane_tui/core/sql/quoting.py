"""The only way a name or a value gets into SQL text."""

import json
from collections.abc import Callable, Sequence
from datetime import date, datetime
from decimal import Decimal

Scalar = str | bool | int | float | Decimal | date | None


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(value: Scalar | Sequence[Scalar]) -> str:
    """A constant that means the same wherever it stands."""
    match value:
        case None:
            return "NULL"
        case bool():
            return "true" if value else "false"
        case str():
            return "'" + value.replace("'", "''") + "'"
        case int() | float() | Decimal():
            digits = format(value, "f") if isinstance(value, Decimal) else repr(value)
            return f"({digits})" if digits.startswith("-") else digits  # `1-{{ n }}` must not start a comment
        case datetime():
            return f"{'TIMESTAMPTZ' if value.tzinfo else 'TIMESTAMP'} '{value.isoformat(' ')}'"
        case date():
            return f"DATE '{value.isoformat()}'"
    return "[" + ", ".join(map(literal, value)) + "]"


def node_table(name: str) -> str:
    """How a query reaches an input, output or resource. Qualified, so that a CTE of the same name can't hide it."""
    return f"temp.{identifier(name)}"


def json_object_sql(fields: Sequence[tuple[str, str]], quote: Callable[[str], str]) -> str:
    """From each key and the SQL of its JSON text. `quote` is the dialect's `literal`."""
    parts = ["'{'"]
    for position, (name, sql) in enumerate(fields):
        parts += [quote(("," if position else "") + json.dumps(name, ensure_ascii=False) + ":"), sql]
    return f"concat({', '.join(parts)}, '}}')"
