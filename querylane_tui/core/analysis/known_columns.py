"""Where columns can be learnt without a run or a network: local files, published results and examples."""

import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from querylane_tui.core.connectors.formats.registry import format_to_read
from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.engines.base import SessionScope
from querylane_tui.core.examples.given import NULL_TYPE, given_table
from querylane_tui.core.examples.reading import Example
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.project import Environment
from querylane_tui.core.project.results import Results
from querylane_tui.core.run.incremental.new_files import choose_all
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.run.planning.staleness import NodeState, ProjectStates
from querylane_tui.store.records import Column, NodeReport, Provenance, Readings
from querylane_tui.store.state import Store

MOST_BYTES_READ = 100 * 10**6
"""A text file's types are known only once all of it has been read. Parquet says them, whatever its size."""


@dataclass(frozen=True)
class Known:
    columns: list[Column]
    is_all: bool = True
    has_guessed_types: bool = False
    is_from_json: bool = False
    doubt: str = ""
    """Why there may be more columns, or other types."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]


@dataclass(frozen=True)
class Unknown:
    why: str
    is_a_mistake: bool = False
    """Whether a run would fail for the same cause."""


def from_examples(examples: Sequence[Example], table: str, why: str) -> Known | None:
    """Returns the columns that a node's examples give to one of its inputs."""
    columns: dict[str, Column] = {}
    for settings in (example.settings for example in examples if table in example.settings.given):
        with suppress(NodeError):  # reading the examples has reported it
            for column in given_table(settings.given[table], settings.types.get(table, {})).columns:
                if column.type != NULL_TYPE or column.name.lower() not in columns:
                    columns[column.name.lower()] = column
    return _guess(list(columns.values()), why)


def _guess(columns: list[Column], why: str) -> Known | None:
    if not columns:
        return None
    return Known(columns, is_all=False, has_guessed_types=True, doubt=why)


class ColumnFinder:
    def __init__(self, environment: Environment, store: Store | None, *, reads_files: bool) -> None:
        self._environment = environment
        self._states = ProjectStates(environment, store) if store else None
        self._store = store
        self._reads_files = reads_files

    def of_resource(self, job: Job, task: Task, name: str) -> Known | Unknown:
        resource = task.arguments.resources[name]
        label = f"{job.name}/{task.node.name}"
        why = f"Only a run shows the columns of {label}"
        if not isinstance(resource, SourceFiles) or resource.filesystem.is_remote:
            return Unknown(why)
        if not self._reads_files or not resource.listing or not resource.local_paths:
            return Unknown(f"The file of {label} wasn't read")
        if resource.settings.only == "newest":
            choose_all(resource)
        text_files = [each for file, each in resource.required.items() if format_to_read(file) != "parquet"]
        if sum(status.size for status in text_files) > MOST_BYTES_READ:
            return Unknown(f"{label} reads more than {MOST_BYTES_READ // 10**6} MB")
        # New files keep the types that earlier ones had.
        published = self._state(job, task.node).published if resource.settings.only else None
        try:
            return self._read(
                name, resource, published.report if published else NodeReport(), self._readings(job, task.node)
            )
        except NodeError as error:
            if published and resource.settings.only == "new":  # a run doesn't read these files together
                return Unknown(why)
            return Unknown(str(error).rstrip("."), is_a_mistake=True)

    def _readings(self, job: Job, node: Node) -> dict[str, Readings]:
        if self._store is None:
            return {}
        destinations = self._store.progress(self._environment.name, job.name).deliveries().destinations.values()
        return {
            param: dict(found)
            for each in destinations
            for param, found in each.calendar.readings.get(node.name, {}).items()
        }

    def of_output(self, job: Job, node: Node, name: str, examples: Sequence[Example]) -> Known | None:
        """Returns the columns of an output whose query can't be bound."""
        label = f"{job.name}/{node.name}"
        state = self._state(job, node)
        output = state.published and state.published.report.outputs.get(name)
        if output and state.state == "valid":
            return Known(output.columns, is_from_json=bool(output.provenance and output.provenance.keys_are_columns))
        if output:
            return _guess(output.columns, f"The result of {label} is stale")
        names = {each.lower(): each for example in examples for row in example.expected.get(name, ()) for each in row}
        return _guess([Column(each, NULL_TYPE) for each in names.values()], f"Only examples show columns of {label}")

    def _state(self, job: Job, node: Node) -> NodeState:
        if self._states is None:
            return NodeState("none")
        return self._states.of(job)[node.name]

    def _read(self, name: str, files: SourceFiles, last: NodeReport, readings: dict[str, Readings]) -> Known:
        provenance: dict[str, Provenance] = {}
        work = SessionScope({}, None, {name: files}, dict(last.sources), provenance, readings=readings)
        with tempfile.TemporaryDirectory(prefix="querylane-") as folder:
            scratch = Path(folder)
            results = Results(scratch, self._environment.project)
            with closing(results.engine(None, scratch, scratch)) as engine, engine.session(work) as session:
                columns = session.rows(name, None).layout()
        return Known(columns, is_from_json=provenance[name].keys_are_columns)
