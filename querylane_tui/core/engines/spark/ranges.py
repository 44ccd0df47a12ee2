"""Whether a value lies between two bounds, without a cast that could round either."""

from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation

from pyspark.sql import types

from querylane_tui.core.engines.base import Bound, Misfit
from querylane_tui.core.engines.comparisons import beyond_decimal, meant_bound
from querylane_tui.core.engines.spark.datatypes import name_of
from querylane_tui.core.engines.spark.dialect import literal
from querylane_tui.core.engines.spark.floats import FLOATS
from querylane_tui.core.engines.spark.values import Value


def outside_sql(value: Value, low: Bound | None, high: Bound | None) -> str:
    """Raises Misfit."""
    sides = [f"isnan({value.sql})"] if isinstance(value.type, FLOATS) else []
    for operator, bound in (("<", low), (">", high)):
        try:
            sides += [] if bound is None else [_beyond(value, operator, meant_bound(bound, value.family))]
        except (ValueError, InvalidOperation):
            raise Misfit(f"The field is {name_of(value.type)}, which can't be compared with {bound}") from None
    return f"({' OR '.join(sides)})"


def _beyond(value: Value, operator: str, bound: Bound) -> str:
    match value.family, bound:
        case "number", int() | Decimal() if isinstance(value.type, FLOATS):
            return f"{value.key} {operator} CAST(CAST('{bound}' AS {value.type.simpleString()}) AS DOUBLE) + 0D"
        case "number", int() | Decimal() if isinstance(value.type, types.DecimalType):
            return beyond_decimal(value.sql, value.type.precision, value.type.scale, operator, bound)
        case "number", int() if abs(bound) < 2**63:
            return f"{value.sql} {operator} {literal(bound)}"
        case "number", int() | Decimal():
            return beyond_decimal(value.sql, 20, 0, operator, bound)
        case "moment", datetime():
            own = Value(literal(bound), types.TimestampType() if bound.tzinfo else types.TimestampNTZType())
            if bound.tzinfo or isinstance(value.type, types.TimestampType):
                return f"{value.instant} {operator} {own.instant}"
            return f"CAST({value.sql} AS TIMESTAMP_NTZ) {operator} {own.sql}"
        case "moment", date():  # all of that day is inside
            return f"CAST({value.sql} AS DATE) {operator} {literal(bound)}"
        case "time", str():
            return f"{value.sql} {operator} TIME {literal(time.fromisoformat(bound).isoformat())}"
        case "varchar", str():
            return f"{value.text} {operator} {literal(bound)}"
    raise ValueError
