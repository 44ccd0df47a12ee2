"""Makes the new rows that a kept table is to take in one run: what it is owed, oldest first, and then today's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date

from querylane_tui.core.books.journal import BookJournal, new_attempt
from querylane_tui.core.books.kept import payloads_for_a_table, refuse_repeats
from querylane_tui.core.problems import Cancelled, NodeError
from querylane_tui.core.run.execution.batches import (
    NewBatches,
    are_todays,
    batches_read,
    prior_progress,
    withheld_today,
)
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.execution.replay import Replay, RowsMustWait
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.run.planning.scope import selected_nodes
from querylane_tui.core.wording import counted
from querylane_tui.store.books import Batch, EmptiedDay, KeptTable, QuarantinedRows
from querylane_tui.store.records import Execution


@dataclass
class Lot:
    """Rows that go into the table together, as the node's own SQL has made them."""

    execution: NodeExecution
    date: date
    batches: Sequence[Batch] = ()
    quarantined: Sequence[QuarantinedRows] = ()
    """What the nodes on the way have set aside."""
    is_recorded: bool = False
    """Whether history has the execution, and so has counted its warnings."""
    emptied: EmptiedDay | None = None
    """The column and the day that the lot emptied, since it had no rows."""


@dataclass
class Intake:
    lots: list[Lot] = field(default_factory=list)
    paid: list[Batch] = field(default_factory=list)
    """The debts that the lots settle."""
    today: NodeExecution | None = None
    read: NewBatches | None = None
    """What the node itself has read today, if it is incremental."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class RowsRejected(Exception):
    """Today's rows failed before they reached the table. Their execution has the evidence."""

    def __init__(self, execution: NodeExecution) -> None:
        self.execution = execution


