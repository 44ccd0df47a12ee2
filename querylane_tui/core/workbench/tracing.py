"""Follows a column through a job, up to its sources and down to what it feeds."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from querylane_tui.core.connectors.files.header import unique_names
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.arguments import resolve_arguments
from querylane_tui.core.project.job import Node
from querylane_tui.core.project.project import Environment
from querylane_tui.core.sql.lineage import CannotTell, origins
from querylane_tui.core.sql.script import Block
from querylane_tui.core.sql.statements import compile_block
from querylane_tui.core.workbench.snapshot import JobView

Table = tuple[str, str]
"""A node, and an output or a write of it, or a file or request that it reads."""


class Place(NamedTuple):
    table: Table
    column: str


@dataclass
class Made:
    line: int
    reads: set[Place] = field(default_factory=set)
    remark: str = ""
    is_whole: bool = True


@dataclass
class _Traced:
    line: int
    columns: dict[str, Made] = field(default_factory=dict)
    reads: set[Table] = field(default_factory=set)
    obstacle: str | None = None


@dataclass(frozen=True)
class Hop:
    depth: int
    node: str
    label: str
    line: int
    remark: str
    is_certain: bool = True


class Tracer:
    def __init__(self, view: JobView, environment: Environment, around: str) -> None:
        self._view, self._environment = view, environment
        self._tables: dict[Table, _Traced] = {}
        below = view.job.descendants([around]) | {around}
        needed = view.job.ancestors(below) | below
        for node in view.job.nodes.values():
            if node.name in needed:
                self._trace(node)
        self._readers: dict[Table, list[Table]] = {}
        for table, traced in self._tables.items():
            for read in traced.reads:
                self._readers.setdefault(read, []).append(table)

    def upstream(self, place: Place) -> Iterator[Hop]:
        """The column itself, and then what it comes from."""
        pending, seen = [(0, self._spelled(place))], set()
        while pending:
            depth, place = pending.pop()
            yield self._hop(depth, place)
            if place not in seen and (made := self._made(place)):
                seen.add(place)
                pending += [(depth + 1, each) for each in sorted(made.reads, reverse=True)]

    def downstream(self, place: Place) -> Iterator[Hop]:
        pending, seen = [(0, self._spelled(place))], set()
        while pending:
            depth, place = pending.pop()
            if depth:
                yield self._hop(depth, place)
            for table in self._readers.get(place.table, []) if place not in seen else ():
                traced = self._tables[table]
                fed = [name for name, made in traced.columns.items() if place in made.reads]
                pending += [(depth + 1, Place(table, name)) for name in reversed(fed)]
                vague = [name for name, made in traced.columns.items() if not made.is_whole and name not in fed]
                if why := traced.obstacle or (vague and f"it may feed {', '.join(vague)}"):
                    yield Hop(depth + 1, table[0], self._label(table), traced.line, f"Can't tell: {why}", False)
            seen.add(place)

    def _made(self, place: Place) -> Made | None:
        return self._tables[place.table].columns.get(place.column) if place.table in self._tables else None

    def _spelled(self, place: Place) -> Place:
        names = self._tables[place.table].columns if place.table in self._tables else ()
        return Place(place.table, next((name for name in names if name.lower() == place.column.lower()), place.column))

    def _label(self, table: Table) -> str:
        node = self._view.job.nodes[table[0]]
        return node.name if node.is_export or node.script.outputs == [table[1]] else ".".join(table)

    def _hop(self, depth: int, place: Place) -> Hop:
        traced, made = self._tables.get(place.table, _Traced(1)), self._made(place)
        label = f"{self._label(place.table)}: {place.column}"
        if made is None or traced.obstacle:
            why = traced.obstacle or "its code has no such column now"
            return Hop(depth, place.table[0], label, traced.line, f"Can't tell: {why}", False)
        remark = made.remark if made.is_whole else f"Can't tell all of: {made.remark}"
        return Hop(depth, place.table[0], label, made.line, remark, made.is_whole)

    def _trace(self, node: Node) -> None:
        state = self._view.states[node.name]
        last = state.failure if state.failure and state.failure.report.outputs else state.published
        tables: dict[str, Table] = {name: (parent, output) for name, (parent, output) in node.inputs.items()}
        for name, columns in last.report.sources.items() if last else ():
            if param := node.script.params.get(name):
                tables[name] = node.name, name
                made = {each.name: Made(param.line, remark=f"read from the {param.type}") for each in columns}
                self._tables[node.name, name] = _Traced(param.line, made)
        for block in (each for each in node.script.blocks if each.role in ("output", "write")):
            stored = last.report.outputs.get(block.name) if last else None
            traced = self._tables[node.name, block.name] = _Traced(block.line)
            names = [each.name for each in stored.columns] if stored else []
            try:
                self._trace_block(node, block, tables, traced, names, is_current=state.state == "valid")
            except CannotTell as why:
                traced.obstacle, traced.columns = str(why), {name: Made(block.line) for name in names}
            tables[block.name] = node.name, block.name
        for rejected, output in node.rejected.items():
            if kept := self._tables.get((node.name, output)):
                made = kept.columns | {
                    unique_names([*kept.columns, "reasons"])[-1]: Made(kept.line, remark="added by quarantine")
                }
                self._tables[node.name, rejected] = _Traced(kept.line, made, kept.reads, kept.obstacle)

    def _trace_block(
        self,
        node: Node,
        block: Block,
        tables: dict[str, Table],
        traced: _Traced,
        stored: list[str],
        *,
        is_current: bool,
    ) -> None:
        used = {
            token.name: tables[token.name] for token in block.tokens if token.kind == "ref" and token.name in tables
        }
        traced.reads = set(used.values())
        arguments = resolve_arguments(node, self._environment)
        if node.problems or arguments.problems:
            raise CannotTell("the node has a problem")
        try:
            step = compile_block(node.script, block, arguments.values | arguments.today)
        except NodeError as error:
            raise CannotTell("the node has a problem") from error
        if step.native:
            raise CannotTell(f"it runs on {block.connection}")
        known = {name: list(self._tables[table].columns) for name, table in used.items() if table in self._tables}
        found = origins(
            step.query, {name: columns for name, columns in known.items() if columns}, node.script.dialect.name
        )
        if is_current and stored and len(stored) != len(found):
            raise CannotTell("its columns depend on the data")
        spelled = {name.lower(): name for name in stored}
        for position, origin in enumerate(found):
            name = stored[position] if is_current and stored else spelled.get(origin.name, origin.name)
            reads = {Place(used[table], column) for table, column in origin.reads}
            is_passed_on = [each.column.lower() for each in reads] == [origin.sql.strip('"`')]
            traced.columns[name] = Made(
                origin.line, reads, "" if is_passed_on and origin.is_whole else origin.sql, origin.is_whole
            )
