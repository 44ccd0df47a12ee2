"""Drops from the delivery log what nothing needs, so that it doesn't grow with the years."""

from collections.abc import Collection

from msgspec.structs import replace

from querylane_tui.store.deliveries import Batch, Deliveries, Delivery, Destination, delivery_key

_REQUEUES_KEPT = 10


def without_batches(facts: Deliveries, ids: Collection[str]) -> Deliveries:
    """Returns a copy of the facts without these batches, and without the rows that were quarantined from them alone."""
    copy = facts.copy()
    for id in ids:
        del copy.batches[id]
    for key, rows in facts.quarantined.items():
        if ids and rows.origins and all(origin in ids for origin in rows.origins):
            del copy.quarantined[key]
    return copy


def tidy(facts: Deliveries) -> None:
    needed = {source.last for source in facts.sources.values()}
    for destination in facts.destinations.values():
        for batch in _needless_waiting(facts, destination):
            facts.deliveries[delivery_key(destination.id, batch.id)] = Delivery(has_landed=False)
        needed.update(batch.id for batch in facts.pending(destination.id))
        needed.update(*destination.files.values())
    # A rollback makes batches pending again.
    for table in facts.tables.values():
        for version in table.versions:
            needed.update(version.taken, version.passed_on)
    needed |= _recently_requeued(facts)
    needed |= _delivered_before_a_rollback(facts, needed)
    _note_forgotten_writes(facts, [batch for batch in facts.batches.values() if batch.id not in needed])
    facts.batches = {id: batch for id, batch in facts.batches.items() if id in needed}
    keys = {delivery_key(destination, id) for id, batch in facts.batches.items() for destination in batch.destinations}
    facts.deliveries = {key: delivery for key, delivery in facts.deliveries.items() if key in keys}
    waiting = {id for rows in facts.quarantined.values() for id in rows.loaded_in}
    for id, batch in facts.batches.items():
        # Only a table's own versions, and quarantined rows, are still compared with the rows that were replaced.
        is_settled = not any(facts.is_pending(destination, batch) for destination in batch.destinations)
        is_filed = any(id in ids for each in facts.destinations.values() for ids in each.files.values())
        if batch.old_form and is_settled and not (is_filed or facts.tables or batch.corrects[0].batch in waiting):
            facts.batches[id] = replace(batch, old_form=None, every_form=None, waiting_rows=None)


def _note_forgotten_writes(facts: Deliveries, dropped: Collection[Batch]) -> None:
    """A database that comes back from before these writes can't simply be given their batches again."""
    for destination in list(facts.destinations.values()):
        deliveries = (facts.delivery(destination.id, batch.id) for batch in dropped if batch.rows)
        last = max((delivery.write for delivery in deliveries if delivery), default=0)
        if last > destination.forgotten_write:
            facts.destinations[destination.id] = replace(destination, forgotten_write=last)


def _needless_waiting(facts: Deliveries, destination: Destination) -> list[Batch]:
    """Returns the pending batches of runs that read no row at all, which aren't worth keeping past their night."""
    being_written = destination.begun.batches if destination.begun else ()
    pending = [
        batch for batch in facts.pending(destination.id) if batch.kind == "read" and batch.id not in being_written
    ]
    empty = [batch for batch in pending if not (batch.rows or batch.emptied or batch.lost_rows or batch.corrects)]
    runs_with_rows = {batch.run for batch in pending if batch.rows}
    if len(destination.sources) == 1 or not runs_with_rows:
        return empty
    # Another source's rows need this one's empty batch beside them, or they would wait for a later one.
    latest = {batch.source: batch.id for batch in pending}
    return [batch for batch in empty if batch.run not in runs_with_rows and latest[batch.source] != batch.id]


def _recently_requeued(facts: Deliveries) -> set[str]:
    """No position in a ledger shows that requeued rows are missing, so a restored database can't have them read again."""
    requeued = [batch for batch in facts.batches.values() if batch.requeued]
    runs = sorted({batch.run for batch in requeued})[-_REQUEUES_KEPT:]
    return {batch.id for batch in requeued if batch.run in runs}


def _delivered_before_a_rollback(facts: Deliveries, needed: Collection[str | None]) -> set[str]:
    """Returns the undone batches that a reader has had, for as long as their table may make the same rows again."""
    undone = [batch for batch in facts.batches.values() if batch.rollback]
    delivered = [batch for batch in undone if any(facts.has_landed(each, batch.id) for each in batch.destinations)]
    may_return = {origin for rows in facts.quarantined.values() for origin in rows.origins}
    for batch in facts.batches.values():
        if batch.id in needed or (batch.rollback == "undone" and batch in delivered):
            may_return.update(batch.origins)
    return {batch.id for batch in delivered if not may_return.isdisjoint(batch.origins)}
