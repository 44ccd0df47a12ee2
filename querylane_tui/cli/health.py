"""The line that `status` prints for each job."""

from collections.abc import Mapping
from datetime import datetime

import click

from querylane_tui.cli.output import print_json, print_table
from querylane_tui.core.analysis.health import STRIP_SYMBOLS, JobHealth, project_health
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.project.local_zone import adopt_zone
from querylane_tui.core.project.project import Project
from querylane_tui.core.project.selection import selected_jobs
from querylane_tui.core.wording import age, coming_time, duration
from querylane_tui.store.state import Store


def health_of(project: Project, job: str | None, environment: str | None) -> dict[str, JobHealth]:
    if environment:
        project.environment(environment)  # raises for a name that the project doesn't have
    jobs = selected_jobs(project, JobLoader(project.root), [job] if job else [])
    with Store(project.root) as store:
        zone = store.presence.daemon_zone()
        if zone is not None:  # a schedule without a zone fires in the daemon's, which needn't be this shell's
            adopt_zone(zone)
        return project_health(project, store, jobs, environment)


def print_health(jobs: Mapping[str, JobHealth], environment: str, *, as_json: bool) -> None:
    if as_json:
        print_json({"jobs": jobs})
    elif jobs:
        rows = [_row(name, health, environment) for name, health in jobs.items()]
        print_table(["job", "state", "runs", "last", "took", "next", "why"], rows, right={4}, status_at=1)
    else:
        click.echo("The project has no job yet.")


def _row(name: str, health: JobHealth, environment: str) -> list[str]:
    if health.environment != environment:
        name += f" in {health.environment}"
    coming = ""
    if health.next:
        coming = coming_time(datetime.fromisoformat(health.next))
    elif health.after:
        coming = f"after {', '.join(health.after)}"
    return [
        name,
        health.state,
        "".join(STRIP_SYMBOLS.get(status, "✗") for status in health.recent),
        age(health.started_at) if health.started_at else "",
        "" if health.seconds is None else duration(health.seconds),
        coming,
        " · ".join(health.remarks),
    ]
