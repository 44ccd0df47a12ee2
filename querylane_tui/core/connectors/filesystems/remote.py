"""What the file systems on servers share: globs as a folder has them, and files that pass through this machine."""

import re
import tempfile
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.filesystems.base import CheckCancelled, FileStatus, FileSystem
from querylane_tui.core.connectors.filesystems.globs import matches
from querylane_tui.core.problems import NodeError

MOST_FILES = 1_000_000
_WILDCARD = re.compile(r"[*?[]")


class ServerFiles(FileSystem):
    """Making one reaches nothing. Its methods raise NodeError, which names the connection."""

    is_remote = True

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    @abstractmethod
    def files_from(self, start: str, pattern: Sequence[str]) -> Iterable[tuple[str, FileStatus]]:
        """Yields at least the files whose names begin with `start`, and whose parts match those of the pattern."""

    @abstractmethod
    def upload(self, draft: Path, name: str, check_cancelled: CheckCancelled) -> None:
        """Gives the file the draft's content in one step, or leaves it as it is."""

    def matching(self, pattern: str) -> dict[str, FileStatus]:
        if not _WILDCARD.search(pattern):
            status = self.status(pattern)
            return {pattern: status} if status else {}
        parts = pattern.split("/")
        found = {}
        for number, (name, status) in enumerate(self.files_from(_WILDCARD.split(pattern)[0], parts)):
            if number == MOST_FILES:
                raise NodeError(
                    f"{self.connection.name}: There are more than {MOST_FILES:,} files to match with {pattern}."
                )
            if name == pattern:
                return {name: status}
            if matches(name.split("/"), parts) and not name.rpartition("/")[2].startswith("~$"):
                found[name] = status
        return dict(sorted(found.items()))

    def expand(self, path: str) -> str:
        return re.sub(r"(?<![^/])\./|(?<=/)/", "", path)

    def count_entries(self) -> int:
        return len(self.children(""))

    def open(self, name: str) -> BufferedIOBase:
        status = self.status(name)
        if status is None:
            raise NodeError(f"{self.connection.name}: There is no file {name}.")
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self.download(name, status, copy, lambda: None)
        except BaseException:
            copy.close()
            raise
        copy.seek(0)
        return copy

    @contextmanager
    def replacing(self, name: str, draft: Path, check_cancelled: CheckCancelled) -> Iterator[None]:
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield
            self.upload(draft, name, check_cancelled)
        finally:
            draft.unlink(missing_ok=True)
