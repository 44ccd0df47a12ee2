"""All that a feature may ask of the workspace around it."""

from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

from rich.text import Text
from textual.screen import Screen

from querylane_tui.core.sql.structure import Cursor
from querylane_tui.screens.shared.dialogs import Dialog
from querylane_tui.screens.shared.keys import Keys
from querylane_tui.screens.shared.requests import FeatureRequest
from querylane_tui.screens.shared.tabs import Tab

T = TypeVar("T")


class Shell(Protocol):
    keys: Keys

    @property
    def screen(self) -> Screen[object]:
        """The Textual screen, for timers, background work and the app."""

    @property
    def tab(self) -> Tab:
        """The tab that has the focus."""

    @property
    def is_editing(self) -> bool:
        """Whether plain keys would be typed into the editor."""

    def cursor_in_code(self) -> Cursor: ...

    def say(self, words: str | Text | None) -> None:
        """Shows a line in the footer, until the next key."""

    def complain(self, words: str) -> None:
        """Shows an error in the footer, until the next key."""

    def copy_text(self, copied: str) -> None: ...

    async def ask(self, dialog: Dialog[T]) -> T | None:
        """Opens a dialog, and returns its answer. Call it from an action, or inside `attempt`."""

    def show_tab(self, id: str, *, focus: bool = True) -> None: ...

    def suggest_tab(self, id: str | None) -> None:
        """Shows a tab of the lower pane until the user selects something else. None goes back to the user's own tab."""

    def attempt(self, work: Callable[[], Awaitable[None] | None]) -> None:
        """Starts work that may wait for dialogs. An expected error is shown in the footer."""

    async def perform(self, id: str) -> None:
        """Runs an action, or says why it is disabled."""

    async def request(self, request: FeatureRequest) -> None:
        """Hands a request to the feature that knows it."""
