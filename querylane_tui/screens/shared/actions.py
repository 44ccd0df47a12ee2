"""An action declares its handler, its keys and when it is available, all in one place.

The key bindings, the footer, the palette, the help and the manual's page on keys all come from these declarations.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from querylane_tui.screens.shared.state import WorkspaceState

SCOPES = {
    "everywhere": "Everywhere",
    "outside": "Outside text",
    "nodes": "Nodes",
    "code": "Code",
    "checks": "Checks",
    "data": "Data",
    "columns": "Columns",
    "log": "Log",
    "history": "Execution history",
}
"""Where an action's keys work, with the heading that the help gives each. Most are the id of a tab."""

EVERY_TAB = "*"

Condition = Callable[[WorkspaceState], object]
Handler = Callable[[Any], Awaitable[None] | None]
"""A method of a feature, which takes only `self`."""


@dataclass(frozen=True)
class Need:
    reason: str
    """What the user is told when the condition doesn't hold."""
    holds: Condition


@dataclass(frozen=True)
class Action:
    id: str
    """The name by which users rebind it, so it never changes."""
    label: str
    scope: str
    keys: str = ""
    """The keys in its scope, with commas between them."""
    letter: str = ""
    """For an action that works everywhere, a plain key that does the same outside text."""
    needs: tuple[Need, ...] = ()
    short: str = ""
    """The label for the footer."""
    footer: Mapping[str, int] = field(default_factory=dict)
    """The tabs whose footer offers the action, each with its position there. Low numbers come first."""
    offered_when: Condition = lambda state: True
    """Keeps an available action out of the footer while it is of no use."""
    in_the_console: str = ""
    """The id of the action that does the same for the console, and so takes this one's keys there."""

    def __call__(self, handler: Handler) -> "DeclaredAction":
        """Used as a decorator, declares a feature's method to be this action's handler."""
        return DeclaredAction(self, handler)

    @property
    def all_keys(self) -> list[str]:
        return [key for key in f"{self.letter},{self.keys}".split(",") if key]

    def why_not(self, state: WorkspaceState) -> str | None:
        """Says why the action is disabled, or returns None if it is available."""
        return next((need.reason for need in self.needs if not need.holds(state)), None)


@dataclass(frozen=True)
class DeclaredAction:
    action: Action
    handler: Handler


def declared_in(feature: type) -> list[DeclaredAction]:
    return [member for member in vars(feature).values() if isinstance(member, DeclaredAction)]
