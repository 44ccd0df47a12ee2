import click

from querylane_tui.cli.failures import BAD_USAGE
from querylane_tui.cli.options import (
    current_project,
    environment_option,
    folder_option,
    json_option,
    optional_job_argument,
)
from querylane_tui.core.problems import InvalidProject, Problem
from querylane_tui.core.wording import counted, inert


@click.command("validate", short_help="Find mistakes without running anything.")
@optional_job_argument
@click.option("--code-only", is_flag=True, help="Don't look for data files and secrets, as in CI.")
@environment_option
@json_option
@folder_option
def command(job: str | None, code_only: bool, environment: str | None, as_json: bool) -> int:
    """Check JOB, or the whole project: settings, directives, SQL syntax, the access contract,
    wiring, and that source files and secrets are there.

    Prints each problem as file:line: text, and exits with 2 if there is any.
    """
    from querylane_tui.cli.output import print_json

    try:
        problems = _problems(job, environment, look_outside=not code_only)
    except InvalidProject as invalid:
        problems = invalid.problems
    if as_json:
        print_json(problems)
    else:
        click.echo(inert("\n".join(map(str, problems)), lines=True) or "No problems.")
    if problems:
        click.echo(counted(len(problems), "problem"), err=True)
        return BAD_USAGE
    return 0


def _problems(job: str | None, environment: str | None, *, look_outside: bool) -> list[Problem]:
    from querylane_tui.core.project.loader import JobLoader
    from querylane_tui.core.run.preparation import find_problems, redacted

    project = current_project()
    chosen = project.environment(environment)
    loader = JobLoader(project.root)
    problems = []
    names = [project.require_job(job)] if job else project.job_names()
    for name in names:
        problems += find_problems(loader.load(name), chosen, look_outside=look_outside)
    if not job:
        for name in project.overrides:
            project.environment(name)  # raises for a mistake in its connections
        problems += [problem for script in loader.unused_templates() for problem in script.problems]
        if look_outside:
            problems += [problem for broken in chosen.broken.values() for problem in broken]
    return redacted(problems, chosen)
