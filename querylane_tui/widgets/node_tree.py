"""The tree of jobs, nodes and templates."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.message import Message

from querylane_tui.core.analysis.snapshot import JobView, Snapshot
from querylane_tui.core.project.job import Node
from querylane_tui.core.project.layout import PROJECT_FILE, template_file
from querylane_tui.core.run.planning.staleness import NodeState
from querylane_tui.core.wording import STATUS_SYMBOLS, coming_time, compact, duration
from querylane_tui.store.records import Column, NodeReport
from querylane_tui.widgets.grid import short_type
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.theme import Part, status, text

_WIDE_ENOUGH_FOR_INPUTS = 34
SYMBOLS = STATUS_SYMBOLS | {"valid": "✓", "stale": "↻", "none": "○", "error": "!"}


class Item(NamedTuple):
    kind: Literal["job", "node", "template", "macros", "connection", "group", "project", "console"]
    job: str | None = None
    name: str | None = None

    @property
    def parent(self) -> "Item":
        parents = {"node": Item("job", self.job), "template": TEMPLATES, "macros": MACROS, "connection": CONNECTIONS}
        return parents.get(self.kind, self)


TEMPLATES = Item("group", name="Templates")
MACROS = Item("group", name="Macros")
CONNECTIONS = Item("group", name="Connections")
PROJECT = Item("project")
CONSOLE = Item("console")


class Detail(NamedTuple):
    """A line below an opened node or connection: an output or a table, or one of its columns."""

    owner: Item
    table: tuple[str, ...]
    column: str | None = None


class Folder(NamedTuple):
    """A subfolder of a job."""

    owner: Item
    path: str


Line = Item | Detail | Folder


def item_of(value: Line) -> Item:
    return value if isinstance(value, Item) else value.owner


def node_marks(view: JobView, node: Node, live: Mapping[str, NodeReport]) -> tuple[Part, Text]:
    """Returns a node's symbol, and what stands to the right of its name. `live` has the latest run's reports."""
    state = view.states[node.name]
    meaning = _meaning(state, live.get(node.name))
    if (view.problems[node.name] or view.job.problems) and meaning != "running":
        return status("error", SYMBOLS["error"]), text(status("error", "invalid"))
    if meaning == "running" and live[node.name].seconds:
        return status(meaning, SYMBOLS[meaning]), text(status(meaning, duration(live[node.name].seconds)))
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


def _states_of(view: JobView, node: Node, live: Mapping[str, NodeReport]) -> set[str]:
    """Returns the words by which the filter finds a node."""
    state = view.states[node.name]
    report = _latest_report(state, live.get(node.name))
    others = {
        "invalid": view.problems[node.name],
        "stopped": report and report.stopped,
        "warnings": report and report.warnings,
        "pending": state.pending_rows,
        "quarantined": state.waiting_rows,
    }
    return {_meaning(state, live.get(node.name)), *(word for word, holds in others.items() if holds)}


def _latest_report(state: NodeState, live: NodeReport | None) -> NodeReport | None:
    if live and live.started_at:
        return live
    execution = state.failure or state.published
    if execution:
        return execution.report
    return None


def _remark(state: NodeState, report: NodeReport | None, meaning: str) -> Text:
    if state.pending_rows and meaning != "running":
        return text(status("warning", f"pending {compact(state.pending_rows)}"))
    badge = Text()
    if state.waiting_rows:
        badge = text(status("warning", f"⚑ {compact(state.waiting_rows)}"))
    elif report and report.warnings:
        badge = text(status("warning", f"⚠ {compact(report.warnings)}"))
    if meaning == "valid" and report:
        if report.synced is not None and not badge:
            counts = {"+": report.synced.added, "~": report.synced.changed, "-": report.synced.removed}
            return text((" ".join(sign + compact(rows) for sign, rows in counts.items() if rows) or "=", "dim"))
        if not report.outputs:
            return badge
        rows = compact(next(iter(report.outputs.values())).rows)
        if badge:
            return text((rows, "dim"), " ", badge)
        return text((("↺ " if report.reused else "") + rows, "dim"))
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
        self.opened: set[Line] = set()
        """The folders, nodes, connections and tables whose insides are shown."""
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
        folder = _folder_of(selected, snapshot)
        if folder:
            self.opened.add(folder)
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
        above = _above(value, self._source[0])
        if isinstance(value, Item) and above == value:
            (self.folded.add if folded else self.folded.discard)(value)
        elif not folded:
            if isinstance(value, Folder):
                self.opened.add(value)
            elif isinstance(value, Item) or (value.column is None and value.owner.kind == "connection"):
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
            reports = live.get(name, {})
            shown = (
                node
                for node in view.job.nodes.values()
                if wanted(job, node.name) or (self.filter and self.filter.lower() in _states_of(view, node, reports))
            )
            for path, nodes in _by_folder(shown):
                is_open = not path or bool(self.filter) or Folder(job, path) in self.opened
                if path:
                    right = None if is_open else _folder_remark(view, nodes, reports)
                    yield Entry(text(" ▾ " if is_open else " ▸ ", f"{path}/"), Folder(job, path), right)
                for node in nodes if is_open else ():
                    yield from self._node(view, node, named(node.name, node.script.file), reports)
        if snapshot.macro_files:
            yield heading(MACROS, "Macros")
        for file in snapshot.macro_files:
            name = file.partition("/")[2].rpartition(".")[0]
            if wanted(MACROS, name):
                is_broken = any(problem.file == file for problem in snapshot.project.macros.problems)
                yield Entry(text("   ", named(name, file)), Item("macros", name=file), invalid if is_broken else None)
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

    def _node(self, view: JobView, node: Node, label: str, live: Mapping[str, NodeReport]) -> Iterator[Entry]:
        symbol, right = node_marks(view, node, live)
        indent = "  " if node.folder else " "
        # Where there isn't room for both, the name matters more than a word that repeats the symbol.
        if right.plain.isalpha() and 0 < self.size.width < min(len(node.name), 12) + right.cell_len + len(indent) + 3:
            right = Text()
        inputs = ""
        parents = [*node.parents, *node.foreign_parents]
        if parents and self.size.width >= _WIDE_ENOUGH_FOR_INPUTS:
            inputs = f" ← {', '.join(parents)}"
        item = Item("node", view.job.name, node.name)
        yield Entry(text(indent, symbol, " ", label, (inputs, "dim")), item, right)
        yield from self._outputs(item, view.states[node.name])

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


def _by_folder(nodes: Iterable[Node]) -> Iterator[tuple[str, list[Node]]]:
    """Keeps the run order, except that the nodes of a subfolder stand together, where the first of them would."""
    groups: dict[tuple[str, str], list[Node]] = {}
    for node in nodes:
        groups.setdefault((node.folder, "" if node.folder else node.name), []).append(node)
    return ((folder, group) for (folder, _), group in groups.items())


def _folder_of(item: Item, snapshot: Snapshot) -> Folder | None:
    view = snapshot.jobs.get(item.job or "")
    node = view and view.job.nodes.get(item.name or "")
    if node and node.folder:
        return Folder(item.parent, node.folder)
    return None


def _folder_remark(view: JobView, nodes: Sequence[Node], live: Mapping[str, NodeReport]) -> Text:
    """Returns the symbol that most needs attention among a folded folder's nodes, and how many have it."""
    symbols = Counter(text(node_marks(view, node, live)[0]).plain for node in nodes)
    for meaning in ("error", "failed", "running", "blocked", "stale", "none", "valid"):
        if symbols[SYMBOLS[meaning]]:
            return text(status(meaning, f"{SYMBOLS[meaning]} {symbols[SYMBOLS[meaning]]:,}"))
    return Text()


def _above(value: Line, snapshot: Snapshot) -> Line:
    if isinstance(value, Item):
        return _folder_of(value, snapshot) or value.parent
    if isinstance(value, Folder) or value.column is None:
        return value.owner
    return value._replace(column=None)


def _columns(table: Detail, columns: Sequence[Column]) -> Iterator[Entry]:
    for column in columns:
        line = text("     ", column.name, " ", (short_type(column.type), "cyan"))
        yield Entry(line, table._replace(column=column.name))


def _nothing(words: str) -> Entry:
    return Entry(text(("     " + words, "dim")), selectable=False)
