"""What DuckDB can tell the editor without running a query."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import cache
from pathlib import Path

import duckdb

from querylane_tui.core.local.cursor import Cursor, open_instance
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.sql.quoting import identifier, node_table
from querylane_tui.core.sql.scanner import scan
from querylane_tui.store.records import Column


@cache
def vocabulary() -> tuple[list[str], list[str]]:
    with duckdb.connect() as instance:
        functions = instance.execute(
            "SELECT DISTINCT function_name FROM duckdb_functions() WHERE function_type IN ('scalar', 'aggregate', 'macro', 'window')"
            " AND regexp_full_match(function_name, '[a-z]\\w+') AND function_name NOT LIKE 'icu%' ORDER BY length(function_name), 1"
        ).fetchall()
        keywords = instance.execute(
            "SELECT upper(keyword_name) FROM duckdb_keywords() WHERE keyword_category = 'reserved'"
        ).fetchall()
    return [name for (name,) in functions], [name for (name,) in keywords]


def in_schema(cursor: Cursor, schema: str, table: str, source: str) -> None:
    """Makes `schema.table` stand for these rows."""
    cursor.run(f"CREATE SCHEMA IF NOT EXISTS memory.{identifier(schema)}")
    cursor.run(f"CREATE VIEW IF NOT EXISTS memory.{identifier(schema)}.{identifier(table)} AS FROM {source}")


def bind(steps: Sequence[Step], inputs: Mapping[str, list[Column]]) -> Iterator[tuple[Step, list[Column] | NodeError]]:
    """Binds each query to empty tables of the inputs' columns, which finds unknown columns and functions."""
    with (
        tempfile.TemporaryDirectory() as spill,
        open_instance(Path(spill)) as instance,
        closing(Cursor(instance)) as cursor,
    ):
        known: set[str] = set()

        def declare(name: str, columns: list[Column]) -> None:
            with suppress(NodeError):
                nulls = ", ".join(f"NULL::{column.type} AS {identifier(column.name)}" for column in columns)
                cursor.run(f"CREATE TEMP VIEW {node_table(name)} AS SELECT {nulls} WHERE false")
                known.add(name)

        for name, columns in inputs.items():
            declare(name, columns)
        for step in sorted(steps, key=lambda step: step.block.role != "output"):
            query = step.query
            block = step.block
            if (
                query.files
                or query.remote
                or query.as_catalogs
                or step.native
                or not query.tables <= known
                or any(token.keyword.startswith("PIVOT") for token in scan(query.sql))
            ):
                continue  # its columns depend on data that we don't have
            try:
                for (schema, table), name in query.as_schemas:
                    in_schema(cursor, schema, table, node_table(name))
                columns = [Column(name, str(type)) for name, type in cursor.describe(query.sql, query)]
            except NodeError as error:
                yield step, NodeError(" ".join(str(error).partition(" Error: ")[2].split()) or str(error), error.line)
                continue
            if block.role == "output":
                declare(block.name, columns)
            yield step, columns
