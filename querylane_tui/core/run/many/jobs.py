"""Runs several jobs in order of need, side by side where they can be."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from msgspec.structs import replace

from querylane_tui.core.delivery.calendar import is_loaded
from querylane_tui.core.delivery.days import each_day
from querylane_tui.core.local.spares import prepare_in_background
from querylane_tui.core.problems import BadRequest, InvalidProject
from querylane_tui.core.project.arguments import resolve_arguments
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Project
from querylane_tui.core.run.control import Control
from querylane_tui.core.run.events import Listener
from querylane_tui.core.run.many.queue import Limits, RunQueue
from querylane_tui.core.run.planning.plan import refuse_unused_variables
from querylane_tui.core.run.request import RunRequest
from querylane_tui.core.run.runner import run_job
from querylane_tui.store.errors import AlreadyRunning, StoreError
from querylane_tui.store.records import Run
from querylane_tui.store.state import Store


@dataclass(frozen=True)
class JobOutcome:
    """What came of one job. With neither a run, a refusal nor a blocker, it was cancelled before its turn."""

    job: str
    run: Run | None = None
    refusal: Exception | None = None
    blocked_by: str | None = None

    @property
    def has_succeeded(self) -> bool:
        return self.run is not None and self.run.status == "success"


class JobSequence:
    """Gives every job the same request, apart from its name."""

    def __init__(
        self,
        project: Project,
        store: Store,
        loader: JobLoader,
        listener_for: Callable[[str], Listener],
        control: Control,
    ) -> None:
        self._project = project
        self._store = store
        self._loader = loader
        self._listener_for = listener_for
        self._control = control
        self._queue = RunQueue(Limits.of(project.settings))

    async def run(self, jobs: Sequence[Job], request: RunRequest) -> list[JobOutcome]:
        """`jobs` are in order of need. A backfill takes them all through one day before the next. Raises BadRequest."""
        self._refuse_unused_variables(jobs, request)
        request = replace(request, is_one_of_many=True)
        with self._store.presence.as_a_sequence():
            if request.date is None or request.last_date is None:
                return await self._run_once(jobs, {job.name: replace(request, job=job.name) for job in jobs})
            if request.stale_only:
                raise BadRequest("A backfill runs each day whole, so it doesn't take --stale.")
            outcomes: list[JobOutcome] = []
            for day in each_day(request.date, request.last_date):
                outcomes += await self._run_once(
                    jobs, self._requests_of_a_day(jobs, request, day, is_first=not outcomes)
                )
                if not all(outcome.has_succeeded for outcome in outcomes):
                    break
            return outcomes

    def _requests_of_a_day(
        self, jobs: Sequence[Job], request: RunRequest, day: date, *, is_first: bool
    ) -> dict[str, RunRequest]:
        """A job that has loaded the day is left out, apart from the nodes whose rows of that day another must read."""
        environment = self._project.environment(request.environment).name
        of_the_day = replace(request, date=day, last_date=None, backfill_until=request.last_date)
        if not is_first:
            of_the_day = replace(of_the_day, reset=False, requeue=False)
        requests: dict[str, RunRequest] = {}
        wanted: dict[str, set[str]] = {}
        for job in reversed(jobs):
            facts = self._store.progress(environment, job.name).deliveries()
            if request.again or request.reset or request.debug or not is_loaded(job, facts, day, job.nodes):
                requests[job.name] = replace(of_the_day, job=job.name)
            elif job.name in wanted:
                requests[job.name] = replace(of_the_day, job=job.name, select=tuple(sorted(wanted[job.name])))
            else:
                continue
            for node in job.nodes.values():
                for other, source in (each.split() for each in node.foreign_inputs.values() if node.reads_a_day):
                    if job.upstream[other].is_of_one_day(source):
                        wanted.setdefault(other, set()).add(source.node)
        return requests

    async def _run_once(self, jobs: Sequence[Job], requests: Mapping[str, RunRequest]) -> list[JobOutcome]:
        tasks: dict[str, asyncio.Task[JobOutcome]] = {}
        for job in jobs:
            if job.name in requests:
                awaited = [tasks[other.name] for other in job.needs() if other.name in tasks]
                tasks[job.name] = asyncio.create_task(self._run_after(awaited, requests[job.name]))
        return await asyncio.gather(*tasks.values())

    async def _run_after(self, awaited: Iterable[asyncio.Task[JobOutcome]], request: RunRequest) -> JobOutcome:
        name = request.job
        for task in awaited:
            outcome = await task
            if not outcome.has_succeeded and not self._control.cancelled.is_set():
                return JobOutcome(name, blocked_by=outcome.job)
        with self._queue.place(name, needs=()) as turn:
            await self._queue.take(turn)
            if self._control.cancelled.is_set():
                return JobOutcome(name)
            request = replace(request, memory_limit=turn.memory)
            prepare_in_background()  # for the next job, whose start would otherwise hold up the running ones
            try:
                run = await run_job(
                    self._project, self._store, request, self._listener_for(name), self._control, self._loader
                )
            except (BadRequest, InvalidProject, AlreadyRunning, StoreError, OSError) as error:
                return JobOutcome(name, refusal=error)
        return JobOutcome(name, run)

    def _refuse_unused_variables(self, jobs: Sequence[Job], request: RunRequest) -> None:
        if not request.variables:
            return
        known = set(self._project.environment(request.environment).variables)
        environment = self._project.environment(request.environment, request.variables, request.date)
        for node in (node for job in jobs for node in job.nodes.values() if not node.problems):
            known.update(resolve_arguments(node, environment).variables)
        refuse_unused_variables(request.variables, known)
