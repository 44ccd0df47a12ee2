"""A job's exports taken together: which are written as one, in what order, and which would destroy data."""

from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from msgspec import Struct

from querylane_tui.core.connectors.resource_settings import name_parts
from querylane_tui.core.connectors.resources import (
    DatabaseTable,
    Destination,
    RemoteFiles,
    RemoteFolder,
    Resource,
    SourceFiles,
    database_of,
)
from querylane_tui.core.problems import Problem
from querylane_tui.core.project.arguments import resolve_arguments
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.placeholders import names_in
from querylane_tui.core.project.project import Environment
from querylane_tui.core.project.replacing import whole_table_sent_by, why_not_in_this_mode
from querylane_tui.core.sql.tables_read import tables_named_in

_Group = tuple[str, ...]


class Exports(Struct):
    groups: list[list[str]] = []
    """The groups of exports, in order.

    A group shares a database connection or a workbook, and takes effect together.
    """
    workbooks: list[set[str]] = []
    problems: list[tuple[str, Problem]] = []
    """The problems, each with the name of its export."""


def plan_exports(job: Job, environment: Environment) -> Exports:
    names = [name for name, node in job.nodes.items() if node.is_export]
    if not names:
        return Exports()
    resources = {
        node.name: resolve_arguments(node, environment).resources
        for node in job.nodes.values()
        if node.script.kind.resource_types and not node.problems
    }
    by_database: dict[str, list[str]] = {}
    by_workbook: dict[str, list[str]] = {}
    for name in names:
        for target in resources.get(name, {}).values():
            connection = database_of(target)
            # A Python export opens its connections by itself, so it has no part in our transaction.
            if connection and connection.is_database and not job.nodes[name].script.program:
                by_database.setdefault(connection.name, []).append(name)
            elif isinstance(target, Destination) and target.settings.sheet:
                by_workbook.setdefault(target.address, []).append(name)
    waits = _groups_and_their_waits(job, names, [*by_database.values(), *by_workbook.values()])
    return Exports(
        groups=_in_order(waits),
        workbooks=[set(sheets) for sheets in by_workbook.values()],
        problems=[*_clashes(job, resources), *_destructive_writes(job, resources), *_split_groups(job, waits)],
    )


def _groups_and_their_waits(job: Job, names: list[str], sharing: list[list[str]]) -> dict[_Group, set[_Group]]:
    """Joins the exports that share something into groups. Returns, for each group, the groups that it waits for."""
    group_of: dict[str, _Group] = {name: (name,) for name in names}
    for sharers in sharing:
        joined = tuple(name for name in names if any(name in group_of[each] for each in sharers))
        group_of |= dict.fromkeys(joined, joined)
    waits = {}
    for group in group_of.values():
        # A node with a mistake may not be known as an export, and is reported by itself.
        awaited = (other for name in group for other in job.nodes[name].after if other in group_of)
        waits[group] = {group_of[other] for other in awaited} - {group}
    return waits


def _in_order(waits: Mapping[_Group, set[_Group]]) -> list[list[str]]:
    """Orders the groups even if they form a cycle, since a partial run may leave the cycle out."""
    remaining = list(waits)
    ordered = []
    while remaining:
        free = (group for group in remaining if waits[group].isdisjoint(remaining))
        group = next(free, remaining[0])
        ordered.append(list(group))
        remaining.remove(group)
    return ordered


def _split_groups(job: Job, waits: Mapping[_Group, set[_Group]]) -> Iterator[tuple[str, Problem]]:
    """Finds an `after` that would put an export between two that are written together."""
    try:
        TopologicalSorter(waits).prepare()
    except CycleError as cycle:
        group = max(cycle.args[1], key=len)
        if len(group) > 1:
            complaint = f"{' and '.join(group)} are written together, so no other export can come between them."
            problem = job.nodes[group[-1]].place("after").problem(complaint)
            yield from ((name, problem) for name in group)


def _destructive_writes(job: Job, resources: Mapping[str, Mapping[str, Resource]]) -> Iterator[tuple[str, Problem]]:
    """Finds each write that would drop rows which it doesn't know, or add the same ones on every run."""
    for name, own in resources.items():
        node = job.nodes[name]
        for param, target in own.items() if node.is_export else ():
            complaint = None
            if isinstance(target, DatabaseTable):
                complaint = _complaint_about_a_table(job, node, target, resources)
            elif isinstance(target, Destination | RemoteFolder) and (sources := job.sources_of(name)):
                given = node.settings.params.get(param, node.script.params[param].default)
                complaint = target.settings.why_not_below(sources[0], is_dated="run_date" in names_in(given))
            if complaint:
                yield name, node.place("params", param).problem(complaint)


