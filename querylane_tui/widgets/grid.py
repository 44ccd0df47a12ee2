"""A table of any size. It asks for the pages in view and keeps the recent ones."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from rich.cells import cell_len
from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from querylane_tui.widgets.listing import draw
from querylane_tui.widgets.theme import fitted, text

Page = Sequence[Sequence[str | None]]
PAGE_ROWS = 100
PAGE_COLUMNS = 32
_PAGES_KEPT = 40
_WIDEST_COLUMN = 40
_NARROWEST_PART = 7
_GAP = 2
_NULL = "∅ null"


class Grid(ScrollView, can_focus=True):
    DEFAULT_CSS = """
    Grid { scrollbar-size: 0 1; overflow-x: hidden; height: 1fr; }
    Grid:focus > .grid--cursor { color: $primary; text-style: reverse; }
    Grid:focus > .grid--row { background: $panel; }
    """
    COMPONENT_CLASSES: ClassVar[set[str]] = {"grid--cursor", "grid--row"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1, 0)"),
        Binding("down,j", "move(1, 0)"),
        Binding("left,h", "move(0, -1)"),
        Binding("right,l", "move(0, 1)"),
        Binding("pageup", "page(-1)"),
        Binding("pagedown", "page(1)"),
        Binding("home,ctrl+home", "move(-10_000_000_000_000, 0)"),
        Binding("end,ctrl+end,G", "move(10_000_000_000_000, 0)"),
        Binding("0,circumflex_accent", "move(0, -1_000_000)"),
        Binding("dollar_sign", "move(0, 1_000_000)"),
        Binding("enter", "choose"),
    ]

    class Moved(Message):
        pass

    class Chosen(Message):
        pass

    def __init__(self, fetch: Callable[[range, range, Callable[[Page], None]], None]) -> None:
        super().__init__()
        self.rows = 0
        self.row = 0
        self.column = 0
        self.names: Sequence[str] = ()
        self._fetch = fetch
        self._numeric: Sequence[bool] = ()
        self._pages: dict[tuple[int, int], Page | None] = {}
        self._widths: list[int] = []
        self._leftmost = 0

    def reset(
        self, names: Sequence[str], numeric: Sequence[bool], rows: int, first_page: Page, *, keep_column: bool = False
    ) -> None:
        self.names = names
        self._numeric = numeric
        self.rows = rows
        self._pages = {}
        self._widths = [min(max(cell_len(name), 1), _WIDEST_COLUMN) for name in names]
        self.row = 0
        if not keep_column:
            self._leftmost = 0
            self.column = 0
        self.virtual_size = Size(0, rows + 1)
        self._arrived((0, 0), first_page)
        self.scroll_to(y=0, animate=False, immediate=True)

    def forget_requests(self) -> None:
        self._pages = {key: page for key, page in self._pages.items() if page is not None}

    def go_to(self, row: int, column: int) -> None:
        self.row = max(0, min(row, self.rows - 1))
        self.column = max(0, min(column, len(self.names) - 1))
        top = max(min(self.scroll_offset.y, self.row), self.row - max(self.size.height - 2, 0))
        self.scroll_to(y=top, animate=False, immediate=True, force=True)
        self._reveal_column()
        # Without a sender of its own, the message would stop at a parent that called this method.
        self.post_message(self.Moved().set_sender(self))

    def action_move(self, down: int, right: int) -> None:
        self.go_to(self.row + down, self.column + right)

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(self.size.height - 2, 1), 0)

    def action_choose(self) -> None:
        if self.rows:
            self.post_message(self.Chosen())

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if not offset or not self.names:
            return
        row = self.row
        is_on_the_header = offset.y == 0
        if not is_on_the_header:
            row = self.scroll_offset.y + offset.y - 1
        self.go_to(row, self._column_at(offset.x))
        if event.chain > 1:
            self.action_choose()

    def render_line(self, y: int) -> Strip:
        row = self.scroll_offset.y + y - 1
        width = self.scrollable_content_region.width
        style = self.rich_style
        if not self.names or (y and row >= self.rows):
            return Strip.blank(width, style)
        if y == 0:
            line = self._header_line(width)
        else:
            line = self._row_line(row, width)
            if row == self.row:
                style = self.get_component_rich_style("grid--row")
        line.rstrip_end(width)
        return draw(self, fitted(line, width), style)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.refresh()

    @property
    def _gutter(self) -> int:
        return len(str(self.rows)) + 1

    def _columns_in_view(self, width: int) -> range:
        """Returns the columns to draw. The last may be cut short, unless too little of it would be left."""
        room = width - self._gutter
        for column in range(self._leftmost, len(self.names)):
            needed = min(self._widths[column] + 1, _NARROWEST_PART)
            if room < needed and column > self._leftmost:
                return range(self._leftmost, column)
            room -= self._widths[column] + _GAP
        return range(self._leftmost, len(self.names))

    def _header_line(self, width: int) -> Text:
        more_on_the_left = "‹" if self._leftmost else ""
        line = text((more_on_the_left.ljust(self._gutter), "dim"))
        columns = self._columns_in_view(width)
        for column in columns:
            name = text((self.names[column], "bold"))
            line = text(line, " ", fitted(name, self._widths[column], right=self._numeric[column]), " ")
        if columns.stop < len(self.names):
            line = text(fitted(line[:-1], width - 1), ("›", "dim"))
        return line

    def _row_line(self, row: int, width: int) -> Text:
        line = text((f"{row + 1:>{self._gutter - 1}} ", "dim"))
        for column in self._columns_in_view(width):
            cell = fitted(self._cell(row, column), self._widths[column], right=self._numeric[column])
            if (row, column) == (self.row, self.column) and self.has_focus:
                cell = Text(cell.plain, self.get_component_rich_style("grid--cursor"))
            line = text(line, " ", cell, " ")
        return line

    def _column_at(self, x: int) -> int:
        right_edge = self._gutter
        for column in range(self._leftmost, len(self.names)):
            right_edge += self._widths[column] + _GAP
            if x < right_edge:
                return column
        return len(self.names) - 1

    def _reveal_column(self) -> None:
        room = self.scrollable_content_region.width - self._gutter
        leftmost = self.column
        while (
            leftmost > self._leftmost
            and sum(width + _GAP for width in self._widths[leftmost - 1 : self.column + 1]) <= room
        ):
            leftmost -= 1
        self._leftmost = leftmost
        self.refresh()

    def _cell(self, row: int, column: int) -> Text:
        key = (row // PAGE_ROWS, column // PAGE_COLUMNS)
        if key not in self._pages:
            self._pages[key] = None
            first_row = row - row % PAGE_ROWS
            first_column = column - column % PAGE_COLUMNS
            rows = range(first_row, first_row + PAGE_ROWS)
            columns = range(first_column, first_column + PAGE_COLUMNS)
            self._fetch(rows, columns, lambda page: self._arrived(key, page))
        page = self._pages[key]
        if not page:
            return text(("…", "dim"))
        value = page[row % PAGE_ROWS][column % PAGE_COLUMNS]
        if value is None:
            return text((_NULL, "dim italic"))
        return text(value)

    def _arrived(self, key: tuple[int, int], page: Page) -> None:
        self._pages[key] = page
        for old in list(self._pages)[:-_PAGES_KEPT]:
            del self._pages[old]
        for column, values in enumerate(zip(*page, strict=True), key[1] * PAGE_COLUMNS):
            widest = max(map(_width_of, values))
            self._widths[column] = max(self._widths[column], min(widest, _WIDEST_COLUMN))
        self._reveal_column()


def _width_of(value: str | None) -> int:
    if value is None:
        return len(_NULL)
    if value.isascii():
        return len(value)
    return text(value).cell_len
