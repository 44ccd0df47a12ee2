"""A locked DuckDB instance, and a cursor on it that reports errors in the user's terms."""

import json
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.local.memory import allowance, limit_instance
from querylane_tui.core.local.spares import new_instance
from querylane_tui.core.problems import Cancelled, MacroError, NodeError, Problem
from querylane_tui.core.sql.compiler import Query
from querylane_tui.core.sql.macros import Macro
from querylane_tui.core.sql.quoting import identifier, literal

BATCH_ROWS = 10_000
_FIRST_MACRO_POSITION = 100_000
_MORE_ROOM = "Raise memory_limit in querylane.toml, and see that the disk has room to spill."
_DAMAGED = (
    "A file is damaged. If it is a stored result, run its node again with --fresh."
    " If it is part of a kept table, `querylane-tui restore FILE` puts it back from a backup."
)
# These cost more time than they save space, on results that are rewritten every run.
_SLOW_COMPRESSION = "dict_fsst,zstd,alp,alprd,rle"
# Where a table has no column of that name, DuckDB takes `user` for a function that gives 'duckdb'.
_NO_USER_FUNCTION = """CREATE MACRO "user"() AS error('There is no column "user" here.')"""


def open_instance(
    spill: Path,
    *,
    folders: Iterable[Path] = (),
    files: Iterable[Path] = (),
    durable: bool = False,
    zone: str | None = None,
) -> duckdb.DuckDBPyConnection:
    """Opens a DuckDB instance that can reach these folders and files and nothing else, and that can't be unlocked."""
    instance = new_instance()
    instance.execute(f"SET temp_directory = {literal(str(spill))}")
    if zone:
        instance.execute(f"SET GLOBAL TimeZone = {literal(zone)}")
    memory = allowance.get()
    if memory:
        limit_instance(instance, memory, with_threads=True)
    # A result file of ours is synced once, when it is finished.
    if not durable:
        instance.execute(f"SET disabled_compression_methods = '{_SLOW_COMPRESSION}'; SET fsync_mode = 'NONE'")
    instance.execute(
        f"{_NO_USER_FUNCTION};"
        f"SET allowed_directories = {literal([str(folder) for folder in folders])};"
        f"SET allowed_paths = {literal([str(file) for file in files])};"
        "SET allowed_configs = ['memory_limit', 'threads', 'enable_progress_bar', 'enable_progress_bar_print'];"
        "SET GLOBAL errors_as_json = true;"
        "SET enable_external_access = false;"
        "SET lock_configuration = true"
    )
    return instance


class Cursor:
    """Runs SQL on an instance.

    Only `interrupt` and `progress` may be called from another thread. Methods raise NodeError or Cancelled.
    """

    def __init__(self, instance: duckdb.DuckDBPyConnection, cancelled: threading.Event | None = None) -> None:
        self.connection = instance.cursor()
        self.cancelled = cancelled or threading.Event()
        self._closing = threading.Lock()
        self._closed = False
        self._macros: dict[range, Macro] = {}

    def define(self, macros: Iterable[Macro]) -> None:
        """Makes macros, for this cursor only.

        An error's position may be in the query or in the statement that made a macro. So each of those statements is
        moved to positions of its own.
        """
        for macro in macros:
            start = max((positions.stop for positions in self._macros), default=_FIRST_MACRO_POSITION)
            head = " " * start + f"CREATE TEMP MACRO {identifier(macro.name)}"
            first = len(head.encode())
            self._macros[range(first, first + len(macro.definition.sql.encode()))] = macro
            try:
                self.run(head + macro.definition.sql)
            except MacroError:
                raise
            except NodeError as error:
                raise MacroError(macro.name, macro.place.problem(str(error))) from error

    def run(self, sql: str, parameters: Sequence[Any] | None = None) -> list[tuple[Any, ...]]:
        with self.explaining():
            return self.connection.execute(sql, parameters).fetchall()

    def one(self, sql: str) -> tuple[Any, ...]:
        return self.run(sql)[0]

    def run_around(self, prefix: str, query: Query, suffix: str = "") -> list[tuple[Any, ...]]:
        """Runs the user's query inside a statement of ours; an error keeps its line."""
        with self.explaining(query, prefix):
            return self.connection.execute(f"{prefix}{query.sql}\n{suffix}").fetchall()

    def stream(self, sql: str, query: Query | None = None, prefix: str = "") -> Iterator[list[tuple[Any, ...]]]:
        with self.explaining(query, prefix):
            self.connection.execute(sql)
            while batch := self.connection.fetchmany(BATCH_ROWS):
                yield batch
                self.check_cancelled()

    def describe(self, select: str, query: Query | None = None) -> list[tuple[str, DuckDBPyType]]:
        """Returns the columns of a query, without running it."""
        try:
            with self.explaining():
                relation = self.connection.sql(select)
                return list(zip(relation.columns, relation.types, strict=True))
        except NodeError:
            if query:  # a relation's error has no position, and a statement's has
                self.run_around("DESCRIBE ", query)
            raise

    def check_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled

    @contextmanager
    def on_cancel(self, stop: Callable[[], None]) -> Iterator[None]:
        """Makes work outside DuckDB cancellable: once the run is cancelled, another thread keeps calling `stop`."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(0.05):
                if self.cancelled.is_set():
                    stop()

        self.check_cancelled()
        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()

    def measure_progress(self) -> None:
        self.run("SET enable_progress_bar_print = false; SET enable_progress_bar = true")

    def progress(self) -> float | None:
        """Returns DuckDB's estimate of the running query's share that is done, once `measure_progress` has been called."""
        with self._closing:
            percent = -1 if self._closed else self.connection.query_progress()
        return percent / 100 if percent > 0 else None

    def interrupt(self) -> None:
        with self._closing:
            if not self._closed:
                self.connection.interrupt()

    def close(self) -> None:
        with self._closing:
            self._closed = True
        self.connection.close()

    @contextmanager
    def explaining(self, query: Query | None = None, prefix: str = "") -> Iterator[None]:
        """Turns DuckDB's errors into NodeError, with the line of `query` that caused them."""
        self.check_cancelled()
        try:
            yield
        except duckdb.InterruptException:
            raise Cancelled from None
        except duckdb.Error as error:
            self.check_cancelled()
            text, position = explain(error)
            for positions, macro in self._macros.items():
                if position is not None and position in positions:
                    at = macro.definition.line_at(position - positions.start)
                    raise MacroError(macro.name, Problem(macro.place.file, at, text)) from error
            line = None
            if query and position is not None:
                line = query.line_at(position - len(prefix.encode()))
            raise NodeError(text, line) from error


def explain(error: Exception) -> tuple[str, int | None]:
    """Returns the error's text and position.

    It drops DuckDB's excerpt of the query, which could cut a secret in two.
    """
    text = str(error)
    heading, brace, rest = text.partition('{"exception_type"')
    try:
        details = json.loads(brace + rest)
    except ValueError:
        return re.split(r"\n+LINE \d+:", text)[0].strip(), None
    position = details.get("position")
    if details["exception_message"].startswith("Corrupt database file"):
        return f"{_DAMAGED} {details['exception_message']}", None
    if details["exception_type"] == "Out of Memory":  # the rest of it advises settings that a node can't change
        return f"{heading}{details['exception_message'].splitlines()[0].rstrip('.')}. {_MORE_ROOM}", None
    message = heading + details["exception_message"].strip()
    if "SET lambda_syntax" in message:  # nor can it change this one
        message = f"{heading}Write `lambda x: x + 1` in the place of `x -> x + 1`."
    if not position:
        return message, None
    return message, int(position)
