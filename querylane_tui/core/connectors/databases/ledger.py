"""The ledger: a table in which a database notes each export's last append, in the same transaction as the rows."""

from collections.abc import Sequence
from typing import Any

from querylane_tui.core.connectors.databases.driver import Driver, Load, TableName
from querylane_tui.core.connectors.journal import LedgerEntry, TableFacts
from querylane_tui.core.local.values import INTEGERS, kind_of
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import Scalar

LEDGER = "querylane_ledger"
_COLUMNS = (
    "account VARCHAR(40) PRIMARY KEY, project TEXT, environment TEXT, job TEXT, export TEXT,"
    " target TEXT, token VARCHAR(40), writes BIGINT, reached TEXT"
)
_COMPARED_ROWS = 32
_COMPARED_COLUMNS = 12


class NoLedger(NodeError):
    """This user can't create, read or write the ledger."""


class Ledger:
    """The ledger of one schema. Use it inside `driver.working`."""

    def __init__(self, driver: Driver, schema: str) -> None:
        self._driver = driver
        self._name = TableName(schema, LEDGER)
        self._table = driver.quote_table(self._name)
        self._exists = self._name in driver.tables()

    def entries(self) -> list[LedgerEntry]:
        """Returns the ledger's rows. Raises NoLedger."""
        if not self._exists:
            return []
        rows = self._try(f"SELECT {', '.join(LedgerEntry._fields)} FROM {self._table}")
        return [LedgerEntry(*row)._replace(writes=int(row[7])) for row in rows]

    def write(self, entry: LedgerEntry, *, is_new: bool) -> None:
        """Adds or updates an account's row, and creates the ledger if it is missing. Raises NoLedger."""
        driver = self._driver
        mark = self._driver.placeholder
        if not self._exists:
            try:
                with driver.trying():
                    driver.take_turn(self._name)
                    driver.create_for_good(f"CREATE TABLE IF NOT EXISTS {self._table} ({_COLUMNS})")
            except driver.errors as error:
                raise self._complaint(error) from error
        table = driver.beside_parameters(self._table)
        if is_new:
            self._try(
                f"INSERT INTO {table} ({', '.join(LedgerEntry._fields)}) VALUES ({', '.join([mark] * len(entry))})",
                entry,
            )
        else:
            changes = ", ".join(f"{name} = {mark}" for name in LedgerEntry._fields[1:])
            self._try(f"UPDATE {table} SET {changes} WHERE account = {mark}", (*entry[1:], entry.account))

    def _try(self, sql: str, parameters: Sequence[Scalar] = ()) -> Sequence[tuple[Any, ...]]:
        try:
            with self._driver.trying():
                return self._driver.ask(sql, parameters)
        except self._driver.errors as error:
            raise self._complaint(error) from error

    def _complaint(self, error: Exception) -> NoLedger:
        return NoLedger(
            f"{self._driver.name}: Appending each row once needs the table {self._name}, which this user can't use:"
            f" {self._driver.explain(error).rstrip('.')}. Nothing was written. Have its owner run:"
            f" CREATE TABLE IF NOT EXISTS {self._table} ({_COLUMNS});"
            f" GRANT SELECT, INSERT, UPDATE ON {self._table} TO this user."
        )


def facts_of(driver: Driver, table: TableName, load: Load, entries: Sequence[LedgerEntry] | None) -> TableFacts:
    return TableFacts(
        f"{table} on {driver.name}",
        entries,
        is_empty=lambda: not _finds(driver, f"SELECT 1 FROM {driver.quote_table(table)} LIMIT 1", []),
        has_some_of_the_rows=lambda: _has_some_of(driver, table, load),
    )


def _has_some_of(driver: Driver, table: TableName, load: Load) -> bool:
    """Whether the table may have some of the rows already.

    It compares whole numbers and text only, since a time may be the time of the load. Without any such column, the
    answer is yes.
    """
    compared = [
        (value, driver.beside_parameters(driver.quote(target.name)))
        for value, type, target in load.columns
        if (type.id in INTEGERS and target.duckdb_type is not None and target.duckdb_type.id in INTEGERS)
        or (kind_of(type) == "varchar" and driver.is_text(target) and "json" not in target.declared.lower())
    ][:_COMPARED_COLUMNS]
    if not compared:
        return True
    select = f"SELECT {', '.join(value for value, _ in compared)} FROM {load.source}"
    rows = load.cursor.run(f"({select} LIMIT {_COMPARED_ROWS}) UNION ALL ({select} USING SAMPLE {_COMPARED_ROWS})")
    alternatives = []
    for row in rows:
        tests = (
            f"{name} IS NULL" if value is None else f"{name} = {driver.placeholder}"
            for value, (_, name) in zip(row, compared, strict=True)
        )
        alternatives.append(f"({' AND '.join(tests)})")
    query = (
        f"SELECT 1 FROM {driver.beside_parameters(driver.quote_table(table))} WHERE {' OR '.join(alternatives)} LIMIT 1"
    )
    return _finds(driver, query, [value for row in rows for value in row if value is not None])


def _finds(driver: Driver, query: str, parameters: Sequence[Scalar]) -> bool:
    """Whether the query has a row.

    A table that this user may not read could hold anything, so an error counts as yes.
    """
    try:
        with driver.trying():
            return bool(driver.ask(query, parameters))
    except driver.errors:
        return True
