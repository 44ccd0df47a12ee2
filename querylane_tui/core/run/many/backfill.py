"""Runs a job for each day of a stretch, in order."""

from datetime import date

from msgspec.structs import replace

from querylane_tui.core.delivery.calendar import is_loaded, loaders_by_date
from querylane_tui.core.delivery.days import each_day
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Project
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
    job = JobLoader(project.root).load(request.job)
    idle = sum(_has_read_nothing(job, run) for run in runs[:succeeded])
    end = BackfillFinished(succeeded - idle, len(every) - len(days), days[succeeded:], idle)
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
        of_the_day = replace(request, date=day, last_date=None, backfill_until=request.last_date)
        if runs:
            # The later days build on the first, and don't start anew.
            of_the_day = replace(of_the_day, reset=False, requeue=False)
        runs.append(await run_job(project, store, of_the_day, listener, control))
        if runs[-1].status != "success":
            break
    return runs


def _has_read_nothing(job: Job, run: Run) -> bool:
    """Whether the run's only sources are incremental, and none had a new row."""
    reports = {
        name: report for name, report in run.nodes.items() if name in job.nodes and job.nodes[name].is_incremental
    }
    if not reports or any(name in run.nodes for name in loaders_by_date(job)):
        return False
    return not any(
        report.kept if job.nodes[name].keep else any(output.rows for output in report.outputs.values())
        for name, report in reports.items()
    )


def _days_to_run(project: Project, store: Store, request: RunRequest, days: list[date]) -> list[date]:
    if request.again or request.reset or request.debug:
        return days
    job = JobLoader(project.root).load(project.require_job(request.job))
    facts = store.progress(project.environment(request.environment).name, job.name).deliveries()
    selected = selected_nodes(job, request.select)
    return [day for day in days if not is_loaded(job, facts, day, selected)]
