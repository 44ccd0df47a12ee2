"""MySQL and MariaDB."""

import ssl
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import pymysql
from duckdb.sqltypes import DuckDBPyType
from pymysql.constants import FIELD_TYPE, FLAG
from pymysql.converters import encoders
from pymysql.cursors import SSCursor

from querylane_tui.core.connectors.casts import PLAIN_NUMBER, survives
from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.databases.driver import CONNECT_SECONDS, Driver, Load, Slot, TableName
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
from querylane_tui.core.engines.duck.cursor import BATCH_ROWS, Cursor
from querylane_tui.core.engines.duck.values import FLOATS, INTEGERS, LISTS, json_sql, kind_of, text_sql
from querylane_tui.core.problems import NodeError

_BINARY = 63
_INSTANT = DuckDBPyType("TIMESTAMPTZ")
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
_STRICT = "SET SESSION sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO')"


class MySql(Driver):
    errors = (pymysql.Error, ssl.SSLError, UnicodeError)

    def __init__(self, connection: Connection, scratch: Path, *, writable: bool) -> None:
        super().__init__(connection, scratch, writable=writable)
        self._connection = connection
        self._db = self._open()
        self._created: list[TableName] = []
        self.default_schema = connection.get("database") or ""
        # A slow DuckDB on our side must not make the server hang up.
        self.execute("SET time_zone = '+00:00', net_write_timeout = 3600")
        self.execute(_STRICT if writable else "SET SESSION TRANSACTION READ ONLY")
        self.execute("START TRANSACTION" if writable else "START TRANSACTION WITH CONSISTENT SNAPSHOT")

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

    def fetch(self, sql: str, parameters: Sequence[Any], cursor: Cursor, file: Path) -> str:
        rows = SSCursor(self._db)
        try:
            rows.execute(sql, parameters or None)
            fields = rows._result.fields  # type: ignore[attr-defined]  # `description` lacks the sign and the character set

            def batches() -> Iterator[list[list[str | None]]]:
                while batch := rows.fetchmany(BATCH_ROWS):
                    yield [
                        ["\\x" + value.hex() if isinstance(value, bytes) else value for value in row] for row in batch
                    ]

            longest = write_spool(file, len(fields), batches(), cursor)
        finally:
            if result := self._db._result:  # type: ignore[attr-defined]
                result.unbuffered_active = False  # else, after a failure, PyMySQL would read all the rest
        return typed_select(
            cursor, spool_source(file, len(fields), longest), [field.name for field in fields], [*map(_reading, fields)]
        )

    def slots(self, table: TableName) -> list[Slot]:
        where = "WHERE BINARY table_schema = %s AND BINARY table_name = %s"
        engines = "SELECT engine FROM information_schema.tables JOIN information_schema.engines USING (engine)"
        for (engine,) in self._rows(f"{engines} {where} AND transactions <> 'YES'", table):
            raise NodeError(
                f"{table} uses {engine}, which can't undo a failed write. Convert it: ALTER TABLE … ENGINE = InnoDB."
            )
        facts = "column_name, column_type, data_type, character_maximum_length, numeric_precision, numeric_scale, datetime_precision"
        slots = []
        for name, declared, kind, length, digits, scale, precision in self._rows(
            f"SELECT {facts} FROM information_schema.columns {where} ORDER BY ordinal_position", table
        ):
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
                )
            )
        return slots

    def holds(self, value: str, type: DuckDBPyType, slot: Slot) -> str:
        value, type = _in_utc(value, type, slot)
        if slot.declared.startswith("decimal") and slot.model is None:  # the server warns of any rounding
            return "true" if type.id != "varchar" else f"regexp_full_match({value}, '{PLAIN_NUMBER}')"
        if slot.declared.startswith(("char", "enum")):  # these drop trailing spaces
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
        collation = "utf8mb4_nopad_bin" if "MariaDB" in self._db.get_server_info() else "utf8mb4_0900_bin"
        self._aside(f"{self.definition(table, columns, key)} ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE {collation}")
        self._created.append(table)

    def update_from(self, table: str, staged: str, columns: Sequence[str], matching: str) -> str:
        return f"UPDATE {table} AS t JOIN {staged} AS s ON {matching} SET {', '.join(f't.{each} = s.{each}' for each in columns)}"

    def load(self, table: str, load: Load) -> None:
        head = f"INSERT INTO {table} ({', '.join(self.quote(slot.name) for _, _, slot in load.columns)}) VALUES "
        values = ", ".join(_as_sent(*_in_utc(value, type, slot), slot) for value, type, slot in load.columns)
        pending: list[str] = []
        size = 0
        for batch in load.cursor.stream(f"SELECT {values} FROM {load.source}"):
            for row in batch:
                pending.append(self._db.escape(row))
                if (size := size + len(pending[-1])) > 500_000:
                    self._insert(head, pending)
                    pending, size = [], 0
        self._insert(head, pending)

    def execute(self, sql: str) -> None:
        self._rows(sql)

    def commit(self) -> None:
        self._created = []  # even a commit that fails may have gone through
        self._db.commit()

    def cancel(self) -> None:
        with suppress(*self.errors):
            self._aside(f"KILL QUERY {self._db.thread_id()}")  # type: ignore[no-untyped-call]

    def close(self) -> None:
        with suppress(*self.errors):
            self._db.close()
        for table in self._created:
            with suppress(*self.errors):
                self._aside(f"DROP TABLE {self.spell(table)}")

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
        return pymysql.connect(**settings, charset="utf8mb4", connect_timeout=CONNECT_SECONDS)

    def _tls(self, mode: str) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self._connection.path("sslrootcert"))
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


def _in_utc(value: str, type: DuckDBPyType, slot: Slot) -> tuple[str, DuckDBPyType]:
    """MySQL has no type with a zone, and the session is in UTC."""
    is_moment = type == _INSTANT and slot.declared.startswith(("datetime", "timestamp"))
    return (f"timezone('UTC', {value})", DuckDBPyType("TIMESTAMP")) if is_moment else (value, type)


def _as_sent(value: str, type: DuckDBPyType, slot: Slot) -> str:
    if slot.model:
        cast = f"CAST({value} AS {slot.model})"
        return cast if slot.model.id in ("blob", "hugeint") else f"CAST({cast} AS VARCHAR)"
    return (
        f"CASE WHEN {value} IS NOT NULL THEN {json_sql(value, type)} END"
        if kind_of(type) == "json"
        else text_sql(value, type)
    )
