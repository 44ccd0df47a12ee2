"""How far a watermark has come, in a form that a ledger can hold, and that tells the loaded rows by their values."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from querylane_tui.core.engines.base import Session
from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.project.arguments import value_of
from querylane_tui.core.run.incremental.fingerprints import fingerprint
from querylane_tui.core.run.incremental.watermark_values import is_ahead
from querylane_tui.store.deliveries import Reach, Watermark

_MOST_VALUES_LISTED = 500


def reach_with(mark: Watermark, session: Session, seen: str, tomorrow: datetime) -> Reach:
    """`seen` is the table of the fingerprints, which has every loaded row beyond the watermark."""
    rows = session.rows(seen, None)
    future = _values_after(rows, mark)
    if len(future) <= _MOST_VALUES_LISTED:
        return Reach(mark, future)
    is_plausible = f"NOT (seen_aside OR {is_ahead(mark.column, rows.values()['seen_value'], tomorrow)})"
    found = session.greatest(seen, "seen_value", value_of(mark), is_plausible)
    greatest = Watermark(mark.column, *found) if found else None
    return Reach(mark, _values_after(rows, greatest or mark), greatest)


def with_recent_keys(reach: Reach, since: Watermark, session: Session, table: str, key: Sequence[str]) -> Reach:
    """Notes which rows the reach has after `since`. `table` has their keys, which begin with the watermark's value."""
    reach = replace(reach, recent_since=since)
    rows = session.rows(table, None)
    values = [rows.values()[name].sql for name in key]
    digest = digest_of_recent_keys(session, rows, key[0], values, reach)
    return replace(reach, recent=digest, recent_rows=session.rows("#recent", None).total())


def digest_of_recent_keys(session: Session, rows: Rows, column: str, key: Sequence[str], reach: Reach) -> str:
    """`key` is the SQL of a row's key."""
    is_recent = f"NOT {is_covered(rows, column, Reach(reach.recent_since or reach.watermark))}"
    listed = ", ".join(f"{value} AS k{number}" for number, value in enumerate(key))
    session.stage(
        "#recent", f"SELECT {listed} FROM {rows.source} WHERE {is_recent} AND {is_covered(rows, column, reach)}"
    )
    return session.rows("#recent", None).digest()


def is_covered(rows: Rows, column: str, reach: Reach | None) -> str:
    """Returns the condition that a row is among those which the reach stands for."""
    if reach is None:
        return "false"
    bound = rows.dialect.literal(value_of(reach.greatest or reach.watermark))
    condition = f"{rows.values()[column].sql} <= {bound}"
    if reach.future:
        condition += f" OR {_short_digest(rows, column)} IN ({', '.join(map(rows.dialect.literal, reach.future))})"
    return f"coalesce({condition}, false)"


def _values_after(seen: Rows, mark: Watermark) -> tuple[str, ...]:
    found = seen.ask(
        f"SELECT DISTINCT {_short_digest(seen, 'seen_value')} FROM {seen.source}"
        f" WHERE seen_value > {seen.dialect.literal(value_of(mark))} ORDER BY 1 LIMIT {_MOST_VALUES_LISTED + 1}"
    )
    return tuple(digest for (digest,) in found)


def _short_digest(rows: Rows, column: str) -> str:
    return f"substr({fingerprint(rows, [column])}, 1, 12)"
