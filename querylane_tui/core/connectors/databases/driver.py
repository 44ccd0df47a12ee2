"""What a database's driver must be able to do."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.databases.narrowing import Family, Part
from querylane_tui.core.local.casts import survives
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.values import Columns
from querylane_tui.core.problems import NodeError, TransientError, unknown
from querylane_tui.core.sql.quoting import Scalar, identifier
from querylane_tui.store.records import Column

CONNECT_SECONDS = 10


class TableName(NamedTuple):
    schema: str
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


@dataclass(frozen=True)
class TargetColumn:
    """A column of a destination table."""

    name: str
    declared: str
    """The column's type, in the database's words."""
    duckdb_type: DuckDBPyType | None
    """The DuckDB type that holds the same values, if there is one."""
    length: int | None = None
    """The most characters of text that the column holds."""
    precision: int | None = None
    """The most digits that the column keeps after a time's seconds."""
    is_computed: bool = False
    """Whether the database works out the column's value from the row's other values."""
    is_fixed: bool = False
    """Whether the column can be given a value only when its row is added."""
    is_hidden: bool = False
    """Whether an INSERT that lists no columns leaves this one out."""


@dataclass(frozen=True)
class Reference:
    """A foreign key. If it acts, the database changes the child's rows when the rows that they refer to change."""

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
    columns: Sequence[tuple[str, DuckDBPyType, TargetColumn]]
    """The SQL and type of each value, and the column that it goes into."""
    file: Path

    def of_other_rows(self, source: str, columns: Sequence[tuple[str, DuckDBPyType, TargetColumn]]) -> "Load":
        return Load(self.cursor, source, columns, self.file.with_name(f"{self.file.name}-other"))


