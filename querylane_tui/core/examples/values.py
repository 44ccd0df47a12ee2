"""The values of examples. They are compared in Python, where no cast can round one to fit."""

import json
import re
from collections.abc import Hashable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.local.values import FLOATS, LISTS, members, row_json_sql, type_named

Row = dict[str, Any]
_FINER_THAN_PYTHON = re.compile(r"\.\d{7}")


def types_of(rows: Rows) -> dict[str, DuckDBPyType]:
    return {column.name: type_named(column.type) for column in rows.layout()}


def fetch(rows: Rows, types: dict[str, DuckDBPyType], limit: int) -> list[Row]:
    """Returns these columns of the first rows, with the values that TOML would have for them."""
    if not types:
        return [{} for _ in range(min(rows.total(), limit))]
    texts = rows.ask(f"SELECT {row_json_sql(list(types.items()))} FROM {rows.first(limit)}")
    return [typed_row(json.loads(text, parse_float=Decimal), types) for (text,) in texts]


def typed_row(row: Row, types: dict[str, DuckDBPyType]) -> Row:
    """Returns a value for each of these columns. A column's name may be in another case."""
    by_lower_case = {name.lower(): value for name, value in row.items()}
    return {name: typed(by_lower_case.get(name.lower()), type) for name, type in types.items()}


def typed(value: Any, type: DuckDBPyType) -> Any:
    """Reads text as the date, time or float that it spells, if the column is of that type. `{}` stands for null."""
    if value == {}:
        return None
    if isinstance(value, str):
        return _parsed(value, type)
    if isinstance(value, list) and type.id in LISTS:
        return [typed(item, members(type)[0][1]) for item in value]
    if isinstance(value, dict) and type.id == "map":
        return {key: typed(item, members(type)[1][1]) for key, item in value.items()}
    if isinstance(value, dict) and type.id == "struct":
        fields = dict(members(type))
        return {key: typed(item, fields[key]) if key in fields else item for key, item in value.items()}
    return value


def _parsed(text: str, type: DuckDBPyType) -> Any:
    if type.id in FLOATS and text in ("NaN", "Infinity", "-Infinity"):
        return Decimal(text)
    if _FINER_THAN_PYTHON.search(text):
        return text
    with suppress(ValueError):
        if type.id == "date":
            return date.fromisoformat(text)
        if type.id.startswith("timestamp"):
            return datetime.fromisoformat(text)
        if type.id == "time":
            return time.fromisoformat(text)
    return text


def comparable(value: Any) -> Hashable:
    """Returns what is equal for two values that are the same. Text never equals a number, nor 1 true."""
    match value:
        case bool():
            return "boolean", value
        case Decimal() if value.is_nan():
            return "number", "NaN"
        case datetime():
            return value
        case date():
            return datetime.combine(value, time())
        case list():
            return "list", tuple(map(comparable, value))
        case dict() if value:
            items = ((key, comparable(item)) for key, item in value.items())
            return frozenset((key, item) for key, item in items if item is not None)
        case dict():
            return None
    assert isinstance(value, Hashable)
    return value


def shown(value: Any) -> str:
    """Spells a value so that its type shows."""
    match value:
        case None:
            return "null"
        case bool() | str():
            return json.dumps(value, ensure_ascii=False)
        case Decimal() if value.is_finite() and abs(value.adjusted()) < 40:
            return format(value, "f")
        case date() | time():
            return value.isoformat()
        case list():
            return f"[{', '.join(map(shown, value))}]"
        case dict():
            return f"{{{', '.join(f'{key} = {shown(item)}' for key, item in value.items())}}}"
    return str(value)
