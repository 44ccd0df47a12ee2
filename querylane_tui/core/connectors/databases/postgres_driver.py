"""PostgreSQL, through COPY in both directions."""

import re
import secrets
import select
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import psycopg
from duckdb.sqltypes import DuckDBPyType
from psycopg import pq

from querylane_tui.core.connectors.casts import PLAIN_NUMBER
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
from querylane_tui.core.connectors.databases.postgres_catalog import Catalog
from querylane_tui.core.connectors.databases.spool import (
    ANY_NUMBER,
    BYTES,
    NULL,
    TEXT,
    Reading,
    header_line,
    settle,
    spool_source,
    typed_select,
)
from querylane_tui.core.connectors.files.spellings import VALUE
from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.engines.duck.values import (
    FLOATS,
    INSTANTS,
    INTEGERS,
    LISTS,
    NUMBERS,
    json_sql,
    kind_of,
    members,
    text_sql,
)
from querylane_tui.core.sql.quoting import literal

_MODELS = {
    "bool": "BOOLEAN",
    "int2": "SMALLINT",
    "int4": "INTEGER",
    "int8": "BIGINT",
    "float4": "FLOAT",
    "float8": "DOUBLE",
    "date": "DATE",
    "time": "TIME",
    "timetz": "TIMETZ",
    "timestamp": "TIMESTAMP",
    "timestamptz": "TIMESTAMPTZ",
    "interval": "INTERVAL",
    "uuid": "UUID",
    "json": "JSON",
    "jsonb": "JSON",
    "bytea": "BLOB",
    "money": "DECIMAL(19,2)",
}
_BEFORE_CHRIST = (
    rf"CASE WHEN ends_with({VALUE}, 'C') THEN regexp_replace({VALUE}, '^(\S+)(.*) BC$', '\1 (BC)\2') ELSE {VALUE} END"
)
_PREPARED = {
    **dict.fromkeys(["date", "timestamp", "timestamptz"], _BEFORE_CHRIST),
    "interval": f"replace({VALUE}, '+', '')",
}
_NEW_TYPES = {
    "boolean": "boolean",
    "date": "date",
    "time": "time",
    "time with time zone": "timetz",
    "interval": "interval",
    **dict.fromkeys(INSTANTS, "timestamptz"),
    "uuid": "uuid",
    "blob": "bytea",
    "decimal": "numeric",
    **dict.fromkeys(["json", "struct", "map", "tuple", "variant", "union"], "jsonb"),
    **dict.fromkeys(FLOATS, "double precision"),
    **dict.fromkeys(INTEGERS, "bigint"),
    **dict.fromkeys(["hugeint", "uhugeint", "ubigint", "bignum"], "numeric"),
}
# The base type's name, the element's if it is an array, and a domain's own modifier.
_TYPE = """WITH RECURSIVE chain AS (
    SELECT oid, typname, typbasetype, typtypmod, typcategory = 'A' AS is_array, typelem FROM pg_type WHERE oid = %s
    UNION ALL SELECT t.oid, t.typname, t.typbasetype, greatest(t.typtypmod, c.typtypmod), c.is_array OR t.typcategory = 'A', t.typelem
    FROM chain c JOIN pg_type t ON t.oid = CASE WHEN c.typbasetype <> 0 THEN c.typbasetype WHEN c.is_array THEN c.typelem END
) SELECT typname, is_array, typtypmod FROM chain WHERE typbasetype = 0 ORDER BY typname LIKE '\\_%%' LIMIT 1"""
_MOST_BYTES = {"name": 63, "char": 1}
"""The types that cut longer text short without an error."""
_SETTINGS = "SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 3; SET bytea_output = hex"


