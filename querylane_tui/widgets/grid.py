"""A table of any size. It asks for the pages in view and keeps the recent ones."""

import re
from collections.abc import Callable, Collection, Sequence
from itertools import chain, islice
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
_HEADER_LINES = 2
_WIDEST_TYPE = 13
_DIGITS_SHOWN = 6
_FRACTION = re.compile(r"(-?)(\d+)\.(\d+)(e[-+]?\d+)?")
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

    class HeaderClicked(Message):
        pass

    def __init__(self, fetch: Callable[[range, range, Callable[[Page], None]], None]) -> None:
        super().__init__()
        self.rows = 0
        self.row = 0
        self.column = 0
        self.names: Sequence[str] = ()
        self.marked: Collection[int] = ()
        """The columns whose cells stand out, as the offending ones."""
        self.hidden: set[int] = set()
        self._pinned: list[int] = []
        self._order: list[int] = []
        """The columns that aren't hidden, from left to right. `_leftmost` is a position in it."""
        self._types: Sequence[str] = ()
        self._fetch = fetch
        self._numeric: Sequence[bool] = ()
        self._pages: dict[tuple[int, int], Page | None] = {}
        self._widths: list[int] = []
        self._leftmost = 0

    def reset(
        self,
        names: Sequence[str],
        types: Sequence[str],
        numeric: Sequence[bool],
        rows: int,
        first_page: Page,
        *,
        keeps_layout: bool = False,
    ) -> None:
        self.names = names
        self._types = [short_type(type) for type in types]
        self._numeric = numeric
        self.rows = rows
        self._pages = {}
        self._widths = [
            min(max(cell_len(name), min(cell_len(type), _WIDEST_TYPE), 1), _WIDEST_COLUMN)
            for name, type in zip(names, self._types, strict=True)
        ]
        self.row = 0
        if not keeps_layout:
            self.hidden = set()
            self._pinned = []
            self._leftmost = 0
            self.column = min(self.marked, default=0) if names else 0
        self._arrange_columns()
        self.virtual_size = Size(0, rows + _HEADER_LINES)
        self._arrived((0, 0), first_page)
        self.scroll_to(y=0, animate=False, immediate=True)

    def hide_column(self) -> bool:
        """Hides the cursor's column, unless it is the last one left. Returns whether it did."""
        if len(self._order) < 2:
            return False
        position = self._order.index(self.column)
        self.hidden.add(self.column)
        self._pinned = [column for column in self._pinned if column != self.column]
        self._arrange_columns()
        self.go_to(self.row, self._order[min(position, len(self._order) - 1)])
        return True

    def show_all_columns(self) -> None:
        self.hidden = set()
        self._arrange_columns()
        self.go_to(self.row, self.column)

    def switch_pin(self) -> None:
        """A pinned column stays at the left edge while the others scroll."""
        if self.column in self._pinned:
            self._pinned.remove(self.column)
        elif self.names:
            self._pinned.append(self.column)
        self._arrange_columns()
        self.go_to(self.row, self.column)

    def _arrange_columns(self) -> None:
        apart = {*self.hidden, *self._pinned}
        self._order = [*self._pinned, *(column for column in range(len(self.names)) if column not in apart)]
        self._leftmost = max(min(self._leftmost, len(self._order) - 1), len(self._pinned))

    def forget_requests(self) -> None:
        self._pages = {key: page for key, page in self._pages.items() if page is not None}

    def go_to(self, row: int, column: int) -> None:
        self.row = max(0, min(row, self.rows - 1))
        self.column = max(0, min(column, len(self.names) - 1))
        if self.column in self.hidden:
            self.hidden.remove(self.column)
            self._arrange_columns()
        top = max(min(self.scroll_offset.y, self.row), self.row - max(self.size.height - _HEADER_LINES - 1, 0))
        self.scroll_to(y=top, animate=False, immediate=True, force=True)
        self._reveal_column()
        # Without a sender of its own, the message would stop at a parent that called this method.
        self.post_message(self.Moved().set_sender(self))

    def action_move(self, down: int, right: int) -> None:
        if self._order:
            position = max(0, min(self._order.index(self.column) + right, len(self._order) - 1))
            self.go_to(self.row + down, self._order[position])

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(self.size.height - _HEADER_LINES - 1, 1), 0)

    def action_choose(self) -> None:
        if self.rows:
            self.post_message(self.Chosen())

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if not offset or not self.names:
            return
        if offset.y < _HEADER_LINES:
            self.go_to(self.row, self._column_at(offset.x))
            self.post_message(self.HeaderClicked())
            return
        self.go_to(self.scroll_offset.y + offset.y - _HEADER_LINES, self._column_at(offset.x))
        if event.chain > 1:
            self.action_choose()

    def render_line(self, y: int) -> Strip:
        row = self.scroll_offset.y + y - _HEADER_LINES
        width = self.scrollable_content_region.width
        style = self.rich_style
        if not self.names or (y >= _HEADER_LINES and row >= self.rows):
            return Strip.blank(width, style)
        if y == 0:
            line = self._names_line(width)
        elif y == 1:
            line = self._line(" " * self._gutter, width, lambda column: text((self._types[column], "dim cyan")))
        else:
            line = self._line(f"{row + 1:>{self._gutter - 1}} ", width, lambda column: self._cell(row, column), row)
            if row == self.row:
                style = self.get_component_rich_style("grid--row")
        line.rstrip_end(width)
        return draw(self, fitted(line, width), style)

    def on_resize(self) -> None:
        self._reveal_column()

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.refresh()

    @property
    def _gutter(self) -> int:
        return len(str(self.rows)) + 1

    def _columns_in_view(self, width: int) -> list[int]:
        """Returns the columns to draw. The last may be cut short, unless too little of it would be left."""
        room = width - self._gutter
        columns: list[int] = []
        for column in chain(self._pinned, islice(self._order, self._leftmost, None)):
            if room < min(self._widths[column] + 1, _NARROWEST_PART) and columns:
                break
            columns.append(column)
            room -= self._widths[column] + _GAP
        return columns

    def _names_line(self, width: int) -> Text:
        more_on_the_left = "‹" if self._leftmost > len(self._pinned) else ""
        line = self._line(
            more_on_the_left.ljust(self._gutter), width, lambda column: text((self.names[column], "bold"))
        )
        if self._columns_in_view(width)[-1] != self._order[-1]:
            line = text(fitted(line[:-1], width - 1), ("›", "dim"))
        return line

    def _line(self, gutter: str, width: int, content: Callable[[int], Text], row: int | None = None) -> Text:
        line = text((gutter, "dim"))
        for column in self._columns_in_view(width):
            cell = fitted(content(column), self._widths[column], right=self._numeric[column])
            if (row, column) == (self.row, self.column) and self.has_focus:
                cell = Text(cell.plain, self.get_component_rich_style("grid--cursor"))
            elif column in self.marked and row is not None:
                cell.stylize("bold red")
            edge = "│" if self._pinned[-1:] == [column] else " "
            line = text(line, " ", cell, (edge, "dim"))
        return line

    def _column_at(self, x: int) -> int:
        right_edge = self._gutter
        columns = self._columns_in_view(self.scrollable_content_region.width)
        for column in columns:
            right_edge += self._widths[column] + _GAP
            if x < right_edge:
                return column
        return columns[-1]

    def _reveal_column(self) -> None:
        def span(columns: Sequence[int]) -> int:
            return sum(self._widths[column] + _GAP for column in columns)

        # Until it has been laid out, it has no width, and nothing would seem to fit.
        if self._order and self.column not in self._pinned and self.size.width:
            room = self.scrollable_content_region.width - self._gutter - span(self._pinned)
            position = self._order.index(self.column)
            leftmost = position
            while leftmost > self._leftmost and span(self._order[leftmost - 1 : position + 1]) <= room:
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
        return cell_text(page[row % PAGE_ROWS][column % PAGE_COLUMNS])

    def _arrived(self, key: tuple[int, int], page: Page) -> None:
        types = self._types[key[1] * PAGE_COLUMNS :]
        if not {"double", "float"}.isdisjoint(types):
            page = [
                [
                    short_number(cell) if cell and type in ("double", "float") else cell
                    for cell, type in zip(row, types, strict=False)
                ]
                for row in page
            ]
        self._pages[key] = page
        for old in list(self._pages)[:-_PAGES_KEPT]:
            del self._pages[old]
        for column, values in enumerate(zip(*page, strict=True), key[1] * PAGE_COLUMNS):
            widest = max(map(_width_of, values))
            self._widths[column] = max(self._widths[column], min(widest, _WIDEST_COLUMN))
        self._reveal_column()


def cell_text(value: str | None) -> Text:
    if value is None:
        return text((_NULL, "dim italic"))
    return text(value)


def short_number(text: str) -> str:
    """Cuts a fraction after six significant digits or two places, whichever is later, and marks the cut."""
    number = _FRACTION.fullmatch(text)
    if number is None:
        return text
    sign, whole, fraction, exponent = number.groups("")
    leading_zeros = len(fraction) - len(fraction.lstrip("0"))
    places = leading_zeros + _DIGITS_SHOWN if whole == "0" else max(_DIGITS_SHOWN - len(whole), 2)
    if len(fraction) <= places + 1:
        return text
    return f"{sign}{whole}.{fraction[:places]}…{exponent}"


def short_type(name: str) -> str:
    return name.lower().replace(" with time zone", "tz")


def _width_of(value: str | None) -> int:
    if value is None:
        return len(_NULL)
    if value.isascii():
        return len(value)
    return text(value).cell_len
