"""What is wrong with a project, and where."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from querylane_tui.store.records import Choice

_PASSING_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EBUSY, errno.ENOMEM}


class Place(NamedTuple):
    """A line of a project file."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def problem(self, text: str) -> "Problem":
        return Problem(self.file, self.line, text)


@dataclass(frozen=True, order=True)
class Problem:
    """A mistake in a project file."""

    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.text}"


class InvalidProject(Exception):
    """The project's files must be fixed first. Nothing ran."""

    def __init__(self, *problems: Problem) -> None:
        self.problems = sorted(set(problems))
        super().__init__("\n".join(map(str, self.problems)))


class BadRequest(Exception):
    """The user asked for something that isn't there: a job, a node, an environment."""


class NodeError(Exception):
    """A node can't go on. `line` is in the node's SQL file."""

    def __init__(self, text: str, line: int | None = None) -> None:
        super().__init__(text)
        self.line = line


class NeedsChoice(NodeError):
    """A node can't go on until the user has decided something."""

    def __init__(self, text: str, choices: "list[Choice]") -> None:
        super().__init__(text)
        self.choices = choices


class MacroError(NodeError):
    """The cause is in a macro's file."""

    def __init__(self, macro: str, problem: Problem) -> None:
        super().__init__(f"In {macro}(), at {problem}")
        self.problem = problem


class TransientError(NodeError):
    """A node failed of something outside that may pass by itself, so a later try is worthwhile."""


class EngineLost(TransientError):
    """The engine can't be reached, so nothing more can be learnt about the data."""


class Cancelled(Exception):
    """The run was cancelled while this work was under way."""


def may_pass(error: BaseException | None) -> bool:
    """Whether an error, or what caused it, may pass by itself."""
    while error:
        if isinstance(error, TransientError):
            return True
        if isinstance(error, OSError) and error.errno in _PASSING_ERRNOS:
            return True
        error = error.__cause__
    return False


def choices_of(error: BaseException | None) -> "list[Choice]":
    """Returns the choices of an error, or of what caused it."""
    while error:
        if isinstance(error, NeedsChoice):
            return error.choices
        error = error.__cause__
    return []


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Wraps the import of an optional library, and says how to install it if it is missing."""
    try:
        yield
    except ImportError as error:
        from querylane_tui.core.extras import command_to_install

        raise NodeError(f"The {extra} driver isn't installed ({error}). Run: {command_to_install(extra)}") from error


_OUR_WORDS = {"not_null": "not_empty", "accepted_values": "allowed_values", "relationships": "references"}
"""For what dbt calls its tests."""


def nearest(name: str, known: Iterable[str]) -> str | None:
    """Returns the known name that the user probably meant, if there is one."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    if _OUR_WORDS.get(name.lower()) in by_lower_case:
        return _OUR_WORDS[name.lower()]
    completions = [each for each in by_lower_case if each.startswith(name.lower())]
    if len(name) > 2 and len(completions) == 1:
        return by_lower_case[completions[0]]
    matches = get_close_matches(name[:100].lower(), by_lower_case, n=1)
    if not matches:
        return None
    return by_lower_case[matches[0]]


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Returns a message such as `Unknown key 'onfail'.

    Did you mean 'on_fail'?`, or lists the choices if none is close.
    """
    choices = list(known)
    match = nearest(name, choices)
    if match:
        return f"Unknown {what} '{name}'. Did you mean '{match}'?"
    if not choices:
        return f"Unknown {what} '{name}'. There are none here."
    if len(choices) > 15:
        choices = [*choices[:15], "…"]
    return f"Unknown {what} '{name}'. Choose from: {', '.join(choices)}."
