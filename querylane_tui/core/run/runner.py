"""Runs a job. The app, the command line and the daemon all come through `run_job`."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.problems import BadRequest, InvalidProject, NodeError
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Environment, Project
from querylane_tui.core.project.results import Results
from querylane_tui.core.run.control import Control
from querylane_tui.core.run.events import Listener, RunStarted
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.recorder import Recorder
from querylane_tui.core.run.graph import GraphRun
from querylane_tui.core.run.incremental.followed import foreign_results
from querylane_tui.core.run.planning.exports import plan_exports
from querylane_tui.core.run.planning.plan import RunPlan, flags_of, plan_run
from querylane_tui.core.run.planning.preparation import redacted
from querylane_tui.core.run.planning.renames import Rename, find_rename, lost_their_nodes
from querylane_tui.core.run.request import RunRequest
from querylane_tui.core.wording import duration
from querylane_tui.store.pins import pin, unpin
from querylane_tui.store.records import Run
from querylane_tui.store.state import Store


async def run_job(
    project: Project,
    store: Store,
    request: RunRequest,
    listener: Listener = lambda event: None,
    control: Control | None = None,
    loader: JobLoader | None = None,
) -> Run:
    """Plans a run, carries it out, and returns its record. Runs that share a `loader` read each file once.

    Raises BadRequest, InvalidProject or AlreadyRunning if nothing ran, and StoreError if history can't be written.
    """
    environment = project.environment(request.environment, request.variables, request.date)
    job = _load_job(environment, request.job, loader or JobLoader(project.root))
    if request.lender:
        from querylane_tui.core.run.rehearsal.running import run_from

        return await run_from(job, environment, store, request, listener, control or Control())
    flags = flags_of(request, job)
    exports = plan_exports(job, environment)
    notes: dict[str, list[str]] = {}
    with _claimed(
        lambda: DeliveryLog(job, environment, exports.workbooks, store, flags), environment, job, store, notes
    ) as (log, scratch):
        plan = plan_run(request, exports, log)
        # Another job may have replaced a result since the plan found it.
        while plan.foreign and not pin(store.database, environment.name, job.name, plan.foreign):
            plan = plan_run(request, exports, log)
        branch = project.branch()
        scope = list(plan.tasks)
        with store.history.running(
            job.name,
            environment.name,
            scope,
            branch=branch,
            trigger=request.trigger,
            debug=request.debug,
            run_date=environment.run_date,
            is_whole=bool(scope) and not request.select,
        ) as run:
            recorder = Recorder(store, environment, job.name, run, branch, listener)
            listener(RunStarted(run, scope))
            return await _carry_out(plan, log, recorder, scratch, control or Control(), notes)


def _load_job(environment: Environment, name: str, loader: JobLoader) -> Job:
    job = loader.load(environment.project.require_job(name))
    if job.problems:
        raise InvalidProject(*redacted(job.all_problems, environment))
    if not job.nodes:
        raise BadRequest(f"Job {job.name} has no nodes. Add a .sql file to jobs/{job.name}.")
    return job


@contextmanager
def _claimed(
    open_log: Callable[[], DeliveryLog], environment: Environment, job: Job, store: Store, notes: dict[str, list[str]]
) -> Iterator[tuple[DeliveryLog, Path]]:
    """Takes the job's lock, and yields its log and its scratch folder, once the state is under today's names."""
    tried: set[Rename] = set()
    while True:
        with store.claim(environment.name, job.name) as scratch:
            store.history.mark_interrupted()
            log = open_log()
            rename = None if log.flags.is_debug else find_rename(log)
            if rename is None or rename in tried:
                if log.kept and not log.flags.is_debug:
                    from querylane_tui.core.run.kept.ledger import take_up_lost_tables

                    take_up_lost_tables(log)
                yield log, scratch
                return
        tried.add(rename)
        # A rename takes the job's lock in every environment.
        from querylane_tui.store.renaming import rename_job, rename_node

        if rename.node:
            rename_node(store, job.name, rename.old, rename.node)
        else:
            rename_job(store, rename.old, job.name)
        what = rename.old if rename.node else f"the job {rename.old}"
        notes.setdefault(rename.node or next(iter(job.nodes)), []).append(
            f"It goes on from {what}, which it was renamed from."
        )


async def _carry_out(
    plan: RunPlan, log: DeliveryLog, recorder: Recorder, scratch: Path, control: Control, notes: dict[str, list[str]]
) -> Run:
    """Runs the nodes, closes the delivery log, removes old results, and records how the run ended."""
    request = plan.request
    store = log.store
    results = Results(store.results, plan.environment.project, plan.job.zone)
    log.start_run(recorder.run)
    try:
        connection = plan.environment.engine(plan.job.engine)
        job_results = store.results_of(plan.environment.name, plan.job.name)
        foreign = foreign_results(plan, log)
        engine = results.engine(connection, scratch, job_results, foreign=foreign, memory_limit=request.memory_limit)
        with _deadline(request.timeout, control), closing(engine):
            graph = GraphRun(RunContext(plan, engine, store, recorder, log, notes=notes), control)
            status = await graph.run()
    except asyncio.CancelledError:
        recorder.finish("cancelled")
        raise
    except NodeError as error:
        return recorder.finish("failed", str(error))
    except Exception as error:
        recorder.finish("failed", f"{type(error).__name__}: {error}")
        raise

    if not request.debug:
        log.close(graph.reports, partial(_let_go_of_deleted_nodes, log) if status == "success" else None)
    if plan.foreign:
        unpin(store.database, plan.environment.name, plan.job.name)
    await _remove_old_results(plan, store, results, recorder, control)

    if status == "cancelled" and control.expired:
        return recorder.finish("failed", f"The run passed its timeout of {duration(request.timeout or 0)}.")
    if status != "success" or request.debug:
        return recorder.finish(status)
    is_whole = not request.select and len(graph.succeeded) == len(plan.tasks)
    return recorder.finish(status, also=lambda db: log.complete_the_date(db, _completed_nodes(plan), is_whole=is_whole))


def _let_go_of_deleted_nodes(log: DeliveryLog, db: sqlite3.Connection) -> None:
    """A kept table stays until it is dropped. So does a source's last result, by which a rename is recognised."""
    log.store.history.unpublish_others(db, log.environment.name, log.job.name, {*log.job.nodes, *lost_their_nodes(log)})


@contextmanager
def _deadline(seconds: float | None, control: Control) -> Iterator[None]:
    if not seconds:
        yield
        return
    timer = asyncio.get_running_loop().call_later(seconds, control.expire)
    try:
        yield
    finally:
        timer.cancel()


async def _remove_old_results(
    plan: RunPlan, store: Store, results: Results, recorder: Recorder, control: Control
) -> None:
    environment = plan.environment
    unneeded = store.sweep(environment.name, plan.job.name, environment.project.settings.keep_runs)
    try:
        await asyncio.to_thread(results.remove, unneeded, control.cancelled.is_set)
    except NodeError as error:
        recorder.log("", "retention", [("warning", f"Old results stay until a later run. {error}")])


def _completed_nodes(plan: RunPlan) -> list[str]:
    """Returns the nodes whose work for the run's date a successful run completes."""
    # A `--stale` run repairs an earlier one, so it also completes the exports that came through the first time.
    if plan.request.stale_only:
        return list(plan.job.nodes)
    # A kept table that ran only for the nodes below it has appended nothing.
    passed_through = {name for name, node in plan.job.nodes.items() if node.keep and name not in plan.selected}
    return [name for name in plan.tasks if name not in plan.only_checked and name not in passed_through]
