"""An incremental node's work: choosing what is new, reading it, and dividing it into batches."""

from collections.abc import Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.delivery.positions import reach_of
from querylane_tui.core.engines.base import Staging, StoredTable
from querylane_tui.core.project.keys import declared_keys
from querylane_tui.core.run.execution.batches import NewBatches, addressed_to, new_batch, rows_of, takers_of
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.file_groups import FileGrouper, Group, has_a_name_for_each_delivery
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.execution.quarantine import quarantined_in, quarantined_rows, would_reach
from querylane_tui.core.run.execution.restoring import Restoration
from querylane_tui.core.run.incremental.followed import followed_table
from querylane_tui.core.run.incremental.loaded_copies import in_these_forms, keep_copies, only
from querylane_tui.core.run.incremental.new_files import (
    FileSorter,
    FoundFile,
    NothingToRead,
    SortedFiles,
    dates_in,
    digests_of_members,
)
from querylane_tui.core.run.incremental.progress import PriorProgress
from querylane_tui.core.run.planning.plan import overrides_of
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.run.planning.staleness import changes_since, needs_its_rows_again
from querylane_tui.core.wording import counted, first_few
from querylane_tui.store.deliveries import Batch, FileId, LoadedFile, Quarantined, Read, Source
from querylane_tui.store.records import Execution, NodeReport

_MEMBERS_REMEMBERED = 2000
_NO_BATCH = "none"
"""Stands for the batch of a file that had nothing to load."""


