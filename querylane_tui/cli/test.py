from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from querylane_tui.cli import failures
from querylane_tui.cli.options import current_project, environment_option, folder_option, optional_job_argument
from querylane_tui.core.problems import BadRequest, InvalidProject
from querylane_tui.core.wording import counted, inert

if TYPE_CHECKING:
    from querylane_tui.core.examples.preparing import ReadyExample
    from querylane_tui.core.examples.running import Outcome
    from querylane_tui.core.project.project import Environment


@click.command("test", short_help="Run the nodes' examples.")
@optional_job_argument
@click.option("-s", "--select", multiple=True, metavar="NODES", help="Only these nodes' examples, as for `run`.")
@click.option(
    "--junit", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", help="Also write a JUnit report."
)
@environment_option
@folder_option
def command(job: str | None, select: tuple[str, ...], junit: Path | None, environment: str | None) -> int:
    """Run the examples in tests/JOB/NODE.toml, for JOB or for every job. They need no data and no
    secrets, and leave no history.

    Exits with 1 if a node's rows differ from an example's.
    """
    from querylane_tui.cli.junit import write_examples
    from querylane_tui.core.examples.running import example_runner
    from querylane_tui.core.queries.interrupting import interruptibly

    if select and not job:
        raise click.UsageError("-s selects the nodes of one job.")
    # Replace the last report first, so that examples that are refused or killed don't leave it standing.
    if junit:
        write_examples(junit, None)
    chosen = current_project().environment(environment)
    outcomes = []
    for zone, examples in _ready_examples(chosen, job, select).items():
        with example_runner(chosen, zone) as runner:
            outcomes += interruptibly(partial(runner.run_all, examples), runner.interrupt)
    for outcome in outcomes:
        outcome.redact(chosen.redactor)
    if junit:
        write_examples(junit, outcomes)
    failed = [outcome for outcome in outcomes if not outcome.passed]
    for outcome in failed:
        _print_failure(outcome)
    if not outcomes:
        click.echo("There are no examples. Write one in tests/JOB/NODE.toml, or record one in the app.")
    elif failed:
        click.echo(f"{len(failed):,} of {counted(len(outcomes), 'example')} failed.")
    else:
        click.echo(f"{counted(len(outcomes), 'example')} passed.")
    return failures.FAILED if failed else 0


def _ready_examples(
    environment: "Environment", job: str | None, select: tuple[str, ...]
) -> dict[str | None, list["ReadyExample"]]:
    """Returns them by the time zone of their job. Raises InvalidProject or BadRequest."""
    from querylane_tui.core.examples.preparing import make_ready
    from querylane_tui.core.examples.reading import read_examples, stray_examples
    from querylane_tui.core.project.loader import JobLoader
    from querylane_tui.core.run.planning.preparation import redacted
    from querylane_tui.core.run.planning.scope import selected_nodes

    project = environment.project
    loader = JobLoader(project.root)
    names = [project.require_job(job)] if job else project.job_names()
    problems = [] if job else list(stray_examples(project.root, names))
    ready: dict[str | None, list[ReadyExample]] = {}
    for loaded in (loader.load(name) for name in names if (project.root / "tests" / name).exists()):
        selected = selected_nodes(loaded, select)
        examples = read_examples(project.root, loaded)
        problems += examples.problems
        for example in (each for each in examples.found if each.node.name in selected):
            try:
                ready.setdefault(loaded.zone, []).append(make_ready(example, environment))
            except InvalidProject as invalid:
                problems += invalid.problems
    if problems:
        raise InvalidProject(*redacted(problems, environment))
    if select and not ready:
        raise BadRequest("The selected nodes have no examples.")
    return ready


def _print_failure(outcome: "Outcome") -> None:
    from querylane_tui.cli.output import coloured, print_table

    example = outcome.example
    title = f"{example.job.name}/{example.node.name}: {example.settings.name} ({example.place()})"
    click.echo(f"{coloured('✗', 'failed')} {inert(title)}")
    if outcome.error:
        click.echo(inert(outcome.error, lines=True))
    for difference in outcome.differences:
        click.echo(inert(difference.summary))
        if difference.rows:
            print_table(difference.head, difference.rows, status_at=0)
    for note in outcome.notes:
        click.echo(inert(note))
    click.echo()
