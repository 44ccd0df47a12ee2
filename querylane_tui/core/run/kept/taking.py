"""Decides on each lot of new rows, by the rules of any destination, and puts it into a kept table."""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

from msgspec.structs import replace

from querylane_tui.core.connectors.journal import Difference, Offer, TableFacts
from querylane_tui.core.connectors.write_modes import VALID_TO, keys_changed_on_the_way
from querylane_tui.core.delivery.changes import Changes, Comparer
from querylane_tui.core.delivery.decide import Decision
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.local.names import position_of
from querylane_tui.core.project.job import Node
from querylane_tui.core.run.execution.comparing import steady_columns_at
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.execution.withdrawn_keys import WithdrawnRows, may_withdraw, withdrawn_rows
from querylane_tui.core.run.kept.draft import DraftTable
from querylane_tui.core.run.kept.fitting import Fitting
from querylane_tui.core.run.kept.intake import Lot
from querylane_tui.core.run.kept.modes import Merge
from querylane_tui.core.run.planning.staleness import changes_since
from querylane_tui.store.deliveries import Calendar
from querylane_tui.store.records import TableChange


class _Absent(NamedTuple):
    """The table's keys that are gone at their source."""

    keys: str
    rows: int
    of_rows: int


class Taker:
    """Its methods raise NodeError or Cancelled."""

    def __init__(self, context: RunContext, node: Node, table: DraftTable) -> None:
        assert node.keep
        self.notes: list[str] = []
        self.warnings: list[str] = []
        log = context.log
        self._is_rebuilt = node.name in log.flags.reset
        self.calendar = Calendar() if self._is_rebuilt else log.destination(log.kept[node.name]).calendar
        self._context = context
        self._node = node
        self._keep = node.keep
        self._table = table
        self._session = table.session
        self._comparer = Comparer(table.session, table.dialect)
        self._outdated: str | None = None
        """Names the table's rows that the user has let the lot's correction take out."""

    def take(self, lot: Lot, segment_name: str | None) -> TableChange:
        """Adds one segment, which has the rows that the lot added or changed."""
        journal = lot.journal
        journal.follow(self.calendar)
        if self._is_rebuilt:
            journal.know(is_too_late=False)
        stored = StoredTable(lot.execution.result or "", self._node.kept_output)
        made = lot.execution.report.outputs[self._node.kept_output]
        rows = self._comparer.bind(stored)
        keys = self._keys_that_stay(lot, rows)
        absent = self._absent_keys(keys)
        gone = self._session.source(absent.keys) if absent and absent.rows else None
        self._outdated = None
        chosen = self._chosen_rows(lot, rows, made.rows, keys, absent)
        self.notes += journal.notes
        self.warnings += journal.warnings
        if lot.skip and self._table.segments:
            self._table.add_no_rows(segment_name)
            return TableChange()
        removed = 0
        if self._outdated and self._keep.mode == "history":
            gone = self._session.source(self._outdated)
        elif self._outdated:
            removed = self._take_out(lot, self._outdated)
        if chosen:
            name = self._table.new_name()
            made = replace(made, rows=self._session.store(name, chosen).rows)
            stored = self._table.own(name)
        fitting = Fitting(
            self._table,
            stored,
            made,
            has_history=self._keep.mode == "history",
            may_lack=partial(self._is_from_before, lot),
        )
        new_rows = fitting.fit()
        before = self._table.stored if self._table.segments else None
        change = self._merge(lot, Merge(self._table, new_rows, segment_name), gone)
        if self._keep.by and change.removed and before:
            lot.replaced_groups = before, change.removed
        if self._table.added_columns and change.changed and any(batch.kind == "edited" for batch in lot.batches):
            lot.before_an_edit = before
        self._note_new_columns(fitting)
        self.notes += fitting.notes
        self.calendar = journal.begun.calendar
        return change + TableChange(removed=removed)

    def take_columns(self, execution: NodeExecution) -> None:
        """Gives the table those of the execution's columns that it lacks, and no rows."""
        output = self._node.kept_output
        made = execution.report.outputs[output]
        known = self._table.queries().columns
        new = [each.name for each in made.columns if position_of(each.name, known) is None]
        # A query without rows may not know its columns.
        if new and made.rows:
            rows = StoredTable(execution.result or "", output)
            fitting = Fitting(
                self._table, rows, made, has_history=self._keep.mode == "history", may_lack=lambda column: True
            )
            fitting.add_columns(new)
            self._note_new_columns(fitting)

    def _note_new_columns(self, fitting: Fitting) -> None:
        advice = "" if self._is_rebuilt else " --reset reads those again."
        self.notes += (f"Column {name} is new, and null in the earlier rows.{advice}" for name in fitting.added_columns)

    def _is_from_before(self, lot: Lot, column: str) -> bool:
        """Requeued and corrected rows needn't have a column that came after them."""
        if lot.had:
            names = [each.name for each in lot.had.report.outputs[self._node.kept_output].columns]
            return position_of(column, names) is None
        return not lot.journal.case.is_tonights

    def _keys_that_stay(self, lot: Lot, rows: str) -> str | None:
        """Returns a name for the keys that `deletes` leaves. A batch deletes nothing without its source's keys."""
        key = self._keep.key or ()
        if not self._keep.deletes or any(position_of(name, self._session.columns(rows)) is None for name in key):
            return None
        if lot.source_keys is None:
            return None if lot.write else rows
        if lot.write is None:
            listed = ", ".join(map(self._comparer.quote, key))
            both = (rows, self._comparer.bind(lot.source_keys))
            return self._comparer.stage(
                " UNION ALL ".join(f"SELECT {listed} FROM {self._session.source(each)} AS k" for each in both)
            )[0]
        keys = self._comparer.bind(lot.source_keys)
        filled = " AND ".join(f"{self._comparer.quote(name)} IS NOT NULL" for name in key)
        if self._comparer.stage(f"SELECT * FROM ({self._comparer.lacking(rows, keys, key)}) AS k WHERE {filled}")[1]:
            raise keys_changed_on_the_way(key)
        return keys

    def _absent_keys(self, staying: str | None) -> _Absent | None:
        if staying is None or not self._table.segments:
            return None
        key = self._keep.key or ()
        table = self._comparer.bind(self._table.stored)
        if any(position_of(name, self._session.columns(table)) is None for name in key):
            return None
        quoted = list(map(self._comparer.quote, key))
        current = f"(SELECT {', '.join(quoted)} FROM {self._session.source(table)} AS c WHERE {self._is_current}) AS t"
        same_key = " AND ".join(f"t.{name} = n.{name}" for name in quoted)
        join = f"{self._table.dialect.anti_join} {self._session.source(staying)} AS n ON {same_key}"
        [(present,)] = self._table.ask(f"SELECT count(*) FROM {current}")
        return _Absent(*self._comparer.stage(f"SELECT t.* FROM {current} {join}"), present)

    @property
    def _is_current(self) -> str:
        return f"{VALID_TO} IS NULL" if self._keep.mode == "history" else "true"

    def _chosen_rows(self, lot: Lot, rows: str, count: int, keys: str | None, absent: _Absent | None) -> str | None:
        """Returns a query of the lot's rows that the table is to get, unless those are all."""
        comparer = self._comparer
        chosen = None
        if not self._is_rebuilt:
            decision, chosen = self._decide_on_its_batches(lot, rows)
            if decision.action == "skip":
                lot.skip = decision
                return f"{comparer.everything(rows)} WHERE false"
        compared = cache(partial(self._compared_with_the_table, rows))
        facts = TableFacts(
            name="its table",
            # A debug run shows what the rows would do, and takes nothing.
            exists=bool(self._table.segments) and not (self._context.plan.request.debug and not lot.batches),
            is_empty=lambda: not self._table.version.rows,
            count=lambda: self._table.version.rows,
            difference=lambda: compared().difference,
            count_overwritten=lambda: self._count_overwritten(comparer.stage(chosen)[0] if chosen else rows),
            count_absent=lambda: absent and (absent.rows, absent.of_rows),
        )
        source_keys = comparer.count(keys) if keys and lot.write else None
        made = lot.execution.report.outputs[self._node.kept_output]
        lot.journal.know_where_from([made.provenance])
        # A column that all the rows lack is refused as they are fitted to the table.
        columns = [*dict.fromkeys([*self.calendar.columns, *(column.name for column in made.columns)])]
        offer = Offer(count, lambda: self._session.rows(rows, None).digest(), facts, source_keys, columns)
        action = lot.journal.admit(offer)
        if action == "skip":
            lot.skip = lot.journal.decision
            return f"{comparer.everything(rows)} WHERE false"
        if action == "write_missing":
            return comparer.everything(compared().added)
        return chosen

    def _decide_on_its_batches(self, lot: Lot, rows: str) -> tuple[Decision, str | None]:
        comparer = self._comparer
        if lot.had is None or not self._table.segments:
            return lot.journal.admit_its_batches(), None
        old = comparer.bind(StoredTable(lot.had.result or "", self._node.kept_output))
        columns = self._steady_columns(rows)
        changes = comparer.changes(rows, old, columns)
        shared = [name for name in comparer.shared_columns(old, rows) if name in columns]
        gone, gone_rows = comparer.stage(comparer.without(old, rows, shared))
        in_the_table, found = self._find_in_the_table(gone, shared) if gone_rows else ("", 0)
        if found and not self._keep.key and not self._came_with_the_old_form(lot, gone, shared):
            found = 0
        withdrawn = self._withdrawn_rows(lot, in_the_table, rows) if found else None
        lot.journal.know(
            difference=changes.difference, can_replace_rows=found == gone_rows, withdrawn=withdrawn and withdrawn.keys
        )
        decision = lot.journal.admit_its_batches()
        if decision.answer == "replace" and found:
            self._outdated = withdrawn.name if withdrawn else in_the_table
        return decision, comparer.everything(changes.added) if decision.action == "write_missing" else None

    def _came_with_the_old_form(self, lot: Lot, rows: str, columns: Sequence[str]) -> bool:
        """The old form is made anew with today's SQL and lookups, so its rows may by now equal another night's."""
        log = self._context.log
        job = log.job
        name = self._node.name
        on_the_way = [job.nodes[each] for each in (name, *job.batch_feeders([name]))]
        has_lookups = any(len(job.batch_inputs_of(each.name)) < len(each.all_inputs) for each in on_the_way)
        old_batches = {file.batch for batch in lot.batches for file in batch.corrects}
        table = log.facts.tables[name]
        runs = (each.run for each in table.line_to(table.current) if not old_batches.isdisjoint(each.taken))
        load = next((log.store.history.execution(run, name) for run in runs), None)
        if not (load and load.result and self._node.new_output in load.report.outputs):
            # Without that run's rows, only unchanged code vouches for the old form.
            loading = (log.progress.runs_of_batches(source) for source in job.sources_taken_by(name))
            first_runs = [run for by_batch in loading for id, run in by_batch.items() if id in old_batches]
            return not (
                has_lookups or any(self._is_edited_since(each, run) for each in on_the_way for run in first_runs)
            )
        if not has_lookups and not any(self._is_edited_since(each, load.run) for each in on_the_way):
            return True
        added = self._comparer.bind(StoredTable.of(load, self._node.new_output))
        shared = [each for each in self._comparer.shared_columns(rows, added) if each in columns]
        return not self._comparer.stage(self._comparer.without(rows, added, shared))[1]

    def _is_edited_since(self, node: Node, run: int) -> bool:
        context = self._context
        then = context.store.history.execution(run, node.name)
        changes = changes_since(then, node, context.plan.environment, context.store) if then else set()
        return not changes.isdisjoint({"code", "macros", "variables", "parameters"})

    def _withdrawn_rows(self, lot: Lot, gone: str, rows: str) -> WithdrawnRows | None:
        """`gone` has only rows that are still as the old form had them, so a later file's aren't asked about."""
        if not may_withdraw(lot.journal.case.writer, lot.write):
            return None
        comparer = self._comparer
        new = [rows, *map(comparer.bind, lot.set_aside)]
        return withdrawn_rows(self._session, comparer, self._keep.key or (), gone, new)

    def _take_out(self, lot: Lot, rows: str) -> int:
        """Removes the rows, which have their places, and stores them for the readers that have had them."""
        columns = ", ".join(map(self._comparer.quote, self._table.queries().columns))
        name = self._table.new_name()
        self._session.store(name, f"SELECT {columns} FROM {self._session.source(rows)} AS n")
        removed = self._table.remove(self._comparer.everything(rows))
        lot.taken_out = name, removed
        return removed

    def _find_in_the_table(self, rows: str, columns: Sequence[str]) -> tuple[str, int]:
        """Returns a name for one of the table's rows, with its place, for each of these."""
        with_places = self._table.queries().select(with_places=True)
        every, _ = self._comparer.stage(f"SELECT * FROM ({with_places}) AS t WHERE {self._is_current}")
        if not set(columns) <= set(self._session.columns(every)):
            return every, 0
        return self._comparer.stage(self._comparer.among(every, rows, columns))

    def _compared_with_the_table(self, rows: str) -> Changes:
        if not self._table.segments:
            return Changes(rows, Difference(self._comparer.count(rows), 0))
        table = self._comparer.bind(self._table.stored)
        return self._comparer.changes_since(rows, table, self._steady_columns(rows), self._table.added_columns)

    def _count_overwritten(self, rows: str) -> int:
        comparer = self._comparer
        key = self._keep.key or ()
        if any(position_of(name, self._session.columns(rows)) is None for name in key):
            return 0  # the merge says what is wrong
        table = comparer.bind(self._table.stored)
        if self._keep.mode == "history":
            table, _ = comparer.stage(f"{comparer.everything(table)} WHERE {self._is_current}")
        differing, _ = comparer.stage(comparer.lacking(rows, table))
        return comparer.stage(comparer.matching(differing, table, key))[1]

    def _steady_columns(self, rows: str) -> list[str]:
        return steady_columns_at(self._context, self._node.name, self._session, rows)

    def _merge(self, lot: Lot, merge: Merge, gone: str | None) -> TableChange:
        """`gone` is a FROM source of the keys to remove or close."""
        keep = self._keep
        journal = lot.journal
        # Requeued rows are only a part of their groups, so they join the others.
        if keep.mode == "append" or (keep.by and any(batch.kind == "requeued" for batch in lot.batches)):
            return merge.append()
        if keep.by:
            change = merge.replace(keep.by, journal.day_to_empty)
            lot.emptied = merge.emptied
            return change
        if keep.mode == "upsert":
            return merge.upsert(keep.key or (), keep.newest, gone)
        before = journal.begun.calendar
        change = merge.history(keep.key or (), journal.valid_from(), gone)
        if not change:
            journal.record(calendar=before)
        return change
