"""Writes one group of exports: first what they are owed, oldest first, and then today's rows."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from querylane_tui.core.books.outlets import Outlet, targets_of
from querylane_tui.core.books.portions import Portion, repeats_within
from querylane_tui.core.books.recovery import recover
from querylane_tui.core.books.tickets import BookTicket, new_attempt
from querylane_tui.core.connectors.resources import Destination
from querylane_tui.core.problems import Cancelled, NodeError
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.batching import would_reach
from querylane_tui.core.run.context import RunContext
from querylane_tui.core.run.execution import NodeExecution
from querylane_tui.core.run.replay import Replay, Waiting
from querylane_tui.core.wording import counted
from querylane_tui.store.books import Batch, Held
from querylane_tui.store.records import Execution, NodeReport, now

_TOGETHER = "Nothing was written, because an export that it is written together with didn't come through."


@dataclass
class _Write:
    """One export's part in one transaction."""

    export: str
    portion: Portion | None
    outlets: list[Outlet] = field(default_factory=list)


class _Failed(Exception):
    """The export's report says why."""


class Dispatch:
    """Blocks, so the runner gives it a thread."""

    def __init__(self, context: RunContext, today: Mapping[str, Execution]) -> None:
        self._context = context
        self._keeper = context.keeper
        self._consent = context.plan.consent
        self._today = today
        self._replays: dict[tuple[str, ...], Replay] = {}
        self._ready: Mapping[str, NodeExecution] = {}
        self._reports: dict[str, NodeReport] = {}
        self._wrote: set[str] = set()

    def write(self, names: Sequence[str], ready: Mapping[str, NodeExecution]) -> dict[str, NodeReport]:
        """`ready` has those of these exports that have come through on today's rows."""
        self._ready = ready
        self._reports = {name: ready[name].report if name in ready else NodeReport(status="skipped") for name in names}
        outlets = [outlet for name in names for outlet in self._keeper.outlets_of(name)]
        try:
            for outlet in outlets:
                self._recover(outlet)
            for writes in self._rounds(outlets):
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

    def _recover(self, outlet: Outlet) -> None:
        report = self._reports[outlet.export]
        had_an_attempt = self._keeper.account(outlet).attempt is not None
        try:
            recover(self._keeper, outlet, self._context.engine, self._consent, report.notes)
        except (NodeError, OSError, Cancelled) as error:
            raise self._failure(outlet.export, error) from error
        if had_an_attempt:
            self._wrote.add(outlet.export)

    def _rounds(self, outlets: Sequence[Outlet]) -> list[list[_Write]]:
        """Those of one round take effect together. Today's is the last, with the exports that have no batches."""
        today = (self._context.recorder.run, 2)
        rounds: dict[tuple[int, int, int], dict[tuple[str, tuple[str, ...]], _Write]] = {}
        for outlet in outlets:
            portions: Sequence[Portion | None] = self._portions(outlet) if outlet.sources else [None]
            turns: list[tuple[int, int]] = []
            for portion in portions:
                if portion is None and outlet.export not in self._ready:
                    continue
                turn = today if portion is None or not portion.owed else portion.order[:2]
                writes = rounds.setdefault((*turn, turns.count(turn)), {})
                turns.append(turn)
                key = (outlet.export, portion.order[2] if portion else ())
                writes.setdefault(key, _Write(outlet.export, portion)).outlets.append(outlet)
        return [list(writes.values()) for _, writes in sorted(rounds.items())]

    def _portions(self, outlet: Outlet) -> list[Portion]:
        keeper, account = self._keeper, self._keeper.account(outlet)
        has_read = any(source in self._context.plan.tasks for source in outlet.sources)
        if not account.owed and not has_read:
            last = [batch for batch in map(keeper.last_batch, outlet.sources) if batch]
            if self._consent.again and outlet.kind != "whole":
                account.owed = [batch.id for batch in sorted(last, key=lambda batch: batch.run)]
            elif outlet.kind == "whole":  # it is written anew, with today's code
                place, ids = next(reversed(account.filed.items()), (outlet.destination, []))
                filed = [keeper.books.batches[id] for id in ids] or last
                return [Portion((), tuple(filed), place)] if filed else []
        return keeper.portions(outlet)

    def _write_together(self, writes: Sequence[_Write]) -> None:
        started = time.monotonic()
        prepared = [(write, *self._prepare(write)) for write in writes]
        waiting = {write.export for write, execution, _ in prepared if execution is None}
        if any(sheets & waiting for sheets in self._context.plan.exports.workbooks):
            return  # a workbook appears whole
        made = [(write, execution, tickets) for write, execution, tickets in prepared if execution and tickets]
        try:
            with self._context.engine.delivery() as delivery:
                for write, execution, tickets in made:
                    execution.write(delivery, tickets)
                    report = execution.report
                    if report.status == "cancelled":
                        self._reports[write.export].notes += report.notes * (report is not self._reports[write.export])
                        raise self._failure(write.export, Cancelled())
                    if report.status == "failed":
                        raise self._failure(write.export, NodeError(report.error or ""), write.portion)
                delivery.finish()
        except (NodeError, OSError, Cancelled) as error:
            failures = [self._failure(write.export, error, write.portion) for write, _, _ in made]
            raise failures[0] from error
        for write, execution, tickets in made:
            report = self._reports[write.export]
            said = [*execution.written, *(note for ticket in tickets.values() for note in ticket.notes)]
            report.notes += (f"{self._title(write.portion)}{note}" for note in said)
            for warning in (each for ticket in tickets.values() for each in ticket.warnings):
                execution.warn(warning)
            if report is not execution.report:
                report.started_at = report.started_at or now()
                report.seconds = round(report.seconds + time.monotonic() - started, 3)
                report.statements += execution.report.statements
            self._wrote.add(write.export)

    def _prepare(self, write: _Write) -> tuple[NodeExecution | None, dict[int, BookTicket]]:
        """No execution if the rows must wait."""
        keeper, portion = self._keeper, write.portion
        try:
            if portion is None or self._is_todays(write.export, portion.batches):
                execution, environment, held = (
                    self._ready[write.export],
                    self._context.plan.environment,
                    self._held_today(),
                )
            else:
                replay = self._replay(portion.batches)
                execution, environment, held = replay.export(write.export), replay.environment, replay.held
                self._reports[write.export].notes += replay.remarks
                replay.remarks.clear()
            outlets = [outlet for outlet in write.outlets if self._may_replace(outlet, environment, portion)]
        except Waiting:
            return None, {}
        except (NodeError, OSError, Cancelled) as error:
            raise self._failure(write.export, error, portion) from error
        withheld = [each for each in held if would_reach(keeper.job, each, write.export)]
        tickets = {}
        for outlet in outlets:
            attempt = new_attempt(outlet, environment, portion, withheld)
            tickets[outlet.number] = BookTicket(keeper, outlet, attempt, self._consent)
        return execution, tickets

    def _is_todays(self, export: str, batches: Sequence[Batch]) -> bool:
        """Whether the run's own nodes have made these very rows."""
        run = self._context.recorder.run
        return export in self._ready and all(batch.kind == "read" and batch.run == run for batch in batches)

    def _replay(self, batches: Sequence[Batch]) -> Replay:
        key = tuple(batch.id for batch in batches)
        if key not in self._replays:
            self._replays[key] = Replay(self._context, batches, self._today)
        return self._replays[key]

    def _held_today(self) -> list[Held]:
        """What the run's own nodes below its sources have quarantined."""
        of_this_run = (held for held in self._keeper.books.held if held.run == self._context.recorder.run)
        return [held for held in of_this_run if held.execution == held.node and not held.is_outside_the_batch]

    def _may_replace(self, outlet: Outlet, environment: Environment, portion: Portion | None) -> bool:
        """A dated file that the books don't know may hold batches that this write would drop. Raises NodeError."""
        keeper, account = self._keeper, self._keeper.account(outlet)
        if portion is None or outlet.kind != "whole":
            return True
        if not self._consent.again and (batch := repeats_within(portion)):
            raise NodeError(
                f"It would hold rows twice, since {batch.node} has read {', '.join(batch.corrected) or 'them'} again."
                f" To write it so, {keeper.commands.run('--again')}."
                f" To leave it as it is, {keeper.commands.state(f'skip {outlet.export}')}."
            )
        if not outlet.is_dated or portion.place in account.filed:
            return True
        target = targets_of(keeper.job.nodes[outlet.export], environment)[outlet.number].resource
        if not isinstance(target, Destination) or not target.path.exists():
            return True
        if self._consent.again or self._consent.accept or any(batch.from_start for batch in portion.batches):
            return True
        if not any(batch.rows for batch in portion.batches):
            account.owed = [id for id in account.owed if id not in portion.order[2]]
            self._reports[outlet.export].notes.append(
                f"There were no new rows, so {target.settings.path} stays as it is."
            )
            self._wrote.add(outlet.export)
            return False
        raise NodeError(
            f"{target.settings.path} holds rows whose batches aren't kept, and writing it would drop them."
            f" Move it aside and run again. To write over it, {keeper.commands.run('--accept')}."
        )

    def _title(self, portion: Portion | None) -> str:
        if portion is None or not portion.owed:
            return ""
        first = next((batch for batch in portion.owed if batch in portion.batches), portion.latest)
        if first.kind != "read":
            return f"{first.kind.capitalize()} rows: "
        return "" if first.run == self._context.recorder.run else f"Owed since run {first.run}: "

    def _failure(self, export: str, error: Exception, portion: Portion | None = None) -> _Failed:
        report = self._reports[export]
        report.started_at = report.started_at or now()
        if isinstance(error, Cancelled):
            report.status = "cancelled"
            return _Failed()
        title, advice = self._title(portion), ""
        skip = self._keeper.commands.state(f"skip {export}")
        if title and skip not in str(error):
            advice = f"{'.' * (not str(error).endswith('.'))} To give up those rows, {skip}."
        report.fail(f"{title}{error}{advice}")
        return _Failed()

    def _conclude(self, name: str) -> None:
        """Every write that could be made has been."""
        report = self._reports[name]
        owed = self._keeper.books.owed_to(name)
        if any(batch.rows for batch in owed):
            sources = {source for outlet in self._keeper.outlets_of(name) for source in outlet.sources}
            lacking = " and ".join(sorted(sources - {batch.node for batch in owed})) or "every node above it"
            report.status = "skipped"
            report.notes.append(
                f"{counted(sum(batch.size for batch in owed), 'row')} must wait until {lacking} has something to read."
            )
        elif name in self._wrote:
            report.status = "success"
        elif report.status == "success":
            report.notes.append("It has had every batch. `run --again` writes the last one once more.")
