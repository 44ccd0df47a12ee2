"""MySQL and MariaDB."""

import hashlib
import json
import re
import ssl
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import pymysql
from duckdb.sqltypes import DuckDBPyType
from pymysql.constants import CLIENT, FIELD_TYPE, FLAG
from pymysql.converters import encoders
from pymysql.cursors import SSCursor

from querylane_tui.core.connectors.casts import PLAIN_NUMBER, survives, would_change
from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.databases.driver import (
    CONNECT_SECONDS,
    Driver,
    Fetched,
    Load,
    Reference,
    Slot,
    TableName,
)
from querylane_tui.core.connectors.databases.mysql_catalog import Catalog
from querylane_tui.core.connectors.databases.spool import (
    ANY_NUMBER,
    BYTES,
    TEXT,
    Reading,
    spool_source,
    typed_select,
    write_spool,
)
from querylane_tui.core.connectors.files.spellings import VALUE
from querylane_tui.core.connectors.tls import context_trusting
from querylane_tui.core.engines.duck.cursor import BATCH_ROWS, Cursor
from querylane_tui.core.engines.duck.values import FLOATS, INSTANTS, INTEGERS, LISTS, json_sql, kind_of, text_sql
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import literal
from querylane_tui.core.sql.scanner import nesting, scan

_BINARY = 63
_WHOLE = {
    FIELD_TYPE.TINY: "TINYINT",
    FIELD_TYPE.SHORT: "SMALLINT",
    FIELD_TYPE.YEAR: "SMALLINT",
    FIELD_TYPE.LONGLONG: "BIGINT",
}
_WHOLE |= dict.fromkeys([FIELD_TYPE.INT24, FIELD_TYPE.LONG], "INTEGER")
_READINGS = {
    FIELD_TYPE.FLOAT: Reading("FLOAT"),
    FIELD_TYPE.DOUBLE: Reading("DOUBLE"),
    FIELD_TYPE.JSON: Reading("JSON"),
    FIELD_TYPE.NULL: TEXT,
    FIELD_TYPE.BIT: Reading("UBIGINT", f"'0x' || substr({VALUE}, 3)"),
    FIELD_TYPE.DATE: Reading("DATE", doubtful=True),
    FIELD_TYPE.TIME: Reading("TIME", doubtful=True),
    FIELD_TYPE.DATETIME: Reading("TIMESTAMP", doubtful=True),
    FIELD_TYPE.TIMESTAMP: Reading("TIMESTAMPTZ", f"{VALUE} || '+00'", doubtful=True),
}
_MODELS = {
    **dict.fromkeys(
        ["tinyint", "smallint", "mediumint", "int", "bigint", "year", "bit"], "HUGEINT"
    ),  # the server checks the range
    "float": "FLOAT",
    "double": "DOUBLE",
    "date": "DATE",
    "time": "TIME",
    "datetime": "TIMESTAMP",
    "timestamp": "TIMESTAMP",
}
_NEW_TYPES = {
    "boolean": "BOOLEAN",
    "date": "DATE",
    "time": "TIME(6)",
    "uuid": "CHAR(36)",
    "blob": "LONGBLOB",
    **dict.fromkeys(["json", "struct", "map", "tuple", "variant", "union", *LISTS], "JSON"),
    **dict.fromkeys(FLOATS, "DOUBLE"),
    **dict.fromkeys(INTEGERS, "BIGINT"),
    **dict.fromkeys(["hugeint", "uhugeint", "ubigint", "bignum"], "DECIMAL(65,0)"),
}
_LONGEST_KEY = 700
_A_YEAR = 365 * 86400
_NUMBERED = "BIGINT UNSIGNED NOT NULL AUTO_INCREMENT"
_INDEXED_CHARACTERS = 150
_MOST_INDEXED_COLUMNS = 5
_LONG_NUMBER = r"-?[0-9][0-9.]*[eE][-+]?[0-9]+|-?[0-9][0-9.]{15,}"
_STRICT = "SET SESSION sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')"


