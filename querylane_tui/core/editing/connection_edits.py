"""Saves a connection. A secret that was typed in goes to the state folder, and the project's file only points at it."""

import secrets
from collections.abc import Mapping
from typing import Any

from querylane_tui.core.connectors.connections import holds_a_secret
from querylane_tui.core.editing.changes import Change, ChangedOutside
from querylane_tui.core.project.layout import PROJECT_FILE
from querylane_tui.core.project.project import Environment
from querylane_tui.core.settings import Key
from querylane_tui.store.state import STATE_FOLDER


def save_connection(environment: Environment, name: str, table: Mapping[str, Any]) -> Change:
    """Writes each changed key in the table that this environment gets it from."""
    project = environment.project
    change = Change(project.root, f"change connection {name}")
    before = project.connection_tables(environment.name).get(name, {})
    override = project.overrides[environment.name].connections.get(name, {})
    only_here = bool(override) and name not in project.settings.connections

    def hidden(key: Key, value: Any) -> Any:
        if isinstance(value, dict) and key in (("headers",), ("secrets",), ("oauth",)):
            return {name: hidden((*key, name), item) for name, item in value.items()}
        if not isinstance(value, str) or not holds_a_secret(key, value):
            return value
        file = f"{STATE_FOLDER}/secrets/{secrets.token_hex(6)}"
        change.write(file, value)
        return {"file": file}

    with change.toml(PROJECT_FILE) as toml:
        if toml.get(("connections", name)) != project.settings.connections.get(name):
            raise ChangedOutside(PROJECT_FILE)
        for key in dict.fromkeys([*table, *before]):
            if table.get(key) != before.get(key):
                home: Key = ()
                if key in override or only_here:
                    home = ("environments", environment.name)
                toml.update((*home, "connections", name), {key: hidden((key,), table.get(key))})
    return change


def delete_connection(environment: Environment, name: str) -> Change:
    change = Change(environment.project.root, f"delete connection {name}")
    with change.toml(PROJECT_FILE) as toml:
        for home in [(), *(("environments", each) for each in environment.project.overrides)]:
            toml.remove((*home, "connections", name))
    return change
