"""The days that a schedule has missed, for a job that loads by date. Any other job makes up all of them in one run."""

from datetime import date, datetime

from querylane_tui.core.delivery.calendar import failed_days, firing_days, is_loaded, loaders_by_date, minds_failed_days
from querylane_tui.core.delivery.days import ONE_DAY
from querylane_tui.core.project.days import JUST_BEFORE, start_of
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Project
from querylane_tui.core.project.schedule import Schedule
from querylane_tui.store.state import Store


def missed_firings(
    project: Project, store: Store, job: Job, rule: Schedule, since: datetime, due: datetime
) -> list[datetime]:
    """Returns the last firing of each day between `since` and the day of `due` that is still to load."""
    first = rule.day_of(rule.next_after(since))
    last = rule.day_of(due) - ONE_DAY
    if first > last or not makes_up_each_day(job):
        return []
    facts = store.progress(rule.environment or project.settings.default_environment, job.name).deliveries()
    # The day on which the firings stopped has been loaded only in part. A later one may have been loaded by hand.
    days = (
        day
        for day in firing_days(job, first, last)
        if day == rule.day_of(since) or not is_loaded(job, facts, day, job.nodes)
    )
    return [rule.latest_by(start_of(job, day + ONE_DAY) - JUST_BEFORE) for day in days]


def days_to_try_again(store: Store, job: Job, environment: str, before: date) -> list[date]:
    """Returns the earlier days whose firing failed, for a job that loads by date."""
    if not (job.schedule and minds_failed_days(job)):
        return []
    facts = store.progress(environment, job.name).deliveries()
    return [day for day in failed_days(job, environment, store, facts) if day < before]


def makes_up_each_day(job: Job) -> bool:
    return bool(job.schedule and loaders_by_date(job))


def jobs_in_step_with(project: Project, name: str) -> set[str]:
    """Returns the jobs that need this one, and all that they need.

    They must be done with a missed day before this job goes on to the next, which replaces that day's rows.
    """
    loader = JobLoader(project.root)
    found: set[str] = set()
    for job in map(loader.load, project.job_names()):
        needs = {other.name for other in job.needs()}
        if name in needs:
            found |= {job.name, *needs}
    return found - {name}
