"""Comparing rejected or debug rows with the published ones."""

from rich.text import Text

from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.dialogs import Viewer
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.needs import A_NODE
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.waiting import wait_for_trial
from querylane_tui.widgets.theme import text

_STYLES = {"title": "bold", "heading": "blue", "added": "green", "removed": "red", "changed": "yellow"}


def _has_two_results(state: WorkspaceState) -> bool:
    failure = state.node_state.failure
    has_other_rows = state.pinned or (failure and failure.result)
    return bool(state.node_state.published and has_other_rows)


class Comparing(Feature):
    @Action(
        "compare",
        "Compare rejected or debug rows with the published",
        "outside",
        "V",
        needs=(A_NODE,),
        short="Compare",
        footer={"nodes": 20, "data": 10, "log": 20},
        offered_when=_has_two_results,
    )
    async def compare(self) -> None:
        from querylane_tui.core.analysis.advice import comparison

        state = self.state
        node = self.node
        published = state.node_state.published
        other = state.latest_execution()
        redact = state.snapshot.environment.redactor
        title = f"Compare {node.name}"
        lines = await wait_for_trial(
            state, self.shell, title, lambda trial: list(comparison(trial, node, published, other))
        )
        if lines:
            shown = Text("\n").join(text((redact(line), _STYLES[role])) for role, line in lines)
            await self.shell.ask(Viewer(title, shown))
