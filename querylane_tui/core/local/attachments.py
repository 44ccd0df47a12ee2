"""The result files that an instance has open."""

import threading
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import duckdb

from querylane_tui.core.local.cursor import explain
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import literal

_BLOCK_BYTES = 128 * 1024


def files_of(database: Path) -> list[Path]:
    """Returns the files that an instance must be allowed to reach to attach this database."""
    return [Path(f"{database}{suffix}") for suffix in ("", ".wal", ".wal.checkpoint", ".wal.recovery")]


class Attachments:
    """Attaches a file for as long as some session uses it, so a large job doesn't hold a file for each node."""

    def __init__(self, instance: duckdb.DuckDBPyConnection) -> None:
        self._instance = instance
        self._lock = threading.Lock()
        self._aliases: dict[Path, str] = {}
        self._users: Counter[Path] = Counter()
        self._numbers = count()

    def read(self, path: Path) -> str:
        """Attaches a finished result, and returns its alias. Call `release` afterwards."""
        with self._lock:
            if path not in self._aliases:
                try:
                    self._aliases[path] = self._attach(path, "READ_ONLY")
                except NodeError as error:
                    raise NodeError(f"A stored result can't be read; run its node again. {error}") from error
            self._users[path] += 1
            return self._aliases[path]

    def release(self, path: Path) -> None:
        with self._lock, suppress(NodeError):
            self._users[path] -= 1
            if not self._users[path]:
                self.detach(self._aliases.pop(path))

    def create(self, path: Path) -> str:
        # No write-ahead log: a file that isn't finished is never published.
        return self._attach(path, f"BLOCK_SIZE {_BLOCK_BYTES}, RECOVERY_MODE 'no_wal_writes'")

    def detach(self, alias: str, *, finish: bool = False) -> None:
        # DETACH checkpoints too, but keeps quiet when that fails.
        if finish:
            self._run(f"CHECKPOINT {alias}; DETACH {alias}")
        else:
            self._run(f"DETACH {alias}")

    def _attach(self, path: Path, options: str) -> str:
        alias = f'"#result{next(self._numbers)}"'
        self._run(f"ATTACH {literal(str(path))} AS {alias} (TYPE duckdb, {options})")
        return alias

    def _run(self, sql: str) -> None:
        # Use a new cursor, which nothing interrupts, because cleaning up must work in a cancelled run too.
        try:
            with self._instance.cursor() as cursor:
                cursor.execute(sql)
        except duckdb.Error as error:
            raise NodeError(explain(error)[0]) from error
