"""Reads the rows behind a watermark a second time, or those of another job's table."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cmp_to_key
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.delivery.choices import rows_that_are_gone
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.positions import is_beyond, reach_of, streams_of
from querylane_tui.core.engines.base import Staging, StoredTable
from querylane_tui.core.gates.check import rejected_name
from querylane_tui.core.problems import NeedsChoice, NodeError, choices_of
from querylane_tui.core.project.keys import declared_keys
from querylane_tui.core.run.delivering.rereading import CannotBeRead, Rereading
from querylane_tui.core.run.execution.batches import new_batch
from querylane_tui.core.run.execution.comparing import steady_columns_at
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.incremental.followed import followed_table, stored_version
from querylane_tui.core.run.incremental.loaded_rows import LoadedRows, output_to_read_again
from querylane_tui.core.run.incremental.progress import PriorProgress
from querylane_tui.core.run.incremental.watermarks import nulls_table
from querylane_tui.store.deliveries import Batch, Gap, Reach


class RowRereading(Rereading):
    def __init__(self, context: RunContext, source: str, staging: Staging) -> None:
        super().__init__(context, source, staging)
        self._asked_about: set[tuple[str, Reach | None]] = set()
        """Each dated file with the start of a stretch that it is offered, which must be only once."""
        self._still_there: set[Reach] = set()
        """The reaches that the source still goes back to, so that no later row can have been purged by its age."""

    def everything(self, fields: Mapping[str, Any]) -> list[Batch]:
        return self._stretches({None: fields}, ())

    def lacking(self, writers: Sequence[Writer]) -> list[Batch]:
        by_pending: dict[tuple[str, ...], list[Writer]] = {}
        for writer in writers:
            pending = (batch.id for batch in self._log.pending(writer) if batch.source == self._name)
            by_pending.setdefault(tuple(pending), []).append(writer)
        batches = []
        for ids, takers in by_pending.items():
            gaps = {each.name: gap for each in (*takers, *self.readers(takers)) if (gap := self._gap(each))}
            pending_batches = [self._log.facts.batches[id] for id in ids]
            turn = min((batch.turn for batch in pending_batches), default=self._log.run)
            fields = {since: {"turn": turn, **each} for since, each in self._addresses(takers, gaps).items()}
            found = self._stretches(fields, pending_batches)
            for writer in takers:
                self._ask_about_rows_that_are_gone(writer, gaps[writer.name].since, found, pending_batches)
            batches += found
        obstacles = self._context.obstacles
        asking = [writer.node for writer in writers if writer.node in obstacles]
        if not asking:
            return [batch for batch in batches if batch.destinations]
        # The user may put rows back at the source, which the others must then get too.
        question = obstacles[asking[0]]
        waiting = f"It lacks rows too, and waits for the choice about {asking[0]}"
        for writer in writers:
            # No export is reached once a kept table has failed, so the table must ask for it.
            if writer.is_kept_table:
                obstacles.setdefault(writer.node, NeedsChoice(f"{waiting}: {question}", list(choices_of(question))))
            else:
                obstacles.setdefault(writer.node, NodeError(f"{waiting}."))
        return []

    def _ask_about_rows_that_are_gone(
        self, writer: Writer, since: Reach | None, found: Sequence[Batch], pending: Sequence[Batch]
    ) -> None:
        """Compares the number of rows that were loaded after `since` with the number that are at hand."""
        reach = reach_of(self._log, self._stream)
        # An upsert misses no row that was merely changed again, or that it is to delete.
        is_content = writer.can_be_repeated and (writer.closes_keys or since in self._still_there)
        if since is None or reach is None or is_content:
            return
        own = [batch for batch in found if self._log.destination(writer).id in batch.destinations and batch.end]
        later = [batch for batch in own if is_beyond(batch.end[self._stream], since)]
        # Of the stretch that it has had, only the rows that have turned up since are among those that it lacks.
        late = max(sum(batch.rows for batch in own if batch not in later) - since.recent_rows, 0)
        gone = reach.rows - since.rows - late - sum(batch.rows for batch in (*later, *pending))
        if gone > 0:
            self.ask(writer, rows_that_are_gone(self._name, gone, since.watermark))

    def _addresses(self, takers: Sequence[Writer], gaps: Mapping[str, Gap]) -> dict[Reach | None, dict[str, Any]]:
        """Divides the values into stretches, and says who is to get each, by its start and in order."""
        certain = {since: self._certain_part(since) for since in {gap.since for gap in gaps.values()}}
        # Where rows have turned up late, only a destination's own rows can say which of them it has.
        may_look = [each for each in self._log.writers if each.name in gaps and each.replaces in ("nothing", "rows")]
        files = [each for each in self._log.writers if each.gathers_a_day and each.name not in gaps]
        files = [each for each in files if self._stream in streams_of(self._log.job, each.node)]
        # After a lost state the files go on from the ledgers, even where the tables are to be offered every row.
        reach = reach_of(self._log, self._stream)
        has_lost_state = not self._log.lost_quarantine.isdisjoint(self._ids(files))
        if has_lost_state and reach not in certain and (part := self._certain_part(reach)) != reach:
            certain[reach] = part
        uncertain = [(part, since) for since, part in certain.items() if part != since]
        addresses = {}
        for start in sorted({*certain, *certain.values()}, key=cmp_to_key(_order_of_reaches)):
            lacking = [name for name, gap in gaps.items() if not is_beyond(gap.since, start)]
            doubting = [
                each
                for each in may_look
                if each.name not in lacking and not is_beyond(certain[gaps[each.name].since], start)
            ]
            # Nor does anything say which rows a table has that is to get them all.
            doubting += (
                each
                for each in may_look
                if each.is_a_table and gaps[each.name].since is None and self._log.destination(each).has_rows
            )
            # A dated file has come as far as the ledgers, and can't be compared, so the user is asked.
            if any(not is_beyond(part, start) and is_beyond(since, start) for part, since in uncertain):
                doubting += (each for each in files if (each.name, start) not in self._asked_about)
                self._asked_about |= {(each.name, start) for each in files}
            direct = [each for each in files if self._name in each.sources]
            addressed = self._addressed([*takers, *direct], [*lacking, *(each.name for each in doubting)])
            addresses[start] = {"doubted_by": self._ids(doubting), **addressed}
        return addresses

    def _certain_part(self, reach: Reach | None) -> Reach | None:
        """Leaves out the reach's latest stretch, if the source has other loaded rows there than it had then."""
        if reach is None or reach.recent_since is None:
            return reach
        day = self._context.plan.environment.run_date
        task = self._task(day)
        output = output_to_read_again(task, self._param)
        if output is None:
            return reach
        execution = self._read(day, {}, {self._param: reach.recent_since})
        window = self._log.source(self._name).windows.get(self._param)
        keys = list(declared_keys(self._log.job, self._name))
        loaded = LoadedRows(task, self._param, window, keys, Reach(reach.recent_since), reach)
        if not execution.report.outputs[output].rows:
            return reach
        with self._context.side_session(self._name) as (session, _):
            table = Comparer(session, self._node.script.dialect).bind(StoredTable(execution.result or "", output))
            recent = loaded.among(session, table, output)
            is_as_it_was = loaded.are_the_recent_ones(session, recent)
            if session.rows(recent, None).any("true"):
                self._still_there.add(reach)
        return reach if is_as_it_was else Reach(reach.recent_since)

    def _stretches(self, fields: Mapping[Reach | None, Mapping[str, Any]], pending: Sequence[Batch]) -> list[Batch]:
        """`fields` has those of each batch, by its start, in order. The last ends at the source's progress."""
        starts = list(fields)
        reach = reach_of(self._log, self._stream)
        if reach is None:
            return []
        stretches = list(pairwise([*starts, reach]))
        read = self._versions if self._param in self._node.followed else self._values
        batches = [
            self._batch(start={self._stream: since}, end={self._stream: until}, **fields[since], **rows)
            for (since, until), rows in zip(stretches, read(stretches, pending), strict=True)
        ]
        # No position says which of those an upsert has had.
        return [*batches, *self._rows_without_a_value(batches[-1])]

    def _values(
        self, stretches: Sequence[tuple[Reach | None, Reach | None]], pending: Sequence[Batch]
    ) -> Iterator[dict[str, Any]]:
        log = self._log
        day = self._context.plan.environment.run_date
        first = stretches[0][0]
        output = output_to_read_again(self._task(day), self._param)
        if output is None:
            raise CannotBeRead
        execution = self._read(day, {}, {self._param: first.watermark} if first else {})
        window = log.source(self._name).windows.get(self._param)
        keys = list(declared_keys(log.job, self._name))
        for since, until in stretches:
            yield self._stored(
                execution, pending, output, LoadedRows(self._task(day), self._param, window, keys, since, until)
            )

    def _versions(
        self, stretches: Sequence[tuple[Reach | None, Reach | None]], pending: Sequence[Batch]
    ) -> Iterator[dict[str, Any]]:
        kinds = {each.kind for each in self._log.writers if self._name in each.sources}
        for since, until in stretches:
            assert until
            followed = followed_table(
                self._context.plan, self._log, self._node, self._param, since.watermark if since else None
            )
            table = stored_version(self._log, followed.label, int(until.watermark.text))
            if table is None or followed.obstacle:
                raise CannotBeRead
            loaded = PriorProgress(followed={self._param: replace(followed, table=table)}, kinds=kinds)
            yield self._stored(self._read(self._context.plan.environment.run_date, {}, loaded=loaded), pending)

    def _stored(
        self, execution: NodeExecution, pending: Sequence[Batch], followed: str = "", loaded: LoadedRows | None = None
    ) -> dict[str, Any]:
        """Stores an execution's loaded rows, less those that the pending batches will bring."""
        counts = {}
        with self._context.side_session(self._name) as (session, result):
            comparer = Comparer(session, self._node.script.dialect)
            for output in execution.report.outputs:
                table = comparer.bind(StoredTable(execution.result or "", output))
                if loaded and output == followed and execution.report.outputs[output].rows:
                    table = loaded.among(session, table, output)
                columns = steady_columns_at(self._context, self._name, session, table)
                for batch in pending:
                    for name in filter(None, (batch.tables.get(output), batch.tables.get(rejected_name(output)))):
                        table, _ = comparer.stage(
                            comparer.without(table, comparer.bind(StoredTable(batch.result, name)), columns)
                        )
                counts[output] = session.store(output, comparer.everything(table)).rows
        tables = {name: name for name, rows in counts.items() if rows}
        return {"result": result, "outputs": list(counts), "tables": tables, "rows": sum(counts.values())}

    def _rows_without_a_value(self, first: Batch) -> list[Batch]:
        log = self._log
        window = log.source(self._name).windows.get(self._param)
        upserts = tuple(id for id in first.destinations if log.facts.destinations[id].kind == "upsert")
        if not (window and window.nulls and upserts):
            return []
        output = output_to_read_again(self._task(first.date), self._param)
        table = nulls_table(self._param)
        with self._context.side_session() as (session, _):
            comparer = Comparer(session, self._node.script.dialect)
            rows = comparer.count(comparer.bind(StoredTable(window.nulls, table)))
        fields = {"result": window.nulls, "outputs": first.outputs, "tables": {output: table}, "rows": rows}
        return [
            new_batch(self._context, source=self._name, kind="edited", turn=first.turn, destinations=upserts, **fields)
        ]


def _order_of_reaches(one: Reach | None, other: Reach | None) -> int:
    return is_beyond(one, other) - is_beyond(other, one)
