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
    """Starts the daemon in a session of its own, so that closing the terminal doesn't end it.

    Returns its process id.
    """
    pid = store.presence.daemon_pid()
    if pid:
        raise AlreadyRunning(f"This project's daemon is already running, as process {pid}.")
    error_log = store.folder / "daemon.err"
    root = store.folder.parent
    with error_log.open("wb") as errors:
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
            raise BadRequest(f"The daemon didn't start. {error_log.read_text(errors='replace').strip()}")
        time.sleep(0.05)
    return pid


def stop_daemon(store: Store) -> bool:
    """Asks the daemon to stop, and waits until it has. Returns False if none was running."""
    pid = store.presence.daemon_pid()
    if not pid:
        return False
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGTERM)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while store.presence.daemon_pid() == pid:
        if time.monotonic() > deadline:
            raise BadRequest(f"The daemon, process {pid}, hasn't stopped.")
        time.sleep(0.05)
    return True
