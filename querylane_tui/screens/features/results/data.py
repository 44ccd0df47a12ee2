"""The Data, Columns and Chart tabs, which all read the one open result."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from rich.text import Text
from textual.message import Message

from querylane_tui.core.engines.base import LONGEST_CELL, Browser, StoredTable
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.models import Chart, NodeSettings
from querylane_tui.core.wording import counted
from querylane_tui.screens.features.results.columns import column_entries
from querylane_tui.screens.features.results.frequencies import FrequencyList
from querylane_tui.screens.features.results.notices import notice_for
from querylane_tui.screens.shared.actions import Action, Need
from querylane_tui.screens.shared.charts import ChartForm
from querylane_tui.screens.shared.dialogs import Confirmation, Option, Picker, Prompt, Viewer
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.requests import LoadAllRows, TraceRow
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import ResultTable, WorkspaceState
from querylane_tui.screens.shared.summaries import remark, result_caption
from querylane_tui.screens.shared.tabs import Pointer, Tab
from querylane_tui.store.records import Column
from querylane_tui.widgets.chart_view import ChartView
from querylane_tui.widgets.data_view import DataView
from querylane_tui.widgets.grid import Grid, Page, cell_text, short_type
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.theme import status, text

if TYPE_CHECKING:
    from querylane_tui.core.analysis.frequencies import Frequencies
    from querylane_tui.core.analysis.plotting import Plot

_ROWS = (Need("There are no rows yet", lambda state: state.tables()),)
_OF_A_RUN = Need("Only the rows of a run can be traced", lambda state: not state.reply)
_A_PART = Need("All the rows are loaded", lambda state: state.answer and state.answer.is_partial)


class Data(Feature):
    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self.statistics: tuple[object, Page] = (None, [])
        """The last statistics, after the rows that they were computed for."""
        self._data = DataView()
        self._columns = Listing(id="columns")
        self._chart = ChartView()
        self._sought = ""
        self._plotted: object = None
        self._own_chart: tuple[object, Chart | None] = (None, None)
        """A chart that no node has, after the selection that it was asked for."""

    def tabs(self) -> list[Tab]:
        grid = self._data.grid
        data = Tab(
            "lower",
            self._data,
            lambda: self._title("Data"),
            self._draw_data,
            key_target=grid,
            enter_label="View",
            filter=self._filter,
            copy=lambda: self._copy(range(grid.column, grid.column + 1)),
            pointer=lambda: self._pointer_at(grid.column),
        )
        columns = Tab(
            "lower",
            self._columns,
            lambda: self._title("Columns"),
            self._draw_columns,
            choose=self._open_column,
            pointer=lambda: self._pointer_at(self._columns.value),
        )
        chart = Tab("lower", self._chart, self._chart_title, self._draw_chart, takes_over_from="data")
        return [data, columns, chart]

    def draw(self) -> None:
        # A chart is plotted again whenever its tab comes back to the front.
        if not self._chart.display:
            self._plotted = None
        if not (self.state.node or self.state.is_in_console):
            self.state.row_condition = ""

    def on_message(self, message: Message) -> None:
        if isinstance(message, Grid.Chosen):
            self._view_cell()
        elif isinstance(message, Grid.HeaderClicked):
            self.shell.attempt(lambda: self.shell.perform("sort"))
        elif isinstance(message, Grid.Moved) and self._is_at_the_end_of_a_part():
            self.shell.attempt(lambda: self.shell.request(LoadAllRows()))
        elif isinstance(message, DataView.Changed):
            self.changed()

    @Action("sort", "Sort by the column", "data", "s", needs=_ROWS, short="Sort", footer={"data": 20})
    async def sort(self) -> None:
        """Sorts ascending, then descending, and then as stored."""
        if not (self._data.loaded and await self._has_every_row()):
            return
        now = self._data.asked
        column = self._data.grid.column
        if now.sort != column:
            self._data.rearrange(replace(now, sort=column, descending=False))
        elif not now.descending:
            self._data.rearrange(replace(now, descending=True))
        else:
            self._data.rearrange(replace(now, sort=None, descending=False))

    @Action("where", "Filter rows by a SQL condition", "data", "W", needs=_ROWS, short="Where", footer={"data": 40})
    async def where(self) -> None:
        condition = await self.shell.ask(Prompt("WHERE", self._data.asked.condition))
        if condition is not None and await self._has_every_row():
            self._data.rearrange(replace(self._data.asked, condition=condition.strip()))

    @Action("search", "Search the rows", "data", "f,ctrl+f", needs=_ROWS, short="Search", footer={"data": 70})
    async def search(self) -> None:
        await self._ask_what_to_search()

    @Action("search_next", "Next match", "data", "n,f3", needs=_ROWS)
    async def search_next(self) -> None:
        if not self._sought:
            await self._ask_what_to_search()
        elif await self._has_every_row():
            self._search(after=self._data.grid.row)

    @Action("row", "View the whole row", "data", "I", needs=_ROWS, short="Row", footer={"data": 22})
    def view_row(self) -> None:
        def show(cells: Sequence[str | None]) -> None:
            self.shell.attempt(lambda: self._pick_from_the_row(cells))

        self._fetch_cells(range(len(self._data.columns)), show, LONGEST_CELL)

    @Action(
        "frequencies",
        "The column's frequencies and histogram",
        "data",
        "number_sign",
        needs=_ROWS,
        short="Values",
        footer={"data": 15},
    )
    async def show_frequencies(self) -> None:
        data = self._data
        if not (data.loaded and await self._has_every_row()):
            return
        column, _ = data.columns[data.grid.column]

        def work(browser: Browser) -> "tuple[Frequencies, int]":
            from querylane_tui.core.analysis.frequencies import frequencies

            return frequencies(browser.shown(), column), browser.rows

        async def show(found: "Frequencies", rows: int) -> None:
            self.shell.say(None)
            coverage = data.selection_in_words or f"all {counted(rows, 'row')}"
            condition = await self.shell.ask(FrequencyList(column, found, rows, coverage))
            if condition and data.asked.condition:
                condition = f"({data.asked.condition}) AND {condition}"
            if condition:
                data.rearrange(replace(data.asked, condition=condition))

        self.shell.say("Counting…")
        data.ask(work, lambda found: self.shell.attempt(lambda: show(*found)), self.shell.complain)

    @Action(
        "trace",
        "Trace the row: where it came from, and where it went",
        "data",
        "t",
        needs=(*_ROWS, _OF_A_RUN),
        short="Trace",
        footer={"data": 8},
    )
    def trace(self) -> None:
        data = self._data
        row = data.grid.row

        def work(browser: Browser) -> TraceRow:
            if not browser.rows:
                raise BadRequest("There is no row to trace.")
            return TraceRow(browser.condition_for(row), tuple(column.name for column in browser.layout))

        data.ask(work, lambda request: self.shell.attempt(lambda: self.shell.request(request)), self.shell.complain)

    @Action("chart", "Chart the rows shown", "data", "ampersand", needs=_ROWS, short="Chart", footer={"data": 45})
    async def chart(self) -> None:
        data = self._data
        if not (data.loaded and await self._has_every_row()):
            return
        columns = [Column(*each) for each in data.columns]
        chart = await self.shell.ask(ChartForm(columns, columns[data.grid.column].name, self._chart_in_view))
        if chart:
            self._own_chart = (self.state.selected, data.columns), chart
            self.changed()
            self.shell.show_tab("chart")

    @Action("hide_column", "Hide the column", "data", "minus", needs=_ROWS)
    def hide_column(self) -> None:
        if self._data.grid.hide_column():
            self.shell.say(f"{self.state.key('show_columns')} shows the hidden columns again.")

    @Action("show_columns", "Show the hidden columns", "data", "plus", needs=_ROWS)
    def show_columns(self) -> None:
        self._data.grid.show_all_columns()

    @Action("pin_column", "Pin the column at the left, or unpin it", "data", "vertical_line", needs=_ROWS)
    def pin_column(self) -> None:
        self._data.grid.switch_pin()

    @Action(
        "all_rows",
        "Load all the rows of a query or a preview",
        "data",
        "m",
        needs=(_A_PART,),
        short="All rows",
        footer={"data": 5},
    )
    async def load_all_rows(self) -> None:
        await self._has_every_row()

    @Action("copy_row", "Copy the row", "data", "Y", needs=_ROWS)
    def copy_row(self) -> None:
        self._copy(range(len(self._data.grid.names)))

    @Action("export", "Export the rows shown", "data", "x", needs=_ROWS, short="Export", footer={"data": 80})
    async def export(self) -> None:
        shell = self.shell
        name = await shell.ask(Prompt("Export to", f"{self.state.selected.name or 'query'}.csv"))
        if not (name and await self._has_every_row()):
            return
        target, is_taken = _export_path(self.state.root, name)
        options = [Option("Keep it", False), Option("Replace it", True)]
        if is_taken and not await shell.ask(Confirmation(f"{name} is already there", options)):
            return
        shell.say("Writing…")
        self._data.ask(
            lambda browser: browser.export(target),
            lambda rows: shell.say(f"Wrote {counted(rows, 'row')} to {name}"),
            shell.complain,
        )

    @Action(
        "table",
        "Choose the rows: another output, rejected or failing",
        "data",
        "o",
        needs=_ROWS,
        short="Other rows",
        footer={"data": 50},
        offered_when=lambda state: len(state.tables()) > 1,
    )
    async def choose_table(self) -> None:
        tables = self.state.tables()
        shown = self.state.shown_table()
        assert shown
        of_the_run = "" if self.state.reply else " · run {}"
        options = [
            Option(each.title, each.key, f"{each.standing} rows{of_the_run.format(each.execution.run)}")
            for each in tables
        ]
        following = (tables.index(shown) + 1) % len(tables)
        key = await self.shell.ask(Picker("Show", options, start=following))
        if key:
            self.state.chosen_table = key

    @Action(
        "statistics",
        "Compute statistics",
        "columns",
        "number_sign,s",
        needs=_ROWS,
        short="Statistics",
        footer={"columns": 10},
    )
    async def compute_statistics(self) -> None:
        if not await self._has_every_row():
            return
        subject = self._rows_in_view()

        def show(found: Page) -> None:
            self.statistics = subject, found
            self.shell.say(None)

        self.shell.say("Computing…")
        self._data.ask(lambda browser: browser.statistics(), show, self.shell.complain)

    async def _has_every_row(self) -> bool:
        """Sorting or summing up only the first rows of an answer would mislead, so it loads the rest first."""
        state = self.state
        subject = state.selected
        if state.answer and state.answer.is_partial:
            await self.shell.request(LoadAllRows())
            self._open_result()
        return state.selected == subject and not (state.reply and (not state.answer or state.answer.is_partial))

    def _is_at_the_end_of_a_part(self) -> bool:
        reply = self.state.reply
        grid = self._data.grid
        is_a_part = reply and reply.answer and reply.answer.is_partial and not reply.error
        return bool(is_a_part) and not self.state.question and grid.row == grid.rows - 1

    async def _pick_from_the_row(self, cells: Sequence[str | None]) -> None:
        grid = self._data.grid
        width = min(max(len(name) for name, _ in self._data.columns), 24)
        options = [
            Option(f"{name:<{width}}  {cell_text(cell).plain}", position, short_type(type)[:16])
            for position, ((name, type), cell) in enumerate(zip(self._data.columns, cells, strict=False))
        ]
        column = await self.shell.ask(Picker(f"Row {grid.row + 1:,}", options, start=grid.column))
        if column is not None:
            grid.go_to(grid.row, column)
            self._view_cell()

    def _title(self, title: str) -> Text | None:
        if self.state.node or self.state.is_in_console:
            return text(title)
        return None

    @property
    def _chart_in_view(self) -> Chart | None:
        subject, chart = self._own_chart
        if subject == (self.state.selected, self._data.columns):
            return chart
        return self.state.node.chart if self.state.node else None

    def _chart_title(self) -> Text | None:
        if self._chart_in_view:
            return text("Chart")
        return None

    def _rows_in_view(self) -> object:
        return self._data.source, self._data.arrangement

    def _open_result(self) -> ResultTable | None:
        table = self.state.shown_table()
        source = None
        if table and table.execution.result:
            source = self.state.results, StoredTable.of(table.execution, table.table)
        identity = (self.state.reply.identity, table.table) if self.state.reply and table else None
        marked = table.offending_columns if table else ()
        self._data.show(source, notice_for(self.state, table), identity=identity, marked=marked)
        self.state.row_condition = self._data.arrangement.condition
        self.state.row_text = self._data.arrangement.text
        return table

    def _draw_data(self) -> Text:
        table = self._open_result()
        return result_caption(self.state, table, self._data.position)

    def _draw_columns(self) -> Text:
        table = self._open_result()
        self._columns.show_about(self.state.selected, self._column_entries())
        return result_caption(self.state, table)

    def _column_entries(self) -> list[Entry]:
        data = self._data
        if not data.loaded:
            return [remark("Loading…" if data.source else "No result yet.")]
        width = self._columns.size.width
        subject, statistics = self.statistics
        describe = (self.state.node.settings if self.state.node else NodeSettings()).description_of
        if subject != self._rows_in_view():
            return column_entries(data.columns, None, describe, width)
        entries = column_entries(data.columns, statistics, describe, width)
        coverage = self._filter_notice()
        if not data.selection_in_words:
            coverage = text((f"Of all {counted(data.grid.rows, 'row')}", "dim"))
        return [Entry(coverage, lead=Text(), selectable=False), *entries]

    def _draw_chart(self) -> Text:
        table = self._open_result()
        chart = self._chart_in_view
        subject = self._rows_in_view(), chart
        if chart is None or self._data.source is None:
            self._plotted = None
            self._chart.explain(notice_for(self.state, table))
        elif self.state.answer and self.state.answer.is_partial:
            self._plotted = None
            self._chart.explain(text(("Only the first rows are loaded. Chart them again from Data.", "dim")))
        elif self._plotted != subject:
            self._plotted = subject
            self._plot(chart)
        if self._data.selection_in_words:
            return self._filter_notice()
        return result_caption(self.state, table)

    def _plot(self, chart: Chart) -> None:
        def work(browser: Browser) -> "Plot":
            from querylane_tui.core.analysis.plotting import plot

            return plot(browser.shown(), browser.rows, chart)

        view = self._chart
        view.explain(text(("Drawing…", "dim")))
        self._data.ask(work, view.draw, lambda error: view.explain(text(status("error", f"✗ {error}"))))

    def _filter_notice(self) -> Text:
        return text(status("info", f"Only the {self._data.selection_in_words}"))

    def _pointer_at(self, column: int | None) -> Pointer:
        if column is None or not self._data.loaded:
            return Pointer()
        name, _ = self._data.columns[column]
        return Pointer(column=name)

    def _open_column(self, event: Listing.Chosen) -> None:
        self.shell.show_tab("data")
        self._data.grid.go_to(self._data.grid.row, event.value)

    async def _filter(self) -> bool:
        if self._data.source is None:
            return False
        wanted = await self.shell.ask(Prompt("Rows containing the text (W takes SQL)", self._data.asked.text))
        if wanted is not None and await self._has_every_row():
            self._data.rearrange(replace(self._data.asked, text=wanted))
        return True

    def _view_cell(self) -> None:
        grid = self._data.grid
        title = f"{grid.names[grid.column]}, row {grid.row + 1:,}"

        def show(cells: Sequence[str | None]) -> None:
            [cell] = cells
            shown = text(("∅ null", "dim"))
            if cell is not None:
                shown = text(_indented(cell), lines=True, longest=2**31)
            self.shell.screen.app.push_screen(Viewer(title, shown, cell or ""))

        self._fetch_cells(range(grid.column, grid.column + 1), show)

    def _fetch_cells(
        self, columns: range, then: Callable[[Sequence[str | None]], object], longest: int | None = None
    ) -> None:
        """Fetches cells of the cursor's row. The grid has only the start of a long one."""
        if self._data.grid.rows:
            row = self._data.grid.row
            self._data.ask(lambda browser: browser.page(range(row, row + 1), columns, longest)[0], then)

    def _copy(self, columns: range) -> None:
        self._fetch_cells(columns, lambda cells: self.shell.copy_text("\t".join(cell or "" for cell in cells)))

    async def _ask_what_to_search(self) -> None:
        wanted = await self.shell.ask(Prompt("Search", self._sought))
        if wanted and await self._has_every_row():
            self._sought = wanted
            self._search(after=self._data.grid.row - 1)

    def _search(self, after: int) -> None:
        def show(found: tuple[int, int] | None) -> None:
            if found:
                self._data.grid.go_to(*found)
            else:
                self.shell.complain(f"No row contains {self._sought}")

        self._data.ask(lambda browser: browser.find(self._sought, after), show)


def _export_path(root: Path, name: str) -> tuple[Path, bool]:
    """Returns the path that a typed name means, and whether something is there already."""
    path = root / os.path.expanduser(name)
    return path, os.path.lexists(path)


def _indented(cell: str) -> str:
    """Gives JSON a line for each value. Its numbers keep their digits."""
    if not cell.startswith(("{", "[")):
        return cell
    try:
        return msgspec.json.format(cell)
    except (msgspec.DecodeError, RecursionError):
        return cell
