"""MySQL and MariaDB."""

import hashlib
import json
import re
import secrets
import ssl
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import pymysql
from duckdb.sqltypes import DuckDBPyType
from pymysql.constants import CLIENT, FIELD_TYPE
from pymysql.converters import encoders
from pymysql.cursors import SSCursor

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
from querylane_tui.core.connectors.databases.mysql_catalog import MySqlCatalog
from querylane_tui.core.connectors.databases.mysql_types import (
    ResultField,
    as_sent,
    conversion_for,
    duckdb_type_of,
    in_utc,
    is_listed,
    new_column_type,
    widened,
)
from querylane_tui.core.connectors.databases.narrowing import Family, Part
from querylane_tui.core.connectors.databases.spool import (
    spool_source,
    typed_select,
    write_spool,
)
from querylane_tui.core.connectors.tls import context_trusting
from querylane_tui.core.local.casts import PLAIN_NUMBER, survives, would_change
from querylane_tui.core.local.cursor import BATCH_ROWS, Cursor
from querylane_tui.core.local.values import text_sql
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import Scalar
from querylane_tui.core.sql.scanner import nesting, scan

_A_YEAR = 365 * 86400
_ALTER_SECONDS = 60
_LONGEST_NAME = 64
_FAMILIES: dict[str, Family] = {
    **dict.fromkeys(["tinyint", "smallint", "mediumint", "int", "bigint", "decimal"], "number"),
    **dict.fromkeys(["varchar", "text", "mediumtext"], "text"),
    **dict.fromkeys(["date", "datetime"], "moment"),
    "timestamp": "instant",
}
_NUMBERED = "BIGINT UNSIGNED NOT NULL AUTO_INCREMENT"
_INDEXED_CHARACTERS = 150
_MOST_INDEXED_COLUMNS = 5
_LONG_NUMBER = r"-?[0-9][0-9.]*[eE][-+]?[0-9]+|-?[0-9][0-9.]{15,}"
_STRICT = "SET SESSION sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')"
_PASSING_CODES = (1040, 1053, 1205, 1213, 1927, 2002, 2003, 2006, 2013)
"""Too many connections, a shutdown, a lock, a deadlock, and a connection that is refused or lost."""