class MySql(Driver):
    errors = (pymysql.Error, ssl.SSLError, UnicodeError)

    def __init__(self, connection: Connection, scratch: Path, *, writable: bool) -> None:
        super().__init__(connection, scratch, writable=writable)
        self._connection = connection
        self._db = self._open()
        self._created: list[TableName] = []
        self._is_mariadb = "MariaDB" in self._db.get_server_info()
        self._catalog = Catalog(self._rows)
        self.search_path = [connection.get("database") or ""]
        # A slow DuckDB on our side must not make the server hang up.
        self.execute("SET time_zone = '+00:00', net_write_timeout = 3600")
        if writable:
            self._begin_writing()
        else:
            self.execute("SET SESSION TRANSACTION READ ONLY")
            self.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")

    def _begin_writing(self) -> None:
        self.execute(_STRICT)
        if self._is_mariadb:  # else it joins tables that have no index row by row
            self.execute("SET join_cache_level = 4")
        # A snapshot would hide a table that we create, and the rows of the run before ours.
        if not self._catalog.logs_statements():
            self.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        self.execute("START TRANSACTION")

    @staticmethod
    def explain(error: Exception) -> str:
        return str(error.args[1]) if isinstance(error, pymysql.Error) and error.args[1:] else Driver.explain(error)

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def tables(self) -> list[TableName]:
        system = "table_schema IN ('information_schema', 'mysql', 'performance_schema', 'sys')"
        return [
            TableName(*row)
            for row in self._rows(
                f"SELECT table_schema, table_name FROM information_schema.tables ORDER BY {system}, 1, 2"
            )
        ]

    def fetch(self, sql: str, parameters: Sequence[Any], cursor: Cursor, file: Path) -> Fetched:
        bound = [_bound(each) for each in parameters]
        with self._streaming(sql, bound) as (rows, fields):
            if all(field.type_code != FIELD_TYPE.FLOAT for field in fields):
                return self._spool(rows, fields, cursor, file)
            rows.close()
        names = [f"c{n}" for n in range(len(fields))]
        picked = ", ".join(map(_widened, names, fields))
        exact = f"WITH querylane_rows ({', '.join(names)}) AS ({_keeping_its_order(sql)}\n) SELECT {picked} FROM querylane_rows"
        with self._streaming(exact, bound) as (rows, _):
            return self._spool(rows, fields, cursor, file)

    def fetch_table(self, table: TableName, cursor: Cursor, file: Path) -> Fetched:
        with self._streaming(f"SELECT * FROM {self.spell(table)} LIMIT 0", ()) as (rows, fields):
            rows.close()
        picked = ", ".join(_widened(self.quote(field.name), field) for field in fields)
        with self._streaming(f"SELECT {picked} FROM {self.spell(table)}", ()) as (rows, _):
            return self._spool(rows, fields, cursor, file)

    @contextmanager
    def _streaming(self, sql: str, parameters: Sequence[Any]) -> Iterator[tuple[SSCursor, list[Any]]]:
        """The rows, and their fields. All of PyMySQL's private names that we use are here."""
        rows = SSCursor(self._db)
        try:
            rows.execute(sql, parameters or None)
            yield rows, rows._result.fields  # type: ignore[attr-defined]  # `description` lacks the sign and the character set
        finally:
            if result := self._db._result:  # type: ignore[attr-defined]
                result.unbuffered_active = False  # else, after a failure, PyMySQL would read all the rest

    def _spool(self, rows: SSCursor, fields: Sequence[Any], cursor: Cursor, file: Path) -> Fetched:
        def batches() -> Iterator[list[list[str | None]]]:
            while batch := rows.fetchmany(BATCH_ROWS):
                yield [["\\x" + value.hex() if isinstance(value, bytes) else value for value in row] for row in batch]

        longest = write_spool(file, len(fields), batches(), cursor)
        source = spool_source(file, len(fields), longest)
        return typed_select(cursor, source, [field.name for field in fields], [*map(_reading, fields)])

    def slots(self, table: TableName) -> list[Slot]:
        for each in (table, *self.tables_behind(table)):
            if engine := self._catalog.engine_without_transactions(each):
                raise NodeError(
                    f"{each} uses {engine}, which can't undo a failed write. Convert it: ALTER TABLE … ENGINE = InnoDB."
                )
        slots = []
        for name, declared, kind, length, digits, scale, precision, extra in self._catalog.columns(table):
            model = "BLOB" if "blob" in kind or "binary" in kind else _MODELS.get(kind)
            if kind == "decimal" or (kind in FLOATS and scale is not None):
                model = f"DECIMAL({digits},{scale})" if int(digits) <= 38 else None
            most = int(length) if kind.endswith("char") else None
            slots.append(
                Slot(
                    name,
                    declared,
                    DuckDBPyType(model) if model else None,
                    most,
                    None if precision is None else int(precision),
                    is_computed=bool(re.search("(VIRTUAL|STORED) GENERATED", extra)),
                    is_hidden="INVISIBLE" in extra,
                )
            )
        return slots

    def holds(self, value: str, type: DuckDBPyType, slot: Slot) -> str:
        value, type = _in_utc(value, type, slot)
        if slot.declared.startswith("decimal") and slot.model is None:  # the server warns of any rounding
            return "true" if type.id != "varchar" else f"regexp_full_match({value}, '{PLAIN_NUMBER}')"
        if slot.declared.startswith(("enum", "set")):
            return _is_listed(text_sql(value, type), slot.declared)
        if padded := re.fullmatch(r"binary\((\d+)\)", slot.declared):  # a shorter value would get zeros added
            return f"octet_length(TRY_CAST({value} AS BLOB)) = {padded[1]} AND {super().holds(value, type, slot)}"
        if slot.declared.startswith("char"):  # it drops trailing spaces
            return f"NOT ends_with(CAST({value} AS VARCHAR), ' ') AND {super().holds(value, type, slot)}"
        if slot.declared.startswith("year"):  # 26 would become 2026
            return f"{survives(value, type, DuckDBPyType('INTEGER'))} AND TRY_CAST({value} AS INTEGER) > 1900"
        return super().holds(value, type, slot)

    def type_for(self, type: DuckDBPyType, key_columns: int) -> str:
        if type.id == "decimal":
            places = max(int(str(type.children[1][1])), 10)
            return f"DECIMAL({min(places + 35, 65)},{min(places, 30)})"
        text = f"VARCHAR({_LONGEST_KEY // key_columns})" if key_columns else "LONGTEXT"
        return _NEW_TYPES.get(kind_of(type), "DATETIME(6)" if type.id.startswith("timestamp") else text)

    def create(self, table: TableName, columns: Sequence[tuple[str, DuckDBPyType]], key: Sequence[str]) -> None:
        """On another connection, since DDL commits the transaction. `close` drops it if the rows don't follow."""
        # A key tells `a` from `A` and from `a `, as it did in the job.
        collation = "utf8mb4_nopad_bin" if self._is_mariadb else "utf8mb4_0900_bin"
        definition = self.definition(table, columns, key)
        if not key and self._catalog.requires_primary_keys():
            definition = f"{definition[:-1]}, querylane_row_id {_NUMBERED} INVISIBLE PRIMARY KEY)"
        self._aside(f"{definition} ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE {collation}")
        self._created.append(table)

    def stage(self, name: str, table: str, columns: Sequence[str], key: Sequence[Slot]) -> None:
        # A server may require a primary key of every table. Without an index, an UPDATE compares each row with each.
        parts = [f"querylane_staged_id {_NUMBERED} PRIMARY KEY"]
        if indexed := [self.quote(slot.name) + _indexed_length(slot) for slot in key if slot.declared != "json"]:
            parts.append(f"KEY ({', '.join(indexed[:_MOST_INDEXED_COLUMNS])})")
        select = f"SELECT {', '.join(columns)} FROM {table} LIMIT 0"
        self.execute(f"CREATE TEMPORARY TABLE {name} ({', '.join(parts)}) AS {select}")

    def differ(self, one: str, other: str) -> str:
        return f"CAST({one} AS BINARY) <> CAST({other} AS BINARY)"

    def delete_unless(self, table: str, condition: str) -> str:
        self.execute(f"USE {table.rpartition('`.`')[0]}`")  # an alias is looked up in the current database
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
        self.execute(f"SELECT count(*) FROM {self.spell(table)} FOR UPDATE")

    def references_to(self, table: TableName) -> list[Reference]:
        return self._catalog.references_to(table)

    def tables_behind(self, table: TableName) -> list[TableName]:
        return self._catalog.tables_behind(table)

    def is_filtered(self, table: TableName) -> bool:
        return self._catalog.view_definition(table) is not None

    def update_from(self, table: str, staged: str, columns: Sequence[str], matching: str) -> str:
        return f"UPDATE {table} AS t JOIN {staged} AS s ON {matching} SET {', '.join(f't.{each} = s.{each}' for each in columns)}"

    def load(self, table: str, load: Load) -> None:
        head = f"INSERT INTO {table} ({', '.join(self.quote(slot.name) for _, _, slot in load.columns)}) VALUES "
        values = ", ".join(_as_sent(*_in_utc(value, type, slot), slot) for value, type, slot in load.columns)
        for value, type, slot in load.columns:
            if slot.declared == "json":
                self._refuse_rounded_numbers(load, _as_sent(value, type, slot), slot)
        pending: list[str] = []
        size = 0
        for batch in load.cursor.stream(f"SELECT {values} FROM {load.source}"):
            for row in batch:
                pending.append(self._db.escape(row))
                if (size := size + len(pending[-1])) > 500_000:
                    self._insert(head, pending)
                    pending, size = [], 0
        self._insert(head, pending)

    def execute(self, sql: str) -> int:
        with self._db.cursor() as rows:
            return rows.execute(sql)

    def ask(self, sql: str, parameters: Sequence[Any] = ()) -> Sequence[tuple[Any, ...]]:
        return self._rows(sql, parameters or None)

    def create_for_good(self, definition: str) -> None:
        self._aside(f"{definition} ENGINE = InnoDB CHARACTER SET utf8mb4")

    def has_refused(self, error: Exception) -> bool:
        return bool(self._db.open)

    def commit(self) -> None:
        self._created = []  # even a commit that fails may have gone through
        self._db.commit()

    def cancel(self) -> None:
        with suppress(*self.errors):
            self._aside(f"KILL QUERY {self._db.thread_id()}")  # type: ignore[no-untyped-call]

    def close(self) -> None:
        if self._created:  # before closing, which gives the next run its turn
            try:
                self._db.rollback()
            except self.errors:
                self._hang_up()
        for table in self._created:
            with suppress(*self.errors):
                self._aside(f"DROP TABLE {self.spell(table)}")
        self._hang_up()

    def _hang_up(self) -> None:
        with suppress(*self.errors):
            self._db.close()

    def _refuse_rounded_numbers(self, load: Load, document: str, slot: Slot) -> None:
        """MySQL's JSON holds a number as a double or a 64-bit integer. The server says what becomes of the long ones."""
        without_strings = rf"""regexp_replace({document}, '"(?:[^"\\]|\\.)*"', '', 'g')"""
        numbers = f"SELECT DISTINCT unnest(regexp_extract_all({without_strings}, '{_LONG_NUMBER}')) FROM {load.source}"
        for batch in load.cursor.stream(numbers):
            sent = [number for (number,) in batch]
            [(answer,)] = self._rows("SELECT CAST(%s AS JSON)", [f"[{','.join(sent)}]"])
            for number, kept in zip(sent, json.loads(answer, parse_float=Decimal), strict=True):
                if Decimal(number) != kept:
                    raise would_change(slot.name, number, "MySQL's JSON")

    def _insert(self, head: str, rows: list[str]) -> None:
        """Even in strict mode, the server only warns that it rounded."""
        if rows:
            self.execute(head + ",".join(rows))
            for _, _, warning in self._rows("SHOW WARNINGS LIMIT 1"):
                raise NodeError(f"{self.name} would change a value: {warning}")

    def _rows(self, sql: str, parameters: Sequence[str] | None = None) -> Sequence[tuple[Any, ...]]:
        with self._db.cursor() as rows:
            rows.execute(sql, parameters and tuple(parameters))
            return rows.fetchall()

    def _aside(self, sql: str) -> None:
        with closing(self._open()) as other:
            other.cursor().execute(sql)

    def _open(self) -> "pymysql.Connection[pymysql.cursors.Cursor]":
        get = self._connection.get
        host, mode = get("host") or "localhost", get("sslmode") or ("verify-ca" if get("sslrootcert") else "prefer")
        settings: dict[str, Any] = {
            "host": host,
            "port": int(get("port") or 3306),
            "user": get("user"),
            "database": get("database"),
        }
        settings |= {
            "password": (get("password") or "").encode(),
            "unix_socket": host if host.startswith("/") else None,
        }
        settings["conv"] = dict(encoders)  # no decoders, so every value comes as the server's own text
        if mode == "disable":
            settings["ssl_disabled"] = True
        elif mode != "prefer" or get("sslcert"):
            settings["ssl"] = self._tls(mode)
        settings["client_flag"] = CLIENT.FOUND_ROWS  # an UPDATE counts the rows that it left the same too
        return pymysql.connect(**settings, charset="utf8mb4", connect_timeout=CONNECT_SECONDS)

    def _tls(self, mode: str) -> ssl.SSLContext:
        context = context_trusting(self._connection.path("sslrootcert"))
        context.check_hostname = mode == "verify-full"
        context.verify_mode = ssl.CERT_REQUIRED if mode.startswith("verify") else ssl.CERT_NONE
        if certificate := self._connection.path("sslcert"):
            context.load_cert_chain(certificate, self._connection.path("sslkey"))
        return context