def _complaint_about_a_table(
    job: Job, node: Node, target: DatabaseTable, resources: Mapping[str, Mapping[str, Resource]]
) -> str | None:
    settings = target.settings
    if "mode" not in settings.model_fields_set and (new_rows := whole_table_sent_by(job, node)):
        return (
            f"Every run would append the whole kept table again. Read {new_rows}, which has what a run added or changed,"
            ' or set mode = "sync" to keep the tables equal. If each run is to add all rows, set mode = "append".'
        )
    if target.connection.name == job.engine:
        is_a_whole_history = settings.mode == "history" and not job.sources_of(node.name)
        if settings.mode == "sync" or (settings.deletes and not is_a_whole_history):
            return 'A table of the cluster has no transaction for several changes. Use mode = "replace" on all rows.'
    if (settings.mode == "sync" or settings.deletes) and (reader := _reader_of(job, node, target, resources)):
        return (
            f"This would delete rows from {settings.name} on {target.connection.name}, which {reader} reads, such as"
            " those that have come since it did. Write to another table or connection."
        )
    roots = [each for each in job.feeders([node.name]) if not job.nodes[each].inputs]
    # With the table's own rows among its inputs, the job may well keep the earlier ones.
    reads_it = any(
        database_of(each) is target.connection
        for root in roots
        if not job.nodes[root].is_incremental
        for each in resources.get(root, {}).values()
    )
    if reads_it and settings.mode == "replace":
        return None
    return why_not_in_this_mode(job, node.name, settings)


def _reader_of(
    job: Job, node: Node, target: DatabaseTable, resources: Mapping[str, Mapping[str, Resource]]
) -> str | None:
    """Returns a node whose rows the export gets, and that reads them from the very table which it writes."""
    written = _in_its_schema(name_parts(target.settings.name))
    for above in sorted(job.feeders([node.name]) & resources.keys()):
        for resource in resources[above].values():
            connection = database_of(resource)
            if connection is None or connection.values != target.connection.values:
                continue
            if isinstance(resource, DatabaseTable):
                names = [name_parts(resource.settings.name)]
            else:
                names = list(tables_named_in(job.nodes[above].script))
            if written in map(_in_its_schema, names):
                return above
    return None


def _in_its_schema(parts: Sequence[str]) -> tuple[str, str]:
    """Returns a table's schema and name, in a form that is equal whether or not the usual schema is spelled out."""
    schema, name = ["", *(part.lower() for part in parts)][-2:]
    return "" if schema in ("public", "main") else schema, name


def _clashes(job: Job, resources: Mapping[str, Mapping[str, Resource]]) -> Iterator[tuple[str, Problem]]:
    """Finds the files that two exports write, and those that an export would write over its own source."""
    writers: dict[str, list[tuple[str, str | None]]] = {}
    for name, own in resources.items():
        for param, target in own.items():
            if not isinstance(target, Destination | RemoteFolder):
                continue
            address = target.address
            path = target.settings.path
            sheet = target.settings.sheet
            complaints = []
            rivals = [other for other, its_sheet in writers.get(address, []) if _may_be_one_sheet(sheet, its_sheet)]
            if rivals:
                complaints.append(f"{rivals[0]} writes {path} too, and only one would be left.")
                if address.lower().endswith(".xlsx"):
                    complaints[0] += " For one workbook, give each its own `sheet`."
            writers.setdefault(address, []).append((name, sheet))
            for above in sorted(job.ancestors([name]) & resources.keys()):
                sources = [each for each in resources[above].values() if isinstance(each, SourceFiles | RemoteFiles)]
                if any(source.includes(address) for source in sources):
                    complaints.append(f"This would overwrite {path}, which {above} reads. Write to another file.")
            for complaint in complaints:
                yield name, job.nodes[name].place("params", param).problem(complaint)


def _may_be_one_sheet(one: str | None, other: str | None) -> bool:
    return not one or not other or one.lower() == other.lower()
