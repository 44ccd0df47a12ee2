from typing import TYPE_CHECKING

import click

from querylane_tui.cli.failures import FAILED
from querylane_tui.cli.options import (
    current_project,
    environment_option,
    folder_option,
    json_option,
    optional_job_argument,
)

if TYPE_CHECKING:
    from querylane_tui.core.project.project import Project
    from querylane_tui.core.run.planning.staleness import NodeState


@click.command("status", short_help="Show how every job is doing, or which of one job's results are valid.")
@optional_job_argument
@click.option("--check", is_flag=True, help="Exit with 1 unless every job, or JOB, is ok or has only warnings.")
@environment_option
@json_option
@folder_option
def command(job: str | None, check: bool, environment: str | None, as_json: bool) -> int:
    """Show a line for each job, in the environment of its schedule unless --env names one.

    \b
    ok, warnings      its last run succeeded, and no node has failed since
    failed, stopped   by an error, or by a check
    late              a firing of its schedule didn't happen
    never             it has yet to run

    With JOB, show the state of each of its nodes.

    \b
    valid   its published result follows from the project as it is now
    stale   its result is still readable, but something has changed or failed since
    none    it has never been published

    `querylane-tui run JOB --stale` runs what isn't valid.
    """
    project = current_project()
    if job:
        _print_nodes(project, job, environment, as_json=as_json)
        if not check:
            return 0
    from querylane_tui.cli.health import health_of, print_health

    health = health_of(project, job, environment)
    if not job:
        print_health(health, project.environment(environment).name, as_json=as_json)
    if check and not all(each.is_well for each in health.values()):
        return FAILED
    return 0


def _print_nodes(project: "Project", job: str, environment: str | None, *, as_json: bool) -> None:
    from querylane_tui.cli.output import print_json, print_table
    from querylane_tui.core.problems import InvalidProject
    from querylane_tui.core.project.loader import JobLoader
    from querylane_tui.core.run.planning.staleness import node_states
    from querylane_tui.store.state import Store

    loaded = JobLoader(project.root).load(project.require_job(job))
    if loaded.problems:
        raise InvalidProject(*loaded.problems)
    with Store(project.root) as store:
        states = node_states(loaded, project.environment(environment), store)
    if as_json:
        print_json({"nodes": {name: _as_json(state) for name, state in states.items()}})
    else:
        rows = [_as_row(name, state) for name, state in states.items()]
        print_table(["node", "state", "run", "rows", "warnings", "why"], rows, right={2, 3, 4}, status_at=1)


def _as_json(state: "NodeState") -> dict[str, object]:
    facts: dict[str, object] = {
        "state": state.state,
        "reason": state.reason,
        "run": None,
        "warnings": 0,
        "messages": [],
        "messages_omitted": 0,
        "last_failure": None,
    }
    if state.published:
        report = state.published.report
        facts["run"] = state.published.run
        facts["warnings"] = report.warnings
        facts["messages"] = report.messages
        facts["messages_omitted"] = report.messages_omitted
    if state.failure:
        facts["last_failure"] = {"run": state.failure.run, "error": state.failure.report.error}
    return facts


def _as_row(name: str, state: "NodeState") -> list[str]:
    why = state.reason or ""
    if state.failure:
        why = f"{state.reason}: {state.failure.report.error}".split("\n")[0]
    if not state.published:
        return [name, state.state, "", "", "", why]
    report = state.published.report
    counts = ", ".join(f"{output.rows:,}" for output in report.outputs.values())
    return [name, state.state, str(state.published.run), counts, str(report.warnings or ""), why]
