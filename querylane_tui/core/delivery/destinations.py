"""Finds each writer's record in the delivery log, also under an old name, or starts one."""

import secrets
from collections.abc import Callable, Collection, Sequence

from msgspec.structs import replace

from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.project.job import node_of
from querylane_tui.store.deliveries import UNKNOWN_ROWS, Deliveries, Destination, Gap, Written


def open_destinations(
    facts: Deliveries, writers: Sequence[Writer], has_progress: Callable[[str], bool]
) -> dict[str, str]:
    """Brings the records up to date with the job. Returns the id of each writer's, by the writer's name."""
    present = {writer.name for writer in writers}
    ids = {}
    for writer in writers:
        known = _known(facts, writer, present) or _new(facts, writer)
        gaps = known.gaps
        if writer.needs_every_batch:
            gained = [source for source in writer.sources if source not in known.sources and has_progress(source)]
            gaps = gaps | {node_of(source): Gap() for source in gained}
        destination = replace(
            known,
            name=writer.name,
            node=writer.node,
            kind=writer.kind,
            code=writer.code,
            sources=writer.sources,
            gaps=gaps,
        )
        if not writer.needs_every_batch:
            destination = _aimed_at(destination, writer.address)
        if destination != facts.destinations.get(known.id):
            facts.destinations[known.id] = destination
        ids[writer.name] = known.id
    for id, destination in list(facts.destinations.items()):
        if destination.name not in present and not (destination.has_rows or destination.begun or facts.pending(id)):
            del facts.destinations[id]
    return ids


def _known(facts: Deliveries, writer: Writer, present: Collection[str]) -> Destination | None:
    for destination in facts.destinations.values():
        if destination.name == writer.name:
            return destination
    if writer.is_kept_table:
        return None
    for destination in facts.destinations.values():
        is_alike = (destination.address, destination.kind, destination.code) == (
            writer.address,
            writer.kind,
            writer.code,
        )
        if is_alike and destination.name not in present:
            return destination
    return None


def _new(facts: Deliveries, writer: Writer) -> Destination:
    id = secrets.token_hex(8)
    destination = Destination(
        id=id,
        account=id,
        name=writer.name,
        node=writer.node,
        kind=writer.kind,
        address=writer.address,
        is_kept_table=writer.is_kept_table,
    )
    # A workbook is written whole, so a new sheet takes the batches that the others do.
    for sheet in facts.destinations.values():
        if writer.replaces == "all" and (sheet.kind, sheet.address) == (writer.kind, writer.address):
            for batch in facts.pending(sheet.id):
                facts.batches[batch.id] = replace(batch, destinations=(*batch.destinations, id))
            return replace(destination, files=sheet.files)
    return destination


def _aimed_at(destination: Destination, address: str) -> Destination:
    """A changed address may be the old place under another name, so what it has of a date is in doubt."""
    if address == destination.address:
        return destination
    written = {day: Written(each.attempt, UNKNOWN_ROWS) for day, each in destination.calendar.written.items()}
    return replace(destination, address=address, calendar=replace(destination.calendar, written=written))
