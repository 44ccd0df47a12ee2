"""Writes one group of exports: first their pending batches, oldest first, and then today's rows."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from querylane_tui.core.connectors.journal import LAST_ROWS, SOURCE_KEYS
from querylane_tui.core.connectors.resources import Destination
from querylane_tui.core.delivery import choices
from querylane_tui.core.delivery.days import has_day, with_days, without_days
from querylane_tui.core.delivery.decide import Decision, doubted_batches, repeating_batches, unseen_by_the_ledgers
from querylane_tui.core.delivery.journal import WriteJournal
from querylane_tui.core.delivery.losses import settle_losses
from querylane_tui.core.delivery.model import Write, Writer
from querylane_tui.core.delivery.positions import only_stream_of, tables_above
from querylane_tui.core.delivery.writers import targets_of
from querylane_tui.core.engines.base import StoredTable
from querylane_tui.core.problems import Cancelled, NeedsChoice, NodeError, TransientError, choices_of, may_pass
from querylane_tui.core.project.job import node_of
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.delivering.dated_files import has_earlier_files
from querylane_tui.core.run.delivering.differences import (
    shares_rows,
    with_the_unrecorded_run,
    withdrawn_from,
    without_what_it_had,
)
from querylane_tui.core.run.delivering.named_rows import keys_in_words
from querylane_tui.core.run.delivering.recovery import question_about, recover
from querylane_tui.core.run.execution.batches import is_todays
from querylane_tui.core.run.execution.context import RunContext
from querylane_tui.core.run.execution.empty_sources import empty_source_above, report_in
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.run.execution.quarantine import would_reach
from querylane_tui.core.run.execution.replay import Replay, RowsMustWait, as_it_was_delivered
from querylane_tui.core.run.execution.source_keys import quarantined_keys, source_keys
from querylane_tui.core.run.execution.unchanged_rows import newly_quarantined
from querylane_tui.core.run.execution.withdrawn_keys import may_withdraw, set_aside
from querylane_tui.core.wording import counted
from querylane_tui.store.deliveries import Days, Input, Quarantined, rows_in, turn_of
from querylane_tui.store.records import Execution, NodeReport, TableChange, now

if TYPE_CHECKING:
    from querylane_tui.core.connectors.delivery import Delivery

_TOGETHER = "Nothing was written, because an export that it is written together with didn't come through."
_THE_REST = "The rest wasn't written, because an export that it is written together with didn't come through."
_Turn = tuple[int, int]


@dataclass
class _Part:
    """One export's part in one transaction."""

    export: str
    write: Write | None
    writers: list[Writer] = field(default_factory=list)
    execution: NodeExecution | None = None
    """It is None if the rows must wait."""
    journals: dict[int, WriteJournal] = field(default_factory=dict)
    """By the number of the export's statement."""
    skip: Decision | None = None


class _Failed(Exception):
    """A write failed, and the export's report says why."""


