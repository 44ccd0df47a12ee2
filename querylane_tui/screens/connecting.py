"""Adding, testing and browsing connections."""

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from textual.binding import Binding, BindingType

from querylane_tui.core.connectors.connections import ALWAYS_SECRET, Connection
from querylane_tui.core.connectors.resource_settings import name_parts
from querylane_tui.core.editing.connection_edits import delete_connection, save_connection
from querylane_tui.core.editing.edits import new_name_complaint
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.connection_types import (
    connection_types,
    connection_types_for,
    parse_connection,
    resolve_connection,
)
from querylane_tui.core.project.project import Environment
from querylane_tui.core.project.results import Results
from querylane_tui.core.settings import InvalidSettings
from querylane_tui.screens.dialogs import Option, Picker
from querylane_tui.screens.form import Form, Texts
from querylane_tui.widgets.background import Background
from querylane_tui.widgets.form_fields import FormField, fields_of, read_fields
from querylane_tui.widgets.looks import status, text
from querylane_tui.widgets.node_tree import Item

if TYPE_CHECKING:
    from querylane_tui.core.analysis.trials import Trial
    from querylane_tui.screens.workspace import Workspace

_INDIRECT = re.compile(r"(env|file):\s*(.+)")
_SECRET_HELP = "env:NAME, file:PATH, or the secret itself, which is then kept in .querylane and out of git"


def _trial(environment: Environment) -> "Trial":
    from querylane_tui.core.analysis.trials import Trial

    return Trial(Results(environment.project.root, environment.project))


def _typed(value: Any) -> Any:
    """`{ env = "X" }` as `env:X`."""
    if isinstance(value, dict):
        if list(value) in (["env"], ["file"]):
            return ":".join(*value.items())
        return {key: _typed(item) for key, item in value.items()}
    return value


def _stored(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _stored(item) for key, item in value.items()}
    match = None
    if isinstance(value, str):
        match = _INDIRECT.fullmatch(value.strip())
    if match:
        return {match[1]: match[2]}
    return value


class ConnectionForm(Form[tuple[str, dict[str, Any]]]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+t,f5", "test")]
    hints = (("^t", "Test", None),)

    def __init__(self, environment: Environment, name: str | None) -> None:
        self._environment = environment
        self._existing = name
        self._before = environment.project.connection_tables(environment.name).get(name or "", {})
        self._own = {type: fields_of(each.settings, _typed(self._before)) for type, each in connection_types().items()}
        settings = {each.name: each for fields in self._own.values() for each in fields}
        for key in ALWAYS_SECRET:
            settings[key].hidden_text = not isinstance(self._before.get(key), dict)
            settings[key].help = _SECRET_HELP
        types = FormField(
            "type", "Type", self._before.get("type", "postgres"), choices={type: type for type in connection_types()}
        )
        if name:
            naming = []
        else:
            naming = [FormField("name", "Name", help="What nodes will call it")]
        super().__init__(
            f"Connection {name}" if name else "Add connection",
            [types, *naming, *sorted(settings.values(), key=lambda each: each.name.startswith("ssl"))],
            self._choice,
        )

    def relevant(self) -> Collection[str]:
        return {"type", "name", *(each.name for each in self._own[self.texts["type"]])}

    def look_ahead(self, result: object) -> None:
        self.background.forget()
        self.outlook.show(None)

    def action_test(self) -> None:
        """Only when asked: a half-typed host mustn't be sent the password."""
        choice = self.insist()
        if not choice:
            return
        name, table = choice
        connection = resolve_connection(name, parse_connection(table), self._environment.project.root)
        self.outlook.show(text(("Testing…", "dim")))
        self.background.do(
            lambda: _trial(self._environment).reach(connection),
            lambda found: self.outlook.show(text(status("success", f"✓ {found}"))),
            lambda error: self.outlook.show(text(status("error", f"✗ {connection.redact(error)}"))),
        )

    def _choice(self, texts: Texts) -> tuple[str, dict[str, Any]]:
        name = self._existing or texts["name"].strip()
        type = texts["type"]
        table = {"type": type} | _stored(read_fields(self._own[type], texts, self._before))
        if not self._existing and (
            complaint := new_name_complaint("A connection", name, self._environment.connections)
        ):
            raise InvalidSettings({("name",): complaint if name else "This needs a value."})
        parse_connection(table)
        return name, table | ({"port": int(table["port"])} if isinstance(table.get("port"), str) else {})


class Connecting:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace
        self._desk = workspace.desk
        self._background = Background(workspace)

    @property
    def _environment(self) -> Environment:
        problems = self._desk.snapshot.problems
        if problems:
            raise BadRequest(f"Fix this first: {problems[0]}")
        return self._desk.snapshot.environment

    async def do_add_connection(self, name: str | None = None) -> None:
        choice = await self._workspace.ask(ConnectionForm(self._environment, name))
        if choice:
            self._workspace.authoring.apply(
                save_connection(self._environment, *choice), Item("connection", name=choice[0])
            )
            self._workspace.say(
                f"Saved {choice[0]}." + " b browses its tables." * (choice[1]["type"] in connection_types_for("table"))
            )

    async def delete(self) -> None:
        name = self._desk.selected.name or ""
        if await self._workspace.ask(
            Picker(
                f"Delete the connection {name}?",
                [Option("Delete", True, "in every environment"), Option("Keep", False)],
            )
        ):
            self._workspace.authoring.apply(delete_connection(self._environment, name))

    async def do_browse(self) -> None:
        workspace = self._workspace
        item = self._desk.selected
        if item.kind == "connection" and item.name in self._databases():
            name = item.name
        else:
            name = await self._pick_database()
        if name is None:
            return
        environment = self._environment
        broken = environment.broken.get(name)
        if broken:
            raise BadRequest(str(broken[0]))
        workspace.say(f"Asking {name} for its tables…")
        self._background.forget()
        self._background.do(
            lambda: _trial(environment).tables(environment.connections[name]),
            lambda tables: workspace.attempt(lambda: self._pick_table(name, tables)),
            lambda error: workspace.complain(environment.redactor(error)),
        )

    def _databases(self) -> Mapping[str, Connection]:
        return {name: each for name, each in self._environment.connections.items() if each.is_database}

    async def _pick_database(self) -> str | None:
        options = [Option(name, name, each.type) for name, each in self._databases().items()]
        name = ""
        if options:
            name = await self._workspace.ask(Picker("Read a table of", [*options, Option("A new connection", "")]))
        if name == "":
            await self.do_add_connection()
            name = None
            if self._desk.selected.kind == "connection":
                name = self._desk.selected.name
        if name in self._databases():
            return name
        return None

    async def _pick_table(self, connection: str, tables: list[str]) -> None:
        workspace = self._workspace
        workspace.say(None if tables else f"{connection} has no tables.")
        if tables and (
            table := await workspace.ask(Picker(f"Tables of {connection}", [Option(each, each) for each in tables]))
        ):
            if self._desk.view is None:
                self._desk.start_at(None)
            await workspace.authoring.add_linked(
                "read_table", None, {"table": {"name": table, "connection": connection}}, name_parts(table)[-1]
            )
