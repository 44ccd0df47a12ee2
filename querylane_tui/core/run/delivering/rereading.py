"""Reads a source's loaded rows a second time, for destinations that lack them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import date
from functools import cmp_to_key
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.delivery.changes import Comparer
from querylane_tui.core.delivery.choices import missing_rows, spelled
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.positions import is_beyond, is_of_files, reach_of, tables_above
from querylane_tui.core.delivery.reconciling import lacking_files
from querylane_tui.core.engines.base import Staging, StoredTable
from querylane_tui.core.gates.check import rejected_name
from querylane_tui.core.problems import NeedsChoice, NodeError
from querylane_tui.core.run.execution.batches import new_batch, rows_of
from querylane_tui.core.run.execution.comparing import steady_columns_at
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.execution.replay import Replay, RowsMustWait
from querylane_tui.core.run.incremental.followed import followed_table, stored_version
from querylane_tui.core.run.incremental.loaded_copies import in_these_forms
from querylane_tui.core.run.incremental.loaded_rows import LoadedRows, output_to_read_again
from querylane_tui.core.run.incremental.new_files import dates_in
from querylane_tui.core.run.incremental.progress import PriorProgress, declared_keys
from querylane_tui.core.run.incremental.watermarks import nulls_table
from querylane_tui.core.run.planning.preparation import Task, prepare
from querylane_tui.store.deliveries import Batch, FileId, Gap, Reach, Read, Watermark


class _CannotBeRead(Exception):
    """The source's query can't give just the rows that it has loaded."""


class Rereading:
    """Only rows that count as loaded are read, so none of them is also in the run's own batch.

    Its methods raise NodeError, OSError or Cancelled.
    """

    def __init__(self, context: RunContext, source: str, staging: Staging) -> None:
        self._context = context
        self._log = context.log
        self._node = context.plan.job.nodes[source]
        self._name = source
        self._staging = staging
        self._param = self._node.tracked[0].partition("(")[0]
        self._stream = f"{source}.{self._param}"
        self._listed: dict[date, SourceFiles] = {}

    def everything(self, writers: Sequence[Writer]) -> None:
        """For destinations that are reset while others of the source go on. The batch is tentative."""
        fields = {"destinations": self._ids(writers), "from_start": True, "has_everything": True}
        try:
            batches = [self._all_files(fields)] if self._is_of_files() else self._stretches({None: fields}, ())
        except _CannotBeRead:
            command = spelled(self._log.commands.run("-s", f"{self._name}+", "--reset"))
            raise NodeError(
                f"{self._name} can be read from its start only for all its destinations: {command}."
            ) from None
        for batch in batches:
            self._log.add([batch], Read(node=self._name, run=self._log.run, batches=(batch.id,)))

    def what_is_lacking(self, writers: Sequence[Writer]) -> None:
        """A writer whose rows are gone gets an obstacle, until the user gives them up."""
        log = self._log
        try:
            batches = self._lacking_files(writers) if self._is_of_files() else self._lacking_stretches(writers)
        except _CannotBeRead:
            batches = []
            for writer in writers:
                self._ask(writer, Gap(is_wanted=True))
        log.add(batches)
        served = [writer for writer in writers if writer.node not in self._context.obstacles]
        for writer in (*served, *self._readers(served)):
            destination = log.destination(writer)
            log.update(destination, gaps={node: gap for node, gap in destination.gaps.items() if node != self._name})

    def _is_of_files(self) -> bool:
        if len(self._node.tracked) > 1 or self._log.job.sources_of(self._name):
            raise _CannotBeRead
        return is_of_files(self._log.job, self._stream)

    def _ask(self, writer: Writer, gap: Gap) -> None:
        try:
            self._log.answer_to(writer.node, missing_rows(self._name, gap, is_empty=False))
        except NeedsChoice as question:
            self._context.obstacles[writer.node] = question

    def _gap(self, writer: Writer) -> Gap | None:
        return self._log.destination(writer).gaps.get(self._name)

    def _readers(self, takers: Sequence[Writer]) -> list[Writer]:
        """Returns the destinations that get rows through those takers that are kept tables."""
        job = self._log.job
        tables = {writer.node for writer in takers if writer.is_kept_table}
        return [
            each for each in self._log.writers if each.sources and not tables.isdisjoint(tables_above(job, each.node))
        ]

    def _addressed(self, takers: Sequence[Writer], lacking: Collection[str]) -> dict[str, Any]:
        """`lacking` has the names of the writers that lack a batch, also those below kept tables."""
        served = [writer for writer in takers if writer.name in lacking]
        had = [
            each for each in self._readers(served) if self._log.destination(each).has_rows and each.name not in lacking
        ]
        return {"destinations": self._ids(served), "had_by": self._ids(had)}

    def _ids(self, writers: Sequence[Writer]) -> tuple[str, ...]:
        return tuple(self._log.destination(writer).id for writer in writers)

    # Files

    def _all_files(self, fields: Mapping[str, Any]) -> Batch:
        loaded = lacking_files(self._log.progress.files(self._name, self._param), ())
        day = self._context.plan.environment.run_date
        # A file that the user has taken away stays out, even if there is a copy.
        found, lost = in_these_forms(self._files_on(day), self._under_todays_names(loaded), None, self._staging)
        files = [file for file in self._under_todays_names(loaded) if file not in set(lost)] if lost else loaded
        if not found.chosen:
            raise NodeError(f"None of the files that {self._name} has loaded is there any more.")
        execution = self._read(day, {self._param: found})
        return self._batch(files=tuple(files), dates=dates_in(found.chosen), **fields, **rows_of(execution))

    def _lacking_files(self, writers: Sequence[Writer]) -> list[Batch]:
        log = self._log
        loaded = lacking_files(log.progress.files(self._name, self._param), ())
        wanted = {writer.name: self._forms_lacked_by(writer, loaded) for writer in writers}
        loaded = [file for file in loaded if any(file.form in forms for forms in wanted.values())]
        by_batch: dict[tuple[str, str], list[FileId]] = {}
        for file in loaded:
            by_batch.setdefault((file.batch, file.day), []).append(file)
        found = {key: self._find(files) for key, files in by_batch.items()}
        lost = [file for _, gone in found.values() for file in gone]
        for writer in writers:
            if gone := [file for file in lost if file.form in wanted[writer.name]]:
                self._ask(writer, Gap(files=tuple(gone), is_wanted=True))
        takers = [writer for writer in writers if writer.node not in self._context.obstacles]
        for reader in self._readers(takers):
            wanted[reader.name] = self._forms_lacked_by(reader, loaded)
        turns = log.progress.runs_of_batches(self._name)
        batches = []
        for key, files in by_batch.items():
            source, gone = found[key]
            groups: dict[tuple[tuple[str, ...], ...], list[FileId]] = {}
            for file in (each for each in files if each not in gone):
                lacking = {name for name, forms in wanted.items() if file.form in forms}
                address = self._addressed(takers, lacking)
                groups.setdefault((address["destinations"], address["had_by"]), []).append(file)
            for (destinations, had_by), group in groups.items():
                if destinations:
                    fields = {"destinations": destinations, "had_by": had_by, "turn": turns.get(key[0], log.run)}
                    batches.append(self._batch_of_files(source, group, fields))
        return batches

    def _forms_lacked_by(self, writer: Writer, loaded: Sequence[FileId]) -> set[tuple[str, str]]:
        gap = self._gap(writer)
        if gap is None:
            return set()
        pending = self._log.pending(writer)
        coming = {file.form for batch in pending for file in batch.files}
        return {file.form for file in (loaded if gap.files is None else gap.files)} - coming

    def _find(self, files: Sequence[FileId]) -> tuple[SourceFiles, list[FileId]]:
        source = self._files_on(self._day_of(files[0]))
        found, lost = in_these_forms(source, files, self._context.results_folder, self._staging)
        gone = []
        for file, renamed in zip(lost, self._under_todays_names(lost), strict=True):
            other, is_lost = in_these_forms(source, [renamed], None, self._staging)
            if is_lost:
                gone.append(file)
                continue
            found.chosen[file.name] = other.chosen[renamed.name]
            found.copies[file.name] = other.copies.get(renamed.name) or other.local_paths[0]
        return found, gone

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
        log = self._log
        day = self._day_of(files[0])
        execution = self._read(
            day, {self._param: source.with_chosen({file.name: source.chosen[file.name] for file in files})}
        )
        # The rows that were quarantined from these files have another try.
        for rows in list(log.facts.quarantined.values()):
            for id in set(fields["destinations"]) & set(rows.destinations) if rows.origins == (files[0].batch,) else ():
                log.release(log.facts.quarantined[rows.id], id)
        dates = dates_in(file.name for file in files)
        return self._batch(date=day, files=tuple(files), dates=dates, **fields, **rows_of(execution))

    def _day_of(self, file: FileId) -> date:
        return date.fromisoformat(file.day) if file.day else self._context.plan.environment.run_date

    def _files_on(self, day: date) -> SourceFiles:
        if day not in self._listed:
            source = self._task(day).arguments.resources[self._param]
            assert isinstance(source, SourceFiles)
            same = (each for each in self._listed.values() if each.settings == source.settings)
            self._listed[day] = next(same, source)
        return self._listed[day]

    # Watermarks, and another job's table

    def _lacking_stretches(self, writers: Sequence[Writer]) -> list[Batch]:
        by_pending: dict[tuple[str, ...], list[Writer]] = {}
        for writer in writers:
            pending = (batch.id for batch in self._log.pending(writer) if batch.source == self._name)
            by_pending.setdefault(tuple(pending), []).append(writer)
        batches = []
        for ids, takers in by_pending.items():
            gaps = {each.name: gap for each in (*takers, *self._readers(takers)) if (gap := self._gap(each))}
            pending_batches = [self._log.facts.batches[id] for id in ids]
            turn = min((batch.turn for batch in pending_batches), default=self._log.run)
            fields = {}
            for since in sorted({gap.since for gap in gaps.values()}, key=cmp_to_key(_order_of_reaches)):
                lacking = [name for name, gap in gaps.items() if not is_beyond(gap.since, since)]
                fields[since] = {"turn": turn, **self._addressed(takers, lacking)}
            batches += self._stretches(fields, pending_batches)
        return [batch for batch in batches if batch.destinations]

    def _stretches(self, fields: Mapping[Reach | None, Mapping[str, Any]], pending: Sequence[Batch]) -> list[Batch]:
        """`fields` has those of each batch, by its start, in order. The last ends at the source's progress."""
        starts = list(fields)
        reach = reach_of(self._log, self._stream)
        if reach is None:
            return []
        stretches = list(pairwise([*starts, reach]))
        read = self._versions if self._param in self._node.followed else self._values
        batches = [
            self._batch(start={self._stream: since}, end={self._stream: until}, **fields[since], **rows)
            for (since, until), rows in zip(stretches, read(stretches, pending), strict=True)
        ]
        return [*batches, *self._rows_without_a_value(batches[0])] if starts[0] is None else batches

    def _values(
        self, stretches: Sequence[tuple[Reach | None, Reach | None]], pending: Sequence[Batch]
    ) -> Iterator[dict[str, Any]]:
        log = self._log
        day = self._context.plan.environment.run_date
        first = stretches[0][0]
        output = output_to_read_again(self._task(day), self._param)
        if output is None:
            raise _CannotBeRead
        execution = self._read(day, {}, {self._param: first.watermark} if first else {})
        window = log.source(self._name).windows.get(self._param)
        keys = list(declared_keys(log.job, self._name))
        for since, until in stretches:
            yield self._stored(
                execution, pending, output, LoadedRows(self._task(day), self._param, window, keys, since, until)
            )

    def _versions(
        self, stretches: Sequence[tuple[Reach | None, Reach | None]], pending: Sequence[Batch]
    ) -> Iterator[dict[str, Any]]:
        for since, until in stretches:
            assert until
            followed = followed_table(
                self._context.plan, self._log, self._node, self._param, since.watermark if since else None
            )
            table = stored_version(self._log, followed.label, int(until.watermark.text))
            if table is None or followed.obstacle:
                raise _CannotBeRead
            loaded = PriorProgress(followed={self._param: replace(followed, table=table)})
            yield self._stored(self._read(self._context.plan.environment.run_date, {}, loaded=loaded), pending)

    def _stored(
        self, execution: NodeExecution, pending: Sequence[Batch], followed: str = "", loaded: LoadedRows | None = None
    ) -> dict[str, Any]:
        """Stores an execution's loaded rows, less those that the pending batches will bring."""
        counts = {}
        with self._context.side_session(self._name) as (session, result):
            comparer = Comparer(session, self._node.script.dialect)
            for output in execution.report.outputs:
                table = comparer.bind(StoredTable(execution.result or "", output))
                if loaded and output == followed and execution.report.outputs[output].rows:
                    table = loaded.among(session, table, output)
                columns = steady_columns_at(self._context, self._name, session, table)
                for batch in pending:
                    for name in filter(None, (batch.tables.get(output), batch.tables.get(rejected_name(output)))):
                        table, _ = comparer.stage(
                            comparer.without(table, comparer.bind(StoredTable(batch.result, name)), columns)
                        )
                counts[output] = session.store(output, comparer.everything(table)).rows
        tables = {name: name for name, rows in counts.items() if rows}
        return {"result": result, "outputs": list(counts), "tables": tables, "rows": sum(counts.values())}

    def _rows_without_a_value(self, first: Batch) -> list[Batch]:
        log = self._log
        window = log.source(self._name).windows.get(self._param)
        upserts = tuple(id for id in first.destinations if log.facts.destinations[id].kind == "upsert")
        if not (window and window.nulls and upserts):
            return []
        output = output_to_read_again(self._task(first.date), self._param)
        table = nulls_table(self._param)
        with self._context.side_session() as (session, _):
            comparer = Comparer(session, self._node.script.dialect)
            rows = comparer.count(comparer.bind(StoredTable(window.nulls, table)))
        fields = {"result": window.nulls, "outputs": first.outputs, "tables": {output: table}, "rows": rows}
        return [
            new_batch(self._context, source=self._name, kind="edited", turn=first.turn, destinations=upserts, **fields)
        ]

    # Reading

    def _batch(self, **fields: Any) -> Batch:
        return new_batch(self._context, source=self._name, kind="reread", is_known=True, **fields)

    def _task(self, day: date, watermarks: Mapping[str, Watermark] | None = None) -> Task:
        with closing(self._node.inspector()) as inspector:
            task = prepare(self._node, self._log.environment_of(day, {}), inspector, watermarks)
        for problem in task.problems + task.arguments.missing_secrets:
            raise NodeError(str(problem))
        return task.before_keeping() if self._node.keep else task

    def _read(
        self,
        day: date,
        files: Mapping[str, SourceFiles],
        watermarks: Mapping[str, Watermark] | None = None,
        loaded: PriorProgress | None = None,
    ) -> NodeExecution:
        try:
            results = Replay.of_a_day(self._context, day).inputs_of(self._node)
        except RowsMustWait as waiting:
            raise NodeError(f"{self._name} can't be read again until {waiting} has rows.") from None
        try:
            return self._context.read_without_gates(
                self._task(day, watermarks), results, files, loaded or PriorProgress()
            )
        except NodeError as error:
            raise NodeError(f"Reading the earlier rows of {self._name} again: {error}") from error


def _order_of_reaches(one: Reach | None, other: Reach | None) -> int:
    return is_beyond(one, other) - is_beyond(other, one)
