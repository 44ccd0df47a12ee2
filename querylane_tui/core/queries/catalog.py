"""The names by which the console and `sql` know published results: `job.node`, and `job.node_output`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.problems import NodeError, unknown
from querylane_tui.core.project.job import Job
from querylane_tui.core.run.planning.staleness import NodeState
from querylane_tui.store.records import Column, Execution


@dataclass(frozen=True)
class PublishedTable:
    job: str
    name: str
    """Its name in the job: the node's if that has one output, and otherwise `node_output`."""
    node: str
    output: str
    execution: Execution
    staleness: str | None

    @property
    def stored(self) -> StoredTable:
        return StoredTable.of(self.execution, self.output)

    @property
    def columns(self) -> list[Column]:
        return self.execution.report.outputs[self.output].columns

    @property
    def caution(self) -> str | None:
        if self.staleness is None:
            return None
        return f"{self.job}.{self.name}, of run {self.execution.run}, is stale. {self.staleness}."

    def is_called(self, name: str) -> bool:
        names = (self.name, f"{self.node}_{self.output}", f"{self.node}.{self.output}")
        return name.lower() in map(str.lower, names)


class Catalog:
    def __init__(self, jobs: Mapping[str, tuple[Job, Mapping[str, NodeState]]]) -> None:
        self.jobs = jobs

    @cached_property
    def tables(self) -> list[PublishedTable]:
        found = []
        for job, (_, states) in self.jobs.items():
            for node, state in states.items():
                published = state.published
                if published is None or published.result is None:
                    continue
                staleness = state.reason if state.state == "stale" else None
                for output in published.report.outputs:
                    name = node if published.report.main_outputs == [output] else f"{node}_{output}"
                    found.append(PublishedTable(job, name, node, output, published, staleness))
        return found

    def has_job(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.jobs)

    def find(self, job: str, name: str) -> PublishedTable:
        """Raises NodeError."""
        of_the_job = [table for table in self.tables if table.job.lower() == job.lower()]
        found = [table for table in of_the_job if table.is_called(name)]
        if len(found) == 1:
            return found[0]
        if found:
            spellings = " or ".join(f'{table.job}."{table.node}.{table.output}"' for table in found)
            raise NodeError(f"{job}.{name} could be more than one result. Write {spellings}.")
        outputs = [f"{table.job}.{table.name}" for table in of_the_job if table.node.lower() == name.lower()]
        if outputs:
            raise NodeError(f"{job}.{name} has several outputs. Name one: {', '.join(outputs)}.")
        if job in self.jobs and name in self.jobs[job][0].nodes:
            raise NodeError(f"{job}.{name} has no published rows. Run it first, unless it is an export.")
        raise NodeError(self.unknown_table(f"{job}.{name}"))

    def only_one_called(self, name: str) -> PublishedTable | None:
        """Returns the result of this name, unless several jobs have one."""
        found = [table for table in self.tables if table.is_called(name)]
        return found[0] if len(found) == 1 else None

    def unknown_table(self, written: str) -> str:
        names = [f"{table.job}.{table.name}" for table in self.tables]
        meant = [name for name in names if name.lower().endswith(f".{written.lower()}")]
        if meant:
            return f"Unknown table '{written}'. Write it with its job: {' or '.join(meant)}."
        if not names:
            return f"Unknown table '{written}'. No node has a published result yet."
        return unknown("table", written, names)
