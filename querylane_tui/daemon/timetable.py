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
from querylane_tui.store.schedules import ScheduleBook

Say = Callable[..., None]
CLOCK_SLACK = timedelta(minutes=5)
"""A clock that goes back by less is waited for, so that a small correction repeats no firing."""


class RuleTrigger(BaseTrigger):  # type: ignore[misc]
    """APScheduler's own cron counts weekdays from Monday, needs both day fields, and fires twice when clocks go back."""

    def __init__(self, rule: Schedule) -> None:
        self.rule = rule

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return self.rule.next_after(max(previous_fire_time or now, now)).astimezone(
            UTC
        )  # so what was missed is one run


class Timetable:
    def __init__(
        self, root: Path, book: ScheduleBook, fire: Callable[[str, Schedule, datetime], object], say: Say
    ) -> None:
        self.rules: dict[str, Schedule] = {}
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
        stamps = {job: self._stamp(job) for job in Project(self._root).job_names()}
        if stamps != self._stamps:
            remembered = self._book.all()
            for job in remembered.keys() - stamps.keys():
                self._adopt(job, None, None)
            for job in (job for job, stamp in stamps.items() if self._stamps.get(job, "unseen") != stamp):
                known = remembered.get(job)
                last_good = None
                if known:
                    last_good = Schedule.model_validate_json(known.rule)
                settings = read_job_settings(self._root, job)
                for problem in settings.problems[:1]:
                    self._say("error", f"{problem}{' Its last good schedule stays.' * bool(known)}", job=job)
                rule = last_good if settings.problems else settings.schedule
                unchanged = known and last_good and rule and rule.timing == last_good.timing
                self._adopt(job, rule, datetime.fromisoformat(known.since) if known and unchanged else None)
            self._stamps = stamps
        self._follow_the_clock_back()
        self._scheduler.wakeup()  # its timer doesn't count the time that the machine slept

    def stop(self) -> None:
        self._scheduler.pause()

    def _follow_the_clock_back(self) -> None:
        now = datetime.now(UTC)
        for job, rule in self.rules.items() if now < self._last_look else ():
            due = self._unless_too_far(job, rule, self._scheduler.get_job(job).next_run_time)
            self._scheduler.modify_job(job, next_run_time=due.astimezone(UTC))
        self._last_look = now

    def _unless_too_far(self, job: str, rule: Schedule, due: datetime) -> datetime:
        """A time that was worked out while the clock was ahead would keep the job waiting until it has caught up."""
        now = datetime.now(UTC)
        if due.timestamp() <= rule.next_after(now + CLOCK_SLACK).timestamp():
            return due
        self._saw_clock_go_back = True
        self._say("warning", "The clock has gone back, so the schedule counts from now", job=job)
        return rule.next_after(now)

    def _stamp(self, job: str) -> object:
        try:
            status = os.stat(self._root / job_file(job))
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size, status.st_ino

    def _adopt(self, job: str, rule: Schedule | None, since: datetime | None) -> None:
        if self.rules.pop(job, None):
            self._scheduler.remove_job(job)
        if rule is None or not rule.enabled:
            self._book.forget(job)
            return
        since = since or datetime.now(UTC)
        self._book.remember(job, rule.model_dump_json(exclude_none=True), since.isoformat())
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
        """When a clock that was behind is put right, a firing that is over seems to have been missed."""
        with suppress(StoreError):  # the firing itself will report that
            known = self._book.all().get(job)
            if known:
                return due <= datetime.fromisoformat(known.since) <= now
        return False
