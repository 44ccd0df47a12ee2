"""Divides the files that a source is to read into batches."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import groupby

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.delivery import choices
from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.engines.base import Staging, StoredTable
from querylane_tui.core.gates.check import rejected_name
from querylane_tui.core.local.names import position_of
from querylane_tui.core.project.job import Node
from querylane_tui.core.project.placeholders import names_in
from querylane_tui.core.run.execution.batches import addressed_to, rows_of
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.corrected_files import ChangedFile, FileJudge
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.incremental.new_files import FoundFile, NothingToRead, SortedFiles, dates_in
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.store.deliveries import BatchKind


@dataclass
class Group:
    """The files of one batch, by parameter."""

    files: dict[str, list[FoundFile]] = field(default_factory=dict)
    kind: BatchKind = "read"
    correction: ChangedFile | None = None


def has_a_name_for_each_delivery(node: Node, param: str, source: SourceFiles) -> bool:
    """Whether the path has a wildcard or the run date, so that no delivery needs to take another's name."""
    given = node.settings.params.get(param, node.script.params[param].default)
    return source.is_a_glob or "run_date" in names_in(given)


def _by_day(files: list[FoundFile]) -> list[list[FoundFile]]:
    days = {file.name: dates_in([file.name]) for file in files}
    if None in days.values():
        return [files]
    in_order = sorted(files, key=lambda file: days[file.name] or ())
    return [list(each) for _, each in groupby(in_order, lambda file: days[file.name])]


