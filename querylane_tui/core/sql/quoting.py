"""The only way a name or a value gets into SQL text."""

from collections.abc import Sequence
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