class IntakeMaker:
    """Reads the books when it is made, on the run's own thread. `make` blocks, and changes nothing in them."""

    def __init__(
        self, context: RunContext, task: Task, results: Mapping[str, Execution], today: Mapping[str, Execution]
    ) -> None:
        """`results` has what the node reads, and `today` the run's own executions, also those that were skipped."""
        bookkeeper = context.bookkeeper
        self._context = context
        self._task = task
        self._name = task.node.name
        self._today = today
        self._sink = bookkeeper.kept_sinks[self._name]
        self._account = bookkeeper.account(self._sink)
        self._debts = [bookkeeper.books.batches[id] for id in self._account.owed]
        self._table = bookkeeper.books.tables.get(self._name, KeptTable())
        self._withheld = withheld_today(context)
        self._has_its_inputs = all(
            source.node in today and today[source.node].report.status == "success"
            for source in task.node.inputs.values()
        )
        self._todays = context.new_execution(task.before_keeping(), results, loaded=prior_progress(context, self._name))
        self._are_todays = {
            payload.ids: are_todays(context, payload.batches)
            for payload in payloads_for_a_table(self._sink, self._account, self._debts)[0]
        }

    def make(self) -> Intake:
        """Raises NodeError, Cancelled or RowsRejected."""
        intake = Intake()
        if self._sink.sources:
            self._take_batches(intake)
        elif self._has_its_inputs and self._wants_todays_rows(intake) and self._evaluate_today(intake):
            intake.lots.append(Lot(self._todays, self._context.plan.environment.run_date))
        if self._name in self._context.plan.rebuilt and self._table.current:
            self._refuse_a_partial_rebuild(intake)
        return intake

    def _wants_todays_rows(self, intake: Intake) -> bool:
        plan = self._context.plan
        if not self._context.builds_on_its_table(self._name):
            return True
        attempt = new_attempt(self._sink, self._context.recorder.run, plan.environment, None, ())
        journal = BookJournal(self._context.bookkeeper, self._sink, attempt, plan.flags)
        if journal.passes_over_its_date():
            intake.notes += journal.notes
            intake.warnings += journal.warnings
            return False
        if self._sink.kind == "append" and self._name not in selected_nodes(plan.job, plan.request.select):
            intake.notes.append("It ran only for the nodes below it, so no rows were appended.")
            return False
        return True

    def _evaluate_today(self, intake: Intake) -> bool:
        """Returns whether there was anything to read."""
        self._todays.evaluate()
        report = self._todays.report
        if report.status == "cancelled":
            raise Cancelled
        if report.status == "failed":
            raise RowsRejected(self._todays)
        if report.status == "skipped":
            intake.notes += report.notes
            return False
        intake.today = self._todays
        return True

    def _take_batches(self, intake: Intake) -> None:
        debts = list(self._debts)
        if self._task.node.is_incremental and self._has_its_inputs and self._evaluate_today(intake):
            intake.read = batches_read(self._context, self._name, self._todays)
            debts += [each for each in intake.read.batches if each.kind == "read" or self._sink.kind == "upsert"]
        payloads, needless = payloads_for_a_table(self._sink, self._account, debts)
        self._refuse_what_would_repeat_or_skip_rows(
            [each for payload in payloads for each in payload.batches], needless
        )
        for payload in payloads:
            try:
                intake.lots.append(self._lot(intake, payload.batches))
            except RowsMustWait:
                needless = []
                break
            intake.paid += payload.owed
        intake.paid += needless
        waiting = sum(batch.size for batch in debts if batch not in intake.paid)
        if waiting:
            intake.notes.append(f"{counted(waiting, 'row')} must wait until every node above it has something to read.")

    def _lot(self, intake: Intake, batches: Sequence[Batch]) -> Lot:
        latest = batches[-1]
        if intake.read and list(batches) == intake.read.batches[-1:]:
            return Lot(self._todays, latest.date, batches)
        if self._has_its_inputs and self._are_todays.get(tuple(batch.id for batch in batches)):
            if not self._evaluate_today(intake):
                raise RowsMustWait(self._name)
            return Lot(self._todays, latest.date, batches, self._withheld)
        replay = Replay(self._context, batches, self._today)
        try:
            execution = replay.taker(self._name)
        except NodeError as error:
            skip = self._context.bookkeeper.commands.state(f"skip {self._name}")
            complaint = f"The rows of run {latest.run}: {str(error).removesuffix('.')}. To give up those rows, {skip}."
            raise NodeError(complaint) from error
        intake.notes += replay.remarks
        if latest.run != self._context.recorder.run:
            intake.notes.append(f"It took the rows of run {latest.run}, which it was owed.")
        return Lot(execution, latest.date, batches, replay.quarantined, is_recorded=self._name in replay.recorded)

    def _refuse_what_would_repeat_or_skip_rows(self, batches: Sequence[Batch], needless: Sequence[Batch]) -> None:
        context = self._context
        flags = context.plan.flags
        commands = context.bookkeeper.commands
        keep = self._task.node.keep
        assert keep
        if not any(batch.rows for batch in batches) or self._name in context.plan.rebuilt:
            return
        starts_anew = any(batch.from_start or batch.is_vouched_for for batch in batches)
        if self._account.lacks_earlier_rows and not (starts_anew or flags.accept):
            raise NodeError(
                f"Its table hasn't had the rows that {' and '.join(self._sink.sources)} loaded before. To load them too,"
                f" {commands.run(f'-s {self._name} --reset')}. To go on without them, {commands.run('--accept')}."
            )
        if flags.again:
            return
        absent = {*self._table.absent_files, *(file for batch in needless for file in batch.files)}
        # An empty table can repeat nothing but the batches before these.
        refuse_repeats(
            self._name, keep.mode, batches if self._table.current else _after_the_first(batches), absent, commands
        )

    def _refuse_a_partial_rebuild(self, intake: Intake) -> None:
        complete = {batch.node for lot in intake.lots for batch in lot.batches if batch.has_everything}
        lacking = sorted(set(self._sink.sources) - complete)
        if lacking or not intake.lots:
            what = lacking[0] if lacking else "a node above it"
            raise NodeError(f"Its table can't be built anew, since {what} had nothing to read. It stays as it was.")


def _after_the_first(batches: Sequence[Batch]) -> list[Batch]:
    return [batch for batch in batches if batch.run != batches[0].run]