class SourceReading:
    """Its `evaluate` blocks, and changes nothing in the delivery log.

    The node's result has all that is new, so that every gate below judges it. A corrected file, a copy and a late day
    are batches of their own all the same, since a destination may take one and not another.
    """

    def __init__(self, context: RunContext, task: Task, results: Mapping[str, Execution]) -> None:
        self._context = context
        self._log = context.log
        self._task = task
        self._node = task.node
        self._results = results
        self._restarts = task.node.name in context.plan.restarted
        self._before = Source() if self._restarts else context.log.source(task.node.name)
        self._loaded = self._prior_progress()
        resources = task.arguments.resources.items()
        self._sources = {
            name: each for name, each in resources if isinstance(each, SourceFiles) and each.settings.only == "new"
        }
        self._sorted: dict[str, SortedFiles] = {}
        self._groups = [Group()]
        self._is_a_repeat = False
        self.execution = context.new_execution(task, results, loaded=self._loaded)
        self.new: NewBatches | None = None

    @property
    def report(self) -> NodeReport:
        return self.execution.report

    @property
    def result(self) -> str | None:
        return self.execution.result

    def evaluate(self) -> None:
        with self._context.engine.staging() as staging:
            with self.execution.reporting():
                self._choose_files(staging)
            if self.report.status == "running":
                self.execution.evaluate()
            if self.report.status == "success" and not self._is_a_repeat:
                with self.execution.reporting():
                    self.new = self._new_batches()
            elif self.report.status in ("success", "skipped") and not self._restarts:
                self.new = self._without_a_batch()

    def _prior_progress(self) -> PriorProgress:
        log = self._log
        name = self._node.name
        params = [] if self._restarts else [tracked.partition("(")[0] for tracked in self._node.tracked]
        reaches = {param: reach for param in params if (reach := reach_of(log, f"{name}.{param}"))}
        marks = {} if self._restarts else log.watermarks.get(name, {})
        return PriorProgress(
            is_tracked=True,
            reaches=reaches,
            windows=self._before.windows,
            followed={
                each: followed_table(self._context.plan, log, self._node, each, marks.get(each))
                for each in self._node.followed
            },
            keys=list(declared_keys(log.job, name)),
            kinds={each.kind for each in takers_of(log, name)},
            deleting_key=list(
                {
                    column: None
                    for each in log.writers
                    if name in each.sources and each.closes_keys
                    for column in each.key
                }
            ),
            on_their_way=[] if self._restarts else self._read_again_for_the_upserts(),
            ask=partial(log.answer_to, name),
        )

    def _read_again_for_the_upserts(self) -> list[StoredTable]:
        log = self._log
        name = self._node.name
        upserts = set(addressed_to(log, name, "edited"))
        if not any(name in each.sources and each.closes_keys for each in log.writers):
            return []
        batches = [each for each in log.facts.batches.values() if each.kind == "reread" and each.source == name]
        pending = [{batch.id for batch in log.facts.pending(id)} for id in upserts] if batches else []
        coming = (batch for batch in batches if all(batch.id in ids for ids in pending))
        return [StoredTable(batch.result, table) for batch in coming for table in batch.tables.values()]

    # Before the node's queries

    @property
    def _grouper(self) -> FileGrouper:
        return FileGrouper(self._context, self._task, self._sources, self._sorted, self._read)

    def _choose_files(self, staging: Staging) -> None:
        """Raises NothingToRead, NodeError, OSError or Cancelled."""
        try:
            for param, source in self._sources.items():
                self._sorted[param] = self._sorter(param, source).sort(staging)
                if growing := self._sorted[param].growing:
                    self.report.notes.append(f"Still being uploaded, and left for the next run: {first_few(growing)}.")
            self._grouper.find_copies_in_other_bytes(staging)
            for files in self._sorted.values():
                self._warn_of_copies(files)
            self._groups = self._grouper.grouped(staging)
        except NothingToRead:
            if not self._repeat_the_last_batch(staging):
                raise
            return
        # The gates have judged a copy's rows before, and a `unique` check would trip over them now.
        read = [group for group in self._groups if group.kind == "read"] or self._groups
        for param, source in self._sources.items():
            names = sorted(file.name for group in read for file in group.files[param])
            source.chosen.update({name: source.listing[name] for name in names})
            self.report.notes.append(f"{counted(len(names), 'new file')}: {first_few(names)}.")

    def _sorter(self, param: str, source: SourceFiles) -> FileSorter:
        node = self._node
        words = {token.keyword for block in node.script.blocks for token in block.tokens}
        names_matter = source.settings.filename or "FILENAME" in words or bool(node.script.program)
        day = str(self._context.plan.environment.run_date) if node.uses_run_date else None
        progress = self._log.progress
        stamps = {} if self._restarts else progress.stamps(node.name, param)
        return FileSorter(source, stamps, partial(progress.files_like, node.name, param), names_matter, day)

    def _warn_of_copies(self, files: SortedFiles) -> None:
        copies = [f"{file.name} (as {file.earlier.name})" for file in (*files.copies, *files.needless) if file.earlier]
        if copies:
            self.execution.warn(
                f"A file with the same content as another isn't appended or sent again: {first_few(copies)}."
            )

    def _repeat_the_last_batch(self, staging: Staging) -> bool:
        """With nothing new, an edited node is judged on the last rows. Returns whether it can be, and needs to."""
        context = self._context
        plan = context.plan
        last = self._log.last_batch(self._node.name)
        if last is None or self._node.keep or self._restarts:
            return False
        if not needs_its_rows_again(plan.job, self._node.name, plan.environment, context.store):
            return False
        note = f"Nothing is new, so it shows its last batch, from run {last.run}, which isn't loaded again."
        published = context.store.history.published(plan.environment.name, plan.job.name, self._node.name)
        source = next(iter(self._sources.values()))
        if published and changes_since(published, self._node, plan.environment, context.store) <= {"checks"}:
            execution = context.new_execution(self._task, self._results, restoration=Restoration(self._node, [last]))
            execution.report = self.execution.report
            self.execution = execution
        elif last.files and len(self._node.tracked) == 1:
            found, lost = in_these_forms(source, last.files, context.results_folder, staging)
            if lost:
                return False
            source.chosen.update(found.chosen)
            source.copies.update(found.copies)
        else:
            return False
        self.report.notes.append(note)
        self._is_a_repeat = True
        return True

    # After them

    def _new_batches(self) -> NewBatches:
        """Raises NodeError or Cancelled."""
        log = self._log
        name = self._node.name
        incremental = self.execution.incremental
        was_whole = len(self._groups) == 1
        self._groups = [
            each for group in self._groups for each in self._grouper.apart_if_keys_repeat(group, self.execution)
        ]
        batches = [self._edited_batch(output, table, rows) for output, (table, rows) in incremental.edited.items()]
        batches += map(self._batch_of, self._groups)
        files = self._files_without_rows(copies_too=all(group.kind != "copy" for group in self._groups))
        copies = self._earlier_copies()
        for group, batch in zip(self._groups, batches[-len(self._groups) :], strict=True):
            ids = iter(batch.files)
            for param, found in group.files.items():
                files[param] += (LoadedFile(next(ids), file.stamp) for file in found)
                copies = self._with_copies(param, found, copies)
        if was_whole and len(self._groups) > 1 and batches[-1].from_start:
            batches = self._whole_for_those_that_add_rows(batches)
        batches, members = self._with_repeated_members_in_doubt(batches)
        source = Source(
            params=self._node.tracked,
            windows=incremental.windows,
            reaches=incremental.reaches,
            last=batches[-1].id,
            result=(self.result or "").rpartition("/")[2],
            overrides=overrides_of(self._context.plan.request, log, name),
            copies=copies,
            members=members,
        )
        read = Read(
            node=name,
            run=log.run,
            batches=tuple(batch.id for batch in batches),
            source=source,
            watermarks={param: reach.watermark for param, reach in incremental.reaches.items()},
            files=files,
            resets=self._restarts,
        )
        if len(self._groups) > 1:
            return NewBatches(read, batches)
        return NewBatches(read, batches, batches[-1].id, self._quarantined(batches[-1]))

    def _whole_for_those_that_add_rows(self, batches: list[Batch]) -> list[Batch]:
        """Rows from the start are compared with such a destination, which must therefore get them all at once."""
        log = self._log
        adding = {log.destination(each).id for each in log.writers if each.would_double_rows}
        takers = tuple(id for id in batches[-1].destinations if id in adding)
        others = tuple(id for id in batches[-1].destinations if id not in adding)
        if not takers:
            return batches
        files = tuple(file for batch in batches for file in batch.files)
        whole = replace(
            batches[-1],
            id=log.new_id(),
            destinations=takers,
            files=files,
            dates=dates_in(file.name for file in files),
            **rows_of(self._read(self._sources)),
        )
        return [whole, *(replace(batch, destinations=others) for batch in batches)]

    def _with_repeated_members_in_doubt(self, batches: list[Batch]) -> tuple[list[Batch], list[str]]:
        """A new zip may have a file of an earlier one, and a changed copy its rows. Also returns the digests to remember."""
        log = self._log
        members = list(self._before.members)
        packed = [each for each in self._sources.values() if each.settings.member]
        takers = (each for each in log.writers if self._node.name in each.sources)
        adding = tuple(log.destination(each).id for each in takers if each.would_double_rows)
        overlapping = {name for files in self._sorted.values() for name in files.overlapping}
        marked = []
        for batch in batches:
            names = [file.name for file in batch.files if file.role == "new" and file.name.lower().endswith(".zip")]
            own = [
                digest
                for each in packed
                for name in names
                if name in each.listing
                for digest in digests_of_members(each, name)
            ]
            is_repeated = not set(own).isdisjoint(self._before.members)
            is_repeated = is_repeated or any(file.name in overlapping for file in batch.files)
            marked.append(replace(batch, doubted_by=adding) if is_repeated else batch)
            members += own
        return marked, list(dict.fromkeys(members))[-_MEMBERS_REMEMBERED:]

    def _edited_batch(self, output: str, table: str, rows: int) -> Batch:
        name = self._node.name
        fields = rows_of(self.execution) | {"tables": {output: table}, "rows": rows, "rejected": 0}
        # Where no keys were remembered, all rows are fetched again, and a kept table passes on those that it lacked.
        if (
            self._loaded.deleting_key
            and self._loaded.reaches
            and not any(each.keys for each in self._before.windows.values())
        ):
            doubling = (self._log.destination(each) for each in self._log.writers if each.would_double_rows)
            fields["doubted_by"] = tuple(each.id for each in doubling if each.has_rows)
        return new_batch(
            self._context, source=name, kind="edited", destinations=addressed_to(self._log, name, "edited"), **fields
        )

    def _batch_of(self, group: Group) -> Batch:
        log = self._log
        name = self._node.name
        execution = self.execution
        if len(self._groups) > 1 and group.correction:
            execution = group.correction.execution
        elif len(self._groups) > 1:
            chosen = {
                param: only(self._sources[param], (file.name for file in files)) for param, files in group.files.items()
            }
            execution = self._read(chosen)
        id = log.new_id()
        day = str(self._context.plan.environment.run_date)
        found = [file for files in group.files.values() for file in files]
        is_a_copy = group.kind == "copy"
        from_start = self._restarts or log.reads_from_start(name)
        reaches = self.execution.incremental.reaches
        return new_batch(
            self._context,
            id=id,
            source=name,
            kind=group.kind,
            destinations=addressed_to(log, name, group.kind),
            files=tuple(
                FileId(
                    file.name, file.digest, id, day, "copy" if is_a_copy else "correction" if file.earlier else "new"
                )
                for file in found
            ),
            start={f"{name}.{param}": self._loaded.reaches.get(param) for param in reaches},
            end={f"{name}.{param}": reach for param, reach in reaches.items()},
            # A copy is as old as its original.
            dates=dates_in((file.earlier if is_a_copy and file.earlier else file).name for file in found),
            from_start=from_start,
            # Progress that was set back by hand starts early too, but not at the very beginning.
            has_everything=self._restarts or (from_start and not log.has_progress(name)),
            corrects=() if is_a_copy else tuple(file.earlier for file in found if file.earlier),
            old_form=group.correction.old_form if group.correction else None,
            every_form=group.correction.every_form if group.correction else None,
            withdraws=bool(group.correction)
            and all(has_a_name_for_each_delivery(self._node, *each) for each in self._sources.items()),
            waiting_rows=group.correction.waiting_rows if group.correction else None,
            **rows_of(execution),
        )

    def _quarantined(self, batch: Batch) -> list[Quarantined]:
        context = self._context
        job = context.plan.job
        name = self._node.name
        takers = [each for each in takers_of(self._log, name) if each.id in batch.destinations]
        found = [(rows, takers) for rows in quarantined_in(context, name, self.execution, [batch])]
        for output, table in self.execution.incremental.unsure.items():
            rows = quarantined_rows(context, name, self.execution, output, table, [batch])
            found.append((rows, [each for each in takers if each.kind != "upsert"]))
        quarantined = []
        for rows, waiting in found:
            ids = tuple(each.id for each in waiting if each.node not in job.nodes or would_reach(job, rows, each.node))
            quarantined.append(replace(rows, destinations=ids, is_outside_the_batch=True))
        return quarantined

    def _without_a_batch(self) -> NewBatches:
        source = replace(self._before, copies=self._earlier_copies())
        if self._is_a_repeat:
            source = replace(source, result=(self.result or "").rpartition("/")[2])
        files = self._files_without_rows(copies_too=True)
        for param, sorted_files in self._sorted.items():
            # The twin of a file that waits for another parameter's must wait with it.
            if sorted_files.new or sorted_files.changed:
                files[param] = sorted_files.touched
        changed = None if source == self._before else source
        return NewBatches(Read(node=self._node.name, run=self._log.run, source=changed, files=files))

    def _earlier_copies(self) -> dict[str, int]:
        """After lost state, the loaded files are copied anew as they are recognised."""
        copies = self._before.copies
        for param, files in self._sorted.items():
            uncopied = [each.file for each in files.touched if each.file.digest not in copies]
            # They count as the oldest, so that they push no others out.
            copies = self._with_copies(param, uncopied, {}) | copies
        return copies

    def _with_copies(self, param: str, files: Sequence[FoundFile | FileId], copies: dict[str, int]) -> dict[str, int]:
        if self._context.plan.request.debug or self._sources[param].settings.reused_names:
            return copies
        return keep_copies(self._sources[param], files, self._context.results_folder, copies)

    def _files_without_rows(self, *, copies_too: bool) -> dict[str, list[LoadedFile]]:
        day = str(self._context.plan.environment.run_date)
        found = {}
        for param, files in self._sorted.items():
            copies = [*files.needless, *(files.copies if copies_too else ())]
            loaded = (LoadedFile(FileId(file.name, file.digest, _NO_BATCH, day, "copy"), file.stamp) for file in copies)
            found[param] = [*files.touched, *loaded]
        return found

    def _read(self, files: Mapping[str, SourceFiles]) -> NodeExecution:
        return self._context.read_without_gates(
            self._task, self._results, files, PriorProgress(followed=self._loaded.followed)
        )
