"""Gives each node a session on an instance that is locked to what the node may touch."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from querylane_tui.core.connectors.databases.database_type import DatabaseType
from querylane_tui.core.connectors.resources import Destination, SourceFiles, database_of
from querylane_tui.core.engines.base import IN_MEMORY, SessionScope, Staging
from querylane_tui.core.engines.duck.session import DuckSession
from querylane_tui.core.engines.engine_type import EngineSetup
from querylane_tui.core.local import memory
from querylane_tui.core.local.attachments import Attachments, files_of
from querylane_tui.core.local.cursor import Cursor, open_instance
from querylane_tui.core.problems import Cancelled, NodeError
from querylane_tui.store.files import sync
from querylane_tui.store.flushing import Flusher

if TYPE_CHECKING:
    from querylane_tui.core.connectors.delivery import Delivery


class DuckEngine:
    """Runs nodes on DuckDB.

    An instance is slow to make, so nodes without resources share one that reaches only the job's results.
    """

    def __init__(self, setup: EngineSetup) -> None:
        self._results = setup.results
        self._scratch = setup.scratch
        self._zone = setup.zone
        self._shared = open_instance(
            setup.scratch / "spill",
            folders=filter(None, [setup.own_results, setup.answers]),
            files=[file for result in setup.foreign for file in files_of(setup.results / result)],
            zone=setup.zone,
        )
        self._shared_attachments = Attachments(self._shared)
        self._budget = memory.budget_of(setup.memory_limit or memory.default_limit(self._shared))
        self._share = self._budget
        self.nodes_at_once = memory.nodes_at_once(self._budget)
        memory.limit_instance(self._shared, self._budget, with_threads=True)
        # Small nodes side by side are quicker if each stays on its own thread.
        [(self._unused_threads,)] = self._shared.execute("SELECT current_setting('threads')").fetchall()
        self._shared.execute("SET threads = 1")
        self._widening = threading.Lock()
        self._cancelled = threading.Event()
        self._cursors: dict[Cursor, int] = {}
        """Each with the thread that uses it."""
        self._numbers = count()
        self._flusher = Flusher()

    @contextmanager
    def session(self, work: SessionScope) -> Iterator[DuckSession]:
        scratch = self._scratch / str(next(self._numbers))
        with ExitStack() as cleanup:
            instance = self._shared
            attachments = self._shared_attachments
            if work.resources or work.call:
                scratch.mkdir()
                cleanup.callback(shutil.rmtree, scratch, ignore_errors=True)
                cleanup.callback(memory.allowance.reset, memory.allowance.set(self._share // _instances_of(work)))
                instance = cleanup.enter_context(self._own_instance(work, scratch))
                attachments = Attachments(instance)
            elif not work.is_small:
                self._use_every_thread()
            if work.result and work.result != IN_MEMORY:
                cleanup.enter_context(self._flusher.watching(self._results / work.result))
            cursor = Cursor(instance, self._cancelled)
            self._cursors[cursor] = threading.get_ident()
            cleanup.callback(self._cursors.pop, cursor)
            session = DuckSession(cursor, attachments, work, self._results, scratch, cleanup)
            if instance is self._shared:
                session.on_large_output = self._use_every_thread
            try:
                cursor.define(work.macros)
                if work.result and not work.is_small:
                    cursor.measure_progress()
                yield session
                session.confirm_sources()
            except BaseException:
                cursor.close()
                with suppress(NodeError):
                    if session.own:
                        attachments.detach(session.own)
                raise
            cursor.close()
            if session.own and work.result == IN_MEMORY:
                attachments.detach(session.own)
            elif session.own and work.result:
                attachments.detach(session.own, finish=True)
                sync(self._results / work.result)
                sync((self._results / work.result).parent)

    def divide_memory(self, shares: int) -> None:
        share = self._budget // shares
        if self._share != share:
            self._share = share
            memory.limit_instance(self._shared, share)

    def discard(self, result: str) -> None:
        for file in files_of(self._results / result):
            file.unlink(missing_ok=True)

    @contextmanager
    def staging(self) -> Iterator[Staging]:
        def new_folder() -> Path:
            folder = self._scratch / f"staged-{next(self._numbers)}"
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            return folder

        with ExitStack() as cleanup:
            yield Staging(new_folder, self._check_cancelled)

    def delivery(self) -> "Delivery":
        from querylane_tui.core.connectors.delivery import Delivery

        return Delivery(self._scratch, self._check_cancelled)

    @contextmanager
    def local_cursor(self) -> Iterator[Cursor]:
        with self.session(SessionScope({})) as session:
            yield session.cursor

    def zone_and_calendar(self) -> tuple[str, str]:
        with self._shared.cursor() as cursor:
            [found] = cursor.execute("SELECT current_setting('TimeZone'), current_setting('Calendar')").fetchall()
        return found

    def progress(self) -> dict[int, float]:
        return {thread: share for cursor, thread in self._cursors.copy().items() if (share := cursor.progress())}

    def interrupt(self) -> None:
        self._cancelled.set()
        for cursor in self._cursors.copy():
            cursor.interrupt()

    def close(self) -> None:
        self._flusher.close()
        if not self._cursors:  # closing would wait for a query that ignores its interrupt
            self._shared.close()

    def _use_every_thread(self) -> None:
        """Adding the first workers is safe while queries run. Taking any away would wait for them, so we never do."""
        with self._widening:
            if self._unused_threads:
                with self._shared.cursor() as cursor:
                    cursor.execute(f"SET threads = {self._unused_threads}")
                self._unused_threads = 0

    def _check_cancelled(self) -> None:
        if self._cancelled.is_set():
            raise Cancelled

    def _own_instance(self, work: SessionScope, scratch: Path) -> duckdb.DuckDBPyConnection:
        results = [result for table in work.inputs.values() for result in table.results]
        if work.result:
            results.append(work.result)
        files = [file for result in results for file in files_of(self._results / result)]
        folders = [scratch]
        for resource in work.resources.values():
            if isinstance(resource, SourceFiles):
                files += [*resource.local_paths, *resource.copies.values()]
            elif isinstance(resource, Destination):
                folders.append(resource.draft_in(self._scratch).parent)
        return open_instance(scratch / "spill", folders=folders, files=files, zone=self._zone)


def _instances_of(work: SessionScope) -> int:
    """Counts the DuckDB instances that a node needs: its own, its Python's, and one for each DuckDB file."""
    connections = filter(None, map(database_of, work.resources.values()))
    embedded = {each.name for each in connections if isinstance(each.type, DatabaseType) and each.type.runs_in_process}
    return 1 + bool(work.call) + len(embedded)
