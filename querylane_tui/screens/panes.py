"""The three panes, and the features' tabs in them."""

from collections.abc import Iterable, Iterator

from rich.text import Text
from textual.containers import Vertical
from textual.screen import Screen

from querylane_tui.screens.shared.tabs import Tab
from querylane_tui.widgets.pane import Pane


class Panes:
    def __init__(self, screen: Screen[None]) -> None:
        self.left = Pane(1, "nodes", id="left")
        self.upper = Pane(2, "code", id="upper")
        self.lower = Pane(3, "data", id="lower")
        self.right = Vertical(self.upper, self.lower, id="right")
        self.tabs: dict[str, Tab] = {}
        self._screen = screen

    def __iter__(self) -> Iterator[Pane]:
        return iter((self.left, self.upper, self.lower))

    def add(self, tabs: Iterable[Tab]) -> None:
        self.tabs |= {tab.id: tab for tab in tabs}

    def tabs_in(self, pane: Pane) -> list[Tab]:
        return [tab for tab in self.tabs.values() if tab.pane == pane.id]

    @property
    def focused(self) -> Pane:
        widget = self._screen.focused
        for pane in (self.upper, self.lower):
            if widget and pane in widget.ancestors:
                return pane
        return self.left

    @property
    def is_zoomed(self) -> bool:
        return self._screen.has_class("zoomed")

    def draw(self, pane: Pane) -> None:
        """Offers the tabs that apply to the selection, and draws the one in front."""
        titles = {}
        for tab in self.tabs_in(pane):
            title = tab.title()
            if title is not None:
                titles[tab.id] = title
        new_tabs = [self.tabs[id] for id in titles if id not in pane.tabs]
        pane.set_tabs(titles)
        for tab in new_tabs:
            if tab.takes_over_from == pane.active:
                pane.activate(tab.id)
        pane.set_caption(self.tabs[pane.active].draw() or Text())

    def show_tab(self, id: str, *, focus: bool) -> None:
        for pane in self:
            if id in pane.tabs:
                pane.activate(id)
                if focus:
                    self.zoom(pane if self.is_zoomed else None)
                    pane.enter()

    def zoom(self, zoomed: Pane | None) -> None:
        self._screen.set_class(zoomed is not None, "zoomed")
        self.right.display = zoomed is not self.left
        for pane in self:
            pane.display = zoomed in (None, pane)
            pane.set_class(pane is zoomed, "zoomed")
