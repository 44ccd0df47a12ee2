"""One write's way through the delivery log: admitted, begun, and landed or refused."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from functools import cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from querylane_tui.core.connectors.journal import Action, LedgerEntry, Offer
from querylane_tui.core.delivery.archives import combines_rows, has_an_archive, history_above
from querylane_tui.core.delivery.choices import lost_partitions, rows_of_a_lost_history
from querylane_tui.core.delivery.copies import may_be_stray
from querylane_tui.core.delivery.days import has_day, next_valid_from, was_over_by, with_days, without_days
from querylane_tui.core.delivery.decide import (
    Case,
    Decision,
    Finding,
    about_the_batches,
    about_the_date,
    about_the_rows,
    dates_of,
    decide,
    short_digest,
)
from querylane_tui.core.delivery.environments import refuse_other_environments
from querylane_tui.core.delivery.keys import key_of
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.model import Write, Writer
from querylane_tui.core.delivery.other_jobs import foreign_files, missing_foreign_files
from querylane_tui.core.delivery.positions import (
    count_quarantined,
    has_lost_a_file,
    is_of_files,
    kept_days,
    ledger_entries,
    skipped_days,
    streams_of,
    tables_above,
)
from querylane_tui.core.delivery.readings import to_record
from querylane_tui.core.delivery.variables import as_stored
from querylane_tui.core.problems import TransientError
from querylane_tui.core.project.days import time_of_reading
from querylane_tui.core.project.project import Environment
from querylane_tui.store.deliveries import ANY_ROWS, OUTBOX_SUFFIX, Begun, Calendar, Written
from querylane_tui.store.records import Provenance, TableChange

_WRITES_REMEMBERED = 100


class WriteJournal:
    """Implements `Journal`. Its methods raise NeedsChoice for a write that must wait for the user."""

    def __init__(self, log: DeliveryLog, writer: Writer, write: Write | None, environment: Environment) -> None:
        destination = log.destination(writer)
        day = environment.run_date
        self.takes_batches = bool(writer.sources)
        self.is_trial = log.flags.is_debug
        self.is_fresh = log.flags.is_fresh
        self.has_keys = False
        self.has_last_rows = False
        self.copied_input = writer.copied_input
        self.owner = f"{log.environment.name}/{log.job.name}/{writer.name}"
        self.on_lost_partitions = writer.on_lost_partitions
        self.untyped: Sequence[str] = destination.calendar.untyped
        self.last_columns: Sequence[str] = destination.calendar.columns
        self.change: TableChange | None = None
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self.decision = Decision()
        """The latest."""
        self.begun = Begun(
            token=secrets.token_hex(12),
            date=day,
            variables=as_stored(environment),
            address=writer.address,
            batches=tuple(batch.id for batch in write.settles) if write else (),
            calendar=destination.calendar,
            file=(write.file, _ids_in_the_file(write)) if write and write.file else None,
        )
        self.token = self.begun.token
        self.case = Case(
            writer=writer,
            destination=destination,
            commands=log.commands,
            key=key_of(log.job, writer, day, log.attempt, log.flags),
            write=write,
            answers=log.answers(writer.node),
            flags=log.flags,
            is_unfinished=log.was_unfinished,
            is_too_late=writer.has_history and was_over_by(log.job, day, destination.calendar.valid_from),
            missing_days=[] if writer.sources else without_days(destination.expected_days, kept_days(log, writer)),
            missing_files=[file.name for file in missing_foreign_files(log, writer.node, destination.expected_files)],
        )
        self._log = log
        self._writer = writer
        if write and write.corrected and writer.minds_the_order and not write.had:
            self.know(has_later_files=_has_later_files(log, write))
        if write and writer.minds_the_order:
            self.know(is_a_stray_copy=may_be_stray(log, write.latest))
        if writer.is_kept_table and writer.loads_by_date:
            self.know(skipped_days=skipped_days(log, writer, day))
        if writer.is_kept_table:
            adding = (each for each in log.writers if each.would_double_rows and each.sources)
            self.know(has_adding_readers=any(writer.node in tables_above(log.job, each.node) for each in adding))
        if self.case.missing_days or self.case.skipped_days:
            self.know(dated_tables=[name for name, each in log.kept.items() if each.loads_by_date])
        if destination.doubted_since is not None:
            is_an_archive = has_an_archive(log, writer) or has_lost_a_file(log, writer)
            self.know(history_above=history_above(log.job, writer), has_an_archive=is_an_archive)

    @classmethod
    def resuming(cls, log: DeliveryLog, writer: Writer, begun: Begun) -> "WriteJournal":
        journal = cls(log, writer, None, log.environment)
        journal.begun = begun
        journal.token = begun.token
        return journal

    def know(self, **facts: Any) -> None:
        """Adds facts to the case."""
        self.case = replace(self.case, **facts)

    def know_where_from(self, inputs: Iterable[Provenance | None]) -> None:
        known = [each for each in inputs if each]
        gaps = {column: files for each in known for column, files in each.gaps.items()}
        self.know(has_optional_columns=any(each.keys_are_columns for each in known), gaps=gaps)

    def record(self, **changes: Any) -> None:
        """Changes what is recorded of the write."""
        self.begun = replace(self.begun, **changes)

    def follow(self, calendar: Calendar) -> None:
        """Builds on a write that hasn't been recorded yet."""
        self.record(calendar=calendar)
        self.know(destination=replace(self.case.destination, calendar=calendar))

    def admit_its_date(self) -> bool:
        return self._decide(about_the_date(self.case)).action != "skip"

    def admit_its_batches(self) -> Decision:
        return self._decide(about_the_batches(self.case))

    def admit(self, offer: Offer) -> Action:
        log = self._log
        offer = replace(offer, digest=cache(offer.digest))
        if offer.table and offer.table.entries:
            refuse_other_environments(self._writer, offer.table, log.environment)
        decision = self._decide(about_the_rows(self.case, offer))
        if decision.action != "skip":
            self._note_rows(offer)
        elif decision.answer and self.case.write is None:
            self._note_rows(offer, ANY_ROWS)
            self.record(rows=0)
        if decision.action == "skip" and not self._writer.is_kept_table:
            self.skip(decision)
        return decision.action

    def skip(self, decision: Decision) -> None:
        self.settle_unwritten(decision)
        self._log.save()

    def settle_unwritten(self, decision: Decision) -> None:
        log = self._log
        destination = log.destination(self._writer)
        if self.case.write:
            log.skip(destination, self.case.write.settles, has_had_them=decision.answer is None)
        elif decision.answer:
            log.update(destination, calendar=self.begun.calendar, doubted_since=None)

    @property
    def dates(self) -> tuple[date, date] | None:
        return dates_of(self.case)

    def _decide(self, findings: Iterable[Finding]) -> Decision:
        decision = self.decision = decide(findings, self.case.answers)
        if decision.question:
            raise self._log.stop(self._writer.node, decision.question)
        if decision.note:
            self.notes.append(decision.note)
        if decision.warning:
            self.warnings.append(decision.warning)
        return decision

    def _note_rows(self, offer: Offer, digest: str = "") -> None:
        """Works out the destination's calendar once it has these rows."""
        case = self.case
        calendar = self.begun.calendar
        day = case.key.day
        if case.write and offer.rows:
            calendar = replace(calendar, continued_at=self._log.opened_at if has_day(calendar.days, day) else None)
        if case.write is None or offer.rows:
            calendar = replace(calendar, days=with_days(calendar.days, [day]))
        writer = self._writer
        must_know_its_days = not writer.can_be_repeated or (writer.minds_the_order and writer.loads_by_date)
        if case.write is None and must_know_its_days and (offer.rows or day not in calendar.written):
            earlier = [(each, written) for each, written in calendar.written.items() if each != day]
            newest = day, Written(self._log.attempt, digest or short_digest(offer))
            calendar = replace(calendar, written=dict([*earlier, newest][-_WRITES_REMEMBERED:]))
        if offer.rows and self._writer.is_a_table:
            calendar = replace(calendar, readings=to_record(self._log, self._writer))
        if offer.rows and (self._writer.keeps_earlier_rows or self._writer.syncs_a_table):
            earlier_columns = [] if self.case.is_tonights else calendar.columns
            calendar = replace(calendar, columns=list(dict.fromkeys([*earlier_columns, *offer.columns])))
        calendar = replace(calendar, untyped=list(offer.untyped))
        dates = self.dates
        if dates and offer.rows:
            calendar = replace(calendar, latest=max(dates[1], calendar.latest or dates[1]))
        requeued = [batch.requeued for batch in case.batches if batch.requeued]
        if requeued and offer.rows:
            calendar = replace(calendar, requeued=[*calendar.requeued, *requeued][-_WRITES_REMEMBERED:])
        self.record(rows=offer.rows, calendar=calendar)

    def ledger_entries(self, entries: Sequence[LedgerEntry]) -> list[LedgerEntry]:
        log = self._log
        writer = self._writer
        destination = log.destination(writer)
        if not writer.has_a_ledger:
            return []
        own = next(
            (each for each in entries if (each.account, each.target) == (destination.account, writer.table)), None
        )
        if own and own.token != destination.token:
            raise TransientError(
                "Another copy of the project has just written this table. Run again to go on from there."
            )
        return ledger_entries(log, writer, self.begun, own)

    def vouches_for_the_last_rows(self, entries: Sequence[LedgerEntry]) -> bool:
        destination = self.case.destination
        writes = [(each.account, each.token) for each in entries if each.target == self._writer.table]
        is_as_it_was_left = writes == [(destination.account, destination.token)] and not self._has_other_writers()
        return self.has_last_rows and not self.is_fresh and is_as_it_was_left

    def _has_other_writers(self) -> bool:
        """Not every export keeps a ledger."""
        log = self._log
        address = self._writer.address
        other_jobs = set(log.progress.jobs_writing(address)) & set(log.environment.project.job_names()) - {log.job.name}
        return bool(other_jobs) or sum(each.address == address for each in log.writers) > 1

    def synced(self, change: TableChange) -> None:
        self.change = change

    def loaded_files(self) -> list[str]:
        log = self._log
        streams = (each.partition(".") for each in streams_of(log.job, self._writer.node) if is_of_files(log.job, each))
        own = (log.progress.files(node, param) for node, _, param in streams)
        loaded = [*own, *foreign_files(log, self._writer.node).values()]
        return sorted({file.name for files in loaded for file in files if file.role != "copy"})

    def confirm_losses(
        self, count_removed: Callable[[], int], earlier_files: Sequence[str] = (), *, changed: int = 0
    ) -> None:
        if self.case.destination.doubted_since is None or self.decision.answer or self.is_trial:
            return
        log = self._log
        missing = sorted(set(earlier_files).difference(self.loaded_files())) if earlier_files else []
        removed = 0
        if self.case.has_an_archive and not missing:
            # Where an update is quarantined, a backup's table has an older form of its row than the destination had.
            may_go_back = combines_rows(log.job, self._writer.node) or count_quarantined(log, self._writer)
            removed = count_removed() + (changed if may_go_back else 0)
        if missing or removed:
            log.answer_to(self._writer.node, rows_of_a_lost_history(removed, missing))

    def may_remove(self, partitions: Sequence[str], *, are_its_own: bool) -> bool:
        question = lost_partitions(partitions, are_its_own=are_its_own)
        return self._log.answer_to(self._writer.node, question) == "replace"

    def valid_from(self) -> datetime:
        job = self._log.job
        day = self.begun.date
        write = self.case.write
        read_at = write.latest.read_at if write else time_of_reading(job, day)
        if write and write.latest.corrects:  # if it stands in for its old form, it has that one's time
            day, read_at = write.settles[0].date, write.settles[0].read_at
        moment = next_valid_from(job, day, read_at, self.begun.calendar.valid_from)
        self.record(calendar=replace(self.begun.calendar, valid_from=moment))
        return moment

    def day_to_empty(self, column: str, days: Sequence[date] | None) -> date | None:
        """That is a day which a kept table above has emptied, or else the one that follows from the run date."""
        run_date = self.begun.date
        calendar = self.begun.calendar
        if self.begun.rows:
            offsets = {*calendar.day_offsets, *((day - run_date).days for day in days or ())}
            self.record(calendar=replace(calendar, day_offsets=sorted(offsets)[:2]))
            return None
        for batch in self.case.batches:
            if batch.emptied and batch.emptied[0].lower() == column.lower():
                return batch.emptied[1]
        return calendar.day_of_rows(run_date) if self._writer.loads_by_date else None

    def freeze(self) -> Path:
        log = self._log
        outbox = f"{log.environment.name}/{log.job.name}/{self.token}{OUTBOX_SUFFIX}"
        self.record(outbox=outbox)
        return log.store.results / outbox

    def begin(self, *, in_ledger: bool = False, draft: str = "") -> None:
        if draft:  # a file's rows are never offered
            calendar = self.begun.calendar
            self.record(calendar=replace(calendar, days=with_days(calendar.days, [self.begun.date])))
        is_recorded = in_ledger and self._writer.has_a_ledger
        self.record(recorded_through=self._log.run if is_recorded else None, draft=draft)
        self._log.begin(self._writer, self.begun)

    def accepted(self, requests: int) -> None:
        self.record(accepted=requests)
        self._log.update(self._log.destination(self._writer), begun=self.begun)
        self._log.save()

    def landed(self) -> None:
        log = self._log
        destination = log.destination(self._writer)
        log.land(destination, self.begun)
        # A doubt about batches is settled for all of them at once, before the first is written.
        is_settled = not (self.takes_batches and self._writer.would_double_rows)
        has_yet_to_delete = self.takes_batches and self._writer.closes_keys and not self.has_keys
        was_judged = self.begun.rows or self.has_keys
        if is_settled and not has_yet_to_delete and was_judged and destination.doubted_since is not None:
            log.update(destination, doubted_since=None)
        log.save()

    def look_at(self, fingerprint: str) -> None:
        if fingerprint == self.begun.draft:
            self.landed()
        else:
            self.refused()

    def refused(self) -> None:
        self._log.withdraw(self._log.destination(self._writer))
        self._log.save()


def _has_later_files(log: DeliveryLog, write: Write) -> bool:
    source = write.latest.source
    if source not in log.job.nodes:
        return False
    for param in log.job.nodes[source].tracked:
        first_loads = [file.name for file in log.progress.files(source, param) if file.role == "new"]
        if first_loads and first_loads[-1] not in write.corrected:
            return True
    return False


def _ids_in_the_file(write: Write) -> tuple[str, ...]:
    """Of the batches without rows, only each source's last is worth keeping, for its columns."""
    latest = {batch.source: batch for batch in write.filed if batch.kind == "read"}
    return tuple(batch.id for batch in write.filed if batch.rows or batch.corrects or latest.get(batch.source) is batch)
