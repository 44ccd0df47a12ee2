"""Whether a value lies between two bounds, without a cast that could round either."""

import re
from datetime import date, datetime, time
from decimal import Decimal, InvalidOperation

from querylane_tui.core.engines.base import Bound, Misfit
from querylane_tui.core.engines.comparisons import beyond_decimal, meant_bound
from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.engines.duck.fields import Value
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import literal


def outside_sql(cursor: Cursor, value: Value, low: Bound | None, high: Bound | None) -> str:
    """Raises Misfit."""
    sides = []
    for operator, bound in (("<", low), (">", high)):
        if bound is None:
            continue
        try:
            sides.append(_beyond(cursor, value, operator, meant_bound(bound, value.family)))
        except (ValueError, InvalidOperation, NodeError):
            raise Misfit(f"The field is {value.type}, which can't be compared with {bound}") from None
    if value.type.id in ("float", "double"):
        sides.append(f"isnan({value.sql})")
    return f"({' OR '.join(sides)})"


def _beyond(cursor: Cursor, value: Value, operator: str, bound: Bound) -> str:
    match value.family, bound:
        case "number", int() | Decimal() if value.type.id == "decimal":
            digits, places = map(int, re.findall(r"\d+", str(value.type)))
            return beyond_decimal(value.sql, digits, places, operator, bound)
        case ("number", int() | Decimal()) | ("moment", datetime()):
            return f"{value.sql} {operator} {literal(bound)}"
        case "moment", date():  # all of that day is inside
            return f"CAST({value.sql} AS DATE) {operator} {literal(bound)}"
        case "time", str():
            return f"{value.sql} {operator} TIME {literal(time.fromisoformat(bound).isoformat())}"
        case "interval", str():
            cursor.run(f"SELECT INTERVAL {literal(bound)}")
            return f"{value.sql} {operator} INTERVAL {literal(bound)}"
        case "varchar" | "enum" | "json", str():
            return f"{value.text} {operator} {literal(bound)}"
        case "json", _:  # what isn't of the bound's kind isn't in its range
            type = (
                "DOUBLE"
                if isinstance(bound, int | Decimal)
                else "TIMESTAMPTZ"
                if isinstance(bound, datetime)
                else "DATE"
            )
            typed = f"TRY_CAST({value.text} AS {type})"
            return f"coalesce({typed} {operator} {literal(bound)} OR NOT isfinite({typed}), true)"
    raise ValueError
