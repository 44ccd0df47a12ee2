from pathlib import Path

import click

from querylane_tui.cli import failures
from querylane_tui.cli.options import (
    complete,
    current_project,
    environment_option,
    folder_option,
    json_option,
    optional_job_argument,
)


@click.command("review", short_help="Show what the project's files would change, and change nothing.")
@optional_job_argument
@click.option(
    "--against", metavar="ENV", shell_complete=complete, help="The environment to compare with, if not the current one."
)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Also write FILE.md or FILE.html.",
)
@click.option("--accept", is_flag=True, help="Go on past a changed count or changed columns.")
@click.option("--no-rows", is_flag=True, help="Leave out sample rows, and any message that could quote data.")
@environment_option
@json_option
@folder_option
def command(
    job: str | None,
    against: str | None,
    output: Path | None,
    accept: bool,
    no_rows: bool,
    environment: str | None,
    as_json: bool,
) -> int:
    """Try the project's files, as they are now, on the rows that an environment has published.

    It covers JOB, the jobs that read it and those that they need, or else all jobs.
    It publishes and writes nothing, and exits as such a run would.

    \b
    Examples:
      querylane-tui review orders
      querylane-tui review --against prod -o review.md --no-rows
    """
    from querylane_tui.core.local.spares import prepare_in_background

    prepare_in_background()

    from contextlib import closing

    from querylane_tui.cli.output import print_json
    from querylane_tui.core.review.documents import FORMATS
    from querylane_tui.core.review.reviewing import Review
    from querylane_tui.core.review.text import as_text
    from querylane_tui.store.files import write_atomically
    from querylane_tui.store.state import Store

    if output and output.suffix.lower() not in FORMATS:
        raise click.UsageError("The file's name must end in .md or .html.")
    project = current_project()
    with (
        Store(project.root) as store,
        closing(Review(project.environment(against or environment), store, job, accept=accept)) as review,
    ):
        findings = review.findings()
    if no_rows:
        findings.leave_out_data()
    if output:
        write_atomically(output, FORMATS[output.suffix.lower()](findings).encode(errors="backslashreplace"))
    if as_json:
        print_json(findings.as_json())
    else:
        click.echo(as_text(findings))
    return {"stopped": failures.STOPPED, "failed": failures.FAILED}.get(findings.status, 0)
