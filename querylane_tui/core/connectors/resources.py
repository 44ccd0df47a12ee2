"""Resources: a parameter value that names something outside, with its connection applied."""

import glob
import os
import re
import secrets
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import datetime
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePath

from msgspec import Struct

from querylane_tui.core.connectors import listings
from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.filesystems.base import (
    MISSING,
    AccessDenied,
    CheckCancelled,
    FileStatus,
    FileSystem,
    changed_while_read,
)
from querylane_tui.core.connectors.filesystems.remote import ServerFiles
from querylane_tui.core.connectors.resource_settings import (
    DestinationSettings,
    FileSettings,
    RequestSettings,
    TableSettings,
)
from querylane_tui.core.problems import Place, TransientError
from querylane_tui.core.quantities import seconds_in


@dataclass(frozen=True)
class SourceFiles:
    """The files that a `file` value names."""

    settings: FileSettings
    filesystem: FileSystem
    place: Callable[[], Place]
    chosen: dict[str, FileStatus] = field(default_factory=dict)
    """The files that this run reads, if it doesn't read them all."""
    copies: dict[str, Path] = field(default_factory=dict)
    """The files that are read from a copy: a server's, and earlier forms of loaded ones."""

    @property
    def pattern(self) -> str:
        return self.filesystem.expand(self.settings.path)

    @property
    def is_a_glob(self) -> bool:
        return bool(re.search(r"[*?[]", self.settings.path))

    def with_chosen(self, chosen: dict[str, FileStatus]) -> "SourceFiles":
        return replace(self, chosen=chosen)

    def scan(self) -> dict[str, FileStatus]:
        return self.filesystem.matching(self.pattern)

    @property
    def can_be_listed_unasked(self) -> bool:
        """Only a run, or something else that the user asks for, runs the command of a secret."""
        connection = self.filesystem.connection if isinstance(self.filesystem, ServerFiles) else None
        return connection is None or not (connection.waits_for or connection.unreadable)

    def watch(self) -> dict[str, FileStatus]:
        """Returns the files without waiting for a server, whose listing may then be a minute old."""
        if not self.filesystem.is_remote:
            return self.scan()
        return listings.watch(self.filesystem.address(self.pattern), self.scan) if self.can_be_listed_unasked else {}

    def recall_listing(self, since: datetime) -> bool:
        """Takes what `watch` has seen since that moment as the listing. Returns whether there is any."""
        listing = listings.listed_since(self.filesystem.address(self.pattern), since)
        if listing is not None:
            self.__dict__["listing"] = listing
        return listing is not None

    def download(self, names: Sequence[str], folder: Path, check_cancelled: CheckCancelled) -> dict[str, Path]:
        """Copies files into a folder. Raises NodeError, OSError or Cancelled."""
        paths = {name: folder / str(number) / plain_path(name) for number, name in enumerate(names)}

        def copy(name: str) -> None:
            check_cancelled()
            paths[name].parent.mkdir(parents=True)
            with paths[name].open("wb") as file:
                self.filesystem.download(name, self.listing[name], file, check_cancelled)

        with ThreadPoolExecutor(self.filesystem.downloads_at_once) as threads:
            list(threads.map(copy, names))
        return paths

    def still_growing(self, names: Sequence[str], check_cancelled: CheckCancelled) -> list[str]:
        """Watches the files that were modified in the last minute, and returns those that change meanwhile."""
        a_minute_ago = time.time_ns() - 60 * 10**9
        recent = [name for name in names if self.listing[name].modified_ns > a_minute_ago]
        if not (recent and self.filesystem.shows_unfinished_files):
            return []
        until = time.monotonic() + seconds_in(self.settings.settle)
        while time.monotonic() < until:
            check_cancelled()
            time.sleep(0.05)
        return [name for name in recent if self.filesystem.status(name) != self.listing[name]]

    @cached_property
    def listing(self) -> dict[str, FileStatus]:
        """The matching files. They are listed once, so that every part of a run means the same files."""
        return self.scan()

    @property
    def may_be_missing(self) -> bool:
        """Whether finding no file is normal. It is for new files, as long as their folder exists."""
        if self.settings.if_missing == "skip":
            return True
        folder = re.split(r"[*?[]", self.pattern)[0].rpartition("/")[0]
        return self.settings.only == "new" and self.filesystem.is_folder(folder)

    def includes(self, address: str) -> bool:
        """Whether the file or folder at this address holds, or would hold, some of these files."""
        pattern = self.filesystem.address(self.pattern)
        if f"{pattern}/".startswith(f"{address}/"):
            return True
        root = self.filesystem.address("")
        if pattern.startswith(root):
            pattern = glob.escape(root) + pattern.removeprefix(root)
        return PurePath(address).match(pattern)

    def missing(self) -> str:
        """Returns the complaint for when no file matches."""
        path = self.settings.path
        if self.filesystem.is_folder(self.pattern):
            return f"{path} is a folder. Name a file, or use a glob such as {path.rstrip('/')}/*.csv or {path.rstrip('/')}/**/*.parquet."
        return f"No file matches {path} in {self.filesystem.root}."

    @property
    def required(self) -> dict[str, FileStatus]:
        """The files to read. Raises NodeError if there are none."""
        if not self.chosen and not self.listing:
            raise TransientError(str(self.place().problem(self.missing())))
        return self.chosen or self.listing

    @property
    def local_paths(self) -> list[Path]:
        """The paths of the files to read, if they are on this machine."""
        return list(filter(None, map(self.filesystem.local_path, self.required)))

    def confirm_unchanged(self) -> None:
        """Raises NodeError if a file has changed. Each is read more than once, and every pass must see the same bytes."""
        if self.filesystem.is_remote:  # its copies can't change, and each download has checked its own
            return
        for name, status in self.required.items():
            if name not in self.copies and self.filesystem.status(name) != status:
                raise changed_while_read(self.filesystem.label(name))


