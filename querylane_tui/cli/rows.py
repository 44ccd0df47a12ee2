"""Prints or saves rows, for `show` and `sql`."""

import re
import sys
from collections.abc import Callable
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from querylane_tui.cli.options import json_option
from querylane_tui.core.engines.base import Cells
from querylane_tui.core.queries.interrupting import interruptibly
from querylane_tui.core.wording import counted, inert

if TYPE_CHECKING:
    from querylane_tui.core.engines.base import Browser
    from querylane_tui.core.project.project import Project

F = TypeVar("F", bound=Callable[..., object])
TABLE_ROWS = 100
_FORMATS = ("table", "csv", "json", "parquet")
_LONGEST_CELL = 60
_NEEDS_QUOTES = re.compile('[",\r\n]')


def output_options(command: F) -> F:
    options = [
        click.option(
            "--format", "format", type=click.Choice(_FORMATS), help="By default a table, or what -o's suffix says."
        ),
        click.option(
            "-o",
            "--output",
            type=click.Path(dir_okay=False, path_type=Path),
            metavar="FILE",
            help="Write the rows to this file, which appears whole.",
        ),
        click.option(
            "--limit",
            type=click.IntRange(0, 2**61),
            metavar="N",
            help=f"At most this many rows.  [default: {TABLE_ROWS} in a table, else all]",
        ),
        click.option(
            "--formulas",
            type=click.Choice(["keep", "escape"]),
            help="What a CSV file does with text that a spreadsheet would run. By default, it isn't written.",
        ),
        json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def format_for(format: str | None, output: Path | None, *, as_json: bool) -> str:
    """Returns the format that the options ask for. Raises click.UsageError."""
    from querylane_tui.core.connectors.formats.registry import format_of, unclear_format

    if as_json:
        format = "json"
    if output is None:
        if format == "parquet" and sys.stdout.isatty():
            raise click.UsageError("Parquet isn't for a terminal. Add -o FILE, or pipe it.")
        return format or "table"
    if format == "table":
        raise click.UsageError("A table is for the terminal. With -o, choose csv, json or parquet.")
    format = format or format_of(output)
    if format is None:
        raise click.UsageError(unclear_format(output.name))
    return format


def refuse_overwriting_an_input(project: "Project", output: Path | None) -> None:
    """Raises click.UsageError for a file that some node reads, or that is a connection's database."""
    if output is None or not output.exists():
        return
    from querylane_tui.core.analysis.inputs import reader_of

    reader = reader_of(project, output)
    if reader:
        raise click.UsageError(inert(f"This would overwrite {output}, which {reader} reads. Write to another file."))


def deliver(
    table: "Browser",
    format: str,
    output: Path | None,
    limit: int | None,
    formulas: str | None,
    *,
    has_more: bool = False,
) -> None:
    """`has_more` says that the table has only the first rows of something larger."""
    if output:
        rows = interruptibly(lambda: table.export(output, format, limit, formulas), table.interrupt)
        click.echo(inert(f"Wrote {counted(rows, 'row')} to {output}."), err=True)
    elif format == "json":
        _print_json(table, limit)
    elif format == "csv":
        _print_csv(table, limit)
    elif format == "parquet":
        _print_parquet(table, limit)
    else:
        _print_table(table, TABLE_ROWS if limit is None else limit, has_more=has_more)


def _print_table(table: "Browser", limit: int, *, has_more: bool) -> None:
    from querylane_tui.cli.output import print_table

    rows = [[_table_cell(cell) for cell in row] for batch in table.texts(limit) for row in batch]
    numeric = {position for position, is_number in enumerate(table.numeric) if is_number}
    print_table([column.name for column in table.layout], rows, right=numeric)
    summary = counted(table.rows, "row")
    if has_more:
        summary = f"The first {counted(len(rows), 'row')}; --limit or --format csv gives more"
    elif len(rows) < table.rows:
        summary += f", of which the first {len(rows):,} are shown; --limit or --format csv gives more"
    click.echo(f"\n{summary}")


def _print_parquet(table: "Browser", limit: int | None) -> None:
    import shutil
    import tempfile

    with tempfile.TemporaryDirectory(prefix="querylane-") as folder:
        file = Path(folder) / "rows.parquet"
        interruptibly(lambda: table.export(file, "parquet", limit), table.interrupt)
        with file.open("rb") as written:
            shutil.copyfileobj(written, sys.stdout.buffer)


def _table_cell(text: str | None) -> str:
    if text is None:
        return "NULL"
    if len(text) > _LONGEST_CELL:
        return text[: _LONGEST_CELL - 1] + "…"
    return text


def _print_csv(table: "Browser", limit: int | None) -> None:
    header: list[Cells] = [tuple(each.name for each in table.layout)]
    for rows in chain([header], table.texts(limit)):
        text = "".join(",".join(map(_csv_cell, row)) + "\n" for row in rows)
        if sys.stdout.isatty():
            text = inert(text, lines=True)
        sys.stdout.write(text)


def _csv_cell(text: str | None) -> str:
    """Quotes a cell where it must be. The csv module isn't used, since it writes null and empty text alike."""
    if text is None:
        return ""
    if not text or _NEEDS_QUOTES.search(text):
        return '"' + text.replace('"', '""') + '"'
    return text


def _print_json(table: "Browser", limit: int | None) -> None:
    sys.stdout.write("[")
    separator = ""
    for batch in table.json_rows(limit):
        if sys.stdout.isatty():
            batch = [inert(row) for row in batch]
        sys.stdout.write(separator + ",\n ".join(batch))
        separator = ",\n "
    sys.stdout.write("]\n")
