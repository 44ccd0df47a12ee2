"""Starting, following and ending runs."""

from datetime import date, timedelta
from typing import TYPE_CHECKING, Any

from rich.text import Text

from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.layout import PROJECT_FILE
from querylane_tui.core.run.events import (
    Event,
    NodeFinished,
    NodeStarted,
    RunFinished,
    RunPaused,
    RunRefused,
    RunStarted,
)
from querylane_tui.core.run.process import Order, RunProcess
from querylane_tui.core.run.request import RunRequest
from querylane_tui.screens.dialogs import Option, Picker, Prompt
from querylane_tui.screens.presenting import run_outcome
from querylane_tui.store.records import NodeReport, Run
from querylane_tui.widgets.looks import status, text
from querylane_tui.widgets.node_tree import Item

if TYPE_CHECKING:
    from querylane_tui.screens.workspace import Workspace


class Running:
    def __init__(self, workspace: "Workspace") -> None:
        self.request: RunRequest | None = None
        self.pause: RunPaused | None = None
        self._workspace = workspace
        self._desk = workspace.desk
        self._process: RunProcess | None = None
        self._spare: RunProcess | None = None
        self._run = 0

    @property
    def headline(self) -> Text:
        if self.pause:
            return text(status("paused", f"‖ debug #{self._run} paused before {self.pause.before}"))
        if self.request:
            nodes = self._desk.live.get(self.request.job, {}).values()
            done = sum(report.status not in ("pending", "running") for report in nodes)
            return text(
                status(
                    "running", f"▶ {self.request.job} " + (f"#{self._run} {done}/{len(nodes)}" if nodes else "starting")
                )
            )
        pinned = self._desk.pinned
        if pinned:
            return text(("viewing ", "cyan"), run_outcome(pinned))
        view = self._desk.view
        if view is None or view.last_run is None:
            return Text()
        failure = view.unmended_failure
        if failure:
            return text(status("failed", f"✗ {failure[0]} failed"), f" · #{view.last_run.id} success")
        return run_outcome(view.last_run)

    def warm_up(self) -> None:
        """Has a process ready, so that a run doesn't begin by loading DuckDB."""
        if not (self._spare and self._spare.alive):
            self._spare = RunProcess(self._desk.root)

    def leave(self) -> None:
        for process in (self._process, self._spare):
            if process:
                process.leave()

    async def do_run_node(self) -> None:
        await self.start(select=(self._desk.node.name,) if self._desk.node else ())

    async def do_run_job(self) -> None:
        await self.start()

    async def do_run_up_to(self) -> None:
        await self.start(select=(f"+{self._desk.selected.name}",))

    async def do_run_from(self) -> None:
        await self.start(select=(f"{self._desk.selected.name}+",))

    async def do_run_stale(self) -> None:
        await self.start(stale_only=True)

    async def do_accept(self) -> None:
        await self.start(select=(self._desk.node.name,) if self._desk.node else (), accept=True)

    async def do_debug(self) -> None:
        await self.start(debug=True, stepping=True)

    async def do_run_for_date(self) -> None:
        def examine(typed: str) -> str | None:
            try:
                date.fromisoformat(typed.strip())
            except ValueError:
                return "Expected a date like 2026-12-31."
            return None

        typed = await self._workspace.ask(Prompt("Run the job for", str(date.today() - timedelta(1)), examine))
        if typed:
            await self.start(date=date.fromisoformat(typed.strip()))

    async def do_again(self) -> None:
        options = [Option("Leave it", False), Option("Run, and write them again", True)]
        question = "Rows that a destination already has will be there twice."
        if await self._workspace.ask(Picker("Write again?", options, question=question)):
            await self.start(select=(self._desk.node.name,) if self._desk.node else (), again=True)

    async def do_requeue(self) -> None:
        view = self._desk.view
        if view is None or not any(state.waiting_rows for state in view.states.values()):
            raise BadRequest("No quarantined rows wait in this job.")
        await self.start(requeue=True)

    def do_step(self) -> None:
        self._go_on("step")

    def do_resume(self) -> None:
        self._go_on("resume")

    def do_cancel(self) -> None:
        self._go_on("cancel")

    async def do_environment(self) -> None:
        names = list(self._desk.snapshot.project.overrides)
        current = self._desk.snapshot.environment.name
        options = [Option(name, name, "current" * (name == current)) for name in names]
        name = await self._workspace.ask(Picker("Environment", options, start=names.index(current)))
        if name:
            self._desk.pinned = None
            self._workspace.reload(name)

    async def start(self, **request: Any) -> None:
        desk = self._desk
        assert desk.view
        job = desk.view.job
        files = [PROJECT_FILE, job.file.name, *(node.script.file for node in job.nodes.values())]
        out_of_sight = [file for file in desk.drafts.by_file if file in files and file != desk.file]
        if not await self._workspace.editing.save(files):
            return
        self.warm_up()
        assert self._spare
        self._process = self._spare
        self._spare = None
        self.request = RunRequest(job=job.name, environment=desk.snapshot.environment.name, **request)
        desk.pinned = desk.refusal = None
        self._process.begin(self.request)
        self._workspace.say(f"Saved first: {', '.join(out_of_sight)}" if out_of_sight else None)
        self._workspace.present()
        self._workspace.run_worker(self._follow(self._process, job.name), group="run")

    def _go_on(self, order: Order) -> None:
        if self._process:
            self._process.tell(order)
            self.pause = None
            self._workspace.present()

    async def _follow(self, process: RunProcess, job: str) -> None:
        async for event in process.events():
            self._hear(event, job)

    def _hear(self, event: Event, job: str) -> None:
        desk = self._desk
        workspace = self._workspace
        match event:
            case RunStarted():
                self._run = event.run
                desk.live[job] = {name: NodeReport() for name in event.nodes}
            case NodeStarted():
                desk.live[job][event.node] = NodeReport(status="running")
            case NodeFinished():
                desk.live[job][event.node] = event.report
            case RunPaused():
                self.pause = event
                self._turn_to(Item("node", job, event.after), None)
                if desk.selected.job == job:
                    desk.pinned = desk.store.history.run(self._run)
                else:
                    desk.pinned = None
            case RunFinished() | RunRefused():
                self._process = self.request = self.pause = None
                desk.live.pop(job, None)
                desk.chosen_rows = None
                desk.reload()
                workspace.lower.make_detour(None)
                self._finished(event.run) if isinstance(event, RunFinished) else self._refused(event, job)
                workspace.present()
                self.warm_up()
        workspace.present_soon()

    def _finished(self, run: Run) -> None:
        desk = self._desk
        failed = [name for name, report in run.nodes.items() if report.status == "failed"]
        if failed:
            self._turn_to(
                Item("node", run.job, desk.selected.name if desk.selected.name in failed else failed[0]), "log"
            )
        if run.debug and desk.selected.job == run.job:
            desk.pinned = run
        else:
            desk.pinned = None
        if failed:
            cause = f" · {failed[0]}: {run.nodes[failed[0]].error}"
        elif run.nodes:
            cause = ""
        else:
            cause = " · Nothing was stale."
        if cause:
            self._workspace.say(text(run_outcome(run), cause))

    def _refused(self, refused: RunRefused, job: str) -> None:
        desk = self._desk
        desk.refusal = refused.text
        for problem in refused.problems[:1]:
            if job in desk.snapshot.jobs:
                nodes = desk.snapshot.jobs[job].job.nodes.values()
            else:
                nodes = ()
            self._turn_to(
                next(
                    (Item("node", job, node.name) for node in nodes if node.script.file == problem.file), desk.selected
                ),
                None,
            )
        self._workspace.lower.make_detour("log")
        self._workspace.complain(refused.text.partition("\n")[0])

    def _turn_to(self, item: Item, tab: str | None) -> None:
        """Shows a node, unless the user is busy with another."""
        workspace = self._workspace
        if item == self._desk.selected or (item.job == self._desk.selected.job and not workspace.is_editing):
            workspace.select(item)
            workspace.lower.make_detour(tab)
