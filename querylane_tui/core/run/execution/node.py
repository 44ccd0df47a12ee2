"""One node's work: outputs, then messages and tests, then checks. It blocks, so the runner gives it a thread."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import TYPE_CHECKING

from querylane_tui.core.connectors.journal import Journal
from querylane_tui.core.connectors.resources import Resource, SourceFiles
from querylane_tui.core.engines.base import Engine, Operator, Session, SessionScope, StoredTable
from querylane_tui.core.gates.check import RowCheck
from querylane_tui.core.gates.check_runner import CheckRunner, by_table
from querylane_tui.core.gates.messages import Log, run_message_block, run_test, take_message
from querylane_tui.core.local.names import position_of
from querylane_tui.core.problems import Cancelled, EngineLost, NodeError, choices_of, may_pass, unknown
from querylane_tui.core.run.execution.provenance import provenance_of
from querylane_tui.core.run.execution.restoring import Restoration
from querylane_tui.core.run.incremental.new_files import NothingToRead, choose_all, require_finished_uploads
from querylane_tui.core.run.incremental.progress import PriorProgress
from querylane_tui.core.run.incremental.read import IncrementalRead
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.sql.parameters import as_list
from querylane_tui.store.history import PastReport
from querylane_tui.store.records import CheckResult, NodeReport, Provenance, Readings, Statement, now

if TYPE_CHECKING:
    from querylane_tui.core.connectors.delivery import Delivery


@dataclass(frozen=True)
class NodeContext:
    """What a node's execution may know besides its task: its earlier runs, and what the user has said."""

    published: NodeReport | None
    """The report of the node's published execution."""
    accept_changes: bool
    redact: Callable[[str], str]
    provenance: Mapping[str, Provenance]
    """What is known about the columns of the node's inputs."""
    as_of: datetime | None = None
    """The start of the run date, if that day is past."""
    run_date: date = field(default_factory=date.today)
    past: Callable[[], Iterable[PastReport]] = tuple
    """Returns the node's earlier reports, the newest first."""
    is_small: bool = False
    is_a_batch: bool = False
    joins_its_table: bool = False
    """Whether the rows of the kept output are to join its published ones."""
    loaded: PriorProgress = field(default_factory=PriorProgress)
    readings: dict[str, Readings] = field(default_factory=dict)
    restoration: Restoration | None = None
    """For a pending batch, its stored rows, which take the place of today's."""
    operators: dict[str, list[Operator]] | None = None
    """See `SessionScope`."""


