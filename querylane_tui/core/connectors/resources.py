"""Resources: a parameter value that names something outside, with its connection applied."""

import glob
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from querylane_tui.core.connectors.connections import DATABASES, Connection
from querylane_tui.core.connectors.resource_settings import (
    RESOURCE_MODELS,
    DestinationSettings,
    FileSettings,
    RequestSettings,
    TableSettings,
)
from querylane_tui.core.problems import NodeError, Place
from querylane_tui.core.settings import InvalidSettings, parse
from querylane_tui.store.files import draft_of


@dataclass(frozen=True)
class SourceFiles:
    settings: FileSettings
    base: Path
    place: Callable[[], Place]

    def find(self) -> list[Path]:
        """The file of that name, else the files that it matches as a glob, by name."""
        name = os.path.expanduser(self.settings.path)  # Path.expanduser raises for `~$book.xlsx`
        if os.path.isfile(self.base / name):  # Path.is_file raises for a folder that is closed to us
            return [self.base / name]
        matches = glob.glob(name, root_dir=self.base, recursive=True)  # Path.glob takes hidden files too
        return [path for match in sorted(matches) if (path := self.base / match).is_file()]

    def missing(self) -> str:
        if os.path.isdir(self.base / self.settings.path):
            return f"{self.settings.path} is a folder. Name a file, or use a glob such as {self.settings.path.rstrip('/')}/*.csv."
        return f"No file matches {self.settings.path} in {self.base}."

    @cached_property
    def required(self) -> list[Path]:
        """Found once, so that every part of a run means the same files."""
        if not (found := self.find()):
            raise NodeError(str(self.place().problem(self.missing())))
        return found


@dataclass(frozen=True)
class Destination:
    settings: DestinationSettings
    base: Path

    @property
    def path(self) -> Path:
        return self.base / os.path.expanduser(self.settings.path)

    @cached_property
    def draft(self) -> Path:
        return draft_of(self.path)


@dataclass(frozen=True)
class Request:
    settings: RequestSettings
    connection: Connection | None


@dataclass(frozen=True)
class DatabaseTable:
    settings: TableSettings
    connection: Connection


Resource = SourceFiles | Destination | Request | DatabaseTable | Connection
CONNECTIONS_OF: dict[str, Collection[str]] = {
    "file": ["folder"],
    "destination": ["folder"],
    "request": ["http"],
    "table": DATABASES,
}


def resolve_resource(
    type: str,
    node_kind: str,
    value: Any,
    root: Path,
    connect: Callable[[str | None], Connection | None],
    place: Callable[[], Place],
) -> Resource:
    """`connect` gives the connection of a name or, without one, the parameter's own. Raises ValueError."""
    model = RESOURCE_MODELS[type]
    settings: Any = parse(model, {next(iter(model.model_fields)): value} if isinstance(value, str) else value)
    if idle := settings.model_fields_set & model.idle_in(node_kind):
        raise InvalidSettings(
            {(min(idle),): f"'{min(idle)}' has no effect in {'an' if node_kind == 'export' else 'a'} {node_kind}."}
        )
    connection = connect(settings.connection)
    if connection and connection.type not in CONNECTIONS_OF[type]:
        needed = " or ".join(CONNECTIONS_OF[type])
        raise InvalidSettings(
            {
                (
                    "connection",
                ): f"The connection '{connection.name}' is of type {connection.type}, and this needs {needed}."
            }
        )
    if isinstance(settings, RequestSettings):
        if not connection and not settings.url.lower().startswith(("http://", "https://")):
            raise InvalidSettings({("url",): "Give a whole URL, from http:// or https://, or name a connection."})
        return Request(settings, connection)
    if isinstance(settings, TableSettings):
        if not connection:
            raise InvalidSettings({("connection",): "The key 'connection' is missing."})
        return DatabaseTable(settings, connection)
    if "\0" in settings.path:
        raise ValueError("A path can't hold a NUL character.")
    base = Path(connection.path("root") or root) if connection else root
    return SourceFiles(settings, base, place) if isinstance(settings, FileSettings) else Destination(settings, base)
