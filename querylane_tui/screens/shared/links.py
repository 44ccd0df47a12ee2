"""Follows a line of the Log, the history or a lineage to the SQL or the rows that it points at."""

from querylane_tui.core.problems import BadRequest
from querylane_tui.screens.shared.dialogs import Viewer
from querylane_tui.screens.shared.requests import GoToLine
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.widgets.highlighting import highlighted
from querylane_tui.widgets.log_entries import LogLine
from querylane_tui.widgets.node_tree import PROJECT, Item
from querylane_tui.widgets.theme import text


async def open_line(state: WorkspaceState, shell: Shell, line: LogLine, job: str | None = None) -> None:
    """Goes where the line points. `job` is the line's job, if it isn't the selected one. Raises BadRequest."""
    if line.file and line.file != state.file:
        state.select(_owner_of(state, line.file))
    elif line.node and not line.file:
        state.select(_node_of(state, job or state.selected.job or "", line))

    if line.table and line.run:
        if all(execution.run != line.run for _, execution in state.executions()):
            state.drop_preview()
            state.pinned = state.store.history.run(line.run)
        state.chosen_table = line.run, line.table
        shell.show_tab("data")
    elif line.line and (state.file or state.is_in_console):
        await shell.request(GoToLine(line.line))
    elif line.level == "sql":
        await shell.ask(Viewer(line.level, highlighted(line.words), line.words))
    else:
        await shell.ask(Viewer(line.level, text(line.words, lines=True, longest=len(line.words)), line.words))


def _owner_of(state: WorkspaceState, file: str) -> Item:
    if file.endswith("job.toml"):
        return Item("job", state.selected.job)
    nodes = state.snapshot.linked_to(file)
    if nodes:
        return Item("node", *nodes[0])
    return PROJECT


def _node_of(state: WorkspaceState, job: str, line: LogLine) -> Item:
    view = state.snapshot.jobs.get(job)
    if view is None or line.node not in view.job.nodes:
        raise BadRequest(f"{line.node} is no longer in the job. `querylane-tui show --run {line.run}` prints its rows.")
    return Item("node", job, line.node)
