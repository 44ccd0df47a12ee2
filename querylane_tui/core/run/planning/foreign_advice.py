"""What to run when another job's result can't be read. Following the advice must not load a day a second time."""

from datetime import date

from querylane_tui.core.delivery.calendar import is_loaded, loaders_by_date
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.project import Environment
from querylane_tui.store.state import Store


def advice_for_a_result(job: Job, other: Job, environment: Environment, store: Store) -> str:
    """`job` reads `other`, whose result is absent, invalid or not yet judged."""
    name = environment.name
    dated = "" if environment.run_date == date.today() else f" --date {environment.run_date}"
    logs = {each.name: store.progress(name, each.name).deliveries() for each in job.needs() if loaders_by_date(each)}
    if not any(each.has_days for each in logs.values()):
        return f"Run it with the jobs that it needs: querylane-tui run +{job.name} --env {name}{dated}"
    chain = [*other.needs(), other]
    last_days = {run.run_date for each in chain for run in store.history.whole_runs(each.name, name) if run.run_date}
    for day in sorted(last_days):
        if any(not is_loaded(each, logs[each.name], day, each.nodes) for each in chain if each.name in logs):
            return f"First load {day}: {command_that_loads(other, name, day)}"
    if other.name in logs:
        return f"It can be read after the next run of {other.name}."
    return f"First run that job: querylane-tui run {other.name} --env {name}{dated}"


def advice_for_a_day(job: Job, environment: Environment) -> str:
    """`job` needs the rows of its own day, and the jobs that it reads have those of another."""
    day = environment.run_date
    command = f"querylane-tui run +{job.name} --env {environment.name} --date {day}"
    if any(map(loaders_by_date, job.needs())):
        command = command_that_loads(job, environment.name, day)
    return f"Run it with the jobs that it needs: {command}"


def command_that_loads(job: Job, environment: str, day: date) -> str:
    """A stretch of days, even of one, leaves out the jobs that have it already."""
    return f"querylane-tui run +{job.name} --env {environment} --date {day}..{day}"
