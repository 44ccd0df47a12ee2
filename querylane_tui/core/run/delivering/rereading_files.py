"""Reads loaded files a second time, in the batches that they first came in."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from itertools import accumulate, dropwhile, groupby
from typing import Any

from msgspec.structs import replace

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.delivery.choices import missing_rows
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.reconciling import lacking_files
from querylane_tui.core.engines.base import Staging
from querylane_tui.core.problems import NodeError
from querylane_tui.core.run.delivering.rereading import Rereading
from querylane_tui.core.run.execution.batches import rows_of
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.corrected_files import FileJudge
from querylane_tui.core.run.execution.file_groups import has_a_name_for_each_delivery
from querylane_tui.core.run.incremental.loaded_copies import in_these_forms, packed_like
from querylane_tui.core.run.incremental.new_files import dates_in, digests_of
from querylane_tui.store.deliveries import Batch, FileId, Gap


class FileRereading(Rereading):
    def __init__(self, context: RunContext, source: str, staging: Staging) -> None:
        super().__init__(context, source, staging)
        self._listed: dict[date, SourceFiles] = {}
        self._unloaded: dict[str, dict[str, str]] = {}
        self._requeued: dict[tuple[str, ...], list[Batch]] = {}
        for batch in self._log.facts.batches.values():
            if batch.kind == "requeued":
                self._requeued.setdefault(batch.loaded_in, []).append(batch)

    def everything(self, fields: Mapping[str, Any]) -> list[Batch]:
        loaded = lacking_files(self._log.progress.files(self._name, self._param), ())
        day = self._context.plan.environment.run_date
        # A file that the user has taken away stays out, even if there is a copy.
        renamed = self._under_todays_names(loaded)
        found, _ = in_these_forms(self._files_on(day), renamed, None, self._staging)
        files = [file for file, now in zip(loaded, renamed, strict=True) if now.name in found.chosen]
        if not found.chosen:
            raise NodeError(f"None of the files that {self._name} has loaded is there any more.")
        # A later file may change an earlier one's key, so an upsert gets the batches that it has had.
        is_for_upserts = all(self._log.facts.destinations[id].kind == "upsert" for id in fields["destinations"])
        names = {file.form: now.name for file, now in zip(loaded, renamed, strict=True)}
        batches = []
        for _, each in groupby(files, lambda file: file.batch if is_for_upserts else ""):
            group = tuple(each)
            chosen = {names[file.form]: found.chosen[names[file.form]] for file in group}
            execution = self._read(day, {self._param: found.with_chosen(chosen)})
            batches.append(self._batch(files=group, dates=dates_in(chosen), **fields, **rows_of(execution)))
        return batches

    def lacking(self, writers: Sequence[Writer]) -> list[Batch]:
        log = self._log
        loaded = lacking_files(log.progress.files(self._name, self._param), ())
        wanted = {each.name: self._forms_lacked_by(each, loaded) for each in (*writers, *self.readers(writers))}
        by_batch: dict[tuple[str, str], list[FileId]] = {}
        for file in loaded:
            if any(file.form in wanted[writer.name] for writer in writers):
                by_batch.setdefault((file.batch, file.day), []).append(file)
        found = {key: self._find(files) for key, files in by_batch.items()}
        for writer in writers:
            gone = tuple(file for _, lost in found.values() for file in lost if file.form in wanted[writer.name])
            self._go_without(writer, gone)
        takers = [writer for writer in writers if writer.node not in self._context.obstacles]
        for writer in takers:
            self._note_unknown_old_forms(writer)
        for writer in (*takers, *self.readers(takers)):
            if wanted[writer.name] and _starts_over(writer):
                destination = log.destination(writer)
                log.update(destination, calendar=replace(destination.calendar, latest=None))
        turns = self._turns([id for id, _ in by_batch])
        batches = []
        for key, files in by_batch.items():
            source = found[key][0]
            groups = self._by_address([file for file in files if file.name in source.chosen], takers, wanted)
            for address, group in groups.items():
                batches.append(self._batch_of_files(source, group, {**dict(address), "turn": turns[key[0]]}))
        return batches

    def _turns(self, batches: Sequence[str]) -> dict[str, int]:
        """A correction goes where its old form went, which is before the batches that follow it in this list."""
        runs = self._log.progress.runs_of_batches(self._name)
        turns = accumulate((runs.get(id, self._log.run) for id in reversed(batches)), min)
        return dict(zip(reversed(batches), turns, strict=True))

    def _go_without(self, writer: Writer, gone: Sequence[FileId]) -> None:
        """A file that has other content by now needs no question, since it is about to be read as a correction."""
        if not gone:
            return
        source = self._files_on(self._context.plan.environment.run_date)
        # Under any other path, new content may be a new delivery.
        is_corrected = source.is_a_glob and not source.settings.reused_names
        deliveries = Counter(file.name for file in gone)
        corrected = {name for name in deliveries if is_corrected and deliveries[name] == 1 and name in source.listing}
        skipped_before = self._log.destination(writer).skipped_files
        lost = tuple(file for file in gone if file.name not in corrected and skipped_before.get(file.name, True))
        if lost:
            self.ask(writer, missing_rows(self._name, Gap(files=lost, is_wanted=True), is_empty=False))
        if writer.node not in self._context.obstacles:
            destination = self._log.destination(writer)
            has_another_form = {
                file.name for file in destination.gaps[self._name].files or () if file.role == "correction"
            }
            is_in_doubt = destination.doubted_since is not None
            skipped = {file.name: is_in_doubt or file.name in has_another_form for file in gone}
            self._log.update(destination, skipped_files=destination.skipped_files | skipped)

    def _by_address(
        self, files: Sequence[FileId], takers: Sequence[Writer], wanted: Mapping[str, Collection[tuple[str, str]]]
    ) -> dict[tuple[tuple[str, Any], ...], list[FileId]]:
        """Divides one batch's files by who is to get them."""
        log = self._log
        gaps = {log.destination(each).id: gap for each in log.writers if (gap := self._gap(each))}
        corrections = {
            id: {file.form for file in gap.files or () if file.role == "correction"} for id, gap in gaps.items()
        }
        groups: dict[tuple[tuple[str, Any], ...], list[FileId]] = {}
        for file in files:
            address = self._addressed(takers, {name for name, forms in wanted.items() if file.form in forms})
            address["doubted_by"] = tuple(id for id, forms in corrections.items() if file.form in forms)
            if address["destinations"]:
                groups.setdefault(tuple(address.items()), []).append(file)
        return groups

    def _note_unknown_old_forms(self, writer: Writer) -> None:
        """A destination that has had nothing needs all the rows of a pending correction."""
        destination = self._log.destination(writer)
        if destination.gaps[self._name].files is None:
            names = (file.name for batch in self._log.pending(writer) for file in batch.corrects)
            self._log.update(destination, skipped_files=destination.skipped_files | dict.fromkeys(names, False))

    def _forms_lacked_by(self, writer: Writer, loaded: Sequence[FileId]) -> set[tuple[str, str]]:
        gap = self._gap(writer)
        if gap is None:
            return set()
        pending = self._log.pending(writer)
        coming = {file.form for batch in pending for file in batch.files}
        forms = {file.form for file in (loaded if gap.files is None else gap.files)}
        if _starts_over(writer):
            skipped = self._log.destination(writer).skipped_files
            later = dropwhile(lambda file: file.form not in forms, loaded)
            forms |= {file.form for file in later if skipped.get(file.name, True)}
        return forms - coming

    def _find(self, files: Sequence[FileId]) -> tuple[SourceFiles, list[FileId]]:
        source = self._files_on(self._day_of(files[0]))
        found, lost = in_these_forms(source, files, self._context.results_folder, self._staging)
        gone = []
        for file, renamed in zip(lost, self._under_todays_names(lost), strict=True):
            if renamed.name not in source.listing:
                renamed = renamed._replace(name=self._unloaded_names(source).get(file.digest, file.name))
            other, is_lost = in_these_forms(source, [renamed], None, self._staging)
            path = None if is_lost else packed_like(file.name, other, renamed.name, self._staging)
            if path is None:
                gone.append(file)
                continue
            found.chosen[file.name] = other.chosen[renamed.name]
            found.copies[file.name] = path
        return found, gone

    def _unloaded_names(self, source: SourceFiles) -> dict[str, str]:
        """Returns the local files that have yet to be read, by their digests. One may be a lost file's new name."""
        pattern = source.settings.path
        if pattern not in self._unloaded and not source.filesystem.is_remote:
            loaded = {file.name for file in self._log.progress.files(self._name, self._param)}
            names = (name for name in source.listing if name not in loaded)
            self._unloaded[pattern] = {digest: name for name in names for digest in digests_of(source, name)}
        return self._unloaded.get(pattern, {})

    def _under_todays_names(self, files: Sequence[FileId]) -> list[FileId]:
        """A file may have been renamed since it was loaded."""
        listing = self._files_on(self._context.plan.environment.run_date).listing
        copies = (
            self._log.progress.files(self._name, self._param) if any(file.name not in listing for file in files) else ()
        )
        names = {file.digest: file.name for file in copies if file.role == "copy" and file.name in listing}
        return [
            file if file.name in listing else file._replace(name=names.get(file.digest, file.name)) for file in files
        ]

    def _batch_of_files(self, source: SourceFiles, files: Sequence[FileId], fields: Mapping[str, Any]) -> Batch:
        day = self._day_of(files[0])
        execution = self._read(
            day, {self._param: source.with_chosen({file.name: source.chosen[file.name] for file in files})}
        )
        self._stop_waiting_for(files[0].batch, set(fields["destinations"]))
        dates = dates_in(file.name for file in files)
        batch = self._batch(date=day, files=tuple(files), dates=dates, **fields, **rows_of(execution))
        return self._as_a_correction(batch)

    def _as_a_correction(self, batch: Batch) -> Batch:
        """Destinations that have the only other form of a file can compare the two, as they would have at first."""
        file = batch.files[0]
        if len(batch.files) > 1 or file.role != "correction" or not set(batch.destinations) <= set(batch.doubted_by):
            return batch
        loaded = self._log.progress.files(self._name, self._param)
        others = [each for each in loaded if each.name == file.name and each.form != file.form]
        if len(others) != 1:
            return batch
        day = self._day_of(others[0])
        judge = FileJudge(
            self._context,
            self._task(day),
            self._files_on(day),
            self._staging,
            lambda chosen: self._read(day, {self._param: chosen}),
        )
        rows = judge.old_form(others[0])
        if rows is None:
            return batch
        batch = replace(batch, old_form=rows[0], waiting_rows=rows[1])
        doubted_by = tuple(id for id in batch.doubted_by if id not in batch.destinations)
        withdraws = has_a_name_for_each_delivery(judge.task.node, self._param, judge.source)
        return replace(batch, corrects=tuple(others), withdraws=withdraws, doubted_by=doubted_by)

    def _stop_waiting_for(self, origin: str, destinations: set[str]) -> None:
        """The rows that were quarantined from a batch come again with its files, also if they have been requeued."""
        log = self._log
        for rows in [each for each in log.facts.quarantined.values() if each.loaded_in == (origin,)]:
            for id in destinations.intersection(rows.destinations):
                log.release(log.facts.quarantined[rows.id], id)
        for batch in self._requeued.get((origin,), ()):
            for id in destinations:
                if log.facts.is_pending(id, batch):
                    log.skip(log.facts.destinations[id], [batch], has_had_them=True)

    def _day_of(self, file: FileId) -> date:
        return date.fromisoformat(file.day) if file.day else self._context.plan.environment.run_date

    def _files_on(self, day: date) -> SourceFiles:
        if day not in self._listed:
            source = self._task(day).arguments.resources[self._param]
            assert isinstance(source, SourceFiles)
            same = (each for each in self._listed.values() if each.settings == source.settings)
            self._listed[day] = next(same, source)
        return self._listed[day]


def _starts_over(writer: Writer) -> bool:
    """A later file may have changed the same keys, so an upsert gets all the files from the first that it lacks."""
    return writer.minds_the_order and not writer.has_history
