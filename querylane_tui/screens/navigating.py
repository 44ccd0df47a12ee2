"""Moving between panes, tabs and nodes, and the keys that mean something else in each."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from querylane_tui.screens.dialogs import Prompt
from querylane_tui.widgets.actions import ACTIONS
from querylane_tui.widgets.listing import Listing
from querylane_tui.widgets.log_entries import LogLine
from querylane_tui.widgets.node_tree import CONNECTIONS, Item
from querylane_tui.widgets.pane import Pane

if TYPE_CHECKING:
    from querylane_tui.screens.workspace import Workspace


class Navigating:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace

    def do_nodes(self) -> None:
        self._workspace.show_tab("nodes")

    def do_upper_pane(self) -> None:
        self._workspace.show_tab(self._workspace.upper.active)

    def do_lower_pane(self) -> None:
        self._workspace.show_tab(self._workspace.lower.active)

    def do_log(self) -> None:
        self._workspace.show_tab("log")

    def do_checks(self) -> None:
        self._workspace.show_tab("checks")

    def do_graph(self) -> None:
        self._workspace.show_tab("graph")

    def do_next_tab(self, by: int = 1) -> None:
        workspace = self._workspace
        (workspace.lower if workspace.pane is workspace.left else workspace.pane).cycle(by)
        if workspace.scope == "code":  # not into the text, where the next `]` would be typed
            workspace.set_focus(workspace.editing.view)
        workspace.present()

    def do_previous_tab(self) -> None:
        self.do_next_tab(-1)

    def do_back(self) -> None:
        workspace = self._workspace
        if workspace.scope == "nodes":
            workspace.nodes.filter = ""
            workspace.desk.refusal = None
            self.zoom(None)
        if workspace.scope != "code" and not workspace.running.pause:
            workspace.desk.pinned = workspace.desk.chosen_rows = None
        self.do_nodes()

    def do_zoom(self) -> None:
        self.zoom(None if self._workspace.has_class("zoomed") else self._workspace.pane)

    def do_quit(self) -> None:
        self._workspace.app.exit()

    def do_warnings(self) -> None:
        """Of the selected node or, if it has none or they are in view already, of the next that has."""
        workspace = self._workspace
        view = workspace.desk.view
        assert view
        names = list(view.states)
        if workspace.desk.node:
            start = names.index(workspace.desk.node.name) + (workspace.scope == "log")
        else:
            start = 0
        for name in names[start:] + names[:start]:
            execution = view.states[name].failure or view.states[name].published
            if execution and execution.report.warnings:
                workspace.select(Item("node", view.job.name, name))
                self._open_warnings()
                return
        workspace.say("No node of this job has warnings.")

    async def do_filter(self) -> None:
        workspace = self._workspace

        def narrow(wanted: str) -> None:
            workspace.nodes.filter = wanted
            workspace.present()

        if workspace.scope == "data" and workspace.inspecting.data.source:
            await workspace.inspecting.filter_rows()
        elif workspace.scope == "log":
            await workspace.inspecting.filter_log()
        else:
            narrow(await workspace.ask(Prompt("Nodes containing", workspace.nodes.filter, narrow)) or "")
            self.do_nodes()
            matches = [entry.value for entry in workspace.nodes.entries if entry.value.kind == "node"]
            workspace.select(
                matches[0] if matches and workspace.desk.selected not in matches else workspace.desk.selected
            )

    def do_copy(self) -> None:
        workspace = self._workspace
        if workspace.scope == "data":
            workspace.inspecting.copy_cell()
        elif workspace.scope == "code":
            workspace.copy(workspace.editing.view.editor.selected_text or workspace.editing.view.editor.text)
        elif isinstance(workspace.focused, Listing) and (entry := workspace.focused.current):
            workspace.copy(
                entry.value.words
                if isinstance(entry.value, LogLine)
                else getattr(entry.value, "name", None) or entry.text.plain
            )

    def do_copy_or_cancel(self) -> None:
        workspace = self._workspace
        selected = workspace.scope == "code" and workspace.editing.view.editor.selected_text
        if workspace.running.request and not selected:
            workspace.running.do_cancel()
        elif selected or workspace.scope in ("data", "log"):
            self.do_copy()
        else:
            workspace.say("Nothing to copy or cancel. Ctrl+Q quits.")

    def open_chosen(self, event: Listing.Chosen) -> None:
        workspace = self._workspace
        value = event.value
        chosen: dict[str | None, Callable[[], Any]] = {
            "nodes": self._open_warnings if event.on_the_right and workspace.desk.view else self._open_selected,
            "checks": partial(workspace.authoring.do_add_check, value),
            "settings": partial(workspace.action_do, value)
            if value in ACTIONS
            else partial(workspace.authoring.do_settings, value),
            "columns": partial(self._open_column, value),
            "log": partial(workspace.inspecting.open_line, value),
            "graph": partial(self._open_node, value),
        }
        workspace.attempt(chosen.get(event.listing.id, lambda: None))

    def _open_warnings(self) -> None:
        self._workspace.show_tab("log")
        log = self._workspace.lists["log"]
        warnings = (
            index for index, entry in enumerate(log.entries) if entry.selectable and entry.value.level == "warning"
        )
        index = next(warnings, None)
        if index is not None:
            log.move_to(index)

    async def _open_selected(self) -> None:
        workspace = self._workspace
        item = workspace.desk.selected
        if item.kind == "connection" or item == CONNECTIONS:
            await workspace.connecting.do_add_connection(item.name if item.kind == "connection" else None)
        elif workspace.desk.node and not workspace.desk.file:
            await workspace.authoring.do_settings()
        else:
            workspace.show_tab("code")

    def _open_node(self, item: Item) -> None:
        self._workspace.select(item)
        self.do_nodes()

    def _open_column(self, column: int) -> None:
        workspace = self._workspace
        workspace.show_tab("data")
        workspace.inspecting.data.grid.go_to(workspace.inspecting.data.grid.row, column)

    def zoom(self, zoomed: Pane | None) -> None:
        workspace = self._workspace
        workspace.set_class(zoomed is not None, "zoomed")
        workspace.query_one("#right").display = zoomed is not workspace.left
        for pane in (workspace.left, workspace.upper, workspace.lower):
            pane.display = zoomed in (None, pane)
            pane.set_class(pane is zoomed, "zoomed")
