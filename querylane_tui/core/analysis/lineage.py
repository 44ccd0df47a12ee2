"""Follows a column through a job, up to its sources and down to what it feeds."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from querylane_tui.core.analysis.snapshot import Snapshot
from querylane_tui.core.connectors.write_modes import VALID_FROM, VALID_TO
from querylane_tui.core.gates.check import reasons_column
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.arguments import resolve_arguments
from querylane_tui.core.project.job import Node, reachable
from querylane_tui.core.project.selection import in_order_of_need
from querylane_tui.core.run.planning.staleness import NodeState
from querylane_tui.core.sql.lineage import CannotTell, origins
from querylane_tui.core.sql.script import Block
from querylane_tui.core.sql.statements import compile_block
from querylane_tui.store.records import NodeReport

TableId = tuple[str, str]
"""A node's name, and the name of one of its outputs or writes, or of a file or request that it reads."""


class ColumnId(NamedTuple):
    table: TableId
    column: str


@dataclass
class Derivation:
    """How one column is made."""

    line: int
    reads: set[ColumnId] = field(default_factory=set)
    remark: str = ""
    is_whole: bool = True


@dataclass
class _Traced:
    line: int
    columns: dict[str, Derivation] = field(default_factory=dict)
    reads: set[TableId] = field(default_factory=set)
    obstacle: str | None = None


@dataclass(frozen=True)
class Hop:
    depth: int
    node: str
    label: str
    line: int
    remark: str
    is_certain: bool = True