class Postgres(Driver):
    errors = (psycopg.Error,)

    def __init__(self, connection: Connection, scratch: Path, *, writable: bool) -> None:
        super().__init__(connection, scratch, writable=writable)
        settings: dict[str, Any] = {key: connection.get(key) for key in ("host", "port", "user", "password", "sslmode")}
        settings |= {key: connection.path(key) for key in ("sslrootcert", "sslcert", "sslkey")}
        self._db = psycopg.connect(
            **settings,
            dbname=connection.get("database"),
            connect_timeout=CONNECT_SECONDS,
            client_encoding="utf8",
            application_name="querylane-tui",
            keepalives_idle=60,
            prepare_threshold=None,
        )
        if not writable:  # and one snapshot, so that a node's queries agree with each other
            self._db.read_only, self._db.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
        else:  # whatever the server's default, so that we see what the run before ours committed
            self._db.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
        self._db.execute(_SETTINGS)
        self._catalog = Catalog(self._db)
        self.search_path = self._catalog.search_path()
        self._types: dict[int, tuple[str, bool, int]] = {}

    @staticmethod
    def explain(error: Exception) -> str:
        """Without the excerpt of the query and the row, which are cut at a length and so could cut a secret."""
        diagnosis = error.diag if isinstance(error, psycopg.Error) else None
        parts = [diagnosis.message_primary, diagnosis.message_detail, diagnosis.message_hint] if diagnosis else []
        return ". ".join(filter(None, parts)) or Driver.explain(error)

    def tables(self) -> list[TableName]:
        query = "SELECT nspname, relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'v', 'm', 'f', 'p')"
        return [
            TableName(*row)
            for row in self._db.execute(f"{query} ORDER BY nspname IN ('pg_catalog', 'information_schema'), 1, 2")
        ]

    def fetch(self, sql: str, parameters: Sequence[Any], cursor: Cursor, file: Path) -> Fetched:
        sql = psycopg.ClientCursor(self._db).mogrify(
            sql, parameters or None
        )  # COPY takes no parameters, so the driver binds them
        # `binary` makes this a prepared statement, of which the server takes only one.
        described = self._db.execute(f"SELECT * FROM ({sql}\n) AS q LIMIT 0".encode(), binary=True).pgresult
        assert described
        width = described.nfields
        kinds = [self._kind(described.ftype(n), described.fmod(n)) for n in range(width)]
        picked = [_as_sent(f"c{n}", name, is_array) for n, (name, is_array, _) in enumerate(kinds)] + ["1"] * (
            width == 1
        )
        query = f"SELECT {', '.join(picked)} FROM ({sql}\n) AS q({', '.join(f'c{n}' for n in range(width))})"
        with file.open("wb", buffering=2**20) as spool:
            spool.write(header_line(width))
            longest = self._copy_out(f"COPY ({query}) TO STDOUT (FORMAT csv, NULL E'\\{NULL}')", spool)
        source = spool_source(file, width, longest)
        readings = [
            _array_reading(cursor, source, f"c{n}", name, modifier) if is_array else _reading(name, modifier)
            for n, (name, is_array, modifier) in enumerate(kinds)
        ]
        if any(reading.doubtful for reading in readings) and not _mentions_nan(file):
            readings = [replace(reading, doubtful=False) for reading in readings]
        return typed_select(cursor, source, [(described.fname(n) or b"").decode() for n in range(width)], readings)

    def slots(self, table: TableName) -> list[Slot]:
        slots = []
        for column, oid, own_modifier, declared, is_computed, is_fixed in self._catalog.columns(self.spell(table)):
            name, is_array, modifier = self._kind(oid, own_modifier)
            model = _model(name, modifier)
            length = modifier - 4 if name in ("varchar", "bpchar") and modifier > 0 and not is_array else None
            precision = (
                modifier & 0xFFFF if name.startswith(("time", "interval")) and modifier >= 0 and not is_array else None
            )
            slots.append(
                Slot(
                    column,
                    name if name in _MOST_BYTES and not is_array else declared,
                    DuckDBPyType(model + "[]" * is_array) if model else None,
                    length,
                    precision,
                    is_computed,
                    is_fixed,
                )
            )
        return slots

    def holds(self, value: str, type: DuckDBPyType, slot: Slot) -> str:
        if slot.declared in _MOST_BYTES:
            return f"strlen({text_sql(value, type)}) <= {_MOST_BYTES[slot.declared]}"
        if slot.declared == "name[]" and type.id in LISTS:
            return (
                f"coalesce(list_max([strlen(CAST(item AS VARCHAR)) FOR item IN {value}]), 0) <= {_MOST_BYTES['name']}"
            )
        kept = self._holds(value, type, slot)
        if slot.declared.startswith("numeric") and (is_nan := _is_nan(value, type)):
            return f"({is_nan} OR {kept})"
        return kept

    def _holds(self, value: str, type: DuckDBPyType, slot: Slot) -> str:
        if slot.model and slot.model.id == "list":  # an array's type doesn't say how many dimensions it has
            model, inner = slot.model, type
            while inner.id in LISTS and (inner := members(inner)[0][1]).id in LISTS:
                model = DuckDBPyType(f"{model}[]")
            slot = Slot(slot.name, slot.declared, model if type.id in LISTS else None)
        if slot.declared.startswith("numeric") and slot.model is None and type.id not in LISTS:
            places = int(scale[1]) if (scale := re.search(r",(\d+)", slot.declared)) else None
            fits = (
                "true"
                if places is None
                else rf"NOT regexp_matches(CAST({value} AS VARCHAR), '\.\d{{{places}}}\d*[1-9]|e-')"
            )
            return (
                fits
                if type.id in NUMBERS
                else f"regexp_full_match(CAST({value} AS VARCHAR), '{PLAIN_NUMBER}') AND {fits}"
            )
        return "true" if slot.model and kind_of(slot.model) == "json" else super().holds(value, type, slot)

    def type_for(self, type: DuckDBPyType, key_columns: int) -> str:
        if type.id in LISTS:
            inner = members(type)[0][1]
            return (
                "jsonb" if inner.id in LISTS or self.type_for(inner, 0) == "jsonb" else f"{self.type_for(inner, 0)}[]"
            )
        return _NEW_TYPES.get(kind_of(type), "timestamp" if type.id.startswith("timestamp") else "text")

    def is_text(self, slot: Slot) -> bool:
        return slot.model is None and not slot.declared.startswith("numeric")

    def differ(self, one: str, other: str) -> str:
        return f'{one}::text COLLATE "C" <> {other}::text COLLATE "C"'

    def insert_from(self, table: str, columns: Sequence[str], select: str) -> str:
        # As COPY does, this takes the ids that it is given for a GENERATED ALWAYS column.
        return super().insert_from(table, columns, f"OVERRIDING SYSTEM VALUE {select}")

    def take_turn(self, table: TableName) -> None:
        # An advisory lock needs no privilege and no table, and doesn't hold up the table's other users.
        for each in sorted({table, *self.tables_behind(table)}):
            self._db.execute("SELECT pg_advisory_xact_lock(hashtext('querylane'), hashtext(%s))", [str(each).lower()])

    def hold_rows(self, table: TableName) -> None:
        self.execute(f"SELECT count(*) FROM (SELECT FROM {self.spell(table)} FOR UPDATE) AS held")

    def references_to(self, table: TableName) -> list[Reference]:
        return self._catalog.references_to(self.spell(table))

    def tables_behind(self, table: TableName) -> list[TableName]:
        return self._catalog.tables_behind(self.spell(table))

    def is_filtered(self, table: TableName) -> bool:
        return self._catalog.is_filtered(self.spell(table))

    def finish_table(self, table: TableName, slots: Sequence[Slot]) -> list[str]:
        notes = self._catalog.advance_sequences(self.spell(table), [slot.name for slot in slots])
        for base in self.tables_behind(table) if self.is_filtered(table) else ():
            notes += self._catalog.advance_sequences(self.spell(base), None)
        return notes

    def load(self, table: str, load: Load) -> None:
        if not self._catalog.is_filtered(table):
            self._copy_in(table, load)
            return
        # COPY can't write to a view, or under row-level security.
        staged = f"querylane_{secrets.token_hex(4)}"
        declared = {name: type for name, _, _, type, *_ in self._catalog.columns(table)}
        columns = {self.quote(slot.name): declared[slot.name] for _, _, slot in load.columns}
        self.execute(
            f"CREATE TEMPORARY TABLE {staged} ({', '.join(f'{name} {type}' for name, type in columns.items())})"
        )
        self._copy_in(staged, load)
        self.execute(self.insert_from(table, list(columns), f"SELECT * FROM {staged}"))

    def _copy_in(self, table: str, load: Load) -> None:
        values = ", ".join(
            _as_text(value, type, slot.model, slot.declared.endswith("]")) for value, type, slot in load.columns
        )
        load.cursor.run(
            f"COPY (SELECT {values} FROM {load.source}) TO {literal(str(load.file))} (FORMAT csv, HEADER false, FORCE_QUOTE *)"
        )
        names = ", ".join(self.quote(slot.name) for _, _, slot in load.columns)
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

    def ask(self, sql: str, parameters: Sequence[Any] = ()) -> Sequence[tuple[Any, ...]]:
        answer = self._db.execute(sql.encode(), parameters or None)
        return answer.fetchall() if answer.description else []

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
        """libpq's own calls: psycopg's loop around them takes several times as long. Returns the longest line's bytes."""
        libpq, longest = self._db.pgconn, 0
        result: pq.abc.PGresult | None = libpq.exec_(statement.encode())
        if result and result.status == pq.ExecStatus.COPY_OUT:
            read, write = libpq.get_copy_data, spool.write
            while (line := read(1))[0] >= 0:
                if not line[0]:
                    select.select([libpq.socket], [], [])
                    libpq.consume_input()
                    continue
                write(line[1])
                if line[0] > longest:
                    longest = line[0]
            result = libpq.get_result()
            while libpq.get_result():
                pass
        if result and result.status != pq.ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(result)
        return longest


