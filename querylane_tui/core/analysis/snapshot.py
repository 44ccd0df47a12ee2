"""The whole project at one moment: files, models and the state of every result."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.problems import InvalidProject, Problem
from querylane_tui.core.project.arguments import resolve_arguments
from querylane_tui.core.project.job import Job, Node, Source
from querylane_tui.core.project.layout import MACROS, PROJECT_FILE, macro_files, sql_files
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Environment, Project, load_project
from querylane_tui.core.queries.catalog import Catalog
from querylane_tui.core.run.planning.exports import plan_exports
from querylane_tui.core.run.planning.staleness import NodeState, ProjectStates
from querylane_tui.store.records import Column, Run
from querylane_tui.store.state import Store


@dataclass(repr=False)
class JobView:
    job: Job
    states: dict[str, NodeState]
    last_run: Run | None
    problems: dict[str, list[Problem]]
    """The problems of each node."""
    foreign: dict[str, NodeState] = field(default_factory=dict)
    """The states of the other jobs' nodes that it reads, by `job/node`."""

    @cached_property
    def readable_states(self) -> dict[str, NodeState]:
        return self.states | self.foreign

    @cached_property
    def seconds_by_node(self) -> dict[str, float]:
        """The time that each node last took, the slowest first. For a reused result, that of computing its outputs."""
        seconds = {}
        for name, state in self.states.items():
            if latest := state.failure or state.published:
                report = latest.report
                seconds[name] = (
                    sum(each.seconds for each in report.outputs.values()) if report.reused else report.seconds
                )
        return dict(sorted(seconds.items(), key=lambda each: -each[1]))

    @property
    def unmended_failure(self) -> tuple[str, int] | None:
        """A node that is still failed although the job's last run succeeded, and the run in which it failed."""
        if self.last_run is None or self.last_run.status != "success":
            return None
        return next(((name, state.failure.run) for name, state in self.states.items() if state.failure), None)


@dataclass(repr=False)
class Snapshot:
    """The project at one moment.

    Taking one never fails for a mistake in the files, because the app must open for the user to fix it.
    """

    project: Project
    environment: Environment
    problems: list[Problem] = field(default_factory=list)
    """The problems of `querylane.toml`."""
    jobs: dict[str, JobView] = field(default_factory=dict)
    templates: list[str] = field(default_factory=list)
    macro_files: list[str] = field(default_factory=list)
    branch: str | None = None
    daemon: int | None = None
    """The daemon's process id, if it is running."""
    unread: int = 0
    taken_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    sources: list[SourceFiles] = field(default_factory=list)

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog({name: (view.job, view.states) for name, view in self.jobs.items()})

    @cached_property
    def states_by_path(self) -> dict[str, NodeState]:
        """The state of every node, by `job/node`."""
        return {f"{job}/{name}": state for job, view in self.jobs.items() for name, state in view.states.items()}

    def readable_from(self, job: Job) -> dict[str, Source]:
        """Returns the outputs of the other jobs that this one could read, by what an input or a `to` calls them."""
        found = {}
        for other in (view.job for view in self.jobs.values()):
            is_below = other.name == job.name or any(each.name == job.name for each in other.needs())
            if is_below or other.engine != job.engine:
                continue
            for node in other.nodes.values():
                for reference, source in node.readable.items():
                    found[f"{other.name}/{reference}"] = Source(f"{other.name}/{node.name}", source.output)
        return found

    def readers_of(self, job: str, node: str | None) -> list[str]:
        """Returns the nodes of other jobs, as `job/node`, that read this node or, without one, any of this job."""
        return [
            f"{name}/{reader.name}"
            for name, view in self.jobs.items()
            for reader in view.job.nodes.values()
            if any(
                each == f"{job}/{node}" or (not node and each.startswith(f"{job}/")) for each in reader.foreign_parents
            )
        ]

    def linked_to(self, file: str) -> list[tuple[str, str]]:
        """Returns the (job, node) pairs whose code is in this file."""
        return [
            (name, node.name)
            for name, view in self.jobs.items()
            for node in view.job.nodes.values()
            if node.script.file == file
        ]


def take_snapshot(root: Path, environment: str | None, store: Store) -> Snapshot:
    try:
        project = load_project(root)
        snapshot = Snapshot(project, project.environment(environment if environment in project.overrides else None))
    except InvalidProject as invalid:
        project = Project(root)
        snapshot = Snapshot(project, project.environment(), invalid.problems)
    snapshot.templates = list(sql_files(root / "templates"))
    snapshot.macro_files = macro_files(root)
    snapshot.branch = project.branch()
    snapshot.daemon = store.presence.daemon_pid()
    snapshot.unread = store.schedules.unread()
    loader = JobLoader(root)
    states = ProjectStates(snapshot.environment, store)
    for name in project.job_names():
        job = loader.load(name)
        problems = {}
        for node in job.nodes.values():
            problems[node.name] = list(node.problems)
            if not (node.problems or job.problems or snapshot.problems):
                arguments = resolve_arguments(node, snapshot.environment)
                problems[node.name] += arguments.problems + arguments.missing_secrets
                snapshot.sources += [each for each in arguments.resources.values() if isinstance(each, SourceFiles)]
        for export, problem in plan_exports(job, snapshot.environment).problems:
            problems[export].append(problem)
        recent = store.history.runs(name, snapshot.environment.name, limit=50)
        last_run = next((run for run in recent if run.status != "skipped"), None)
        if last_run:
            last_run = store.history.run(last_run.id, with_successes=False)
        snapshot.jobs[name] = JobView(job, states.of(job), last_run, problems, states.read_by(job))
    return snapshot


def input_columns(view: JobView, node: Node, *, only_valid: bool = False) -> dict[str, list[Column]]:
    found = {}
    for name, (parent, output) in node.all_inputs.items():
        state = view.readable_states.get(parent)
        execution = state and (state.published or state.failure)
        if state and execution and output in execution.report.outputs and (state.state == "valid" or not only_valid):
            found[name] = execution.report.outputs[output].columns
    return found


def last_tables(
    states: Mapping[str, NodeState], sources: Mapping[str, Source]
) -> dict[str, tuple[StoredTable, list[str]]]:
    """Returns the stored rows and the columns of each source, from the last attempt that got that far."""
    found = {}
    for name, (node, output) in sources.items():
        for execution in (states[node].published, states[node].failure):
            if execution and execution.result and output in execution.report.outputs:
                columns = [each.name for each in execution.report.outputs[output].columns]
                found[name] = StoredTable.of(execution, output), columns
    return found


def signature(root: Path, store: Store, sources: list[SourceFiles]) -> tuple[object, ...]:
    """Returns a value that is cheap to take, and that differs whenever a new snapshot might."""
    store.history.mark_interrupted()
    files: list[str | Path] = [
        root / PROJECT_FILE,
        root / ".git/HEAD",
        *_files_in(root / "templates"),
        *_files_in(root / MACROS),
        *_files_in(root / "jobs"),
    ]
    data = [(name, status) for source in sources for name, status in source.watch().items()]
    return store.database.version(), store.presence.daemon_pid(), [*map(_mark, files)], hash(tuple(data))


def _files_in(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        yield from (os.path.join(parent, name) for name in (*folders, *files) if not name.startswith("."))


def _mark(path: str | Path) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return str(path), status.st_mtime_ns, status.st_size
