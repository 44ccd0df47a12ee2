"""Declares Spark: as an engine, and as a database whose tables any job can read."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from querylane_tui.core.connectors.connections import Connection, ConnectionSettings, ConnectionValue
from querylane_tui.core.connectors.databases.database_type import DatabaseType
from querylane_tui.core.engines.base import Browser, Engine, Inspector, StoredTable
from querylane_tui.core.engines.duck.engine_type import DuckType
from querylane_tui.core.engines.engine_type import EngineSetup, EngineType, FindConnection
from querylane_tui.core.engines.spark.dialect import SPARK
from querylane_tui.core.engines.spark.receipts import SUFFIX, Receipt
from querylane_tui.core.problems import needing_extra

if TYPE_CHECKING:
    from querylane_tui.core.connectors.databases.driver import Driver


class SparkSettings(ConnectionSettings):
    url: Annotated[ConnectionValue, Field(title="URL")]
    token: Annotated[ConnectionValue, Field(title="Bearer token")] = None
    warehouse: Annotated[
        ConnectionValue, Field(title="Warehouse", description="A folder that the cluster can write: s3://…, or a path")
    ] = None
    catalog: Annotated[ConnectionValue, Field(title="Catalog", description="Of its tables, if not the default one")] = (
        None
    )
    sslrootcert: Annotated[ConnectionValue, Field(title="CA file")] = None


def _driver() -> "type[Driver]":
    from querylane_tui.core.engines.spark.driver import SparkTables

    return SparkTables


class SparkType(EngineType):
    dialect = SPARK
    suffix = SUFFIX
    connection_type = DatabaseType("spark", SparkSettings, _driver, is_read_only=True)

    def inspector(self, connection: str | None) -> Inspector:
        from querylane_tui.core.engines.spark.access import SparkInspector

        assert connection
        return SparkInspector(connection)

    def open(self, connection: Connection | None, setup: EngineSetup) -> Engine:
        with needing_extra("spark"):
            from querylane_tui.core.engines.spark.engine import SparkEngine

        assert connection
        return SparkEngine(connection, setup.results, setup.own_results, DuckType().open(None, setup), setup.zone)

    def browse(self, connection: Connection | None, results: Path, table: StoredTable) -> Browser:
        with needing_extra("spark"):
            from querylane_tui.core.engines.spark.browser import SparkBrowser

        assert connection
        return SparkBrowser(connection, results, table)

    def remove(
        self, folder: Path, results: Sequence[str], find_connection: FindConnection, is_cancelled: Callable[[], bool]
    ) -> None:
        from querylane_tui.core.engines.spark.removal import Removal

        Removal(folder, find_connection, is_cancelled).remove(results)

    def connection_of(self, file: Path) -> str:
        return Receipt.read(file).connection
