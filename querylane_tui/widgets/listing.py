"""A list with a cursor. It draws only the lines in view, so its length costs nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from rich.style import Style
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from querylane_tui.widgets.theme import fitted

MOST_LINES_OF_AN_ENTRY = 8
_NEAREST_RIGHT_EDGE = 28


@dataclass
class Entry:
    text: Text
    value: Any = None
    right: Text | None = None
    lead: Text | None = None
    """If given, this stands before the text, and the text wraps beside it."""
    selectable: bool = True


class Listing(ScrollView, can_focus=True):
    DEFAULT_CSS = """
    Listing { scrollbar-size: 0 1; overflow-x: hidden; }
    Listing > .listing--cursor { text-style: bold; background: $panel; }
    Listing:ansi > .listing--cursor { text-style: bold underline; }
    Listing:focus > .listing--cursor, Listing.driven > .listing--cursor { color: $primary; text-style: reverse; background: $background; }
    """
    COMPONENT_CLASSES: ClassVar[set[str]] = {"listing--cursor"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)"),
        Binding("down,j", "move(1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("home", "move(-1_000_000)"),
        Binding("end,G", "move(1_000_000)"),
        Binding("enter", "choose"),
    ]

    @dataclass
    class Moved(Message):
        listing: "Listing"
        value: Any

    @dataclass
    class Chosen(Message):
        listing: "Listing"
        value: Any
        on_the_right: bool = False
        """Whether it was a click on the entry's right-hand part."""

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self.entries: Sequence[Entry] = []
        self.cursor: int | None = None
        self._lines: list[tuple[int, Text]] = []
        self._subject: object = None
        self._widest_pair = 0

    @property
    def current(self) -> Entry | None:
        if self.cursor is None:
            return None
        return self.entries[self.cursor]

    @property
    def value(self) -> Any:
        if not self.current:
            return None
        return self.current.value

    def show(self, entries: Sequence[Entry], cursor: int | None = 0) -> None:
        """Shows the entries. The cursor goes to the nearest one that can have it."""
        if entries == self.entries and cursor == self.cursor:
            return
        self.entries = entries
        selectable = [index for index, entry in enumerate(entries) if entry.selectable]
        if cursor is None:
            self.cursor = None
        else:
            self.cursor = min(selectable, key=lambda index: abs(index - cursor), default=None)
        self._lay_out()

    def show_about(self, subject: object, entries: Sequence[Entry], start_at: object = None) -> None:
        """Shows the entries. The cursor stays while the subject is the same, and otherwise goes to `start_at`."""
        if subject == self._subject:
            cursor = self.cursor or 0
        else:
            cursor = next((index for index, entry in enumerate(entries) if start_at and entry.value == start_at), 0)
        self._subject = subject
        self.show(entries, cursor)

    def action_move(self, by: int) -> None:
        selectable = [index for index, entry in enumerate(self.entries) if entry.selectable]
        if selectable:
            if self.cursor is None:
                position = -1
            else:
                position = selectable.index(self.cursor)
            self.move_to(selectable[max(0, min(position + by, len(selectable) - 1))])

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(self.size.height - 1, 1))

    def action_choose(self) -> None:
        if self.current:
            self.post_message(self.Chosen(self, self.value))

    def move_to(self, index: int) -> None:
        if index != self.cursor:
            self.cursor = index
            self._reveal()
            self.post_message(self.Moved(self, self.value))

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None or offset.y + self.scroll_offset.y >= len(self._lines):
            return
        index, _ = self._lines[offset.y + self.scroll_offset.y]
        entry = self.entries[index]
        if not entry.selectable:
            return
        self.move_to(index)
        on_the_right = entry.right is not None and offset.x >= self._right_edge - entry.right.cell_len
        if event.chain > 1 or on_the_right or self.has_class("driven"):
            self.post_message(self.Chosen(self, self.value, on_the_right))

    def on_resize(self) -> None:
        self._lay_out()

    def render_line(self, y: int) -> Strip:
        number = y + self.scroll_offset.y
        width = self._width
        style = self.rich_style
        if number >= len(self._lines):
            return Strip.blank(width, style)
        index, line = self._lines[number]
        right = self.entries[index].right
        if right and (number == 0 or self._lines[number - 1][0] != index):
            right = fitted(right, min(right.cell_len, width * 2 // 3))
            line = fitted(line, self._right_edge - right.cell_len - 1) + " " + right
        line = fitted(line, width)
        if index == self.cursor:
            cursor = self.get_component_rich_style("listing--cursor")
            if cursor.reverse:
                line = Text(line.plain)
                style = cursor
            else:
                style += cursor
        return draw(self, line, style)

    @property
    def _width(self) -> int:
        return self.scrollable_content_region.width

    @property
    def _right_edge(self) -> int:
        """Where the right-hand parts end. In a wide pane they stay near their entries."""
        return min(self._width, max(self._widest_pair, _NEAREST_RIGHT_EDGE))

    def _lay_out(self) -> None:
        self._lines = []
        self._widest_pair = max(
            (
                sum(part.cell_len for part in (each.lead, each.text, each.right) if part) + 3
                for each in self.entries
                if each.right
            ),
            default=0,
        )
        for index, entry in enumerate(self.entries):
            if entry.lead is None:
                self._lines.append((index, entry.text))
                continue
            room = self.size.width - 1 - entry.lead.cell_len
            if entry.right:
                room -= entry.right.cell_len + 1
            wrapped = list(entry.text.wrap(self.app.console, max(room, 10)))
            if wrapped[MOST_LINES_OF_AN_ENTRY:]:
                wrapped[MOST_LINES_OF_AN_ENTRY - 1 :] = [Text("…")]
            for number, line in enumerate(wrapped):
                line.rstrip()
                self._lines.append((index, (Text(" " * entry.lead.cell_len) if number else entry.lead) + line))
        self.virtual_size = Size(0, len(self._lines))
        self._reveal()

    def _reveal(self) -> None:
        numbers = [number for number, (index, _) in enumerate(self._lines) if index == self.cursor]
        if numbers and self.size.height:
            at_top = (
                not any(entry.selectable for entry in self.entries[: self.cursor]) and numbers[-1] < self.size.height
            )
            region = Region(0, 0 if at_top else numbers[0], 1, len(numbers))
            self.scroll_to_region(region, animate=False, force=True, immediate=True, x_axis=False)
        self.refresh()


def draw(widget: ScrollView, line: Text, style: Style) -> Strip:
    return Strip([segment for segment in line.render(widget.app.console) if segment.text]).apply_style(style)
