"""One node's queries, on the cluster."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyspark.sql import DataFrame

from querylane_tui.core.connectors.delivery import Delivery
from querylane_tui.core.connectors.journal import SOURCE_KEYS, Journal
from querylane_tui.core.engines.base import Numbered, SessionScope, StoredTable
from querylane_tui.core.engines.duck.samples import greatest_of
from querylane_tui.core.engines.rows import Evidence, Rows
from querylane_tui.core.engines.spark.arrow_transfer import fetched
from querylane_tui.core.engines.spark.cluster import tuples_of
from querylane_tui.core.engines.spark.datatypes import TEXTS, columns_of, layout_of, name_of
from querylane_tui.core.engines.spark.dialect import SPARK, identifier, is_sorted, literal, marker, refuse_names_as_text
from querylane_tui.core.engines.spark.external_io import SparkExternalIO
from querylane_tui.core.engines.spark.rows import ClusterAccess, SparkRows
from querylane_tui.core.engines.spark.warehouse import Stored, open_version
from querylane_tui.core.local.names import position_of
from querylane_tui.core.sql.compiler import Query, Step
from querylane_tui.core.sql.paths import ValuePath
from querylane_tui.core.sql.quoting import Scalar
from querylane_tui.store.records import Output


class ClusterSession:
    def __init__(
        self,
        access: ClusterAccess,
        work: SessionScope,
        external: SparkExternalIO,
        notes: list[str],
        stored: Callable[[StoredTable], Stored],
    ) -> None:
        self.notes = notes
        self.outputs: dict[str, Stored] = {}
        self._access = access
        self._cluster = access.cluster
        self._work = work
        self._external = external
        self._stored = stored
        self._tables: dict[tuple[str, ...], str] = {}
        """What each name in the node's SQL is called on the cluster."""
        self._frames: dict[Query, DataFrame] = {}
        self._inputs = dict(work.inputs)
        self._opened: dict[str, Stored] = {}
        """The staged tables, and the versions of kept tables that have been opened."""

    def columns(self, table: str) -> list[str]:
        return [name for name, _ in self._stored_table(table).columns]

    def compute(self, step: Step) -> Output:
        name = step.block.name
        started = time.monotonic()
        stored = self._store(name, self._frame_of(step), step.query)
        self.outputs[name] = stored
        return Output(stored.rows, layout_of(stored.columns), round(time.monotonic() - started, 3))

    def stage_rows(self, name: str, step: Step) -> int:
        assert self._access.temporary
        self._opened[name] = self._access.temporary.store(None, self._frame_of(step))
        return self._opened[name].rows

    def columns_of(self, query: Query) -> list[str]:
        return self._frame(query).columns

    def stream(self, query: Query, positions: Sequence[int]) -> Iterator[list[tuple[Any, ...]]]:
        frame = self._frame(query)
        types = [type for _, type in columns_of(frame.schema)]
        picked = [
            f"c{n}"
            if isinstance(types[n], TEXTS)
            else f"if(c{n} IS NULL, NULL, array({literal(name_of(types[n]))})) AS c{n}"
            for n in positions
        ]
        chosen = frame.toDF(*(f"c{n}" for n in range(len(types)))).selectExpr(*picked)
        return map(tuples_of, self._cluster.batches(chosen, query))

    def greatest(self, output: str, column: str, above: Scalar, among: str) -> tuple[str, str] | None:
        rows = SparkRows(self._access, self._stored_table(output))
        names = list(rows.values())
        name = names[position_of(column, names) or 0]
        value = rows.values()[name]
        select = f"SELECT max({value.sql}) AS {identifier(name)} FROM {rows.source} WHERE {value.is_finite} AND {among}"
        cursor = self._access.cursor
        with fetched(self._cluster, select, cursor) as table:
            [(_, type)] = cursor.describe(f"FROM {table}")
            return greatest_of(cursor, table, name, type, above)

    def store(self, name: str, select: str) -> Output:
        assert self._access.result
        stored = self._access.result.store(name, self._cluster.frame(select), is_sorted=is_sorted(select, False))
        self.outputs[name] = stored
        return Output(stored.rows, layout_of(stored.columns))

    def stage(self, name: str, select: str) -> int:
        assert self._access.temporary
        self._opened[name] = self._access.temporary.store(None, self._cluster.frame(select))
        return self._opened[name].rows

    def bind(self, name: str, table: StoredTable) -> None:
        self._inputs[name] = table
        self._opened.pop(name, None)

    def source(self, table: str) -> str:
        return self._stored_table(table).view

    def numbered(self, table: StoredTable) -> Numbered:
        return self._part(table).numbered

    def keep(self, name: str, query: Query) -> Evidence:
        return self._access.evidence(name, self._store(name, self._frame(query), query))

    def rows(self, table: str, path: ValuePath | None) -> Rows:
        rows = SparkRows(self._access, self._stored_table(table))
        if path:
            return rows.inside(path)
        return rows

    def split(self, output: str, rejected: str, rows: Rows, is_rejected: str | None, reasons: str) -> dict[str, Output]:
        assert isinstance(rows, SparkRows)
        parts = {rejected: rows.store(rejected, [reasons], is_rejected or "false")}
        if is_rejected:
            parts[output] = rows.store(output, [], f"NOT ({is_rejected})")
        self.outputs |= parts
        return {name: Output(each.rows, layout_of(each.columns)) for name, each in parts.items()}

    def write(self, step: Step, delivery: Delivery, journal: Journal) -> None:
        keys = self._cluster.frame(f"SELECT * FROM {self.source(SOURCE_KEYS)} AS k") if journal.has_keys else None
        is_sorted = self._keeps_an_order(step.query)
        self._external.write(step, self._frame(step.query), delivery, journal, is_sorted=is_sorted, keys=keys)

    def _stored_table(self, table: str) -> Stored:
        known = self.outputs.get(table) or self._opened.get(table)
        if known:
            return known
        stored = self._inputs[table]
        if stored.version is None:
            return self._part(stored)
        self._opened[table] = open_version(self._cluster, stored, self._part)
        return self._opened[table]

    def _part(self, table: StoredTable) -> Stored:
        if table.result == self._work.result:
            return self.outputs[table.name]
        return self._stored(table)

    def _frame_of(self, step: Step) -> DataFrame:
        if step.native:
            return self._external.native(step)
        return self._frame(step.query)

    def _store(self, name: str, frame: DataFrame, query: Query) -> Stored:
        assert self._access.result
        return self._access.result.store(name, frame, query, is_sorted=self._keeps_an_order(query))

    def _keeps_an_order(self, query: Query) -> bool:
        held = [name for name in query.tables if name in self.outputs or name in self._inputs]
        return is_sorted(query.sql, any(self._stored_table(name).is_sorted for name in held))

    def _frame(self, query: Query) -> DataFrame:
        """Returns a query's frame.

        The query goes in brackets, where the server takes nothing but a query, whatever our inspection made of it.
        """
        if query not in self._frames:
            resolved = self._resolved(query)
            frames = (self._cluster.frame(f"SELECT * FROM {table}") for table in self._tables.values())
            refuse_names_as_text(query, lambda: [name for frame in frames for name in frame.columns])
            self._frames[query] = self._cluster.frame(f"SELECT * FROM ({resolved}\n)", query)
        return self._frames[query]

    def _resolved(self, query: Query) -> str:
        """Returns the query with the cluster's names for its tables.

        Nothing is opened or read until some query needs it.
        """
        tokens = list(SPARK.scan(query.sql))
        tables = {marker(name): name for name in query.tables}
        texts = [token.text for token in tokens]
        code = [n for n, token in enumerate(tokens) if token.is_code]
        for position, index in enumerate(code):
            name = tables.get(texts[index])
            if name:
                texts[index] = self._table(name)
            for param, parts in sorted(query.remote, key=lambda remote: -len(remote[1])):
                positions = code[position : position + 1 + 2 * len(parts)]
                written = [texts[n] if texts[n][:1] == "`" else identifier(texts[n]) for n in positions[::2]]
                if texts[index] == marker(param) and written[1:] == list(map(identifier, parts)):
                    key = param, *parts
                    if key not in self._tables:
                        self._tables[key] = self._external.table_on(param, parts)
                    for n in positions:
                        texts[n] = ""
                    texts[index] = SPARK.aliased(self._tables[key], parts[-1], tokens, positions[-1])
        return "".join(texts)

    def _table(self, name: str) -> str:
        key = (name,)
        if key not in self._tables:
            if name in self._work.resources:
                self._tables[key] = self._external.table(name)
            else:
                select = self._stored_table(name).select
                self._tables[key] = self._cluster.view_of(select)
        return self._tables[key]
