"""The dialog that lists what a column's rename changes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from querylane_tui.screens.shared.dialogs import Dialog
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.theme import text

if TYPE_CHECKING:
    from querylane_tui.core.editing.renaming_columns import Use


class UseList(Dialog[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "agree"), Binding("n", "close")]

    def __init__(self, title: str, uses: Sequence["Use"]) -> None:
        super().__init__()
        self._title = title
        self._uses = uses
        self._list = Listing()

    def compose(self) -> ComposeResult:
        hints = [("y", "Rename", None), ("n", "Leave it", None), ("↑↓", "Move", None)]
        yield from self.framed(self._title, self._list, hints=hints, large=True)

    def on_mount(self) -> None:
        entries = []
        for use in sorted(self._uses, key=lambda use: not use.is_left_to_the_user):
            mark, style = ("⚠ ", "yellow") if use.is_left_to_the_user else ("  ", "")
            entries.append(
                Entry(
                    text((f"{use.place.removeprefix('jobs/')}  ", "dim"), (use.text, style)), lead=text((mark, style))
                )
            )
        self._list.show(entries)

    def action_agree(self) -> None:
        self.dismiss(True)
