import gc
from datetime import UTC, datetime

import click

from querylane_tui.cli.failures import FAILED
from querylane_tui.cli.options import current_project, folder_option, json_option, project_root
from querylane_tui.core.wording import inert


@click.group(
    "daemon", invoke_without_command=True, subcommand_metavar="[COMMAND]", short_help="Run the jobs' schedules."
)
@folder_option
@click.pass_context
def command(context: click.Context) -> None:
    """Run the schedules of the project's jobs. Edits take effect without a restart.

    Without a command it stays in the foreground and prints JSON log lines, as systemd or a container wants.
    """
    if context.invoked_subcommand is None:
        import asyncio

        from querylane_tui.daemon.scheduler import Daemon
        from querylane_tui.store.state import Store

        gc.set_threshold(700)  # Python's default, since the one for short commands would let garbage pile up
        root = project_root()
        with Store(root) as store, store.presence.as_the_daemon():
            asyncio.run(Daemon(root, store).serve())


@command.command()
@folder_option
def start() -> None:
    """Start it in the background, to outlive this login."""
    from querylane_tui.core.daemon_control import start_daemon
    from querylane_tui.store.state import Store

    with Store(project_root()) as store:
        pid = start_daemon(store)
        click.echo(f"The daemon is running, as process {pid}. To have it start at boot: querylane-tui daemon install")


@command.command()
@folder_option
def stop() -> None:
    """Stop it. Runs get a few seconds to finish."""
    from querylane_tui.core.daemon_control import stop_daemon
    from querylane_tui.store.state import Store

    with Store(project_root()) as store:
        if stop_daemon(store):
            click.echo("The daemon has stopped.")
        else:
            click.echo("The daemon wasn't running.")


@command.command()
@json_option
@folder_option
def status(as_json: bool) -> int:
    """Say whether it runs, and what is next. Exits with 0 only if it runs."""
    from querylane_tui.cli.output import print_json
    from querylane_tui.core.project.loader import read_job_settings
    from querylane_tui.core.project.local_zone import adopt_zone
    from querylane_tui.core.project.project import Project
    from querylane_tui.store.state import Store

    root = project_root()
    with Store(root) as store:
        pid = store.presence.daemon_pid()
        zone = store.presence.daemon_zone()
    if zone is not None:  # a schedule without a zone fires in the daemon's, which needn't be this shell's
        adopt_zone(zone)
    rules = {job: read_job_settings(root, job).schedule for job in Project(root).job_names()}
    coming = {
        job: rule.next_after(datetime.now(UTC)).isoformat()
        for job, rule in rules.items()
        if rule and rule.has_coming_times
    }
    following = {job: rule.after for job, rule in rules.items() if rule and rule.enabled and rule.after}
    if as_json:
        print_json({"running": pid is not None, "pid": pid, "next": coming, "after": following})
    else:
        if pid:
            click.echo(f"The daemon is running, as process {pid}.")
        else:
            click.echo("The daemon isn't running: querylane-tui daemon start")
        for job, due in coming.items():
            click.echo(f"  {job} is due at {due}")
        for job, leaders in following.items():
            click.echo(inert(f"  {job} runs after {' and '.join(leaders)}"))
    if pid:
        return 0
    return FAILED


@command.command()
@folder_option
def install() -> None:
    """Write a systemd user unit, or on macOS a launchd agent."""
    from querylane_tui.daemon.services import service_for
    from querylane_tui.store.files import write_atomically

    project = current_project()
    service = service_for(project.root, project.environment_variables())
    write_atomically(service.path, service.content)
    click.echo(f"Wrote {service.path}\n\n{service.advice}")
