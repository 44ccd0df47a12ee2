from collections.abc import Iterator, Sequence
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
from querylane_tui.core.wording import inert

if TYPE_CHECKING:
    from querylane_tui.core.project.project import Environment
    from querylane_tui.core.trace.findings import Traced
    from querylane_tui.store.state import Store

_LONGEST_SAMPLE = 200


@click.command("trace", short_help="Show the rows that some rows were made from, or where they went.")
@job_argument
@click.argument("node", metavar="NODE[.OUTPUT]", shell_complete=complete)
@click.option("--where", metavar="SQL", help="The condition that chooses the rows.")
@click.option("--forward", is_flag=True, help="Follow the rows to the nodes below.")
@click.option("--column", metavar="NAME", help="Show this column's lineage instead.")
@click.option("--run", type=run_id, metavar="ID", help="Start from this run's rows, which may be rejected ones.")
@environment_option
@json_option
@folder_option
def command(
    job: str,
    node: str,
    where: str | None,
    forward: bool,
    column: str | None,
    run: int | None,
    environment: str | None,
    as_json: bool,
) -> None:
    """For each node above NODE, show the rows that the chosen ones were made from, as far as their file or run.

    It works from stored results. Where it can't tell, it says why.

    \b
    Examples:
      querylane-tui trace orders revenue --where "total < 0" --run 12
      querylane-tui trace orders orders --where "id = 7" --forward
      querylane-tui trace orders revenue --column total
    """
    from contextlib import closing

    from querylane_tui.cli.output import print_json
    from querylane_tui.cli.show import chosen_output
    from querylane_tui.core.project.loader import JobLoader
    from querylane_tui.core.queries.interrupting import interruptibly
    from querylane_tui.core.trace import findings
    from querylane_tui.core.trace.tracing import Start, Trace
    from querylane_tui.store.state import Store

    if (where is None) == (column is None):
        raise click.UsageError("Give --where to choose rows, or --column for a column's lineage.")
    project = current_project()
    loader = JobLoader(project.root)
    with Store(project.root) as store:
        execution, output = chosen_output(project, store, environment, job, node, run, loader, takes_equal_rows=True)
        of_the_run = store.history.run(execution.run, with_successes=False) if run else None
        chosen = project.environment(of_the_run.environment if of_the_run else environment)
        name = node.partition(".")[0]
        if where is None:
            _print_lineage(chosen, store, job, (name, output), column or "", as_json=as_json)
            return
        start = Start(job, name, output, execution, where)
        with closing(Trace(start, chosen, store, is_upward=not forward, loader=loader)) as trace:
            found = interruptibly(trace.findings, trace.interrupt)
    if as_json:
        print_json(findings.as_json(found))
    else:
        click.echo("\n".join(map(inert, _lines(found))))


def _lines(found: Sequence["Traced"]) -> Iterator[str]:
    from querylane_tui.store.records import to_json

    for each in found:
        yield f"{each.name}{f', run {each.run}' if each.run else ''}: {each.summary}"
        if each.remark:
            yield f"    {each.remark}"
        for sample in (to_json(row).decode() for row in each.samples):
            yield f"    {sample if len(sample) <= _LONGEST_SAMPLE else f'{sample[: _LONGEST_SAMPLE - 1]}…'}"
        if each.rows > len(each.samples):
            yield f"    … and {each.rows - len(each.samples):,} more"


def _print_lineage(
    environment: "Environment", store: "Store", job: str, table: tuple[str, str], column: str, *, as_json: bool
) -> None:
    from dataclasses import asdict

    from querylane_tui.cli.output import print_json
    from querylane_tui.core.analysis.lineage import ColumnId, ColumnLineage
    from querylane_tui.core.analysis.snapshot import take_snapshot
    from querylane_tui.core.local.names import position_of
    from querylane_tui.core.problems import BadRequest, unknown

    lineage = ColumnLineage(take_snapshot(environment.project.root, environment.name, store), job, table[0])
    if position_of(column, lineage.columns_of(table)) is None:
        raise BadRequest(unknown("column", column, lineage.columns_of(table)))
    start = ColumnId(table, column)
    hops = {"comes_from": list(lineage.upstream(start)), "feeds": list(lineage.downstream(start))}
    if as_json:
        print_json({side: list(map(asdict, each)) for side, each in hops.items()})
        return
    for arrow, each in zip("←→", hops.values(), strict=True):
        for hop in each:
            lead = "  " * (hop.depth - 1) + f"{arrow} " if hop.depth else ""
            click.echo(inert(f"{lead}{hop.label}  {hop.remark}".rstrip()))
