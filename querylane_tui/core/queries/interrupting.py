"""Lets Ctrl+C end a query that the main thread waits for."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")
_SECONDS_PER_WAIT = 0.02


def interruptibly(work: Callable[[], T], interrupt: Callable[[], object]) -> T:
    """Does the work in another thread, since Python hears no signal while its main thread is inside a query."""
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(work)
        try:
            # A signal that comes just before a wait doesn't end it, and is heard only afterwards.
            while not running.done():
                wait([running], timeout=_SECONDS_PER_WAIT)
            return running.result()
        except KeyboardInterrupt:
            # An interrupt that comes between two queries is lost.
            while not running.done():
                interrupt()
                wait([running], timeout=_SECONDS_PER_WAIT)
            raise
