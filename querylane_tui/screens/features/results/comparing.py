"""Comparing rejected or debug rows with the published ones."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from rich.text import Text

from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.dialogs import Viewer
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.needs import A_NODE
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.waiting import wait_for_trial
from querylane_tui.widgets.grid import cell_text
from querylane_tui.widgets.small_table import table_lines
from querylane_tui.widgets.theme import text

if TYPE_CHECKING:
    from querylane_tui.core.analysis.comparing import Difference, RowSample

_STYLES = {"heading": "blue", "added": "green", "removed": "red", "changed": "yellow"}


def _has_two_results(state: WorkspaceState) -> bool:
    failure = state.node_state.failure
    has_other_rows = state.answer or state.pinned or (failure and failure.result)
    return bool(state.node_state.published and has_other_rows)


class Comparing(Feature):
    @Action(
        "compare",
        "Compare rejected, debug or previewed rows with the published",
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
        parts = await wait_for_trial(
            state, self.shell, title, lambda trial: list(comparison(trial, node, published, other))
        )
        if parts:
            lines = (line for part in parts for line in _lines_of(part, redact))
            await self.shell.ask(Viewer(title, Text("\n").join(lines), wraps=False))


def _lines_of(part: "str | Difference", redact: Callable[[str], str]) -> Iterator[Text]:
    if isinstance(part, str):
        yield text((redact(part), "bold"))
        return
    for role, piece in part.parts():
        if isinstance(piece, str):
            yield text((redact(piece), _STYLES[role]))
        elif piece.examples:
            yield from (text("  ", line) for line in _table_of(part, piece, role, redact))


def _table_of(difference: "Difference", rows: "RowSample", role: str, redact: Callable[[str], str]) -> list[Text]:
    """A changed row shows its key, and the columns that changed in any of the rows."""

    def cell(value: str | None, style: str) -> Text:
        shown = cell_text(value and redact(value))
        shown.stylize(style)
        return shown

    positions = list(range(len(difference.names)))
    cells = [[cell(value, _STYLES[role]) for value in row] for row in rows.examples]
    if rows.before:
        pairs = list(zip(rows.before, rows.examples, strict=True))
        positions = [*difference.key, *(n for n in positions if any(then[n] != now[n] for then, now in pairs))]
        cells = [
            [
                cell(now[n], "") if then[n] == now[n] else text(cell(then[n], "red"), " → ", cell(now[n], "bold green"))
                for n in positions
            ]
            for then, now in pairs
        ]
    return table_lines([text((redact(difference.names[n]), "dim underline")) for n in positions], cells, widest=48)
