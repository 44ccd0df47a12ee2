"""The mode `sync`: makes a table equal to some rows, by writing only the difference.

The database itself compares the rows, so a value that it stores in a form of its own isn't taken for a change.
"""

import re
import secrets
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from querylane_tui.core.connectors.databases.driver import Driver, Load, TableName, TargetColumn
from querylane_tui.core.connectors.databases.looking import count_rows
from querylane_tui.core.connectors.databases.merging import (
    Keys,
    Merge,
    acting_references,
    refuse_cascade,
    refuse_cascades_behind,
)
from querylane_tui.core.local.differences import RowDifference
from querylane_tui.core.problems import NodeError
from querylane_tui.store.records import TableChange

_IS_ABOUT_A_UNIQUE_VALUE = re.compile("unique constraint|Duplicate entry", re.IGNORECASE)


class Plan(NamedTuple):
    """A difference that is staged in the database. Nothing has changed in the table yet."""

    change: TableChange
    carry_out: Callable[[], None] = lambda: None


def plan_from(
    driver: Driver, table: TableName, load: Load, key: Sequence[TargetColumn], difference: RowDifference
) -> Plan | None:
    """Plans from what the rows have gained and lost since they were last written.

    Returns None if the table doesn't fit that, so that all its rows must be compared.
    """
    if not (difference.added_rows or difference.removed_rows):
        return Plan(TableChange())
    added = load.of_other_rows(f'{difference.added} AS "#"', load.columns)
    if not key:
        if difference.removed_rows or driver.is_filtered(table):
            return None
        return Plan(TableChange(added=difference.added_rows), lambda: driver.load(driver.quote_table(table), added))
    key_columns = [column for column in load.columns if column[2] in key]
    listed = ", ".join(value for value, _, _ in key_columns)
    gone_keys = f'(SELECT {listed} FROM {difference.removed} AS "#" EXCEPT SELECT {listed} FROM {added.source})'
    (gone,) = load.cursor.one(f"SELECT count(*) FROM {gone_keys}")
    changed = difference.removed_rows - gone
    merge = Merge(driver, table, added, key, acting_references(driver, table))
    keys = Keys(driver, table, added.of_other_rows(f'{gone_keys} AS "#"', key_columns))
    if (merge.count_pairs(), keys.count_pairs()) != (changed, gone):
        return None
    change = TableChange(difference.added_rows - changed, changed, gone)

    def carry_out() -> None:
        _guard_referring_tables(driver, table, load, change)
        if gone:
            _delete_now_or_last(driver, table, keys.delete_these)
        _write_the_changes(driver, table, load, merge)

    return Plan(change, carry_out)


def plan_by_comparing(driver: Driver, table: TableName, load: Load, key: Sequence[TargetColumn], rows: int) -> Plan:
    """Compares every one of the load's rows with the table."""
    comparison = _ByKey(driver, table, load, key, rows) if key else _ByValues(driver, table, load)
    change = comparison.change

    def carry_out() -> None:
        _guard_referring_tables(driver, table, load, change)
        # It is put off first, so that it comes after any deletes that are put off too.
        driver.last_steps.append(confirm_the_count)
        comparison.carry_out()

    def confirm_the_count() -> None:
        present = count_rows(driver, table)
        if present != rows:
            raise NodeError(
                f"{table} would have {present:,} rows, and not {rows:,}. A policy, a trigger or a view of"
                f" {driver.name} keeps this user from adding or deleting some."
            )

    return Plan(change, carry_out) if change else Plan(change)


def _write_the_changes(driver: Driver, table: TableName, load: Load, merge: Merge) -> None:
    """An UPDATE fails where a unique value passes from one row to another. The changed rows are then written anew."""
    try:
        with driver.trying():
            merge.update_and_insert()
    except driver.errors as error:
        would_lose_more = driver.references_to(table) or len(driver.target_columns(table)) > len(load.columns)
        if would_lose_more or not _IS_ABOUT_A_UNIQUE_VALUE.search(str(error)):
            raise
        merge.delete_pairs()
        merge.update_and_insert()


def _delete_now_or_last(driver: Driver, table: TableName, delete: Callable[[], None]) -> bool:
    """Returns whether the rows are gone. Those that refer to them may yet be removed by a later export of the transaction."""
    if not driver.references_to(table):
        delete()
        return True
    failures: tuple[type[Exception], ...] = (NodeError, *driver.errors)
    try:
        with driver.trying():
            delete()
    except failures:
        driver.last_steps.append(delete)
        return False
    return True


def _guard_referring_tables(driver: Driver, table: TableName, load: Load, change: TableChange) -> None:
    if change.removed:
        refuse_cascades_behind(driver, table, deletes=True)
    if change.changed:
        refuse_cascades_behind(driver, table, deletes=False, changed={target.name for _, _, target in load.columns})
    if (change.removed or change.changed) and acting_references(driver, table):
        driver.hold_rows(table)


