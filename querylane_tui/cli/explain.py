import click

from querylane_tui.cli.options import (
    complete,
    current_project,
    environment_option,
    folder_option,
    job_argument,
    json_option,
)
from querylane_tui.core.wording import inert


@click.command("explain", short_help="Run a node without publishing, and show where its time goes.")
@job_argument
@click.argument("node", shell_complete=complete)
@environment_option
@json_option
@folder_option
def command(job: str, node: str, environment: str | None, as_json: bool) -> None:
    """Run NODE on its published inputs, and print its operators and checks with their rows and time.

    It publishes, writes and records nothing. For the slowest nodes of a run, see `history --run ID --slowest`.
    """
    from contextlib import closing

    from querylane_tui.cli.output import print_json, print_table
    from querylane_tui.core.project.loader import JobLoader
    from querylane_tui.core.queries.interrupting import interruptibly
    from querylane_tui.core.queries.profile import Profile
    from querylane_tui.core.run.planning.staleness import ProjectStates
    from querylane_tui.store.state import Store

    project = current_project()
    chosen = project.environment(environment)
    loaded = JobLoader(project.root).load(project.require_job(job))
    with Store(project.root) as store:
        every = ProjectStates(chosen, store)
        states = every.of(loaded) | every.read_by(loaded)
        with closing(Profile(job, node, None, drafts={}, states=states, environment=chosen, store=store)) as profile:
            timings = interruptibly(profile.timings, profile.interrupt)
    if as_json:
        print_json(timings)
        return
    for caution in timings.cautions:
        click.echo(inert(caution), err=True)
    print_table(timings.HEADINGS, list(timings.table()), right=(1, 2))
    click.echo(f"\n{timings.footnote}")
