"""Names the rows that a question is about, so that the user can look for them at the destination."""

from collections.abc import Sequence

from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.local.names import position_of
from querylane_tui.core.problems import Cancelled, NodeError
from querylane_tui.core.project.job import node_of
from querylane_tui.core.project.keys import declared_keys
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.store.deliveries import Batch

_MOST_NAMED = 6


def keys_in_words(context: RunContext, batches: Sequence[Batch]) -> str:
    """Returns a sentence with the rows' keys. It is empty if they have no key of one column, or can't be read."""
    job = context.plan.job
    sources = {node_of(batch.source) for batch in batches}
    if len(sources) != 1 or (source := sources.pop()) not in job.nodes:
        return ""
    node = job.nodes[source]
    tables = [
        StoredTable(batch.result, table)
        for batch in batches
        for output, table in batch.tables.items()
        if output not in node.rejected
    ]
    key = next((key[0] for key in declared_keys(job, source) if len(key) == 1), "id")
    try:
        with context.side_session() as (session, _):
            comparer = Comparer(session, node.script.dialect)
            names = [comparer.bind(table) for table in tables]
            if not names or any(position_of(key, session.columns(name)) is None for name in names):
                return ""
            keys = " UNION ALL ".join(
                f"SELECT {comparer.quote(key)} AS k FROM {session.source(name)} AS t" for name in names
            )
            distinct, count = comparer.stage(f"SELECT DISTINCT k FROM ({keys}) AS u WHERE k IS NOT NULL")
            rows = session.rows(distinct, None)
            select = f"SELECT CAST(k AS STRING) AS shown FROM {session.source(distinct)} AS d ORDER BY k"
            first = [value for (value,) in rows.ask(f"{select} LIMIT {_MOST_NAMED}")]
            if count > _MOST_NAMED:
                [(last,)] = rows.ask(f"{select} DESC LIMIT 1")
                first[-2:] = ["…", last]
    except (NodeError, Cancelled):
        return ""
    return f" The rows to be written have {key} = {', '.join(value[:40] for value in first)}." if first else ""
