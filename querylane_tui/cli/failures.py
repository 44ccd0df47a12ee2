"""What the command prints, and exits with, when it can't go on."""

import os
import sys
from collections.abc import Callable

import click

from querylane_tui.core.problems import BadRequest, InvalidProject, NodeError
from querylane_tui.core.wording import inert
from querylane_tui.store.errors import AlreadyRunning, NewerState, StoreError

FAILED = 1
BAD_USAGE = 2
STOPPED = 3
ALREADY_RUNNING = 4
CANCELLED = 130
_CODES: dict[type[BaseException], int] = {
    BadRequest: BAD_USAGE,
    InvalidProject: BAD_USAGE,
    NewerState: BAD_USAGE,
    AlreadyRunning: ALREADY_RUNNING,
    StoreError: FAILED,
    NodeError: FAILED,
    OSError: FAILED,
}


def exit_code_of(error: BaseException, redact: Callable[[str], str] = str) -> int:
    """Prints the error, and returns the exit code for it."""
    if isinstance(error, click.Abort | KeyboardInterrupt):
        return CANCELLED
    if isinstance(error, click.ClickException):
        error.show()
        return error.exit_code
    if isinstance(error, BrokenPipeError):  # `| head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), None)
    if code is None:
        import traceback

        text = "".join(traceback.format_exception(error)) + "This is a fault in querylane-tui. Please report it."
    elif isinstance(error, OSError) and error.filename:
        text = f"{error.filename}: {error.strerror}"
    else:
        text = str(error)
    click.echo(inert(redact(text), lines=True), err=True)
    return code or FAILED
