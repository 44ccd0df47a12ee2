"""Compares the rows that reach a node with those that reached it before, leaving out what differs on every run."""

from querylane_tui.core.engines.base import Session
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.incremental.fingerprints import steady_columns


def steady_columns_at(context: RunContext, name: str, session: Session, table: str) -> list[str]:
    """Returns the table's columns that neither the node nor one above it fills from the clock or by chance."""
    job = context.plan.job
    macros = list(context.plan.environment.project.macros.by_name.values())
    rows = session.rows(table, None)
    steady = list(rows.values())
    for node in (job.nodes[each] for each in (name, *job.feeders([name]))):
        for block in node.script.blocks:
            if block.role == "output":
                unchanging = steady_columns(rows, block, macros)
                steady = [column for column in steady if column in unchanging]
    return steady
