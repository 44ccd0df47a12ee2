"""The only writer of a job's delivery log."""

import secrets
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace as replace_fields
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from querylane_tui.core.delivery.choices import Commands, Option, Question, returning_rows
from querylane_tui.core.delivery.days import with_days
from querylane_tui.core.delivery.decide import Answers
from querylane_tui.core.delivery.destinations import open_destinations
from querylane_tui.core.delivery.keys import attempt_for
from querylane_tui.core.delivery.model import RunFlags, Write, Writer
from querylane_tui.core.delivery.pending import corrections_bringing_rows_back, file_with, next_writes
from querylane_tui.core.delivery.tidying import tidy, without_batches
from querylane_tui.core.delivery.upgrade import note_unrecorded_writes
from querylane_tui.core.delivery.variables import as_they_were
from querylane_tui.core.delivery.writers import digest, targets_of, writers_of
from querylane_tui.core.problems import NeedsChoice
from querylane_tui.core.project.job import Job, node_of
from querylane_tui.core.project.project import Environment
from querylane_tui.store.database import ExtraWrite
from querylane_tui.store.deliveries import (
    ANY_ROWS,
    LAST_KIND,
    Asked,
    Batch,
    Begun,
    Deliveries,
    Delivery,
    Destination,
    Gap,
    Quarantined,
    Read,
    Source,
    Watermark,
    delivery_key,
    rows_in,
)
from querylane_tui.store.records import NodeReport, Readings
from querylane_tui.store.state import Store

_DATED_FILES_KEPT = 2
_UNFINISHED_DATES_KEPT = 100


class Snapshot(NamedTuple):
    facts: Deliveries
    tentative: dict[str, Read]
    moved: list[Read]


