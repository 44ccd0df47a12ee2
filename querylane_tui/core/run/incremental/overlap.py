"""Takes the rows that were loaded before out of an output that has read behind its watermark."""

from collections.abc import Sequence

from msgspec import Struct

from querylane_tui.core.engines.base import Session
from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.run.incremental.fingerprints import fingerprint
from querylane_tui.core.sql.dialect import Dialect
from querylane_tui.store.records import Output

SEEN_COLUMNS = "seen_value, seen_key, seen_row, seen_aside"


class RowIdentity(Struct, frozen=True):
    """How a row is remembered: by its watermark value, a key of that value and its identity, and a fingerprint of the
    whole row.
    """

    column: str
    identity: Sequence[str]
    steady: Sequence[str]
    is_sure: bool
    """Whether the identity is known to be a key."""

    def select(self, rows: Rows, *, is_aside: bool = False) -> str:
        """Returns the select list that remembers a row.

        `is_aside` marks quarantined rows, whose corrections are new to every export.
        """
        key = fingerprint(rows, list(dict.fromkeys([self.column, *self.identity])))
        value = rows.values()[self.column].sql
        row = fingerprint(rows, self.steady)
        return f"{value} AS seen_value, {key} AS seen_key, {row} AS seen_row, {str(is_aside).lower()} AS seen_aside"


class Deduplicated(Struct):
    """An output's rows, sorted into new, repeated and edited ones."""

    new: Output | None = None
    """The new rows, or None if every row is new."""
    repeated: int = 0
    edited: Output | None = None
    unsure: Output | None = None
    """The edited rows that could just as well be new."""
    remembered: str = ""
    """A FROM source of the fingerprints that were seen before and still hold."""
    read_again: str = ""
    """A query of the fingerprints that were seen, and have come again."""


def edited_table(output: str) -> str:
    return f"#edited:{output}"


def loaded_table(output: str) -> str:
    return f"#loaded:{output}"


def unsure_table(output: str) -> str:
    return f"{output}_unsure"


def deduplicate(session: Session, output: str, seen: Rows, row_identity: RowIdentity, dialect: Dialect) -> Deduplicated:
    """Sorts an output's rows.

    A row is repeated if its fingerprint was seen. It is edited if a fingerprint that was seen under its key is gone.
    Otherwise it is new.
    """
    rows = session.rows(output, None)
    columns = ", ".join(map(dialect.identifier, rows.values()))
    numbered = f"(SELECT {columns}, {rows.position} AS seen_position FROM {rows.source}) AS {dialect.identifier('#')}"
    read = rows.stage(
        f"SELECT seen_position, {row_identity.select(rows)} FROM {numbered} WHERE {_may_have_been_seen(rows, seen, row_identity)}"
    )
    tally = rows.stage(
        f"""SELECT seen_key, seen_row, sum(was) AS was, sum(is_now) AS is_now,
            sum(greatest(sum(was_loaded) - sum(is_now), 0)) OVER (PARTITION BY seen_key) AS gone,
            sum(greatest(sum(is_now) - sum(was), 0)) OVER (PARTITION BY seen_key) AS come
        FROM (
            SELECT seen_key, seen_row, 1 AS was, if(seen_aside, 0, 1) AS was_loaded, 0 AS is_now FROM {seen.source}
            UNION ALL
            SELECT seen_key, seen_row, 0, 0, 1 FROM {read}
        ) AS both_nights GROUP BY seen_key, seen_row"""
    )
    # Without a key, an edit looks the same as one row deleted and another added.
    is_unsure = "t.come > t.gone" if row_identity.is_sure else "true"
    surplus = "greatest(is_now - was, 0)"
    [(repeated, edited, unsure)] = rows.ask(
        f"SELECT sum(least(was, is_now)), sum(if(gone > 0, {surplus}, 0)),"
        f" sum(if(gone > 0 AND {is_unsure}, {surplus}, 0)) FROM {tally} AS t"
    )
    replaced = f"SELECT seen_row FROM {tally} WHERE is_now = 0 AND come > 0"
    deduplicated = Deduplicated(repeated=int(repeated or 0), remembered=seen.source)
    deduplicated.read_again = f"SELECT seen_row FROM {tally} WHERE is_now > 0"
    if not repeated and not edited:
        return deduplicated
    judged = f"""(
        SELECT r.seen_position AS place, t.gone > 0 AS is_edited, {is_unsure} AS is_unsure,
            row_number() OVER (PARTITION BY r.seen_row ORDER BY r.seen_position) <= t.was AS is_repeated
        FROM {read} AS r JOIN {tally} AS t ON r.seen_key = t.seen_key AND r.seen_row = t.seen_row
    ) AS judged"""

    def store(name: str, test: str, which: str) -> Output:
        chosen = f"seen_position {test} (SELECT place FROM {judged} WHERE {which})"
        return session.store(name, f"SELECT {columns} FROM {numbered} WHERE {chosen} ORDER BY seen_position")

    if edited:
        deduplicated.edited = store(edited_table(output), "IN", "is_edited AND NOT is_repeated")
        deduplicated.remembered = f"(SELECT * FROM {seen.source} WHERE seen_row NOT IN ({replaced})) AS remembered"
    if unsure:
        deduplicated.unsure = store(unsure_table(output), "IN", "is_edited AND NOT is_repeated AND is_unsure")
    deduplicated.new = store(output, "NOT IN", "is_edited OR is_repeated")
    return deduplicated


def drop_loaded(session: Session, output: str, is_loaded: str, dialect: Dialect) -> Deduplicated:
    """Drops the rows that meet a condition, where that is all that is known of which were loaded."""
    rows = session.rows(output, None)
    select = f"SELECT {', '.join(map(dialect.identifier, rows.values()))} FROM {rows.source} WHERE"
    repeated = session.stage(loaded_table(output), f"{select} {is_loaded}")
    return Deduplicated(new=session.store(output, f"{select} NOT {is_loaded} {rows.order}"), repeated=repeated)


def set_aside_up_to(
    session: Session, output: str, row_identity: RowIdentity, bound: str, dialect: Dialect
) -> Deduplicated:
    """Sets aside the rows at or before the watermark.

    Where no fingerprints are remembered, those have probably been loaded.
    """
    rows = session.rows(output, None)
    is_behind = f"coalesce({rows.values()[row_identity.column].sql} <= {bound}, false)"
    if rows.count([is_behind]) == [0]:
        return Deduplicated()
    select = f"SELECT {', '.join(map(dialect.identifier, rows.values()))} FROM {rows.source} WHERE"
    return Deduplicated(
        edited=session.store(edited_table(output), f"{select} {is_behind} {rows.order}"),
        unsure=session.store(unsure_table(output), f"{select} {is_behind} {rows.order}"),
        new=session.store(output, f"{select} NOT {is_behind} {rows.order}"),
    )


def _may_have_been_seen(rows: Rows, seen: Rows, row_identity: RowIdentity) -> str:
    """Returns the condition that a row isn't beyond the last value that was seen.

    It spares most of a night's rows their fingerprint.
    """
    value = rows.values()[row_identity.column]
    if value.family != seen.values()["seen_value"].family:
        return "true"
    return f"{value.sql} IS NULL OR {value.sql} <= (SELECT max(seen_value) FROM {seen.source})"
