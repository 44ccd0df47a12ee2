"""Writes rows into a table, inside a transaction that the caller commits."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.databases import looking
from querylane_tui.core.connectors.databases.driver import Driver, Load, TableName, TargetColumn
from querylane_tui.core.connectors.databases.history_mode import HistoryMerge
from querylane_tui.core.connectors.databases.ledger import Ledger, NoLedger
from querylane_tui.core.connectors.databases.merging import Merge, replace_rows, upsert_rows
from querylane_tui.core.connectors.databases.replacing_groups import day_to_empty, replace_groups
from querylane_tui.core.connectors.journal import Journal, Offer, TableFacts
from querylane_tui.core.connectors.resource_settings import name_parts
from querylane_tui.core.connectors.resources import DatabaseTable, Resource
from querylane_tui.core.connectors.write_modes import VALID_FROM, VALID_TO, Mode, has_own_column
from querylane_tui.core.local.casts import CastProof, refuse_changes
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.names import position_of
from querylane_tui.core.local.values import column_sql
from querylane_tui.core.problems import NodeError, unknown
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.sql.quoting import literal
from querylane_tui.core.wording import counted


@dataclass(frozen=True)
class Insertion:
    table: Sequence[str]
    mode: Mode = "append"
    key: Sequence[str] = ()
    creates: bool = False
    by_position: Sequence[str] | None = None
    """For SQL's own INSERT, the columns that it lists. An empty list means all of the table's."""
    by: Sequence[str] = ()
    deletes: bool = False
    adds_columns: bool = False
    newest: str | None = None

    def positions(self, names: Sequence[str], known: Sequence[str], table: str) -> list[int]:
        """Returns the position among the table's columns of each of the query's columns. Raises NodeError."""
        if self.by_position is None:
            wanted = names
        else:
            wanted = self.by_position or known
        if len(wanted) != len(names):
            raise NodeError(
                f"The query has {counted(len(names), 'column')} for {len(wanted)} of {table}. List the columns, or add BY NAME."
            )
        advice = ' To have it added, set new_columns = "add".' if self.creates and not self.adds_columns else ""
        return [_position(name, known, table, advice) for name in wanted]

    def columns_to_add(self, names: Sequence[str], known: Sequence[str]) -> list[str]:
        return [name for name in names if self.adds_columns and position_of(name, known) is None]

    def key_among(self, names: Sequence[str]) -> list[str]:
        return [names[_position(name, names, "key")] for name in self.key]

    def by_among(self, names: Sequence[str]) -> list[str]:
        return [names[_position(name, names, "by")] for name in self.by]

    def newest_among(self, names: Sequence[str]) -> str | None:
        return self.newest and names[_position(self.newest, names, "newest")]

    def refuse_own_columns(self, names: Sequence[str]) -> None:
        for name in (VALID_FROM, VALID_TO):
            if self.mode == "history" and position_of(name, names) is not None:
                raise has_own_column(name)

    def note(self, rows: int, table: str, connection: str, *, is_new: bool) -> str:
        wording = {
            "append": "Added {} to",
            "replace": "Put {} in place of all in",
            "upsert": "Upserted {} into",
            "history": "Kept the history of {} in",
        }
        if self.by:
            wording["replace"] = "Put {} in place of their groups in"
        note = f"{wording[self.mode].format(counted(rows, 'row'))} {table} on {connection}"
        if is_new:
            return f"{note}, a new table."
        return f"{note}."


class Written(NamedTuple):
    notes: list[str]
    in_ledger: bool


def insertion_of(step: Step, target: Resource) -> tuple[Connection, Insertion]:
    """Describes the write of a `table` value, or of SQL's own INSERT on a connection."""
    if isinstance(target, DatabaseTable):
        settings = target.settings
        return target.connection, Insertion(
            name_parts(settings.name),
            settings.mode,
            settings.key or (),
            creates=True,
            by=settings.by or (),
            deletes=settings.deletes,
            adds_columns=settings.new_columns == "add",
            newest=settings.newest,
        )
    assert isinstance(target, Connection)
    return target, Insertion(step.table, by_position=step.columns)


