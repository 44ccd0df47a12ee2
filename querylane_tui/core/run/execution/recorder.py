"""The one way out of a run: through redaction, to history, the JSON log and the listener."""

import sqlite3
from collections.abc import Mapping, Sequence

from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.events import Listener, NodeFinished, RunFinished
from querylane_tui.core.run.execution.shortening import shorten
from querylane_tui.store.database import ExtraWrite
from querylane_tui.store.records import Execution, Run, RunStatus
from querylane_tui.store.state import Store


class Recorder:
    def __init__(
        self, store: Store, environment: Environment, job: str, run: int, branch: str | None, listener: Listener
    ) -> None:
        self.run = run
        self.tell = listener
        self._history = store.history
        self._log = store.log
        self._unpublished: list[str] = []
        self.redact = environment.redactor
        self._context = {
            "run": run,
            "project": environment.project.name,
            "branch": branch,
            "environment": environment.name,
            "job": job,
        }

    def log(self, node: str, origin: str, batch: Sequence[tuple[str, str]]) -> None:
        """Writes messages to the JSON log.

        The node's thread calls it and waits for the disk, so messages never pile up in memory.
        """
        if batch:
            entries = ({"level": level, "message": self.redact(text), "origin": origin} for level, text in batch)
            self._log.write(self._context | {"node": node}, entries)

    def record(self, node: str, execution: Execution, *, publishes: bool = True) -> None:
        self._make_presentable(execution)
        self._history.record(node, execution, publishes=publishes)
        self.tell(NodeFinished(node, execution.report))

    def announce(self, node: str, execution: Execution) -> None:
        """Tells of an execution that `record_in` is to store later."""
        self._make_presentable(execution)
        self.tell(NodeFinished(node, execution.report))

    def record_in(self, db: sqlite3.Connection, executions: Mapping[str, Execution]) -> None:
        for node, execution in executions.items():
            self._history.record_in(db, node, execution)

    def _make_presentable(self, execution: Execution) -> None:
        self.redact.report(execution.report)
        shorten(execution.report)

    def record_unpublished(self, name: str, execution: Execution) -> str:
        """Records an execution for its evidence, without publishing it. Returns the name that it can be shown by."""
        self._unpublished.append(name)
        copies = self._unpublished.count(name)
        if copies > 1:
            name = f"{name}-{copies}"
        self._make_presentable(execution)
        self._history.record(name, execution, publishes=False)
        return name

    def finish(self, status: RunStatus, error: str | None = None, also: ExtraWrite = lambda db: None) -> Run:
        self._history.finish(self.run, status, error and self.redact(error), also)
        run = self._history.run(self.run)
        assert run
        self.tell(RunFinished(run))
        return run
