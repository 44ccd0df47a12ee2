import click

from querylane_tui.cli.options import current_project, environment_option, folder_option, job_argument, run_id
from querylane_tui.core.wording import inert


@click.command("rollback", short_help="Return a job's kept tables to an earlier run.")
@job_argument
@click.option("--to", "run", type=run_id, required=True, metavar="RUN", help="The run after which they were right.")
@click.option("--forget", is_flag=True, help="Give up the later batches, and don't load them again.")
@click.option("--dry-run", is_flag=True, help="Only say what it would do.")
@environment_option
@folder_option
def command(job: str, run: int, forget: bool, dry_run: bool, environment: str | None) -> None:
    """Return every kept table of JOB to what it was after RUN.

    The batches that came later are pending for the tables again, so the next run takes them through today's code and
    checks. What exports have written stays. `querylane-tui state JOB` lists the versions.
    """
    from querylane_tui.core.project.loader import JobLoader
    from querylane_tui.core.run.state.corrections import opened_log
    from querylane_tui.core.run.state.rollback import rollback
    from querylane_tui.store.state import Store

    project = current_project()
    loaded = JobLoader(project.root).load(project.require_job(job))
    chosen = project.environment(environment)
    with Store(project.root) as store, opened_log(loaded, chosen, store) as log:
        report = rollback(log, run, forgets=forget, only_tells=dry_run)
    for line in report:
        click.echo(inert(line))
    if dry_run:
        click.echo("Nothing was changed, because of --dry-run.")
