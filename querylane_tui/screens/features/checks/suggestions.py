"""The list of suggested checks, to tick and add."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from querylane_tui.screens.shared.dialogs import Dialog
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.theme import status, text

if TYPE_CHECKING:
    from querylane_tui.core.analysis.suggesting import Suggestion


class SuggestionList(Dialog[list["Suggestion"]]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("space", "tick"), Binding("a", "all")]

    def __init__(self, title: str, suggestions: Sequence["Suggestion"]) -> None:
        super().__init__()
        self._title = title
        self._suggestions = suggestions
        self._ticked: set[int] = set()
        self._list = Listing()

    def compose(self) -> ComposeResult:
        hints = [("Space", "Tick", None), ("a", "All or none", None), ("Enter", "Add the ticked", None)]
        yield from self.framed(self._title, self._list, hints=hints, large=True)

    def on_mount(self) -> None:
        self._show(0)

    def action_tick(self) -> None:
        self._ticked ^= {self._list.value}
        self._show(self._list.value + 1)

    def action_all(self) -> None:
        if self._ticked:
            self._ticked = set()
        else:
            self._ticked = set(range(len(self._suggestions)))
        self._show(self._list.value)

    def on_listing_chosen(self) -> None:
        if self._ticked:
            self.dismiss([self._suggestions[index] for index in sorted(self._ticked)])
        else:
            self.action_tick()

    def _show(self, cursor: int) -> None:
        entries = []
        for index, suggestion in enumerate(self._suggestions):
            title = suggestion.check.title
            if "output" in suggestion.table:
                title = f"{suggestion.table['output']}: {title}"
            box = status("success", "[x] ") if index in self._ticked else "[ ] "
            entries.append(Entry(text(title, (f"  {suggestion.evidence}", "dim")), index, lead=text(box)))
        self._list.show(entries, cursor)
