"""An example of a file system that DuckDB can't reach, as an object store is. Its files are in a dictionary."""

import hashlib
import io
from collections import defaultdict
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import Field

from querylane_tui.core.connectors.connections import ConnectionSettings, ConnectionValue
from querylane_tui.core.connectors.filesystems.base import FileStatus, FileSystem, FileSystemType

BUCKETS = defaultdict(dict)


class MemorySettings(ConnectionSettings):
    bucket: Annotated[ConnectionValue, Field(title="Bucket")]


class MemoryFiles(FileSystem):
    def __init__(self, connection):
        self._bucket = connection.get("bucket")
        self._files = BUCKETS[self._bucket]

    @property
    def root(self):
        return f"memory://{self._bucket}"

    def address(self, name):
        return f"{self.root}/{name}"

    def matching(self, pattern):
        return {name: self.status(name) for name in sorted(self._files) if fnmatchcase(name, pattern)}

    def status(self, name):
        if name not in self._files:
            return None
        content = self._files[name]
        return FileStatus(len(content), 0, hashlib.sha256(content).hexdigest())

    def is_folder(self, name):
        return name in ("", ".") or any(each.startswith(f"{name}/") for each in self._files)

    def count_entries(self):
        return len(self._files)

    def open(self, name):
        return io.BytesIO(self._files[name])

    @contextmanager
    def replacing(self, name, draft, check_cancelled):
        draft.parent.mkdir(parents=True, exist_ok=True)
        yield
        self._files[name] = draft.read_bytes()


MEMORY = FileSystemType("memory", MemorySettings, MemoryFiles)
