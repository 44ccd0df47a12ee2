"""Stores the outputs of a kept node that have only the run's rows, and divides them into batches for its readers."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field

from querylane_tui.core.books.kept import SAME_ROWS
from querylane_tui.core.connectors.write_modes import VALID_FROM, VALID_TO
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
    """What the rows were made from. A reader that has had those origins before a rollback doesn't get them again."""
    tables: dict[str, tuple[str, int]] = field(default_factory=dict)
    """For each output, the table that has the part's rows, and their number."""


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
        undone: StoredTable | None,
    ) -> tuple[dict[str, Output], list[Part]]:
        """`segments` has what each lot added. `earlier` has the last outputs, and `undone` the table before a rollback."""
        node = self._node
        if len(lots) > 1:
            self._session.store(node.new_output, self._table.live_rows_of(segments))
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
        if undone and whole.origins == [SAME_ROWS]:
            return outputs, self._divided(whole, undone)
        return outputs, [whole]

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
        """Returns the rows of one lot that no later lot has replaced."""
        part = Part(lot, self._origins(lot))
        part.tables[self._node.new_output] = self._stored(self._table.live_rows_of([segment]))
        for name in self._others(lot):
            table = self._table.new_name()
            part.tables[name] = table, self._copy(table, self._union(name, [lot])).rows
        return part

    def _origins(self, lot: Lot | None) -> list[str]:
        if lot is None:
            return []
        if lot.batches:
            return [batch.id for batch in lot.batches]
        if self._node.keep and self._node.keep.key:
            return [SAME_ROWS]
        return [str(lot.date)]

    def _divided(self, whole: Part, undone: StoredTable) -> list[Part]:
        """Divides the new rows into those that the table had before the rollback too, and the others."""
        dialect = self._table.dialect
        quote = dialect.identifier
        name = self._node.new_output
        before = VersionRows(undone, self._session.numbered, dialect)
        columns = self._session.rows(name, None).layout()
        has_history = self._node.keep is not None and self._node.keep.mode == "history"
        same = []
        for column in columns:
            old, new = (dialect.comparable(f"{alias}.{quote(column.name)}", column.type) for alias in "tn")
            if has_history and column.name in (VALID_FROM, VALID_TO):
                same.append(f"({old} IS NULL) = ({new} IS NULL)")
            elif column.name in before.columns:
                same.append(f"({old} IS NOT DISTINCT FROM {new})")
        listed = ", ".join(f"n.{quote(column.name)}" for column in columns)

        def rows_by(join: str) -> tuple[str, int]:
            joined = f"{self._session.source(name)} AS n {join} ({before.select()}) AS t ON {' AND '.join(same)}"
            return self._stored(f"SELECT {listed} FROM {joined}")

        seen = Part(whole.lot, [SAME_ROWS], {name: rows_by(dialect.semi_join)})
        return [seen, Part(whole.lot, [], whole.tables | {name: rows_by(dialect.anti_join)})]

    def _stored(self, select: str) -> tuple[str, int]:
        table = self._table.new_name()
        return table, self._session.store(table, select).rows
