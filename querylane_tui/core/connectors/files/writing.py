"""`COPY … TO {{ destination }}`: a file that appears whole, with every value as it was."""

import re
import shutil
from pathlib import Path

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.connectors.delivery import Delivery
from querylane_tui.core.connectors.resource_settings import format_of
from querylane_tui.core.connectors.resources import Destination
from querylane_tui.core.connectors.tickets import Ticket
from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.engines.duck.values import (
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
from querylane_tui.core.sql.compiler import Query, Step
from querylane_tui.core.sql.quoting import identifier, literal
from querylane_tui.core.sql.scanner import nesting, scan
from querylane_tui.core.wording import counted
from querylane_tui.store.files import draft_of, replacing

_ONE_TEXT_A_LINE = "FORMAT csv, HEADER false, QUOTE '', ESCAPE '', DELIMITER '\x1f'"


def write_file(cursor: Cursor, step: Step, destination: Destination, delivery: Delivery, ticket: Ticket) -> list[str]:
    """Writes a draft, which the delivery puts in place. Returns notes for the Log."""
    name, sheet = destination.settings.path, destination.settings.sheet
    if format_of(destination.path) == "xlsx":
        if set(_options(step.options)) - {"FORMAT", "HEADER"}:
            raise NodeError("An Excel export takes no options. Its `sheet` is a setting of the destination.")
        cursor.run_around('CREATE OR REPLACE TEMP TABLE "#sheet" AS ', step.query)
        rows, as_text = delivery.workbook(destination, ticket).add_sheet(sheet, cursor, 'temp."#sheet"')
        remarks = [f"Values of {', '.join(as_text)} that Excel would change are written as text."] if as_text else []
        return [f"Wrote {counted(rows, 'row')} to {name}{f', sheet {sheet}' if sheet else ''}.", *remarks]
    draft = delivery.draft(destination, ticket)
    try:
        rows = write_rows(cursor, step.query, draft, _options(step.options))
    except NodeError as error:
        raise NodeError(str(error).replace(str(draft), name), error.line) from error
    return [f"Wrote {counted(rows, 'row')} to {name}."]


def save_table(cursor: Cursor, table: str, target: Path, scratch: Path) -> int:
    """For a cursor that can reach only `scratch`. Returns the number of rows."""
    from querylane_tui.core.connectors.files.workbook_writing import Workbook

    written = scratch / "export" / target.name
    written.parent.mkdir(exist_ok=True)
    if format_of(target) == "xlsx":
        workbook = Workbook(written, scratch)
        rows, _ = workbook.add_sheet(None, cursor, table)
        workbook.close()
    else:
        rows = write_rows(cursor, Query(f"FROM {table}", (1,)), written, {})
    with replacing(draft_of(target)) as draft:
        shutil.move(written, draft)
    return rows


def write_rows(cursor: Cursor, query: Query, path: Path, options: dict[str, str]) -> int:
    """The format is the FORMAT option's, else the suffix's."""
    given = options.pop("FORMAT", "").strip("'\" ").lower()
    format: str | None = format_of(path)
    if given and (given, format) not in (("csv", "tsv"), ("json", "json")):
        format = "jsonl" if given == "json" else given
    if (array := options.pop("ARRAY", None)) is not None:
        format = "jsonl" if array.lower() in ("false", "0") else "json"
    columns = cursor.describe(f"FROM ({query.sql}\n)", query)
    if format in ("csv", "tsv"):
        defaults = (
            {"FORMAT": "csv"}
            if format == "csv" or {"DELIM", "SEP"} & set(options)
            else {"FORMAT": "csv", "DELIMITER": "'\t'"}
        )
        select, settings = _csv_select(columns, options), _spelled(defaults | options)
    elif format in ("json", "jsonl"):
        if unsupported := set(options) - {"COMPRESSION"}:
            raise NodeError(f"A JSON export takes no {min(unsupported)} option.")
        select, settings = row_json_sql(columns), ", ".join(filter(None, [_ONE_TEXT_A_LINE, _spelled(options)]))
        if format == "json":
            settings += ", PREFIX '[\n', SUFFIX '\n]\n', NEW_LINE ',\n'"
    elif format == "parquet":
        select = ", ".join(
            f"{_for_parquet(column_sql(name), type, name)} AS {identifier(name)}" for name, type in columns
        )
        settings = _spelled({"FORMAT": "parquet"} | options)
    else:
        raise NodeError(
            f"The format of {path.name} isn't clear. End its name in .csv, .tsv, .json, .jsonl, .parquet or .xlsx."
        )
    [(rows,)] = cursor.run_around(
        f"COPY (SELECT {select} FROM (", query, f') AS "#") TO {literal(str(path))} ({settings})'
    ) or [(0,)]
    return int(rows)


def _options(options: Query | None) -> dict[str, str]:
    found: dict[str, str] = {}
    name, depth = None, 0
    for token in scan(options.sql if options else ""):
        depth += nesting(token)
        if token.keyword == "," and not depth:
            name = None
        elif name is None and token.is_code:
            found[name := token.text.strip('"').upper()] = ""
        elif name and token.is_code:
            found[name] += token.text + " "
    return {name: value.strip() for name, value in found.items()}


def _spelled(options: dict[str, str]) -> str:
    return ", ".join(f"{name} {value}" for name, value in options.items())


def _csv_select(columns: Columns, options: dict[str, str]) -> str:
    """Nested values become JSON, which other programs can read; DuckDB's own spelling of them isn't."""
    values = []
    for name, type in columns:
        value = column_sql(name)
        value = text_sql(value, type) if type.id in LISTS | {"struct", "tuple", "map"} else value
        if len(columns) == 1 and not options:  # alone on its line, a bare null would be an empty row
            value = f"coalesce(CAST({value} AS VARCHAR), '')"
        values.append(f"{value} AS {identifier(name)}")
    return ", ".join(values)


def _for_parquet(value: str, type: DuckDBPyType, name: str, depth: int = 0) -> str:
    """DuckDB would round 128-bit integers to doubles, intervals to milliseconds, and drop a time's zone."""
    if not re.search("HUGEINT|INTERVAL|TIME WITH TIME ZONE", str(type)):
        return value
    kind, item = kind_of(type), f"item{depth}"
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
