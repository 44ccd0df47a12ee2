"""Turns a request into a plan: the nodes to run, each compiled and inspected. Nothing has run yet."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from querylane_tui.core.books.bookkeeper import Bookkeeper
from querylane_tui.core.books.journal import RunFlags
from querylane_tui.core.books.variables import choosing_overrides, refuse_other_choice
from querylane_tui.core.problems import BadRequest, unknown
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.planning.exports import Exports
from querylane_tui.core.run.planning.foreign import ForeignReader
from querylane_tui.core.run.planning.preparation import Task, prepare_all
from querylane_tui.core.run.planning.scope import scope_of
from querylane_tui.core.run.planning.staleness import ProjectStates
from querylane_tui.core.run.planning.table_guards import refuse_losing_tables
from querylane_tui.core.run.request import RunRequest
from querylane_tui.store.records import Execution


@dataclass(frozen=True, repr=False)
class RunPlan:
    job: Job
    environment: Environment
    tasks: Mapping[str, Task]
    """The nodes of the run, in run order."""
    published: Mapping[str, Execution]
    """The published executions of the nodes outside the run."""
    exports: Exports
    only_checked: Collection[str]
    """The exports that are in the run for their gates, and write nothing."""
    request: RunRequest
    rebuilt: Collection[str] = ()
    """The kept tables that start anew."""
    foreign: Mapping[str, Execution] = field(default_factory=dict)
    """The other jobs' executions that the run reads, by `job/node`."""

    @property
    def is_whole_job(self) -> bool:
        return len(self.tasks) == len(self.job.nodes) and not self.request.select

    @property
    def flags(self) -> RunFlags:
        request = self.request
        return RunFlags(
            again=request.again,
            accept=request.accept,
            reset=request.reset,
            is_scheduled=request.trigger == "schedule",
            first_attempt=request.first_attempt,
            names_its_date=request.names_its_date,
            is_backfill=request.is_a_day_of_a_backfill,
            variables=request.variables,
        )


def plan_run(request: RunRequest, exports: Exports, bookkeeper: Bookkeeper) -> RunPlan:
    """Plans a run of the bookkeeper's job. Raises BadRequest or InvalidProject."""
    job = bookkeeper.job
    environment = bookkeeper.environment
    store = bookkeeper.store
    every_state = ProjectStates(environment, store, asks_for=job.name)
    states = {}
    if request.select or request.stale_only:
        states = every_state.for_a_run(job)
    published = {name: state.published for name, state in states.items() if state.published}
    untaken = {name for name, execution in published.items() if not bookkeeper.is_taken(name, execution.result)}
    scope = scope_of(job, request, states, exports.workbooks, untaken)

    writing = set(scope.nodes) - scope.only_checked
    problems = [problem for name, problem in exports.problems if name in writing]
    foreign = ForeignReader(job, environment, every_state, store, request).results_for(scope.nodes)
    problems += foreign.problems
    watermarks = {}
    if not request.reset:
        watermarks = {name: bookkeeper.starts(name) for name in scope.nodes}
    tasks = prepare_all(job, scope.nodes, environment, watermarks, problems)
    declared = environment.project.environment(request.environment).variables
    if not request.is_one_of_many:
        used = (name for task in tasks.values() for name in task.arguments.variables)
        refuse_unused_variables(request.variables, {*declared, *used})

    outside_the_run = {name: execution for name, execution in published.items() if name not in tasks}
    plan = RunPlan(
        job,
        environment,
        tasks,
        outside_the_run,
        exports,
        scope.only_checked,
        request,
        scope.rebuilt,
        foreign.executions,
    )
    refuse_losing_tables(job, bookkeeper, scope, request)
    can_move_progress = plan.is_whole_job or any(task.node.is_export or task.node.keep for task in tasks.values())
    if can_move_progress:
        _refuse_one_off_variables(request, bookkeeper, scope.nodes)
    return plan


def overrides_of(request: RunRequest, bookkeeper: Bookkeeper, source: str) -> dict[str, str]:
    """Returns the run's `--var` values that differ from the project's, and that choose the source's rows."""
    if not request.variables:
        return {}
    usual = bookkeeper.environment.project.environment(bookkeeper.environment.name).variables
    changed = {name: value for name, value in request.variables.items() if value != str(usual.get(name))}
    if not changed:
        return {}
    return choosing_overrides(bookkeeper.job, source, changed)


def _refuse_one_off_variables(request: RunRequest, bookkeeper: Bookkeeper, scope: Iterable[str]) -> None:
    if request.debug or request.accept or request.reset:
        return
    for name in scope:
        if bookkeeper.job.nodes[name].is_incremental and not bookkeeper.reads_from_start(name):
            source_state = bookkeeper.books.source_states.get(name)
            last_overrides = source_state.overrides if source_state else {}
            refuse_other_choice(name, last_overrides, overrides_of(request, bookkeeper, name))


def refuse_unused_variables(given: Iterable[str], known: Collection[str]) -> None:
    """Refuses a `--var` that nothing uses, since a mistyped one would run the job with the usual value."""
    for name in given:
        if name not in known:
            raise BadRequest(unknown("variable", name, sorted(known)))
