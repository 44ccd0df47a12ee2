"""Vim's modes and its everyday commands, on top of the editor."""

import re
from collections.abc import Callable
from typing import Literal

from textual.widgets.text_area import Selection

from querylane_tui.widgets.editor import Editor
from querylane_tui.widgets.vim_motions import Target, first_letter, follow, line_end, line_start, text_object

Mode = Literal["normal", "insert", "visual", "visual line"]
_COUNT = r"([1-9]\d{0,3})?"
_COMMAND = re.compile(rf"{_COUNT}([dcy<>])?{_COUNT}(.*)", re.DOTALL)
_SHORTHANDS = {
    "x": ("d", "l"),
    "X": ("d", "h"),
    "D": ("d", "$"),
    "C": ("c", "$"),
    "s": ("c", "l"),
    "S": ("c", "c"),
    "Y": ("y", "y"),
}
_OTHER_KEYS = {"enter": "j", "backspace": "h", "delete": "x", "tab": ""}
_ACTIONS = {"/": "find", "n": "find_next", ":": "palette"}
_INDENT = "    "


class Vim:
    def __init__(self, editor: Editor, perform: Callable[[str], object]) -> None:
        """`perform` runs one of the app's actions."""
        self.mode: Mode = "normal"
        self._editor = editor
        self._perform = perform
        self._keys = ""
        self._anchor = 0
        self._head = 0
        self._register = ""
        self._holds_lines = False
        self._last_change = ""
        self._last_typed = ""
        self._typing_from = 0

    def reset(self) -> None:
        self.mode = "normal"
        self._keys = ""

    def press(self, key: str, character: str | None) -> bool:
        """Returns whether the key was Vim's. Any other goes on to the editor or the app."""
        if key == "escape":
            return self._escape()
        if self.mode == "insert":
            return False
        character = _OTHER_KEYS.get(key, character)
        if character is None:
            return False
        self._keys += character
        self._obey()
        return True

    @property
    def _at(self) -> int:
        if self.mode.startswith("visual"):
            return min(self._head, len(self._editor.text))
        return self._editor.offset_of_cursor

    def _escape(self) -> bool:
        if self.mode == "normal" and not self._keys:
            return False
        at = self._at
        if self.mode == "insert":
            self._last_typed = self._editor.text[self._typing_from : at]
            at = max(at - 1, line_start(self._editor.text, at))
        self.reset()
        self._move(at)
        return True

    def _obey(self) -> None:
        match = _COMMAND.fullmatch(self._keys)
        assert match
        first_count, operator, second_count, rest = match.groups()
        is_visual = self.mode != "normal"
        if not operator and rest in _SHORTHANDS:
            operator, rest = _SHORTHANDS[rest]
        takes_an_object = operator or is_visual
        needs_more = rest in ("", "g", "f", "t", "F", "T", "r") or (takes_an_object and rest in ("i", "a"))
        if needs_more and not (is_visual and operator):
            return
        keys = self._keys
        self._keys = ""
        count = None
        if first_count or second_count:
            count = min(int(first_count or 1) * int(second_count or 1), 9999)
        before = self._editor.text
        if is_visual:
            self._in_visual_mode(operator, rest, count)
        elif operator:
            self._operate(operator, rest, count)
        else:
            self._command(rest, count)
        is_a_change = self.mode == "insert" or self._editor.text != before
        if is_a_change and not is_visual and rest not in ("u", "U", "."):
            self._last_change = keys

    def _in_visual_mode(self, operator: str | None, keys: str, count: int | None) -> None:
        text = self._editor.text
        if operator:
            target = Target(self._at, "lines" if self.mode == "visual line" else "inclusive")
            self.mode = "normal"
            self._apply(operator, min(self._anchor, len(text)), target)
        elif keys in ("v", "V"):
            self._escape()
        elif keys[0] in "ia":
            stretch = text_object(text, self._at, keys)
            if stretch:
                self._anchor = stretch.start
                self._move(stretch.stop - 1)
        else:
            self._go(keys, count)

    def _operate(self, operator: str, keys: str, count: int | None) -> None:
        text = self._editor.text
        at = self._at
        if keys[0] in "ia":
            stretch = text_object(text, at, keys)
            if stretch is not None:
                self._apply(operator, stretch.start, Target(stretch.stop))
            return
        target: Target | None
        if keys == operator:
            target = follow(text, at, "j", count - 1) if count and count > 1 else Target(at, "lines")
        elif operator == "c" and keys in "wW" and text[at : at + 1].strip():
            # `cw` stops at the end of the word, even where the cursor is on its last letter.
            target = follow(text, at - 1, "e" if keys == "w" else "E", count)
        else:
            target = follow(text, at, keys, count)
        if target and keys in "wW" and (count or 1) == 1:
            target = target._replace(offset=min(target.offset, line_end(text, at)))
        if target:
            self._apply(operator, at, target)

    def _apply(self, operator: str, origin: int, target: Target) -> None:
        text = self._editor.text
        start, stop = sorted((origin, target.offset))
        takes_lines = target.reach == "lines" or operator in "<>"
        if takes_lines:
            start = line_start(text, start)
            stop = line_end(text, stop)
        elif target.reach == "inclusive":
            stop = min(stop + 1, len(text))
        if operator in "<>":
            lines = text[start:stop].split("\n")
            shifted = [_INDENT + line if operator == ">" else re.sub(r"^( {1,4}|\t)", "", line) for line in lines]
            self._replace(start, stop, "\n".join(shifted))
            self._move(first_letter(self._editor.text, start))
            return
        if start < stop or takes_lines:
            self._register = text[start:stop]
            self._holds_lines = takes_lines
        if operator == "y":
            self._move(min(origin, target.offset))
        elif operator == "c":
            start = first_letter(text, start) if takes_lines else start
            self._replace(start, stop, "")
            self._insert_at(start)
        elif takes_lines:
            is_the_last = stop == len(text)
            self._replace(max(start - 1, 0) if is_the_last else start, min(stop + 1, len(text)), "")
            self._move(first_letter(self._editor.text, min(start, len(self._editor.text))))
        else:
            self._replace(start, stop, "")
            self._move(start)

    def _command(self, keys: str, count: int | None) -> None:
        editor = self._editor
        text = editor.text
        at = self._at
        start = line_start(text, at)
        end = line_end(text, at)
        indent = text[start : first_letter(text, at)]
        match keys[0]:
            case "i" | "a" | "I" | "A":
                self._insert_at({"i": at, "a": min(at + 1, end), "I": first_letter(text, at), "A": end}[keys])
            case "o":
                self._replace(end, end, "\n" + indent)
                self._insert_at(end + 1 + len(indent))
            case "O":
                self._replace(start, start, indent + "\n")
                self._insert_at(start + len(indent))
            case "v" | "V":
                self.mode = "visual" if keys == "v" else "visual line"
                self._anchor = at
                self._move(at)
            case "r" if at < end:
                self._replace(at, at + 1, keys[1])
                self._move(at)
            case "J" if end < len(text):
                self._replace(end, first_letter(text, end + 1), " ")
                self._move(end)
            case "p" | "P":
                self._put(is_after=keys == "p", times=count or 1)
            case "u" | "U":
                for _ in range(count or 1):
                    (editor.undo if keys == "u" else editor.redo)()
                self._move(self._at)
            case ".":
                self._repeat()
            case "/" | "n" | ":":
                self._perform(_ACTIONS[keys])
            case _:
                self._go(keys, count)

    def _put(self, *, is_after: bool, times: int) -> None:
        text = self._editor.text
        at = self._at
        if not self._holds_lines:
            place = min(at + 1, line_end(text, at)) if is_after else at
            self._replace(place, place, self._register * times)
            self._move(max(place + len(self._register) * times - 1, place))
        elif is_after:
            end = line_end(text, at)
            self._replace(end, end, f"\n{self._register}" * times)
            self._move(end + 1)
        else:
            start = line_start(text, at)
            self._replace(start, start, f"{self._register}\n" * times)
            self._move(start)

    def _repeat(self) -> None:
        self._keys = self._last_change
        self._obey()
        if self.mode == "insert":
            at = self._at
            self._replace(at, at, self._last_typed)
            self._move(at + len(self._last_typed))
            self._escape()

    def _go(self, keys: str, count: int | None) -> None:
        target = follow(self._editor.text, self._at, keys, count)
        if target:
            self._move(target.offset)

    def _insert_at(self, at: int) -> None:
        self.mode = "insert"
        self._typing_from = at
        self._move(at)

    def _replace(self, start: int, stop: int, new: str) -> None:
        editor = self._editor
        if not editor.read_only and (start < stop or new):
            editor.history.checkpoint()
            editor.replace(new, editor.location_of(start), editor.location_of(stop))

    def _move(self, at: int) -> None:
        editor = self._editor
        text = editor.text
        at = min(at, len(text))
        if self.mode != "insert":
            # Outside insert mode the cursor is on a character, and not after the line's last.
            at = min(at, max(line_end(text, at) - 1, line_start(text, at)))
        self._head = at
        first, last = sorted((self._anchor, at))
        if self.mode == "visual line":
            ends = [line_start(text, first), line_end(text, last)]
        elif self.mode == "visual":
            ends = [first, last + 1]
        else:
            ends = [at, at]
        if at < self._anchor:
            ends.reverse()
        editor.selection = Selection(*map(editor.location_of, ends))
