"""A cluster as the source of a job that runs elsewhere."""

import threading
from collections.abc import Sequence
from pathlib import Path

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.databases.driver import Driver, Fetched, TableName
from querylane_tui.core.engines.spark import catalog
from querylane_tui.core.engines.spark.arrow_transfer import fetch
from querylane_tui.core.engines.spark.cluster import Cluster
from querylane_tui.core.engines.spark.dialect import identifier
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.sql.quoting import Scalar
from querylane_tui.store.records import Column


class SparkTables(Driver):
    """Reads the cluster's tables. It can't write them."""

    errors = ()
    placeholder = "?"

    def __init__(self, connection: Connection, scratch: Path, *, writable: bool) -> None:
        super().__init__(connection, scratch, writable=writable)
        self._cancelled = threading.Event()
        self._cluster = Cluster(connection, self._cancelled.is_set)

    def quote(self, name: str) -> str:
        return identifier(name)

    def tables(self) -> list[TableName]:
        return [TableName(*table) for table in catalog.table_names(self._cluster)]

    def require(self, parts: Sequence[str]) -> TableName:
        catalog.required_table(self._cluster, parts)
        [self.search_path] = self._cluster.rows("SELECT current_database()")
        return self.qualify(parts)

    def fetch(self, sql: str, parameters: Sequence[Scalar], cursor: Cursor, file: Path) -> Fetched:
        return Fetched(f"FROM {fetch(self._cluster, catalog.native_frame(self._cluster, sql, parameters), cursor)}")

    def columns(self, table: TableName) -> list[Column]:
        schema = self._cluster.frame(f"SELECT * FROM {self.quote_table(table)}").schema
        return [Column(field.name, field.dataType.simpleString()) for field in schema.fields]

    def cancel(self) -> None:
        self._cancelled.set()

    def close(self) -> None:
        self._cluster.close()
