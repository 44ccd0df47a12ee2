"""One node's queries, on the cluster."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyspark.sql import DataFrame

from querylane_tui.core.connectors.delivery import Delivery
from querylane_tui.core.connectors.files.header import unique_names
from querylane_tui.core.connectors.tickets import Ticket
from querylane_tui.core.engines.base import Evidence, Table, Work
from querylane_tui.core.engines.comparisons import position_of
from querylane_tui.core.engines.duck.readings import greatest_of
from querylane_tui.core.engines.spark.cluster import tuples_of
from querylane_tui.core.engines.spark.datatypes import TEXTS, columns_of, layout_of, name_of
from querylane_tui.core.engines.spark.dialect import SPARK, identifier, is_sorted, literal, marker, refuse_names_as_text
from querylane_tui.core.engines.spark.ferry import fetched
from querylane_tui.core.engines.spark.outside import Outside
from querylane_tui.core.engines.spark.rows import Reach, SparkRows
from querylane_tui.core.engines.spark.warehouse import Stored
from querylane_tui.core.gates.paths import Path
from querylane_tui.core.sql.compiler import Query, Step
from querylane_tui.store.records import Output


class SparkSession:
    def __init__(
        self, reach: Reach, work: Work, outside: Outside, notes: list[str], stored: Callable[[Table], Stored]
    ) -> None:
        self.notes = notes
        self.outputs: dict[str, Stored] = {}
        self._reach = reach
        self._cluster = reach.cluster
        self._work = work
        self._outside = outside
        self._stored = stored
        self._tables: dict[tuple[str, ...], str] = {}
        """What each name in the node's SQL is called on the cluster."""
        self._frames: dict[Query, DataFrame] = {}

    def columns(self, table: str) -> list[str]:
        return [name for name, _ in self._held(table).columns]

    def compute(self, step: Step) -> Output:
        name, started = step.block.name, time.monotonic()
        frame = self._outside.native(step) if step.native else self._frame(step.query)
        stored = self.outputs[name] = self._store(name, frame, step.query)
        return Output(stored.rows, layout_of(stored.columns), round(time.monotonic() - started, 3))

    def finds_rows(self, step: Step) -> bool:
        frame = self._outside.native(step) if step.native else self._frame(step.query)
        return bool(self._cluster.ask(lambda _: frame.count(), step.query))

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

    def greatest(self, output: str, column: str, above: Any, among: str) -> tuple[str, str] | None:
        rows, cursor = self.rows(output, None), self._reach.cursor
        values = rows.values()
        value = values[name := list(values)[position_of(column, list(values)) or 0]]
        with fetched(
            self._cluster,
            f"SELECT max({value.sql}) AS {identifier(name)} FROM {rows.source} WHERE {value.is_finite} AND {among}",
            cursor,
        ) as table:
            [(_, type)] = cursor.describe(f"FROM {table}")
            return greatest_of(cursor, table, name, type, above)

    def store(self, name: str, select: str) -> Output:
        assert self._reach.place
        stored = self._reach.place.store(name, self._cluster.frame(select), is_sorted=is_sorted(select, False))
        self.outputs[name] = stored
        return Output(stored.rows, layout_of(stored.columns))

    def keep(self, name: str, query: Query) -> Evidence:
        return self._reach.evidence(name, self._store(name, self._frame(query), query))

    def rows(self, table: str, path: Path | None) -> SparkRows:
        rows = SparkRows(self._reach, self._held(table))
        return rows.inside(path) if path else rows

    def split(
        self, output: str, rejected: str, rows: SparkRows, reasons: Sequence[tuple[str, str]]
    ) -> dict[str, Output]:
        column = unique_names([*rows.values(), "reasons"])[-1]
        fails = " OR ".join(condition for _, condition in reasons) or "false"
        told = ", ".join(f"if({condition}, {literal(title)}, NULL)" for title, condition in reasons) or "''"
        parts = {rejected: rows.store(rejected, [f"concat_ws('; ', {told}) AS {identifier(column)}"], fails)}
        if reasons:
            parts[output] = rows.store(output, [], f"NOT ({fails})")
        self.outputs |= parts
        return {
            name: Output(each.rows, layout_of(each.columns), quarantined=name == rejected)
            for name, each in parts.items()
        }

    def write(self, step: Step, delivery: Delivery, ticket: Ticket) -> None:
        self._outside.write(step, self._frame(step.query), delivery, ticket, is_sorted=self._keeps_an_order(step.query))

    def _held(self, table: str) -> Stored:
        return self.outputs.get(table) or self._stored(self._work.inputs[table])

    def _store(self, name: str, frame: DataFrame, query: Query) -> Stored:
        assert self._reach.place
        return self._reach.place.store(name, frame, query, is_sorted=self._keeps_an_order(query))

    def _keeps_an_order(self, query: Query) -> bool:
        held = [name for name in query.tables if name in self.outputs or name in self._work.inputs]
        return is_sorted(query.sql, any(self._held(name).is_sorted for name in held))

    def _frame(self, query: Query) -> DataFrame:
        """In brackets, where the server takes nothing but a query, whatever our inspection made of it."""
        if query not in self._frames:
            resolved = self._resolved(query)
            frames = (self._cluster.frame(f"SELECT * FROM {table}") for table in self._tables.values())
            refuse_names_as_text(query, lambda: [name for frame in frames for name in frame.columns])
            self._frames[query] = self._cluster.frame(f"SELECT * FROM ({resolved}\n)", query)
        return self._frames[query]

    def _resolved(self, query: Query) -> str:
        """Nothing is opened or read until some query needs it."""
        tokens, tables = list(SPARK.scan(query.sql)), {marker(name): name for name in query.tables}
        texts, code = [token.text for token in tokens], [n for n, token in enumerate(tokens) if token.is_code]
        for position, index in enumerate(code):
            if name := tables.get(texts[index]):
                texts[index] = self._table(name)
            for param, parts in sorted(query.remote, key=lambda remote: -len(remote[1])):
                places = code[position : position + 1 + 2 * len(parts)]
                written = [texts[n] if texts[n][:1] == "`" else identifier(texts[n]) for n in places[::2]]
                if texts[index] == marker(param) and written[1:] == list(map(identifier, parts)):
                    if (key := (param, *parts)) not in self._tables:
                        self._tables[key] = self._outside.table_on(param, parts)
                    for n in places:
                        texts[n] = ""
                    texts[index] = SPARK.aliased(self._tables[key], parts[-1], tokens, places[-1])
        return "".join(texts)

    def _table(self, name: str) -> str:
        if (key := (name,)) not in self._tables:
            if name in self._work.resources:
                self._tables[key] = self._outside.table(name)
            else:
                select = self._held(name).select
                self._tables[key] = self._cluster.view_of(select)
        return self._tables[key]
