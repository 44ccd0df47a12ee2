"""The tree of jobs, nodes and templates."""

from collections.abc import Collection, Iterator, Mapping
from typing import ClassVar, Literal, NamedTuple

from rich.text import Text
from textual.binding import Binding, BindingType

from querylane_tui.core.analysis.snapshot import JobView, Snapshot
from querylane_tui.core.project.job import Node
from querylane_tui.core.project.layout import PROJECT_FILE, template_file
from querylane_tui.core.run.staleness import NodeState
from querylane_tui.core.wording import STATUS_SYMBOLS, coming_time, compact
from querylane_tui.store.records import NodeReport
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.theme import Part, status, text

_WIDE_ENOUGH_FOR_INPUTS = 34
SYMBOLS = STATUS_SYMBOLS | {"valid": "✓", "stale": "↻", "none": "○", "error": "!"}


class Item(NamedTuple):
    kind: Literal["job", "node", "template", "connection", "group", "project"]
    job: str | None = None
    name: str | None = None

    @property
    def parent(self) -> "Item":
        return {"node": Item("job", self.job), "template": TEMPLATES, "connection": CONNECTIONS}.get(self.kind, self)


TEMPLATES = Item("group", name="Templates")
CONNECTIONS = Item("group", name="Connections")
PROJECT = Item("project")


def node_marks(view: JobView, node: Node, live: Mapping[str, NodeReport]) -> tuple[Part, Text]:
    """Returns a node's symbol, and what stands to the right of its name. `live` has the latest run's reports."""
    state = view.states[node.name]
    meaning = _meaning(state, live.get(node.name))
    if (view.problems[node.name] or view.job.problems) and meaning != "running":
        return status("error", SYMBOLS["error"]), text(status("error", "invalid"))
    report = _latest_report(state, live.get(node.name))
    return status(meaning, SYMBOLS[meaning]), _remark(state, report, meaning)


def _meaning(state: NodeState, live: NodeReport | None) -> str:
    if live and live.status == "success":
        return "valid"
    if live:
        return live.status
    if state.failure:
        return "failed"
    return state.state


def _latest_report(state: NodeState, live: NodeReport | None) -> NodeReport | None:
    if live and live.started_at:
        return live
    execution = state.failure or state.published
    if execution:
        return execution.report
    return None


def _remark(state: NodeState, report: NodeReport | None, meaning: str) -> Text:
    if state.owed_rows and meaning != "running":
        return text(status("warning", f"owed {compact(state.owed_rows)}"))
    badge = Text()
    if state.waiting_rows:
        badge = text(status("warning", f"⚑ {compact(state.waiting_rows)}"))
    elif report and report.warnings:
        badge = text(status("warning", f"⚠ {compact(report.warnings)}"))
    if meaning == "valid" and report:
        if badge or not report.outputs:
            return badge
        first_output = next(iter(report.outputs.values()))
        return text((compact(first_output.rows), "dim"))
    if meaning in ("none", "pending"):
        return badge
    word = meaning
    if meaning == "failed" and state.published:
        word = "stale"
    if badge:
        return text(badge, " ", status(word))
    return text(status(word))


def _job_remark(view: JobView, snapshot: Snapshot) -> Text | None:
    """Returns a job's next firing, and how its last run ended."""
    remark = None
    if view.unmended_failure:
        _, run_id = view.unmended_failure
        remark = text(status("failed", f"{SYMBOLS['failed']} #{run_id}"))
    elif view.last_run:
        run = view.last_run
        remark = text(status(run.status, f"{SYMBOLS[run.status]} #{run.id}"))
    rule = view.job.schedule
    if rule and rule.enabled:
        # Without a daemon the firing won't happen, so it is struck out.
        style = "dim" if snapshot.daemon else "yellow strike"
        due = coming_time(rule.next_after(snapshot.taken_at))
        remark = text((f"{due} ", style), remark or "")
    return remark


class NodeTree(Listing):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("left,h", "fold(True)"), Binding("right,l", "fold(False)")]

    def __init__(self) -> None:
        super().__init__(id="nodes")
        self.folded: set[Item] = set()
        self.filter = ""
        self.is_ahead = False
        """Whether the cursor has moved and the selection has yet to follow."""
        self._source: tuple[Snapshot, Mapping[str, Mapping[str, NodeReport]], Collection[str]] | None = None

    def draw(
        self, snapshot: Snapshot, live: Mapping[str, Mapping[str, NodeReport]], unsaved: Collection[str], selected: Item
    ) -> None:
        self._source = snapshot, live, unsaved
        if selected.parent != selected:
            self.folded.discard(selected.parent)
        entries = list(self._entries(snapshot, live, unsaved))
        self.show(
            entries, next((index for index, entry in enumerate(entries) if entry.value == selected), self.cursor or 0)
        )

    def move_to(self, index: int) -> None:
        self.is_ahead |= index != self.cursor
        super().move_to(index)

    def action_fold(self, folded: bool) -> None:
        if self._source and self.value:
            parent = self.value.parent
            if parent == self.value:
                if folded:
                    self.folded.add(parent)
                else:
                    self.folded.discard(parent)
                self.draw(*self._source, parent)
            elif folded:
                self.move_to(next(index for index, entry in enumerate(self.entries) if entry.value == parent))

    def on_resize(self) -> None:
        if self._source and self.value:
            self.draw(*self._source, self.value)

    def _entries(
        self, snapshot: Snapshot, live: Mapping[str, Mapping[str, NodeReport]], unsaved: Collection[str]
    ) -> Iterator[Entry]:
        def named(name: str, file: str) -> str:
            if file in unsaved:
                return f"{name}*"
            return name

        def wanted(parent: Item, name: str) -> bool:
            if self.filter:
                return self.filter.lower() in name.lower()
            return parent not in self.folded

        def heading(item: Item, name: str, right: Text | None = None) -> Entry:
            arrow = "▸ " if item in self.folded and not self.filter else "▾ "
            return Entry(text(arrow, (name, "bold")), item, right)

        invalid = text(status("error", "invalid"))
        for name, view in snapshot.jobs.items():
            job = Item("job", name)
            remark = invalid if view.job.problems else _job_remark(view, snapshot)
            yield heading(job, named(name, view.job.file.name), remark)
            for node in view.job.nodes.values():
                if wanted(job, node.name):
                    symbol, right = node_marks(view, node, live.get(name, {}))
                    inputs = ""
                    if node.parents and self.size.width >= _WIDE_ENOUGH_FOR_INPUTS:
                        inputs = f" ← {', '.join(node.parents)}"
                    yield Entry(
                        text(" ", symbol, " ", named(node.name, node.script.file), (inputs, "dim")),
                        Item("node", name, node.name),
                        right,
                    )
        if snapshot.templates:
            yield heading(TEMPLATES, "Templates")
        for name in snapshot.templates:
            if wanted(TEMPLATES, name):
                links = len(snapshot.linked_to(template_file(name)))
                yield Entry(
                    text("   ", named(name, template_file(name))),
                    Item("template", name=name),
                    text((f"×{links}", "dim")),
                )
        yield heading(CONNECTIONS, "Connections")
        for name, connection in snapshot.environment.connections.items():
            if wanted(CONNECTIONS, name):
                if name in snapshot.environment.broken:
                    mark = status("warning", "no secret")
                else:
                    mark = connection.type.name, "dim"
                yield Entry(text("   ", name), Item("connection", name=name), text(mark))
        yield Entry(
            text("≡ ", (named("Project", PROJECT_FILE), "bold")), PROJECT, invalid if snapshot.problems else None
        )
