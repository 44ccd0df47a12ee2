"""The text area for SQL, Python and TOML."""

from collections.abc import Callable, Mapping
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Offset
from textual.strip import Strip

from querylane_tui.core.sql.dialect import DUCKDB
from querylane_tui.core.sql.structure import Cursor
from querylane_tui.core.wording import inert
from querylane_tui.widgets.highlighting import Language, Spans, spans_of
from querylane_tui.widgets.textual_internals import SelfColouringTextArea


class Editor(SelfColouringTextArea):
    DEFAULT_CSS = """
    Editor, Editor:focus { border: none; padding: 0; background: $background; scrollbar-size: 0 1; }
    Editor .text-area--gutter { color: $foreground 50%; }
    Editor:ansi .text-area--gutter { color: ansi_default; text-style: dim; }
    Editor:ansi .text-area--cursor { color: ansi_default; background: ansi_default; text-style: reverse; }
    Editor:ansi .text-area--selection { background: ansi_default; text-style: underline bold; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+home", "jump(False)"), Binding("ctrl+end", "jump(True)")]
    language_name: Language = "sql"
    dialect = DUCKDB
    _spans: Spans | None = None
    _marked: Mapping[int, range] = {}

    def __init__(self, intercept: Callable[[events.Key], bool]) -> None:
        """`intercept` sees each key first, and returns whether it took the key."""
        super().__init__(show_line_numbers=True, tab_behavior="indent", soft_wrap=True, highlight_cursor_line=False)
        self.cursor_blink = False
        self._intercept = intercept

    @property
    def offset_of_cursor(self) -> int:
        return self._offset_of(self.cursor_location)

    @property
    def cursor(self) -> Cursor:
        return Cursor(*sorted(map(self._offset_of, self.selection)))

    def location_of(self, offset: int) -> tuple[int, int]:
        before = self.text[:offset]
        return before.count("\n"), len(before.rpartition("\n")[2])

    def _offset_of(self, location: tuple[int, int]) -> int:
        row, column = location
        return sum(len(line) + 1 for line in self.document.lines[:row]) + column

    def mark(self, lines: Mapping[int, range]) -> None:
        """Marks the lines, counted from 1, that have a problem, and underlines these columns of each."""
        if lines != self._marked:
            self._marked = lines
            self.forget_drawn_lines()
            self.refresh()

    def action_jump(self, to_end: bool) -> None:
        self.move_cursor(self.document.end if to_end else (0, 0))

    def scroll_cursor_visible(self, center: bool = False, animate: bool = False) -> Offset:
        """Ignores a cursor that is outside the text.

        Undo and redo can remove the scrollbar, which calls this before they have moved the cursor.
        """
        if self.cursor_location != self.clamp_visitable(self.cursor_location):
            return Offset()
        return super().scroll_cursor_visible(center, animate)

    def toggle_comment(self) -> None:
        (first, _), (last, end) = sorted(self.selection)
        # A selection that ends at the start of a line doesn't include that line.
        if last > first and end == 0:
            last -= 1
        lines = self.document.lines[first : last + 1]
        sign = "--" if self.language_name == "sql" else "#"
        # A directive starts with the sign too, but isn't commented out yet.
        if all(
            (line.lstrip().startswith(sign) and not line.lstrip("-# ").startswith("@"))
            or line.startswith(f"{sign} {sign} ")
            for line in lines
            if line.strip()
        ):
            changed = [line.replace(f"{sign} " if f"{sign} " in line else sign, "", 1) for line in lines]
        else:
            changed = [f"{sign} {line}" if line.strip() else line for line in lines]
        self.replace("\n".join(changed), (first, 0), (last, len(lines[-1])))

    def get_line(self, line_index: int) -> Text:
        if self._spans is None:
            self._spans = spans_of(self.text, self.dialect, self.language_name)
        line = Text("\t".join(map(inert, self.document.get_line(line_index).split("\t"))), end="", no_wrap=True)
        for start, end, style in self._spans.get(line_index, ()):
            line.stylize(style, start, end)
        if line_index + 1 in self._marked:
            columns = self._marked[line_index + 1]
            line.stylize("underline red", columns.start, columns.stop)
        return line

    def render_line(self, y: int) -> Strip:
        strip = super().render_line(y)
        number = strip.text[: self.gutter_width].strip()
        if not (number.isdecimal() and int(number) in self._marked):
            return strip
        mark = Strip([Segment("✗", self.rich_style + Style(color="red", bold=True))])
        return Strip.join([strip.crop(0, self.gutter_width - 2), mark, strip.crop(self.gutter_width - 1)])

    def text_changed(self) -> None:
        self._spans = None

    async def on_key(self, event: events.Key) -> None:
        if self._intercept(event):
            event.stop()
            event.prevent_default()
        elif event.key == "escape":
            event.prevent_default()  # TextArea would move the focus; the screen knows better where to

    async def on_paste(self, event: events.Paste) -> None:
        event.text = event.text.replace("\r\n", "\n").replace("\r", "\n")
