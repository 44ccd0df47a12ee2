"""Finds the keys that a corrected file no longer has. An upsert would keep their rows, since it removes nothing."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.delivery.model import Withdrawn, Write, Writer
from querylane_tui.core.engines.base import Session, StoredTable
from querylane_tui.core.local.names import position_of
from querylane_tui.core.project.job import Job
from querylane_tui.store.deliveries import Quarantined

_KEYS_SHOWN = 3


class WithdrawnRows(NamedTuple):
    name: str
    """Their name in the session."""
    keys: Withdrawn


def may_withdraw(writer: Writer, write: Write | None) -> bool:
    keeps_other_keys = writer.replaces == "rows" and not writer.closes_keys
    return keeps_other_keys and write is not None and any(batch.withdraws for batch in write.settles)


def set_aside(job: Job, write: Write, quarantined: Sequence[Quarantined]) -> Iterator[StoredTable]:
    """Yields the rows that checks have taken out of the write. The file still has their keys."""
    for batch in write.settles:
        rejected = job.nodes[batch.source].rejected if batch.source in job.nodes else {}
        yield from (StoredTable(batch.result, table) for name, table in batch.tables.items() if name in rejected)
    yield from (StoredTable(rows.result, rows.table) for rows in quarantined)


def withdrawn_rows(
    session: Session, comparer: Comparer, key: Sequence[str], old: str, new: Sequence[str]
) -> WithdrawnRows | None:
    """Returns the rows of `old` whose key none of the `new` tables has. Raises NodeError or Cancelled."""

    def has_the_key(table: str) -> bool:
        return all(position_of(name, session.columns(table)) is not None for name in key)

    if not (key and has_the_key(old) and has_the_key(new[0])):
        return None
    count = 0
    for table in filter(has_the_key, new):
        old, count = comparer.stage(comparer.lacking(old, table, key))
    if not count:
        return None
    listed = ", ".join(map(comparer.quote, key))
    values = ", ".join(f"CAST({comparer.quote(name)} AS STRING)" for name in key)
    first = session.rows(old, None).ask(
        f"SELECT concat_ws('/', {values}) FROM {session.source(old)} AS k ORDER BY {listed} LIMIT {_KEYS_SHOWN}"
    )
    return WithdrawnRows(old, Withdrawn(count, tuple(text for (text,) in first)))