def _reading(field: Any) -> Reading:
    kind, unsigned = field.type_code, bool(field.flags & FLAG.UNSIGNED)
    if kind in _WHOLE:
        return Reading("U" * (unsigned and kind != FIELD_TYPE.YEAR) + _WHOLE[kind])
    if kind in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        digits = field.length - (field.scale > 0) - (not unsigned)
        without_padding = rf"regexp_replace({VALUE}, '(\.\d*[1-9])0+$|\.0+$', '\1')"
        return (
            Reading(f"DECIMAL({digits},{field.scale})")
            if field.scale <= digits <= 38
            else Reading(ANY_NUMBER, without_padding)
        )
    return _READINGS.get(kind, BYTES if field.charsetnr == _BINARY else TEXT)


def _is_listed(text: str, declared: str) -> str:
    """The server would take another letter case or a position for a member, and put a set's members in order."""
    members = [each.replace("''", "'").replace("\\\\", "\\") for each in re.findall(r"'((?:[^']|'')*)'", declared)]
    if declared.startswith("enum"):
        return f"{text} IN {literal(members)}"
    in_order = f"list_filter({literal(members)}, lambda member: member IN string_split({text}, ','))"
    return f"{text} = coalesce(array_to_string({in_order}, ','), '')"


def _indexed_length(slot: Slot) -> str:
    """An index takes only the start of a long value."""
    sized = re.match(r"(?:var)?(?:char|binary)\((\d+)\)", slot.declared)
    is_long = slot.declared.endswith(("text", "blob")) or (sized and int(sized[1]) > _INDEXED_CHARACTERS)
    return f"({_INDEXED_CHARACTERS})" if is_long else ""


