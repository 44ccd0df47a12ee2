"""How each job is doing, in one line. These shapes are also the `--json` output of `status`."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from msgspec import Struct

from querylane_tui.core.delivery.calendar import missing_days
from querylane_tui.core.delivery.days import latest_in_words
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.project import Project
from querylane_tui.core.project.schedule import Schedule
from querylane_tui.core.run.many.following import end_of, runs_to_follow
from querylane_tui.core.wording import counted, local_time
from querylane_tui.store.deliveries import rows_in
from querylane_tui.store.records import Publication, Run
from querylane_tui.store.state import Store

State = Literal["ok", "warnings", "failed", "stopped", "late", "stale", "never"]
RUNS_IN_THE_STRIP = 10
STRIP_SYMBOLS = {"success": "✓", "warnings": "⚠", "stopped": "■", "running": "▶", "skipped": "–"}
"""Any other status is a failure."""
_STRETCHES_NAMED = 3
_GRACE = timedelta(seconds=2)
_GRACE_IN_THE_QUEUE = timedelta(minutes=10)


class JobHealth(Struct, kw_only=True):
    state: State
    environment: str
    cause: str | None = None
    node: str | None = None
    """The node that the cause is at, if one is."""
    run: int | None = None
    """The run that shows the cause, or else the latest."""
    running: bool = False
    recent: list[str] = []
    """The status of each of the last runs, the oldest first. A success with warnings is `warnings`."""
    started_at: str | None = None
    seconds: float | None = None
    next: str | None = None
    after: list[str] = []
    failing_checks: list[str] = []
    owed_rows: int = 0
    quarantined_rows: int = 0

    @property
    def is_well(self) -> bool:
        return self.state in ("ok", "warnings")

    @property
    def remarks(self) -> list[str]:
        found = [self.cause] if self.cause else []
        if len(self.failing_checks) > 1:
            found.append(f"{len(self.failing_checks):,} checks fail")
        if self.owed_rows:
            found.append(f"{counted(self.owed_rows, 'row')} pending")
        if self.quarantined_rows:
            found.append(f"{counted(self.quarantined_rows, 'row')} quarantined")
        return found


class _Finding(NamedTuple):
    state: State
    cause: str | None = None
    node: str | None = None
    run: int | None = None


class HealthReader:
    def __init__(self, project: Project, store: Store) -> None:
        self._project = project
        self._store = store
        self._schedules = store.schedules.all()
        self._has_a_daemon = store.presence.daemon_pid() is not None
        self._now = datetime.now(UTC)
        self._known: dict[tuple[str, str], JobHealth] = {}

    def usual_environment(self, job: Job) -> str:
        """Returns the environment of the job's schedule, or else the project's default."""
        scheduled = job.schedule.environment if job.schedule and job.schedule.enabled else None
        if scheduled in self._project.overrides:
            return str(scheduled)
        return self._project.settings.default_environment

    def of(self, job: Job, environment: str) -> JobHealth:
        if (job.name, environment) not in self._known:
            self._known[job.name, environment] = self._read(job, environment)
        return self._known[job.name, environment]

    def _read(self, job: Job, environment: str) -> JobHealth:
        history = self._store.history
        recent = [run for run in history.runs(job.name, environment, 2 * RUNS_IN_THE_STRIP) if not run.debug]
        stored = history.publications(environment, job.name)
        publications = {name: stored.get(name, Publication()) for name in job.nodes}
        facts = self._store.progress(environment, job.name).deliveries()
        health = JobHealth(
            state="ok",
            environment=environment,
            running=any(run.status == "running" for run in recent),
            recent=[_outcome(run) for run in reversed(recent[:RUNS_IN_THE_STRIP])],
            failing_checks=_failing_checks(publications),
            owed_rows=sum(rows_in(facts.pending_at(name)) for name in job.nodes),
            quarantined_rows=facts.quarantined_at(),
        )
        ended = [run for run in history.whole_runs(job.name, environment, limit=2) if run.status != "running"]
        last = next(iter(ended), None) or next((run for run in recent if run.finished_at), None)
        if last:
            health.run = last.id
            health.started_at = last.started_at
            health.seconds = last.seconds
        rule = job.schedule
        if not (rule and rule.enabled and environment == self.usual_environment(job)):
            rule = None
        elif rule.after:
            health.after = list(rule.after)
        else:
            health.next = rule.next_after(self._now).isoformat()
        finding = (
            _invalidity(job)
            or _failed_node(publications)
            or self._failed_run(ended[:1], publications)
            or (rule and self._lateness(job, rule, environment, recent))
            or _never(publications, has_succeeded=bool(ended))
            or self._broken_input(job, environment)
            or self._gaps(job, environment)
            or _warnings(publications, health)
        )
        if finding:
            health.state = finding.state
            health.cause = finding.cause
            health.node = finding.node
            health.run = finding.run or health.run
        return health

    def _failed_run(self, last: list[Run], publications: Mapping[str, Publication]) -> _Finding | None:
        """A run that didn't come through counts until the nodes that it left undone have been run."""
        if not last or last[0].status == "success":
            return None
        run = self._store.history.run(last[0].id, with_successes=False) or last[0]
        undone = [name for name in run.nodes or publications if name in publications]
        undone = [name for name in undone if not _is_published_since(publications[name], run.id)]
        if not undone:
            return None
        state: State = "stopped" if run.status == "stopped" else "failed"
        if run.error:
            return _Finding(state, _first_line(run.error), run=run.id)
        if run.status in ("failed", "stopped"):
            return _Finding(state, f"{undone[0]} hasn't run since run {run.id} {run.status}", undone[0], run.id)
        return _Finding(state, f"Run {run.id} was {run.status}", run=run.id)

    def _broken_input(self, job: Job, environment: str) -> _Finding | None:
        read = {name.partition("/")[0] for node in job.nodes.values() for name in node.foreign_parents}
        for name in sorted(read & job.upstream.keys()):
            other = self.of(job.upstream[name], environment)
            if other.state in ("failed", "stopped", "stale"):
                return _Finding(
                    "stale", f"It reads {name}, which {'is' if other.state == 'stale' else 'has'} {other.state}"
                )
        return None

    def _gaps(self, job: Job, environment: str) -> _Finding | None:
        missing = missing_days(self._project, job, environment, self._store)
        if not missing:
            return None
        return _Finding("late", f"Missing days: {latest_in_words(missing, _STRETCHES_NAMED)}")

    def _lateness(self, job: Job, rule: Schedule, environment: str, recent: list[Run]) -> _Finding | None:
        if recent and recent[0].status == "skipped":
            return _Finding("late", f"A firing was skipped. {recent[0].error}", run=recent[0].id)
        since = self._counts_from(job, rule, recent)
        if not rule.after:
            due = rule.next_after(since)
        else:
            followed = runs_to_follow(self._store, job.name, rule.after, environment, since, lambda _: job)
            if not followed:
                return self._waiting_in_vain(job, rule, environment)
            due = end_of(followed[-1])
        grace = _GRACE_IN_THE_QUEUE if self._has_a_daemon else _GRACE
        if due.timestamp() + grace.total_seconds() >= self._now.timestamp():
            return None
        why = "it hasn't had its turn" if self._has_a_daemon else "the daemon isn't running"
        return _Finding("late", f"It was due at {local_time(due.isoformat(), '%b %d %H:%M')}, and {why}")

    def _waiting_in_vain(self, job: Job, rule: Schedule, environment: str) -> _Finding | None:
        history = self._store.history
        own = max((run.id for run in history.whole_runs(job.name, environment)), default=0)
        for leader in rule.after or ():
            for run in history.whole_runs(leader, environment):
                if run.status not in ("success", "running") and run.id > own:
                    return _Finding("late", f"It waits for {leader}, whose run {run.id} didn't succeed", run=run.id)
        return None

    def _counts_from(self, job: Job, rule: Schedule, recent: list[Run]) -> datetime:
        """Returns the moment after which no firing has been made. Where no daemon has seen the schedule, that is its last edit."""
        known = self._schedules.get(job.name)
        if known and Schedule.model_validate_json(known.rule).timing == rule.timing:
            return datetime.fromisoformat(known.since)
        try:
            edited = datetime.fromtimestamp((self._project.root / job.file.name).stat().st_mtime, UTC)
        except OSError:
            return self._now
        return max([edited, *(end_of(run) for run in recent if run.trigger == "schedule")])


