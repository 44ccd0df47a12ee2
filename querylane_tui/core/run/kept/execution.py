"""A kept node's work once its new rows are made: the table as it would be with them, and the gates that judge it."""

from collections.abc import Collection, Mapping
from copy import copy
from datetime import date
from functools import partial

from msgspec.structs import replace

from querylane_tui.core.books.days import ONE_DAY, next_valid_from
from querylane_tui.core.books.journal import BookJournal, new_attempt
from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.engines.base import Session, StoredTable
from querylane_tui.core.gates.check import Check
from querylane_tui.core.gates.check_runner import CheckRunner, published_table
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.days import time_of_reading
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.node import NodeExecution, statement_of
from querylane_tui.core.run.kept.after_rollback import Readers, Resumption
from querylane_tui.core.run.kept.checking import NewRowChecks, digest_of
from querylane_tui.core.run.kept.draft import DraftTable
from querylane_tui.core.run.kept.fitting import Fitting
from querylane_tui.core.run.kept.intake import Intake, IntakeMaker, Lot, RowsRejected
from querylane_tui.core.run.kept.merging import to_merge
from querylane_tui.core.run.kept.modes import Merge
from querylane_tui.core.run.kept.new_rows import NewRowTables, Part
from querylane_tui.core.run.kept.reports import gather_reports
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.wording import counted
from querylane_tui.store.books import KeptTable
from querylane_tui.store.records import Execution, TableChange, Version


