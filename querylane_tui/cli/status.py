from typing import TYPE_CHECKING

import click

from querylane_tui.cli.options import current_project, environment_option, folder_option, job_argument, json_option

if TYPE_CHECKING:
    from querylane_tui.core.run.staleness import NodeState


@click.command("status", short_help="Show which results are valid, and why the others aren't.")
@job_argument
@environment_option
@json_option
@folder_option
def command(job: str, environment: str | None, as_json: bool) -> None:
    """Show the state of each node of JOB.

    \b
    valid   its published result follows from the project as it is now
    stale   its result is still readable, but something has changed or failed since
    none    it has never been published

    `querylane-tui run JOB --stale` runs what isn't valid.
    """
    from querylane_tui.cli.output import print_json, print_table
    from querylane_tui.core.problems import InvalidProject
    from querylane_tui.core.project.loader import JobLoader
    from querylane_tui.core.run.staleness import node_states
    from querylane_tui.store.state import Store

    project = current_project()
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
