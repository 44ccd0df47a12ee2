"""File locks. The kernel drops them when their process dies, so none is ever left behind."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from querylane_tui.store.errors import AlreadyRunning


@contextmanager
def hold(path: Path, *, busy: str | None = None) -> Iterator[None]:
    """Waits for the lock or, given a `busy` text, raises AlreadyRunning with it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        try:
            if busy:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            else:
                fcntl.flock(file, fcntl.LOCK_EX)
        except BlockingIOError:
            raise AlreadyRunning(busy) from None
        yield


@contextmanager
def taking_turns(target: Path, check_cancelled: Callable[[], None]) -> Iterator[None]:
    """Waits for any other writer of this file. The lock is a hidden file beside it, which is removed afterwards."""
    target = Path(os.path.realpath(target))
    lock = target.with_name(f".{target.name}.querylane-turn")
    lock.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with lock.open("ab") as file:
            if _try_lock(file, lock):
                try:
                    yield
                finally:
                    lock.unlink(missing_ok=True)
                return
        check_cancelled()
        time.sleep(0.05)


def _try_lock(file: BinaryIO, path: Path) -> bool:
    """Tries to lock the file. Returns False if another process holds it, or has just removed it."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except (BlockingIOError, FileNotFoundError):
        return False


def is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


@contextmanager
def share(path: Path) -> Iterator[None]:
    """Marks a file as being read, by any number of processes."""
    with path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield


def is_shared(path: Path) -> bool:
    with path.open("rb+") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