class Driver:
    """One connection, in one transaction.

    A new database implements the methods that raise NotImplementedError. The others give standard SQL, and are
    overridden where the database differs. Inside `working`, the library's errors become NodeError.
    """

    errors: ClassVar[tuple[type[Exception], ...]]
    """The errors that the driver's library raises."""
    placeholder: ClassVar[str] = "%s"
    until_the_commit: ClassVar[str] = ""
    """The clause that ends a temporary table with its transaction."""
    has_structs: ClassVar[bool] = False
    fingerprint_type: ClassVar[str] = "VARCHAR(64)"
    system_schemas: ClassVar[tuple[str, ...]] = ("information_schema",)
    """The schemas that the app leaves out when it lists tables."""
    search_path: Sequence[str]
    how_to_retype = ""
    """Ends the advice to change a column's type, where no one statement does that."""
    """The schemas that a bare name is looked for in. A new table goes in the first."""

    def __init__(self, connection: Connection, scratch: Path, *, writable: bool) -> None:
        self.name = connection.name
        self.last_steps: list[Callable[[], None]] = []
        """What has been put off until the transaction's other writes are made. The latest is done first."""

    @contextmanager
    def working(self, cursor: Cursor) -> Iterator[None]:
        try:
            with cursor.on_cancel(self.cancel):
                yield
        except self.errors as error:
            cursor.check_cancelled()
            raise self.failure(self.name, error) from error

    @classmethod
    def failure(cls, heading: str, error: Exception) -> NodeError:
        kind = TransientError if cls.may_pass(error) else NodeError
        return kind(f"{heading}: {cls.explain(error)}")

    @staticmethod
    def may_pass(error: Exception) -> bool:
        """Whether one of the library's errors may pass by itself, as an outage or a lock does."""
        return False

    @staticmethod
    def explain(error: Exception) -> str:
        return " ".join(str(error).split())

    def quote(self, name: str) -> str:
        return identifier(name)

    def quote_table(self, table: TableName) -> str:
        return f"{self.quote(table.schema)}.{self.quote(table.name)}"

    def find(self, parts: Sequence[str]) -> TableName | None:
        """Looks for `table` or `schema.table`. If there is none in this letter case, another case will do."""
        schemas = parts[:1] if len(parts) == 2 else self.search_path
        wanted = [TableName(schema, parts[-1]) for schema in schemas]
        tables = self.tables()
        exact = [table for table in wanted if table in tables]
        alike = [table for each in wanted for table in tables if str(table).lower() == str(each).lower()]
        return next(iter(exact + alike), None)

    def require(self, parts: Sequence[str]) -> TableName:
        table = self.find(parts)
        if table:
            return table
        raise NodeError(f"{self.name}: {unknown('table', str(self.qualify(parts)), map(str, self.tables()))}")

    def columns(self, table: TableName) -> list[Column]:
        """Returns a table's columns, with their types in the database's words."""
        return [Column(column.name, column.declared) for column in self.target_columns(table)]

    def qualify(self, parts: Sequence[str]) -> TableName:
        if len(parts) == 2:
            return TableName(*parts)
        return TableName(self.search_path[0], parts[0])

    def shortened(self, column: str) -> str:
        """Returns as much of a column's name as the database takes."""
        return column

    def create(self, table: TableName, columns: Sequence[tuple[str, DuckDBPyType]], key: Sequence[str]) -> None:
        self.execute(self.definition(table, columns, key))

    def schemas(self) -> list[str] | None:
        """Returns None for a database in which no schema can be made."""
        return None

    def create_schema(self, name: str) -> None:
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {self.quote(name)}")

    def add_column(self, table: TableName, name: str, type: DuckDBPyType) -> None:
        self.execute(self.addition(table, name, type))

    def retype_if_empty(self, table: TableName, name: str, type: DuckDBPyType) -> bool:
        """Gives a column another type, unless it has a value. Returns whether it has."""
        search = self.search_for_an_item if self.is_a_list(table, name) else self.search_for_a_value
        if self.ask(search(table, name)):
            return False
        for statement in self.retyping(table, name, type):
            self.execute(statement)
        return True

    def search_for_a_value(self, table: TableName, name: str) -> str:
        return f"SELECT 1 FROM {self.quote_table(table)} WHERE {self.quote(name)} IS NOT NULL LIMIT 1"

    def search_for_an_item(self, table: TableName, name: str) -> str:
        return f"SELECT 1 FROM {self.quote_table(table)} WHERE array_length({self.quote(name)}, 1) > 0 LIMIT 1"

    def is_a_list(self, table: TableName, name: str) -> bool:
        return any(each.name == name and each.declared.endswith("[]") for each in self.target_columns(table))

    def retyping(self, table: TableName, name: str, type: DuckDBPyType) -> list[str]:
        """It casts the values, so that none is lost that this user can't see."""
        column, spelled = self.quote(name), self.type_for(type, 0)
        # PostgreSQL has no cast from an array to JSON.
        value = f"to_jsonb({column})" if spelled == "jsonb" and self.is_a_list(table, name) else column
        return [f"ALTER TABLE {self.quote_table(table)} ALTER {column} TYPE {spelled} USING CAST({value} AS {spelled})"]

    def addition(self, table: TableName, name: str, type: DuckDBPyType) -> str:
        return f"ALTER TABLE {self.quote_table(table)} ADD COLUMN {self.quote(name)} {self.type_for(type, 0)}"

    def definition(self, table: TableName, columns: Columns, key: Sequence[str]) -> str:
        parts = []
        for name, type in columns:
            key_columns = len(key) if name in key else 0
            parts.append(f"{self.quote(name)} {self.type_for(type, key_columns)}")
        if key:
            parts.append(f"PRIMARY KEY ({', '.join(map(self.quote, key))})")
        return f"CREATE TABLE {self.quote_table(table)} ({', '.join(parts)})"

    def stage(self, name: str, table: str, columns: Sequence[str], key: Sequence[TargetColumn]) -> None:
        """Makes an empty temporary table that has these columns of another table."""
        self.execute(
            f"CREATE TEMPORARY TABLE {name}{self.until_the_commit} AS SELECT {', '.join(columns)} FROM {table} LIMIT 0"
        )

    def staged_keys(self, staged: str, table: str, key: Sequence[str]) -> str:
        """Returns a FROM source of the staged keys, in which they compare as they do in the table."""
        return staged

    def is_text(self, target: TargetColumn) -> bool:
        """Whether a collation may decide which of the column's values are equal."""
        return re.search("(?i)char|text|clob|^name$|^$", target.declared) is not None

    def differ(self, one: str, other: str) -> str:
        """Returns the condition that two texts aren't exactly the same, whatever their collation."""
        raise NotImplementedError

    def fingerprint(self, values: Sequence[tuple[str, TargetColumn]]) -> str:
        """Returns SQL for a text that is the same for two rows only if all these values are, also where they are null."""
        parts = (f"coalesce(md5(CAST({value} AS VARCHAR)), '-')" for value, _ in values)
        return f"md5({' || '.join(parts)})"

    def analyze(self, staged: str) -> None:
        """Tells the database's planner about a staged table that has just been filled."""

    def is_later(self, one: str, other: str) -> str:
        """Returns the condition that one time with a zone is after another."""
        return f"{one} > {other}"

    def insert_from(self, table: str, columns: Sequence[str], select: str) -> str:
        return f"INSERT INTO {table} ({', '.join(columns)}) {select}"

    def unmatched(self, table: str, staged: str, matching: str, key: str) -> str:
        """Returns what follows FROM in a query of the staged rows `s` that match no row `t` of the table just now."""
        return f"{staged} AS s LEFT JOIN {table} AS t ON {matching} WHERE t.{key} IS NULL"

    def delete_unless(self, table: str, condition: str) -> str:
        """Returns a DELETE of the rows that fail the condition, in which the table is called `t`."""
        return f"DELETE FROM {table} AS t WHERE NOT {condition}"

    def delete_matching(self, table: str, staged: str, matching: str) -> str:
        """Returns a DELETE of the rows `t` that a staged row `s` matches."""
        return f"DELETE FROM {table} AS t WHERE EXISTS (SELECT 1 FROM {staged} AS s WHERE {matching})"

    def beside_parameters(self, name: str) -> str:
        """Escapes a quoted name for a statement that has placeholders."""
        if self.placeholder == "%s":
            return name.replace("%", "%%")
        return name

    def make_comparable(self, table: TableName, load: Load) -> None:
        """Before rows are matched with the table's, gives its values the spelling that equal new ones get."""

    def trying(self) -> AbstractContextManager[object]:
        """Returns a block whose failure leaves the transaction usable."""
        return nullcontext()

    def create_for_good(self, definition: str) -> None:
        """Creates a table that other runs may come to use, and that so isn't dropped if this run fails."""
        self.execute(definition)

    def has_refused(self, error: Exception) -> bool:
        """Whether this error from a commit is the database's answer, and not a lost connection."""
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
        """Returns the tables that a write to this view or partitioned table goes to."""
        return []

    def is_filtered(self, table: TableName) -> bool:
        """Whether a view or a security policy may keep rows from us."""
        return False

    def finish_table(self, table: TableName, target_columns: Sequence[TargetColumn]) -> list[str]:
        """Tidies up after these columns were written. Returns notes for the Log."""
        return []

    def update_from(self, table: str, staged: str, columns: Sequence[str], matching: str) -> str:
        """Returns an UPDATE from the staged rows. In `matching`, the table is called `t` and the staged one `s`."""
        return f"UPDATE {table} AS t SET {', '.join(f'{each} = s.{each}' for each in columns)} FROM {staged} AS s WHERE {matching}"

    def holds(self, value: str, type: DuckDBPyType, target: TargetColumn) -> str:
        """Returns the condition that the column keeps the value as it is."""
        conditions = []
        if target.duckdb_type:
            conditions = [survives(value, type, target.duckdb_type)]
        if target.length is not None:
            conditions.append(f"length(CAST({value} AS VARCHAR)) <= {target.length}")
        if target.precision is not None and target.precision < 6:
            conditions.append(
                f"microsecond(TRY_CAST({value} AS {target.duckdb_type})) % {10 ** (6 - target.precision)} = 0"
            )
        return " AND ".join(each for each in conditions if each != "true") or "true"

    def tables(self) -> list[TableName]:
        raise NotImplementedError

    def fetch(self, sql: str, parameters: Sequence[Scalar], cursor: Cursor, file: Path) -> Fetched:
        """Streams a query's rows to the file."""
        raise NotImplementedError

    def fetch_table(self, table: TableName, cursor: Cursor, file: Path) -> Fetched:
        return self.fetch(f"SELECT * FROM {self.quote_table(table)}", (), cursor, file)

    def comparable_columns(self, table: TableName) -> dict[str, Family | None]:
        """Returns the columns of `SELECT *`. Without any, only whole tables are fetched."""
        return {}

    def fetch_part(self, table: TableName, part: Part, cursor: Cursor, file: Path) -> Fetched:
        return self.fetch(self.select_of(table, part), part.parameters, cursor, file)

    def select_of(self, table: TableName, part: Part, values: Sequence[str] = ()) -> str:
        name = self.beside_parameters(self.quote_table(table)) if part.parameters else self.quote_table(table)
        return f"SELECT {', '.join(values or map(self.quote, part.columns))} FROM {name}{part.where}"

    def target_columns(self, table: TableName) -> list[TargetColumn]:
        raise NotImplementedError

    def type_for(self, type: DuckDBPyType, key_columns: int) -> str:
        """Returns a new column's type, wide enough for any value of its kind.

        `key_columns` is the size of the key, or 0 for a column outside it.
        """
        raise NotImplementedError

    def load(self, table: str, load: Load) -> None:
        raise NotImplementedError

    def execute(self, sql: str) -> int:
        """Runs a statement. Returns how many rows it changed, if the database says."""
        raise NotImplementedError

    def ask(self, sql: str, parameters: Sequence[Scalar] = ()) -> Sequence[tuple[Any, ...]]:
        raise NotImplementedError

    def commit(self) -> None:
        raise NotImplementedError

    def cancel(self) -> None:
        """Stops the running statement. It is called from another thread."""
        raise NotImplementedError

    def close(self) -> None:
        """Rolls back what isn't committed, and disconnects. It never raises."""
        raise NotImplementedError


def file_of(connection: Connection, *, writable: bool) -> Path:
    """Returns the path of a database that is one file. Raises NodeError."""
    path = Path(connection.path("path") or "")
    if writable:
        path.parent.mkdir(parents=True, exist_ok=True)
    elif not path.is_file():
        raise NodeError(f"There is no file {connection.get('path')}.")
    return path
