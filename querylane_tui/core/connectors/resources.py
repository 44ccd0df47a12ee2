"""Resources: a parameter value that names something outside, with its connection applied."""

import glob
import os
import re
import stat
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePath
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

    chosen: dict[Path, str] = field(default_factory=dict)
    """The files that this run reads, if not all, each with its stamp when it was chosen."""

    def scan(self) -> dict[str, os.stat_result]:
        """The file of that name, else the files that it matches as a glob, by name from `base`."""
        name, base, found = os.path.expanduser(self.settings.path), f"{self.base}/", {}
        for match in (
            [name]
            if os.path.isfile(os.path.join(base, name))
            else sorted(glob.glob(name, root_dir=base, recursive=True))
        ):
            try:
                status = os.stat(match if match[0] == "/" else base + match)
            except OSError:
                continue
            if stat.S_ISREG(status.st_mode) and not match.rpartition("/")[2].startswith(
                "~$"
            ):  # Excel's lock on an open book
                found[match] = status
        return found

    @cached_property
    def listing(self) -> dict[str, os.stat_result]:
        """Scanned once, so that every part of a run means the same files."""
        return self.scan()

    @property
    def may_be_missing(self) -> bool:
        """Finding no new file is normal; not finding their folder is not."""
        folder = re.split(r"[*?[]", os.path.expanduser(self.settings.path))[0].rpartition("/")[0]
        return self.settings.if_missing == "skip" or (self.settings.only == "new" and os.path.isdir(self.base / folder))

    def includes(self, path: str) -> bool:
        pattern = os.path.realpath(self.base / os.path.expanduser(self.settings.path))
        base = os.path.realpath(self.base)
        return f"{pattern}/".startswith(f"{path}/") or PurePath(path).match(
            glob.escape(base) + pattern.removeprefix(base) if pattern.startswith(base) else pattern
        )

    def missing(self) -> str:
        if os.path.isdir(self.base / self.settings.path):
            return f"{self.settings.path} is a folder. Name a file, or use a glob such as {self.settings.path.rstrip('/')}/*.csv."
        return f"No file matches {self.settings.path} in {self.base}."

    @property
    def required(self) -> dict[Path, str]:
        """The files to read, with their stamps."""
        if not self.listing:
            raise NodeError(str(self.place().problem(self.missing())))
        return self.chosen or {self.base / name: stamp_of(status) for name, status in self.listing.items()}

    def name_of(self, path: Path) -> str:
        return str(path.relative_to(self.base) if path.is_relative_to(self.base) else path)

    def confirm_unchanged(self) -> None:
        """A file is read more than once, and each pass must have seen the same bytes."""
        for path, stamp in self.required.items():
            if not path.exists() or stamp_of(path.stat()) != stamp:
                raise NodeError(f"{self.name_of(path)} changed while it was being read. Run again when it is complete.")


def canonical(url: str) -> str:
    """One spelling of a place, for telling whether two are the same."""
    scheme, _, rest = url.partition("://")
    if scheme.lower() == "file":
        return os.path.realpath(rest[rest.find("/") :])
    return f"{re.sub(r'^s3[an]$', 's3', scheme.lower())}://{os.path.normpath(rest)}"


def stamp_of(status: os.stat_result) -> str:
    """Different after any write, even one that puts the size and the modification time back."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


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


@dataclass(frozen=True)
class RemoteFiles:
    """Files at a URL, which the job's engine reads itself."""

    settings: FileSettings
    url: str

    def includes(self, path: str) -> bool:
        own = canonical(self.url)
        return f"{own}/".startswith(f"{path}/") or f"{path}/".startswith(f"{own}/") or fnmatchcase(path, own)


@dataclass(frozen=True)
class RemoteFolder:
    """A destination at a URL, which the job's engine writes itself."""

    settings: DestinationSettings
    url: str


URL = re.compile(r"[A-Za-z][\w+.-]*://")
Resource = SourceFiles | Destination | RemoteFiles | RemoteFolder | Request | DatabaseTable | Connection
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
    engine: Connection | None,
) -> Resource:
    """`connect` gives the connection of a name or, without one, the parameter's own. Raises ValueError."""
    model = RESOURCE_MODELS[type]
    settings: Any = parse(model, {next(iter(model.model_fields)): value} if isinstance(value, str) else value)
    if idle := settings.model_fields_set & model.idle_in(node_kind):
        raise InvalidSettings(
            {(min(idle),): f"'{min(idle)}' has no effect in {'an' if node_kind == 'export' else 'a'} {node_kind}."}
        )
    connection = connect(settings.connection) or (engine if type == "table" else None)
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
    folder = connection.get("root") if connection and not URL.match(settings.path) else None
    if URL.match(url := f"{folder.rstrip('/')}/{settings.path}" if folder else settings.path):
        if not engine:
            advice = "Only a job with an `engine` takes a URL here. For a web address, use a request."
            raise InvalidSettings({("path",): advice})
        return RemoteFiles(settings, url) if isinstance(settings, FileSettings) else RemoteFolder(settings, url)
    if "overwrite" in settings.model_fields_set:
        raise InvalidSettings({("overwrite",): "'overwrite' is for a URL. A file on this machine is always replaced."})
    base = Path(connection.path("root") or root) if connection else root
    return SourceFiles(settings, base, place) if isinstance(settings, FileSettings) else Destination(settings, base)
