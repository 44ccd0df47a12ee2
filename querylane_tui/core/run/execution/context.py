"""What the parts of one run share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.readings import readings_of
from querylane_tui.core.engines.base import SMALL_BELOW_ROWS, Engine, Session, SessionScope, StoredTable
from querylane_tui.core.gates.check_runner import published_table
from querylane_tui.core.problems import Cancelled, NodeError, TransientError
from querylane_tui.core.project.days import start_if_past
from querylane_tui.core.project.job import Job, Node, Source
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.execution.node import NodeContext, NodeExecution
from querylane_tui.core.run.execution.recorder import Recorder
from querylane_tui.core.run.execution.restoring import Restoration
from querylane_tui.core.run.incremental.progress import PriorProgress
from querylane_tui.core.run.planning.plan import RunPlan
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.store.deliveries import Batch, Quarantined
from querylane_tui.store.history import History
from querylane_tui.store.records import Execution, Output
from querylane_tui.store.state import Store


class PassedRows(NamedTuple):
    """The rows of some batches that have come through a node's quarantining checks."""

    node: str
    result: str
    outputs: Mapping[str, Output]
    batches: Sequence[Batch]


@dataclass(frozen=True, repr=False)
class RunContext:
    plan: RunPlan
    engine: Engine
    store: Store
    recorder: Recorder
    log: DeliveryLog
    obstacles: dict[str, NodeError] = field(default_factory=dict)
    """Why an export or a kept table can't go on, as far as that was known before any node started."""
    notes: dict[str, list[str]] = field(default_factory=dict)
    warnings: dict[str, list[str]] = field(default_factory=dict)
    """What to add to each node's report."""
    todays: dict[str, str] = field(default_factory=dict)
    """For each source, the id of the batch that its result in this run is."""
    withheld: list[Quarantined] = field(default_factory=list)
    """What the run's own nodes below the sources have quarantined."""
    passed: list[PassedRows] = field(default_factory=list)

    @property
    def writers(self) -> list[Writer]:
        """Those that the run may write."""
        return [
            each
            for each in self.log.writers
            if each.node in self.plan.tasks and each.node not in self.plan.only_checked
        ]

    @property
    def results_folder(self) -> Path:
        return self.store.results_of(self.plan.environment.name, self.plan.job.name)

    @contextmanager
    def side_session(self, node: str | None = None, mark: str = "") -> Iterator[tuple[Session, str]]:
        """Opens a session for work on stored rows. With a node's name, it can store tables in a new result."""
        result = self.new_result(node, mark) if node else None
        with self.engine.session(SessionScope({}, result)) as session:
            yield session, result or ""

    def read_without_gates(
        self, task: Task, results: Mapping[str, Execution], files: Mapping[str, SourceFiles], loaded: PriorProgress
    ) -> NodeExecution:
        """Computes a node's outputs from these files, for its gates to judge later. Raises NodeError or Cancelled."""
        plain = replace(
            task,
            node=replace(task.node, checks=[], keep=None),
            arguments=replace(task.arguments, resources={**task.arguments.resources, **files}),
            steps=[step for step in task.steps if step.block.role == "output"],
        )
        execution = self.new_execution(plain, results, loaded=loaded)
        execution.evaluate()
        report = execution.report
        if report.status == "cancelled":
            raise Cancelled
        if report.status != "success":
            raise (TransientError if report.may_pass else NodeError)(report.error or " ".join(report.notes))
        return execution

    def new_execution(
        self,
        task: Task,
        results: Mapping[str, Execution],
        *,
        loaded: PriorProgress | None = None,
        restoration: Restoration | None = None,
        tables: Mapping[Source, StoredTable] | None = None,
    ) -> NodeExecution:
        """Sets up one node's execution.

        `results` has the executions of the nodes that it reads, and `tables` takes the place of some of their outputs.
        """
        node = task.node
        inputs, node_context = self.inputs_and_context(node, results, tables or {})
        node_context = replace(
            node_context,
            is_a_batch=bool(node.rejected and self.plan.job.sources_taken_by(node.name)),
            joins_its_table=self.builds_on_its_table(node.name),
            loaded=loaded or PriorProgress(),
            readings=readings_of(self.log, node.name) if node.is_source else {},
            restoration=restoration,
        )
        log = partial(self.recorder.log, node.name)
        return NodeExecution(task, inputs, self.new_result(node.name), self.engine, log, node_context)

    def inputs_and_context(
        self, node: Node, results: Mapping[str, Execution], tables: Mapping[Source, StoredTable]
    ) -> tuple[dict[str, StoredTable], NodeContext]:
        job = self.plan.job
        environment = self.plan.environment
        # Only some nodes compare with the last run, and looking that up costs a query.
        last = None
        if node.is_source or node.checks or node.keep or node.script.program:
            last = self.store.history.published(environment.name, job.name, node.name)
        read = {name: results[name] for name in node.read_nodes if name in results}
        read |= {name: self.plan.foreign[name] for name in node.foreign_parents if name in self.plan.foreign}
        inputs, context = inputs_and_context(job, node, environment, read, last, self.store.history)
        for name, source in node.read_tables.items():
            if name in inputs and source in tables:
                inputs[name] = tables[source]
        return inputs, replace(context, accept_changes=self.plan.request.accept, redact=self.recorder.redact)

    def new_result(self, node: str, mark: str = "") -> str:
        job = self.plan.job
        name = self.store.new_result(self.plan.environment.name, job.name, self.recorder.run, node)
        return name + mark + job.engine_type.suffix

    def builds_on_its_table(self, node: str) -> bool:
        table = self.log.facts.tables.get(node)
        return bool(table and table.current) and node not in self.log.flags.reset


def inputs_and_context(
    job: Job,
    node: Node,
    environment: Environment,
    results: Mapping[str, Execution],
    last: Execution | None,
    history: History,
) -> tuple[dict[str, StoredTable], NodeContext]:
    """`results` has the executions of the nodes that it reads, and `last` its own published one."""
    inputs = {}
    provenance = {}
    sizes = []
    for name, source in node.read_tables.items():
        if source.node not in results:
            continue
        inputs[name] = StoredTable.of(results[source.node], source.output)
        stored = results[source.node].report.outputs.get(source.output)
        sizes.append(stored.rows if stored else SMALL_BELOW_ROWS)
        if stored and stored.provenance:
            provenance[name] = stored.provenance
    if last and last.result and last.result.endswith(job.engine_type.suffix):
        inputs |= {published_table(output): StoredTable.of(last, output) for output in last.report.outputs}
    return inputs, NodeContext(
        is_small=bool(sizes) and sum(sizes) < SMALL_BELOW_ROWS and not node.keep,
        published=last.report if last else None,
        accept_changes=False,
        redact=str,
        provenance=provenance,
        as_of=start_if_past(job, environment.run_date),
        run_date=environment.run_date,
        past=partial(history.reports, environment.name, job.name, node.name),
    )
