"""Rows into a table, inside a transaction that the caller commits."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from querylane_tui.core.connectors.casts import refuse_changes
from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.databases.driver import Driver, Load, Slot
from querylane_tui.core.connectors.resource_settings import name_parts
from querylane_tui.core.connectors.resources import DatabaseTable, Resource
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


def insertion_of(step: Step, target: Resource) -> tuple[Connection, Insertion]:
    """For a `table` value, or for SQL's own INSERT on a connection."""
    if isinstance(target, DatabaseTable):
        settings = target.settings
        return target.connection, Insertion(name_parts(settings.name), settings.mode, settings.key or (), creates=True)
    assert isinstance(target, Connection)
    return target, Insertion(step.table, by_position=step.columns)


def write_table(driver: Driver, cursor: Cursor, rows: str, insertion: Insertion, file: Path) -> str:
    """`rows` is a table on the cursor. Returns a note for the Log."""
    source, columns = f'{rows} AS "#"', cursor.describe(f"FROM {rows}")
    names = [name for name, _ in columns]
    key = insertion.key_among(names)
    _refuse_bad_keys(cursor, source, key)
    with driver.working(cursor):
        table = driver.find(insertion.table) if insertion.creates else driver.require(insertion.table)
        created = table is None
        if table is None:
            driver.create(table := driver.qualify(insertion.table), columns, key)
        every = driver.slots(table)
        slots = [every[n] for n in insertion.places(names, [slot.name for slot in every], str(table))]
        load = Load(
            cursor,
            source,
            [(column_sql(name), type, slot) for (name, type), slot in zip(columns, slots, strict=True)],
            file,
        )
        conditions = {
            slot.name: (value, driver.holds(value, type, slot), f"{slot.declared} in {table}")
            for value, type, slot in load.columns
        }
        refuse_changes(cursor, source, conditions)
        if insertion.mode == "replace":
            driver.execute(
                f"DELETE FROM {driver.spell(table)}"
            )  # not TRUNCATE, which readers would see and MySQL would commit
        if insertion.mode == "upsert" and not created:
            _upsert(driver, driver.spell(table), load, [slots[names.index(name)] for name in key])
        else:
            driver.load(driver.spell(table), load)
    (count,) = cursor.one(f"SELECT count(*) FROM {rows}")
    return insertion.note(count, str(table), driver.name, is_new=created)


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


def _upsert(driver: Driver, table: str, load: Load, key: Sequence[Slot]) -> None:
    """Through a temporary table, so that it needs no unique index and goes by this key and no other."""
    staged = driver.quote(f"querylane_{secrets.token_hex(4)}")
    names = [driver.quote(slot.name) for _, _, slot in load.columns]
    keys = [driver.quote(slot.name) for slot in key]
    listed, matching = ", ".join(names), " AND ".join(f"t.{each} = s.{each}" for each in keys)
    driver.execute(f"CREATE TEMPORARY TABLE {staged} AS SELECT {listed} FROM {table} LIMIT 0")
    driver.load(staged, load)
    if others := [name for name in names if name not in keys]:
        driver.execute(driver.update_from(table, staged, others, matching))
    picked = ", ".join(f"s.{name}" for name in names)
    driver.execute(
        f"INSERT INTO {table} ({listed}) SELECT {picked} FROM {staged} AS s LEFT JOIN {table} AS t ON {matching} WHERE t.{keys[0]} IS NULL"
    )
