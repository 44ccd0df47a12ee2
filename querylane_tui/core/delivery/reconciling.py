"""Brings the delivery log into line with the destinations' ledgers, after state was lost on either side."""

from collections.abc import Callable, Collection, Sequence

from msgspec import Struct
from msgspec.structs import replace

from querylane_tui.core.connectors.journal import LedgerEntry
from querylane_tui.core.delivery import choices
from querylane_tui.core.delivery.archives import history_above, may_quarantine
from querylane_tui.core.delivery.days import in_words, union, without_days
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.losses import doubt_waiting_rows
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.other_jobs import foreign_tables, is_foreign, missing_foreign_files
from querylane_tui.core.delivery.positions import (
    Position,
    count_replaced,
    is_beyond,
    is_of_files,
    on_its_way,
    position_in,
    reach_before,
    reach_of,
    streams_of,
    tables_above,
    whole_position,
)
from querylane_tui.core.delivery.streams import Streams
from querylane_tui.core.project.job import node_of
from querylane_tui.core.project.models import DEFAULT_ENVIRONMENT
from querylane_tui.core.wording import first_few
from querylane_tui.store.deliveries import (
    A_VERSION,
    Batch,
    Calendar,
    Destination,
    FileId,
    Gap,
    Reach,
    Read,
    delivery_key,
    rows_in,
)


class LedgerView(Struct, frozen=True, kw_only=True):
    """What a destination says about itself, before the run writes anything."""

    name: str
    exists: bool = True
    is_empty: bool = False
    entries: Sequence[LedgerEntry] = ()
    pages: Callable[[str], Sequence[LedgerEntry]] = lambda account: ()


class _Mismatch(Struct):
    """A ledger that isn't where the log left it."""

    writer: Writer
    name: str
    entry: LedgerEntry
    position: Position | None
    is_ahead: bool


