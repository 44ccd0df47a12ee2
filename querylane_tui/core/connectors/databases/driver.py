"""What each kind of database must be able to do, and how to get one."""

import pkgutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.connectors.casts import survives
from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.problems import NodeError, needing_extra, unknown
from querylane_tui.core.sql.quoting import identifier

CONNECT_SECONDS = 10
_DRIVERS = {
    "postgres": "connectors.databases.postgres_driver:Postgres",
    "mysql": "connectors.databases.mysql_driver:MySql",
    "sqlite": "connectors.databases.sqlite_driver:Sqlite",
    "duckdb": "connectors.databases.duckdb_driver:DuckFile",
    "spark": "engines.spark.driver:SparkTables",
}


class TableName(NamedTuple):
    schema: str
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


@dataclass(frozen=True)
class Slot:
    """A column of a destination table."""

    name: str
    declared: str
    """Its type, in the database's words."""
    model: DuckDBPyType | None
    """The DuckDB type that holds the same values, if there is one."""
    length: int | None = None
    """The most characters of text."""
    precision: int | None = None
    """The most digits after a time's seconds."""


@dataclass(frozen=True)
class Load:
    """Rows on their way to a table."""

    cursor: Cursor
    source: str
    columns: Sequence[tuple[str, DuckDBPyType, Slot]]
    """The SQL and type of each value, and where it goes."""
    file: Path


class Driver:
    """One connection, in one transaction. Its library's errors become NodeError inside `working`."""

    errors: ClassVar[tuple[type[Exception], ...]]
    placeholder: ClassVar[str] = "%s"
    default_schema: str

    def __init__(self, connection: Connection, scratch: Path, *, writable: bool) -> None:
        self.name = connection.name

    @contextmanager
    def working(self, cursor: Cursor) -> Iterator[None]:
        try:
            with cursor.on_cancel(self.cancel):
                yield
        except self.errors as error:
            cursor.check_cancelled()
            raise NodeError(f"{self.name}: {self.explain(error)}") from error

    @staticmethod
    def explain(error: Exception) -> str:
        return " ".join(str(error).split())

    def quote(self, name: str) -> str:
        return identifier(name)

    def spell(self, table: TableName) -> str:
        return f"{self.quote(table.schema)}.{self.quote(table.name)}"

    def find(self, parts: Sequence[str]) -> TableName | None:
        """`table` or `schema.table`, in another letter case if there is none in this one."""
        wanted = self.qualify(parts)
        found = [table for table in self.tables() if str(table).lower() == str(wanted).lower()]
        return wanted if wanted in found else next(iter(found), None)

    def require(self, parts: Sequence[str]) -> TableName:
        if table := self.find(parts):
            return table
        raise NodeError(f"{self.name}: {unknown('table', str(self.qualify(parts)), map(str, self.tables()))}")

    def qualify(self, parts: Sequence[str]) -> TableName:
        return TableName(*parts) if len(parts) == 2 else TableName(self.default_schema, parts[0])

    def create(self, table: TableName, columns: Sequence[tuple[str, DuckDBPyType]], key: Sequence[str]) -> None:
        self.execute(self.definition(table, columns, key))

    def definition(self, table: TableName, columns: Sequence[tuple[str, DuckDBPyType]], key: Sequence[str]) -> str:
        parts = [f"{self.quote(name)} {self.type_for(type, len(key) if name in key else 0)}" for name, type in columns]
        parts += [f"PRIMARY KEY ({', '.join(map(self.quote, key))})"] if key else []
        return f"CREATE TABLE {self.spell(table)} ({', '.join(parts)})"

    def update_from(self, table: str, staged: str, columns: Sequence[str], matching: str) -> str:
        """The tables are called `t` and `s` in `matching`."""
        return f"UPDATE {table} AS t SET {', '.join(f'{each} = s.{each}' for each in columns)} FROM {staged} AS s WHERE {matching}"

    def holds(self, value: str, type: DuckDBPyType, slot: Slot) -> str:
        """The condition that the column keeps the value as it is."""
        conditions = [survives(value, type, slot.model)] if slot.model else []
        if slot.length is not None:
            conditions.append(f"length(CAST({value} AS VARCHAR)) <= {slot.length}")
        if slot.precision is not None and slot.precision < 6:
            conditions.append(f"microsecond(TRY_CAST({value} AS {slot.model})) % {10 ** (6 - slot.precision)} = 0")
        return " AND ".join(each for each in conditions if each != "true") or "true"

    def tables(self) -> list[TableName]:
        raise NotImplementedError

    def fetch(self, sql: str, parameters: Sequence[Any], cursor: Cursor, file: Path) -> str:
        """Streams a query's rows to the file, and returns the DuckDB query that reads them with their types."""
        raise NotImplementedError

    def fetch_table(self, table: TableName, cursor: Cursor, file: Path) -> str:
        return self.fetch(f"SELECT * FROM {self.spell(table)}", (), cursor, file)

    def slots(self, table: TableName) -> list[Slot]:
        raise NotImplementedError

    def type_for(self, type: DuckDBPyType, key_columns: int) -> str:
        """A new column's type: wide enough for any value of its kind. `key_columns` is 0 outside the key."""
        raise NotImplementedError

    def load(self, table: str, load: Load) -> None:
        raise NotImplementedError

    def execute(self, sql: str) -> None:
        raise NotImplementedError

    def commit(self) -> None:
        raise NotImplementedError

    def cancel(self) -> None:
        """Called from another thread."""
        raise NotImplementedError

    def close(self) -> None:
        """Rolls back what isn't committed. Never raises."""
        raise NotImplementedError


def connect(connection: Connection, scratch: Path, *, writable: bool) -> Driver:
    """Raises NodeError."""
    with needing_extra(connection.type):
        kind: type[Driver] = pkgutil.resolve_name(f"querylane_tui.core.{_DRIVERS[connection.type]}")
    failures: tuple[type[Exception], ...] = (*kind.errors, NodeError, OSError)
    try:
        return kind(connection, scratch, writable=writable)
    except failures as error:
        raise NodeError(f"Can't connect to {connection.name}: {kind.explain(error)}") from error


def file_of(connection: Connection, *, writable: bool) -> Path:
    """Of a database that is one file. Raises NodeError."""
    path = Path(connection.path("path") or "")
    if writable:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.is_file():
        raise NodeError(f"There is no file {connection.get('path')}.")
    return path
