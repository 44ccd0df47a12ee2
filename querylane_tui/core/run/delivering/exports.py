"""Writes one group of exports: first what they are owed, oldest first, and then today's rows."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from querylane_tui.core.books.journal import BookJournal, new_attempt
from querylane_tui.core.books.payloads import Payload, Turn, repeats_within, turn_of
from querylane_tui.core.books.recovery import recover
from querylane_tui.core.books.sinks import Sink, targets_of
from querylane_tui.core.connectors.resources import Destination
from querylane_tui.core.problems import Cancelled, NodeError, TransientError, may_pass
from querylane_tui.core.project.job import node_of
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.execution.batches import are_todays, withheld_today, would_reach
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.execution.replay import Replay, RowsMustWait
from querylane_tui.core.wording import counted
from querylane_tui.store.books import Batch
from querylane_tui.store.records import Execution, NodeReport, now

_TOGETHER = "Nothing was written, because an export that it is written together with didn't come through."


@dataclass
class _Write:
    """One export's part in one transaction."""

    export: str
    payload: Payload | None
    sinks: list[Sink] = field(default_factory=list)


class _Failed(Exception):
    """A write failed, and the export's report says why."""


class ExportWriter:
    """Writes a run's exports. It blocks, so the runner gives it a thread."""

    def __init__(self, context: RunContext, today: Mapping[str, Execution]) -> None:
        self._context = context
        self._bookkeeper = context.bookkeeper
        self._flags = context.plan.flags
        self._today = today
        self._replays: dict[tuple[str, ...], Replay] = {}
        self._ready: Mapping[str, NodeExecution] = {}
        self._reports: dict[str, NodeReport] = {}
        self._wrote: set[str] = set()

    def write(self, names: Sequence[str], ready: Mapping[str, NodeExecution]) -> dict[str, NodeReport]:
        """Writes one group of exports, and returns their reports.

        `ready` has those that have come through on today's rows.
        """
        self._ready = ready
        self._reports = {name: NodeReport(status="skipped") for name in names}
        self._reports |= {name: execution.report for name, execution in ready.items()}
        sinks = [sink for name in names for sink in self._bookkeeper.sinks_of(name)]
        try:
            for sink in sinks:
                self._recover(sink)
            for writes in self._rounds(sinks):
                self._write_together(writes)
        except _Failed:
            for report in self._reports.values():
                if report.status not in ("failed", "cancelled"):
                    report.status = "skipped"
                    report.notes.append(_TOGETHER)
        else:
            for name in names:
                self._conclude(name)
        return self._reports

    def _recover(self, sink: Sink) -> None:
        report = self._reports[sink.export]
        had_an_attempt = self._bookkeeper.account(sink).attempt is not None
        try:
            recover(self._bookkeeper, sink, self._context.engine, self._flags, report.notes)
        except (NodeError, OSError, Cancelled) as error:
            raise self._failure(sink.export, error) from error
        if had_an_attempt:
            self._wrote.add(sink.export)

    def _rounds(self, sinks: Sequence[Sink]) -> list[list[_Write]]:
        """Sorts the writes into rounds, each of which takes effect together.

        Today's round is the last, and has the exports without batches.
        """
        today = turn_of(self._context.recorder.run, "read")
        rounds: dict[tuple[Turn, int], dict[tuple[str, tuple[str, ...]], _Write]] = {}
        for sink in sinks:
            payloads: Sequence[Payload | None] = self._payloads(sink) if sink.sources else [None]
            turns: list[Turn] = []
            for payload in payloads:
                if payload is None and sink.export not in self._ready:
                    continue
                if payload is None or not payload.owed:
                    turn = today
                else:
                    turn = payload.turn
                # Two payloads of one sink never share a round, since the second builds on the first.
                writes = rounds.setdefault((turn, turns.count(turn)), {})
                turns.append(turn)
                key = (sink.export, payload.ids if payload else ())
                writes.setdefault(key, _Write(sink.export, payload)).sinks.append(sink)
        return [list(writes.values()) for _, writes in sorted(rounds.items())]

    def _payloads(self, sink: Sink) -> list[Payload]:
        """Returns what the sink is to get. With `--again` and nothing new, it is first owed its last batches anew."""
        bookkeeper = self._bookkeeper
        account = self._bookkeeper.account(sink)
        has_read = any(node_of(source) in self._context.plan.tasks for source in sink.sources)
        if not account.owed and not has_read:
            last = [batch for batch in map(bookkeeper.last_batch, sink.sources) if batch]
            if self._flags.again and sink.kind != "whole":
                account.owed = [batch.id for batch in sorted(last, key=lambda batch: batch.run)]
            elif sink.kind == "whole":
                # A file is written anew from its last batches, with today's code.
                address, ids = next(reversed(account.filed.items()), (sink.destination, []))
                filed = [bookkeeper.books.batches[id] for id in ids] or last
                if not filed:
                    return []
                return [Payload((), tuple(filed), address)]
        return bookkeeper.payloads(sink)

    def _write_together(self, writes: Sequence[_Write]) -> None:
        started = time.monotonic()
        prepared = [(write, *self._prepare(write)) for write in writes]
        waiting = {write.export for write, execution, _ in prepared if execution is None}
        if any(sheets & waiting for sheets in self._context.plan.exports.workbooks):
            return  # a workbook appears whole
        made = [(write, execution, journals) for write, execution, journals in prepared if execution and journals]
        try:
            with self._context.engine.delivery() as delivery:
                for write, execution, journals in made:
                    execution.write(delivery, journals)
                    report = execution.report
                    if report.status == "cancelled":
                        if report is not self._reports[write.export]:
                            self._reports[write.export].notes += report.notes
                        raise self._failure(write.export, Cancelled())
                    if report.status == "failed":
                        kind = TransientError if report.may_pass else NodeError
                        raise self._failure(write.export, kind(report.error or ""), write.payload)
                delivery.finish()
        except (NodeError, OSError, Cancelled) as error:
            failures = [self._failure(write.export, error, write.payload) for write, _, _ in made]
            raise failures[0] from error
        for write, execution, journals in made:
            report = self._reports[write.export]
            said = [*execution.written, *(note for journal in journals.values() for note in journal.notes)]
            report.notes += (f"{self._title(write.payload)}{note}" for note in said)
            for warning in (each for journal in journals.values() for each in journal.warnings):
                execution.warn(warning)
            if report is not execution.report:
                report.started_at = report.started_at or now()
                report.seconds = round(report.seconds + time.monotonic() - started, 3)
                report.statements += execution.report.statements
            self._wrote.add(write.export)

    def _prepare(self, write: _Write) -> tuple[NodeExecution | None, dict[int, BookJournal]]:
        """Returns the execution that has the write's rows, and a journal for each of its statements.

        The execution is None if the rows must wait.
        """
        bookkeeper = self._bookkeeper
        payload = write.payload
        try:
            if payload is None or self._is_todays(write.export, payload.batches):
                execution = self._ready[write.export]
                environment = self._context.plan.environment
                quarantined = withheld_today(self._context)
            else:
                replay = self._replay(payload.batches)
                execution = replay.taker(write.export)
                environment = replay.environment
                quarantined = replay.quarantined
                self._reports[write.export].notes += replay.remarks
                replay.remarks.clear()
            sinks = [sink for sink in write.sinks if self._may_replace(sink, environment, payload)]
        except RowsMustWait:
            return None, {}
        except (NodeError, OSError, Cancelled) as error:
            raise self._failure(write.export, error, payload) from error
        withheld = [each for each in quarantined if would_reach(bookkeeper.job, each, write.export)]
        journals = {}
        for sink in sinks:
            attempt = new_attempt(sink, self._context.recorder.run, environment, payload, withheld)
            journals[sink.number] = BookJournal(bookkeeper, sink, attempt, self._flags)
        return execution, journals

    def _is_todays(self, export: str, batches: Sequence[Batch]) -> bool:
        """Whether the run's own nodes have made these very rows."""
        return export in self._ready and are_todays(self._context, batches)

    def _replay(self, batches: Sequence[Batch]) -> Replay:
        key = tuple(batch.id for batch in batches)
        if key not in self._replays:
            self._replays[key] = Replay(self._context, batches, self._today)
        return self._replays[key]

    def _may_replace(self, sink: Sink, environment: Environment, payload: Payload | None) -> bool:
        """Whether to write a file.

        A dated file that the books don't know may hold batches that this write would drop. Raises NodeError.
        """
        bookkeeper = self._bookkeeper
        account = self._bookkeeper.account(sink)
        if payload is None or sink.kind != "whole":
            return True
        if not self._flags.again and (batch := repeats_within(payload)):
            raise NodeError(
                f"It would hold rows twice, since {batch.node} has read {', '.join(batch.corrected) or 'them'} again."
                f" To write it so, {bookkeeper.commands.run('--again')}."
                f" To leave it as it is, {bookkeeper.commands.state(f'skip {sink.export}')}."
            )
        if not sink.is_dated or payload.address in account.filed:
            return True
        target = targets_of(bookkeeper.job.nodes[sink.export], environment)[sink.number].resource
        if not isinstance(target, Destination) or not target.exists():
            return True
        if self._flags.again or self._flags.accept or any(batch.from_start for batch in payload.batches):
            return True
        if not any(batch.rows for batch in payload.batches):
            account.owed = [id for id in account.owed if id not in payload.ids]
            self._reports[sink.export].notes.append(
                f"There were no new rows, so {target.settings.path} stays as it is."
            )
            self._wrote.add(sink.export)
            return False
        raise NodeError(
            f"{target.settings.path} holds rows whose batches aren't kept, and writing it would drop them."
            f" Move it aside and run again. To write over it, {bookkeeper.commands.run('--accept')}."
        )

    def _title(self, payload: Payload | None) -> str:
        if payload is None or not payload.owed:
            return ""
        first = next((batch for batch in payload.owed if batch in payload.batches), payload.latest)
        if first.kind != "read":
            return f"{first.kind.capitalize()} rows: "
        if first.run == self._context.recorder.run:
            return ""
        return f"Owed since run {first.run}: "

    def _failure(self, export: str, error: Exception, payload: Payload | None = None) -> _Failed:
        report = self._reports[export]
        report.started_at = report.started_at or now()
        if isinstance(error, Cancelled):
            report.status = "cancelled"
            return _Failed()
        title = self._title(payload)
        complaint = f"{title}{error}"
        skip = self._bookkeeper.commands.state(f"skip {export}")
        if title and skip not in complaint:
            complaint = f"{complaint.removesuffix('.')}. To give up those rows, {skip}."
        report.fail(complaint, may_pass=may_pass(error))
        return _Failed()

    def _conclude(self, name: str) -> None:
        """Sets an export's status, once every write that could be made has been."""
        report = self._reports[name]
        owed = self._bookkeeper.books.owed_to(name)
        if any(batch.rows for batch in owed):
            sources = {source for sink in self._bookkeeper.sinks_of(name) for source in sink.sources}
            lacking = " and ".join(sorted(sources - {batch.node for batch in owed})) or "every node above it"
            report.status = "skipped"
            report.notes.append(
                f"{counted(sum(batch.size for batch in owed), 'row')} must wait until {lacking} has something to read."
            )
        elif name in self._wrote:
            report.status = "success"
        elif report.status == "success":
            report.notes.append("It has had every batch. `run --again` writes the last one once more.")
