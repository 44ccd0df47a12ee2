"""Takes stored batches through today's nodes, as far as an export, without publishing anything."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import date

from msgspec.structs import replace as replace_fields

from querylane_tui.core.delivery.choices import spelled
from querylane_tui.core.delivery.model import Write
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.gates.check import Check, RowCheck
from querylane_tui.core.gates.checks import FieldsPresent
from querylane_tui.core.gates.drift import DriftCheck, Fresh
from querylane_tui.core.gates.usual import Usual
from querylane_tui.core.local.names import position_of
from querylane_tui.core.problems import Cancelled, NodeError, TransientError
from querylane_tui.core.project.arguments import resolve_arguments
from querylane_tui.core.project.job import Node, Source, node_of
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.execution.quarantine import quarantined_in
from querylane_tui.core.run.execution.restoring import Restoration
from querylane_tui.core.run.planning.preparation import Task, prepare
from querylane_tui.store.deliveries import Batch, Quarantined
from querylane_tui.store.records import Basis, Execution, Segment, Version


class RowsMustWait(Exception):
    """A node on the way has nothing to read. The text names it."""


class Replay:
    """Evaluates nodes on stored batches.

    It blocks, as an execution does. Each node is evaluated once, however many exports need it.
    """

    def __init__(
        self,
        context: RunContext,
        environment: Environment,
        write: Write,
        today: Mapping[str, Execution],
        *,
        judges: bool = True,
    ) -> None:
        """`today` has the run's own results, which serve for the nodes that the batches don't reach.

        Unless it `judges`, only the checks below the sources that take rows out are evaluated, and nothing is recorded.
        """
        self.environment = environment
        self.quarantined: list[Quarantined] = []
        self.recorded: set[str] = set()
        """The nodes whose executions are in history, for their evidence."""
        self._remarks: list[str] = []
        self._context = context
        self._job = context.plan.job
        self._batches = write.batches
        self._without = write.without
        self._today = today
        self._judges = judges
        self._results: dict[str, Execution] = {}
        self._failures: dict[str, NodeError] = {}
        self._takers: dict[str, NodeExecution] = {}

    @classmethod
    def of(cls, context: RunContext, write: Write, today: Mapping[str, Execution], *, judges: bool = True) -> "Replay":
        # An accepted run mends a batch that was read with a wrong variable.
        variables = {} if context.plan.request.accept else write.latest.variables
        return cls(context, context.log.environment_of(write.latest.date, variables), write, today, judges=judges)

    @classmethod
    def of_a_day(cls, context: RunContext, day: date, batches: Sequence[Batch] = ()) -> "Replay":
        """Takes the kept tables as they are published."""
        plan = context.plan
        tables = {
            name: context.store.history.published(plan.environment.name, plan.job.name, name)
            for name in context.log.kept
        }
        today = {name: execution for name, execution in tables.items() if execution}
        write = Write(batches=tuple(batches), settles=())
        return cls(context, context.log.environment_of(day, {}), write, today, judges=False)

    def unchecked(self, name: str) -> NodeExecution:
        """Returns a node's execution without its own checks. Raises NodeError, Cancelled or RowsMustWait."""
        return self._evaluate(self._job.nodes[name], is_checked=False)

    def inputs_of(self, node: Node) -> dict[str, Execution]:
        return {source.node: self._result(source.node) for source in node.inputs.values()}

    def take_remarks(self) -> list[str]:
        """Returns the notes for the Log that no report has taken yet."""
        remarks, self._remarks = self._remarks, []
        return remarks

    def taker(self, name: str) -> NodeExecution:
        """Returns the export's execution, evaluated and ready to write. Raises NodeError, Cancelled or RowsMustWait."""
        feeders = {name, *self._job.feeders([name])}
        is_a_sheet = any(name in sheets for sheets in self._context.plan.exports.workbooks)
        for batch in self._batches:
            if node_of(batch.source) not in feeders and not is_a_sheet:
                move = spelled(self._context.log.commands.state("move", node_of(batch.source), "NEW"))
                raise NodeError(f"They are rows of {batch.source}, which it no longer reads. After a rename, {move}.")
            if not (self._context.store.results / batch.result).exists():
                raise NodeError(f"Their file, {batch.result}, is gone from the results. Restore it from a backup.")
        if name not in self._takers:
            self._takers[name] = self._evaluate(self._job.nodes[name])
        return self._takers[name]

    def _result(self, name: str) -> Execution:
        if name in self._failures:
            raise self._failures[name]
        if name not in self._results:
            node = self._job.nodes[name]
            if node.keep:
                return self._kept_result(name)
            if self._is_as_today(node):
                self._results[name] = self._today[name]
                return self._results[name]
            try:
                self._evaluate(node)
            except NodeError as error:
                self._failures[name] = error
                raise
        return self._results[name]

    def _kept_result(self, name: str) -> Execution:
        """A kept table is never evaluated on the way: it is as it is today, and its new rows are the batches'."""
        today = self._today.get(name)
        if today is None or today.result is None or today.report.status != "success":
            raise RowsMustWait(name)
        return today

    def _new_rows(self, sources: Sequence[Source]) -> dict[Source, StoredTable]:
        """Returns the batches' rows for each source that reads what a kept table has gained."""
        tables = {}
        for source in sources:
            parent = self._job.nodes[source.node]
            if not parent.keep or source.output in parent.whole_outputs:
                continue
            segments = tuple(
                Segment(batch.result.rpartition("/")[2], batch.tables[source.output], rows=None)
                for batch in self._batches
                if batch.source == parent.new_rows and source.output in batch.tables
            )
            today = StoredTable.of(self._kept_result(source.node), source.output)
            if segments:
                tables[source] = today._replace(version=Version(source.output, segments))
            else:
                tables[source] = today.without_rows()
        return tables

    def _is_as_today(self, node: Node) -> bool:
        """Whether today's result of the node will do.

        It won't if a batch reaches the node, or if the batch's date would give another.
        """
        today = self._today.get(node.name)
        if today is None or today.result is None or node.is_incremental or self._job.sources_of(node.name):
            return False
        environment = self._context.plan.environment
        ours, usual = (resolve_arguments(node, each) for each in (self.environment, environment))
        if (ours.values, ours.today, ours.variables) != (usual.values, usual.today, usual.variables):
            return False
        return all(self._result(parent) is self._today.get(parent) for parent in node.read_nodes)

    def _evaluate(self, node: Node, *, is_checked: bool = True) -> NodeExecution:
        restoration = self._restoration(node)
        is_a_stand_in = restoration is not None and not any(batch.source == node.name for batch in self._batches)
        is_checked = is_checked and not is_a_stand_in
        # An old form has lost its quarantined rows already.
        task = self._task(node, has_gates=is_checked and (self._judges or not node.is_incremental))
        sources = []
        if restoration is None or restoration.also_computes:
            sources += list(node.inputs.values())
        if is_checked:
            sources += list(node.referred.values())
        results = {source.node: self._result(source.node) for source in sources}
        execution = self._context.new_execution(task, results, restoration=restoration, tables=self._new_rows(sources))
        execution.evaluate()
        report = execution.report
        if report.status == "cancelled":
            raise Cancelled
        if report.status == "skipped":
            raise RowsMustWait(node.name)
        done = Execution(self._context.recorder.run, report, Basis(), execution.result)
        self._results[node.name] = done
        if self._judges:
            self._record(node, execution, done)
        elif report.status == "failed":
            raise NodeError(f"{node.name}: {report.error}")
        return execution

    def _record(self, node: Node, execution: NodeExecution, done: Execution) -> None:
        """Keeps the evidence of rows that failed or were quarantined. Raises NodeError."""
        report = execution.report
        shown_as = f"{node.name}@{self._batches[-1].run}"
        quarantined = quarantined_in(self._context, node.name, execution, self._batches) if node.rejected else []
        if report.status == "failed" or quarantined:
            shown_as = self._context.recorder.record_unpublished(shown_as, done)
            self.recorded.add(node.name)
        if report.status == "failed":
            complaint = f"{node.name}: {(report.error or '').rstrip('.')}."
            if report.outputs:
                complaint += f" See `querylane-tui show {self._job.name} {shown_as} --run {done.run}`."
            raise (TransientError if report.may_pass else NodeError)(complaint)
        self._remarks += (f"{shown_as}: {summary}" for summary in report.failed_gates if quarantined)
        self.quarantined += (replace_fields(each, execution=shown_as) for each in quarantined)

    def _restoration(self, node: Node) -> Restoration | None:
        own = [batch for batch in self._batches if batch.source == node.name]
        if not node.is_incremental:
            above = self._job.feeders([node.name])
            if not own:
                return None
            for batch in (each for each in own if each.kind == "requeued" and self._judges):
                self._refuse_a_renamed_column(node, batch)
            return Restoration(node, own, any(batch.source in above for batch in self._batches))
        if own:
            return Restoration(node, own, without=self._without)
        last = self._context.log.last_batch(node.name)
        if last is None:
            raise RowsMustWait(node.name)
        # This source has no rows in the batches, so it gives its last columns and no row.
        return Restoration(node, [replace_fields(last, tables={})])

    def _refuse_a_renamed_column(self, node: Node, batch: Batch) -> None:
        """Requeued rows don't go through the node's SQL again, so they have the columns of their day. Raises NodeError."""
        context = self._context
        latest = self._today.get(node.name)
        if latest is None or not latest.report.outputs:
            latest = context.store.history.published(context.plan.environment.name, self._job.name, node.name)
        for name in batch.tables:
            output = latest.report.outputs.get(name) if latest else None
            # The keys of JSON come and go.
            if output is None or (output.provenance and output.provenance.keys_are_columns):
                continue
            with context.side_session() as (session, _):
                session.bind("#then", StoredTable(batch.result, name))
                then = session.columns("#then")
            now = [column.name for column in output.columns]
            lost = [column for column in then if position_of(column, now) is None]
            gained = [column for column in now if position_of(column, then) is None]
            if lost and gained:
                raise NodeError(
                    f"They were quarantined with the column {lost[0]}, and {node.name} now has {gained[0]} instead."
                    " Put the old name back until they are delivered."
                )

    def _task(self, node: Node, *, has_gates: bool) -> Task:
        with closing(self._job.inspector()) as inspector:
            task = prepare(node, self.environment, inspector)
        for problem in task.problems + task.arguments.missing_secrets:
            raise NodeError(str(problem))
        if has_gates:
            checks = [self._for_these_rows(check) for check in node.checks]
            left_out = frozenset(n for n, check in enumerate(node.checks, 1) if not self._applies(check))
            steps = [step for step in task.steps if self._judges or step.block.role in ("output", "write")]
            task = replace(task, node=replace(node, checks=checks), steps=steps, left_out_checks=left_out)
            if node.keep:
                return task.before_keeping()
            return task
        task = task.before_keeping() if node.keep else task
        steps = [step for step in task.steps if step.block.role == "output"]
        return replace(task, node=replace(node, checks=[]), steps=steps)

    def _applies(self, check: Check) -> bool:
        """Whether a check makes sense for stored rows.

        One that compares with today doesn't. Nor does one that counts a night's rows, unless these are one night's.
        """
        if not self._judges:
            return check.on_fail == "quarantine"
        if isinstance(check, Fresh | DriftCheck | Usual):
            return False
        return isinstance(check, RowCheck | FieldsPresent) or self._is_one_whole_read()

    def _is_one_whole_read(self) -> bool:
        """This run's own batches are parts of a read, which its nodes have judged whole."""
        runs = {batch.run for batch in self._batches}
        has_a_read = any(batch.kind == "read" and not batch.corrects for batch in self._batches)
        is_a_part = runs == {self._context.log.run} and any(batch.files for batch in self._batches)
        return len(runs) == 1 and has_a_read and not is_a_part

    def _for_these_rows(self, check: Check) -> Check:
        """Lifts a quarantining check's tolerance for rows that are no night's share, any number of which may fail."""
        is_a_share = self._judges and all(batch.kind == "read" and not batch.corrects for batch in self._batches)
        if check.on_fail == "quarantine" and not is_a_share:
            return check.model_copy(update={"tolerance": "100%"})
        return check


