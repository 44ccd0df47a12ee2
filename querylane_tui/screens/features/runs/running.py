"""Starting, following and ending runs."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from datetime import date, timedelta
from typing import Any

from rich.text import Text

from querylane_tui.core.delivery.calendar import missing_days
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Job
from querylane_tui.core.project.layout import PROJECT_FILE
from querylane_tui.core.run.events import (
    BackfillFinished,
    DayStarted,
    Event,
    NodeFinished,
    NodeProgress,
    NodeStarted,
    RunFinished,
    RunPaused,
    RunRefused,
    RunStarted,
)
from querylane_tui.core.run.process import Order, RunProcess
from querylane_tui.core.run.request import RunRequest, parse_days
from querylane_tui.screens.shared.actions import EVERY_TAB, Action, Need
from querylane_tui.screens.shared.dialogs import Confirmation, Option, Picker, Prompt
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.needs import A_JOB_WITH_NODES, A_NODE, NO_RUN
from querylane_tui.screens.shared.requests import FeatureRequest, StartRun
from querylane_tui.screens.shared.saving import files_of_job, save_drafts
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import ActiveRun, WorkspaceState
from querylane_tui.screens.shared.summaries import run_outcome
from querylane_tui.store.records import NodeReport, Run
from querylane_tui.widgets.node_tree import Item
from querylane_tui.widgets.theme import status, text

_PROGRESS_EVERY_SECONDS = 0.08
"""Nodes can finish hundreds of times a second, which is more often than the screen is worth redrawing."""

_WARM_UP_AFTER_SECONDS = 0.2

_RARER_WAYS_TO_RUN = (
    "run_stale",
    "run_up_to",
    "run_from",
    "run_with_needs",
    "run_for_date",
    "debug",
    "accept",
    "requeue",
    "again",
)
_JOB_CAN_RUN = (A_JOB_WITH_NODES, NO_RUN)
_NODE_CAN_RUN = (A_NODE, NO_RUN)
_A_RUN = Need("Nothing is running", lambda state: state.run)
_A_PAUSE = Need("No debug run is paused", lambda state: state.is_paused)


def _stopped_by_a_change(state: WorkspaceState) -> bool:
    failure = state.node_state.failure
    return failure is not None and any(check.can_be_accepted for check in failure.report.checks)


class Running(Feature):
    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self._process: RunProcess | None = None
        self._spare: RunProcess | None = None
        self._progress_is_due = False
        self._later_jobs: Sequence[str] = ()
        self._sequence = ExitStack()

    def headline(self) -> Text:
        state = self.state
        if state.run:
            return _progress_of(state.run)
        if state.pinned:
            return text(("viewing ", "cyan"), run_outcome(state.pinned))
        view = state.view
        if view is None or view.last_run is None:
            return Text()
        if view.unmended_failure:
            node, _ = view.unmended_failure
            return text(status("failed", f"✗ {node} failed"), f" · #{view.last_run.id} success")
        return run_outcome(view.last_run)

    async def handle(self, request: FeatureRequest) -> None:
        if isinstance(request, StartRun):
            reason = self.shell.keys.actions["run_job"].why_not(self.state)
            if reason:
                raise BadRequest(reason)
            # A second try keeps its date. Today's needs no naming, which would make a finished append refuse it.
            day = request.date if request.date != date.today() or request.last_date else None
            await self._start(**asdict(replace(request, date=day)))

    def start(self) -> None:
        self.shell.screen.set_timer(1, self._warm_up)

    def leave(self) -> None:
        self._sequence.close()
        for process in (self._process, self._spare):
            if process:
                process.leave()

    @Action(
        "run_node",
        "Run node",
        "everywhere",
        "ctrl+r,f5",
        "r",
        _JOB_CAN_RUN,
        short="Run",
        footer={"nodes": 60, "code": 4, "checks": 70, "settings": 10, "chart": 10, "graph": 10},
        in_the_console="run_query",
    )
    async def run_node(self) -> None:
        await self._start(select=self._selection())

    @Action("run_job", "Run job", "everywhere", "f9", "R", _JOB_CAN_RUN, footer={"nodes": 70})
    async def run_job(self) -> None:
        await self._start()

    @Action("run_menu", "More ways to run", "nodes", "m", needs=_JOB_CAN_RUN, short="More", footer={"nodes": 72})
    async def choose_a_way_to_run(self) -> None:
        keys = self.shell.keys
        actions = (keys.actions[id] for id in _RARER_WAYS_TO_RUN)
        options = [Option(each.label, each.id, keys.in_words(each), each.why_not(self.state)) for each in actions]
        chosen = await self.shell.ask(Picker("Run", options))
        if chosen:
            await self.shell.perform(chosen)

    @Action(
        "run_with_needs",
        "Run the job, after the jobs that it needs",
        "outside",
        "circumflex_accent",
        needs=_JOB_CAN_RUN,
    )
    async def run_with_needs(self) -> None:
        first, *later = (*self.job.needs(), self.job)
        await self._start(first, then=[job.name for job in later])

    @Action("run_up_to", "Run up to here", "outside", "less_than_sign", needs=_NODE_CAN_RUN)
    async def run_up_to(self) -> None:
        await self._start(select=(f"+{self.node.name}",))

    @Action("run_from", "Run from here", "outside", "greater_than_sign", needs=_NODE_CAN_RUN)
    async def run_from(self) -> None:
        await self._start(select=(f"{self.node.name}+",))

    @Action("run_stale", "Run what is stale", "outside", "S", needs=_JOB_CAN_RUN)
    async def run_stale(self) -> None:
        await self._start(stale_only=True)

    @Action("debug", "Debug run, a node at a time", "outside", "D", needs=_JOB_CAN_RUN)
    async def debug(self) -> None:
        await self._start(debug=True, stepping=True)

    @Action(
        "step", "Debug: run the next node", "outside", "space", needs=(_A_PAUSE,), short="Step", footer={EVERY_TAB: 1}
    )
    def step(self) -> None:
        self._tell("step")

    @Action(
        "resume",
        "Debug: continue to the end",
        "outside",
        "F",
        needs=(_A_PAUSE,),
        short="Continue",
        footer={EVERY_TAB: 2},
    )
    def resume(self) -> None:
        self._tell("resume")

    @Action(
        "cancel",
        "Cancel the run",
        "outside",
        "X",
        needs=(_A_RUN,),
        short="Stop",
        footer={EVERY_TAB: 3},
        offered_when=_A_PAUSE.holds,
    )
    def cancel(self) -> None:
        self._tell("cancel")

    @Action(
        "accept",
        "Run, and accept changed counts, columns or destinations",
        "outside",
        "K",
        needs=_JOB_CAN_RUN,
        short="Accept",
        footer={"nodes": 10, "checks": 10, "log": 10},
        offered_when=_stopped_by_a_change,
    )
    async def accept(self) -> None:
        await self._start(select=self._selection(), accept=True)

    @Action(
        "run_for_date", "Run the job for a date, or backfill a stretch of days", "outside", "at", needs=_JOB_CAN_RUN
    )
    async def run_for_date(self) -> None:
        state = self.state
        item = state.selected
        snapshot = state.snapshot
        missing = missing_days(snapshot.project, self.job, snapshot.environment.name, state.store)
        proposal = str(date.today() - timedelta(days=1))
        if missing:
            proposal = f"{missing[0][0]}..{missing[-1][1]}"
        typed = await self.shell.ask(Prompt("Run the job for DAY, or FIRST..LAST", proposal, _days_complaint))
        if typed:
            first, last = parse_days(typed)
            await self._start(state.job_at(item), date=first, last_date=last)

    @Action("requeue", "Run, and put the quarantined rows through again", "outside", "Q", needs=_JOB_CAN_RUN)
    async def requeue(self) -> None:
        assert self.state.view
        if not any(each.waiting_rows for each in self.state.view.states.values()):
            raise BadRequest("No quarantined rows wait in this job.")
        await self._start(requeue=True)

    @Action("again", "Run, and write rows that may be there already", "outside", needs=_JOB_CAN_RUN)
    async def run_again(self) -> None:
        options = [Option("Leave it", False), Option("Run, and write them again", True)]
        question = "Rows that a destination already has will be there twice."
        if await self.shell.ask(Confirmation("Write again?", options, question=question)):
            await self._start(select=self._selection(), again=True)

    @Action("environment", "Switch environment", "outside", "E", needs=(NO_RUN,))
    async def switch_environment(self) -> None:
        names = list(self.state.snapshot.project.overrides)
        current = names.index(self.state.snapshot.environment.name)
        options = [Option(name, name) for name in names]
        options[current].detail = "current"
        name = await self.shell.ask(Picker("Environment", options, start=current))
        if name:
            self.state.pinned = None
            self.state.reload(name)

    def _selection(self) -> tuple[str, ...]:
        if self.state.node:
            return (self.state.node.name,)
        return ()

    def _warm_up(self) -> RunProcess:
        """Has a process ready, so that a run doesn't begin by loading DuckDB."""
        if not (self._spare and self._spare.alive):
            self._spare = RunProcess(self.state.root)
        return self._spare

    async def _start(self, job: Job | None = None, then: Sequence[str] = (), **options: Any) -> None:
        """Saves the job's unsaved text, and runs the job. `options` are fields of RunRequest.

        The jobs in `then` follow, for as long as each succeeds.
        """
        state = self.state
        job = job or self.job
        files = [PROJECT_FILE, *files_of_job(job)]
        out_of_sight = [file for file in state.drafts.by_file if file in files and file != state.file]
        if not await save_drafts(state, self.shell, files):
            return
        process = self._warm_up()
        self._process = process
        self._spare = None
        run = ActiveRun(RunRequest(job=job.name, environment=state.snapshot.environment.name, **options))
        self._later_jobs = then
        if then:
            self._sequence.enter_context(state.store.presence.as_a_sequence())
        process.begin(run.request)
        state.run = run
        state.pinned = None
        state.refusal = None
        state.just_stopped = None
        state.drop_preview()
        self.shell.say(None)
        if out_of_sight:
            self.shell.say(f"Saved first: {', '.join(out_of_sight)}")
        self.shell.screen.run_worker(self._follow(process, run), group="run")

    def _tell(self, order: Order) -> None:
        if self._process and self.state.run:
            self._process.tell(order)
            self.state.run.pause = None
            self.changed()

    async def _follow(self, process: RunProcess, run: ActiveRun) -> None:
        async for event in process.events():
            self._hear(event, run)

    def _hear(self, event: Event, run: ActiveRun) -> None:
        match event:
            case RunStarted():
                run.id = event.run
                run.nodes = {name: NodeReport() for name in event.nodes}
                self.changed()
            case NodeStarted():
                self._note_progress(run, event.node, NodeReport(status="running"))
            case NodeProgress() if run.nodes and run.nodes[event.node].status == "running":
                run.progress[event.node] = event
                self._note_progress(run, event.node, NodeReport(status="running", seconds=event.seconds))
            case NodeFinished():
                run.progress.pop(event.node, None)
                self._note_progress(run, event.node, event.report)
            case RunPaused():
                self._paused(run, event)
            case DayStarted():
                run.day = event
                self.changed()
            case RunFinished() if run.day:
                run.last = event.run
            case RunFinished():
                self._end()
                self._finished(event.run)
                self._go_on(event.run.status == "success")
            case BackfillFinished():
                self._end()
                self.shell.say(event.summary)
                if run.last and run.last.status != "success":
                    self._finished(run.last)
            case RunRefused():
                self._end()
                self._refused(event, run.request.job)
                self._go_on(False)

    def _go_on(self, has_succeeded: bool) -> None:
        later = self._later_jobs
        self._later_jobs = ()
        if has_succeeded and later:
            self.shell.attempt(lambda: self._start(self.state.job_at(Item("job", later[0])), then=later[1:]))
        else:
            self._sequence.close()

    def _note_progress(self, run: ActiveRun, node: str, report: NodeReport) -> None:
        def redraw() -> None:
            self._progress_is_due = False
            self.changed()

        assert run.nodes is not None
        run.nodes[node] = report
        if not self._progress_is_due:
            self._progress_is_due = True
            self.shell.screen.set_timer(_PROGRESS_EVERY_SECONDS, redraw)

    def _paused(self, run: ActiveRun, pause: RunPaused) -> None:
        state = self.state
        run.pause = pause
        self._turn_to(Item("node", run.request.job, pause.after), None)
        state.pinned = None
        if state.selected.job == run.request.job:
            state.pinned = state.store.history.run(run.id)

    def _end(self) -> None:
        self._process = None
        self.state.run = None
        self.state.chosen_table = None
        self.state.reload()
        self.shell.suggest_tab(None)
        # Starting a process now would hold up the rows that the user is waiting for.
        self.shell.screen.set_timer(_WARM_UP_AFTER_SECONDS, self._warm_up)

    def _finished(self, run: Run) -> None:
        state = self.state
        failed = [name for name, report in run.nodes.items() if report.status == "failed"]
        if failed:
            shown = state.selected.name if state.selected.name in failed else failed[0]
            self._turn_to(Item("node", run.job, shown), "log")
            advice = ""
            if state.selected == Item("node", run.job, shown) and state.failing_rows():
                state.just_stopped = state.selected
                if self.shell.tab.id in ("nodes", "log"):
                    advice = " · Enter opens the failing rows"
            self.shell.say(text(run_outcome(run), (advice, "bold"), f" · {failed[0]}: {run.nodes[failed[0]].error}"))
            if (
                run.nodes[shown].choices
                and state.selected == Item("node", run.job, shown)
                and not self.shell.is_editing
            ):
                self.shell.attempt(lambda: self.shell.perform("choose"))
        elif not run.nodes:
            self.shell.say(text(run_outcome(run), " · Nothing was stale."))
        state.pinned = None
        if run.debug and state.selected.job == run.job:
            state.pinned = run

    def _refused(self, refused: RunRefused, job: str) -> None:
        state = self.state
        state.refusal = refused.text
        if refused.problems:
            at_fault = [node for owner, node in state.snapshot.linked_to(refused.problems[0].file) if owner == job]
            if at_fault:
                self._turn_to(Item("node", job, at_fault[0]), None)
        self.shell.suggest_tab("log")
        self.shell.complain(refused.text.partition("\n")[0])

    def _turn_to(self, item: Item, tab: str | None) -> None:
        """Shows a node, unless the user is busy with another."""
        selected = self.state.selected
        if item == selected or (item.job == selected.job and not self.shell.is_editing):
            self.state.select(item)
            self.shell.suggest_tab(tab)


def _progress_of(run: ActiveRun) -> Text:
    if run.pause:
        return text(status("paused", f"‖ debug #{run.id} paused before {run.pause.before}"))
    if not run.nodes:
        return text(status("running", f"▶ {run.request.job} starting"))
    done = sum(report.status not in ("pending", "running") for report in run.nodes.values())
    if run.day:
        return text(status("running", f"▶ {run.request.job} {run.day.day}, day {run.day.number}/{run.day.total}"))
    slowest = max(run.progress.values(), key=lambda each: each.seconds, default=None)
    at_work = f"{slowest.node} {slowest.bar}" if slowest else run.request.job
    return text(status("running", f"▶ {at_work} #{run.id} {done}/{len(run.nodes)}"))


def _days_complaint(typed: str) -> str | None:
    try:
        parse_days(typed)
    except ValueError as error:
        return str(error)
    return None