def _bound(value: Any) -> Any:
    """PyMySQL would drop a time's offset, and the session is in UTC."""
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).replace(tzinfo=None)
    return value


def _widened(column: str, field: Any) -> str:
    """The server prints only six digits of a FLOAT, and all of a DOUBLE."""
    return f"{column} + 0e0" if field.type_code == FIELD_TYPE.FLOAT else column


def _keeping_its_order(sql: str) -> str:
    """Inside another query, an ORDER BY counts only with a LIMIT."""
    depth = 0
    words = set()
    for token in scan(sql, is_native=True):
        depth += nesting(token)
        if not depth:
            words.add(token.keyword)
    needs_a_limit = "ORDER" in words and words.isdisjoint({"LIMIT", "FETCH"})
    return f"{sql}\nLIMIT {2**63 - 1}" if needs_a_limit else sql


def _in_utc(value: str, type: DuckDBPyType, slot: Slot) -> tuple[str, DuckDBPyType]:
    """MySQL has no type with a zone, and the session is in UTC."""
    if type.id not in INSTANTS or not slot.declared.startswith(("datetime", "timestamp")):
        return value, type
    if type.id.endswith("_ns"):
        return f"make_timestamp_ns(epoch_ns({value}))", DuckDBPyType("TIMESTAMP_NS")
    return f"timezone('UTC', {value})", DuckDBPyType("TIMESTAMP")


def _as_sent(value: str, type: DuckDBPyType, slot: Slot) -> str:
    if slot.model:
        cast = f"CAST({value} AS {slot.model})"
        return cast if slot.model.id in ("blob", "hugeint") else f"CAST({cast} AS VARCHAR)"
    return (
        f"CASE WHEN {value} IS NOT NULL THEN {json_sql(value, type)} END"
        if kind_of(type) == "json"
        else text_sql(value, type)
    )
