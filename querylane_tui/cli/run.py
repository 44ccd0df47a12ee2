import gc
import os
import signal
import sys
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import click

from querylane_tui.cli import failures
from querylane_tui.cli.options import (
    complete,
    current_project,
    environment_option,
    folder_option,
    json_option,
)

if TYPE_CHECKING:
    from querylane_tui.core.project.project import Project
    from querylane_tui.core.run.events import BackfillFinished
    from querylane_tui.core.run.request import RunRequest
    from querylane_tui.store.records import Run

_EXIT_CODES = {"success": 0, "stopped": failures.STOPPED, "cancelled": failures.CANCELLED}


def _variables(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"Write it as NAME=VALUE, not {pair!r}.")
    return dict(pair.split("=", 1) for pair in pairs)


def _days(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[date | None, date | None]:
    if text is None:
        return None, None
    from querylane_tui.core.run.request import parse_days

    try:
        return parse_days(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("run", short_help="Run jobs, or a part of one.")
@click.argument("jobs", nargs=-1, metavar="JOB...", shell_complete=complete)
@click.option("--all", "every_job", is_flag=True, help="Every job, in order of need.")
@click.option(
    "-s",
    "--select",
    multiple=True,
    metavar="NODE",
    shell_complete=complete,
    help="Only this node, or those of a pattern ('stg_*'), a tag:NAME or a subfolder/."
    " +NODE adds its ancestors, NODE+ its descendants. Repeatable.",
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
    "--date",
    "days",
    metavar="DAY[..LAST]",
    callback=_days,
    help="The run's {{ run_date }}, if not today. With ..LAST, a backfill of each day up to that.",
)
@click.option("--reset", is_flag=True, help="Read every file and row again, and build kept tables anew.")
@click.option("--accept", is_flag=True, help="Take changed counts, columns or destinations as the new normal.")
@click.option("--again", is_flag=True, help="Write rows that a destination may already have.")
@click.option("--requeue", is_flag=True, help="Put the quarantined rows through again.")
@click.option("--fresh", is_flag=True, help="Reuse no stored result, and compare every row of a sync.")
@click.option(
    "--from",
    "lender",
    metavar="ENV",
    shell_complete=complete,
    help="Take the rows of unchanged sources and kept tables from this environment, and deliver nothing.",
)
@click.option(
    "--junit", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", help="Also write a JUnit report."
)
@environment_option
@json_option
@folder_option
def command(
    jobs: tuple[str, ...],
    every_job: bool,
    select: tuple[str, ...],
    stale: bool,
    debug: bool,
    variables: dict[str, str],
    days: tuple[date | None, date | None],
    reset: bool,
    accept: bool,
    again: bool,
    requeue: bool,
    fresh: bool,
    lender: str | None,
    junit: Path | None,
    environment: str | None,
    as_json: bool,
) -> int:
    """Run JOB. A node is published only if its messages, tests and checks let it through, and
    exports are written last, only if every node came through.

    Ancestors without a valid result join a partial run, so no check can be skipped.

    Several jobs go in order of need, side by side where they can. One that doesn't succeed blocks those that need it.

    \b
    Examples:
      querylane-tui run orders
      querylane-tui run orders -s paid+            paid and all that reads it
      querylane-tui run +report                    report, after the jobs that it needs
      querylane-tui run orders+                    orders, and then the jobs that need it
      querylane-tui run orders --env prod --var minimum=500
      querylane-tui run orders --from prod         today's code on prod's rows
      querylane-tui run orders --date 2026-01-01..2026-01-31
    """
    from querylane_tui.core.local.spares import prepare_in_background

    prepare_in_background()
    gc.set_threshold(250_000)  # a short run then ends before its first collection

    import asyncio

    from querylane_tui.cli.output import print_json
    from querylane_tui.cli.summary import options_to_repeat, print_backfill, print_run
    from querylane_tui.core.run.request import RunRequest

    if jobs and every_job:
        raise click.UsageError("--all runs every job, so it takes no names.")
    if not jobs and not every_job:
        raise click.UsageError("Name the jobs to run, or give --all.")
    is_one_job = len(jobs) == 1 and "+" not in jobs[0]
    if select and not is_one_job:
        raise click.UsageError("-s selects the nodes of one job.")
    job = jobs[0] if is_one_job else " ".join(jobs) or "all"
    # Replace the last report first, so that a run that is refused or killed doesn't leave it standing.
    if junit:
        from querylane_tui.cli.junit import write_report

        write_report(junit, job, [(job, None)])
    project = current_project()
    redact = project.environment(environment).redactor
    request = RunRequest(
        job=job,
        environment=environment,
        select=select,
        stale_only=stale,
        debug=debug,
        variables=variables,
        date=days[0],
        last_date=days[1],
        reset=reset,
        accept=accept,
        again=again,
        requeue=requeue,
        fresh=fresh,
        lender=lender,
    )
    if not is_one_job:
        from querylane_tui.cli.many import run_jobs

        return _leaving_if_cancelled(run_jobs(project, jobs, request, junit, as_json=as_json))
    try:
        runs, backfill = asyncio.run(_run(project, request))
    except Exception as error:
        return failures.exit_code_of(error, redact)
    code = 0
    if runs and runs[-1].status != "success":
        code = _EXIT_CODES.get(runs[-1].status, failures.FAILED)
    elif backfill and backfill.remaining:
        code = failures.CANCELLED
    if junit:
        outcomes: list[tuple[str, Run | None]] = [(job, run) for run in runs[-1:]]
        if code and not runs:
            outcomes.append((job, None))
        write_report(junit, job, outcomes)
    try:
        if as_json:
            print_json(runs if backfill else runs[0])
        elif backfill:
            print_backfill(runs, backfill)
        else:
            print_run(runs[0], options_to_repeat(request))
    except BrokenPipeError as error:
        failures.exit_code_of(error)  # the reader's leaving doesn't change how the run went
    return _leaving_if_cancelled(code)


def _leaving_if_cancelled(code: int) -> int:
    if code == failures.CANCELLED:  # don't wait for a query that ignores its interrupt
        sys.stdout.flush()
        os._exit(code)
    return code


async def _run(project: "Project", request: "RunRequest") -> tuple[list["Run"], "BackfillFinished | None"]:
    import asyncio

    from querylane_tui.cli.progress import progress
    from querylane_tui.core.run.control import Control
    from querylane_tui.core.run.runner import run_job
    from querylane_tui.store.state import Store

    control = Control()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, control.cancel)
    with Store(project.root) as store, progress() as listener_for:
        listener = listener_for("")
        if request.last_date:
            from querylane_tui.core.run.many.backfill import backfill

            return await backfill(project, store, request, listener, control)
        return [await run_job(project, store, request, listener, control)], None
