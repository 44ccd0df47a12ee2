"""Turns the value of a `file`, `destination`, `request` or `table` parameter into a resource."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.filesystems.base import FileSystem, FileSystemType
from querylane_tui.core.connectors.filesystems.folder import LocalFolder
from querylane_tui.core.connectors.resource_settings import (
    RESOURCE_MODELS,
    DestinationSettings,
    FileSettings,
    RequestSettings,
    TableSettings,
)
from querylane_tui.core.connectors.resources import (
    DatabaseTable,
    Destination,
    RemoteFiles,
    RemoteFolder,
    Request,
    Resource,
    SourceFiles,
)
from querylane_tui.core.problems import Place
from querylane_tui.core.project.connection_types import connection_types_for
from querylane_tui.core.settings import InvalidSettings, parse

_URL = re.compile(r"[A-Za-z][\w+.-]*://")


@dataclass(frozen=True)
class ResourceContext:
    root: Path
    is_export: bool
    engine: Connection | None
    find_connection: Callable[[str | None], Connection | None]
    """Returns the connection of that name or, without a name, the one that the parameter declares."""
    place: Callable[[], Place]


def resolve_resource(type: str, table: dict[str, object], context: ResourceContext) -> Resource:
    """Raises ValueError if the settings are wrong."""
    model = RESOURCE_MODELS[type]
    settings = parse(model, table)
    assert isinstance(settings, FileSettings | DestinationSettings | RequestSettings | TableSettings)
    unused = settings.model_fields_set & model.unused_in(is_export=context.is_export)
    if unused:
        node = "an export" if context.is_export else "a source"
        raise _invalid(min(unused), f"'{min(unused)}' has no effect in {node}.")

    connection = context.find_connection(settings.connection)
    if connection is None and isinstance(settings, TableSettings):
        connection = context.engine
    if connection and type not in connection.type.resource_types:
        needed = " or ".join(connection_types_for(type))
        complaint = f"The connection '{connection.name}' is of type {connection.type.name}, and this needs {needed}."
        raise _invalid("connection", complaint)

    if isinstance(settings, RequestSettings):
        if not connection and not settings.url.lower().startswith(("http://", "https://")):
            raise _invalid("url", "Give a whole URL, from http:// or https://, or name a connection.")
        return Request(settings, connection)
    if isinstance(settings, TableSettings):
        if not connection:
            raise _invalid("connection", "The key 'connection' is missing.")
        return DatabaseTable(settings, connection)
    return _files(settings, connection, context)


def _files(
    settings: FileSettings | DestinationSettings, connection: Connection | None, context: ResourceContext
) -> Resource:
    if "\0" in settings.path:
        raise ValueError("A path can't hold a NUL character.")
    url = _url_of(settings.path, connection)
    if url:
        if not context.engine:
            raise _invalid("path", "Only a job with an `engine` takes a URL here. For a web address, use a request.")
        if isinstance(settings, FileSettings):
            return RemoteFiles(settings, url)
        return RemoteFolder(settings, url)
    if "overwrite" in settings.model_fields_set:
        raise _invalid("overwrite", "'overwrite' is for a URL. A file on this machine is always replaced.")

    filesystem: FileSystem = LocalFolder(context.root)
    if connection:
        assert isinstance(connection.type, FileSystemType)
        filesystem = connection.type.open(connection)
    if isinstance(settings, FileSettings):
        return SourceFiles(settings, filesystem, context.place)
    return Destination(settings, filesystem)


def _url_of(path: str, connection: Connection | None) -> str | None:
    """Returns the whole URL if the path, or the root that it is under, is one."""
    if _URL.match(path):
        return path
    root = connection and connection.get("root")
    if not root:
        return None
    whole = f"{root.rstrip('/')}/{path}"
    if not _URL.match(whole):
        return None
    return whole


def _invalid(key: str, complaint: str) -> InvalidSettings:
    return InvalidSettings({(key,): complaint})
