"""The Code tab: unsaved text, saving, and finding problems while the user types."""

import os
import shlex
import subprocess
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text
from textual.message import Message
from textual.timer import Timer

from querylane_tui.core.analysis.snapshot import input_columns
from querylane_tui.core.editing.changes import text_on_disk
from querylane_tui.core.editing.completion import Vocabulary
from querylane_tui.core.editing.drafts import Draft
from querylane_tui.core.editing.edits import code_of
from querylane_tui.core.problems import InvalidProject
from querylane_tui.core.sql.dialect import DUCKDB
from querylane_tui.core.wording import counted
from querylane_tui.screens.shared.actions import Action, Need
from querylane_tui.screens.shared.dialogs import Prompt, Viewer
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.needs import A_NODE
from querylane_tui.screens.shared.requests import FeatureRequest, GoToLine
from querylane_tui.screens.shared.saving import save_drafts
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.summaries import file_caption
from querylane_tui.screens.shared.tabs import Tab
from querylane_tui.widgets.background import Background
from querylane_tui.widgets.code_view import CodeView
from querylane_tui.widgets.form_fields import as_text, shown_value
from querylane_tui.widgets.highlighting import highlighted
from querylane_tui.widgets.theme import status, text

if TYPE_CHECKING:
    from querylane_tui.core.analysis.diagnostics import Analysis

_PAUSE_IN_TYPING = 0.3
_A_FILE = Need("There is no text to edit here", lambda state: state.file)


