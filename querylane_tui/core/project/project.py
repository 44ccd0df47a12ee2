"""A project folder and its environments."""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from querylane_tui.core.connectors.connections import Connection, ConnectionSettings
from querylane_tui.core.connectors.indirect import Indirect, is_indirect
from querylane_tui.core.engines.registry import engines_by_connection_type
from querylane_tui.core.problems import BadRequest, InvalidProject, Place, Problem, unknown
from querylane_tui.core.project.connection_types import parse_connection, resolve_connection
from querylane_tui.core.project.layout import PROJECT_FILE, job_names, macro_files, name_complaint
from querylane_tui.core.project.models import DEFAULT_ENVIRONMENT, EnvironmentSettings, ProjectSettings, TomlTable
from querylane_tui.core.project.toml_file import TomlFile, read_text
from querylane_tui.core.redaction import Redactor
from querylane_tui.core.settings import InvalidSettings, keyed, parse
from querylane_tui.core.sql.macros import Macros


@dataclass(frozen=True, repr=False)
class Environment:
    name: str
    project: "Project"
    variables: Mapping[str, Any]
    connections: Mapping[str, Connection]
    broken: Mapping[str, list[Problem]]
    """The problems of each connection that can't be used in this environment."""
    run_date: date

    @property
    def redactor(self) -> Redactor:
        return Redactor(secret for connection in self.connections.values() for secret in connection.secrets)

    def with_drafts(self, drafts: Mapping[str, str]) -> "Environment":
        return replace(self, project=replace(self.project, drafts=drafts))

    def engine(self, name: str | None) -> Connection | None:
        """Returns the connection that a job's `engine` names. Raises ValueError."""
        if name is None:
            return None
        types = engines_by_connection_type()
        connection = self.connections.get(name)
        if connection is None:
            engines = [key for key, each in self.connections.items() if each.type.name in types]
            raise ValueError(unknown("connection", name, engines) + " Without `engine`, a job runs on this machine.")
        if connection.type.name not in types:
            needed = " or ".join(types)
            raise ValueError(f"The connection '{name}' is of type {connection.type.name}, and this needs {needed}.")
        return connection

    def place(self, *key: str | int) -> Place:
        """Returns where a variable or a connection's key gets its value in this environment."""
        file = self.project.file
        override = "environments", self.name, *key
        if file.has(*override) or not file.has(*key[:2]):
            return file.place(*override)
        return file.place(*key)


@dataclass(frozen=True, repr=False)
class Project:
    root: Path
    file: TomlFile = field(default_factory=partial(TomlFile, PROJECT_FILE))
    settings: ProjectSettings = field(default_factory=ProjectSettings)
    overrides: Mapping[str, EnvironmentSettings] = field(
        default_factory=lambda: {DEFAULT_ENVIRONMENT: EnvironmentSettings()}
    )
    drafts: Mapping[str, str] = field(default_factory=dict)
    """The text to use in place of macro files, by their path in the project."""

    @property
    def name(self) -> str:
        return self.settings.name or self.root.name

    @cached_property
    def macros(self) -> Macros:
        texts = {}
        unreadable = []
        for name in macro_files(self.root):
            try:
                texts[name] = self.drafts[name] if name in self.drafts else read_text(self.root, name)
            except InvalidProject as invalid:
                unreadable += invalid.problems
        macros = Macros(texts)
        macros.loose_problems += unreadable
        return macros

    @property
    def redactor(self) -> Redactor:
        """For rows that may be of any environment."""
        connections = (each for name in self.overrides for each in self.environment(name).connections.values())
        return Redactor(secret for connection in connections for secret in connection.secrets)

    def job_names(self) -> list[str]:
        return job_names(self.root)

    def require_job(self, name: str) -> str:
        if name not in self.job_names():
            raise BadRequest(unknown("job", name, self.job_names()))
        return name

    def branch(self) -> str | None:
        try:
            git = subprocess.run(["git", "branch", "--show-current"], cwd=self.root, capture_output=True, check=False)
        except OSError:
            return None
        return git.stdout.decode(errors="replace").strip() or None

    def environment(
        self, name: str | None = None, variables: Mapping[str, str] | None = None, run_date: date | None = None
    ) -> Environment:
        name = name or self.settings.default_environment
        if name not in self.overrides:
            raise BadRequest(unknown("environment", name, self.overrides))
        values = self.declared_variables(name) | dict(variables or {})
        connections: dict[str, Connection] = {}
        broken: dict[str, list[Problem]] = {}
        environment = Environment(name, self, values, connections, broken, run_date or date.today())
        for connection, settings in self._connection_settings(environment).items():
            resolved = resolve_connection(connection, settings, self.root)
            connections[connection] = resolved
            for key, cause in resolved.unreadable.items():
                place = environment.place("connections", connection, *key)
                broken.setdefault(connection, []).append(place.problem(f"Connection {connection}, {key[-1]}: {cause}"))
        return environment

    def declared_variables(self, environment: str) -> dict[str, Any]:
        return {**self.settings.variables, **self.overrides[environment].variables}

    def environment_variables(self) -> list[str]:
        """Returns the process's environment variables that the project reads, in any of the project's environments."""
        settings = (
            each for name in self.overrides for each in self._connection_settings(self.environment(name)).values()
        )
        values = [self.settings.heartbeat, *(value for each in settings for _, value in each.entries())]
        return sorted({value.name for value in values if isinstance(value, Indirect) and value.source == "env"})

    def connection_tables(self, environment: str) -> dict[str, TomlTable]:
        return _merged(self.settings.connections, self.overrides[environment].connections)

    def _connection_settings(self, environment: Environment) -> dict[str, ConnectionSettings]:
        found = {}
        problems = []
        for name, table in self.connection_tables(environment.name).items():
            try:
                found[name] = parse_connection(table)
            except InvalidSettings as invalid:
                for key, text in invalid.complaints.items():
                    problems.append(environment.place("connections", name, *key).problem(keyed(key, text)))
        # This is fatal even if no node uses the connection, because its secrets couldn't be redacted.
        if problems:
            raise InvalidProject(*problems)
        return found


def load_project(root: Path, text: str | None = None) -> Project:
    """Reads `querylane.toml`, or `text` in its place. Raises InvalidProject."""
    if text is None:
        text = read_text(root, PROJECT_FILE)
    file = TomlFile.parse(PROJECT_FILE, text)
    problems: list[Problem] = []
    settings = file.attempt((), problems, lambda: parse(ProjectSettings, file.data))
    if settings is None:
        raise InvalidProject(*problems)
    overrides = {}
    for name, table in ({DEFAULT_ENVIRONMENT: TomlTable()} | settings.environments).items():
        complaint = name_complaint("An environment", name)
        if complaint:
            problems.append(file.place("environments", name).problem(complaint))
        override = file.attempt(("environments", name), problems, partial(parse, EnvironmentSettings, table))
        overrides[name] = override or EnvironmentSettings()
    if settings.default_environment not in overrides:
        complaint = unknown("environment", settings.default_environment, overrides)
        problems.append(file.place("default_environment").problem(complaint))
    if problems:
        raise InvalidProject(*problems)
    return Project(root, file, settings, overrides)


def _merged(base: TomlTable, override: TomlTable) -> TomlTable:
    """Merges two tables key by key, except that `{ env = … }` and its like are single values."""
    merged = dict(base)
    for key, value in override.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        if both_tables and not is_indirect(value) and not is_indirect(base[key]):
            merged[key] = _merged(base[key], value)
        else:
            merged[key] = value
    return merged
