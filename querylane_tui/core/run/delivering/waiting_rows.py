"""Ends a run's work on quarantined rows: those that have been overtaken stop waiting, and the rest get a small file."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from msgspec.structs import replace

from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.engines.base import Session, StoredTable
from querylane_tui.core.local.names import position_of
from querylane_tui.core.project.keys import declared_keys
from querylane_tui.core.run.execution.comparing import steady_columns_at
from querylane_tui.core.run.execution.context import PassedRows, RunContext
from querylane_tui.core.run.execution.unchanged_rows import is_below_its_source, removed_by
from querylane_tui.core.run.incremental.fingerprints import is_a_sure_key
from querylane_tui.store.deliveries import QUARANTINE_MARK, Batch, Quarantined, age_of

_Overtaker = tuple[StoredTable, Sequence[str] | None]
"""Rows, and the key by which they overtake waiting ones. Without a key, they do so copy for copy."""


def tidy_waiting_rows(context: RunContext) -> None:
    """Call it once the run's batches are committed. Raises NodeError or Cancelled."""
    facts = context.log.facts
    waiting = [rows for rows in facts.quarantined.values() if rows.node in context.plan.job.nodes]
    corrections = [batch for batch in facts.batches.values() if batch.corrects and context.log.is_committed(batch)]
    untidied = [rows for rows in waiting if QUARANTINE_MARK not in rows.result]
    overtakers = {}
    for rows in waiting:
        own = [batch for batch in corrections if batch.corrects[0].batch in rows.loaded_in]
        if _is_of_a_corrected_batch(context, rows, own):
            del facts.quarantined[rows.id]
        else:
            later = list(_later_rows(context, rows, own))
            overtakers[rows.id] = [
                *(each for passed in later for each in _by_key(rows, passed, _keys_of(context, rows.node))),
                *_corrected_rows(context, rows, own),
                *_later_forms(context, rows, untidied),
            ]
            _doubt_their_order(context, rows)
            _doubt_outdated_rows(context, rows.id, later, overtakers[rows.id])
    waiting = [facts.quarantined[id] for id in overtakers]
    # A correction ends the wait of its file's old rows, and those that still fail wait in their place.
    uncorrected = [rows for rows in waiting if all(key for _, key in overtakers[rows.id])]
    for rows in waiting:
        overtakers[rows.id] += _waiting_already(context, rows, uncorrected)
    overtaken = _overtaken(context, [rows for rows in waiting if overtakers[rows.id]], overtakers)
    # An execution shows its rows from one file.
    for _, each in groupby(sorted(waiting, key=_execution_of), _execution_of):
        together = list(each)
        if any(rows.id in overtaken or QUARANTINE_MARK not in rows.result for rows in together):
            _store_anew(context, together, overtakers)


def _execution_of(rows: Quarantined) -> tuple[int, str, str]:
    return rows.run, rows.execution, rows.result


def _is_of_a_corrected_batch(context: RunContext, rows: Quarantined, corrections: Sequence[Batch]) -> bool:
    """Whether every file of the rows' batch has been corrected. Its rows that still fail wait anew."""
    if not corrections or len(rows.loaded_in) > 1 or any(is_below_its_source(rows, each) for each in corrections):
        return False
    corrected = {file.form for batch in corrections for file in batch.corrects}
    return context.log.progress.count_files(corrections[0].source, rows.loaded_in[0]) <= len(corrected)


def _later_rows(context: RunContext, rows: Quarantined, corrections: Sequence[Batch]) -> Iterator[PassedRows]:
    log = context.log
    origins = [log.facts.batches[id] for id in rows.origins if id in log.facts.batches]
    turn = max((batch.turn for batch in origins), default=rows.run)
    if any(batch.kind == "requeued" for batch in origins):
        turn -= 1  # they are older than what their run has read
    last_day = max((batch.dates[1] for batch in origins if batch.dates), default=None)
    first_day = min((batch.dates[0] for batch in origins if batch.dates), default=None)
    # The correction of their own file has the unchanged rows too, which are no later ones.
    own = {batch.id for batch in corrections if is_below_its_source(rows, batch)}

    def is_later(batch: Batch) -> bool:
        if batch.kind == "requeued":
            return batch.first_turn > age_of(rows)
        is_of_a_later_day = batch.turn == turn and last_day and batch.dates and batch.dates[0] > last_day
        is_new = batch.kind in ("read", "edited") and batch.id not in own
        is_late = first_day and batch.dates and batch.dates[1] < first_day
        return bool(batch.turn > turn or is_of_a_later_day) and is_new and not is_late and log.is_committed(batch)

    return (passed for passed in context.passed if all(map(is_later, passed.batches)))


