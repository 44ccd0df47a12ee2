import re
import sys
from contextlib import closing
from itertools import chain
from typing import TYPE_CHECKING

import click

from querylane_tui.cli.options import (
    complete,
    current_project,
    environment_option,
    folder_option,
    job_argument,
    json_option,
    run_id,
)
from querylane_tui.core.problems import BadRequest, NodeError, unknown
from querylane_tui.core.project.results import Results
from querylane_tui.core.wording import counted, inert

if TYPE_CHECKING:
    from querylane_tui.core.engines.base import Browser, Cells
    from querylane_tui.core.project.project import Project
    from querylane_tui.store.records import Execution
    from querylane_tui.store.state import Store

_TABLE_ROWS = 100
_LONGEST_CELL = 60
_NEEDS_QUOTES = re.compile('[",\r\n]')


@click.command("show", short_help="Print a node's rows.")
@job_argument
@click.argument("node", metavar="NODE[.OUTPUT]", shell_complete=complete)
@click.option("--run", type=run_id, metavar="ID", help="The rows of this run: rejected ones, or a debug run's.")
@click.option("--format", "format", type=click.Choice(["table", "csv", "json"]), default="table", show_default=True)
@click.option(
    "--limit",
    type=click.IntRange(0, 2**61),
    metavar="N",
    help=f"At most this many rows.  [default: {_TABLE_ROWS} in a table, else all]",
)
@environment_option
@json_option
@folder_option
def command(
    job: str, node: str, run: int | None, format: str, limit: int | None, environment: str | None, as_json: bool
) -> None:
    """Print the published rows of a node of JOB.

    \b
    Examples:
      querylane-tui show orders paid
      querylane-tui show orders paid --run 12          what run 12 rejected
      querylane-tui show orders paid --format csv > paid.csv
    """
    from querylane_tui.store.state import Store

    project = current_project()
    with Store(project.root) as store:
        try:
            table = _open(project, store, environment, job, node, run)
        except NodeError:  # a run may have replaced the result between our finding it and opening it
            table = _open(project, store, environment, job, node, run)
    with closing(table):
        if as_json or format == "json":
            _print_json(table, limit)
        elif format == "csv":
            _print_csv(table, limit)
        else:
            _print_table(table, limit)


def _open(
    project: "Project", store: "Store", environment: str | None, job: str, target: str, run: int | None
) -> "Browser":
    from querylane_tui.core.engines.base import StoredTable

    node, _, output = target.partition(".")
    if run is None:
        execution = _published(project, store, environment, job, node)
    else:
        execution = _of_run(store, job, node, run)
    outputs = list(execution.report.outputs)
    if not outputs:
        raise BadRequest(
            f"{node} has no rows in run {execution.run}: {execution.report.error or 'it has no output there'}."
        )
    if execution.result is None:
        raise BadRequest(f"The rows of {node} in run {execution.run} are no longer kept.")
    if output and output not in outputs:
        raise BadRequest(unknown("output", output, outputs))
    if not output and len(execution.report.main_outputs) > 1:
        raise BadRequest(f"{node} has several outputs. Name one: {', '.join(f'{node}.{each}' for each in outputs)}.")
    return Results(store.results, project).browse(StoredTable.of(execution, output or outputs[0]))


def _published(project: "Project", store: "Store", environment: str | None, job: str, node: str) -> "Execution":
    from querylane_tui.core.project.loader import JobLoader
    from querylane_tui.core.run.staleness import node_states

    chosen = project.environment(environment)
    loaded = JobLoader(project.root).load(project.require_job(job))
    publication = store.history.publications(chosen.name, job).get(node)
    if publication is None or publication.published is None:
        loaded.node(node)
        failed = publication and publication.failure
        if failed:
            advice = f"Run {failed.run} failed; see what it computed with --run {failed.run}."
        else:
            advice = f"Run it: querylane-tui run {job}"
        raise BadRequest(f"{node} has no published result in {chosen.name}. {advice}")
    state = node_states(loaded, chosen, store).get(node)
    if state is None or state.state == "stale":
        if state:
            reason = state.reason
        else:
            reason = "The node is no longer in the job"
        click.echo(inert(f"This result, of run {publication.published.run}, is stale. {reason}."), err=True)
    return publication.published


def _of_run(store: "Store", job: str, node: str, run: int) -> "Execution":
    found = store.history.run(run)
    if found is None or found.job != job:
        raise BadRequest(f"There is no run {run} of {job}.")
    execution = store.history.execution(run, node)
    if execution is None and node not in found.nodes:
        raise BadRequest(f"Run {run}: {unknown('node', node, found.nodes)}")
    if execution is None:
        raise BadRequest(f"{node} has not finished in run {run}.")
    return execution


def _print_table(table: "Browser", limit: int | None) -> None:
    from querylane_tui.cli.output import print_table

    if limit is None:
        limit = _TABLE_ROWS
    rows = [[_table_cell(cell) for cell in row] for batch in table.texts(limit) for row in batch]
    numeric = {position for position, is_number in enumerate(table.numeric) if is_number}
    print_table([column.name for column in table.layout], rows, right=numeric)
    summary = counted(table.rows, "row")
    if len(rows) < table.rows:
        summary += f", of which the first {len(rows):,} are shown; --limit or --format csv gives more"
    click.echo(f"\n{summary}")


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
