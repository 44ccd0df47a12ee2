"""How MySQL's types and DuckDB's stand for each other."""

import re
from typing import Protocol

from duckdb.sqltypes import DuckDBPyType
from pymysql.constants import FIELD_TYPE, FLAG

from querylane_tui.core.connectors.databases.driver import TargetColumn
from querylane_tui.core.connectors.databases.spool import ANY_NUMBER, BYTES, TEXT, Conversion
from querylane_tui.core.connectors.formats.spellings import VALUE
from querylane_tui.core.local.values import FLOATS, INSTANTS, INTEGERS, LISTS, decimal_size, json_sql, kind_of, text_sql
from querylane_tui.core.sql.quoting import literal

_BINARY_CHARSET = 63


class ResultField(Protocol):
    """What PyMySQL knows about a column of a result."""

    name: str
    type_code: int
    flags: int
    length: int
    scale: int
    charsetnr: int


_CONVERSIONS = {
    FIELD_TYPE.FLOAT: Conversion("FLOAT"),
    FIELD_TYPE.DOUBLE: Conversion("DOUBLE"),
    FIELD_TYPE.JSON: Conversion("JSON"),
    FIELD_TYPE.NULL: TEXT,
    FIELD_TYPE.BIT: Conversion("UBIGINT", f"'0x' || substr({VALUE}, 3)"),
    FIELD_TYPE.DATE: Conversion("DATE", doubtful=True),
    FIELD_TYPE.TIME: Conversion("TIME", doubtful=True),
    FIELD_TYPE.DATETIME: Conversion("TIMESTAMP", doubtful=True),
    FIELD_TYPE.TIMESTAMP: Conversion("TIMESTAMPTZ", f"{VALUE} || '+00'", doubtful=True),
}


_DUCKDB_TYPES = {
    **dict.fromkeys(
        ["tinyint", "smallint", "mediumint", "int", "bigint", "year", "bit"], "HUGEINT"
    ),  # the server checks the range
    "float": "FLOAT",
    "double": "DOUBLE",
    "date": "DATE",
    "time": "TIME",
    "datetime": "TIMESTAMP",
    "timestamp": "TIMESTAMP",
}


_NEW_TYPES = {
    "boolean": "BOOLEAN",
    "date": "DATE",
    "time": "TIME(6)",
    "uuid": "CHAR(36)",
    "blob": "LONGBLOB",
    **dict.fromkeys(["json", "struct", "map", "tuple", "variant", "union", *LISTS], "JSON"),
    **dict.fromkeys(FLOATS, "DOUBLE"),
    **dict.fromkeys(INTEGERS, "BIGINT"),
    **dict.fromkeys(["hugeint", "uhugeint", "ubigint", "bignum"], "DECIMAL(65,0)"),
}


_LONGEST_KEY = 700
_WHOLE = {
    FIELD_TYPE.TINY: "TINYINT",
    FIELD_TYPE.SHORT: "SMALLINT",
    FIELD_TYPE.YEAR: "SMALLINT",
    FIELD_TYPE.INT24: "INTEGER",
    FIELD_TYPE.LONG: "INTEGER",
    FIELD_TYPE.LONGLONG: "BIGINT",
}


def conversion_for(field: ResultField) -> Conversion:
    kind = field.type_code
    is_unsigned = bool(field.flags & FLAG.UNSIGNED)
    if kind in _WHOLE:
        if is_unsigned and kind != FIELD_TYPE.YEAR:
            return Conversion(f"U{_WHOLE[kind]}")
        return Conversion(_WHOLE[kind])
    if kind in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        # The length counts the decimal point and the sign too.
        digits = field.length - int(field.scale > 0) - int(not is_unsigned)
        if field.scale <= digits <= 38:
            return Conversion(f"DECIMAL({digits},{field.scale})")
        without_padding = rf"regexp_replace({VALUE}, '(\.\d*[1-9])0+$|\.0+$', '\1')"
        return Conversion(ANY_NUMBER, without_padding)
    if kind in _CONVERSIONS:
        return _CONVERSIONS[kind]
    if field.charsetnr == _BINARY_CHARSET:
        return BYTES
    return TEXT


def duckdb_type_of(kind: str, digits: str | None, scale: str | None) -> DuckDBPyType | None:
    """Returns the DuckDB type that holds the same values as a column, if there is one."""
    if kind == "decimal" or (kind in FLOATS and scale is not None):
        if int(digits or 0) > 38:
            return None
        return DuckDBPyType(f"DECIMAL({digits},{scale})")
    if "blob" in kind or "binary" in kind:
        return DuckDBPyType("BLOB")
    if kind in _DUCKDB_TYPES:
        return DuckDBPyType(_DUCKDB_TYPES[kind])
    return None


def new_column_type(type: DuckDBPyType, key_columns: int) -> str:
    size = decimal_size(type)
    if size:
        places = max(size[1], 10)
        return f"DECIMAL({min(places + 35, 65)},{min(places, 30)})"
    if kind_of(type) in _NEW_TYPES:
        return _NEW_TYPES[kind_of(type)]
    if type.id.startswith("timestamp"):
        return "DATETIME(6)"
    if key_columns:
        return f"VARCHAR({_LONGEST_KEY // key_columns})"
    return "LONGTEXT"


def is_listed(text: str, declared: str) -> str:
    """Returns the condition that the text is exactly a member of an ENUM or SET.

    The server would take another letter case or a position for a member, and would put a set's members in order.
    """
    members = [each.replace("''", "'").replace("\\\\", "\\") for each in re.findall(r"'((?:[^']|'')*)'", declared)]
    if declared.startswith("enum"):
        return f"{text} IN {literal(members)}"
    in_order = f"list_filter({literal(members)}, lambda member: member IN string_split({text}, ','))"
    return f"{text} = coalesce(array_to_string({in_order}, ','), '')"


def widened(column: str, field: ResultField) -> str:
    """Selects a FLOAT as a DOUBLE, because the server prints only six digits of a FLOAT."""
    if field.type_code == FIELD_TYPE.FLOAT:
        return f"{column} + 0e0"
    return column


def in_utc(value: str, type: DuckDBPyType, target: TargetColumn) -> tuple[str, DuckDBPyType]:
    """Converts a time with a zone to UTC. MySQL has no type with a zone, and the session is in UTC."""
    if type.id not in INSTANTS or not target.declared.startswith(("datetime", "timestamp")):
        return value, type
    if type.id.endswith("_ns"):
        return f"make_timestamp_ns(epoch_ns({value}))", DuckDBPyType("TIMESTAMP_NS")
    return f"timezone('UTC', {value})", DuckDBPyType("TIMESTAMP")


def as_sent(value: str, type: DuckDBPyType, target: TargetColumn) -> str:
    if target.duckdb_type:
        cast = f"CAST({value} AS {target.duckdb_type})"
        if target.duckdb_type.id in ("blob", "hugeint"):
            return cast
        return f"CAST({cast} AS VARCHAR)"
    if kind_of(type) == "json":
        return f"CASE WHEN {value} IS NOT NULL THEN {json_sql(value, type)} END"
    return text_sql(value, type)