class Reconciliation:
    """Give `compare` each ledger, and then call `apply`. Until then, nothing that a ledger says is taken over."""

    def __init__(self, log: DeliveryLog) -> None:
        self.notes: dict[str, list[str]] = {}
        """For each node, what the Log is to say."""
        self.warnings: dict[str, list[str]] = {}
        self.empty_tables: set[str] = set()
        """The names of the writers whose tables have no rows."""
        self.unchecked_files: list[Writer] = []
        """The dated files that are to go on from the ledgers of other destinations."""
        self._log = log
        self._job = log.job
        self._mismatches: dict[str, _Mismatch] = {}
        self._confirmed: set[str] = set()
        self._is_a_fresh_start = not any(each.has_rows for each in log.facts.destinations.values())

    @property
    def has_found_a_loss(self) -> bool:
        """Whether the destinations may have had rows that the history doesn't know of."""
        return self._log.facts.whole_job.is_restored or any(each.is_ahead for each in self._mismatches.values())

    @property
    def needs_every_ledger(self) -> bool:
        return self.has_found_a_loss or self._is_a_fresh_start

    def compare(self, writer: Writer, view: LedgerView) -> None:
        """Raises NodeError."""
        log = self._log
        destination = log.destination(writer)
        if view.is_empty:
            self.empty_tables.add(writer.name)
        entries = [entry for entry in view.entries if entry.target == writer.table]
        own = next((entry for entry in entries if entry.account == destination.account), None)
        if destination.begun and destination.begun.recorded_through is not None:
            self._settle_open_write(writer, own)
            destination = log.destination(writer)
        if not view.exists and not writer.is_dated:
            self._start_anew(writer, is_wanted=False)
            return
        if own and own.token == destination.token:
            position_in(own)
            self._confirmed.add(writer.name)
            if destination.address != writer.address:
                log.update(destination, address=writer.address)
            if view.is_empty and destination.has_rows:
                self._give_every_key(writer)
            return
        has_written_here = destination.token and destination.address == writer.address
        if own is None and has_written_here:
            entry = self._from_before_it_was_made_anew(writer, entries)
        else:
            entry = own or self._under_another_name(writer, view, entries)
        if entry is None:
            return
        if own:
            is_ahead = not (own.writes < destination.writes and _is_a_known_write(own, destination))
        else:
            is_back = destination.address == writer.address and _is_a_known_write(entry, destination)
            is_ahead = not (has_written_here or is_back)
        if is_ahead and view.is_empty and writer.needs_every_batch and not (writer.is_dated or writer.is_kept_table):
            is_reloaded = (
                writer.node in log.flags.reset
                or log.answer_to(writer.node, choices.emptied_table(view.name)) == "catch-up"
            )
            if is_reloaded:
                entry = entry._replace(reached="{}")
        position = whole_position(entry, view.pages(entry.account))
        self._mismatches[writer.name] = _Mismatch(writer, view.name, entry, position, is_ahead)

    def _from_before_it_was_made_anew(self, writer: Writer, entries: Sequence[LedgerEntry]) -> LedgerEntry | None:
        """A table that was dropped and written anew, and has since been restored, has the row of its first life."""
        log = self._log
        names = log.environment.project.name, log.environment.name, self._job.name, writer.node
        own = [each for each in entries if (each.project, each.environment, each.job, each.export) == names]
        known = {each.account for each in log.facts.destinations.values()}
        entry = max((each for each in own if each.account not in known), key=lambda each: each.writes, default=None)
        if entry:
            log.update(log.destination(writer), forgotten_write=entry.writes + 1)
        return entry

    def _settle_open_write(self, writer: Writer, own: LedgerEntry | None) -> None:
        log = self._log
        destination = log.destination(writer)
        assert destination.begun
        if own and own.token == destination.begun.token:
            self._note(writer.node, "The database has the write that an earlier run didn't get to record.")
            log.land(destination, destination.begun)
        elif destination.begun.address == writer.address:
            log.withdraw(destination)

    def _start_anew(self, writer: Writer, *, is_wanted: bool) -> None:
        """A table that isn't there has had nothing, whatever its ledger says."""
        log = self._log
        destination = log.destination(writer)
        if not destination.token or destination.address != writer.address:
            return
        # It may only be out of reach, and its ledger is then no news when it is back.
        earlier = destination.earlier_branches | {destination.branch: destination.writes}
        log.update(destination, account=log.new_id(), branch=log.new_id(), earlier_branches=earlier)
        log.update(destination, token="", writes=0, has_rows=False, calendar=Calendar())
        if writer.needs_every_batch:
            log.update(destination, gaps={node_of(source): Gap(is_wanted=is_wanted) for source in writer.sources})

    def _under_another_name(
        self, writer: Writer, view: LedgerView, entries: Sequence[LedgerEntry]
    ) -> LedgerEntry | None:
        """Finds the row of a history that is lost. Rows of this project's other exports are their own."""
        log = self._log
        project = log.environment.project
        if not entries:
            return None
        jobs = set(project.job_names())
        known = {each.account for each in log.facts.destinations.values()}
        ours = []
        others = []
        for entry in entries:
            is_here = (entry.project, entry.environment) == (project.name, log.environment.name)
            is_a_neighbours = entry.job in jobs - {self._job.name} or (
                entry.job == self._job.name and entry.export != writer.node and log.writers_of(entry.export)
            )
            if entry.account in known or (entry.project == project.name and is_a_neighbours):
                continue
            if is_here:
                ours.append(entry)
            elif entry.project != project.name or entry.environment == DEFAULT_ENVIRONMENT:
                others.append(entry)
        named = [entry for entry in ours if (entry.job, entry.export) == (self._job.name, writer.node)]
        if named or len(ours) == 1:
            return max(named or ours, key=lambda entry: entry.writes)
        unclear = ours or ([] if writer.is_shared or view.is_empty else others)
        if not unclear or writer.can_be_repeated or not writer.sources:
            return None
        for entry in unclear:
            name = f"{entry.job}/{entry.export} in {entry.environment} of the project {entry.project}"
            if log.answer_to(writer.node, choices.another_writer(view.name, name)) == "go-on":
                return entry
        return None

    def apply(self) -> None:
        log = self._log
        before = Streams(log)
        for mismatch in self._mismatches.values():
            self._take_over(mismatch)
        moved = before.move_to([each.position for each in self._mismatches.values() if each.is_ahead and each.position])
        if self._mismatches:
            for writer in log.writers:
                self._note_gaps(writer, before, moved)
        for writer in log.writers:
            self._note_doubt(writer, has_a_ledger_spoken=bool(moved or self._confirmed))
        if self.has_found_a_loss:
            has_spoken = bool(self._mismatches or self._confirmed)
            is_any_ahead = any(each.is_ahead for each in self._mismatches.values())
            doubt_waiting_rows(
                log, before.corrected_batches(), has_a_ledger_spoken=has_spoken, is_any_ahead=is_any_ahead
            )
        if log.facts.whole_job.is_restored:
            log.update_job(is_restored=False)

    def _take_over(self, mismatch: _Mismatch) -> None:
        log = self._log
        writer = mismatch.writer
        entry = mismatch.entry
        destination = log.destination(writer)
        log.update(destination, account=entry.account, token=entry.token, writes=entry.writes, address=writer.address)
        earlier = {name: min(last, entry.writes) for name, last in destination.earlier_branches.items()}
        log.update(destination, branch=log.new_id(), earlier_branches=earlier | {_branch_of(entry): entry.writes})
        log.update(destination, has_rows=True, input=None, recorded_through=log.run if writer.sources else -1)
        # The history has none of the writes by which a ledger is ahead.
        forgotten = entry.writes if mismatch.is_ahead else min(destination.forgotten_write, entry.writes)
        log.update(destination, forgotten_write=forgotten)
        if mismatch.position:
            self._expect_what_it_had(writer, mismatch.position)
            mismatch.position = self._in_todays_names(writer, mismatch.position)
        position = mismatch.position
        if position is None:
            self._go_on_without_a_position(mismatch)
            return
        log.update(destination, calendar=position.calendar, gaps={})
        if mismatch.is_ahead:
            self._note(writer.node, f"It goes on from the ledger of {mismatch.name}, which is ahead of the history.")
            if position.quarantined and writer.sources:
                self._expect_quarantined_rows(writer, position)
            self._settle_what_it_has(writer, position)
            self._give_every_key(
                writer, is_restored=bool(log.facts.tables.keys() & tables_above(self._job, writer.node))
            )
        else:
            self._note(writer.node, f"The ledger of {mismatch.name} is behind, so it gets what it lacks.")
            are_all_at_hand = self._undo_later_writes(writer, entry.writes)
            has_forgotten_writes = destination.forgotten_write > entry.writes
            if has_forgotten_writes or not are_all_at_hand:
                self._catch_up_in_full(writer, position, destination.calendar.requeued)
            # The rows that a watermark had missed are behind the ledger's position too.
            if has_forgotten_writes:
                self._give_every_key(writer)
            lost_days = without_days(destination.calendar.days, position.calendar.days)
            if lost_days and writer.loads_by_date:
                self._warn(writer.node, f"{mismatch.name} has lost {in_words(lost_days)}. Run those days again.")

    def _give_every_key(self, writer: Writer, *, is_restored: bool = False) -> None:
        """An upsert with `deletes` is to have all its source's keys, and no position says whether it has."""
        log = self._log
        follows_a_watermark = not any(is_of_files(self._job, each) for each in streams_of(self._job, writer.node))
        if not (writer.closes_keys and follows_a_watermark) or writer.has_history or writer.is_kept_table:
            return
        # Until it has caught up, a backup's kept table has rows that have since been changed or deleted.
        if is_restored:
            log.note_losses(writer, keys=True)
        else:
            log.update(log.destination(writer), gaps=self._whole_gaps(writer, writer.sources))

    def _expect_quarantined_rows(self, writer: Writer, position: Position) -> None:
        """A kept table that is built anew takes the rows that were quarantined, if they pass now. So must the others.

        Without such a table, the destination asks about those that don't come to wait again.
        """
        log = self._log
        log.lost_quarantine.add(log.destination(writer).id)
        beside = (each.node for each in log.kept.values() if not set(each.sources).isdisjoint(writer.sources))
        tables = tables_above(self._job, writer.node) or list(beside)
        if not tables or any(name in log.facts.tables for name in tables):
            log.note_losses(writer, quarantined=position.quarantined)
            return
        gaps = {node_of(stream): Gap(is_wanted=True) for stream in position.reaches}
        for stream, files in position.files.items():
            in_doubt = tuple(file._replace(role="correction") for file in lacking_files(files, ()))
            gaps[node_of(stream)] = Gap(files=in_doubt, is_wanted=True)
        log.update(log.destination(writer), gaps=gaps)

    def _expect_what_it_had(self, writer: Writer, position: Position) -> None:
        """This job's own files needn't be noted, since its kept tables catch up with them."""
        log = self._log
        files = (file for stream, files in position.files.items() if is_foreign(stream) for file in files)
        missing = tuple(missing_foreign_files(log, writer.node, files))
        log.update(log.destination(writer), expected_days=position.kept_days, expected_files=missing)

    def _catch_up_in_full(self, writer: Writer, position: Position, requeued: Collection[str]) -> None:
        """No position shows that a kept table's changes or requeued rows are missing, so all rows are compared."""
        log = self._log
        at_hand = {*position.calendar.requeued, *(batch.requeued for batch in log.pending(writer))}
        lacks_requeued_rows = not at_hand.issuperset(requeued)
        sources = [source for source in writer.sources if source != node_of(source) or lacks_requeued_rows]
        if writer.replaces != "all":
            log.update(log.destination(writer), gaps=self._whole_gaps(writer, sources))
        # The kept table has only the last form of each row, and an append is to have every form.
        if writer.kind == "append":
            log.note_losses(writer, replaced_rows=abs(count_replaced(log, writer) - position.replaced_rows))

    def _whole_gaps(self, writer: Writer, sources: Sequence[str]) -> dict[str, Gap]:
        """Files are read again batch by batch, which can't be compared with a table. So the user is asked first."""
        streams = streams_of(self._job, writer.node)
        of_files = {node_of(stream) for stream in streams if is_of_files(self._job, stream)}
        return {node_of(source): Gap(is_wanted=source not in of_files) for source in sources}

    def _go_on_without_a_position(self, mismatch: _Mismatch) -> None:
        """Its ledger doesn't say which rows it has. Rows from the start can be compared with it, and others can't."""
        log = self._log
        writer = mismatch.writer
        destination = log.destination(writer)
        log.update(destination, recorded_through=-1)
        followers = [stream for stream in streams_of(self._job, writer.node) if self._is_followed(stream)]
        if not mismatch.is_ahead:
            log.update(destination, gaps=self._whole_gaps(writer, writer.sources))
        elif followers:
            for node in map(node_of, followers):
                log.advance(Read(node=node, run=log.run, source=replace(log.source(node), params=[]), resets=True))
                log.watermarks.pop(node, None)
        elif not writer.can_be_repeated and any(map(log.has_progress, writer.sources)):
            log.update(destination, unrecorded_run=0)

    def _is_followed(self, stream: str) -> bool:
        node, _, param = stream.partition(".")
        return param in self._job.nodes[node].followed

    def _in_todays_names(self, writer: Writer, position: Position) -> Position | None:
        """Finds each of the position's streams in the job, also after a rename. Returns None if that is unclear."""
        streams = streams_of(self._job, writer.node)
        of_files = [stream for stream in streams if is_of_files(self._job, stream)]
        files: dict[str, list[FileId]] = {}
        for stream, each in position.files.items():
            if is_foreign(stream):
                continue
            renamed = _renamed(stream, of_files, position.files)
            if renamed is None and len(of_files) > 1:
                return None
            if renamed or of_files:
                files.setdefault(renamed or of_files[0], []).extend(each)
        reaches = {}
        for stream, reach in position.reaches.items():
            alike = [each for each in streams if self._column_of(each) in (reach.watermark.column, A_VERSION)]
            renamed = _renamed(stream, alike, position.reaches)
            if renamed is None:
                return None
            if reach.watermark.kind == A_VERSION:
                version = self._version(renamed, reach)
                if version is None:
                    return None
                reach = version
            reaches[renamed] = reach
        return replace(position, files=files, reaches=reaches)

    def _column_of(self, stream: str) -> str | None:
        node, _, param = stream.partition(".")
        if self._is_followed(stream):
            return A_VERSION
        return None if is_of_files(self._job, stream) else self._job.nodes[node].script.params[param].argument

    def _version(self, stream: str, reach: Reach) -> Reach | None:
        """Finds another job's version by its file, since the run that made it may have another number by now."""
        node, _, param = stream.partition(".")
        label = self._job.nodes[node].foreign_inputs[param].node
        run = self._log.store.history.run_of(f"{self._log.environment.name}/{label.partition('/')[0]}/{reach.result}")
        if run is None:
            return None
        return replace(reach, watermark=replace(reach.watermark, column=label, text=str(run)))

    def _settle_what_it_has(self, writer: Writer, position: Position) -> None:
        log = self._log
        destination = log.destination(writer)
        forms = {file.form for files in position.files.values() for file in files}

        def has_had(batch: Batch) -> bool:
            is_reached = [not is_beyond(end, position.reaches.get(stream)) for stream, end in batch.end.items()]
            is_loaded = [file.form in forms for file in batch.files]
            return bool(is_reached or is_loaded) and all(is_reached) and all(is_loaded)

        for batch in filter(has_had, on_its_way(log, writer)):
            if destination.id in batch.destinations:
                log.skip(destination, [batch], has_had_them=True)
            else:
                log.add([replace(batch, had_by=(*batch.had_by, destination.id))])

    def _undo_later_writes(self, writer: Writer, last_write: int) -> bool:
        """Returns whether their batches are all pending again. One that a rollback took back isn't."""
        facts = self._log.facts
        id = self._log.destination(writer).id
        undone = set()
        for batch in facts.batches.values():
            delivery = facts.delivery(id, batch.id)
            if delivery and delivery.write > last_write:
                del facts.deliveries[delivery_key(id, batch.id)]
                undone.add(batch.id)
        self._log.release_what_comes_again(id, undone)
        return not any(facts.batches[each].rollback and facts.batches[each].rows for each in undone)

    def _note_gaps(self, writer: Writer, before: Streams, moved: Collection[str]) -> None:
        log = self._log
        # Only a dated file's own day is written anew, so the rows of earlier days don't belong in it.
        if not writer.sources or writer.replaces == "all":
            return
        mismatch = self._mismatches.get(writer.name)
        position = mismatch.position if mismatch else None
        coming = on_its_way(log, writer)
        gaps = dict(log.gaps(writer))
        for stream in streams_of(self._job, writer.node):
            node = node_of(stream)
            # A gap of some files leaves room for others, which only another ledger has.
            noted = gaps[node].files if node in gaps else ()
            if noted is None or (position is None and stream not in moved):
                continue
            if is_of_files(self._job, stream):
                had = position.files.get(stream, []) if position else before.files(stream)
                had = [*had, *(file for batch in coming for file in batch.files)]
                names = {file.name for file in had}
                given_up = _given_up_above(had, position, before.files(stream))
                had = [file for file in had if file.form not in given_up]
                lacking = lacking_files(before.files_now(stream), had)
                self._note_given_up(writer, lacking)
                if lacking:
                    files = [file if file.name in names else file._replace(role="new") for file in lacking]
                    # A rollback gives up rows that have been delivered, so it may have those of a file all the same.
                    if writer.would_double_rows:
                        files = [file._replace(role="correction") if file.form in given_up else file for file in files]
                    every = {file.form: file for file in (*files, *noted)}
                    gaps[node] = Gap(files=tuple(every.values()), is_wanted=node not in gaps or gaps[node].is_wanted)
                continue
            if node in gaps:
                continue
            since = position.reaches.get(stream) if position else before.reach(stream)
            # Batches that are still pending close the gap only if they begin where it is.
            following = reach_before(log, stream, coming) if position and stream not in moved else reach_of(log, stream)
            has_just_those_coming = bool(rows_in(coming)) and following == since
            may_lack_late_rows = position and since and since.recent and not has_just_those_coming
            if is_beyond(following, since) or (may_lack_late_rows and self._has_one_stream(node)):
                gaps[node] = Gap(since=since, is_wanted=True)
        if gaps != log.gaps(writer):
            log.move_to_its_address(writer, gaps)

    def _note_given_up(self, writer: Writer, lacking: Sequence[FileId]) -> None:
        """A kept table catches up from all the files that are there, but doesn't miss those that it had given up."""
        positions = (each.position for each in self._mismatches.values() if each.is_ahead and each.position)
        given_up = {name for position in positions for name in position.given_up.get(writer.node, ())}
        files = [file for file in lacking if file.name in given_up]
        if files:
            destination = self._log.destination(writer)
            never_had = dict.fromkeys((file.name for file in files if file.role == "new"), False)
            self._log.update(destination, skipped_files=never_had | destination.skipped_files)
            names = first_few([file.name for file in files])
            text = f"It had given up {names} before state was lost. It takes any that is still there, as it is now."
            self._warn(writer.node, text)

    def _has_one_stream(self, node: str) -> bool:
        return len(self._job.nodes[node].tracked) == 1 and not self._job.sources_of(node)

    def _note_doubt(self, writer: Writer, *, has_a_ledger_spoken: bool) -> None:
        """Marks the destinations whose content nothing vouches for."""
        log = self._log
        destination = log.destination(writer)
        has_spoken = writer.name in self._confirmed or writer.name in self._mismatches
        if writer.is_kept_table or writer.name in self.empty_tables:
            return
        if writer.gathers_a_day and self.has_found_a_loss:
            log.update(destination, files={})
            log.lost_quarantine.add(destination.id)
            log.note_losses(writer, quarantined=self._quarantined_beside(writer))
            is_doubted = not has_a_ledger_spoken and bool(writer.sources)
            if writer.sources and not is_doubted:
                log.update(destination, has_rows=True)
                self.unchecked_files.append(writer)
            elif is_doubted and all(self._has_days(source) for source in writer.sources):
                self._doubt_the_ledgers_days(destination)
        elif not writer.can_be_repeated:
            is_doubted = self.has_found_a_loss and not has_spoken
            if is_doubted:
                log.lost_quarantine.add(destination.id)
                self._doubt_the_ledgers_days(destination)
        else:
            # An upsert of a history that has started anew would get a second open version of each key.
            has_had_a_history = writer.name in self._mismatches and history_above(self._job, writer)
            is_doubted = bool(writer.removes_rows or has_had_a_history) and self._may_have_lost_its_past(writer)
        if is_doubted and destination.doubted_since is None:
            log.update(destination, doubted_since=log.run)

    def _has_days(self, source: str) -> bool:
        table = self._log.kept.get(node_of(source))
        return table is not None and table.loads_by_date

    def _doubt_the_ledgers_days(self, destination: Destination) -> None:
        days = (self._log.destination(each.writer).calendar.days for each in self._mismatches.values())
        self._log.update(destination, doubted_days=union(destination.doubted_days, *days))

    def _quarantined_beside(self, writer: Writer) -> int:
        """Returns the number of rows that waited for the tables which have the writer's sources."""
        if not may_quarantine(self._job, writer.node):
            return 0
        positions = (self._mismatches[each.name].position for each in self.tables_beside(writer))
        return max((position.quarantined for position in positions if position), default=0)

    def tables_beside(self, writer: Writer) -> list[Writer]:
        """Returns the tables that take batches of the writer's sources, and whose ledgers are ahead of the history."""
        streams = set(streams_of(self._job, writer.node))
        ahead = (each.writer for each in self._mismatches.values() if each.is_ahead and each.writer.sources)
        return [each for each in ahead if streams & set(streams_of(self._job, each.node))]

    def _may_have_lost_its_past(self, writer: Writer) -> bool:
        """Whether a kept table or an incremental source above the writer may lack rows that it had in a lost history."""
        log = self._log
        tables = tables_above(self._job, writer.node)
        if any(name not in log.facts.tables for name in tables):
            return True
        if any(source in self._job.nodes and not log.has_progress(source) for source in writer.sources):
            return True
        mismatch = self._mismatches.get(writer.name)
        # Partitions have no ledger that could show a loss.
        is_unsure = not writer.has_a_ledger and (self.has_found_a_loss or not log.destination(writer).has_rows)
        if not (is_unsure or (mismatch and mismatch.is_ahead)):
            return False
        return bool((tables and log.facts.whole_job.is_restored) or foreign_tables(self._job, writer.node))

    def _note(self, node: str, text: str) -> None:
        self.notes.setdefault(node, []).append(text)

    def _warn(self, node: str, text: str) -> None:
        self.warnings.setdefault(node, []).append(text)


