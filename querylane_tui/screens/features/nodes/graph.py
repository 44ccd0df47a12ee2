"""The Graph tab."""

from rich.text import Text
from textual.message import Message

from querylane_tui.core.project.job import Node
from querylane_tui.core.sql.node_kinds import TRANSFORM
from querylane_tui.core.wording import counted, duration
from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.needs import A_JOB_WITH_NODES
from querylane_tui.screens.shared.requests import ShowWarnings
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.tabs import Tab
from querylane_tui.widgets.graph_view import GraphView
from querylane_tui.widgets.node_tree import Item, node_marks
from querylane_tui.widgets.theme import Part, text

_SLOW_SECONDS = 1


class Graph(Feature):
    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self.view = GraphView()

    def tabs(self) -> list[Tab]:
        return [Tab("lower", self.view, self._title, self._draw_graph, enter_label="Data")]

    def on_message(self, message: Message) -> None:
        if isinstance(message, GraphView.Moved):
            job, _, node = message.node.rpartition("/")
            self.state.select(Item("node", job or self.state.selected.job, node))
        elif isinstance(message, GraphView.Chosen):
            self.shell.show_tab("data")
        elif isinstance(message, GraphView.RemarkClicked):
            self.shell.attempt(lambda: self.shell.request(ShowWarnings()))

    @Action(
        "graph", "Graph of the job", "outside", "g", needs=(A_JOB_WITH_NODES,), short="Graph", footer={"nodes": 160}
    )
    def show(self) -> None:
        self.shell.show_tab("graph")

    def _title(self) -> Text | None:
        if self.state.view and self.state.view.job.nodes:
            return text("Graph")
        return None

    def _draw_graph(self) -> Text:
        state = self.state
        view = state.view
        assert view
        live = state.run_reports()
        views = state.snapshot.jobs

        def marks(name: str) -> tuple[Part, Text]:
            job, _, node = name.rpartition("/")
            owner = views[job] if job else view
            return node_marks(owner, owner.job.nodes[node], live.get(owner.job.name, {}))

        parents: dict[str, list[str]] = {name: [] for name in view.foreign}
        parents |= {name: [*node.parents, *node.foreign_parents] for name, node in view.job.nodes.items()}
        seconds = view.seconds_by_node
        slowest = next(iter(seconds), None)
        times = {
            name: text((duration(each), "yellow" if name == slowest and each >= _SLOW_SECONDS else "dim"))
            for name, each in seconds.items()
        }
        self.view.show(parents, marks, times, state.selected.name)
        if state.node:
            return text((_facts(state.node), "dim"))
        return text((counted(len(view.job.nodes), "node"), "dim"))


def _facts(node: Node) -> str:
    facts = [node.script.label or node.name]
    if node.chart:
        facts.append("chart")
    elif node.script.kind is not TRANSFORM:
        facts.append(node.script.kind.name)
    if node.checks:
        facts.append(counted(len(node.checks), "check"))
    return " · ".join(facts)
