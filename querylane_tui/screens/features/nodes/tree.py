"""The Nodes pane."""

from rich.text import Text
from textual.message import Message

from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.dialogs import Prompt
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.requests import EditConnection, ShowWarnings
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.tabs import Tab
from querylane_tui.widgets.listing import Listing
from querylane_tui.widgets.node_tree import CONNECTIONS, Item, NodeTree
from querylane_tui.widgets.theme import status, text

_MOST_JOBS_UNFOLDED = 3


class Tree(Feature):
    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self.view = NodeTree()
        if len(state.snapshot.jobs) > _MOST_JOBS_UNFOLDED:
            self.view.folded = {Item("job", name) for name in state.snapshot.jobs}

    def tabs(self) -> list[Tab]:
        return [Tab("left", self.view, lambda: text("Nodes"), self._draw_tree, choose=self._open)]

    def on_message(self, message: Message) -> None:
        if not isinstance(message, Listing.Moved) or message.listing is not self.view:
            return
        # Only the latest of several quick moves counts.
        if message.value == self.view.value:
            self.view.is_ahead = False
            self.state.select(self.view.value)
            self.changed()

    @Action(
        "filter",
        "Filter the nodes, rows or Log",
        "outside",
        "slash",
        short="Filter",
        footer={"nodes": 190, "data": 30, "log": 40},
    )
    async def filter(self) -> None:
        own_filter = self.shell.tab.filter
        if own_filter and await own_filter():
            return
        state = self.state
        self._narrow(await self.shell.ask(Prompt("Nodes containing", state.node_filter, self._narrow)) or "")
        self.shell.show_tab("nodes")
        matches = [entry.value for entry in self.view.entries if entry.value.kind == "node"]
        if matches and state.selected not in matches:
            state.select(matches[0])

    def _narrow(self, wanted: str) -> None:
        self.state.node_filter = wanted

    def _draw_tree(self) -> Text | None:
        state = self.state
        tree = self.view
        tree.filter = state.node_filter
        cursor = tree.value if tree.is_ahead else state.selected
        tree.draw(state.snapshot, state.run_reports(), state.drafts.by_file, cursor)
        if state.node_filter:
            return text(status("info", f"/{state.node_filter}"))
        return None

    async def _open(self, event: Listing.Chosen) -> None:
        state = self.state
        item = state.selected
        if event.on_the_right and state.view:
            await self.shell.request(ShowWarnings())
        elif item == CONNECTIONS:
            await self.shell.perform("add_connection")
        elif item.kind == "connection":
            await self.shell.request(EditConnection(item.name or ""))
        elif state.node and not state.file:
            await self.shell.perform("settings")
        else:
            self.shell.show_tab("code")
