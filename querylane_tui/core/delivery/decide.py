"""Whether to write, skip or stop. These are pure functions, and the same for exports and kept tables.

A delivery is decided as its facts become known: for the destination, then for a write's batches, then for its rows.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date

from msgspec import Struct
from msgspec.structs import replace

from querylane_tui.core.connectors.journal import Action, Difference, Offer, TableFacts
from querylane_tui.core.delivery import choices
from querylane_tui.core.delivery.choices import Commands, Question
from querylane_tui.core.delivery.days import has_day, without_days
from querylane_tui.core.delivery.keys import WriteKey
from querylane_tui.core.delivery.model import RunFlags, Withdrawn, Write, Writer
from querylane_tui.store.deliveries import (
    ANY_ROWS,
    NO_ROWS,
    UNKNOWN_ROWS,
    UPGRADED,
    Asked,
    Batch,
    Days,
    Destination,
    Written,
    rows_in,
)


class Answers(Struct, frozen=True):
    """What the user has said to one node's questions."""

    asked: Mapping[str, Asked] = {}
    """By the question's key."""
    is_again: bool = False
    accepted_run: int | None = None
    """The run whose questions `--accept` answers."""

    def to(self, question: Question) -> str | None:
        asked = self.asked.get(question.key)
        if asked and question.loss > asked.rows:
            return None
        # Whoever gave up some rows hasn't given up those that came since.
        is_offered = asked is not None and any(option.answer == asked.answer for option in question.options)
        if (
            asked
            and asked.answer
            and is_offered
            and (asked.answer != "skip" or asked.rows == rows_in(question.batches))
        ):
            return asked.answer
        if asked and asked.run == self.accepted_run and "accept" in asked.answers:
            return "accept"
        return question.on_again if self.is_again else None


class Decision(Struct, frozen=True):
    action: Action = "write"
    question: Question | None = None
    """If there is one, the run stops for it."""
    answer: str | None = None
    """The user's answer that led to this."""
    note: str = ""
    warning: str = ""


class Case(Struct, frozen=True, kw_only=True):
    """All that is known of a write before its rows are."""

    writer: Writer
    destination: Destination
    commands: Commands
    key: WriteKey
    write: Write | None = None
    answers: Answers = Answers()
    flags: RunFlags = RunFlags()
    is_unfinished: bool = False
    """Whether an earlier run for this date began its work and didn't succeed."""
    is_too_late: bool = False
    """Whether the destination keeps history, and has gone past this date."""
    former_job: str | None = None
    """A job that is no longer in the project, and has written to the same place."""
    empty_source: str | None = None
    """A source above it that read no rows, and doesn't say that it may."""
    missing_days: Days = []
    """The days that it has had of the kept tables above, and that they now lack."""
    dated_tables: Sequence[str] = ()
    """The job's kept tables whose rows the run date chooses."""
    skipped_days: Days = []
    """For a kept table that takes its days in order, the earlier ones that it had before state was lost."""
    has_adding_readers: bool = False
    """For a kept table, whether its changes reach a destination that only adds rows."""
    has_optional_columns: bool = False
    """Whether its columns are the keys of JSON, which come and go."""
    gaps: Mapping[str, str] = {}
    """For each column that only some of the files have, the files that lack it."""
    has_later_files: bool = False
    """Whether the write corrects a file after which others were loaded."""
    is_a_stray_copy: bool = False
    """Whether the write is of a copy that is likely no new delivery."""
    history_above: str | None = None
    """A kept table above it in the mode `history`, whose earlier versions no source has."""
    has_an_archive: bool = False
    """Whether a kept table above it may have held the only copy of some rows."""
    missing_files: Sequence[str] = ()
    """The files that it has had of other jobs' kept tables, and that they now lack."""
    difference: Difference | None = None
    """How the write's rows differ from those that it has had in their place."""
    withdrawn: Withdrawn | None = None
    can_replace_rows: bool = False
    """Whether those old rows can be found in it, and taken out."""
    existing_file: str | None = None
    """The path of the dated file that the write would replace, if that is there."""
    has_earlier_files: Callable[[], bool] = lambda: False
    """Whether a dated file of an earlier day is there, which the history may know nothing of."""
    setting: Sequence[str] = ()
    """For a destination that can't be compared, the start of the command that says how far it has come."""
    shares_last_input: Callable[[], bool | None] = lambda: None
    """Whether its last append had some of these rows, if those are still kept."""

    @property
    def batches(self) -> Sequence[Batch]:
        """The batches that the write adds to the destination."""
        if self.write is None:
            return ()
        return [batch for batch in self.write.batches if batch in self.write.settles]

    @property
    def is_tonights(self) -> bool:
        """Whether the rows are a new delivery, and not earlier ones in any form."""
        return all(
            each.kind in ("read", "edited") and not (each.is_known or each.corrects or each.requeued)
            for each in self.batches
        )

    @property
    def repeats_its_days(self) -> bool:
        """Whether a kept table that is built anew offers it days that it has had."""
        days = self.destination.calendar.days
        is_of_those_days = all(batch.opens_its_day and has_day(days, batch.date) for batch in self.batches)
        return bool(self.batches) and is_of_those_days and not (self.writer.can_be_repeated or self.answers.is_again)

    def may_have_had(self, day: date) -> bool:
        return has_day(self.destination.doubted_days, day) and not has_day(self.destination.calendar.days, day)

    @property
    def doubt(self) -> str | None:
        """Why it may have some of the rows, although the log says that it hasn't."""
        if self.destination.unrecorded_run is not None:
            return "A run that the delivery log doesn't have may have written some of these rows."
        doubted = [batch for batch in self.batches if self.destination.id in batch.doubted_by]
        if any(batch.requeued for batch in doubted):
            return "It may have had these quarantined rows, or later rows that correct them."
        if doubted:
            return "It may have had these rows before, or another form of them."
        return None


