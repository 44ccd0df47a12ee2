"""Which engine a job or a stored result has. Each is imported only when it is used."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.engines.base import Browser, Engine, Inspector, Table
from querylane_tui.core.engines.spark.dialect import SPARK
from querylane_tui.core.engines.spark.receipts import SUFFIX, Receipt
from querylane_tui.core.problems import BadRequest, NodeError, needing_extra
from querylane_tui.core.sql.dialect import DUCKDB, Dialect

if TYPE_CHECKING:
    from querylane_tui.core.project.project import Project


def dialect_of(engine: str | None) -> Dialect:
    return SPARK if engine else DUCKDB


def open_inspector(engine: str | None) -> Inspector:
    if engine:
        from querylane_tui.core.engines.spark.access import SparkInspector

        return SparkInspector(engine)
    from querylane_tui.core.engines.duck.access import DuckInspector

    return DuckInspector()


@dataclass(frozen=True)
class Results:
    """A project's stored results, wherever their rows are. Methods raise NodeError."""

    folder: Path
    project: "Project" = field(compare=False)

    def engine(self, connection: Connection | None, scratch: Path, job_results: Path | None = None) -> Engine:
        """Without `job_results`, it is for reading any job's."""
        from querylane_tui.core.engines.duck.engine import DuckEngine

        own = job_results or self.folder
        local = DuckEngine(self.folder, own, scratch, self.project.settings.memory_bytes)
        if connection is None:
            return local
        with needing_extra(connection.type):
            from querylane_tui.core.engines.spark.engine import SparkEngine

        return SparkEngine(connection, self.folder, own, local)

    def holder(self, result: str) -> Connection | None:
        """The connection that has its rows, unless this machine does."""
        if not result.endswith(SUFFIX):
            return None
        name = Receipt.read(self.folder / result).connection
        try:
            return self.project.environment(result.partition("/")[0]).engine(name)
        except (ValueError, BadRequest) as error:
            raise NodeError(f"The rows are on {name}, which the project no longer has.") from error

    def browse(self, table: Table) -> Browser:
        if connection := self.holder(table.result):
            with needing_extra(connection.type):
                from querylane_tui.core.engines.spark.browser import SparkBrowser

            return SparkBrowser(connection, self.folder / table.result, table.name)
        from querylane_tui.core.engines.duck.browser import DuckBrowser

        return DuckBrowser(self.folder / table.result, table.name)

    def remove(self, results: Iterable[str], is_cancelled: Callable[[], bool]) -> None:
        """Raises NodeError if some must stay for now. A reader that has one open keeps its rows."""
        remote = []
        for result in results:
            if result.endswith(SUFFIX):
                remote.append(result)
            elif ".duckdb" in result.rpartition("/")[2] or result.endswith(".outbox"):
                (self.folder / result).unlink(missing_ok=True)
        if remote:
            from querylane_tui.core.engines.spark.removal import Removal

            Removal(self.folder, self.holder, is_cancelled).remove(remote)