class _ByKey(Merge):
    def __init__(self, driver: Driver, table: TableName, load: Load, key: Sequence[TargetColumn], rows: int) -> None:
        super().__init__(driver, table, load, key, acting_references(driver, table))
        self._load = load
        self._all = self._staged
        differing = self._stage_the_differing()
        added = self._count(self._unmatched())
        self._staying = rows - added
        self.change = TableChange(added, differing - added, count_rows(driver, table) - self._staying)

    def carry_out(self) -> None:
        if self.change.removed:
            is_done = _delete_now_or_last(self._driver, self._name, partial(self.delete_others, self._all))
            if is_done and count_rows(self._driver, self._name) > self._staying:
                self._delete_repeated_keys()
                self._stage_the_differing()
        _write_the_changes(self._driver, self._name, self._load, self)

    def _stage_the_differing(self) -> int:
        """From here on, the staged rows are only those that the table has no equal of. Returns their number."""
        driver = self._driver
        names = self._quoted(self._target_columns)
        is_equal = f"{self._matching} AND {self._differs(self._columns)} IS NOT TRUE"
        unequal = driver.unmatched(self._table, self._all, is_equal, self._key_names[0])
        self._staged = self._new_staged_table(self._target_columns)
        driver.execute(
            f"INSERT INTO {self._staged} ({', '.join(names)})"
            f" SELECT {', '.join(f's.{name}' for name in names)} FROM {unequal}"
        )
        driver.analyze(self._staged)
        return self._count(self._staged)

    def _delete_repeated_keys(self) -> None:
        """A table without a unique index may have a key twice. Its rows are deleted, and then added once."""
        driver = self._driver
        listed = ", ".join(self._key_names)
        repeated = self._new_staged_table(self._key)
        driver.execute(
            f"INSERT INTO {repeated} ({listed}) SELECT {listed} FROM {self._table} GROUP BY {listed} HAVING count(*) > 1"
        )
        is_repeated = f"EXISTS (SELECT 1 FROM {repeated} AS s WHERE {self._matching})"
        driver.delete(driver.delete_unless(self._table, f"(NOT {is_repeated})"))


class _ByValues:
    """Without a key, rows are told apart by a fingerprint of all their values, and counted."""

    def __init__(self, driver: Driver, table: TableName, load: Load) -> None:
        self._driver = driver
        self._name = table
        self._table = driver.quote_table(table)
        self._columns = [target for _, _, target in load.columns]
        self._staged, self._tally = (driver.quote(f"querylane_{secrets.token_hex(4)}") for _ in range(2))
        driver.stage(self._staged, self._table, [driver.quote(target.name) for target in self._columns], ())
        driver.load(self._staged, load)
        driver.analyze(self._staged)
        driver.execute(
            f"CREATE TEMPORARY TABLE {self._tally} (mark {driver.fingerprint_type} PRIMARY KEY, present BIGINT, wanted BIGINT)"
            + driver.until_the_commit
        )
        driver.execute(
            f"INSERT INTO {self._tally} SELECT mark, sum(present), sum(wanted) FROM ("
            f"SELECT {self._mark('t')} AS mark, 1 AS present, 0 AS wanted FROM {self._table} AS t"
            f" UNION ALL SELECT {self._mark('s')}, 0, 1 FROM {self._staged} AS s"
            ") AS both_sides GROUP BY mark HAVING sum(present) <> sum(wanted)"
        )
        driver.analyze(self._tally)
        [(added, removed)] = driver.ask(
            "SELECT sum(CASE WHEN wanted > present THEN wanted - present END),"
            f" sum(CASE WHEN present > wanted THEN present - wanted END) FROM {self._tally}"
        )
        self.change = TableChange(added=int(added or 0), removed=int(removed or 0))

    def carry_out(self) -> None:
        """SQL can't delete one of two equal rows, so all copies go, and those that are wanted come back."""
        driver = self._driver
        if self.change.removed:
            is_too_often = f"{self._mark('t')} IN (SELECT mark FROM {self._tally} WHERE present > wanted)"
            for reference in acting_references(driver, self._name):
                if reference.acts_on_delete:
                    rows = f"{self._table} AS t"
                    refuse_cascade(driver, self._name, reference, rows, is_too_often, "which the new rows lack")
            driver.delete(driver.delete_unless(self._table, f"(NOT ({is_too_often}))"))
        names = [driver.quote(target.name) for target in self._columns]
        copies = (
            f"SELECT {', '.join(f's.{name}' for name in names)},"
            " row_number() OVER (PARTITION BY g.mark) AS querylane_copy,"
            " CASE WHEN g.present > g.wanted THEN g.wanted ELSE g.wanted - g.present END AS querylane_copies"
            f" FROM {self._staged} AS s JOIN {self._tally} AS g ON g.mark = {self._mark('s')}"
        )
        lacking = f"SELECT {', '.join(names)} FROM ({copies}) AS c WHERE querylane_copy <= querylane_copies"
        driver.execute(driver.insert_from(self._table, names, lacking))

    def _mark(self, alias: str) -> str:
        return self._driver.fingerprint([(f"{alias}.{self._driver.quote(each.name)}", each) for each in self._columns])
