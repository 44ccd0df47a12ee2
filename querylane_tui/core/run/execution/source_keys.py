"""Finds the keys that are still there, though its rows lack them, for a destination with `deletes`."""

from collections.abc import Mapping

from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.delivery.model import Write, Writer
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.local.names import position_of
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.job import node_of
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.incremental.all_keys import ALL_KEYS
from querylane_tui.store.deliveries import Batch
from querylane_tui.store.records import Execution


def source_keys(
    context: RunContext, writer: Writer, write: Write, today: Mapping[str, Execution]
) -> StoredTable | None:
    """A source's last batch has keys, which cover an earlier one's deletes. Only a history needs those on their day."""
    batch = write.latest
    if not writer.closes_keys or batch.kind not in ("read", "edited"):
        return None
    node = context.plan.job.nodes[node_of(batch.source)]
    is_the_last = batch.id == context.log.source(batch.source).last
    if batch.source != node.name:
        return StoredTable.of(today[node.name], node.kept_output) if is_the_last and node.name in today else None
    if batch.run == context.log.run:
        return StoredTable(batch.result, ALL_KEYS)
    return _stored_keys(context, batch) if is_the_last or writer.has_history else None


def _stored_keys(context: RunContext, batch: Batch) -> StoredTable | None:
    """Returns None for a batch that was read before any destination had `deletes`."""
    keys = StoredTable(batch.result, ALL_KEYS)
    try:
        with context.side_session() as (session, _):
            session.bind(ALL_KEYS, keys)
            session.columns(ALL_KEYS)
    except NodeError:
        return None
    return keys


def quarantined_keys(context: RunContext, writer: Writer, results: Mapping[str, Execution]) -> StoredTable | None:
    """A whole input lacks its quarantined rows, but their keys aren't gone. Raises NodeError or Cancelled."""
    job = context.plan.job
    above = {name for name in job.partial_feeders([writer.node]) if not job.nodes[name].keep}
    tables = [
        StoredTable.of(results[name], rejected)
        for name in sorted({writer.node, *above} & results.keys())
        for rejected, output in results[name].report.outputs.items()
        if output.quarantined
        and output.rows
        and all(position_of(each, [c.name for c in output.columns]) is not None for each in writer.key)
    ]
    if not (tables and writer.closes_keys and writer.key):
        return None
    with context.side_session(writer.node) as (session, result):
        comparer = Comparer(session, job.nodes[writer.node].script.dialect)
        listed = ", ".join(map(comparer.quote, writer.key))
        selects = (f"SELECT {listed} FROM {session.source(comparer.bind(table))} AS k" for table in tables)
        session.store(ALL_KEYS, " UNION ALL ".join(selects))
    return StoredTable(result, ALL_KEYS)
