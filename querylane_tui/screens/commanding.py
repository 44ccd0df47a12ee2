"""Finding one's way: help, the palette, jumping, history, themes and keys."""

from typing import TYPE_CHECKING

from rich.text import Text
from textual import events
from textual.app import ComposeResult

from querylane_tui.core.preferences import save_preference
from querylane_tui.core.problems import BadRequest
from querylane_tui.screens.dialogs import Dialog, Option, Picker, Viewer
from querylane_tui.screens.history import HistoryScreen
from querylane_tui.widgets.actions import ACTIONS, SCOPES, Action, key_name, keys_of
from querylane_tui.widgets.bars import Line
from querylane_tui.widgets.looks import THEMES, text
from querylane_tui.widgets.node_tree import Item

if TYPE_CHECKING:
    from querylane_tui.screens.workspace import Workspace

_LEGEND = """\
Symbols
  ✓ valid   ↻ stale   ○ never run   ✗ failed   ⊘ blocked   – skipped
  ▶ running   ! invalid   ⚠ warnings   * unsaved

Directives, each alone on a line
  -- @input name               another node's rows, used as {{ name }}
  -- @param name: text = "x"   a value, used as {{ name }}
  -- @output name              names the query below it
  -- @message                  a query of level and message follows
  -- @test name: warning       a query of failing rows follows
"""


class KeyCatcher(Dialog[str]):
    def __init__(self, action: Action) -> None:
        super().__init__()
        self._action = action

    def compose(self) -> ComposeResult:
        yield from self.framed("Change a key", Line(text(f"Press the new key for: {self._action.label}")))

    def on_key(self, event: events.Key) -> None:
        event.stop()
        self.dismiss(None if event.key == "escape" else event.key)


class Commanding:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace
        self._desk = workspace.desk

    def do_help(self) -> None:
        here = self._workspace.scope
        lines = [text(("Arrows or j k move, Enter opens, Tab goes to the next pane, Esc goes back.", "dim")), Text()]
        for scope in sorted(SCOPES, key=lambda scope: scope != here):
            lines.append(text((SCOPES[scope], "bold")))
            lines += [
                text("  ", (self._keys(each).ljust(18), "blue"), each.label)
                for each in ACTIONS.values()
                if each.scope == scope
            ]
            lines.append(Text())
        self._workspace.app.push_screen(Viewer("Keys", Text("\n").join([*lines, text(_LEGEND, lines=True)])))

    async def do_palette(self) -> None:
        workspace = self._workspace
        options = [
            Option(each.label, each, self._keys(each), workspace.why_not(each))
            for each in ACTIONS.values()
            if each.id != "palette"
        ]
        options.sort(key=lambda option: (bool(option.disabled), option.value.scope != workspace.scope))
        action = await workspace.ask(Picker("Commands", options))
        if action:
            workspace.action_do(action.id)

    async def do_jump(self) -> None:
        workspace = self._workspace
        tabs = [
            Option(tab.capitalize(), tab, "tab") for pane in (workspace.upper, workspace.lower) for tab in pane.tabs
        ]
        nodes = [
            Option(node, Item("node", job, node), job)
            for job, view in self._desk.snapshot.jobs.items()
            for node in view.job.nodes
        ]
        match await workspace.ask(Picker("Jump to", [Option("Nodes", "nodes", "pane"), *tabs, *nodes])):
            case Item() as item:
                workspace.select(item)
            case str(tab):
                workspace.show_tab(tab)

    async def do_history(self, start: int | None = None) -> None:
        workspace = self._workspace
        desk = self._desk
        choice = await workspace.ask(HistoryScreen(desk.store.history, desk.selected.job, workspace.keymap, start))
        if not choice:
            return
        run, line = choice
        if run.job not in desk.snapshot.jobs or run.environment not in desk.snapshot.project.overrides:
            raise BadRequest(f"{run.job} in {run.environment} is no longer in the project.")
        if run.environment != desk.snapshot.environment.name and (line or not workspace.running.request):
            workspace.reload(run.environment)
        if line:
            workspace.inspecting.open_line(line, run.job)
            return
        if run.job != desk.selected.job:
            workspace.select(Item("job", run.job))
        reason = workspace.why_not(ACTIONS["run_job"])
        if reason:
            raise BadRequest(reason)
        nodes = [name for name in run.nodes if name in desk.snapshot.jobs[run.job].job.nodes]
        unfinished = [name for name in nodes if run.nodes[name].status != "success"]
        await workspace.running.start(select=tuple(unfinished or nodes), debug=run.debug)

    async def open_run(self, number: int) -> None:
        """The job of a run, with that run in view."""
        run = self._desk.store.history.run(number)
        if run and run.job in self._desk.snapshot.jobs:
            self._workspace.reload(run.environment)
            self._workspace.select(self._desk.selected if run.job == self._desk.selected.job else Item("job", run.job))
        await self.do_history(number)

    async def do_rerun(self) -> None:
        await self.do_history()

    do_all_jobs = do_rerun

    async def do_theme(self) -> None:
        app = self._workspace.app
        names = [theme.name for theme in THEMES]
        options = [Option(name, name, "the terminal's own colours" * (name == "terminal")) for name in names]
        name = await self._workspace.ask(Picker("Theme", options, start=(names.index(app.theme) + 1) % len(names)))
        if name:
            app.theme = name
            save_preference(("theme",), name)

    async def do_rebind(self) -> None:
        workspace = self._workspace
        action = await workspace.ask(
            Picker("Change the key of", [Option(each.label, each, self._keys(each)) for each in ACTIONS.values()])
        )
        if action and (key := await workspace.ask(KeyCatcher(action))):
            save_preference(("keys", action.id), [key])
            workspace.bind_keys({**workspace.keymap, action.id: [key]})
            workspace.say(f"{action.label}: {key_name(key)}")

    def _keys(self, action: Action) -> str:
        return " ".join(map(key_name, keys_of(action, self._workspace.keymap)))
