"""Judges a file that has other content under a loaded name: is it a correction, or a new delivery?"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.engines.base import Session, Staging, StoredTable
from querylane_tui.core.gates.check import rejected_name
from querylane_tui.core.problems import NodeError
from querylane_tui.core.run.execution.batches import new_batch, rows_of
from querylane_tui.core.run.execution.comparing import steady_columns_at
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.incremental.fingerprints import is_a_sure_key, likely_identity
from querylane_tui.core.run.incremental.loaded_copies import in_these_forms, only
from querylane_tui.core.run.incremental.new_files import FoundFile
from querylane_tui.core.run.incremental.progress import declared_keys
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.sql.aggregates import AGGREGATES, why_not_row_by_row
from querylane_tui.store.deliveries import Batch, FileId


class ChangedFile(NamedTuple):
    file: FoundFile
    execution: NodeExecution
    """Its rows alone, before any check."""
    old_form: Batch | None
    shares_a_row: bool
    """Whether it has a row or a key of its old form. Where that is lost, it may have."""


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
            return ChangedFile(file, new, None, shares_a_row=True)
        if len(old.files) == 1:
            self.context.old_rows[file.earlier.form] = old
        with self.context.side_session(self.task.node.name) as (session, result):
            shares_a_row = self._share_a_row(session, new, old)
            old_form = self._as_delivered(session, result, old) if len(old.files) == 1 else None
        return ChangedFile(file, new, old_form, shares_a_row)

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

    def _as_delivered(self, session: Session, result: str, old: Batch) -> Batch:
        """Returns the old form without its rows that still wait in quarantine."""
        node = self.task.node
        comparer = Comparer(session, node.script.dialect)
        rows = {}
        for output in (name for name in old.outputs if name in node.script.outputs):
            table = comparer.bind(StoredTable(old.result, output))
            columns = steady_columns_at(self.context, node.name, session, table)
            for waiting in self._waiting(output, old.files):
                table, _ = comparer.stage(comparer.without(table, comparer.bind(waiting), columns))
            rows[output] = session.store(output, comparer.everything(table)).rows
        tables = {name: name for name, count in rows.items() if count}
        return replace(
            old, result=result, outputs=list(rows), tables=tables, rows=sum(rows.values()), rejected=0, old_form=None
        )

    def _waiting(self, output: str, files: Sequence[FileId]) -> Iterable[StoredTable]:
        for rows in self.context.log.facts.quarantined.values():
            if (rows.node, rows.output) == (self.task.node.name, output) and files[0].batch in rows.origins:
                yield StoredTable(rows.result, rows.table)
