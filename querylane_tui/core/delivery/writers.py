"""A job's writers: how each treats rows, where it goes, and whose batches it takes."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace as replace_fields

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.journal import LostPartitions
from querylane_tui.core.connectors.resource_settings import DestinationSettings, name_parts
from querylane_tui.core.connectors.resources import (
    DatabaseTable,
    Destination,
    RemoteFolder,
    Request,
    Resource,
    database_of,
)
from querylane_tui.core.connectors.write_modes import WriteMode
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.arguments import Arguments, resolve_arguments
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.project import Environment
from querylane_tui.core.project.replacing import whole_table_sent_by
from querylane_tui.core.sql.statements import compile_block
from querylane_tui.store.deliveries import WriteKind

_ANY_DATE = date(2000, 1, 1)


class Target(Struct, frozen=True):
    """Where one write goes on one date."""

    param: str
    resource: Resource | None
    """It is None where a Python function sends the rows, to a place that only it knows."""
    table: tuple[str, ...]
    address: str
    """Text that is equal for two targets which are the same. It may hold a secret."""

    @property
    def connection(self) -> Connection | None:
        """The database, if the target is a table."""
        return database_of(self.resource)

    @property
    def kind(self) -> WriteKind:
        if isinstance(self.resource, DatabaseTable):
            return kind_of_mode(self.resource.settings)
        if isinstance(self.resource, Connection):
            return "append"
        if self.resource is None or isinstance(self.resource, Request):
            return "request"
        if isinstance(self.resource, Destination) and self.resource.settings.partition_by:
            return "groups"
        return "whole"


def targets_of(node: Node, environment: Environment) -> list[Target]:
    """Returns the target of each of an export's writes, or none at all if the node has a problem."""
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
        if step.target is None:
            targets.append(Target("run", None, (), _address_of_a_function(arguments)))
            continue
        resource = arguments.resources[step.target]
        if isinstance(resource, DatabaseTable):
            table = tuple(name_parts(resource.settings.name))
        else:
            table = step.table
        targets.append(Target(step.target, resource, table, _address_of(resource, table, environment.project.root)))
    return targets


def writers_of(job: Job, environment: Environment, workbooks: list[set[str]], key: bytes) -> list[Writer]:
    """Returns the writers of the job's exports and kept tables, in run order."""
    sources = {name: set(job.sources_of(name)) for name, node in job.nodes.items() if node.is_export}
    for sheets in workbooks:  # a workbook is written whole, so its sheets take the same batches
        shared = set().union(*(sources[sheet] for sheet in sheets))
        sources |= dict.fromkeys(sheets, shared)
    writers: list[Writer] = []
    for name, node in job.nodes.items():
        if node.is_export:
            writers += _of_an_export(job, node, environment, tuple(sorted(sources[name])), key)
        elif node.keep:
            writer = Writer(
                name=f"{name}:",
                node=name,
                kind=kind_of_mode(node.keep),
                sources=tuple(job.sources_taken_by(name)),
                has_a_ledger=True,
                is_kept_table=True,
                loads_by_date=job.loads_by_date(name),
                is_shared=True,
            )
            writers.append(_in_its_mode(writer, node.keep))
    return writers


def _in_its_mode(writer: Writer, settings: WriteMode) -> Writer:
    return replace_fields(
        writer,
        has_history=settings.mode == "history",
        closes_keys=settings.deletes,
        newest=settings.newest or "",
        lacks_a_mode="mode" not in settings.model_fields_set,
        syncs_a_table=settings.mode == "sync",
        key=tuple(settings.key or ()),
    )


def kind_of_mode(settings: WriteMode) -> WriteKind:
    if settings.mode == "append":
        return "append"
    if settings.mode in ("upsert", "history"):
        return "upsert"
    if settings.by:
        return "groups"
    return "whole"


def destinations_of(node: Node, environment: Environment, key: bytes) -> list[str]:
    return [digest(target.address, key) for target in targets_of(node, replace(environment, run_date=_ANY_DATE))]


def digest(text: str, key: bytes) -> str:
    return hashlib.blake2b(text.encode(errors="backslashreplace"), key=key, digest_size=10).hexdigest()


