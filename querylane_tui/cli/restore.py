from pathlib import Path

import click

from querylane_tui.cli.options import folder_option, project_root


@click.command("restore", short_help="Put back what `backup` saved.")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Go back to the backup even if the project has newer state.")
@folder_option
def command(file: Path, force: bool) -> None:
    """Put back the state that FILE has.

    If the project has run since, its history stays, and only files that are lost or damaged are put back.
    """
    from querylane_tui.store.backup import restore

    click.echo(restore(project_root(), file, replaces_newer_state=force))
