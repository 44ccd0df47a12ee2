"""Suggested checks, comparisons and lineage."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, ClassVar, TypeVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from querylane_tui.core.editing import edits
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.wording import counted
from querylane_tui.screens.dialogs import Dialog, Option, Picker, Viewer
from querylane_tui.widgets.background import Background
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.log_entries import LogLine, heading
from querylane_tui.widgets.looks import status, text

if TYPE_CHECKING:
    from querylane_tui.core.analysis.suggesting import Suggestion
    from querylane_tui.core.analysis.tracing import Hop
    from querylane_tui.core.analysis.trials import Trial
    from querylane_tui.screens.workspace import Workspace

T = TypeVar("T")
_LOOKS = {"title": "bold", "heading": "blue", "added": "green", "removed": "red", "changed": "yellow"}
_DEEPEST_INDENT = 8


class Waiting(Dialog[list[T]]):
    """Closes with the work's one result, or by Esc, which interrupts it."""

    def __init__(self, title: str, work: Callable[[], T], interrupt: Callable[[], None] = lambda: None) -> None:
        super().__init__()
        self._title = title
        self._work = work
        self._interrupt = interrupt
        self._background = Background(self)
        self._lines = Listing()

    def compose(self) -> ComposeResult:
        self._lines.styles.height = 3
        yield from self.framed(self._title, self._lines)

    def on_mount(self) -> None:
        self._say(text(("Working…", "dim")))
        self._background.do(self._work, lambda found: self.dismiss([found]), lambda why: self._say(text(why)))

    def on_unmount(self) -> None:
        self._background.close()
        self._interrupt()

    def _say(self, words: Text) -> None:
        self._lines.show([Entry(words, lead=Text(), selectable=False)])


class Ticks(Dialog[list["Suggestion"]]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("space", "tick"), Binding("a", "all")]

    def __init__(self, title: str, suggestions: Sequence["Suggestion"]) -> None:
        super().__init__()
        self._title = title
        self._suggestions = suggestions
        self._ticked: set[int] = set()
        self._list = Listing()

    def compose(self) -> ComposeResult:
        hints = [("Space", "Tick", None), ("a", "All or none", None), ("Enter", "Add the ticked", None)]
        yield from self.framed(self._title, self._list, hints=hints, large=True)

    def on_mount(self) -> None:
        self._show(0)

    def action_tick(self) -> None:
        self._ticked ^= {self._list.value}
        self._show(self._list.value + 1)

    def action_all(self) -> None:
        if self._ticked:
            self._ticked = set()
        else:
            self._ticked = set(range(len(self._suggestions)))
        self._show(self._list.value)

    def on_listing_chosen(self) -> None:
        if self._ticked:
            self.dismiss([self._suggestions[index] for index in sorted(self._ticked)])
        else:
            self.action_tick()

    def _show(self, cursor: int) -> None:
        entries = [
            Entry(
                text(
                    f"{each.table['output']}: " if "output" in each.table else "",
                    each.check.title,
                    (f"  {each.evidence}", "dim"),
                ),
                index,
                lead=text(status("success", "[x] ") if index in self._ticked else "[ ] "),
            )
            for index, each in enumerate(self._suggestions)
        ]
        self._list.show(entries, cursor)


class Lineage(Dialog["Hop"]):
    def __init__(self, upstream: Sequence["Hop"], downstream: Sequence["Hop"]) -> None:
        super().__init__()
        self._upstream = upstream
        self._downstream = downstream
        self._list = Listing()

    def compose(self) -> ComposeResult:
        title = f"Lineage of {self._upstream[0].label}"
        yield from self.framed(title, self._list, hints=[("Enter", "Go to the SQL", None)], large=True)

    def on_mount(self) -> None:
        def entry(hop: "Hop", arrow: str) -> Entry:
            lead = ""
            if hop.depth:
                lead = "  " * min(hop.depth - 1, _DEEPEST_INDENT) + arrow
            return Entry(
                text(hop.label, (f"  {hop.remark}", "dim" if hop.is_certain else "yellow")),
                hop,
                lead=text((lead, "blue")),
            )

        self._list.show(
            [
                heading("Comes from"),
                *(entry(hop, "← ") for hop in self._upstream),
                heading("Feeds" if self._downstream else "Feeds no column below"),
                *(entry(hop, "→ ") for hop in self._downstream),
            ]
        )

    def on_listing_chosen(self) -> None:
        self.dismiss(self._list.value)


