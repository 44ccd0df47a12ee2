"""SQLite, where any column can hold any kind of value."""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Any

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.connectors.casts import survives
from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.databases.driver import Driver, Load, Slot, TableName, file_of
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
from querylane_tui.core.engines.duck.values import FLOATS, INTEGERS, NUMBERS, json_sql, kind_of, text_sql

_BIGINT, _DOUBLE = DuckDBPyType("BIGINT"), DuckDBPyType("DOUBLE")
_CLOCK = r"[ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"


def _shaped(type: str, pattern: str) -> Reading:
    return Reading(type, f"CASE WHEN regexp_full_match({VALUE}, '{pattern}') THEN {VALUE} END", doubtful=True)


_DECLARED = {
    "DATE": _shaped("DATE", r"\d{4}-\d\d-\d\d"),
    **dict.fromkeys(["DATETIME", "TIMESTAMP"], _shaped("TIMESTAMP", rf"\d{{4}}-\d\d-\d\d({_CLOCK})?")),
    "TIMESTAMPTZ": _shaped("TIMESTAMPTZ", rf"\d{{4}}-\d\d-\d\d{_CLOCK}(Z|[-+]\d\d(:\d\d)?)"),
}
_NEW_TYPES = {
    "boolean": "BOOLEAN",
    "date": "DATE",
    "timestamp with time zone": "TIMESTAMPTZ",
    "blob": "BLOB",
    "decimal": "DECIMAL",
    **dict.fromkeys(FLOATS, "REAL"),
    **dict.fromkeys(INTEGERS, "BIGINT"),  # not INTEGER, which as a key would turn into the row id
}


class Sqlite(Driver):
    errors = (sqlite3.Error,)
    placeholder = "?"
    default_schema = "main"

    def __init__(self, connection: Connection, scratch: Path, *, writable: bool) -> None:
        super().__init__(connection, scratch, writable=writable)
        path = file_of(connection, writable=writable)
        address = f"{path.as_uri()}?mode={'rwc' if writable else 'ro'}"
        self._db = sqlite3.connect(address, uri=True, timeout=10, isolation_level=None, check_same_thread=False)
        self._db.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        self._db.executescript(
            "PRAGMA foreign_keys = ON; BEGIN IMMEDIATE" if writable else "PRAGMA query_only = ON; BEGIN"
        )

    def tables(self) -> list[TableName]:
        query = "SELECT name FROM sqlite_master WHERE type IN ('table', 'view') ORDER BY 1"
        return [TableName("main", name) for (name,) in self._db.execute(query)]

    def fetch_table(self, table: TableName, cursor: Cursor, file: Path) -> str:
        return self.fetch(
            f"SELECT * FROM {self.spell(table)}",
            (),
            cursor,
            file,
            {slot.name: slot.declared for slot in self.slots(table)},
        )

    def fetch(
        self, sql: str, parameters: Sequence[Any], cursor: Cursor, file: Path, declared: Mapping[str, str] | None = None
    ) -> str:
        bound = [
            float(each) if isinstance(each, Decimal) else str(each) if isinstance(each, date) else each
            for each in parameters
        ]
        rows = self._db.execute(sql, bound)
        names = [column[0] for column in rows.description or ()]
        kinds: list[set[type]] = [set() for _ in names]

        def batches() -> Iterator[list[list[str | None]]]:
            while batch := rows.fetchmany(BATCH_ROWS):
                for seen, values in zip(kinds, zip(*batch, strict=True), strict=True):
                    seen.update(map(type, values))
                yield [
                    [
                        value if value is None else "\\x" + value.hex() if type(value) is bytes else str(value)
                        for value in row
                    ]
                    for row in batch
                ]

        longest = write_spool(file, len(names), batches(), cursor)
        readings = [
            _reading(seen - {type(None)}, (declared or {}).get(name, ""))
            for name, seen in zip(names, kinds, strict=True)
        ]
        return typed_select(cursor, spool_source(file, len(names), longest), names, readings)

    def slots(self, table: TableName) -> list[Slot]:
        columns = self._db.execute("SELECT name, upper(type) FROM pragma_table_info(?)", [table.name])
        return [
            Slot(name, declared, {"INTEGER": _BIGINT, "REAL": _DOUBLE}.get(_affinity(declared)))
            for name, declared in columns
        ]

    def holds(self, value: str, type: DuckDBPyType, slot: Slot) -> str:
        affinity = _affinity(slot.declared)
        if affinity == "TEXT" or (
            not slot.model and type.id not in NUMBERS and (type.id != "varchar" or affinity == "BLOB")
        ):
            return "true"
        kept = (
            survives(value, type, slot.model)
            if slot.model
            else f"({survives(value, type, _BIGINT)} OR {survives(value, type, _DOUBLE)})"
        )
        if type.id == "varchar" and not slot.model:  # only text that looks like a number is turned into one
            return rf"(NOT regexp_full_match({value}, '\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*') OR {kept})"
        return f"NOT isnan({value}) AND {kept}" if type.id in FLOATS else kept  # NaN would be stored as null

    def type_for(self, type: DuckDBPyType, key_columns: int) -> str:
        return _NEW_TYPES.get(kind_of(type), "TIMESTAMP" if type.id.startswith("timestamp") else "TEXT")

    def load(self, table: str, load: Load) -> None:
        names = [self.quote(slot.name) for _, _, slot in load.columns]
        for batch in load.cursor.stream(
            f"SELECT {', '.join(_as_sent(*column) for column in load.columns)} FROM {load.source}"
        ):
            self._db.executemany(
                f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})", batch
            )

    def execute(self, sql: str) -> None:
        self._db.execute(sql)

    def commit(self) -> None:
        self._db.execute("COMMIT")

    def cancel(self) -> None:
        self._db.interrupt()

    def close(self) -> None:
        self._db.close()


