"""The one table of actions. The keys, the footer, the palette, the help and the manual all come from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from textual.binding import Binding

Need = Literal[
    "job",
    "node",
    "item",
    "deletable",
    "checkable",
    "idle",
    "running",
    "paused",
    "editable",
    "rows",
    "check",
    "undoable",
    "linked",
]
SCOPES = {
    "everywhere": "Everywhere",
    "outside": "Outside text",
    "nodes": "Nodes",
    "code": "Code",
    "checks": "Checks",
    "data": "Data",
    "columns": "Columns",
    "log": "Log",
    "history": "Execution history",
}


@dataclass(frozen=True)
class Action:
    id: str
    label: str
    scope: str
    keys: str = ""
    """Those of its scope."""
    letter: str = ""
    """For an action that works everywhere, a plain key that does the same outside text."""
    needs: tuple[Need, ...] = ()
    """What must hold; the first that doesn't says why the action is disabled."""
    short: str = ""

    @property
    def all_keys(self) -> list[str]:
        return [key for key in f"{self.letter},{self.keys}".split(",") if key]


ACTIONS = {
    action.id: action
    for action in [
        Action("help", "Keys and help", "everywhere", "f1", "question_mark", short="Keys"),
        Action("palette", "All commands", "everywhere", "ctrl+p", "colon", short="Commands"),
        Action("jump", "Jump to a pane or a node", "everywhere", "ctrl+o", short="Jump"),
        Action("save", "Save", "everywhere", "ctrl+s", needs=("editable",)),
        Action("run_node", "Run node", "everywhere", "ctrl+r,f5", "r", ("job", "idle"), "Run"),
        Action("run_job", "Run job", "everywhere", "f9", "R", ("job", "idle")),
        Action("add_check", "Add check", "everywhere", "ctrl+t", "c", ("node", "checkable")),
        Action("log", "Show the Log", "everywhere", "ctrl+l", short="Log"),
        Action("history", "Execution history", "everywhere", "f8", "H", short="History"),
        Action("previous_tab", "Previous tab", "everywhere", "ctrl+pageup", "left_square_bracket"),
        Action("next_tab", "Next tab", "everywhere", "ctrl+pagedown", "right_square_bracket"),
        Action("zoom", "Zoom the pane", "everywhere", "f10", "z", short="Zoom"),
        Action("copy_or_cancel", "Copy the selection, or cancel the run", "everywhere", "ctrl+c", short="Cancel"),
        Action("quit", "Quit", "everywhere", "ctrl+q"),
        Action("nodes", "Go to Nodes", "outside", "1"),
        Action("upper_pane", "Go to Code, Checks and Settings", "outside", "2"),
        Action("lower_pane", "Go to Data, Columns, Chart and Log", "outside", "3"),
        Action("back", "Back to Nodes, and to the published results", "outside", "escape", short="Back"),
        Action("checks", "Show the node's checks", "outside", "C", needs=("node", "checkable"), short="Checks"),
        Action("filter", "Filter the nodes, rows or Log", "outside", "slash", short="Filter"),
        Action("copy", "Copy the cell or line", "outside", "y", short="Copy"),
        Action("warnings", "Open the Log at the warnings", "outside", "w", needs=("job",), short="Warnings"),
        Action("run_up_to", "Run up to here", "outside", "less_than_sign", needs=("node", "idle")),
        Action("run_from", "Run from here", "outside", "greater_than_sign", needs=("node", "idle")),
        Action("run_stale", "Run what is stale", "outside", "S", needs=("job", "idle")),
        Action("debug", "Debug run, a node at a time", "outside", "D", needs=("job", "idle")),
        Action("step", "Debug: run the next node", "outside", "space", needs=("paused",), short="Step"),
        Action("resume", "Debug: continue to the end", "outside", "F", needs=("paused",), short="Continue"),
        Action("cancel", "Cancel the run", "outside", "X", needs=("running",), short="Stop"),
        Action(
            "accept",
            "Run, and accept changed counts, columns or destinations",
            "outside",
            "K",
            needs=("job", "idle"),
            short="Accept",
        ),
        Action(
            "compare",
            "Compare rejected or debug rows with the published",
            "outside",
            "V",
            needs=("node",),
            short="Compare",
        ),
        Action("lineage", "Lineage of the column or check", "outside", "O", needs=("node",), short="Lineage"),
        Action("run_for_date", "Run the job for a date", "outside", "at", needs=("job", "idle")),
        Action("progress", "Progress, debts and quarantined rows", "outside", "B", needs=("node",), short="Books"),
        Action("requeue", "Run, and put the quarantined rows through again", "outside", "Q", needs=("job", "idle")),
        Action("again", "Run, and write rows that may be there already", "outside", needs=("job", "idle")),
        Action("schedule", "Schedule the job", "outside", "L", needs=("item",), short="Schedule"),
        Action("daemon", "Start or stop the daemon", "outside", "M", short="Daemon"),
        Action("inbox", "Inbox", "outside", "i"),
        Action("notifications", "Settings > Notifications", "outside", "comma"),
        Action("environment", "Switch environment", "outside", "E", needs=("idle",)),
        Action("graph", "Graph of the job", "outside", "g", needs=("job",), short="Graph"),
        Action("add_node", "Add node", "outside", "a"),
        Action("add_job", "Add job", "outside", "A"),
        Action("add_connection", "Add connection", "outside", "N"),
        Action("browse", "Browse a database's tables", "outside", "b", short="Browse"),
        Action("settings", "Edit the node's inputs and parameters", "outside", "p", needs=("node",), short="Settings"),
        Action("undo", "Undo the last change to the project", "outside", "u", needs=("undoable",), short="Undo"),
        Action("theme", "Switch theme", "outside", "T"),
        Action("rebind", "Change a key", "outside"),
        Action("rename", "Rename", "nodes", "n,f2", needs=("item",)),
        Action("duplicate", "Duplicate node", "nodes", "plus", needs=("node",)),
        Action("delete", "Delete", "nodes", "d,delete", needs=("deletable",)),
        Action("link", "Link to a template, or make one", "nodes", "t", needs=("node",)),
        Action("detach", "Detach from its template", "nodes", "U", needs=("node", "linked")),
        Action("complete", "Complete", "code", "ctrl+@", needs=("editable",)),
        Action("find", "Find", "code", "ctrl+f"),
        Action("find_next", "Find next", "code", "f3"),
        Action("comment", "Comment the lines out, or in", "code", "ctrl+underscore", needs=("editable",)),
        Action("problem", "Go to the problem", "code", "ctrl+g"),
        Action("compiled", "Show the compiled SQL", "code", "f2", needs=("node",)),
        Action("outside_editor", "Edit in $EDITOR", "code", "f4", needs=("editable",)),
        Action("revert", "Discard unsaved text", "code", needs=("editable",)),
        Action("delete_check", "Delete check", "checks", "d,delete", needs=("check",), short="Delete"),
        Action("suggest", "Suggest checks", "checks", "s", needs=("node", "checkable"), short="Suggest"),
        Action("failing_rows", "Show the check's failing rows", "checks", "f", needs=("check",), short="Failing rows"),
        Action("sort", "Sort by the column", "data", "s", needs=("rows",), short="Sort"),
        Action("where", "Filter rows by a SQL condition", "data", "W", needs=("rows",), short="Where"),
        Action("search", "Search the rows", "data", "f,ctrl+f", needs=("rows",), short="Search"),
        Action("search_next", "Next match", "data", "n,f3", needs=("rows",)),
        Action("copy_row", "Copy the row", "data", "Y", needs=("rows",)),
        Action("export", "Export the rows shown", "data", "x", needs=("rows",), short="Export"),
        Action(
            "table",
            "Choose the rows: another output, rejected or failing",
            "data",
            "o",
            needs=("rows",),
            short="Other rows",
        ),
        Action("statistics", "Compute statistics", "columns", "s", needs=("rows",), short="Statistics"),
        Action("level", "Filter the Log by level", "log", "f", short="Level"),
        Action("rerun", "Run again from the failure", "history", "r", short="Run again"),
        Action("all_jobs", "Runs of every job, or of this one", "history", "a", short="All jobs"),
    ]
}
Keymap = Mapping[str, Sequence[str]]
_KEY_NAMES = {
    "question_mark": "?",
    "colon": ":",
    "comma": ",",
    "at": "@",
    "slash": "/",
    "plus": "+",
    "less_than_sign": "<",
    "greater_than_sign": ">",
    "left_square_bracket": "[",
    "right_square_bracket": "]",
    "escape": "Esc",
    "ctrl+pageup": "Ctrl+PgUp",
    "ctrl+pagedown": "Ctrl+PgDn",
    "ctrl+@": "Ctrl+Space",
    "ctrl+underscore": "Ctrl+/",
}


