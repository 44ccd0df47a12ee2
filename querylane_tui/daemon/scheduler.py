"""The daemon's process: watches the schedules, and hands what is due to the queue."""

import asyncio
import signal
from collections.abc import Coroutine
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from querylane_tui.core.problems import InvalidProject
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.layout import PROJECT_FILE
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Project, load_project
from querylane_tui.core.project.schedule import Schedule
from querylane_tui.core.run.many.following import end_of, place_in_the_day, runs_to_follow
from querylane_tui.core.wording import counted
from querylane_tui.daemon.announcer import Announcer
from querylane_tui.daemon.firings import SECONDS_TO_OBEY, STDOUT, Firing, Firings
from querylane_tui.daemon.heartbeat import Heartbeat
from querylane_tui.daemon.missed_days import days_to_try_again, makes_up_each_day, missed_firings
from querylane_tui.daemon.timetable import Timetable, stamp_of
from querylane_tui.store.errors import StoreError
from querylane_tui.store.state import Store

LOOK_EVERY_SECONDS = 1.0
SECONDS_TO_FINISH = 5.0
"""How long runs may go on after SIGTERM. With the time to cancel them, it fits the ten seconds that a container gets."""


class Daemon:
    def __init__(self, root: Path, store: Store) -> None:
        self.announcer = Announcer(root, store)
        self._root = root
        self._store = store
        self._project = Project(root)
        self._project_stamp: object = None
        self._say = self.announcer.say
        self._firings = Firings(self._project, store, self.announcer, self._fire_followers)
        self._followers: dict[str, Schedule] = {}
        self._runs: set[asyncio.Task[None]] = set()
        self._stopping = asyncio.Event()

    async def serve(self) -> None:
        """Runs the schedules until SIGTERM or SIGINT. Raises StoreError if the project is moved away meanwhile."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        self._store.log.echo = STDOUT
        self._read_project()
        self._say("info", "The daemon started")
        self.announcer.announce_unseen_ends()
        timetable = Timetable(self._root, self._store.schedules, self.fire, self._say)
        self._followers = timetable.followers
        heartbeat = Heartbeat(self._say)
        while not self._stopping.is_set() and self._store.is_in_place:
            try:
                self._read_project()
                timetable.refresh()
                self._fire_followers()
                heartbeat.beat(self._project)
            except (StoreError, OSError) as error:  # a full disk passes, and the schedules must outlast it
                self._say("error", str(error))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), LOOK_EVERY_SECONDS)
        timetable.stop()
        if not self._store.is_in_place:
            await self._give_up()
        await self._wind_down()
        self._say("info", "The daemon stopped")

    def fire(self, job: str, rule: Schedule, due: datetime) -> "asyncio.Task[None]":
        return self._begin(job, self._run_what_is_due(job, rule, due))

    def _begin(self, job: str, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        task = asyncio.create_task(self._guarded(job, work))
        self._runs.add(task)
        task.add_done_callback(self._runs.discard)
        return task

    async def _guarded(self, job: str, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except (StoreError, OSError) as error:  # history can't be written, so nothing else will tell
            self._say("error", str(error), job=job)
            self.announcer.raise_alarm(job, f"{job}: {error}")

    async def _run_what_is_due(self, name: str, rule: Schedule, due: datetime) -> None:
        """Runs the firing, and before it each missed day of a job that loads by date."""
        self._read_project()
        job = JobLoader(self._root).load(name)
        last = Firing(rule.day_of(due), due, datetime.now(UTC))
        if name in self._firings.busy:
            self._firings.skip(job, rule, last)
            return
        known = self._store.schedules.all().get(name)
        since = datetime.fromisoformat(known.since) if known else due
        missed = missed_firings(self._project, self._store, job, rule, since, due)
        firings = [last]
        if missed:
            self._say(
                "info", f"Making up {counted(len(missed), 'missed day')}, from {rule.day_of(missed[0])}", job=name
            )
            firings = [Firing(rule.day_of(each), each, each) for each in (*missed, due)]
        self._firings.busy[name] = "about to run"
        await self._firings.make(job, rule, self._after_failed_days(job, rule, firings, since), since)

    def _after_failed_days(self, job: Job, rule: Schedule, firings: list[Firing], since: datetime) -> list[Firing]:
        days = days_to_try_again(self._store, job, self._firings.environment_of(rule), firings[0].day)
        if days:
            self._say("info", f"Trying {counted(len(days), 'failed day')} again, from {days[0]}", job=job.name)
        return [*(Firing(day, place_in_the_day(job, day, firings[0].due), since) for day in days), *firings]

    def _fire_followers(self, due: datetime | None = None) -> None:
        """Starts each job whose `after` has come true. One that loads by date gets a run for each of its leaders' dates.

        `due` is the time of the firing that has just ended, if one has.
        """
        if not self._followers or self._stopping.is_set() or self._store.presence.has_a_sequence():
            return
        known = self._store.schedules.all()
        loader = JobLoader(self._root)
        for name, rule in self._followers.items():
            if name in self._firings.busy or name not in known:
                continue
            since = datetime.fromisoformat(known[name].since)
            environment = self._firings.environment_of(rule)
            runs = runs_to_follow(self._store, name, rule.after or (), environment, since, loader.load)
            if not runs or self._store.history.is_running(name, environment):
                continue
            job = loader.load(name)
            is_dated = makes_up_each_day(job)
            if not is_dated:
                runs = runs[-1:]
            last_of_each_day = {run.run_date or rule.day_of(end_of(run)): run for run in runs}
            days = sorted(last_of_each_day, key=lambda day: end_of(last_of_each_day[day]))
            # It takes its leader's place in the queue, which is ahead of the leader's next firing.
            place = due or end_of(runs[-1])
            firings = [
                Firing(day, place_in_the_day(job, day, place) if is_dated else place, end_of(last_of_each_day[day]))
                for day in days
            ]
            self._firings.busy[name] = "about to run"
            self._begin(name, self._firings.make(job, rule, self._after_failed_days(job, rule, firings, since), since))

    def _read_project(self) -> None:
        stamp = stamp_of(self._root / PROJECT_FILE)
        if stamp == self._project_stamp:
            return
        self._project_stamp = stamp
        with suppress(InvalidProject):  # the run itself will say what is wrong
            self._project = load_project(self._root)
        self.announcer.project_name = self._project.name
        self._firings.adopt(self._project)

    async def _give_up(self) -> None:
        """Stops for good.

        The moved project isn't followed, since it may be an old copy beside one with its own daemon.
        """
        cause = (
            f"The daemon has stopped, since {self._store.folder} was moved or deleted."
            " Start it again where the project is now; missed runs are then made up."
        )
        job = next(iter(self._store.schedules.all()), "")
        self._store.schedules.announce(job, 0, self.announcer.raise_alarm(job, cause))
        await self._wind_down()
        raise StoreError(cause)

    async def _wind_down(self) -> None:
        self._stopping.set()
        self._firings.stop()
        await self._wait_for_runs(SECONDS_TO_FINISH)
        for process in self._firings.processes.values():
            process.tell("cancel")
        await self._wait_for_runs(SECONDS_TO_OBEY)
        for process in self._firings.processes.values():
            process.kill()
        await self._wait_for_runs(1)
        await self.announcer.notifiers.close()

    async def _wait_for_runs(self, seconds: float) -> None:
        if self._runs:
            await asyncio.wait(self._runs, timeout=seconds)
