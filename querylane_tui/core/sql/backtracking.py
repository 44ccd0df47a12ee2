"""Runs patterns that need backtracking in a child process, since they can take forever and can't be interrupted."""

import json
import selectors
import signal
import subprocess
import sys
import threading
from typing import Self

from querylane_tui.core.sql.patterns import Pattern, split_halves

SECONDS_PER_VALUE = 10.0


class PatternGaveUp(Exception):
    """The child ended before it had judged every value."""


class Matcher:
    def __init__(self, pattern: Pattern, cancelled: threading.Event) -> None:
        self._pattern = pattern
        self._cancelled = cancelled
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def mismatches(self, values: list[str]) -> list[str]:
        """Returns the values that the pattern doesn't match. Raises PatternGaveUp, also when cancelled."""
        child = self._child
        assert child.stdin and child.stdout
        try:
            child.stdin.write(json.dumps([self._pattern.backtracking, SECONDS_PER_VALUE, values]).encode() + b"\n")
            child.stdin.flush()
            with selectors.DefaultSelector() as reply:
                reply.register(child.stdout, selectors.EVENT_READ)
                while not reply.select(0.05):
                    if self._cancelled.is_set():
                        child.kill()
            return [values[index] for index in json.loads(child.stdout.readline())]
        except (BrokenPipeError, json.JSONDecodeError):
            if child.wait() == -signal.SIGALRM:
                raise PatternGaveUp(f"The pattern took more than {SECONDS_PER_VALUE:g} s on one value") from None
            raise PatternGaveUp("The pattern could not be evaluated") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._child.kill()
        self._child.communicate()


def _serve() -> None:
    from regress import Regex

    for request in sys.stdin.buffer:
        pattern, seconds, values = json.loads(request)
        regex = Regex(pattern, "u")
        failing = []
        for index, value in enumerate(values):
            # The kernel ends us, so a runaway stops even if our parent is gone.
            signal.setitimer(signal.ITIMER_REAL, seconds)
            if not value.isascii():
                value = split_halves(value)
            if regex.find(value) is None:
                failing.append(index)
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(json.dumps(failing), flush=True)


if __name__ == "__main__":
    _serve()
