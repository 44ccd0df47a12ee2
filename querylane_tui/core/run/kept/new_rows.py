"""Stores the outputs of a kept node that have only the run's rows, and divides them into batches for its readers."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field

from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.engines.segments import VersionRows
from querylane_tui.core.project.job import Node
from querylane_tui.core.run.kept.draft import DraftTable
from querylane_tui.core.run.kept.intake import Lot
from querylane_tui.store.records import Output, Segment, Version


@dataclass
class Part:
    """Some of the new rows, which the node's readers get as one batch."""

    lot: Lot | None
    origins: list[str]
    """What the rows were made from: the ids of batches, or else a date."""
    tables: dict[str, tuple[str, int]] = field(default_factory=dict)
    """For each output, the table that has the part's rows, and their number."""
    takers: list[str] = field(default_factory=list)
    """The ids of the accounts that are to get it."""
    had: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each account that had these rows before a rollback, the batches that brought them."""
    replaces: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each account that writes a file, the undone batches whose place this one takes there."""
    is_amendment: bool = False


class NewRowTables:
    """Its methods raise NodeError or Cancelled."""

    def __init__(self, node: Node, table: DraftTable, result: str) -> None:
        self._node = node
        self._table = table
        self._session = table.session
        self._result = result

    def store(
        self,
        lots: Sequence[Lot],
        segments: Sequence[Segment],
        earlier: Mapping[str, StoredTable],
    ) -> tuple[dict[str, Output], list[Part]]:
        """`segments` has what each lot added. `earlier` has the last outputs."""
        node = self._node
        if len(lots) > 1:
            self._session.store(node.new_output, self._rows_in_force(segments))
        rows = self._session.rows(node.new_output, None)
        outputs = {node.new_output: Output(rows.total(), rows.layout(), is_new_rows=True)}
        if lots:
            made = lots[-1].execution.report.outputs[node.kept_output]
            outputs[node.new_output].provenance = copy(made.provenance)
            outputs[node.new_output].seconds = made.seconds
        outputs |= self._other_outputs(lots, earlier)
        if len(lots) > 1:
            return outputs, [self._part_of(lot, segment) for lot, segment in zip(lots, segments, strict=True)]
        lot = lots[0] if lots else None
        whole = Part(lot, self._origins(lot), {name: (name, output.rows) for name, output in outputs.items()})
        return outputs, [whole]

    def _rows_in_force(self, segments: Sequence[Segment]) -> str:
        """Returns a query of the lots' rows. Those that a later lot replaced are left out, unless a column widened."""
        numbers = {segment.number for segment in self._table.segments}
        if all(segment.number in numbers for segment in segments):
            return self._table.live_rows_of(segments)
        # Widening rewrites the table, which then no longer tells the lots apart.
        every = StoredTable(self._result, "", Version("", tuple(segments)))
        return VersionRows(every, self._session.numbered, self._table.dialect).select()

    def _other_outputs(self, lots: Sequence[Lot], earlier: Mapping[str, StoredTable]) -> dict[str, Output]:
        node = self._node
        outputs = {}
        for name in dict.fromkeys(name for lot in lots for name in self._others(lot)):
            having = [lot for lot in lots if name in self._others(lot)]
            made = having[-1].execution.report.outputs[name]
            outputs[name] = self._copy(name, self._union(name, having))
            outputs[name].quarantined = made.quarantined
            outputs[name].provenance = copy(made.provenance)
            outputs[name].seconds = made.seconds
        for name in earlier.keys() - outputs.keys() - node.whole_outputs - {node.new_output}:
            outputs[name] = self._copy(name, earlier[name].without_rows())
            outputs[name].quarantined = name in node.rejected
        return outputs

    def _others(self, lot: Lot) -> list[str]:
        return [name for name in lot.execution.report.outputs if name != self._node.kept_output]

    def _union(self, name: str, lots: Sequence[Lot]) -> StoredTable:
        segments = [Segment((lot.execution.result or "").rpartition("/")[2], name, rows=None) for lot in lots]
        return StoredTable(self._result, name, Version(name, tuple(segments)))

    def _copy(self, name: str, table: StoredTable) -> Output:
        return self._session.store(name, VersionRows(table, self._session.numbered, self._table.dialect).select())

    def _part_of(self, lot: Lot, segment: Segment) -> Part:
        """Returns what one lot added and changed, just as if it had had a run of its own."""
        part = Part(lot, self._origins(lot), {self._node.new_output: (segment.table, segment.rows or 0)})
        for name in self._others(lot):
            table = self._table.new_name()
            part.tables[name] = table, self._copy(table, self._union(name, [lot])).rows
        return part

    def _origins(self, lot: Lot | None) -> list[str]:
        if lot is None:
            return []
        if lot.batches:
            return [batch.id for batch in lot.batches]
        return [str(lot.date)]
