"""Declares DuckDB, the engine of a job that names no other."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import TYPE_CHECKING

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.engines.base import Browser, Inspector, NewBinder, StoredTable, macro_problems
from querylane_tui.core.engines.engine_type import EngineSetup, EngineType, FindConnection
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.compiler import Query
from querylane_tui.core.sql.dialect import DUCKDB
from querylane_tui.core.sql.macros import Macro

if TYPE_CHECKING:
    import duckdb

    from querylane_tui.core.engines.duck.engine import DuckEngine


class DuckType(EngineType):
    dialect = DUCKDB
    suffix = ".duckdb"

    def inspector(self, connection: str | None) -> Inspector:
        from querylane_tui.core.engines.duck.access import DuckInspector

        return DuckInspector()

    def open(self, connection: Connection | None, setup: EngineSetup) -> "DuckEngine":
        from querylane_tui.core.engines.duck.engine import DuckEngine

        return DuckEngine(setup)

    def browse(self, connection: Connection | None, results: Path, table: StoredTable) -> Browser:
        from querylane_tui.core.engines.duck.browser import DuckBrowser

        return DuckBrowser(results, table)

    def warm_up(self, instances: int) -> None:
        """Loads what the first query would, and has this many instances ready."""
        from querylane_tui.core.engines.duck import access, browser, engine  # noqa: F401
        from querylane_tui.core.local.spares import keep_spares

        access.parsing_instance()
        keep_spares(instances)

    def tables_read_by(self, query: Query, macros: Sequence[Macro]) -> list[tuple[tuple[str, ...], int]]:
        """Returns the name and line of each table in a query that does nothing but read them. Raises NodeError."""
        from querylane_tui.core.engines.duck.access import DuckInspector

        with closing(DuckInspector()) as inspector:
            for problem in macro_problems(macros, inspector):
                raise NodeError(str(problem))
            return inspector.tables_read_by(query)

    def binders(self) -> AbstractContextManager[NewBinder]:
        from querylane_tui.core.engines.duck.binding import binders

        return binders()

    def reader_on(self, connection: "duckdb.DuckDBPyConnection") -> Callable[[Path, StoredTable], str]:
        """Returns a function that opens a stored table on this connection, and gives a query of its rows."""
        from querylane_tui.core.engines.duck.reading import TableOpener
        from querylane_tui.core.local.cursor import Cursor

        return TableOpener(connection, Cursor(connection)).select

    def remove(
        self, folder: Path, results: Sequence[str], find_connection: FindConnection, is_cancelled: Callable[[], bool]
    ) -> None:
        for result in results:
            (folder / result).unlink(missing_ok=True)
