"""The tables and names that the editor knows, for the selected node or the console."""

from collections.abc import Iterator

from querylane_tui.core.analysis.snapshot import JobView, input_columns
from querylane_tui.core.editing.completion import Vocabulary
from querylane_tui.core.editing.query_scope import TablePath
from querylane_tui.core.project.job import Node
from querylane_tui.core.sql.dialect import Dialect
from querylane_tui.core.sql.structure import tables_in
from querylane_tui.screens.shared.dialogs import Option
from querylane_tui.screens.shared.requests import LoadSchema
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.store.records import Column


def vocabulary_of(state: WorkspaceState) -> Vocabulary:
    databases = [name for name, each in state.snapshot.environment.connections.items() if each.is_database]
    tables: dict[TablePath, list[Column]] = {}
    nodes = []
    foreign_nodes = []
    connections = {}
    if state.is_in_console:
        tables = {(table.job, table.name): table.columns for table in state.snapshot.catalog.tables}
        connections = {name: name for name in databases}
    elif state.view and state.node:
        nodes = _possible_inputs(state.view, state.node)
        if state.node.has_own_code:
            wired = state.node.settings.inputs.values()
            foreign_nodes = [name for name in state.snapshot.readable_from(state.view.job) if name not in wired]
        tables = {(name,): _columns_of(state.view, name) for name in nodes}
        tables |= {(name,): columns for name, columns in input_columns(state.view, state.node).items()}
        for name, param in state.node.script.params.items():
            given = state.node.settings.params.get(name, param.default)
            if param.type == "connection" and given in databases:
                connections[name] = given
    for name, connection in connections.items():
        tables |= {(name, *path): columns for path, columns in state.schemas.get(connection, {}).items()}
    macros = [] if state.node and state.node.engine else list(state.snapshot.project.macros.by_name.values())
    return Vocabulary(
        tables,
        nodes,
        connections,
        is_console=state.is_in_console,
        macros=macros,
        variables=list(state.snapshot.environment.variables),
        foreign_nodes=foreign_nodes,
        descriptions=_descriptions(state),
    )


def _descriptions(state: WorkspaceState) -> dict[str, str]:
    """Takes them from a node's inputs or, in the console, from every node. A name that two describe otherwise has none."""
    nodes = {
        f"{job}/{name}": node for job, view in state.snapshot.jobs.items() for name, node in view.job.nodes.items()
    }
    if state.view and state.node:
        sources = [source.node for source in state.node.all_inputs.values()]
        labels = [name if "/" in name else f"{state.view.job.name}/{name}" for name in sources]
        nodes = {label: nodes[label] for label in labels if label in nodes}
    texts: dict[str, set[str]] = {}
    for node in nodes.values():
        for name, description in node.settings.columns.items():
            texts.setdefault(name.lower(), set()).add(" ".join(description.split()))
    return {name: found.pop() for name, found in texts.items() if len(found) == 1}


def schema_options(known: Vocabulary) -> Iterator[Option]:
    """Yields each table and its columns. An option's value is the table's path, and a column's name or None."""
    for path, columns in known.tables.items():
        table = ".".join(path)
        yield Option(table, (path, None), "table")
        for column in columns:
            yield Option(f"  {column.name}", (path, column.name), f"{column.type.lower()} · {table}")
    for name in known.connections:
        if not any(path[0] == name for path in known.tables):
            yield Option(name, ((name,), None), "connection")


def schemas_named_in(text: str, known: Vocabulary, dialect: Dialect) -> Iterator[LoadSchema]:
    """Yields a request for each connection that the text names, and for each of its tables there that exists."""
    for table in tables_in(list(dialect.scan(text))):
        name, *rest = table.path
        if name not in known.connections:
            continue
        yield LoadSchema(known.connections[name])
        wanted = [part.lower() for part in rest]
        for path in known.tables:
            if rest and path[0] == name and [part.lower() for part in path[-len(rest) :]] == wanted:
                yield LoadSchema(known.connections[name], path[1:])


def _possible_inputs(view: JobView, node: Node) -> list[str]:
    barred = view.job.descendants([node.name]) | {node.name}
    return [name for name, other in view.job.nodes.items() if name not in barred and other.readable]


def _columns_of(view: JobView, node: str) -> list[Column]:
    published = view.states[node].published
    if published is None:
        return []
    outputs = published.report.main_outputs
    if len(outputs) != 1:
        return []
    return published.report.outputs[outputs[0]].columns
