"""Finds the mistakes in saved SQL that only its engine can see, so that the tree can mark them."""

from typing import TYPE_CHECKING

from querylane_tui.core.analysis.snapshot import Snapshot
from querylane_tui.core.problems import Problem
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.widgets.background import Background

if TYPE_CHECKING:
    from querylane_tui.core.analysis.inspection import Inspection

_Problems = dict[tuple[str, str], list[Problem]]


class Inspecting(Feature):
    """The engine is slow to load, so a snapshot is taken without it and gets these problems afterwards."""

    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self._background = Background(shell.screen)
        self._inspection: Inspection | None = None
        self._snapshot: object = None
        self._found: _Problems = {}

    def draw(self) -> None:
        snapshot = self.state.snapshot
        if snapshot is self._snapshot or snapshot.problems:
            return
        self._snapshot = snapshot
        self._background.forget()
        unmarked = [
            (job, name)
            for job, view in snapshot.jobs.items()
            for name, state in view.states.items()
            if state.state != "valid" and not view.problems[name]
        ]

        def mark(found: _Problems) -> None:
            has_changed = any(found.get(each, []) != self._found.get(each, []) for each in unmarked)
            self._found = found
            for job, name in unmarked:
                # A run that failed has said more about it.
                has_failed = snapshot.jobs[job].states[name].failure
                snapshot.jobs[job].problems[name] = [] if has_failed else found.get((job, name), [])
            if has_changed:
                self.changed()

        # The last findings stand meanwhile, so that the marks don't flicker.
        mark(self._found)
        if unmarked:
            self._background.do(lambda: self._inspect(snapshot), mark)

    def close(self) -> None:
        self._background.close(wait=2)

    def _inspect(self, snapshot: Snapshot) -> _Problems:
        from querylane_tui.core.analysis.inspection import Inspection

        self._inspection = self._inspection or Inspection()
        return self._inspection.problems(snapshot)