class MySql(Driver):
    errors = (pymysql.Error, ssl.SSLError, UnicodeError)
    fingerprint_type = "VARBINARY(64)"
    system_schemas = ("information_schema", "mysql", "performance_schema", "sys")

    def __init__(self, connection: Connection, scratch: Path, *, writable: bool) -> None:
        super().__init__(connection, scratch, writable=writable)
        self._connection = connection
        self._db = self._open()
        self._created: list[TableName] = []
        self._is_mariadb = "MariaDB" in self._db.get_server_info()
        self._catalog = MySqlCatalog(self._rows)
        self.search_path = [connection.get("database") or ""]
        # A slow DuckDB on our side must not make the server hang up.
        self.execute("SET time_zone = '+00:00', net_write_timeout = 3600")
        if writable:
            self._begin_writing()
        else:
            # Only this level has a snapshot, and some servers default to another.
            self.execute("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            self.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")

    def _begin_writing(self) -> None:
        self.execute(_STRICT)
        # A snapshot would hide a table that we create, and the rows of the run before ours.
        if not self._catalog.logs_statements():
            self.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        self.execute("START TRANSACTION")

    @staticmethod
    def may_pass(error: Exception) -> bool:
        return isinstance(error, pymysql.Error) and bool(error.args) and error.args[0] in _PASSING_CODES

    @staticmethod
    def explain(error: Exception) -> str:
        if isinstance(error, pymysql.Error) and error.args[1:]:
            return str(error.args[1])
        return Driver.explain(error)

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def qualify(self, parts: Sequence[str]) -> TableName:
        """A server may store every table's name in lower case."""
        table = super().qualify(parts)
        [(setting,)] = self._rows("SELECT @@lower_case_table_names")
        return TableName(table.schema.lower(), table.name.lower()) if int(setting) == 1 else table

    def shortened(self, column: str) -> str:
        return column[:_LONGEST_NAME].rstrip() if len(column) > _LONGEST_NAME else column

    def tables(self) -> list[TableName]:
        system = f"table_schema IN {self.system_schemas}"
        return [
            TableName(*row)
            for row in self._rows(
                f"SELECT table_schema, table_name FROM information_schema.tables ORDER BY {system}, 1, 2"
            )
        ]

    def fetch(self, sql: str, parameters: Sequence[Scalar], cursor: Cursor, file: Path) -> Fetched:
        bound = [_bound(each) for each in parameters]
        with self._streaming(sql, bound) as (rows, fields):
            if all(field.type_code != FIELD_TYPE.FLOAT for field in fields):
                return self._spool(rows, fields, cursor, file)
            rows.close()
        names = [f"c{n}" for n in range(len(fields))]
        picked = ", ".join(map(widened, names, fields))
        exact = f"WITH querylane_rows ({', '.join(names)}) AS ({_keeping_its_order(sql)}\n) SELECT {picked} FROM querylane_rows"
        with self._streaming(exact, bound) as (rows, _):
            return self._spool(rows, fields, cursor, file)

    def fetch_table(self, table: TableName, cursor: Cursor, file: Path) -> Fetched:
        with self._streaming(f"SELECT * FROM {self.quote_table(table)} LIMIT 0", ()) as (rows, fields):
            rows.close()
        picked = ", ".join(widened(self.quote(field.name), field) for field in fields)
        with self._streaming(f"SELECT {picked} FROM {self.quote_table(table)}", ()) as (rows, _):
            return self._spool(rows, fields, cursor, file)

    def comparable_columns(self, table: TableName) -> dict[str, Family | None]:
        columns = self._catalog.columns(table)
        return {name: _FAMILIES.get(kind) for name, _, kind, *_, extra in columns if "INVISIBLE" not in extra}

    def fetch_part(self, table: TableName, part: Part, cursor: Cursor, file: Path) -> Fetched:
        with self._streaming(f"{self.select_of(table, Part(part.columns))} LIMIT 0", ()) as (rows, fields):
            rows.close()
        select = self.select_of(table, part, [widened(self.quote(field.name), field) for field in fields])
        with self._streaming(select, [_bound(each) for each in part.parameters]) as (rows, _):
            return self._spool(rows, fields, cursor, file)

    @contextmanager
    def _streaming(self, sql: str, parameters: Sequence[Scalar]) -> Iterator[tuple[SSCursor, list[ResultField]]]:
        """Runs a query, and yields its rows and their fields. All the private names of PyMySQL that we use are here."""
        rows = SSCursor(self._db)
        try:
            rows.execute(sql, parameters or None)
            # The public `description` lacks the sign and the character set.
            yield rows, rows._result.fields  # type: ignore[attr-defined]
        finally:
            result = self._db._result  # type: ignore[attr-defined]
            if result:
                # Otherwise, after a failure, PyMySQL would read all the remaining rows.
                result.unbuffered_active = False

    def _spool(self, rows: SSCursor, fields: Sequence[ResultField], cursor: Cursor, file: Path) -> Fetched:
        batches = iter(lambda: rows.fetchmany(BATCH_ROWS) or None, None)
        longest = write_spool(file, len(fields), batches, cursor)
        source = spool_source(file, len(fields), longest)
        return typed_select(cursor, source, [field.name for field in fields], [*map(conversion_for, fields)])

    def target_columns(self, table: TableName) -> list[TargetColumn]:
        for each in (table, *self.tables_behind(table)):
            engine = self._catalog.engine_without_transactions(each)
            if engine:
                raise NodeError(
                    f"{each} uses {engine}, which can't undo a failed write. Convert it: ALTER TABLE … ENGINE = InnoDB."
                )
        target_columns = []
        for name, declared, kind, length, digits, scale, precision, extra in self._catalog.columns(table):
            most = int(length) if kind.endswith("char") else None
            target_columns.append(
                TargetColumn(
                    name,
                    declared,
                    duckdb_type_of(kind, digits, scale),
                    most,
                    None if precision is None else int(precision),
                    is_computed=bool(re.search("(VIRTUAL|STORED) GENERATED", extra)),
                    is_hidden="INVISIBLE" in extra,
                )
            )
        return target_columns

    def holds(self, value: str, type: DuckDBPyType, target: TargetColumn) -> str:
        value, type = in_utc(value, type, target)
        if target.declared.startswith("decimal") and target.duckdb_type is None:  # the server warns of any rounding
            if type.id != "varchar":
                return "true"
            return f"regexp_full_match({value}, '{PLAIN_NUMBER}')"
        if target.declared.startswith(("enum", "set")):
            return is_listed(text_sql(value, type), target.declared)
        padded = re.fullmatch(r"binary\((\d+)\)", target.declared)
        if padded:  # a shorter value would get zeros added
            return f"octet_length(TRY_CAST({value} AS BLOB)) = {padded[1]} AND {super().holds(value, type, target)}"
        if target.declared.startswith("char"):  # it drops trailing spaces
            return f"NOT ends_with(CAST({value} AS VARCHAR), ' ') AND {super().holds(value, type, target)}"
        if target.declared.startswith("year"):  # 26 would become 2026
            return f"{survives(value, type, DuckDBPyType('INTEGER'))} AND TRY_CAST({value} AS INTEGER) > 1900"
        return super().holds(value, type, target)

    def type_for(self, type: DuckDBPyType, key_columns: int) -> str:
        return new_column_type(type, key_columns)

    def create(self, table: TableName, columns: Sequence[tuple[str, DuckDBPyType]], key: Sequence[str]) -> None:
        """Creates the table on another connection, since DDL commits the transaction.

        `close` drops it if the rows don't follow.
        """
        # A key tells `a` from `A` and from `a `, as it did in the job.
        if self._is_mariadb:
            collation = "utf8mb4_nopad_bin"
        else:
            collation = "utf8mb4_0900_bin"
        definition = self.definition(table, columns, key)
        if not key and self._catalog.requires_primary_keys():
            definition = f"{definition[:-1]}, querylane_row_id {_NUMBERED} INVISIBLE PRIMARY KEY)"
        self._execute_elsewhere(f"{definition} ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE {collation}")
        self._created.append(table)

    def schemas(self) -> list[str]:
        return [name for (name,) in self._rows("SELECT schema_name FROM information_schema.schemata")]

    def create_schema(self, name: str) -> None:
        self._execute_elsewhere(f"CREATE DATABASE IF NOT EXISTS {self.quote(name)} CHARACTER SET utf8mb4")

    def add_column(self, table: TableName, name: str, type: DuckDBPyType) -> None:
        """Adds it on another connection, as `create` does. It stays, and is null, if the rows don't follow."""
        with closing(self._open()) as other, other.cursor() as rows:
            # If our own transaction has touched the table, the wait would never end.
            rows.execute(f"SET lock_wait_timeout = {_ALTER_SECONDS}")
            rows.execute(self.addition(table, name, type))

    def retype_if_empty(self, table: TableName, name: str, type: DuckDBPyType) -> bool:
        """Looks on another connection too, since ours would then hold up the change."""
        with closing(self._open()) as other, other.cursor() as rows:
            rows.execute(f"SET lock_wait_timeout = {_ALTER_SECONDS}")
            if rows.execute(self.search_for_a_value(table, name)):
                return False
            rows.execute(f"ALTER TABLE {self.quote_table(table)} MODIFY {self.quote(name)} {self.type_for(type, 0)}")
        return True

    def stage(self, name: str, table: str, columns: Sequence[str], key: Sequence[TargetColumn]) -> None:
        # A server may require a primary key of every table. Without an index, an UPDATE compares each row with each.
        parts = [f"querylane_staged_id {_NUMBERED} PRIMARY KEY"]
        indexed = [self.quote(target.name) + _indexed_length(target) for target in key if target.declared != "json"]
        if indexed:
            parts.append(f"KEY ({', '.join(indexed[:_MOST_INDEXED_COLUMNS])})")
        select = f"SELECT {', '.join(columns)} FROM {table} LIMIT 0"
        if self.ask("SELECT DATABASE()")[0][0] is None:  # a temporary table needs one
            self._use_database_of(table)
        self.execute(f"CREATE TEMPORARY TABLE {name} ({', '.join(parts)}) AS {select}")

    def unmatched(self, table: str, staged: str, matching: str, key: str) -> str:
        """An outer join would search the table for each staged row, and the table may have no index."""
        matched = self.quote(f"querylane_{secrets.token_hex(4)}")
        self.execute(
            f"CREATE TEMPORARY TABLE {matched} (PRIMARY KEY (id)) AS"
            f" SELECT DISTINCT s.querylane_staged_id + 0 AS id FROM {table} AS t JOIN {staged} AS s ON {matching}"
        )
        return f"{staged} AS s LEFT JOIN {matched} AS m ON m.id = s.querylane_staged_id WHERE m.id IS NULL"

    def differ(self, one: str, other: str) -> str:
        return f"CAST({one} AS BINARY) <> CAST({other} AS BINARY)"

    def fingerprint(self, values: Sequence[tuple[str, TargetColumn]]) -> str:
        # The server prints only six digits of a FLOAT.
        exact = (f"{value} + 0e0" if target.declared.startswith("float") else value for value, target in values)
        parts = (f"COALESCE(SHA2(CAST({value} AS BINARY), 256), '-')" for value in exact)
        return f"CAST(SHA2(CONCAT({', '.join(parts)}), 256) AS BINARY)"

    def delete_matching(self, table: str, staged: str, matching: str) -> str:
        self._use_database_of(table)
        return f"DELETE t FROM {table} AS t JOIN {staged} AS s ON {matching}"

    def delete_unless(self, table: str, condition: str) -> str:
        self._use_database_of(table)  # an alias is looked up in the current database
        return f"DELETE t FROM {table} AS t WHERE NOT {condition}"

    def delete(self, statement: str) -> None:
        if self._catalog.shows_every_key():
            self.execute(statement)
            return
        # A key that is hidden from us may forbid this, which a trial shows, or cascade, which it mustn't.
        for each in ("SAVEPOINT trial", statement, "ROLLBACK TO trial"):
            self.execute(each)
        for each in ("SET foreign_key_checks = 0", statement, "SET foreign_key_checks = 1"):
            self.execute(each)

    def take_turn(self, table: TableName) -> None:
        for each in sorted({table, *self.tables_behind(table)}):
            name = "querylane " + hashlib.sha256(str(each).lower().encode()).hexdigest()[:40]
            if self._rows(f"SELECT GET_LOCK('{name}', {_A_YEAR})")[0][0] != "1":
                raise pymysql.OperationalError(0, f"The wait for another run that writes {table} was ended.")

    def hold_rows(self, table: TableName) -> None:
        self.execute(f"SELECT count(*) FROM {self.quote_table(table)} FOR UPDATE")

    def references_to(self, table: TableName) -> list[Reference]:
        return self._catalog.references_to(table)

    def tables_behind(self, table: TableName) -> list[TableName]:
        return self._catalog.tables_behind(table)

    def is_filtered(self, table: TableName) -> bool:
        return self._catalog.view_definition(table) is not None

    def update_from(self, table: str, staged: str, columns: Sequence[str], matching: str) -> str:
        return f"UPDATE {table} AS t JOIN {staged} AS s ON {matching} SET {', '.join(f't.{each} = s.{each}' for each in columns)}"

    def load(self, table: str, load: Load) -> None:
        head = f"INSERT INTO {table} ({', '.join(self.quote(target.name) for _, _, target in load.columns)}) VALUES "
        values = ", ".join(as_sent(*in_utc(value, type, target), target) for value, type, target in load.columns)
        for value, type, target in load.columns:
            if target.declared == "json":
                self._refuse_rounded_numbers(load, as_sent(value, type, target), target)
        pending: list[str] = []
        size = 0
        for batch in load.cursor.stream(f"SELECT {values} FROM {load.source}"):
            for row in batch:
                pending.append(self._db.escape(row))
                size += len(pending[-1])
                if size > 500_000:
                    self._insert(head, pending)
                    pending = []
                    size = 0
        self._insert(head, pending)

    def execute(self, sql: str) -> int:
        with self._db.cursor() as rows:
            return rows.execute(sql)

    def ask(self, sql: str, parameters: Sequence[Scalar] = ()) -> Sequence[tuple[Any, ...]]:
        return self._rows(sql, parameters or None)

    def create_for_good(self, definition: str) -> None:
        self._execute_elsewhere(f"{definition} ENGINE = InnoDB CHARACTER SET utf8mb4")

    def has_refused(self, error: Exception) -> bool:
        return bool(self._db.open)

    def commit(self) -> None:
        self._created = []  # even a commit that fails may have gone through
        self._db.commit()

    def cancel(self) -> None:
        with suppress(*self.errors):
            self._execute_elsewhere(f"KILL QUERY {self._db.thread_id()}")  # type: ignore[no-untyped-call]

    def close(self) -> None:
        if self._created:  # before closing, which gives the next run its turn
            try:
                self._db.rollback()
            except self.errors:
                self._disconnect()
        for table in self._created:
            with suppress(*self.errors):
                self._execute_elsewhere(f"DROP TABLE {self.quote_table(table)}")
        self._disconnect()

    def _use_database_of(self, table: str) -> None:
        self.execute(f"USE {table.rpartition('`.`')[0]}`")

    def _disconnect(self) -> None:
        with suppress(*self.errors):
            self._db.close()

    def _refuse_rounded_numbers(self, load: Load, document: str, target: TargetColumn) -> None:
        """Asks the server what becomes of long numbers, since MySQL's JSON holds a number as a double or a 64-bit
        integer.
        """
        without_strings = rf"""regexp_replace({document}, '"(?:[^"\\]|\\.)*"', '', 'g')"""
        numbers = f"SELECT DISTINCT unnest(regexp_extract_all({without_strings}, '{_LONG_NUMBER}')) FROM {load.source}"
        for batch in load.cursor.stream(numbers):
            sent = [number for (number,) in batch]
            [(answer,)] = self._rows("SELECT CAST(%s AS JSON)", [f"[{','.join(sent)}]"])
            for number, kept in zip(sent, json.loads(answer, parse_float=Decimal), strict=True):
                if Decimal(number) != kept:
                    raise would_change(target.name, number, "MySQL's JSON")

    def _insert(self, head: str, rows: list[str]) -> None:
        """Inserts rows, and fails on any warning. Even in strict mode, the server only warns that it rounded."""
        if rows:
            self.execute(head + ",".join(rows))
            for _, _, warning in self._rows("SHOW WARNINGS LIMIT 1"):
                raise NodeError(f"{self.name} would change a value: {warning}")

    def _rows(self, sql: str, parameters: Sequence[Scalar] | None = None) -> Sequence[tuple[Any, ...]]:
        with self._db.cursor() as rows:
            rows.execute(sql, parameters and tuple(parameters))
            return rows.fetchall()

    def _execute_elsewhere(self, sql: str) -> None:
        with closing(self._open()) as other:
            other.cursor().execute(sql)

    def _open(self) -> "pymysql.Connection[pymysql.cursors.Cursor]":
        get = self._connection.get
        host = get("host") or "localhost"
        usual_mode = "verify-ca" if get("sslrootcert") else "prefer"
        if get("sslrootcert") == "system":  # any certificate of a public authority would pass for its name
            usual_mode = "verify-full"
        mode = (get("sslmode") or usual_mode).replace("allow", "prefer")
        settings: dict[str, Any] = {
            "host": host,
            "port": int(get("port") or 3306),
            "user": get("user"),
            "password": (get("password") or "").encode(),
            "database": get("database"),
            # With no decoders, every value comes as the server's own text.
            "conv": dict(encoders),
            # With this flag, an UPDATE also counts the rows that it left the same.
            "client_flag": CLIENT.FOUND_ROWS,
        }
        if host.startswith("/"):
            settings["unix_socket"] = host
        if mode == "disable":
            settings["ssl_disabled"] = True
        elif mode != "prefer" or get("sslcert"):
            settings["ssl"] = self._tls(mode)
        return pymysql.connect(**settings, charset="utf8mb4", connect_timeout=CONNECT_SECONDS)

    def _tls(self, mode: str) -> ssl.SSLContext:
        context = context_trusting(self._connection.authority)
        context.check_hostname = mode == "verify-full"
        if mode.startswith("verify"):
            context.verify_mode = ssl.CERT_REQUIRED
        else:
            context.verify_mode = ssl.CERT_NONE
        certificate = self._connection.path("sslcert")
        if certificate:
            context.load_cert_chain(certificate, self._connection.path("sslkey"))
        return context


def _indexed_length(target: TargetColumn) -> str:
    """Returns the prefix length for an index, which takes only the start of a long value."""
    sized = re.match(r"(?:var)?(?:char|binary)\((\d+)\)", target.declared)
    is_long = target.declared.endswith(("text", "blob")) or (sized and int(sized[1]) > _INDEXED_CHARACTERS)
    if not is_long:
        return ""
    return f"({_INDEXED_CHARACTERS})"


def _bound(value: Scalar) -> Scalar:
    """Converts a time with a zone to UTC. PyMySQL would drop its offset, and the session is in UTC."""
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).replace(tzinfo=None)
    return value


def _keeping_its_order(sql: str) -> str:
    """Adds a LIMIT to a query that has an ORDER BY. Inside another query, the order counts only with one."""
    depth = 0
    words = set()
    for token in scan(sql, is_native=True):
        depth += nesting(token)
        if not depth:
            words.add(token.keyword)
    needs_a_limit = "ORDER" in words and words.isdisjoint({"LIMIT", "FETCH"})
    if needs_a_limit:
        return f"{sql}\nLIMIT {2**63 - 1}"
    return sql
