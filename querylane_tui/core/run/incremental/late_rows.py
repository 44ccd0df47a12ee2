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
        self._key = list(key)
        self._table = table
        self._listed = ", ".join(map(dialect.identifier, key))
        self._has_a_past = bool(window.watched) and self._families(table) == self._families(output)
        self.since = window.watched_since if self._has_a_past else window.since
        """Where the stretch begins whose loaded rows are known."""
        self._looks_back = self._has_a_past and self.since != window.since
        read, _ = self._comparer.stage(self._keys_of(output))
        self._known = read
        if self._has_a_past:
            self._known, _ = self._comparer.stage(
                f"{self._keys_of(table)} UNION ALL ({self._comparer.without(read, table)})"
            )

    def late_rows(self, use: WatermarkUse, start: Any) -> LateRows | None:
        """`start` is the parameter's own start."""
        if not self._looks_back:
            return None
        session = self._session
        comparer = self._comparer
        since = value_of(self.since) if self.since else start
        session.stage_rows("#keys", use.behind(self._output, since, self._key))
        if not self._unknown_keys("#keys", since)[1]:
            return None
        # Only whole rows are typed as the output's are, so they decide.
        session.stage_rows("#behind", use.behind(self._output, since))
        unknown, count = self._unknown_keys("#behind", since)
        if not count:
            return None
        late, _ = comparer.stage(comparer.matching("#behind", unknown, self._key))
        new, new_rows = comparer.stage(comparer.lacking(late, self._known, self._key))
        tied, _ = comparer.stage(comparer.matching(late, self._known, self._key))
        self._known, _ = comparer.stage(f"{self._keys_of(self._known)} UNION ALL {self._keys_of(unknown)}")
        return LateRows(new, tied, count - new_rows)

    def remember(self, since: Watermark | None) -> None:
        """Stores the keys that the next run compares with."""
        is_watched = self._is_after(value_of(since)) if since else "true"
        self._session.store(self._table, f"{self._keys_of(self._known)} WHERE {is_watched}")

    def _unknown_keys(self, table: str, since: Any) -> tuple[str, int]:
        comparer = self._comparer
        keys, _ = comparer.stage(f"{self._keys_of(table)} WHERE {self._is_after(since)}")
        return comparer.stage(comparer.without(keys, self._known))

    def _keys_of(self, table: str) -> str:
        return f"SELECT {self._listed} FROM {self._session.source(table)} AS k"

    def _is_after(self, value: Any) -> str:
        return f"{self._dialect.identifier(self._key[0])} > {self._dialect.literal(value)}"

    def _families(self, table: str) -> list[str | None]:
        values = self._session.rows(table, None).values()
        return [values[name].family if name in values else None for name in self._key]
