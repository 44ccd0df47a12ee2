"""Asks databases for their tables and columns, when the tree or the editor comes to need them."""

from querylane_tui.screens.features.connections.form import connection_trial
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.requests import FeatureRequest, LoadSchema
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.store.records import Column
from querylane_tui.widgets.background import Background


class Schemas(Feature):
    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self._background = Background(shell.screen)
        self._asked: set[LoadSchema] = set()
        self._settings: object = None

    def draw(self) -> None:
        connections = self.state.snapshot.environment.connections
        settings = {name: each.values for name, each in connections.items()}
        if settings != self._settings:
            self._settings = settings
            self._background.forget()
            self._asked = set()
            self.state.schemas = {}

    async def handle(self, request: FeatureRequest) -> None:
        if not isinstance(request, LoadSchema) or (request in self._asked and not request.is_refresh):
            return
        environment = self.state.snapshot.environment
        name = request.connection
        if name not in environment.connections or not environment.connections[name].is_database:
            return
        self._asked.add(request)
        if name in environment.broken:
            self.shell.complain(str(environment.broken[name][0]))
            return

        def show(found: dict[tuple[str, ...], list[Column]]) -> None:
            known = self.state.schemas.get(name, {})
            if request.table:
                found = known | found
            else:
                found = {path: known.get(path, []) for path in found}
            self.state.schemas = self.state.schemas | {name: found}

        self._background.do(
            lambda: connection_trial(environment).schema(environment.connections[name], request.table),
            show,
            lambda error: self.shell.complain(environment.redactor(error)),
        )

    def close(self) -> None:
        self._background.close()
