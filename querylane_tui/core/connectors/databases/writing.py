"""Writes rows into a table, inside a transaction that the caller commits."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from querylane_tui.core.connectors.databases import looking, syncing, untyped_columns
from querylane_tui.core.connectors.databases.driver import Driver, Load, TableName, TargetColumn
from querylane_tui.core.connectors.databases.history_mode import HistoryMerge
from querylane_tui.core.connectors.databases.insertion import Insertion, bad_key
from querylane_tui.core.connectors.databases.ledger import Ledger, NoLedger
from querylane_tui.core.connectors.databases.merging import Keys, Merge, replace_rows, upsert_rows
from querylane_tui.core.connectors.databases.replacing_groups import day_to_empty, replace_groups
from querylane_tui.core.connectors.journal import Journal, LedgerEntry, Offer, TableFacts
from querylane_tui.core.connectors.write_modes import (
    VALID_FROM,
    VALID_TO,
    Mode,
    keys_changed_on_the_way,
)
from querylane_tui.core.local.casts import CastProof, refuse_changes
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.differences import RowDifference, difference_between
from querylane_tui.core.local.names import position_of
from querylane_tui.core.local.values import canonical_json_sql, column_sql, json_sql
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import identifier, literal
from querylane_tui.core.wording import counted
from querylane_tui.store.records import TableChange

ROWS_ALWAYS_COMPARED = 100_000
"""Up to here, a sync's full comparison is quick, and finds the changes that no ledger and no count would show."""


class Given(NamedTuple):
    """What a write is made from. Each table is what follows FROM on the cursor."""

    rows: str
    digest: Callable[[], str]
    last_rows: Callable[[], str]
    """Opens the rows of the last write. Raises NodeError."""
    source_keys: str | None = None
    """For `deletes`, all the keys of a batch's source. Beside a whole input, those of its quarantined rows."""


class Written(NamedTuple):
    notes: list[str]
    in_ledger: bool


def write_table(
    driver: Driver, cursor: Cursor, given: Given, insertion: Insertion, file: Path, journal: Journal
) -> Written | None:
    """Returns None if nothing is to be committed: the table has had the rows, or this is a trial. Raises NodeError."""
    write = _TableWrite(driver, cursor, given, insertion, journal)
    with driver.working(cursor):
        return write.make(file)


