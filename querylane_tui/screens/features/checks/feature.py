"""The Checks tab and its actions."""

from collections.abc import Mapping

from rich.text import Text
from textual.message import Message

from querylane_tui.core.analysis.snapshot import last_tables
from querylane_tui.core.editing import edits
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.wording import counted
from querylane_tui.screens.features.checks.entries import ADD_CHECK, check_entries, result_of
from querylane_tui.screens.features.checks.form import CheckForm
from querylane_tui.screens.shared.actions import Action, Need
from querylane_tui.screens.shared.dialogs import Option, Picker, TickList
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.links import open_line
from querylane_tui.screens.shared.needs import A_NODE
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.summaries import file_caption
from querylane_tui.screens.shared.tabs import Pointer, Tab
from querylane_tui.screens.shared.waiting import wait_for_trial
from querylane_tui.widgets.listing import Listing
from querylane_tui.widgets.log_entries import LogLine
from querylane_tui.widgets.theme import text

_NOT_A_CHART = Need("A chart takes no checks", lambda state: state.node and not state.node.chart)
_CHECKABLE = (A_NODE, _NOT_A_CHART)
_A_CHECK = Need("Select a check first", lambda state: state.selected_check is not None)


class Checks(Feature):
    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self._list = Listing(id="checks")

    def tabs(self) -> list[Tab]:
        tab = Tab(
            "upper",
            self._list,
            self._title,
            self._draw_list,
            enter_label="Edit",
            choose=lambda event: self._edit(self._under_the_cursor()),
            pointer=lambda: Pointer(check=self._under_the_cursor()),
        )
        return [tab]

    def draw(self) -> None:
        # Drawing the list sets this again, so it is set only while the tab is in front.
        self.state.selected_check = None

    def on_message(self, message: Message) -> None:
        if isinstance(message, Listing.Moved) and message.listing is self._list:
            self.state.selected_check = self._under_the_cursor()

    @Action(
        "add_check",
        "Add check",
        "everywhere",
        "ctrl+t",
        "c",
        _CHECKABLE,
        footer={"nodes": 100, "code": 40, "checks": 20, "data": 25},
    )
    async def add(self) -> None:
        condition = self.state.row_condition if self.shell.tab.id == "data" else ""
        if not condition:
            await self._edit(None)
            return
        options = [
            Option("These rows are wrong", f"({condition}) IS NOT TRUE", "none may meet the condition"),
            Option("Only these rows are right", f"({condition}) IS TRUE", "all must meet it"),
            Option("Another check", ""),
        ]
        sql = await self.shell.ask(Picker("Make a check of the filter", options, question=condition))
        shown = self.state.shown_table()
        if sql and shown:
            await self._edit(None, {"kind": "condition", "sql": sql, "output": shown.table})
        elif sql is not None:
            await self._edit(None)

    @Action("checks", "Show the node's checks", "outside", "C", needs=_CHECKABLE, short="Checks", footer={"nodes": 130})
    def show(self) -> None:
        self.shell.show_tab("checks")

    @Action(
        "delete_check", "Delete check", "checks", "d,delete", needs=(_A_CHECK,), short="Delete", footer={"checks": 50}
    )
    def delete(self) -> None:
        rows_from = self.node.table.get("rows_from")
        self.state.apply(
            edits.set_check(self.state.root, self.job, self.node, self.state.selected_check, None, rows_from)
        )
        self.shell.say(f"Deleted the check. {self.state.key('undo')} undoes it.")

    @Action("suggest", "Suggest checks", "checks", "plus,s", needs=_CHECKABLE, short="Suggest", footer={"checks": 30})
    async def suggest(self) -> None:
        from querylane_tui.core.analysis.advice import NOTHING_TO_SUGGEST, suggestions

        state = self.state
        view = state.view
        node = self.node
        assert view
        title = f"Checks that hold for {node.name}"
        redact = state.snapshot.environment.redactor
        found = await wait_for_trial(
            state, self.shell, title, lambda trial: suggestions(trial, node, view.readable_states, redact)
        )
        if found is None:
            return
        if not found:
            self.shell.say(NOTHING_TO_SUGGEST)
            return
        options = []
        for each in found:
            output = f"{each.table['output']}: " if "output" in each.table else ""
            options.append(Option(output + each.check.title, each.table, each.evidence))
        ticked = await self.shell.ask(TickList(title, options))
        if ticked:
            state.apply(edits.add_checks(state.root, view.job, node, ticked))
            self.shell.show_tab("checks")
            self.shell.say(f"Added {counted(len(ticked), 'check')}. {state.key('undo')} undoes it.")

    @Action(
        "failing_rows",
        "Show the check's failing rows",
        "checks",
        "o,f",
        needs=(_A_CHECK,),
        short="Failing rows",
        footer={"checks": 40},
    )
    async def show_failing_rows(self) -> None:
        latest = self.state.latest_execution()
        index = self.state.selected_check
        assert index is not None
        result = result_of(self.node, latest.report.checks, index) if latest else None
        if latest is None or result is None or not result.evidence:
            raise BadRequest("This check had no failing rows in the last run.")
        await open_line(self.state, self.shell, LogLine("", "", run=latest.run, table=result.evidence))

    def _title(self) -> Text | None:
        node = self.state.node
        if node is None or node.chart:
            return None
        if node.checks:
            return text(f"Checks {len(node.checks)}")
        return text("Checks")

    def _draw_list(self) -> Text:
        self._list.show_about(self.state.selected, list(check_entries(self.state, self.node)))
        self.state.selected_check = self._under_the_cursor()
        return file_caption(self.state)

    def _under_the_cursor(self) -> int | None:
        index: int | None = self._list.value
        if index == ADD_CHECK:
            return None
        return index

    async def _edit(self, index: int | None, proposal: Mapping[str, str] | None = None) -> None:
        """Opens the form on the check at this position, or on a new one that starts as the proposal."""
        state = self.state
        job = self.job
        node = self.node
        before = dict(proposal or {})
        if index is not None and isinstance(node.check_tables[index], dict):
            before = node.check_tables[index]
        results = state.results.in_zone(job.zone)
        form = CheckForm(
            node, before, results, state.checkable_tables(), self._referable_tables(), is_new=index is None
        )
        choice = await self.shell.ask(form)
        if choice:
            state.apply(edits.set_check(state.root, job, node, index, choice.table, choice.rows_from))
            self.shell.show_tab("checks", focus=self.shell.tab.pane == "upper")

    def _referable_tables(self) -> dict[str, StoredTable]:
        """Returns the last rows of the nodes that a check of the selected node could refer to."""
        assert self.state.view
        barred = self.job.descendants([self.node.name]) | {self.node.name}
        others = (node for name, node in self.job.nodes.items() if name not in barred)
        sources = {name: source for node in others for name, source in node.readable.items()}
        snapshot = self.state.snapshot
        sources |= snapshot.readable_from(self.job)
        states = self.state.view.states | snapshot.states_by_path
        return {name: table for name, (table, _) in last_tables(states, sources).items()}
