"""Every value that a connection's `type` can have, gathered from the registries."""

from pathlib import Path

from querylane_tui.core.connectors.connections import Connection, ConnectionSettings, ConnectionType
from querylane_tui.core.connectors.databases.registry import DATABASES
from querylane_tui.core.connectors.filesystems.registry import FILE_SYSTEMS
from querylane_tui.core.connectors.http.connection import HTTP
from querylane_tui.core.engines.registry import REMOTE_ENGINES
from querylane_tui.core.settings import parse_variant


def connection_types() -> dict[str, ConnectionType]:
    engines = [engine.connection_type for engine in REMOTE_ENGINES if engine.connection_type]
    return {each.name: each for each in (*DATABASES, *engines, HTTP, *FILE_SYSTEMS)}


def connection_types_for(resource_type: str) -> list[str]:
    """Returns the types of connection that a `file`, `destination`, `request` or `table` value can name."""
    return [name for name, each in connection_types().items() if resource_type in each.resource_types]


def parse_connection(table: object) -> ConnectionSettings:
    """Validates a connection's table. Raises InvalidSettings."""
    models = {name: each.settings for name, each in connection_types().items()}
    return parse_variant(models, "type", "connection type", table)


def resolve_connection(name: str, settings: ConnectionSettings, root: Path) -> Connection:
    return Connection.resolve(name, connection_types()[settings.type], settings, root)
