"""The Code tab: the editor, its completion list, and the problem at hand."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.message import Message
from textual.widgets import TextArea
from textual.widgets.text_area import Selection

from querylane_tui.core.editing.blame import blamed_columns
from querylane_tui.core.editing.completion import Completion, Vocabulary, complete, place_for
from querylane_tui.core.problems import Problem
from querylane_tui.widgets.bars import Line
from querylane_tui.widgets.editor import Editor
from querylane_tui.widgets.highlighting import language_of
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.theme import status, text

if TYPE_CHECKING:
    from querylane_tui.widgets.vim import Vim

_SUGGESTIONS_SHOWN = 6


class Suggestions(Listing, can_focus=False):
    DEFAULT_CSS = (
        "Suggestions { display: none; position: absolute; overlay: screen; constrain: inside; background: $panel; }"
    )


class CodeView(Vertical, can_focus=True):
    """The view has the focus itself while the user passes through the tabs, so that their keys aren't typed."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "edit")]
    DEFAULT_CSS = """
    CodeView > Editor { height: 1fr; }
    CodeView > Line { max-height: 3; }
    """

    class Edited(Message):
        pass

    @dataclass
    class Wired(Message):
        """The text has a new input, which is to read a node of another job."""

        input: str
        reference: str

    class ModeChanged(Message):
        pass

    def __init__(self) -> None:
        super().__init__(id="code")
        self.editor = Editor(self._intercept)
        self.vim: Vim | None = None
        self.file: str | None = None
        self.vocabulary = Vocabulary()
        self.problems: Sequence[Problem] = ()
        self._remark = Text()
        self._below = Line()
        self._suggestions = Suggestions(classes="driven")
        self._typed = 0
        self._typing = False
        self._browsing = False
        self._selections: dict[str | None, Selection] = {}

    def compose(self) -> ComposeResult:
        yield from (self.editor, self._below, self._suggestions)

    def open(self, file: str | None, code: str, *, read_only: bool, remark: Text) -> None:
        editor = self.editor
        same_file = file == self.file
        if not same_file or code != editor.text:
            self._selections[self.file] = editor.selection
            self.file = file
            editor.language_name = language_of(file or "")
            self.problems = ()
            with editor.prevent(TextArea.Changed):
                if same_file and not read_only:  # as an edit, so that undo brings the old text back
                    editor.replace(code, (0, 0), editor.document.end)
                else:
                    editor.load_text(code)
            editor.selection = Selection(*map(editor.clamp_visitable, self._selections.get(file, Selection())))
            self._suggestions.display = False
            if self.vim and not same_file:
                self.vim.reset()
        editor.read_only = read_only
        self._remark = remark
        self.show_problems(self.problems)

    def show_problems(self, problems: Sequence[Problem]) -> None:
        self.problems = problems
        self.editor.mark({problem.line: self._columns_of(problem) for problem in problems if problem.file == self.file})
        if not problems:
            self._below.show(self._remark)
            return
        row = self.editor.cursor_location[0] + 1
        first = next((problem for problem in problems if (problem.file, problem.line) == (self.file, row)), problems[0])
        if first.file == self.file:
            place = f"Line {first.line}"
        else:
            place = f"{first.file.rpartition('/')[2]}:{first.line}"
        if len(problems) > 1:
            more = f" (+{len(problems) - 1} more)"
        else:
            more = ""
        self._below.show(text(status("error", f"✗ {place}: {first.text}"), (more, "dim")))

    def _columns_of(self, problem: Problem) -> range:
        lines = self.editor.document.lines
        return blamed_columns(lines[min(problem.line, len(lines)) - 1], problem.text)

    def action_edit(self) -> None:
        self.editor.focus()

    def go_to(self, line: int) -> None:
        """Moves the cursor to a line, and to the word that the line's problem quotes, if it quotes one."""
        row = min(line, self.editor.document.line_count) - 1
        columns = (self._columns_of(problem).start for problem in self.problems if problem.line == line)
        self.editor.move_cursor((row, next(columns, 0)), center=True)

    def find(self, wanted: str, *, onward: bool) -> bool:
        editor = self.editor
        row, column = max(editor.selection) if onward else min(editor.selection)
        lines = [line.lower() for line in editor.document.lines]
        for step in range(len(lines) + 1):
            at = (row + step) % len(lines)
            found = lines[at].find(wanted.lower(), 0 if step else column)
            if found >= 0:
                editor.selection = Selection((at, found), editor.clamp_visitable((at, found + len(wanted))))
                return True
        return False

    def hide_suggestions(self) -> None:
        self._suggestions.display = False
        self._typing = False

    def suggest_again(self) -> None:
        """Brings the suggestions up to date with a new vocabulary, if the user is still at the word."""
        if self._typing and self.editor.has_focus and not self._browsing:
            self.suggest()

    def suggest(self, *, asked: bool = False) -> None:
        editor = self.editor
        box = self._suggestions
        if editor.language_name != "sql":
            box.display = False
            return
        self._typed, found = complete(
            editor.text, editor.offset_of_cursor, self.vocabulary, dialect=editor.dialect, asked=asked
        )
        self._browsing = asked
        box.display = bool(found)
        if found:
            entries = [Entry(text(" ", each.label), each, text((each.detail[:44], "dim"), " ")) for each in found]
            box.show(entries)
            box.styles.height = min(len(found), _SUGGESTIONS_SHOWN)
            # A list gives at most two thirds of its width to the details.
            widths = (max(each.text.cell_len, len(each.right or "") // 2) + len(each.right or "") for each in entries)
            box.styles.width = min(max(widths) + 4, 62)
            x, y = editor.cursor_screen_offset - self.content_region.offset
            box.styles.offset = (max(x - self._typed - 1, 0), y + 1)

    def on_text_area_changed(self) -> None:
        self.post_message(self.Edited())
        if self._typing:
            self.suggest()

    def on_text_area_selection_changed(self) -> None:
        if self.problems:
            self.show_problems(self.problems)

    def on_descendant_blur(self) -> None:
        self._suggestions.display = False

    def on_listing_chosen(self, event: Listing.Chosen) -> None:
        event.stop()
        self._accept()

    def on_listing_moved(self, event: Listing.Moved) -> None:
        event.stop()

    def _is_taken_by(self, vim: "Vim", event: events.Key) -> bool:
        mode = vim.mode
        is_taken = vim.press(event.key, event.character if event.is_printable else None)
        if vim.mode != mode:
            self.post_message(self.ModeChanged())
        return is_taken

    def _intercept(self, event: events.Key) -> bool:
        box = self._suggestions
        key = event.key
        if self.vim and self._is_taken_by(self.vim, event):
            self._typing = False
            box.display = False
            return True
        self._typing = event.is_printable or (key == "backspace" and box.display)
        if not box.display or self._typing:
            return False
        if key in ("up", "down"):
            self._browsing = True
            box.action_move(1 if key == "down" else -1)
            return True
        box.display = False
        # Enter stays a line break unless the user went into the list: fast typing must not pick from it.
        if key == "tab" or (key == "enter" and self._browsing):
            self._accept()
            return True
        return key == "escape"

    def _accept(self) -> None:
        editor = self.editor
        chosen: Completion = self._suggestions.value
        row, column = editor.cursor_location
        self._suggestions.display = False
        # After a dot, the next part's suggestions follow at once.
        self._typing = chosen.insert.endswith(".")
        editor.replace(chosen.insert, (row, column - self._typed), (row, column), maintain_selection_offset=False)
        if chosen.declaration:
            self.declare(chosen.declaration)
        if chosen.wiring:
            self.post_message(self.Wired(*chosen.wiring))

    def declare(self, directive: str) -> None:
        editor = self.editor
        cursor_row, column = editor.cursor_location
        row = place_for(directive, editor.text)
        editor.insert(f"{directive}\n", (row, 0))
        editor.move_cursor((cursor_row + (row <= cursor_row), column))