def _by_key(rows: Quarantined, passed: PassedRows, keys: Iterable[Sequence[str]]) -> Sequence[_Overtaker]:
    """Returns the passed rows with the first of these keys that they have, if they are of the same output."""
    if passed.node != rows.node or rows.output not in passed.outputs or not passed.outputs[rows.output].rows:
        return []
    columns = [column.name for column in passed.outputs[rows.output].columns]
    present = (key for key in keys if all(position_of(name, columns) is not None for name in key))
    return [(StoredTable(passed.result, rows.output), key) for key in present][:1]


def _later_forms(context: RunContext, rows: Quarantined, others: Sequence[Quarantined]) -> Iterator[_Overtaker]:
    """A lookback reads a waiting row again once it is edited or gains a column. If it still fails, it waits once."""
    for other in others:
        is_alike = (other.node, other.table) == (rows.node, rows.table)
        if not (is_alike and age_of(other) > age_of(rows) and set(other.destinations) >= set(rows.destinations)):
            continue
        keys = list(declared_keys(context.log.job, rows.node))
        for window in context.log.source(rows.node).windows.values():
            if is_a_sure_key(window.identity, keys):
                yield StoredTable(other.result, other.table), list(dict.fromkeys([window.column, *window.identity]))


def _waiting_already(context: RunContext, rows: Quarantined, others: Sequence[Quarantined]) -> Iterator[_Overtaker]:
    """Rows that are read again for one destination may still wait for it, and for others, since they were first read."""
    origins = [context.log.facts.batches.get(id) for id in rows.origins]
    if QUARANTINE_MARK in rows.result or not all(batch and batch.kind == "reread" for batch in origins):
        return
    for other in others:
        is_alike = (other.node, other.table) == (rows.node, rows.table) and other.run < rows.run
        if (
            is_alike
            and set(other.destinations) >= set(rows.destinations)
            and not any(_later_forms(context, other, [rows]))
        ):
            yield StoredTable(other.result, other.table), None


def _doubt_their_order(context: RunContext, rows: Quarantined) -> None:
    """Where a row with their key has passed in their own write, nothing says which is the later.

    An upsert then asks, and so does any destination whose write was of several days' files.
    """
    log = context.log
    dates = [log.facts.batches[id].dates for id in rows.origins if id in log.facts.batches]
    has_several_days = len({day for each in dates for day in each or ()}) > 1
    asking = [log.destination(each).id for each in log.writers if each.minds_the_order or has_several_days]
    if QUARANTINE_MARK in rows.result or not asking:
        return
    beside = [passed for passed in context.passed if {batch.id for batch in passed.batches} == set(rows.origins)]
    rivals = [each for passed in beside for each in _by_key(rows, passed, _keys_of(context, rows.node))]
    if rivals and _overtaken(context, [rows], {rows.id: rivals}):
        log.facts.quarantined[rows.id] = replace(rows, doubted_by=(*rows.doubted_by, *asking))


def _doubt_outdated_rows(
    context: RunContext, id: str, later: Sequence[PassedRows], overtakers: Sequence[_Overtaker]
) -> None:
    """Without a declared key, a later row with their id may be their correction or another event. A requeue then asks."""
    log = context.log
    rows = log.facts.quarantined[id]
    if set(rows.doubted_by) >= set(rows.destinations) or any(declared_keys(log.job, rows.node)):
        return
    windows = [
        each for source in {rows.node, *log.job.feeders([rows.node])} for each in log.source(source).windows.values()
    ]
    ids = [each.identity for each in windows if each.identity and each.column not in each.identity]
    rivals = [each for passed in later for each in _by_key(rows, passed, ids)]
    if not rivals:
        return
    with context.side_session() as (session, _):
        _, waiting = _still_waiting(context, session, rows, overtakers)
        _, without_a_rival = _still_waiting(context, session, rows, [*overtakers, *rivals])
    if without_a_rival < waiting:
        log.facts.quarantined[id] = replace(rows, doubted_by=(*rows.doubted_by, *rows.destinations))


def _keys_of(context: RunContext, node: str) -> Iterator[Sequence[str]]:
    yield from declared_keys(context.log.job, node)
    # Without a key, a row with the same id and the same watermark value is still the same row.
    for window in context.log.source(node).windows.values():
        if is_a_sure_key(window.identity, ()):
            yield [window.column, *window.identity]


