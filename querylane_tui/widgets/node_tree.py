"""The tree of jobs, nodes and templates."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.message import Message

from querylane_tui.core.analysis.snapshot import JobView, Snapshot
from querylane_tui.core.project.job import Node
from querylane_tui.core.project.layout import PROJECT_FILE, template_file
from querylane_tui.core.run.staleness import NodeState
from querylane_tui.core.wording import STATUS_SYMBOLS, coming_time, compact
from querylane_tui.store.records import Column, NodeReport
from querylane_tui.widgets.grid import short_type
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.theme import Part, status, text

_WIDE_ENOUGH_FOR_INPUTS = 34
SYMBOLS = STATUS_SYMBOLS | {"valid": "✓", "stale": "↻", "none": "○", "error": "!"}


class Item(NamedTuple):
    kind: Literal["job", "node", "template", "connection", "group", "project", "console"]
    job: str | None = None
    name: str | None = None

    @property
    def parent(self) -> "Item":
        return {"node": Item("job", self.job), "template": TEMPLATES, "connection": CONNECTIONS}.get(self.kind, self)


TEMPLATES = Item("group", name="Templates")
CONNECTIONS = Item("group", name="Connections")
PROJECT = Item("project")
CONSOLE = Item("console")


class Detail(NamedTuple):
    """A line below an opened node or connection: an output or a table, or one of its columns."""

    owner: Item
    table: tuple[str, ...]
    column: str | None = None


def item_of(value: Item | Detail) -> Item:
    return value.owner if isinstance(value, Detail) else value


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
    if meaning == "failed" and report and report.stopped:
        word = "stopped"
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
    if rule and rule.has_coming_times:
        # Without a daemon the firing won't happen, so it is struck out.
        style = "dim" if snapshot.daemon else "yellow strike"
        due = coming_time(rule.next_after(snapshot.taken_at))
        remark = text((f"{due} ", style), remark or "")
    return remark


class NodeTree(Listing):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("left,h", "fold(True)"), Binding("right,l", "fold(False)")]

    @dataclass
    class Opened(Message):
        value: Item | Detail

    def __init__(self) -> None:
        super().__init__(id="nodes")
        self.opened: set[Item | Detail] = set()
        """The nodes, connections and tables whose insides are shown."""
        self.schemas: Mapping[str, Mapping[tuple[str, ...], Sequence[Column]]] = {}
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
        places = {entry.value: index for index, entry in enumerate(entries)}
        stays = self.value in places and item_of(self.value) == selected
        self.show(entries, places.get(self.value if stays else selected, self.cursor or 0))

    def move_to(self, index: int) -> None:
        self.is_ahead |= index != self.cursor
        super().move_to(index)

    def action_fold(self, folded: bool) -> None:
        """Folds or opens what is under the cursor. Where there is nothing to fold, it goes to the line above it."""
        value = self.value
        if not (self._source and value):
            return
        above = _above(value)
        if above == value:
            (self.folded.add if folded else self.folded.discard)(value)
        elif not folded:
            if isinstance(value, Item) or (value.column is None and value.owner.kind == "connection"):
                self.opened.add(value)
                self.post_message(self.Opened(value))
        elif value in self.opened:
            self.opened.remove(value)
        else:
            places = {entry.value: index for index, entry in enumerate(self.entries)}
            self.move_to(places.get(above, places[item_of(above)]))
            return
        self.draw(*self._source, item_of(value))

    def on_resize(self) -> None:
        if self._source and self.value:
            self.draw(*self._source, item_of(self.value))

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
                    # Where there isn't room for both, the name matters more than a word that repeats the symbol.
                    if right.plain.isalpha() and 0 < self.size.width < min(len(node.name), 12) + right.cell_len + 4:
                        right = Text()
                    inputs = ""
                    parents = [*node.parents, *node.foreign_parents]
                    if parents and self.size.width >= _WIDE_ENOUGH_FOR_INPUTS:
                        inputs = f" ← {', '.join(parents)}"
                    yield Entry(
                        text(" ", symbol, " ", named(node.name, node.script.file), (inputs, "dim")),
                        Item("node", name, node.name),
                        right,
                    )
                    yield from self._outputs(Item("node", name, node.name), view.states[node.name])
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
                yield from self._tables(Item("connection", name=name), self.schemas.get(name))
        yield Entry(text("› ", ("Console", "bold")), CONSOLE)
        yield Entry(
            text("≡ ", (named("Project", PROJECT_FILE), "bold")), PROJECT, invalid if snapshot.problems else None
        )

    def _outputs(self, item: Item, state: NodeState) -> Iterator[Entry]:
        if item not in self.opened:
            return
        execution = state.published or state.failure
        outputs = execution.report.outputs if execution else {}
        if not outputs:
            yield _nothing("no columns yet")
        for name, output in outputs.items():
            if len(outputs) > 1:
                yield Entry(text("    ", name), Detail(item, (name,)), text((compact(output.rows), "dim")))
            yield from _columns(Detail(item, (name,)), output.columns)

    def _tables(self, item: Item, tables: Mapping[tuple[str, ...], Sequence[Column]] | None) -> Iterator[Entry]:
        if item not in self.opened:
            return
        if not tables:
            yield _nothing("…" if tables is None else "no tables")
        has_one_schema = len({path[0] for path in tables or ()}) == 1
        for path, columns in (tables or {}).items():
            table = Detail(item, path)
            arrow = "▾" if table in self.opened else "▸"
            yield Entry(text(f"   {arrow} ", path[-1] if has_one_schema else ".".join(path)), table)
            if table in self.opened:
                yield from _columns(table, columns)


def _above(value: Item | Detail) -> Item | Detail:
    if isinstance(value, Item):
        return value.parent
    if value.column is None:
        return value.owner
    return value._replace(column=None)


def _columns(table: Detail, columns: Sequence[Column]) -> Iterator[Entry]:
    for column in columns:
        line = text("     ", column.name, " ", (short_type(column.type), "cyan"))
        yield Entry(line, table._replace(column=column.name))


def _nothing(words: str) -> Entry:
    return Entry(text(("     " + words, "dim")), selectable=False)
