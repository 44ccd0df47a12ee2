"""A job: its nodes and the graph between them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from querylane_tui.core.engines.base import Inspector
from querylane_tui.core.engines.engine_type import EngineType
from querylane_tui.core.engines.registry import LOCAL_ENGINE
from querylane_tui.core.gates.check import Check, referred_table, rejected_name
from querylane_tui.core.problems import BadRequest, Place, Problem, unknown
from querylane_tui.core.project.models import Chart, Keep, NodeSettings
from querylane_tui.core.project.placeholders import names_in
from querylane_tui.core.project.schedule import Schedule
from querylane_tui.core.project.toml_file import TomlFile
from querylane_tui.core.settings import Key
from querylane_tui.core.sql.script import Script


class Source(NamedTuple):
    """The output that an input reads."""

    node: str
    """A node of the same job, or `job/node` for one of another."""
    output: str

    @property
    def label(self) -> str:
        return f"{self.node}.{self.output}"

    def split(self) -> tuple[str, "Source"]:
        """Returns the other job's name, and the source as that job calls it."""
        job, _, node = self.node.rpartition("/")
        return job, Source(node, self.output)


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
    keep: Keep | None = None
    checks: list[Check] = field(default_factory=list)
    inputs: dict[str, Source] = field(default_factory=dict)
    referred: dict[str, Source] = field(default_factory=dict)
    """The output that each of the node's checks refers to, by the check's `to`."""
    foreign_inputs: dict[str, Source] = field(default_factory=dict)
    """The inputs that read other jobs. They aren't among `inputs`, so that the job's graph has only its own nodes."""
    foreign_referred: dict[str, Source] = field(default_factory=dict)
    followed: list[str] = field(default_factory=list)
    """The foreign inputs that read a kept table's new rows. They get what it has gained since this node's last batch."""
    reads_a_part: bool = False
    """Whether a foreign input has only the rows that its job's last run read."""
    reads_a_day: bool = False
    """Whether a foreign input has the rows of one run date."""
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

    @property
    def tracked(self) -> list[str]:
        """What the node keeps progress of: `parameter(column)` for a watermark, and a name for new files or rows."""
        return [*self._tracked_params, *self.followed]

    @cached_property
    def _tracked_params(self) -> list[str]:
        found = []
        for name, param in self.script.params.items():
            given = self.settings.params.get(name, param.default)
            if param.type == "watermark":
                found.append(f"{name}({param.argument})")
            elif isinstance(given, dict) and given.get("only") == "new":
                found.append(name)
        return found

    @property
    def kept_output(self) -> str:
        """The output that is a kept table. It is empty for a node without `keep`."""
        if self.keep is None:
            return ""
        return self.keep.output or "".join(self.script.outputs[:1])

    @property
    def new_output(self) -> str:
        """The output that has what a run added to the kept table, or changed in it."""
        return f"{self.kept_output}_new"

    @property
    def new_rows(self) -> str:
        """The name by which the delivery log knows the kept table's new rows, as a source of batches."""
        return f"{self.name}.{self.new_output}"

    @cached_property
    def whole_outputs(self) -> set[str]:
        """The kept output, and those that are made from it. A node's other outputs have only the run's rows."""
        if self.keep is None:
            return set()
        whole = {self.kept_output}
        for block in self.script.blocks:
            names = {token.name for token in block.tokens if token.kind == "ref"}
            if block.role == "output" and names & whole:
                whole.add(block.name)
        return whole

    @property
    def uses_run_date(self) -> bool:
        values = [self.settings.params.get(name, param.default) for name, param in self.script.params.items()]
        return self.reads_a_day or "run_date" in {*self.script.built_ins_used, *names_in(values)}

    @property
    def added_outputs(self) -> list[str]:
        """The outputs that quarantine and `keep` add to those of the node's SQL."""
        if self.keep:
            return [self.new_output, *self.rejected]
        return list(self.rejected)

    @property
    def has_own_code(self) -> bool:
        return self.script.file.startswith("jobs/")

    @property
    def folder(self) -> str:
        """The subfolder of the job that has the node's file, if it is in one."""
        if not self.has_own_code:
            return ""
        return "/".join(self.script.file.split("/")[2:-1])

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
    def all_inputs(self) -> dict[str, Source]:
        return self.inputs | self.foreign_inputs

    @property
    def read_tables(self) -> dict[str, Source]:
        """Its inputs, and the outputs that its checks refer to, by their names in its session."""
        referred = self.referred | self.foreign_referred
        return self.all_inputs | {referred_table(to): source for to, source in referred.items()}

    @property
    def foreign_parents(self) -> list[str]:
        """The nodes of other jobs that this one reads, as `job/node`."""
        sources = (*self.foreign_inputs.values(), *self.foreign_referred.values())
        return list(dict.fromkeys(source.node for source in sources))

    def references(self) -> Iterator[tuple[str, Key]]:
        """Yields each wired input and each check's `to` as it is written, with its key in the node's table."""
        for name, reference in self.settings.inputs.items():
            yield reference, ("inputs", name)
        for index, check in enumerate(self.check_tables):
            if isinstance(check, dict) and isinstance(check.get("to"), str):
                yield check["to"], ("checks", index, "to")

    def place_of_reading(self, parent: str) -> Place:
        """Returns where the node names a node of another job."""
        keys = (key for reference, key in self.references() if reference.partition(".")[0] == parent)
        return self.place(*next(keys, ()))

    @property
    def can_stop(self) -> bool:
        """Whether the node has a check, a test or a message that could keep the job's exports from being written."""
        blocks = [block for block in self.script.blocks if block.role in ("message", "test")]
        has_unreadable_checks = len(self.checks) < len(self.check_tables)
        return (
            any(block.severity == "error" for block in blocks)
            or any(check.can_stop for check in self.checks)
            or has_unreadable_checks
            or bool(self.script.program and self.script.program.emits_messages)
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
            return self.all_inputs
        return {name: Source(self.name, name) for name in self.checkable}

    @property
    def readable(self) -> dict[str, Source]:
        """The node's outputs, by what an input or a `to` calls them."""
        outputs = self.script.outputs
        found = {}
        for name in [*outputs, *self.added_outputs]:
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
    modules: list[str] = field(default_factory=list)
    """The Python files in the job's folder that aren't nodes."""
    upstream: dict[str, "Job"] = field(default_factory=dict, repr=False, compare=False)
    """The jobs that this one reads, or is scheduled after. A link that closes a cycle is left out."""

    def needs(self) -> list["Job"]:
        """Returns the jobs upstream, near and far, each after those that it needs."""
        ordered: dict[str, Job] = {}
        pending = list(self.upstream.values())
        while pending:
            job = pending[-1]
            missing = [each for name, each in job.upstream.items() if name not in ordered]
            if missing:
                pending += missing
            else:
                ordered[pending.pop().name] = job
        return list(ordered.values())

    @property
    def timetable(self) -> Schedule | None:
        """The schedule whose times start the job: its own, or that of the first job that it runs after."""
        job: Job | None = self
        while job and job.schedule and job.schedule.after:
            job = job.upstream.get(job.schedule.after[0])
        return job.schedule if job else None

    @property
    def zone(self) -> str | None:
        """The time zone of the job's SQL, if that isn't the machine's. It is that in which its run dates are days."""
        return (self.schedule and self.schedule.timezone) or (self.timetable and self.timetable.timezone) or None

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
        return reachable(self.parents, names)

    def descendants(self, names: Iterable[str]) -> set[str]:
        return reachable(self.children, names)

    def feeders(self, names: Iterable[str]) -> set[str]:
        """Returns the ancestors whose rows reach these nodes. Parents through `after` and `references` don't count."""
        return reachable(self._inputs, names)

    def batch_feeders(self, names: Iterable[str]) -> set[str]:
        """Returns the feeders through which a batch could reach these nodes, as far as the batch's own source."""
        inputs = {parent for name in names for parent in self._batch_inputs[name]}
        return inputs | reachable(self._inputs_up_to_sources, inputs)

    def partial_feeders(self, names: Iterable[str]) -> set[str]:
        """Returns the feeders that aren't behind a kept table, and the kept nodes whose new rows are read."""
        inputs = {parent for name in names for parent in self._batch_inputs[name]}
        ends = {name: list[str]() for name, node in self.nodes.items() if node.keep}
        return inputs | reachable(self._batch_inputs | ends, inputs)

    def makers_of(self, source: Source) -> list[Node]:
        """Returns the nodes whose last run decides an output's rows. A whole kept table has none."""
        if source.output in self.nodes[source.node].whole_outputs:
            return []
        return [self.nodes[name] for name in (source.node, *sorted(self.partial_feeders([source.node])))]

    def is_of_one_day(self, source: Source) -> bool:
        return any(maker.uses_run_date for maker in self.makers_of(source))

    def sources_taken_by(self, name: str) -> list[str]:
        """Returns the sources whose batches a kept table takes. That is the node itself, if it is incremental."""
        if self.nodes[name].is_incremental:
            return [name]
        return self.sources_of(name)

    def loads_by_date(self, name: str) -> bool:
        """Whether the run date decides which rows an export or a kept table gets."""
        node = self.nodes[name]
        if self.sources_taken_by(name):
            return False
        makers = [self.nodes[each] for each in self.partial_feeders([name])]
        if not node.is_export:
            makers.append(node)
        return any(each.uses_run_date for each in makers)

    def sources_of(self, name: str) -> list[str]:
        """Returns the nearest sources of batches whose rows reach this node: incremental nodes, and `new_rows`."""
        found = set()
        for parent in map(self.nodes.__getitem__, self.batch_feeders([name])):
            if parent.keep:
                found.add(parent.new_rows)
            elif parent.is_incremental:
                found.add(parent.name)
        return sorted(found)

    def batch_inputs_of(self, name: str) -> list[str]:
        """Returns the names of the node's inputs that have only a batch's rows."""
        found = []
        for input, source in self.nodes[name].inputs.items():
            parent = self.nodes[source.node]
            if source.output not in parent.whole_outputs and (parent.keep or self.sources_taken_by(parent.name)):
                found.append(input)
        return found

    @cached_property
    def _inputs_up_to_sources(self) -> dict[str, list[str]]:
        ends = {name: list[str]() for name, node in self.nodes.items() if node.is_incremental or node.keep}
        return self._batch_inputs | ends

    @cached_property
    def _batch_inputs(self) -> dict[str, list[str]]:
        """Each node's inputs, without those that read a whole kept table."""
        return {
            name: [each.node for each in node.inputs.values() if each.output not in self.nodes[each.node].whole_outputs]
            for name, node in self.nodes.items()
        }

    @cached_property
    def _inputs(self) -> dict[str, list[str]]:
        return {name: [source.node for source in node.inputs.values()] for name, node in self.nodes.items()}


def reachable(edges: Mapping[str, list[str]], starts: Iterable[str]) -> set[str]:
    found: set[str] = set()
    pending = list(starts)
    while pending:
        new = set(edges[pending.pop()]) - found
        found |= new
        pending += new
    return found


def node_of(source: str) -> str:
    """Returns the node behind a source of batches."""
    return source.partition(".")[0]
