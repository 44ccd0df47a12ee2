"""Judges a file that has other content under a loaded name: is it a correction, or a new delivery?"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.engines.base import Session, Staging, StoredTable
from querylane_tui.core.gates.check import rejected_name
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.keys import declared_keys
from querylane_tui.core.run.execution.batches import new_batch, rows_of
from querylane_tui.core.run.execution.comparing import steady_columns_at
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.incremental.fingerprints import is_a_sure_key, likely_identity
from querylane_tui.core.run.incremental.loaded_copies import in_these_forms, only
from querylane_tui.core.run.incremental.new_files import FoundFile
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.sql.aggregates import AGGREGATES, why_not_row_by_row
from querylane_tui.store.deliveries import Batch, FileId

_MOST_OLDER_FORMS = 3


class ChangedFile(NamedTuple):
    file: FoundFile
    execution: NodeExecution
    """Its rows alone, before any check."""
    old_form: Batch | None
    waiting_rows: Batch | None
    shares_a_row: bool
    """Whether it has a row or a key of its old form. Where that is lost, it may have."""
    every_form: Batch | None = None


class FileJudge(NamedTuple):
    """Its methods raise NodeError or Cancelled."""

    context: RunContext
    task: Task
    source: SourceFiles
    staging: Staging
    read: Callable[[SourceFiles], NodeExecution]
    """Reads the chosen files, without the node's gates."""

    def judge(self, file: FoundFile) -> ChangedFile:
        assert file.earlier
        new = self.read(only(self.source, [file.name]))
        old = self._old_rows(file.earlier)
        if old is None:
            return ChangedFile(file, new, None, None, shares_a_row=True)
        older = [
            rows for rows in map(self._old_rows, self._forms_before(file.earlier)) if rows and len(rows.files) == 1
        ]
        with self.context.side_session(self.task.node.name) as (session, result):
            shares_a_row = self._share_a_row(session, new, old)
            if len(old.files) != 1:
                return ChangedFile(file, new, None, None, shares_a_row)
            delivered, waiting = self._delivered_and_waiting(session, result, old)
            every_form = self._with_returning_rows(session, new, old, delivered, older)
        return ChangedFile(file, new, delivered, waiting, shares_a_row, every_form)

    def has_the_same_rows(self, file: FoundFile) -> bool:
        """Whether a file gives just the rows of its `earlier` one, as a second download with a later title does."""
        assert file.earlier
        old = self._old_rows(file.earlier)
        if old is None or not old.rows:
            return False
        new = self.read(only(self.source, [file.name]))
        if rows_of(new)["rows"] != old.rows:
            return False
        with self.context.side_session(self.task.node.name) as (session, _):
            comparer = Comparer(session, self.task.node.script.dialect)
            for output, table in old.tables.items():
                rows, earlier = (
                    comparer.bind(each)
                    for each in (StoredTable(new.result or "", output), StoredTable(old.result, table))
                )
                columns = steady_columns_at(self.context, self.task.node.name, session, rows)
                if comparer.stage(comparer.without(rows, earlier, [name for name in columns if name != "filename"]))[1]:
                    return False
        return True

    def _forms_before(self, earlier: FileId) -> list[FileId]:
        """Returns the latest of the forms that a correction stood in for."""
        if earlier.role != "correction":
            return []
        log = self.context.log
        name = self.task.node.name
        loaded = (
            each
            for param in self.task.node.tracked
            for each, _ in log.progress.files_like(name, param, earlier.name, ())
        )
        return [each for each in loaded if each.name == earlier.name][:-1][-_MOST_OLDER_FORMS:]

    def _with_returning_rows(
        self, session: Session, new: NodeExecution, old: Batch, delivered: Batch, older: Sequence[Batch]
    ) -> Batch | None:
        """A file that was cut short and is whole again has rows that its last form lacked, and that have gone out."""
        comparer = Comparer(session, self.task.node.script.dialect)
        tables = dict(delivered.tables)
        returning = 0
        for output in (name for name in delivered.outputs if older and name in new.report.outputs):
            rows = comparer.bind(StoredTable(new.result or "", output))
            columns = steady_columns_at(self.context, self.task.node.name, session, rows)
            gained, count = comparer.stage(
                comparer.without(rows, comparer.bind(StoredTable(old.result, output)), columns)
            )
            unseen, unseen_count = gained, count
            for form in (each for each in older if output in each.tables):
                earlier = comparer.bind(StoredTable(form.result, form.tables[output]))
                unseen, unseen_count = comparer.stage(comparer.without(unseen, earlier, columns))
            if unseen_count < count:
                back = comparer.without(gained, unseen, columns)
                listed = ", ".join(map(comparer.quote, comparer.shared_columns(output, rows)))
                both = (comparer.everything(output), back)
                tables[output] = f"{output}_ever"
                session.store(
                    tables[output], " UNION ALL ".join(f"SELECT {listed} FROM ({each}) AS r" for each in both)
                )
                returning += count - unseen_count
        return replace(delivered, tables=tables, rows=delivered.rows + returning) if returning else None

    def old_form(self, earlier: FileId) -> tuple[Batch, Batch] | None:
        """Returns the rows of this form that have gone out and those that wait, if they can be had."""
        old = self._old_rows(earlier)
        if old is None or len(old.files) != 1:
            return None
        with self.context.side_session(self.task.node.name) as (session, result):
            return self._delivered_and_waiting(session, result, old)

    def _old_rows(self, earlier: FileId) -> Batch | None:
        """Returns the earlier form's rows, with those of the rest of its batch if there is no other way to have them."""
        context = self.context
        batch = context.log.facts.batches.get(earlier.batch)
        if batch and not (context.store.results / batch.result).exists():
            batch = None
        if batch and len(batch.files) == 1 and not batch.rejected:
            return batch
        copy, lost = in_these_forms(self.source, [earlier], context.results_folder, self.staging)
        if lost:
            return batch
        try:
            execution = self.read(copy)
        except NodeError:  # today's code may be written for the new form alone
            return batch
        return new_batch(context, source=self.task.node.name, kind="read", files=(earlier,), **rows_of(execution))

    def _share_a_row(self, session: Session, new: NodeExecution, old: Batch) -> bool:
        node = self.task.node
        comparer = Comparer(session, node.script.dialect)
        keys = list(declared_keys(self.context.plan.job, node.name))
        steps = [step for step in self.task.steps if step.block.role == "output"]
        for step in steps:
            output = step.block.name
            # The sums of a corrected file differ from the old ones, although most of its rows don't.
            if why_not_row_by_row(step.block, self.task.arguments.macros) == AGGREGATES and step is steps[0]:
                return True
            rows = comparer.bind(StoredTable(new.result or "", output))
            for table in (old.tables.get(output), old.tables.get(rejected_name(output))):
                if table is None:
                    continue
                earlier = comparer.bind(StoredTable(old.result, table))
                steady = steady_columns_at(self.context, node.name, session, rows)
                columns = [name for name in comparer.shared_columns(rows, earlier) if name in steady]
                key = likely_identity(columns, keys)
                if comparer.stage(comparer.matching(rows, earlier, key if is_a_sure_key(key, keys) else columns))[1]:
                    return True
        # A file that had no rows has nothing to be mistaken for.
        return not old.rows

    def _delivered_and_waiting(self, session: Session, result: str, old: Batch) -> tuple[Batch, Batch]:
        """Divides the old form's rows into those that have gone out, and those that still wait in quarantine."""
        node = self.task.node
        comparer = Comparer(session, node.script.dialect)
        delivered = {}
        waiting = {}
        for output in (name for name in old.outputs if name in node.script.outputs):
            whole = table = comparer.bind(StoredTable(old.result, output))
            columns = steady_columns_at(self.context, node.name, session, table)
            for rows in self._waiting(output, old.files[0]):
                table, _ = comparer.stage(comparer.without(table, comparer.bind(rows), columns))
            delivered[output] = session.store(output, comparer.everything(table)).rows
            if table != whole:
                waiting[output] = session.store(rejected_name(output), comparer.without(whole, table, columns)).rows
        stored = replace(old, result=result, outputs=list(delivered), rejected=0, old_form=None, waiting_rows=None)
        return (
            replace(stored, tables={name: name for name in delivered if delivered[name]}, rows=sum(delivered.values())),
            replace(stored, tables={name: rejected_name(name) for name in waiting}, rows=sum(waiting.values())),
        )

    def _waiting(self, output: str, file: FileId) -> Iterable[StoredTable]:
        """Requeued rows wait too, until some destination has taken them."""
        facts = self.context.log.facts
        name = self.task.node.name
        for rows in facts.quarantined.values():
            if (rows.node, rows.output) == (name, output) and file.batch in rows.loaded_in:
                yield StoredTable(rows.result, rows.table)
        for batch in facts.batches.values():
            is_of_the_file = batch.source == name and output in batch.tables and file.batch in batch.loaded_in
            if is_of_the_file and all(facts.is_pending(id, batch) for id in batch.destinations):
                yield StoredTable(batch.result, batch.tables[output])
