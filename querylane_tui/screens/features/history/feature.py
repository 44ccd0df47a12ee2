"""Opening the history, and acting on the run that is chosen there."""

from rich.text import Text

from querylane_tui.core.delivery.calendar import missing_days
from querylane_tui.core.delivery.days import latest_in_words
from querylane_tui.core.problems import BadRequest
from querylane_tui.screens.features.history.dialog import HistoryScreen
from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.links import open_line
from querylane_tui.screens.shared.requests import FeatureRequest, OpenRun, StartRun
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.widgets.node_tree import Item
from querylane_tui.widgets.theme import status, text

_STRETCHES_NAMED = 4


class RunHistory(Feature):
    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self._loaded_for = state.snapshot

    def draw(self) -> None:
        # A new snapshot may mean that another process has run something.
        if self._dialog and self._loaded_for is not self.state.snapshot:
            self._dialog.load()
        self._loaded_for = self.state.snapshot

    async def handle(self, request: FeatureRequest) -> None:
        if not isinstance(request, OpenRun):
            return
        state = self.state
        run = state.store.history.run(request.run)
        if run and run.job in state.snapshot.jobs:
            state.reload(run.environment)
            self._select_job(run.job)
        await self._browse(request.run)

    @Action(
        "history",
        "Execution history",
        "everywhere",
        "f8",
        "H",
        short="History",
        footer={"nodes": 110, "code": 95},
        in_the_console="past_queries",
    )
    async def show(self) -> None:
        await self._browse()

    @Action("rerun", "Run again from the failure", "history", "r", short="Run again")
    async def run_again(self) -> None:
        if self._dialog:
            self._dialog.run_again()
        else:
            await self._browse()

    @Action("all_jobs", "Runs of every job, or of this one", "history", "a", short="All jobs")
    async def switch_jobs(self) -> None:
        if self._dialog:
            self._dialog.switch_jobs()
        else:
            await self._browse()

    @property
    def _dialog(self) -> HistoryScreen | None:
        front = self.shell.screen.app.screen
        if isinstance(front, HistoryScreen):
            return front
        return None

    async def _browse(self, start: int | None = None) -> None:
        state = self.state
        choice = await self.shell.ask(
            HistoryScreen(state.store.history, state.selected.job, self.shell, start, self._missing_days())
        )
        if not choice:
            return
        run, line = choice
        if run.job not in state.snapshot.jobs or run.environment not in state.snapshot.project.overrides:
            raise BadRequest(f"{run.job} in {run.environment} is no longer in the project.")
        if run.environment != state.snapshot.environment.name and (line or not state.run):
            state.reload(run.environment)
        if line:
            await open_line(state, self.shell, line, run.job)
            return
        self._select_job(run.job)
        nodes = [name for name in run.nodes if name in self.job.nodes]
        unfinished = [name for name in nodes if run.nodes[name].status != "success"]
        await self.shell.request(StartRun(tuple(unfinished or nodes), run.debug, run.run_date))

    def _missing_days(self) -> Text | None:
        state = self.state
        if state.view is None:
            return None
        environment = state.snapshot.environment.name
        missing = missing_days(state.snapshot.project, self.job, environment, state.store)
        if not missing:
            return None
        latest = latest_in_words(missing, _STRETCHES_NAMED)
        return text(
            status("warning", f"Missing days of {self.job.name}: {latest}"),
            (f" · Esc, then {state.key('run_for_date')}, loads them", "dim"),
        )

    def _select_job(self, job: str) -> None:
        if self.state.selected.job != job:
            self.state.select(Item("job", job))
