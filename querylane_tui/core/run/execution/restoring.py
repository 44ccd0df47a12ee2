"""Gives a node the rows of stored batches, in place of those that it would read today."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.engines.base import Session, StoredTable
from querylane_tui.core.gates.check import rejected_name
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.job import Node
from querylane_tui.core.run.incremental.fingerprints import steady_columns
from querylane_tui.core.run.planning.watermark_use import reads_only
from querylane_tui.core.sql.compiler import Step
from querylane_tui.store.deliveries import Batch
from querylane_tui.store.records import Output


class _Part(NamedTuple):
    rows: str
    columns: Sequence[str]
    is_empty: bool


def anew_table(output: str) -> str:
    """Returns the table of the rows that today's checks took out of a batch, apart from those taken out when it was
    read.
    """
    return f"{rejected_name(output)}_anew"


class Restoration(Struct, frozen=True):
    node: Node
    batches: Sequence[Batch]
    also_computes: bool = False
    """Whether the node's own queries run too, for rows that come from above it."""
    without: Sequence[tuple[str, Batch]] = ()
    """See `Write`."""

    @property
    def inputs(self) -> dict[str, StoredTable]:
        return {
            _input(batch, table): StoredTable(batch.result, table)
            for batch in (*self.batches, *(old for _, old in self.without))
            for table in (*batch.outputs, *batch.tables.values())
        }

    def can_run(self, step: Step) -> bool:
        """Whether the step can run on the batches. It can't if it would read anything but the node's own outputs."""
        if self.also_computes:
            return True
        script = self.node.script
        own = [*script.outputs, *self.node.rejected]
        names = {token.name for token in step.block.tokens if token.kind == "ref"}
        has_a_watermark = any(script.params[name].type == "watermark" for name in names & script.params.keys())
        return reads_only(step, own) and not has_a_watermark

    def output(self, session: Session, step: Step) -> Output:
        """Stores one output with the batches' rows. Raises NodeError."""
        name = step.block.name
        if not self.can_run(step):
            return self._store(session, name, [self._corrected(session, batch, step) for batch in self.batches])
        computed = session.compute(step)
        # An output that is made from the node's others has got the batch's rows through them.
        own = [batch for batch in self.batches if batch.kind in ("requeued", "edited") and name in batch.tables]
        if not own:
            return computed
        parts = [self._part(session, batch, name) for batch in own]
        return self._store(session, name, [self._staged(session, name, computed), *parts])

    def rejected(self, session: Session, output: str, outputs: Mapping[str, Output]) -> dict[str, Output]:
        """Adds what was quarantined when the batches were read, for the exports that take just that."""
        name = rejected_name(output)
        earlier = [batch for batch in self.batches if name in batch.tables]
        if not earlier or name not in outputs:
            return {}
        today = self._staged(session, name, outputs[name])
        stored = {anew_table(output): self._store(session, anew_table(output), [today])}
        stored[name] = self._store(session, name, [*(self._part(session, batch, name) for batch in earlier), today])
        for each in stored.values():
            each.quarantined = True
        return stored

    def _corrected(self, session: Session, batch: Batch, step: Step) -> _Part:
        output = step.block.name
        part = self._part(session, batch, output)
        comparer = Comparer(session, self.node.script.dialect)
        table = _input(batch, batch.tables.get(output, output))
        for id, old in self.without:
            if id == batch.id and output in old.tables and output in batch.tables:
                steady = steady_columns(session.rows(table, None), step.block, ())
                columns = [name for name in steady if name in part.columns]
                table, _ = comparer.stage(comparer.without(table, _input(old, old.tables[output]), columns))
                part = part._replace(rows=session.source(table))
        return part

    def _part(self, session: Session, batch: Batch, output: str) -> _Part:
        if output not in batch.outputs:
            if len(self.node.script.outputs) > 1 or output not in self.node.script.outputs:
                raise NodeError(f"The batch has no output {output}, only {', '.join(batch.outputs)}.")
            output = batch.outputs[0]  # its one output has been renamed
        rows = session.rows(_input(batch, batch.tables.get(output, output)), None)
        return _Part(rows.source, session.columns(_input(batch, output)), output not in batch.tables)

    def _staged(self, session: Session, name: str, output: Output) -> _Part:
        rows = session.rows(name, None)
        return _Part(rows.stage(f"SELECT * FROM {rows.source}"), session.columns(name), not output.rows)

    def _store(self, session: Session, name: str, parts: Sequence[_Part]) -> Output:
        """Stores the parts as one table, joined by column name, in the order of the batches."""
        quote = self.node.script.dialect.identifier
        parts = [part for part in parts if not part.is_empty] or parts[-1:]
        names = {column.lower(): column for part in parts for column in part.columns}
        selects = []
        for part in parts:
            own = {column.lower(): quote(column) for column in part.columns}
            values = ", ".join(f"{own.get(key, 'NULL')} AS {quote(column)}" for key, column in names.items())
            select = f"SELECT {values} FROM {part.rows}"
            if part.is_empty:
                select += " WHERE false"
            selects.append(select)
        return session.store(name, " UNION ALL ".join(selects))


def _input(batch: Batch, table: str) -> str:
    return f"#batch:{batch.result}:{table}"
