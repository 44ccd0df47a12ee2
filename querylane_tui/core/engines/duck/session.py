"""One node's queries."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from querylane_tui.core.connectors.delivery import Delivery
from querylane_tui.core.connectors.files.header import unique_names
from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.connectors.tickets import Ticket
from querylane_tui.core.engines.base import Evidence, Work
from querylane_tui.core.engines.comparisons import position_of
from querylane_tui.core.engines.duck.attachments import Attachments
from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.engines.duck.outside import Outside
from querylane_tui.core.engines.duck.readings import greatest_of, samples_of
from querylane_tui.core.engines.duck.rows import LARGE_FROM_ROWS, DuckRows
from querylane_tui.core.engines.duck.values import (
    Columns,
)
from querylane_tui.core.gates.paths import Path as ValuePath
from querylane_tui.core.sql.compiler import Query, Step
from querylane_tui.core.sql.quoting import identifier, literal, node_table
from querylane_tui.store.records import Column, Output


class DuckSession:
    def __init__(
        self, cursor: Cursor, attachments: Attachments, work: Work, results: Path, scratch: Path, cleanup: ExitStack
    ) -> None:
        self.notes: list[str] = []
        self.own = attachments.create(results / work.result) if work.result else None
        self.cursor = cursor
        self._attachments = attachments
        self._work = work
        self._results = results
        self._cleanup = cleanup
        self._outputs: dict[str, Columns] = {}
        self._large: set[str] = set()
        self._views: set[str] = set()
        self.outside = Outside(cursor, work, scratch, self.notes, cleanup)

    def columns(self, table: str) -> list[str]:
        return [name for name, _ in self.cursor.describe(f"FROM {self._table(table)}")]

    def compute(self, step: Step) -> Output:
        name, started = step.block.name, time.monotonic()
        if step.native:
            (rows,) = self.cursor.one(f"CREATE TABLE {self._own(name)} AS {self.outside.select_native(step)}")
        else:
            rows = self._store(name, step.query)
            if step.query.files:
                self.outside.trace_own_readers(step.query)
        if rows >= LARGE_FROM_ROWS:
            self._large.add(name)
        self._outputs[name] = columns = self.cursor.describe(f"FROM {self._own(name)}")
        return Output(
            rows, [Column(column, str(type)) for column, type in columns], round(time.monotonic() - started, 3)
        )

    def finds_rows(self, step: Step) -> bool:
        if step.native:
            return self.outside.finds_rows(step)
        self._provide(step.query)
        return bool(self.cursor.run_around("", step.query))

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

    def greatest(self, output: str, column: str, above: Any, among: str) -> tuple[str, str] | None:
        rows = self.rows(output, None)
        columns = rows.columns
        name, type = columns[position_of(column, [name for name, _ in columns]) or 0]
        return greatest_of(self.cursor, rows.table, name, type, above, among)

    def store(self, name: str, select: str) -> Output:
        (rows,) = self.cursor.one(f"CREATE OR REPLACE TABLE {self._own(name)} AS {select}")
        self._outputs[name] = columns = self.cursor.describe(f"FROM {self._own(name)}")
        return Output(rows, [Column(column, str(type)) for column, type in columns])

    def keep(self, name: str, query: Query) -> Evidence:
        return self._evidence(name, self._store(name, query))

    def rows(self, table: str, path: ValuePath | None) -> DuckRows:
        source = self._table(table)
        rows = DuckRows(
            self.cursor, source, self._outputs.get(table) or self.cursor.describe(f"FROM {source}"), self._keep
        )
        rows.is_large = table in self._large
        return rows.inside(path) if path else rows

    def split(
        self, output: str, rejected: str, rows: DuckRows, reasons: Sequence[tuple[str, str]]
    ) -> dict[str, Output]:
        column = unique_names([*(name for name, _ in rows.columns), "reasons"])[-1]
        fails = " OR ".join(condition for _, condition in reasons) or "false"
        told = ", ".join(f"if({condition}, {literal(title)}, NULL)" for title, condition in reasons) or "NULL"
        selects = {
            rejected: f"SELECT {rows.everything}, concat_ws('; ', {told}) AS {identifier(column)} FROM {rows.source} WHERE {fails}"
        }
        if reasons:
            self.cursor.run(f"DROP TABLE {self._own(output)}")
            selects[output] = f"SELECT {rows.everything} FROM {rows.source} WHERE NOT ({fails})"
        stored = {}
        for name, select in selects.items():
            (count,) = self.cursor.one(f"CREATE TABLE {self._own(name)} AS {select}")
            self._outputs[name] = self.cursor.describe(f"FROM {self._own(name)}")
            columns = [Column(each, str(type)) for each, type in self._outputs[name]]
            stored[name] = Output(count, columns, quarantined=name == rejected)
        if reasons:
            self.cursor.run(f"DROP TABLE {rows.table}")
        return stored

    def write(self, step: Step, delivery: Delivery, ticket: Ticket) -> None:
        self._provide(step.query)
        self.outside.write(step, delivery, ticket)
        self.cursor.check_cancelled()

    def confirm_sources(self) -> None:
        for resource in self._work.resources.values():
            if isinstance(resource, SourceFiles):
                resource.confirm_unchanged()

    def _own(self, name: str) -> str:
        return f"{self.own}.{identifier(name)}"

    def _store(self, name: str, query: Query) -> int:
        self._provide(query)
        counted = self.cursor.run_around(f"CREATE TABLE {self._own(name)} AS ", query)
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
        if name in self._work.resources:
            return f"({self.outside.select(name)})"
        result, table = self._work.inputs[name]
        alias = self._attachments.read(self._results / result)
        self._cleanup.callback(self._attachments.release, self._results / result)
        return f"{alias}.{identifier(table)}"

    def _provide(self, query: Query) -> None:
        """Makes the names that the query uses exist. Nothing is opened or read until some query needs it."""
        for name in sorted(query.tables - self._views):
            self.cursor.run(f"CREATE TEMP VIEW {node_table(name)} AS FROM {self._table(name)}")
            self._views.add(name)
        for connection, table in sorted(query.remote):
            self.outside.mirror(connection, table)
        for name in query.files:
            self.outside.hand_over(name)