class Insight:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace
        self._desk = workspace.desk

    async def do_suggest(self) -> None:
        from querylane_tui.core.analysis.advice import NOTHING_TO_SUGGEST, suggestions

        desk = self._desk
        workspace = self._workspace
        view = desk.view
        node = desk.node
        assert view and node
        title = f"Checks that hold for {node.name}"
        redact = desk.snapshot.environment.redactor
        found = await self._wait(title, lambda trial: suggestions(trial, node, view.states, redact))
        if found == []:
            workspace.say(NOTHING_TO_SUGGEST)
        elif found and (ticked := await workspace.ask(Ticks(title, found))):
            workspace.authoring.apply(edits.add_checks(desk.root, view.job, node, [each.table for each in ticked]))
            workspace.show_tab("checks")
            workspace.say(f"Added {counted(len(ticked), 'check')}. u undoes it.")

    async def do_compare(self) -> None:
        from querylane_tui.core.analysis.advice import comparison

        node = self._desk.node
        published = self._desk.state.published
        executions = self._desk.executions()
        assert node
        redact = self._desk.snapshot.environment.redactor
        other = executions[-1][1] if executions else None
        title = f"Compare {node.name}"
        lines = await self._wait(title, lambda trial: list(comparison(trial, node, published, other)))
        if lines:
            await self._workspace.ask(
                Viewer(title, Text("\n").join(text((redact(line), _LOOKS[what])) for what, line in lines))
            )

    async def do_lineage(self) -> None:
        desk = self._desk
        workspace = self._workspace
        view = desk.view
        node = desk.node
        environment = desk.snapshot.environment
        assert view and node
        options = self._columns_meant()
        if len(options) == 1:
            chosen = options[0].value
        else:
            chosen = await workspace.ask(Picker("Lineage of", options))
        if chosen is None:
            return

        def trace() -> tuple[list["Hop"], list["Hop"]]:
            from querylane_tui.core.analysis.tracing import ColumnId, Tracer

            tracer = Tracer(view, environment, chosen[0][0])
            place = ColumnId(*chosen)
            return list(tracer.upstream(place)), list(tracer.downstream(place))

        found = await workspace.ask(Waiting("Lineage", trace))
        if found and (hop := await workspace.ask(Lineage(*found[0]))):
            workspace.inspecting.open_line(LogLine("", hop.label, hop.node, line=hop.line))

    def _columns_meant(self) -> list[Option]:
        """Those of the check or the column under the cursor, else all."""
        desk = self._desk
        workspace = self._workspace
        node = desk.node
        scope = workspace.scope
        rows = desk.shown_rows()
        assert node
        every = [(name, column) for name, (_, columns) in desk.checkable_tables().items() for column in columns]
        if not every:
            raise BadRequest("Run the node first, so that its columns are known.")
        number = None
        if scope == "checks":
            number = workspace.lists["checks"].value
        meant = []
        evidence = None
        if scope == "log":
            evidence = getattr(workspace.lists["log"].value, "table", None)
        if evidence and evidence.startswith("check:"):
            number = int(evidence.removeprefix("check:")) - 1
        if number is not None and number in range(len(node.checks)):
            check = node.checks[number]
            meant = [each for each in every if check.output in (None, each[0]) and check.mentions(each[1])]
        elif scope in ("data", "columns") and rows and (data := workspace.inspecting.data).loaded:
            column = data.columns[data.grid.column if scope == "data" else workspace.lists["columns"].value][0]
            meant = [
                each
                for each in every
                if each[1] == column and (each[0] == rows.table or rows.table not in node.checkable)
            ]
        sources = node.checked_sources
        return [
            Option(column, (tuple(sources[name]), column), name if len(sources) > 1 else "")
            for name, column in meant or every
        ]

    async def _wait(self, title: str, work: Callable[["Trial"], T]) -> T | None:
        from querylane_tui.core.analysis.trials import Trial

        trial = Trial(self._desk.results)
        found = await self._workspace.ask(Waiting(title, lambda: work(trial), trial.interrupt))
        if not found:
            return None
        return found[0]
