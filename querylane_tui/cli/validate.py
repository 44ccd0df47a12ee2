import click

from querylane_tui.cli.failures import BAD_USAGE
from querylane_tui.cli.options import (
    current_project,
    environment_option,
    folder_option,
    json_option,
    optional_job_argument,
)
from querylane_tui.core.problems import InvalidProject
from querylane_tui.core.wording import counted, inert


@click.command("validate", short_help="Find mistakes without running anything.")
@optional_job_argument
@click.option("--code-only", is_flag=True, help="Don't look for data files and secrets, as in CI.")
@environment_option
@json_option
@folder_option
def command(job: str | None, code_only: bool, environment: str | None, as_json: bool) -> int:
    """Check JOB, or the whole project: settings, directives, SQL syntax, the access contract,
    wiring, examples, and that source files and secrets are there. Each node's SQL and checks are
    tried against the columns that local files, published results and examples show.

    Prints each problem as file:line: text, and exits with 2 if there is any.
    """
    from querylane_tui.cli.output import print_json
    from querylane_tui.core.analysis.validating import Validation, validate

    try:
        found = validate(current_project().environment(environment), job, look_outside=not code_only)
    except InvalidProject as invalid:
        found = Validation(invalid.problems)
    if as_json:
        print_json(found.problems)
    else:
        click.echo(inert("\n".join(map(str, found.problems)), lines=True) or "No problems.")
    for remark in found.remarks:
        click.echo(inert(remark), err=True)
    if found.problems:
        click.echo(counted(len(found.problems), "problem"), err=True)
        return BAD_USAGE
    return 0
