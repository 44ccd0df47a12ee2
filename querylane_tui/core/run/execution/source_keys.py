"""Finds all the keys that a batch's source has, for a destination with `deletes`."""

from collections.abc import Mapping

from querylane_tui.core.delivery.model import Write, Writer
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.project.job import node_of
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.incremental.all_keys import ALL_KEYS
from querylane_tui.store.records import Execution


def source_keys(
    context: RunContext, writer: Writer, write: Write, today: Mapping[str, Execution]
) -> StoredTable | None:
    """Only this run's own batches have keys. An earlier one's may have come back since, and these cover its deletes."""
    batch = write.latest
    if not writer.closes_keys or batch.run != context.log.run or batch.kind not in ("read", "edited"):
        return None
    node = context.plan.job.nodes[node_of(batch.source)]
    if batch.source == node.name:
        return StoredTable(batch.result, ALL_KEYS)
    if batch.id == context.log.source(batch.source).last and node.name in today:
        return StoredTable.of(today[node.name], node.kept_output)
    return None
