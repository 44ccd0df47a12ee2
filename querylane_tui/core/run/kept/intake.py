"""Makes the new rows that a kept table is to take in one run: its pending batches, oldest first, and then today's."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.delivery import choices
from querylane_tui.core.delivery.decide import Decision
from querylane_tui.core.delivery.journal import WriteJournal
from querylane_tui.core.delivery.model import Write
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.problems import Cancelled, NodeError
from querylane_tui.core.run.execution.batches import NewBatches, is_todays
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.empty_sources import empty_source_above, report_in
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.execution.quarantine import quarantined_in, would_reach
from querylane_tui.core.run.execution.reading import SourceReading
from querylane_tui.core.run.execution.replay import Replay, RowsMustWait, as_it_was_delivered
from querylane_tui.core.run.execution.source_keys import quarantined_keys, source_keys
from querylane_tui.core.run.execution.unchanged_rows import newly_quarantined
from querylane_tui.core.run.execution.withdrawn_keys import set_aside
from querylane_tui.core.run.incremental.loaded_copies import only
from querylane_tui.core.run.incremental.progress import PriorProgress
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.run.planning.staleness import changes_since, has_its_inputs_rows
from querylane_tui.core.wording import counted
from querylane_tui.store.deliveries import Batch, EmptiedDay, Quarantined, rows_in, turn_of
from querylane_tui.store.records import Basis, Execution


@dataclass
class Lot:
    """Rows that go into the table together, as the node's own SQL has made them."""

    execution: NodeExecution
    journal: WriteJournal
    had: NodeExecution | None = None
    """The same for the old form of a corrected file."""
    is_recorded: bool = False
    """Whether history has the execution, and so has counted its warnings."""
    skip: Decision | None = None
    emptied: EmptiedDay | None = None
    """The column and the day that the lot emptied, since it had no rows."""
    taken_out: tuple[str, int] | None = None
    """The table of the run's result that has the rows which it took out as a correction, and their number."""
    set_aside: Sequence[StoredTable] = ()
    """The rows that checks have quarantined from a correction."""
    source_keys: StoredTable | None = None
    replaced_groups: tuple[StoredTable, int] | None = None
    """If it replaced groups, the table before it, and the number of rows that they had."""
    before_an_edit: StoredTable | None = None
    """The table before it, if it has loaded rows that may differ only in the columns which the table has gained."""

    @property
    def write(self) -> Write | None:
        return self.journal.case.write

    @property
    def batches(self) -> Sequence[Batch]:
        return self.write.batches if self.write else ()

    @property
    def date(self) -> date:
        return self.journal.begun.date


@dataclass
class Intake:
    lots: list[Lot] = field(default_factory=list)
    given_up: list[Batch] = field(default_factory=list)
    has_read_today: bool = False
    new: NewBatches | None = None
    """What the node itself has read today, if it is incremental."""
    columns_from: NodeExecution | None = None
    """Without lots, what shows the columns that the table is to have."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class RowsRejected(Exception):
    """Today's rows failed before they reached the table. Their execution has the evidence."""

    def __init__(self, execution: NodeExecution) -> None:
        self.execution = execution