def _outcome(run: Run) -> str:
    if run.status == "success" and run.warnings:
        return "warnings"
    return run.status


def _is_published_since(publication: Publication, run: int) -> bool:
    return publication.published is not None and publication.published.run >= run


def _first_line(text: str) -> str:
    return text.partition("\n")[0]


def _failing_checks(publications: Mapping[str, Publication]) -> list[str]:
    found: list[str] = []
    for name, publication in publications.items():
        latest = publication.failure or publication.published
        if latest:
            found += (f"{name}: {summary}" for summary in latest.report.failed_gates)
    return found


def _invalidity(job: Job) -> _Finding | None:
    for problem in job.problems:
        return _Finding("failed", str(problem))
    for node in job.nodes.values():
        for problem in node.problems:
            return _Finding("failed", str(problem), node.name)
    return None


def _failed_node(publications: Mapping[str, Publication]) -> _Finding | None:
    failures = [(name, each.failure) for name, each in publications.items() if each.failure]
    if not failures:
        return None
    name, failure = max(failures, key=lambda each: (each[1].run, each[1].report.stopped))
    state: State = "stopped" if failure.report.stopped else "failed"
    return _Finding(state, f"{name}: {_first_line(failure.report.error or '')}", name, failure.run)


def _never(publications: Mapping[str, Publication], *, has_succeeded: bool) -> _Finding | None:
    unpublished = [name for name, each in publications.items() if each.published is None]
    if has_succeeded or (publications and not unpublished):
        return None
    if len(unpublished) == len(publications):
        return _Finding("never")
    return _Finding("never", f"Only a part has run, and not {unpublished[0]}", unpublished[0])


def _warnings(publications: Mapping[str, Publication], health: JobHealth) -> _Finding | None:
    for name, publication in publications.items():
        published = publication.published
        if published and published.report.warnings:
            cause = next(iter(published.report.failed_gates), counted(published.report.warnings, "warning"))
            return _Finding("warnings", f"{name}: {cause}", name, published.run)
    if health.owed_rows or health.quarantined_rows:
        return _Finding("warnings")
    return None


def project_health(project: Project, store: Store, jobs: list[Job], environment: str | None) -> dict[str, JobHealth]:
    """Without an environment, each job is judged in that of its schedule. The texts hold no secret."""
    reader = HealthReader(project, store)
    found = {job.name: reader.of(job, environment or reader.usual_environment(job)) for job in jobs}
    redactors = {name: project.environment(name).redactor for name in {each.environment for each in found.values()}}
    for health in found.values():
        health.cause = health.cause and redactors[health.environment](health.cause)
    return found
