from pathlib import Path

import click

from querylane_tui.core.project.layout import PROJECT_FILE


@click.command("init", short_help="Start an empty project.")
@click.argument("folder", metavar="[DIR]", type=click.Path(file_okay=False, path_type=Path), default=".")
@click.option("--ci", is_flag=True, help="Add a GitHub Actions workflow that runs `validate` and `test`.")
def command(folder: Path, ci: bool) -> None:
    """Start an empty project in DIR, or here.

    Then open it in the app and add a node, or write jobs/JOB/NODE.sql yourself. In a project that is
    already there, --ci adds only the workflow.
    """
    from querylane_tui.core.editing.scaffold import create_project, write_workflow

    if not (ci and (folder / PROJECT_FILE).exists()):
        create_project(folder)
        click.echo(f"Started a project in {folder.resolve()}. Open it with: querylane-tui {folder}")
    if ci:
        click.echo(f"Wrote {write_workflow(folder)}. Its first lines say which variable to set.")
