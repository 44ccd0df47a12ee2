"""`run` for several jobs."""

import asyncio
import signal
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from querylane_tui.cli import failures
from querylane_tui.cli.junit import write_report
from querylane_tui.cli.output import print_json
from querylane_tui.cli.progress import progress
from querylane_tui.cli.summary import options_to_repeat, print_run, verdict
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.project import Project
from querylane_tui.core.project.selection import selected_jobs
from querylane_tui.core.run.control import Control
from querylane_tui.core.run.many.jobs import JobOutcome, JobSequence
from querylane_tui.core.run.request import RunRequest
from querylane_tui.store.state import Store


def run_jobs(project: Project, words: Sequence[str], request: RunRequest, junit: Path | None, *, as_json: bool) -> int:
    """Returns the exit code."""
    redact = project.environment(request.environment).redactor
    control = Control()
    try:
        outcomes = asyncio.run(_run(project, words, request, control))
    except Exception as error:
        return failures.exit_code_of(error, redact)
    if junit:
        write_report(junit, request.job, [(outcome.job, outcome.run) for outcome in outcomes])
    runs = [outcome.run for outcome in outcomes if outcome.run]
    try:
        if as_json:
            print_json(runs)
        else:
            _print_runs(outcomes, options_to_repeat(request))
    except BrokenPipeError as error:
        failures.exit_code_of(error)  # the reader's leaving doesn't change how the runs went
    refusals = []
    for outcome in outcomes:
        if outcome.refusal:
            click.echo(f"{outcome.job} didn't start:", err=True)
            refusals.append(failures.exit_code_of(outcome.refusal, redact))
        elif outcome.blocked_by:
            click.echo(f"{outcome.job} is blocked, since {outcome.blocked_by} didn't succeed.", err=True)
    if all(outcome.has_succeeded for outcome in outcomes):
        return 0
    if request.last_date:
        click.echo(
            "The backfill ended there. Repeat the command to go on, and leave out any --again or --reset.", err=True
        )
    if any(run.status == "stopped" for run in runs):
        return failures.STOPPED
    if control.cancelled.is_set():
        return failures.CANCELLED
    if refusals and not runs:
        return refusals[0]
    return failures.FAILED


async def _run(project: Project, words: Sequence[str], request: RunRequest, control: Control) -> list[JobOutcome]:
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, control.cancel)
    loader = JobLoader(project.root)
    jobs = selected_jobs(project, loader, words)
    with Store(project.root) as store, progress() as listener_for:
        sequence = JobSequence(project, store, loader, lambda job: listener_for(f"{job}/"), control)
        return await sequence.run(jobs, request)


def _print_runs(outcomes: Sequence[JobOutcome], options: Sequence[str]) -> None:
    """Prints all of each run that has something to look at, and then a line for each."""
    runs = [outcome.run for outcome in outcomes if outcome.run]
    for run in runs:
        if run.status != "success" or run.warnings:
            click.echo(f"── {run.job}")
            print_run(run, options, with_verdict=False)
    for run in runs:
        reused = sum(report.reused for report in run.nodes.values())
        click.echo(verdict(run) + (f" · {reused:,} of {len(run.nodes):,} nodes reused" if reused else ""))
    counts = Counter(map(_in_a_word, outcomes))
    click.echo(", ".join(f"{number:,} {word}" for word, number in counts.items()) or "Nothing needed running.")


def _in_a_word(outcome: JobOutcome) -> str:
    if outcome.run:
        return "succeeded" if outcome.has_succeeded else outcome.run.status
    if outcome.blocked_by:
        return "blocked"
    return "not started"
