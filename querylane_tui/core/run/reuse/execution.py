"""A plain node's work: it takes a stored result if one has the node's recipe, and else computes the node."""

import time
from collections.abc import Mapping
from copy import deepcopy
from itertools import groupby
from typing import Protocol

from querylane_tui.core.engines.base import SessionScope, StoredTable
from querylane_tui.core.gates.check_runner import by_table
from querylane_tui.core.gates.messages import Log
from querylane_tui.core.problems import NodeError
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.execution.shortening import LONGEST_TEXT
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.run.planning.staleness import digest_of
from querylane_tui.core.run.reuse.recipe import first_change, is_evaluated_every_time, recipe_of, why_never_reused
from querylane_tui.core.run.reuse.stored import StoredResults
from querylane_tui.store.records import Basis, Execution, NodeReport


class Circumstances(Protocol):
    """What the nodes of one run have in common."""

    @property
    def stored(self) -> StoredResults: ...
    @property
    def setting(self) -> object:
        """The time zone and the project's folder."""

    @property
    def digest_key(self) -> bytes: ...
    @property
    def is_fresh(self) -> bool: ...


class ReusingExecution:
    """Its `evaluate` blocks. It fills in the basis, whose digests must have been taken."""

    def __init__(
        self,
        computing: NodeExecution,
        task: Task,
        basis: Basis,
        rows: Mapping[str, str],
        circumstances: Circumstances,
        log: Log,
    ) -> None:
        """`rows` names the rows of each input, and of each table that a check refers to."""
        self._computing = computing
        self._task = task
        self._node = task.node
        self._basis = basis
        self._rows = rows
        self._circumstances = circumstances
        self._stored = circumstances.stored
        self._log = log

    @property
    def report(self) -> NodeReport:
        return self._computing.report

    @property
    def result(self) -> str | None:
        return self._computing.result

    def evaluate(self) -> None:
        started = time.monotonic()
        why_not = why_never_reused(self._stored.job, self._task) or self._reuse()
        if why_not is None:
            self.report.seconds = round(time.monotonic() - started, 3)
            return
        self._computing.evaluate()
        self.report.why_computed = why_not
        self._basis.readings = deepcopy(self._computing.context.readings)
        self._basis.stamp = self._stored.stamp_of(self.result) if self.result else ""

    def _reuse(self) -> str | None:
        """Returns why no stored result was taken."""
        circumstances = self._circumstances
        basis = self._basis
        try:
            basis.recipe = recipe_of(self._task, basis, self._rows, circumstances.setting, circumstances.digest_key)
        except (NodeError, OSError):
            return "Its files couldn't be listed"
        basis.read_with = digest_of(self._computing.context.readings, circumstances.digest_key) or ""
        if circumstances.is_fresh:
            return "The run was told to reuse nothing"
        reasons = []
        for earlier in self._stored.of(self._node.name):
            reason = first_change(basis, earlier.basis) or self._obstacle(earlier) or self._take(earlier)
            if reason is None:
                return None
            reasons.append(reason)
        return reasons[0] if reasons else "It has no stored result"

    def _obstacle(self, earlier: Execution) -> str | None:
        """Returns what keeps a result with the same recipe from standing for today's."""
        report = earlier.report
        context = self._computing.context
        if not self._stored.is_intact(earlier):
            return "Its stored result is missing or was changed"
        # A file that is read as it has taught us to read it gives the same rows.
        if self._basis.read_with != earlier.basis.read_with and context.readings != earlier.basis.readings:
            return "Its earlier deliveries were read in another way"
        if report.messages_omitted or any(len(each.message) >= LONGEST_TEXT for each in report.messages):
            return "It has more messages than history keeps"
        # Without rows, a file has its last columns, and JSON its last fields.
        is_empty = any(not (each.rows or each.quarantined) for each in report.outputs.values())
        last = context.published or NodeReport()
        if is_empty and (report.sources, report.steady_fields) != (last.sources, last.steady_fields):
            return "It has no rows, and so the columns of its last run"
        # Whether a field may be absent depends on the last run.
        checks = zip(self._node.checks, report.checks, strict=False)
        if any(not (result.passed or result.failing_rows or is_evaluated_every_time(each)) for each, result in checks):
            return "One of its checks failed without failing rows"
        return None

    def _take(self, earlier: Execution) -> str | None:
        """Returns why the result couldn't be taken."""
        result = self._stored.take(self._node.name, earlier.result or "")
        if result is None:
            return "Its stored result is out of reach"
        computing = self._computing
        report = earlier.report
        report.started_at = computing.report.started_at
        report.reused = True
        report.why_computed = None
        computing.report = report
        computing.result = result
        for param, readings in earlier.basis.readings.items():
            computing.context.readings.setdefault(param, {}).update(readings)
        basis = self._basis
        basis.rows = {name: earlier.rows_of(name) for name in report.outputs}
        basis.fingerprints = earlier.basis.fingerprints
        basis.readings = earlier.basis.readings
        basis.stamp = earlier.basis.stamp
        self._repeat_its_messages()
        with computing.reporting():
            self._evaluate_checks(result)
        return None

    def _repeat_its_messages(self) -> None:
        report = self.report
        origins = {step.block.line: step.block.origin for step in self._task.steps}
        for line, pairs in groupby(zip(report.message_lines, report.messages, strict=True), lambda pair: pair[0]):
            self._log(origins.get(line, "delivery"), [(message.level, message.message) for _, message in pairs])
        failed_tests = [test for test in report.tests if not test.passed]
        for test in failed_tests:
            self._log(f"test:{test.name}", [(test.level, test.summary)])
        report.warnings = len(failed_tests) + sum(message.level == "warning" for message in report.messages)

    def _evaluate_checks(self, result: str) -> None:
        """Takes the stored verdicts, apart from those that go by the time or by earlier runs. Raises NodeError."""
        computing = self._computing
        checks = self._node.checks
        verdicts = dict(enumerate(self.report.checks, 1))
        settled = [number for number, check in enumerate(checks, 1) if not is_evaluated_every_time(check)]
        if len(settled) < len(checks):
            for name, output in self.report.outputs.items():
                computing.inputs[name] = StoredTable(result, name)
                if output.provenance:
                    computing.provenance[name] = output.provenance
            scope = SessionScope(computing.inputs, is_small=computing.context.is_small)
            with self._stored.engine.session(scope) as session:
                runner = computing.check_runner(session)
                for table, own in by_table(checks, self._node.checkable[0], settled).items():
                    runner.judge(table, own)
            verdicts |= runner.results
            self.report.checked |= runner.checked
        computing.report_checks(verdicts)
