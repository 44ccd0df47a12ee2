"""Notices what happens outside the app: edits, a change of branch, other processes' runs."""

import time
from contextlib import ExitStack

from querylane_tui.core.analysis.snapshot import Snapshot, signature, take_snapshot
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.requests import OpenRun
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.widgets.background import Background

LOOK_EVERY_SECONDS = 0.7


class Watching(Feature):
    """Polls for changes, since file events don't reach across NFS and containers' mounts."""

    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self._background = Background(shell.screen)
        self._signature: object = None
        self._presence = ExitStack()
        self._presence.enter_context(state.store.presence.as_an_app())

    def start(self) -> None:
        self._look_again(last_cost=0)

    def close(self) -> None:
        self._background.close(wait=2)
        self._presence.close()

    def _look_again(self, last_cost: float) -> None:
        # A huge project is looked at less often.
        self.shell.screen.set_timer(max(LOOK_EVERY_SECONDS, 10 * last_cost), self._look)

    def _look(self) -> None:
        state = self.state
        started = time.monotonic()
        before = state.snapshot

        def work() -> tuple[object, Snapshot | None]:
            now = signature(state.root, state.store, before.sources)
            if now == self._signature:
                return now, None
            return now, take_snapshot(state.root, before.environment.name, state.store)

        def then(found: tuple[object, Snapshot | None]) -> None:
            now, snapshot = found
            # If the app has read the project itself meanwhile, this snapshot may be the older one.
            if snapshot and state.snapshot is before:
                self._signature = now
                state.adopt(snapshot)
            self._open_clicked_run()
            self._look_again(time.monotonic() - started)

        def failed(error: str) -> None:
            self.shell.complain(error)
            self._look_again(last_cost=0)

        self._background.do(work, then, failed)

    def _open_clicked_run(self) -> None:
        """Opens the run whose notification was clicked, once no dialog is in the way."""
        screen = self.shell.screen
        if screen.app.screen is not screen:
            return
        run = self.state.store.presence.take_request()
        if run:
            self.shell.attempt(lambda: self.shell.request(OpenRun(run)))
