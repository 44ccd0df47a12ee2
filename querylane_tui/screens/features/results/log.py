"""The Log tab and its actions."""

from rich.text import Text

from querylane_tui.core.wording import compact
from querylane_tui.screens.features.results.log_entries import log_entries
from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.dialogs import Prompt
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.links import open_line
from querylane_tui.screens.shared.needs import A_JOB_WITH_NODES
from querylane_tui.screens.shared.requests import FeatureRequest, ShowWarnings
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.summaries import result_caption
from querylane_tui.screens.shared.tabs import Pointer, Tab
from querylane_tui.widgets.listing import Listing
from querylane_tui.widgets.log_entries import RANKS, LogLine
from querylane_tui.widgets.node_tree import Item
from querylane_tui.widgets.theme import status, text

_LEVELS = ("everything", "warnings and errors", "errors")


def _has_published_warnings(state: WorkspaceState) -> bool:
    assert state.view
    return any(each.published and each.published.report.warnings for each in state.view.states.values())


class RunLog(Feature):
    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self.level = 0
        """The position in _LEVELS of what is shown."""
        self.wanted_text = ""
        self._list = Listing(id="log")

    def tabs(self) -> list[Tab]:
        tab = Tab(
            "lower",
            self._list,
            self._title,
            self._draw_list,
            enter_label="Open",
            choose=lambda event: open_line(self.state, self.shell, event.value),
            filter=self._filter,
            copy=self._copy,
            pointer=self._pointer,
        )
        return [tab]

    async def handle(self, request: FeatureRequest) -> None:
        if isinstance(request, ShowWarnings):
            self._open_first_warning()

    @Action("log", "Show the Log", "everywhere", "ctrl+l", short="Log")
    def show(self) -> None:
        self.shell.show_tab("log")

    @Action(
        "warnings",
        "Open the Log at the warnings",
        "outside",
        "w",
        needs=(A_JOB_WITH_NODES,),
        short="Warnings",
        footer={"nodes": 80},
        offered_when=_has_published_warnings,
    )
    def show_warnings(self) -> None:
        """Opens the selected node's warnings. If it has none, or they are in view already, it opens the next node's."""
        view = self.state.view
        assert view
        names = list(view.states)
        start = 0
        if self.state.node:
            start = names.index(self.node.name)
            if self.shell.tab.id == "log":
                start += 1
        for name in names[start:] + names[:start]:
            execution = view.states[name].failure or view.states[name].published
            if execution and execution.report.warnings:
                self.state.select(Item("node", view.job.name, name))
                self._open_first_warning()
                return
        self.shell.say("No node of this job has warnings.")

    @Action("level", "Filter the Log by level", "log", "W,f", short="Level", footer={"log": 30})
    def next_level(self) -> None:
        self.level = (self.level + 1) % len(_LEVELS)

    def _title(self) -> Text:
        title = text("Log")
        latest = self.state.latest_execution()
        if latest and latest.report.status == "failed":
            title = text(title, status("failed", " ✗"))
        if latest and latest.report.warnings:
            title = text(title, status("warning", f" ⚠ {compact(latest.report.warnings)}"))
        return title

    def _draw_list(self) -> Text:
        state = self.state
        subject = state.selected, [execution.run for _, execution in state.executions()]
        self._list.show_about(subject, [entry for entry in log_entries(state) if self._passes(entry.value)])
        if self.level or self.wanted_text:
            return text(status("info", " · ".join(filter(None, [_LEVELS[self.level], self.wanted_text]))))
        return result_caption(state, None)

    def _passes(self, line: LogLine | None) -> bool:
        if line is None:
            return True
        return RANKS.get(line.level, 0) >= self.level and self.wanted_text.lower() in line.words.lower()

    async def _filter(self) -> bool:
        wanted = await self.shell.ask(Prompt("Lines containing", self.wanted_text))
        if wanted is not None:
            self.wanted_text = wanted
        return True

    def _copy(self) -> None:
        if self._list.current:
            self.shell.copy_text(self._list.value.words)

    def _pointer(self) -> Pointer:
        line: LogLine | None = self._list.value
        if line and line.table and line.table.startswith("check:"):
            return Pointer(check=int(line.table.removeprefix("check:")) - 1)
        return Pointer()

    def _open_first_warning(self) -> None:
        self.shell.show_tab("log")
        for index, entry in enumerate(self._list.entries):
            if entry.selectable and entry.value.level == "warning":
                self._list.move_to(index)
                return
