"""Which actions make sense now, and which of them the footer shows."""

from typing import TYPE_CHECKING

from querylane_tui.screens.presenting import ADD_CHECK
from querylane_tui.widgets.actions import ACTIONS, Action, Need, hint
from querylane_tui.widgets.bars import Hint

if TYPE_CHECKING:
    from querylane_tui.screens.workspace import Workspace

_FOOTER = {
    "nodes": "accept compare browse inbox daemon run_node run_job warnings add_node add_check history"
    " schedule checks undo settings graph rename delete filter quit",
    "code": "save run_node back add_check complete find compiled comment outside_editor",
    "checks": "accept add_check suggest failing_rows delete_check lineage run_node next_tab",
    "data": "compare sort filter where table copy search export next_tab zoom",
    "columns": "statistics lineage next_tab zoom",
    "log": "accept compare level filter lineage copy next_tab zoom",
}
_ENTER = {"checks": "Edit", "settings": "Edit", "log": "Open", "graph": "Select", "data": "View"}


def why_not(workspace: "Workspace", action: Action) -> str | None:
    desk = workspace.desk
    running = workspace.running
    node = desk.node
    unmet: dict[Need, tuple[object, str]] = {
        "job": (desk.view and desk.view.job.nodes, "Select a job that has nodes first"),
        "node": (node, "Select a node first"),
        "item": (desk.view, "Select a node or a job first"),
        "deletable": (desk.view or desk.selected.kind == "connection", "Select a node, a job or a connection first"),
        "checkable": (node and not node.chart, "A chart takes no checks"),
        "linked": (node and node.settings.template, "This node has no template"),
        "idle": (not running.request, "A run is under way"),
        "running": (running.request, "Nothing is running"),
        "paused": (running.pause, "No debug run is paused"),
        "editable": (desk.file, "There is no text to edit here"),
        "undoable": (desk.done, "There is nothing to undo"),
        "rows": ("rows" in action.needs and desk.rows(), "There are no rows yet"),
        "check": (
            workspace.upper.active == "checks" and workspace.lists["checks"].value not in (None, ADD_CHECK),
            "Select a check first",
        ),
    }
    return next((unmet[need][1] for need in action.needs if not unmet[need][0]), None)


def footer_hints(workspace: "Workspace") -> tuple[list[Hint], list[Hint]]:
    desk = workspace.desk
    scope = workspace.scope
    in_text = workspace.is_editing
    if workspace.running.pause:
        ids = ["step", "resume", "cancel"]
    elif workspace.running.request:
        ids = ["copy_or_cancel"]
    else:
        ids = []
    if scope == "code" and workspace.focused is workspace.editing.view:
        scope = "settings"
    ids += _FOOTER.get(scope, "run_node next_tab zoom").split()
    failure = desk.state.failure
    useless = {
        "accept": not (failure and any(each.can_be_accepted for each in failure.report.checks)),
        "compare": not (desk.state.published and (desk.pinned or (failure and failure.result))),
        "warnings": not (
            desk.view
            and any(state.published and state.published.report.warnings for state in desk.view.states.values())
        ),
        "inbox": not desk.snapshot.unread,
        "daemon": desk.snapshot.daemon or not (desk.view and desk.view.job.schedule),
        "browse": desk.selected.kind != "connection",
        "table": scope == "data" and len(desk.rows()) < 2,
    }
    hints: list[Hint] = [
        hint(id, workspace.keymap, in_text=in_text)
        for id in ids
        if not (useless.get(id) or why_not(workspace, ACTIONS[id]))
    ]
    enter: list[Hint] = [("Enter", _ENTER[scope], None)] if scope in _ENTER and not workspace.running.request else []
    return enter + [each for each in hints if each[0]], [
        hint("help", workspace.keymap, in_text=in_text),
        hint("palette", workspace.keymap, in_text=True),
    ]
