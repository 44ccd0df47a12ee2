"""Turns a request into a plan: the nodes to run, each compiled and inspected. Nothing has run yet."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.model import RunFlags
from querylane_tui.core.delivery.variables import choosing_overrides, refuse_other_choice
from querylane_tui.core.problems import BadRequest, unknown
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.planning.exports import Exports
from querylane_tui.core.run.planning.foreign import ForeignReader
from querylane_tui.core.run.planning.preparation import Task, prepare_all
from querylane_tui.core.run.planning.scope import scope_of, selected_nodes
from querylane_tui.core.run.planning.staleness import NodeState, ProjectStates, has_its_inputs_rows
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
    selected: Collection[str]
    """The nodes that the user has asked for."""
    restarted: Collection[str] = ()
    """The incremental nodes that read from their start."""
    foreign: Mapping[str, Execution] = field(default_factory=dict)
    """The other jobs' executions that the run reads, by `job/node`."""
    last_appends: Mapping[str, Execution] = field(default_factory=dict)
    """With `--stale`, the published executions of the appends and requests that only a change above has made stale."""

    def has_appended(self, name: str, results: Mapping[str, Execution]) -> bool:
        """Whether such a node's inputs have turned out to have the rows that it last wrote."""
        last = self.last_appends.get(name)
        read = {**self.foreign, **results}
        node = self.job.nodes[name]
        return last is not None and set(node.read_nodes) <= read.keys() and has_its_inputs_rows(node, last, read)

    @property
    def is_whole_job(self) -> bool:
        return len(self.tasks) == len(self.job.nodes) and not self.request.select


def flags_of(request: RunRequest, job: Job) -> RunFlags:
    """`--again` and `--reset` are for the selected nodes, and not for those that join them. Raises BadRequest."""
    selected = frozenset(selected_nodes(job, request.select))
    return RunFlags(
        again=selected if request.again else frozenset(),
        reset=selected if request.reset else frozenset(),
        accept=request.accept,
        is_debug=request.debug,
        is_fresh=request.fresh,
        is_partial=bool(request.select or request.stale_only),
        is_scheduled=request.trigger == "schedule",
        is_a_retry=request.first_attempt is not None,
        names_its_date=request.names_its_date,
        backfill_until=request.backfill_until,
        variables=request.variables,
    )


def plan_run(request: RunRequest, exports: Exports, log: DeliveryLog) -> RunPlan:
    """Plans a run of the log's job. Raises BadRequest or InvalidProject."""
    job = log.job
    environment = log.environment
    store = log.store
    every_state = ProjectStates(environment, store, asks_for=job.name)
    states = {}
    if request.select or request.stale_only:
        states = every_state.for_a_run(job)
    published = {name: state.published for name, state in states.items() if state.published}
    untaken = {name for name, execution in published.items() if not log.is_taken(name, execution.result)}
    scope = scope_of(job, request, states, exports.workbooks, untaken)

    writing = set(scope.nodes) - scope.only_checked
    problems = [problem for name, problem in exports.problems if name in writing]
    foreign = ForeignReader(job, environment, every_state, log, request).results_for(scope.nodes)
    problems += foreign.problems
    restarted = _restarted(log, writing)
    watermarks = {name: log.starts(name) for name in scope.nodes if name not in restarted}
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
        selected_nodes(job, request.select),
        restarted,
        foreign.executions,
        _last_appends(log, states) if request.stale_only and not (request.again or request.reset) else {},
    )
    refuse_losing_tables(log, scope.nodes)
    can_move_progress = plan.is_whole_job or any(task.node.is_export or task.node.keep for task in tasks.values())
    if can_move_progress:
        _refuse_one_off_variables(request, log, (name for name in scope.nodes if name not in restarted))
    return plan


def _last_appends(log: DeliveryLog, states: Mapping[str, NodeState]) -> dict[str, Execution]:
    """Batches and days have their own rule, and so has an export that is written together with others."""
    found = {}
    for writer in log.writers:
        state = states[writer.node]
        node = log.job.nodes[writer.node]
        is_alone = not (node.is_export and (node.after or log.job.children[node.name]))
        is_plain = is_alone and not (
            writer.can_be_repeated or writer.sources or writer.loads_by_date or writer.is_dated
        )
        if is_plain and state.is_only_below_a_change and state.published and not node.is_source:
            found[writer.node] = state.published
    return found


def _restarted(log: DeliveryLog, writing: Collection[str]) -> set[str]:
    """A source starts anew only if that gives no destination rows which the user hasn't asked it to have again."""
    restarted = set()
    for name, node in log.job.nodes.items() if log.flags.reset else ():
        takers = {writer.node for writer in log.writers if name in writer.sources}
        is_asked_for = takers <= log.flags.reset if takers & set(writing) else name in log.flags.reset
        if node.is_incremental and name in writing and is_asked_for:
            restarted.add(name)
    return restarted


def overrides_of(request: RunRequest, log: DeliveryLog, source: str) -> dict[str, str]:
    """Returns the run's `--var` values that differ from the project's, and that choose the source's rows."""
    if not request.variables:
        return {}
    usual = log.environment.project.environment(log.environment.name).variables
    changed = {name: value for name, value in request.variables.items() if value != str(usual.get(name))}
    if not changed:
        return {}
    return choosing_overrides(log.job, source, changed)


def _refuse_one_off_variables(request: RunRequest, log: DeliveryLog, scope: Iterable[str]) -> None:
    if request.debug or request.accept:
        return
    for name in scope:
        if log.job.nodes[name].is_incremental and not log.reads_from_start(name):
            before = choosing_overrides(log.job, name, log.source(name).overrides)
            refuse_other_choice(name, before, overrides_of(request, log, name))


def refuse_unused_variables(given: Iterable[str], known: Collection[str]) -> None:
    """Refuses a `--var` that nothing uses, since a mistyped one would run the job with the usual value."""
    for name in given:
        if name not in known:
            raise BadRequest(unknown("variable", name, sorted(known)))
