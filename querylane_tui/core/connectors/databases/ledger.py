"""The ledger: a table in which a database notes what each export has written, in the same transaction as the rows."""

from collections.abc import Sequence
from typing import Any

from querylane_tui.core.connectors.databases.driver import Driver, TableName
from querylane_tui.core.connectors.journal import PAGE, LedgerEntry
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import Scalar

LEDGER = "querylane_ledger"
_COLUMNS = (
    "account VARCHAR(40) PRIMARY KEY, project TEXT, environment TEXT, job TEXT, export TEXT,"
    " target TEXT, token VARCHAR(40), writes BIGINT, reached TEXT"
)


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
        """Returns the ledger's rows, without the pages of older files. Raises NoLedger."""
        return self._select(f"writes <> {PAGE}")

    def pages(self, account: str) -> list[LedgerEntry]:
        """Raises NoLedger."""
        return self._select(f"writes = {PAGE} AND token = {self._driver.placeholder}", [account])

    def _select(self, condition: str, parameters: Sequence[Scalar] = ()) -> list[LedgerEntry]:
        if not self._exists:
            return []
        table = self._driver.beside_parameters(self._table) if parameters else self._table
        rows = self._try(f"SELECT {', '.join(LedgerEntry._fields)} FROM {table} WHERE {condition}", parameters)
        return [LedgerEntry(*row)._replace(writes=int(row[7])) for row in rows]

    def write(self, entry: LedgerEntry) -> None:
        """Adds or updates a row, and creates the ledger if it is missing. Raises NoLedger."""
        driver = self._driver
        mark = self._driver.placeholder
        if not self._exists:
            try:
                with driver.trying():
                    driver.take_turn(self._name)
                    driver.create_for_good(f"CREATE TABLE IF NOT EXISTS {self._table} ({_COLUMNS})")
            except driver.errors as error:
                raise self._complaint(error) from error
            self._exists = True
        table = driver.beside_parameters(self._table)
        if not self._try(f"SELECT 1 FROM {table} WHERE account = {mark}", [entry.account]):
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
