"""Finds the mistakes in saved SQL that only its engine can see, so that the tree can mark them."""

from querylane_tui.core.analysis.snapshot import JobView
from querylane_tui.core.problems import Problem
from querylane_tui.core.project.job import Node
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.widgets.background import Background


class Inspecting(Feature):
    """The engine is slow to load, so a snapshot is taken without it and gets these problems afterwards."""

    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self._background = Background(shell.screen)
        self._known: dict[str, list[Problem]] = {}
        self._snapshot: object = None

    def draw(self) -> None:
        snapshot = self.state.snapshot
        if snapshot is self._snapshot or snapshot.problems:
            return
        self._snapshot = snapshot
        self._background.forget()
        for view in snapshot.jobs.values():
            unknown = self._mark(view)
            if unknown:
                self._inspect(view, unknown)

    def close(self) -> None:
        self._background.close(wait=2)

    def _mark(self, view: JobView) -> list[Node]:
        """Gives the nodes their known problems, and returns those that have yet to be inspected."""
        unknown = []
        for name, node in view.job.nodes.items():
            if view.states[name].state == "valid" or view.problems[name] or view.job.problems:
                continue
            if self._key(node) in self._known:
                view.problems[name] += self._known[self._key(node)]
            else:
                unknown.append(node)
        return unknown

    def _inspect(self, view: JobView, nodes: list[Node]) -> None:
        environment = self.state.snapshot.environment

        def work() -> list[list[Problem]]:
            from querylane_tui.core.analysis.diagnostics import problems_in_sql

            return problems_in_sql(view.job, nodes, environment)

        def then(found: list[list[Problem]]) -> None:
            self._known |= dict(zip(map(self._key, nodes), found, strict=True))
            if any(found):
                self._mark(view)
                self.changed()

        self._background.do(work, then)

    def _key(self, node: Node) -> str:
        lines = [block.tokens[-1].line for block in node.script.blocks if block.tokens]
        variables = self.state.snapshot.environment.variables
        return repr((node.script.file, node.script.code, lines, node.table, node.engine, variables))
