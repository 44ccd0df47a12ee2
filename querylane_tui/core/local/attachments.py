"""The result files that an instance has open."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

import duckdb

from querylane_tui.core.local.cursor import Cursor, explain
from querylane_tui.core.local.open_files import room_for_results
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import identifier, literal
from querylane_tui.store.deliveries import QUARANTINE_MARK

_BLOCK_BYTES = 128 * 1024
_SMALLEST_BLOCK_BYTES = 16 * 1024


def files_of(database: Path) -> list[Path]:
    """Returns the files that an instance must be allowed to reach to attach this database."""
    return [Path(f"{database}{suffix}") for suffix in ("", ".wal", ".wal.checkpoint", ".wal.recovery")]


def attach_new(path: Path, alias: str) -> str:
    """Returns the statement that opens a result for writing."""
    # Quarantined rows are few, and may wait for years.
    block_bytes = _SMALLEST_BLOCK_BYTES if QUARANTINE_MARK in path.name else _BLOCK_BYTES
    # No write-ahead log: a file that isn't finished is never published.
    options = f"TYPE duckdb, BLOCK_SIZE {block_bytes}, RECOVERY_MODE 'no_wal_writes'"
    return f"ATTACH {literal(str(path))} AS {alias} ({options})"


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
                    self._aliases[path] = self._attach_to_read(path)
                except NodeError as error:
                    if "Too many open files" in str(error):
                        raise NodeError("Too many files are open. Raise the limit with `ulimit -n`.") from error
                    raise NodeError(
                        f"A stored result can't be read; run its node again with --fresh. {error}"
                    ) from error
            self._users[path] += 1
            return self._aliases[path]

    def release(self, path: Path) -> None:
        with self._lock, suppress(NodeError):
            self._users[path] -= 1
            if not self._users[path]:
                self.detach(self._aliases.pop(path))

    def table(self, cursor: Cursor, path: Path, name: str, cleanup: ExitStack) -> str:
        """Returns the SQL of a table in a finished result, which the cursor can read until the cleanup.

        If too many files are open, it is a copy.
        """
        is_copied = len(self._aliases) >= room_for_results() and path not in self._aliases
        table = f"{self.read(path)}.{identifier(name)}"
        if not is_copied:
            cleanup.callback(self.release, path)
            return table
        copy = f"temp.{identifier(f'#{path}#{name}')}"
        try:
            cursor.run(f"CREATE TEMP TABLE IF NOT EXISTS {copy} AS FROM {table}")
        finally:
            self.release(path)
        return copy

    def create(self, path: Path) -> str:
        alias = self._new_alias()
        self._run(attach_new(path, alias))
        return alias

    def create_in_memory(self) -> str:
        alias = self._new_alias()
        self._run(f"ATTACH ':memory:' AS {alias}")
        return alias

    @contextmanager
    def lent(self, path: Path, alias: str) -> Iterator[None]:
        """Lets go of an unfinished result while another process writes to it. After an error the result is empty."""
        self.detach(alias, finish=True)
        try:
            yield
        except BaseException:
            for file in files_of(path):
                file.unlink(missing_ok=True)
            raise
        finally:
            self._run(attach_new(path, alias))

    def detach(self, alias: str, *, finish: bool = False) -> None:
        # DETACH checkpoints too, but keeps quiet when that fails.
        if finish:
            self._run(f"CHECKPOINT {alias}; DETACH {alias}")
        else:
            self._run(f"DETACH {alias}")

    def _attach_to_read(self, path: Path) -> str:
        alias = self._new_alias()
        self._run(f"ATTACH {literal(str(path))} AS {alias} (TYPE duckdb, READ_ONLY)")
        return alias

    def _new_alias(self) -> str:
        return f'"#result{next(self._numbers)}"'

    def _run(self, sql: str) -> None:
        # Use a new cursor, which nothing interrupts, because cleaning up must work in a cancelled run too.
        try:
            with self._instance.cursor() as cursor:
                cursor.execute(sql)
        except duckdb.Error as error:
            raise NodeError(explain(error)[0]) from error
