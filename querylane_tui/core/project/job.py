"""A job: its nodes and the graph between them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from querylane_tui.core.engines.base import Inspector
from querylane_tui.core.engines.engine_type import EngineType
from querylane_tui.core.engines.registry import LOCAL_ENGINE
from querylane_tui.core.gates.check import Check, rejected_name
from querylane_tui.core.problems import BadRequest, Place, Problem, unknown
from querylane_tui.core.project.models import Chart, NodeSettings
from querylane_tui.core.project.schedule import Schedule
from querylane_tui.core.project.toml_file import TomlFile
from querylane_tui.core.sql.script import Script


class Source(NamedTuple):
    """The output that an input reads."""

    node: str
    output: str


@dataclass
class Node:
    name: str
    job_file: TomlFile
    script: Script
    engine: str | None = None
    """The connection that runs the node's SQL, if this machine doesn't."""
    engine_type: EngineType = LOCAL_ENGINE
    settings: NodeSettings = field(default_factory=NodeSettings)
    chart: Chart | None = None
    checks: list[Check] = field(default_factory=list)
    inputs: dict[str, Source] = field(default_factory=dict)
    referred: dict[str, Source] = field(default_factory=dict)
    """The output that each of the node's checks refers to, by the check's `to`."""
    after: list[str] = field(default_factory=list)
    """The exports that this one waits for."""
    problems: list[Problem] = field(default_factory=list)

    @property
    def is_export(self) -> bool:
        return self.script.kind.writes_outside

    @property
    def is_source(self) -> bool:
        return self.script.kind.reads_outside

    @property
    def is_incremental(self) -> bool:
        """Whether a run of the node reads only what is new."""
        return bool(self.tracked)

    @cached_property
    def tracked(self) -> list[str]:
        """What the node keeps progress of: `parameter(column)` for a watermark, and the parameter's name for new files."""
        found = []
        for name, param in self.script.params.items():
            given = self.settings.params.get(name, param.default)
            if param.type == "watermark":
                found.append(f"{name}({param.argument})")
            elif isinstance(given, dict) and given.get("only") == "new":
                found.append(name)
        return found

    @property
    def has_own_code(self) -> bool:
        return self.script.file.startswith("jobs/")

    @property
    def table(self) -> dict[str, Any]:
        """The node's table in `job.toml`, as it is written."""
        tables = self.job_file.data.get("nodes")
        table = None
        if isinstance(tables, dict):
            table = tables.get(self.name)
        if not isinstance(table, dict):
            return {}
        return table

    @property
    def check_tables(self) -> list[Any]:
        """The checks as they are written, including invalid ones."""
        checks = self.table.get("checks")
        if not isinstance(checks, list):
            return []
        return checks

    @property
    def read_nodes(self) -> list[str]:
        """The nodes whose rows this node reads, in its SQL or in a check."""
        return [source.node for source in (*self.inputs.values(), *self.referred.values())]

    @property
    def parents(self) -> list[str]:
        return list(dict.fromkeys([*self.read_nodes, *self.after]))

    @property
    def can_stop(self) -> bool:
        """Whether the node has a check, a test or a message that could keep the job's exports from being written."""
        blocks = [block for block in self.script.blocks if block.role in ("message", "test")]
        has_unreadable_checks = len(self.checks) < len(self.check_tables)
        return (
            any(block.severity == "error" for block in blocks)
            or any(check.can_stop for check in self.checks)
            or has_unreadable_checks
            or bool(self.script.problems)
        )

    @property
    def rejected(self) -> dict[str, str]:
        """The outputs that quarantine adds, each with the output that its rows are taken from."""
        left = (check.output or "".join(self.checkable[:1]) for check in self.checks if check.on_fail == "quarantine")
        return {rejected_name(output): output for output in left}

    @property
    def checkable(self) -> list[str]:
        """The tables that the node's checks can read."""
        if self.is_export:
            return list(self.script.inputs)
        return self.script.outputs

    @property
    def checked_sources(self) -> dict[str, Source]:
        """Where each table that the checks can read is stored."""
        if self.is_export:
            return self.inputs
        return {name: Source(self.name, name) for name in self.checkable}

    @property
    def readable(self) -> dict[str, Source]:
        """The node's outputs, by what an input or a `to` calls them."""
        outputs = self.script.outputs
        found = {}
        for name in [*outputs, *self.rejected]:
            reference = self.name if outputs == [name] else f"{self.name}.{name}"
            found[reference] = Source(self.name, name)
        return found

    def inspector(self) -> Inspector:
        return self.engine_type.inspector(self.engine)

    def place(self, *key: str | int) -> Place:
        """Returns where a key of the node's table is in `job.toml`."""
        return self.job_file.place("nodes", self.name, *key)

    def place_in_code(self, line: int) -> Place:
        """Returns a line of the node's SQL or, if the user didn't write that SQL, its table in `job.toml`."""
        if self.script.file:
            return Place(self.script.file, line)
        return self.place()


@dataclass
class Job:
    name: str
    file: TomlFile
    nodes: dict[str, Node] = field(default_factory=dict)
    """The nodes, in run order."""
    schedule: Schedule | None = None
    engine: str | None = None
    """The connection that runs the job's SQL, if this machine doesn't."""
    engine_type: EngineType = LOCAL_ENGINE
    problems: list[Problem] = field(default_factory=list)
    """The problems that keep every node from running."""

    @property
    def all_problems(self) -> list[Problem]:
        return sorted({*self.problems, *(problem for node in self.nodes.values() for problem in node.problems)})

    @cached_property
    def parents(self) -> dict[str, list[str]]:
        return {name: node.parents for name, node in self.nodes.items()}

    @cached_property
    def children(self) -> dict[str, list[str]]:
        children: dict[str, list[str]] = {name: [] for name in self.nodes}
        for name, parents in self.parents.items():
            for parent in parents:
                children[parent].append(name)
        return children

    def inspector(self) -> Inspector:
        return self.engine_type.inspector(self.engine)

    def node(self, name: str) -> Node:
        if name not in self.nodes:
            raise BadRequest(unknown("node", name, self.nodes))
        return self.nodes[name]

    def ancestors(self, names: Iterable[str]) -> set[str]:
        return _reachable(self.parents, names)

    def descendants(self, names: Iterable[str]) -> set[str]:
        return _reachable(self.children, names)

    def feeders(self, names: Iterable[str]) -> set[str]:
        """Returns the ancestors whose rows reach these nodes. Parents through `after` and `references` don't count."""
        return _reachable(self._inputs, names)

    def sources_of(self, name: str) -> list[str]:
        """Returns the nearest incremental nodes whose rows reach this node."""
        inputs = self._inputs[name]
        reached = {*inputs, *_reachable(self._inputs_up_to_sources, inputs)}
        return sorted(each for each in reached if self.nodes[each].is_incremental)

    @cached_property
    def _inputs_up_to_sources(self) -> dict[str, list[str]]:
        incremental = {name: list[str]() for name, node in self.nodes.items() if node.is_incremental}
        return self._inputs | incremental

    @cached_property
    def _inputs(self) -> dict[str, list[str]]:
        return {name: [source.node for source in node.inputs.values()] for name, node in self.nodes.items()}


def _reachable(edges: Mapping[str, list[str]], starts: Iterable[str]) -> set[str]:
    found: set[str] = set()
    pending = list(starts)
    while pending:
        new = set(edges[pending.pop()]) - found
        found |= new
        pending += new
    return found
