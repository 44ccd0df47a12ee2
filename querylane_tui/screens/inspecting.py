"""The lower pane's side of things: rows, columns, the chart and the Log."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec
from rich.text import Text

from querylane_tui.core.engines.base import Browser, StoredTable
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.wording import counted
from querylane_tui.screens import presenting
from querylane_tui.screens.dialogs import Option, Picker, Prompt, Viewer
from querylane_tui.widgets.chart_view import ChartView
from querylane_tui.widgets.data_view import DataView
from querylane_tui.widgets.grid import Page
from querylane_tui.widgets.highlighting import highlighted
from querylane_tui.widgets.listing import Entry
from querylane_tui.widgets.log_entries import RANKS, LogLine
from querylane_tui.widgets.looks import fitted, status, text
from querylane_tui.widgets.node_tree import PROJECT, Item

if TYPE_CHECKING:
    from querylane_tui.core.analysis.plotting import Plot
    from querylane_tui.screens.workspace import Workspace

_LEVELS = ("everything", "warnings and errors", "errors")
_STATISTICS = ("nulls", "distinct", "min", "max", "mean")


class Inspecting:
    def __init__(self, workspace: "Workspace") -> None:
        self.data = DataView()
        self.chart = ChartView()
        self._workspace = workspace
        self._desk = workspace.desk
        self._level = 0
        self._log_filter = self._sought = ""
        self._statistics: tuple[object, Page] = (None, [])
        self._plotted: object = None

    def present(self, tab: str) -> Text:
        """Fills the tab, and returns the pane's caption."""
        desk = self._desk
        rows = desk.shown_rows()
        if tab in ("data", "columns", "chart"):
            source = None
            if rows and rows.execution.result:
                source = desk.results, StoredTable(rows.execution.result, rows.table)
            self.data.show(source, presenting.caution(desk, rows))
        if tab != "chart":
            self._plotted = None
        if tab == "columns":
            self._workspace.fill("columns", self._column_entries())
        elif tab == "chart":
            self._draw_chart(presenting.caution(desk, rows))
            if self.data.selection_in_words:
                return self._filter_notice()
        elif tab == "log":
            self._workspace.fill("log", [entry for entry in presenting.log_entries(desk) if self._passes(entry.value)])
            if self._level or self._log_filter:
                return text(status("info", " · ".join(filter(None, [_LEVELS[self._level], self._log_filter]))))
        elif tab == "graph":
            self._workspace.fill("graph", list(presenting.graph_entries(desk)), at=desk.selected)
        return presenting.result_caption(
            desk, None if tab == "log" else rows, self.data.position if tab == "data" else ""
        )

    def open_line(self, line: LogLine, job: str | None = None) -> None:
        """Goes where a line of the Log points."""
        desk = self._desk
        workspace = self._workspace
        if line.file:
            owner = next(iter(desk.snapshot.linked_to(line.file)), None)
            is_settings = line.file.endswith("job.toml")
            if is_settings:
                item = Item("job", desk.selected.job)
            elif owner:
                item = Item("node", *owner)
            else:
                item = PROJECT
            workspace.select(desk.selected if line.file == desk.file else item)
        elif line.node:
            item = Item("node", job or desk.selected.job, line.node)
            if item.job not in desk.snapshot.jobs or line.node not in desk.snapshot.jobs[item.job].job.nodes:
                raise BadRequest(
                    f"{line.node} is no longer in the job. `querylane-tui show --run {line.run}` prints its rows."
                )
            workspace.select(item)
        if line.table and line.run:
            if all(execution.run != line.run for _, execution in desk.executions()):
                desk.pinned = desk.store.history.run(line.run)
            desk.chosen_rows = line.run, line.table
            workspace.show_tab("data")
        elif line.line and desk.file:
            workspace.show_tab("code")
            workspace.editing.view.go_to(line.line)
        else:
            if line.level == "sql":
                shown = highlighted(line.words)
            else:
                shown = text(line.words, lines=True, longest=len(line.words))
            workspace.app.push_screen(Viewer(line.level, shown, line.words))

    def view_cell(self) -> None:
        grid = self.data.grid
        title = f"{grid.names[grid.column]}, row {grid.row + 1:,}"

        def show(cell: str | None) -> None:
            if cell is None:
                shown = text(("∅ null", "dim"))
            else:
                shown = text(_indented(cell), lines=True, longest=2**31)
            self._workspace.app.push_screen(Viewer(title, shown, cell or ""))

        self._cells(range(grid.column, grid.column + 1), lambda cells: show(cells[0]))

    def copy_cell(self) -> None:
        self._copy(range(self.data.grid.column, self.data.grid.column + 1))

    def do_copy_row(self) -> None:
        self._copy(range(len(self.data.grid.names)))

    async def filter_rows(self) -> None:
        wanted = await self._workspace.ask(Prompt("Rows containing the text (W takes SQL)", self.data.asked.text))
        if wanted is not None:
            self.data.rearrange(replace(self.data.asked, text=wanted))

    async def filter_log(self) -> None:
        wanted = await self._workspace.ask(Prompt("Lines containing", self._log_filter))
        if wanted is not None:
            self._log_filter = wanted
            self._workspace.present()

    async def do_where(self) -> None:
        condition = await self._workspace.ask(Prompt("WHERE", self.data.asked.condition))
        if condition is not None:
            self.data.rearrange(replace(self.data.asked, condition=condition.strip()))

    def do_sort(self) -> None:
        """Ascending, then descending, then as stored."""
        now = self.data.asked
        column = self.data.grid.column
        if self.data.loaded:
            again = now.sort == column
            self.data.rearrange(
                replace(now, sort=None if again and now.descending else column, descending=again and not now.descending)
            )

    async def do_search(self) -> None:
        wanted = await self._workspace.ask(Prompt("Search", self._sought))
        if wanted:
            self._sought = wanted
            self._search(self.data.grid.row - 1)

    async def do_search_next(self) -> None:
        self._search(self.data.grid.row) if self._sought else await self.do_search()

    async def do_table(self) -> None:
        rows = self._desk.rows()
        shown = self._desk.shown_rows()
        options = [Option(each.title, each.key, f"{each.standing} rows · run {each.execution.run}") for each in rows]
        following = (rows.index(shown) + 1) % len(rows) if shown else 0
        key = await self._workspace.ask(Picker("Show", options, start=following))
        if key:
            self._desk.chosen_rows = key
            self._workspace.present()

    async def do_export(self) -> None:
        workspace = self._workspace
        name = await workspace.ask(Prompt("Export to", f"{self._desk.selected.name}.csv"))
        if not name:
            return
        target = self._desk.root / os.path.expanduser(name)  # noqa: ASYNC240
        options = [Option("Keep it", False), Option("Replace it", True)]
        if not os.path.lexists(target) or await workspace.ask(Picker(f"{name} is already there", options)):  # noqa: ASYNC240
            workspace.say("Writing…")
            self.data.ask(
                lambda browser: browser.export(target),
                lambda rows: workspace.say(f"Wrote {counted(rows, 'row')} to {name}"),
                workspace.complain,
            )

    def do_statistics(self) -> None:
        subject = self.data.source, self.data.arrangement

        def show(found: Page) -> None:
            self._statistics = subject, found
            self._workspace.say(None)
            self._workspace.present()

        self._workspace.say("Computing…")
        self.data.ask(lambda browser: browser.statistics(), show, self._workspace.complain)

    def do_level(self) -> None:
        self._level = (self._level + 1) % len(_LEVELS)
        self._workspace.present()

    def do_failing_rows(self) -> None:
        executions = self._desk.executions()
        index = self._workspace.lists["checks"].value
        checks = executions[-1][1].report.checks if executions else []
        if index >= len(checks) or not checks[index].evidence:
            raise BadRequest("This check had no failing rows in the last run.")
        self.open_line(LogLine("", "", run=executions[-1][1].run, table=checks[index].evidence))

    def _passes(self, line: LogLine | None) -> bool:
        return line is None or (
            RANKS.get(line.level, 0) >= self._level and self._log_filter.lower() in line.words.lower()
        )

    def _column_entries(self) -> list[Entry]:
        if not self.data.loaded:
            return [presenting.remark("Loading…" if self.data.source else "No result yet.")]
        subject, statistics = self._statistics
        table = [[text(name), text((type.lower(), "cyan"))] for name, type in self.data.columns]
        has_statistics = subject == (self.data.source, self.data.arrangement)
        if has_statistics:
            table = [
                [*row, *(text(value or "") for value in values)] for row, values in zip(table, statistics, strict=True)
            ]
        table.insert(0, [text((title, "bold")) for title in ("column", "type", *_STATISTICS)[: len(table[0])]])
        widths = [
            min(max(cell.cell_len for cell in cells), 24 if len(table[0]) > 2 else 200)
            for cells in zip(*table, strict=True)
        ]
        entries = [
            Entry(Text("  ").join(map(fitted, row, widths)), number - 1, lead=Text(), selectable=number > 0)
            for number, row in enumerate(table)
        ]
        if has_statistics and self.data.selection_in_words:
            entries.insert(0, Entry(self._filter_notice(), lead=Text(), selectable=False))
        return entries

    def _filter_notice(self) -> Text:
        return text(status("info", f"Only the {self.data.selection_in_words}"))

    def _draw_chart(self, caution: Text) -> None:
        node = self._desk.node
        if not (node and node.chart and self.data.source):
            self._plotted = None
            self.chart.explain(caution)
        elif self._plotted != (subject := (self.data.source, self.data.arrangement, chart := node.chart)):
            self._plotted = subject

            def work(browser: Browser) -> "Plot":
                from querylane_tui.core.analysis.plotting import plot

                return plot(browser.shown(), browser.rows, chart)

            self.chart.explain(text(("Drawing…", "dim")))
            self.data.ask(work, self.chart.draw, lambda error: self.chart.explain(text(status("error", f"✗ {error}"))))

    def _cells(self, columns: range, then: Callable[[Sequence[str | None]], object]) -> None:
        if self.data.grid.rows:
            row = self.data.grid.row
            self.data.ask(lambda browser: browser.page(range(row, row + 1), columns, None)[0], then)

    def _copy(self, columns: range) -> None:
        self._cells(columns, lambda cells: self._workspace.copy("\t".join(cell or "" for cell in cells)))

    def _search(self, after: int) -> None:
        def show(found: tuple[int, int] | None) -> None:
            self.data.grid.go_to(*found) if found else self._workspace.complain(f"No row contains {self._sought}")

        self.data.ask(lambda browser: browser.find(self._sought, after), show)


def _indented(cell: str) -> str:
    """JSON with a line for each value. Its numbers keep their digits."""
    try:
        if cell.startswith(("{", "[")):
            return msgspec.json.format(cell)
        return cell
    except (msgspec.DecodeError, RecursionError):
        return cell
