"""A project, from Python. `querylane_tui.open` gives one."""

import asyncio
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path
from types import TracebackType
from typing import Self

import duckdb

from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.engines.registry import LOCAL_ENGINE
from querylane_tui.core.problems import BadRequest, InvalidProject, NodeError
from querylane_tui.core.project.layout import require_root
from querylane_tui.core.project.project import Environment, load_project
from querylane_tui.core.project.results import Results
from querylane_tui.core.queries.interrupting import interruptibly
from querylane_tui.core.queries.published import answer_to, catalog_of
from querylane_tui.core.run.control import Control
from querylane_tui.core.run.request import RunRequest
from querylane_tui.core.run.runner import run_job
from querylane_tui.core.sql.quoting import identifier
from querylane_tui.store.errors import AlreadyRunning, StoreError
from querylane_tui.store.records import Run
from querylane_tui.store.state import Store

__all__ = ["AlreadyRunning", "BadRequest", "InvalidProject", "NodeError", "Project", "Run", "StaleResult", "StoreError"]


class StaleResult(UserWarning):
    """A result that was read no longer follows from the project."""


class Project:
    """Each call reads the project's files and history as they are then.

    Its relations share one DuckDB connection, so they can be joined with each other. Each keeps the rows that it was
    made from, whatever runs later, until the project is closed.
    """

    def __init__(self, folder: Path, env: str | None = None) -> None:
        if not folder.is_dir():
            raise BadRequest(f"There is no folder {folder}.")
        self.root = require_root(folder).resolve()
        self._env = env
        self.env = self._environment().name
        self._connection = duckdb.connect()
        self._read = LOCAL_ENGINE.reader_on(self._connection)

    def run(
        self,
        job: str,
        select: str | Iterable[str] = (),
        *,
        variables: Mapping[str, object] | None = None,
        date: date | str | None = None,
        stale: bool = False,
        debug: bool = False,
        reset: bool = False,
        accept: bool = False,
        again: bool = False,
        requeue: bool = False,
        fresh: bool = False,
    ) -> Run:
        """Runs a job as the command `run` does, and returns the run, whatever its `status`.

        Raises BadRequest, InvalidProject or AlreadyRunning if nothing ran. An interrupt cancels the run.
        """
        request = RunRequest(
            job=job,
            environment=self.env,
            select=(select,) if isinstance(select, str) else tuple(select),
            variables={name: _as_typed(value) for name, value in (variables or {}).items()},
            date=_as_a_day(date),
            stale_only=stale,
            debug=debug,
            reset=reset,
            accept=accept,
            again=again,
            requeue=requeue,
            fresh=fresh,
        )
        control = Control()
        loop = asyncio.new_event_loop()

        def work() -> Run:
            with asyncio.Runner(loop_factory=lambda: loop) as runner, Store(self.root) as store:
                return runner.run(run_job(load_project(self.root), store, request, control=control))

        def cancel() -> None:
            with suppress(RuntimeError):  # the run is over, and its loop closed
                loop.call_soon_threadsafe(control.cancel)

        # The run gets a thread and a loop of its own, since a notebook's thread has a loop running already.
        return interruptibly(work, cancel)

    def table(self, job: str, node: str) -> duckdb.DuckDBPyRelation:
        """Returns a node's published rows, without copying them. For one of several outputs, write `node.output`.

        Raises NodeError, and warns with StaleResult.
        """
        environment = self._environment()
        with Store(self.root) as store:
            table = catalog_of(environment, store).find(job, node)
            is_here = Results(store.results, environment.project).connection_of(table.stored.result) is None
            if is_here:
                try:
                    relation = self._relation(store, table.stored)
                except NodeError:  # a run may have replaced the result between our finding it and opening it
                    table = catalog_of(environment, store).find(job, node)
                    relation = self._relation(store, table.stored)
                _warn_of(filter(None, [table.caution]))
                return relation
        return self.sql(f"FROM {identifier(job)}.{identifier(node)}")

    def sql(self, query: str) -> duckdb.DuckDBPyRelation:
        """Runs a query as the command `sql` does, and returns its rows. Raises NodeError, and warns with StaleResult."""
        with Store(self.root) as store, answer_to(query, self._environment(), store) as answer:
            _warn_of(answer.cautions)
            return self._relation(store, answer.stored)

    def close(self) -> None:
        """Ends its relations, and frees the disk of results that only they still held."""
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<querylane_tui project {self.root} in {self.env}>"

    def _environment(self) -> Environment:
        return load_project(self.root).environment(self._env)

    def _relation(self, store: Store, table: StoredTable) -> duckdb.DuckDBPyRelation:
        return self._connection.sql(self._read(store.results, table))


def _as_a_day(day: date | str | None) -> date | None:
    if isinstance(day, datetime):
        return day.date()
    if not isinstance(day, str):
        return day
    try:
        return date.fromisoformat(day)
    except ValueError:
        raise BadRequest(f"Expected a date like 2026-12-31, not {day!r}.") from None


def _as_typed(value: object) -> str:
    """Spells a variable's value as `--var` takes it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list | tuple):
        return ",".join(map(_as_typed, value))
    return str(value)


def _warn_of(cautions: Iterable[str]) -> None:
    for caution in cautions:
        warnings.warn(caution, StaleResult, stacklevel=3)
