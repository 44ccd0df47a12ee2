"""The form for a connection."""

import re
import shlex
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from textual.binding import Binding, BindingType

from querylane_tui.core.connectors.connections import ALWAYS_SECRET
from querylane_tui.core.connectors.databases.database_type import DatabaseType
from querylane_tui.core.connectors.indirect import is_indirect
from querylane_tui.core.editing.edits import new_name_complaint
from querylane_tui.core.editing.nearby_files import DATABASE_SUFFIXES, nearby_files
from querylane_tui.core.project.connection_types import (
    connection_types,
    parse_connection,
    resolve_connection,
)
from querylane_tui.core.project.project import Environment
from querylane_tui.core.project.results import Results
from querylane_tui.core.settings import InvalidSettings
from querylane_tui.screens.shared.form import Form, Texts
from querylane_tui.widgets.form_fields import FormField, fields_of, read_fields
from querylane_tui.widgets.theme import status, text

if TYPE_CHECKING:
    from querylane_tui.core.analysis.trials import Trial


_INDIRECT = re.compile(r"(env|file|command):\s*(.+)")
_SECRET_HELP = (
    "env:NAME, file:PATH, command:WORDS, or the secret itself, which is then kept in .querylane and out of git"
)


def connection_trial(environment: Environment) -> "Trial":
    from querylane_tui.core.analysis.trials import Trial

    return Trial(Results(environment.project.root, environment.project))


def _typed(value: Any) -> Any:
    """Writes `{ env = "X" }` as the form shows it, which is `env:X`."""
    if isinstance(value, dict):
        if is_indirect(value):
            [(source, given)] = value.items()
            return f"{source}:{shlex.join(given) if source == 'command' else given}"
        return {key: _typed(item) for key, item in value.items()}
    return value


def _stored(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _stored(item) for key, item in value.items()}
    match = None
    if isinstance(value, str):
        match = _INDIRECT.fullmatch(value.strip())
    if match and match[1] == "command":
        with suppress(ValueError):  # with an open quote, it is still being typed
            return {"command": shlex.split(match[2])}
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
        self._arranged_for: str | None = None
        all_fields = [each for fields in self._own.values() for each in fields]
        for each in all_fields:
            if each.name in ALWAYS_SECRET:
                each.hidden_text = not isinstance(self._before.get(each.name), dict)
                each.help = _SECRET_HELP
            if each.name == "path":
                each.suggest = self._databases_nearby
                each.is_path = True
        types = FormField(
            "type", "Type", self._before.get("type", "postgres"), choices={type: type for type in connection_types()}
        )
        fields = [types]
        if not name:
            fields.append(FormField("name", "Name", help="What nodes will call it"))
        # Types share the row of a key that they have in common.
        fields += {each.name: replace(each) for each in all_fields}.values()
        title = f"Connection {name}" if name else "Add connection"
        super().__init__(title, fields, self._choice)

    def relevant(self) -> Collection[str]:
        type = self.texts["type"]
        if type != self._arranged_for:
            self._arranged_for = type
            self.rearrange(self._own[type])
        return {"type", "name", *(each.name for each in self._own[type])}

    def look_ahead(self, result: object) -> None:
        self.background.forget()
        self.outlook.show(None)

    def action_test(self) -> None:
        """Tests the connection.

        This happens only when asked, because a half-typed host mustn't be sent the password.
        """
        choice = self.insist()
        if not choice:
            return
        name, table = choice
        connection = resolve_connection(name, parse_connection(table), self._environment.project.root)
        self.outlook.show(text(("Testing…", "dim")))
        self.background.do(
            lambda: connection_trial(self._environment).reach(connection),
            lambda found: self.outlook.show(text(status("success", f"✓ {found}"))),
            lambda error: self.outlook.show(text(status("error", f"✗ {connection.redact(error)}"))),
        )

    def _databases_nearby(self, typed: str) -> list[str]:
        if not isinstance(connection_types()[self.texts["type"]], DatabaseType):
            return []
        return nearby_files(
            self._environment.project.root, typed, lambda name: name.lower().endswith(DATABASE_SUFFIXES)
        )

    def _choice(self, texts: Texts) -> tuple[str, dict[str, Any]]:
        name = self._existing or texts["name"].strip()
        type = texts["type"]
        table: dict[str, Any] = {"type": type} | _stored(read_fields(self._own[type], texts, self._before))
        if not name:
            raise InvalidSettings({("name",): "This needs a value."})
        complaint = new_name_complaint("A connection", name, self._environment.connections)
        if complaint and not self._existing:
            raise InvalidSettings({("name",): complaint})
        parse_connection(table)
        if isinstance(table.get("port"), str):
            table["port"] = int(table["port"])
        return name, table
