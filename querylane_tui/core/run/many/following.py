"""When a schedule with `after` is due."""

from collections.abc import Callable, Sequence
from datetime import date, datetime

from querylane_tui.core.delivery.calendar import is_loaded, is_still_to_load, loaders_by_date
from querylane_tui.core.delivery.days import ONE_DAY
from querylane_tui.core.project.days import just_before
from querylane_tui.core.project.job import Job
from querylane_tui.store.records import Run
from querylane_tui.store.state import Store

_MOST_RUNS_FOLLOWED = 1000


def runs_to_follow(
    store: Store, name: str, leaders: Sequence[str], environment: str, since: datetime, load: Callable[[str], Job]
) -> list[Run]:
    """Returns the leaders' successful runs since then that the job is due for, the oldest first.

    It is due once the last run of each leader is one of them. A job that loads by date is due for a day
    only once every leader has that day, however long ago some of them loaded it.
    """
    history = store.history
    own_runs = history.whole_runs(name, environment)
    for own in own_runs:
        # A run by hand has done what the firing would.
        if own.trigger == "manual":
            since = max(since, datetime.fromisoformat(own.started_at))

    latest = [run for leader in leaders for run in history.whole_runs(leader, environment) if run.status == "success"]
    earlier = [run for run in latest if end_of(run) <= since]
    if len(latest) < len(leaders) or len(earlier) == len(leaders):
        return []
    every_run = (run for leader in leaders for run in history.whole_runs(leader, environment, _MOST_RUNS_FOLLOWED))
    runs = [run for run in every_run if run.status == "success" and end_of(run) > since]
    runs.sort(key=end_of)
    if earlier:  # history rules out most, which spares the daemon reading the job every second
        done = {own.run_date for own in own_runs if own.status == "success"}
        runs = [run for run in runs if run.run_date not in done and _have_reached(earlier, run.run_date)]
    if not runs:
        return []
    job = load(name)
    if not loaders_by_date(job):
        return [] if earlier else runs

    facts = store.progress(environment, name).deliveries()
    upstream = [job.upstream[leader] for leader in leaders if leader in job.upstream]
    facts_of = {leader.name: store.progress(environment, leader.name).deliveries() for leader in upstream}

    def is_due(day: date) -> bool:
        if earlier and is_loaded(job, facts, day, job.nodes):
            return False
        return not any(is_still_to_load(leader, facts_of[leader.name], day) for leader in upstream)

    return [run for run in runs if run.run_date is None or is_due(run.run_date)]


def _have_reached(runs: Sequence[Run], day: date | None) -> bool:
    return day is not None and all(run.run_date is not None and run.run_date >= day for run in runs)


def place_in_the_day(job: Job, day: date, due: datetime) -> datetime:
    """Returns a time that puts a follower's run for this day ahead of its leaders' firings of later days."""
    if not job.timetable or day == date.max:
        return due
    return min(due, just_before(job.timetable, day + ONE_DAY))


def end_of(run: Run) -> datetime:
    return datetime.fromisoformat(run.finished_at or run.started_at)
