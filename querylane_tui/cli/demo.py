from pathlib import Path

import click

from querylane_tui.core.editing.scaffold import DEMO_FOLDER, write_demo


@click.command("demo", short_help="Write an example project and open it.")
@click.argument("folder", metavar="[DIR]", type=click.Path(file_okay=False, path_type=Path), default=DEMO_FOLDER)
@click.option("--no-open", is_flag=True, help="Only write it.")
def command(folder: Path, no_open: bool) -> None:
    """Write the project of a small shop to DIR (by default ./querylane-demo), and open it.

    The job `orders` succeeds with warnings, and `stock` is stopped by a check. If DIR has a project
    already, it is left as it is, with your edits.
    """
    from querylane_tui.cli.open import open_app

    if write_demo(folder):
        click.echo(f"Wrote the demo to {folder}.")
    else:
        click.echo(f"{folder} has a project already, which is left as it is.")
    if no_open:
        click.echo(f"Try: querylane-tui -C {folder} run orders")
    else:
        open_app(folder)
