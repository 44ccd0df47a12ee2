"""One node's queries."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from querylane_tui.core.connectors.journal import Journal
from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.engines.base import IN_MEMORY, SMALL_BELOW_ROWS, Numbered, SessionScope, StoredTable
from querylane_tui.core.engines.duck.binding import in_schema
from querylane_tui.core.engines.duck.places import numbered
from querylane_tui.core.engines.duck.profiles import PROFILING, operators_in
from querylane_tui.core.engines.duck.rows import DuckRows
from querylane_tui.core.engines.duck.samples import greatest_of, samples_of
from querylane_tui.core.engines.rows import Evidence, Rows
from querylane_tui.core.engines.segments import VersionRows
from querylane_tui.core.local.attachments import Attachments
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.names import position_of
from querylane_tui.core.local.open_files import room_for_results
from querylane_tui.core.local.values import (
    Columns,
)
from querylane_tui.core.sql.compiler import Query, Step
from querylane_tui.core.sql.dialect import DUCKDB
from querylane_tui.core.sql.paths import ValuePath
from querylane_tui.core.sql.quoting import Scalar, identifier, node_table
from querylane_tui.store.records import Column, Output

if TYPE_CHECKING:
    from querylane_tui.core.connectors.delivery import Delivery
    from querylane_tui.core.engines.duck.external_io import ExternalIO
    from querylane_tui.core.engines.duck.python_io import PythonIO

_numbers = count()


class DuckSession:
    def __init__(
        self,
        cursor: Cursor,
        attachments: Attachments,
        work: SessionScope,
        results: Path,
        scratch: Path,
        cleanup: ExitStack,
    ) -> None:
        self.notes: list[str] = []
        self.own: str | None = None
        """The alias of the result that this session writes."""
        if work.result == IN_MEMORY:
            self.own = attachments.create_in_memory()
        elif work.result:
            self.own = attachments.create(results / work.result)
        self.cursor = cursor
        self.on_large_output: Callable[[], None] = lambda: None
        self._attachments = attachments
        self._work = work
        self._results = results
        self._cleanup = cleanup
        self._outputs: dict[str, Columns] = {}
        self._row_counts: dict[str, int] = {}
        self._views: set[str] = set()
        self._inputs = dict(work.inputs)
        self._staged = {name: f"({select})" for name, select in work.given.items()}
        self._scratch = scratch
        self._has_called_python = False
        self._numbered: dict[StoredTable, Numbered] = {}

    @cached_property
    def external(self) -> "ExternalIO":
        from querylane_tui.core.engines.duck.external_io import ExternalIO

        return ExternalIO(self.cursor, self._work, self._scratch, self.notes, self._cleanup, self._table)

    def columns(self, table: str) -> list[str]:
        return [name for name, _ in self.cursor.describe(f"FROM {self._table(table)}")]

    def compute(self, step: Step) -> Output:
        name = step.block.name
        started = time.monotonic()
        if step.block.is_python:
            rows = self._take_from_python(step)
        elif step.native:
            (rows,) = self.cursor.one(f"CREATE TABLE {self._own(name)} AS {self.external.select_native(step)}")
        else:
            rows = self._store(name, step.query)
            if step.query.files:
                self.external.trace_own_readers(step.query)
        self._row_counts[name] = rows
        if rows >= SMALL_BELOW_ROWS:
            self.on_large_output()
        return Output(rows, self._note_columns(name), round(time.monotonic() - started, 3))

    def stage_rows(self, name: str, step: Step) -> int:
        if step.native:
            return self.stage(name, self.external.select_native(step))
        self._provide(step.query)
        self._staged[name] = f'temp."#staged{next(_numbers)}"'
        [(rows,)] = self.cursor.run_around(f"CREATE TEMP TABLE {self._staged[name]} AS ", step.query)
        return int(rows)

    def columns_of(self, query: Query) -> list[str]:
        self._provide(query)
        return [name for name, _ in self.cursor.describe(query.sql, query)]

    def stream(self, query: Query, positions: Sequence[int]) -> Iterator[list[tuple[Any, ...]]]:
        self._provide(query)
        types = [type for _, type in self.cursor.describe(query.sql, query)]
        picked = [
            f"#{n + 1}" if types[n].id in ("varchar", "enum") else f"if(#{n + 1} IS NULL, NULL, [typeof(#{n + 1})])"
            for n in positions
        ]
        prefix = f"SELECT {', '.join(picked)} FROM ("
        return self.cursor.stream(f"{prefix}{query.sql}\n)", query, prefix)

    def greatest(self, output: str, column: str, above: Scalar, among: str) -> tuple[str, str] | None:
        rows = self._whole(output)
        name, type = rows.columns[position_of(column, [name for name, _ in rows.columns]) or 0]
        return greatest_of(self.cursor, rows.table, name, type, above, among)

    def store(self, name: str, select: str) -> Output:
        (rows,) = self.cursor.one(f"CREATE OR REPLACE TABLE {self._own(name)} AS {select}")
        return Output(rows, self._note_columns(name))

    def stage(self, name: str, select: str) -> int:
        table = f'temp."#staged{next(_numbers)}"'
        (rows,) = self.cursor.one(f"CREATE TEMP TABLE {table} AS {select}")
        self._staged[name] = table
        return int(rows)

    def bind(self, name: str, table: StoredTable) -> None:
        self._inputs[name] = table

    def source(self, table: str) -> str:
        return self._table(table)

    def numbered(self, table: StoredTable) -> Numbered:
        if table not in self._numbered:
            self._numbered[table] = numbered(self.cursor, self._stored(table))
        return self._numbered[table]

    def keep(self, name: str, query: Query) -> Evidence:
        return self._evidence(name, self._store(name, query))

    def rows(self, table: str, path: ValuePath | None) -> Rows:
        if path:
            return self._whole(table).inside(path)
        return self._whole(table)

    def split(self, output: str, rejected: str, rows: Rows, is_rejected: str | None, reasons: str) -> dict[str, Output]:
        assert isinstance(rows, DuckRows)
        select = f"SELECT {rows.everything}, {reasons} FROM {rows.source} WHERE {is_rejected or 'false'}"
        stored = {rejected: self.store(rejected, select)}
        if is_rejected:
            # The rows are a marked copy, so the first table can go before the second takes its room.
            self.cursor.run(f"DROP TABLE {self._own(output)}")
            stored[output] = self.store(
                output, f"SELECT {rows.everything} FROM {rows.source} WHERE NOT ({is_rejected})"
            )
            self.cursor.run(f"DROP TABLE {rows.table}")
        return stored

    def write(self, step: Step, delivery: "Delivery", journal: Journal) -> None:
        if step.block.is_python:
            self._python().write(step, delivery, journal)
        else:
            self._provide(step.query)
            self.external.write(step, delivery, journal)
        self.cursor.check_cancelled()

    def confirm_sources(self) -> None:
        for resource in self._work.resources.values():
            if isinstance(resource, SourceFiles):
                resource.confirm_unchanged()

    def _take_from_python(self, step: Step) -> int:
        """One call makes all the node's outputs."""
        from querylane_tui.core.engines.duck.python_io import columns_key

        assert self.own and self._work.result
        if not self._has_called_python:
            self._has_called_python = True
            self._python().compute(step, self._results / self._work.result, self.own)
        self._work.columns[columns_key(step.block.name)] = self._note_columns(step.block.name)
        (rows,) = self.cursor.one(f"SELECT count(*) FROM {self._own(step.block.name)}")
        if not rows and self.columns(step.block.name) == ["value"]:
            self.notes.append(
                "It has never returned a row, so its columns aren't known. An empty relation would show them."
            )
        return int(rows)

    def _python(self) -> "PythonIO":
        from querylane_tui.core.engines.duck.python_io import PythonIO

        results_given: set[str] = set()

        def stored_at(name: str) -> tuple[str, str] | None:
            table = self._inputs.get(name)
            if table is None or table.version or name in self._staged or table.result == self._work.result:
                return None
            if len(results_given) >= room_for_results() and table.result not in results_given:
                return None
            results_given.add(table.result)
            return str(self._results / table.result), table.name

        assert self._work.call
        return PythonIO(
            self._work.call,
            self._work,
            self.cursor,
            self._attachments,
            self.external,
            self._scratch,
            self.notes,
            self._table,
            stored_at,
        )

    def _own(self, name: str) -> str:
        return f"{self.own}.{identifier(name)}"

    def _whole(self, table: str) -> DuckRows:
        source = self._table(table)
        columns = self._outputs.get(table) or self.cursor.describe(f"FROM {source}")
        rows = DuckRows(self.cursor, source, columns, self._keep)
        rows.is_in_order = table in self._inputs and self._inputs[table].version is None
        rows.expected_count = self._row_counts.get(table)
        return rows

    def _note_columns(self, output: str) -> list[Column]:
        self._outputs[output] = self.cursor.describe(f"FROM {self._own(output)}")
        return [Column(name, str(type)) for name, type in self._outputs[output]]

    def _store(self, name: str, query: Query) -> int:
        self._provide(query)
        creating = f"CREATE TABLE {self._own(name)} AS "
        if self._work.operators is None:
            counted = self.cursor.run_around(creating, query)
        else:
            counted = []
            for _, profile in self.cursor.run_around(PROFILING + creating, query):
                self._work.operators[name] = operators_in(profile)
        [(rows,)] = counted or self.cursor.run(f"SELECT count(*) FROM {self._own(name)}")  # a PIVOT reports none
        return int(rows)

    def _keep(self, name: str, select: str) -> Evidence:
        if self.own is None:  # a trial, which has nowhere to keep rows
            return Evidence(name, self.cursor.one(f"SELECT count(*) FROM ({select})")[0], [])
        return self._evidence(name, self.cursor.one(f"CREATE TABLE {self._own(name)} AS {select}")[0])

    def _evidence(self, name: str, rows: int) -> Evidence:
        if not rows:
            self.cursor.run(f"DROP TABLE {self._own(name)}")
            return Evidence(name, 0, [])
        return Evidence(name, rows, samples_of(self.cursor, self._own(name)))

    def _table(self, name: str) -> str:
        if name in self._outputs:
            return self._own(name)
        if name in self._staged:
            return self._staged[name]
        if name in self._work.resources:
            return f"({self.external.select(name)})"
        table = self._inputs[name]
        if table.version:
            return f"({VersionRows(table, self.numbered, DUCKDB).select()})"
        return self._stored(table)

    def _stored(self, table: StoredTable) -> str:
        if table.result == self._work.result:
            return self._own(table.name)
        return self._attachments.table(self.cursor, self._results / table.result, table.name, self._cleanup)

    def _provide(self, query: Query) -> None:
        """Makes the tables that the query names exist. Nothing is opened or read until some query needs it."""
        for name in sorted(query.tables - self._views):
            is_outside = name in self._work.resources and name not in self._staged
            part = self.external.select_for(name, query, ["temp", name]) if is_outside else None
            self.cursor.run(f"CREATE OR REPLACE TEMP VIEW {node_table(name)} AS {part or f'FROM {self._table(name)}'}")
            if part is None:  # the next query may need another part
                self._views.add(name)
        for (*schema, called), name in sorted(query.as_schemas):
            in_schema(self.cursor, "".join(schema) or "main", called, self._table(name))
        for path, name in sorted(query.as_catalogs):
            self.cursor.run(f"ATTACH IF NOT EXISTS ':memory:' AS {identifier(path[0])}")
            if len(path) > 2:
                self.cursor.run(f"CREATE SCHEMA IF NOT EXISTS {'.'.join(map(identifier, path[:2]))}")
            spellings = [other for other, _ in query.as_catalogs if other[-1].lower() == path[-1].lower()]
            part = self.external.select_for(name, query, path) if len(spellings) == 1 else None
            self.cursor.run(
                f"CREATE VIEW IF NOT EXISTS {'.'.join(map(identifier, path))} AS {part or f'FROM {self._table(name)}'}"
            )
        for connection, table in sorted(query.remote):
            self.external.mirror(connection, table, query)
        for name in query.files:
            self.external.hand_over(name)
