"""Writes CSV, JSON and Parquet files with DuckDB, keeping every value as it was."""

import re
from pathlib import Path

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.connectors.formats import formulas
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.values import (
    DEEPEST_LAMBDA,
    LISTS,
    Columns,
    column_sql,
    kind_of,
    member_sql,
    members,
    row_json_sql,
    text_sql,
)
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.compiler import Query
from querylane_tui.core.sql.quoting import identifier, literal

_ONE_TEXT_A_LINE = {"FORMAT": "csv", "HEADER": "false", "QUOTE": "''", "ESCAPE": "''", "DELIMITER": "'\x1f'"}


def write_delimited(cursor: Cursor, query: Query, path: Path, options: dict[str, str], *, with_tabs: bool) -> int:
    defaults = {"FORMAT": "csv"}
    if with_tabs and options.keys().isdisjoint({"DELIM", "SEP"}):
        defaults["DELIMITER"] = "'\t'"
    setting = options.pop(formulas.OPTION, None)
    select = _csv_select(_columns_of(cursor, query), options, setting)
    return copy_to(cursor, select, query, path, defaults | options)


def write_json(cursor: Cursor, query: Query, path: Path, options: dict[str, str], *, as_array: bool) -> int:
    columns = _columns_of(cursor, query)
    unsupported = set(options) - {"COMPRESSION"}
    if unsupported:
        raise NodeError(f"A JSON export takes no {min(unsupported)} option.")
    settings = _ONE_TEXT_A_LINE | options
    if as_array:
        settings |= {"PREFIX": "'[\n'", "SUFFIX": "'\n]\n'", "NEW_LINE": "',\n'"}
    return copy_to(cursor, row_json_sql(columns), query, path, settings)


def write_parquet(cursor: Cursor, query: Query, path: Path, options: dict[str, str]) -> int:
    columns = _columns_of(cursor, query)
    values = (f"{_for_parquet(column_sql(name), type, name)} AS {identifier(name)}" for name, type in columns)
    return copy_to(cursor, ", ".join(values), query, path, {"FORMAT": "parquet"} | options)


def copy_to(cursor: Cursor, select: str, query: Query, path: Path, options: dict[str, str]) -> int:
    """Runs DuckDB's COPY on a select list over the query's rows. Returns the number of rows."""
    settings = ", ".join(f"{name} {value}" for name, value in options.items())
    reply = cursor.run_around(f"COPY (SELECT {select} FROM (", query, f') AS "#") TO {literal(str(path))} ({settings})')
    if not reply:
        return 0
    return int(reply[0][0])


def _columns_of(cursor: Cursor, query: Query) -> Columns:
    return cursor.describe(f"FROM ({query.sql}\n)", query)


def _csv_select(columns: Columns, options: dict[str, str], on_formulas: str | None) -> str:
    """Returns the select list.

    Nested values become JSON, because other programs can't read DuckDB's own text for them.
    """
    values = []
    for name, type in columns:
        value = column_sql(name)
        if type.id in LISTS | {"struct", "tuple", "map"}:
            value = text_sql(value, type)
        elif type.id in ("varchar", "enum"):
            value = formulas.guarded_sql(f"CAST({value} AS VARCHAR)", name, on_formulas)
        if len(columns) == 1 and not options:  # alone on its line, a bare null would be an empty row
            value = f"coalesce(CAST({value} AS VARCHAR), '')"
        values.append(f"{value} AS {identifier(formulas.guarded_name(name, on_formulas))}")
    return ", ".join(values)


def _for_parquet(value: str, type: DuckDBPyType, name: str, depth: int = 0) -> str:
    """Guards the values that DuckDB would change: it rounds 128-bit integers to doubles and intervals to milliseconds,
    and drops a time's zone.
    """
    if not re.search("HUGEINT|INTERVAL|TIME WITH TIME ZONE", str(type)):
        return value
    if depth > DEEPEST_LAMBDA:
        raise NodeError(f"Column {name} is nested too deeply to be checked for Parquet. Cast it to JSON.")
    kind = kind_of(type)
    item = f"item{depth}"
    refusal = f"error({literal(f'Column {name} has ')} || CAST({value} AS VARCHAR) || ', which Parquet would change. Cast it to text.')"
    if kind in ("hugeint", "uhugeint"):
        return f"CASE WHEN {value} IS NOT NULL THEN coalesce(TRY_CAST({value} AS DECIMAL(38, 0)), {refusal}) END"
    if kind == "interval":
        parts = [
            f"datepart('{part}', {value}) < 0" for part in ("year", "month", "day", "hour", "minute", "microsecond")
        ]
        changed = " OR ".join(
            [*parts, f"datepart('microsecond', {value}) % 1000 <> 0", f"datepart('hour', {value}) >= 1193"]
        )
        return f"CASE WHEN {changed} THEN {refusal} ELSE {value} END"
    if kind == "time with time zone":
        return text_sql(value, type)
    if kind in LISTS:
        return f"list_transform({value}, lambda {item}: {_for_parquet(item, members(type)[0][1], name, depth + 1)})"
    if kind == "map":
        key, entry = (_for_parquet(f"{item}['{part}']", of, name, depth + 1) for part, of in members(type))
        return f"map_from_entries(list_transform(map_entries({value}), lambda {item}: {{key: {key}, value: {entry}}}))"
    if kind in ("struct", "tuple"):
        fields = [
            f"{identifier(field or f'element{n + 1}')} := {_for_parquet(member_sql(value, type, n), of, name, depth)}"
            for n, (field, of) in enumerate(members(type))
        ]
        return f"CASE WHEN {value} IS NOT NULL THEN struct_pack({', '.join(fields)}) END"
    return text_sql(value, type)