class KeptExecution(NodeExecution):
    def __init__(
        self, run: RunContext, task: Task, results: Mapping[str, Execution], today: Mapping[str, Execution]
    ) -> None:
        """`results` has what the node reads. For a node that had nothing to read today, that is its last result."""
        node = task.node
        assert node.keep
        inputs, context = run.inputs_and_context(node, results, {})
        result = run.new_result(node.name, run.store.kept_mark)
        log = partial(run.recorder.log, node.name)
        super().__init__(task.after_keeping(), inputs, result, run.engine, log, context)
        self.intake = Intake()
        self.parts: list[Part] = []
        """The new rows, as the batches that the node's readers are to get."""
        self.version: Version | None = None
        self.sink = run.bookkeeper.kept_sinks[node.name]
        self.attempt = new_attempt(self.sink, run.recorder.run, run.plan.environment, None, ())
        self.base = self._stored_version(run, run.bookkeeper.books.tables.get(node.name, KeptTable()).current)
        """The table that the rows join, or None if they start one."""
        self._run = run
        self._node = node
        self._keep = node.keep
        self._table = copy(run.bookkeeper.books.tables.get(node.name, KeptTable()))
        self._readers = Readers(node, run.bookkeeper.books)
        self._maker = IntakeMaker(run, task, results, today)
        self._journal = BookJournal(run.bookkeeper, self.sink, self.attempt, run.plan.flags)
        days = run.bookkeeper.books.days.get(node.name)
        self._last_day = days[-1][1] if days else None
        self._replaced_rows = 0
        if not run.builds_on_its_table(node.name):
            self._replaced_rows = self.base.version.rows if self.base and self.base.version else 0
            self.base = None

    def evaluate(self) -> None:
        try:
            super().evaluate()
        except RowsRejected as rejected:
            self.report = rejected.execution.report
            self.result = rejected.execution.result
        if self.result != self._result_name:
            self.version = None

    def _stored_version(self, run: RunContext, version_run: int) -> StoredTable | None:
        node = self._task.node
        execution = run.store.history.execution(version_run, node.name) if version_run else None
        if execution is None or execution.basis.version is None:
            return None
        return StoredTable(execution.result or "", node.kept_output, execution.basis.version)

    def _run_session(self) -> None:
        self.intake = self._maker.make()
        lots = self.intake.lots
        self.report.notes += self.intake.notes
        for warning in self.intake.warnings:
            self.warn(warning)
        if not lots and self.base is None:
            self.report.status = "skipped"
            return
        self._choose_inputs()
        undone = self._stored_version(self._run, self._table.undone_run)
        resources = self._task.arguments.resources
        if not any(_reads_outside(step, resources) for step in self._task.steps):
            resources = {}
        # A session that has resources can reach only the files of its inputs.
        reachable = [self.base, undone, *(StoredTable(lot.execution.result or "", "") for lot in lots)]
        reachable += self._readers.tables.values()
        self.inputs |= {f"#reachable:{n}": table for n, table in enumerate(reachable) if table}
        with self._engine.session(self._scope(resources)) as session:
            earlier_checks = gather_reports(self.report, lots, session, self._node.script.dialect)
            table = self._fill_the_table(session, undone)
            runner = self._check_runner(session)
            if self._compute_from_the_table(session):
                self._run_blocks(session)
                self._judge(table, runner)
            self.check_results = earlier_checks | self.check_results
            self.report.checks = [result for _, result in sorted(self.check_results.items())]
            self.report.notes += session.notes
            self._finish(table)

    def _choose_inputs(self) -> None:
        """Blocks that read the table and an input get the input of the last lot. Without one, a batch's input is empty."""
        job = self._run.plan.job
        lots = self.intake.lots
        for name, source in self._node.inputs.items():
            parent = job.nodes[source.node]
            has_batches = parent.is_incremental or parent.keep or job.sources_of(parent.name)
            if lots and name in lots[-1].execution.inputs:
                self.inputs[name] = lots[-1].execution.inputs[name]
            elif name in self.inputs and has_batches and source.output not in parent.whole_outputs:
                self.inputs[name] = self.inputs[name].without_rows()

    def _fill_the_table(self, session: Session, undone: StoredTable | None) -> DraftTable:
        node = self._node
        base = self.base.version if self.base else None
        table = DraftTable(session, node.script.dialect, self._result_name, node.kept_output, base)
        lots = self.intake.lots
        change = TableChange()
        segments = []
        for lot in lots:
            change += self._take(table, lot, node.new_output if len(lots) == 1 else None)
            segments.append(table.segments[-1])
        if not lots:
            table.add_no_rows(node.new_output)
        earlier = {
            name: self.inputs[published_table(name)]
            for name in node.added_outputs + node.script.outputs
            if published_table(name) in self.inputs
        }
        new_rows = NewRowTables(node, table, self._result_name)
        outputs, parts = new_rows.store(lots, segments, earlier)
        self.parts = Resumption(node, table, self._readers, undone).address(parts)
        session.bind(node.kept_output, table.stored)
        outputs[node.kept_output] = replace(outputs[node.new_output], rows=table.version.rows, is_new_rows=False)
        order = [*node.script.outputs, *node.added_outputs, *outputs]
        self.report.outputs = {name: outputs[name] for name in order if name in outputs}
        self.provenance |= {name: copy(each.provenance) for name, each in outputs.items() if each.provenance}
        self.report.kept = change
        self.version = table.version
        return table

    def _take(self, table: DraftTable, lot: Lot, segment_name: str | None) -> TableChange:
        keep = self._keep
        output = self._node.kept_output
        made = lot.execution.report.outputs[output]
        rows = StoredTable(lot.execution.result or "", output)
        if not self._admits(table.session, rows, made.rows):
            table.add_no_rows(segment_name)
            return TableChange()
        fitting = Fitting(table, rows, made, has_history=keep.mode == "history")
        merge = Merge(table, fitting.fit(), segment_name)
        self.report.notes += fitting.notes
        # Requeued rows are only a part of their groups, so they join the others.
        if keep.mode == "append" or (keep.by and any(batch.kind == "requeued" for batch in lot.batches)):
            return merge.append()
        if keep.by:
            change = merge.replace(keep.by, self._journal)
            lot.emptied = merge.emptied
            return change
        if keep.mode == "upsert":
            change = merge.upsert(keep.key or ())
            if change.changed and not lot.batches:
                self._warn_if_later_days_were_overwritten(lot.date, change.changed)
            return change
        job = self._run.plan.job
        read_at = lot.batches[-1].read_at if lot.batches else time_of_reading(job, lot.date)
        last = self.attempt.valid_from or (self.base and self._run.bookkeeper.account(self.sink).valid_from)
        moment = next_valid_from(job, lot.date, read_at, last)
        change = merge.history(keep.key or (), moment, deletes=keep.deletes)
        if change.removed and not made.rows:
            self.warn(f"There were no rows at all, so every key was closed: {change.removed:,} of them.")
        if change:
            self.attempt.valid_from = moment
        return change

    def _warn_if_later_days_were_overwritten(self, day: date, changed: int) -> None:
        request = self._run.plan.request
        is_rerun_in_order = request.is_a_day_of_a_backfill and request.again
        last = self._last_day
        if last and day < last and not is_rerun_in_order and self._run.plan.job.loads_by_date(self._node.name):
            again = self._run.bookkeeper.commands.run(f"-s {self._node.name}+ --date {day + ONE_DAY}..{last} --again")
            self.warn(
                f"The rows of {day} replaced {counted(changed, 'row')} in a table that has later days."
                f" To put those on top again, {again}."
            )

    def _admits(self, session: Session, rows: StoredTable, count: int) -> bool:
        """Whether to take rows that are no batch. An append doesn't repeat those of an earlier try."""
        if self.sink.sources:
            self.attempt.rows += count
            return True
        self.attempt.rows = count
        if self._keep.mode != "append" or not count:
            return True
        session.bind("#today", rows)
        digest = session.rows("#today", None).digest()
        last = self._table.version(self._table.current)
        plan = self._run.plan
        if self.base is None or plan.request.debug:
            self.attempt.digest = digest
            return True
        is_partial = plan.request.select or plan.request.stale_only
        if is_partial and not plan.flags.again and last and (last.date, last.digest) == (self.attempt.date, digest):
            self.report.notes.append(
                "It has appended these very rows for this date. `run --again` adds them once more."
            )
            return False
        is_admitted = self._journal.admit(count, lambda: digest)
        self.report.notes += self._journal.notes
        for warning in self._journal.warnings:
            self.warn(warning)
        return is_admitted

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
                self._fail(error, step)
                return False
        return True

    def _can_run(self, step: Step) -> bool:
        resources = self._task.arguments.resources
        names = step.query.tables | step.query.files
        if not names.isdisjoint(self._node.followed):
            raise NodeError("It reads both the kept table and another job's new rows. Make it in a node below.")
        reads_files = any(isinstance(resources.get(name), SourceFiles) for name in names)
        lacks_an_input = any(name in self._node.inputs and name not in self.inputs for name in names)
        return not lacks_an_input and not (reads_files and self.intake.today is None)

    def _judge(self, table: DraftTable, runner: CheckRunner) -> None:
        node = self._node
        checks = self._checks.get(node.kept_output, {})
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
        self._run_checks(runner)

    def _digest_of(self, check: Check) -> str:
        return digest_of(check, self._run.store.digest_key, self._task.arguments.macros)

    def _finish(self, table: DraftTable) -> None:
        """Tidies a table that has come through, and notes what it is made of."""
        report = self.report
        if report.status == "failed":
            return
        request = self._run.plan.request
        merged = to_merge(table.version.segments)
        if merged and report.kept and not request.debug:
            table.rewrite(merged)
        results = self.check_results
        proven = tuple(
            self._digest_of(check)
            for n, check in self._checks.get(self._node.kept_output, {}).items()
            if results[n].passed and not results[n].failing_rows
        )
        self.version = replace(table.version, proven=proven)
        if self.version.rows < self._replaced_rows:
            self.warn(
                f"The table was built anew with {counted(self.version.rows, 'row')}, and had {self._replaced_rows:,}."
                f" `querylane-tui rollback {self._run.plan.job.name} --to {self._table.current}` brings those back."
            )


def _reads_outside(step: Step, resources: Collection[str]) -> bool:
    query = step.query
    return bool(step.native or query.remote or query.files or not query.tables.isdisjoint(resources))
