"""The results that a job has stored, in every environment, as one run finds and takes them."""

import os
import threading
from collections.abc import Callable
from functools import cached_property

from querylane_tui.core.engines.base import Engine
from querylane_tui.core.engines.registry import LOCAL_ENGINE
from querylane_tui.core.project.job import Job
from querylane_tui.store.records import Execution
from querylane_tui.store.state import Store


class StoredResults:
    """It is safe from any thread."""

    def __init__(
        self, store: Store, environment: str, job: Job, engine: Engine, new_result: Callable[[str], str]
    ) -> None:
        self.job = job
        self.engine = engine
        self._store = store
        self._environment = environment
        self._new_result = new_result
        self._lock = threading.Lock()

    def of(self, node: str) -> list[Execution]:
        """Returns the node's successes that still have a result: this environment's first, and the newest first."""
        with self._lock:
            loaders = self._loaders.get(node, ())
        executions = (load() for load in loaders)
        return [each for each in executions if (each.result or "").endswith(self.job.engine_type.suffix)]

    @cached_property
    def _loaders(self) -> dict[str, list[Callable[[], Execution]]]:
        return self._store.history.stored_successes(self._environment, self.job.name)

    @cached_property
    def read_by_other_jobs(self) -> set[str]:
        return self._store.history.nodes_read_by_other_jobs(self._environment, self.job.name)

    def stamp_of(self, result: str) -> str:
        """Returns what shows that a result's file is still as it was written, or empty text if it is gone."""
        try:
            status = (self._store.results / result).stat()
        except OSError:
            return ""
        return f"{status.st_size} {status.st_mtime_ns}"

    def is_intact(self, execution: Execution) -> bool:
        return bool(execution.result) and self.stamp_of(execution.result or "") == execution.basis.stamp != ""

    def take(self, node: str, result: str) -> str | None:
        """Returns a name under which this run has a stored result, or None if it can't.

        Another environment may delete its file at any time. With a link, the file system counts the owners.
        """
        if result.startswith(f"{self._environment}/{self.job.name}/"):
            return result
        if self.job.engine_type is not LOCAL_ENGINE:
            return None
        own = self._new_result(node)
        try:
            os.link(self._store.results / result, self._store.results / own)
        except OSError:
            return None
        return own
