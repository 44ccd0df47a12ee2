"""The `querylane-tui` command. Each subcommand is a module, imported only when it is used."""

import atexit
import gc
import importlib
import os
import sys
from contextlib import suppress
from pathlib import Path

import click

from querylane_tui.cli.failures import exit_code_of

COMMANDS = (
    "demo",
    "init",
    "open",
    "import-dbt",
    "validate",
    "test",
    "run",
    "status",
    "state",
    "rollback",
    "backup",
    "restore",
    "show",
    "sql",
    "history",
    "report",
    "suggest",
    "compare",
    "review",
    "trace",
    "explain",
    "schedule",
    "daemon",
    "completion",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError as error:  # click would exit with 1, which means a failed run
            return exit_code_of(error)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in COMMANDS or ctx.resilient_parsing:
            return super().resolve_command(ctx, args)
        if args[0].startswith("-") or os.path.exists(args[0]):
            return super().resolve_command(ctx, ["open", *args])
        from querylane_tui.core.problems import unknown

        raise click.UsageError(unknown("command or folder", args[0], COMMANDS), ctx)


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    subcommand_metavar="[DIR | COMMAND]",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option(
    "-C",
    "folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Work on the project in this folder.",
)
@click.option("--job", metavar="JOB", help="Open the app at this job.")
@click.option("--run", type=int, metavar="ID", help="Open the app at this run.")
@click.version_option(package_name="querylane-tui")
@click.pass_context
def cli(context: click.Context, folder: Path | None, job: str | None, run: int | None) -> None:
    """SQL pipelines in the terminal that don't let bad data through.

    A job is a folder of SQL files that read each other. Each can report through messages and be
    guarded by checks; a failure publishes nothing, sends nothing and keeps the evidence.

    \b
    Without a command, this opens the app. To start:
      querylane-tui demo                    an example project, opened in the app
      querylane-tui run orders              run a job
      querylane-tui show orders revenue     print a node's rows

    \b
    Exit codes: 0 success (warnings too), 1 failed, 2 bad usage or invalid project,
    3 stopped by a check, 4 already running, 130 cancelled.
    """
    if context.invoked_subcommand is None:
        from querylane_tui.cli.open import open_app

        open_app(folder or Path(), job=job, run=run)


def main() -> None:
    code: int | None = 1
    # This runs after every other exit handler. Taking the interpreter and DuckDB apart would only cost time.
    atexit.register(lambda: _leave(code or 0))
    gc.set_threshold(50_000)  # starting makes many objects and little garbage
    # To find its plugins, pydantic would open a file of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    try:
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
        code = cli.main(prog_name="querylane-tui", standalone_mode=False)
        sys.stdout.flush()
    except SystemExit as leaving:
        code = leaving.code if isinstance(leaving.code, int | None) else 1
        raise
    except (Exception, KeyboardInterrupt) as error:
        code = exit_code_of(error)
    sys.exit(code or 0)


def _leave(code: int) -> None:
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
