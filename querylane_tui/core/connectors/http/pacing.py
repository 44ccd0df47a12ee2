"""Keeps the requests of several threads under one rate."""

import threading
import time

from querylane_tui.core.problems import Cancelled


class Pace:
    def __init__(self, per_second: float, cancelled: threading.Event) -> None:
        """A rate of 0 is no limit."""
        self._gap = 1 / per_second if per_second else 0
        self._cancelled = cancelled
        self._next = 0.0
        self._turn = threading.Lock()

    def wait(self) -> None:
        """Returns when the next request may go. Raises Cancelled."""
        while True:
            with self._turn:
                now = time.monotonic()
                seconds = self._next - now
                if seconds <= 0:
                    self._next = now + self._gap
                    return
            if self._cancelled.wait(seconds):
                raise Cancelled

    def hold(self, seconds: float) -> None:
        """Holds back every request, since a server that has throttled one would throttle the others."""
        with self._turn:
            self._next = max(self._next, time.monotonic() + seconds)
