"""Opens stored tables on a DuckDB connection, where they stay readable after their files are deleted."""

from pathlib import Path

import duckdb

from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.engines.duck.places import numbered
from querylane_tui.core.engines.segments import ORDER, VersionRows
from querylane_tui.core.local.attachments import Attachments
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.sql.dialect import DUCKDB
from querylane_tui.core.sql.quoting import identifier


class TableOpener:
    """Its methods raise NodeError."""

    def __init__(self, instance: duckdb.DuckDBPyConnection, cursor: Cursor) -> None:
        self._attachments = Attachments(instance)
        self._cursor = cursor

    def select(self, results: Path, table: StoredTable) -> str:
        """Returns a query of the table's rows, in their order."""
        if table.version:
            return in_order(self.version(results, table))
        return f"SELECT * FROM {self.source(results, table)}"

    def source(self, results: Path, table: StoredTable) -> str:
        return f"{self._attachments.read(results / table.result)}.{identifier(table.name)}"

    def version(self, results: Path, table: StoredTable) -> VersionRows:
        return VersionRows(table, lambda part: numbered(self._cursor, self.source(results, part)), DUCKDB)


def in_order(rows: VersionRows) -> str:
    listed = ", ".join(map(identifier, rows.columns))
    return f"SELECT {listed} FROM ({rows.select(with_places=True)}) ORDER BY {identifier(ORDER)}"
