"""Runs a job for each day of a stretch, in order."""

from datetime import date

from msgspec.structs import replace

from querylane_tui.core.books.days import each_day
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Project
from querylane_tui.core.run.calendar import is_loaded
from querylane_tui.core.run.control import Control
from querylane_tui.core.run.events import BackfillFinished, DayStarted, Listener
from querylane_tui.core.run.planning.scope import selected_nodes
from querylane_tui.core.run.request import RunRequest
from querylane_tui.core.run.runner import run_job
from querylane_tui.store.records import Run
from querylane_tui.store.state import Store


async def backfill(
    project: Project, store: Store, request: RunRequest, listener: Listener, control: Control
) -> tuple[list[Run], BackfillFinished]:
    """Runs the days that haven't succeeded, and stops at the first that doesn't. Raises what `run_job` raises."""
    assert request.date and request.last_date
    if request.stale_only:
        raise BadRequest("A backfill runs each day whole, so it doesn't take --stale.")
    every = list(each_day(request.date, request.last_date))
    days = _days_to_run(project, store, request, every)
    with store.presence.as_a_sequence():
        runs = await _run_days(project, store, request, days, listener, control)
    succeeded = sum(run.status == "success" for run in runs)
    end = BackfillFinished(succeeded, len(every) - len(days), days[succeeded:])
    listener(end)
    return runs, end


async def _run_days(
    project: Project, store: Store, request: RunRequest, days: list[date], listener: Listener, control: Control
) -> list[Run]:
    runs: list[Run] = []
    for number, day in enumerate(days, 1):
        if control.cancelled.is_set():
            break
        listener(DayStarted(day, number, len(days)))
        of_the_day = replace(request, date=day, last_date=None, is_a_day_of_a_backfill=True)
        if runs:
            # The later days build on the first, and don't start anew.
            of_the_day = replace(of_the_day, reset=False, requeue=False)
        runs.append(await run_job(project, store, of_the_day, listener, control))
        if runs[-1].status != "success":
            break
    return runs


def _days_to_run(project: Project, store: Store, request: RunRequest, days: list[date]) -> list[date]:
    if request.again or request.reset or request.debug:
        return days
    job = JobLoader(project.root).load(project.require_job(request.job))
    books = store.progress(project.environment(request.environment).name, job.name).books()
    selected = selected_nodes(job, request.select)
    return [day for day in days if not is_loaded(job, books, day, selected)]
