"""What sources and exports ask of a file system."""

import errno
import glob
import hashlib
import secrets
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from itertools import takewhile
from pathlib import Path, PurePath, PurePosixPath
from typing import BinaryIO, ClassVar, NamedTuple

from querylane_tui.core.connectors.connections import Connection, ConnectionType
from querylane_tui.core.problems import NodeError, TransientError

MISSING = "missing"
"""The fingerprint of a file that isn't there."""
CHUNK_BYTES = 2**20
CheckCancelled = Callable[[], None]


class AccessDenied(NodeError):
    """A drop box takes files, and doesn't say which it has."""


class FileStatus(NamedTuple):
    size: int
    modified_ns: int
    version: str
    """Changes with any write, even one that puts the size and the modification time back."""

    @property
    def stamp(self) -> str:
        return f"{self.size} {self.modified_ns} {self.version}"


class FileSystem(ABC):
    """The files under one root. Names are relative to that root, and methods raise OSError.

    The methods that aren't abstract suit files on another machine, which pass through the scratch folder.
    """

    shows_every_change: ClassVar[bool] = True
    """Whether a file's stamp changes even with a write that leaves its size and its time as they were."""

    is_remote: ClassVar[bool] = False
    """Whether it is on a server. It is then asked only when the user wants that, and may raise NodeError too."""
    shows_unfinished_files: ClassVar[bool] = False
    """Whether a file can be read while somebody is still uploading it."""
    has_empty_folders: ClassVar[bool] = True
    downloads_at_once: ClassVar[int] = 1
    has_content_versions: ClassVar[bool] = False
    """Whether a file that has the same version again surely has the same content."""

    @property
    @abstractmethod
    def root(self) -> str:
        """The root, as a message shows it."""

    @abstractmethod
    def address(self, name: str) -> str:
        """Returns the file's whole path or URL, which is the same for every name that leads to it."""

    @abstractmethod
    def matching(self, pattern: str) -> dict[str, FileStatus]:
        """Returns the file of that name or else, in order of name, the files that match it as a glob."""

    @abstractmethod
    def status(self, name: str) -> FileStatus | None:
        """Returns None if there is no such file."""

    @abstractmethod
    def is_folder(self, name: str) -> bool: ...

    @abstractmethod
    def count_entries(self) -> int:
        """Returns how many files and folders the root holds, to test a connection."""

    @abstractmethod
    def open(self, name: str) -> BufferedIOBase: ...

    @abstractmethod
    def replacing(self, name: str, draft: Path, check_cancelled: CheckCancelled) -> AbstractContextManager[object]:
        """Makes the draft's folder. If the block then succeeds, the draft takes the file's place in one step."""

    @contextmanager
    def staging(self, name: str, content: Path, check_cancelled: CheckCancelled) -> Iterator[None]:
        """Brings a finished file to where no reader sees it. If the block succeeds, it takes its place in one quick step."""
        draft = self.new_draft(name, content.parent)
        with self.replacing(name, draft, check_cancelled):
            shutil.move(content, draft)
            yield

    def remove(self, name: str) -> None:
        """Deletes a partition's file, and the partition folders that this leaves empty."""
        raise OSError(errno.ENOTSUP, "files can't be removed there")

    def children(self, folder: str) -> list[str]:
        """Returns the names in a folder, in order. `folder` is empty or ends in a slash, and so do the names of folders."""
        inside = (name.removeprefix(folder).partition("/") for name in self.matching(f"{glob.escape(folder)}**"))
        return sorted({name + slash for name, slash, _ in inside})

    def download(self, name: str, status: FileStatus, target: BinaryIO, check_cancelled: CheckCancelled) -> None:
        """Copies a file, which must still be as it was listed."""
        with self.open(name) as file:
            while chunk := file.read(CHUNK_BYTES):
                check_cancelled()
                target.write(chunk)

    def expand(self, path: str) -> str:
        """Turns a `path` setting into a name or a pattern."""
        return path

    def label(self, name: str) -> str:
        """Returns the name as messages and the `filename` column give it."""
        return name

    def local_path(self, name: str) -> Path | None:
        """Returns where DuckDB can read the file in place, or None if it must be copied first."""
        return None

    def new_draft(self, name: str, scratch: Path) -> Path:
        """Returns a path on this machine, in a folder of its own, at which to write the file's next content."""
        return scratch / f"draft-{secrets.token_hex(4)}" / PurePath(name).name

    def draft_fingerprint(self, draft: Path) -> str:
        """Returns what `fingerprint` will give once the draft has replaced its file."""
        with draft.open("rb") as file:
            return digest_of(file)

    def fingerprint(self, name: str) -> str:
        """Identifies the file, so that a later run can tell whether a killed run's draft replaced it."""
        if self.status(name) is None:
            return MISSING
        return self.digest(name)

    def digest(self, name: str) -> str:
        with self.open(name) as file:
            return digest_of(file)


@dataclass(frozen=True)
class FileSystemType(ConnectionType):
    resource_types = ("file", "destination")

    open: Callable[[Connection], FileSystem]
    """Makes the file system without reaching it, since projects are also loaded offline."""


def partition_folders(name: str) -> list[str]:
    """Returns the folders such as `day=1` that hold the file, the innermost first."""
    folders = (str(folder) for folder in PurePosixPath(name).parents)
    return list(takewhile(lambda folder: "=" in folder.rpartition("/")[2], folders))


def changed_while_read(name: str) -> TransientError:
    return TransientError(f"{name} changed while it was being read. Run again when it is complete.")


def digest_of(file: BufferedIOBase) -> str:
    return hashlib.file_digest(file, "blake2b").hexdigest()[:32]


def digest_of_chunks(chunks: Iterable[bytes]) -> str:
    """Gives what `digest_of` would for the same bytes."""
    digest = hashlib.blake2b()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()[:32]
