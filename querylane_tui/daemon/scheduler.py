"""The daemon's process: fires jobs, follows their runs, and announces how they ended."""

import asyncio
import signal
from collections.abc import Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from querylane_tui.core.problems import InvalidProject
from querylane_tui.core.project.project import Project, load_project
from querylane_tui.core.project.schedule import Schedule
from querylane_tui.core.quantities import seconds_in
from querylane_tui.core.run.events import RunFinished, RunRefused, RunStarted
from querylane_tui.core.run.process import RunProcess
from querylane_tui.core.run.request import RunRequest
from querylane_tui.core.wording import counted
from querylane_tui.daemon.missed_days import job_that_loads_by_date, missed_firings
from querylane_tui.daemon.notices import FAILED, notice_of
from querylane_tui.daemon.notifiers import Notifiers
from querylane_tui.daemon.timetable import Timetable
from querylane_tui.store.errors import StoreError
from querylane_tui.store.records import Run, RunStatus
from querylane_tui.store.retention import forget_old_runs
from querylane_tui.store.schedules import Notice
from querylane_tui.store.state import Store

STDOUT = 1
LOOK_EVERY_SECONDS = 1.0
SECONDS_TO_FINISH = 5.0
"""How long runs may go on after SIGTERM. With the time to cancel them, it fits the ten seconds that a container gets."""
SECONDS_TO_OBEY = 3.0
"""How long a run has to end after a cancel or a timeout, before its process is killed."""


