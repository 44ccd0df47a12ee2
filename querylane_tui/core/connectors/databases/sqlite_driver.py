"""SQLite, where any column can hold any kind of value."""

import re
import secrets
import sqlite3
from collections.abc import Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.databases.driver import (
    Driver,
    Fetched,
    Load,
    Reference,
    TableName,
    TargetColumn,
    file_of,
)
from querylane_tui.core.connectors.databases.narrowing import Family, Part
from querylane_tui.core.connectors.databases.spool import (
    ANY_NUMBER,
    BYTES,
    TEXT,
    Conversion,
    spool_source,
    typed_select,
    write_spool,
)
from querylane_tui.core.connectors.formats.spellings import VALUE
from querylane_tui.core.local.casts import survives
from querylane_tui.core.local.cursor import BATCH_ROWS, Cursor
from querylane_tui.core.local.names import unique_names
from querylane_tui.core.local.values import FLOATS, INSTANTS, INTEGERS, NUMBERS, json_sql, kind_of, text_sql
from querylane_tui.core.sql.quoting import Scalar
from querylane_tui.core.sql.scanner import scan

_BIGINT = DuckDBPyType("BIGINT")
_DOUBLE = DuckDBPyType("DOUBLE")
_INSTANT = "timestamp with time zone"
_UTC = "+00:00"
"""SQLite compares times as text, so all are written with one offset."""
_CLOCK = r"[ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"


def _shaped(type: str, pattern: str) -> Conversion:
    return Conversion(type, f"CASE WHEN regexp_full_match({VALUE}, '{pattern}') THEN {VALUE} END", doubtful=True)


_DECLARED = {
    "DATE": _shaped("DATE", r"\d{4}-\d\d-\d\d"),
    **dict.fromkeys(["DATETIME", "TIMESTAMP"], _shaped("TIMESTAMP", rf"\d{{4}}-\d\d-\d\d({_CLOCK})?")),
    "TIMESTAMPTZ": _shaped("TIMESTAMPTZ", rf"\d{{4}}-\d\d-\d\d{_CLOCK}(Z|[-+]\d\d(:\d\d)?)"),
}
_NEW_TYPES = {
    "boolean": "BOOLEAN",
    "date": "DATE",
    **dict.fromkeys(INSTANTS, "TIMESTAMPTZ"),
    "blob": "BLOB",
    "decimal": "DECIMAL",
    **dict.fromkeys(FLOATS, "REAL"),
    **dict.fromkeys(INTEGERS, "BIGINT"),  # not INTEGER, which as a key would turn into the row id
}
_PRIMARY_KEY = "SELECT name FROM pragma_table_info(?) WHERE pk > 0 ORDER BY pk"
_REFERENCES = """
SELECT child.name, fk.id, fk.on_delete NOT IN ('NO ACTION', 'RESTRICT'), fk.on_update NOT IN ('NO ACTION', 'RESTRICT'),
    fk."from", fk."to"
FROM sqlite_master AS child JOIN pragma_foreign_key_list(child.name) AS fk
WHERE child.type = 'table' AND fk."table" = ? COLLATE NOCASE ORDER BY 1, 2, fk.seq"""


