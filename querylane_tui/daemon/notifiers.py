"""Delivers a notice. Each notifier is a process, so one that fails or hangs is only logged."""

import asyncio
import os
import signal
import sys
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from querylane_tui.core.extras import command_to_install
from querylane_tui.core.preferences import Notifications, load_preferences
from querylane_tui.core.problems import InvalidProject
from querylane_tui.daemon import desktop
from querylane_tui.daemon.timetable import Say
from querylane_tui.store.records import to_json
from querylane_tui.store.schedules import Notice

SECONDS_TO_DELIVER = 30.0
SECONDS_TO_CLICK = 24 * 3600.0
_APPRISE = """
import json, sys
try:
    import apprise
except ImportError:
    sys.exit(f"apprise isn't installed. Run: {sys.argv[1]}")
urls, title, body = json.load(sys.stdin)
sent = [bool(apprise.Apprise(url).notify(body, title, body_format=apprise.NotifyFormat.TEXT)) for url in urls]
sys.exit(None if all(sent) else f"URL {sent.index(False) + 1} is invalid or didn't take it")
"""


class _Undelivered(Exception):
    pass


class Notifiers:
    def __init__(self, root: Path, say: Say) -> None:
        self._root = root
        self._say = say
        self._settings = Notifications()
        self._tasks: set[asyncio.Task[None]] = set()
        self._on_screen: dict[str, asyncio.Task[None]] = {}

    def settings(self) -> Notifications:
        try:
            self._settings = load_preferences().notifications
        except InvalidProject as invalid:
            self._say("error", f"{invalid} The last good settings stay.")
        return self._settings

    def send(self, project: str, notice: Notice, settings: Notifications) -> bool:
        """Starts the deliveries without waiting for them. Returns whether the user wants notifications."""
        if not settings.scheduled_runs:
            return False
        if settings.command:
            told = {
                "title": notice.title,
                "body": notice.body,
                "project": project,
                "job": notice.job,
                "run": notice.run,
            }
            self._start("The command", notice, _call(settings.command, to_json(told)))
        if settings.urls:
            # The URLs go on stdin, since they hold secrets and a command line is public.
            self._start(
                "apprise",
                notice,
                _call(
                    [sys.executable, "-P", "-c", _APPRISE, command_to_install("apprise")],
                    to_json([settings.urls, notice.title, notice.body]),
                ),
            )
        if desktop.has_desktop():
            earlier = self._on_screen.get(notice.job)
            # However many runs of a job fail, only one process waits for a click.
            if earlier:
                earlier.cancel()
            self._on_screen[notice.job] = self._start("The desktop", notice, self._show(notice))
        return True

    async def close(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start(self, name: str, notice: Notice, delivery: Coroutine[Any, Any, object]) -> "asyncio.Task[None]":
        async def logged() -> None:
            try:
                await delivery
            except (_Undelivered, OSError) as error:
                self._say("error", f"{name} didn't deliver the notification: {error}", job=notice.job, run=notice.run)

        task = asyncio.create_task(logged())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _show(self, notice: Notice) -> None:
        causes = []
        for command in desktop.notifying_commands(self._root, notice):
            try:
                answer = await _call(command, b"", SECONDS_TO_CLICK if "-A" in command else None)
            except _Undelivered as error:
                causes.append(str(error))
                continue
            if causes:
                self._say(
                    "warning", f"The desktop notification can't be clicked: {causes[0]}", job=notice.job, run=notice.run
                )
            if answer.strip() == desktop.CLICKED and not desktop.open_run(self._root, notice.job, notice.run):
                raise _Undelivered("it was clicked, but no terminal program was found. Set $TERMINAL.")
            return
        raise _Undelivered(causes[0])


async def _call(command: Sequence[str], given: bytes, seconds: float | None = None) -> str:
    """Runs a command, and returns what it printed. Raises _Undelivered."""
    pipe = asyncio.subprocess.PIPE
    try:
        child = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=pipe, process_group=0)
    except (OSError, ValueError) as error:
        raise _Undelivered(f"{command[0]}: {getattr(error, 'strerror', error)}") from None
    try:
        printed, complaint = await asyncio.wait_for(child.communicate(given), seconds or SECONDS_TO_DELIVER)
    except TimeoutError:
        if seconds:  # nobody clicked
            return ""
        raise _Undelivered(f"no end after {SECONDS_TO_DELIVER:g} s") from None
    finally:
        if child.returncode is None:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)
            await child.wait()
    if child.returncode:
        raise _Undelivered(
            complaint.decode(errors="replace").strip().rpartition("\n")[2][:300] or f"exit code {child.returncode}"
        )
    return printed.decode(errors="replace")
