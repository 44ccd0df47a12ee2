import click

from querylane_tui.cli.options import current_project, environment_option, folder_option, job_argument, json_option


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
    nodes = {}
    rows = []
    for name, state in states.items():
        published = state.published
        failure = state.failure
        report = published.report if published else None
        nodes[name] = {
            "state": state.state,
            "reason": state.reason,
            "run": published.run if published else None,
            "warnings": report.warnings if report else 0,
            "messages": report.messages if report else [],
            "messages_omitted": report.messages_omitted if report else 0,
            "last_failure": {"run": failure.run, "error": failure.report.error} if failure else None,
        }
        counts = ""
        if report:
            counts = ", ".join(f"{output.rows:,}" for output in report.outputs.values())
        if failure:
            why = f"{state.reason}: {failure.report.error}".split("\n")[0]
        else:
            why = state.reason or ""
        rows.append(
            [
                name,
                state.state,
                str(published.run) if published else "",
                counts,
                str(nodes[name]["warnings"] or ""),
                why,
            ]
        )
    if as_json:
        print_json({"nodes": nodes})
    else:
        print_table(["node", "state", "run", "rows", "warnings", "why"], rows, right={2, 3, 4}, meaning=1)
