from pathlib import Path

import click

from querylane_tui.cli.options import current_project, folder_option
from querylane_tui.core.wording import counted


@click.command("backup", short_help="Save history, results and kept tables in one file.")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@folder_option
def command(file: Path) -> None:
    """Write the project's state to FILE: history, progress, results and kept tables, of every job and environment.

    Runs can go on meanwhile. The project's own files and its secrets aren't in it.
    """
    from querylane_tui.core.run.state.verifying import verify_kept_tables
    from querylane_tui.store.backup import snapshot_of, write_backup
    from querylane_tui.store.state import Store

    project = current_project()
    with Store(project.root) as store, snapshot_of(store) as snapshot:
        elsewhere = verify_kept_tables(project, snapshot)
        write_backup(snapshot, file.absolute())
    click.echo(
        f"Saved history and {counted(len(snapshot.results), 'result')} in {file} ({file.stat().st_size / 10**6:,.1f} MB)."
    )
    for table in elsewhere:
        click.echo(f"The rows of {table} are on a cluster. Back up its warehouse too.")
