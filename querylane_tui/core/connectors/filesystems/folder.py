"""A folder on this machine: the project's own, or the root of a `folder` connection."""

import errno
import glob
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import Annotated

from pydantic import Field

from querylane_tui.core.connectors.connections import Connection, ConnectionSettings, ConnectionValue
from querylane_tui.core.connectors.filesystems.base import (
    MISSING,
    CheckCancelled,
    FileStatus,
    FileSystem,
    FileSystemType,
    partition_folders,
)
from querylane_tui.core.connectors.filesystems.globs import in_either_case, matches, may_be_passed_over
from querylane_tui.store.files import draft_of, replacing, sync


class FolderSettings(ConnectionSettings):
    root: Annotated[ConnectionValue, Field(title="Folder")]


class LocalFolder(FileSystem):
    def __init__(self, path: Path) -> None:
        self._path = path
        self._prefix = f"{path}/"

    @property
    def root(self) -> str:
        return str(self._path)

    def address(self, name: str) -> str:
        return os.path.realpath(self._path / name)

    def matching(self, pattern: str) -> dict[str, FileStatus]:
        if self.status(pattern):
            names = [pattern]
        else:
            names = sorted(glob.glob(in_either_case(pattern), root_dir=self._prefix, recursive=True))
            # Python's glob passes over hidden names, but not over folders such as `_temporary`, or unfinished files.
            names = [
                name for name in names if not may_be_passed_over(name) or matches(_parts_of(name), _parts_of(pattern))
            ]
        found = {}
        for name in names:
            status = self.status(name)
            is_excels_lock = name.rpartition("/")[2].startswith("~$")
            if status and not is_excels_lock:
                found[name] = status
        return found

    def status(self, name: str) -> FileStatus | None:
        # Join the text, because pathlib is too slow for a glob of many thousand files.
        path = name if name.startswith("/") else self._prefix + name
        try:
            found = os.stat(path)
        except (OSError, ValueError):
            return None
        if not stat.S_ISREG(found.st_mode):
            return None
        return FileStatus(found.st_size, found.st_mtime_ns, f"{found.st_ctime_ns} {found.st_ino}")

    def is_folder(self, name: str) -> bool:
        return os.path.isdir(self._path / name)

    def count_entries(self) -> int:
        return len(os.listdir(self._path))

    def children(self, folder: str) -> list[str]:
        with os.scandir(self._path / folder) as entries:
            return sorted(f"{each.name}/" if each.is_dir() else each.name for each in entries)

    def open(self, name: str) -> BufferedIOBase:
        return (self._path / name).open("rb")

    def replacing(self, name: str, draft: Path, check_cancelled: CheckCancelled) -> AbstractContextManager[object]:
        path = self._path / name
        if path.exists() and not path.is_file():
            raise OSError(errno.EINVAL, "it isn't a regular file")
        return replacing(draft)

    @contextmanager
    def staging(self, name: str, content: Path, check_cancelled: CheckCancelled) -> Iterator[None]:
        """Unlike `replacing`, it holds no file open, since there may be thousands at once."""
        target = Path(self.address(name))
        if target.exists() and not target.is_file():
            raise OSError(errno.EINVAL, "it isn't a regular file")
        # The name is always the same, so the next run clears away what a killed one has left.
        staged = target.with_name(f".{target.name}.querylane-staged")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            shutil.move(content, staged)
            if target.exists():
                shutil.copymode(target, staged)
            sync(staged)
            yield
            staged.replace(target)
        except BaseException:
            staged.unlink(missing_ok=True)
            self._remove_empty_folders(name)
            raise
        sync(target.parent)

    def remove(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)
        self._remove_empty_folders(name)

    def _remove_empty_folders(self, name: str) -> None:
        with suppress(OSError):
            for folder in partition_folders(name):
                (self._path / folder).rmdir()

    def expand(self, path: str) -> str:
        return os.path.expanduser(path)

    def label(self, name: str) -> str:
        path = self._path / name
        if path.is_relative_to(self._path):
            return str(path.relative_to(self._path))
        return str(path)

    def local_path(self, name: str) -> Path:
        return self._path / name

    def new_draft(self, name: str, scratch: Path) -> Path:
        return draft_of(self._path / name)

    def draft_fingerprint(self, draft: Path) -> str:
        """Uses what a rename keeps, so that the file needn't be read."""
        try:
            found = draft.stat()
        except OSError:
            return MISSING
        return f"{found.st_ino} {found.st_size} {found.st_mtime_ns}"

    def fingerprint(self, name: str) -> str:
        return self.draft_fingerprint(self._path / name)


def _parts_of(path: str) -> list[str]:
    return [part for part in path.split("/") if part]


def _open(connection: Connection) -> LocalFolder:
    return LocalFolder(Path(connection.path("root") or connection.root))


FOLDER = FileSystemType("folder", FolderSettings, _open)
