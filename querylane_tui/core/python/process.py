"""Starts the process of a Python node, listens to it, and ends it with all that it has started."""

import json
import os
import pickle
import re
import selectors
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import duckdb

from querylane_tui.core.problems import NodeError, TransientError
from querylane_tui.core.python.call import Order

_PRINTED_BYTES = 64 * 1024
_PRINTED_LINES = 20
_LONGEST_LINE = 2000
_FRAMES = 8
_POLL_SECONDS = 0.05


def interpreter_of(root: Path) -> Path:
    """Raises NodeError."""
    if not (root / ".venv").exists():
        return Path(sys.executable)
    python = root / ".venv/bin/python"
    if not python.exists():
        raise NodeError("The project's .venv has no bin/python that works here. Make it anew: python3 -m venv .venv")
    return python


class NodeProcess:
    def __init__(self, order: Order, root: Path, on_message: Callable[[str, str, int], None]) -> None:
        self.has_begun = False
        self.has_reached_nothing = False
        """Whether the function failed to connect, and had no connection or child process before that."""
        """Whether `run` may have been called."""
        self._has_started = False
        self._order = order
        self._root = root
        self._on_message = on_message
        self._printed = b""
        self._unread = bytearray()
        self._frames: list[str] = []
        self._is_done = False
        self._failure: NodeError | None = None

    @property
    def notes(self) -> list[str]:
        """The last of what the code printed, and the way to an exception.

        A line that is cut could end in half a secret, which wouldn't be masked. So lines are whole or left out.
        """
        lines = self._printed.decode(errors="replace").splitlines()
        if len(self._printed) == _PRINTED_BYTES:
            lines = lines[1:]
        shown = [line if len(line) <= _LONGEST_LINE else "(a very long line)" for line in lines if line.strip()]
        notes = [f"Printed: {line}" for line in shown[-_PRINTED_LINES:]]
        if len(shown) > _PRINTED_LINES:
            notes.insert(0, f"Only the last {_PRINTED_LINES} lines that it printed are kept.")
        return notes + [f"Through {frame}" for frame in self._frames[-_FRAMES:]]

    def run(self, check_cancelled: Callable[[], None]) -> None:
        """Returns once the function has, and its rows are stored. Raises NodeError or Cancelled."""
        with ExitStack() as cleanup:
            their_orders, orders = os.pipe()
            reports, their_reports = os.pipe()
            for descriptor in (orders, reports):
                cleanup.callback(os.close, descriptor)
            try:
                child = cleanup.enter_context(self._start(their_orders, their_reports))
            finally:
                os.close(their_orders)
                os.close(their_reports)
            cleanup.callback(_kill_all_of, child)
            with suppress(BrokenPipeError), open(orders, "wb", closefd=False) as pipe:
                pickle.dump(self._order, pipe, protocol=5)
            self._listen(child, reports, check_cancelled)
        if self._failure:
            raise self._failure
        if not self._is_done:
            raise self._sudden_end(child.returncode)

    def _start(self, orders: int, reports: int) -> "subprocess.Popen[bytes]":
        script = Path(__file__).with_name("start.py")
        our_duckdb = [str(sys.implementation.cache_tag), str(Path(duckdb.__file__).parents[1])]
        return subprocess.Popen(
            [interpreter_of(self._root), "-u", script, str(orders), str(reports), *our_duckdb],
            cwd=self._root,
            env=os.environ | {"PYTHONSAFEPATH": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[orders, reports],
            process_group=0,
        )

    def _listen(self, child: "subprocess.Popen[bytes]", reports: int, check_cancelled: Callable[[], None]) -> None:
        assert child.stdout
        with selectors.DefaultSelector() as selector:
            selector.register(child.stdout, selectors.EVENT_READ, self._take_printed)
            selector.register(reports, selectors.EVENT_READ, self._take_reports)
            while selector.get_map():
                check_cancelled()
                has_ended = child.poll() is not None
                if has_ended:
                    _kill_all_of(child)  # a process that it left behind would keep the pipes open
                ready = selector.select(_POLL_SECONDS)
                if has_ended and not ready:
                    return
                for key, _ in ready:
                    data = os.read(key.fd, _PRINTED_BYTES)
                    key.data(data)
                    if not data:
                        selector.unregister(key.fileobj)
        with suppress(subprocess.TimeoutExpired):
            child.wait(timeout=2)

    def _take_printed(self, data: bytes) -> None:
        self._printed = (self._printed + data)[-_PRINTED_BYTES:]

    def _take_reports(self, data: bytes) -> None:
        self._unread += data
        if b"\n" not in data:
            return
        *lines, self._unread = self._unread.split(b"\n")
        for kind, raw, line in map(json.loads, lines):
            text = raw.encode(errors="backslashreplace").decode()
            match kind:
                case "started":
                    self._has_started = True
                case "calling":
                    self.has_begun = True
                case "unconnected":
                    self.has_reached_nothing = True
                case "done":
                    self._is_done = True
                case "frame":
                    self._frames.append(text)
                case "failed":
                    self._failure = NodeError(text, line or None)
                case "passing":
                    self._failure = TransientError(text, line or None)
                case _:
                    self._on_message(kind, text, line)

    def _sudden_end(self, code: int) -> NodeError:
        printed = self._printed.decode(errors="replace")
        if not self._has_started:
            cause = printed.strip().rpartition("\n")[2] or f"It ended with code {code}."
            return NodeError(f"Python couldn't start. {cause}")
        if code >= 0:
            return NodeError(f"Its process ended with code {code} before run() had returned.")
        advice = " The system may have run out of memory." if code == -signal.SIGKILL else ""
        # For a crash, Python prints where each thread was.
        crash = re.search(rf'File "{re.escape(self._order.file)}", line (\d+)', printed.rpartition("Fatal Python")[2])
        return NodeError(
            f"Its process was killed: {signal.strsignal(-code)}.{advice}", int(crash[1]) if crash else None
        )


def _kill_all_of(child: "subprocess.Popen[bytes]") -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