class FileGrouper:
    """Its methods raise NothingToRead, NodeError, OSError or Cancelled."""

    def __init__(
        self,
        context: RunContext,
        task: Task,
        sources: Mapping[str, SourceFiles],
        sorted_files: Mapping[str, SortedFiles],
        read: Callable[[Mapping[str, SourceFiles]], NodeExecution],
    ) -> None:
        """`read` reads the chosen files, without the node's gates."""
        self._context = context
        self._log = context.log
        self._task = task
        self._node = task.node
        self._restarts = task.node.name in context.plan.restarted
        self._sources = sources
        self._sorted = sorted_files
        self._read = read

    def find_copies_in_other_bytes(self, staging: Staging) -> None:
        """Moves them from the new files to the needless ones."""
        for param, files in self._sorted.items() if len(self._node.tracked) == 1 else ():
            for file in filter(self._judge(param, staging).has_the_same_rows, files.likely_copies):
                files.new.remove(file._replace(earlier=None))
                files.needless.append(file)

    def _judge(self, param: str, staging: Staging) -> FileJudge:
        source = self._sources[param]
        return FileJudge(self._context, self._task, source, staging, lambda chosen: self._read({param: chosen}))

    def grouped(self, staging: Staging) -> list[Group]:
        takes_copies = bool(addressed_to(self._log, self._node.name, "copy"))
        for param, files in self._sorted.items():
            if not (files.new or files.changed or (files.copies and takes_copies and len(self._node.tracked) == 1)):
                raise NothingToRead(f"Every file that matches {self._sources[param].settings.path} has been loaded.")
        if len(self._node.tracked) > 1 or not self._sorted:
            return [Group({param: [*files.new, *files.changed] for param, files in self._sorted.items()})]
        [(param, files)] = self._sorted.items()
        corrections = self._corrections(param, files, staging)
        groups = [Group({param: files.copies}, "copy")] if files.copies and takes_copies else []
        groups += (Group({param: [each.file]}, correction=each) for each in corrections)
        return [*groups, *(Group({param: each}) for each in self._with_late_days_apart(files.new))]

    def _corrections(self, param: str, files: SortedFiles, staging: Staging) -> list[ChangedFile]:
        """Moves the changed files that are new deliveries to the new ones."""
        source = self._sources[param]
        judge = self._judge(param, staging)
        judged = [judge.judge(file) for file in files.changed]
        # A copy has added no rows, so there are none of its own to correct.
        for each in [each for each in judged if self._was_only_a_copy(param, each.file)]:
            judged.remove(each)
            files.new.append(each.file._replace(earlier=None))
            if each.shares_a_row:
                files.overlapping.append(each.file.name)
        unlike = [each for each in judged if not each.shares_a_row]
        if unlike and has_a_name_for_each_delivery(self._node, param, source):
            rows = sum(rows_of(each.execution)["rows"] for each in unlike)
            names, digests, *_ = zip(*(each.file for each in unlike), strict=True)
            if self._log.answer_to(self._node.name, choices.changed_in_every_row(names, digests, rows)) == "replace":
                return judged
        files.new = sorted([*files.new, *(each.file._replace(earlier=None) for each in unlike)])
        return [each for each in judged if each.shares_a_row]

    def _was_only_a_copy(self, param: str, file: FoundFile) -> bool:
        """A renamed file is on record as a copy too, but its original is gone, and was of the same day."""
        assert file.earlier
        if file.earlier.role != "copy":
            return False
        alike = self._log.progress.files_like(self._node.name, param, file.name, [file.earlier.digest])
        originals = (each.name for each, _ in alike if each.name != file.name and each.role != "copy")
        return any(
            name in self._sources[param].listing or dates_in([name]) != dates_in([file.name]) for name in originals
        )

    def _with_late_days_apart(self, files: Sequence[FoundFile]) -> list[list[FoundFile]]:
        """Each day that an upsert has gone past is a batch, so that it alone is asked about."""
        log = self._log
        takers = [each for each in log.writers if self._node.name in each.sources]
        upserts = [each for each in takers if each.minds_the_order]
        written = (log.destination(each).calendar.latest for each in upserts)
        pending = (batch.dates[1] for each in upserts for batch in log.pending(each) if batch.dates)
        latest = max([*filter(None, written), *pending], default=None)
        if self._restarts and takers and all(each.replaces == "rows" for each in takers):
            return self._as_first_loaded(files)
        # After lost state, the user can then say day by day what a request or a file has had.
        if any(each.would_double_rows and log.destination(each).doubted_since is not None for each in log.writers):
            latest = max(latest or date.min, log.environment.run_date)
        if latest is None or self._restarts:
            return [list(files)] if files else []
        days = {file.name: min((dates_in([file.name]) or (latest, latest))[0], latest) for file in files}
        in_order = sorted(files, key=lambda file: days[file.name])
        return [list(each) for _, each in groupby(in_order, lambda file: days[file.name])]

    def _as_first_loaded(self, files: Sequence[FoundFile]) -> list[list[FoundFile]]:
        """A later file may change an earlier one's key, so an upsert is built anew from the batches that it has had."""
        [param] = self._sorted
        loaded = self._log.progress.files(self._node.name, param)
        first_batch = {file.name: file.batch for file in reversed(loaded)}
        groups: dict[str, list[FoundFile]] = {file.batch: [] for file in loaded}
        for file in files:
            groups.setdefault(first_batch.get(file.name, "new"), []).append(file)
        return [each for each in groups.values() if each]

    def apart_if_keys_repeat(self, group: Group, execution: NodeExecution) -> list[Group]:
        """An upsert takes one row for each key. Where files of several days or loads have the same, each is a batch."""
        takers = [each for each in self._log.writers if self._node.name in each.sources]
        keys = {each.key for each in takers if each.key and not each.newest}
        if not keys or len(group.files) != 1 or group.kind != "read":
            return [group]
        [(param, files)] = group.files.items()
        loads = self._as_first_loaded(files) if self._restarts else [files]
        parts = [day for load in loads for day in _by_day(load)]
        if len(parts) < 2 or not any(self._repeats(execution, key) for key in keys):
            return [group]
        return [Group({param: each}) for each in parts]

    def _repeats(self, execution: NodeExecution, key: Sequence[str]) -> bool:
        """Quarantined rows count too, since a later day's row with their key ends their wait."""
        output = self._node.script.outputs[0]
        names = [name for name in (output, rejected_name(output)) if name in execution.report.outputs]
        with self._context.side_session() as (session, _):
            comparer = Comparer(session, self._node.script.dialect)
            tables = [comparer.bind(StoredTable(execution.result or "", name)) for name in names]
            if any(position_of(name, session.columns(tables[0])) is None for name in key):
                return False
            listed = ", ".join(map(comparer.quote, key))
            rows = " UNION ALL ".join(f"SELECT {listed} FROM {session.source(table)} AS r" for table in tables)
            select = f"SELECT 1 AS found FROM ({rows}) AS r GROUP BY {listed} HAVING count(*) > 1 LIMIT 1"
            return comparer.stage(select)[1] > 0
