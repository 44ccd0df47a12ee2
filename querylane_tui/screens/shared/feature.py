"""The base of every feature."""

from collections.abc import Sequence

from rich.text import Text
from textual.message import Message

from querylane_tui.core.project.job import Job, Node
from querylane_tui.screens.shared.observable import Observable
from querylane_tui.screens.shared.requests import FeatureRequest
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.tabs import Tab


class Feature(Observable):
    """A part of the app. It declares its actions with `@Action(...)`, and overrides the hooks that it needs.

    The screen is redrawn after any change to the shared state, or to one of the feature's own public attributes.
    """

    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        self.state = state
        self.shell = shell

    @property
    def job(self) -> Job:
        """The selected job. The selection can move during an `await`, so use `state.job_at` after one."""
        return self.state.job_at(self.state.selected)

    @property
    def node(self) -> Node:
        """The selected node. The selection can move during an `await`, so use `state.node_at` after one."""
        return self.state.node_at(self.state.selected)

    def tabs(self) -> Sequence[Tab]:
        return ()

    def headline(self) -> Text:
        """Returns the feature's part of the top bar."""
        return Text()

    def draw(self) -> None:
        """Brings up to date what must follow the state even while its tab isn't in front."""

    def on_message(self, message: Message) -> None:
        """Hears each message that the workspace's widgets post."""

    async def handle(self, request: FeatureRequest) -> None:
        """Answers the requests that the feature knows, and ignores the others."""

    def start(self) -> None:
        """Begins background work, once the whole screen is there."""

    def leave(self) -> None:
        """Saves what must outlive the app. It is also called on a hang-up or a crash, so it must not draw."""

    def close(self) -> None:
        """Ends background work."""
