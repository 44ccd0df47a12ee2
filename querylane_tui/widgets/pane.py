"""A numbered pane, with its tabs in its top border."""

from collections.abc import Mapping

from rich.text import Text
from textual.containers import Container
from textual.content import Content
from textual.events import Click
from textual.message import Message
from textual.style import Style
from textual.widget import Widget

from querylane_tui.widgets.theme import text


class Pane(Container):
    DEFAULT_CSS = """
    Pane {
        border: round $faint;
        border-title-color: $foreground;
        border-subtitle-color: $foreground;
        &:focus-within { border: heavy $primary; }
        & > * { height: 1fr; }
    }
    """

    class Switched(Message):
        pass

    def __init__(self, number: int, active: str, *, id: str) -> None:
        super().__init__(id=id)
        self.active = active
        self._wanted = active
        self._drawn_title: Content | None = None
        self._drawn_caption: Content | None = None
        self._detour: str | None = None
        self._number = number
        self.tabs: Mapping[str, Text] = {}

    @property
    def view(self) -> Widget:
        return self.get_child_by_id(self.active)

    def set_tabs(self, tabs: Mapping[str, Text]) -> None:
        """Sets the titles of the tabs that apply now, by the id of their view."""
        self.tabs = tabs
        self._turn_to(next(tab for tab in (self._detour, self._wanted, *tabs) if tab in tabs) or "")

    def set_caption(self, caption: Text) -> None:
        content = None
        if caption:
            content = Content.from_rich_text(caption, self.app.console)
        if content != self._drawn_caption:
            self._drawn_caption = content
            self.border_subtitle = content

    def activate(self, tab: str) -> None:
        """Brings a tab to the front. The pane comes back to it whenever it applies."""
        self._wanted = tab
        self._detour = None
        self._turn_to(tab)

    def make_detour(self, tab: str | None) -> None:
        """From the next redraw, shows a tab that the user didn't ask for. None goes back to theirs."""
        self._detour = tab

    def _turn_to(self, tab: str) -> None:
        had_focus = self.has_focus_within
        switched = tab != self.active
        self.active = tab
        title = Content(f"{self._number} ")
        for position, (id, label) in enumerate(self.tabs.items()):
            styled = text(label)
            if id == tab and len(self.tabs) > 1:
                styled = text(" ", label, " ")
                styled.stylize_before("bold reverse")
            if position:
                title += Content(" │ ")
            title += Content.from_rich_text(styled, self.app.console).stylize(Style.from_meta({"tab": id}))
        if title != self._drawn_title or switched:
            self._drawn_title = title
            self.border_title = title
        for child in self.children:
            child.display = child.id == tab
        if switched and had_focus:
            self.enter()

    def cycle(self, by: int) -> None:
        tabs = list(self.tabs)
        self.activate(tabs[(tabs.index(self.active) + by) % len(tabs)])

    def enter(self) -> None:
        view = self.view
        self.screen.set_focus(next((each for each in (*view.query("*"), view) if each.can_focus), None))

    def on_click(self, event: Click) -> None:
        if event.widget is self and self.children:
            self.activate(event.style.meta.get("tab", self.active))
            self.enter()
            self.post_message(self.Switched())
