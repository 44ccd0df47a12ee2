"""One node's work: outputs, then messages and tests, then checks. It blocks, so the runner gives it a thread."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from querylane_tui.core.connectors.tickets import Ticket
from querylane_tui.core.engines.base import Engine, Session, Table, Work
from querylane_tui.core.gates.check import RowCheck
from querylane_tui.core.gates.judging import Judge, by_table
from querylane_tui.core.gates.messages import Log, run_message_block, run_test
from querylane_tui.core.problems import Cancelled, EngineLost, NodeError, unknown
from querylane_tui.core.run.intake import Intake, Loaded
from querylane_tui.core.run.new_files import NothingToRead
from querylane_tui.core.run.preparation import Task
from querylane_tui.core.run.provenance import provenance_of
from querylane_tui.core.run.restoring import Restoration
from querylane_tui.core.sql.compiler import Step
from querylane_tui.store.records import Message, NodeReport, Provenance, Statement, now

if TYPE_CHECKING:
    from querylane_tui.core.connectors.delivery import Delivery


@dataclass(frozen=True)
class Past:
    """What a node may know of its earlier runs."""

    published: NodeReport | None
    accept_changes: bool
    redact: Callable[[str], str]
    provenance: Mapping[str, Provenance]
    """Of its inputs."""
    loaded: Loaded = field(default_factory=Loaded)
    restoration: Restoration | None = None
    """For a batch that is owed: its stored rows, in place of today's."""


