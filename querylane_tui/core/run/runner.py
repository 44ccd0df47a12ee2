"""Runs a job. The app, the command line and the daemon all come through `run_job`."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import closing

from querylane_tui.core.books.keeper import Keeper
from querylane_tui.core.books.variables import refuse_other_choice
from querylane_tui.core.engines.choice import Results
from querylane_tui.core.problems import BadRequest, InvalidProject, NodeError, unknown
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Project
from querylane_tui.core.run.batching import overrides_of
from querylane_tui.core.run.context import RunContext, RunPlan
from querylane_tui.core.run.control import Control
from querylane_tui.core.run.events import Listener, RunStarted
from querylane_tui.core.run.exports import plan_exports
from querylane_tui.core.run.graph import GraphRun
from querylane_tui.core.run.plan import RunRequest, scope_of
from querylane_tui.core.run.preparation import Task, prepare_all, redacted
from querylane_tui.core.run.recorder import Recorder
from querylane_tui.core.run.staleness import node_states
from querylane_tui.core.wording import duration
from querylane_tui.store.records import Run
from querylane_tui.store.state import Store


async def run_job(
    project: Project,
    store: Store,
    request: RunRequest,
    listener: Listener = lambda event: None,
    control: Control | None = None,
) -> Run:
    """Raises BadRequest, InvalidProject or AlreadyRunning if nothing ran, and StoreError."""
    environment = project.environment(request.environment, request.variables, request.date)
    job = JobLoader(project.root).load(project.require_job(request.job))
    if job.problems:
        raise InvalidProject(*redacted(job.all_problems, environment))
    if not job.nodes:
        raise BadRequest(f"Job {job.name} has no nodes. Add a .sql file to jobs/{job.name}.")
    control = control or Control()
    with store.claim(environment.name, job.name) as scratch:
        store.history.mark_interrupted()
        exports = plan_exports(job, environment)
        keeper = Keeper(job, environment, exports.workbooks, store)
        states = node_states(job, environment, store, for_its_date=True) if request.select or request.stale_only else {}
        untaken = {
            name
            for name, state in states.items()
            if state.published and not keeper.is_taken(name, state.published.result)
        }
        planned = scope_of(job, request, states, exports.workbooks, untaken)
        scope = planned.nodes
        problems = [problem for name, problem in exports.problems if name in scope and name not in planned.only_checked]
        starts = {} if request.reset else {name: keeper.starts(name) for name in scope}
        tasks = prepare_all(job, scope, environment, starts, problems)
        _refuse_unused(request.variables, project.environment(request.environment).variables, tasks.values())
        is_whole = len(scope) == len(job.nodes) and not request.select
        if is_whole or any(job.nodes[name].is_export for name in scope):
            _refuse_one_off_variables(request, keeper, scope)
        published = {name: state.published for name, state in states.items() if state.published and name not in tasks}
        plan = RunPlan(job, environment, tasks, published, exports, planned.only_checked, request)
        branch = project.branch()
        with store.history.running(
            job.name, environment.name, scope, branch=branch, trigger=request.trigger, debug=request.debug
        ) as run:
            recorder = Recorder(store, environment, job.name, run, branch, listener)
            results = Results(store.results, project)
            listener(RunStarted(run, scope))
            deadline = (
                asyncio.get_running_loop().call_later(request.timeout, control.expire) if request.timeout else None
            )
            try:
                own = store.results_of(environment.name, job.name)
                with closing(results.engine(environment.engine(job.engine), scratch, own)) as engine:
                    graph = GraphRun(RunContext(plan, engine, store, recorder, keeper), control)
                    status = await graph.run()
            except asyncio.CancelledError:
                recorder.finish("cancelled")
                raise
            except NodeError as error:
                return recorder.finish("failed", str(error))
            except Exception as error:
                recorder.finish("failed", f"{type(error).__name__}: {error}")
                raise
            finally:
                if deadline:
                    deadline.cancel()
            if not request.debug:
                keeper.close(graph.read_to_the_end() if status == "success" and is_whole else ())
            unneeded = store.sweep(environment.name, job.name, project.settings.keep_runs)
            try:
                await asyncio.to_thread(results.remove, unneeded, control.cancelled.is_set)
            except NodeError as error:
                recorder.log("", "retention", [("warning", f"Old results stay until a later run. {error}")])
            if status == "cancelled" and control.expired:
                return recorder.finish("failed", f"The run passed its timeout of {duration(request.timeout or 0)}.")
            is_done = status == "success" and not request.debug
            # A repair completes the date for the exports that came through the first time too.
            done = job.nodes if request.stale_only else [name for name in scope if name not in planned.only_checked]
            return recorder.finish(status, also=lambda db: keeper.complete_the_date(db, done if is_done else ()))


def _refuse_one_off_variables(request: RunRequest, keeper: Keeper, scope: Iterable[str]) -> None:
    if request.debug or request.accept or request.reset:
        return
    for name in scope:
        if keeper.job.nodes[name].is_incremental and not keeper.reads_from_start(name):
            feed = keeper.books.feeds.get(name)
            refuse_other_choice(name, feed.overrides if feed else {}, overrides_of(request, keeper, name))


def _refuse_unused(given: Iterable[str], declared: Mapping[str, object], tasks: Iterable[Task]) -> None:
    """A mistyped `--var` would otherwise run the job with the usual value."""
    known = {*declared, *(name for task in tasks for name in task.arguments.variables)}
    for name in given:
        if name not in known:
            raise BadRequest(unknown("variable", name, sorted(known)))