class IntakeMaker:
    """Its `make` blocks, and changes nothing in the delivery log."""

    def __init__(
        self, context: RunContext, task: Task, results: Mapping[str, Execution], today: Mapping[str, Execution]
    ) -> None:
        """`results` has what the node reads, and `today` the run's own executions, also those that were skipped."""
        self._context = context
        self._log = context.log
        self._task = task.before_keeping()
        self._name = task.node.name
        self._results = results
        self._today = today
        self._writer = context.log.kept[self._name]
        self._intake = Intake()
        self._todays: NodeExecution | None = None
        self._has_its_inputs = all(
            source.node in today and today[source.node].report.status == "success"
            for source in task.node.inputs.values()
        )

    def make(self) -> Intake:
        """Raises NodeError, Cancelled or RowsRejected."""
        if self._name in self._context.obstacles:
            raise self._context.obstacles[self._name]
        if self._writer.sources:
            self._take_batches()
        elif self._has_its_inputs:
            self._take_todays_rows()
        if self._name in self._log.flags.reset and self._name in self._log.facts.tables:
            self._refuse_a_partial_rebuild()
        if self._writer.sources and not self._intake.lots:
            # The next batch will say what is wrong with an edit that fails.
            with suppress(NodeError):
                self._intake.columns_from = self._its_last_rows_if_edited()
        return self._intake

    def _its_last_rows_if_edited(self) -> NodeExecution | None:
        """The nodes below may use a column that an edit has added, before any new row brings it."""
        context = self._context
        node = self._task.node
        table = self._log.facts.tables.get(self._name)
        made = context.store.history.execution(table.current, self._name) if table else None
        resources = self._task.arguments.resources
        if made is None or node.script.program or not all(isinstance(each, SourceFiles) for each in resources.values()):
            return None
        is_edited = bool(changes_since(made, node, context.plan.environment, context.store) - {"checks"})
        has_its_inputs = {*node.read_nodes, *node.foreign_parents} <= self._results.keys()
        if not has_its_inputs or (not is_edited and has_its_inputs_rows(node, made, self._results)):
            return None
        last = self._log.last_batch(self._name)
        names = [file.name for file in last.files] if last else []
        files = {
            param: only(each, [name for name in names if name in each.listing])
            for param, each in resources.items()
            if isinstance(each, SourceFiles) and each.settings.only == "new"
        }
        if not all(each.chosen for each in files.values()):
            return None
        return context.read_without_gates(self._task, self._results, files, PriorProgress())

    def _take_todays_rows(self) -> None:
        context = self._context
        intake = self._intake
        journal = WriteJournal(self._log, self._writer, None, context.plan.environment)
        if context.builds_on_its_table(self._name):
            if not journal.admit_its_date():
                intake.notes += journal.notes
                intake.warnings += journal.warnings
                return
            if not self._writer.can_be_repeated and self._name not in context.plan.selected:
                intake.notes.append("It ran only for the nodes below it, so no rows were appended.")
                return
            if context.plan.has_appended(self._name, self._results):
                intake.notes.append("Its inputs have the rows that it has appended already.")
                return
        todays = self._evaluate_today()
        if todays is None:
            return
        if self._writer.closes_keys:
            reports = {name: report_in(each) for name, each in self._today.items()} | {self._name: todays.report}
            journal.know(empty_source=empty_source_above(context, self._name, reports.get))
        own = Execution(self._log.run, todays.report, Basis(), todays.result)
        keys = quarantined_keys(context, self._writer, {**self._today, self._name: own})
        intake.lots.append(Lot(todays, journal, source_keys=keys))

    def _evaluate_today(self) -> NodeExecution | None:
        """Returns None if there was nothing to read."""
        if self._task.node.is_incremental:
            reading = SourceReading(self._context, self._task, self._results)
            reading.evaluate()
            execution = reading.execution
            self._intake.new = reading.new
        else:
            execution = self._context.new_execution(self._task, self._results)
            execution.evaluate()
        report = execution.report
        if report.status == "cancelled":
            raise Cancelled
        if report.status == "failed":
            raise RowsRejected(execution)
        # Unless its rows are a lot, nothing else brings what it has to say into the node's report.
        new = self._intake.new
        if report.status == "skipped" or (new and not (new.todays and self._is_for_the_table(new.batches[-1]))):
            self._intake.notes += report.notes
            self._intake.warnings += (message.message for message in report.messages if message.level == "warning")
        if report.status == "skipped":
            return None
        self._intake.has_read_today = True
        return execution

    def _is_for_the_table(self, batch: Batch) -> bool:
        return self._log.destination(self._writer).id in batch.destinations

    def _take_batches(self) -> None:
        intake = self._intake
        pending = self._log.pending(self._writer)
        if self._task.node.is_incremental and self._has_its_inputs:
            self._todays = self._evaluate_today()
            pending += filter(self._is_for_the_table, intake.new.batches if intake.new else ())
        pending = self._log.after_asking_about_returning_rows(self._writer, sorted(pending, key=turn_of))
        writes = self._log.next_writes(self._writer, pending)
        settled = 0
        for write in writes:
            if self._log.answers(self._name).to(choices.undeliverable(write.settles, "")) == "skip":
                intake.given_up += write.settles
            else:
                try:
                    intake.lots.append(self._lot(write))
                except RowsMustWait:
                    break
            settled += rows_in(write.settles)
        waiting = rows_in(pending) - settled
        if waiting:
            intake.notes.append(f"{counted(waiting, 'row')} must wait until every node above it has something to read.")

    def _lot(self, write: Write) -> Lot:
        context = self._context
        new = self._intake.new
        environment = context.plan.environment
        quarantined: Sequence[Quarantined] = ()
        is_recorded = False
        if new and self._todays and write.ids == (new.todays,):
            execution = self._todays
        elif self._has_its_inputs and is_todays(context, self._writer.sources, write):
            todays = self._evaluate_today()
            if todays is None:
                raise RowsMustWait(self._name)
            execution = todays
            quarantined = [*context.withheld, *quarantined_in(context, self._name, execution, write.batches)]
        else:
            replay = Replay.of(context, write, self._today)
            execution = self._replayed(replay, write)
            environment = replay.environment
            quarantined = replay.quarantined
            is_recorded = self._name in replay.recorded
        journal = WriteJournal(self._log, self._writer, write, environment)
        reaching = [each for each in quarantined if would_reach(self._log.job, each, self._name)]
        earlier = [rows for lot in self._intake.lots for rows in lot.journal.begun.quarantined]
        journal.record(quarantined=newly_quarantined(context, self._writer, write, reaching, earlier))
        had = as_it_was_delivered(context, write, self._name, self._today, quarantined)
        keys = source_keys(context, self._writer, write, self._today)
        aside = list(set_aside(self._log.job, write, quarantined)) if had else []
        return Lot(execution, journal, had, is_recorded, set_aside=aside, source_keys=keys)

    def _replayed(self, replay: Replay, write: Write) -> NodeExecution:
        run = write.latest.run
        try:
            execution = replay.taker(self._name)
        except NodeError as error:
            if run == self._log.run and write.latest.kind != "requeued":
                raise
            raise self._log.stop(
                self._name, choices.undeliverable(write.settles, f"The rows of run {run}: {error}")
            ) from error
        self._intake.notes += replay.take_remarks()
        note = f"It took the pending rows of run {run}."
        if run != self._log.run and note not in self._intake.notes:
            self._intake.notes.append(note)
        return execution

    def _refuse_a_partial_rebuild(self) -> None:
        lots = self._intake.lots
        complete = {batch.source for lot in lots for batch in lot.batches if batch.has_everything}
        lacking = sorted(set(self._writer.sources) - complete)
        if (lacking or not lots) and self._log.facts.tables[self._name].current:
            what = lacking[0] if lacking else "a node above it"
            raise NodeError(f"Its table can't be built anew, since {what} had nothing to read. It stays as it was.")
