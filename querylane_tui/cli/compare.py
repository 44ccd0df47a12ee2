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
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.results import Results
from querylane_tui.core.wording import inert


@click.command("compare", short_help="Show how one node's rows differ between two runs or environments.")
@job_argument
@click.argument("node", shell_complete=complete)
@click.option(
    "--against", metavar="ENV|RUN", shell_complete=complete, help="The old rows: an environment's, or a run's."
)
@click.option("--run", type=run_id, metavar="ID", help="The new rows: those of this run.")
@environment_option
@json_option
@folder_option
def command(job: str, node: str, against: str | None, run: int | None, environment: str | None, as_json: bool) -> None:
    """Show the columns and rows of NODE that were added, removed or changed.

    By default, its latest debug or rejected rows are compared with the published ones.
    With --against, the published rows are compared with those of another environment or run.
    """
    from querylane_tui.cli.output import print_json
    from querylane_tui.core.analysis.trials import Trial
    from querylane_tui.core.analysis.versions import differences, found_in, latest_unpublished
    from querylane_tui.core.project.loader import JobLoader
    from querylane_tui.core.review.findings import Finding, Findings
    from querylane_tui.store.state import Store

    project = current_project()
    loaded = JobLoader(project.root).load(project.require_job(job))
    chosen = loaded.node(node)
    here = project.environment(environment).name
    with Store(project.root) as store:
        history = store.history
        chosen_run = history.run(run, with_successes=False) if run and not environment else None
        here = chosen_run.environment if chosen_run else here
        old = found_in(history, project, job, node, against or here)
        new = latest_unpublished(history, here, job, node)
        if run or against:
            new = found_in(history, project, job, node, str(run or here))
        if new is None:
            raise BadRequest(f"There are no rejected or debug rows of {node}. To compare with others, give --against.")
        found = differences(Trial(Results(store.results, project, loaded.zone)).compare, chosen, old, new)
    findings = Findings(against or here, Finding.of(job, node, new.report, found))
    findings.redact(project.redactor)
    if as_json:
        print_json(findings.as_json())
        return
    if against in (None, here):
        click.echo(f"Run {new.run} against the published run {old.run}")
    else:
        click.echo(
            f"Run {new.run} of {here} against run {old.run}{'' if against == str(old.run) else f' of {against}'}"
        )
    for name, difference in found.items():
        lines = [name] if len(found) > 1 else []
        click.echo("\n".join(inert(line) for line in (*lines, *(line for _, line in difference.lines()))))
