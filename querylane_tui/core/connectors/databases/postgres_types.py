"""How PostgreSQL's types and DuckDB's stand for each other."""

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.connectors.databases.spool import ANY_NUMBER, BYTES, TEXT, Conversion, settle
from querylane_tui.core.connectors.formats.spellings import VALUE
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.values import (
    FLOATS,
    INSTANTS,
    INTEGERS,
    LISTS,
    joined_sql,
    json_sql,
    kind_of,
    members,
    text_sql,
)

_DUCKDB_TYPES = {
    "bool": "BOOLEAN",
    "int2": "SMALLINT",
    "int4": "INTEGER",
    "int8": "BIGINT",
    "float4": "FLOAT",
    "float8": "DOUBLE",
    "date": "DATE",
    "time": "TIME",
    "timetz": "TIMETZ",
    "timestamp": "TIMESTAMP",
    "timestamptz": "TIMESTAMPTZ",
    "interval": "INTERVAL",
    "uuid": "UUID",
    "json": "JSON",
    "jsonb": "JSON",
    "bytea": "BLOB",
    "money": "DECIMAL(19,2)",
}


_BEFORE_CHRIST = (
    rf"CASE WHEN ends_with({VALUE}, 'C') THEN regexp_replace({VALUE}, '^(\S+)(.*) BC$', '\1 (BC)\2') ELSE {VALUE} END"
)


_PREPARED = {
    **dict.fromkeys(["date", "timestamp", "timestamptz"], _BEFORE_CHRIST),
    "interval": f"replace({VALUE}, '+', '')",
}


_NEW_TYPES = {
    "boolean": "boolean",
    "date": "date",
    "time": "time",
    "time with time zone": "timetz",
    "interval": "interval",
    **dict.fromkeys(INSTANTS, "timestamptz"),
    "uuid": "uuid",
    "blob": "bytea",
    "decimal": "numeric",
    **dict.fromkeys(["json", "struct", "map", "tuple", "variant", "union"], "jsonb"),
    **dict.fromkeys(FLOATS, "double precision"),
    **dict.fromkeys(INTEGERS, "bigint"),
    **dict.fromkeys(["hugeint", "uhugeint", "ubigint", "bignum"], "numeric"),
}


def duckdb_name_of(name: str, modifier: int) -> str | None:
    precision, scale = divmod(modifier - 4, 2**16)
    if name == "numeric" and modifier > 0 and scale <= precision <= 38:
        return f"DECIMAL({precision},{scale})"
    return _DUCKDB_TYPES.get(name)


def selected_as(column: str, name: str, is_array: bool) -> str:
    """Returns what to select from a column, so that its text doesn't depend on the server's locale."""
    if name == "money":
        column += "::numeric[]" if is_array else "::numeric"
    if is_array:
        return f"to_json({column}::text[])"
    return column


def new_column_type(type: DuckDBPyType) -> str:
    if type.id in LISTS:
        inner = members(type)[0][1]
        if inner.id in LISTS or new_column_type(inner) == "jsonb":
            return "jsonb"
        return f"{new_column_type(inner)}[]"
    if kind_of(type) in _NEW_TYPES:
        return _NEW_TYPES[kind_of(type)]
    if type.id.startswith("timestamp"):
        return "timestamp"
    return "text"


def conversion_for(name: str, modifier: int) -> Conversion:
    if name == "bytea":
        return BYTES
    duckdb_type = duckdb_name_of(name, modifier)
    if duckdb_type:
        return Conversion(duckdb_type, _PREPARED.get(name, VALUE), doubtful=name == "numeric")  # it may be NaN
    if name == "numeric":
        return Conversion(ANY_NUMBER)
    return TEXT


def array_conversion(cursor: Cursor, source: str, column: str, name: str, modifier: int) -> Conversion:
    """Reads an array column as lists that are as deep as its arrays, or as JSON if their depths differ."""
    depth = f"strlen({column}) - strlen(ltrim({column}, '['))"
    least, most = cursor.one(f"SELECT min({depth}), max({depth}) FROM {source} WHERE {column} <> '[]'")
    if least != most:
        return Conversion("JSON")
    element = conversion_for(name, modifier)
    levels = most or 1
    texts = f"from_json({VALUE}, '{'[' * levels}\"VARCHAR\"{']' * levels}')"
    if name == "numeric":
        items = f"(SELECT unnest({texts.replace(VALUE, column)}, recursive := true) AS c0 FROM {source})"
        [element] = settle(cursor, items, [element])
    converted = element.sql("item0")
    for level in range(levels):
        outer = texts if level == levels - 1 else f"item{level + 1}"
        converted = f"list_transform({outer}, lambda item{level}: {converted})"
    return Conversion(element.type + "[]" * levels, converted)


def nan_condition(value: str, type: DuckDBPyType) -> str | None:
    """Returns the condition that the value is NaN, or None for a type that has none.

    Every `numeric` holds NaN, and no DECIMAL does.
    """
    if type.id in FLOATS:
        return f"isnan({value})"
    if kind_of(type) == "varchar":
        return f"{value} = 'NaN'"
    return None


def as_copied(value: str, type: DuckDBPyType, duckdb_type: DuckDBPyType | None, is_array: bool, depth: int = 0) -> str:
    """Returns SQL for the text that PostgreSQL reads as this value."""
    if type.id in LISTS and is_array:
        item = f"item{depth}"
        inner = members(type)[0][1]
        element = duckdb_type
        if duckdb_type and inner.id not in LISTS:
            element = members(duckdb_type)[0][1]
        text = as_copied(item, inner, element, inner.id in LISTS, depth + 1)
        if inner.id in LISTS:
            quoted = text
        else:
            quoted = rf"""'"' || replace(replace({text}, '\', '\\'), '"', '\"') || '"'"""
        return joined_sql(value, item, f"coalesce({quoted}, 'NULL')", "{}")
    if duckdb_type and kind_of(duckdb_type) == "json" and type.id != "varchar":
        return f"CASE WHEN {value} IS NOT NULL THEN {json_sql(value, type)} END"
    is_nan = nan_condition(value, type)
    if duckdb_type and duckdb_type.id == "decimal" and is_nan:
        return f"CASE WHEN {is_nan} THEN 'NaN' ELSE CAST(CAST({value} AS {duckdb_type}) AS VARCHAR) END"
    if duckdb_type and not is_array and kind_of(duckdb_type) != "json":
        value = f"CAST({value} AS {duckdb_type})"
        type = duckdb_type
    if type.id == "blob":
        return rf"'\x' || hex({value})"
    if type.id in LISTS | {"struct", "tuple", "map"}:
        return text_sql(value, type)
    return f"CAST({value} AS VARCHAR)"