Finding = Decision | Question
_FEWEST_GUARDED_ROWS = 100
_ACTIONS: dict[str, Action] = {"skip": "skip", "add": "write_missing", "replace": "write_missing"}


def decide(findings: Iterable[Finding], answers: Answers) -> Decision:
    """Returns the first finding that holds. A question that the user has answered with "go on" doesn't."""
    answer = None
    for finding in findings:
        if isinstance(finding, Decision):
            return finding
        answer = answers.to(finding)
        if answer is None:
            return Decision("skip", question=finding)
        if answer in _ACTIONS:
            return Decision(_ACTIONS[answer], answer=answer)
    return Decision(answer=answer)


def is_a_mass_deletion(absent: int, present: int) -> bool:
    return present >= _FEWEST_GUARDED_ROWS and 2 * absent > present


def doubted_batches(destination: Destination, pending: Sequence[Batch]) -> list[Batch]:
    """After state was lost, returns the batches that the destination may have had."""
    since = destination.doubted_since or 0
    # Rows that have been requeued since then are asked about by themselves.
    pending = [batch for batch in pending if batch.rows and not (batch.requeued and batch.run >= since)]
    # Only a ledger says where the lost history ended. Without one, the next new read is in doubt too.
    if destination.doubted_days or any(batch.is_known and batch.kind != "requeued" for batch in pending):
        return [
            batch
            for batch in pending
            if batch.is_known
            or batch.from_start
            or batch.run < since
            or (batch.opens_its_day and has_day(destination.doubted_days, batch.date))
        ]
    return pending


def unseen_by_the_ledgers(destination: Destination, pending: Sequence[Batch]) -> list[Batch]:
    """Returns the new batches that a destination may have had from a run that wrote no ledger, as in an outage."""
    # Only the first read after the loss can have them, however many nights the user's answer has taken.
    reads = [batch for batch in pending if not batch.is_known]
    first = min(reads, key=lambda batch: batch.run, default=None)
    if first is None or not destination.doubted_days:
        return []
    first_reads = {batch.source: batch.run for batch in reversed(reads)}
    new = [batch for batch in reads if batch.rows and batch.run == first_reads[batch.source]]
    return [batch for batch in new if not (batch.dates and batch.dates[0] >= first.date)]