def _branch_of(entry: LedgerEntry) -> str:
    position = position_in(entry)
    return position.branch if position else ""


def _is_a_known_write(entry: LedgerEntry, destination: Destination) -> bool:
    """Whether the history has made the ledger's last write."""
    last_writes = destination.earlier_branches | {destination.branch: destination.writes}
    return entry.writes <= last_writes.get(_branch_of(entry), -1)


def _given_up_above(had: Sequence[FileId], position: Position | None, known: Sequence[FileId]) -> set[tuple[str, str]]:
    """A kept table that catches up takes the files that it had given up, and its readers must then get them too."""
    given_up = {name for names in position.given_up.values() for name in names} if position else set()
    forms = {file.form for file in known} if given_up else set()
    return {file.form for file in had if file.name in given_up and file.form not in forms}


def _renamed(stream: str, candidates: Sequence[str], taken: Collection[str]) -> str | None:
    if stream in candidates:
        return stream
    free = [each for each in candidates if each not in taken]
    return free[0] if len(free) == 1 else None


def lacking_files(loaded: Sequence[FileId], had: Sequence[FileId]) -> list[FileId]:
    """Returns the loaded files that aren't among those it has had. A correction stands in the place of its old form."""
    forms = {file.form for file in had}
    wanted: list[FileId] = []
    places: dict[str, int] = {}
    for file in (each for each in loaded if each.role != "copy"):
        if file.role == "correction" and file.name in places:
            wanted[places[file.name]] = file
        else:
            places[file.name] = len(wanted)
            wanted.append(file)
    return list({file.form: file for file in wanted if file.form not in forms}.values())