class DeliveryLog:
    """Holds a job's delivery log through one run or one correction. Changes are stored by `save`.

    What a source reads is tentative, and is forgotten if nothing takes it, so that a bad row can still be corrected at
    the source. It is stored once a write begins with it, so that it outlives a kill. It is committed, which moves the
    source's progress, once that write has landed or may have.
    """

    def __init__(
        self, job: Job, environment: Environment, workbooks: list[set[str]], store: Store, flags: RunFlags | None = None
    ) -> None:
        self.job = job
        self.environment = environment
        self.store = store
        self.progress = store.progress(environment.name, job.name)
        self.flags = flags or RunFlags()
        self.commands = Commands(job.name, environment.name, self.flags.variables)
        self.run = 0
        self.opened_at = datetime.now(UTC)
        self.attempt = ""
        self.readings: dict[str, dict[str, Readings]] = {}
        """See `readings.py`."""
        self.lost_quarantine: set[str] = set()
        """The ids of the destinations for which quarantined rows may have waited, in a history that is lost."""
        self._stored = self.progress.deliveries()
        self.facts = self._stored.copy()
        self.was_unfinished = environment.run_date in self.facts.whole_job.unfinished
        self._tentative: dict[str, Read] = {}
        self._moved: list[Read] = []
        self._asked: dict[str, Asked] = {}
        # A run died during a write, which may have taken its batches.
        if self.facts.reads:
            self._commit(list(self.facts.reads))
            self.save()
        self.watermarks = self.progress.watermarks()
        self.writers = writers_of(job, environment, workbooks, store.digest_key)
        self.kept = {writer.node: writer for writer in self.writers if writer.is_kept_table}
        self._ids = open_destinations(self.facts, self.writers, self.has_progress)
        if self.facts.whole_job.is_upgraded:
            note_unrecorded_writes(self.facts, job, environment.name, store.history)

    def start_run(self, run: int) -> None:
        self.run = run
        # Its answers last until they are used, as those of `choose` do, since another node may stop this run too.
        if self.flags.accept and not self.flags.is_debug:
            last_run = self.last_run()
            for key, asked in self.facts.questions.items():
                if asked.run == last_run and "accept" in asked.answers and not asked.answer:
                    self.facts.questions[key] = replace(asked, answer="accept")
        day = self.environment.run_date
        self.attempt = attempt_for(self.job, day, self.flags, self.facts.whole_job.unfinished.get(day))

    # What the log knows

    def destination(self, writer: Writer) -> Destination:
        return self.facts.destinations[self._ids[writer.name]]

    def writers_of(self, node: str) -> list[Writer]:
        return [writer for writer in self.writers if writer.node == node]

    def pending(self, writer: Writer) -> list[Batch]:
        return self.facts.pending(self._ids[writer.name])

    def next_writes(self, writer: Writer, pending: Sequence[Batch] | None = None) -> list[Write]:
        def file_of(batch: Batch) -> str:
            if not writer.is_dated:
                return writer.address
            targets = targets_of(self.job.nodes[writer.node], self.environment_of(batch.date, batch.variables))
            return digest(targets[writer.number].address if targets else "", self.store.digest_key)

        pending = self.pending(writer) if pending is None else pending
        return next_writes(writer, self.destination(writer), pending, self.facts, file_of)

    def after_asking_about_returning_rows(self, writer: Writer, pending: Sequence[Batch]) -> list[Batch]:
        """Returns the batches, marked where the destination still has rows that they bring back. Raises NeedsChoice."""
        is_asked = writer.would_double_rows and any(batch.every_form for batch in pending)
        doubtful = corrections_bringing_rows_back(self.next_writes(writer, pending)) if is_asked else []
        had = {batch.id for batch in doubtful if self.answer_to(writer.node, returning_rows(batch)) == "go-on"}
        id = self.destination(writer).id
        return [replace(batch, had_by=(*batch.had_by, id)) if batch.id in had else batch for batch in pending]

    def write_of_a_file(self, writer: Writer, file: str, filed: Sequence[Batch]) -> Write:
        """Returns the write that makes a file anew from the batches that it has."""
        return replace(file_with(writer, self.destination(writer), self.facts, file, filed), settles=(), corrected=())

    @property
    def todays_turn(self) -> tuple[int, int]:
        return self.run, LAST_KIND

    @property
    def is_blank(self) -> bool:
        """Whether nothing has ever been stored."""
        return self._stored == Deliveries()

    def former_job(self, writer: Writer) -> str | None:
        """Returns a job that wrote to the same place, and is no longer in the project."""
        present = self.environment.project.job_names()
        return next((job for job in self.progress.jobs_writing(writer.address) if job not in present), None)

    def is_taken(self, node: str, result: str | None) -> bool:
        """Whether this result of an incremental node has no rows that are still to be loaded."""
        last = self.last_batch(node)
        return result is not None and (
            self.source(node).result == result.rpartition("/")[2] or bool(last and last.result == result)
        )

    def gaps(self, writer: Writer) -> dict[str, Gap]:
        """Returns what the destination lacks, by node. At a new address it lacks everything."""
        destination = self.destination(writer)
        if destination.address == writer.address:
            return destination.gaps
        return {source.partition(".")[0]: Gap() for source in writer.sources if self.has_progress(source)}

    def has_progress(self, source: str) -> bool:
        node = self.job.nodes.get(source)
        has_files = node is not None and any(self.progress.has_files(source, param) for param in node.tracked)
        return source in self.facts.sources or source in self.watermarks or has_files

    def nodes_with_progress(self) -> set[str]:
        return {*self.facts.sources, *self.watermarks, *(node for node, _ in self.progress.file_params())}

    def source(self, node: str) -> Source:
        """Returns a node's record, with what this run has read."""
        read = self._tentative.get(node)
        if read and read.source:
            return read.source
        return self.facts.sources.get(node, Source())

    def tentative_read(self, node: str) -> Read | None:
        return self._tentative.get(node)

    def starts(self, node: str) -> dict[str, Watermark]:
        """Returns the value that each of the node's watermarks gives its query, unless that is the parameter's start."""
        found: dict[str, Watermark | None] = dict(self.watermarks.get(node, {}))
        found |= {param: window.since for param, window in self.source(node).windows.items()}
        return {param: mark for param, mark in found.items() if mark}

    def reads_from_start(self, node: str) -> bool:
        tracked = self.job.nodes[node].tracked
        if node in self.facts.sources:
            known = set(self.facts.sources[node].params)
        else:  # progress from before there was a delivery log
            known = {f"{param}({mark.column})" for param, mark in self.watermarks.get(node, {}).items()}
            known |= {param for param in tracked if self.progress.has_files(node, param)}
        return not known.issuperset(tracked)

    def last_batch(self, source: str) -> Batch | None:
        return self.facts.batches.get(self.source(source).last or "")

    def is_committed(self, batch: Batch) -> bool:
        is_tentative = any(batch.id in read.batches for read in self._tentative.values())
        return batch.id in self.facts.batches and not is_tentative

    def environment_of(self, day: date, variables: Mapping[str, Any]) -> Environment:
        return replace_fields(
            self.environment, run_date=day, variables=as_they_were(variables, self.environment.variables)
        )

    def new_id(self) -> str:
        """Returns a batch's id. A run's own number is used again after a restore, so it has a random part."""
        return f"{self.run}-{secrets.token_hex(4)}"

    # Questions

    def answers(self, node: str) -> Answers:
        prefix = f"{node} "
        asked = {key.removeprefix(prefix): each for key, each in self.facts.questions.items() if each.node == node}
        return Answers(asked, node in self.flags.again, self.last_run() if self.flags.accept else None)

    def stop(self, node: str, question: Question) -> NeedsChoice:
        """Notes a question, and returns the error that asks it. It is safe from any thread."""
        if self.flags.is_debug:
            return NeedsChoice(f"{question.text} A run without --debug offers the choices.", [])
        self._asked[f"{node} {question.key}"] = Asked(
            node=node,
            run=self.run or self.last_run(),
            answers=[option.answer for option in question.options if option.answer],
            rows=question.rows,
            batches=tuple(batch.id for batch in question.batches),
        )
        return NeedsChoice(question.text, question.choices(node, self.commands))

    def batches_in_question(self, node: str) -> list[Batch]:
        """Returns those of the latest question that this run has asked the node."""
        asked = next((each for each in reversed(self._asked.values()) if each.node == node), None)
        return [self.facts.batches[id] for id in asked.batches if id in self.facts.batches] if asked else []

    def answer_to(self, node: str, question: Question) -> str:
        """Returns the user's answer. Raises NeedsChoice if there is none."""
        answer = self.answers(node).to(question)
        if answer is None:
            raise self.stop(node, question)
        return answer

    def is_accepted(self, node: str, subject: str) -> bool:
        """For a refusal before a run: whether `--accept` answers it. If not, that will the next time."""
        question = Question(subject, "", [Option("", "accept")])
        if self.answers(node).to(question):
            return True
        self.stop(node, question)
        self._keep_questions(self._asked.keys())
        if not self.flags.is_debug:
            self.save()
        return False

    def _keep_questions(self, keys: Collection[str]) -> None:
        """A node's new questions take the place of its unanswered ones."""
        asking = {self._asked[key].node for key in keys}
        earlier = self.facts.questions.items()
        self.facts.questions = {key: each for key, each in earlier if each.answer or each.node not in asking}
        self.facts.questions |= {key: self._asked[key] for key in keys}

    def last_run(self) -> int:
        return self.store.history.last_run(self.job.name, self.environment.name, before=self.run)

    # Changes

    def update(self, destination: Destination, **changes: Any) -> None:
        self.facts.destinations[destination.id] = replace(self.facts.destinations[destination.id], **changes)

    def note_losses(self, writer: Writer, **changes: Any) -> None:
        destination = self.destination(writer)
        self.update(destination, losses=replace(destination.losses, **changes))

    def update_job(self, **changes: Any) -> None:
        self.facts.job[""] = replace(self.facts.whole_job, **changes)

    def move_to_its_address(self, writer: Writer, gaps: dict[str, Gap]) -> None:
        """Sets what the destination lacks. At a new address, it also starts a new ledger."""
        destination = self.destination(writer)
        if gaps != destination.gaps:
            self.update(destination, gaps=gaps)
        if destination.address != writer.address:
            account = secrets.token_hex(8)
            self.update(destination, address=writer.address, account=account, token="", writes=0, has_rows=False)

    def add(self, batches: Iterable[Batch], read: Read | None = None) -> None:
        """Enters batches. With `read`, they are tentative."""
        self.facts.batches |= {batch.id: batch for batch in batches}
        if read:
            self._tentative[read.node if read.source else read.batches[0]] = read

    def advance(self, read: Read) -> None:
        """Moves a node's progress without a batch."""
        self._moved.append(read)
        if read.source:
            self.facts.sources[read.node] = read.source
        if read.watermarks:
            self.watermarks[read.node] = self.watermarks.get(read.node, {}) | read.watermarks

    def make_pending(self, destination: Destination, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self.facts.deliveries.pop(delivery_key(destination.id, batch.id), None)
            self.add([replace(batch, destinations=tuple({*batch.destinations, destination.id}))])

    def hold(self, rows: Quarantined, destinations: Collection[str]) -> None:
        """Records that these destinations were written without the quarantined rows."""
        known = self.facts.quarantined.get(rows.id, rows)
        waiting = {*known.destinations, *destinations}
        # Each destination that takes rows which were read again quarantines the same ones.
        position = self._reread_position(rows)
        for other in self.facts.quarantined.values() if position else ():
            if other.id != rows.id and self._reread_position(other) == position:
                waiting.difference_update(other.destinations)
        if waiting or not position:
            self.facts.quarantined[rows.id] = replace(known, destinations=tuple(sorted(waiting)))

    def _reread_position(self, rows: Quarantined) -> tuple[object, ...] | None:
        batches = [self.facts.batches.get(id) for id in rows.origins]
        positions = [(each.files, each.start, each.end) for each in batches if each and each.kind == "reread"]
        return (rows.node, rows.output, rows.rows, positions) if positions else None

    def release(self, rows: Quarantined, destination: str) -> None:
        """The destination no longer waits for these quarantined rows."""
        waiting = tuple(id for id in rows.destinations if id != destination)
        if waiting:
            self.facts.quarantined[rows.id] = replace(rows, destinations=waiting)
        else:
            del self.facts.quarantined[rows.id]

    def release_what_comes_again(self, destination: str, batches: Collection[str]) -> None:
        """The rows that were quarantined on their way to a destination have another try, with these batches."""
        for rows in list(self.facts.quarantined.values()):
            comes_again = not rows.is_outside_the_batch and all(id in batches for id in rows.origins)
            if comes_again and destination in rows.destinations:
                self.release(rows, destination)

    def begin(self, writer: Writer, begun: Begun) -> None:
        """Stores a write before it is made, with the batches that it takes."""
        self.update(self.destination(writer), begun=begun)
        self.facts.reads |= {key: self._tentative[key] for key in self._reads_of(begun.batches)}
        self.note_attempt()
        self.save(lambda db: self.progress.claim(db, writer.address, writer.node))

    def note_attempt(self) -> None:
        """Records that work on the run's date has begun."""
        unfinished = self.facts.whole_job.unfinished
        day = self.environment.run_date
        if self.attempt and unfinished.get(day) != self.attempt:
            latest = list((unfinished | {day: self.attempt}).items())[-_UNFINISHED_DATES_KEPT:]
            self.update_job(unfinished=dict(latest))

    def land(self, destination: Destination, begun: Begun) -> None:
        """Records that a write has taken effect, which settles its batches and commits them."""
        destination = self.facts.destinations[destination.id]
        batches = [self.facts.batches[id] for id in begun.batches if id in self.facts.batches]
        names = {file.name for batch in batches for file in batch.files} if destination.skipped_files else set()
        changes: dict[str, Any] = {
            "begun": None,
            "calendar": begun.calendar,
            "skipped_files": {name: each for name, each in destination.skipped_files.items() if name not in names},
            "expected_days": [],
            "expected_files": (),
            "gaps": self._gaps_after(destination, batches),
        }
        if begun.rows:
            changes |= {"has_rows": True, "unrecorded_run": None}
        if begun.rows or destination.kind != "append":
            changes["input"] = begun.input
        if begun.recorded_through is not None:
            changes |= {
                "token": begun.token,
                "writes": destination.writes + 1,
                "recorded_through": begun.recorded_through,
            }
        if begun.file:
            changes["files"] = self._files_after(destination, *begun.file)
        self.update(destination, **changes)
        for batch in batches:
            self.facts.deliveries[delivery_key(destination.id, batch.id)] = Delivery(True, changes.get("writes", 0))
        for rows in begun.quarantined:
            self.hold(rows, [destination.id])
        self._commit(self._reads_of(begun.batches))

    def _gaps_after(self, destination: Destination, batches: Sequence[Batch]) -> dict[str, Gap]:
        complete = {node_of(batch.source) for batch in batches if batch.has_everything} & self.job.nodes.keys()
        closed = complete | self.job.feeders(complete)
        return {node: gap for node, gap in destination.gaps.items() if node not in closed}

    def _files_after(self, destination: Destination, file: str, ids: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
        self.release_what_comes_again(destination.id, ids)
        # Made anew, a file whose quarantined rows have gone into this one could come to have them too.
        requeued = {
            origin for id in ids if id in self.facts.batches for origin in _returning_with(self.facts.batches[id])
        }
        earlier = [
            (address, each)
            for address, each in destination.files.items()
            if address != file and requeued.isdisjoint(each)
        ]
        return dict([*earlier, (file, ids)][-_DATED_FILES_KEPT:])

    def count_as_made(self, destination: Destination, begun: Begun) -> None:
        """The user has said that a write which didn't end is not to be made again, whatever rows its date has now."""
        written = begun.calendar.written
        if not begun.batches and begun.date in written:
            written = written | {begun.date: written[begun.date]._replace(digest=ANY_ROWS)}
        self.land(destination, replace(begun, calendar=replace(begun.calendar, written=written), recorded_through=None))

    def withdraw(self, destination: Destination) -> None:
        """Records that nothing of the destination's open write has arrived."""
        self.update(destination, begun=None)
        open_writes = [each.begun for each in self.facts.destinations.values() if each.begun]
        in_doubt = self._reads_of(id for begun in open_writes for id in begun.batches)
        self.facts.reads = {key: read for key, read in self.facts.reads.items() if key in in_doubt}

    def skip(self, destination: Destination, batches: Sequence[Batch], *, has_had_them: bool = False) -> None:
        """Settles batches without a write."""
        destination = self.facts.destinations[destination.id]
        skipped = dict(destination.skipped_files)
        for batch in batches:
            self.facts.deliveries[delivery_key(destination.id, batch.id)] = Delivery(has_landed=has_had_them)
            if not has_had_them:
                corrected = {file.name for file in batch.corrects}
                skipped |= {file.name: skipped.get(file.name, file.name in corrected) for file in batch.files}
        # The next write tells the ledger of these files too.
        through = min([destination.recorded_through, *(batch.turn - 1 for batch in batches if batch.files)])
        self.update(
            destination, skipped_files=skipped, recorded_through=through, gaps=self._gaps_after(destination, batches)
        )
        if rows_in(batches):
            self.update(destination, unrecorded_run=None)
        self._commit(self._reads_of(batch.id for batch in batches))

    def commit_what_was_taken(self, read_to_the_end: Collection[str]) -> None:
        """The progress of the nodes `read_to_the_end` moves even if nothing took their batch."""
        self._commit({*self.facts.reads, *(node for node in read_to_the_end if node in self._tentative)})

    def close(self, reports: Mapping[str, NodeReport], also: ExtraWrite | None = None) -> None:
        """Ends a run, and forgets the batches that nothing has taken."""
        # A source's answer must last until its rows have been taken.
        settled = {
            node for node, report in reports.items() if report.status == "success" and node not in self._tentative
        }
        self.facts.questions = {key: each for key, each in self.facts.questions.items() if each.node not in settled}
        # A question that the run never came to hasn't been asked.
        commands = [choice.command for report in reports.values() for choice in report.choices if choice.command]
        shown = {f"{command[-2]} {command[-1].split(':')[1]}" for command in commands if "choose" in command[4:5]}
        self._keep_questions(shown & self._asked.keys())
        self.facts = self._storable()
        self._tentative = {}
        tidy(self.facts)
        self.save(also)

    def complete_the_date(self, db: sqlite3.Connection, covered: Collection[str], *, is_whole: bool) -> None:
        """Marks the run's date as done, in the transaction that ends a successful run of the `covered` nodes."""
        day = self.environment.run_date
        job = self.facts.whole_job
        # A partial run leaves a failed attempt unfinished, if that has written to any other node.
        others = [
            self.destination(writer).calendar.written.get(day) for writer in self.writers if writer.node not in covered
        ]
        is_finished = not any(written and written.attempt == self.attempt for written in others)
        if is_finished and day in job.unfinished:
            self.update_job(unfinished={each: attempt for each, attempt in job.unfinished.items() if each != day})
        if is_whole:
            self.update_job(days=with_days(job.days, [day]))
        self._save_in(db)

    def snapshot(self) -> Snapshot:
        return Snapshot(self.facts.copy(), dict(self._tentative), list(self._moved))

    def return_to(self, snapshot: Snapshot) -> None:
        """Takes back the changes since the snapshot, which mustn't have been saved."""
        self.facts, self._tentative, self._moved = snapshot

    def save(self, also: ExtraWrite | None = None) -> None:
        """Stores the changes. `also` makes further writes in the same transaction."""
        with self._keeping_track(), self.store.database.writing(flush=True) as db:
            self._save_in(db)
            if also:
                also(db)

    def save_moved_progress(self) -> None:
        """Sources read their loaded files from history, and not from here."""
        if self._moved:
            self.save()

    @contextmanager
    def _keeping_track(self) -> Iterator[None]:
        """After a transaction that failed, the next one must store its changes too."""
        stored, moved = self._stored, self._moved
        try:
            yield
        except BaseException:
            self._stored, self._moved = stored, moved
            raise

    def _save_in(self, db: sqlite3.Connection) -> None:
        if self.facts.whole_job.is_upgraded:
            self.update_job(is_upgraded=False)
        storable = self._storable()
        self.progress.save(db, self._stored, storable, self._moved)
        self._stored = storable
        self._moved = []

    def _storable(self) -> Deliveries:
        """Returns a copy of the facts, without the batches that no write has begun with."""
        untaken = {id for key, read in self._tentative.items() if key not in self.facts.reads for id in read.batches}
        return without_batches(self.facts, untaken)

    def _commit(self, keys: Iterable[str]) -> None:
        """This is where a watermark moves, and where a file becomes loaded."""
        for key in keys:
            read = self.facts.reads.pop(key, None) or self._tentative[key]
            self._tentative.pop(key, None)
            self._moved.append(read)
            if read.source:
                self.facts.sources[read.node] = read.source
            if read.resets and read.node in self.job.nodes:
                self._drop_quarantined(read.node, read.run)

    def _drop_quarantined(self, node: str, before_run: int) -> None:
        """The quarantined rows of a node that was reset have been read again, and wait anew if they still fail."""
        below = {node, *self.job.descendants([node])}
        waiting = self.facts.quarantined.items()
        self.facts.quarantined = {id: each for id, each in waiting if each.node not in below or each.run >= before_run}

    def _reads_of(self, ids: Iterable[str]) -> set[str]:
        """Returns the keys of the tentative reads that have these batches. Two nodes that feed one another move together."""
        ids = set(ids)
        keys = {key for key, read in self._tentative.items() if not ids.isdisjoint(read.batches)}
        reading = self._tentative.keys() & self.job.nodes.keys()
        while True:
            nodes = keys & reading
            above = self.job.feeders(nodes) & reading
            below = {node for node in reading if self.job.feeders([node]) & nodes}
            if above | below <= keys:
                return keys
            keys |= above | below


def last_batch_of(facts: Deliveries, source: str) -> Batch | None:
    return facts.batches.get(facts.sources.get(source, Source()).last or "")


def _returning_with(batch: Batch) -> tuple[str, ...]:
    """For requeued rows, returns the batches with which they would come through again."""
    if batch.kind != "requeued":
        return ()
    # Those that were taken out as their file was read come again with its correction.
    return batch.origins if batch.is_known else batch.loaded_in
