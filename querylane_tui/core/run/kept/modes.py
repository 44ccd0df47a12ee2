"""What each mode of `keep` does with new rows, in SQL that every engine runs. Old rows are `t`, and new ones `n`."""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime

from querylane_tui.core.connectors.databases.insertion import bad_key
from querylane_tui.core.connectors.write_modes import VALID_FROM, VALID_TO
from querylane_tui.core.engines.segments import PLACE, Matching
from querylane_tui.core.local.names import position_of
from querylane_tui.core.local.values import canonical_json_sql
from querylane_tui.core.problems import NodeError, unknown
from querylane_tui.core.project.models import Keep
from querylane_tui.core.run.kept.draft import DraftTable
from querylane_tui.core.run.kept.fitting import NewRows
from querylane_tui.store.deliveries import EmptiedDay
from querylane_tui.store.records import TableChange


class Merge:
    """Puts one lot of new rows into a table. Each mode adds one segment, of the rows that it added or changed.

    Methods raise NodeError or Cancelled.
    """

    def __init__(self, table: DraftTable, new: NewRows, segment_name: str | None) -> None:
        self._table = table
        self._new = new
        self._segment_name = segment_name
        self._quote = table.dialect.identifier
        self._semi_join = table.dialect.semi_join
        self._anti_join = table.dialect.anti_join
        self._columns = list(new.types)
        self.emptied: EmptiedDay | None = None
        """The column and the day, if a replace without rows has removed any."""

    def append(self) -> TableChange:
        return TableChange(added=self._add(f"SELECT {self._listed('n')} FROM {self._new.source} AS n"))

    def upsert(self, key: Sequence[str], newest: str | None, gone: str | None) -> TableChange:
        """`gone` is a FROM source of the keys to remove."""
        if newest and self._new.rows:
            self._keep_the_newest(self._named(key, "key"), *self._named([newest], "newest"))
        key = self._sound_key(key)
        if not self._table.version.rows:
            return self.append()
        removed = 0
        if gone:
            removed = self._table.remove(self._rows_with(gone, key))
        old, _ = self._table.stage(self._old_rows(self._same_key(key)))
        is_unchanged = self._same_row(key)
        changed = self._table.remove(
            f"SELECT t.* FROM {old} AS t {self._anti_join} {self._new.source} AS n ON {is_unchanged}"
        )
        written = self._add(self._new_rows(f"{self._anti_join} {old} AS t ON {is_unchanged}"))
        return TableChange(added=max(written - changed, 0), changed=min(changed, written), removed=removed)

    def replace(
        self, by: Sequence[str], day_to_empty: Callable[[str, Sequence[date] | None], date | None]
    ) -> TableChange:
        """Replaces each group of rows that differs from its new ones. See `Journal.day_to_empty`."""
        if not self._new.rows:
            return self._empty_a_day(by, day_to_empty(by[0], None))
        by = self._named(by, "by")
        day_to_empty(by[0], self._days(by))
        if not self._table.version.rows:
            return self.append()
        same_group = self._same(by)
        old, old_rows = self._table.stage(self._old_rows(same_group))
        if not old_rows:
            return self.append()
        groups, _ = self._table.stage(self._differing_groups(old, by))
        removed = self._table.remove(f"SELECT t.* FROM {old} AS t {self._semi_join} {groups} AS n ON {same_group}")
        added = self._add(self._new_rows(f"{self._semi_join} {groups} AS t ON {same_group}"))
        return TableChange(added=added, removed=removed)

    def history(self, key: Sequence[str], moment: datetime, gone: str | None) -> TableChange:
        key = self._sound_key(key)
        same_key = self._same_key(key)
        is_unchanged = self._same_row(key)
        affected = self._old_rows(same_key)
        if gone:
            affected += f" UNION ALL {self._rows_with(gone, key)}"
        current, _ = self._table.stage(f"SELECT * FROM ({affected}) AS t WHERE {VALID_TO} IS NULL")
        ending, _ = self._table.stage(
            f"SELECT t.* FROM {current} AS t {self._anti_join} {self._new.source} AS n ON {is_unchanged}"
        )
        closed = self._table.remove(f"SELECT * FROM {ending} AS t")
        [(changed,)] = self._table.ask(
            f"SELECT count(*) FROM {ending} AS t {self._semi_join} {self._new.source} AS n ON {same_key}"
        )
        instant = self._table.dialect.instant
        now = f"CAST({self._table.dialect.literal(moment)} AS {instant})"
        place = self._quote(PLACE)
        # A row is closed by storing it anew, so that readers of the new rows see that too.
        closing = f"SELECT {self._listed('t')}, {VALID_FROM}, {now} AS {VALID_TO}, -1 AS {place} FROM {ending} AS t"
        opening = (
            f"SELECT {self._listed('n')}, {now} AS {VALID_FROM}, CAST(NULL AS {instant}) AS {VALID_TO}, n.{place}"
            f" FROM {self._new.source} AS n {self._anti_join} {current} AS t ON {is_unchanged}"
        )
        written = self._add(
            f"SELECT {self._listed('u')}, {VALID_FROM}, {VALID_TO} FROM ({closing} UNION ALL {opening}) AS u"
            f" ORDER BY {place}, {self._listed('u', key)}"
        )
        return TableChange(added=written - closed - changed, changed=changed, removed=closed - changed)

    def _keep_the_newest(self, key: Sequence[str], name: str) -> None:
        """Leaves out the new rows that another of them, or the table's row, is newer than."""
        quote = self._quote
        newest, place = quote(name), quote(PLACE)
        values = ", ".join(self._comparable("n", each) for each in self._columns)
        ranked = (
            f"SELECT n.*, rank() OVER (PARTITION BY {self._listed('n', key)} ORDER BY n.{newest} DESC NULLS LAST) AS {quote('#rank')},"
            f" row_number() OVER (PARTITION BY {values} ORDER BY n.{place}) AS {quote('#copy')} FROM {self._new.source} AS n"
        )
        first = f"SELECT * FROM ({ranked}) AS n WHERE {quote('#rank')} = 1 AND {quote('#copy')} = 1"
        is_older = f"(t.{newest} > n.{newest} OR (t.{newest} IS NOT NULL AND n.{newest} IS NULL))"
        source, rows = self._table.stage(
            f"SELECT {self._listed('n')}, n.{place} FROM ({first}) AS n"
            f" {self._anti_join} ({self._old_rows(self._same_key(key))}) AS t ON {self._same_key(key)} AND {is_older}"
        )
        self._new = NewRows(source, self._new.types, rows)

    def _empty_a_day(self, by: Sequence[str], day: date | None) -> TableChange:
        removed = 0
        if day and len(by) == 1:
            [name] = self._named(by, "by")
            is_that_day = f"{self._quote(name)} = {self._table.dialect.literal(day)}"
            removed = self._table.remove(f"SELECT * FROM ({self._old_rows(None)}) AS t WHERE {is_that_day}")
            if removed:
                self.emptied = name, day
        self.append()
        return TableChange(removed=removed)

    def _days(self, by: Sequence[str]) -> list[date] | None:
        if len(by) > 1 or self._new.types[by[0]] != "DATE":
            return None
        day = self._quote(by[0])
        found = self._table.ask(f"SELECT DISTINCT {day} FROM {self._new.source} AS n WHERE {day} IS NOT NULL LIMIT 2")
        return [day for (day,) in found]

    def _differing_groups(self, old: str, by: Sequence[str]) -> str:
        """Returns a query of the groups in which some row is there more often before than after, or less."""
        values = ", ".join(f"{self._comparable('t', name)} AS {self._quote(name)}" for name in self._columns)
        sign = self._quote("#sign")
        both = (
            f"SELECT {values}, 1 AS {sign} FROM {self._new.source} AS t"
            f" UNION ALL SELECT {values}, -1 AS {sign} FROM {old} AS t"
        )
        unbalanced = (
            f"SELECT {self._listed('u', by)} FROM ({both}) AS u GROUP BY {self._listed('u')} HAVING sum({sign}) <> 0"
        )
        return f"SELECT DISTINCT * FROM ({unbalanced}) AS g"

    def _sound_key(self, key: Sequence[str]) -> list[str]:
        """Returns the key's columns. A null or a repeated key would make the outcome depend on chance."""
        if not self._new.rows and not self._table.version.rows:
            return self._columns[:1]
        key = self._named(key, "key")
        listed = self._listed("n", key)
        is_null = " OR ".join(f"n.{self._quote(name)} IS NULL" for name in key)
        shown = ", ".join(f"CAST(n.{self._quote(name)} AS STRING)" for name in key)
        for has_a_null, repeated in self._table.ask(
            f"SELECT {is_null}, concat_ws(', ', {shown}) FROM {self._new.source} AS n"
            f" GROUP BY {listed} HAVING count(*) > 1 OR {is_null} LIMIT 1"
        ):
            if has_a_null:
                raise NodeError(f"{bad_key(key, None)} A `not_empty` check can quarantine such rows.")
            raise NodeError(
                f"{bad_key(key, repeated)} Have the SQL choose one row for each key."
                " An upsert does so itself, if `newest` names a column that tells the later row,"
                " or the rows are in new files that have their dates in their names, such as 2026-12-31."
            )
        return key

    def _named(self, names: Sequence[str], setting: str) -> list[str]:
        found = []
        for name in names:
            position = position_of(name, self._columns)
            if position is None:
                raise NodeError(f"keep, {setting}: {unknown('column', name, self._columns)}")
            found.append(self._columns[position])
        return found

    def _old_rows(self, condition: str | None) -> str:
        """Returns a query of the table's rows with their places: those that some new row matches, or all."""
        matching = Matching(self._new.source, condition) if condition else None
        return self._table.queries().select(matching=matching, with_places=True)

    def _rows_with(self, keys: str, key: Sequence[str]) -> str:
        return self._table.queries().select(matching=Matching(keys, self._same_key(key)), with_places=True)

    def _new_rows(self, join: str) -> str:
        return f"SELECT {self._listed('n')} FROM {self._new.source} AS n {join} ORDER BY n.{self._quote(PLACE)}"

    def _add(self, select: str) -> int:
        return self._table.add(select, self._segment_name).rows

    def _same_key(self, key: Sequence[str]) -> str:
        return " AND ".join(f"t.{name} = n.{name}" for name in map(self._quote, key))

    def _same_row(self, key: Sequence[str]) -> str:
        others = [name for name in self._columns if name not in key]
        return " AND ".join(filter(None, [self._same_key(key), self._same(others)]))

    def _same(self, names: Iterable[str]) -> str:
        """Returns the condition that these columns are equal, where a null equals a null."""
        pairs = ((self._comparable("t", name), self._comparable("n", name)) for name in names)
        return " AND ".join(f"({old} IS NOT DISTINCT FROM {new})" for old, new in pairs)

    def _comparable(self, alias: str, name: str) -> str:
        value = f"{alias}.{self._quote(name)}"
        # The order of an object's keys is no change.
        if re.search(r"\bJSON\b(?=[,)[]|$)", self._new.types[name]):
            return canonical_json_sql(f"to_json({value})")
        return self._table.dialect.comparable(value, self._new.types[name])

    def _listed(self, alias: str, names: Sequence[str] | None = None) -> str:
        return ", ".join(f"{alias}.{self._quote(name)}" for name in names or self._columns)


def require_a_sound_key(table: DraftTable, keep: Keep, rebuilding: str) -> None:
    """For a table whose `keep` has changed. `rebuilding` is the command that builds it anew. Raises NodeError."""
    columns = table.queries().columns
    if not keep.key or any(position_of(name, columns) is None for name in keep.key):
        return
    key = [table.dialect.identifier(name) for name in keep.key]
    is_current = f"{VALID_TO} IS NULL" if keep.mode == "history" else "true"
    shown = ", ".join(f"CAST({name} AS STRING)" for name in key)
    rows = f"FROM ({table.queries().select()}) AS t WHERE {is_current} GROUP BY {', '.join(key)}"
    for (repeated,) in table.ask(f"SELECT concat_ws(', ', {shown}) {rows} HAVING count(*) > 1 LIMIT 1"):
        raise NodeError(
            f"`keep` has changed, and the table has several rows whose key ({', '.join(keep.key)}) is {repeated}."
            f" Put `keep` back, or build the table anew with {rebuilding}."
        )
