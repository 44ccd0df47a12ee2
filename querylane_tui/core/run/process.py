"""A run in a process of its own, which outlives its parent's terminal and can't slow or crash the parent."""

import asyncio
import os
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Literal

import msgspec

from querylane_tui.core.run.events import BackfillFinished, Event, RunFinished, RunRefused
from querylane_tui.core.run.request import RunRequest
from querylane_tui.store.records import to_json

Order = Literal["cancel", "step", "resume"]


class RunProcess:
    """A child process that loads DuckDB and then waits for its one request, so it can be started ahead of need."""

    def __init__(self, root: Path, *, log_to: int | None = None) -> None:
        """`log_to` is a file descriptor that gets the run's JSON log lines too."""
        echo = [] if log_to is None else [os.dup(log_to)]
        # Don't use asyncio's subprocess, which kills its child when the loop closes.
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "querylane_tui.core.run.worker", root, *map(str, echo)],
            pass_fds=echo,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            process_group=0,  # out of reach of a hang-up; in a new session, Linux would ignore its `nice`
            bufsize=0,
        )
        self._is_a_backfill = False
        for descriptor in echo:
            os.close(descriptor)

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    def begin(self, request: RunRequest) -> None:
        self._is_a_backfill = request.last_date is not None
        self._send(to_json(request))

    def tell(self, order: Order) -> None:
        self._send(order.encode())

    async def events(self) -> AsyncIterator[Event]:
        """Yields the run's events.

        The last is RunFinished, BackfillFinished or RunRefused, and comes once the process has let go of the job.
        """
        lines = asyncio.StreamReader(limit=2**30)
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(lines), self._child.stdout
        )
        decode = msgspec.json.Decoder(Event, float_hook=Decimal).decode
        last: Event | None = None
        try:
            async for line in lines:
                event = decode(line) if line.endswith(b"\n") else None
                is_a_days_end = self._is_a_backfill and isinstance(event, RunFinished)
                if isinstance(event, RunFinished | RunRefused | BackfillFinished) and not is_a_days_end:
                    last = event
                elif event:
                    yield event
        finally:
            pipe.close()
            self.leave()
        code = await asyncio.to_thread(self._child.wait)
        if last:
            yield last
        elif code < 0:
            yield RunRefused(f"The run's process was killed by signal {-code}.")
        else:
            yield RunRefused(f"The run's process ended with code {code}.")

    def kill(self) -> None:
        self._child.kill()

    def leave(self) -> None:
        """Lets go of the process.

        A run under way goes on to its end without pauses, and a process that has no run exits.
        """
        assert self._child.stdin
        self._child.stdin.close()

    def _send(self, line: bytes) -> None:
        assert self._child.stdin
        with suppress(OSError, ValueError):  # it has ended, which `events` reports
            self._child.stdin.write(line + b"\n")
