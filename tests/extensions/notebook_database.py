"""An example of a database: a SQLite file whose columns are whole numbers or text, with only the required methods."""

import sqlite3
from typing import Annotated

from duckdb.sqltypes import DuckDBPyType
from pydantic import Field

from querylane_tui.core.connectors.connections import ConnectionSettings, ConnectionValue
from querylane_tui.core.connectors.databases.database_type import DatabaseType
from querylane_tui.core.connectors.databases.driver import Driver, TableName, TargetColumn
from querylane_tui.core.connectors.databases.spool import TEXT, Conversion, spool_source, typed_select, write_spool
from querylane_tui.core.local.values import INTEGERS


class NotebookSettings(ConnectionSettings):
    shelf: Annotated[ConnectionValue, Field(title="Shelf")]


class Notebook(Driver):
    errors = (sqlite3.Error,)
    placeholder = "?"
    search_path = ("main",)

    def __init__(self, connection, scratch, *, writable):
        super().__init__(connection, scratch, writable=writable)
        self._db = sqlite3.connect(connection.path("shelf"), isolation_level=None, check_same_thread=False)
        self._db.execute(f"PRAGMA query_only = {not writable}")
        self._db.execute("BEGIN")

    def tables(self):
        return [TableName("main", name) for (name,) in self.ask("SELECT name FROM sqlite_master WHERE type = 'table'")]

    def fetch(self, sql, parameters, cursor, file):
        reply = self._db.execute(sql, parameters)
        names = [column[0] for column in reply.description]
        rows = reply.fetchall()
        conversions = []
        for position in range(len(names)):
            has_numbers = any(isinstance(row[position], int) for row in rows)
            conversions.append(Conversion("BIGINT") if has_numbers else TEXT)
        texts = [[None if value is None else str(value) for value in row] for row in rows]
        longest = write_spool(file, len(names), [texts], cursor)
        return typed_select(cursor, spool_source(file, len(names), longest), names, conversions)

    def target_columns(self, table):
        columns = self.ask("SELECT name, type FROM pragma_table_info(?)", [table.name])
        return [TargetColumn(name, declared, DuckDBPyType(declared)) for name, declared in columns]

    def type_for(self, type, key_columns):
        return "BIGINT" if type.id in INTEGERS else "TEXT"

    def load(self, table, load):
        names = [self.quote(target.name) for _, _, target in load.columns]
        values = [f"CAST({value} AS {target.duckdb_type})" for value, _, target in load.columns]
        insert = self.insert_from(table, names, f"VALUES ({', '.join('?' * len(names))})")
        for rows in load.cursor.stream(f"SELECT {', '.join(values)} FROM {load.source}"):
            self._db.executemany(insert, rows)

    def differ(self, one, other):
        return f"{one} <> {other}"

    def execute(self, sql):
        return max(self._db.execute(sql).rowcount, 0)

    def ask(self, sql, parameters=()):
        return self._db.execute(sql, parameters).fetchall()

    def commit(self):
        self._db.execute("COMMIT")

    def cancel(self):
        self._db.interrupt()

    def close(self):
        self._db.close()


NOTEBOOK = DatabaseType("notebook", NotebookSettings, load_driver=lambda: Notebook)