class ColumnLineage:
    def __init__(self, snapshot: Snapshot, job: str, around: str) -> None:
        """Here and in what it yields, a node of any job but `job` is called `job/node`."""
        self._job = job
        self._environment = snapshot.environment
        self._tables: dict[TableId, _Traced] = {}
        self._nodes: dict[str, tuple[Node, NodeState]] = {}
        parents: dict[str, list[str]] = {}
        for owner in in_order_of_need(view.job for view in snapshot.jobs.values()):
            for node in owner.nodes.values():
                name = self._named(owner.name, node.name)
                self._nodes[name] = node, snapshot.jobs[owner.name].states[node.name]
                parents[name] = [self._named(owner.name, each.node) for each in node.all_inputs.values()]
        children: dict[str, list[str]] = {name: [] for name in parents}
        for name, above in parents.items():
            for parent in above:
                children[parent].append(name)
        below = reachable(children, [around]) | {around}
        needed = reachable(parents, below) | below
        for name in self._nodes:
            if name in needed:
                self._trace(name)
        self._readers: dict[TableId, list[TableId]] = {}
        for table, traced in self._tables.items():
            for read in traced.reads:
                self._readers.setdefault(read, []).append(table)

    def columns_of(self, table: TableId) -> list[str]:
        return list(self._tables[table].columns) if table in self._tables else []

    def upstream(self, column_id: ColumnId) -> Iterator[Hop]:
        """Yields the column itself, and then the columns that it comes from."""
        pending = [(0, self._in_stored_case(column_id))]
        seen = set()
        while pending:
            depth, column_id = pending.pop()
            yield self._hop(depth, column_id)
            derivation = self._derivation(column_id)
            if derivation and column_id not in seen:
                seen.add(column_id)
                pending += [(depth + 1, each) for each in sorted(derivation.reads, reverse=True)]

    def downstream(self, column_id: ColumnId) -> Iterator[Hop]:
        pending = [(0, self._in_stored_case(column_id))]
        seen = set()
        while pending:
            depth, column_id = pending.pop()
            if depth:
                yield self._hop(depth, column_id)
            if column_id in seen:
                continue
            for table in self._readers.get(column_id.table, []):
                traced = self._tables[table]
                fed = [name for name, derivation in traced.columns.items() if column_id in derivation.reads]
                pending += [(depth + 1, ColumnId(table, name)) for name in reversed(fed)]
                vague = [
                    name for name, derivation in traced.columns.items() if not derivation.is_whole and name not in fed
                ]
                why = traced.obstacle or (vague and f"it may feed {', '.join(vague)}")
                if why:
                    yield Hop(depth + 1, table[0], self._label(table), traced.line, f"Can't tell: {why}", False)
            seen.add(column_id)

    def _named(self, owner: str, node: str) -> str:
        """Returns the tracer's name for what the job `owner` calls `node`."""
        if "/" not in node:
            node = f"{owner}/{node}"
        return node.removeprefix(f"{self._job}/")

    def _derivation(self, column_id: ColumnId) -> Derivation | None:
        if column_id.table in self._tables:
            return self._tables[column_id.table].columns.get(column_id.column)
        return None

    def _in_stored_case(self, column_id: ColumnId) -> ColumnId:
        names = self._tables.get(column_id.table, _Traced(1)).columns
        return ColumnId(
            column_id.table,
            next((name for name in names if name.lower() == column_id.column.lower()), column_id.column),
        )

    def _label(self, table: TableId) -> str:
        node, _ = self._nodes[table[0]]
        if node.is_export or node.script.outputs == [table[1]]:
            return table[0]
        return ".".join(table)

    def _hop(self, depth: int, column_id: ColumnId) -> Hop:
        traced = self._tables.get(column_id.table, _Traced(1))
        derivation = self._derivation(column_id)
        label = f"{self._label(column_id.table)}: {column_id.column}"
        if derivation is None or traced.obstacle:
            why = traced.obstacle or "its code has no such column now"
            return Hop(depth, column_id.table[0], label, traced.line, f"Can't tell: {why}", False)
        if derivation.is_whole:
            remark = derivation.remark
        else:
            remark = f"Can't tell all of: {derivation.remark}"
        return Hop(depth, column_id.table[0], label, derivation.line, remark, derivation.is_whole)

    def _trace(self, path: str) -> None:
        node, state = self._nodes[path]
        owner = path.rpartition("/")[0] or self._job
        last = state.published
        if state.failure and state.failure.report.outputs:
            last = state.failure
        report = last.report if last else NodeReport()
        tables: dict[str, TableId] = {
            name: (self._named(owner, parent), output) for name, (parent, output) in node.all_inputs.items()
        }
        for name, columns in report.sources.items():
            param = node.script.params.get(name)
            if param:
                tables[name] = path, name
                derivation = {
                    each.name: Derivation(param.line, remark=f"read from the {param.type}") for each in columns
                }
                self._tables[path, name] = _Traced(param.line, derivation)
        for block in (each for each in node.script.blocks if each.role in ("output", "write")):
            stored = report.outputs.get(block.name)
            traced = _Traced(block.line)
            self._tables[path, block.name] = traced
            names = [each.name for each in stored.columns] if stored else []
            try:
                self._trace_block(node, block, tables, traced, names, is_current=state.state == "valid")
            except CannotTell as why:
                traced.obstacle = str(why)
                traced.columns = {name: Derivation(block.line) for name in names}
            tables[block.name] = path, block.name
            if node.keep and block.name == node.kept_output:
                self._add_what_keeping_adds(path, node, traced, names)
        for rejected, output in node.rejected.items():
            kept = self._tables.get((path, output))
            if kept:
                derivation = kept.columns | {
                    reasons_column(kept.columns): Derivation(kept.line, remark="added by quarantine")
                }
                self._tables[path, rejected] = _Traced(kept.line, derivation, kept.reads, kept.obstacle)

    def _add_what_keeping_adds(self, path: str, node: Node, table: _Traced, stored: list[str]) -> None:
        assert node.keep
        for name in stored:
            if node.keep.mode == "history" and name in (VALID_FROM, VALID_TO):
                table.columns[name] = Derivation(table.line, remark="added by keep")
            table.columns.setdefault(name, Derivation(table.line, remark="kept from earlier rows", is_whole=False))
        kept = path, node.kept_output
        passed_on = {name: Derivation(table.line, {ColumnId(kept, name)}) for name in table.columns}
        self._tables[path, node.new_output] = _Traced(table.line, passed_on, {kept})

    def _trace_block(
        self,
        node: Node,
        block: Block,
        tables: dict[str, TableId],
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
        if block.is_python:
            raise CannotTell("it is Python")
        if step.native:
            raise CannotTell(f"it runs on {block.connection}")
        known = {name: list(self._tables[table].columns) for name, table in used.items() if table in self._tables}
        found = origins(
            step.query, {name: columns for name, columns in known.items() if columns}, node.script.dialect.name
        )
        # A kept table has its columns in the order in which they first came, whatever the code says today.
        is_kept = node.keep is not None and block.name == node.kept_output
        is_in_order = is_current and bool(stored) and not is_kept
        if is_in_order and len(stored) != len(found):
            raise CannotTell("its columns depend on the data")
        stored_names = {name.lower(): name for name in stored}
        for position, origin in enumerate(found):
            if is_in_order:
                name = stored[position]
            else:
                name = stored_names.get(origin.name, origin.name)
            reads = {ColumnId(used[table], column) for table, column in origin.reads}
            is_passed_on = [each.column.lower() for each in reads] == [origin.sql.strip('"`')]
            traced.columns[name] = Derivation(
                origin.line, reads, "" if is_passed_on and origin.is_whole else origin.sql, origin.is_whole
            )