class NodeExecution:
    def __init__(
        self, task: Task, inputs: Mapping[str, StoredTable], result: str, engine: Engine, log: Log, context: NodeContext
    ) -> None:
        self.report = NodeReport(status="running", started_at=now())
        self.result: str | None = None
        """The result file's name, once the file is complete and worth keeping."""
        self.incremental = IncrementalRead(task, context.loaded, self.report, self.warn)
        self.written: list[str] = []
        """Notes on an export's write, which are true once its delivery is finished."""
        self.check_results: dict[int, CheckResult] = {}
        """The results in the report, by the number of their check."""
        self.context = context
        self._task = task
        self.inputs = {**inputs, **(context.restoration or self.incremental).inputs}
        self.provenance = dict(context.provenance)
        """The provenance of the inputs, and of the resources and outputs once they have been read."""
        self.result_name = result
        self._engine = engine
        self._log = log
        if task.node.checks:
            self.checks = by_table(task.node.checks, task.node.checkable[0], task.left_out_checks)
        else:
            self.checks = {}

    def evaluate(self, work: Callable[[], None] | None = None) -> None:
        """Does all of the node's work except an export's write, or else `work`. The outcome is in `report`."""
        report = self.report
        if self.context.published:
            report.sources = dict(self.context.published.sources)
        with self.reporting():
            (work or self._run_session)()
            has_evidence = any(test.evidence for test in report.tests) or any(check.evidence for check in report.checks)
            if report.outputs or has_evidence:
                self.result = self.result_name
            if report.status == "running":
                report.status = "success"
        if self.result is None:
            self._engine.discard(self.result_name)

    def _run_session(self) -> None:
        node = self._task.node
        resources = {}
        if not node.is_export and not self.context.restoration:
            resources = self._task.arguments.resources
        for source in resources.values():
            if isinstance(source, SourceFiles) and not source.chosen:
                choose_all(source)
                if source.filesystem.shows_unfinished_files:
                    with self._engine.staging() as staging:
                        require_finished_uploads(source, staging.check_cancelled)
        work = self.scope(resources)
        if not node.is_export:
            work = replace(work, call=self._task.call)
        with self._engine.session(work) as session:
            session.notes += self.report.notes
            self.report.notes = session.notes
            runner = self.check_runner(session)
            if self._compute(session, runner):
                self._finish_incremental_read(session)
                self.run_blocks(session, self._can_run)
                self.run_checks(runner)

    def scope(self, resources: Mapping[str, Resource]) -> SessionScope:
        return SessionScope(
            self.inputs,
            self.result_name,
            resources,
            self.report.sources,
            self.provenance,
            self._task.arguments.macros,
            readings=self.context.readings,
            on_message=self._take_message,
            is_small=self.context.is_small,
            operators=self.context.operators,
        )

    def _take_message(self, level: str, text: str, line: int) -> None:
        take_message(level, text, self.report, line)
        self._log("message:python", [(level, text)])

    def check_runner(self, session: Session) -> CheckRunner:
        node = self._task.node
        context = self.context
        runner = CheckRunner(
            session,
            rows_from=node.settings.rows_from,
            published=context.published,
            accept=context.accept_changes,
            redact=context.redact,
            provenance=self.provenance,
            inputs=self.inputs,
            as_of=context.as_of,
            run_date=context.run_date,
            past=context.past,
            is_a_batch=context.is_a_batch,
        )
        # A table with history has every key's earlier rows, so its new ones are compared only once they are in it.
        if context.joins_its_table and node.keep and node.keep.mode != "history":
            runner.kept = node.kept_output, node.keep.key or node.keep.by or ()
        return runner

    def write(self, delivery: "Delivery", journals: Mapping[int, Journal]) -> None:
        """Makes the writes that have a journal. They are numbered from 0."""
        steps = [step for step in self._task.steps if step.block.role == "write"]
        self.report.status = "running"
        self.report.statements += (statement_of(steps[number]) for number in journals)
        with self.reporting():
            work = replace(self.scope(self._task.arguments.resources), result=None, call=self._task.call)
            with self._engine.session(work) as session:
                try:
                    for number, journal in journals.items():
                        session.write(steps[number], delivery, journal)
                except Cancelled:
                    self.report.notes += [note for note in session.notes if note.startswith("Cancelled")]
                    raise
                except NodeError as error:
                    if self._task.call:
                        self.report.notes += session.notes
                        self.fail(error, steps[0])
                        return
                    raise
            if self.report.status == "running":
                self.report.status = "success"
            self.written = session.notes

    def warn(self, text: str) -> None:
        self.report.warn(text)
        self._log("delivery", [("warning", text)])

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Adds a block's time to the report, and turns its errors into the report's status."""
        started = time.monotonic()
        try:
            yield
        except NodeError as error:
            self.fail(error)
        except OSError as error:
            if error.filename:
                self.report.fail(f"{error.strerror}: {error.filename}", may_pass=may_pass(error))
            else:
                self.report.fail(str(error), may_pass=may_pass(error))
        except NothingToRead as why:
            self.report.skip(f"Nothing to read. {why}")
        except Cancelled:
            self.report.status = "cancelled"
        finally:
            self.report.seconds = round(self.report.seconds + time.monotonic() - started, 3)

    def fail(self, error: NodeError, step: Step | None = None) -> None:
        script = self._task.node.script
        text = str(error)
        line = error.line
        if step:
            line = line or step.block.line
            if step.block.role != "output" and not step.block.is_python:
                text = f"{step.block.title}: {text}"
        if choices_of(error):
            self.report.fail(str(error), may_pass=may_pass(error), choices=choices_of(error))
        elif line and script.file and not isinstance(error, EngineLost):
            self.report.fail(f"{script.file}:{line}: {text}", line, may_pass=may_pass(error))
        else:
            self.report.fail(text, may_pass=may_pass(error))

    def _compute(self, session: Session, runner: CheckRunner) -> bool:
        step = None
        try:
            if self.context.restoration is None:
                self.incremental.provide_new_rows(session)
                self._confirm_columns(session)
            for step in self._task.steps:
                if step.block.role == "output":
                    self.report.statements.append(statement_of(step))
                    self._compute_output(step, session)
                    self._trace_and_quarantine(step, session, runner)
        except NodeError as error:
            self.fail(error, step)
            return False
        return True

    def _compute_output(self, step: Step, session: Session) -> None:
        restoration = self.context.restoration
        if restoration:
            self.report.outputs[step.block.name] = restoration.output(session, step)
        else:
            self.report.outputs[step.block.name] = session.compute(step)
            self.incremental.notice(session, step)

    def _trace_and_quarantine(self, step: Step, session: Session, runner: CheckRunner) -> None:
        name = step.block.name
        dialect = self._task.node.script.dialect.name
        provenance = provenance_of(step, dialect, self.provenance, self._task.arguments.resources, session)
        if provenance:
            self.provenance[name] = provenance
        self._quarantine(name, runner)
        if self.context.restoration:
            self.report.outputs |= self.context.restoration.rejected(session, name, self.report.outputs)
        # Give the report a copy, since it is redacted in place.
        self.report.outputs[name].provenance = copy(provenance)

    def _quarantine(self, output: str, runner: CheckRunner) -> None:
        """Quarantines an output's rows at once, so that no later output, message or test is made from the rejected
        ones.
        """
        checks = self.checks.get(output, {}).items()
        own = {n: check for n, check in checks if isinstance(check, RowCheck) and check.on_fail == "quarantine"}
        if own:
            seconds = self.report.outputs[output].seconds
            self.report.outputs |= runner.quarantine(output, own)
            self.report.outputs[output].seconds = seconds

    def _confirm_columns(self, session: Session) -> None:
        """Checks that each column parameter names a real column, since DuckDB takes a missing `user` for a function."""
        script = self._task.node.script
        for param in script.params.values():
            if param.type not in ("column", "list<column>") or not script.inputs:
                continue
            tables = [param.argument] if param.argument else list(script.inputs)
            known = [name for table in tables for name in session.columns(table)]
            for name in as_list(self._task.arguments.values[param.name]):
                if position_of(name, known) is None:
                    raise NodeError(unknown("column", name, known), param.line)

    def _finish_incremental_read(self, session: Session) -> None:
        try:
            if self.context.restoration is None:
                self.incremental.finish(session, self.result_name)
        except NodeError as error:
            self.fail(error)

    def _can_run(self, step: Step) -> bool:
        restoration = self.context.restoration
        return restoration is None or restoration.can_run(step)

    def run_blocks(self, session: Session, can_run: Callable[[Step], bool]) -> None:
        for step in self._task.steps:
            if not can_run(step):
                continue
            run = {"message": run_message_block, "test": run_test}.get(step.block.role)
            if run:
                self.report.statements.append(statement_of(step))
                try:
                    run(session, step, self.report, self._log)
                except NodeError as error:
                    self.fail(error, step)

    def run_checks(self, runner: CheckRunner) -> None:
        report = self.report
        for table, checks in self.checks.items():
            remaining = {n: check for n, check in checks.items() if n not in runner.results}
            if remaining:
                runner.judge(table, remaining)
        report.checked |= runner.checked
        report.steady_fields |= runner.steady_fields
        self.report_checks(runner.results)

    def report_checks(self, results: dict[int, CheckResult]) -> None:
        report = self.report
        self.check_results = results
        report.checks = [result for _, result in sorted(results.items())]
        for check in report.checks:
            if not check.passed:
                self._log(f"check:{check.kind}", [(check.level, check.summary)])
                if check.stops:
                    report.fail(check.summary)
                else:
                    report.warnings += 1


def statement_of(step: Step) -> Statement:
    return Statement(step.block.origin, step.block.line, step.query.sql or "-- run() in Python")
