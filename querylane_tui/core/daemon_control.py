"""Starting and stopping a project's daemon in the background."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from querylane_tui.core.problems import BadRequest
from querylane_tui.store.errors import AlreadyRunning
from querylane_tui.store.state import Store

_PATIENCE_SECONDS = 30


def daemon_command(root: Path) -> list[str]:
    return [sys.executable, "-P", "-m", "querylane_tui", "-C", str(root), "daemon"]


def start_daemon(store: Store) -> int:
    """In a session of its own, which a closing terminal doesn't end. Returns its process id."""
    if pid := store.presence.daemon_pid():
        raise AlreadyRunning(f"This project's daemon is already running, as process {pid}.")
    complaints, root = store.folder / "daemon.err", store.folder.parent
    with complaints.open("wb") as errors:
        child = subprocess.Popen(
            daemon_command(root),
            cwd=root,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            start_new_session=True,
        )
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (pid := store.presence.daemon_pid()):
        if child.poll() is not None or time.monotonic() > deadline:
            raise BadRequest(f"The daemon didn't start. {complaints.read_text(errors='replace').strip()}")
        time.sleep(0.05)
    return pid


def stop_daemon(store: Store) -> bool:
    """Waits until it has gone. False if none was running."""
    if not (pid := store.presence.daemon_pid()):
        return False
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while store.presence.daemon_pid() == pid:
        if time.monotonic() > deadline:
            raise BadRequest(f"The daemon, process {pid}, hasn't stopped.")
        time.sleep(0.05)
    return True