def _of_an_export(
    job: Job, node: Node, environment: Environment, sources: tuple[str, ...], key: bytes
) -> Iterator[Writer]:
    undated = targets_of(node, replace(environment, run_date=_ANY_DATE))
    later = targets_of(node, replace(environment, run_date=date(2001, 2, 3)))
    loads_by_date = job.loads_by_date(node.name)
    above = [job.nodes[name] for name in job.feeders([node.name])]
    # A table that is simply replaced by what its sources have now needs no record of its past.
    has_a_past = bool(sources) or loads_by_date or any(each.keep or each.foreign_inputs for each in (node, *above))
    taken: list[str] = []
    for number, (target, moved) in enumerate(zip(undated, later, strict=False)):
        name = f"{node.name}:{target.param}"
        says_shared = False
        if isinstance(target.resource, Connection):
            name += f":{target.table[-1]}"
        elif target.resource:
            says_shared = getattr(target.resource.settings, "shared", False)
        taken.append(name)
        if taken.count(name) > 1:
            name += f":{taken.count(name)}"
        is_in_a_database = target.connection is not None and target.connection.name != job.engine
        writer = Writer(
            name=name,
            node=node.name,
            number=number,
            kind=target.kind,
            address=digest(target.address, key),
            code=digest(repr(node.script.code), key) if target.resource is None else "",
            table="".join(target.table[-1:]).lower(),
            sources=sources,
            has_a_ledger=is_in_a_database and (has_a_past or target.kind == "append"),
            is_dated=target.address != moved.address,
            loads_by_date=loads_by_date,
            is_shared=node.settings.shared or says_shared,
        )
        if isinstance(target.resource, DatabaseTable):
            writer = _in_its_mode(writer, target.resource.settings)
        if writer.syncs_a_table:
            copied = "" if job.engine else copied_input(node, number)
            writer = replace_fields(writer, has_a_ledger=is_in_a_database, copied_input=copied)
        if isinstance(target.resource, Destination) and target.kind == "groups":
            policy = _on_lost_partitions(job, node, target.resource.settings)
            writer = replace_fields(writer, on_lost_partitions=policy, closes_keys=policy == "remove")
        yield writer


def copied_input(node: Node, number: int) -> str:
    """Returns the input of a write that is `COPY (SELECT * FROM {{ input }}) TO …`."""
    block = [block for block in node.script.blocks if block.role == "write"][number]
    code = [token for token in block.tokens if token.is_code]
    names = [token.name for token in code if token.kind == "ref"]
    words = " ".join("ref" if token.kind == "ref" else token.keyword or token.text for token in code)
    is_a_copy = words in ("COPY ( SELECT * FROM ref ) TO ref", "COPY ( FROM ref ) TO ref", "COPY ref TO ref")
    return names[0] if is_a_copy and names[0] in node.all_inputs else ""


def _on_lost_partitions(job: Job, node: Node, settings: DestinationSettings) -> LostPartitions:
    if settings.mode == "sync":
        return "remove"
    has_only_some = settings.only_new or job.loads_by_date(node.name) or "run_date" in node.script.built_ins_used
    if has_only_some:
        return "leave"
    return "remove" if whole_table_sent_by(job, node) else "ask"


def _address_of(resource: Resource, table: tuple[str, ...], root: Path) -> str:
    if isinstance(resource, Destination):
        return _from_root(resource.address, root)
    if isinstance(resource, RemoteFolder):
        return resource.address
    if isinstance(resource, Request):
        # With other credentials, the same URL belongs to another account.
        home = None
        if resource.connection:
            home = sorted(resource.connection.values.items())
        return repr((home, resource.settings.url, resource.settings.query, resource.settings.headers))
    connection = database_of(resource)
    assert connection
    file = connection.path("path")
    if file:
        server = [_from_root(os.path.realpath(file), root)]
    else:
        server = [connection.get(setting) or "" for setting in ("host", "port", "database", "url")]
    return repr((connection.type.name, server, [part.lower() for part in table]))


def _address_of_a_function(arguments: Arguments) -> str:
    """Only what the function is given can make it send to one place in this environment, and to another in that."""
    connections = sorted((name, sorted(each.values.items())) for name, each in arguments.connections.items())
    return repr((connections, sorted(arguments.variables.items()), arguments.today.get("environment")))


def _from_root(address: str, root: Path) -> str:
    """Makes a path inside the project relative to its root, so that moving the project changes nothing."""
    return address.removeprefix(os.path.realpath(root) + "/")
