"""The Graph tab."""

from collections.abc import Iterator

from rich.text import Text

from querylane_tui.core.project.job import Node
from querylane_tui.core.sql.node_kinds import TRANSFORM
from querylane_tui.core.wording import counted
from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.needs import A_JOB_WITH_NODES
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.summaries import remark, result_caption
from querylane_tui.screens.shared.tabs import Tab
from querylane_tui.widgets.graph_drawing import graph_rows
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.node_tree import Item, node_marks
from querylane_tui.widgets.theme import text


class Graph(Feature):
    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self._list = Listing(id="graph")

    def tabs(self) -> list[Tab]:
        return [Tab("lower", self._list, self._title, self._draw_list, enter_label="Select", choose=self._select)]

    @Action(
        "graph", "Graph of the job", "outside", "g", needs=(A_JOB_WITH_NODES,), short="Graph", footer={"nodes": 160}
    )
    def show(self) -> None:
        self.shell.show_tab("graph")

    def _title(self) -> Text | None:
        if self.state.view:
            return text("Graph")
        return None

    def _draw_list(self) -> Text:
        state = self.state
        self._list.show_about(state.selected, list(self._entries()), start_at=state.selected)
        return result_caption(state, state.shown_table())

    def _select(self, event: Listing.Chosen) -> None:
        self.state.select(event.value)
        self.shell.show_tab("nodes")

    def _entries(self) -> Iterator[Entry]:
        view = self.state.view
        assert view
        rows = list(graph_rows(view.job))
        live = self.state.run_reports().get(view.job.name, {})
        width = max((len(left) + len(right) for _, left, right in rows), default=0)
        for name, left, right in rows:
            node = view.job.nodes[name]
            symbol, marks = node_marks(view, node, live)
            drawing = text((left, "dim"), symbol, (right.ljust(width - len(left)), "dim"))
            yield Entry(text(drawing, name, (f"  {_facts(node)}", "dim")), Item("node", view.job.name, name), marks)
        if not rows:
            yield remark(f"This job has no nodes yet. Press {self.state.key('add_node')} to add one.")


def _facts(node: Node) -> str:
    facts = [node.script.label]
    if node.chart:
        facts.append("chart")
    elif node.script.kind is not TRANSFORM:
        facts.append(node.script.kind.name)
    if node.checks:
        facts.append(counted(len(node.checks), "check"))
    return " · ".join(filter(None, facts))
