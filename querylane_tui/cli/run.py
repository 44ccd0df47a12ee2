import os
import signal
import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from querylane_tui.cli import failures
from querylane_tui.cli.options import (
    complete,
    current_project,
    environment_option,
    folder_option,
    job_argument,
    json_option,
)

if TYPE_CHECKING:
    from querylane_tui.core.project.project import Project
    from querylane_tui.core.run.request import RunRequest
    from querylane_tui.store.records import Run

_EXIT_CODES = {"success": 0, "stopped": failures.STOPPED, "cancelled": failures.CANCELLED}


def _variables(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"Write it as NAME=VALUE, not {pair!r}.")
    return dict(pair.split("=", 1) for pair in pairs)


@click.command("run", short_help="Run a job, or a part of it.")
@job_argument
@click.option(
    "-s",
    "--select",
    multiple=True,
    metavar="NODE",
    shell_complete=complete,
    help="Only this node. +NODE adds its ancestors, NODE+ its descendants. Repeatable.",
)
@click.option("--stale", is_flag=True, help="Only the nodes that have no valid result.")
@click.option("--debug", is_flag=True, help="Evaluate everything, but publish nothing and write no export.")
@click.option(
    "--var",
    "variables",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_variables,
    help="Set a variable for this run. Repeatable.",
)
@click.option(
    "--date", type=click.DateTime(["%Y-%m-%d"]), metavar="YYYY-MM-DD", help="The run's {{ run_date }}, if not today."
)
@click.option("--reset", is_flag=True, help="Read every file and row again, from the start.")
@click.option("--accept", is_flag=True, help="Take changed counts, columns or destinations as the new normal.")
@click.option("--again", is_flag=True, help="Write rows that a destination may already have.")
@click.option("--requeue", is_flag=True, help="Put the quarantined rows through again.")
@click.option(
    "--junit", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", help="Also write a JUnit report."
)
@environment_option
@json_option
@folder_option
def command(
    job: str,
    select: tuple[str, ...],
    stale: bool,
    debug: bool,
    variables: dict[str, str],
    date: datetime | None,
    reset: bool,
    accept: bool,
    again: bool,
    requeue: bool,
    junit: Path | None,
    environment: str | None,
    as_json: bool,
) -> int:
    """Run JOB. A node is published only if its messages, tests and checks let it through, and
    exports are written last, only if every node came through.

    Ancestors without a valid result join a partial run, so no check can be skipped.

    \b
    Examples:
      querylane-tui run orders
      querylane-tui run orders -s paid+            paid and all that reads it
      querylane-tui run orders --env prod --var minimum=500
    """
    import asyncio

    from querylane_tui.cli.junit import write_report
    from querylane_tui.cli.output import print_json
    from querylane_tui.cli.summary import print_run
    from querylane_tui.core.run.request import RunRequest

    # Replace the last report first, so that a run that is refused or killed doesn't leave it standing.
    if junit:
        write_report(junit, job, None)
    project = current_project()
    redact = project.environment(environment).redactor
    request = RunRequest(
        job=job,
        environment=environment,
        select=select,
        stale_only=stale,
        debug=debug,
        variables=variables,
        date=date.date() if date else None,
        reset=reset,
        accept=accept,
        again=again,
        requeue=requeue,
    )
    try:
        run = asyncio.run(_run(project, request))
    except Exception as error:
        return failures.exit_code_of(error, redact)
    if junit:
        write_report(junit, job, run)
    code = _EXIT_CODES.get(run.status, failures.FAILED)
    try:
        if as_json:
            print_json(run)
        else:
            print_run(run)
    except BrokenPipeError as error:
        failures.exit_code_of(error)  # the reader's leaving doesn't change how the run went
    if run.status == "cancelled":  # don't wait for a query that ignores its interrupt
        sys.stdout.flush()
        os._exit(code)
    return code


async def _run(project: "Project", request: "RunRequest") -> "Run":
    import asyncio

    from querylane_tui.cli.progress import progress
    from querylane_tui.core.run.control import Control
    from querylane_tui.core.run.runner import run_job
    from querylane_tui.store.state import Store

    control = Control()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, control.cancel)
    with Store(project.root) as store, progress() as listener:
        return await run_job(project, store, request, listener, control)
