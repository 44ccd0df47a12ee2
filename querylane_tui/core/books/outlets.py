"""A job's writes as the books see them: how each treats rows, where it goes, and whose batches it takes."""

import hashlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.resource_settings import name_parts
from querylane_tui.core.connectors.resources import (
    DatabaseTable,
    Destination,
    RemoteFolder,
    Request,
    Resource,
    canonical,
)
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.arguments import resolve_arguments
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.project import Environment
from querylane_tui.core.sql.statements import compile_block
from querylane_tui.store.books import OutletKind

_ANY_DATE = date(2000, 1, 1)


@dataclass(frozen=True)
class Target:
    """Where one write goes on one date."""

    param: str
    resource: Resource
    table: tuple[str, ...]
    place: str
    """The same for two targets that are one. It may hold a secret."""

    @property
    def connection(self) -> Connection | None:
        """Of a table."""
        end = self.resource.connection if isinstance(self.resource, DatabaseTable) else self.resource
        return end if isinstance(end, Connection) else None

    @property
    def kind(self) -> OutletKind:
        if isinstance(self.resource, DatabaseTable):
            mode = self.resource.settings.mode
            return "whole" if mode == "replace" else mode
        if isinstance(self.resource, Connection):
            return "append"
        return "request" if isinstance(self.resource, Request) else "whole"


@dataclass(frozen=True)
class Outlet:
    """One write statement of an export."""

    key: str
    export: str
    number: int
    """Among its export's writes, from 0."""
    kind: OutletKind
    destination: str
    """A digest of its place that is the same on every date."""
    table: str
    """The table's own name on that same date, or nothing."""
    is_dated: bool
    is_shared: bool
    sources: tuple[str, ...]
    """The incremental nodes whose batches it takes."""


def targets_of(node: Node, environment: Environment) -> list[Target]:
    """For each of an export's writes. None at all if the node has a problem."""
    if node.problems:
        return []
    arguments = resolve_arguments(node, environment)
    if arguments.problems:
        return []
    targets = []
    for block in node.script.blocks:
        if block.role != "write":
            continue
        try:
            step = compile_block(node.script, block, arguments.values | arguments.today)
        except NodeError:
            return []
        assert step.target
        resource = arguments.resources[step.target]
        table = tuple(name_parts(resource.settings.name)) if isinstance(resource, DatabaseTable) else step.table
        targets.append(Target(step.target, resource, table, _place(resource, table, environment.project.root)))
    return targets


def outlets_of(job: Job, environment: Environment, workbooks: list[set[str]], key: bytes) -> list[Outlet]:
    sources = {name: set(job.sources_of(name)) for name, node in job.nodes.items() if node.is_export}
    for sheets in workbooks:  # a workbook is written whole, so its sheets take the same batches
        shared = set().union(*(sources[sheet] for sheet in sheets))
        sources |= dict.fromkeys(sheets, shared)
    return [outlet for name in sources for outlet in _outlets(job.nodes[name], environment, sources, key)]


def destinations_of(node: Node, environment: Environment, key: bytes) -> list[str]:
    return [digest(target.place, key) for target in targets_of(node, replace(environment, run_date=_ANY_DATE))]


def digest(text: str, key: bytes) -> str:
    return hashlib.blake2b(text.encode(errors="backslashreplace"), key=key, digest_size=10).hexdigest()


def _outlets(node: Node, environment: Environment, sources: Mapping[str, set[str]], key: bytes) -> Iterator[Outlet]:
    undated = targets_of(node, replace(environment, run_date=_ANY_DATE))
    later = targets_of(node, replace(environment, run_date=date(2001, 2, 3)))
    taken: list[str] = []
    for number, (target, moved) in enumerate(zip(undated, later, strict=False)):
        name = ":".join([node.name, target.param, *(target.table[-1:] * isinstance(target.resource, Connection))])
        taken.append(name)
        says_shared = not isinstance(target.resource, Connection) and getattr(target.resource.settings, "shared", False)
        yield Outlet(
            key=name if taken.count(name) == 1 else f"{name}:{taken.count(name)}",
            export=node.name,
            number=number,
            kind=target.kind,
            destination=digest(target.place, key),
            table="".join(target.table[-1:]).lower(),
            is_dated=target.place != moved.place,
            is_shared=node.settings.shared or says_shared,
            sources=tuple(sorted(sources[node.name])),
        )


def _place(resource: Resource, table: tuple[str, ...], root: Path) -> str:
    if isinstance(resource, Destination):
        return _file(resource.path, root)
    if isinstance(resource, RemoteFolder):
        return canonical(resource.url)
    if isinstance(resource, Request):
        # With other credentials, one address is another account's.
        home = sorted(resource.connection.values.items()) if resource.connection else None
        return repr((home, resource.settings.url, resource.settings.query, resource.settings.headers))
    connection = resource.connection if isinstance(resource, DatabaseTable) else resource
    assert isinstance(connection, Connection)
    if file := connection.path("path"):
        server = [_file(Path(file), root)]
    else:
        server = [connection.get(setting) or "" for setting in ("host", "port", "database", "url")]
    return repr((connection.type, server, [part.lower() for part in table]))


def _file(path: Path, root: Path) -> str:
    """Inside the project, from its root, so that moving the project changes nothing."""
    return os.path.realpath(path).removeprefix(os.path.realpath(root) + "/")
