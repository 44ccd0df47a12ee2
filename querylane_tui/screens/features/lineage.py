"""Where a column comes from, and what it feeds."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from textual.app import ComposeResult

from querylane_tui.core.problems import BadRequest
from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.dialogs import Dialog, Option, Picker
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.links import open_line
from querylane_tui.screens.shared.needs import A_NODE
from querylane_tui.screens.shared.tabs import Pointer
from querylane_tui.screens.shared.waiting import Waiting
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.log_entries import LogLine, heading
from querylane_tui.widgets.theme import text

if TYPE_CHECKING:
    from querylane_tui.core.analysis.lineage import Hop

_DEEPEST_INDENT = 8


class LineageDialog(Dialog["Hop"]):
    def __init__(self, upstream: Sequence["Hop"], downstream: Sequence["Hop"]) -> None:
        super().__init__()
        self._upstream = upstream
        self._downstream = downstream
        self._list = Listing()

    def compose(self) -> ComposeResult:
        title = f"Lineage of {self._upstream[0].label}"
        yield from self.framed(title, self._list, hints=[("Enter", "Go to the SQL", None)], large=True)

    def on_mount(self) -> None:
        entries = [heading("Comes from"), *(_entry(hop, "← ") for hop in self._upstream)]
        if self._downstream:
            entries += [heading("Feeds"), *(_entry(hop, "→ ") for hop in self._downstream)]
        else:
            entries.append(heading("Feeds no column below"))
        self._list.show(entries)

    def on_listing_chosen(self) -> None:
        self.dismiss(self._list.value)


def _entry(hop: "Hop", arrow: str) -> Entry:
    lead = ""
    if hop.depth:
        lead = "  " * min(hop.depth - 1, _DEEPEST_INDENT) + arrow
    style = "dim" if hop.is_certain else "yellow"
    return Entry(text(hop.label, (f"  {hop.remark}", style)), hop, lead=text((lead, "blue")))


class Lineage(Feature):
    @Action(
        "lineage",
        "Lineage of the column or check",
        "outside",
        "O",
        needs=(A_NODE,),
        short="Lineage",
        footer={"checks": 60, "columns": 20, "log": 50},
    )
    async def trace(self) -> None:
        snapshot = self.state.snapshot
        job = self.job.name
        options = self._options()
        if len(options) == 1:
            chosen = options[0].value
        else:
            chosen = await self.shell.ask(Picker("Lineage of", options))
        if chosen is None:
            return
        source, column = chosen

        def work() -> tuple[list["Hop"], list["Hop"]]:
            from querylane_tui.core.analysis.lineage import ColumnId, ColumnLineage

            tracer = ColumnLineage(snapshot, job, source.node)
            start = ColumnId(source, column)
            return list(tracer.upstream(start)), list(tracer.downstream(start))

        found = await self.shell.ask(Waiting("Lineage", work))
        if not found:
            return
        hop = await self.shell.ask(LineageDialog(*found[0]))
        if hop:
            owner, _, node = hop.node.rpartition("/")
            await open_line(self.state, self.shell, LogLine("", hop.label, node, line=hop.line), owner or job)

    def _options(self) -> list[Option]:
        """Offers the columns of the check or the column under the cursor, or else all the node's columns."""
        tables = self.state.checkable_tables()
        every = [(table, column) for table, (_, columns) in tables.items() for column in columns]
        if not every:
            raise BadRequest("Run the node first, so that its columns are known.")
        pointer = self.shell.tab.pointer()
        meant = [(table, column) for table, column in every if self._is_meant(pointer, table, column)]
        sources = self.node.checked_sources
        options = []
        for table, column in meant or every:
            detail = table if len(sources) > 1 else ""
            options.append(Option(column, (sources[table], column), detail))
        return options

    def _is_meant(self, pointer: Pointer, table: str, column: str) -> bool:
        node = self.node
        if pointer.check is not None and pointer.check < len(node.checks):
            check = node.checks[pointer.check]
            return check.output in (None, table) and check.mentions(column)
        shown = self.state.shown_table()
        if shown is None or pointer.column != column:
            return False
        # Failing or rejected rows have the columns of whichever table they came from.
        return shown.table == table or shown.table not in node.checkable
