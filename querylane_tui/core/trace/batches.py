"""A run may give a kept table several batches in turn. Its stored inputs have them all together."""

from querylane_tui.core.project.arguments import resolve_arguments
from querylane_tui.core.sql.aggregates import why_not_row_by_row
from querylane_tui.core.trace.walk import Spot, Walk


def took_several_batches(walk: Walk, table: Spot) -> bool:
    if not (table.node.keep and table.execution):
        return False
    facts = walk.store.progress(walk.environment.name, table.job.name).deliveries()
    kept = facts.tables.get(table.node.name)
    version = kept.version(table.execution.run) if kept else None
    taken = [id for id in version.taken if id not in facts.batches or facts.batches[id].rows] if version else []
    return len(taken) > len(table.job.sources_taken_by(table.node.name))


def mixes_rows(walk: Walk, table: Spot) -> bool:
    """Whether a query between the batches and the table makes a row of several, so that their division matters."""
    job = table.job
    for name in (table.node.name, *job.batch_feeders([table.node.name])):
        node = job.nodes[name]
        macros = resolve_arguments(node, walk.environment).macros
        if any(why_not_row_by_row(block, macros) for block in node.script.blocks if block.role == "output"):
            return True
    return False


def doubt_about_its_batches(table: Spot) -> str:
    return f"run {table.key[-1]} gave {table.node.name} several batches in turn, which a trace can't tell apart"