def write_table(
    driver: Driver,
    cursor: Cursor,
    rows: str,
    insertion: Insertion,
    file: Path,
    journal: Journal,
    digest: Callable[[], str],
) -> Written | None:
    """Writes `rows`, a table on the cursor, to the database. Returns None if it has had them. Raises NodeError."""
    moment = ""
    if insertion.mode == "history":
        insertion.refuse_own_columns([name for name, _ in cursor.describe(f"FROM {rows}")])
        moment = f"CAST({literal(journal.valid_from())} AS TIMESTAMPTZ)"
        rows = f"(SELECT *, {moment} AS {VALID_FROM}, {moment} AS {VALID_TO} FROM {rows})"
    columns = cursor.describe(f"FROM {rows}")
    names = [name for name, _ in columns]
    key = insertion.key_among(names)
    newest = insertion.newest_among(names)
    if newest:
        ranking = f"PARTITION BY {', '.join(map(column_sql, key))} ORDER BY {column_sql(newest)} DESC NULLS LAST"
        rows = f'(SELECT DISTINCT * FROM {rows} AS "#" QUALIFY rank() OVER ({ranking}) = 1)'
    source = f'{rows} AS "#"'
    _refuse_bad_keys(cursor, source, key)
    with driver.working(cursor):
        driver.take_turn(driver.find(insertion.table) or driver.qualify(insertion.table))
        # Look again, since the run before ours may have created it.
        if insertion.creates:
            found = driver.find(insertion.table)
        else:
            found = driver.require(insertion.table)
        table = found or driver.qualify(insertion.table)
        changes: list[str] = []
        if not found:
            table = _in_a_schema_that_exists(driver, table, changes)
            driver.create(table, columns, [*key, VALID_FROM] if moment else key)
        elif insertion.adds_columns:
            known = [target.name for target in driver.target_columns(table)]
            # A table that lacks the key, or the columns of a history, isn't the table that was meant.
            essential = [*key, *insertion.by_among(names), *([VALID_FROM, VALID_TO] if moment else [])]
            insertion.positions(essential, known, str(table))
            for name in insertion.columns_to_add(names, known):
                driver.add_column(table, name, dict(columns)[name])
                changes.append(f"Added the column {name} to {table}.")
        target_columns = _target_columns_for(driver, table, insertion, names)
        values = [
            (column_sql(name), type, target) for (name, type), target in zip(columns, target_columns, strict=True)
        ]
        conditions = {
            target.name: CastProof(value, driver.holds(value, type, target), f"{target.declared} in {table}")
            for value, type, target in values
        }
        refuse_changes(cursor, source, conditions)
        load = Load(cursor, source, values, file)
        (count,) = cursor.one(f"SELECT count(*) FROM {rows}")
        key_columns = [target_columns[names.index(name)] for name in key]
        ledger = Ledger(driver, table.schema)
        # Only an append of batches can't do without a ledger.
        tolerated = () if insertion.mode == "append" and journal.takes_batches and count else (NoLedger,)
        entries = None
        with suppress(*tolerated):
            entries = ledger.entries()
        facts = TableFacts(
            name=f"{table} on {driver.name}",
            exists=bool(found),
            entries=entries,
            is_empty=lambda: not found or looking.is_empty(driver, table),
            count=partial(looking.count_rows, driver, table),
            has_some_of_the_rows=partial(looking.has_some_of, driver, table, load),
            difference=cache(partial(looking.compare, driver, table, load, rows)),
            count_overwritten=partial(_count_overwritten, driver, table, load, key_columns, insertion.mode),
        )
        action = journal.admit(Offer(count, digest, facts))
        if action == "skip":
            return None
        if action == "write_missing" and facts.difference():
            load = load.of_other_rows(f'{looking.MISSING_ROWS} AS "#"', values)
            (count,) = cursor.one(f"SELECT count(*) FROM {looking.MISSING_ROWS}")
        if insertion.mode == "history":
            merge = HistoryMerge(driver, table, load, key_columns)
            if insertion.deletes:
                merge.close_absent_keys(f'(SELECT {moment} AS {VALID_TO}) AS "#"')
            merge.close_and_open()
        elif insertion.by:
            by = insertion.by_among(names)
            replace_groups(driver, table, load, by, day_to_empty(load, by, journal))
        elif not found or insertion.mode == "append":
            driver.load(driver.quote_table(table), load)
        elif insertion.mode == "replace":
            replace_rows(driver, table, load)
        else:
            upsert_rows(driver, table, load, key_columns, target_columns[names.index(newest)] if newest else None)
        in_ledger = False
        if entries is not None:
            with suppress(*tolerated):
                for entry in journal.ledger_entries(entries):
                    ledger.write(entry)
                in_ledger = True
        remarks = driver.finish_table(table, target_columns)
    return Written([insertion.note(count, str(table), driver.name, is_new=not found), *changes, *remarks], in_ledger)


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
    driver: Driver, table: TableName, insertion: Insertion, names: Sequence[str]
) -> list[TargetColumn]:
    """Returns the column that each of the query's columns goes into."""
    every = driver.target_columns(table)
    if insertion.by_position is not None and not insertion.by_position:
        every = [target for target in every if not target.is_hidden and not target.is_computed]
    target_columns = [every[n] for n in insertion.positions(names, [target.name for target in every], str(table))]
    key = insertion.key_among(names)
    for name, target in zip(names, target_columns, strict=True):
        if target.is_computed and name not in key:
            raise NodeError(f"{driver.name} computes {target.name} in {table} itself. Leave that column out.")
    return target_columns


def _position(name: str, names: Sequence[str], where: str, advice: str = "") -> int:
    position = position_of(name, names)
    if position is None:
        raise NodeError(f"{where}: {unknown('column', name, names)}{advice}")
    return position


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


def bad_key(key: Sequence[str], repeated: str | None) -> NodeError:
    if repeated is None:
        return NodeError(f"The key ({', '.join(key)}) is null in a row.")
    return NodeError(f"The key ({', '.join(key)}) is {repeated} in more than one row.")
