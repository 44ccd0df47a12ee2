"""The app's wiring: the terminal on one side, the workspace on the other."""

import asyncio
import os
import signal
import subprocess
import sys
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.binding import Binding, BindingType

from querylane_tui.core.editing.nearby_files import nearby_files
from querylane_tui.core.editing.scaffold import DEMO_FOLDER, create_project, write_demo
from querylane_tui.core.preferences import FILE, Preferences, load_preferences
from querylane_tui.core.problems import BadRequest, InvalidProject, unknown
from querylane_tui.core.project.layout import find_root
from querylane_tui.core.wording import counted, inert
from querylane_tui.screens.opening import LARGE_FROM_FILES, OpeningScreen, node_files
from querylane_tui.screens.shared.dialogs import Option, Picker
from querylane_tui.screens.shared.requests import AddLinkedNode, OpenRun
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.workspace import Workspace, all_actions
from querylane_tui.widgets.background import EXPECTED
from querylane_tui.widgets.key_queue import KeyQueue
from querylane_tui.widgets.textual_internals import AppWithOwnCrashReport
from querylane_tui.widgets.theme import DARK_PALETTE, LIGHT_PALETTE, THEMES

_FILES_OFFERED = 5


class QuerylaneApp(AppWithOwnCrashReport[str], inherit_bindings=False):
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+q", "quit")]

    def __init__(
        self, path: Path, *, job: str | None = None, run: int | None = None, environment: str | None = None
    ) -> None:
        """`path` is in or below a project, or is a folder or a data file to make one for."""
        # Without its ANSI mode, Textual would answer NO_COLOR by painting in greys.
        super().__init__(ansi_color="NO_COLOR" in os.environ or None)
        self.workspace: Workspace | None = None
        self.keys = KeyQueue(self, self._deliver)
        self.animation_level = "none"
        self._path = path.resolve()
        self._job = job
        self._run = run
        self._environment = environment
        self._preferences, self._preferences_problem = _preferences()
        self.ansi_theme_dark = DARK_PALETTE
        self.ansi_theme_light = LIGHT_PALETTE
        for theme in THEMES:
            self.register_theme(theme)
        self.theme = self._first_theme()
        root = find_root(self._path)
        self._root = root
        self._files = node_files(root) if root else {}
        is_large = sum(map(len, self._files.values())) >= LARGE_FROM_FILES
        self._state = self._open_project(root) if root and not is_large else None
        self.refusal: Exception | None = None
        """Why a large project couldn't be opened, once the app had started."""

    async def on_mount(self) -> None:
        self.run_worker(self.keys.serve(), group="keys")
        if not self.is_headless:
            loop = asyncio.get_running_loop()
            loop.add_signal_handler(signal.SIGHUP, self._hang_up)
            loop.add_signal_handler(signal.SIGTERM, self.exit)
        if self._state:
            self._show(self._state)
        elif self._root:
            screen = OpeningScreen(self._root.name, self._files)
            await self.push_screen(screen)
            screen.call_after_refresh(self.run_worker, self._open_large_project(self._root))
        else:
            self.run_worker(self._welcome())

    def report_crash(self, error: Exception) -> Text:
        cause = getattr(error, "error", None)
        if not isinstance(cause, BaseException):
            cause = error
        report = "".join(traceback.format_exception(cause))
        if self.workspace:
            report = self.workspace.state.snapshot.environment.redactor(report)
            self.workspace.leave()
        return Text(inert(report, lines=True) + "This is a fault in querylane-tui. Your unsaved text is kept.")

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
            self.workspace.catch_up()
            self.workspace.say(None)
        await super().on_event(event)

    def _first_theme(self) -> str:
        if self.no_color:
            return "terminal"
        if self._preferences.theme:
            return self._preferences.theme
        if self.console.color_system == "standard":
            return "terminal"
        return "dark"

    def _open_project(self, root: Path) -> WorkspaceState:
        """Reads the project, and selects what the command line asked for. Raises BadRequest or StoreError."""
        state = WorkspaceState(root, self._environment)
        state.has_vim_keys = self._preferences.vim_keys
        run = state.store.history.run(self._run) if self._run else None
        if self._run and not run:
            raise BadRequest(f"There is no run {self._run}.")
        if not state.snapshot.problems:
            state.snapshot.project.environment(self._environment)
        if self._job:
            state.snapshot.project.require_job(self._job)
        if run:
            state.reload(run.environment)
            self._job = run.job
        state.start_at(self._job)
        return state

    async def _open_large_project(self, root: Path) -> None:
        """Keys that are pressed meanwhile wait in their queue."""
        try:
            state = await asyncio.to_thread(self._open_project, root)
        except EXPECTED as error:
            self.refusal = error
            self.exit()
            return
        with self.batch_update():
            self.pop_screen()
            self._show(state)

    def _show(self, state: WorkspaceState) -> None:
        self.keys.ready.clear()
        self.workspace = Workspace(state, self._preferences.keys, self._begin)
        self.push_screen(self.workspace)

    def _begin(self) -> None:
        workspace = self.workspace
        assert workspace
        unsaved = workspace.state.drafts.by_file
        if self._preferences_problem:
            workspace.complain(self._preferences_problem)
        elif unsaved:
            workspace.say(f"Your unsaved text is back, marked *: {', '.join(unsaved)}")
        if self._run:
            workspace.attempt(partial(workspace.request, OpenRun(self._run)))
        elif self._path.is_file() and self._path.suffix not in (".sql", ".py", ".toml"):
            path = os.path.relpath(self._path, workspace.state.root)
            workspace.attempt(partial(workspace.request, AddLinkedNode("read_file", {"path": path})))
        self.keys.ready.set()

    async def _welcome(self) -> None:
        folder = self._path if self._path.is_dir() else self._path.parent
        if self._path.is_file() and folder.is_relative_to(Path.cwd()):
            folder = Path.cwd()
        new = Option("New project here", "new")
        if self._path.is_file():
            new.detail = f"that reads {self._path.name}"
        files = [] if self._path.is_file() else nearby_files(folder, "")[:_FILES_OFFERED]
        options = [Option(f"New project that reads {file}", folder / file) for file in files]
        options += [new, Option("Open the demo", "demo", f"a small shop, in {DEMO_FOLDER}/")]
        self.keys.ready.set()
        question = f"There is no project in {folder} yet."
        choice = await self.push_screen_wait(Picker("querylane-tui", options, question=question))
        if not choice:
            self.exit()
            return
        try:
            if choice == "demo":
                folder /= DEMO_FOLDER
                self._path = folder
                write_demo(folder)
            else:
                create_project(folder)
            if isinstance(choice, Path):
                self._path = choice
            self._show(self._open_project(folder))
        except EXPECTED as error:
            self.exit(str(error), return_code=1)

    def _hang_up(self) -> None:
        """Ends at once. The terminal is gone, so there is nothing to restore, and any write to it could block."""
        if self.workspace:
            self.workspace.leave()
        os._exit(128 + signal.SIGHUP)


def _preferences() -> tuple[Preferences, str | None]:
    """Returns the user's settings, and what is wrong with them. A mistake doesn't keep the app from opening."""
    try:
        preferences = load_preferences()
    except InvalidProject as invalid:
        return Preferences(), str(invalid)
    known = [action.id for action in all_actions()]
    for id in preferences.keys:
        if id not in known:
            return preferences, f"{FILE}: {unknown('action', id, known)}"
    return preferences, None


def launch(path: Path, *, job: str | None = None, run: int | None = None, environment: str | None = None) -> None:
    app = QuerylaneApp(path, job=job, run=run, environment=environment)
    farewell = [app.run()]
    if app.refusal:
        raise app.refusal
    if app.workspace:
        state = app.workspace.state
        if state.run:
            running = state.run.request.job
            farewell.append(f"The run of {running} goes on. See how it ends with: querylane-tui history {running}")
        if state.drafts.by_file:
            farewell.append(f"Unsaved text in {counted(len(state.drafts.by_file), 'file')} is kept for next time.")
    for line in filter(None, farewell):
        print(inert(line), file=sys.stderr)
    sys.stdout.flush()
    # Don't wait for a thread that may still be inside a query.
    os._exit(app.return_code or 0)
