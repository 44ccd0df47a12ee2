"""`run --from`: a run whose sources and kept tables are another environment's."""

import asyncio
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import replace

from msgspec.structs import replace as replace_fields

from querylane_tui.core.problems import BadRequest, NodeError, Problem
from querylane_tui.core.project.job import Job, Source
from querylane_tui.core.project.models import DEFAULT_ENVIRONMENT
from querylane_tui.core.project.project import Environment
from querylane_tui.core.project.results import Results
from querylane_tui.core.run.control import Control
from querylane_tui.core.run.events import Listener, NodeStarted, RunStarted
from querylane_tui.core.run.execution.recorder import Recorder
from querylane_tui.core.run.planning.scope import selected_nodes
from querylane_tui.core.run.rehearsal.borrowing import borrowed, day_of, files_of, of_the_job
from querylane_tui.core.run.rehearsal.other_jobs import OtherJobs
from querylane_tui.core.run.rehearsal.rehearsal import Outcome, Rehearsal, Stage
from querylane_tui.core.run.request import RunRequest
from querylane_tui.core.run.reuse.reusing import Reuse
from querylane_tui.store.records import Execution, NodeReport, Run, RunStatus
from querylane_tui.store.state import Store


async def run_from(
    job: Job, environment: Environment, store: Store, request: RunRequest, listener: Listener, control: Control
) -> Run:
    """Raises as `run_job` does."""
    project = environment.project
    base = project.environment(request.lender, request.variables, request.date)
    _refuse_other_flags(request, base, environment)
    has_delivered = any(
        each.has_rows or each.calendar.days
        for each in store.progress(environment.name, job.name).deliveries().destinations.values()
    )
    if base.name == DEFAULT_ENVIRONMENT and has_delivered:
        raise BadRequest(
            f"That would put rows made from {base.name}'s in the place of those that {environment.name} has delivered."
            f" To work on its rows, give --env {base.name} --from {environment.name}."
        )
    selected = selected_nodes(job, request.select)
    wanted = selected | job.ancestors(selected)
    scope = [name for name in job.nodes if name in wanted]
    jobs = [job.name, *(each.name for each in job.needs())]
    with (
        store.claim(environment.name, job.name) as scratch,
        borrowed(store, base.name, jobs, f"{environment.name}/{job.name}") as published,
    ):
        own = of_the_job(published, job.name)
        environment = replace(environment, run_date=request.date or day_of(own) or environment.run_date)
        rehearsal = Rehearsal(job, replace(base, run_date=environment.run_date), store, own)
        problems = _take_other_jobs_rows(
            rehearsal, scope, published, OtherJobs(job, published, base, environment, store)
        )
        rehearsal.prepare(scope, environment, problems)
        branch = project.branch()
        results = Results(store.results, project, job.zone)
        with store.history.running(
            job.name,
            environment.name,
            scope,
            branch=branch,
            trigger=request.trigger,
            debug=request.debug,
            run_date=environment.run_date,
            is_whole=False,
        ) as run:
            recorder = Recorder(store, environment, job.name, run, branch, listener)
            recorder.redact = project.redactor
            listener(RunStarted(run, scope))
            folder = store.results_of(environment.name, job.name)
            foreign = files_of({**published, **rehearsal.results})
            try:
                with closing(
                    results.engine(environment.engine(job.engine), scratch, folder, foreign=foreign)
                ) as engine:

                    def new_result(node: str) -> str:
                        return store.new_result(environment.name, job.name, run, node) + job.engine_type.suffix

                    reuse = Reuse(job, environment, request, store, engine, new_result)
                    stage = Stage(environment, engine, new_result, run, reuse, recorder.log, accept=request.accept)
                    status = await _carry_out(rehearsal, stage, recorder, base.name, control)
            except NodeError as error:
                return recorder.finish("failed", str(error))
            with suppress(NodeError):  # they stay until a later run
                results.remove(store.sweep(environment.name, job.name, project.settings.keep_runs), lambda: False)
            return recorder.finish(status)


def _refuse_other_flags(request: RunRequest, base: Environment, environment: Environment) -> None:
    if base.name == environment.name:
        raise BadRequest(f"The run is in {base.name} already. To try an edit there, use `review` or --debug.")
    flags = {
        "--reset": request.reset,
        "--again": request.again,
        "--requeue": request.requeue,
        "--stale": request.stale_only,
        "a stretch of days": request.backfill_until,
    }
    for flag in (flag for flag, is_given in flags.items() if is_given):
        raise BadRequest(
            f"--from takes the rows that {base.name} has and delivers nothing, so it doesn't go with {flag}."
        )


def _take_other_jobs_rows(
    rehearsal: Rehearsal, scope: list[str], published: Mapping[str, Execution], others: OtherJobs
) -> list[Problem]:
    problems = []
    for node in map(rehearsal.job.nodes.__getitem__, scope):
        for name in node.foreign_parents:
            try:
                taken = rehearsal.results[name] = others.rows_of(name)
            except NodeError as error:
                problems.append(node.place_of_reading(name).problem(str(error)))
                continue
            theirs = published.get(name)
            same = [each for each in taken.report.outputs if theirs and taken.rows_of(each) == theirs.rows_of(each)]
            rehearsal.differing |= {Source(name, each) for each in taken.report.outputs if each not in same}
    return problems


async def _carry_out(
    rehearsal: Rehearsal, stage: Stage, recorder: Recorder, lender: str, control: Control
) -> RunStatus:
    loop = asyncio.get_running_loop()

    def on_start(node: str) -> None:
        loop.call_soon_threadsafe(recorder.tell, NodeStarted(node))

    outcomes = rehearsal.outcomes(replace(stage, on_start=on_start))
    reports: list[NodeReport] = []
    while not control.cancelled.is_set():
        work = loop.run_in_executor(None, next, outcomes, None)
        while not (await asyncio.wait([work], timeout=0.05))[0]:
            if control.cancelled.is_set():
                stage.engine.interrupt()
        found = work.result()
        if found is None:
            break
        name, outcome = found
        _record(name, outcome, stage, recorder, lender)
        reports.append(outcome.execution.report)
        if outcome.execution.report.stopped:
            return "stopped"
    if control.cancelled.is_set():
        return "cancelled"
    return "failed" if any(report.status == "failed" for report in reports) else "success"


def _record(name: str, outcome: Outcome, stage: Stage, recorder: Recorder, lender: str) -> None:
    """Publishes a plain node. This environment's own exports, kept tables and progress stay as they are."""
    assert stage.reuse
    node = outcome.task.node
    execution = outcome.execution
    report = execution.report
    has_a_past = bool(node.keep or node.is_incremental)
    result = None if node.keep else execution.result
    if outcome.is_borrowed:
        report.reused, report.why_computed, report.kept, report.seconds = True, None, None, 0
        report.notes = [f"It has the rows of run {execution.run} in {lender}."]
        execution.basis.rows = {output: execution.rows_of(output) for output in report.outputs}
        is_of_the_lender_alone = has_a_past or "environment" in outcome.task.arguments.today
        result = None if is_of_the_lender_alone else stage.reuse.stored.take(name, execution.result or "")
    elif outcome.reach:
        report.notes.append(outcome.reach)
    if node.is_export and report.status == "success":
        report.skip(f"Nothing was written, because the run is from {lender}.")
    basis = replace_fields(execution.basis, lender=lender, version=None)
    is_published = not (has_a_past or node.is_export) and (result is not None or report.status == "failed")
    recorder.record(name, Execution(stage.run, report, basis, result), publishes=is_published)
