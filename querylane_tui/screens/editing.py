"""The Code tab's side of things: unsaved text, saving, and finding problems while the user types."""

import os
import shlex
import subprocess
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from rich.text import Text
from textual.timer import Timer

from querylane_tui.core.analysis.snapshot import input_columns
from querylane_tui.core.editing.changes import Change, text_on_disk
from querylane_tui.core.editing.completion import Vocabulary
from querylane_tui.core.editing.drafts import Draft
from querylane_tui.core.editing.edits import code_of
from querylane_tui.core.problems import InvalidProject
from querylane_tui.core.sql.dialect import DUCKDB
from querylane_tui.core.wording import counted
from querylane_tui.screens.desk import Done
from querylane_tui.screens.dialogs import Option, Picker, Prompt, Viewer
from querylane_tui.widgets.background import Background
from querylane_tui.widgets.code_view import CodeView
from querylane_tui.widgets.form_fields import as_text, shown_value
from querylane_tui.widgets.highlighting import highlighted
from querylane_tui.widgets.looks import status, text

if TYPE_CHECKING:
    from querylane_tui.core.analysis.diagnostics import Analysis
    from querylane_tui.screens.workspace import Workspace

_PAUSE_IN_TYPING = 0.3


class Editing:
    def __init__(self, workspace: "Workspace") -> None:
        self.view = CodeView()
        self._workspace = workspace
        self._desk = workspace.desk
        self._background = Background(workspace)
        self._base: str | None = None
        self._analysed: object = None
        self._sought = ""
        self._timer: Timer | None = None

    def present(self) -> None:
        desk = self._desk
        view = self.view
        self.capture()
        file = desk.file
        node = desk.node
        view.editor.dialect = node.script.dialect if node else DUCKDB
        if file is None:
            code = code_of(desk.root, node) if node else ""
            given = None
            if node:
                given = node.table.get("chart") or node.settings.params
            if given:
                remark = text(status("info", f"{as_text(shown_value(given))} "), ("· p changes it", "dim"))
            else:
                remark = Text()
            view.open(None, code, read_only=True, remark=remark)
        else:
            self._open(file)
        subject = id(desk.snapshot), desk.selected
        if self._analysed != subject:
            self._analysed = subject
            columns = {}
            if desk.view and node:
                columns = input_columns(desk.view, node)
            view.vocabulary = replace(
                view.vocabulary, columns=columns, nodes=list(desk.view.job.nodes) if desk.view else []
            )
            self._analyse_soon()

    def capture(self) -> None:
        """Takes what is in the editor as the file's draft."""
        if self.view.file and not self.view.editor.read_only:
            self._desk.drafts.put(Draft(self.view.file, self._base, self.view.editor.text))

    def edited(self) -> None:
        was_unsaved = self.view.file in self._desk.drafts.by_file
        self.capture()
        self._analyse_soon()
        if was_unsaved != (self.view.file in self._desk.drafts.by_file):
            self._workspace.present()

    async def save(self, files: Iterable[str]) -> bool:
        """Saves those that have unsaved text. False if the user chose not to."""
        desk = self._desk
        self.capture()
        for draft in [desk.drafts.by_file[file] for file in dict.fromkeys(files) if file in desk.drafts.by_file]:
            change = Change(desk.root)
            if change.read(draft.file) not in (draft.base, draft.text):
                answer = await self._ask_about_clash(draft, change.read(draft.file))
                if answer is None:
                    return False
                if answer == "theirs":
                    self._discard(draft.file)
                    continue
                change.summary = f"overwrite {draft.file}"
            change.write(draft.file, draft.text)
            change.apply()
            desk.done += [Done(change, desk.selected)] if change.summary else []
            desk.drafts.drop(draft.file)
            if draft.file == self.view.file:
                self._base = draft.text
            self._workspace.reload()
        desk.drafts.flush()
        return True

    async def do_save(self) -> None:
        if await self.save([self.view.file or ""]):
            self._workspace.say(f"Saved {self.view.file}")

    def do_revert(self) -> None:
        self._discard(self.view.file or "")
        self._workspace.say("Back to the saved text. Ctrl+Z brings yours back.")

    def do_complete(self) -> None:
        self.view.suggest(asked=True)

    def do_comment(self) -> None:
        self.view.editor.toggle_comment()

    def do_problem(self) -> None:
        lines = [problem.line for problem in self.view.problems if problem.file == self.view.file]
        if lines:
            self.view.go_to(next((line for line in lines if line > self.view.editor.cursor_location[0] + 1), lines[0]))

    async def do_find(self) -> None:
        def examine(wanted: str) -> str | None:
            if not wanted or self.view.find(wanted, onward=False):
                return None
            return "Not found"

        self._sought = await self._workspace.ask(Prompt("Find", self._sought, examine)) or self._sought

    async def do_find_next(self) -> None:
        if not (self._sought and self.view.find(self._sought, onward=True)):
            await self.do_find()

    def do_compiled(self) -> None:
        def show(analysis: "Analysis") -> None:
            self._show(analysis)
            sql = analysis.compiled or "-- Fix the node's problems to see its compiled SQL."
            self._workspace.app.push_screen(
                Viewer(f"Compiled SQL of {self._desk.selected.name}", highlighted(sql), sql)
            )

        self._stop_timer()
        self._analyse(show)

    async def do_outside_editor(self) -> None:
        file = self.view.file
        if not (file and await self.save([file])):
            return
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        failure = None
        with self._workspace.app.suspend():
            try:  # an exception in here would leave the app suspended for good
                subprocess.run([*shlex.split(editor), self._desk.root / file], check=False)  # noqa: ASYNC221 - the app is paused
            except (OSError, ValueError) as error:
                failure = f"Can't start {editor}: {getattr(error, 'strerror', error)}. Set $EDITOR."
        self._workspace.reload()
        if failure:
            self._workspace.complain(failure)

    def close(self) -> None:
        self._background.close(wait=2)

    def _open(self, file: str) -> None:
        desk = self._desk
        try:
            on_disk = text_on_disk(desk.root, file)
        except InvalidProject as invalid:
            self.view.open(file, "", read_only=True, remark=text(status("error", f"{invalid} F4 opens it in $EDITOR.")))
            return
        draft = desk.drafts.by_file.get(file)
        if draft and draft.text == on_disk:
            desk.drafts.drop(file)
            draft = None
        self._base = draft.base if draft else on_disk
        remark = Text()
        if draft and draft.base != on_disk:
            remark = text(status("warning", "⚠ Changed on disk too. Saving will ask which to keep."))
        elif file.startswith("templates/"):
            remark = text(
                status("info", f"A template: an edit reaches {counted(len(desk.snapshot.linked_to(file)), 'node')}.")
            )
        elif not desk.snapshot.jobs:
            remark = text(status("info", "Press a to add the first node: from a data file, or in SQL."))
        self.view.open(file, draft.text if draft else on_disk or "", read_only=False, remark=remark)

    def _discard(self, file: str) -> None:
        self._desk.drafts.drop(file)
        if file == self.view.file:
            self._open(file)
        self._workspace.reload()

    async def _ask_about_clash(self, draft: Draft, theirs: str | None) -> str | None:
        import difflib

        options = [
            Option("See the difference", "diff"),
            Option("Keep mine", "mine", "overwrites the file; u undoes it"),
            Option("Take the file's", "theirs", "discards my unsaved text"),
        ]
        question = f"{draft.file} was {'deleted' if theirs is None else 'changed'} on disk while you were editing it."
        while (answer := await self._workspace.ask(Picker("Which one stays?", options, question=question))) == "diff":
            lines = difflib.unified_diff(
                (theirs or "").split("\n"), draft.text.split("\n"), "on disk", "mine", lineterm=""
            )
            shown = Text("\n").join(
                text((line, {"+": "green", "-": "red", "@": "dim"}.get(line[:1], ""))) for line in lines
            )
            await self._workspace.ask(Viewer(draft.file, shown))
        return answer

    def _stop_timer(self) -> None:
        self._background.forget()
        if self._timer:
            self._timer.stop()

    def _analyse_soon(self) -> None:
        self._stop_timer()
        self._timer = self._workspace.set_timer(_PAUSE_IN_TYPING, self._analyse)

    def _analyse(self, then: "Callable[[Analysis], None] | None" = None) -> None:
        desk = self._desk
        snapshot = desk.snapshot
        drafts = desk.drafts.texts
        file = desk.file
        item = desk.selected
        self._workspace.keep_drafts()
        if file is None and item.kind != "node":
            return
        job = item.job
        node = None
        if file is None or file.endswith(".sql"):
            node = item.name
        if item.kind == "template":  # judged as the first node that links to it would run it
            job, node = next(iter(snapshot.linked_to(file or "")), (None, None))

        def work() -> "Analysis":
            from querylane_tui.core.analysis.diagnostics import analyse  # DuckDB loads after the first frame

            return analyse(snapshot, drafts, file or "", job, node)

        self._background.do(work, then or self._show)

    def _show(self, analysis: "Analysis") -> None:
        view = self.view
        view.show_problems(analysis.problems)
        columns = {**view.vocabulary.columns, **analysis.columns}
        view.vocabulary = Vocabulary(columns, view.vocabulary.nodes, analysis.functions, analysis.reserved)
