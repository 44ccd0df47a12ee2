"""Files that appear whole or not at all."""

import fcntl
import glob
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from querylane_tui.store.locks import hold, is_held


def sync(path: Path) -> None:
    """Puts a file's bytes, or a folder's entries, on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        full_sync = getattr(fcntl, "F_FULLFSYNC", None)
        if full_sync:  # macOS's fsync leaves the bytes in the drive's cache
            with suppress(OSError):  # not every file system has it
                fcntl.fcntl(descriptor, full_sync)
    finally:
        os.close(descriptor)


def draft_of(target: Path) -> Path:
    """Returns a new path at which to write a file before it replaces the target.

    It is in a hidden folder beside the target: on the same file system, under its final name
    (writers choose a format by suffix), and unseen by whoever watches for `*.csv`.
    """
    target = Path(os.path.realpath(target))
    return target.parent / f".{target.name[:40]}.querylane-{secrets.token_hex(4)}" / target.name


@contextmanager
def replacing(draft: Path) -> Iterator[Path]:
    """If the block succeeds, what it wrote to the draft takes the target's place."""
    folder = draft.parent
    target = draft.parent.parent / draft.name
    with ExitStack() as writing:
        writing.callback(shutil.rmtree, folder, ignore_errors=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        # Lock the folder, or another writer's draft that isn't locked yet would look abandoned.
        with _folder_lock(target.parent):
            for other in target.parent.glob(f"{glob.escape(folder.name.rpartition('-')[0])}-*"):
                if not is_held(other / ".writing"):
                    shutil.rmtree(other, ignore_errors=True)  # its writer was killed
            writing.enter_context(hold(folder / ".writing"))
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        sync(draft)
        draft.replace(target)
        sync(target.parent)


@contextmanager
def _folder_lock(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS locks only files that are open for writing
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def write_atomically(target: Path, data: bytes) -> None:
    with replacing(draft_of(target)) as draft:
        draft.write_bytes(data)
