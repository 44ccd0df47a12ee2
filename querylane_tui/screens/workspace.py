"""The workspace lays out the features' tabs, redraws them when the state changes, and runs their actions."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import ClassVar, TypeVar

from rich.text import Text
from textual import on
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.message import Message
from textual.screen import Screen
from textual.widgets import TextArea

from querylane_tui.core.sql.structure import Cursor
from querylane_tui.core.wording import counted
from querylane_tui.screens.bars import footer_hints, whereabouts
from querylane_tui.screens.navigation import Navigation
from querylane_tui.screens.panes import Panes
from querylane_tui.screens.registry import FEATURES
from querylane_tui.screens.shared.actions import Action, declared_in
from querylane_tui.screens.shared.dialogs import Dialog
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.keys import Keys
from querylane_tui.screens.shared.requests import FeatureRequest
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.tabs import Tab
from querylane_tui.widgets.background import EXPECTED
from querylane_tui.widgets.bars import KeyBar, TopBar
from querylane_tui.widgets.listing import Listing
from querylane_tui.widgets.textual_internals import add_bindings
from querylane_tui.widgets.theme import status, text

T = TypeVar("T")
F = TypeVar("F", bound=Feature)
_LINES_AROUND_CODE = 4
_LOWEST_UPPER_PANE = 12


def all_actions() -> list[Action]:
    return [declared.action for feature in (*FEATURES, Navigation) for declared in declared_in(feature)]


class Workspace(Screen[None], inherit_bindings=False):
    """The app's main screen. To the features it is their Shell, which documents these methods."""

    DEFAULT_CSS = """
    Workspace #left { width: 28%; min-width: 26; max-width: 52; }
    Workspace.narrow #left { min-width: 18; }
    Workspace #upper { height: 45%; }
    Workspace.short #upper:focus-within { height: 65%; }
    Workspace.short.answering #upper:focus-within { height: 45%; }
    Workspace #lower { height: 1fr; }
    Workspace #body { height: 1fr; }
    Workspace.zoomed Pane.zoomed { width: 100% !important; max-width: 100% !important; height: 100% !important; }
    """
    BINDINGS: ClassVar = [("tab", "app.focus_next"), ("shift+tab", "app.focus_previous")]
    ALLOW_SELECT = False
    VERTICAL_BREAKPOINTS = [(0, "short"), (36, "tall")]  # noqa: RUF012
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (76, "wide")]  # noqa: RUF012

    def __init__(
        self, state: WorkspaceState, chosen_keys: Mapping[str, Sequence[str]], when_ready: Callable[[], object]
    ) -> None:
        super().__init__()
        self.state = state
        self.keys = Keys(all_actions(), chosen_keys)
        state.key_names = self.keys.names()
        self.panes = Panes(self)
        self.features = [feature(state, self) for feature in FEATURES]
        self.features.append(Navigation(state, self, self.panes))
        self._handlers: dict[str, Callable[[], Awaitable[None] | None]] = {}
        for feature in self.features:
            self.panes.add(feature.tabs())
            for declared in declared_in(type(feature)):
                self._handlers[declared.action.id] = partial(declared.handler, feature)
        self._when_ready = when_ready
        self._top_bar = TopBar()
        self._footer = KeyBar()
        self._is_furnished = False
        self._is_outdated = False
        self._drawn_selection = state.selected

    def feature(self, kind: type[F]) -> F:
        return next(feature for feature in self.features if isinstance(feature, kind))

    def compose(self) -> ComposeResult:
        with self.app.batch_update():
            yield self._top_bar
            with Horizontal(id="body"):
                with self.panes.left:
                    yield from (tab.view for tab in self.panes.tabs_in(self.panes.left))
                yield self.panes.right
            yield self._footer

    def on_mount(self) -> None:
        self._draw()
        self.panes.left.enter()
        self.call_after_refresh(self._furnish)

    async def _furnish(self) -> None:
        """Mounts the rest of the screen, once the tree has been painted."""
        with self.app.batch_update():
            for pane in (self.panes.upper, self.panes.lower):
                await pane.mount(*(tab.view for tab in self.panes.tabs_in(pane)))
            self._is_furnished = True
            self._bind_keys()
            self._draw()
        for observable in (self.state, *self.features):
            observable.listen(self._outdate)
        for feature in self.features:
            feature.start()
        self._when_ready()

    def _bind_keys(self) -> None:
        add_bindings(self, self.keys.default_bindings("everywhere", "outside"))
        for tab in self.panes.tabs.values():
            add_bindings(tab.key_target or tab.view, self.keys.default_bindings(tab.id))
        self.app.set_keymap(self.keys.keymap())

    def on_unmount(self) -> None:
        self.leave()
        for feature in self.features:
            feature.close()

    def leave(self) -> None:
        """Keeps what is unsaved, and lets a run go on without the app."""
        for feature in self.features:
            feature.leave()

    def _outdate(self) -> None:
        """Hears of each change of state. Several changes in a row lead to one redraw."""
        if not self._is_outdated:
            self._is_outdated = True
            self.call_later(self.catch_up)

    def catch_up(self) -> None:
        """Redraws now if the state has changed, for what is about to rely on the screen."""
        if self._is_outdated:
            self._draw()

    def _draw(self) -> None:
        # What the features change while they draw needs no further redraw.
        self._is_outdated = True
        panes = self.panes
        if self.state.selected != self._drawn_selection:
            self._drawn_selection = self.state.selected
            panes.lower.make_detour(None)
        self.set_class(self.state.reply is not None or self.state.is_in_console, "answering")
        if self._is_furnished:
            for feature in self.features:
                feature.draw()
            panes.draw(panes.upper)
            panes.draw(panes.lower)
        panes.draw(panes.left)
        headlines = filter(None, (feature.headline() for feature in self.features))
        self._top_bar.show(whereabouts(self.state), text((" · ", "dim")).join(headlines))
        self._fit_the_upper_pane()
        self._draw_footer()
        self._is_outdated = False

    def _fit_the_upper_pane(self) -> None:
        """On a tall screen, short code leaves its room to the rows, until the user enters it."""
        upper = self.panes.upper
        is_at_rest = self.has_class("tall") and upper.active == "code" and self.panes.focused is not upper
        editors = upper.query(TextArea) if is_at_rest else ()
        lines = next((editor.wrapped_document.height for editor in editors), None)
        upper.styles.max_height = None if lines is None else max(lines + _LINES_AROUND_CODE, _LOWEST_UPPER_PANE)

    def _draw_footer(self) -> None:
        tab = self.tab
        # While the user only passes through the Code tab, its keys don't work yet, and Enter edits as in Settings.
        if tab.key_target and self.focused is tab.view:
            tab = self.panes.tabs["settings"]
        self._footer.show(*footer_hints(self.state, self.keys, tab, in_text=self.is_editing))

    @property
    def tab(self) -> Tab:
        return self.panes.tabs[self.panes.focused.active]

    @property
    def is_editing(self) -> bool:
        return isinstance(self.focused, TextArea) and not self.focused.read_only

    def cursor_in_code(self) -> Cursor:
        return self.panes.tabs["code"].pointer().in_text

    def say(self, words: str | Text | None) -> None:
        self._footer.say(None if words is None else text(words))

    def complain(self, words: str) -> None:
        self.say(text(status("error", f"✗ {words}")))

    def copy_text(self, copied: str) -> None:
        self.app.copy_to_clipboard(copied)
        self.say(f"Copied {counted(len(copied), 'character')}")

    async def ask(self, dialog: Dialog[T]) -> T | None:
        self.catch_up()
        return await self.app.push_screen_wait(dialog)

    def show_tab(self, id: str, *, focus: bool = True) -> None:
        # The tab may apply only to a selection that hasn't been drawn yet.
        self.catch_up()
        self.panes.show_tab(id, focus=focus)
        self._draw()

    def suggest_tab(self, id: str | None) -> None:
        self.catch_up()
        self.panes.lower.make_detour(id)
        self._outdate()

    def attempt(self, work: Callable[[], Awaitable[None] | None]) -> None:
        async def guarded() -> None:
            try:
                await _finish(work())
            except EXPECTED as error:
                self.complain(str(error))
            self.catch_up()

        self.run_worker(guarded(), group="action")

    async def perform(self, id: str) -> None:
        self.catch_up()
        action = self.keys.meant_by(id, self.state)
        reason = action.why_not(self.state)
        if reason:
            self.complain(reason)
            return
        tab = self.panes.tabs.get(action.scope)
        if tab and self.focused is not (tab.key_target or tab.view):
            self.show_tab(tab.id)
        await _finish(self._handlers[action.id]())

    async def request(self, request: FeatureRequest) -> None:
        for feature in self.features:
            await feature.handle(request)

    def action_do(self, id: str) -> None:
        self.attempt(partial(self.perform, id))

    @on(Message)
    def _pass_on(self, message: Message) -> None:
        for feature in self.features:
            feature.on_message(message)

    def on_listing_chosen(self, event: Listing.Chosen) -> None:
        tab = self.panes.tabs.get(event.listing.id or "")
        if tab and tab.choose:
            self.attempt(partial(tab.choose, event))

    def on_grid_moved(self) -> None:
        # Only the caption changes, and a whole redraw would slow down scrolling.
        self.panes.draw(self.panes.lower)

    def on_pane_switched(self) -> None:
        self._outdate()

    def on_descendant_focus(self) -> None:
        self._fit_the_upper_pane()
        self._draw_footer()


async def _finish(outcome: Awaitable[None] | None) -> None:
    if inspect.isawaitable(outcome):
        await outcome