def _model(name: str, modifier: int) -> str | None:
    precision, scale = divmod(modifier - 4, 2**16)
    if name == "numeric" and modifier > 0 and scale <= precision <= 38:
        return f"DECIMAL({precision},{scale})"
    return _MODELS.get(name)


def _as_sent(column: str, name: str, is_array: bool) -> str:
    column += "::numeric" + "[]" * is_array if name == "money" else ""
    return f"to_json({column}::text[])" if is_array else column


def _reading(name: str, modifier: int) -> Reading:
    if name == "bytea":
        return BYTES
    if model := _model(name, modifier):
        return Reading(model, _PREPARED.get(name, VALUE), doubtful=name == "numeric")  # it may be NaN
    return Reading(ANY_NUMBER) if name == "numeric" else TEXT


def _mentions_nan(spool: Path) -> bool:
    """Searching the bytes is far quicker than having DuckDB parse them once more."""
    with spool.open("rb") as file:
        while chunk := file.read(2**18) + file.readline():
            if b"N" in chunk and b"NaN" in chunk:  # one byte is found several times as fast
                return True
    return False


def _array_reading(cursor: Cursor, source: str, column: str, name: str, modifier: int) -> Reading:
    """Lists as deep as the arrays are, or JSON if they differ."""
    depth = f"strlen({column}) - strlen(ltrim({column}, '['))"
    least, most = cursor.one(f"SELECT min({depth}), max({depth}) FROM {source} WHERE {column} <> '[]'")
    if least != most:
        return Reading("JSON")
    element, levels = _reading(name, modifier), most or 1
    texts = f"from_json({VALUE}, '{'[' * levels}\"VARCHAR\"{']' * levels}')"
    if name == "numeric":
        items = f"(SELECT unnest({texts.replace(VALUE, column)}, recursive := true) AS c0 FROM {source})"
        [element] = settle(cursor, items, [element])
    converted = element.sql("item0")
    for level in range(levels):
        converted = (
            f"list_transform({texts if level == levels - 1 else f'item{level + 1}'}, lambda item{level}: {converted})"
        )
    return Reading(element.type + "[]" * levels, converted)