def plain_path(name: str) -> Path:
    """Returns where a copy goes. It keeps the name's end and its Hive-style folders, which readers go by."""
    *folders, file = name.split("/")
    parts = [*(each for each in folders if "=" in each), file if file.strip(".") else "file"]
    # DuckDB would take these signs for a glob, and it decodes them in a folder's value.
    return Path(*(re.sub(r"[][*?\\\0]", lambda sign: f"%{ord(sign[0]):02X}", part)[-200:] for part in parts))


def canonical(url: str) -> str:
    """Returns one spelling of a URL, for telling whether two are the same."""
    scheme, _, rest = url.partition("://")
    if scheme.lower() == "file":
        return os.path.realpath(rest[rest.find("/") :])
    return f"{re.sub(r'^s3[an]$', 's3', scheme.lower())}://{os.path.normpath(rest)}"


@dataclass(frozen=True)
class Destination:
    """The file that a `destination` value names."""

    settings: DestinationSettings
    filesystem: FileSystem
    _drafts: dict[Path, Path] = field(default_factory=dict, init=False)

    @property
    def name(self) -> str:
        return self.filesystem.expand(self.settings.path)

    @property
    def address(self) -> str:
        return self.filesystem.address(self.name)

    def exists(self) -> bool | None:
        """Returns None for a drop box, which doesn't say."""
        try:
            return self.filesystem.status(self.name) is not None
        except AccessDenied:
            return None

    def fingerprint(self) -> str:
        """A drop box's file counts as missing, so that it is written again."""
        try:
            return self.filesystem.fingerprint(self.name)
        except AccessDenied:
            return MISSING

    def draft_in(self, scratch: Path) -> Path:
        """Returns the draft's path. It is chosen once, because the engine is given access to it before the write."""
        if scratch not in self._drafts:
            self._drafts[scratch] = self.filesystem.new_draft(self.name, scratch)
            if self.settings.partition_by:  # their folders aren't known yet, so they are all made in this one
                self._drafts[scratch] = scratch / f"partitions-{secrets.token_hex(4)}" / self.settings.partition_file
        return self._drafts[scratch]


class Request(Struct, frozen=True):
    settings: RequestSettings
    connection: Connection | None
    for_each: str | None = None
    """The input for each of whose rows it is made."""


class DatabaseTable(Struct, frozen=True):
    settings: TableSettings
    connection: Connection


class RemoteFiles(Struct, frozen=True):
    """Files at a URL, which the job's engine reads itself."""

    settings: FileSettings
    url: str

    def includes(self, path: str) -> bool:
        own = canonical(self.url)
        return f"{own}/".startswith(f"{path}/") or f"{path}/".startswith(f"{own}/") or fnmatchcase(path, own)


class RemoteFolder(Struct, frozen=True):
    """A destination at a URL, which the job's engine writes itself."""

    settings: DestinationSettings
    url: str

    @property
    def address(self) -> str:
        return canonical(self.url)


Resource = SourceFiles | Destination | RemoteFiles | RemoteFolder | Request | DatabaseTable | Connection


def database_of(resource: Resource | None) -> Connection | None:
    """Returns the connection of a `table` value, or a `connection` value itself."""
    if isinstance(resource, DatabaseTable):
        return resource.connection
    if isinstance(resource, Connection):
        return resource
    return None
