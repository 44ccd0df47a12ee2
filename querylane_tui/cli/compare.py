import click

from querylane_tui.cli.options import complete, current_project, environment_option, folder_option, job_argument, run_id
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.results import Results
from querylane_tui.core.wording import inert


@click.command("compare", short_help="Show how rejected or debug rows differ from the published ones.")
@job_argument
@click.argument("node", shell_complete=complete)
@click.option("--run", type=run_id, metavar="ID", help="The rows of this run, not of the node's last failure.")
@environment_option
@folder_option
def command(job: str, node: str, run: int | None, environment: str | None) -> None:
    """Show the columns and rows of NODE that were added, removed or changed."""
    from querylane_tui.core.analysis.advice import comparison
    from querylane_tui.core.analysis.trials import Trial
    from querylane_tui.core.project.loader import JobLoader
    from querylane_tui.store.records import Publication
    from querylane_tui.store.state import Store

    project = current_project()
    chosen = JobLoader(project.root).load(project.require_job(job)).node(node)
    where = project.environment(environment)
    with Store(project.root) as store:
        if run is not None and getattr(store.history.run(run), "job", None) != job:
            raise BadRequest(f"There is no run {run} of {job}.")
        state = store.history.publications(where.name, job).get(node, Publication())
        if run is None:
            other = state.failure
        else:
            other = store.history.execution(run, node)
        for part in comparison(Trial(Results(store.results, project)), chosen, state.published, other):
            lines = [part] if isinstance(part, str) else [line for _, line in part.lines()]
            click.echo("\n".join(inert(where.redactor(line)) for line in lines))
