"""A quarantined row that comes again as it was, in a corrected file or fetched by its key, doesn't wait a second time.

This is for checks below a source. The source's own are in `corrected_files.py`, where its rows are at hand.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.delivery.model import Write, Writer
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.problems import NodeError
from querylane_tui.core.run.execution.comparing import steady_columns_at
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.replay import Replay, RowsMustWait
from querylane_tui.store.deliveries import Batch, Quarantined


def is_below_its_source(rows: Quarantined, correction: Batch) -> bool:
    return correction.old_form is not None and rows.node != correction.source


def removed_by(context: RunContext, correction: Batch, rows: Quarantined) -> StoredTable | None:
    """Returns the rows that the correction takes away from the node which quarantined these. Raises Cancelled."""
    assert correction.old_form
    old = _unchecked(context, correction, correction.old_form, rows)
    new = _unchecked(context, correction, correction, rows)
    if old is None or new is None:
        return old
    return _without(context, rows, old, new)[0]


def newly_quarantined(
    context: RunContext,
    writer: Writer,
    write: Write | None,
    quarantined: Sequence[Quarantined],
    unrecorded: Sequence[Quarantined] = (),
) -> tuple[Quarantined, ...]:
    """Leaves out the rows that wait already. `unrecorded` has those of this run's earlier writes. Raises Cancelled."""
    # A day's file is made anew, and a later day's gets only the rows that the file has gained.
    if write is None or writer.gathers_a_day:
        return tuple(quarantined)
    skipped = context.log.destination(writer).skipped_files
    unsent = {file.form for batch in write.settles for file in batch.files}
    corrections = [
        batch
        for batch in write.batches
        if batch.corrects and all(skipped.get(file.name, True) and file.form not in unsent for file in batch.corrects)
    ]
    waiting: list[Quarantined] = []
    if any(batch.kind == "edited" for batch in write.batches):
        id = context.log.destination(writer).id
        waiting = [*unrecorded, *(each for each in context.log.facts.quarantined.values() if id in each.destinations)]
    found = []
    for rows in quarantined:
        for other in waiting:
            if (other.node, other.output) == (rows.node, rows.output) and other.id != rows.id:
                rows = _rest(context, rows, StoredTable(other.result, other.table))
        for correction in (each for each in corrections if is_below_its_source(rows, each)):
            rows = _without_the_old_form(context, correction, rows)
        if rows.rows:
            found.append(rows)
    return tuple(found)


def _without_the_old_form(context: RunContext, correction: Batch, rows: Quarantined) -> Quarantined:
    assert correction.old_form
    old = _unchecked(context, correction, correction.old_form, rows)
    return _rest(context, rows, old) if old else rows


def _rest(context: RunContext, rows: Quarantined, others: StoredTable) -> Quarantined:
    rest, count = _without(context, rows, StoredTable(rows.result, rows.table), others)
    if count == rows.rows:
        return rows
    return replace(rows, id=f"{rows.id}n", result=rest.result, rows=count)


def _unchecked(context: RunContext, correction: Batch, form: Batch, rows: Quarantined) -> StoredTable | None:
    """Returns None if today's code can't read that form."""
    try:
        execution = Replay.of_a_day(context, correction.date, [form]).unchecked(rows.node)
    except (NodeError, RowsMustWait):
        return None
    return StoredTable(execution.result or "", rows.output)


def _without(
    context: RunContext, rows: Quarantined, table: StoredTable, others: StoredTable
) -> tuple[StoredTable, int]:
    """Stores the rest in a result that can stand for that of the quarantined rows."""
    with context.side_session(rows.node) as (session, result):
        comparer = Comparer(session, context.plan.job.nodes[rows.node].script.dialect)
        for output in rows.outputs:
            session.store(output, f"{comparer.everything(comparer.bind(StoredTable(rows.result, output)))} WHERE false")
        ours, theirs = comparer.bind(table), comparer.bind(others)
        steady = steady_columns_at(context, rows.node, session, ours)
        columns = [name for name in comparer.shared_columns(ours, theirs) if name in steady]
        count = session.store(rows.table, comparer.without(ours, theirs, columns)).rows
    return StoredTable(result, rows.table), count
