"""Declares DuckDB, the engine of a job that names no other."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.engines.base import Browser, Inspector, StoredTable
from querylane_tui.core.engines.engine_type import EngineSetup, EngineType, FindConnection
from querylane_tui.core.sql.dialect import DUCKDB

if TYPE_CHECKING:
    from querylane_tui.core.engines.duck.engine import DuckEngine


class DuckType(EngineType):
    dialect = DUCKDB
    suffix = ".duckdb"

    def inspector(self, connection: str | None) -> Inspector:
        from querylane_tui.core.engines.duck.access import DuckInspector

        return DuckInspector()

    def open(self, connection: Connection | None, setup: EngineSetup) -> "DuckEngine":
        from querylane_tui.core.engines.duck.engine import DuckEngine

        return DuckEngine(setup.results, setup.own_results, setup.scratch, setup.memory_limit)

    def browse(self, connection: Connection | None, results: Path, table: StoredTable) -> Browser:
        from querylane_tui.core.engines.duck.browser import DuckBrowser

        return DuckBrowser(results, table)

    def remove(
        self, folder: Path, results: Sequence[str], find_connection: FindConnection, is_cancelled: Callable[[], bool]
    ) -> None:
        for result in results:
            (folder / result).unlink(missing_ok=True)
