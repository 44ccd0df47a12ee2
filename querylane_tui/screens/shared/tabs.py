"""What a feature declares about each of its tabs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rich.text import Text
from textual.widget import Widget

from querylane_tui.core.sql.structure import Cursor
from querylane_tui.widgets.listing import Listing


class Pointer(NamedTuple):
    """What is under a tab's cursor."""

    check: int | None = None
    """The position of one of the selected node's checks."""
    column: str | None = None
    in_text: Cursor = Cursor(0, 0)


@dataclass(frozen=True)
class Tab:
    pane: Literal["left", "upper", "lower"]
    view: Widget
    """The tab's content. Its id is the tab's id."""
    title: Callable[[], Text | None]
    """Returns None while the tab doesn't apply to the selection."""
    draw: Callable[[], Text | None]
    """Brings the view up to date while it is in front, and returns the pane's caption."""
    key_target: Widget | None = None
    """The widget inside the view that takes the tab's keys, if the view doesn't itself."""
    enter_label: str | Callable[[], str] = ""
    """What Enter does, for the footer."""
    choose: Callable[[Listing.Chosen], Awaitable[None] | None] | None = None
    """Handles Enter or a double click, where the view is a list."""
    filter: Callable[[], Awaitable[bool]] | None = None
    """Asks for a filter. It returns False if there is nothing to filter, and the node tree is filtered instead."""
    copy: Callable[[], None] | None = None
    has_selection: Callable[[], bool] = lambda: False
    pointer: Callable[[], Pointer] = Pointer
    takes_over_from: str | None = None
    """A tab that gives way to this one at the moment when this one starts to apply."""

    @property
    def id(self) -> str:
        assert self.view.id
        return self.view.id
