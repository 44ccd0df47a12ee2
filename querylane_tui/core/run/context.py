"""What the parts of one run share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial

from querylane_tui.core.books.keeper import Keeper
from querylane_tui.core.books.tickets import Consent
from querylane_tui.core.engines.base import Engine, Table
from querylane_tui.core.gates.judging import published_table, referred_table
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.execution import NodeExecution, Past
from querylane_tui.core.run.exports import Exports
from querylane_tui.core.run.intake import Loaded
from querylane_tui.core.run.plan import RunRequest
from querylane_tui.core.run.preparation import Task
from querylane_tui.core.run.recorder import Recorder
from querylane_tui.core.run.restoring import Restoration
from querylane_tui.store.records import Execution
from querylane_tui.store.state import Store


@dataclass(frozen=True, repr=False)
class RunPlan:
    job: Job
    environment: Environment
    tasks: Mapping[str, Task]
    published: Mapping[str, Execution]
    """Of the nodes outside the run."""
    exports: Exports
    only_checked: Collection[str]
    """The exports that are in the run for their gates, and write nothing."""
    request: RunRequest

    @property
    def consent(self) -> Consent:
        request = self.request
        is_a_firing = request.trigger == "schedule"
        names_its_date = request.date is not None and not is_a_firing
        return Consent(request.again, request.accept, request.reset, is_a_firing, names_its_date)


@dataclass(frozen=True, repr=False)
class RunContext:
    plan: RunPlan
    engine: Engine
    store: Store
    recorder: Recorder
    keeper: Keeper

    def new_execution(
        self,
        task: Task,
        results: Mapping[str, Execution],
        *,
        loaded: Loaded | None = None,
        restoration: Restoration | None = None,
    ) -> NodeExecution:
        """`results` has those of the nodes that it reads."""
        node, engine = task.node, self.engine
        key = (self.plan.environment.name, self.plan.job.name)
        sources = node.inputs | {referred_table(to): source for to, source in node.referred.items()}
        sources = {name: source for name, source in sources.items() if source.node in results}
        inputs = {name: Table(results[parent].result or "", output) for name, (parent, output) in sources.items()}
        last = self.store.history.published(*key, node.name) if node.script.kind == "source" or node.checks else None
        if last and last.result and last.result.endswith(engine.suffix):
            inputs |= {published_table(output): Table(last.result, output) for output in last.report.outputs}
        outputs = {name: results[parent].report.outputs.get(output) for name, (parent, output) in sources.items()}
        past = Past(
            published=last.report if last else None,
            accept_changes=self.plan.request.accept,
            redact=self.recorder.redact,
            provenance={name: output.provenance for name, output in outputs.items() if output and output.provenance},
            loaded=loaded or Loaded(),
            restoration=restoration,
        )
        result = self.store.new_result(*key, self.recorder.run, node.name) + engine.suffix
        return NodeExecution(task, inputs, result, engine, partial(self.recorder.log, node.name), past)
