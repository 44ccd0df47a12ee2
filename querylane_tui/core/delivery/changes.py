"""The rows that were added and removed between two tables, in SQL that every engine runs.

In that SQL, the newer rows are `n` and the older ones `t`.
"""

from collections.abc import Collection, Sequence
from itertools import count
from typing import NamedTuple

from querylane_tui.core.connectors.journal import Difference
from querylane_tui.core.engines.base import Session, StoredTable
from querylane_tui.core.engines.segments import PLACE
from querylane_tui.core.local.names import position_of
from querylane_tui.core.sql.dialect import Dialect

_numbers = count()


class Changes(NamedTuple):
    """A changed row is one removed and one added, and repeated rows keep their count."""

    added: str
    """The name of the added rows in the session."""
    difference: Difference


class Comparer:
    """Compares the tables of a session, by their names there. Its methods raise NodeError or Cancelled."""

    def __init__(self, session: Session, dialect: Dialect, *, only_null_or_not: Collection[str] = ()) -> None:
        """Of the columns in `only_null_or_not`, only that is compared."""
        self._session = session
        self._dialect = dialect
        self._only_null_or_not = only_null_or_not
        self._in_order: dict[str, StoredTable] = {}

    def bind(self, table: StoredTable) -> str:
        name = f"#compared:{next(_numbers)}"
        self._session.bind(name, table)
        if table.version is None:
            self._in_order[name] = table
        return name

    def stage(self, select: str) -> tuple[str, int]:
        """Returns a name for the query's rows, and their number."""
        name = f"#compared:{next(_numbers)}"
        return name, self._session.stage(name, select)

    def quote(self, name: str) -> str:
        return self._dialect.identifier(name)

    def everything(self, table: str) -> str:
        """Returns a query of a table's rows, to which a WHERE can be added."""
        return f"SELECT {self._listed(self._session.columns(table))} FROM {self._session.source(table)} AS n"

    def count(self, table: str) -> int:
        return self._session.rows(table, None).total()

    def changes(self, new: str, old: str, columns: Sequence[str] | None = None) -> Changes:
        added, missing = self.stage(self.without(new, old, columns))
        shared = self.count(new) - missing
        return Changes(added, Difference(missing, others=self.count(old) - shared))

    def changes_since(self, new: str, old: str, columns: Sequence[str], added: Sequence[str]) -> Changes:
        """Like `changes`, but a row isn't new if `old` has it from before it gained the `added` columns, in that order."""
        exact = self.changes(new, old, columns)
        rows, missing = exact.added, exact.difference.missing
        compared = [name for name in columns if position_of(name, self._session.columns(old)) is not None]
        optional = [name for name in added if position_of(name, compared) is not None]
        if not (optional and missing and exact.difference.others):
            return exact
        others, _ = self.stage(self.without(old, new, compared))
        for name in reversed(optional):
            unfilled, found = self.stage(f"{self.everything(others)} WHERE {self.quote(name)} IS NULL")
            compared = [each for each in compared if each.lower() != name.lower()]
            if not (missing and found):
                break
            others, _ = self.stage(self.without(unfilled, rows, compared))
            rows, missing = self.stage(self.without(rows, unfilled, compared))
        matched = exact.difference.missing - missing
        return Changes(rows, Difference(missing, exact.difference.others - matched, matched))

    def without(self, new: str, old: str, columns: Sequence[str] | None = None) -> str:
        """Returns a query of the rows of `new`, less one copy for each copy in `old`. Stored rows keep their order."""
        return self._copy_for_copy(new, old, columns, self._dialect.anti_join)

    def among(self, new: str, old: str, columns: Sequence[str] | None = None) -> str:
        """Returns a query of just the rows that `without` leaves out."""
        return self._copy_for_copy(new, old, columns, self._dialect.semi_join)

    def matching(self, new: str, old: str, columns: Sequence[str] | None = None) -> str:
        """Returns a query of the rows of `new` whose values in these columns some row of `old` has."""
        return self._joined(new, old, columns, self._dialect.semi_join)

    def lacking(self, new: str, old: str, columns: Sequence[str] | None = None) -> str:
        """Returns a query of the rows that `matching` leaves out."""
        return self._joined(new, old, columns, self._dialect.anti_join)

    def changed_groups(self, whole: str, new: str, old: str, by: Sequence[str]) -> str:
        """Returns a query of the groups of `whole` in which any row has come or gone."""
        differences = (self.without(new, old), self.without(old, new))
        groups, _ = self.stage(
            " UNION ALL ".join(f"SELECT {self._listed(by)} FROM ({rows}) AS n" for rows in differences)
        )
        return self.matching(whole, groups, by)

    def shared_columns(self, new: str, old: str) -> list[str]:
        known = {name.lower() for name in self._session.columns(old)}
        return [name for name in self._session.columns(new) if name.lower() in known]

    def _joined(self, new: str, old: str, columns: Sequence[str] | None, join: str) -> str:
        source = self._session.source
        same = " AND ".join(f"({one} IS NOT DISTINCT FROM {other})" for one, other in self._pairs(new, old, columns))
        listed = self._listed(self._session.columns(new))
        return f"SELECT {listed} FROM {source(new)} AS n {join} {source(old)} AS t ON {same}"

    def _copy_for_copy(self, new: str, old: str, columns: Sequence[str] | None, join: str) -> str:
        session = self._session
        pairs = self._pairs(new, old, columns)
        copy = self._dialect.identifier("#copy")
        source = session.source(new)
        order = pairs[0][0]
        if new in self._in_order:
            source = session.numbered(self._in_order[new]).source
            order = f"n.{self._dialect.identifier(PLACE)}"
        values = ", ".join(value for value, _ in pairs)
        ranked = f"SELECT n.*, row_number() OVER (PARTITION BY {values} ORDER BY {order}) AS {copy} FROM {source} AS n"
        old_values = ", ".join(f"{value} AS c{number}" for number, (_, value) in enumerate(pairs))
        names = ", ".join(f"c{number}" for number in range(len(pairs)))
        old_rows = f"SELECT {old_values} FROM {session.source(old)} AS t"
        copies = f"SELECT {names}, count(*) AS copies FROM ({old_rows}) AS v GROUP BY {names}"
        same = " AND ".join(f"({value} IS NOT DISTINCT FROM t.c{number})" for number, (value, _) in enumerate(pairs))
        select = (
            f"SELECT {self._listed(session.columns(new))} FROM ({ranked}) AS n"
            f" {join} ({copies}) AS t ON {same} AND n.{copy} <= t.copies"
        )
        return f"{select} ORDER BY {order}" if new in self._in_order else select

    def _pairs(self, new: str, old: str, columns: Sequence[str] | None) -> list[tuple[str, str]]:
        """Returns the SQL by which to compare each column, by default all those of `new`. One that `old` lacks is null there."""
        new_rows, old_rows = (self._session.rows(name, None) for name in (new, old))
        new_values, old_values = (
            {name.lower(): value for name, value in rows.values().items()} for rows in (new_rows, old_rows)
        )
        types = {column.name.lower(): column.type for column in new_rows.layout()}
        pairs = []
        for name in self._session.columns(new) if columns is None else columns:
            ours, theirs = (f"{alias}.{self._dialect.identifier(name)}" for alias in "nt")
            key = name.lower()
            if key not in old_values:
                pairs.append((f"({ours} IS NULL)", "true"))
            elif name in self._only_null_or_not:
                pairs.append((f"({ours} IS NULL)", f"({theirs} IS NULL)"))
            elif new_values[key].family != old_values[key].family:
                pairs.append((f"CAST({ours} AS STRING)", f"CAST({theirs} AS STRING)"))
            else:
                pairs.append((self._dialect.comparable(ours, types[key]), self._dialect.comparable(theirs, types[key])))
        # Tables without a column in common have no row in common.
        return pairs or [("CAST(1 AS INTEGER)", "CAST(0 AS INTEGER)")]

    def _listed(self, columns: Sequence[str]) -> str:
        return ", ".join(f"n.{self._dialect.identifier(name)}" for name in columns)