class _TableWrite:
    def __init__(self, driver: Driver, cursor: Cursor, given: Given, insertion: Insertion, journal: Journal) -> None:
        self._driver = driver
        self._cursor = cursor
        self._given = given
        self._insertion = insertion
        self._journal = journal
        self._notes: list[str] = []
        self._rows = given.rows
        self._moment = ""
        if insertion.mode == "history":
            insertion.refuse_own_columns([name for name, _ in cursor.describe(f"FROM {self._rows}")])
            if not driver.has_structs:
                self._rows = _with_canonical_objects(cursor, self._rows)
            self._moment = f"CAST({literal(journal.valid_from())} AS TIMESTAMPTZ)"
            self._rows = f"(SELECT *, {self._moment} AS {VALID_FROM}, {self._moment} AS {VALID_TO} FROM {self._rows})"
        self._columns = cursor.describe(f"FROM {self._rows}")
        self._names = [name for name, _ in self._columns]
        self._stored_names = _names_in(driver, self._names)
        self._key = insertion.key_among(self._names)
        self._newest = insertion.newest_among(self._names)
        if self._newest:
            listed = ", ".join(map(column_sql, self._key))
            ranking = f"PARTITION BY {listed} ORDER BY {column_sql(self._newest)} DESC NULLS LAST"
            self._rows = f'(SELECT DISTINCT * FROM {self._rows} AS "#" QUALIFY rank() OVER ({ranking}) = 1)'
        (self._count,) = cursor.one(f"SELECT count(*) FROM {self._rows}")

    def make(self, file: Path) -> Written | None:
        driver = self._driver
        insertion = self._insertion
        journal = self._journal
        driver.take_turn(driver.find(insertion.table) or driver.qualify(insertion.table))
        # Look again, since the run before ours may have created it.
        found = driver.find(insertion.table) if insertion.creates else driver.require(insertion.table)
        # A sync checks only the rows that it comes to write.
        syncs = insertion.mode == "sync" and found is not None
        if not syncs:
            _refuse_bad_keys(self._cursor, f'{self._rows} AS "#"', self._key)
        new_columns = self._columns_to_add(found) if found else self._names
        types = dict(self._columns)
        empty = untyped_columns.without_values(self._cursor, self._rows, types, [*new_columns, *journal.untyped])
        were_untyped = {self._stored_names[name]: types[name] for name in journal.untyped if name in types}
        typed_at_last = untyped_columns.typed_at_last(driver, found, were_untyped) if found else {}
        is_reshaped = bool(new_columns or typed_at_last)
        if journal.is_trial and is_reshaped:
            journal.synced(self._at_most(found))
            return None
        table = self._with_its_columns(found, new_columns) if found else self._new_table()
        self._notes += untyped_columns.give_them_their_types(driver, table, typed_at_last)
        target_columns = _target_columns_for(driver, table, insertion, self._stored_names, self._key)
        values = [
            (column_sql(name), type, each) for (name, type), each in zip(self._columns, target_columns, strict=True)
        ]
        load = Load(self._cursor, f'{self._rows} AS "#"', values, file)
        if not syncs:
            self._refuse_changes(table, load)
        if found and (insertion.by or insertion.mode in ("upsert", "history")):
            driver.make_comparable(table, load)
        ledger = Ledger(driver, table.schema)
        # Only an append of batches can't do without a ledger.
        tolerated = () if insertion.mode == "append" and journal.takes_batches and self._count else (NoLedger,)
        entries = None
        with suppress(*tolerated):
            entries = ledger.entries()
        keys = self._keys_that_stay(table, load)
        facts = self._facts(table, load, entries, keys, exists=bool(found))
        untyped = [
            name for name in dict.fromkeys([*journal.untyped, *empty]) if name in empty or name not in self._names
        ]
        offer = Offer(self._count, self._given.digest, facts, self._count_source_keys(), self._names, untyped)
        action = journal.admit(offer)
        if action == "skip":
            return None
        if action == "write_missing" and facts.difference():
            load = load.of_other_rows(f'{looking.MISSING_ROWS} AS "#"', values)
            (self._count,) = self._cursor.one(f"SELECT count(*) FROM {looking.MISSING_ROWS}")
        note = insertion.note(self._count, str(table), driver.name, is_new=not found)
        if syncs:
            has_emptied = not journal.is_trial and self._empty_the_dropped_columns(table)
            is_vouched_for = not (is_reshaped or has_emptied) and journal.vouches_for_the_last_rows(entries or ())
            plan = self._plan_a_sync(table, load, is_vouched_for=is_vouched_for)
            journal.synced(plan.change)
            if journal.is_trial:
                return None
            journal.confirm_losses(lambda: plan.change.removed, changed=plan.change.changed)
            note = f"Synced {table} on {driver.name}: {plan.change.summary}."
            if is_vouched_for and not plan.change:
                return Written([note], in_ledger=False)
            plan.carry_out()
        else:
            self._write(table, load, keys, is_new=not found)
        in_ledger = False
        if entries is not None:
            with suppress(*tolerated):
                for entry in journal.ledger_entries(entries):
                    ledger.write(entry)
                in_ledger = True
        return Written([note, *self._notes, *driver.finish_table(table, target_columns)], in_ledger)

    def _empty_the_dropped_columns(self, table: TableName) -> bool:
        """A column that a sync no longer writes would keep old values beside new ones. Returns whether there was any."""
        driver = self._driver
        gone = [driver.shortened(name) for name in self._journal.last_columns if position_of(name, self._names) is None]
        if not gone:
            return False
        dropped = [each.name for each in driver.target_columns(table) if position_of(each.name, gone) is not None]
        for name in dropped:
            driver.execute(f"UPDATE {driver.quote_table(table)} SET {driver.quote(name)} = NULL")
            self._notes.append(f"The rows no longer have the column {name}, so it is now null in {table}.")
        return bool(dropped)

    def _new_table(self) -> TableName:
        table = _in_a_schema_that_exists(self._driver, self._driver.qualify(self._insertion.table), self._notes)
        names = self._stored_names
        key = [names[name] for name in ([*self._key, VALID_FROM] if self._moment else self._key)]
        self._driver.create(table, [(names[name], type) for name, type in self._columns], key)
        self._notes += (f"The column {name} is {short} there." for name, short in names.items() if short != name)
        return table

    def _columns_to_add(self, table: TableName) -> list[str]:
        insertion = self._insertion
        if not insertion.adds_columns:
            return []
        known = [target.name for target in self._driver.target_columns(table)]
        # A table that lacks the key, or the columns of a history, isn't the table that was meant.
        essential = [*self._key, *insertion.by_among(self._names), *([VALID_FROM, VALID_TO] if self._moment else [])]
        insertion.positions([self._stored_names[name] for name in essential], known, str(table))
        new = insertion.columns_to_add(list(self._stored_names.values()), known)
        return [name for name, short in self._stored_names.items() if short in new]

    def _with_its_columns(self, table: TableName, names: Sequence[str]) -> TableName:
        for name in names:
            self._driver.add_column(table, self._stored_names[name], dict(self._columns)[name])
            self._notes.append(f"Added the column {name} to {table}.")
        return table

    def _at_most(self, table: TableName | None) -> TableChange:
        """A trial neither creates nor alters a table, so every row counts as written."""
        return TableChange(added=self._count, removed=looking.count_rows(self._driver, table) if table else 0)

    def _refuse_changes(self, table: TableName, load: Load) -> None:
        proofs = {
            target.name: CastProof(value, self._driver.holds(value, type, target), f"{target.declared} in {table}")
            for value, type, target in load.columns
        }
        advice = f"Change the value in the SQL, or the column's type in that table{self._driver.how_to_retype}."
        refuse_changes(self._cursor, load.source, proofs, advice)

    def _target_of(self, load: Load, name: str) -> TargetColumn:
        return load.columns[self._names.index(name)][2]

    def _key_of(self, load: Load) -> list[TargetColumn]:
        return [self._target_of(load, name) for name in self._key]

    def _facts(
        self, table: TableName, load: Load, entries: Sequence[LedgerEntry] | None, keys: Keys | None, *, exists: bool
    ) -> TableFacts:
        driver = self._driver
        return TableFacts(
            name=f"{table} on {driver.name}",
            exists=exists,
            entries=entries,
            is_empty=lambda: not exists or looking.is_empty(driver, table),
            count=partial(looking.count_rows, driver, table),
            has_some_of_the_rows=partial(looking.has_some_of, driver, table, load),
            difference=cache(partial(looking.compare, driver, table, load, self._rows)),
            count_overwritten=partial(
                _count_overwritten, driver, table, load, self._key_of(load), self._insertion.mode
            ),
            count_absent=keys.count_absent if keys else lambda: None,
        )

    def _count_source_keys(self) -> int | None:
        if self._given.source_keys is None or not self._journal.takes_batches:
            return None
        return int(self._cursor.one(f"SELECT count(*) FROM {self._given.source_keys}")[0])

    def _keys_that_stay(self, table: TableName, load: Load) -> Keys | None:
        """Stages the keys that `deletes` leaves. A batch deletes nothing, unless its source's keys have come with it."""
        source_keys = self._given.source_keys
        if not self._insertion.deletes or (self._journal.takes_batches and source_keys is None):
            return None
        listed = ", ".join(map(column_sql, self._key))
        tables = [source_keys] if self._journal.takes_batches else filter(None, (self._rows, source_keys))
        every = " UNION ALL ".join(f'SELECT {listed} FROM {table} AS "#"' for table in tables)
        select = f'SELECT DISTINCT {listed} FROM ({every}) AS "#"'
        if source_keys and self._cursor.run(f"SELECT {listed} FROM {load.source} EXCEPT {select} LIMIT 1"):
            raise keys_changed_on_the_way(self._key)
        types = [type for _, type in self._cursor.describe(select)]
        columns = list(zip(map(column_sql, self._key), types, self._key_of(load), strict=True))
        filled = " AND ".join(f"{value} IS NOT NULL" for value, _, _ in columns)
        keys = Load(
            self._cursor, f'({select} WHERE {filled}) AS "#"', columns, load.file.with_name(f"{load.file.name}-keys")
        )
        self._refuse_changes(table, keys)
        is_current = f"t.{self._driver.quote(load.columns[-1][2].name)} IS NULL" if self._moment else "1 = 1"
        return Keys(self._driver, table, keys, is_current)

    def _write(self, table: TableName, load: Load, keys: Keys | None, *, is_new: bool) -> None:
        driver = self._driver
        insertion = self._insertion
        absent = keys.count_absent()[0] if keys else 0
        if insertion.mode == "history":
            merge = HistoryMerge(driver, table, load, self._key_of(load))
            if keys and absent:
                merge.close_absent_keys(f'(SELECT {self._moment} AS {VALID_TO}) AS "#"', keys)
                self._notes.append(f"Closed {counted(absent, 'row')} whose key is gone.")
            merge.close_and_open()
        elif insertion.by:
            by = insertion.by_among(self._names)
            replace_groups(driver, table, load, by, day_to_empty(load, by, self._journal))
        elif is_new or insertion.mode == "append":
            driver.load(driver.quote_table(table), load)
        elif insertion.mode == "replace":
            replace_rows(driver, table, load)
        else:
            if keys and absent:
                keys.delete_absent()
                self._notes.append(f"Removed {counted(absent, 'row')} whose key is gone.")
            newest = self._target_of(load, self._newest) if self._newest else None
            upsert_rows(driver, table, load, self._key_of(load), newest)
        if insertion.mode == "sync":
            self._journal.synced(TableChange(added=self._count))

    def _plan_a_sync(self, table: TableName, load: Load, *, is_vouched_for: bool) -> syncing.Plan:
        key = self._key_of(load)
        is_large = self._count > ROWS_ALWAYS_COMPARED
        difference = self._since_the_last_write(table) if is_vouched_for and is_large else None
        if difference:
            self._refuse_bad_rows(table, load.of_other_rows(f'{difference.added} AS "#"', load.columns))
            plan = syncing.plan_from(self._driver, table, load, key, difference)
            if plan:
                return plan
        self._refuse_bad_rows(table, load)
        if is_large:
            self._notes.append("Every row was compared with the table.")
        return syncing.plan_by_comparing(self._driver, table, load, key, self._count)

    def _since_the_last_write(self, table: TableName) -> RowDifference | None:
        """Returns None if the last rows are gone, or the table doesn't have as many."""
        # The server counts its rows while we compare ours.
        with ThreadPoolExecutor(1) as thread:
            present = thread.submit(looking.count_rows, self._driver, table)
            try:
                difference = difference_between(self._cursor, self._rows, self._given.last_rows())
            except NodeError:
                return None
        if difference and present.result() == self._count - difference.added_rows + difference.removed_rows:
            return difference
        return None

    def _refuse_bad_rows(self, table: TableName, load: Load) -> None:
        _refuse_bad_keys(self._cursor, load.source, self._key)
        self._refuse_changes(table, load)


