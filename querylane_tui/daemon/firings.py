"""Takes a firing through the queue, its attempts and its announcement."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from querylane_tui.core.project.job import Job
from querylane_tui.core.project.project import Project
from querylane_tui.core.project.schedule import Schedule
from querylane_tui.core.quantities import seconds_in
from querylane_tui.core.run.events import RunFinished, RunRefused, RunStarted
from querylane_tui.core.run.many.queue import Limits, RunQueue, Turn
from querylane_tui.core.run.process import RunProcess
from querylane_tui.core.run.request import RunRequest
from querylane_tui.core.wording import duration
from querylane_tui.daemon.announcer import Announcer
from querylane_tui.daemon.missed_days import jobs_in_step_with, makes_up_each_day
from querylane_tui.store.records import Run, RunStatus
from querylane_tui.store.retention import forget_old_runs
from querylane_tui.store.state import Store

STDOUT = 1
SECONDS_TO_OBEY = 3.0
"""How long a run has to end after a cancel or a timeout, before its process is killed."""
_GATHERING_SECONDS = 0.05
_LATE_AFTER = timedelta(minutes=1)


@dataclass(frozen=True)
class Firing:
    day: date
    due: datetime
    made_until: datetime
    """What the schedule counts from, once this firing has had its turn."""


class Firings:
    def __init__(
        self, project: Project, store: Store, announcer: Announcer, after_each: Callable[[datetime], object]
    ) -> None:
        """`after_each` is called with the time of each firing that has ended, before the queue goes on."""
        self.processes: dict[str, RunProcess] = {}
        self.busy: dict[str, str] = {}
        """What each job that has a firing under way is doing, in words."""
        self._project = project
        self._store = store
        self._announcer = announcer
        self._after_each = after_each
        self._queue = RunQueue(Limits.of(project.settings), _GATHERING_SECONDS)
        self._stopping = asyncio.Event()

    def adopt(self, project: Project) -> None:
        self._project = project
        self._queue.limits = Limits.of(project.settings)

    def stop(self) -> None:
        """Starts no more runs. A firing that was waiting stays missed, so that the next daemon makes it up."""
        self._stopping.set()

    def environment_of(self, rule: Schedule) -> str:
        return rule.environment or self._project.settings.default_environment

    def skip(self, job: Job, rule: Schedule, firing: Firing) -> None:
        """Records a firing that found the last one still under way."""
        name = job.name
        # Its day stays missed if the job loads by date, and so does a firing that hasn't had its turn.
        if name in self.processes and not makes_up_each_day(job):
            self._remember(name, rule, firing.made_until)
        cause = f"{name} is {self.busy[name]}."
        self._announcer.announce(self._unstarted(name, rule, firing.day, None, "skipped", cause))

    async def make(self, job: Job, rule: Schedule, firings: Sequence[Firing], since: datetime) -> None:
        """Runs the firings in order. `since` is what the schedule counts from until then."""
        name = job.name
        try:
            needs = {other.name for other in job.needs()}
            in_step_with: set[str] = set()
            is_catching_up = len(firings) > 1 or firings[0].due < datetime.now(UTC) - _LATE_AFTER
            if is_catching_up and makes_up_each_day(job):
                in_step_with = jobs_in_step_with(self._project, name)
            for firing in firings:
                self.busy[name] = "still waiting for its turn"
                with self._queue.place(name, needs, firing.due.timestamp(), in_step_with) as turn:
                    run = await self._attempts(rule, firing, turn)
                    if run is None:
                        return
                    self._announcer.announce(run)
                    self._after_each(firing.due)
                # A day that didn't get its turn stays missed, so that the next firing makes it up.
                if run.status in ("skipped", "cancelled") and makes_up_each_day(job):
                    if run.status == "skipped" and not rule.after:
                        self._remember(name, rule, since)
                    return
                since = firing.made_until
        finally:
            del self.busy[name]

    async def _attempts(self, rule: Schedule, firing: Firing, turn: Turn) -> Run | None:
        """Returns the last attempt, or None if the daemon stopped before the first."""
        job = turn.job
        delays = rule.retry_delays()
        run = None
        first_attempt = None
        while await self._gets_its_turn(turn):
            if run is None:
                self._remember(job, rule, firing.made_until)
            attempt = await self._run(rule, firing.day, turn, first_attempt)
            first_attempt = first_attempt or attempt.id
            self._queue.give_back(turn)
            if run and attempt.status == "skipped":  # someone has taken the job in hand
                break
            run = attempt
            if not (delays and _may_pass(run)):
                break
            delay = delays.pop(0)
            self._announcer.say(
                "warning", f"The run failed, and is tried again in {duration(delay)}", job=job, run=run.id
            )
            self.busy[job] = f"waiting to try run {run.id} again"
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), delay)
            mended = self._mended_by_hand(run)
            if mended:
                return mended
        return run

    def _mended_by_hand(self, failed: Run) -> Run | None:
        """Returns a run by hand that has since loaded the same date, which a retry would load a second time."""
        for run in self._store.history.whole_runs(failed.job, failed.environment, limit=100):
            if run.id > failed.id and run.status == "success" and run.run_date == failed.run_date:
                return self._store.history.run(run.id)
        return None

    async def _gets_its_turn(self, turn: Turn) -> bool:
        waits = [asyncio.ensure_future(each) for each in (self._queue.take(turn), self._stopping.wait())]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for each in waits:
            each.cancel()
        return not self._stopping.is_set()

    async def _run(self, rule: Schedule, day: date, turn: Turn, first_attempt: int | None) -> Run:
        job = turn.job
        self.busy[job] = f"already running in {self.environment_of(rule)}"
        branch = await asyncio.to_thread(self._project.branch)
        if rule.branch and rule.branch != branch:
            cause = f"The schedule is for the branch {rule.branch}, and the project is on {branch or 'no branch'}."
            return self._unstarted(job, rule, day, branch, "failed", cause)
        request = RunRequest(
            job=job,
            environment=rule.environment,
            trigger="schedule",
            first_attempt=first_attempt,
            date=day,
            timeout=seconds_in(rule.timeout) if rule.timeout else None,
            memory_limit=turn.memory,
        )
        started, end = await self._follow(request, turn)
        if isinstance(end, RunFinished):
            return end.run
        if started:
            self._store.history.note_death(started, end.text)
            return self._store.history.run(started) or self._unstarted(job, rule, day, branch, "failed", end.text)
        return self._unstarted(job, rule, day, branch, "skipped" if end.busy else "failed", end.text)

    async def _follow(self, request: RunRequest, turn: Turn) -> tuple[int | None, RunFinished | RunRefused]:
        process = RunProcess(self._project.root, log_to=STDOUT)
        self.processes[request.job] = process
        process.begin(request)
        started = None
        last_resort = None
        try:
            async for event in process.events():
                if isinstance(event, RunStarted):
                    started = event.run
                    self._queue.note_inputs_taken(turn)
                    self._announcer.say("info", "The run started", job=request.job, run=started, memory=turn.memory)
                    if request.timeout:
                        last_resort = asyncio.get_running_loop().call_later(
                            request.timeout + SECONDS_TO_OBEY, process.kill
                        )
                elif isinstance(event, RunFinished | RunRefused):
                    end = event
            return started, end
        finally:
            del self.processes[request.job]
            if last_resort:
                last_resort.cancel()

    def _remember(self, job: str, rule: Schedule, made_until: datetime) -> None:
        known = self._store.schedules.all().get(job)
        # The schedule may have been edited while the firing waited.
        rule_text = known.rule if known else rule.model_dump_json(exclude_none=True)
        self._store.schedules.remember(job, rule_text, made_until.astimezone(UTC).isoformat())

    def _unstarted(self, job: str, rule: Schedule, day: date, branch: str | None, status: RunStatus, cause: str) -> Run:
        environment = self.environment_of(rule)
        forget_old_runs(self._store.database, environment, job, self._project.settings.keep_runs)
        return self._store.history.record_unstarted(job, environment, branch, status, cause, day)


def _may_pass(run: Run) -> bool:
    """Whether another attempt could go differently. A run that was refused has no nodes, and would be refused again."""
    if run.status not in ("failed", "interrupted") or not run.nodes:
        return False
    return all(node.may_pass for node in run.nodes.values() if node.status == "failed")
