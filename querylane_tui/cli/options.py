"""Options and arguments that several commands share, with their shell completion."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from querylane_tui.core.problems import BadRequest, InvalidProject
from querylane_tui.core.project.layout import require_root

if TYPE_CHECKING:
    from querylane_tui.core.project.project import Project


def project_root(context: click.Context | None = None) -> Path:
    """Finds the project from `-C`, which may stand before or after the command, or else from the working folder."""
    context = context or click.get_current_context()
    return require_root(context.meta.get("folder") or context.find_root().params.get("folder") or Path())


def current_project(context: click.Context | None = None) -> "Project":
    from querylane_tui.core.project.project import load_project

    return load_project(project_root(context))


def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from querylane_tui.core.project.loader import JobLoader

    try:
        project = current_project(context)
        if parameter.name in ("environment", "lender", "against"):
            names = list(project.overrides)
        elif parameter.name in ("job", "jobs"):
            names = project.job_names()
        else:
            job = context.params.get("job") or next(iter(context.params.get("jobs") or context.args), "")
            names = list(JobLoader(project.root).load(project.require_job(job)).nodes)
    except (BadRequest, InvalidProject):
        return []
    return [name for name in names if name.startswith(typed)]


folder_option = click.option(
    "-C",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    expose_value=False,
    is_eager=True,
    callback=lambda context, parameter, folder: context.meta.update(folder=folder or context.meta.get("folder")),
    help="Work on the project in this folder.",
)
environment_option = click.option(
    "--env",
    "environment",
    metavar="NAME",
    shell_complete=complete,
    help="The environment, if not the project's default.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
job_argument = click.argument("job", shell_complete=complete)
optional_job_argument = click.argument("job", required=False, shell_complete=complete)
run_id = click.IntRange(1, 2**62)
