"""The Code tab and its actions."""

import os
import re
import shlex
import subprocess
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text
from textual.message import Message
from textual.timer import Timer

from querylane_tui.core.editing import edits
from querylane_tui.core.editing.changes import text_on_disk
from querylane_tui.core.editing.drafts import Draft
from querylane_tui.core.editing.edits import code_of
from querylane_tui.core.engines.registry import LOCAL_ENGINE
from querylane_tui.core.preferences import save_preference
from querylane_tui.core.problems import BadRequest, InvalidProject
from querylane_tui.core.sql.dialect import DUCKDB
from querylane_tui.core.sql.directives import parse_script
from querylane_tui.core.wording import counted
from querylane_tui.screens.features.code.vocabulary import schema_options, schemas_named_in, vocabulary_of
from querylane_tui.screens.shared.actions import Action, Need
from querylane_tui.screens.shared.dialogs import Picker, Prompt, Viewer
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.needs import A_NODE
from querylane_tui.screens.shared.requests import FeatureRequest, GoToLine
from querylane_tui.screens.shared.saving import save_drafts
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.summaries import file_caption
from querylane_tui.screens.shared.tabs import Pointer, Tab
from querylane_tui.store.records import Column
from querylane_tui.widgets.background import Background
from querylane_tui.widgets.code_view import CodeView
from querylane_tui.widgets.form_fields import as_text, shown_value
from querylane_tui.widgets.highlighting import highlighted
from querylane_tui.widgets.theme import status, text

if TYPE_CHECKING:
    from querylane_tui.core.analysis.diagnostics import Analysis

