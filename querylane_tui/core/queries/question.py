"""What the console, the preview and a review share. A question's rows go to a scratch result, which is read like any other."""

import secrets
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.engines.base import Engine
from querylane_tui.core.engines.engine_type import EngineType
from querylane_tui.core.problems import Cancelled, NodeError
from querylane_tui.core.project.project import Environment
from querylane_tui.core.project.results import Results
from querylane_tui.core.queries.answer import Answer
from querylane_tui.core.sql.compiler import Query
from querylane_tui.store.state import Store

_PREVIEWS = ".previews"


class Inquiry:
    """Works once, in one thread, and can be interrupted from another. Its results are readable until `close`."""

    def __init__(self, environment: Environment, store: Store) -> None:
        self.environment = environment
        self.results = Results(store.results, environment.project)
        self._store = store
        self._cleanup = ExitStack()
        self._interrupted = threading.Event()
        self._has_ended = threading.Event()
        self._stop: Callable[[], None] = lambda: None

    def interrupt(self) -> None:
        def insist() -> None:
            # An interrupt that comes between two queries is lost.
            while not self._has_ended.wait(0.02):
                self._stop()

        if not self._interrupted.is_set():
            self._interrupted.set()
            self._stop()
            threading.Thread(target=insist, daemon=True).start()

    def close(self) -> None:
        self._has_ended.set()
        self._cleanup.close()

    def _new_folder(self) -> Path:
        return self._cleanup.enter_context(self._store.query_scratch())

    def _stopped_by(self, stop: Callable[[], None]) -> None:
        """Says how to interrupt the work that comes next. Raises Cancelled."""
        self._stop = stop
        if self._interrupted.is_set():
            raise Cancelled

    @contextmanager
    def _engine(self, type: EngineType, connection: Connection | None) -> Iterator[tuple[Engine, str]]:
        """Yields an engine, and the name of a result that no run knows. More may have names that start as that one."""
        scratch = self._new_folder()
        own_results = None
        if connection is None:
            result = f"{scratch}/answer{type.suffix}"
        else:
            own_results = self.results.folder / self.environment.name / _PREVIEWS
            own_results.mkdir(parents=True, exist_ok=True)
            result = f"{self.environment.name}/{_PREVIEWS}/{secrets.token_hex(4)}{type.suffix}"
            self._cleanup.callback(self._remove_from_the_cluster, list(own_results.iterdir()), result)
        with closing(self.results.engine(connection, scratch, own_results)) as engine:
            self._stopped_by(engine.interrupt)
            yield engine, result

    def _remove_from_the_cluster(self, left_over: Sequence[Path], result: str) -> None:
        """Deletes the answer's rows, and what earlier previews left. Rows that someone is reading stay."""
        path = self.results.folder / result
        files = [*path.parent.glob(f"{path.stem}*"), *left_over]
        results = [file.relative_to(self.results.folder).as_posix() for file in files if file.exists()]
        with suppress(NodeError, OSError):
            self.results.remove(results, lambda: False)


class Question(Inquiry, ABC):
    text_to_remember = ""
    """For a query of the console that does nothing but read, its text."""

    def ask(self, first_rows: int | None = None) -> Answer:
        """With `first_rows`, it may stop after that many. Raises NodeError, BadRequest or Cancelled."""
        redact = self.environment.redactor
        try:
            answer = self._answer(first_rows)
        except NodeError as error:
            raise NodeError(redact(str(error)), error.line) from None
        finally:
            self._has_ended.set()
        redact.report(answer.execution.report)
        return answer

    @abstractmethod
    def _answer(self, first_rows: int | None) -> Answer: ...


def limited(query: Query, rows: int) -> Query:
    return replace(query, sql=f"SELECT * FROM ({query.sql}\n) LIMIT {rows}", lines=(*query.lines, query.lines[-1]))
