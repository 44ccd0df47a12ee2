"""The three panes. This lays them out, keeps them in step with the desk, and hands each action to its owner."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import ClassVar, TypeVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import BindingsMap
from textual.containers import Horizontal, Vertical
from textual.dom import DOMNode
from textual.screen import Screen

from querylane_tui.core.wording import compact, counted
from querylane_tui.screens import availability, presenting
from querylane_tui.screens.authoring import Authoring
from querylane_tui.screens.bookkeeping import Bookkeeping
from querylane_tui.screens.commanding import Commanding
from querylane_tui.screens.connecting import Connecting
from querylane_tui.screens.desk import Desk
from querylane_tui.screens.dialogs import Dialog
from querylane_tui.screens.editing import Editing
from querylane_tui.screens.insight import Insight
from querylane_tui.screens.inspecting import Inspecting
from querylane_tui.screens.navigating import Navigating
from querylane_tui.screens.running import Running
from querylane_tui.screens.scheduling import Scheduling, daemon_news
from querylane_tui.screens.watching import Watching
from querylane_tui.widgets.actions import ACTIONS, Action, Keymap, bindings
from querylane_tui.widgets.background import EXPECTED
from querylane_tui.widgets.bars import KeyBar, TopBar
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.looks import status, text
from querylane_tui.widgets.node_tree import Item, NodeTree
from querylane_tui.widgets.pane import Pane

T = TypeVar("T")


class Workspace(Screen[None], inherit_bindings=False):
    DEFAULT_CSS = """
    Workspace #left { width: 28%; min-width: 26; max-width: 52; }
    Workspace #upper { height: 45%; }
    Workspace.short #upper:focus-within { height: 65%; }
    Workspace #lower { height: 1fr; }
    Workspace #body { height: 1fr; }
    Workspace.zoomed Pane.zoomed { width: 100% !important; max-width: 100% !important; height: 100% !important; }
    """
    BINDINGS: ClassVar = [("tab", "app.focus_next"), ("shift+tab", "app.focus_previous")]
    ALLOW_SELECT = False
    VERTICAL_BREAKPOINTS = [(0, "short"), (36, "tall")]  # noqa: RUF012

    def __init__(self, desk: Desk, keymap: Keymap, when_ready: Callable[[], object]) -> None:
        super().__init__()
        self.desk = desk
        self.keymap = keymap
        self.nodes = NodeTree()
        self.lists = {name: Listing(id=name) for name in ("checks", "settings", "columns", "log", "graph")}
        self.left = Pane(1, "nodes", id="left")
        self.upper = Pane(2, "code", id="upper")
        self.lower = Pane(3, "data", id="lower")
        self.editing = Editing(self)
        self.inspecting = Inspecting(self)
        self.running = Running(self)
        self.bookkeeping = Bookkeeping(self)
        self.authoring = Authoring(self)
        self.commanding = Commanding(self)
        self.watching = Watching(self)
        self.connecting = Connecting(self)
        self.scheduling = Scheduling(self)
        self.navigating = Navigating(self)
        self.ready = False
        self._when_ready = when_ready
        self._top = TopBar()
        self._keys = KeyBar()
        self._filled: dict[str, object] = {}
        self._due = False
        self._own_bindings: dict[DOMNode, BindingsMap] = {}

    def compose(self) -> ComposeResult:
        with self.app.batch_update():
            yield self._top
            with Horizontal(id="body"):
                with self.left:
                    yield self.nodes
                yield Vertical(self.upper, self.lower, id="right")
            yield self._keys

    def on_mount(self) -> None:
        if len(self.desk.snapshot.jobs) > 3:
            self.nodes.folded = {Item("job", name) for name in self.desk.snapshot.jobs}
        else:
            self.nodes.folded = set()
        self.present()
        self.set_focus(self.nodes)
        self.call_after_refresh(self._furnish)

    async def _furnish(self) -> None:
        """The rest of the screen, once the tree is painted."""
        lists = self.lists
        with self.app.batch_update():
            await self.upper.mount(self.editing.view, lists["checks"], lists["settings"])
            await self.lower.mount(
                self.inspecting.data, lists["columns"], self.inspecting.chart, lists["log"], lists["graph"]
            )
            self.ready = True
            self.bind_keys(self.keymap)
            self.select(self.desk.selected)
        self.watching.start()
        self.set_timer(1, self.running.warm_up)
        self._when_ready()

    def on_unmount(self) -> None:
        self.leave()
        self.watching.close()
        self.editing.close()

    def leave(self) -> None:
        """Keeps what is unsaved, and lets a run go on without us."""
        self.editing.capture()
        self.keep_drafts()
        self.running.leave()

    def bind_keys(self, keymap: Keymap) -> None:
        self.keymap = keymap
        owners: dict[DOMNode, list[str]] = {
            self: ["everywhere", "outside"],
            self.nodes: ["nodes"],
            self.editing.view.editor: ["code"],
        }
        owners |= {self.inspecting.data.grid: ["data"]} | {view: [name] for name, view in self.lists.items()}
        for owner, scopes in owners.items():
            ours = BindingsMap([binding for scope in scopes for binding in bindings(scope, keymap)])
            owner._bindings = BindingsMap.merge([ours, self._own_bindings.setdefault(owner, owner._bindings)])
        self.present()

    @property
    def pane(self) -> Pane:
        return next((pane for pane in (self.upper, self.lower) if self.focused in pane.walk_children()), self.left)

    @property
    def scope(self) -> str:
        return self.pane.active

    @property
    def is_editing(self) -> bool:
        return self.focused is self.editing.view.editor and not self.editing.view.editor.read_only

    def why_not(self, action: Action) -> str | None:
        return availability.why_not(self, action)

    def select(self, item: Item) -> None:
        self.nodes.is_ahead = False
        if item != self.desk.selected:
            self.lower.make_detour(None)
        self.desk.select(item)
        self.present()

    def reload(self, environment: str | None = None) -> None:
        self.desk.reload(environment)
        self.present()

    def show_tab(self, tab: str, *, focus: bool = True) -> None:
        for pane in (self.left, self.upper, self.lower):
            if tab in pane.tabs:
                pane.activate(tab)
                if focus:
                    self.navigating.zoom(pane if self.has_class("zoomed") else None)
                    pane.enter()
        self.present()

    def present(self) -> None:
        desk = self.desk
        self._due = False
        self.left.set_tabs({"nodes": text("Nodes")})
        self.left.set_caption(text(status("info", f"/{self.nodes.filter}" if self.nodes.filter else "")))
        if self.ready:
            self.editing.present()
            self._present_tabs()
            if self.upper.active != "code":
                if self.upper.active == "checks":
                    entries = presenting.check_entries
                else:
                    entries = presenting.setting_entries
                self.fill(self.upper.active, list(entries(desk)))
            self.lower.set_caption(self.inspecting.present(self.lower.active))
        if self.nodes.is_ahead:
            cursor = self.nodes.value
        else:
            cursor = desk.selected
        self.nodes.draw(desk.snapshot, desk.progress(), desk.drafts.by_file, cursor)
        news = daemon_news(desk.snapshot)
        headline = self.running.headline
        self._top.show(presenting.whereabouts(desk), news + headline if headline else news[:-3])
        self._keys.show(*availability.footer_hints(self))

    def present_soon(self) -> None:
        """For news that can come hundreds of times a second."""
        if not self._due:
            self._due = True
            self.set_timer(0.08, self.present)

    def fill(self, name: str, entries: Sequence[Entry], at: object = None) -> None:
        """The cursor stays where it is for as long as the list is about the same thing."""
        view = self.lists[name]
        subject = self.desk.selected, [each.run for _, each in self.desk.executions()] if name == "log" else None
        start = next((index for index, entry in enumerate(entries) if at and entry.value == at), 0)
        view.show(entries, view.cursor or 0 if self._filled.get(name) == subject else start)
        self._filled[name] = subject

    def _present_tabs(self) -> None:
        desk = self.desk
        node = self.desk.node
        upper = {"code": text("Code")}
        lower = {}
        if desk.view and not node:
            upper |= {"settings": text("Settings")}
        elif node:
            if node.chart:
                upper = {}
            else:
                upper = upper | {"checks": text("Checks", f" {len(node.checks)}" if node.checks else "")}
            upper |= {"settings": text("Settings")}
            lower = {"data": text("Data"), "columns": text("Columns")} | (
                {"chart": text("Chart")} if node.chart else {}
            )
        executions = [execution.report for _, execution in desk.executions()]
        warnings = status(
            "warning", f" ⚠ {compact(executions[-1].warnings)}" if executions and executions[-1].warnings else ""
        )
        lower["log"] = text(
            "Log", status("failed", " ✗" if executions and executions[-1].status == "failed" else ""), warnings
        )
        self.upper.set_tabs(upper)
        arrives_at_a_chart = "chart" in lower and "chart" not in self.lower.tabs
        self.lower.set_tabs(lower | ({"graph": text("Graph")} if desk.view else {}))
        if arrives_at_a_chart and self.lower.active == "data":
            self.lower.activate("chart")
        unsaved = status("warning", " * unsaved" if desk.file in desk.drafts.by_file else "")
        self.upper.set_caption(text((desk.file or (node and node.settings.template) or "", "dim"), unsaved))

    def say(self, words: str | Text | None) -> None:
        """In the footer, until the next key."""
        self._keys.say(None if words is None else text(words))

    def complain(self, words: str) -> None:
        self.say(text(status("error", f"✗ {words}")))

    def copy(self, copied: str) -> None:
        self.app.copy_to_clipboard(copied)
        self.say(f"Copied {counted(len(copied), 'character')}")

    def keep_drafts(self) -> None:
        try:
            self.desk.drafts.flush()
        except OSError as error:
            self.complain(f"Can't keep a copy of unsaved text: {error.strerror}")

    async def ask(self, dialog: Dialog[T]) -> T | None:
        return await self.app.push_screen_wait(dialog)

    def attempt(self, work: Callable[[], Awaitable[None] | None]) -> None:
        """Runs an action, which may wait for dialogs. What goes wrong with files is said in the footer."""

        async def guarded() -> None:
            try:
                outcome = work()
                if inspect.isawaitable(outcome):
                    await outcome
            except EXPECTED as error:
                self.complain(str(error))

        self.run_worker(guarded(), group="action")

    def action_do(self, id: str) -> None:
        action = ACTIONS[id]
        reason = self.why_not(action)
        if reason:
            self.complain(reason)
            return
        if action.scope != self.scope or action.scope == "code":
            self.show_tab(action.scope)
        owners = (
            self.navigating,
            self.editing,
            self.inspecting,
            self.running,
            self.bookkeeping,
            self.authoring,
            self.commanding,
            self.connecting,
            self.scheduling,
            Insight(self),
        )
        self.attempt(next(method for owner in owners if (method := getattr(owner, f"do_{id}", None))))

    def on_listing_moved(self, event: Listing.Moved) -> None:
        if event.listing is self.nodes and event.value == self.nodes.value:
            self.select(event.value)
        elif event.listing is self.lists["checks"]:
            self.present()

    def on_listing_chosen(self, event: Listing.Chosen) -> None:
        self.navigating.open_chosen(event)

    def on_code_view_edited(self) -> None:
        self.editing.edited()

    def on_grid_chosen(self) -> None:
        self.inspecting.view_cell()

    def on_grid_moved(self) -> None:
        self.lower.set_caption(self.inspecting.present(self.lower.active))

    def on_data_view_changed(self) -> None:
        self.present()

    def on_pane_switched(self) -> None:
        self.present()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        self._keys.show(*availability.footer_hints(self))
