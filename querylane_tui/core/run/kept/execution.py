"""A kept node's work once its new rows are made: the table as it would be with them, and the gates that judge it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from functools import partial

from msgspec.structs import replace

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.delivery import choices
from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.delivery.days import in_words, union, without_days
from querylane_tui.core.delivery.decide import is_a_mass_deletion
from querylane_tui.core.delivery.positions import is_of_files, streams_of
from querylane_tui.core.delivery.reconciling import lacking_files
from querylane_tui.core.engines.base import Session, StoredTable
from querylane_tui.core.gates.check import Check
from querylane_tui.core.gates.check_runner import CheckRunner, published_table
from querylane_tui.core.local.names import position_of
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.job import node_of
from querylane_tui.core.run.execution.batches import takers_of
from querylane_tui.core.run.execution.comparing import steady_columns_at
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.node import NodeExecution, statement_of
from querylane_tui.core.run.kept.after_rollback import Resumption, undone_batches
from querylane_tui.core.run.kept.checking import NewRowChecks, digest_of
from querylane_tui.core.run.kept.draft import DraftTable
from querylane_tui.core.run.kept.intake import Intake, IntakeMaker, Lot, RowsRejected
from querylane_tui.core.run.kept.merging import MOST_SEGMENTS
from querylane_tui.core.run.kept.modes import require_a_sound_key
from querylane_tui.core.run.kept.new_rows import NewRowTables, Part
from querylane_tui.core.run.kept.on_the_way import judge_on_the_way
from querylane_tui.core.run.kept.reports import gather_reports
from querylane_tui.core.run.kept.taking import Taker
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.run.planning.staleness import changes_since
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.wording import counted, first_few
from querylane_tui.store.deliveries import Calendar, KeptTable
from querylane_tui.store.records import Execution, NodeReport, Segment, TableChange, Version


class KeptExecution:
    """Its `evaluate` blocks, and changes nothing in the delivery log."""

    def __init__(
        self, context: RunContext, task: Task, results: Mapping[str, Execution], today: Mapping[str, Execution]
    ) -> None:
        """`results` has what the node reads. For a node that had nothing to read today, that is its last result."""
        node = task.node
        self._context = context
        self._node = node
        self._task = task.after_keeping()
        self._table = context.log.facts.tables.get(node.name, KeptTable())
        self._maker = IntakeMaker(context, task, results, today)
        self._former = self._stored_version(self._table.current)
        inputs, node_context = context.inputs_and_context(node, results, {})
        result = context.new_result(node.name, context.store.kept_mark)
        log = partial(context.recorder.log, node.name)
        self.execution = NodeExecution(self._task, inputs, result, context.engine, log, node_context)
        """It has the node's report, and evaluates the gates that read the table."""
        self.intake = Intake()
        self.parts: list[Part] = []
        """The new rows, as the batches that the node's readers are to get."""
        self.version: Version | None = None
        self.base = self._former if context.builds_on_its_table(node.name) else None
        """The table that the rows join, or None if they start one."""

    @property
    def report(self) -> NodeReport:
        return self.execution.report

    @property
    def result(self) -> str | None:
        return self.execution.result

    def evaluate(self) -> None:
        try:
            self.execution.evaluate(self._work)
        except RowsRejected as rejected:
            self.execution = rejected.execution
            self.version = None
        if self.result is None:
            self.version = None

    def unchanged_rows(self) -> dict[str, str]:
        """Returns the earlier name of the table's rows, by its output, if the run has left them as they were."""
        output = self._node.kept_output
        if self.report.status != "success" or self.report.kept or self.base is None:
            return {}
        former = self._context.store.history.execution(self._table.current, self._node.name)
        before, now = former and former.report.outputs.get(output), self.report.outputs[output]
        if former and before and (before.columns, before.provenance) == (now.columns, now.provenance):
            return {output: former.rows_of(output)}
        return {}

    def _stored_version(self, run: int) -> StoredTable | None:
        execution = self._context.store.history.execution(run, self._node.name) if run else None
        if execution is None or execution.basis.version is None:
            return None
        return StoredTable(execution.result or "", self._node.kept_output, execution.basis.version)

    def _work(self) -> None:
        execution = self.execution
        self.intake = self._maker.make()
        lots = self.intake.lots
        self.report.notes += self.intake.notes
        for warning in self.intake.warnings:
            execution.warn(warning)
        if not lots and self.base is None:
            self.report.status = "skipped"
            return
        self._choose_inputs()
        undone = self._stored_version(self._table.undone_run)
        resources = self._task.arguments.resources
        if not any(_reads_outside(step, resources) for step in self._task.steps):
            resources = {}
        # A session that has resources can reach only the files of its inputs.
        made = [each.result for lot in lots for each in (lot.execution, lot.had) if each]
        made += [self.intake.columns_from.result] if self.intake.columns_from else []
        made += (batch.result for batch in undone_batches(self._context.log, self._node))
        reachable = [
            self._former,
            undone,
            *(table for lot in lots for table in (lot.source_keys, *lot.set_aside)),
            *(StoredTable(result or "", "") for result in made),
        ]
        execution.inputs |= {f"#reachable:{n}": table for n, table in enumerate(reachable) if table}
        with self._context.engine.session(execution.scope(resources)) as session:
            earlier_checks = gather_reports(self.report, lots, session, self._node.script.dialect)
            table = self._fill_the_table(session, undone)
            runner = execution.check_runner(session)
            if self._compute_from_the_table(session):
                execution.run_blocks(session, self._can_run)
                self._judge(table, runner)
            execution.check_results = earlier_checks | execution.check_results
            self.report.checks = [result for _, result in sorted(execution.check_results.items())]
            self.report.notes += session.notes
            self._finish(table)

    def _choose_inputs(self) -> None:
        """Blocks that read the table and an input get the input of the last lot. Without one, a batch's input is empty."""
        inputs = self.execution.inputs
        lots = self.intake.lots
        batch_inputs = self._context.plan.job.batch_inputs_of(self._node.name)
        for name in self._node.inputs:
            if lots and name in lots[-1].execution.inputs:
                inputs[name] = lots[-1].execution.inputs[name]
            elif name in inputs and name in batch_inputs:
                inputs[name] = inputs[name].without_rows()

    def _fill_the_table(self, session: Session, undone: StoredTable | None) -> DraftTable:
        node = self._node
        execution = self.execution
        base = self.base.version if self.base else None
        table = DraftTable(session, node.script.dialect, execution.result_name, node.kept_output, base)
        self._judge_another_keep(table)
        lots = self.intake.lots
        taker = Taker(self._context, node, table)
        change = TableChange()
        segments: list[Segment] = []
        for number, lot in enumerate(lots):
            # Each lot's query opens every segment.
            if len(table.segments) > 2 * MOST_SEGMENTS:
                table.compact()
            before = table.stored if any(segment.rows for segment in segments) else None
            own_change = taker.take(lot, node.new_output if len(lots) == 1 else None)
            # Readers get the rows that a later lot replaces too, and the finished table won't show those to the gates.
            if before and (own_change.changed or own_change.removed) and takers_of(self._context.log, node.new_rows):
                judge_on_the_way(self._context, self._task, self.execution, session, before, lots[number - 1])
            change += own_change
            segments.append(table.segments[-1])
        if self.intake.columns_from:
            taker.take_columns(self.intake.columns_from)
        if not lots:
            table.add_no_rows(node.new_output)
        self.report.notes += taker.notes
        for warning in taker.warnings:
            execution.warn(warning)
        is_rebuilt = self._former is not None and self.base is None
        if is_rebuilt:
            self._confirm_the_reset(table, taker.calendar)
        earlier = {
            name: execution.inputs[published_table(name)]
            for name in node.added_outputs + node.script.outputs
            if published_table(name) in execution.inputs
        }
        outputs, parts = NewRowTables(self._context.log, node, table, execution.result_name).store(
            lots, segments, earlier, is_rebuilt=is_rebuilt
        )
        steady = []
        if (
            is_rebuilt
            or any(lot.replaced_groups or lot.before_an_edit for lot in lots)
            or undone_batches(self._context.log, node)
        ):
            steady = steady_columns_at(self._context, node.name, session, node.new_output)
        resumption = Resumption(self._context, node, table, undone)
        rests = resumption.set_apart_after_a_reset(self._former, steady) if self._former and is_rebuilt else []
        self.parts = [*resumption.address(parts, steady), *rests]
        session.bind(node.kept_output, table.stored)
        outputs[node.kept_output] = replace(outputs[node.new_output], rows=table.version.rows, is_new_rows=False)
        order = [*node.script.outputs, *node.added_outputs, *outputs]
        self.report.outputs = {name: outputs[name] for name in order if name in outputs}
        execution.provenance |= {name: copy(each.provenance) for name, each in outputs.items() if each.provenance}
        self.report.kept = change
        self.version = table.version
        return table

    def _judge_another_keep(self, table: DraftTable) -> None:
        context = self._context
        node = self._node
        made = context.store.history.execution(self._table.current, node.name) if self.base else None
        if node.keep and made and "keep" in changes_since(made, node, context.plan.environment, context.store):
            days = context.log.facts.days_of(node.name) if context.log.kept[node.name].loads_by_date else []
            stretch = ["--date", f"{days[0][0]}..{days[-1][1]}"] if days else []
            again = ["--again"] if node.keep.mode == "history" else []
            rebuilding = context.log.commands.run("-s", node.name, "--reset", *again, *stretch)
            require_a_sound_key(table, node.keep, choices.spelled(rebuilding))

    def _confirm_the_reset(self, table: DraftTable, calendar: Calendar) -> None:
        """Raises NeedsChoice if the table that is built anew lacks something of the one that it replaces."""
        assert self._former and self._former.version
        log = self._context.log
        request = self._context.plan.request
        before = self._former.version.rows
        rows = table.version.rows
        lost_keys = self._count_lost_keys(table)
        losses = list(self._losses(max(before - rows, lost_keys), calendar))
        if not losses or request.debug:
            return
        days = f"{request.date}..{request.backfill_until}" if request.backfill_until else str(request.date)
        options = ("--date", days) if request.date else ()
        cause = self._cause_of(losses, before, rows, lost_keys)
        log.answer_to(self._node.name, choices.losing_reset(losses, before, rows, options, cause))
        undo = choices.spelled(
            ["rollback", log.job.name, "--env", log.environment.name, "--to", str(self._table.current)]
        )
        self.execution.warn(
            f"The table was built anew with {counted(rows, 'row')}, and had {before:,}. {undo} brings those back."
        )

    def _cause_of(self, losses: Sequence[str], before: int, after: int, lost_keys: int) -> choices.ResetLoss:
        writer = self._context.log.kept[self._node.name]
        if lost_keys and any(map(_has_quarantined_rows, self.intake.lots)):
            return "quarantine"
        if not writer.closes_keys:
            return "other"
        follows_its_source = bool(writer.sources) and not writer.has_history
        is_an_ordinary_loss = after > 0 and not is_a_mass_deletion(before - after, before)
        loses_only_rows = losses == [counted(before - after, "row")]
        return "only deletes" if follows_its_source and is_an_ordinary_loss and loses_only_rows else "deletes"

    def _count_lost_keys(self, table: DraftTable) -> int:
        """New rows can hide, in the count, those that the source has purged, or whose update is quarantined."""
        assert self._former
        writer = self._context.log.kept[self._node.name]
        if not (writer.sources and writer.key) or writer.has_history:
            return 0
        # With `deletes`, a key that the source no longer has is meant to go.
        if writer.closes_keys and not any(map(_has_quarantined_rows, self.intake.lots)):
            return 0
        comparer = Comparer(table.session, table.dialect)
        old, new = comparer.bind(self._former), comparer.bind(table.stored)
        shared = comparer.shared_columns(old, new)
        key = [name for name in shared if position_of(name, writer.key) is not None]
        return comparer.stage(comparer.lacking(old, new, key))[1] if len(key) == len(writer.key) else 0

    def _losses(self, lost_rows: int, calendar: Calendar) -> Iterator[str]:
        log = self._context.log
        writer = log.kept[self._node.name]
        today = log.environment.run_date
        until = log.flags.backfill_until or today
        # The later days of a backfill bring the other rows.
        if lost_rows > 0 and until == today:
            yield counted(lost_rows, "row")
        days = without_days(log.destination(writer).calendar.days, union(calendar.days, [(today, until)]))
        if days and writer.loads_by_date:
            yield f"the days {in_words(days)}"
        now = [file for lot in self.intake.lots for batch in lot.batches for file in batch.files]
        known = {text for file in now for text in file.form} | log.destination(writer).skipped_files.keys()
        streams = [
            each
            for each in streams_of(log.job, writer.node)
            if node_of(each) in writer.sources and is_of_files(log.job, each)
        ]
        had = (file for each in streams for file in lacking_files(log.progress.files(*each.split(".")), ()))  # type: ignore[arg-type]
        names = [
            file.name
            for file in had
            if known.isdisjoint(file.form) and not (file.day and str(today) < file.day <= str(until))
        ]
        if names:
            yield f"the rows of {first_few(names)}"

    def _compute_from_the_table(self, session: Session) -> bool:
        """Computes the outputs that are made from the kept one. Returns whether they all came through."""
        for step in self._task.steps:
            if step.block.role != "output":
                continue
            self.report.statements.append(statement_of(step))
            try:
                if not self._can_run(step):
                    raise NodeError(
                        "It reads both the kept table and files, which this run didn't read. Make it in a node below."
                    )
                self.report.outputs[step.block.name] = session.compute(step)
            except NodeError as error:
                self.execution.fail(error, step)
                return False
        return True

    def _can_run(self, step: Step) -> bool:
        resources = self._task.arguments.resources
        names = step.query.tables | step.query.files
        if not names.isdisjoint(self._node.followed):
            raise NodeError("It reads both the kept table and another job's new rows. Make it in a node below.")
        reads_files = any(isinstance(resources.get(name), SourceFiles) for name in names)
        lacks_an_input = any(name in self._node.inputs and name not in self.execution.inputs for name in names)
        return not lacks_an_input and not (reads_files and not self.intake.has_read_today)

    def _judge(self, table: DraftTable, runner: CheckRunner) -> None:
        node = self._node
        checks = self.execution.checks.get(node.kept_output, {})
        new_row_checks = NewRowChecks(node, table, runner, self.report.outputs[node.new_output].rows)
        if self.base and self.base.version and not node.settings.rows_from:
            table.session.bind("#base", self.base)
            has_its_columns = (
                table.session.rows("#base", None).layout() == self.report.outputs[node.kept_output].columns
            )
            proven = [n for n, check in checks.items() if self._digest_of(check) in self.base.version.proven]
            if has_its_columns:
                new_row_checks.pass_where_proven(checks, proven)
        new_row_checks.stop_where_quarantine_missed()
        self.execution.run_checks(runner)

    def _digest_of(self, check: Check) -> str:
        return digest_of(check, self._context.store.digest_key, self._task.arguments.macros)

    def _finish(self, table: DraftTable) -> None:
        """Tidies a table that has come through, and notes what it is made of."""
        if self.report.status == "failed":
            return
        if self.report.kept and not self._context.plan.request.debug:
            table.compact()
        results = self.execution.check_results
        proven = tuple(
            self._digest_of(check)
            for n, check in self.execution.checks.get(self._node.kept_output, {}).items()
            if results[n].passed and not results[n].failing_rows
        )
        self.version = replace(table.version, proven=proven)


def _reads_outside(step: Step, resources: Collection[str]) -> bool:
    query = step.query
    return bool(step.native or query.remote or query.files or not query.tables.isdisjoint(resources))


def _has_quarantined_rows(lot: Lot) -> bool:
    outputs = lot.execution.report.outputs.values()
    is_any_set_aside = any(each.quarantined and each.rows for each in outputs)
    return is_any_set_aside or bool(lot.journal.begun.quarantined) or any(batch.rejected for batch in lot.batches)
