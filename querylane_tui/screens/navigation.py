"""Moving between panes and tabs, and the keys whose meaning depends on the tab. This is part of the workspace itself."""

from querylane_tui.screens.panes import Panes
from querylane_tui.screens.shared.actions import EVERY_TAB, Action
from querylane_tui.screens.shared.dialogs import Option, Picker
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.widgets.listing import Listing
from querylane_tui.widgets.node_tree import CONSOLE, Item

_OTHER_TABS = ("settings", "chart", "graph")


class Navigation(Feature):
    def __init__(self, state: WorkspaceState, shell: Shell, panes: Panes) -> None:
        super().__init__(state, shell)
        self._panes = panes

    @Action("jump", "Jump to a pane or a node", "everywhere", "ctrl+o", short="Jump")
    async def jump(self) -> None:
        options = [Option("Nodes", "nodes", "pane")]
        for pane in (self._panes.upper, self._panes.lower):
            options += [Option(tab.capitalize(), tab, "tab") for tab in pane.tabs]
        options.append(Option("Console", CONSOLE, "scratch queries"))
        for job, view in self.state.snapshot.jobs.items():
            options += [Option(node, Item("node", job, node), job) for node in view.job.nodes]
        match await self.shell.ask(Picker("Jump to", options)):
            case Item() as item:
                self.state.select(item)
            case str(tab):
                self.shell.show_tab(tab)

    @Action("previous_tab", "Previous tab", "everywhere", "ctrl+pageup", "left_square_bracket")
    def previous_tab(self) -> None:
        self._cycle_tabs(-1)

    @Action(
        "next_tab",
        "Next tab",
        "everywhere",
        "ctrl+pagedown",
        "right_square_bracket",
        footer=dict.fromkeys(["checks", "data", "columns", "log", *_OTHER_TABS], 900),
    )
    def next_tab(self) -> None:
        self._cycle_tabs(1)

    @Action(
        "zoom",
        "Zoom the pane",
        "everywhere",
        "f10",
        "z",
        short="Zoom",
        footer=dict.fromkeys(["data", "columns", "log", *_OTHER_TABS], 910),
    )
    def zoom(self) -> None:
        panes = self._panes
        panes.zoom(None if panes.is_zoomed else panes.focused)

    @Action(
        "copy_or_cancel",
        "Copy the selection, or cancel the query or the run",
        "everywhere",
        "ctrl+c",
        short="Cancel",
        footer={EVERY_TAB: 1},
        offered_when=lambda state: state.question or (state.run and not state.is_paused),
    )
    async def copy_or_cancel(self) -> None:
        tab = self.shell.tab
        if self.state.question:
            self.state.question.interrupt()
        elif tab.has_selection():
            self._copy()
        elif self.state.run:
            await self.shell.perform("cancel")
        elif tab.pane == "lower" and tab.copy:
            self._copy()
        else:
            self.shell.say("Nothing to copy or cancel. Ctrl+Q quits.")

    @Action("quit", "Quit", "everywhere", "ctrl+q", footer={"nodes": 990})
    def quit(self) -> None:
        self.shell.screen.app.exit()

    @Action("nodes", "Go to Nodes", "outside", "1")
    def go_to_nodes(self) -> None:
        self.shell.show_tab("nodes")

    @Action("upper_pane", "Go to Code, Checks and Settings", "outside", "2")
    def go_to_upper_pane(self) -> None:
        self.shell.show_tab(self._panes.upper.active)

    @Action("lower_pane", "Go to Data, Columns, Chart and Log", "outside", "3")
    def go_to_lower_pane(self) -> None:
        self.shell.show_tab(self._panes.lower.active)

    @Action(
        "back", "Back to Nodes, and to the published results", "outside", "escape", short="Back", footer={"code": 30}
    )
    def go_back(self) -> None:
        state = self.state
        tab = self.shell.tab.id
        if tab == "nodes":
            state.node_filter = ""
            state.refusal = None
            self._panes.zoom(None)
        if tab != "code" and not state.is_paused:
            state.pinned = None
            state.chosen_table = None
            state.drop_preview()
        self.shell.show_tab("nodes")

    @Action("copy", "Copy the cell or line", "outside", "y", short="Copy", footer={"data": 60, "log": 60})
    def copy(self) -> None:
        self._copy()

    def _copy(self) -> None:
        tab = self.shell.tab
        if tab.copy:
            tab.copy()
        elif isinstance(tab.view, Listing) and tab.view.current:
            entry = tab.view.current
            name = entry.value.name if isinstance(entry.value, Item) else None
            self.shell.copy_text(name or entry.text.plain)

    def _cycle_tabs(self, by: int) -> None:
        pane = self._panes.focused
        if pane is self._panes.left:
            pane = self._panes.lower
        pane.cycle(by)
        view = self.shell.tab.view
        # Stay out of the editor's text, where the next `]` would be typed.
        if view.can_focus:
            self.shell.screen.set_focus(view)
        self.changed()
