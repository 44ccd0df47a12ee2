"""What the parts of one run share."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from querylane_tui.core.books.bookkeeper import Bookkeeper
from querylane_tui.core.engines.base import Engine, StoredTable
from querylane_tui.core.gates.check_runner import published_table, referred_table
from querylane_tui.core.run.execution import NodeContext, NodeExecution
from querylane_tui.core.run.incremental.read import PriorProgress
from querylane_tui.core.run.plan import RunPlan
from querylane_tui.core.run.preparation import Task
from querylane_tui.core.run.recorder import Recorder
from querylane_tui.core.run.restoring import Restoration
from querylane_tui.store.records import Execution
from querylane_tui.store.state import Store


@dataclass(frozen=True, repr=False)
class RunContext:
    plan: RunPlan
    engine: Engine
    store: Store
    recorder: Recorder
    bookkeeper: Bookkeeper

    def new_execution(
        self,
        task: Task,
        results: Mapping[str, Execution],
        *,
        loaded: PriorProgress | None = None,
        restoration: Restoration | None = None,
    ) -> NodeExecution:
        """Sets up one node's execution. `results` has the executions of the nodes that it reads."""
        node = task.node
        environment = self.plan.environment.name
        job = self.plan.job
        suffix = job.engine_type.suffix

        inputs = {}
        provenance = {}
        referred = {referred_table(to): source for to, source in node.referred.items()}
        for name, (parent, output) in (node.inputs | referred).items():
            if parent not in results:
                continue
            inputs[name] = StoredTable(results[parent].result or "", output)
            stored = results[parent].report.outputs.get(output)
            if stored and stored.provenance:
                provenance[name] = stored.provenance

        # Only a source or a check compares with the last run, and looking that up costs a query.
        last = None
        if node.is_source or node.checks:
            last = self.store.history.published(environment, job.name, node.name)
        if last and last.result and last.result.endswith(suffix):
            inputs |= {published_table(output): StoredTable(last.result, output) for output in last.report.outputs}

        node_context = NodeContext(
            published=last.report if last else None,
            accept_changes=self.plan.request.accept,
            redact=self.recorder.redact,
            provenance=provenance,
            loaded=loaded or PriorProgress(),
            restoration=restoration,
        )
        result = self.store.new_result(environment, job.name, self.recorder.run, node.name) + suffix
        return NodeExecution(task, inputs, result, self.engine, partial(self.recorder.log, node.name), node_context)
