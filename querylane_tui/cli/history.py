from typing import TYPE_CHECKING

import click

from querylane_tui.cli.options import (
    environment_option,
    folder_option,
    json_option,
    optional_job_argument,
    project_root,
    run_id,
)

if TYPE_CHECKING:
    from querylane_tui.store.state import Store

_ALL_RUNS = -1
_RUNS_IN_A_TABLE = 30


@click.command("history", short_help="List runs, or show one in full.")
@optional_job_argument
@click.option("--run", type=run_id, metavar="ID", help="Show this run, with its messages and checks.")
@click.option("--slowest", is_flag=True, help="With --run, list its nodes by their time, the slowest first.")
@click.option(
    "--limit",
    type=click.IntRange(0, 2**62),
    metavar="N",
    help="At most this many runs.  [default: 30; with --json, all]",
)
@environment_option
@json_option
@folder_option
def command(
    job: str | None, run: int | None, slowest: bool, limit: int | None, environment: str | None, as_json: bool
) -> None:
    """List the runs of JOB, or of every job, newest first.

    \b
    Examples:
      querylane-tui history orders
      querylane-tui history --run 12
    """
    import msgspec

    from querylane_tui.cli.options import current_project
    from querylane_tui.cli.output import print_json, print_table
    from querylane_tui.cli.summary import print_run
    from querylane_tui.core.problems import BadRequest
    from querylane_tui.core.wording import duration, local_time
    from querylane_tui.store.state import Store

    if slowest and run is None:
        raise click.UsageError("--slowest needs --run.")
    with Store(project_root()) as store:
        if run is not None:
            found = store.history.run(run)
            if found is None or job not in (None, found.job):
                of_job = f" of {job}" if job else ""
                raise BadRequest(f"There is no run {run}{of_job}.")
            if slowest:
                found.nodes = dict(sorted(found.nodes.items(), key=lambda each: -each[1].seconds))
            if as_json:
                print_json(found)
            else:
                executions = (store.history.execution(found.id, node) for node in found.nodes)
                lender = next((each.basis.lender for each in executions if each), None)
                print_run(found, ["--from", lender] if lender else [])
            return
        if limit is None:
            limit = _ALL_RUNS if as_json else _RUNS_IN_A_TABLE
        runs = store.history.runs(job, environment, limit)
        missing = [] if as_json else _missing_days(store, {(each.job, each.environment) for each in runs})
    if not runs:  # history outlives jobs and environments, so a name is wrong only if it has none
        project = current_project()
        project.environment(environment)
        if job:
            project.require_job(job)
    if as_json:
        print_json(
            [{key: value for key, value in msgspec.structs.asdict(each).items() if key != "nodes"} for each in runs]
        )
        return
    rows = [
        [
            str(each.id),
            each.job,
            each.environment,
            each.status,
            str(each.warnings),
            str(each.run_date or ""),
            local_time(each.started_at),
            "" if each.seconds is None else duration(each.seconds),
            "debug" if each.debug else each.trigger,
        ]
        for each in runs
    ]
    print_table(
        ["run", "job", "env", "status", "warnings", "run date", "started", "took", "trigger"],
        rows,
        right={0, 4, 7},
        status_at=3,
    )
    for line in missing:
        click.echo(line)


def _missing_days(store: "Store", jobs: set[tuple[str, str]]) -> list[str]:
    from querylane_tui.cli.options import current_project
    from querylane_tui.core.delivery.calendar import missing_days
    from querylane_tui.core.delivery.days import in_words
    from querylane_tui.core.problems import InvalidProject
    from querylane_tui.core.project.loader import JobLoader

    try:
        project = current_project()
    except InvalidProject:  # history stays readable while the project is broken
        return []
    lines = []
    for name, environment in sorted(jobs):
        if name in project.job_names():
            missing = missing_days(project, JobLoader(project.root).load(name), environment, store)
            if missing:
                lines.append(f"\nMissing days of {name} in {environment}: {in_words(missing)}")
                stretch = f"{missing[0][0]}..{missing[-1][1]}"
                lines.append(f"To load them: querylane-tui run {name} --env {environment} --date {stretch}")
                lines.append(f"To give one up: querylane-tui state {name} --env {environment} skip DAY")
    return lines
