"""What DuckDB can tell the editor without running a query."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path

import duckdb

from querylane_tui.core.engines.base import NewBinder
from querylane_tui.core.engines.duck.rows import DuckRows
from querylane_tui.core.local.cursor import Cursor, open_instance
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.compiler import Query, Step
from querylane_tui.core.sql.macros import Macro
from querylane_tui.core.sql.quoting import identifier, node_table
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


class DuckBinder:
    """Binds one node's queries to empty tables, which finds unknown columns and functions. Methods raise NodeError."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor

    def declare(self, name: str, columns: Sequence[Column]) -> None:
        nulls = ", ".join(f"NULL::{column.type} AS {identifier(column.name)}" for column in columns)
        self._cursor.run(f"CREATE OR REPLACE TEMP VIEW {node_table(name)} AS SELECT {nulls} WHERE false")

    def columns_of(self, query: Query) -> list[Column]:
        try:
            for (*schema, table), name in query.as_schemas:
                in_schema(self._cursor, "".join(schema) or "main", table, node_table(name))
            described = self._cursor.describe(query.sql, query)
            # A stored table renames the second of two columns with one name, and so does a subquery.
            if len({name.lower() for name, _ in described}) < len(described):
                described = self._cursor.describe(f"FROM ({query.sql}\n)")
        except NodeError as error:
            raise NodeError(_in_one_line(error), error.line) from None
        return [Column(name, str(type)) for name, type in described]

    def rows(self, name: str) -> DuckRows:
        """Returns a declared table as checks see it."""
        return DuckRows(self._cursor, node_table(name), self._cursor.describe(f"FROM {node_table(name)}"))


@contextmanager
def binders() -> Iterator[NewBinder]:
    """Yields a maker of binders, which share one instance that can reach nothing."""

    @contextmanager
    def new_binder(macros: Sequence[Macro]) -> Iterator[DuckBinder]:
        with closing(Cursor(instance)) as cursor:
            cursor.define(macros)
            yield DuckBinder(cursor)

    with tempfile.TemporaryDirectory() as spill, open_instance(Path(spill)) as instance:
        yield new_binder


def bind(
    steps: Sequence[Step], inputs: Mapping[str, list[Column]], macros: Sequence[Macro]
) -> Iterator[tuple[Step, list[Column] | NodeError]]:
    """Raises NodeError for a macro that can't be made."""
    with binders() as new_binder, new_binder(macros) as binder:
        known: set[str] = set()

        def declare(name: str, columns: list[Column]) -> None:
            with suppress(NodeError):
                binder.declare(name, columns)
                known.add(name)

        for name, columns in inputs.items():
            declare(name, columns)
        for step in sorted(steps, key=lambda step: step.block.role != "output"):
            if step.needs_data_for_its_columns or not step.query.tables <= known:
                continue
            try:
                columns = binder.columns_of(step.query)
            except NodeError as error:
                yield step, error
                continue
            if step.block.role == "output":
                declare(step.block.name, columns)
            yield step, columns


def _in_one_line(error: NodeError) -> str:
    return " ".join(re.sub(r"\w+ Error: ", "", str(error), count=1).split())
