"""Work that the screen must not wait for."""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from textual.dom import DOMNode

from querylane_tui.core.problems import BadRequest, Cancelled, InvalidProject, NodeError
from querylane_tui.store.errors import AlreadyRunning, StoreError

T = TypeVar("T")
EXPECTED = (NodeError, BadRequest, InvalidProject, StoreError, AlreadyRunning, OSError)
"""What can go wrong without a fault of ours, and so is shown in place."""


class Background:
    """Does work on one thread, in the order asked.

    After `forget`, earlier work is skipped and its results are dropped.
    """

    def __init__(self, owner: DOMNode) -> None:
        self._owner = owner
        self._generation = 0
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None

    def do(
        self, work: Callable[[], T], then: Callable[[T], object], failed: Callable[[str], object] = lambda text: None
    ) -> None:
        generation = self._generation

        def hand_over(callback: Callable[[Any], object], value: object) -> None:
            def if_wanted() -> None:
                if generation == self._generation:
                    callback(value)

            with suppress(RuntimeError):  # the app has closed
                self._owner.call_later(if_wanted)

        def job() -> None:
            try:
                if generation == self._generation:
                    hand_over(then, work())
            except Cancelled:
                pass
            except EXPECTED as error:
                hand_over(failed, str(error))
            except Exception as fault:
                hand_over(_raise, fault)

        self.always(job)

    def always(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, daemon=True)
            self._thread.start()

    def forget(self) -> None:
        self._generation += 1

    def close(self, wait: float = 0) -> None:
        self.forget()
        self._jobs.put(None)
        if self._thread and wait:
            self._thread.join(wait)

    def _serve(self) -> None:
        for job in iter(self._jobs.get, None):
            job()


def _raise(fault: Exception) -> None:
    raise fault
