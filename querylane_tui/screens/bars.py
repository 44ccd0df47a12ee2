"""What the top bar and the footer say."""

from rich.text import Text

from querylane_tui.screens.shared.actions import EVERY_TAB
from querylane_tui.screens.shared.keys import Keys
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.tabs import Tab
from querylane_tui.widgets.bars import Hint
from querylane_tui.widgets.theme import text


def whereabouts(state: WorkspaceState) -> Text:
    """Returns the top bar's left side: the project, job, engine, environment and branch."""
    snapshot = state.snapshot
    line = text((snapshot.project.name, "bold"))
    if state.selected.job:
        line = text(line, (" › ", "dim"), (state.selected.job, "bold"))
    if state.view and state.view.job.engine:
        line = text(line, (f" on {state.view.job.engine}", "dim"))
    line = text(line, (" · ", "dim"), (snapshot.environment.name, "cyan"))
    if snapshot.branch:
        line = text(line, (" · ", "dim"), snapshot.branch)
    return line


def footer_hints(state: WorkspaceState, keys: Keys, tab: Tab, *, in_text: bool) -> tuple[list[Hint], list[Hint]]:
    """Returns the hints that the footer shows if they fit, and those that it always shows."""
    offered = []
    for action in keys.actions.values():
        position = action.footer.get(tab.id) or action.footer.get(EVERY_TAB)
        if position and keys.meant_by(action.id, state).why_not(state) is None and action.offered_when(state):
            offered.append((position, keys.hint(action.id, in_text=in_text)))
    hints = [hint for _, hint in sorted(offered) if hint[0]]
    enter_label = tab.enter_label if isinstance(tab.enter_label, str) else tab.enter_label()
    if enter_label and not state.run:
        hints.insert(0, ("Enter", enter_label, None))
    return hints, [keys.hint("help", in_text=in_text), keys.hint("palette", in_text=True)]
