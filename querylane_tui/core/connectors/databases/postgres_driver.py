"""PostgreSQL, through COPY in both directions."""

import re
import secrets
import select
import ssl
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import psycopg
from duckdb.sqltypes import DuckDBPyType
from psycopg import pq
from psycopg.conninfo import make_conninfo

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.databases.driver import (
    CONNECT_SECONDS,
    Driver,
    Fetched,
    Load,
    Reference,
    TableName,
    TargetColumn,
)
from querylane_tui.core.connectors.databases.narrowing import Family
from querylane_tui.core.connectors.databases.postgres_catalog import PostgresCatalog
from querylane_tui.core.connectors.databases.postgres_types import (
    array_conversion,
    as_copied,
    conversion_for,
    duckdb_name_of,
    nan_condition,
    new_column_type,
    selected_as,
)
from querylane_tui.core.connectors.databases.spool import (
    NULL,
    header_line,
    spool_source,
    typed_select,
)
from querylane_tui.core.local.casts import PLAIN_NUMBER
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.values import (
    LISTS,
    NUMBERS,
    kind_of,
    members,
    text_sql,
)
from querylane_tui.core.sql.quoting import Scalar, literal

# The base type's name, the element's if it is an array, and a domain's own modifier.
_TYPE = """WITH RECURSIVE chain AS (
    SELECT oid, typname, typbasetype, typtypmod, typcategory = 'A' AS is_array, typelem FROM pg_type WHERE oid = %s
    UNION ALL SELECT t.oid, t.typname, t.typbasetype, greatest(t.typtypmod, c.typtypmod), c.is_array OR t.typcategory = 'A', t.typelem
    FROM chain c JOIN pg_type t ON t.oid = CASE WHEN c.typbasetype <> 0 THEN c.typbasetype WHEN c.is_array THEN c.typelem END
) SELECT typname, is_array, typtypmod FROM chain WHERE typbasetype = 0 ORDER BY typname LIKE '\\_%%' LIMIT 1"""
_FAMILIES: dict[str, Family] = {
    **dict.fromkeys(["int2", "int4", "int8", "numeric"], "number"),
    **dict.fromkeys(["text", "varchar"], "text"),
    **dict.fromkeys(["date", "timestamp"], "moment"),
    "timestamptz": "instant",
    "bool": "boolean",
}
_MOST_BYTES = {"name": 63, "char": 1}
"""The types that cut longer text short without an error."""
_SETTINGS = (
    "SET LOCAL DateStyle = ISO; SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3;"
    " SET LOCAL bytea_output = hex"
)
"""Like temporary tables, they end with the transaction, since a pooler may then give the session to another client."""
_PASSING_STATES = ("08", "40", "53", "55P03", "57")
"""A lost connection, a deadlock, a lack of resources, a lock, and a timeout or a shutdown."""


