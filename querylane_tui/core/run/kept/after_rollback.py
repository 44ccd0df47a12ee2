"""Who gets a kept table's new rows, given what each reader has had of them: before a rollback, a reset or a replace."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from querylane_tui.core.connectors.write_modes import VALID_FROM, VALID_TO
from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.rollback import earlier_forms
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.project.job import Node
from querylane_tui.core.run.execution.batches import takers_of
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.kept.draft import DraftTable
from querylane_tui.core.run.kept.new_rows import Part
from querylane_tui.core.run.planning.staleness import changes_since
from querylane_tui.core.wording import counted
from querylane_tui.store.deliveries import Batch, Destination
from querylane_tui.store.records import Segment, Version

_EDITS = {"code", "macros"}


def undone_batches(log: DeliveryLog, node: Node) -> list[Batch]:
    return [batch for batch in log.facts.batches.values() if batch.rollback and batch.source == node.new_rows]


class Resumption:
    """Its methods raise NodeError or Cancelled."""

    def __init__(self, context: RunContext, node: Node, table: DraftTable, undone: StoredTable | None) -> None:
        """`undone` is the table as it was before the rollback, if this is the first run after one."""
        assert node.keep
        log = self._log = context.log
        self._context = context
        self._node = node
        self._keep = node.keep
        self._table = table
        self._readers = takers_of(log, node.new_rows)
        self._undone = undone
        self._undone_batches = undone_batches(log, node)
        # A change that comes again has a new time.
        times = (VALID_FROM, VALID_TO) if node.keep.mode == "history" else ()
        self._comparer = Comparer(table.session, table.dialect, only_null_or_not=times)

    def address(self, parts: Sequence[Part], steady: Sequence[str]) -> list[Part]:
        """Says who takes each part, and adds the parts that only some readers need. `steady` are the columns to compare."""
        addressed = [each for part in parts for each in self._for_each_reader(part, steady)]
        return [*addressed, *self._restored_rows()]

    def set_apart_after_a_reset(self, former: StoredTable, steady: Sequence[str]) -> list[Part]:
        """Readers that can't be compared with the new table get just what the former one lacked. Call it first."""
        flags = self._log.flags
        blind = {
            self._log.destination(each).id
            for each in self._log.writers
            if each.kind == "request" or each.gathers_a_day
            if each.node not in flags.again and not self._log.destination(each).gaps
        }
        takers = [reader.id for reader in self._readers if reader.id in blind]
        if not takers:
            return []
        self._readers = [reader for reader in self._readers if reader.id not in blind]
        comparer = self._comparer
        new, old = comparer.bind(self._table.stored), comparer.bind(former)
        columns = [column for column in comparer.shared_columns(new, old) if column in steady]
        unseen = self._stored(self._unseen(new, old, columns, former))
        lost = comparer.count(old) - (self._table.version.rows - unseen[1])
        # Where rows go by a key, a changed one is simply the next change.
        lost_rows = 0 if self._keep.key else lost
        return [Part(None, (), {self._node.new_output: unseen}, takers, lost_rows=lost_rows, is_a_rest=True)]

    def _for_each_reader(self, part: Part, steady: Sequence[str]) -> Iterator[Part]:
        forms, is_another_day = self._earlier_forms(part)
        by_what_they_had: dict[tuple[tuple[str, ...], bool], list[str]] = {}
        for reader in self._readers:
            is_a_file = reader.kind == "whole" and not self._is_in_another_file(reader, part, forms)
            had = [each.id for each in forms if self._log.facts.has_landed(reader.id, each.id)]
            if self._writes_over_rows(reader) or (reader.kind == "whole" and is_another_day):
                had = []
            if had and self._is_edited_on_the_way(reader, forms):
                part.takers.append(reader.id)
                part.doubted_by += [] if is_a_file else [reader.id]
            elif reader.id not in part.had_by:
                by_what_they_had.setdefault((tuple(had), is_a_file), []).append(reader.id)
        yield part
        name = self._node.new_output
        for (ids, is_a_file), readers in by_what_they_had.items():
            if not ids:
                yield from self._without_unchanged_rows(part, readers, steady)
                continue
            old = self._rows_of(ids, only_in_force=is_another_day)
            new = self._comparer.bind(self._table.own(part.tables[name][0]))
            columns = [column for column in self._comparer.shared_columns(new, old) if column in steady]
            unseen = self._stored(self._comparer.without(new, old, columns))
            lost = self._lost_rows(part, self._comparer.count(old) - (part.tables[name][1] - unseen[1]))
            if is_a_file and (unseen[1] or lost) and not part.is_requeued:
                part.takers += readers
            elif unseen[1]:
                # Where rows go by a key, a changed one is simply the next change.
                yield replace(
                    part, tables={name: unseen}, takers=readers, lost_rows=0 if self._keep.key else lost, is_a_rest=True
                )

    def _without_unchanged_rows(self, part: Part, readers: Sequence[str], steady: Sequence[str]) -> Iterator[Part]:
        """Readers that only add rows have had a replaced group's unchanged rows, and those that only fill a new column."""
        log = self._log
        adding = {log.destination(each).id for each in log.writers if each.would_double_rows}
        replaced = part.lot.replaced_groups if part.lot else None
        before = replaced[0] if replaced else part.lot and part.lot.before_an_edit
        takers = [id for id in readers if id in adding and before]
        part.takers += (id for id in readers if id not in takers)
        if not (takers and before):
            return
        name = self._node.new_output
        table, rows = part.tables[name]
        new, old = self._comparer.bind(self._table.own(table)), self._comparer.bind(before)
        columns = [column for column in self._comparer.shared_columns(new, old) if column in steady]
        unseen = self._stored(self._unseen(new, old, columns, before))
        lost = max(replaced[1] - (rows - unseen[1]), 0) if replaced else 0
        yield replace(part, tables={name: unseen}, takers=takers, lost_rows=lost, is_a_rest=True)

    def _unseen(self, new: str, old: str, columns: Sequence[str], table: StoredTable) -> str:
        """Returns a query of the rows that `old`, a name for the table, has in no form but one that lacks a later column."""
        added = table.version.added_columns if table.version else ()
        if not added:
            return self._comparer.without(new, old, columns)
        return self._comparer.everything(self._comparer.changes_since(new, old, columns, added).added)

    def _is_edited_on_the_way(self, reader: Destination, forms: Sequence[Batch]) -> bool:
        """Whether the reader would now make other rows of those that it has had."""
        context = self._context
        job = context.plan.job
        if reader.node not in job.nodes or reader.is_kept_table:  # a kept table is rolled back too
            return False
        on_the_way = {reader.node, *job.batch_feeders([reader.node])} - {self._node.name}
        for name in on_the_way:
            for run in {batch.run for batch in forms}:
                then = context.store.history.execution(run, name)
                if then and _EDITS & changes_since(then, job.nodes[name], context.plan.environment, context.store):
                    return True
        return False

    def _is_in_another_file(self, reader: Destination, part: Part, forms: Sequence[Batch]) -> bool:
        """Whether the reader has had the earlier forms in other days' files, which this write doesn't replace."""
        is_dated = any(each.gathers_a_day for each in self._log.writers if each.name == reader.name)
        return is_dated and part.lot is not None and all(batch.date != part.lot.date for batch in forms)

    def _earlier_forms(self, part: Part) -> tuple[list[Batch], bool]:
        """Returns the batches that were made from the same rows, or else whether those are all that were undone."""
        if not self._undone_batches:
            return [], False
        forms = earlier_forms(self._log.facts, self._node.new_rows, part.origins)
        forms = [batch for batch in forms if batch.rollback == "undone" or part.is_requeued]
        # Changes that an undone day brought can come again on any other, but only the next one is compared.
        if not forms and self._keep.key and part.lot and not part.lot.batches and self._undone:
            return [batch for batch in self._undone_batches if batch.rollback == "undone" and batch.rows], True
        return [batch for batch in forms if self._node.new_output in batch.tables], False

    def _writes_over_rows(self, reader: Destination) -> bool:
        """Such a reader is right only if it gets every change in turn, and getting one twice does it no harm."""
        has_history = any(each.has_history for each in self._log.writers if each.name == reader.name)
        return reader.kind in ("upsert", "groups") and not has_history

    def _lost_rows(self, part: Part, absent: int) -> int:
        """Rows that are only quarantined now haven't changed."""
        if part.is_requeued or part.lot is None:
            return 0
        own = sum(output.rows for output in part.lot.execution.report.outputs.values() if output.quarantined)
        above = sum(rows.rows for rows in part.lot.journal.begun.quarantined if rows.node != self._node.name)
        return max(absent - own - above, 0)

    def _restored_rows(self) -> Iterator[Part]:
        """Yields the rows that the rollback set back and that stayed so, for the exports that write over rows."""
        by = self._keep.by
        kinds = ("upsert", "groups") if by else ("upsert",)
        takers = [reader.id for reader in self._readers if reader.kind in kinds and not reader.is_kept_table]
        if self._undone is None or not takers or self._keep.mode == "append":
            return
        comparer = self._comparer
        now, undone = comparer.bind(self._table.stored), comparer.bind(self._undone)
        self._warn_of_keys_that_stay(now, undone)
        differing, _ = comparer.stage(
            comparer.changed_groups(now, now, undone, by) if by else comparer.lacking(now, undone)
        )
        restored = self._stored(comparer.lacking(differing, self._node.new_output, by))
        if restored[1]:
            yield Part(None, (), {self._node.new_output: restored}, takers)

    def _warn_of_keys_that_stay(self, now: str, undone: str) -> None:
        key = self._keep.key
        upserts = [each for each in self._log.writers if self._node.new_rows in each.sources and each.kind == "upsert"]
        facts = self._log.facts
        keeping = [
            each.node
            for each in upserts
            if not each.closes_keys
            if any(
                facts.has_landed(self._log.destination(each).id, batch.id)
                for batch in self._undone_batches
                if batch.rows
            )
        ]
        gone, rows = self._comparer.stage(self._comparer.lacking(undone, now, key)) if key and keeping else ("", 0)
        if not (key and rows):
            return
        listed = ", ".join(f"CAST({self._comparer.quote(name)} AS STRING)" for name in key)
        first = self._table.ask(f"SELECT concat_ws(' ', {listed}) FROM {self._table.session.source(gone)} AS k LIMIT 3")
        keys = ", ".join(text for (text,) in first) + (", …" if rows > len(first) else "")
        advice = "Remove such rows by hand"
        if self._log.job.loads_by_date(self._node.name):
            advice = f"Days that are still to be run again may bring them back. Then remove by hand any that {self._node.name} lacks"
        for name in keeping:
            self._context.warnings.setdefault(name, []).append(
                f"The rollback took {counted(rows, 'key')} out of {self._node.name} that this export's table still has: {keys}."
                f' {advice}, or use mode = "sync".'
            )

    def _rows_of(self, ids: Sequence[str], *, only_in_force: bool) -> str:
        """Returns a name for these batches' rows or, with `only_in_force`, for those that the undone table had too."""
        batches = (self._log.facts.batches[id] for id in ids)
        output = self._node.new_output
        segments = tuple(
            Segment(each.result.rpartition("/")[2], each.tables[output], rows=None)
            for each in batches
            if output in each.tables
        )
        rows = self._comparer.bind(self._table.stored._replace(version=Version("", segments)))
        if not (only_in_force and self._undone):
            return rows
        return self._comparer.stage(self._comparer.matching(rows, self._comparer.bind(self._undone)))[0]

    def _stored(self, select: str) -> tuple[str, int]:
        table = self._table.new_name()
        return table, self._table.session.store(table, select).rows