class NodeExecution:
    def __init__(
        self, task: Task, inputs: Mapping[str, Table], result: str, engine: Engine, log: Log, past: Past
    ) -> None:
        self.report = NodeReport(status="running", started_at=now())
        self.result: str | None = None
        """Set once the result is complete and worth keeping."""
        self.intake = Intake(task, past.loaded, self.report, self.warn)
        self.written: list[str] = []
        """Notes on an export's write, which are true once its delivery is finished."""
        self._past = past
        self._task = task
        self._inputs = {**inputs, **(past.restoration or self.intake).inputs}
        self._provenance = dict(past.provenance)
        """Of its inputs, and of its resources and outputs once they are read."""
        self._place = result
        self._engine = engine
        self._log = log
        self._checks = by_table(task.node.checks, task.node.checkable[0]) if task.node.checks else {}

    def evaluate(self) -> None:
        """Everything but an export's write."""
        node, report, past = self._task.node, self.report, self._past
        resources = {} if node.is_export or past.restoration else self._task.arguments.resources
        if past.published:
            report.sources = dict(past.published.sources)
        with self._timed():
            chosen = self.intake.choose_files() if resources else []
            work = Work(self._inputs, self._place, resources, report.sources, self._provenance)
            with self._engine.session(work) as session:
                report.notes = session.notes
                report.notes += chosen
                judge = Judge(
                    session,
                    node.settings.rows_from,
                    past.published,
                    past.accept_changes,
                    past.redact,
                    self._provenance,
                    self._inputs,
                )
                if self._compute(session, judge):
                    self._finish_intake(session)
                    self._run_blocks(session)
                    self._run_checks(judge)
            if (
                report.outputs
                or any(test.evidence for test in report.tests)
                or any(check.evidence for check in report.checks)
            ):
                self.result = self._place
            if report.status == "running":
                report.status = "success"
        if self.result is None:
            self._engine.discard(self._place)

    def write(self, delivery: "Delivery", tickets: Mapping[int, Ticket]) -> None:
        """Makes the writes that have a ticket, which are numbered from 0."""
        steps = [step for step in self._task.steps if step.block.role == "write"]
        self.report.status = "running"
        self.report.statements += (_statement(steps[number]) for number in tickets)
        with self._timed():
            with self._engine.session(Work(self._inputs, None, self._task.arguments.resources)) as session:
                try:
                    for number, ticket in tickets.items():
                        session.write(steps[number], delivery, ticket)
                except Cancelled:
                    self.report.notes += [note for note in session.notes if note.startswith("Cancelled")]
                    raise
            self.report.status, self.written = "success", session.notes

    def warn(self, text: str) -> None:
        self.report.warnings += 1
        self.report.messages.append(Message("warning", text))
        self.report.message_lines.append(0)  # it belongs to no line
        self._log("books", [("warning", text)])

    def skip(self, why: str) -> None:
        self.report.status = "skipped"
        self.report.notes.append(why)

    @contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        except NodeError as error:
            self._fail(error)
        except OSError as error:
            self.report.fail(f"{error.strerror}: {error.filename}" if error.filename else str(error))
        except NothingToRead as why:
            self.skip(f"Nothing to read. {why}")
        except Cancelled:
            self.report.status = "cancelled"
        finally:
            self.report.seconds = round(self.report.seconds + time.monotonic() - started, 3)

    def _fail(self, error: NodeError, step: Step | None = None) -> None:
        script, text = self._task.node.script, str(error)
        line = error.line or (step.block.line if step else None)
        if step and step.block.role != "output":
            text = f"{step.block.title}: {text}"
        if not script.file or isinstance(error, EngineLost):
            line = None
        self.report.fail(f"{script.file}:{line}: {text}" if line else text, line)

    def _compute(self, session: Session, judge: Judge) -> bool:
        step = None
        try:
            if self._past.restoration is None:
                self._confirm_columns(session)
            for step in self._task.steps:
                if step.block.role == "output":
                    self.report.statements.append(_statement(step))
                    self._compute_output(step, session)
                    self._trace_and_quarantine(step, session, judge)
        except NodeError as error:
            self._fail(error, step)
            return False
        return True

    def _compute_output(self, step: Step, session: Session) -> None:
        if restoration := self._past.restoration:
            self.report.outputs[step.block.name] = restoration.output(session, step)
        else:
            self.report.outputs[step.block.name] = session.compute(step)
            self.intake.notice(session, step)

    def _trace_and_quarantine(self, step: Step, session: Session, judge: Judge) -> None:
        name = step.block.name
        dialect = self._task.node.script.dialect.name
        if provenance := provenance_of(step, dialect, self._provenance, self._task.arguments.resources, session):
            self._provenance[name] = provenance
        self._quarantine(name, judge)
        if self._past.restoration:
            self.report.outputs |= self._past.restoration.rejected(session, name, self.report.outputs)
        # A copy, since the report is redacted in place.
        self.report.outputs[name].provenance = copy(provenance)

    def _quarantine(self, output: str, judge: Judge) -> None:
        """At once, so that no later output, message or test is made from the rejected rows."""
        checks = self._checks.get(output, {}).items()
        if own := {n: check for n, check in checks if isinstance(check, RowCheck) and check.on_fail == "quarantine"}:
            seconds = self.report.outputs[output].seconds
            self.report.outputs |= judge.quarantine(output, own)
            self.report.outputs[output].seconds = seconds

    def _confirm_columns(self, session: Session) -> None:
        """DuckDB would read a missing column called `user` as a function, so we look for ourselves."""
        script = self._task.node.script
        for param in script.params.values():
            if param.type in ("column", "list<column>") and script.inputs:
                value = self._task.arguments.values[param.name]
                known = [
                    name
                    for table in ([param.argument] if param.argument else script.inputs)
                    for name in session.columns(table)
                ]
                for name in value if isinstance(value, list) else [value]:
                    if name.lower() not in map(str.lower, known):
                        raise NodeError(unknown("column", name, known), param.line)

    def _finish_intake(self, session: Session) -> None:
        try:
            if self._past.restoration is None:
                self.intake.finish(session, self._place)
        except NodeError as error:
            self._fail(error)

    def _run_blocks(self, session: Session) -> None:
        restoration = self._past.restoration
        for step in self._task.steps:
            if restoration and not restoration.can_run(step):
                continue
            if run := {"message": run_message_block, "test": run_test}.get(step.block.role):
                self.report.statements.append(_statement(step))
                try:
                    run(session, step, self.report, self._log)
                except NodeError as error:
                    self._fail(error, step)

    def _run_checks(self, judge: Judge) -> None:
        report = self.report
        for table, checks in self._checks.items():
            if remaining := {n: check for n, check in checks.items() if n not in judge.results}:
                judge.judge(table, remaining)
        report.checks, report.checked = [result for _, result in sorted(judge.results.items())], judge.checked
        report.steady_fields = judge.steady_fields
        for check in report.checks:
            if not check.passed:
                self._log(f"check:{check.kind}", [(check.level, check.summary)])
                if check.stops:
                    report.fail(check.summary)
                else:
                    report.warnings += 1


def _statement(step: Step) -> Statement:
    return Statement(step.block.origin, step.block.line, step.query.sql)
