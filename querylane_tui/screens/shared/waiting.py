"""A dialog that shows while work goes on in the background."""

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from rich.text import Text
from textual.app import ComposeResult

from querylane_tui.screens.shared.dialogs import Dialog
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.widgets.background import Background
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.theme import text

if TYPE_CHECKING:
    from querylane_tui.core.analysis.trials import Trial

T = TypeVar("T")


class Waiting(Dialog[list[T]]):
    """Closes with a list of the work's one result. Esc interrupts the work, and closes with None."""

    def __init__(self, title: str, work: Callable[[], T], interrupt: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self._title = title
        self._work = work
        self._interrupt = interrupt
        self._background = Background(self)
        self._lines = Listing()

    def compose(self) -> ComposeResult:
        self._lines.styles.height = 3
        yield from self.framed(self._title, self._lines)

    def on_mount(self) -> None:
        self._say(text(("Working…", "dim")))
        self._background.do(self._work, lambda found: self.dismiss([found]), lambda why: self._say(text(why)))

    def on_unmount(self) -> None:
        self._background.close()
        self._interrupt()

    def _say(self, words: Text) -> None:
        self._lines.show([Entry(words, lead=Text(), selectable=False)])


async def wait_for_trial(state: WorkspaceState, shell: Shell, title: str, work: Callable[["Trial"], T]) -> T | None:
    """Works on stored results behind a dialog. Returns None if the user gave up, or the work failed."""
    from querylane_tui.core.analysis.trials import Trial

    trial = Trial(state.results)
    found = await shell.ask(Waiting(title, lambda: work(trial), trial.interrupt))
    if not found:
        return None
    return found[0]
