from datetime import UTC, datetime

import click

from querylane_tui.cli.options import current_project, folder_option, job_argument, json_option
from querylane_tui.core.problems import BadRequest, InvalidProject
from querylane_tui.core.wording import inert


@click.command("schedule", short_help="Show when a job will run.")
@job_argument
@click.option(
    "--after",
    metavar="ISO_TIME",
    help="Count from this time, not from now. Without an offset, it is in the schedule's zone.",
)
@click.option(
    "--next",
    "count",
    type=click.IntRange(1, 10_000),
    default=5,
    show_default=True,
    metavar="N",
    help="How many firings.",
)
@json_option
@folder_option
def command(job: str, after: str | None, count: int, as_json: bool) -> None:
    """Print the next firing times of JOB. They happen only while the daemon runs.

    \b
    A schedule is in jobs/JOB/job.toml:
      [schedule]
      cron = "0 6 * * 1-5"     # or every = "15m"
    """
    from querylane_tui.cli.output import print_json
    from querylane_tui.core.project.loader import read_job_settings

    project = current_project()
    settings = read_job_settings(project.root, project.require_job(job))
    if settings.problems:
        raise InvalidProject(*settings.problems)
    rule = settings.schedule
    if rule is None:
        raise BadRequest(f"{job} has no [schedule] in its job.toml.")
    try:
        if after:
            start = datetime.fromisoformat(after)
        else:
            start = datetime.now(UTC)
        if start.tzinfo is None:
            start = start.replace(tzinfo=rule.zone)
        firings = [] if rule.after else [each.isoformat() for each in rule.firings(start, count)]
    except (ValueError, OverflowError, StopIteration):
        raise BadRequest("--after takes a time like 2027-01-04T06:00:00+01:00, with firings after it.") from None
    summary = rule.in_words()
    if not rule.enabled:
        summary += ". It is disabled, so these won't happen"
    click.echo(inert(summary), err=True)
    if as_json:
        print_json(firings)
    elif firings:
        click.echo("\n".join(firings))
