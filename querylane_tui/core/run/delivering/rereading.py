"""Reads a source's loaded rows a second time, for destinations that lack them."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from datetime import date
from typing import Any

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.delivery.choices import Question
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.positions import tables_above
from querylane_tui.core.engines.base import Staging
from querylane_tui.core.problems import NeedsChoice, NodeError
from querylane_tui.core.run.execution.batches import new_batch
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.execution.replay import Replay, RowsMustWait
from querylane_tui.core.run.incremental.progress import PriorProgress
from querylane_tui.core.run.planning.preparation import Task, prepare
from querylane_tui.store.deliveries import Batch, Gap, Watermark


class CannotBeRead(Exception):
    """The source's query can't give just the rows that it has loaded."""


class Rereading(ABC):
    """Only rows that count as loaded are read, so none of them is also in the run's own batch.

    Its methods raise CannotBeRead, NodeError, OSError or Cancelled.
    """

    def __init__(self, context: RunContext, source: str, staging: Staging) -> None:
        self._context = context
        self._log = context.log
        self._node = context.plan.job.nodes[source]
        self._name = source
        self._staging = staging
        self._param = self._node.tracked[0].partition("(")[0]
        self._stream = f"{source}.{self._param}"

    @abstractmethod
    def everything(self, fields: Mapping[str, Any]) -> list[Batch]:
        """Returns all the loaded rows that are still there, in a batch with these fields."""

    @abstractmethod
    def lacking(self, writers: Sequence[Writer]) -> list[Batch]:
        """Returns the rows of these writers' gaps. One whose rows are gone gets an obstacle, until the user gives them up."""

    def ask(self, writer: Writer, question: Question) -> None:
        try:
            self._log.answer_to(writer.node, question)
        except NeedsChoice as stop:
            self._context.obstacles[writer.node] = stop

    def _gap(self, writer: Writer) -> Gap | None:
        return self._log.destination(writer).gaps.get(self._name)

    def readers(self, takers: Sequence[Writer]) -> list[Writer]:
        """Returns the destinations that get rows through those takers that are kept tables."""
        job = self._log.job
        tables = {writer.node for writer in takers if writer.is_kept_table}
        return [
            each for each in self._log.writers if each.sources and not tables.isdisjoint(tables_above(job, each.node))
        ]

    def _addressed(self, takers: Sequence[Writer], lacking: Collection[str]) -> dict[str, Any]:
        """`lacking` has the names of the writers that lack a batch, also those below kept tables."""
        served = [writer for writer in takers if writer.name in lacking]
        had = [
            each for each in self.readers(served) if self._log.destination(each).has_rows and each.name not in lacking
        ]
        direct = (each for each in self._log.writers if self._name in each.sources)
        # One without a ledger may yet be said to have had the batch.
        beside = [each for each in direct if each.name not in lacking or not each.has_a_ledger]
        waiting = (id for id in self._ids(beside) if id in self._log.lost_quarantine)
        return {"destinations": self._ids(served), "had_by": (*self._ids(had), *waiting)}

    def _ids(self, writers: Sequence[Writer]) -> tuple[str, ...]:
        return tuple(self._log.destination(writer).id for writer in writers)

    def _batch(self, **fields: Any) -> Batch:
        return new_batch(self._context, source=self._name, kind="reread", is_known=True, **fields)

    def _task(self, day: date, watermarks: Mapping[str, Watermark] | None = None) -> Task:
        with closing(self._node.inspector()) as inspector:
            task = prepare(self._node, self._log.environment_of(day, {}), inspector, watermarks)
        for problem in task.problems + task.arguments.missing_secrets:
            raise NodeError(str(problem))
        return task.before_keeping() if self._node.keep else task

    def _read(
        self,
        day: date,
        files: Mapping[str, SourceFiles],
        watermarks: Mapping[str, Watermark] | None = None,
        loaded: PriorProgress | None = None,
    ) -> NodeExecution:
        try:
            results = Replay.of_a_day(self._context, day).inputs_of(self._node)
        except RowsMustWait as waiting:
            raise NodeError(f"{self._name} can't be read again until {waiting} has rows.") from None
        try:
            return self._context.read_without_gates(
                self._task(day, watermarks), results, files, loaded or PriorProgress()
            )
        except NodeError as error:
            raise NodeError(f"Reading the earlier rows of {self._name} again: {error}") from error