def _is_nan(value: str, type: DuckDBPyType) -> str | None:
    """None for a type that has no NaN. Every `numeric` has one, and no DECIMAL does."""
    if type.id in FLOATS:
        return f"isnan({value})"
    return f"{value} = 'NaN'" if kind_of(type) == "varchar" else None


def _as_text(value: str, type: DuckDBPyType, model: DuckDBPyType | None, is_array: bool, depth: int = 0) -> str:
    """What PostgreSQL reads as this value."""
    if type.id in LISTS and is_array:
        item, inner = f"item{depth}", members(type)[0][1]
        element = members(model)[0][1] if model and inner.id not in LISTS else model
        text = _as_text(item, inner, element, inner.id in LISTS, depth + 1)
        quoted = text if inner.id in LISTS else rf"""'"' || replace(replace({text}, '\', '\\'), '"', '\"') || '"'"""
        return (
            f"'{{' || array_to_string(list_transform({value}, lambda {item}: coalesce({quoted}, 'NULL')), ',') || '}}'"
        )
    if model and kind_of(model) == "json" and type.id != "varchar":
        return f"CASE WHEN {value} IS NOT NULL THEN {json_sql(value, type)} END"
    if model and model.id == "decimal" and (is_nan := _is_nan(value, type)):
        return f"CASE WHEN {is_nan} THEN 'NaN' ELSE CAST(CAST({value} AS {model}) AS VARCHAR) END"
    if model and not is_array and kind_of(model) != "json":
        value, type = f"CAST({value} AS {model})", model
    if type.id == "blob":
        return rf"'\x' || hex({value})"
    return text_sql(value, type) if type.id in LISTS | {"struct", "tuple", "map"} else f"CAST({value} AS VARCHAR)"
