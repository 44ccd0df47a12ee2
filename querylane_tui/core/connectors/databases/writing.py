"""Rows into a table, inside a transaction that the caller commits."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from querylane_tui.core.connectors.casts import refuse_changes
from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.databases.driver import Driver, Load, Slot, TableName
from querylane_tui.core.connectors.databases.ledger import Ledger, NoLedger, facts_of
from querylane_tui.core.connectors.databases.merging import replace_rows, upsert_rows
from querylane_tui.core.connectors.resource_settings import name_parts
from querylane_tui.core.connectors.resources import DatabaseTable, Resource
from querylane_tui.core.connectors.tickets import Entry, Ticket
from querylane_tui.core.engines.comparisons import position_of
from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.engines.duck.values import column_sql
from querylane_tui.core.problems import NodeError, unknown
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.wording import counted


@dataclass(frozen=True)
class Insertion:
    table: Sequence[str]
    mode: Literal["append", "replace", "upsert"] = "append"
    key: Sequence[str] = ()
    creates: bool = False
    by_position: Sequence[str] | None = None
    """For SQL's own INSERT: the columns that it lists, which if there are none means the table's."""

    def places(self, names: Sequence[str], known: Sequence[str], table: str) -> list[int]:
        """For each of the query's columns, its position among the table's. Raises NodeError."""
        wanted = names if self.by_position is None else self.by_position or known
        if len(wanted) != len(names):
            raise NodeError(
                f"The query has {counted(len(names), 'column')} for {len(wanted)} of {table}. List the columns, or add BY NAME."
            )
        return [_position(name, known, table) for name in wanted]

    def key_among(self, names: Sequence[str]) -> list[str]:
        return [names[_position(name, names, "key")] for name in self.key]

    def note(self, rows: int, table: str, connection: str, *, is_new: bool) -> str:
        verb = {"append": "Added {} to", "replace": "Put {} in place of all in", "upsert": "Upserted {} into"}[
            self.mode
        ]
        return f"{verb.format(counted(rows, 'row'))} {table} on {connection}{', a new table' * is_new}."


class Written(NamedTuple):
    notes: list[str]
    in_ledger: bool


def insertion_of(step: Step, target: Resource) -> tuple[Connection, Insertion]:
    """For a `table` value, or for SQL's own INSERT on a connection."""
    if isinstance(target, DatabaseTable):
        settings = target.settings
        return target.connection, Insertion(name_parts(settings.name), settings.mode, settings.key or (), creates=True)
    assert isinstance(target, Connection)
    return target, Insertion(step.table, by_position=step.columns)


def write_table(driver: Driver, cursor: Cursor, rows: str, insertion: Insertion, file: Path, ticket: Ticket) -> Written:
    """`rows` is a table on the cursor."""
    source = f'{rows} AS "#"'
    columns = cursor.describe(f"FROM {rows}")
    names = [name for name, _ in columns]
    key = insertion.key_among(names)
    _refuse_bad_keys(cursor, source, key)
    with driver.working(cursor):
        driver.take_turn(driver.find(insertion.table) or driver.qualify(insertion.table))
        # Looked for again, since the run before ours may have created it.
        found = driver.find(insertion.table) if insertion.creates else driver.require(insertion.table)
        table = found or driver.qualify(insertion.table)
        if not found:
            driver.create(table, columns, key)
        slots = _slots_for(driver, table, insertion, names)
        values = [(column_sql(name), type, slot) for (name, type), slot in zip(columns, slots, strict=True)]
        conditions = {
            slot.name: (value, driver.holds(value, type, slot), f"{slot.declared} in {table}")
            for value, type, slot in values
        }
        refuse_changes(cursor, source, conditions)
        load = Load(cursor, source, values, file)
        (count,) = cursor.one(f"SELECT count(*) FROM {rows}")
        in_ledger = False
        if insertion.mode == "append" and count:
            in_ledger = _append(driver, table, load, ticket)
        elif not found or insertion.mode == "append":
            driver.load(driver.spell(table), load)
        elif insertion.mode == "replace":
            replace_rows(driver, table, load)
        else:
            upsert_rows(driver, table, load, [slots[names.index(name)] for name in key])
        remarks = driver.finish_table(table, slots)
    return Written([insertion.note(count, str(table), driver.name, is_new=not found), *remarks], in_ledger)


def _append(driver: Driver, table: TableName, load: Load, ticket: Ticket) -> bool:
    """Returns whether the ledger will have it."""
    ledger = Ledger(driver, table.schema)
    entries = None
    tolerated = () if ticket.needs_a_ledger else (NoLedger,)
    with suppress(*tolerated):
        entries = ledger.entries()
    ticket.review(facts_of(driver, table, load, entries))
    driver.load(driver.spell(table), load)
    if entries is not None:
        with suppress(*tolerated):
            ledger.write(ticket.entry, is_new=all(each.account != ticket.entry.account for each in entries))
            return True
    return False


def last_entry(driver: Driver, cursor: Cursor, parts: Sequence[str], account: str) -> Entry | None:
    """Waits for the table first: the transaction of a run that was killed may not have ended yet."""
    with driver.working(cursor):
        table = driver.find(parts) or driver.qualify(parts)
        driver.take_turn(table)
        return next((entry for entry in Ledger(driver, table.schema).entries() if entry.account == account), None)


def _slots_for(driver: Driver, table: TableName, insertion: Insertion, names: Sequence[str]) -> list[Slot]:
    """Where each of the query's columns goes."""
    every = driver.slots(table)
    if insertion.by_position is not None and not insertion.by_position:
        every = [slot for slot in every if not slot.is_hidden and not slot.is_computed]
    slots = [every[n] for n in insertion.places(names, [slot.name for slot in every], str(table))]
    key = insertion.key_among(names)
    for name, slot in zip(names, slots, strict=True):
        if slot.is_computed and name not in key:
            raise NodeError(f"{driver.name} computes {slot.name} in {table} itself. Leave that column out.")
    return slots


def _position(name: str, names: Sequence[str], where: str) -> int:
    if (position := position_of(name, names)) is None:
        raise NodeError(f"{where}: {unknown('column', name, names)}")
    return position


def _refuse_bad_keys(cursor: Cursor, source: str, key: Sequence[str]) -> None:
    """Which of two rows with one key wins would be chance, and a null key would be added again every night."""
    if key:
        values = ", ".join(map(column_sql, key))
        empty = " OR ".join(f"{column_sql(name)} IS NULL" for name in key)
        for is_empty, shown in cursor.run(
            f"SELECT {empty}, concat_ws(', ', {values}) FROM {source} GROUP BY {values} HAVING count(*) > 1 OR {empty} LIMIT 1"
        ):
            raise bad_key(key, None if is_empty else shown)


def bad_key(key: Sequence[str], repeated: str | None) -> NodeError:
    return NodeError(
        f"The key ({', '.join(key)}) is {'null in a row' if repeated is None else f'{repeated} in more than one row'}."
    )
