"""Returns a job's kept tables to earlier versions, as a change of its delivery log."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from querylane_tui.core.delivery.days import has_day, union, with_days, without_days
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import node_of
from querylane_tui.store.deliveries import (
    Batch,
    Calendar,
    Days,
    Deliveries,
    Delivery,
    Destination,
    KeptTable,
    KeptVersion,
    delivery_key,
    rows_in,
)

VERSIONS_KEPT = 8
"""The version in force, and seven before it."""


@dataclass
class TableMove:
    """What a rollback does to one table."""

    node: str
    to_run: int
    """The version that it returns to, or 0 for no table."""
    undone: Sequence[KeptVersion]
    redone: Sequence[KeptVersion]
    """The versions that an earlier rollback undid, and that this one brings back."""
    pending_rows: int = 0
    forgotten_rows: int = 0
    days: Days = field(default_factory=list)
    """The run dates whose rows were no batch, and so come back only if those days are run again."""
    delivered: dict[str, int] = field(default_factory=dict)
    """For each export, how many of the undone rows it has had."""


def with_version(table: KeptTable, version: KeptVersion) -> KeptTable:
    """Returns the table with this version in force, and without those that are too old to return to."""
    table = replace(table, versions=(*table.versions, version), current=version.run)
    # An undone version stays for as long as the one that it branched from does.
    roots = {table.line_to(version.run)[-VERSIONS_KEPT:][0].parent}
    staying = []
    for each in table.versions:
        if each.parent in roots:
            roots.add(each.run)
            staying.append(each)
    return replace(table, versions=tuple(staying))


def roll_back(log: DeliveryLog, run: int, *, forgets: bool) -> list[TableMove]:
    """Returns each table to what it was after this run, without saving that. Raises BadRequest."""
    facts = log.facts
    moves = [_move_of(name, table, run) for name, table in facts.tables.items()]
    moves = [move for move in moves if move.undone or move.redone]
    for move in moves:
        _take_back_new_rows(facts, move)
    for move in moves:
        table = facts.tables[move.node]
        undone_run = table.undone_run or (table.current if move.undone else 0)
        facts.tables[move.node] = replace(
            table, current=move.to_run, undone_run=0 if undone_run == move.to_run else undone_run
        )
        for destination in facts.of_node(move.node):
            _reopen_batches(log, move, destination, forgets=forgets)
            _reopen_days(log, move, destination, run)
    return moves


def _move_of(name: str, table: KeptTable, run: int) -> TableMove:
    target = max((version.run for version in table.versions if version.run <= run), default=0)
    oldest = table.versions[0]
    if not target and oldest.parent:
        raise BadRequest(f"The oldest version of {name} that is still kept is that of run {oldest.run}.")
    now = table.line_to(table.current)
    then = table.line_to(target)
    undone = [version for version in now if version not in then]
    return TableMove(name, target, undone, redone=[version for version in then if version not in now])


def _batches(facts: Deliveries, ids: Sequence[Sequence[str]]) -> list[Batch]:
    return [facts.batches[id] for each in ids for id in each if id in facts.batches]


def _take_back_new_rows(facts: Deliveries, move: TableMove) -> None:
    """The undone rows are pending for no reader any more, and those of a version that comes back are again."""
    undone = _batches(facts, [version.passed_on for version in move.undone])
    origins = {origin for batch in undone for origin in batch.origins}
    for batch in undone:
        for reader in (facts.destinations[id] for id in batch.destinations if id in facts.destinations):
            if reader.begun and batch.id in reader.begun.batches:
                facts.deliveries[delivery_key(reader.id, batch.id)] = Delivery(has_landed=True)
            if batch.rows and facts.has_landed(reader.id, batch.id) and not reader.is_kept_table:
                move.delivered[reader.node] = move.delivered.get(reader.node, 0) + batch.size
    for id, batch in facts.batches.items():
        was_made_from_the_same = batch.rollback and not origins.isdisjoint(batch.origins)
        if node_of(batch.source) == move.node and (batch in undone or was_made_from_the_same):
            facts.batches[id] = replace(batch, rollback="undone")
    redone = _batches(facts, [version.passed_on for version in move.redone])
    for batch in redone:
        others = [each for each in earlier_forms(facts, batch.source, batch.origins) if each not in redone]
        # A reader that has had another form of these rows in between mustn't get them a second time.
        readers = [id for id in batch.destinations if facts.delivery(id, batch.id) or not _has_any(facts, id, others)]
        facts.batches[batch.id] = replace(batch, rollback="", destinations=tuple(readers))
        facts.batches |= {each.id: replace(each, rollback="redone") for each in others}
    target = facts.tables[move.node].version(move.to_run)
    # The later days come again in their order, so an upsert needn't ask about them.
    latest = target.calendar.latest if target else None
    for reader in list(facts.destinations.values()):
        if set(map(node_of, reader.sources)) == {move.node} and not reader.is_kept_table and reader.calendar.latest:
            facts.destinations[reader.id] = replace(reader, calendar=replace(reader.calendar, latest=latest))
    for name, source in facts.sources.items():
        if node_of(name) == move.node and name != move.node:
            facts.sources[name] = replace(source, last=target.passed_on[-1] if target and target.passed_on else None)


def earlier_forms(facts: Deliveries, source: str, origins: Sequence[str]) -> list[Batch]:
    """Returns the batches that a kept table made from these origins, and that a rollback has taken back."""
    undone = (batch for batch in facts.batches.values() if batch.rollback and batch.source == source)
    return [batch for batch in undone if not set(origins).isdisjoint(batch.origins)]


def _has_any(facts: Deliveries, reader: str, batches: Sequence[Batch]) -> bool:
    destination = facts.destinations.get(reader)
    is_an_export = destination is not None and not destination.is_kept_table
    return is_an_export and any(facts.has_landed(reader, batch.id) for batch in batches)


def _reopen_batches(log: DeliveryLog, move: TableMove, destination: Destination, *, forgets: bool) -> None:
    facts = log.facts
    line = facts.tables[move.node].line_to(move.to_run)
    in_the_table = _batches(facts, [version.taken for version in line])
    undone = [
        batch for batch in _batches(facts, [version.taken for version in move.undone]) if batch not in in_the_table
    ]
    for batch in undone:
        facts.deliveries.pop(delivery_key(destination.id, batch.id), None)
    for batch in in_the_table:
        facts.deliveries[delivery_key(destination.id, batch.id)] = Delivery(has_landed=True)
    # The table that a rebuild took the place of has the rows that were read again for it.
    log.skip(
        destination, [batch for batch in undone if batch.kind == "reread" and batch.has_everything], has_had_them=True
    )
    # Another table's undone rows aren't pending, and come anew when that table goes forward.
    pending = [batch for batch in undone if facts.is_pending(destination.id, batch)]
    if forgets:
        log.skip(destination, pending)
        move.forgotten_rows = rows_in(pending)
    else:
        move.pending_rows = rows_in(pending)
    back = {file.name for batch in _batches(facts, [version.taken for version in move.redone]) for file in batch.files}
    skipped = facts.destinations[destination.id].skipped_files
    log.update(destination, skipped_files={name: each for name, each in skipped.items() if name not in back})
    # The batches' quarantined rows come through again with them, or are given up with them.
    ids = {batch.id for batch in undone}
    for rows in list(facts.quarantined.values()):
        comes_with_them = forgets or not rows.is_outside_the_batch
        if comes_with_them and destination.id in rows.destinations and ids.issuperset(rows.origins):
            log.release(rows, destination.id)


def _reopen_days(log: DeliveryLog, move: TableMove, destination: Destination, run: int) -> None:
    version = log.facts.tables[move.node].version(move.to_run)
    calendar = Calendar()
    if version:
        # A day that changed no row has made no version, and stays loaded if it was run before the rollback's point.
        later = log.store.history.dates_run_after(log.job.name, log.environment.name, run)
        now = destination.calendar
        staying = without_days(now.days, with_days([], [*later, *(each.date for each in move.undone)]))
        written = {day: each for day, each in now.written.items() if has_day(staying, day)}
        calendar = version.calendar
        calendar = replace(calendar, days=union(calendar.days, staying), written=written | calendar.written)
    if not destination.sources:
        move.days = without_days(destination.calendar.days, calendar.days)
    log.update(destination, calendar=calendar, recorded_through=-1)
