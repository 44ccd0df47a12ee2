import click

from querylane_tui.cli.options import (
    complete,
    current_project,
    environment_option,
    folder_option,
    job_argument,
    json_option,
)
from querylane_tui.core.problems import BadRequest, InvalidProject
from querylane_tui.core.project.results import Results
from querylane_tui.core.wording import inert


@click.command("suggest", short_help="Propose checks that hold for a node's rows.")
@job_argument
@click.argument("node", shell_complete=complete)
@environment_option
@json_option
@folder_option
def command(job: str, node: str, environment: str | None, as_json: bool) -> None:
    """Print checks that hold for the last result of NODE, each with its evidence, ready for job.toml."""
    import tomlkit

    from querylane_tui.cli.output import print_json
    from querylane_tui.core.analysis.advice import NOTHING_TO_SUGGEST, suggestions
    from querylane_tui.core.analysis.trials import Trial
    from querylane_tui.core.project.loader import JobLoader
    from querylane_tui.core.run.planning.staleness import ProjectStates
    from querylane_tui.store.state import Store

    project = current_project()
    loaded = JobLoader(project.root).load(project.require_job(job))
    problems = loaded.problems or loaded.node(node).problems
    if problems:
        raise InvalidProject(*problems)
    chosen = loaded.node(node)
    if chosen.chart:
        raise BadRequest("A chart takes no checks.")
    with Store(project.root) as store:
        where = project.environment(environment)
        states = ProjectStates(where, store)
        readable = states.of(loaded) | states.read_by(loaded)
        found = suggestions(Trial(Results(store.results, project)), chosen, readable, where.redactor)
    if as_json:
        print_json([{"check": each.table, "evidence": each.evidence} for each in found])
        return
    if not found:
        click.echo(NOTHING_TO_SUGGEST, err=True)
    for each in found:
        header = f"[[nodes.{tomlkit.key(node).as_string()}.checks]]"
        click.echo(inert(f"{header}  # {inert(each.evidence)}\n{tomlkit.dumps(each.table)}", lines=True))
