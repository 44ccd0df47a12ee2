"""What a report says, read from the project and its history."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from querylane_tui.core.analysis.health import JobHealth, project_health
from querylane_tui.core.analysis.trends import Trend, check_key, trends
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Project
from querylane_tui.core.project.results import Results
from querylane_tui.core.project.selection import selected_jobs
from querylane_tui.core.report.charts import Picture, picture_of
from querylane_tui.core.run.planning.staleness import NodeState, ProjectStates
from querylane_tui.store.records import CheckResult, Measurement, NodeReport, Row, Run
from querylane_tui.store.state import Store

_URGENCY = ("stopped", "failed", "late", "stale", "interrupted", "cancelled", "warnings", "never")


@dataclass
class Gate:
    title: str
    level: str
    """One of passed, warning and error."""
    detail: str
    failing_rows: int
    samples: list[Row]
    trend: Trend | None
    hint: str | None = None
    columns: list[str] = field(default_factory=list)
    measurement: Measurement | None = None


@dataclass
class NodeSection:
    name: str
    state: str
    node: Node | None
    """The node as the project has it now, if it still does."""
    report: NodeReport = field(default_factory=NodeReport)
    run: int | None = None
    reason: str | None = None
    gates: list[Gate] = field(default_factory=list)
    row_trends: dict[str, Trend] = field(default_factory=dict)
    picture: Picture | None = None

    @property
    def has_trouble(self) -> bool:
        return self.state in _URGENCY and self.state != "never"

    @property
    def parents(self) -> list[str]:
        return [*self.node.parents, *self.node.foreign_parents] if self.node else []


@dataclass
class JobSection:
    name: str
    environment: str
    state: str
    nodes: list[NodeSection]
    parents: list[str]
    """The jobs that it needs."""
    health: JobHealth | None = None
    run: Run | None = None


@dataclass
class Page:
    subject: str
    jobs: list[JobSection]
    """In order of need."""
    is_of_the_project: bool = False

    @property
    def linked_jobs(self) -> list[JobSection]:
        needed = {name for job in self.jobs for name in job.parents}
        return [job for job in self.jobs if job.parents or job.name in needed]


def urgency(state: str) -> int:
    """Ranks a state, the worst first."""
    return _URGENCY.index(state) if state in _URGENCY else len(_URGENCY)


def gather(project: Project, store: Store, job: str | None, run: int | None, environment: str | None) -> Page:
    """Raises BadRequest."""
    page = _page(project, store, job, run, environment)
    results = Results(store.results, project)
    for section in (section for each in page.jobs for section in each.nodes):
        chart = section.node.chart if section.node else None
        if chart and section.run and (execution := store.history.execution(section.run, section.name)):
            section.picture = picture_of(chart, execution, results) if execution.report.outputs else None
    return page


def _page(project: Project, store: Store, job: str | None, run: int | None, environment: str | None) -> Page:
    loader = JobLoader(project.root)
    if run is not None:
        found = store.history.run(run)
        if found is None or job not in (None, found.job):
            raise BadRequest(f"There is no run {run}{f' of {job}' if job else ''} in history.")
        return Page(f"Run {run} of {found.job}", [_of_a_run(loader.load(found.job), found, store)])
    if environment:
        project.environment(environment)  # raises for a name that the project doesn't have
    jobs = selected_jobs(project, loader, [job] if job else [])
    health = project_health(project, store, jobs, environment)
    names = {each.environment for each in health.values()}
    states = {name: ProjectStates(project.environment(name), store) for name in names}
    sections = [_of_a_job(each, health[each.name], states[health[each.name].environment], store) for each in jobs]
    return Page(job or project.name, sections, is_of_the_project=len(sections) != 1 or job is None)


def _of_a_run(job: Job, run: Run, store: Store) -> JobSection:
    nodes = []
    for name, report in run.nodes.items():
        section = NodeSection(name, _outcome(report), job.nodes.get(name), report, run.id)
        _add_gates(section, trends(store.history.reports(run.environment, run.job, name, up_to=run.id)))
        nodes.append(section)
    state = run.status if run.status != "success" else "warnings" if run.warnings else "ok"
    return JobSection(run.job, run.environment, state, nodes, list(job.upstream), run=run)


def _of_a_job(job: Job, health: JobHealth, states: ProjectStates, store: Store) -> JobSection:
    nodes = []
    blocked = job.descendants(name for name, state in states.of(job).items() if state.failure)
    for name, state in states.of(job).items():
        is_blocked = name in blocked and not state.failure
        section = NodeSection(name, "blocked" if is_blocked else _standing(state), job.nodes[name])
        latest = state.failure or state.published
        if latest:
            section.report = latest.report
            section.run = latest.run
            section.reason = None if state.failure else state.reason
            _add_gates(section, trends(store.history.reports(health.environment, job.name, name)))
        nodes.append(section)
    return JobSection(job.name, health.environment, health.state, nodes, list(job.upstream), health)


def _outcome(report: NodeReport) -> str:
    if report.stopped:
        return "stopped"
    if report.status == "success":
        return "warnings" if report.warnings else "ok"
    return report.status


def _standing(state: NodeState) -> str:
    if state.failure:
        return _outcome(state.failure.report)
    if state.published is None:
        return "never"
    if state.state == "stale":
        return "stale"
    return _outcome(state.published.report)


def _add_gates(section: NodeSection, found: dict[str, Trend]) -> None:
    gates = list(_gates(section.report, found))
    section.gates = sorted(gates, key=lambda gate: ("error", "warning", "passed").index(gate.level))
    section.row_trends = {
        name: found[f"Rows in {name}"] for name in section.report.outputs if f"Rows in {name}" in found
    }


def _gates(report: NodeReport, found: dict[str, Trend]) -> Iterator[Gate]:
    for test in report.tests:
        title = f"Test {test.name}"
        detail = test.summary.removeprefix(title).strip().removeprefix("failed: ")
        yield Gate(title, test.level, detail, test.failing_rows, test.samples, found.get(title))
    keys: list[str] = []
    for check in report.checks:
        keys.append(check_key(check.title, keys))
        yield _of_a_check(check, found.get(keys[-1]))


def _of_a_check(check: CheckResult, trend: Trend | None) -> Gate:
    gate = Gate(check.title, check.level, check.detail, check.failing_rows, check.samples, trend)
    gate.hint = None if check.passed else check.hint
    gate.columns = check.columns
    gate.measurement = check.measurement
    return gate