class Sqlite(Driver):
    errors = (sqlite3.Error,)
    placeholder = "?"
    search_path = ("main",)
    how_to_retype = ": add a column, fill it with UPDATE, drop the old one, and give the new one its name"

    @staticmethod
    def may_pass(error: Exception) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL)

    def __init__(self, connection: Connection, scratch: Path, *, writable: bool) -> None:
        super().__init__(connection, scratch, writable=writable)
        path = file_of(connection, writable=writable)
        mode = "rwc" if writable else "ro"
        address = f"{path.as_uri()}?mode={mode}"
        self._db = sqlite3.connect(address, uri=True, timeout=10, isolation_level=None, check_same_thread=False)
        self._db.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        if writable:
            self._db.executescript("PRAGMA foreign_keys = ON; BEGIN IMMEDIATE")
        else:
            self._db.executescript("PRAGMA query_only = ON; BEGIN")

    def tables(self) -> list[TableName]:
        query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY 1"
        return [TableName("main", name) for (name,) in self._db.execute(query)]

    def fetch_table(self, table: TableName, cursor: Cursor, file: Path) -> Fetched:
        declared = [target.declared for target in self.target_columns(table)]
        return self._fetch(f"SELECT * FROM {self.quote_table(table)}", (), declared, cursor, file)

    def comparable_columns(self, table: TableName) -> dict[str, Family | None]:
        """No filter goes to SQLite, since a column's type follows from all its values."""
        return {target.name: None for target in self.target_columns(table)}

    def fetch_part(self, table: TableName, part: Part, cursor: Cursor, file: Path) -> Fetched:
        declared = [target.declared for target in self.target_columns(table) if target.name in part.columns]
        return self._fetch(self.select_of(table, part), (), declared, cursor, file)

    def fetch(self, sql: str, parameters: Sequence[Scalar], cursor: Cursor, file: Path) -> Fetched:
        return self._fetch(sql, list(map(_bound, parameters)), self._declared_in(sql), cursor, file)

    def _declared_in(self, sql: str) -> list[str]:
        """Returns the declared types of a query's columns, which say what an empty column is.

        SQLite tells them only for a view.
        """
        unbound = "".join("NULL" if token.keyword == "?" else token.text for token in scan(sql, is_native=True))
        self._db.execute("PRAGMA query_only = OFF")  # the file itself is still open only for reading
        try:
            self._db.execute(f"CREATE TEMP VIEW querylane_query AS {unbound}")
            declared = [
                type for (type,) in self._db.execute("SELECT upper(type) FROM pragma_table_info('querylane_query')")
            ]
        except sqlite3.Error:  # running it gives the better message
            declared = []
        finally:
            self._db.execute("DROP VIEW IF EXISTS temp.querylane_query")
            self._db.execute("PRAGMA query_only = ON")
        return list(map(_as_stored, declared))

    def _fetch(
        self, sql: str, parameters: Sequence[Scalar], declared: Sequence[str], cursor: Cursor, file: Path
    ) -> Fetched:
        rows = self._db.execute(sql, parameters)
        names = [column[0] for column in rows.description or ()]
        declared = declared or [""] * len(names)
        kinds: list[set[type]] = [set() for _ in names]
        longest = write_spool(file, len(names), iter(partial(rows.fetchmany, BATCH_ROWS), []), cursor, kinds)
        conversions = [_conversion_for(seen - {type(None)}, each) for seen, each in zip(kinds, declared, strict=True)]
        fetched = typed_select(cursor, spool_source(file, len(names), longest), names, conversions)
        unsure = [
            name
            for name, each in zip(unique_names(names), declared, strict=True)
            if _affinity(each) in ("NUMERIC", "BLOB")
        ]
        return fetched._replace(inferred=unsure)

    def target_columns(self, table: TableName) -> list[TargetColumn]:
        # Of the hidden columns, 1 is a virtual table's own, and 2 and 3 are generated.
        query = "SELECT name, upper(type), hidden > 1 FROM pragma_table_xinfo(?) WHERE hidden <> 1"
        return [
            TargetColumn(
                name, declared, {"INTEGER": _BIGINT, "REAL": _DOUBLE}.get(_affinity(declared)), is_computed=is_computed
            )
            for name, declared, is_computed in self._db.execute(query, [table.name])
        ]

    def references_to(self, table: TableName) -> list[Reference]:
        primary_key = [name for (name,) in self._db.execute(_PRIMARY_KEY, [table.name])]
        own = {target.name.lower(): target.name for target in self.target_columns(table)}
        found = []
        for (child, _, on_delete, on_update), rows in groupby(
            self._db.execute(_REFERENCES, [table.name]), lambda row: row[:4]
        ):
            columns, referred = zip(*(row[4:] for row in rows), strict=True)
            parent_columns = [own.get(name.lower(), name) for name in referred if name] or primary_key
            found.append(Reference(TableName("main", child), columns, parent_columns, on_delete, on_update))
        return found

    def is_text(self, target: TargetColumn) -> bool:
        return True  # any column can hold text

    def retyping(self, table: TableName, name: str, type: DuckDBPyType) -> list[str]:
        return [
            f"ALTER TABLE {self.quote_table(table)} DROP COLUMN {self.quote(name)}",
            self.addition(table, name, type),
        ]

    def stage(self, name: str, table: str, columns: Sequence[str], key: Sequence[TargetColumn]) -> None:
        super().stage(name, table, columns, key)
        # Without an index, a subquery would search all the staged rows for each of the table's.
        if key:
            index = self.quote(f"querylane_{secrets.token_hex(4)}")
            self.execute(f"CREATE INDEX temp.{index} ON {name} ({', '.join(self.quote(each.name) for each in key)})")

    def staged_keys(self, staged: str, table: str, key: Sequence[str]) -> str:
        # A table made by a query has no collations. A compound query has those of its first part.
        listed = ", ".join(key)
        return f"(SELECT {listed} FROM {table} WHERE false UNION ALL SELECT {listed} FROM {staged})"

    def differ(self, one: str, other: str) -> str:
        return f"{one} <> {other} COLLATE BINARY"

    def fingerprint(self, values: Sequence[tuple[str, TargetColumn]]) -> str:
        # It has no digests, and holds a text of any length in any column.
        return "(" + " || ',' || ".join(f"quote({value})" for value, _ in values) + ")"

    def is_later(self, one: str, other: str) -> str:
        # As text, two times with different offsets wouldn't sort.
        return f"julianday({one}) > julianday({other})"

    def make_comparable(self, table: TableName, load: Load) -> None:
        self._db.create_function("querylane_in_utc", 1, _in_utc, deterministic=True)
        for target in (target for _, type, target in load.columns if type.id == _INSTANT):
            name = self.quote(target.name)
            self.execute(
                f"UPDATE OR IGNORE {self.quote_table(table)} SET {name} = querylane_in_utc({name})"
                f" WHERE {name} NOT LIKE '%{_UTC}' AND {name} GLOB '????-??-?? ??:??:??*[-+]??:??'"
            )

    def insert_from(self, table: str, columns: Sequence[str], select: str) -> str:
        return super().insert_from(table, columns, select).replace("INSERT", f"INSERT{self._no_dropping(table)}", 1)

    def update_from(self, table: str, staged: str, columns: Sequence[str], matching: str) -> str:
        statement = super().update_from(table, staged, columns, matching)
        return statement.replace("UPDATE", f"UPDATE{self._no_dropping(table)}", 1)

    def _no_dropping(self, table: str) -> str:
        """Returns ` OR ABORT` for a table that would drop a row on a conflict.

        Other tables don't get it, since it overrules their triggers too.
        """
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND sql LIKE '%ON%CONFLICT%'"
        dropping = {self.quote_table(TableName("main", name)) for (name,) in self._db.execute(query)}
        if table in dropping:
            return " OR ABORT"
        return ""

    def holds(self, value: str, type: DuckDBPyType, target: TargetColumn) -> str:
        affinity = _affinity(target.declared)
        if affinity == "TEXT" or (
            not target.duckdb_type and type.id not in NUMBERS and (type.id != "varchar" or affinity == "BLOB")
        ):
            return "true"
        if target.duckdb_type:
            kept = survives(value, type, target.duckdb_type)
        else:
            kept = f"({survives(value, type, _BIGINT)} OR {survives(value, type, _DOUBLE)})"
        if type.id == "varchar" and not target.duckdb_type:  # only text that looks like a number is turned into one
            return rf"(NOT regexp_full_match({value}, '\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*') OR {kept})"
        # NaN would be stored as null.
        if type.id in FLOATS:
            return f"NOT isnan({value}) AND {kept}"
        return kept

    def type_for(self, type: DuckDBPyType, key_columns: int) -> str:
        return _NEW_TYPES.get(kind_of(type), "TIMESTAMP" if type.id.startswith("timestamp") else "TEXT")

    def load(self, table: str, load: Load) -> None:
        names = [self.quote(target.name) for _, _, target in load.columns]
        for batch in load.cursor.stream(
            f"SELECT {', '.join(_as_sent(*column) for column in load.columns)} FROM {load.source}"
        ):
            self._db.executemany(self.insert_from(table, names, f"VALUES ({', '.join('?' * len(names))})"), batch)

    def execute(self, sql: str) -> int:
        return max(self._db.execute(sql).rowcount, 0)

    def ask(self, sql: str, parameters: Sequence[Scalar] = ()) -> Sequence[tuple[Any, ...]]:
        return self._db.execute(sql, list(map(_bound, parameters))).fetchall()

    def commit(self) -> None:
        self._db.execute("COMMIT")

    def cancel(self) -> None:
        self._db.interrupt()

    def close(self) -> None:
        self._db.close()


