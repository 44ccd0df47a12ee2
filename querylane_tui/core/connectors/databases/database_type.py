"""What the product knows about a kind of database before its driver is imported."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from querylane_tui.core.connectors.connections import Connection, ConnectionType
from querylane_tui.core.problems import NodeError, needing_extra

if TYPE_CHECKING:
    from querylane_tui.core.connectors.databases.driver import Driver


@dataclass(frozen=True)
class DatabaseType(ConnectionType):
    resource_types = ("table",)

    load_driver: Callable[[], "type[Driver]"]
    """Imports the driver. Its library is the package's extra of the same name, and may not be installed."""
    runs_in_process: bool = False
    """Whether a connection is a DuckDB instance of its own, and so needs a share of the run's memory."""
    is_read_only: bool = False
    """Whether its driver only reads. A job writes there only if it names the connection as its `engine`."""


def connect(connection: Connection, scratch: Path, *, writable: bool) -> "Driver":
    """Opens a database connection. Raises NodeError."""
    assert isinstance(connection.type, DatabaseType)
    with needing_extra(connection.type.name):
        driver = connection.type.load_driver()
    connection = connection.opened()
    failures: tuple[type[Exception], ...] = (*driver.errors, NodeError, OSError)
    try:
        return driver(connection, scratch, writable=writable)
    except failures as error:
        raise driver.failure(f"Can't connect to {connection.name}", error) from error
