"""A long text to scroll through."""

from typing import ClassVar

from rich.cells import chop_cells
from rich.text import Text
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip

from querylane_tui.widgets.listing import draw
from querylane_tui.widgets.theme import fitted

_LONGEST_WRAPPED_AT_WORDS = 20_000


class Reader(ScrollView, can_focus=True):
    DEFAULT_CSS = "Reader { scrollbar-size: 1 1; height: 1fr; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("j", "scroll_down"),
        Binding("k", "scroll_up"),
        Binding("G", "scroll_end"),
    ]

    def __init__(self, content: Text, *, wraps: bool = True) -> None:
        super().__init__()
        self._wraps = wraps
        self._content = content
        self._lines: list[Text | str] = []

    def on_resize(self) -> None:
        width = max(self.size.width - 1, 2)
        if not self._wraps:
            lines = list(self._content.split())
            self._lines = [*lines]
            self.virtual_size = Size(max(line.cell_len for line in lines), len(lines))
            return
        if len(self._content) <= _LONGEST_WRAPPED_AT_WORDS:
            self._lines = list(self._content.wrap(self.app.console, width))
        else:
            self._lines = [
                piece for line in self._content.plain.split("\n") for piece in chop_cells(line, width) or [""]
            ]
        self.virtual_size = Size(0, len(self._lines))

    def render_line(self, y: int) -> Strip:
        number = y + self.scroll_offset.y
        line = self._lines[number] if number < len(self._lines) else ""
        if isinstance(line, str):
            line = Text(line)
        left = self.scroll_offset.x
        return draw(self, fitted(line, max(line.cell_len, left + self.size.width)), self.rich_style).crop(
            left, left + self.size.width
        )
