from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from querylane_tui.cli.options import (
    complete,
    current_project,
    environment_option,
    folder_option,
    job_argument,
    run_id,
)
from querylane_tui.cli.rows import deliver, format_for, output_options, refuse_overwriting_an_input
from querylane_tui.core.problems import BadRequest, NodeError, unknown
from querylane_tui.core.project.results import Results
from querylane_tui.core.wording import inert

if TYPE_CHECKING:
    from querylane_tui.core.engines.base import Browser
    from querylane_tui.core.project.loader import JobLoader
    from querylane_tui.core.project.project import Project
    from querylane_tui.store.records import Execution
    from querylane_tui.store.state import Store


@click.command("show", short_help="Print a node's rows.")
@job_argument
@click.argument("node", metavar="NODE[.OUTPUT]", shell_complete=complete)
@click.option("--run", type=run_id, metavar="ID", help="The rows of this run: rejected ones, or a debug run's.")
@output_options
@environment_option
@folder_option
def command(
    job: str,
    node: str,
    run: int | None,
    format: str | None,
    output: Path | None,
    limit: int | None,
    formulas: str | None,
    environment: str | None,
    as_json: bool,
) -> None:
    """Print the published rows of a node of JOB.

    \b
    Examples:
      querylane-tui show orders paid
      querylane-tui show orders paid --run 12          what run 12 rejected
      querylane-tui show orders paid -o paid.csv
    """
    from querylane_tui.store.state import Store

    format = format_for(format, output, as_json=as_json)
    project = current_project()
    refuse_overwriting_an_input(project, output)
    with Store(project.root) as store:
        try:
            table = _open(project, store, environment, job, node, run)
        except NodeError:  # a run may have replaced the result between our finding it and opening it
            table = _open(project, store, environment, job, node, run)
    with closing(table):
        deliver(table, format, output, limit, formulas)


def _open(
    project: "Project", store: "Store", environment: str | None, job: str, target: str, run: int | None
) -> "Browser":
    from querylane_tui.core.engines.base import StoredTable

    return Results(store.results, project).browse(
        StoredTable.of(*chosen_output(project, store, environment, job, target, run))
    )


def chosen_output(
    project: "Project",
    store: "Store",
    environment: str | None,
    job: str,
    target: str,
    run: int | None,
    loader: "JobLoader | None" = None,
    *,
    takes_equal_rows: bool = False,
) -> tuple["Execution", str]:
    """`target` is `node` or `node.output`. Raises BadRequest unless its rows are kept.

    With `takes_equal_rows`, a later run's result stands in for one that is gone, if it has the same rows.
    """
    from querylane_tui.core.analysis.versions import with_its_rows
    from querylane_tui.store.deliveries import QUARANTINE_MARK

    node, _, output = target.partition(".")
    if run is None:
        execution = _published(project, store, environment, job, node, loader)
    else:
        execution = _of_run(store, job, node, run)
    outputs = list(execution.report.outputs)
    if not outputs:
        why = execution.report.error or "it has no output there. For an export, name the node that it reads"
        raise BadRequest(f"{node} has no rows in run {execution.run}: {why.removesuffix('.')}.")
    if takes_equal_rows:
        execution = with_its_rows(store.history, job, node, execution) or execution
    if execution.result is None:
        raise BadRequest(f"The rows of {node} in run {execution.run} are no longer kept.")
    if QUARANTINE_MARK in execution.result and not (output in outputs and execution.report.outputs[output].quarantined):
        raise BadRequest(f"Of {node} in run {execution.run}, only the quarantined rows are still kept.")
    if output and output not in outputs:
        raise BadRequest(unknown("output", output, outputs))
    if not output and len(execution.report.main_outputs) > 1:
        raise BadRequest(f"{node} has several outputs. Name one: {', '.join(f'{node}.{each}' for each in outputs)}.")
    return execution, output or outputs[0]


def _published(
    project: "Project", store: "Store", environment: str | None, job: str, node: str, loader: "JobLoader | None"
) -> "Execution":
    from querylane_tui.core.project.loader import JobLoader
    from querylane_tui.core.run.planning.staleness import ProjectStates

    chosen = project.environment(environment)
    loaded = (loader or JobLoader(project.root)).load(project.require_job(job))
    publication = store.history.publications(chosen.name, job).get(node)
    if publication is None or publication.published is None:
        loaded.node(node)
        failed = publication and publication.failure
        if failed and failed.result and failed.report.outputs:
            advice = f"Run {failed.run} failed; see what it computed with --run {failed.run}."
        elif failed:
            advice = f"Run {failed.run} failed: {failed.report.error}"
        else:
            advice = f"Run it: querylane-tui run {job}"
        raise BadRequest(f"{node} has no published result in {chosen.name}. {advice}")
    state = ProjectStates(chosen, store).of(loaded).get(node)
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
        whose = f" It is a run of {found.job}." if found else ""
        raise BadRequest(f"There is no run {run} of {job}.{whose}")
    execution = store.history.execution(run, node)
    if execution is None and node not in found.nodes:
        raise BadRequest(f"Run {run}: {unknown('node', node, found.nodes)}")
    if execution is None:
        raise BadRequest(f"{node} has not finished in run {run}.")
    return execution