def about_the_date(case: Case, offer: Offer | None = None) -> Iterator[Finding]:
    """For a write without batches. A kept table is asked before its rows are made, and so without an offer."""
    day = case.key.day
    is_loaded = has_day(case.destination.calendar.days, day) and not case.is_unfinished
    writer = case.writer
    # An export that replaces takes its rows again, since the tables above it may have changed.
    takes_each_day_once = (
        not writer.can_be_repeated or writer.is_kept_table or (writer.minds_the_order and writer.loads_by_date)
    )
    is_passed_over = is_loaded and takes_each_day_once and case.flags.backfill_until and not case.answers.is_again
    written = case.destination.calendar.written.get(day)
    if is_passed_over and not (offer and written and written.digest not in (ANY_ROWS, short_digest(offer))):
        yield Decision("skip", note=f"It has the rows of {day} already.")
    if case.skipped_days and writer.node not in case.flags.reset:
        yield choices.skipped_days(case.skipped_days, _loading_of(case.skipped_days, case))
    if case.is_too_late:
        warning = f"Its history has gone past {day}, so this run's rows were left out: days must come in order."
        if case.writer.is_kept_table:
            warning += " To have them, roll back to before that day and run the days again."
        yield Decision("skip", warning=warning)


def about_the_batches(case: Case) -> Iterator[Finding]:
    writer = case.writer
    batches = case.batches
    write = case.write
    if write is None:
        return
    if writer.gathers_a_day:
        yield from _about_a_dated_file(case, write)
    if writer.replaces == "groups" and not writer.is_kept_table and any(each.kind == "requeued" for each in batches):
        yield choices.undeliverable(batches, "These rows alone would replace all others with the same values of 'by'.")
    if case.withdrawn:
        rebuild = case.commands.run("-s", f"{writer.node}+", "--reset") if writer.is_kept_table else None
        yield choices.withdrawn_keys(batches, case.withdrawn, rebuild, has_history=writer.has_history)
    if writer.minds_the_order and write.had and case.difference and not case.answers.is_again:
        yield Decision("write_missing")
    if writer.can_be_repeated:
        return
    calendar = case.destination.calendar
    if case.repeats_its_days:
        # A table is looked at once the rows are known.
        if not writer.is_a_table or writer.is_kept_table:
            yield _keeps_its_day(case)
        return
    if not case.answers.is_again and batches and all(batch.requeued in calendar.requeued for batch in batches):
        yield Decision("skip", note="It has had these requeued rows.")
    if rows_in(batches) and all(batch.opens_its_day and case.may_have_had(batch.date) for batch in batches):
        yield choices.day_of_a_lost_history(write.latest.date, batches, rows_in(batches))
    if any(batch.lost_rows for batch in batches):
        yield choices.changed_rows(batches)
    # Rows that were only added, or were quarantined before, change nothing that it has.
    if write.had and case.difference and not case.difference.others and not case.answers.is_again:
        yield Decision("write_missing")
    if write.corrected:
        yield choices.corrected_file(write.corrected, batches, case.difference, can_replace=case.can_replace_rows)
    if not rows_in(batches):
        return
    # A table is looked at once the rows are known.
    if case.doubt and (case.difference or not writer.is_a_table):
        yield choices.may_have_them(batches, case.doubt, case.difference, setting=case.setting)
    if any(batch.from_start for batch in batches) and not writer.is_a_table:
        source = batches[-1].source
        if case.former_job:
            move = choices.spelled(case.commands.state("move-job", case.former_job))
            why = f"{source} read from its start, and the job {case.former_job} has sent rows there."
            yield choices.may_have_them(batches, f"{why} If that was this job's name, {move} goes on from there.")
        elif case.destination.has_rows:
            why = f"{source} read from its start, and this export has sent rows before."
            yield choices.may_have_them(batches, why, setting=case.setting)


def _keeps_its_day(case: Case) -> Decision:
    return Decision("skip", warning=f"It had the rows of {case.batches[-1].date} before, and keeps those.")