_PAUSE_IN_TYPING = 0.3
_A_FILE = Need("There is no text to edit here", lambda state: state.file)
_SOME_TEXT = Need("There is no text to edit here", lambda state: state.file or state.is_in_console)
_SQL = Need("There is no SQL to edit here", lambda state: state.is_in_console or (state.file or "").endswith(".sql"))
_CONSOLE = "console"
"""What the editor has in the place of a file's name while it holds the console's text."""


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
        self._own_columns: dict[str, list[Column]] = {}
        """Those of the node's inputs and outputs, as the last analysis found them."""
        self._vocabulary_of: object = None
        self._use_vim(state.has_vim_keys)

    def tabs(self) -> list[Tab]:
        editor = self.view.editor
        tab = Tab(
            "upper",
            self.view,
            self._title,
            draw=self._caption,
            key_target=editor,
            copy=lambda: self.shell.copy_text(editor.selected_text or editor.text),
            has_selection=lambda: bool(editor.selected_text),
            pointer=lambda: Pointer(in_text=editor.cursor),
        )
        return [tab]

    def draw(self) -> None:
        state = self.state
        self._take_draft()
        self.view.editor.dialect = state.node.script.dialect if state.node else DUCKDB
        if state.question:
            self.view.hide_suggestions()
        if state.is_in_console:
            self._open_console()
        elif state.file is None:
            self._open_built_in()
        else:
            self._open(state.file)
        self._known_text = self.view.editor.text
        subject = id(state.snapshot), state.selected
        if self._analysed != subject:
            self._analysed = subject
            self._own_columns = {}
            self._analyse_soon()
        if self._vocabulary_of != (subject, id(state.schemas)):
            self._vocabulary_of = subject, id(state.schemas)
            self._reset_vocabulary()

    def on_message(self, message: Message) -> None:
        if isinstance(message, CodeView.Edited):
            drafts = self.state.drafts.by_file
            was_unsaved = self.view.file in drafts
            self._take_draft()
            self._analyse_soon()
            # Most keys change nothing outside the editor, and so need no redraw.
            if was_unsaved != (self.view.file in drafts):
                self.changed()
            self._load_schemas()
        elif isinstance(message, CodeView.ModeChanged):
            self.changed()
        elif isinstance(message, CodeView.Wired):
            self.shell.attempt(lambda: self._wire(message.input, message.reference))

    async def _wire(self, input: str, reference: str) -> None:
        """`job.toml` may wire only an input that the node's file declares, so that is saved too."""
        state = self.state
        item = state.selected
        self._take_draft()
        if await save_drafts(state, self.shell, [self.job.file.name, self.node.script.file]):
            node = state.node_at(item)
            inputs = {**node.settings.inputs, input: reference}
            state.apply(edits.configure_node(state.root, state.job_at(item), node, {"inputs": inputs}))
            self.shell.say(f"Saved, with {input} as an input that reads {reference}.")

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

    @Action("complete", "Complete", "code", "ctrl+@", needs=(_SQL,), footer={"code": 50})
    def complete(self) -> None:
        self.view.suggest(asked=True)

    @Action("find", "Find", "code", "ctrl+f", footer={"code": 60})
    async def find(self) -> None:
        await self._ask_what_to_find()

    @Action("find_next", "Find next", "code", "f3")
    async def find_next(self) -> None:
        if not (self._sought and self.view.find(self._sought, onward=True)):
            await self._ask_what_to_find()

    @Action(
        "comment", "Comment the lines out, or in", "code", "ctrl+underscore", needs=(_SOME_TEXT,), footer={"code": 80}
    )
    def comment(self) -> None:
        self.view.editor.toggle_comment()

    @Action("format", "Format the SQL", "code", "f12", needs=(_SQL,), short="Format", footer={"code": 65})
    def format(self) -> None:
        from querylane_tui.core.editing.formatting import format_node, format_statements

        editor = self.view.editor
        node = self.state.node
        format = format_statements if self.state.is_in_console or self.state.selected.kind == "macros" else format_node
        with closing(node.inspector() if node else LOCAL_ENGINE.inspector(None)) as inspector:
            formatted = format(editor.text, editor.dialect, inspector)
        if formatted.text != editor.text:
            letters = len("".join(editor.text[: editor.offset_of_cursor].split()))
            editor.replace(formatted.text, (0, 0), editor.document.end)
            ends = [0, *(match.end() for match in re.finditer(r"\S", formatted.text))]
            editor.move_cursor(editor.location_of(ends[letters]))
        if formatted.left_alone:
            self.shell.say(f"Left the query at line {formatted.left_alone[0]} as it is: its meaning can't be checked.")

    @Action(
        "schema", "Insert a table or a column", "code", "ctrl+k", needs=(_SQL,), short="Tables", footer={"code": 45}
    )
    async def insert_a_name(self) -> None:
        known = self.view.vocabulary
        options = list(schema_options(known))
        if not options:
            raise BadRequest("There are no tables to read yet. Run a node first.")
        chosen = await self.shell.ask(Picker("Tables and columns", options))
        if not chosen:
            return
        path, column = chosen
        editor = self.view.editor
        names = [editor.dialect.readable_name(name) for name in ([column] if column else path)]
        is_a_ref = not column and not known.is_console
        if is_a_ref:
            names[0] = f"{{{{ {path[0]} }}}}"
        editor.replace(".".join(names), *editor.selection, maintain_selection_offset=False)
        if is_a_ref and path[0] not in parse_script(editor.text, "", editor.dialect).names:
            self.view.declare(f"-- @input {path[0]}")

    @Action("vim_keys", "Vim keys in the editor, on or off", "outside")
    def switch_vim_keys(self) -> None:
        is_wanted = self.view.vim is None
        save_preference(("vim_keys",), is_wanted)
        self._use_vim(is_wanted)
        self.shell.say("Vim keys are on. i starts typing." if is_wanted else "Vim keys are off.")
        self.changed()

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

    def _use_vim(self, is_wanted: bool) -> None:
        self.view.vim = None
        if is_wanted:
            from querylane_tui.widgets.vim import Vim

            self.view.vim = Vim(self.view.editor, lambda id: self.shell.attempt(lambda: self.shell.perform(id)))

    def _caption(self) -> Text:
        caption = file_caption(self.state)
        if self.view.vim:
            return text(status("info", self.view.vim.mode.upper()), " ", caption)
        return caption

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
            if self.view.file == _CONSOLE:
                self.state.console.text = typed
            else:
                self.state.drafts.put(Draft(self.view.file, self._base, typed))

    def _keep_drafts(self) -> None:
        try:
            self.state.drafts.flush()
            self.state.console.flush(self.state.snapshot.environment.redactor)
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

    def _open_console(self) -> None:
        is_new = self.view.file != _CONSOLE
        self.view.open(_CONSOLE, self.state.console.text, read_only=False, remark=Text())
        editor = self.view.editor
        if is_new and editor.cursor_location == (0, 0):
            editor.move_cursor(editor.document.end)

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
        if self.state.selected.kind == "macros":
            return text(status("info", "An edit makes stale the nodes that use the macro."))
        if not snapshot.jobs:
            return text(
                status(
                    "info", f"Press {self.state.key('add_node')} to add the first node: from a data file, or in SQL."
                )
            )
        return Text()

    def _reset_vocabulary(self) -> None:
        known = vocabulary_of(self.state)
        tables = dict(known.tables)
        tables.update(((name,), columns) for name, columns in self._own_columns.items())
        before = self.view.vocabulary
        self.view.vocabulary = replace(known, tables=tables, functions=before.functions, reserved=before.reserved)
        if tables.keys() - before.tables.keys() or known.connections:
            self.view.suggest_again()

    def _load_schemas(self) -> None:
        """A database is asked for its tables once the text names its connection, and likewise for a table's columns."""
        editor = self.view.editor
        known = self.view.vocabulary
        if not known.connections:
            return
        for request in schemas_named_in(editor.text, known, editor.dialect):
            self.shell.attempt(partial(self.shell.request, request))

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
        if self.state.is_in_console:
            self._analyse_console(then)
            return
        if file is None and item.kind != "node":
            return
        job = item.job
        node = None
        if item.kind == "template":
            # A template is judged as the first node that links to it would run it.
            job, node = next(iter(snapshot.linked_to(file or "")), (None, None))
        elif item.kind == "node" and not (file or "").endswith(".toml"):
            node = item.name

        def work() -> "Analysis":
            # Importing this loads DuckDB, which must wait until after the first frame.
            from querylane_tui.core.analysis.diagnostics import analyse

            return analyse(snapshot, drafts, file or "", job, node)

        self._background.do(work, then)

    def _analyse_console(self, then: "Callable[[Analysis], None]") -> None:
        subject = self.state.snapshot, self.view.editor.text, self.view.editor.cursor

        def work() -> "Analysis":
            from querylane_tui.core.analysis.diagnostics import analyse_console

            return analyse_console(*subject, _CONSOLE)

        self._background.do(work, then)

    def _show_analysis(self, analysis: "Analysis") -> None:
        view = self.view
        view.show_problems(analysis.problems)
        view.vocabulary = replace(view.vocabulary, functions=analysis.functions, reserved=analysis.reserved)
        if analysis.columns:
            self._own_columns |= analysis.columns
            self._reset_vocabulary()


def _run_editor(path: Path) -> str | None:
    """Returns what went wrong, if anything. It must not raise, or the app would stay suspended for good."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    try:
        subprocess.run([*shlex.split(editor), path], check=False)
    except (OSError, ValueError) as error:
        return f"Can't start {editor}: {getattr(error, 'strerror', error)}. Set $EDITOR."
    return None