class ExportWriter:
    """Writes a run's exports. It blocks, so the runner gives it a thread."""

    def __init__(self, context: RunContext, today: Mapping[str, Execution]) -> None:
        self._context = context
        self._log = context.log
        self._today = today
        self._replays: dict[object, Replay] = {}
        self._ready: Mapping[str, NodeExecution] = {}
        self._reports: dict[str, NodeReport] = {}
        self._settled: set[str] = set()
        self._answered_days: dict[Writer, Days] = {}
        """The writers whose doubt ends with their writes, each with the days that the user has spoken for."""

    def write(self, names: Sequence[str], ready: Mapping[str, NodeExecution]) -> dict[str, NodeReport]:
        """Writes one group of exports, and returns their reports. `ready` has those that have come through on today's rows."""
        self._ready = ready
        self._reports = {name: NodeReport(status="skipped") for name in names}
        self._reports |= {name: execution.report for name, execution in ready.items()}
        writers = [writer for name in names for writer in self._log.writers_of(name)]
        try:
            self._clear_the_way(writers)
            for parts in self._rounds(writers):
                self._write_together(parts)
        except _Failed:
            for name, report in self._reports.items():
                if report.status not in ("failed", "cancelled"):
                    report.status = "skipped"
                    report.notes.append(_THE_REST if name in self._settled else _TOGETHER)
        else:
            for writer in list(self._answered_days):
                if all(map(self._log.is_committed, self._log.pending(writer))):
                    self._end_doubt(writer)
            for name in names:
                self._conclude(name)
        self._answered_days.clear()
        return self._reports

    def try_syncs(self, ready: Mapping[str, NodeExecution]) -> None:
        """For a debug run, finds what each sync would change, and writes nothing."""
        self._ready = ready
        for name, execution in ready.items():
            part = _Part(name, None, [each for each in self._log.writers_of(name) if each.syncs_a_table])
            report = self._reports[name] = execution.report
            if not part.writers:
                continue
            self._prepare(part)
            with self._context.engine.delivery() as delivery:
                execution.write(delivery, part.journals)
            _note_changes(report, part.journals.values())
            # A debug run is also of use where the destination can't be reached.
            if report.status == "failed" and report.may_pass:
                report.notes.append(f"The difference isn't known. {report.error}")
                report.status, report.error, report.may_pass = "success", None, False

    def _clear_the_way(self, writers: Sequence[Writer]) -> None:
        """Every export of the group has its say, so that the user sees all their questions at once."""
        failure = None
        for writer in writers:
            try:
                if writer.node in self._context.obstacles:
                    raise self._context.obstacles[writer.node]
                begun = self._log.destination(writer).begun
                if begun:
                    recover(self._context, writer, begun, self._reports[writer.node].notes)
                    self._settled.add(writer.node)
                self._settle_doubt(writer)
                settle_losses(self._log, writer, self._setting(writer))
                if self._log.destination(writer).losses.keys:
                    from querylane_tui.core.run.delivering.catching_up import give_every_key

                    give_every_key(self._context, writer)
                self._log.add(self._log.after_asking_about_returning_rows(writer, self._log.pending(writer)))
            except (NodeError, OSError, Cancelled) as error:
                failure = self._failure(writer.node, error)
        if failure:
            raise failure

    def _settle_doubt(self, writer: Writer) -> None:
        """After state was lost, asks about the batches that the destination may have had. Raises NeedsChoice."""
        log = self._log
        destination = log.destination(writer)
        if destination.doubted_since is None or not (writer.sources and writer.would_double_rows):
            return
        batches = doubted_batches(destination, log.pending(writer))
        if batches:
            question = choices.lost_state(batches, rows_in(batches), destination.doubted_days, self._setting(writer))
            if log.answer_to(writer.node, question) == "skip":
                log.skip(destination, batches, has_had_them=True)
                self._settled.add(writer.node)
        if batches or self._has_read_every_source(writer):
            unseen = unseen_by_the_ledgers(destination, log.pending(writer))
            log.add(
                replace(each, doubted_by=(*each.doubted_by, destination.id)) for each in unseen if each not in batches
            )
            self._answered_days[writer] = with_days([], [batch.date for batch in batches if batch.opens_its_day])
            # A batch that nothing takes is forgotten, and the doubt mustn't go with it.
            if all(map(log.is_committed, (*batches, *unseen))):
                self._end_doubt(writer)

    def _end_doubt(self, writer: Writer) -> None:
        destination = self._log.destination(writer)
        days = without_days(destination.doubted_days, self._answered_days.pop(writer))
        self._log.update(destination, doubted_since=None, doubted_days=days)
        self._log.save()

    def _setting(self, writer: Writer) -> list[str]:
        """A reset's batch is forgotten if the export doesn't take it, so there would be nothing to settle."""
        log = self._log
        if writer.node in log.flags.reset or not only_stream_of(log, writer.node):
            return []
        return log.commands.state("set", writer.node)

    def _has_read_every_source(self, writer: Writer) -> bool:
        return all(node_of(source) in self._context.plan.tasks for source in writer.sources)

    def _rounds(self, writers: Sequence[Writer]) -> list[list[_Part]]:
        """Sorts the writes into rounds, each of which takes effect together. Those without batches are in today's."""
        rounds: dict[tuple[_Turn, int], dict[object, _Part]] = {}
        for writer in writers:
            writes: Sequence[Write | None] = [None] if writer.node in self._ready else []
            if writer.sources:
                writes = self._writes_of(writer)
            place = (0, 0), -1
            for write in writes:
                turn = max(map(turn_of, write.settles)) if write and write.settles else self._log.todays_turn
                # Two writes of one writer never share a round, since the second builds on the first.
                place = (turn, 0) if turn > place[0] else (place[0], place[1] + 1)
                key = writer.node, write and (write.content, bool(write.corrected or write.had) and writer.name)
                rounds.setdefault(place, {}).setdefault(key, _Part(writer.node, write)).writers.append(writer)
        return [list(parts.values()) for _, parts in sorted(rounds.items())]

    def _writes_of(self, writer: Writer) -> list[Write]:
        """With nothing pending and no source in the run, `--again` repeats the last batches, and a file is written anew."""
        log = self._log
        destination = log.destination(writer)
        has_read = any(node_of(source) in self._context.plan.tasks for source in writer.sources)
        if not log.pending(writer) and not has_read:
            last = sorted(filter(None, map(log.last_batch, writer.sources)), key=turn_of)
            if writer.replaces == "all":
                file, ids = next(reversed(destination.files.items()), (writer.address, ()))
                filed = [log.facts.batches[id] for id in ids if id in log.facts.batches] or last
                return [log.write_of_a_file(writer, file, filed)] if filed else []
            if writer.node in log.flags.again:
                log.make_pending(destination, last)
        if writer.gathers_a_day:
            self._leave_out_what_was_given_up(writer)
        return [with_the_unrecorded_run(self._context, writer, write) for write in log.next_writes(writer)]

    def _leave_out_what_was_given_up(self, writer: Writer) -> None:
        """A day's file has all its batches in one write, and the user can give up some without the others."""
        log = self._log
        answers = log.answers(writer.node)
        for write in log.next_writes(writer):
            for batch in repeating_batches(log.destination(writer), write):
                if answers.to(choices.twice_in_a_file([batch])) == "skip":
                    log.skip(log.destination(writer), [batch])
                    log.save()
                    self._settled.add(writer.node)

    def _write_together(self, parts: Sequence[_Part]) -> None:
        started = time.monotonic()
        for part in parts:
            self._prepare(part)
        for sheets in self._context.plan.exports.workbooks:  # a workbook appears whole
            own = [part for part in parts if part.export in sheets]
            skip = next((part.skip for part in own if part.skip), None)
            if not skip and any(part.execution is None for part in own):
                return
            for part in own:
                part.skip = skip
        made = [part for part in parts if part.execution and not part.skip]
        try:
            with self._context.engine.delivery() as delivery:
                for number, part in enumerate(made, 1):
                    assert part.execution
                    part.execution.write(delivery, part.journals)
                    if part.execution.report.choices:
                        self._let_the_others_ask(made[number:], delivery)
                    self._require_success(part, part.execution.report)
                delivery.finish()
        except (NodeError, OSError, Cancelled) as error:
            failures = [self._failure(part.export, error, part.write) for part in made]
            raise failures[0] from error
        for part in parts:
            for journal in part.journals.values():
                if part.skip:
                    journal.skip(part.skip)
            if part.journals:
                self._report(part, time.monotonic() - started)

    def _let_the_others_ask(self, parts: Sequence[_Part], delivery: "Delivery") -> None:
        """The transaction won't be committed, but its other tables may have questions, which the user should see now."""
        for part in (part for part in parts if all(writer.table for writer in part.writers)):
            assert part.execution
            report = part.execution.report
            part.execution.write(delivery, part.journals)
            if report.choices:
                with suppress(_Failed):
                    self._require_success(part, report)
            elif report.status != "success":
                # It may have failed only for the lack of an earlier write.
                report.status, report.error, report.may_pass = "skipped", None, False
                return

    def _require_success(self, part: _Part, report: NodeReport) -> None:
        if report.status == "cancelled":
            if report is not self._reports[part.export]:
                self._reports[part.export].notes += report.notes
            raise self._failure(part.export, Cancelled())
        if report.status != "failed":
            return
        error = (TransientError if report.may_pass else NodeError)(report.error or "")
        if report.choices:
            error = NeedsChoice(report.error or "", report.choices)
        for writer in part.writers:
            begun = self._log.destination(writer).begun
            if begun and writer.code and begun.rows:
                error = NeedsChoice(str(error), self._log.stop(writer.node, question_about(begun)).choices)
        report.error = None
        raise self._failure(part.export, error, part.write)

    def _report(self, part: _Part, seconds: float) -> None:
        report = self._reports[part.export]
        execution = None if part.skip else part.execution
        has_rows = part.write is None or rows_in(part.write.batches)
        adds_nothing = not (has_rows or any(writer.removes_rows for writer in part.writers))
        is_worth_telling = not (adds_nothing and part.export in self._settled)
        said = [
            *(execution.written if execution and is_worth_telling else ()),
            *(note for each in part.journals.values() for note in each.notes),
        ]
        titled = (f"{self._title(part.write)}{note}" for note in said)
        report.notes += [note for note in titled if has_rows or note not in report.notes]
        _note_changes(report, part.journals.values())
        for journal in part.journals.values():
            self._context.warnings.setdefault(part.export, []).extend(journal.warnings)
        if execution is None or report is not execution.report:
            report.started_at = report.started_at or now()
            report.seconds = round(report.seconds + seconds, 3)
            report.statements += execution.report.statements if execution else ()
        self._settled.add(part.export)

    def _prepare(self, part: _Part) -> None:
        """Finds the execution that has the part's rows, and decides on its batches."""
        context = self._context
        log = self._log
        write = part.write
        environment = context.plan.environment
        if write and self._log.answers(part.export).to(choices.undeliverable(write.settles, "")) == "skip":
            part.skip = Decision("skip", answer="skip")
            part.journals = {writer.number: WriteJournal(log, writer, write, environment) for writer in part.writers}
            return
        try:
            if write is None or (part.export in self._ready and is_todays(context, part.writers[0].sources, write)):
                part.execution = self._ready[part.export]
                quarantined = context.withheld
            else:
                replay = self._replay(write)
                part.execution = replay.taker(part.export)
                environment = replay.environment
                quarantined = replay.quarantined
                self._reports[part.export].notes += replay.take_remarks()
            for writer in part.writers:
                journal = part.journals[writer.number] = WriteJournal(log, writer, write, environment)
                reaching = [each for each in quarantined if would_reach(log.job, each, part.export)]
                journal.record(quarantined=newly_quarantined(context, writer, write, reaching))
                self._decide(part, writer, journal, environment, reaching)
        except RowsMustWait:
            part.execution = None
        except (NodeError, OSError, Cancelled) as error:
            raise self._failure(part.export, error, write) from error
        # One statement of an export may have nothing to do while another has.
        if part.skip and len(part.journals) > 1:
            part.skip = None

    def _decide(
        self,
        part: _Part,
        writer: Writer,
        journal: WriteJournal,
        environment: Environment,
        quarantined: Sequence[Quarantined],
    ) -> None:
        context = self._context
        write = part.write
        assert part.execution
        journal.know_where_from(part.execution.provenance.values())
        if write is None:
            self._know_its_input(writer, journal, part.execution)
            return
        keys = source_keys(context, writer, write, self._today)
        if keys:
            journal.has_keys = True
            part.execution.inputs[SOURCE_KEYS] = keys
        reduced = None
        had = as_it_was_delivered(context, write, writer.node, self._today, journal.begun.quarantined)
        if had:
            reduced, difference = without_what_it_had(context, writer.node, part.execution, had)
            journal.know(difference=difference)
            if difference.others and may_withdraw(writer, write):
                aside = set_aside(self._log.job, write, quarantined)
                journal.know(withdrawn=withdrawn_from(context, writer, part.execution, had, aside))
        if writer.gathers_a_day:
            journal.know(has_earlier_files=partial(has_earlier_files, context, writer, write.latest.date))
            file = targets_of(self._log.job.nodes[writer.node], environment)[writer.number].resource
            if isinstance(file, Destination) and write.file not in journal.case.destination.files:
                exists = file.exists()
                # Of a drop box, only the log can say.
                if exists or (exists is None and has_day(journal.case.destination.calendar.days, write.latest.date)):
                    journal.know(existing_file=file.settings.path)
        if any(batch.from_start for batch in write.batches):
            journal.know(former_job=self._log.former_job(writer))
        journal.know(setting=self._setting(writer))
        decision = journal.admit_its_batches()
        if decision.action == "skip":
            part.skip = decision
        elif decision.action == "write_missing" and reduced:
            part.execution = reduced

    def _know_its_input(self, writer: Writer, journal: WriteJournal, execution: NodeExecution) -> None:
        context = self._context
        if writer.replaces == "all" or writer.closes_keys:
            journal.know(
                empty_source=empty_source_above(context, writer.node, lambda name: report_in(self._today.get(name)))
            )
        inputs = [execution.inputs[name] for name in context.plan.job.nodes[writer.node].inputs]
        keys = quarantined_keys(context, writer, self._today)
        if keys:
            journal.has_keys = True
            execution.inputs[SOURCE_KEYS] = keys
        if writer.copied_input:
            self._know_the_last_rows(writer, journal, execution)
        if writer.lacks_a_mode and not writer.loads_by_date and len(inputs) == 1 and inputs[0].version is None:
            journal.record(input=Input(*inputs[0]))
            journal.know(
                shares_last_input=partial(shares_rows, context, writer.node, inputs[0], journal.case.destination.input)
            )

    def _know_the_last_rows(self, writer: Writer, journal: WriteJournal, execution: NodeExecution) -> None:
        """A sync works from the rows that it last wrote. They are kept only if they are this job's, and one table's."""
        plan = self._context.plan
        rows = execution.inputs[writer.copied_input]
        if (
            not rows.result.startswith(f"{plan.environment.name}/{plan.job.name}/")
            or len(self._log.writers_of(writer.node)) > 1
        ):
            return
        journal.record(input=Input(*rows))
        last = journal.case.destination.input
        if last and all((self._context.store.results / each).exists() for each in StoredTable(*last).results):
            execution.inputs[LAST_ROWS] = StoredTable(*last)
            journal.has_last_rows = True

    def _replay(self, write: Write) -> Replay:
        if write.content not in self._replays:
            self._replays[write.content] = Replay.of(self._context, write, self._today)
        return self._replays[write.content]

    def _title(self, write: Write | None) -> str:
        if write is None or not write.settles:
            return ""
        first = next((batch for batch in write.settles if batch in write.batches), write.latest)
        titles = {
            "reread": "Earlier rows: ",
            "requeued": "Requeued rows: ",
            "edited": "Edited rows: ",
            "copy": "A copy: ",
        }
        if first.kind != "read":
            return titles[first.kind]
        if first.run == self._log.run:
            return ""
        return f"Pending since run {first.run}: "

    def _failure(self, export: str, error: Exception, write: Write | None = None) -> _Failed:
        report = self._reports[export]
        report.started_at = report.started_at or now()
        if isinstance(error, Cancelled):
            report.status = "cancelled"
            return _Failed()
        complaint = f"{self._title(write)}{error}"
        offered = choices_of(error)
        # A table is compared with the rows. At any other destination, the user has to look.
        if offered and not any(writer.is_a_table for writer in self._log.writers_of(export)):
            complaint += keys_in_words(self._context, self._log.batches_in_question(export))
        is_stored = (
            write
            and write.settles
            and all(batch.run < self._log.run or batch.kind == "requeued" for batch in write.settles)
        )
        is_open = any(self._log.destination(writer).begun for writer in self._log.writers_of(export))
        if write and is_stored and not (offered or is_open):
            question = choices.undeliverable(
                write.settles,
                complaint,
                has_a_table_to_copy=self._mirrors_a_table(export),
                rereading=self._rereading(export),
            )
            offered = self._log.stop(export, question).choices
        report.fail(complaint, may_pass=may_pass(error), choices=offered)
        return _Failed()

    def _rereading(self, export: str) -> list[str]:
        """Returns the command that reads a table's sources again for it alone, unless a kept table is between them."""
        log = self._log
        are_tables = all(writer.keeps_earlier_rows for writer in log.writers_of(export))
        return log.commands.run("-s", export, "--reset") if are_tables and not tables_above(log.job, export) else []

    def _mirrors_a_table(self, export: str) -> bool:
        """Whether the export only upserts the new rows of one kept upsert, whose table so has all that it needs."""
        writer, *others = self._log.writers_of(export)
        table = self._log.kept.get(node_of(writer.sources[0])) if len(writer.sources) == 1 else None
        return not others and all(each and each.kind == "upsert" and not each.has_history for each in (writer, table))

    def _conclude(self, name: str) -> None:
        """Sets an export's status, once every write that could be made has been."""
        report = self._reports[name]
        pending = self._log.facts.pending_at(name)
        if rows_in(pending):
            sources = {source for writer in self._log.writers_of(name) for source in writer.sources}
            lacking = " and ".join(sorted(sources - {batch.source for batch in pending})) or "every node above it"
            report.status = "skipped"
            report.notes.append(f"{counted(rows_in(pending), 'row')} must wait until {lacking} has something to read.")
        elif name in self._settled:
            report.status = "success"
        elif report.status == "success":
            report.notes.append("It has had every batch.")


def _note_changes(report: NodeReport, journals: Iterable[WriteJournal]) -> None:
    for journal in journals:
        if journal.change is not None:
            report.synced = (report.synced or TableChange()) + journal.change