class Postgres(Driver):
    errors = (psycopg.Error,)
    until_the_commit = " ON COMMIT DROP"
    system_schemas = ("information_schema", "pg_catalog")

    def __init__(self, connection: Connection, scratch: Path, *, writable: bool) -> None:
        super().__init__(connection, scratch, writable=writable)
        settings: dict[str, Any] = {key: connection.get(key) for key in ("host", "port", "user", "password", "sslmode")}
        settings |= {key: connection.path(key) for key in ("sslrootcert", "sslcert", "sslkey")}
        if connection.get("sslrootcert") == "system":
            # The library that comes with psycopg looks for the system's authorities where it was built.
            settings["sslrootcert"] = ssl.get_default_verify_paths().cafile or "system"
            settings["sslmode"] = settings["sslmode"] or "verify-full"
        settings |= {"connect_timeout": CONNECT_SECONDS, "application_name": "querylane-tui", "keepalives_idle": 60}
        settings |= connection.table("parameters") | {"dbname": connection.get("database"), "client_encoding": "utf8"}
        self._db = psycopg.connect(make_conninfo(**settings), prepare_threshold=None)
        if not writable:  # and one snapshot, so that a node's queries agree with each other
            self._db.read_only = True
            self._db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        else:  # whatever the server's default, so that we see what the run before ours committed
            self._db.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        self._db.execute(_SETTINGS)
        self._catalog = PostgresCatalog(self._db)
        self.search_path = self._catalog.search_path()
        self._types: dict[int, tuple[str, bool, int]] = {}

    @staticmethod
    def may_pass(error: Exception) -> bool:
        if not isinstance(error, psycopg.OperationalError):
            return False
        if error.sqlstate:
            return error.sqlstate.startswith(_PASSING_STATES)
        # A refused login has no code, only the server's words.
        return not any(words in str(error) for words in ("authentication", "password", "does not exist", "certificate"))

    @staticmethod
    def explain(error: Exception) -> str:
        """Leaves out the excerpts of the query and the row.

        They are cut at a length, and so could cut a secret in two.
        """
        diagnosis = error.diag if isinstance(error, psycopg.Error) else None
        parts = []
        if diagnosis:
            parts = [diagnosis.message_primary, diagnosis.message_detail, diagnosis.message_hint]
        return ". ".join(filter(None, parts)) or Driver.explain(error)

    def shortened(self, column: str) -> str:
        return column.encode()[: _MOST_BYTES["name"]].decode(errors="ignore")

    def tables(self) -> list[TableName]:
        query = "SELECT nspname, relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'v', 'm', 'f', 'p')"
        return [
            TableName(*row)
            for row in self._db.execute(f"{query} ORDER BY nspname IN ('pg_catalog', 'information_schema'), 1, 2")
        ]

    def fetch(self, sql: str, parameters: Sequence[Scalar], cursor: Cursor, file: Path) -> Fetched:
        # COPY takes no parameters, so the library puts them into the text.
        sql = psycopg.ClientCursor(self._db).mogrify(sql, parameters or None)
        # `binary` makes this a prepared statement, of which the server takes only one.
        described = self._db.execute(f"SELECT * FROM ({sql}\n) AS q LIMIT 0".encode(), binary=True).pgresult
        assert described
        width = described.nfields
        kinds = [self._kind(described.ftype(n), described.fmod(n)) for n in range(width)]
        picked = [selected_as(f"c{n}", name, is_array) for n, (name, is_array, _) in enumerate(kinds)]
        if width == 1:
            picked.append("1")
        query = f"SELECT {', '.join(picked)} FROM ({sql}\n) AS q({', '.join(f'c{n}' for n in range(width))})"
        with file.open("wb", buffering=2**20) as spool:
            spool.write(header_line(width))
            longest = self._copy_out(f"COPY ({query}) TO STDOUT (FORMAT csv, NULL E'\\{NULL}')", spool)
        source = spool_source(file, width, longest)
        conversions = [
            array_conversion(cursor, source, f"c{n}", name, modifier) if is_array else conversion_for(name, modifier)
            for n, (name, is_array, modifier) in enumerate(kinds)
        ]
        if any(conversion.doubtful for conversion in conversions) and not _mentions_nan(file):
            conversions = [replace(conversion, doubtful=False) for conversion in conversions]
        return typed_select(cursor, source, [(described.fname(n) or b"").decode() for n in range(width)], conversions)

    def target_columns(self, table: TableName) -> list[TargetColumn]:
        target_columns = []
        for column, oid, own_modifier, declared, is_computed, is_fixed in self._catalog.columns(
            self.quote_table(table)
        ):
            name, is_array, modifier = self._kind(oid, own_modifier)
            duckdb_type = duckdb_name_of(name, modifier)
            length = None
            if name in ("varchar", "bpchar") and modifier > 0 and not is_array:
                length = modifier - 4
            precision = None
            if name.startswith(("time", "interval")) and modifier >= 0 and not is_array:
                precision = modifier & 0xFFFF
            if name in _MOST_BYTES and not is_array:
                declared = name
            if duckdb_type and is_array:
                duckdb_type += "[]"
            type = DuckDBPyType(duckdb_type) if duckdb_type else None
            target_columns.append(TargetColumn(column, declared, type, length, precision, is_computed, is_fixed))
        return target_columns

    def comparable_columns(self, table: TableName) -> dict[str, Family | None]:
        found: dict[str, Family | None] = {}
        for column, oid, own_modifier, *_ in self._catalog.columns(self.quote_table(table)):
            name, is_array, modifier = self._kind(oid, own_modifier)
            # We read a `numeric` that has no size as a double, if its values are too wide for a decimal.
            is_unsized = name == "numeric" and not duckdb_name_of(name, modifier)
            found[column] = None if is_array or is_unsized else _FAMILIES.get(name)
        return found

    def schemas(self) -> list[str]:
        return [name for (name,) in self._db.execute("SELECT nspname FROM pg_namespace")]

    def holds(self, value: str, type: DuckDBPyType, target: TargetColumn) -> str:
        if target.declared in _MOST_BYTES:
            return f"strlen({text_sql(value, type)}) <= {_MOST_BYTES[target.declared]}"
        if target.declared == "name[]" and type.id in LISTS:
            return (
                f"coalesce(list_max([strlen(CAST(item AS VARCHAR)) FOR item IN {value}]), 0) <= {_MOST_BYTES['name']}"
            )
        kept = self._holds(value, type, target)
        is_nan = nan_condition(value, type)
        if target.declared.startswith("numeric") and is_nan:
            return f"({is_nan} OR {kept})"
        return kept

    def _holds(self, value: str, type: DuckDBPyType, target: TargetColumn) -> str:
        if (
            target.duckdb_type and target.duckdb_type.id == "list"
        ):  # an array's type doesn't say how many dimensions it has
            duckdb_type = target.duckdb_type
            if type.id in LISTS:
                inner = members(type)[0][1]
                while inner.id in LISTS:
                    inner = members(inner)[0][1]
                    duckdb_type = DuckDBPyType(f"{duckdb_type}[]")
                target = TargetColumn(target.name, target.declared, duckdb_type)
            else:
                target = TargetColumn(target.name, target.declared, None)
        if target.declared.startswith("numeric") and target.duckdb_type is None and type.id not in LISTS:
            scale = re.search(r",(\d+)", target.declared)
            fits = "true"
            if scale:
                fits = rf"NOT regexp_matches(CAST({value} AS VARCHAR), '\.\d{{{int(scale[1])}}}\d*[1-9]|e-')"
            if type.id in NUMBERS:
                return fits
            return f"regexp_full_match(CAST({value} AS VARCHAR), '{PLAIN_NUMBER}') AND {fits}"
        if target.duckdb_type and kind_of(target.duckdb_type) == "json":
            return "true"
        return super().holds(value, type, target)

    def type_for(self, type: DuckDBPyType, key_columns: int) -> str:
        return new_column_type(type)

    def is_text(self, target: TargetColumn) -> bool:
        return target.duckdb_type is None and not target.declared.startswith("numeric")

    def differ(self, one: str, other: str) -> str:
        return f'{one}::text COLLATE "C" <> {other}::text COLLATE "C"'

    def fingerprint(self, values: Sequence[tuple[str, TargetColumn]]) -> str:
        return f"encode(sha256(convert_to(ROW({', '.join(value for value, _ in values)})::text, 'utf8')), 'hex')"

    def analyze(self, staged: str) -> None:
        # By the default cost, which suits spinning disks, it would scan a whole table for a few thousand keys.
        self.execute(f"ANALYZE {staged}; SET LOCAL random_page_cost = 1.1")

    def insert_from(self, table: str, columns: Sequence[str], select: str) -> str:
        # As COPY does, this takes the ids that it is given for a GENERATED ALWAYS column.
        return super().insert_from(table, columns, f"OVERRIDING SYSTEM VALUE {select}")

    def take_turn(self, table: TableName) -> None:
        # An advisory lock needs no privilege and no table, and doesn't hold up the table's other users.
        for each in sorted({table, *self.tables_behind(table)}):
            self._db.execute("SELECT pg_advisory_xact_lock(hashtext('querylane'), hashtext(%s))", [str(each).lower()])

    def hold_rows(self, table: TableName) -> None:
        self.execute(f"SELECT count(*) FROM (SELECT FROM {self.quote_table(table)} FOR UPDATE) AS held")

    def references_to(self, table: TableName) -> list[Reference]:
        return self._catalog.references_to(self.quote_table(table))

    def tables_behind(self, table: TableName) -> list[TableName]:
        return self._catalog.tables_behind(self.quote_table(table))

    def is_filtered(self, table: TableName) -> bool:
        return self._catalog.is_filtered(self.quote_table(table))

    def finish_table(self, table: TableName, target_columns: Sequence[TargetColumn]) -> list[str]:
        notes = self._catalog.advance_sequences(self.quote_table(table), [target.name for target in target_columns])
        if self.is_filtered(table):
            for base in self.tables_behind(table):
                notes += self._catalog.advance_sequences(self.quote_table(base), None)
        return notes

    def load(self, table: str, load: Load) -> None:
        if not self._catalog.is_filtered(table):
            self._copy_in(table, load)
            return
        # COPY can't write to a view, or under row-level security.
        staged = f"querylane_{secrets.token_hex(4)}"
        declared = {name: type for name, _, _, type, *_ in self._catalog.columns(table)}
        columns = {self.quote(target.name): declared[target.name] for _, _, target in load.columns}
        self.execute(
            f"CREATE TEMPORARY TABLE {staged} ({', '.join(f'{name} {type}' for name, type in columns.items())})"
            + self.until_the_commit
        )
        self._copy_in(staged, load)
        self.execute(self.insert_from(table, list(columns), f"SELECT * FROM {staged}"))

    def _copy_in(self, table: str, load: Load) -> None:
        values = ", ".join(
            as_copied(value, type, target.duckdb_type, target.declared.endswith("]"))
            for value, type, target in load.columns
        )
        load.cursor.run(
            f"COPY (SELECT {values} FROM {load.source}) TO {literal(str(load.file))} (FORMAT csv, HEADER false, FORCE_QUOTE *)"
        )
        names = ", ".join(self.quote(target.name) for _, _, target in load.columns)
        with (
            load.file.open("rb") as rows,
            self._db.cursor().copy(f"COPY {table} ({names}) FROM STDIN (FORMAT csv)".encode()) as copy,
        ):
            while chunk := rows.read(2**17):
                load.cursor.check_cancelled()
                copy.write(chunk)
                while self._db.pgconn.flush():  # else libpq would queue the whole file in memory
                    select.select([], [self._db.pgconn.socket], [], 1)

    def execute(self, sql: str) -> int:
        return self._db.execute(sql.encode()).rowcount

    def ask(self, sql: str, parameters: Sequence[Scalar] = ()) -> Sequence[tuple[Any, ...]]:
        answer = self._db.execute(sql.encode(), parameters or None)
        if not answer.description:
            return []
        return answer.fetchall()

    def trying(self) -> AbstractContextManager[object]:
        return self._db.transaction()  # inside ours, that is a savepoint

    def has_refused(self, error: Exception) -> bool:
        return not self._db.broken

    def commit(self) -> None:
        self._db.commit()

    def cancel(self) -> None:
        with suppress(psycopg.Error):
            self._db.cancel_safe(timeout=2)

    def close(self) -> None:
        self._db.close()

    def _kind(self, oid: int, modifier: int) -> tuple[str, bool, int]:
        if oid not in self._types:
            self._types[oid] = tuple(self._db.execute(_TYPE, [oid]).fetchall()[0])
        name, is_array, domain_modifier = self._types[oid]
        return name, is_array, max(modifier, domain_modifier)

    def _copy_out(self, statement: str, spool: IO[bytes]) -> int:
        """Streams a COPY to the file, and returns the longest line's bytes.

        It calls libpq directly, because psycopg's loop around the same calls takes several times as long.
        """
        libpq = self._db.pgconn
        longest = 0
        result: pq.abc.PGresult | None = libpq.exec_(statement.encode())
        if result and result.status == pq.ExecStatus.COPY_OUT:
            read = libpq.get_copy_data
            write = spool.write
            while True:
                size, line = read(1)
                if size < 0:
                    break
                if size == 0:
                    select.select([libpq.socket], [], [])
                    libpq.consume_input()
                    continue
                write(line)
                if size > longest:
                    longest = size
            result = libpq.get_result()
            while libpq.get_result():
                pass
        if result and result.status != pq.ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(result)
        return longest


def _mentions_nan(spool: Path) -> bool:
    """Searches the file's bytes for NaN, which is far quicker than having DuckDB parse them once more."""
    with spool.open("rb") as file:
        while chunk := file.read(2**18) + file.readline():
            if b"N" in chunk and b"NaN" in chunk:  # one byte is found several times as fast
                return True
    return False
