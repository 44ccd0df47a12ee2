"""A project's stored results, on whichever engine their rows are."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.engines.base import Browser, Engine, StoredTable
from querylane_tui.core.engines.engine_type import EngineSetup, EngineType
from querylane_tui.core.engines.registry import LOCAL_ENGINE, REMOTE_ENGINES, engines_by_connection_type
from querylane_tui.core.problems import BadRequest, NodeError
from querylane_tui.core.project.project import Project
from querylane_tui.store.deliveries import LOADED_SUFFIX, OUTBOX_SUFFIX
from querylane_tui.store.state import QUERY_SCRATCH


@dataclass(frozen=True)
class Results:
    """Its methods raise NodeError."""

    folder: Path
    project: Project = field(compare=False)
    zone: str | None = None
    """The time zone of the SQL that its engines run, if that isn't the machine's."""

    def in_zone(self, zone: str | None) -> "Results":
        return replace(self, zone=zone)

    def engine(
        self,
        connection: Connection | None,
        scratch: Path,
        job_results: Path | None = None,
        *,
        foreign: Collection[str] = (),
        memory_limit: int | None = None,
    ) -> Engine:
        """Opens the engine on this connection, or the local one.

        It can read `job_results` and the `foreign` results of other jobs or, without `job_results`, any result.
        """
        type: EngineType = LOCAL_ENGINE
        if connection:
            type = engines_by_connection_type()[connection.type.name]
        limit = memory_limit or self.project.settings.memory_bytes
        if job_results:
            setup = EngineSetup(self.folder, job_results, scratch, limit, foreign=foreign, zone=self.zone)
        else:
            setup = EngineSetup(
                self.folder, self.folder, scratch, limit, self.folder.parent / QUERY_SCRATCH, zone=self.zone
            )
        return type.open(connection, setup)

    def connection_of(self, result: str) -> Connection | None:
        """Returns the connection that has the result's rows, or None if this machine has them."""
        name = _engine_of(result).connection_of(self.folder / result)
        if name is None:
            return None
        environment = result.partition("/")[0]
        try:
            return self.project.environment(environment).engine(name)
        except (ValueError, BadRequest) as error:
            raise NodeError(f"The rows are on {name}, which the project no longer has.") from error

    def browse(self, table: StoredTable) -> Browser:
        from querylane_tui.core.local import memory

        connection = self.connection_of(table.result)
        with memory.within(self.project.settings.memory_bytes):
            return _engine_of(table.result).browse(connection, self.folder, table)

    def remove(self, results: Iterable[str], is_cancelled: Callable[[], bool]) -> None:
        """Deletes results. A reader that has one open keeps its rows. Raises NodeError if some must stay for now."""
        by_engine: dict[EngineType, list[str]] = {LOCAL_ENGINE: []}
        for result in results:
            engine = _engine_of(result)
            # Leave alone any file that we didn't write.
            if engine.suffix in result.rpartition("/")[2] or result.endswith((OUTBOX_SUFFIX, LOADED_SUFFIX)):
                by_engine.setdefault(engine, []).append(result)
        for engine, own in by_engine.items():
            engine.remove(self.folder, own, self.connection_of, is_cancelled)


def _engine_of(result: str) -> EngineType:
    return next((engine for engine in REMOTE_ENGINES if result.endswith(engine.suffix)), LOCAL_ENGINE)
