"""Turns Python's values into JSON and a DuckDB type, which together give DuckDB those very values.

A Python node's process imports this, so it needs nothing but Python's own modules.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from querylane_tui.core.sql.quoting import identifier

MOST_KEYS = 5000
_DEEPEST = 100
_DECIMAL_DIGITS = 38
_EXACT_IN_A_FLOAT = 2**53
_WORDS = {
    "BOOLEAN": "true or false",
    "BIGINT": "a whole number",
    "DOUBLE": "a float",
    "DECIMAL": "a decimal",
    "VARCHAR": "text",
    "BLOB": "bytes",
    "DATE": "a date",
    "TIMESTAMP": "a time without a zone",
    "TIMESTAMPTZ": "a time with a zone",
    "TIME": "a time of day",
    "TIMETZ": "a time of day with a zone",
    "INTERVAL": "a duration",
    "UUID": "a UUID",
    "LIST": "a list",
    "STRUCT": "a dict",
}


class Misfit(Exception):
    """A value can't be in one column with those before it."""


@dataclass
class Shape:
    """What the values of one column, or of one part of it, have been so far."""

    name: str = ""
    depth: int = 0
    kind: str | None = None
    largest: int = 0
    """The largest whole part of any number, without its sign."""
    places: int = 0
    fields: dict[str, "Shape"] = field(default_factory=dict)
    """Those of a dict. A list's items are under the empty name."""

    def type(self, of_nulls: str = '"NULL"') -> str:
        match self.kind:
            case None:
                return of_nulls
            case "BIGINT" if self.largest >= 2**63:
                return "HUGEINT" if self.largest < 2**127 else "BIGNUM"
            case "DECIMAL":
                digits = 18 if self._digits() <= 18 else _DECIMAL_DIGITS
                return f"DECIMAL({digits},{self.places})"
            case "LIST":
                return f"{self.inner('').type('VARCHAR')}[]"
            case "STRUCT" if self.fields:
                fields = [f"{identifier(key)} {each.type('VARCHAR')}" for key, each in self.fields.items()]
                return f"STRUCT({', '.join(fields)})"
            case "STRUCT":
                return "JSON"
        return self.kind

    def inner(self, key: str) -> "Shape":
        """Raises Misfit."""
        if key not in self.fields:
            whose = self.name or "the rows"
            if self.kind == "STRUCT" and (not isinstance(key, str) or not key):
                raise Misfit(f"{key!r} is a key of {whose}, and a key must be a name.")
            if key.lower() in map(str.lower, self.fields):
                raise Misfit(f"the key {key} of {whose} differs from another only in upper and lower case.")
            if len(self.fields) == MOST_KEYS or self.depth == _DEEPEST:
                limits = f"more than {MOST_KEYS:,} keys, or more than {_DEEPEST} levels"
                raise Misfit(f"{whose[:60]} would have {limits}. Turn it into text with json.dumps.")
            self.fields[key] = Shape(".".join(filter(None, [self.name, key])), self.depth + 1)
        return self.fields[key]

    def take(self, kind: str) -> None:
        """Raises Misfit. A whole number fits with floats and with decimals."""
        if kind == self.kind or (kind == "BIGINT" and self.kind in ("DOUBLE", "DECIMAL")):
            return
        if self.kind is None or (self.kind == "BIGINT" and kind in ("DOUBLE", "DECIMAL")):
            self.kind = kind
            return
        raise Misfit(f"{self.name} is {_WORDS[kind]}, and it was {_WORDS[self.kind]} before.")

    def take_number(self, kind: str, whole: int = 0, places: int = 0) -> None:
        self.take(kind)
        self.largest = max(self.largest, abs(whole))
        self.places = max(self.places, places)
        if self.kind == "DOUBLE" and self.largest > _EXACT_IN_A_FLOAT:
            raise Misfit(f"{self.name} has floats, and a whole number too large to be one.")
        if self.kind == "DECIMAL" and self._digits() > _DECIMAL_DIGITS:
            raise Misfit(f"{self.name} would need more than the {_DECIMAL_DIGITS} digits of a decimal.")

    def _digits(self) -> int:
        return (Decimal(self.largest).adjusted() + 1 if self.largest else 0) + self.places


def json_of(value: Any, shape: Shape) -> Any:
    """Returns the value as `json.dumps` takes it, and fits the shape to it. Raises Misfit.

    Numbers become text, which DuckDB converts without a float in between.
    """
    match value:
        case None:
            return None
        case str():
            shape.take("VARCHAR")
            return value
        case bool():
            shape.take("BOOLEAN")
            return value
        case int():
            shape.take_number("BIGINT", value)
            return int.__repr__(value)
        case float():
            shape.take_number("DOUBLE")
            return float.__repr__(value)
        case Decimal():
            return _decimal(value, shape)
        case Mapping():
            shape.take("STRUCT")
            return {key: json_of(item, shape.inner(key)) for key, item in value.items()}
        case list() | tuple():
            shape.take("LIST")
            return [json_of(item, shape.inner("")) for item in value]
    return _other(value, shape)


def _decimal(value: Decimal, shape: Shape) -> str:
    if not value.is_finite() or value.adjusted() > _DECIMAL_DIGITS:
        raise Misfit(f"{shape.name} is {value}, which no decimal holds.")
    shape.take_number("DECIMAL", math.trunc(value), -int(value.as_tuple().exponent))
    return format(value, "f")


def _other(value: Any, shape: Shape) -> Any:
    match value:
        case datetime() if value != value:  # pandas has such a value for a missing time
            return None
        case datetime():
            if getattr(value, "nanosecond", 0):
                raise Misfit(f"{shape.name} has nanoseconds, which only a table can pass on.")
            shape.take("TIMESTAMP" if value.utcoffset() is None else "TIMESTAMPTZ")
            return value.isoformat()
        case date():
            shape.take("DATE")
            return value.isoformat()
        case time():
            shape.take("TIME" if value.utcoffset() is None else "TIMETZ")
            return value.isoformat()
        case timedelta():
            shape.take("INTERVAL")
            return f"{value.days} days {value.seconds} seconds {value.microseconds} microseconds"
        case bytes() | bytearray():
            shape.take("BLOB")
            return "".join(f"\\x{byte:02X}" for byte in value)
        case UUID():
            shape.take("UUID")
            return str(value)
    # A NumPy time in nanoseconds would turn into a bare number.
    if type(value).__module__ == "numpy" and getattr(value, "dtype", None) is not None and value.dtype.kind in "biufU":
        return json_of(value.tolist(), shape)
    raise Misfit(f"{shape.name} is of type {type(value).__name__}, which no column holds.")
