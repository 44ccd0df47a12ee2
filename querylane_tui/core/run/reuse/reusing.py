"""Gives the nodes of one run their stored results, and names the rows of those that are computed."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial

from querylane_tui.core.engines.base import Engine
from querylane_tui.core.gates.messages import Log
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.run.request import RunRequest
from querylane_tui.core.run.reuse.execution import ReusingExecution
from querylane_tui.core.run.reuse.identity import name_its_rows
from querylane_tui.core.run.reuse.stored import StoredResults
from querylane_tui.store.records import Basis, Execution
from querylane_tui.store.state import Store


class Reuse:
    """Implements `Circumstances`."""

    def __init__(
        self,
        job: Job,
        environment: Environment,
        request: RunRequest,
        store: Store,
        engine: Engine,
        new_result: Callable[[str], str],
    ) -> None:
        self.stored = StoredResults(store, environment.name, job, engine, new_result)
        self.digest_key = store.digest_key
        self.is_fresh = request.fresh
        self._job = job
        self._engine = engine
        self._root = str(environment.project.root)
        self._computes_every_node = request.fresh and not (request.select or request.stale_only)

    @cached_property
    def setting(self) -> tuple[str, str, str]:
        return self._root, *self._engine.zone_and_calendar()

    @property
    def zone(self) -> str:
        return self.setting[1]

    def execution(
        self, computing: NodeExecution, task: Task, basis: Basis, results: Mapping[str, Execution], log: Log
    ) -> ReusingExecution:
        read = task.node.read_tables.items()
        rows = {name: results[source.node].rows_of(source.output) for name, source in read if source.node in results}
        return ReusingExecution(computing, task, basis, rows, self, log)

    def name_its_rows(self, node: str, execution: Execution) -> None:
        """Lets the nodes below be reused, and stay valid, if a computed node has the rows that it had. It blocks."""
        if execution.report.status != "success" or execution.report.reused or execution.result is None:
            return
        has_readers = bool(self._job.children[node]) and not self._computes_every_node
        if has_readers or node in self.stored.read_by_other_jobs:
            reach = partial(self.stored.take, node)
            name_its_rows(self._job, node, execution, self.stored.of(node), self._engine, reach)
