"""The Data tab, and the open result that Columns and Chart read too."""

from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.message import Message

from querylane_tui.core.engines.arrangement import Arrangement
from querylane_tui.core.engines.base import Browser, StoredTable
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.results import Results
from querylane_tui.core.wording import counted
from querylane_tui.widgets.background import Background
from querylane_tui.widgets.bars import Line
from querylane_tui.widgets.grid import PAGE_COLUMNS, PAGE_ROWS, Grid, Page
from querylane_tui.widgets.theme import status, text

T = TypeVar("T")
DataSource = tuple[Results, StoredTable]
_NOTICEABLE_SECONDS = 0.4


class _FirstPage(NamedTuple):
    columns: list[tuple[str, str]]
    numeric: list[bool]
    rows: int
    total: int
    """The number of rows without the filters."""
    page: Page


class DataView(Vertical):
    DEFAULT_CSS = "DataView > Line { max-height: 3; }"

    class Changed(Message):
        pass

    def __init__(self) -> None:
        super().__init__(id="data")
        self.grid = Grid(self._fetch)
        self.arrangement = Arrangement()
        """The arrangement that is shown."""
        self.asked = self.arrangement
        """The arrangement that was last asked for, which a further change builds on."""
        self.source: DataSource | None = None
        self.loaded = False
        self._is_waiting = False
        self.columns: list[tuple[str, str]] = []
        self.selection_in_words = ""
        """Which rows the filters leave, if there are any."""
        self._identity: object = None
        self._marked: Collection[str] = ()
        self._above = Line()
        self._below = Line()
        self._background = Background(self)
        # This belongs to the background thread. The screen's thread only interrupts it.
        self._browser: Browser | None = None

    def compose(self) -> ComposeResult:
        yield from (self._above, self.grid, self._below)

    @property
    def position(self) -> str:
        if not self.loaded:
            return ""
        position = counted(self.grid.rows, "row")
        if self.grid.row:
            position = f"row {self.grid.row + 1:,} of {self.grid.rows:,}"
        if self.grid.hidden:
            position += f" · {len(self.grid.hidden)} hidden"
        return position

    def show(
        self, source: DataSource | None, caution: Text, *, identity: object = None, marked: Collection[str] = ()
    ) -> None:
        """A new source with the same `identity` has more of the same rows, so the view of them stays as it is."""
        self._above.show(caution)
        if source == self.source:
            return
        continues = identity is not None and identity == self._identity and self.loaded
        self.source = source
        self._identity = identity
        self._marked = marked
        self._drop_work()
        self._background.always(self._close)
        if continues:
            self._load(self.asked, row=self.grid.row)
            return
        self.arrangement = Arrangement()
        self.loaded = False
        self.selection_in_words = ""
        self.grid.reset((), (), (), 0, ())
        self._below.show(None)
        if source:
            self._load(Arrangement())
            self.set_timer(_NOTICEABLE_SECONDS, self._admit_waiting)

    def rearrange(self, arrangement: Arrangement) -> None:
        self._drop_work()
        self._below.show(text(("Working…", "dim")))
        self._load(arrangement)

    def ask(
        self, work: Callable[[Browser], T], then: Callable[[T], object], failed: Callable[[str], object] | None = None
    ) -> None:
        """Runs `work` on the open result, off the screen's thread."""
        source = self.source
        if source:
            self._background.do(lambda: work(self._opened(source)), then, failed or self._complain)

    def on_unmount(self) -> None:
        self._drop_work()
        self._background.always(self._close)
        self._background.close(wait=2)

    def _load(self, arrangement: Arrangement, row: int = 0) -> None:
        self.asked = arrangement
        shown = self.arrangement

        def work(browser: Browser) -> _FirstPage:
            try:
                browser.arrange(arrangement)
            except NodeError:
                browser.arrange(shown)  # one that was asked for in between may have taken effect
                raise
            page = browser.page(range(PAGE_ROWS), range(PAGE_COLUMNS))
            columns = [(each.name, each.type) for each in browser.layout]
            return _FirstPage(columns, browser.numeric, browser.rows, browser.total, page)

        def then(found: _FirstPage) -> None:
            keeps_layout = self.loaded and self.columns == found.columns
            self.columns = found.columns
            self.grid.marked = {position for position, (name, _) in enumerate(self.columns) if name in self._marked}
            names = [name for name, _ in self.columns]
            if arrangement.sort is not None:
                names[arrangement.sort] += " ▼" if arrangement.descending else " ▲"
            types = [type for _, type in self.columns]
            self.grid.reset(names, types, found.numeric, found.rows, found.page, keeps_layout=keeps_layout)
            if row:
                self.grid.go_to(row, self.grid.column)
            self.arrangement = arrangement
            self.loaded = True
            self._is_waiting = False
            filters = " and ".join(
                filter(None, [arrangement.text and f"containing {arrangement.text}", arrangement.condition])
            )
            self.selection_in_words = ""
            if filters:
                self.selection_in_words = f"{found.rows:,} of {counted(found.total, 'row')}: {filters}"
            self._below.show(text(status("info", self.selection_in_words)))
            self.post_message(self.Changed())

        def failed(error: str) -> None:
            self.asked = self.arrangement
            self._is_waiting = False
            self._complain(error)

        self._is_waiting = True
        self.ask(work, then, failed)

    def _admit_waiting(self) -> None:
        if self._is_waiting and self.source:
            self._below.show(text(("Working…", "dim")))

    def _fetch(self, rows: range, columns: range, then: Callable[[Page], None]) -> None:
        self.ask(lambda browser: browser.page(rows, columns), then)

    def _complain(self, error: str) -> None:
        self._below.show(text(status("error", f"✗ {error}")))

    def _drop_work(self) -> None:
        self._background.forget()
        self.grid.forget_requests()
        browser = self._browser
        if browser:
            browser.interrupt()

    def _opened(self, source: DataSource) -> Browser:
        if self._browser is None:
            results, table = source
            self._browser = results.browse(table)
        return self._browser

    def _close(self) -> None:
        if self._browser:
            browser = self._browser
            self._browser = None
            browser.close()
