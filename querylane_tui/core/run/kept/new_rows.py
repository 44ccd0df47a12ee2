"""Stores the outputs of a kept node that have only the run's rows, and divides them into batches for its readers."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field

from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.engines.segments import VersionRows
from querylane_tui.core.project.job import Node
from querylane_tui.core.run.kept.draft import DraftTable
from querylane_tui.core.run.kept.intake import Lot
from querylane_tui.store.deliveries import REQUEUED, Batch
from querylane_tui.store.records import Output, Segment, Version


@dataclass
class Part:
    """Some of the new rows, which the node's readers get as one batch."""

    lot: Lot | None
    origins: tuple[str, ...]
    """What the rows were made from: the ids of batches, or else a date."""
    tables: dict[str, tuple[str, int]] = field(default_factory=dict)
    """For each output, the table that has the part's rows, and their number."""
    takers: list[str] = field(default_factory=list)
    """The ids of the destinations that are to get it."""
    doubted_by: list[str] = field(default_factory=list)
    """Those of them that have had these rows, through other code."""
    had_by: tuple[str, ...] = ()
    """The destinations below that have had these rows, and needn't get them again."""
    lost_rows: int = 0
    is_a_rest: bool = False
    """Whether it has only those rows of another part that its takers hadn't had before a rollback."""

    @property
    def is_requeued(self) -> bool:
        return any(origin.startswith(REQUEUED) for origin in self.origins)


class NewRowTables:
    """Its methods raise NodeError or Cancelled."""

    def __init__(self, log: DeliveryLog, node: Node, table: DraftTable, result: str) -> None:
        self._log = log
        self._node = node
        self._table = table
        self._session = table.session
        self._result = result

    def store(
        self,
        lots: Sequence[Lot],
        segments: Sequence[Segment],
        earlier: Mapping[str, StoredTable],
        *,
        is_rebuilt: bool,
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
        # A table that is built anew is one batch, which its readers can compare with what they have.
        if len(lots) > 1 and not is_rebuilt:
            parts = [self._part_of(lot, segment) for lot, segment in zip(lots, segments, strict=True)]
            self._repeat_what_follows(parts)
            return outputs, parts
        lot = lots[-1] if lots else None
        whole = self._part(lot, {name: (name, output.rows) for name, output in outputs.items()})
        return outputs, [whole]

    def _repeat_what_follows(self, parts: Sequence[Part]) -> None:
        """A destination that writes over rows needs the later parts once more, after it has got an earlier one."""
        log = self._log
        overwriting = {log.destination(each).id for each in log.writers if each.replaces in ("rows", "groups")}
        set_back: set[str] = set()
        for part in parts:
            part.had_by = tuple(id for id in part.had_by if id not in set_back)
            if part.tables[self._node.new_output][1]:
                set_back |= overwriting.difference(part.had_by)

    def _rows_in_force(self, segments: Sequence[Segment]) -> str:
        """Returns a query of the lots' rows, without those that a later lot replaced."""
        numbers = {segment.number for segment in self._table.segments}
        if all(segment.number in numbers for segment in segments):
            return self._table.live_rows_of(segments)
        # A table that has been rewritten no longer tells the lots apart.
        comparer = Comparer(self._session, self._table.dialect)
        added, _ = comparer.stage(self._select(StoredTable(self._result, "", Version("", tuple(segments)))))
        return comparer.among(added, comparer.bind(self._table.stored))

    def _select(self, table: StoredTable) -> str:
        return VersionRows(table, self._session.numbered, self._table.dialect).select()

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
        return self._session.store(name, self._select(table))

    def _part_of(self, lot: Lot, segment: Segment) -> Part:
        """Returns what one lot added and changed, just as if it had had a run of its own."""
        part = self._part(lot, {self._node.new_output: (segment.table, segment.rows or 0)})
        for name in self._others(lot):
            table = self._table.new_name()
            part.tables[name] = table, self._copy(table, self._union(name, [lot])).rows
        return part

    def _part(self, lot: Lot | None, tables: dict[str, tuple[str, int]]) -> Part:
        if lot is None:
            return Part(None, (), tables)
        origins = [str(lot.date)]
        if lot.write:
            batches = lot.write.settles
            origins = [batch.id for batch in batches] + [file.batch for batch in batches for file in batch.corrects]
            origins += (origin for batch in batches for origin in self._requeued_from(batch))
        filled = [batch for batch in lot.batches if batch.rows]
        had_by = tuple(id for first in filled[:1] for id in first.had_by if all(id in each.had_by for each in filled))
        lost_rows = lot.taken_out[1] if lot.taken_out else 0
        return Part(lot, tuple(dict.fromkeys(origins)), tables, had_by=had_by, lost_rows=lost_rows)

    def _requeued_from(self, batch: Batch) -> Iterator[str]:
        """Rows can be quarantined and requeued more than once, also above another kept table."""
        for origin in (
            batch.origins
            if batch.kind == "requeued" or any(each.startswith(REQUEUED) for each in batch.origins)
            else ()
        ):
            yield origin
            if origin in self._log.facts.batches:
                yield from self._requeued_from(self._log.facts.batches[origin])
