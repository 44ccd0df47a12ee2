"""The SQLite connection behind history."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from querylane_tui.store.errors import StoreError
from querylane_tui.store.locks import hold
from querylane_tui.store.migrations import migrate
from querylane_tui.store.mounts import is_on_a_network

_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN)
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


ExtraWrite = Callable[[sqlite3.Connection], None]
"""Makes further writes inside someone else's transaction."""


class Database:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.RLock()
        # A write-ahead log is shared through memory, which two machines don't have in common.
        self._uses_wal = not is_on_a_network(path.parent)
        # SQLite doesn't wait for its own lock while it turns a new file to WAL, hence ours.
        with self._explaining(), hold(path.parent / "locks" / "history"):
            self._db = sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)
            self._db.row_factory = sqlite3.Row
            journal_mode = "WAL" if self._uses_wal else "DELETE"
            self._db.execute(f"PRAGMA journal_mode = {journal_mode}")
            self._db.executescript("PRAGMA foreign_keys = ON; PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON")
            migrate(self._db)

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Gives one consistent view, whatever other processes commit meanwhile."""
        with self._lock, self._explaining(), self._db:
            self._db.execute("BEGIN")
            yield self._db

    @contextmanager
    def writing(self, *, flush: bool = False) -> Iterator[sqlite3.Connection]:
        """Runs one transaction.

        Any commit survives a kill. With `flush`, this commit and all before it survive a power cut.
        """
        with self._lock, self._explaining():
            synchronous = "FULL" if flush or not self._uses_wal else "NORMAL"
            self._db.execute(f"PRAGMA synchronous = {synchronous}")
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                yield self._db

    def version(self) -> int:
        """Returns a number that changes when another connection commits."""
        with self.reading() as db:
            return int(db.execute("PRAGMA data_version").fetchone()[0])

    def replace_with(self, other: sqlite3.Connection) -> None:
        """Takes the content of another database, in one transaction that other processes see whole."""
        with self._lock, self._explaining():
            self._db.execute("PRAGMA synchronous = FULL")
            other.backup(self._db)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            advice = ""
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED:
                advice = (
                    " Use `querylane-tui restore` with a backup, or move it aside and run your jobs again;"
                    " `querylane-tui state` can set their watermarks and loaded files."
                )
            elif getattr(error, "sqlite_errorcode", 0) & 0xFF in _NO_ROOM:
                advice = " See that its disk has room and can be written, then try again."
            raise StoreError(f"Can't use {self._path}: {error}.{advice}") from error
