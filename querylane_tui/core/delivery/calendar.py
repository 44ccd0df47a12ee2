"""Which run dates a job has loaded, and which are missing."""

from collections.abc import Collection, Iterator
from datetime import UTC, date, datetime

from querylane_tui.core.delivery.days import ONE_DAY, each_day, has_day, was_over_by, with_days
from querylane_tui.core.project.days import just_before
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.placeholders import names_in
from querylane_tui.core.project.project import Project
from querylane_tui.store.deliveries import Days, Deliveries
from querylane_tui.store.state import Store

_RUNS_LOOKED_AT = 100


def loaders_by_date(job: Job) -> list[str]:
    """Returns the kept tables and exports that gather each run date's own rows."""
    if not any(node.uses_run_date for node in job.nodes.values()):
        return []
    return [name for name, node in job.nodes.items() if _gathers_days(node) and job.loads_by_date(name)]


def _gathers_days(node: Node) -> bool:
    """A request has gone once it is sent, and a file without the date in its name holds only the last day."""
    if not node.is_export:
        return node.keep is not None
    for name, param in node.script.params.items():
        given = node.settings.params.get(name, param.default)
        replaces_all = isinstance(given, dict) and given.get("mode") == "replace" and not given.get("by")
        is_dated = "run_date" in names_in(given)
        if param.type in ("table", "connection") and (is_dated or not replaces_all):
            return True
        if param.type == "destination" and is_dated:
            return True
    return False


def minds_failed_days(job: Job) -> bool:
    """A request isn't owed for a day on which the job didn't run, but it is for one on which it failed."""
    return bool(loaders_by_date(job)) or _sends_days(job)


def _sends_days(job: Job) -> bool:
    senders = (
        name
        for name, node in job.nodes.items()
        if node.is_export
        and (node.script.program or any(each.type == "request" for each in node.script.params.values()))
    )
    return any(map(job.loads_by_date, senders))


def is_loaded(job: Job, facts: Deliveries, day: date, selected: Collection[str]) -> bool:
    """Whether a backfill of these nodes leaves the day out."""
    names = [name for name in loaders_by_date(job) if name in selected]
    if not names and len(selected) == len(job.nodes):
        return has_day(facts.whole_job.days, day)
    if not names:
        names = [name for name in selected if job.nodes[name].is_export or job.nodes[name].keep]
    is_unfinished = day in facts.whole_job.unfinished
    return bool(names) and not is_unfinished and not any(_lacks(job, facts, name, day) for name in names)


def is_still_to_load(job: Job, facts: Deliveries, day: date) -> bool:
    """Whether the job's schedule is meant to load this day, and it hasn't been loaded."""
    if not (job.timetable and loaders_by_date(job) and any(firing_days(job, day, day))):
        return False
    return not is_loaded(job, facts, day, job.nodes)


def missing_days(project: Project, job: Job, environment: str, store: Store) -> Days:
    """Returns the days that some table lacks since its first, and those whose run didn't succeed."""
    if not minds_failed_days(job):
        return []
    facts = store.progress(environment, job.name).deliveries()
    missing = set(failed_days(job, environment, store, facts))
    if _sends_days(job) and facts.whole_job.days:
        missing.update(day for day in facts.whole_job.unfinished if day < facts.whole_job.days[-1][1])
    loaded = {name: facts.days_of(name) for name in loaders_by_date(job) if facts.days_of(name)}
    if loaded:
        last = max(days[-1][1] for days in [*loaded.values(), facts.whole_job.days] if days)
        first = min(days[0][0] for days in loaded.values())
        for day in _expected_days(project, job, environment, store, first, last):
            if any(days[0][0] < day and _lacks(job, facts, name, day) for name, days in loaded.items()):
                missing.add(day)
    return with_days([], (day for day in missing if not has_day(facts.whole_job.given_up, day)))


def failed_days(job: Job, environment: str, store: Store, facts: Deliveries) -> list[date]:
    """Returns the days that a scheduled run has failed to load, and that are neither loaded nor given up since."""
    days = store.history.days_of_failed_firings(job.name, environment)
    wanted = (day for day in days if not has_day(facts.whole_job.given_up, day))
    return [day for day in wanted if not is_loaded(job, facts, day, job.nodes)]


def _expected_days(
    project: Project, job: Job, environment: str, store: Store, first: date, last: date
) -> Iterator[date]:
    if not (job.schedule and job.timetable):
        return each_day(first, last)
    if job.schedule.enabled and environment == (job.schedule.environment or project.settings.default_environment):
        today = job.schedule.day_of(datetime.now(UTC))
        last = max(last, today if _has_fired_for(job, environment, store, today) else today - ONE_DAY)
    return firing_days(job, first, last)


def _has_fired_for(job: Job, environment: str, store: Store, day: date) -> bool:
    runs = store.history.whole_runs(job.name, environment, _RUNS_LOOKED_AT)
    return any(run.trigger == "schedule" and run.run_date == day and run.status != "running" for run in runs)


def _lacks(job: Job, facts: Deliveries, name: str, day: date) -> bool:
    """A table in the mode `history` can't take a day that it has gone past, so it doesn't lack one."""
    if has_day(facts.days_of(name), day):
        return False
    return not any(was_over_by(job, day, each.calendar.valid_from) for each in facts.of_node(name))


def firing_days(job: Job, first: date, last: date) -> Iterator[date]:
    """Yields the days of this stretch on which the job's schedule fires."""
    rule = job.timetable
    assert rule
    day = first
    while day <= last:
        day = max(day, rule.day_of(rule.next_after(just_before(rule, day))))
        if day <= last:
            yield day
        day += ONE_DAY