class CodeEditor(Feature):
    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self.view = CodeView()
        self._background = Background(shell.screen)
        self._base: str | None = None
        """The file's text when the editing began."""
        self._known_text = ""
        """The text that the editor and the drafts last agreed on."""
        self._analysed: object = None
        self._sought = ""
        self._timer: Timer | None = None

    def tabs(self) -> list[Tab]:
        editor = self.view.editor
        tab = Tab(
            "upper",
            self.view,
            self._title,
            draw=lambda: file_caption(self.state),
            key_target=editor,
            copy=lambda: self.shell.copy_text(editor.selected_text or editor.text),
            has_selection=lambda: bool(editor.selected_text),
        )
        return [tab]

    def draw(self) -> None:
        state = self.state
        self._take_draft()
        self.view.editor.dialect = state.node.script.dialect if state.node else DUCKDB
        if state.file is None:
            self._open_built_in()
        else:
            self._open(state.file)
        self._known_text = self.view.editor.text
        subject = id(state.snapshot), state.selected
        if self._analysed != subject:
            self._analysed = subject
            self._reset_vocabulary()
            self._analyse_soon()

    def on_message(self, message: Message) -> None:
        if isinstance(message, CodeView.Edited):
            drafts = self.state.drafts.by_file
            was_unsaved = self.view.file in drafts
            self._take_draft()
            self._analyse_soon()
            # Most keys change nothing outside the editor, and so need no redraw.
            if was_unsaved != (self.view.file in drafts):
                self.changed()

    async def handle(self, request: FeatureRequest) -> None:
        if isinstance(request, GoToLine):
            self.shell.show_tab("code")
            if request.line is None:
                self.view.editor.move_cursor(self.view.editor.document.end)
            else:
                self.view.go_to(request.line)

    def leave(self) -> None:
        self._take_draft()
        self._keep_drafts()

    def close(self) -> None:
        self._background.close(wait=2)

    @Action("save", "Save", "everywhere", "ctrl+s", needs=(_A_FILE,), footer={"code": 10})
    async def save(self) -> None:
        if await self._save():
            self.shell.say(f"Saved {self.view.file}")

    @Action("complete", "Complete", "code", "ctrl+@", needs=(_A_FILE,), footer={"code": 50})
    def complete(self) -> None:
        self.view.suggest(asked=True)

    @Action("find", "Find", "code", "ctrl+f", footer={"code": 60})
    async def find(self) -> None:
        await self._ask_what_to_find()

    @Action("find_next", "Find next", "code", "f3")
    async def find_next(self) -> None:
        if not (self._sought and self.view.find(self._sought, onward=True)):
            await self._ask_what_to_find()

    @Action("comment", "Comment the lines out, or in", "code", "ctrl+underscore", needs=(_A_FILE,), footer={"code": 80})
    def comment(self) -> None:
        self.view.editor.toggle_comment()

    @Action("problem", "Go to the problem", "code", "ctrl+g")
    def go_to_problem(self) -> None:
        lines = [problem.line for problem in self.view.problems if problem.file == self.view.file]
        if lines:
            current = self.view.editor.cursor_location[0] + 1
            self.view.go_to(next((line for line in lines if line > current), lines[0]))

    @Action("compiled", "Show the compiled SQL", "code", "f2", needs=(A_NODE,), footer={"code": 70})
    def show_compiled(self) -> None:
        def show(analysis: "Analysis") -> None:
            self._show_analysis(analysis)
            sql = analysis.compiled or "-- Fix the node's problems to see its compiled SQL."
            title = f"Compiled SQL of {self.state.selected.name}"
            self.shell.screen.app.push_screen(Viewer(title, highlighted(sql), sql))

        self._stop_analysis()
        self._analyse(show)

    @Action("outside_editor", "Edit in $EDITOR", "code", "f4", needs=(_A_FILE,), footer={"code": 90})
    async def edit_outside(self) -> None:
        file = self.view.file
        if not file or not await self._save():
            return
        with self.shell.screen.app.suspend():
            failure = _run_editor(self.state.root / file)
        self.state.reload()
        if failure:
            self.shell.complain(failure)

    @Action("revert", "Discard unsaved text", "code", needs=(_A_FILE,))
    def revert(self) -> None:
        self.state.drafts.drop(self.view.file or "")
        self.state.reload()
        self.shell.say("Back to the saved text. Ctrl+Z brings yours back.")

    def _title(self) -> Text | None:
        if self.state.node and self.state.node.chart:
            return None
        return text("Code")

    def _take_draft(self) -> None:
        """Takes what the user has typed as the file's draft."""
        editor = self.view.editor
        typed = editor.text
        if self.view.file and not editor.read_only and typed != self._known_text:
            self._known_text = typed
            self.state.drafts.put(Draft(self.view.file, self._base, typed))

    def _keep_drafts(self) -> None:
        try:
            self.state.drafts.flush()
        except OSError as error:
            self.shell.complain(f"Can't keep a copy of unsaved text: {error.strerror}")

    async def _save(self) -> bool:
        self._take_draft()
        return await save_drafts(self.state, self.shell, [self.view.file or ""])

    async def _ask_what_to_find(self) -> None:
        def examine(wanted: str) -> str | None:
            if not wanted or self.view.find(wanted, onward=False):
                return None
            return "Not found"

        self._sought = await self.shell.ask(Prompt("Find", self._sought, examine)) or self._sought

    def _open_built_in(self) -> None:
        """Shows the code of a built-in template, which can't be edited."""
        node = self.state.node
        code = ""
        note = Text()
        if node:
            code = code_of(self.state.root, node)
            given = node.table.get("chart") or node.settings.params
            if given:
                note = text(status("info", f"{as_text(shown_value(given))} "), ("· p changes it", "dim"))
        self.view.open(None, code, read_only=True, remark=note)

    def _open(self, file: str) -> None:
        drafts = self.state.drafts
        try:
            on_disk = text_on_disk(self.state.root, file)
        except InvalidProject as invalid:
            self.view.open(file, "", read_only=True, remark=text(status("error", f"{invalid} F4 opens it in $EDITOR.")))
            return
        if file in drafts.by_file and drafts.by_file[file].text == on_disk:
            drafts.drop(file)
        draft = drafts.by_file.get(file, Draft(file, on_disk, on_disk or ""))
        self._base = draft.base
        self.view.open(file, draft.text, read_only=False, remark=self._note_on(draft, on_disk))

    def _note_on(self, draft: Draft, on_disk: str | None) -> Text:
        snapshot = self.state.snapshot
        if draft.base != on_disk:
            return text(status("warning", "⚠ Changed on disk too. Saving will ask which to keep."))
        if draft.file.startswith("templates/"):
            nodes = counted(len(snapshot.linked_to(draft.file)), "node")
            return text(status("info", f"A template: an edit reaches {nodes}."))
        if not snapshot.jobs:
            return text(
                status(
                    "info", f"Press {self.state.key('add_node')} to add the first node: from a data file, or in SQL."
                )
            )
        return Text()

    def _reset_vocabulary(self) -> None:
        view = self.state.view
        node = self.state.node
        columns = input_columns(view, node) if view and node else {}
        nodes = list(view.job.nodes) if view else []
        self.view.vocabulary = replace(self.view.vocabulary, columns=columns, nodes=nodes)

    def _stop_analysis(self) -> None:
        self._background.forget()
        if self._timer:
            self._timer.stop()

    def _analyse_soon(self) -> None:
        self._stop_analysis()
        self._timer = self.shell.screen.set_timer(_PAUSE_IN_TYPING, lambda: self._analyse(self._show_analysis))

    def _analyse(self, then: "Callable[[Analysis], None]") -> None:
        snapshot = self.state.snapshot
        drafts = self.state.drafts.texts
        file = self.state.file
        item = self.state.selected
        self._keep_drafts()
        if file is None and item.kind != "node":
            return
        job = item.job
        node = None
        if item.kind == "template":
            # A template is judged as the first node that links to it would run it.
            job, node = next(iter(snapshot.linked_to(file or "")), (None, None))
        elif file is None or file.endswith(".sql"):
            node = item.name

        def work() -> "Analysis":
            # Importing this loads DuckDB, which must wait until after the first frame.
            from querylane_tui.core.analysis.diagnostics import analyse

            return analyse(snapshot, drafts, file or "", job, node)

        self._background.do(work, then)

    def _show_analysis(self, analysis: "Analysis") -> None:
        view = self.view
        view.show_problems(analysis.problems)
        columns = {**view.vocabulary.columns, **analysis.columns}
        view.vocabulary = Vocabulary(columns, view.vocabulary.nodes, analysis.functions, analysis.reserved)


def _run_editor(path: Path) -> str | None:
    """Returns what went wrong, if anything. It must not raise, or the app would stay suspended for good."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    try:
        subprocess.run([*shlex.split(editor), path], check=False)
    except (OSError, ValueError) as error:
        return f"Can't start {editor}: {getattr(error, 'strerror', error)}. Set $EDITOR."
    return None
