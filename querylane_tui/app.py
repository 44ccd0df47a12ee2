"""The app's wiring: the terminal on one side, the workspace on the other."""

import asyncio
import os
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import App
from textual.binding import Binding, BindingType

from querylane_tui.core.editing.scaffold import DEMO_FOLDER, create_project, write_demo
from querylane_tui.core.preferences import FILE, Preferences, load_preferences
from querylane_tui.core.problems import BadRequest, InvalidProject, unknown
from querylane_tui.core.project.layout import find_root
from querylane_tui.core.wording import counted, inert
from querylane_tui.screens.desk import Desk
from querylane_tui.screens.dialogs import Option, Picker
from querylane_tui.screens.workspace import Workspace
from querylane_tui.widgets.actions import ACTIONS
from querylane_tui.widgets.background import EXPECTED
from querylane_tui.widgets.key_queue import KeyQueue
from querylane_tui.widgets.looks import DARK_PALETTE, LIGHT_PALETTE, THEMES


class QuerylaneApp(App[str], inherit_bindings=False):
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+q", "quit")]

    def __init__(
        self, place: Path, *, job: str | None = None, run: int | None = None, environment: str | None = None
    ) -> None:
        """`place` is in or below a project, or is a folder or a data file to make one for."""
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)  # else Textual paints in greys
        self.workspace: Workspace | None = None
        self.keys = KeyQueue(self, self._deliver)
        self.animation_level = "none"
        self._place = place.resolve()
        self._job = job
        self._run = run
        self._environment = environment
        self._preferences, self._grievance = _preferences()
        self.ansi_theme_dark = DARK_PALETTE
        self.ansi_theme_light = LIGHT_PALETTE
        for theme in THEMES:
            self.register_theme(theme)
        few_colours = self.no_color or self.console.color_system == "standard"
        if self.no_color:
            self.theme = "terminal"
        else:
            self.theme = self._preferences.theme or ("terminal" if few_colours else "dark")
        root = find_root(self._place)
        self._desk = self._open_desk(root) if root else None

    async def on_mount(self) -> None:
        self.run_worker(self.keys.serve(), group="keys")
        if not self.is_headless:
            for number in (signal.SIGHUP, signal.SIGTERM):
                asyncio.get_running_loop().add_signal_handler(
                    number, self._hang_up if number == signal.SIGHUP else self.exit
                )
        if self._desk:
            self._show(self._desk)
        else:
            self.run_worker(self._welcome())

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self.keys.put(event)
        else:
            await super().on_event(event)

    def copy_to_clipboard(self, text: str) -> None:
        super().copy_to_clipboard(text)
        if os.environ.get("TMUX"):  # tmux drops the escape sequence unless told otherwise, but sends its own
            with suppress(OSError, subprocess.TimeoutExpired):
                subprocess.run(
                    ["tmux", "load-buffer", "-w", "-"], input=text.encode(), capture_output=True, timeout=2, check=False
                )

    async def _deliver(self, event: events.Event) -> None:
        if self.workspace:
            self.workspace.say(None)
        await super().on_event(event)

    def _open_desk(self, root: Path) -> Desk:
        """Raises BadRequest or StoreError."""
        desk = Desk(root, self._environment)
        if self._run and not (run := desk.store.history.run(self._run)):
            raise BadRequest(f"There is no run {self._run}.")
        if not desk.snapshot.problems:
            desk.snapshot.project.environment(self._environment)
        if self._job:
            desk.snapshot.project.require_job(self._job)
        if self._run and run:
            desk.reload(run.environment)
            self._job = run.job
        desk.start_at(self._job)
        return desk

    def _show(self, desk: Desk) -> None:
        self.keys.ready.clear()
        self.workspace = workspace = Workspace(desk, self._preferences.keys, self._begin)
        self.push_screen(workspace)

    def _begin(self) -> None:
        workspace = self.workspace
        assert workspace
        if self._grievance:
            workspace.complain(self._grievance)
        elif unsaved := workspace.desk.drafts.by_file:
            workspace.say(f"Your unsaved text is back, marked *: {', '.join(unsaved)}")
        if self._run:
            workspace.attempt(lambda: workspace.commanding.do_history(self._run))
        elif self._place.is_file() and self._place.suffix not in (".sql", ".toml"):
            path = os.path.relpath(self._place, workspace.desk.root)
            workspace.attempt(lambda: workspace.authoring.add_linked("read_file", None, {"path": path}))
        self.keys.ready.set()

    async def _welcome(self) -> None:
        if self._place.is_dir():
            folder = self._place
        else:
            folder = self._place.parent
        new = Option("New project here", "new", f"that reads {self._place.name}" if self._place.is_file() else "")
        options = [new, Option("Open the demo", "demo", f"a small shop, in {DEMO_FOLDER}/")]
        self.keys.ready.set()
        choice = await self.push_screen_wait(
            Picker("querylane-tui", options, question=f"There is no project in {folder} yet.")
        )
        try:
            if choice == "demo":
                self._place = folder = folder / DEMO_FOLDER
            if choice:
                write_demo(folder) if choice == "demo" else create_project(folder)
                self._show(self._open_desk(folder))
            else:
                self.exit()
        except EXPECTED as error:
            self.exit(str(error), return_code=1)

    def _hang_up(self) -> None:
        """The terminal is gone, so there is nothing to restore, and any write to it could block."""
        if self.workspace:
            self.workspace.leave()
        os._exit(128 + signal.SIGHUP)

    def _handle_exception(self, error: Exception) -> None:
        """Textual's own report prints local variables, which may hold secrets."""
        cause = getattr(error, "error", error)
        report = "".join(traceback.format_exception(cause if isinstance(cause, BaseException) else error))
        if self.workspace:
            report = self.workspace.desk.snapshot.environment.redactor(report)
            self.workspace.leave()
        self._return_code = 1
        self._exception = self._exception or error
        self._exception_event.set()
        self.panic(Text(inert(report, lines=True) + "This is a fault in querylane-tui. Your unsaved text is kept."))


def _preferences() -> tuple[Preferences, str | None]:
    """A mistake in them is reported, and doesn't keep the app from opening."""
    try:
        preferences = load_preferences()
    except InvalidProject as invalid:
        return Preferences(), str(invalid)
    strange = [id for id in preferences.keys if id not in ACTIONS]
    return preferences, f"{FILE}: {unknown('action', strange[0], ACTIONS)}" if strange else None


def launch(place: Path, *, job: str | None = None, run: int | None = None, environment: str | None = None) -> None:
    app = QuerylaneApp(place, job=job, run=run, environment=environment)
    farewell = [app.run()]
    workspace = app.workspace
    if workspace:
        request = workspace.running.request
        if request:
            farewell.append(
                f"The run of {request.job} goes on. See how it ends with: querylane-tui history {request.job}"
            )
        unsaved = workspace.desk.drafts.by_file
        if unsaved:
            farewell.append(f"Unsaved text in {counted(len(unsaved), 'file')} is kept for next time.")
    for line in filter(None, farewell):
        print(inert(line), file=sys.stderr)
    sys.stdout.flush()
    os._exit(app.return_code or 0)  # a thread may still be inside a query
