"""Puts growing files on disk while they are still being written, so that little is left for their last sync."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from querylane_tui.store.files import sync

_SECONDS_BETWEEN = 0.15


class Flusher:
    def __init__(self) -> None:
        self._errors: dict[Path, OSError | None] = {}
        self._turn = threading.Lock()
        self._closed = threading.Event()
        threading.Thread(target=self._serve, daemon=True).start()

    @contextmanager
    def watching(self, path: Path) -> Iterator[None]:
        """Raises the OSError of any sync meanwhile, since the system reports a failed write only once."""
        self._errors[path] = None
        try:
            yield
        finally:
            with self._turn:
                error = self._errors.pop(path)
        if error:
            raise error

    def close(self) -> None:
        self._closed.set()

    def _serve(self) -> None:
        seen_before: set[Path] = set()
        while not self._closed.wait(_SECONDS_BETWEEN):
            watched = set(self._errors.copy())
            for path in watched & seen_before:  # a quick node needs no help
                with self._turn:
                    self._flush(path)
            seen_before = watched

    def _flush(self, path: Path) -> None:
        try:
            if path in self._errors:
                sync(path)
        except FileNotFoundError:
            pass
        except OSError as error:
            self._errors[path] = error
