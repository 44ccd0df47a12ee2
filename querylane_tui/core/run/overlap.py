"""Takes the rows that were loaded before out of an output that has read behind its watermark."""

from collections.abc import Sequence
from dataclasses import dataclass

from querylane_tui.core.engines.base import Rows, Session
from querylane_tui.core.run.fingerprints import fingerprint
from querylane_tui.core.sql.dialect import Dialect
from querylane_tui.store.records import Output


@dataclass(frozen=True)
class Marking:
    """How a row is remembered: its watermark value, a key of that and its identity, and a fingerprint of it all."""

    column: str
    identity: Sequence[str]
    steady: Sequence[str]

    def select(self, rows: Rows) -> str:
        key = fingerprint(rows, list(dict.fromkeys([self.column, *self.identity])))
        value = rows.values()[self.column].sql
        return f"{value} AS seen_value, {key} AS seen_key, {fingerprint(rows, self.steady)} AS seen_row"


@dataclass
class Sifted:
    new: Output | None = None
    """None if every row is."""
    repeated: int = 0
    edited: Output | None = None
    unsure: Output | None = None
    """Those of the edited rows that may as well be new."""
    remembered: str = ""
    """A source of what was seen before and still holds."""


def edited_table(output: str) -> str:
    return f"#edited:{output}"


def unsure_table(output: str) -> str:
    return f"{output}_unsure"


def sift(session: Session, output: str, seen: Rows, marking: Marking, dialect: Dialect) -> Sifted:
    """A row is repeated if its fingerprint was seen, edited if one that was seen under its key is gone, else new."""
    rows = session.rows(output, None)
    columns = ", ".join(map(dialect.identifier, rows.values()))
    read = rows.stage(f"SELECT {columns}, {rows.position} AS seen_position, {marking.select(rows)} FROM {rows.source}")
    tally = rows.stage(
        f"""SELECT seen_key, seen_row, sum(was) AS was, sum(is_now) AS is_now,
            sum(greatest(sum(was) - sum(is_now), 0)) OVER (PARTITION BY seen_key) AS gone,
            sum(greatest(sum(is_now) - sum(was), 0)) OVER (PARTITION BY seen_key) AS come
        FROM (
            SELECT seen_key, seen_row, 1 AS was, 0 AS is_now FROM {seen.source}
            UNION ALL
            SELECT seen_key, seen_row, 0, 1 FROM {read} WHERE seen_key IN (SELECT seen_key FROM {seen.source})
        ) AS both_nights GROUP BY seen_key, seen_row"""
    )
    # Without an identity, an edit looks the same as one row deleted and another added.
    is_unsure = "t.come > t.gone" if marking.identity else "true"
    surplus = "greatest(is_now - was, 0)"
    [(repeated, edited, unsure)] = rows.ask(
        f"SELECT sum(least(was, is_now)), sum(if(gone > 0, {surplus}, 0)),"
        f" sum(if(gone > 0 AND {is_unsure}, {surplus}, 0)) FROM {tally} AS t"
    )
    replaced = f"SELECT seen_row FROM {tally} WHERE is_now = 0 AND come > 0"
    sifted = Sifted(repeated=int(repeated or 0), remembered=seen.source)
    if not repeated and not edited:
        return sifted
    judged = f"""(
        SELECT r.*, t.was AS seen_was, t.gone AS seen_gone, t.gone > 0 AND {is_unsure} AS seen_unsure,
            row_number() OVER (PARTITION BY r.seen_row ORDER BY r.seen_position) AS seen_copy
        FROM {read} AS r LEFT JOIN {tally} AS t ON r.seen_key = t.seen_key AND r.seen_row = t.seen_row
    ) AS judged WHERE seen_copy > coalesce(seen_was, 0)"""

    def store(name: str, condition: str) -> Output:
        return session.store(name, f"SELECT {columns} FROM {judged} AND {condition} ORDER BY seen_position")

    if edited:
        sifted.edited = store(edited_table(output), "seen_gone > 0")
        sifted.remembered = f"(SELECT * FROM {seen.source} WHERE seen_row NOT IN ({replaced})) AS remembered"
    if unsure:
        sifted.unsure = store(unsure_table(output), "seen_unsure")
    sifted.new = store(output, "coalesce(seen_gone, 0) = 0")
    return sifted
