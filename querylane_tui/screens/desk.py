"""What the workspace is looking at. It holds state and draws nothing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from querylane_tui.core.analysis.snapshot import JobView, Snapshot, last_tables, take_snapshot
from querylane_tui.core.analysis.trends import Trend, trends
from querylane_tui.core.editing.changes import Change
from querylane_tui.core.editing.drafts import Bookmark, Drafts
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.project.job import Node
from querylane_tui.core.project.layout import PROJECT_FILE, template_file
from querylane_tui.core.project.results import Results
from querylane_tui.core.run.staleness import NodeState
from querylane_tui.store.records import Execution, NodeReport, Run
from querylane_tui.store.state import Store
from querylane_tui.widgets.node_tree import PROJECT, TEMPLATES, Item


@dataclass(frozen=True)
class Rows:
    """A table that the Data tab can show."""

    execution: Execution
    table: str
    title: str
    standing: str
    """valid, stale, rejected, debug, past or failing"""

    @property
    def key(self) -> tuple[int, str]:
        return self.execution.run, self.table


class Done(NamedTuple):
    """A change that can be undone, and what was selected before it."""

    change: Change
    selected: Item
    also_undo: Callable[[], object] | None = None


class Desk:
    def __init__(self, root: Path, environment: str | None) -> None:
        self.root = root
        self.store = Store(root)
        self.drafts = Drafts(self.store.folder)
        self.snapshot: Snapshot = take_snapshot(root, environment or self.drafts.bookmark.environment, self.store)
        self.selected = PROJECT
        self.live: dict[str, dict[str, NodeReport]] = {}
        """The nodes of the run that this app has under way, by job."""
        self.pinned: Run | None = None
        """A past or debug run whose results are shown in place of the published ones."""
        self.chosen_rows: tuple[int, str] | None = None
        self.refusal: str | None = None
        """Why the last run couldn't start."""
        self.done: list[Done] = []
        """What can be undone, each with what was selected before it."""
        self._trends: tuple[object, dict[str, Trend]] = (None, {})

    @property
    def results(self) -> Results:
        return Results(self.store.results, self.snapshot.project)

    @property
    def view(self) -> JobView | None:
        return self.snapshot.jobs.get(self.selected.job or "")

    @property
    def node(self) -> Node | None:
        if not self.view:
            return None
        return self.view.job.nodes.get(self.selected.name or "")

    @property
    def state(self) -> NodeState:
        if self.view and self.node:
            return self.view.states[self.node.name]
        return NodeState("none")

    @property
    def file(self) -> str | None:
        """The file that the Code tab edits."""
        if self.node:
            # With no code at all, its table is at fault, so that is what there is to edit.
            return self.node.script.file or (None if self.node.script.blocks else self.node.job_file.name)
        if self.view:
            return self.view.job.file.name
        return {"template": template_file(self.selected.name or ""), "project": PROJECT_FILE}.get(self.selected.kind)

    def start_at(self, job: str | None) -> None:
        """The last used node, else the first; but a project file that doesn't parse comes before all."""
        mark = self.drafts.bookmark
        jobs = self.snapshot.jobs
        job = next((name for name in (job, mark.job, *jobs) if name in jobs), None)
        if job and not self.snapshot.problems:
            nodes = jobs[job].job.nodes
            if job == mark.job and mark.node in nodes:
                node = mark.node
            else:
                node = next(iter(nodes), None)
            self.select(Item("node", job, node) if node and not jobs[job].job.problems else Item("job", job))

    def select(self, item: Item) -> None:
        if item != self.selected:
            self.selected = item
            self.chosen_rows = None
        if self.pinned and self.pinned.job != item.job:
            self.pinned = None
        if item.job:
            self.drafts.bookmark = Bookmark(self.snapshot.environment.name, item.job, item.name)

    def adopt(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        item = self.selected
        if item.job and not self.view:
            self.selected = PROJECT
            self.start_at(None)
        elif item.kind == "node" and not self.node:
            self.select(item.parent)
        elif item.parent == TEMPLATES and (
            not snapshot.templates or item.name not in (TEMPLATES.name, *snapshot.templates)
        ):
            self.select(PROJECT)
        elif item.kind == "connection" and item.name not in snapshot.environment.connections:
            self.select(item.parent)
        else:
            self.select(item)

    def reload(self, environment: str | None = None) -> None:
        self.adopt(take_snapshot(self.root, environment or self.snapshot.environment.name, self.store))

    def progress(self) -> Mapping[str, Mapping[str, NodeReport]]:
        """By job and node, what a run says beyond the published states: running, blocked, skipped."""
        found = {
            name: {
                node: report
                for node, report in view.last_run.nodes.items()
                if report.status not in ("success", "failed")
            }
            for name, view in self.snapshot.jobs.items()
            if view.last_run and not view.last_run.debug
        }
        return found | ({self.pinned.job: self.pinned.nodes} if self.pinned else {}) | self.live

    def executions(self) -> list[tuple[str, Execution]]:
        """The selected node's, each with its standing; the one behind the shown result is first."""
        if self.pinned and self.node and (found := self.store.history.execution(self.pinned.id, self.node.name)):
            return [
                ("debug" if self.pinned.debug else "rejected" if found.report.status == "failed" else "past", found)
            ]
        state = self.state
        return [
            (standing, each) for standing, each in ((state.state, state.published), ("rejected", state.failure)) if each
        ]

    def rows(self) -> list[Rows]:
        found = []
        for standing, execution in self.executions():
            report = execution.report
            found += [Rows(execution, name, name, standing) for name in report.outputs]
            found += [
                Rows(execution, each.evidence, f"Test {each.name}", "failing") for each in report.tests if each.evidence
            ]
            found += [Rows(execution, each.evidence, each.title, "failing") for each in report.checks if each.evidence]
        return found

    def shown_rows(self) -> Rows | None:
        rows = self.rows()
        return next((each for each in rows if each.key == self.chosen_rows), rows[0] if rows else None)

    def checkable_tables(self) -> dict[str, tuple[StoredTable, list[str]]]:
        assert self.view and self.node
        return last_tables(self.view.states, self.node.checked_sources)

    def referable_tables(self) -> dict[str, StoredTable]:
        """Of the nodes that a check of the selected one could refer to."""
        assert self.view and self.node
        barred = self.view.job.descendants([self.node.name]) | {self.node.name}
        others = (node for name, node in self.view.job.nodes.items() if name not in barred)
        sources = {name: source for node in others for name, source in node.readable.items()}
        return {name: table for name, (table, _) in last_tables(self.view.states, sources).items()}

    def trends(self) -> dict[str, Trend]:
        """The selected node's."""
        assert self.view and self.node
        key = self.snapshot.environment.name, self.view.job.name, self.node.name
        subject = key, [each and each.run for each in (self.state.published, self.state.failure)]
        if self._trends[0] != subject:
            self._trends = subject, trends(self.store.history.reports(*key))
        return self._trends[1]
