from pathlib import Path

import click


@click.command("init", short_help="Start an empty project.")
@click.argument("folder", metavar="[DIR]", type=click.Path(file_okay=False, path_type=Path), default=".")
def command(folder: Path) -> None:
    """Start an empty project in DIR, or here.

    Then open it in the app and add a node, or write jobs/JOB/NODE.sql yourself.
    """
    from querylane_tui.core.editing.scaffold import create_project

    create_project(folder)
    click.echo(f"Started a project in {folder.resolve()}. Open it with: querylane-tui {folder}")
