"""What an export has written to a folder of partitions. It is kept in that folder, so it outlives the project's state."""

import hashlib
from pathlib import Path

import msgspec
from msgspec import Struct

from querylane_tui.core.connectors.filesystems.base import CheckCancelled
from querylane_tui.core.connectors.resources import Destination


class Partition(Struct, frozen=True):
    rows: int
    digest: str = ""
    """Of its rows and how they are written. It is empty while the file may have old or new ones."""
    stamp: str = ""
    """Shows whether the file has been touched since."""


class Contents(Struct, frozen=True):
    partitions: dict[str, Partition]
    """By their folders."""
    files: list[str] = []
    """The loaded files that their rows were made from."""
    left: list[str] = []
    """The folders that the user has said to leave, though the export has no rows for them."""


class PartitionRecord:
    """Its methods raise NodeError, OSError or Cancelled."""

    def __init__(self, destination: Destination, owner: str) -> None:
        self._filesystem = destination.filesystem
        # Readers of partitions leave out a hidden file, and globs one without a suffix.
        mark = hashlib.blake2b(owner.encode(), digest_size=6).hexdigest()
        self._name = f"{destination.name.rstrip('/')}/.querylane-{mark}"

    def read(self) -> Contents | None:
        """Returns None if there is no record that can be read."""
        if self._filesystem.status(self._name) is None:
            return None
        with self._filesystem.open(self._name) as file:
            try:
                return msgspec.json.decode(file.read(), type=Contents)
            except msgspec.DecodeError:
                return None

    def write(self, contents: Contents, scratch: Path, check_cancelled: CheckCancelled) -> None:
        draft = self._filesystem.new_draft(self._name, scratch)
        with self._filesystem.replacing(self._name, draft, check_cancelled):
            draft.write_bytes(msgspec.json.encode(contents))
