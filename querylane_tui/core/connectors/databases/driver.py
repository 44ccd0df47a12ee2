"""What each kind of database must be able to do, and how to get one."""

import pkgutil
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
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
    is_computed: bool = False
    """Whether the database works out its value from the row's others."""
    is_fixed: bool = False
    """Whether it can be given a value only when its row is added."""
    is_hidden: bool = False
    """Whether an INSERT that lists no columns leaves it out."""


@dataclass(frozen=True)
class Reference:
    """A foreign key. If it acts, the database changes the child's rows when those that they refer to change."""

    child: TableName
    columns: Sequence[str]
    parent_columns: Sequence[str]
    acts_on_delete: bool
    acts_on_update: bool
    is_readable: bool = True
    """Whether we can see all of the child's rows."""


class Fetched(NamedTuple):
    select: str
    """The DuckDB query that reads the rows with their types."""
    inferred: Collection[str] = ()
    """The columns whose type came from their values, and so could differ from batch to batch."""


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
    search_path: Sequence[str]
    """The schemas that a bare name is looked for in. A new table goes in the first."""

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
        schemas = parts[:1] if len(parts) == 2 else self.search_path
        wanted = [TableName(schema, parts[-1]) for schema in schemas]
        tables = self.tables()
        exact = [table for table in wanted if table in tables]
        alike = [table for each in wanted for table in tables if str(table).lower() == str(each).lower()]
        return next(iter(exact + alike), None)

    def require(self, parts: Sequence[str]) -> TableName:
        if table := self.find(parts):
            return table
        raise NodeError(f"{self.name}: {unknown('table', str(self.qualify(parts)), map(str, self.tables()))}")

    def qualify(self, parts: Sequence[str]) -> TableName:
        return TableName(*parts) if len(parts) == 2 else TableName(self.search_path[0], parts[0])

    def create(self, table: TableName, columns: Sequence[tuple[str, DuckDBPyType]], key: Sequence[str]) -> None:
        self.execute(self.definition(table, columns, key))

    def definition(self, table: TableName, columns: Sequence[tuple[str, DuckDBPyType]], key: Sequence[str]) -> str:
        parts = [f"{self.quote(name)} {self.type_for(type, len(key) if name in key else 0)}" for name, type in columns]
        parts += [f"PRIMARY KEY ({', '.join(map(self.quote, key))})"] if key else []
        return f"CREATE TABLE {self.spell(table)} ({', '.join(parts)})"

    def stage(self, name: str, table: str, columns: Sequence[str], key: Sequence[Slot]) -> None:
        """Makes an empty temporary table with these columns of another."""
        self.execute(f"CREATE TEMPORARY TABLE {name} AS SELECT {', '.join(columns)} FROM {table} LIMIT 0")

    def staged_keys(self, staged: str, table: str, key: Sequence[str]) -> str:
        """A source of the staged keys, in which they compare as they do in the table."""
        return staged

    def is_text(self, slot: Slot) -> bool:
        """Whether a collation may decide which of its values are equal."""
        return re.search("(?i)char|text|clob|^name$|^$", slot.declared) is not None

    def differ(self, one: str, other: str) -> str:
        """The condition that two texts aren't the very same, whatever their collation."""
        raise NotImplementedError

    def insert_from(self, table: str, columns: Sequence[str], select: str) -> str:
        return f"INSERT INTO {table} ({', '.join(columns)}) {select}"

    def delete_unless(self, table: str, condition: str) -> str:
        """The table is called `t` in the condition."""
        return f"DELETE FROM {table} AS t WHERE NOT {condition}"

    def beside_parameters(self, name: str) -> str:
        """A spelled name, for a statement that has placeholders."""
        return name.replace("%", "%%") if self.placeholder == "%s" else name

    def trying(self) -> AbstractContextManager[object]:
        """A block whose failure leaves the transaction usable."""
        return nullcontext()

    def create_for_good(self, definition: str) -> None:
        """A table that other runs may come to use, and so isn't dropped if this one fails."""
        self.execute(definition)

    def has_refused(self, error: Exception) -> bool:
        """Whether this error of a commit is the database's answer, and not a lost connection."""
        return True

    def delete(self, statement: str) -> None:
        self.execute(statement)

    def take_turn(self, table: TableName) -> None:
        """Waits until no other run is writing the table, and keeps them out until this transaction ends."""

    def hold_rows(self, table: TableName) -> None:
        """Keeps everyone from adding a row that refers to one of this table's, until this transaction ends."""

    def references_to(self, table: TableName) -> list[Reference]:
        return []

    def tables_behind(self, table: TableName) -> list[TableName]:
        """Those that a write to this view, or partitioned table, goes to."""
        return []

    def is_filtered(self, table: TableName) -> bool:
        """Whether a view or a security policy may keep rows from us."""
        return False

    def finish_table(self, table: TableName, slots: Sequence[Slot]) -> list[str]:
        """After these columns were written. Returns notes for the Log."""
        return []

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

    def fetch(self, sql: str, parameters: Sequence[Any], cursor: Cursor, file: Path) -> Fetched:
        """Streams a query's rows to the file."""
        raise NotImplementedError

    def fetch_table(self, table: TableName, cursor: Cursor, file: Path) -> Fetched:
        return self.fetch(f"SELECT * FROM {self.spell(table)}", (), cursor, file)

    def slots(self, table: TableName) -> list[Slot]:
        raise NotImplementedError

    def type_for(self, type: DuckDBPyType, key_columns: int) -> str:
        """A new column's type: wide enough for any value of its kind. `key_columns` is 0 outside the key."""
        raise NotImplementedError

    def load(self, table: str, load: Load) -> None:
        raise NotImplementedError

    def execute(self, sql: str) -> int:
        """Returns how many rows it changed, if the database says."""
        raise NotImplementedError

    def ask(self, sql: str, parameters: Sequence[Any] = ()) -> Sequence[tuple[Any, ...]]:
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