def _names_in(driver: Driver, names: Sequence[str]) -> dict[str, str]:
    """Returns each column's name in the database. Long ones that start alike end in a digest of the whole name."""
    short = {name: driver.shortened(name) for name in names}
    uses = Counter(each.lower() for each in short.values())
    for name in (name for name in names if short[name] != name and uses[short[name].lower()] > 1):
        short[name] = f"{short[name][:-7]}_{hashlib.blake2b(name.encode(), digest_size=3).hexdigest()}"
    return short


def _with_canonical_objects(cursor: Cursor, rows: str) -> str:
    """Objects are compared as JSON text. A key that another record has gained, or a new order of keys, is no change."""
    objects = [
        (name, type) for name, type in cursor.describe(f"FROM {rows}") if re.search(r"STRUCT\(|^JSON", str(type))
    ]
    values = [
        f"CASE WHEN {column_sql(name)} IS NOT NULL THEN CAST({canonical_json_sql(json_sql(column_sql(name), type))} AS JSON)"
        f" END AS {identifier(name)}"
        for name, type in objects
    ]
    return f'(SELECT * REPLACE ({", ".join(values)}) FROM {rows} AS "#")' if values else rows


def _count_overwritten(driver: Driver, table: TableName, load: Load, key: Sequence[TargetColumn], mode: Mode) -> int:
    """Returns how many of the table's rows an upsert would change, or a history would close."""
    load = load.of_other_rows(load.source, load.columns)
    merge = HistoryMerge(driver, table, load, key) if mode == "history" else Merge(driver, table, load, key, ())
    return merge.count_differing()


