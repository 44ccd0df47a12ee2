"""The Graph tab: a job's boxes and arrows, with a cursor that walks along them."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Offset, Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from querylane_tui.widgets.graph_drawing import Box, GraphDrawing
from querylane_tui.widgets.listing import draw
from querylane_tui.widgets.theme import Part, fitted, text

Marks = Callable[[str], tuple[Part, Text]]
"""Returns a node's symbol, and a remark on it."""


class GraphView(ScrollView, can_focus=True):
    DEFAULT_CSS = "GraphView { scrollbar-size: 1 1; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("left,h", "walk(-1)"),
        Binding("right,l", "walk(1)"),
        Binding("up,k", "climb(-1)"),
        Binding("down,j", "climb(1)"),
        Binding("enter", "choose"),
    ]

    @dataclass
    class Moved(Message):
        node: str

    class Chosen(Message):
        pass

    class RemarkClicked(Message):
        pass

    def __init__(self) -> None:
        super().__init__(id="graph")
        self.cursor: str | None = None
        self._parents: Mapping[str, Sequence[str]] = {}
        self._drawing = GraphDrawing({})
        self._boxes_by_row: dict[int, list[Box]] = {}
        self._marks: Marks = lambda name: ("", Text())
        self._times: Mapping[str, Text] = {}

    def show(
        self, parents: Mapping[str, Sequence[str]], marks: Marks, times: Mapping[str, Text], cursor: str | None
    ) -> None:
        if list(parents.items()) != list(self._parents.items()):
            self._parents = parents
            self._drawing = GraphDrawing(parents)
            self._boxes_by_row = defaultdict(list)
            for box in self._drawing.boxes.values():
                for y in (box.y - 1, box.y, box.y + 1):
                    self._boxes_by_row[y].append(box)
            self.virtual_size = Size(self._drawing.width, self._drawing.height)
        self._marks = marks
        self._times = times
        self.cursor = cursor
        self.call_after_refresh(self._reveal)
        self.refresh()

    def action_walk(self, by: int) -> None:
        """Goes to the nearest node that this one reads or feeds, or else to the nearest in the next layer."""
        here = self._drawing.boxes.get(self.cursor or "")
        boxes = list(self._drawing.boxes.values())
        if here is None:
            self._go_to(boxes)
            return
        if by < 0:
            linked = [box for box in boxes if box.name in self._parents[here.name]]
        else:
            linked = [box for box in boxes if here.name in self._parents[box.name]]
        near = linked or [box for box in boxes if box.layer == here.layer + by]
        self._go_to(sorted(near, key=lambda box: (abs(box.layer - here.layer), abs(box.y - here.y))))

    def action_climb(self, by: int) -> None:
        here = self._drawing.boxes.get(self.cursor or "")
        boxes = list(self._drawing.boxes.values())
        if here:
            boxes = [box for box in boxes if box.layer == here.layer and (box.y - here.y) * by > 0]
            boxes.sort(key=lambda box: box.y * by)
        self._go_to(boxes)

    def action_choose(self) -> None:
        self.post_message(self.Chosen())

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset:
            x, y = offset + self._origin
            boxes = [box for box in self._boxes_by_row.get(y, ()) if box.x <= x < box.x + box.width]
            self._go_to(boxes)
            if boxes and y > boxes[0].y and "⚠" in self._marks(boxes[0].name)[1].plain:
                self.post_message(self.RemarkClicked())

    def on_resize(self) -> None:
        self._reveal()

    def render_line(self, y: int) -> Strip:
        left, top = self._origin
        width = self.scrollable_content_region.width
        y += top
        in_view = [box for box in self._boxes_by_row.get(y, ()) if left < box.x + box.width and box.x < left + width]
        boxes = {box.x: box for box in in_view}
        start = min([left, *boxes])
        lines = self._drawing.lines_in(y, range(start, left + width))
        line = Text(end="")
        x = start
        while x < left + width:
            if x in boxes:
                line.append_text(self._part_of(boxes[x], y))
                x += boxes[x].width
                continue
            character, sources = lines.get(x, (" ", set()))
            line.append(character, "blue" if self.cursor in sources else "dim")
            x += 1
        return draw(self, line, self.rich_style).crop(left - start, left - start + width)

    @property
    def _origin(self) -> Offset:
        """The drawing's place at the view's top left corner. A drawing that fits is in the middle."""
        room = self.scrollable_content_region.size
        margin = Offset(max(room.width - self._drawing.width, 0) // 2, max(room.height - self._drawing.height, 0) // 2)
        return self.scroll_offset - margin

    def _part_of(self, box: Box, y: int) -> Text:
        symbol, remark = self._marks(box.name)
        is_chosen = box.name == self.cursor
        top, side, bottom, level = ("┏┓", "┃", "┗┛", "━") if is_chosen else ("╭╮", "│", "╰╯", "─")
        style = "blue" if is_chosen else "dim"
        inside = box.width - 2
        if y == box.y:
            name = text(symbol, " ", (box.name, "bold" if is_chosen else ""))
            return text((side, style), fitted(name, inside), (side, style))
        corners, label = (top, self._times.get(box.name, Text())) if y < box.y else (bottom, remark)
        label = fitted(label, min(label.cell_len, inside - 1))
        return text((corners[0] + level * (inside - 1 - label.cell_len), style), label, (level + corners[1], style))

    def _go_to(self, boxes: Sequence[Box]) -> None:
        if boxes:
            self.cursor = boxes[0].name
            self.post_message(self.Moved(self.cursor))

    def _reveal(self) -> None:
        box = self._drawing.boxes.get(self.cursor or "")
        if box:
            with_its_arrows = Region(max(box.x - 6, 0), box.y - 1, box.width + 12, 3)
            self.scroll_to_region(with_its_arrows, animate=False, force=True, immediate=True)
