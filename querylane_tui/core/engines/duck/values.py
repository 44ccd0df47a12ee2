"""SQL that spells a value of any type as text or as strict JSON, with every digit.

DuckDB's own `to_json` drops trailing zeros, widens FLOATs, writes a bare NaN and isn't ISO for times.
"""

import threading
from collections.abc import Sequence
from typing import cast

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.sql.quoting import identifier, json_object_sql, literal

Columns = Sequence[tuple[str, DuckDBPyType]]
INTEGERS = frozenset(
    {"bignum", *(sign + size for sign in ("", "u") for size in ("tinyint", "smallint", "integer", "bigint", "hugeint"))}
)
FLOATS = frozenset({"float", "double"})
NUMBERS = INTEGERS | FLOATS | {"decimal"}
INSTANTS = frozenset({"timestamp with time zone", "timestamptz_ns"})
LISTS = frozenset({"list", "array"})
_PARSING = threading.Lock()
_NESTED = LISTS | {"struct", "tuple", "map"}
_JSON_STRINGS = r'"(?:[^"\\]|\\.)*"'


def kind_of(type: DuckDBPyType) -> str:
    return "json" if str(type) == "JSON" else type.id


def members(type: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    """The fields of a struct, the key and value of a map, or the element of a list."""
    return cast(list[tuple[str, DuckDBPyType]], type.children[:1] if type.id in LISTS else type.children)


def member_sql(value: str, type: DuckDBPyType, index: int) -> str:
    return f"struct_extract_at({value}, {index + 1})" if type.id == "struct" else f"({value})[{index + 1}]"


def text_sql(value: str, type: DuckDBPyType) -> str:
    """The value as `show` prints it. NULL for null."""
    kind, plain = kind_of(type), f"CAST({value} AS VARCHAR)"
    if kind == "varchar":
        return value
    if kind == "json":
        is_text = f"json_type({value}) IN ('VARCHAR', 'NULL')"
        return f"CASE WHEN {is_text} THEN json_extract_string({value}, '$') ELSE {_minified(value)} END"
    if kind in _NESTED:
        return f"CASE WHEN {value} IS NOT NULL THEN {json_sql(value, type)} END"
    if kind == "decimal" and type.children[0][1] == type.children[1][1]:
        return rf"regexp_replace({plain}, '^(-?)\.', '\10.')"
    if kind in FLOATS:
        return f"CASE WHEN isnan({value}) THEN 'NaN' ELSE replace({plain}, 'inf', 'Infinity') END"
    if kind.startswith("timestamp"):
        plain = rf"regexp_replace({plain}, '(\d) (\d)', '\1T\2')"
    has_a_zone = kind in INSTANTS or kind == "time with time zone"
    return rf"regexp_replace({plain}, '([+-]\d\d)$', '\1:00')" if has_a_zone else plain


def is_finite_sql(value: str, type: DuckDBPyType) -> str:
    """Of a float, a date or a time."""
    return f"isfinite(CAST({value} AS TIMESTAMPTZ))" if type.id in INSTANTS else f"isfinite({value})"


def json_sql(value: str, type: DuckDBPyType, depth: int = 0) -> str:
    """The value as JSON text. Never NULL."""
    kind, item = kind_of(type), f"item{depth}"
    if kind in ("json", "variant", "union"):
        text = f"CAST(to_json({value}) AS VARCHAR)" if kind != "json" else _minified(value)
        # DuckDB's JSON may hold NaN; such a document is given as a string.
        lax = f"regexp_matches({text}, '(?i)nan|inf') AND regexp_matches(regexp_replace({text}, '{_JSON_STRINGS}', '', 'g'), '(?i)nan|inf')"
        spelled = f"CASE WHEN {lax} THEN {_string(text)} ELSE {text} END"
    elif kind in LISTS:
        each = json_sql(item, members(type)[0][1], depth + 1)
        spelled = f"'[' || array_to_string(list_transform({value}, lambda {item}: {each}), ',') || ']'"
    elif kind == "map":
        (_, keys), (_, values) = members(type)
        key, entry = _string(text_sql(f"{item}['key']", keys)), json_sql(f"{item}['value']", values, depth + 1)
        spelled = f"'{{' || array_to_string(list_transform(map_entries({value}), lambda {item}: {key} || ':' || {entry}), ',') || '}}'"
    elif kind in ("struct", "tuple"):
        fields = [(name, json_sql(member_sql(value, type, n), of, depth)) for n, (name, of) in enumerate(members(type))]
        listed = "concat('[', " + ", ',', ".join(sql for _, sql in fields) + ", ']')"
        spelled = (
            f"CASE WHEN {value} IS NOT NULL THEN {json_object_sql(fields, literal) if kind == 'struct' else listed} END"
        )
    elif kind in FLOATS:
        spelled = f"CASE WHEN isfinite({value}) THEN CAST({value} AS VARCHAR) ELSE {_string(text_sql(value, type))} END"
    elif kind in NUMBERS or kind == "boolean":
        spelled = text_sql(value, type)
    else:
        spelled = _string(text_sql(value, type))
    return f"coalesce({spelled}, 'null')"


def row_json_sql(columns: Columns) -> str:
    return json_object_sql([(name, json_sql(column_sql(name), type)) for name, type in columns], literal)


def row_text_sql(columns: Columns) -> str:
    """A select list of every column as text."""
    return ", ".join(f"{text_sql(column_sql(name), type)} AS {identifier(name)}" for name, type in columns)


def column_sql(name: str) -> str:
    """A column of the table aliased `"#"`. Qualified, so that no lambda variable or keyword is taken for it."""
    return f'"#".{identifier(name)}'


def _minified(value: str) -> str:
    """`json()` would round a long number, so a document with one only loses its line ends."""
    text = f"CAST({value} AS VARCHAR)"
    one_line = rf"trim(regexp_replace({text}, '[\t\r\n]+', ' ', 'g'))"
    return f"CASE WHEN regexp_matches({text}, '[0-9.]{{17}}') THEN {one_line} ELSE CAST(json({value}) AS VARCHAR) END"


def _string(text: str) -> str:
    return f"CAST(to_json({text}) AS VARCHAR)"


def type_named(name: str) -> DuckDBPyType:
    with _PARSING:  # all threads share the connection that reads it
        return DuckDBPyType(name)
