"""A DuckDB file, in an instance of its own. Rows cross in a DuckDB file, so every type is kept."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.databases.driver import Driver, Fetched, Load, TableName, TargetColumn, file_of
from querylane_tui.core.connectors.databases.narrowing import Family
from querylane_tui.core.local.attachments import files_of
from querylane_tui.core.local.cursor import Cursor, explain, open_instance
from querylane_tui.core.local.values import LISTS, decimal_size, members
from querylane_tui.core.sql.quoting import Scalar, identifier, literal

_WIDER = {
    **dict.fromkeys(["tinyint", "smallint", "integer", "utinyint", "usmallint", "uinteger"], "BIGINT"),
    "float": "DOUBLE",
}
_WIDER |= dict.fromkeys(["enum", "null"], "VARCHAR")
_SEQUENCES = r"""
SELECT column_name, regexp_extract(column_default, '^nextval\(''(.*)''\)$', 1) AS name, coalesce(last_value + 1, start_value)
FROM duckdb_columns() AS c JOIN duckdb_sequences() AS s USING (database_name)
WHERE c.schema_name = ? AND table_name = ? AND increment_by > 0 AND database_name = current_database()
    AND name IN (sequence_name, s.schema_name || '.' || sequence_name)"""
_FAMILIES: dict[str, Family] = {
    **dict.fromkeys(["SMALLINT", "INTEGER", "BIGINT"], "number"),
    **dict.fromkeys(["DATE", "TIMESTAMP"], "moment"),
    "TIMESTAMP WITH TIME ZONE": "instant",
    "VARCHAR": "text",
    "BOOLEAN": "boolean",
}


class DuckFile(Driver):
    errors = (duckdb.Error,)
    placeholder = "?"
    has_structs = True
    search_path = ("main",)

    def __init__(self, connection: Connection, scratch: Path, *, writable: bool) -> None:
        super().__init__(connection, scratch, writable=writable)
        path = file_of(connection, writable=writable)
        self._db = open_instance(
            scratch / f"spill-{id(self)}", folders=[scratch], files=files_of(path), durable=writable
        )
        # Attach the file under its own name, because its views may refer to that.
        is_reserved = path.stem.lower() in ("main", "temp", "system", "memory")
        name = identifier("file" if is_reserved else path.stem)
        options = "TYPE duckdb" if writable else "TYPE duckdb, READ_ONLY"
        if not path.exists():  # so that other programs, which have an older DuckDB, can open it
            options += ", STORAGE_VERSION 'v1.0.0'"
        self._db.execute(f"ATTACH {literal(str(path))} AS {name} ({options}); USE {name}")
        # A transaction writes to one database only, so an export's own can't make a fetched copy.
        self._reader = self._db
        if writable:
            self._reader = self._db.cursor().execute(f"USE {name}")
            self._db.execute("BEGIN")

    @staticmethod
    def may_pass(error: Exception) -> bool:
        return "Could not set lock" in str(error)

    @staticmethod
    def explain(error: Exception) -> str:
        if isinstance(error, duckdb.Error):
            return explain(error)[0]
        return str(error)

    def tables(self) -> list[TableName]:
        query = "SELECT table_schema, table_name FROM information_schema.tables WHERE table_catalog = current_database() ORDER BY ALL"
        return [TableName(*row) for row in self._db.execute(query).fetchall()]

    def fetch(self, sql: str, parameters: Sequence[Scalar], cursor: Cursor, file: Path) -> Fetched:
        attach, name = _attaching(file)
        self._reader.execute(attach)
        self._reader.execute(f"CREATE TABLE {name}.rows AS {sql}", parameters)
        self._reader.execute(f"CHECKPOINT {name}; DETACH {name}")
        cursor.run(f"{attach} (READ_ONLY)")
        return Fetched(f"FROM {name}.rows")

    def target_columns(self, table: TableName) -> list[TargetColumn]:
        relation = self._db.sql(f"FROM {self.quote_table(table)}")
        return [
            TargetColumn(name, str(type), type) for name, type in zip(relation.columns, relation.types, strict=True)
        ]

    def comparable_columns(self, table: TableName) -> dict[str, Family | None]:
        return {each.name: _FAMILIES.get(each.declared) for each in self.target_columns(table)}

    def schemas(self) -> list[str]:
        return [
            name
            for (name,) in self.ask("SELECT schema_name FROM duckdb_schemas() WHERE database_name = current_database()")
        ]

    def type_for(self, type: DuckDBPyType, key_columns: int) -> str:
        size = decimal_size(type)
        if size:
            digits, places = size
            return f"DECIMAL(38,{max(places, min(10, 38 - digits + places))})"
        if type.id in LISTS:
            return f"{self.type_for(members(type)[0][1], 0)}[]"
        if type.id == "struct":
            return (
                f"STRUCT({', '.join(f'{identifier(name)} {self.type_for(inner, 0)}' for name, inner in members(type))})"
            )
        return _WIDER.get(type.id, str(type))

    def load(self, table: str, load: Load) -> None:
        attach, name = _attaching(load.file)
        values = ", ".join(
            f"CAST({value} AS {target.duckdb_type}) AS {identifier(target.name)}" for value, _, target in load.columns
        )
        load.cursor.run(attach)
        load.cursor.run(f"CREATE TABLE {name}.rows AS SELECT {values} FROM {load.source}")
        load.cursor.run(f"CHECKPOINT {name}; DETACH {name}")
        self._db.execute(f"{attach} (READ_ONLY); INSERT INTO {table} BY NAME FROM {name}.rows")

    def finish_table(self, table: TableName, target_columns: Sequence[TargetColumn]) -> list[str]:
        """Moves a sequence past the ids that were written, or the next row without one would clash."""
        written = {target.name for target in target_columns}
        for column, sequence, following in self._db.execute(_SEQUENCES, list(table)).fetchall():
            if column in written:
                last = f"SELECT max(TRY_CAST({identifier(column)} AS BIGINT)) AS id FROM {self.quote_table(table)}"
                self.ask(f"SELECT setval({literal(sequence)}, id) FROM ({last}) WHERE id >= {following}")
        return []

    def differ(self, one: str, other: str) -> str:
        return f"encode(CAST({one} AS VARCHAR)) <> encode(CAST({other} AS VARCHAR))"

    def execute(self, sql: str) -> int:
        return max(self._db.execute(sql).rowcount, 0)

    def ask(self, sql: str, parameters: Sequence[Scalar] = ()) -> Sequence[tuple[Any, ...]]:
        return self._db.execute(sql, parameters).fetchall()

    def commit(self) -> None:
        self._db.execute("COMMIT")

    def cancel(self) -> None:
        self._db.interrupt()

    def close(self) -> None:
        with suppress(duckdb.Error):
            self._db.close()


def _attaching(file: Path) -> tuple[str, str]:
    name = identifier(f"#{file.parent.name}-{file.name}")
    return f"ATTACH {literal(str(file))} AS {name}", name
