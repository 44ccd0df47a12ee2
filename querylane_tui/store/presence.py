"""Which of a project's daemon and apps are running, and how to get a word to an app."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from querylane_tui.store.files import write_atomically
from querylane_tui.store.locks import hold, is_held, is_shared, share


class Presence:
    def __init__(self, locks: Path) -> None:
        self._locks = locks
        self._daemon = locks / "daemon-alive"
        self._sequence = locks / "sequence"
        self._request = locks / "open-run"

    @contextmanager
    def as_the_daemon(self) -> Iterator[None]:
        # Two locks, since asking whether it runs takes one for a moment, which mustn't turn a starting daemon away.
        with hold(self._locks / "daemon", busy="This project's daemon is already running."):
            self._daemon.write_text(str(os.getpid()))
            (self._locks / "daemon-zone").write_text(os.environ.get("TZ", ""))
            with hold(self._daemon):
                yield

    def daemon_zone(self) -> str | None:
        """Returns the daemon's `TZ`, which is empty for the machine's own zone. Returns None if it isn't known."""
        path = self._locks / "daemon-zone"
        if self.daemon_pid() and path.exists():
            return path.read_text()
        return None

    def daemon_pid(self) -> int | None:
        if not is_held(self._daemon):
            return None
        return int(self._daemon.read_text() or 0) or None

    @contextmanager
    def as_a_sequence(self) -> Iterator[None]:
        """Marks a stretch of runs by hand, in the middle of which the daemon starts no job that follows one of them."""
        self._sequence.touch()
        with share(self._sequence):
            yield

    def has_a_sequence(self) -> bool:
        return self._sequence.exists() and is_shared(self._sequence)

    @contextmanager
    def as_an_app(self) -> Iterator[None]:
        self._request.unlink(missing_ok=True)
        own = self._locks / f"app-{os.getpid()}-{id(self)}"
        with hold(own):
            yield
        own.unlink(missing_ok=True)

    def ask_an_app_to_open(self, run: int) -> bool:
        """Asks an open app to show a run. Returns False if no app is open."""
        for lock in self._locks.glob("app-*"):
            if is_held(lock):
                write_atomically(self._request, str(run).encode())
                return True
            lock.unlink(missing_ok=True)
        return False

    def take_request(self) -> int | None:
        with suppress(OSError, ValueError):
            run = int(self._request.read_text())
            self._request.unlink()
            return run
        return None