def keys_of(action: Action, keymap: Keymap) -> Sequence[str]:
    """A key that the user gave to one action is taken from the others."""
    return keymap.get(action.id) or [key for key in action.all_keys if not any(key in keys for keys in keymap.values())]


def is_typed(key: str) -> bool:
    """Whether a text field takes this key as text."""
    return len(key) == 1 or key == "space" or len(_KEY_NAMES.get(key, "")) == 1


def key_name(key: str) -> str:
    return _KEY_NAMES.get(key) or (key if len(key) == 1 else key.title())


def bindings(scope: str, keymap: Keymap) -> list[Binding]:
    return [
        Binding(key, f"screen.do('{action.id}')", id=action.id, priority=scope == "everywhere" and not is_typed(key))
        for action in ACTIONS.values()
        if action.scope == scope
        for key in keys_of(action, keymap)
    ]


def hint(id: str, keymap: Keymap, *, in_text: bool = False) -> tuple[str, str, str]:
    """For the footer: the handiest key that works here, and a short label."""
    action = ACTIONS[id]
    key = next((key for key in keys_of(action, keymap) if not (in_text and is_typed(key))), "")
    return (
        f"^{name[5:].lower()}" if (name := key_name(key)).startswith("Ctrl+") else name,
        action.short or action.label,
        id,
    )


def key_reference() -> str:
    """The tables of the manual's page on keys."""
    lines = []
    for scope, title in SCOPES.items():
        lines += [f"### {title}", "", "| Keys | Action | Id |", "|---|---|---|"]
        for action in ACTIONS.values():
            if action.scope == scope:
                keys = " ".join(f"`{key_name(key)}`" for key in action.all_keys)
                lines.append(f"| {keys} | {action.label} | `{action.id}` |")
        lines.append("")
    return "\n".join(lines)
