"""The dialog of a column's most common values and its histogram."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from querylane_tui.core.wording import counted
from querylane_tui.screens.shared.dialogs import Dialog
from querylane_tui.widgets.bars import Hint, KeyBar, Line
from querylane_tui.widgets.grid import cell_text
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.theme import fitted, text

if TYPE_CHECKING:
    from querylane_tui.core.analysis.frequencies import Frequencies

_WIDEST_VALUE = 28
_BAR_WIDTH = 24


class FrequencyList(Dialog[str]):
    """Closes with the condition for the chosen value."""

    DEFAULT_CSS = "FrequencyList Listing { height: auto; max-height: 80vh; }"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("q,number_sign", "close")]

    def __init__(self, column: str, found: "Frequencies", rows: int, coverage: str) -> None:
        super().__init__()
        self._column = column
        self._found = found
        self._rows = rows
        self._coverage = coverage
        self._list = Listing()

    def compose(self) -> ComposeResult:
        summary = Line(text((f"{counted(self._found.distinct, 'distinct value')} in {self._coverage}", "dim")))
        yield from self.framed(f"Values of {self._column}", summary, self._list)

    def on_mount(self) -> None:
        found = self._found
        entries = []
        if found.bins:
            bins = self._bars([(text(label), count) for label, count in found.bins])
            entries += [_heading("Histogram"), *(Entry(line) for line in bins), _heading("Most common")]
        lines = self._bars([(cell_text(each.text), each.rows) for each in found.values])
        entries += [Entry(line, each.condition) for line, each in zip(lines, found.values, strict=True)]
        self._list.show(entries)
        self.on_listing_moved()

    def on_listing_moved(self) -> None:
        hints: list[Hint] = [("↑↓", "Move", None)]
        if self._list.value:
            hints.append(("Enter", "Only these rows", None))
        self.query_one(KeyBar).show(hints, [("Esc", "Close", None)])

    def on_listing_chosen(self, event: Listing.Chosen) -> None:
        if event.value:
            self.dismiss(event.value)

    def _bars(self, counts: Sequence[tuple[Text, int]]) -> Iterator[Text]:
        most = max((count for _, count in counts), default=0)
        width = min(max((label.cell_len for label, _ in counts), default=0), _WIDEST_VALUE)
        for label, count in counts:
            whole, half = divmod(max(round(2 * _BAR_WIDTH * count / most), bool(count)), 2)
            yield text(
                fitted(label, width),
                f"  {count:>{len(f'{most:,}')},}",
                (f" {count / self._rows:>6.1%}  ", "dim"),
                ("━" * whole + "╸" * half, "blue"),
            )


def _heading(words: str) -> Entry:
    return Entry(text((words, "bold")), selectable=False)
