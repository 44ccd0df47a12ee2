"""Finds the rows that turn up in a database behind a watermark's lookback.

The keys of the loaded rows are kept for a longer stretch, and compared with those that the database has there.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.engines.base import Session
from querylane_tui.core.project.arguments import value_of
from querylane_tui.core.run.planning.watermark_use import WatermarkUse
from querylane_tui.core.sql.dialect import Dialect
from querylane_tui.store.deliveries import Watermark, Window


class LateRows(NamedTuple):
    """Names in the session."""

    new: str
    tied: str
    """The rows with a key that a loaded row has too, among which the late ones can't be told."""
    tied_rows: int
    """How many of those are late."""


def watched_table(param: str) -> str:
    return f"#watched:{param}"


class Watch:
    """Make it while the output has all the rows that its query gave. Its methods raise NodeError or Cancelled."""

    def __init__(
        self, session: Session, dialect: Dialect, output: str, key: Sequence[str], table: str, window: Window
    ) -> None:
        """`key` begins with the watermark's column, and `table` is the name of the loaded rows' keys."""
        self._session = session
        self._dialect = dialect
        self._comparer = Comparer(session, dialect)
        self._output = output
        self.key = list(key)
        self._table = table
        self._listed = ", ".join(map(dialect.identifier, key))
        self._has_a_past = bool(window.watched) and self._families(table) == self._families(output)
        self.since = window.watched_since if self._has_a_past else window.since
        """Where the stretch begins whose loaded rows are known."""
        self._looks_back = self._has_a_past and self.since != window.since
        read, _ = self._comparer.stage(self._keys_of(output))
        self._known = read
        if self._has_a_past:
            self._known, _ = self._comparer.stage(f"{self._keys_of(table)} UNION ALL {self._not_yet_known(read)}")

    def _not_yet_known(self, read: str) -> str:
        """Returns a query of the keys that the watch lacks. Only those up to its greatest value need comparing."""
        comparer = self._comparer
        value = self._dialect.identifier(self.key[0])
        source = self._session.source
        overlap, _ = comparer.stage(
            f"{self._keys_of(self._table)} WHERE {value} >= (SELECT min({value}) FROM {source(read)} AS r)"
        )
        is_beyond = f"coalesce({value} > (SELECT max({value}) FROM {source(self._table)} AS w), false)"
        others, _ = comparer.stage(f"{self._keys_of(read)} WHERE NOT {is_beyond}")
        return f"({comparer.without(others, overlap)}) UNION ALL {self._keys_of(read)} WHERE {is_beyond}"

    def late_rows(self, use: WatermarkUse, start: Any) -> LateRows | None:
        """`start` is the parameter's own start."""
        if not self._looks_back:
            return None
        session = self._session
        comparer = self._comparer
        since = value_of(self.since) if self.since else start
        session.stage_rows("#keys", use.behind(self._output, since, self.key))
        if not self._has_unknown_keys("#keys", since):
            return None
        # Only whole rows are typed as the output's are, so they decide.
        session.stage_rows("#behind", use.behind(self._output, since))
        unknown, count = self._unknown_keys("#behind", since)
        if not count:
            return None
        late, _ = comparer.stage(comparer.matching("#behind", unknown, self.key))
        new, new_rows = comparer.stage(comparer.lacking(late, self._known, self.key))
        tied, _ = comparer.stage(comparer.matching(late, self._known, self.key))
        self._known, _ = comparer.stage(f"{self._keys_of(self._known)} UNION ALL {self._keys_of(unknown)}")
        return LateRows(new, tied, count - new_rows)

    def remember(self, since: Watermark | None) -> None:
        """Stores the keys that the next run compares with."""
        is_watched = self._is_after(value_of(since)) if since else "true"
        self._session.store(self._table, f"{self._keys_of(self._known)} WHERE {is_watched}")

    def _has_unknown_keys(self, table: str, since: Any) -> bool:
        """It only counts each key, which takes a fraction of the time that pairing the rows does."""
        if self._families(table) != self._families(self._known):
            return self._unknown_keys(table, since)[1] > 0
        count = self._dialect.identifier("#count")
        sides = (
            f"SELECT {self._listed}, {sign} AS {count} FROM {self._session.source(each)} AS k"
            for each, sign in ((table, 1), (self._known, -1))
        )
        both = f"({' UNION ALL '.join(sides)}) AS both_sides WHERE {self._is_after(since)}"
        select = f"SELECT 1 AS found FROM {both} GROUP BY {self._listed} HAVING sum({count}) > 0 LIMIT 1"
        return self._comparer.stage(select)[1] > 0

    def _unknown_keys(self, table: str, since: Any) -> tuple[str, int]:
        comparer = self._comparer
        keys, _ = comparer.stage(f"{self._keys_of(table)} WHERE {self._is_after(since)}")
        return comparer.stage(comparer.without(keys, self._known))

    def _keys_of(self, table: str) -> str:
        return f"SELECT {self._listed} FROM {self._session.source(table)} AS k"

    def _is_after(self, value: Any) -> str:
        return f"{self._dialect.identifier(self.key[0])} > {self._dialect.literal(value)}"

    def _families(self, table: str) -> list[str | None]:
        values = self._session.rows(table, None).values()
        return [values[name].family if name in values else None for name in self.key]
