"""The jobs' schedules as APScheduler's jobs, kept in step with the files."""

import os
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from apscheduler.schedulers.asyncio import AsyncIOScheduler
from apscheduler.triggers.base import BaseTrigger

from querylane_tui.core.project.layout import job_file
from querylane_tui.core.project.loader import read_job_settings
from querylane_tui.core.project.project import Project
from querylane_tui.core.project.schedule import Schedule
from querylane_tui.store.errors import StoreError
from querylane_tui.store.schedules import ScheduleBook, ScheduleState

Say = Callable[..., None]
CLOCK_SLACK = timedelta(minutes=5)
"""A clock that goes back by less is waited for, so that a small correction repeats no firing."""


def stamp_of(path: Path) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


class RuleTrigger(BaseTrigger):  # type: ignore[misc]
    """A schedule as a trigger.

    APScheduler's own cron counts weekdays from Monday, needs both day fields to match, and fires twice when clocks go
    back.
    """

    def __init__(self, rule: Schedule) -> None:
        self.rule = rule

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        # Counting from now turns any number of missed firings into one run.
        start = max(previous_fire_time or now, now)
        return self.rule.next_after(start).astimezone(UTC)


class Timetable:
    def __init__(
        self, root: Path, book: ScheduleBook, fire: Callable[[str, Schedule, datetime], object], say: Say
    ) -> None:
        self.rules: dict[str, Schedule] = {}
        self.followers: dict[str, Schedule] = {}
        """The schedules that have `after` in the place of a time."""
        self._root = root
        self._book = book
        self._fire = fire
        self._say = say
        self._stamps: dict[str, object] = {}
        self._last_look = datetime.now(UTC)
        self._saw_clock_go_back = False
        self._scheduler = AsyncIOScheduler(timezone=UTC, job_defaults={"misfire_grace_time": None, "coalesce": True})
        self._scheduler.start()

    def refresh(self) -> None:
        stamps = {job: stamp_of(self._root / job_file(job)) for job in Project(self._root).job_names()}
        if stamps != self._stamps:
            remembered = self._book.all()
            for job in remembered.keys() - stamps.keys():
                self._adopt(job, None, None)
            for job, stamp in stamps.items():
                if job not in self._stamps or self._stamps[job] != stamp:
                    self._read_again(job, remembered.get(job))
            self._stamps = stamps
        self._follow_the_clock_back()
        # APScheduler's timer doesn't count the time that the machine slept.
        self._scheduler.wakeup()

    def stop(self) -> None:
        self._scheduler.pause()

    def _read_again(self, job: str, known: ScheduleState | None) -> None:
        """Adopts the schedule in a job's file. If the file has a mistake, the last good schedule stays."""
        last_good = None
        if known:
            last_good = Schedule.model_validate_json(known.rule)
        settings = read_job_settings(self._root, job)
        rule = settings.schedule
        if settings.problems:
            rule = last_good
            message = str(settings.problems[0])
            if last_good:
                message += " Its last good schedule stays."
            self._say("error", message, job=job)
        # A schedule whose timing hasn't changed goes on from its last firing, so that a missed one is made up.
        since = None
        if known and last_good and rule and rule.timing == last_good.timing:
            since = datetime.fromisoformat(known.since)
        self._adopt(job, rule, since)

    def _follow_the_clock_back(self) -> None:
        now = datetime.now(UTC)
        if now < self._last_look:
            for job, rule in self.rules.items():
                due = self._unless_too_far(job, rule, self._scheduler.get_job(job).next_run_time)
                self._scheduler.modify_job(job, next_run_time=due.astimezone(UTC))
        self._last_look = now

    def _unless_too_far(self, job: str, rule: Schedule, due: datetime) -> datetime:
        """Returns `due`, or the next firing from now if `due` was worked out while the clock was ahead."""
        now = datetime.now(UTC)
        if due.timestamp() <= rule.next_after(now + CLOCK_SLACK).timestamp():
            return due
        self._saw_clock_go_back = True
        self._say("warning", "The clock has gone back, so the schedule counts from now", job=job)
        return rule.next_after(now)

    def _adopt(self, job: str, rule: Schedule | None, since: datetime | None) -> None:
        if self.rules.pop(job, None):
            self._scheduler.remove_job(job)
        self.followers.pop(job, None)
        if rule is None or not rule.enabled:
            self._book.forget(job)
            return
        since = since or datetime.now(UTC)
        self._book.remember(job, rule.model_dump_json(exclude_none=True), since.isoformat())
        if rule.after:
            self.followers[job] = rule
            self._say("info", rule.in_words(), job=job)
            return
        self.rules[job] = rule
        due = self._unless_too_far(job, rule, rule.next_after(since))
        self._scheduler.add_job(self._firing(job, rule), RuleTrigger(rule), id=job, next_run_time=due.astimezone(UTC))
        self._say("info", f"{rule.in_words()}; due at {due.isoformat()}", job=job)

    def _firing(self, job: str, rule: Schedule) -> Callable[[], Coroutine[Any, Any, None]]:
        async def fire() -> None:
            now = datetime.now(UTC)
            due = rule.latest_by(now)
            if not (self._saw_clock_go_back and self._was_made(job, due, now)):
                self._fire(job, rule, due)

        return fire

    def _was_made(self, job: str, due: datetime, now: datetime) -> bool:
        """Says whether a firing has happened.

        After a slow clock is put right, such a firing looks like a missed one.
        """
        with suppress(StoreError):  # the firing itself will report that
            known = self._book.all().get(job)
            if known:
                return due <= datetime.fromisoformat(known.since) <= now
        return False