class Daemon:
    def __init__(self, root: Path, store: Store) -> None:
        self._root = root
        self._store = store
        self._project = Project(root)
        self._notifiers = Notifiers(root, self.say)
        self._processes: dict[str, RunProcess] = {}
        self._making_up: set[str] = set()
        self._runs: set[asyncio.Task[None]] = set()
        self._stopping = asyncio.Event()

    async def serve(self) -> None:
        """Runs the schedules until SIGTERM or SIGINT. Raises StoreError if the project is moved away meanwhile."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        self._store.log.echo = STDOUT
        self._read_project()
        self.say("info", "The daemon started")
        self._announce_unseen_ends()
        timetable = Timetable(self._root, self._store.schedules, self.fire, self.say)
        while not self._stopping.is_set() and self._store.is_in_place:
            try:
                timetable.refresh()
            except (StoreError, OSError) as error:  # a full disk passes, and the schedules must outlast it
                self.say("error", str(error))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), LOOK_EVERY_SECONDS)
        timetable.stop()
        if not self._store.is_in_place:
            await self._give_up()
        await self._wind_down()
        self.say("info", "The daemon stopped")

    def say(self, level: str, message: str, **context: object) -> None:
        if not self._store.is_in_place:  # writing would make the old folder again
            return
        with suppress(OSError):
            self._store.log.write({"project": self._project.name, **context}, [{"level": level, "message": message}])

    def fire(self, job: str, rule: Schedule, due: datetime) -> "asyncio.Task[None]":
        task = asyncio.create_task(self._guarded(job, self._run_what_is_due(job, rule, due)))
        self._runs.add(task)
        task.add_done_callback(self._runs.discard)
        return task

    async def _guarded(self, job: str, run: Coroutine[Any, Any, None]) -> None:
        try:
            await run
        except (StoreError, OSError) as error:  # history can't be written, so nothing else will tell
            self.say("error", str(error), job=job)
            self._notifiers.send(self._project.name, Notice(FAILED, f"{job}: {error}", job, 0))

    async def _run_what_is_due(self, job: str, rule: Schedule, due: datetime) -> None:
        """Runs the firing, and before it each missed day of a job that loads by date."""
        self._read_project()
        known = self._store.schedules.all().get(job)
        since = datetime.fromisoformat(known.since) if known else due
        if job in self._making_up:
            self._announce(self._unstarted(job, rule, None, "skipped", f"{job} is still making up missed days."))
            return
        missed = []
        if job not in self._processes:
            missed = missed_firings(self._project, self._store, job, rule, since, due)
        if missed:
            self.say("info", f"Making up {counted(len(missed), 'missed day')}, from {rule.day_of(missed[0])}", job=job)
            self._making_up.add(job)
        try:
            for firing in [*missed, due]:
                made_until = firing if missed else datetime.now(UTC)
                self._remember(job, rule, made_until)
                run = await self._run(job, rule, firing)
                # A day that didn't get its turn stays missed, so that the next firing makes it up.
                if run.status in ("skipped", "cancelled") and job_that_loads_by_date(self._project, job):
                    if run.status == "skipped":
                        self._remember(job, rule, since)
                    return
                since = made_until
                if self._stopping.is_set():
                    return
        finally:
            if missed:
                self._making_up.discard(job)

    def _remember(self, job: str, rule: Schedule, made_until: datetime) -> None:
        self._store.schedules.remember(
            job, rule.model_dump_json(exclude_none=True), made_until.astimezone(UTC).isoformat()
        )

    def _unstarted(self, job: str, rule: Schedule, branch: str | None, status: RunStatus, cause: str) -> Run:
        environment = rule.environment or self._project.settings.default_environment
        forget_old_runs(self._store.database, environment, job, self._project.settings.keep_runs)
        return self._store.history.record_unstarted(job, environment, branch, status, cause)

    async def _run(self, job: str, rule: Schedule, due: datetime) -> Run:
        environment = rule.environment or self._project.settings.default_environment
        branch = await asyncio.to_thread(self._project.branch)

        unstarted = partial(self._unstarted, job, rule, branch)
        if job in self._processes:
            run = unstarted("skipped", f"{job} is already running in {environment}.")
        elif rule.branch and rule.branch != branch:
            run = unstarted(
                "failed",
                f"The schedule is for the branch {rule.branch}, and the project is on {branch or 'no branch'}.",
            )
        else:
            timeout = seconds_in(rule.timeout) if rule.timeout else None
            request = RunRequest(
                job=job, environment=rule.environment, trigger="schedule", date=rule.day_of(due), timeout=timeout
            )
            started, end = await self._follow(request)
            if isinstance(end, RunFinished):
                run = end.run
            elif started:
                self._store.history.note_death(started, end.text)
                run = self._store.history.run(started) or unstarted("failed", end.text)
            else:
                run = unstarted("skipped" if end.busy else "failed", end.text)
        self._announce(run)
        return run

    async def _follow(self, request: RunRequest) -> tuple[int | None, RunFinished | RunRefused]:
        process = RunProcess(self._root, log_to=STDOUT)
        self._processes[request.job] = process
        process.begin(request)
        started = None
        last_resort = None
        try:
            async for event in process.events():
                if isinstance(event, RunStarted):
                    started = event.run
                    self.say("info", "The run started", job=request.job, run=started)
                    if request.timeout:
                        last_resort = asyncio.get_running_loop().call_later(
                            request.timeout + SECONDS_TO_OBEY, process.kill
                        )
                elif isinstance(event, RunFinished | RunRefused):
                    end = event
            return started, end
        finally:
            del self._processes[request.job]
            if last_resort:
                last_resort.cancel()

    def _announce(self, run: Run) -> None:
        notice = notice_of(run)
        if notice is None:
            level = "info"
        elif run.status == "success":
            level = "warning"
        else:
            level = "error"
        message = notice.body if notice else f"{run.job}: {run.error or run.status}"
        self.say(level, message, job=run.job, run=run.id, status=run.status)
        wanted = None
        if notice and self._notifiers.send(self._project.name, notice):
            wanted = notice
        self._store.schedules.announce(run.job, run.id, wanted)

    def _announce_unseen_ends(self) -> None:
        """Announces how a run ended that outlived the last daemon, or died with it."""
        for job, remembered in self._store.schedules.all().items():
            scheduled = (
                run
                for run in self._store.history.runs(job)
                if run.trigger == "schedule" and run.status not in ("skipped", "running")
            )
            last = next(scheduled, None)
            if last and last.id > remembered.announced:
                self._announce(self._store.history.run(last.id) or last)

    def _read_project(self) -> None:
        with suppress(InvalidProject):  # the run itself will say what is wrong
            self._project = load_project(self._root)

    async def _give_up(self) -> None:
        """Stops for good.

        The moved project isn't followed, since it may be an old copy beside one with its own daemon.
        """
        cause = (
            f"The daemon has stopped, since {self._store.folder} was moved or deleted."
            " Start it again where the project is now; missed runs are then made up."
        )
        job = next(iter(self._store.schedules.all()), "")
        notice = Notice(FAILED, cause, job, 0)
        self._notifiers.send(self._project.name, notice)
        self._store.schedules.announce(job, 0, notice)
        await self._wind_down()
        raise StoreError(cause)

    async def _wind_down(self) -> None:
        await self._wait_for_runs(SECONDS_TO_FINISH)
        for process in self._processes.values():
            process.tell("cancel")
        await self._wait_for_runs(SECONDS_TO_OBEY)
        for process in self._processes.values():
            process.kill()
        await self._wait_for_runs(1)
        await self._notifiers.close()

    async def _wait_for_runs(self, seconds: float) -> None:
        if self._runs:
            await asyncio.wait(self._runs, timeout=seconds)