def _affinity(declared: str) -> str:
    """SQLite's own rules for what a declared type does to a value."""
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
    return next((affinity for part, affinity in rules.items() if part in declared), "NUMERIC" if declared else "BLOB")


def _reading(kinds: set[type], declared: str) -> Reading:
    if kinds <= {str} and declared in _DECLARED:
        return _DECLARED[declared]
    kinds = kinds or {
        {"INTEGER": int, "REAL": float, "NUMERIC": int}.get(_affinity(declared), bytes if declared == "BLOB" else str)
    }
    if kinds == {int}:
        return Reading("BOOLEAN", doubtful=True) if declared.startswith("BOOL") else Reading("BIGINT")
    if kinds <= {int, float} and declared.startswith(("DEC", "NUM")):
        return Reading(ANY_NUMBER)
    if kinds <= {int, float}:  # a whole number that a double can't hold keeps the column text
        exact = f"regexp_matches({VALUE}, '[.en]') OR abs(TRY_CAST({VALUE} AS HUGEINT)) <= {2**53}"
        return Reading("DOUBLE", f"CASE WHEN {exact} THEN {VALUE} END", doubtful=True)
    return BYTES if kinds == {bytes} else TEXT


def _as_sent(value: str, type: DuckDBPyType, slot: Slot) -> str:
    if slot.model:
        return f"CAST({value} AS {slot.model})"
    if type.id == "blob" or (_affinity(slot.declared) != "TEXT" and type.id in FLOATS | {"boolean"}):
        return value
    if _affinity(slot.declared) == "BLOB" and type.id in NUMBERS:
        return f"CAST({value} AS {'DOUBLE' if type.id == 'decimal' else 'BIGINT'})"
    if kind_of(type) == "json":
        return f"CASE WHEN {value} IS NOT NULL THEN {json_sql(value, type)} END"
    # With a space, as SQLite's own functions write a time.
    return f"replace({text_sql(value, type)}, 'T', ' ')" if type.id.startswith("timestamp") else text_sql(value, type)
