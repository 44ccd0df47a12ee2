"""A trace's dialog: the nodes that it has reached, and below them the chosen one's rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from querylane_tui.core.project.results import Results
from querylane_tui.screens.shared.dialogs import Dialog
from querylane_tui.widgets.data_view import DataView
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.theme import text

if TYPE_CHECKING:
    from querylane_tui.core.trace.findings import Traced


class Onward(NamedTuple):
    """A row to trace next."""

    traced: "Traced"
    condition: str
    is_upward: bool


class TraceDialog(Dialog["Traced | Onward"]):
    """Closes with the node whose SQL is wanted, or with a row to go on from."""

    DEFAULT_CSS = """
    TraceDialog Listing { height: auto; max-height: 40%; }
    TraceDialog DataView { height: 1fr; border-top: solid $faint; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("less_than_sign,t", "go_on(True)"),
        Binding("greater_than_sign", "go_on(False)"),
        Binding("q", "close"),
    ]

    def __init__(self, found: Sequence["Traced"], results: Results, *, is_upward: bool) -> None:
        super().__init__()
        self._found = found
        self._results = results
        self._is_upward = is_upward
        self._list = Listing()
        self._rows = DataView()

    def compose(self) -> ComposeResult:
        title = "Where the row came from" if self._is_upward else "Where the row went"
        hints = [
            ("Enter", "SQL", None),
            ("Tab", "Rows", None),
            ("<", "This row's origin", None),
            (">", "Where it went", None),
        ]
        yield from self.framed(title, self._list, self._rows, hints=hints, large=True)

    def on_mount(self) -> None:
        self._list.show([self._entry(each) for each in self._found])
        self.on_listing_moved()

    def on_listing_moved(self) -> None:
        traced: Traced = self._list.value
        source = (self._results, traced.table) if traced.table else None
        self._rows.show(source, text((traced.remark, "dim")))

    def on_listing_chosen(self) -> None:
        self.dismiss(self._list.value)

    on_grid_chosen = on_listing_chosen

    def action_go_on(self, is_upward: bool) -> None:
        traced = self._list.value
        row = self._rows.grid.row
        self._rows.ask(
            lambda browser: browser.condition_for(row),
            lambda condition: self.dismiss(Onward(traced, condition, is_upward)),
        )

    def _entry(self, traced: "Traced") -> Entry:
        lead = text(("← " if self._is_upward else "→ ", "blue")) if traced.depth else Text()
        name = traced.name.removeprefix(f"{self._found[0].job}/")
        run = f" · run {traced.run}" if traced.run and traced.run != self._found[0].run else ""
        return Entry(
            text(name, (f"  {traced.summary}", "yellow" if traced.why else "dim"), (run, "dim")), traced, lead=lead
        )
