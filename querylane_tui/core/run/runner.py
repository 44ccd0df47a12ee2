"""Runs a job. The app, the command line and the daemon all come through `run_job`."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import closing

from querylane_tui.core.engines.duck.engine import DuckEngine
from querylane_tui.core.problems import BadRequest, InvalidProject, unknown
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Project
from querylane_tui.core.run.control import Control
from querylane_tui.core.run.events import Listener, RunStarted
from querylane_tui.core.run.graph import GraphRun
from querylane_tui.core.run.plan import RunRequest, scope_of, selected_nodes
from querylane_tui.core.run.preparation import Task, prepare_all, redacted
from querylane_tui.core.run.recorder import Recorder
from querylane_tui.core.run.staleness import node_states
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
    environment = project.environment(request.environment, request.variables)
    job = JobLoader(project.root).load(project.require_job(request.job))
    if job.problems:
        raise InvalidProject(*redacted(job.all_problems, environment))
    if not job.nodes:
        raise BadRequest(f"Job {job.name} has no nodes. Add a .sql file to jobs/{job.name}.")
    selected = selected_nodes(job, request.select)
    with store.claim(environment.name, job.name) as scratch:
        whole = len(selected) == len(job.nodes) and not request.stale_only
        states = {} if whole else node_states(job, environment, store)
        tasks = prepare_all(job, scope_of(job, selected, states, stale_only=request.stale_only), environment)
        _refuse_unused(request.variables, project.environment(request.environment).variables, tasks.values())
        branch = project.branch()
        store.history.mark_interrupted()
        with store.history.running(
            job.name, environment.name, list(tasks), branch=branch, trigger=request.trigger, debug=request.debug
        ) as run:
            recorder = Recorder(store, environment, job.name, run, branch, listener)
            listener(RunStarted(run, list(tasks)))
            published = {
                name: state.published for name, state in states.items() if state.published and name not in tasks
            }
            try:
                with closing(
                    DuckEngine(store.results, store.results_of(environment.name, job.name), scratch)
                ) as engine:
                    graph = GraphRun(
                        job, environment.name, tasks, published, engine, store, recorder, control or Control()
                    )
                    status = await graph.run(debug=request.debug)
            except asyncio.CancelledError:
                recorder.finish("cancelled")
                raise
            except Exception as error:
                recorder.finish("failed", f"{type(error).__name__}: {error}")
                raise
            store.sweep(environment.name, job.name)
            return recorder.finish(status)


def _refuse_unused(given: Iterable[str], declared: Mapping[str, object], tasks: Iterable[Task]) -> None:
    """A mistyped `--var` would otherwise run the job with the usual value."""
    known = {*declared, *(name for task in tasks for name in task.arguments.variables)}
    for name in given:
        if name not in known:
            raise BadRequest(unknown("variable", name, sorted(known)))
