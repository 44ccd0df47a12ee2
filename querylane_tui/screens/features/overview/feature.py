"""Opening the overview, going from it to a cause, and writing a report."""

from pathlib import Path

from querylane_tui.core.analysis.health import JobHealth, project_health
from querylane_tui.screens.features.overview.dialog import Overview
from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.dialogs import Confirmation, Option, Picker, Prompt
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.requests import OpenRun, ShowWarnings
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.waiting import Waiting
from querylane_tui.widgets.node_tree import Item


class Jobs(Feature):
    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self._shown_for = state.snapshot

    def draw(self) -> None:
        front = self.shell.screen.app.screen
        if isinstance(front, Overview) and self._shown_for is not self.state.snapshot:
            front.show(self._health())
        self._shown_for = self.state.snapshot

    @Action(
        "overview",
        "Overview of all jobs",
        "outside",
        "J",
        short="Jobs",
        footer={"nodes": 105},
        offered_when=lambda state: len(state.snapshot.jobs) > 1,
    )
    async def show(self) -> None:
        overview = Overview(self._health(), self.state.snapshot.environment.name)
        name = await self.shell.ask(overview)
        if name in self.state.snapshot.jobs:
            await self._go_to_the_cause(str(name), overview.jobs[str(name)])

    @Action("report", "Write an HTML report", "outside")
    async def write_report(self) -> None:
        state = self.state
        options = [Option("The project", (None, True)), Option("The project, without data", (None, False))]
        if state.view:
            job = self.job.name
            options[:0] = [Option(f"The job {job}", (job, True)), Option(f"The job {job}, without data", (job, False))]
        chosen = await self.shell.ask(Picker("Report on", options))
        if chosen is None:
            return
        name = await self.shell.ask(Prompt("Write it to", "report.html", _why_not_a_page))
        if not name:
            return
        subject, with_rows = chosen
        snapshot = state.snapshot
        target = _path_of(state.root, name)

        def work() -> None:
            from querylane_tui.core.report.gathering import gather
            from querylane_tui.core.report.rendering import render
            from querylane_tui.store.files import write_atomically

            page = gather(snapshot.project, state.store, subject, None, snapshot.environment.name)
            write_atomically(target, render(page, snapshot.project, with_rows=with_rows))

        answers = [Option("Keep it", False), Option("Replace it", True)]
        if target.exists() and not await self.shell.ask(Confirmation(f"{name} is already there", answers)):
            return
        if await self.shell.ask(Waiting("Report", work)):
            self.shell.say(f"Wrote {target}")

    def _health(self) -> dict[str, JobHealth]:
        snapshot = self.state.snapshot
        jobs = [view.job for view in snapshot.jobs.values()]
        return project_health(snapshot.project, self.state.store, jobs, snapshot.environment.name)

    async def _go_to_the_cause(self, job: str, health: JobHealth) -> None:
        state = self.state
        view = state.snapshot.jobs[job]
        waiting = (name for name, each in view.states.items() if each.pending_rows or each.waiting_rows)
        node = health.node or (next(waiting, None) if health.state == "warnings" else None)
        if node in view.job.nodes:
            state.select(Item("node", job, node))
        else:
            state.select(Item("job", job))
        self.shell.show_tab("nodes")
        if view.job.all_problems or (health.node and not health.is_well):
            self.shell.show_tab("log")
        elif health.node:
            await self.shell.request(ShowWarnings())
        elif health.state == "late" and not state.snapshot.daemon:
            self.shell.say(f"{health.cause}. {state.key('daemon')} starts it.")
        elif health.run and not health.is_well:
            await self.shell.request(OpenRun(health.run))


def _path_of(root: Path, typed: str) -> Path:
    return root / Path(typed.strip()).expanduser()


def _why_not_a_page(name: str) -> str | None:
    if name.strip().lower().endswith((".html", ".htm")):
        return None
    return "Give a name that ends in .html."
