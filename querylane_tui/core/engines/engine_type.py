"""What the product knows about an engine before its library is imported."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import ClassVar

from msgspec import Struct

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.databases.database_type import DatabaseType
from querylane_tui.core.engines.base import Browser, Engine, Inspector, StoredTable
from querylane_tui.core.sql.dialect import Dialect

FindConnection = Callable[[str], Connection | None]
"""Returns the connection that has a stored result's rows. Raises NodeError."""


class EngineSetup(Struct, frozen=True):
    results: Path
    """The project's results folder."""
    own_results: Path
    """The part of that folder which the engine may reach."""
    scratch: Path
    memory_limit: int | None
    answers: Path | None = None
    """The folder of results that no run has made, if the engine may reach those too."""
    foreign: Collection[str] = ()
    """The results of other jobs that the engine may reach."""
    zone: str | None = None
    """The time zone of its SQL, if that isn't the machine's."""


class EngineType(ABC):
    """Projects are loaded without an engine's library, so a type imports it inside its methods."""

    dialect: ClassVar[Dialect]
    suffix: ClassVar[str]
    """The ending of the engine's files in the results folder."""
    connection_type: ClassVar[DatabaseType | None] = None
    """The type of connection that a job's `engine` names, unless the engine runs on this machine."""

    @abstractmethod
    def inspector(self, connection: str | None) -> Inspector: ...

    @abstractmethod
    def open(self, connection: Connection | None, setup: EngineSetup) -> Engine: ...

    @abstractmethod
    def browse(self, connection: Connection | None, results: Path, table: StoredTable) -> Browser: ...

    @abstractmethod
    def remove(
        self, folder: Path, results: Sequence[str], find_connection: FindConnection, is_cancelled: Callable[[], bool]
    ) -> None:
        """Deletes stored results. Raises NodeError if some must stay for now."""

    def connection_of(self, file: Path) -> str | None:
        """Returns the name of the connection that has a stored result's rows. Raises NodeError."""
        return None
