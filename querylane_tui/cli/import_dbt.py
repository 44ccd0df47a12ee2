from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from querylane_tui.cli import failures
from querylane_tui.core.wording import counted, inert

if TYPE_CHECKING:
    from querylane_tui.core.dbt.verifying import Verified


@click.command("import-dbt", short_help="Make a project of a dbt-duckdb project.")
@click.argument("dbt_folder", metavar="DBT_DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--manifest", type=click.Path(path_type=Path), metavar="FILE", help="If it isn't DBT_DIR/target/manifest.json."
)
@click.option("--verify", is_flag=True, help="Then run it, and compare every table with the one in dbt's database.")
def command(dbt_folder: Path, folder: Path, manifest: Path | None, verify: bool) -> int:
    """Make a project in DIR, which must be new or empty, of the manifest that
    `dbt build --full-refresh` has written in DBT_DIR. It changes nothing there.

    Prints all that it couldn't carry over.
    """
    from querylane_tui.core.dbt.importing import import_project

    imported = import_project(dbt_folder, manifest or dbt_folder / "target/manifest.json", folder)
    nodes = [node for node in imported.nodes if not node.is_left]
    counts = {"node": len(nodes), "test": imported.tests, "example": sum(len(node.examples) for node in nodes)}
    click.echo(f"Imported as the job {imported.job}: {', '.join(counted(n, what) for what, n in counts.items())}.")
    for title, lines in (("Not carried over:", imported.remarks), ("To mend before it runs:", imported.problems)):
        if lines:
            click.echo(f"\n{title}")
        for line in lines:
            click.echo(f"  {inert(str(line))}")
    if not verify:
        click.echo(f"\nNext: querylane-tui run {imported.job} -C {folder}")
        return 0
    from querylane_tui.core.dbt import verifying

    verified = verifying.verify(folder.resolve(), imported.job, imported.nodes, dbt_folder.resolve())
    for line in _lines_of(verified):
        click.echo(inert(line))
    return 0 if verified.is_equal else failures.FAILED


def _lines_of(verified: "Verified") -> Iterator[str]:
    for name, difference in verified.differing.items():
        cause = " It, or a node above it, reads the clock or draws by chance." if name in verified.varying else ""
        yield from ("", f"{name} differs from dbt's table.{cause}")
        yield from (f"  {line}" for _, line in difference.lines())
    if verified.not_compared:
        yield from ("", "Not compared:")
        yield from (f"  {name}: {why}" for name, why in verified.not_compared.items())
    total = len(verified.same) + len(verified.differing) + len(verified.not_compared)
    rounded = sum(not each.is_more_than_rounding for each in verified.differing.values())
    nearly = f", and {rounded:,} more but for the last digits" if rounded else ""
    yield from ("", f"The same as in dbt: {len(verified.same):,} of {counted(total, 'table')}{nearly}.")
