"""Makes batches of what a run has read, and enters them in the delivery log."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from querylane_tui.core.delivery.choices import spelled
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.model import Write
from querylane_tui.core.delivery.variables import as_stored
from querylane_tui.core.project.days import time_of_reading
from querylane_tui.core.project.job import node_of
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.store.deliveries import Batch, BatchKind, Destination, Quarantined, Read


class NewBatches(NamedTuple):
    """What an incremental node has read. Without batches, it only notes files that have nothing to load."""

    read: Read
    batches: Sequence[Batch] = ()
    todays: str | None = None
    """The id of the batch that has just the rows of the node's result, if one has."""
    quarantined: Sequence[Quarantined] = ()


def new_batch(context: RunContext, **fields: Any) -> Batch:
    """By default, it is of this run and its date."""
    run = context.recorder.run
    environment = context.plan.environment
    defaults: dict[str, Any] = {
        "id": context.log.new_id(),
        "run": run,
        "turn": run,
        "date": environment.run_date,
        "variables": as_stored(environment),
        "read_at": time_of_reading(context.plan.job, fields.get("date", environment.run_date)),
    }
    return Batch(**(defaults | fields))


def rows_of(execution: NodeExecution) -> dict[str, Any]:
    """Returns the fields of a batch that has an execution's rows."""
    unsure = execution.incremental.unsure.values()
    outputs = {name: output for name, output in execution.report.outputs.items() if name not in unsure}
    return {
        "result": execution.result,
        "outputs": list(outputs),
        "tables": {name: name for name, output in outputs.items() if output.rows},
        "rows": sum(output.rows for output in outputs.values()),
        "rejected": sum(output.rows for output in outputs.values() if output.quarantined),
    }


def takers_of(log: DeliveryLog, source: str) -> list[Destination]:
    """Returns the destinations of a source's batches. One that has left the job still gathers them."""
    return [each for each in log.facts.destinations.values() if source in each.sources]


def addressed_to(log: DeliveryLog, source: str, kind: BatchKind) -> tuple[str, ...]:
    """Returns the ids of the destinations that are to get such a batch."""
    takers = takers_of(log, source)
    if kind == "edited":
        takers = [each for each in takers if each.kind == "upsert"]
    if kind == "copy":
        takers = [
            log.destination(each) for each in log.writers if source in each.sources and not each.would_double_rows
        ]
    return tuple(each.id for each in takers)


def enter(context: RunContext, new: NewBatches) -> None:
    """The batches are tentative until a destination takes one."""
    log = context.log
    if not new.batches:
        log.advance(new.read)
        return
    log.add(new.batches, new.read)
    if new.todays:
        context.todays[new.read.node] = new.todays
    for rows in new.quarantined:
        log.hold(rows, rows.destinations)


def todays_batches(context: RunContext, sources: Collection[str]) -> list[Batch]:
    """Returns the batches that the run's own results of these sources are, or none unless each is one."""
    if not all(source in context.todays for source in sources):
        return []
    return [context.log.facts.batches[context.todays[source]] for source in sources]


def is_todays(context: RunContext, sources: Collection[str], write: Write) -> bool:
    """Whether the run's own nodes have made just the write's rows."""
    return not write.without and set(write.ids) == {batch.id for batch in todays_batches(context, sources)}


def absent_takers(log: DeliveryLog, node: str) -> list[str]:
    """Returns warnings of the exports that are gone from the job, while the node's rows pile up for them."""
    absent = {}
    for destination in log.facts.destinations.values():
        if destination.node not in log.job.nodes and node in map(node_of, destination.sources):
            absent[destination.node] = "kept table" if destination.is_kept_table else "export"
    return [
        f"The {what} {taker} isn't in the job, so these rows are kept for it."
        f" If it is gone for good, {spelled(log.commands.state('forget', taker))}."
        for taker, what in sorted(absent.items())
    ]