def as_it_was_delivered(
    context: RunContext, write: Write, name: str, today: Mapping[str, Execution], quarantined: Sequence[Quarantined]
) -> NodeExecution | None:
    """Returns the node's execution on the rows that it has had in the write's place, if that can be made.

    `quarantined` are the rows that were taken out of the write on its way. Raises Cancelled.
    """
    if not write.had:
        return None
    environment = Replay.of(context, write, today).environment
    had = Write(batches=write.had, settles=(), without=tuple(_only_quarantined(context, write, quarantined)))
    try:
        return Replay(context, environment, had, today, judges=False).taker(name)
    except (NodeError, RowsMustWait):
        return None


def _only_quarantined(
    context: RunContext, write: Write, quarantined: Sequence[Quarantined]
) -> Iterator[tuple[str, Batch]]:
    """Yields the rows that the source's checks have taken out of a correction. The file hasn't lost those."""
    for batch in (each for each in write.settles if each.old_form and each.corrects):
        assert batch.old_form
        outputs = context.plan.job.nodes[batch.source].rejected
        stored = [(batch.result, outputs[name], table) for name, table in batch.tables.items() if name in outputs]
        stored += ((rows.result, rows.output, rows.table) for rows in quarantined if rows.node == batch.source)
        for result, output, table in stored:
            yield batch.old_form.id, replace_fields(batch, result=result, outputs=[], tables={output: table})
