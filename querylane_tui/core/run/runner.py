"""Runs a job. The app, the command line and the daemon all come through `run_job`."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import closing

from querylane_tui.core.engines.choice import Results
from querylane_tui.core.problems import BadRequest, InvalidProject, NodeError, unknown
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Project
from querylane_tui.core.run.control import Control
from querylane_tui.core.run.events import Listener, RunStarted
from querylane_tui.core.run.exports import plan_exports
from querylane_tui.core.run.graph import GraphRun, RunPlan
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
        progress, exports = store.progress(environment.name, job.name), plan_exports(job, environment)
        states = node_states(job, environment, store, for_its_date=True) if request.select or request.stale_only else {}
        planned = scope_of(job, request, states, exports.workbooks)
        scope = planned.nodes
        problems = [problem for name, problem in exports.problems if name in scope and name not in planned.only_checked]
        tasks = prepare_all(job, scope, environment, {} if request.reset else progress.watermarks(), problems)
        _refuse_unused(request.variables, project.environment(request.environment).variables, tasks.values())
        if request.reset and not request.debug:
            progress.reset(tasks)
        published = {name: state.published for name, state in states.items() if state.published and name not in tasks}
        plan = RunPlan(job, environment, tasks, published, exports, planned.only_checked, request)
        branch = project.branch()
        store.history.mark_interrupted()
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
                    graph = GraphRun(plan, engine, store, recorder, control)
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
            unneeded = store.sweep(environment.name, job.name, project.settings.keep_runs)
            try:
                await asyncio.to_thread(results.remove, unneeded, control.cancelled.is_set)
            except NodeError as error:
                recorder.log("", "retention", [("warning", f"Old results stay until a later run. {error}")])
            if status == "cancelled" and control.expired:
                return recorder.finish("failed", f"The run passed its timeout of {duration(request.timeout or 0)}.")
            is_whole = status == "success" and len(scope) == len(job.nodes) and not (request.select or request.debug)
            return recorder.finish(status, also=lambda db: progress.advance(db, graph.advances() if is_whole else {}))


def _refuse_unused(given: Iterable[str], declared: Mapping[str, object], tasks: Iterable[Task]) -> None:
    """A mistyped `--var` would otherwise run the job with the usual value."""
    known = {*declared, *(name for task in tasks for name in task.arguments.variables)}
    for name in given:
        if name not in known:
            raise BadRequest(unknown("variable", name, sorted(known)))
