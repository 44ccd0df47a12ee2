"""The actions on connections."""

import glob
from collections import Counter
from pathlib import PurePath

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.formats.registry import can_be_read
from querylane_tui.core.connectors.resource_settings import name_parts
from querylane_tui.core.editing.connection_edits import delete_connection, save_connection
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.connection_types import connection_types_for
from querylane_tui.core.project.project import Environment
from querylane_tui.core.wording import counted
from querylane_tui.screens.features.connections.form import ConnectionForm, connection_trial
from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.dialogs import Confirmation, Option, Picker
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.requests import AddLinkedNode, DeleteConnection, EditConnection, FeatureRequest
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.widgets.background import Background
from querylane_tui.widgets.node_tree import Item


class Connections(Feature):
    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self._background = Background(shell.screen)

    async def handle(self, request: FeatureRequest) -> None:
        match request:
            case EditConnection():
                await self._edit(request.name)
            case DeleteConnection():
                await self._delete(request.name)

    @Action("add_connection", "Add connection", "outside", "N")
    async def add(self) -> None:
        await self._edit(None)

    @Action(
        "browse",
        "Browse a connection's tables or files",
        "outside",
        "b",
        short="Browse",
        footer={"nodes": 30},
        offered_when=lambda state: state.selected.kind == "connection",
    )
    async def browse(self) -> None:
        item = self.state.selected
        connection = self._environment.connections.get(item.name or "") if item.kind == "connection" else None
        if connection and "file" in connection.type.resource_types:
            self._list_folder(connection, "")
            return
        name = self._selected_database() or await self._pick_database()
        if name is None:
            return
        shell = self.shell
        environment = self._environment
        if name in environment.broken:
            raise BadRequest(str(environment.broken[name][0]))
        shell.say(f"Asking {name} for its tables…")
        self._background.forget()
        self._background.do(
            lambda: connection_trial(environment).tables(environment.connections[name]),
            lambda tables: shell.attempt(lambda: self._pick_table(name, tables)),
            lambda error: shell.complain(environment.redactor(error)),
        )

    @property
    def _environment(self) -> Environment:
        """The current environment. Raises BadRequest while the project's file has a problem."""
        problems = self.state.snapshot.problems
        if problems:
            raise BadRequest(f"Fix this first: {problems[0]}")
        return self.state.snapshot.environment

    async def _edit(self, name: str | None) -> None:
        choice = await self.shell.ask(ConnectionForm(self._environment, name))
        if not choice:
            return
        name, table = choice
        self.state.apply(save_connection(self._environment, name, table), Item("connection", name=name))
        if table["type"] in connection_types_for("table"):
            self.shell.say(f"Saved {name}. b browses its tables.")
        elif table["type"] in connection_types_for("file"):
            self.shell.say(f"Saved {name}. b browses its files.")
        else:
            self.shell.say(f"Saved {name}.")

    async def _delete(self, name: str) -> None:
        options = [Option("Delete", True, "in every environment"), Option("Keep", False)]
        if await self.shell.ask(Confirmation(f"Delete the connection {name}?", options)):
            self.state.apply(delete_connection(self._environment, name))

    def _databases(self) -> dict[str, Connection]:
        return {name: each for name, each in self._environment.connections.items() if each.is_database}

    def _selected_database(self) -> str | None:
        item = self.state.selected
        if item.kind == "connection" and item.name in self._databases():
            return item.name
        return None

    async def _pick_database(self) -> str | None:
        options = [Option(name, name, each.type.name) for name, each in self._databases().items()]
        if options:
            name: str | None = await self.shell.ask(
                Picker("Read a table of", [*options, Option("A new connection", "")])
            )
            if name != "":
                return name if name in self._databases() else None
        await self._edit(None)
        return self._selected_database()

    async def _pick_table(self, connection: str, tables: list[str]) -> None:
        if not tables:
            self.shell.say(f"{connection} has no tables.")
            return
        self.shell.say(None)
        table = await self.shell.ask(Picker(f"Tables of {connection}", [Option(each, each) for each in tables]))
        if not table:
            return
        if self.state.view is None:
            self.state.start_at(None)
        params = {"table": {"name": table, "connection": connection}}
        await self.shell.request(AddLinkedNode("read_table", params, name_parts(table)[-1]))

    def _list_folder(self, connection: Connection, folder: str) -> None:
        shell = self.shell
        environment = self._environment
        if connection.name in environment.broken:
            raise BadRequest(str(environment.broken[connection.name][0]))
        shell.say(f"Asking {connection.name} for its files…")
        self._background.forget()
        self._background.do(
            lambda: connection_trial(environment).children(connection, folder),
            lambda names: shell.attempt(lambda: self._pick_file(connection, folder, names)),
            lambda error: shell.complain(environment.redactor(error)),
        )

    async def _pick_file(self, connection: Connection, folder: str, names: list[str]) -> None:
        self.shell.say(None)
        options = [Option("../", folder[: folder.rfind("/", 0, -1) + 1], "back")] if folder else []
        visible = [name for name in names if not name.startswith(".")]
        for suffix, count in Counter(PurePath(name).suffix for name in visible if can_be_read(name)).items():
            if count > 1:
                options.append(Option(f"*{suffix}", f"{glob.escape(folder)}*{suffix}", counted(count, "file")))
        options += [Option(name, folder + name) for name in sorted(visible, key=lambda name: not name.endswith("/"))]
        if not options:
            self.shell.say(f"{connection.name} has no files.")
            return
        path = await self.shell.ask(Picker(f"{connection.name}: /{folder}", options))
        if path is None:
            return
        if not path or path.endswith("/"):
            self._list_folder(connection, path)
            return
        if self.state.view is None:
            self.state.start_at(None)
        await self.shell.request(AddLinkedNode("read_file", {"path": {"path": path, "connection": connection.name}}))