def _in_a_schema_that_exists(driver: Driver, table: TableName, notes: list[str]) -> TableName:
    """Creates a new table's schema if there is none of that name, in any letter case."""
    schemas = driver.schemas()
    if schemas is None or not table.schema:
        return table
    position = position_of(table.schema, schemas)
    if position is not None:
        return table._replace(schema=schemas[position])
    # Two runs may each come to create it, for another table.
    driver.take_turn(TableName(table.schema, ""))
    driver.create_schema(table.schema)
    notes.append(f"Created the schema {table.schema}.")
    return table


def _target_columns_for(
    driver: Driver, table: TableName, insertion: Insertion, names: Mapping[str, str], key: Sequence[str]
) -> list[TargetColumn]:
    """Returns the column that each of the query's columns goes into. `names` has their names in the database."""
    every = driver.target_columns(table)
    if insertion.by_position is not None and not insertion.by_position:
        every = [target for target in every if not target.is_hidden and not target.is_computed]
    target_columns = [
        every[n] for n in insertion.positions(list(names.values()), [target.name for target in every], str(table))
    ]
    for name, target in zip(names, target_columns, strict=True):
        if target.is_computed and name not in key:
            raise NodeError(f"{driver.name} computes {target.name} in {table} itself. Leave that column out.")
    return target_columns


def _refuse_bad_keys(cursor: Cursor, source: str, key: Sequence[str]) -> None:
    """Refuses null and repeated keys.

    Which of two rows wins would be chance, and a null key would be added again every night.
    """
    if key:
        values = ", ".join(map(column_sql, key))
        empty = " OR ".join(f"{column_sql(name)} IS NULL" for name in key)
        for is_empty, shown in cursor.run(
            f"SELECT {empty}, concat_ws(', ', {values}) FROM {source} GROUP BY {values} HAVING count(*) > 1 OR {empty} LIMIT 1"
        ):
            raise bad_key(key, None if is_empty else shown)