def _about_a_dated_file(case: Case, write: Write) -> Iterator[Finding]:
    batches = case.batches
    for batch in repeating_batches(case.destination, write):
        yield choices.twice_in_a_file([batch], case.setting)
    is_reset = case.writer.node in case.flags.reset
    if case.existing_file and write.file not in case.destination.files and not is_reset:
        if not rows_in(write.batches):
            yield Decision("skip", note=f"There were no new rows, so {case.existing_file} stays as it is.")
        yield choices.unknown_file(case.existing_file, write.batches)
    has_other_days = bool(without_days(case.destination.calendar.days, [(case.key.day, case.key.day)]))
    from_start = [batch for batch in batches if batch.from_start and batch.rows]
    if from_start and (has_other_days or case.has_earlier_files()):
        why = f"{batches[-1].source} read from its start, and earlier days' files have rows."
        yield choices.may_have_them(batches, why, setting=case.setting)


def repeating_batches(destination: Destination, write: Write) -> list[Batch]:
    """Returns the new batches of a dated file whose rows may be in that file already, or in an earlier day's."""
    filed = [batch for batch in write.batches if batch.rows and batch not in write.settles]

    def may_repeat(batch: Batch) -> bool:
        if any(file.name in write.corrected for file in batch.corrects):
            return True
        if destination.id in batch.doubted_by:
            return bool(batch.rows)
        earlier = [each for each in filed if each.source == batch.source]
        # A table that was built anew has other forms of rows from any day.
        if batch.lost_rows and not batch.origins:
            return bool(batch.rows)
        replaces_its_rows = batch.lost_rows and any(not set(batch.origins).isdisjoint(each.origins) for each in earlier)
        return bool(batch.rows and earlier and (batch.from_start or replaces_its_rows))

    return [batch for batch in write.settles if batch in write.batches and may_repeat(batch)]


def about_the_rows(case: Case, offer: Offer) -> Iterator[Finding]:
    writer = case.writer
    table = offer.table
    if case.write is None:
        yield from about_the_date(case, offer)
    if case.repeats_its_days:
        difference = table.difference() if offer.rows and table and table.exists else None
        if difference and difference.missing:
            why = f"It had the rows of {case.batches[-1].date} before, and that day now has others."
            yield choices.may_have_them(case.batches, why, difference)
        else:
            yield _keeps_its_day(case)
        return
    if offer.rows and table and table.exists and (lacking := _lacking_columns(case, offer)):
        yield choices.lacking_columns(lacking, case.gaps, offer.rows)
    if writer.can_be_repeated:
        if table and table.exists:
            yield from _about_replacing(case, offer, table)
    # A table that isn't there has none of the rows, whatever the log says.
    elif offer.rows and (table is None or table.exists):
        if case.write is None:
            yield from _about_a_write_without_batches(case, offer)
        elif table and case.doubt and not case.difference:
            yield from _after_looking(case, table, case.doubt)
        elif table and any(batch.from_start for batch in case.batches):
            yield from _about_rows_from_the_start(case, table)


def _lacking_columns(case: Case, offer: Offer) -> list[str]:
    """Returns the columns that the last write had, and that these rows, or some of their files, would leave null."""
    is_old = any(batch.kind not in ("read", "edited") or batch.from_start or batch.is_known for batch in case.batches)
    if case.has_optional_columns or is_old or case.writer.node in case.flags.reset:
        return []
    # A sync needs no decision: its input has all the rows, and it empties such a column.
    if case.writer.syncs_a_table:
        return []
    present = {name.lower() for name in offer.columns}
    # A whole folder has its old files every night, and they lacked the column last time too.
    if case.batches:
        present -= {name.lower() for name in case.gaps}
    return [name for name in case.destination.calendar.columns if name.lower() not in present]


