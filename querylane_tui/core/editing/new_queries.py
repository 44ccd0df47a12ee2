"""The SQL and the wiring of a new node that is made from a console query, or from a filter."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Job, Source
from querylane_tui.core.sql.script import BARE_OUTPUT, BUILT_IN_NAMES
from querylane_tui.core.sql.structure import tables_in

if TYPE_CHECKING:
    from querylane_tui.core.queries.console import ConsoleQuery, Reads


@dataclass
class NewNode:
    directives: list[str] = field(default_factory=list)
    sql: str = ""
    inputs: dict[str, str] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)
    _names: dict[object, str] = field(default_factory=dict)

    @property
    def code(self) -> str:
        if not self.directives:
            return f"{self.sql}\n"
        return "\n".join([*self.directives, "", self.sql, ""])

    @property
    def table(self) -> dict[str, Any]:
        """The node's table in `job.toml`."""
        return {key: value for key, value in (("inputs", self.inputs), ("params", self.params)) if value}

    def input_for(self, job: Job, source: Source, wish: str, *, is_foreign: bool = False) -> str:
        """Declares an input of one of the job's outputs, once, and returns its name."""
        key = job.name, source
        if key not in self._names:
            readable = job.node(source.node).readable
            reference = next((name for name, each in readable.items() if each == source), None)
            if reference is None:
                raise BadRequest(f"{source.node} no longer has the output {source.output}.")
            name = _free_name(wish, self._names.values())
            self._names[key] = name
            if is_foreign:
                reference = f"{job.name}/{reference}"
            self.directives.append(f"-- @input {name}")
            if name != reference:
                self.inputs[name] = reference
        return self._names[key]

    def param_for(self, connection: str) -> str:
        """Declares a connection parameter, once, and returns its name."""
        if connection not in self._names:
            if not self.params:
                self.directives.insert(0, "-- @kind source")
            name = _free_name(connection, self._names.values())
            self._names[connection] = name
            self.directives.append(f"-- @param {name}: connection")
            self.params[name] = connection
        return self._names[connection]


def node_of_query(query: "ConsoleQuery", reads: "Reads", job: Job, jobs: Mapping[str, Job]) -> NewNode:
    """Returns a node for `job`. Raises BadRequest."""
    node = NewNode()
    if reads.connection:
        node.sql = f"-- @output {BARE_OUTPUT} on {node.param_for(reads.connection.name)}\n{query.sql}"
        return node
    if job.engine:
        raise BadRequest(f"The console's SQL is DuckDB's, and {job.name} runs on {job.engine}.")
    if reads.files:
        raise BadRequest(f"First add a node that reads {next(iter(reads.files))[0]}, and query that.")
    texts = {id(token): token.text for token in query.tokens}
    for table in tables_in(query.tokens):
        first, *rest = table.tokens
        if table.path in reads.results:
            result = reads.results[table.path]
            source = Source(result.node, result.output)
            name = node.input_for(jobs[result.job], source, table.path[-1], is_foreign=result.job != job.name)
            texts[id(first)] = _ref(name)
            texts |= dict.fromkeys(map(id, rest), "")
        elif table.path in reads.tables:
            texts[id(first)] = _ref(node.param_for(reads.tables[table.path].connection.name))
    node.sql = "".join(texts[id(token)] for token in query.tokens)
    return node


def jobs_that_could_have(reads: "Reads", every_job: Sequence[Job]) -> list[Job]:
    """Returns the jobs that could read what the query does without a cycle. If it reads any, they are among those."""
    read = [job for job in every_job if any(table.job == job.name for table in reads.results.values())]
    above = {other.name for job in read for other in job.needs()}
    return [job for job in read or every_job if job.name not in above]


def node_reading(job: Job, source: Source, condition: str = "") -> NewNode:
    """Returns a node of the source's rows, or of those that meet the condition."""
    node = NewNode()
    has_one_output = job.node(source.node).script.outputs == [source.output]
    name = node.input_for(job, source, source.node if has_one_output else source.output)
    node.sql = f"SELECT *\nFROM {_ref(name)}"
    if condition:
        node.sql += f"\nWHERE {condition}"
    return node


def _ref(name: str) -> str:
    return f"{{{{ {name} }}}}"


def _free_name(wish: str, taken: Collection[str]) -> str:
    name = re.sub(r"\W", "_", wish, flags=re.ASCII)
    if not name[0].isalpha() or name.lower() in (BARE_OUTPUT, *BUILT_IN_NAMES):
        name = "source"
    while name.lower() in map(str.lower, taken):
        name += "_2"
    return name
