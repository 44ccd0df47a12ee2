"""Tells a run's listener how long its nodes have been at work, and how far they have come."""

import asyncio
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from querylane_tui.core.engines.base import Engine
from querylane_tui.core.run.events import Listener, NodeProgress

_EVERY_SECONDS = 0.5


class Pulse:
    def __init__(self, engine: Engine, tell: Listener) -> None:
        self._engine = engine
        self._tell = tell
        self._working: dict[int, tuple[str, float]] = {}
        """By thread, the node and when it started."""

    @contextmanager
    def following(self, node: str) -> Iterator[None]:
        """For the thread that does the node's work."""
        self._working[threading.get_ident()] = node, time.monotonic()
        try:
            yield
        finally:
            del self._working[threading.get_ident()]

    async def beat(self) -> None:
        """Goes on until it is cancelled."""
        while True:
            await asyncio.sleep(_EVERY_SECONDS)
            shares = self._engine.progress()
            for thread, (node, since) in self._working.copy().items():
                seconds = time.monotonic() - since
                if seconds >= _EVERY_SECONDS:
                    self._tell(NodeProgress(node, round(seconds, 1), shares.get(thread)))
