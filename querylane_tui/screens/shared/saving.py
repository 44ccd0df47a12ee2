"""Saves unsaved text, asking first if its file has changed on disk."""

from collections.abc import Iterable
from difflib import unified_diff

from rich.text import Text

from querylane_tui.core.editing.changes import Change
from querylane_tui.core.editing.drafts import Draft
from querylane_tui.core.project.job import Job
from querylane_tui.screens.shared.dialogs import Option, Picker, Viewer
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import UndoStep, WorkspaceState
from querylane_tui.widgets.node_tree import Item
from querylane_tui.widgets.theme import text

_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}


async def save_drafts(state: WorkspaceState, shell: Shell, files: Iterable[str]) -> bool:
    """Saves those of the files that have unsaved text. Returns False if the user chose not to."""
    drafts = [state.drafts.by_file[file] for file in dict.fromkeys(files) if file in state.drafts.by_file]
    for draft in drafts:
        change = Change(state.root, f"overwrite {draft.file}")
        on_disk = change.read(draft.file)
        has_changed = on_disk not in (draft.base, draft.text)
        answer = await _ask_which_stays(state, shell, draft, on_disk) if has_changed else "mine"
        if answer is None:
            return False
        if answer == "mine":
            change.write(draft.file, draft.text)
            change.apply()
            if has_changed:
                state.undo_steps.append(UndoStep(change, state.selected))
        state.drafts.drop(draft.file)
        state.reload()
    state.drafts.flush()
    return True


async def save_job(state: WorkspaceState, shell: Shell, item: Item) -> bool:
    """Saves the unsaved text of an item's job. Files that are about to be moved or copied must hold what the user sees."""
    return await save_drafts(state, shell, files_of_job(state.job_at(item)))


def files_of_job(job: Job) -> list[str]:
    return [job.file.name, *(node.script.file for node in job.nodes.values())]


async def _ask_which_stays(state: WorkspaceState, shell: Shell, draft: Draft, on_disk: str | None) -> str | None:
    options = [
        Option("See the difference", "diff"),
        Option("Keep mine", "mine", f"overwrites the file; {state.key('undo')} undoes it"),
        Option("Take the file's", "theirs", "discards my unsaved text"),
    ]
    what_happened = "deleted" if on_disk is None else "changed"
    question = f"{draft.file} was {what_happened} on disk while you were editing it."
    while True:
        answer: str | None = await shell.ask(Picker("Which one stays?", options, question=question))
        if answer != "diff":
            return answer
        await shell.ask(Viewer(draft.file, text_difference(on_disk or "", draft.text, "on disk", "mine")))


def text_difference(old: str, new: str, old_name: str, new_name: str) -> Text:
    lines = unified_diff(old.split("\n"), new.split("\n"), old_name, new_name, lineterm="")
    return Text("\n").join(text((line, _DIFF_STYLES.get(line[:1], ""))) for line in lines)
