import sys
from pathlib import Path

import click

from querylane_tui.cli.options import complete, environment_option, run_id
from querylane_tui.core.problems import BadRequest


@click.command("open", short_help="Open the app. This is the default.")
@click.argument("path", metavar="[DIR | FILE]", type=click.Path(exists=True, path_type=Path), required=False)
@click.option("--job", metavar="JOB", shell_complete=complete, help="Start at this job.")
@click.option("--run", type=run_id, metavar="ID", help="Start at this run.")
@environment_option
@click.pass_context
def command(
    context: click.Context, path: Path | None, job: str | None, run: int | None, environment: str | None
) -> None:
    """Open the app on the project in or above DIR. Given a data FILE, it offers a node that reads it."""
    before = context.find_root().params
    open_app(
        path or before["folder"] or Path(), job=job or before["job"], run=run or before["run"], environment=environment
    )


def open_app(path: Path, *, job: str | None = None, run: int | None = None, environment: str | None = None) -> None:
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise BadRequest("The app needs a terminal (with ssh, add -t). For scripts, see `querylane-tui --help`.")
    from querylane_tui.app import launch

    launch(path, job=job, run=run, environment=environment)