def _corrected_rows(context: RunContext, rows: Quarantined, corrections: Sequence[Batch]) -> Iterator[_Overtaker]:
    """A row of a corrected file waits once, however often it has been quarantined. `corrections` are of its files."""
    is_just_quarantined = QUARANTINE_MARK not in rows.result
    for batch in (context.log.facts.batches.get(id) for id in rows.origins if is_just_quarantined):
        # What a correction has left as it was doesn't wait again, once it has been requeued or forgotten.
        if batch and batch.source == rows.node and batch.old_form and rows.output in batch.old_form.tables:
            yield StoredTable(batch.old_form.result, rows.output), None
    for batch in corrections:
        if rows.run >= batch.run or not (batch.run == context.log.run or _was_cut_short(context, batch.run)):
            continue
        waiting = batch.waiting_rows
        if is_below_its_source(rows, batch) and (removed := removed_by(context, batch, rows)):
            yield removed, None
        elif waiting and batch.source == rows.node and rows.output in waiting.tables:
            yield StoredTable(waiting.result, waiting.tables[rows.output]), None


def _was_cut_short(context: RunContext, run: int) -> bool:
    found = context.store.history.run(run, with_successes=False)
    return found is not None and found.status in ("interrupted", "cancelled")


def _overtaken(
    context: RunContext, waiting: Sequence[Quarantined], overtakers: dict[str, list[_Overtaker]]
) -> set[str]:
    if not waiting:
        return set()
    with context.side_session() as (session, _):
        return {
            rows.id for rows in waiting if _still_waiting(context, session, rows, overtakers[rows.id])[1] < rows.rows
        }


def _still_waiting(
    context: RunContext, session: Session, rows: Quarantined, overtakers: Sequence[_Overtaker]
) -> tuple[str, int]:
    comparer = Comparer(session, context.plan.job.nodes[rows.node].script.dialect)
    table, count = comparer.bind(StoredTable(rows.result, rows.table)), rows.rows
    for stored, key in overtakers:
        later = comparer.bind(stored)
        shared = comparer.shared_columns(table, later)
        if key is None:
            steady = steady_columns_at(context, rows.node, session, table)
            table, count = comparer.stage(comparer.without(table, later, [name for name in shared if name in steady]))
        elif all(position_of(name, shared) is not None for name in key):
            deciding = (each.newest for each in context.log.writers if each.key == tuple(key) and each.newest)
            newest = next((name for name in deciding if position_of(name, shared) is not None), None)
            keyed, _ = comparer.stage(
                _overtaking_keys(comparer, session.source(table), session.source(later), key, newest)
            )
            table, count = comparer.stage(comparer.lacking(table, keyed, key))
    return table, count


def _overtaking_keys(comparer: Comparer, waiting: str, later: str, key: Sequence[str], newest: str | None) -> str:
    """Returns a query of the later rows' keys. With `newest`, a row that came later may be the older one."""
    listed = ", ".join(map(comparer.quote, key))
    # Rows without a key have nothing in common.
    has_a_key = " AND ".join(f"{comparer.quote(name)} IS NOT NULL" for name in key)
    if newest is None:
        return f"SELECT {listed} FROM {later} AS k WHERE {has_a_key}"
    both = " UNION ALL ".join(
        f"SELECT {listed}, {comparer.quote(newest)} AS querylane_age, {waits} AS querylane_waits FROM {rows} AS r"
        for rows, waits in ((waiting, "true"), (later, "false"))
    )
    of_waiting, of_later = (f"max(CASE WHEN {side} querylane_waits THEN querylane_age END)" for side in ("", "NOT"))
    return (
        f"SELECT {listed} FROM ({both}) AS k WHERE {has_a_key} GROUP BY {listed}"
        f" HAVING NOT min(querylane_waits) AND ({of_waiting} IS NULL OR {of_later} >= {of_waiting})"
    )


def _store_anew(context: RunContext, together: Sequence[Quarantined], overtakers: dict[str, list[_Overtaker]]) -> None:
    first = together[0]
    counts = {}
    with context.side_session(first.node, QUARANTINE_MARK) as (session, result):
        comparer = Comparer(session, context.plan.job.nodes[first.node].script.dialect)
        # Requeued rows take their columns from the node's outputs.
        for output in first.outputs:
            session.store(
                output, f"{comparer.everything(comparer.bind(StoredTable(first.result, output)))} WHERE false"
            )
        for rows in together:
            table, counts[rows.id] = _still_waiting(context, session, rows, overtakers[rows.id])
            session.store(rows.table, comparer.everything(table))
    quarantined = context.log.facts.quarantined
    for rows in together:
        quarantined[rows.id] = replace(rows, result=result, rows=counts[rows.id])
        if not counts[rows.id]:
            del quarantined[rows.id]
