"""Notices what happens outside the app: edits, a change of branch, other processes' runs."""

import time
from contextlib import ExitStack
from typing import TYPE_CHECKING

from querylane_tui.core.analysis.snapshot import Snapshot, signature, take_snapshot
from querylane_tui.screens.history import HistoryScreen
from querylane_tui.widgets.background import Background

if TYPE_CHECKING:
    from querylane_tui.screens.workspace import Workspace

LOOK_EVERY_SECONDS = 0.7


class Watching:
    """Polls, since file events don't reach across NFS and containers' mounts."""

    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace
        self._background = Background(workspace)
        self._signature: object = None
        self._presence = ExitStack()
        self._presence.enter_context(workspace.desk.store.presence.as_an_app())

    def start(self, cost: float = 0) -> None:
        self._workspace.set_timer(
            max(LOOK_EVERY_SECONDS, 10 * cost), self._look
        )  # a huge project is looked at less often

    def close(self) -> None:
        self._background.close(wait=2)
        self._presence.close()

    def _look(self) -> None:
        desk = self._workspace.desk
        started = time.monotonic()
        before = desk.snapshot

        def work() -> tuple[object, Snapshot | None]:
            now = signature(desk.root, desk.store, before.sources)
            return now, take_snapshot(
                desk.root, before.environment.name, desk.store
            ) if now != self._signature else None

        def then(found: tuple[object, Snapshot | None]) -> None:
            if found[1] and desk.snapshot is before:  # else the app has read the project itself meanwhile
                self._signature = found[0]
                desk.adopt(found[1])
                self._workspace.present()
                screen = self._workspace.app.screen
                if isinstance(screen, HistoryScreen):
                    screen.load()
            if self._workspace.app.screen is self._workspace and (
                run := desk.store.presence.take_request()
            ):  # a notification was clicked
                self._workspace.attempt(lambda: self._workspace.commanding.open_run(run))
            self.start(time.monotonic() - started)

        def failed(error: str) -> None:
            self._workspace.complain(error)
            self.start()

        self._background.do(work, then, failed)
