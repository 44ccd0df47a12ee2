"""Holds a run's kept tables, and all that is made from them, unpublished until every gate has had its say."""

from functools import partial
from typing import TYPE_CHECKING

from querylane_tui.core.delivery.log import Snapshot
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.store.records import Execution, NodeReport

if TYPE_CHECKING:
    from querylane_tui.core.run.kept.execution import KeptExecution


class StagedTables:
    def __init__(self, context: RunContext) -> None:
        self.tables: list[str] = []
        self._context = context
        self._before: Snapshot | None = None
        self._below: set[str] = set()
        self._held: dict[str, Execution] = {}

    def add(self, name: str, execution: "KeptExecution") -> None:
        """Enters a table's new version in the delivery log, which nothing may save until `end`."""
        from querylane_tui.core.run.kept.committing import commit

        job = self._context.plan.job
        self._before = self._before or self._context.log.snapshot()
        commit(self._context, job.nodes[name], execution)
        self.tables.append(name)
        self._below |= {name, *job.descendants([name])}

    def holds_back(self, name: str, execution: Execution) -> bool:
        """Takes an execution that is to be published with the tables, or not at all."""
        if name not in self._below or execution.report.status != "success":
            return False
        self._context.recorder.announce(name, execution)
        self._held[name] = execution
        return True

    def end(self, why_not: str | None) -> None:
        """Publishes the tables in one transaction, unless there is a reason not to."""
        if self._before is None:
            return
        from querylane_tui.core.run.kept.ledger import describe

        log = self._context.log
        recorder = self._context.recorder
        before, tables, held = self._before, self.tables, self._held
        self._before, self.tables, self._held, self._below = None, [], {}, set()
        if why_not:
            log.return_to(before)
            for name, execution in held.items():
                if name in tables:
                    leave_as_it_was(execution.report, why_not)
                else:
                    execution.report.skip("Its rows aren't published, since the kept table above it stays as it was.")
        log.save(partial(recorder.record_in, executions=held))
        for name in () if why_not else tables:
            try:
                describe(log, name)
            except OSError as error:
                recorder.log(name, "delivery", [("warning", f"Its ledger couldn't be written: {error.strerror}.")])


def leave_as_it_was(report: NodeReport, why: str) -> None:
    report.kept = None
    report.skip(f"Its table stays as it was, since {why}.")