def _about_a_write_without_batches(case: Case, offer: Offer) -> Iterator[Finding]:
    if case.answers.is_again:
        return
    key = case.key
    calendar = case.destination.calendar
    digest = short_digest(offer)
    written = calendar.written.get(key.day)
    earlier = None
    if written and key.attempt in ("", written.attempt):
        earlier = written.digest
    elif not key.attempt and has_day(calendar.days, key.day):
        earlier = UNKNOWN_ROWS
    elif case.flags.is_partial and written and _may_be_of_these_rows(written, offer):
        earlier = written.digest
    again = choices.spelled(case.commands.run("-s", case.writer.node, "--date", str(key.day), "--again"))
    # A partial run repairs an earlier one, so the same rows are no new work.
    is_repeated = earlier == digest or (case.flags.is_partial and written and written.digest == digest)
    if is_repeated:
        yield Decision("skip", note=f"It has had these rows for {key.day}. To write them once more, {again}.")
    if earlier == ANY_ROWS:
        yield Decision("skip", warning=f"It keeps the rows that it has of {key.day}. To write these too, {again}.")
    if earlier not in (None, NO_ROWS):
        yield choices.other_rows_for_a_day(key.day, (earlier, digest), offer.rows, is_a_table=case.writer.is_a_table)
    if case.destination.doubted_since is not None:
        yield choices.day_after_lost_state(key.day, offer.rows, case.destination.doubted_days)
    elif case.writer.loads_by_date and case.may_have_had(key.day):
        yield choices.day_of_a_lost_history(key.day, (), offer.rows)
    if case.writer.lacks_a_mode and not case.writer.loads_by_date and offer.table and calendar.written:
        yield from _about_an_append_by_default(case, offer, offer.table, digest)


def _may_be_of_these_rows(written: Written, offer: Offer) -> bool:
    """An earlier release stored a digest without its exact part, which starts with a plus."""
    if written.attempt not in ("", UPGRADED):
        return False
    plain = replace(offer, digest=lambda: re.sub(r" \+\d+", "", offer.digest()))
    return written.digest == short_digest(plain)


def _about_an_append_by_default(case: Case, offer: Offer, table: TableFacts, digest: str) -> Iterator[Finding]:
    """A second run of an unchanged file mustn't double a table that never asked to grow."""
    if table.is_empty():
        return
    digests = [each.digest for each in case.destination.calendar.written.values() if each.digest != NO_ROWS]
    if digests[-1:] == [digest]:
        yield Decision("skip", note='Its last append had these rows. To add them on every run, set mode = "append".')
    shares_rows = case.shares_last_input()
    if shares_rows or (shares_rows is None and table.has_some_of_the_rows()):
        yield choices.overlapping_append(digest, offer.rows)


def _about_rows_from_the_start(case: Case, table: TableFacts) -> Iterator[Finding]:
    if case.answers.is_again or table.is_empty():
        return
    if case.destination.has_rows or table.has_some_of_the_rows():
        why = f"{case.batches[-1].source} read from its start, and {table.name} may have those rows already."
        yield from _after_looking(case, table, why)


def _after_looking(case: Case, table: TableFacts, why: str) -> Iterator[Finding]:
    """When in doubt, look. A table that has all these rows, or nothing but some of them, is set right by the others."""
    difference = table.difference()
    is_clear = difference and not (difference.unfilled or (difference.others and difference.missing))
    if is_clear and not case.answers.is_again:
        yield Decision(
            "write_missing", note=f"The rows were compared with {table.name}, which got those that it lacked."
        )
    yield choices.may_have_them(case.batches, why, difference)


def _about_replacing(case: Case, offer: Offer, table: TableFacts) -> Iterator[Finding]:
    """Nothing replaces more than it knows."""
    writer = case.writer
    is_a_batch_without_keys = bool(writer.sources) and offer.keys is None
    removes_others = writer.replaces == "all" or (writer.closes_keys and not is_a_batch_without_keys)
    rows = offer.rows if offer.keys is None else offer.keys

    def present() -> int:
        """A history's closed rows stay as they are."""
        absent_and_current = table.count_absent() if writer.has_history else None
        return absent_and_current[1] if absent_and_current else table.count()

    if removes_others and case.empty_source and not rows and not table.is_empty() and present():
        yield choices.empty_source(case.empty_source, case.key.day, present())
    if offer.keys == 0 and present():
        yield choices.no_keys(writer.sources[0], present())
    # Batches bring their rows before their deletes, so a count in between says nothing. Their lost keys are counted below.
    is_in_doubt = case.destination.doubted_since is not None and not (writer.sources and writer.closes_keys)
    would_shrink = removes_others and is_in_doubt and present() > rows
    if would_shrink or (case.missing_days and not table.is_empty()):
        yield choices.shrinking_table(present(), rows, case.missing_days, _loading_of(case.missing_days, case))
    elif case.missing_files and not table.is_empty():
        yield choices.rows_of_a_lost_history(0, case.missing_files)
    elif removes_others and writer.closes_keys and rows:
        absent, current = table.count_absent() or (0, 0)
        if is_a_mass_deletion(absent, current):
            yield choices.mass_deletion(absent, current)
    if case.destination.doubted_since is not None:
        yield from _about_a_lost_past(case, table, has_shrunk=would_shrink)
    for finding in _about_the_order(case, offer, table, rows if removes_others else None):
        if case.has_adding_readers and isinstance(finding, Question):
            yield choices.for_a_table_with_readers(finding)
        else:
            yield finding