def _bound(value: Scalar) -> Scalar:
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, date):
        return str(value)
    return value


def _in_utc(text: str) -> str:
    """Keeps the digits after the seconds as they are written."""
    try:
        moment = datetime.fromisoformat(text[:19] + text[-6:]).astimezone(UTC)
    except (ValueError, OverflowError):
        return text
    return moment.isoformat(" ")[:19] + text[19:-6] + _UTC


def _as_stored(declared: str) -> str:
    """In a query's rows, dates stay the text that its own comparisons go by, and truth values stay 0 and 1."""
    if declared in _DECLARED:
        return "TEXT"
    if declared.startswith("BOOL"):
        return "INT"
    return declared


def _affinity(declared: str) -> str:
    """Applies SQLite's own rules for what a declared type does to a value."""
    rules = {
        "INT": "INTEGER",
        "CHAR": "TEXT",
        "CLOB": "TEXT",
        "TEXT": "TEXT",
        "BLOB": "BLOB",
        "REAL": "REAL",
        "FLOA": "REAL",
        "DOUB": "REAL",
    }
    for part, affinity in rules.items():
        if part in declared:
            return affinity
    if declared:
        return "NUMERIC"
    return "BLOB"


def _conversion_for(kinds: set[type], declared: str) -> Conversion:
    if kinds <= {str} and declared in _DECLARED:
        return _DECLARED[declared]
    if not kinds:
        # A column of nulls is read as what its declared type would hold.
        otherwise = bytes if declared == "BLOB" else str
        kinds = {{"INTEGER": int, "REAL": float, "NUMERIC": int}.get(_affinity(declared), otherwise)}
    if kinds <= {int, float} and declared.startswith(("DEC", "NUM")):
        places = re.search(r",\s*(\d)\s*\)", declared)
        return Conversion(ANY_NUMBER, places=int(places[1]) if places else 0)
    if kinds == {int}:
        if declared.startswith("BOOL"):
            return Conversion("BOOLEAN", doubtful=True)
        return Conversion("BIGINT")
    if kinds <= {int, float}:  # a whole number that a double can't hold keeps the column text
        exact = f"regexp_matches({VALUE}, '[.en]') OR abs(TRY_CAST({VALUE} AS HUGEINT)) <= {2**53}"
        return Conversion("DOUBLE", f"CASE WHEN {exact} THEN {VALUE} END", doubtful=True)
    if kinds == {bytes}:
        return BYTES
    return TEXT


def _as_sent(value: str, type: DuckDBPyType, target: TargetColumn) -> str:
    if target.duckdb_type:
        return f"CAST({value} AS {target.duckdb_type})"
    if type.id == "blob" or (_affinity(target.declared) != "TEXT" and type.id in FLOATS | {"boolean"}):
        return value
    if _affinity(target.declared) == "BLOB" and type.id in NUMBERS:
        return f"CAST({value} AS {'DOUBLE' if type.id == 'decimal' else 'BIGINT'})"
    if kind_of(type) == "json":
        return f"CASE WHEN {value} IS NOT NULL THEN {json_sql(value, type)} END"
    # With a space, as SQLite's own functions write a time.
    if type.id == _INSTANT:
        in_utc = f"CAST(timezone('UTC', {value}) AS VARCHAR)"
        return f"{in_utc} || CASE WHEN isfinite({value}) THEN '{_UTC}' ELSE '' END"
    if type.id.startswith("timestamp"):
        return f"replace({text_sql(value, type)}, 'T', ' ')"
    return text_sql(value, type)
