"""The Nodes pane."""

from collections.abc import Iterator

from rich.text import Text
from textual.message import Message

from querylane_tui.core.problems import BadRequest
from querylane_tui.core.sql.dialect import DUCKDB
from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.dialogs import Prompt
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.requests import EditConnection, LoadSchema, OpenQuery, ShowWarnings
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.tabs import Tab
from querylane_tui.widgets.listing import Listing
from querylane_tui.widgets.node_tree import CONNECTIONS, Detail, Folder, Item, NodeTree, item_of
from querylane_tui.widgets.theme import status, text

_MOST_JOBS_UNFOLDED = 3


def _failures(state: WorkspaceState) -> Iterator[Item]:
    for job, view in state.snapshot.jobs.items():
        yield from (
            Item("node", job, name) for name, each in view.states.items() if each.failure or view.problems[name]
        )


class Tree(Feature):
    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self.view = NodeTree()
        if len(state.snapshot.jobs) > _MOST_JOBS_UNFOLDED:
            self.view.folded = {Item("job", name) for name in state.snapshot.jobs}

    def tabs(self) -> list[Tab]:
        return [
            Tab(
                "left",
                self.view,
                lambda: text("Nodes"),
                self._draw_tree,
                enter_label=self._enter_label,
                choose=self._open,
            )
        ]

    def on_message(self, message: Message) -> None:
        if isinstance(message, NodeTree.Opened) and item_of(message.value).kind == "connection":
            table = message.value.table if isinstance(message.value, Detail) else ()
            request = LoadSchema(item_of(message.value).name or "", table, is_refresh=True)
            self.shell.attempt(lambda: self.shell.request(request))
        if not isinstance(message, Listing.Moved) or message.listing is not self.view:
            return
        # Only the latest of several quick moves counts.
        if message.value == self.view.value:
            self.view.is_ahead = False
            self.state.select(item_of(self.view.value))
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
        self._narrow(
            await self.shell.ask(Prompt("Nodes by name, or by a state such as failed", state.node_filter, self._narrow))
            or ""
        )
        self.shell.show_tab("nodes")
        matches = [
            each.value for each in self.view.entries if isinstance(each.value, Item) and each.value.kind == "node"
        ]
        if matches and state.selected not in matches:
            state.select(matches[0])

    @Action(
        "next_failure",
        "Go to the next node that has failed or is invalid",
        "outside",
        "full_stop",
        short="Next failure",
        footer={"nodes": 30},
        offered_when=lambda state: set(_failures(state)) - {state.selected},
    )
    def go_to_the_next_failure(self) -> None:
        state = self.state
        failures = set(_failures(state))
        if not failures:
            raise BadRequest("No node has failed.")
        every = [Item("node", job, name) for job, view in state.snapshot.jobs.items() for name in view.job.nodes]
        start = every.index(state.selected) + 1 if state.selected in every else 0
        state.node_filter = ""
        state.select(next(item for item in every[start:] + every[:start] if item in failures))
        self.shell.suggest_tab("log")

    def _narrow(self, wanted: str) -> None:
        self.state.node_filter = wanted

    def _draw_tree(self) -> Text | None:
        state = self.state
        tree = self.view
        tree.filter = state.node_filter
        tree.schemas = state.schemas
        cursor = item_of(tree.value) if tree.is_ahead else state.selected
        tree.draw(state.snapshot, state.run_reports(), state.drafts.by_file, cursor)
        if state.node_filter:
            return text(status("info", f"/{state.node_filter}"))
        return None

    def _enter_label(self) -> str:
        if isinstance(self.view.value, Detail):
            return "Query"
        if isinstance(self.view.value, Folder):
            return "Fold" if self.view.value in self.view.opened else "Open"
        if self.state.just_stopped:
            return "Failing rows"
        return ""

    def _query_of(self, detail: Detail) -> str:
        owner = detail.owner
        path = [owner.name or "", *detail.table]
        if owner.kind == "node":
            tables = self.state.snapshot.catalog.tables
            named = (each.name for each in tables if (each.job, each.node, each.output) == (owner.job, *path))
            path = [owner.job or "", next(named, path[0])]
        columns = DUCKDB.readable_name(detail.column) if detail.column else "*"
        return f"SELECT {columns} FROM {'.'.join(map(DUCKDB.readable_name, path))}"

    async def _open(self, event: Listing.Chosen) -> None:
        state = self.state
        item = state.selected
        failing = state.failing_rows() if state.just_stopped else None
        if isinstance(event.value, Detail):
            await self.shell.request(OpenQuery(self._query_of(event.value)))
        elif isinstance(event.value, Folder):
            self.view.action_fold(event.value in self.view.opened)
        elif event.on_the_right and state.view:
            await self.shell.request(ShowWarnings())
        elif failing:
            state.just_stopped = None
            state.chosen_table = failing.key
            self.shell.show_tab("data")
        elif item == CONNECTIONS:
            await self.shell.perform("add_connection")
        elif item.kind == "connection":
            await self.shell.request(EditConnection(item.name or ""))
        elif state.node and not state.file:
            await self.shell.perform("settings")
        else:
            self.shell.show_tab("code")