def _about_the_order(case: Case, offer: Offer, table: TableFacts, keys_left: int | None) -> Iterator[Finding]:
    """Older rows mustn't be put over later ones. `keys_left` is None unless the write removes the keys that it lacks."""
    writer = case.writer
    is_in_no_order = any(batch.requeued and case.destination.id in batch.doubted_by for batch in case.batches)
    if writer.minds_the_order and is_in_no_order and (changed := table.count_overwritten()):
        yield choices.rows_in_no_order(changed, case.batches)
    is_from_a_backup = any(batch.has_everything and case.destination.id in batch.doubted_by for batch in case.batches)
    if writer.closes_keys and writer.minds_the_order and is_from_a_backup and (changed := table.count_overwritten()):
        yield choices.older_forms(changed)
    latest = case.destination.calendar.latest
    dates = dates_of(case)
    is_of_an_earlier_day = dates and latest and dates[0] < latest
    if case.is_a_stray_copy and not is_of_an_earlier_day and (changed := table.count_overwritten()):
        yield choices.stray_copy(changed, case.batches)
    if writer.minds_the_order and case.has_later_files and not (dates or case.difference):
        changed = table.count_overwritten()
        if changed:
            yield choices.earlier_file(case.write.corrected if case.write else (), changed, case.batches)
    if writer.minds_the_order and dates and latest and dates[0] < latest and writer.node not in case.flags.reset:
        written = case.destination.calendar.written.get(dates[0]) if case.write is None else None
        if written and written.digest == short_digest(offer) and not case.answers.is_again:
            yield Decision("skip", note=f"It has had these rows of {dates[0]}, and later days since.")
        changed = table.count_overwritten()
        # An earlier day's keys would also remove those that have come since, and bring back those that have gone.
        if keys_left is not None and (counts := table.count_absent()):
            absent, current = counts
            changed += absent + max(keys_left - (current - absent), 0)
        if changed:
            yield choices.earlier_day(
                dates[0],
                latest,
                changed,
                case.batches,
                has_history=writer.has_history,
                has_adding_readers=case.has_adding_readers,
            )


def _loading_of(days: Days, case: Case) -> list[str]:
    """Returns the command that gives the kept tables their missing days, if they are this job's."""
    selection = [word for name in case.dated_tables for word in ("-s", f"+{name}")]
    if not (days and selection):
        return []
    return case.commands.run(*selection, "--date", f"{days[0][0]}..{max(days[-1][1], case.key.day)}")


def _about_a_lost_past(case: Case, table: TableFacts, *, has_shrunk: bool) -> Iterator[Finding]:
    """A sync counts the rows that it would remove as it compares them, and asks through its journal."""
    if case.history_above and not table.is_empty():
        yield choices.lost_history(case.history_above)
    elif case.has_an_archive and not has_shrunk and (lost := _count_lost_rows(case.writer, table)):
        yield choices.rows_of_a_lost_history(lost, ())


def _count_lost_rows(writer: Writer, table: TableFacts) -> int:
    if writer.closes_keys:
        return (table.count_absent() or (0, 0))[0]
    if writer.replaces == "all" and writer.table and not writer.syncs_a_table:
        difference = table.difference()
        return difference.others if difference else table.count()
    return 0


def dates_of(case: Case) -> tuple[date, date] | None:
    """Returns the first and the last day that the write's rows are about, if that is known."""
    if case.write:
        return case.write.dates
    if case.writer.loads_by_date:
        return case.key.day, case.key.day
    return None


def short_digest(offer: Offer) -> str:
    if not offer.rows:
        return NO_ROWS
    return hashlib.blake2b(offer.digest().encode(), digest_size=8).hexdigest()
