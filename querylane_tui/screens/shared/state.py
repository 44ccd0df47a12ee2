"""What the workspace is looking at. Every feature shares this, and it draws nothing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from querylane_tui.core.analysis.snapshot import JobView, Snapshot, last_tables, take_snapshot
from querylane_tui.core.analysis.trends import Trend, trends
from querylane_tui.core.editing.changes import Change
from querylane_tui.core.editing.drafts import Bookmark, Drafts
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.layout import PROJECT_FILE, template_file
from querylane_tui.core.project.results import Results
from querylane_tui.core.queries.answer import Answer
from querylane_tui.core.queries.history import ConsoleHistory
from querylane_tui.core.run.events import DayStarted, NodeProgress, RunPaused
from querylane_tui.core.run.planning.staleness import NodeState
from querylane_tui.core.run.request import RunRequest
from querylane_tui.screens.shared.observable import Observable
from querylane_tui.store.records import CheckResult, Column, Execution, NodeReport, Run, TestResult
from querylane_tui.store.state import Store
from querylane_tui.widgets.node_tree import CONSOLE, MACROS, PROJECT, TEMPLATES, Item

if TYPE_CHECKING:
    from querylane_tui.core.queries.question import Question


@dataclass(frozen=True)
class ResultTable:
    """A table that the Data tab can show."""

    execution: Execution
    table: str
    title: str
    standing: str
    """One of valid, stale, rejected, debug, past, preview, quarantined and failing."""

    @property
    def key(self) -> tuple[int, str]:
        return self.execution.run, self.table

    @property
    def offending_columns(self) -> list[str]:
        checks = self.execution.report.checks
        return next((check.columns for check in checks if check.evidence == self.table), [])


@dataclass(frozen=True)
class Reply:
    """What came of a preview, or of a query in the console."""

    answer: Answer | None
    error: str | None = None
    """Why there are no rows, or only the first."""
    identity: object = field(default_factory=object)
    """Stays the same when the rest of the rows come."""


class UndoStep(NamedTuple):
    change: Change
    selected: Item
    """What was selected before the change."""
    also_undo: Callable[[], object] | None = None


@dataclass
class ActiveRun:
    """The run that this app has under way."""

    request: RunRequest
    id: int = 0
    nodes: dict[str, NodeReport] | None = None
    """The latest report of each node. It is None until the run has started."""
    progress: dict[str, NodeProgress] = field(default_factory=dict)
    """That of each node which is taking its time."""
    pause: RunPaused | None = None
    day: DayStarted | None = None
    """For a backfill, the day that it has come to."""
    last: Run | None = None
    """For a backfill, the last of its runs that has ended."""


class WorkspaceState(Observable):
    def __init__(self, root: Path, environment: str | None) -> None:
        self.root = root
        self.store = Store(root)
        self.drafts = Drafts(self.store.folder)
        self.snapshot: Snapshot = take_snapshot(root, environment or self.drafts.bookmark.environment, self.store)
        self.selected = PROJECT
        self.selected_check: int | None = None
        """The position of the check under the cursor, while the Checks tab is in view."""
        self.node_filter = ""
        self.run: ActiveRun | None = None
        self.pinned: Run | None = None
        """A past or debug run whose results are shown in place of the published ones."""
        self.chosen_table: tuple[int, str] | None = None
        self.refusal: str | None = None
        """Why the last run couldn't start."""
        self.console = ConsoleHistory(self.store.folder)
        self.question: Question | None = None
        """The preview or the query that is under way."""
        self.replies: dict[Item, Reply] = {}
        """That of the console, and that of the selected node while its preview is shown."""
        self.row_condition = ""
        """The SQL condition by which the grid is filtered."""
        self.row_text = ""
        """The text by which it is filtered too."""
        self.just_stopped: Item | None = None
        """The node that has just failed on some rows, until the user moves on."""
        self.schemas: dict[str, dict[tuple[str, ...], list[Column]]] = {}
        """The tables of each connection that has been asked. A table has no columns until they have been asked for."""
        self.has_vim_keys = False
        self.undo_steps: list[UndoStep] = []
        self.key_names: Mapping[str, str] = {}
        self._trends: dict[str, Trend] = {}
        self._trends_subject: object = None

    @property
    def results(self) -> Results:
        return Results(self.store.results, self.snapshot.project)

    @property
    def view(self) -> JobView | None:
        """The selected job, or the job of the selected node."""
        return self.snapshot.jobs.get(self.selected.job or "")

    @property
    def node(self) -> Node | None:
        if not self.view:
            return None
        return self.view.job.nodes.get(self.selected.name or "")

    @property
    def node_state(self) -> NodeState:
        if self.view and self.node:
            return self.view.states[self.node.name]
        return NodeState("none")

    @property
    def is_in_console(self) -> bool:
        return self.selected == CONSOLE

    @property
    def reply(self) -> Reply | None:
        return self.replies.get(self.selected)

    @property
    def answer(self) -> Answer | None:
        return self.reply.answer if self.reply else None

    def drop_preview(self) -> None:
        if self.replies.keys() - {CONSOLE}:
            self.replies = {item: reply for item, reply in self.replies.items() if item == CONSOLE}

    @property
    def is_paused(self) -> bool:
        return self.run is not None and self.run.pause is not None

    @property
    def file(self) -> str | None:
        """The file that the Code tab edits."""
        node = self.node
        if node and node.script.file:
            return node.script.file
        if node and node.script.blocks:
            # The code is a built-in template's or a chart's.
            return None
        if self.view:
            return self.view.job.file.name
        if self.selected.kind == "template":
            return template_file(self.selected.name or "")
        if self.selected.kind == "macros":
            return self.selected.name
        if self.selected == PROJECT:
            return PROJECT_FILE
        return None

    def key(self, action: str) -> str:
        """Returns the key of the action with this id, for a sentence that tells the user to press it."""
        return self.key_names[action]

    def key_in_text(self, action: str) -> str:
        """Returns the action's key for someone who is typing in the editor."""
        return self.key_names[f"{action}.in_text"]

    def job_at(self, item: Item) -> Job:
        """Returns an item's job as it is now. Raises BadRequest if it has gone, as it may while a dialog is open."""
        view = self.snapshot.jobs.get(item.job or "")
        if view is None:
            raise BadRequest(f"The job {item.job} is no longer in the project.")
        return view.job

    def node_at(self, item: Item) -> Node:
        """Returns an item's node as it is now. Raises BadRequest if it has gone."""
        node = self.job_at(item).nodes.get(item.name or "")
        if node is None:
            raise BadRequest(f"{item.name} is no longer a node of {item.job}.")
        return node

    def start_at(self, job: str | None) -> None:
        """Selects the last used node, or else the first. A project file that doesn't parse stays selected."""
        mark = self.drafts.bookmark
        jobs = self.snapshot.jobs
        job = next((name for name in (job, mark.job, *jobs) if name in jobs), None)
        if job is None or self.snapshot.problems:
            return
        nodes = jobs[job].job.nodes
        if not nodes or jobs[job].job.problems:
            self.select(Item("job", job))
        elif job == mark.job and mark.node in nodes:
            self.select(Item("node", job, mark.node))
        else:
            self.select(Item("node", job, next(iter(nodes))))

    def select(self, item: Item) -> None:
        if item != self.selected:
            self.selected = item
            self.chosen_table = None
            self.just_stopped = None
            self.drop_preview()
        if self.pinned and self.pinned.job != item.job:
            self.pinned = None
        if item.job:
            self.drafts.bookmark = Bookmark(self.snapshot.environment.name, item.job, item.name)

    def adopt(self, snapshot: Snapshot) -> None:
        """Takes a new snapshot, and moves the selection if what was selected is gone."""
        self.snapshot = snapshot
        item = self.selected
        templates = [TEMPLATES.name, *snapshot.templates] if snapshot.templates else []
        macros = [MACROS.name, *snapshot.macro_files] if snapshot.macro_files else []
        if item.job and not self.view:
            self.selected = PROJECT
            self.start_at(None)
        elif item.kind == "node" and not self.node:
            self.select(item.parent)
        elif (item.parent == TEMPLATES and item.name not in templates) or (
            item.parent == MACROS and item.name not in macros
        ):
            self.select(PROJECT)
        elif item.kind == "connection" and item.name not in snapshot.environment.connections:
            self.select(item.parent)
        else:
            self.select(item)

    def reload(self, environment: str | None = None) -> None:
        self.adopt(take_snapshot(self.root, environment or self.snapshot.environment.name, self.store))

    def apply(
        self, change: Change, then_select: Item | None = None, also_undo: Callable[[], object] | None = None
    ) -> None:
        """Changes the project's files, so that Undo can take the change back. Raises BadRequest or OSError."""
        change.apply()
        self.undo_steps.append(UndoStep(change, self.selected, also_undo))
        self.refusal = None
        self.reload()
        if then_select:
            self.select(then_select)

    def run_reports(self) -> Mapping[str, Mapping[str, NodeReport]]:
        """Returns, by job and node, what a run says beyond the published states: running, blocked or skipped."""
        found = {}
        for name, view in self.snapshot.jobs.items():
            if view.last_run and not view.last_run.debug:
                reports = view.last_run.nodes.items()
                found[name] = {node: each for node, each in reports if each.status not in ("success", "failed")}
        if self.pinned:
            found[self.pinned.job] = self.pinned.nodes
        if self.run and self.run.nodes is not None:
            found[self.run.request.job] = self.run.nodes
        return found

    def executions(self) -> list[tuple[str, Execution]]:
        """Returns the selected node's executions, each with its standing. The one behind the shown result is first."""
        if self.reply:
            return [("preview", self.answer.execution)] if self.answer else []
        pinned = self._pinned_execution()
        if pinned:
            return [pinned]
        node_state = self.node_state
        found: list[tuple[str, Execution]] = []
        if node_state.published:
            found.append((node_state.state, node_state.published))
        if node_state.failure:
            found.append(("rejected", node_state.failure))
        return found

    def latest_execution(self) -> Execution | None:
        executions = self.executions()
        if not executions:
            return None
        _, latest = executions[-1]
        return latest

    def tables(self) -> list[ResultTable]:
        """Returns the selected node's outputs and tables of failing rows."""
        found = []
        for standing, execution in self.executions():
            report = execution.report
            found += [
                ResultTable(
                    execution, name, name, "quarantined" if output.quarantined and standing == "valid" else standing
                )
                for name, output in report.outputs.items()
            ]
            evidence = [(test.evidence, f"Test {test.name}") for test in report.tests]
            evidence += [(check.evidence, check.title) for check in report.checks]
            found += [ResultTable(execution, table, title, "failing") for table, title in evidence if table]
        return found

    def failing_rows(self) -> ResultTable | None:
        """Returns the rows that made the selected node fail, if any did."""
        failure = self.node_state.failure
        if failure is None:
            return None
        gates: list[TestResult | CheckResult] = [*failure.report.tests, *failure.report.checks]
        keys = [(failure.run, gate.evidence) for gate in gates if gate.level == "error"]
        return next((table for table in self.tables() if table.key in keys), None)

    def shown_table(self) -> ResultTable | None:
        tables = self.tables()
        if not tables:
            return None
        chosen = self.chosen_table
        if chosen is None and self.answer:
            chosen = self.answer.execution.run, self.answer.table
        return next((each for each in tables if each.key == chosen), tables[0])

    def checkable_tables(self) -> dict[str, tuple[StoredTable, list[str]]]:
        """Returns the last rows and the columns of each table that the selected node's checks can read."""
        assert self.view and self.node
        tables = last_tables(self.view.readable_states, self.node.checked_sources)
        answer = self.answer
        if answer and not answer.is_partial and answer.table in self.node.checkable:
            columns = answer.execution.report.outputs[answer.table].columns
            tables[answer.table] = answer.stored, [column.name for column in columns]
        return tables

    def trends(self) -> dict[str, Trend]:
        """Returns the selected node's trends, which are read again only after another run."""
        assert self.view and self.node
        key = self.snapshot.environment.name, self.view.job.name, self.node.name
        subject = key, [each and each.run for each in (self.node_state.published, self.node_state.failure)]
        if self._trends_subject != subject:
            self._trends_subject = subject
            self._trends = trends(self.store.history.reports(*key))
        return self._trends

    def _pinned_execution(self) -> tuple[str, Execution] | None:
        if not self.pinned or not self.node:
            return None
        execution = self.store.history.execution(self.pinned.id, self.node.name)
        if execution is None:
            return None
        if self.pinned.debug:
            return "debug", execution
        if execution.report.status == "failed":
            return "rejected", execution
        return "past", execution
