from pathlib import Path

import click

from querylane_tui.core.wording import counted, inert


@click.command("import-dbt", short_help="Make a project of a dbt-duckdb project.")
@click.argument("dbt_folder", metavar="DBT_DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--manifest", type=click.Path(path_type=Path), metavar="FILE", help="If it isn't DBT_DIR/target/manifest.json."
)
def command(dbt_folder: Path, folder: Path, manifest: Path | None) -> None:
    """Make a project in DIR, which must be new or empty, of the manifest that
    `dbt build --full-refresh` has written in DBT_DIR. It changes nothing there.

    Prints all that it couldn't carry over.
    """
    from querylane_tui.core.dbt.importing import import_project

    imported = import_project(dbt_folder, manifest or dbt_folder / "target/manifest.json", folder)
    click.echo(
        f"Imported {counted(imported.nodes, 'node')} and {counted(imported.tests, 'test')} as the job {imported.job}."
    )
    for title, lines in (("Not carried over:", imported.remarks), ("To mend before it runs:", imported.problems)):
        if lines:
            click.echo(f"\n{title}")
        for line in lines:
            click.echo(f"  {inert(str(line))}")
    click.echo(f"\nNext: querylane-tui run {imported.job} -C {folder}")
