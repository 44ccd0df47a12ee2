"""SQL that spells a value of any type as text or as strict JSON, with every digit.

DuckDB's own `to_json` drops trailing zeros, widens FLOATs, writes a bare NaN and isn't ISO for times.
"""

import re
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
DEEPEST_LAMBDA = 10
"""DuckDB's time and memory double with each lambda inside another."""
_PARSING = threading.Lock()
_NESTED = LISTS | {"struct", "tuple", "map"}
_JSON_STRINGS = r'"(?:[^"\\]|\\.)*"'


def kind_of(type: DuckDBPyType) -> str:
    if str(type) == "JSON":
        return "json"
    return type.id


def members(type: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    """Returns the fields of a struct, the key and value of a map, or the element of a list."""
    return cast(list[tuple[str, DuckDBPyType]], type.children[:1] if type.id in LISTS else type.children)


def decimal_size(type: DuckDBPyType) -> tuple[int, int] | None:
    """Returns a DECIMAL's digits and decimal places, or None for any other type."""
    if type.id != "decimal":
        return None
    digits, places = map(int, re.findall(r"\d+", str(type)))
    return digits, places


def member_sql(value: str, type: DuckDBPyType, index: int) -> str:
    if type.id == "struct":
        return f"struct_extract_at({value}, {index + 1})"
    return f"({value})[{index + 1}]"


def json_member_sql(value: str, step: str | int) -> str:
    """Returns SQL for one key or list position inside a JSON value."""
    if isinstance(step, int):
        return f"json_extract({value}, '$[{step}]')"
    key = step.replace("\\", "\\\\").replace('"', '\\"')
    path = f'$."{key}"'
    return f"json_extract({value}, {literal(path)})"


def text_sql(value: str, type: DuckDBPyType) -> str:
    """Returns SQL for the value as `show` prints it. A null stays NULL."""
    kind = kind_of(type)
    plain = f"CAST({value} AS VARCHAR)"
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
    if has_a_zone:
        return rf"regexp_replace({plain}, '([+-]\d\d)$', '\1:00')"
    return plain


def is_finite_sql(value: str, type: DuckDBPyType) -> str:
    """Returns the condition that a float, a date or a time is finite."""
    if type.id in INSTANTS:
        return f"isfinite(CAST({value} AS TIMESTAMPTZ))"
    return f"isfinite({value})"


def json_sql(value: str, type: DuckDBPyType, depth: int = 0) -> str:
    """Returns SQL for the value as JSON text. A null becomes the text `null`."""
    kind = kind_of(type)
    item = f"item{depth}"
    is_too_deep = depth == DEEPEST_LAMBDA and (kind in LISTS or kind == "map")
    if is_too_deep:
        json = _with_quoted_nans(f"CAST(to_json({value}) AS VARCHAR)")
    elif kind in ("json", "variant", "union"):
        if kind != "json":
            text = f"CAST(to_json({value}) AS VARCHAR)"
        else:
            text = _minified(value)
        # DuckDB's JSON may hold NaN; such a document is given as a string.
        lax = f"regexp_matches({text}, '(?i)nan|inf') AND regexp_matches(regexp_replace({text}, '{_JSON_STRINGS}', '', 'g'), '(?i)nan|inf')"
        # The first branch keeps DuckDB from sharing the repeated parts, which costs the square of their number.
        json = f"CASE WHEN {value} IS NULL THEN NULL WHEN {lax} THEN {_string(text)} ELSE {text} END"
    elif kind in LISTS:
        each = json_sql(item, members(type)[0][1], depth + 1)
        json = joined_sql(value, item, each, "[]")
    elif kind == "map":
        (_, keys), (_, values) = members(type)
        key = _string(text_sql(f"{item}['key']", keys))
        entry = json_sql(f"{item}['value']", values, depth + 1)
        json = joined_sql(f"map_entries({value})", item, f"{key} || ':' || {entry}", "{}")
    elif kind in ("struct", "tuple"):
        fields = [(name, json_sql(member_sql(value, type, n), of, depth)) for n, (name, of) in enumerate(members(type))]
        if kind == "struct":
            joined = json_object_sql(fields, literal)
        else:
            joined = "concat('[', " + ", ',', ".join(sql for _, sql in fields) + ", ']')"
        json = f"CASE WHEN {value} IS NOT NULL THEN {joined} END"
    elif kind in FLOATS:
        json = f"CASE WHEN isfinite({value}) THEN CAST({value} AS VARCHAR) ELSE {_string(text_sql(value, type))} END"
    elif kind in NUMBERS or kind == "boolean":
        json = text_sql(value, type)
    else:
        json = _string(text_sql(value, type))
    return f"coalesce({json}, 'null')"


def canonical_json_sql(json: str) -> str:
    """Returns SQL for JSON text with its keys in order and without its null members, so that equal objects are equal text.

    A document with a long number stays as it is, since parsing would round that.
    """
    text = f"CAST({json} AS VARCHAR)"
    canonical = f"CAST(json_normalize(json_strip_nulls({text})) AS VARCHAR)"
    return f"CASE WHEN regexp_matches({text}, '[0-9.]{{17}}') THEN {text} ELSE {canonical} END"


def joined_sql(values: str, item: str, text: str, brackets: str) -> str:
    """Returns SQL for the texts of a list's items, with commas between them and in brackets. A null stays NULL.

    `array_to_string` is a macro that repeats its argument, which would double the SQL at each level of nesting.
    """
    joined = f"list_aggr(list_transform({values}, lambda {item}: {text}), 'string_agg', ',')"
    return f"CASE WHEN {values} IS NOT NULL THEN concat('{brackets[0]}', {joined}, '{brackets[1]}') END"


def row_json_sql(columns: Columns) -> str:
    return json_object_sql([(name, json_sql(column_sql(name), type)) for name, type in columns], literal)


def row_text_sql(columns: Columns) -> str:
    """Returns a select list of every column as text."""
    return ", ".join(f"{text_sql(column_sql(name), type)} AS {identifier(name)}" for name, type in columns)


def column_sql(name: str) -> str:
    """Refers to a column of the table aliased `"#"`.

    The alias keeps a lambda variable or a keyword from being taken for it.
    """
    return f'"#".{identifier(name)}'


def _with_quoted_nans(json: str) -> str:
    last = " NaN"  # a last match, so that no search starts inside a string
    up_to_nan = literal(f'(?s)((?:{_JSON_STRINGS}|[^"])*?)(NaN|-?Infinity)')
    return f"""left(regexp_replace({json} || '{last}', {up_to_nan}, '\\1"\\2"', 'g'), -{len(last) + 2})"""


def _minified(value: str) -> str:
    """Puts JSON on one line.

    `json()` would round a long number, so a document that has one only loses its line ends.
    """
    text = f"CAST({value} AS VARCHAR)"
    one_line = rf"trim(regexp_replace({text}, '[\t\r\n]+', ' ', 'g'))"
    return f"CASE WHEN regexp_matches({text}, '[0-9.]{{17}}') THEN {one_line} ELSE CAST(json({value}) AS VARCHAR) END"


def _string(text: str) -> str:
    return f"CAST(to_json({text}) AS VARCHAR)"


def type_named(name: str) -> DuckDBPyType:
    with _PARSING:  # all threads share the connection that reads it
        return DuckDBPyType(name)
