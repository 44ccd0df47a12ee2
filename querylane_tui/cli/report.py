from pathlib import Path

import click

from querylane_tui.cli.options import current_project, environment_option, folder_option, optional_job_argument, run_id
from querylane_tui.core.wording import inert


@click.command("report", short_help="Write one HTML page on a run, a job or the project.")
@optional_job_argument
@click.option("--run", type=run_id, metavar="ID", help="This run, and not the state of each node now.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", required=True)
@click.option(
    "--no-rows", is_flag=True, help="Leave out all data: failing rows, messages, measured values and errors' texts."
)
@environment_option
@folder_option
def command(job: str | None, run: int | None, output: Path, no_rows: bool, environment: str | None) -> None:
    """Write a page on JOB, or on every job, for someone who has no terminal. It needs no network and no script.

    \b
    Examples:
      querylane-tui report -o health.html
      querylane-tui report orders --run 12 --no-rows -o stopped.html
    """
    from querylane_tui.cli.rows import refuse_overwriting_an_input
    from querylane_tui.core.report.gathering import gather
    from querylane_tui.core.report.rendering import render
    from querylane_tui.store.files import write_atomically
    from querylane_tui.store.state import Store

    project = current_project()
    refuse_overwriting_an_input(project, output)
    with Store(project.root) as store:
        page = gather(project, store, job, run, environment)
    write_atomically(output, render(page, project, with_rows=not no_rows))
    click.echo(inert(f"Wrote {output}."), err=True)
