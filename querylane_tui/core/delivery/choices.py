"""Each reason to stop for a decision, as words and commands."""

import hashlib
import shlex
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from querylane_tui.core.connectors.journal import Difference
from querylane_tui.core.delivery.days import in_words, with_days, without_days
from querylane_tui.core.delivery.model import Withdrawn
from querylane_tui.core.wording import counted, first_few
from querylane_tui.store.deliveries import Batch, Begun, Days, Gap, Watermark, rows_in
from querylane_tui.store.records import Choice

Answer = Literal["accept", "add", "again", "catch-up", "go-on", "replace", "skip"]
ResetLoss = Literal["quarantine", "only deletes", "deletes", "other"]
"""Why a table that is built anew lacks rows. With `only deletes`, any run would remove them."""

_FROM_A_BACKUP = (
    "If a later backup has what they lack, bring it back with `querylane-tui restore FILE --force`, and run again."
)
_IF_A_BACKUP_HAS_THEM = (
    "If a later backup has them, bring it back with `querylane-tui restore FILE --force`, and run again."
)

_NEW_TO_THE_LEDGERS = (
    " No ledger had them before, so it has them only if a lost run failed at the tables, or those were restored too."
)


class Commands(Struct, frozen=True):
    """Writes out commands for one job and environment."""

    job: str
    environment: str
    variables: Mapping[str, str] = {}

    def run(self, *options: str) -> list[str]:
        variables = [word for name, value in self.variables.items() for word in ("--var", f"{name}={value}")]
        return ["run", self.job, "--env", self.environment, *variables, *options]

    def state(self, *action: str) -> list[str]:
        return ["state", self.job, "--env", self.environment, *action]


def spelled(command: Sequence[str]) -> str:
    """Returns a command as a message quotes it."""
    return f"`querylane-tui {shlex.join(command)}`"


class Option(Struct, frozen=True):
    effect: str
    answer: Answer | None = None
    run: tuple[str, ...] = ()
    """The options of a run that is the way on. With neither these nor an answer, the step is by hand."""
    is_safe: bool = False


def _set_newest(batches: Sequence[Batch]) -> Option:
    advice = "To let the rows decide, set `newest`, beside `key`, to a column such as updated_at."
    # Below a kept table, only the files' roles or the lost rows show a correction.
    roles = {file.role for batch in batches for file in batch.files}
    if "correction" in roles or any(batch.corrects or batch.lost_rows for batch in batches):
        return Option(f"{advice} A corrected row then counts only if that value hasn't fallen.")
    return Option(advice, is_safe=True)


class Question(Struct, frozen=True):
    subject: str
    """Is the same whenever the same thing is asked. An answer holds only for that."""
    text: str
    options: Sequence[Option]
    on_again: Answer | None = None
    """The answer that `run --again` stands for."""
    batches: Sequence[Batch] = ()
    """The rows that `skip` gives up."""
    loss: int = 0
    """The number of rows that `accept` removes or changes. The answer holds for no greater number."""

    @property
    def rows(self) -> int:
        return rows_in(self.batches) or self.loss

    @property
    def key(self) -> str:
        return hashlib.blake2b(self.subject.encode(errors="backslashreplace"), digest_size=3).hexdigest()

    def choices(self, node: str, commands: Commands) -> list[Choice]:
        choices = []
        for option in sorted(self.options, key=lambda option: not option.is_safe):
            command = None
            if option.answer:
                # A choice is for as many rows as its effect says, and not for those that come later.
                size = f":{self.rows}" if self.batches or self.loss else ""
                command = commands.state("choose", node, f"{option.answer}:{self.key}{size}")
            elif option.run:
                command = commands.run("-s", node, *option.run)
            choices.append(Choice(command, option.effect, option.is_safe))
        return choices


def _subject(reason: str, batches: Sequence[Batch]) -> str:
    """Names batches by their position, since one that nothing has taken has another id when it is read again."""
    positions = [([file.form for file in batch.files], [*batch.start.values()]) for batch in batches]
    has_no_position = (batch for batch in batches if batch.origins or not (batch.files or batch.start))
    # A repeated `--reset` makes its batch anew.
    stored = [batch.source if batch.has_everything else batch.id for batch in has_no_position]
    return repr((reason, positions, stored))


def _rows(batches: Sequence[Batch]) -> str:
    return counted(rows_in(batches), "row")


def _give_up(batches: Sequence[Batch]) -> Option:
    return Option(f"Leaves it as it is, and gives up the {_rows(batches)}.", "skip")


def missing_rows(node: str, gap: Gap, *, is_empty: bool, can_compare: bool = False) -> Question:
    """The destination lacks rows that `node` has loaded."""
    accept = Option("Goes on without those rows. Choose this too if you have copied them there.", "accept")
    subject = repr(("gap", node, gap.files))
    if not gap.is_wanted:
        effect = "Loads those rows first, as far as their source has them, here and nowhere else."
        if not is_empty:
            effect += " Any that it has already may repeat."
        catch_up = Option(effect, "catch-up", is_safe=is_empty)
        options = [catch_up, accept]
        if can_compare and not is_empty:
            options.insert(0, Option("To compare the table with all those rows instead, run it with --reset."))
        return Question(subject, f"It hasn't had the rows that the node {node} loaded before.", options)
    if gap.files:
        names = first_few([file.name for file in gap.files])
        text = f"It lacks the rows of {names}, which {node} loaded before and can't find in that form."
        by_hand = "Put those files back, or restore a backup that has their rows with `querylane-tui restore FILE --force`, and run again."
    else:
        text = f"It lacks rows that {node} loaded before, and that query can't read just those again."
        by_hand = "Empty the tables below it, and run the job with --reset."
    return Question(subject, text, [Option(by_hand, is_safe=bool(gap.files)), accept])


def rows_that_are_gone(node: str, gone: int, since: Watermark) -> Question:
    listed = f"up to {counted(gone, 'row')}"
    options = [
        Option("Put deleted rows back at the source, or restore a later backup, and run again.", is_safe=True),
        Option(f"Goes on with the rows that are there, and without {listed}.", "accept"),
    ]
    text = (
        f"It may lack what {node} loaded after {since.column} = {since.text}. Of those, {listed} can't be"
        " found there now, as when they are deleted, changed, or had come late."
    )
    return Question(f"gone {node} {since.text}", text, options, loss=gone)


def lost_quarantined_rows(rows: int, rereading: Sequence[str]) -> Question:
    """`rereading` is the command that reads all the destination's rows again, if it can be compared with them."""
    listed = counted(rows, "quarantined row")
    effect = f"Goes on without the {listed}."
    if rereading:
        effect += f" To look for them at their source, then run {spelled(rereading)}."
    options = [Option(_IF_A_BACKUP_HAS_THEM, is_safe=True), Option(effect, "accept")]
    text = f"At its last write, {listed} waited for it. Any that weren't corrected, then or since, went with the lost history."
    return Question(f"lost quarantine {rows}", text, options)


def incomplete_dated_file(path: str, setting: Sequence[str], *, has_files: bool) -> Question:
    options = [
        Option(_IF_A_BACKUP_HAS_THEM, is_safe=True),
        Option("Goes on with new rows, and gives up any that were pending. Choose this if it had them all.", "accept"),
        *_saying_how_far(setting, has_files=has_files),
    ]
    text = f"The ledgers have had rows for the day of {path}, which is missing or older. They may have been pending for it."
    return Question(f"missing {path}", text, options)


def replaced_forms(rows: int) -> Question:
    listed = f"up to {counted(rows, 'row')}"
    options = [
        Option("If a later backup of the database has them, restore that, and run again.", is_safe=True),
        Option(f"Goes on from the kept table as it is now, without {listed}.", "accept"),
    ]
    text = (
        f"Its database was restored, and may have lost {listed} that the kept table above has since changed or removed."
    )
    return Question(f"replaced forms {rows}", text, options)


def _delivered_or_not(rows: int) -> list[Option]:
    listed = counted(rows, "row")
    return [
        Option(f"Counts the {listed} as delivered. Any that it hasn't had are given up.", "skip"),
        Option(f"Delivers the {listed}. Any that it has had repeat.", "again"),
    ]


def _saying_how_far(setting: Sequence[str], *, has_files: bool) -> list[Option]:
    """`setting` starts the command that says which rows the destination has had, if one value can."""
    if not setting:
        return []
    if has_files:
        return [
            Option(f"If it has had only some of the files, name all that it has had: {spelled([*setting, 'GLOB'])}.")
        ]
    command = spelled([*setting, "VALUE"])
    return [
        Option(
            f"If it has had just the rows up to some value, say so with {command}. Any of those that it lacks are given up."
        )
    ]


def lost_state(batches: Sequence[Batch], rows: int, ledger_days: Days, setting: Sequence[str]) -> Question:
    """A destination that can't be asked may have had these rows, from a history that is lost."""
    listed = counted(rows, "row")
    options = [*_delivered_or_not(rows), *_saying_how_far(setting, has_files=any(batch.files for batch in batches))]
    names = [file.name for batch in batches for file in batch.files]
    days = with_days([], [batch.date for batch in batches if batch.opens_its_day])
    of_files = f" of {first_few(names) if names else in_words(days)}" if names or days else ""
    text = f"State was lost or restored, and this destination can't be asked whether it has had {listed}{of_files}."
    if any(batch.is_known for batch in batches):
        text += " The job's ledgers have gone past them. Newer rows aren't among them."
    elif loaded := without_days(days, without_days(days, ledger_days)):
        text += f" The job's ledgers show that {in_words(loaded)} was loaded."
    elif _are_new(batches):
        text += _NEW_TO_THE_LEDGERS
        options[:2] = reversed(options[:2])
    return Question(_subject("lost", batches[:1]), text, options, "again", batches)


def day_after_lost_state(day: date, rows: int, ledger_days: Days) -> Question:
    """The same for a write without batches. The ledgers' days say which answer is likely."""
    text = f"State was lost or restored, and this destination can't be asked whether it has had the rows of {day}."
    options = _delivered_or_not(rows)
    if ledger_days and day > ledger_days[-1][1]:
        text += f" The job's ledgers end on {ledger_days[-1][1]}, so no run has written a table for this day."
        options.reverse()
    return Question(_subject("lost", ()), text, options, "again")


def day_of_a_lost_history(day: date, batches: Sequence[Batch], rows: int) -> Question:
    text = f"The job's ledgers show that {day} was loaded before state was lost, and this destination can't be asked."
    return Question(f"lost day {day}", text, _delivered_or_not(rows), "again", batches)


def emptied_table(table: str) -> Question:
    options = [
        Option("Loads those rows again. Choose this if the table was emptied to be loaded anew.", "catch-up"),
        Option("Goes on after them. Choose this if something takes its rows away.", "accept"),
    ]
    return Question(f"emptied {table}", f"{table} is empty, and its ledger says that it has had rows.", options)


def another_writer(table: str, writer: str) -> Question:
    options = [
        Option("Goes on from where that one was. Choose this if it was this export, under another name.", "go-on"),
        Option("Writes beside it. Choose this if its rows are other ones.", "accept"),
    ]
    text = f"The ledger of {table} has the writes of {writer}, which may or may not be this export's."
    return Question(f"writer {table} {writer}", text, options, "accept")


def unfinished_write(token: str, day: date, rows: int, why: str) -> Question:
    listed = counted(rows, "row")
    options = [
        Option(f"Counts its {listed} as delivered. Any that didn't arrive are given up.", "skip"),
        Option(f"Delivers its {listed} again. Any that did arrive repeat.", "again"),
    ]
    return Question(f"unfinished {token}", f"A write of {day} didn't end, and {why}.", options, "again")


def requests_of_a_backup(begun: Begun) -> Question:
    rest = f"the rest of the {counted(begun.rows, 'row')}"
    options = [
        Option(f"Counts {rest} as delivered. Any that it hasn't had are given up.", "skip"),
        Option(
            f"Sends {rest}, from request {begun.accepted + 1:,}. Any that it has had repeat, with their keys.", "again"
        ),
    ]
    text = f"The backup was made while the requests of {begun.date} were unfinished, and a later run may have sent the rest."
    return Question(f"half sent {begun.token}", text, options, "again")


def requests_of_a_rollback(begun: Begun) -> Question:
    rest = f"the rest of the {counted(begun.rows, 'row')}"
    options = [
        Option(f"Sends {rest} as they were before the rollback. Corrections to them follow as changes.", "accept"),
        Option(f"Gives up {rest}, also any that come again unchanged. Choose this if they were bad.", "skip"),
    ]
    accepted = counted(begun.accepted, "request")
    text = f"A rollback has taken back the rows of {begun.date}, which it was sending. It got as far as {accepted}."
    return Question(f"rolled back {begun.token}", text, options)


def unsent_requests(begun: Begun, text: str) -> Question:
    options = [
        Option("Mend the cause, and run again, which resumes there.", is_safe=True),
        Option(
            f"Gives up those of the {counted(begun.rows, 'row')} of {begun.date} that haven't been accepted.", "skip"
        ),
    ]
    return Question(f"unsent {begun.token}", text, options)


def undeliverable(
    batches: Sequence[Batch], text: str, *, has_a_table_to_copy: bool = False, rereading: Sequence[str] = ()
) -> Question:
    """`rereading` is the command that reads the destination's source again, if that can take the batches' place."""
    mending = "Mend the cause, and run again."
    if rereading:
        mending += f" The rows stay as they were read, so after a change at their source, run {spelled(rereading)}."
    options = [Option(mending, is_safe=True), _give_up(batches)]
    if has_a_table_to_copy:
        effect = (
            f"Upserts the whole kept table instead of the {_rows(batches)}. This helps if a bad row has left it since."
        )
        options.insert(1, Option(effect, run=("--reset",), is_safe=True))
    return Question(repr([batch.id for batch in batches]), text, options, None, batches)


def corrected_file(
    names: Sequence[str], batches: Sequence[Batch], difference: Difference | None, *, can_replace: bool
) -> Question:
    """A destination that only adds rows has had another form of these files."""
    text = f"{first_few(names)} was loaded before in another form."
    options = []
    if difference:
        old, new = counted(difference.others, "old row"), counted(difference.missing, "new row")
        text += f" It has lost {old}, and gained {new}."
        if can_replace:
            options.append(Option(f"Takes the {old} out of the table, and adds the {new}.", "replace", is_safe=True))
        adding = f"Adds the {new}" if difference.missing else "Goes on"
        options.append(Option(f"{adding}, and leaves the {old} for you to take out.", "add"))
    options.append(
        Option(f"Adds its {_rows(batches)}. Those of the old form stay, unless you take them out first.", "again")
    )
    options.append(Option(f"Keeps the old form, and gives up the new one with its {_rows(batches)}.", "skip"))
    return Question(_subject("corrected", batches), text, options, "again", batches)


def returning_rows(batch: Batch) -> Question:
    assert batch.every_form and batch.old_form
    listed = counted(batch.every_form.rows - batch.old_form.rows, "row")
    options = [
        Option(f"Leaves out the {listed}, and delivers the rest. Choose this if nobody has taken them out.", "go-on"),
        Option(f"Delivers the {listed} too. Any that it still has repeat.", "accept"),
    ]
    text = f"{batch.files[0].name} has {listed} back that it has had before, and that its last form lacked."
    return Question(_subject("returning", [batch]), text, options, "accept")


def withdrawn_keys(
    batches: Sequence[Batch], withdrawn: Withdrawn, rebuild: Sequence[str] | None, *, has_history: bool
) -> Question:
    """`rebuild` is the command that builds a kept table anew. From any other table, rows are taken out by hand."""
    listed = counted(withdrawn.rows, "row")
    if rebuild:
        verb = "Closes" if has_history else "Removes"
        keeping = f"Keeps the {listed}, and takes the rest of the correction."
        if not has_history:
            keeping += f" To have what the other files say of those keys, then run {spelled(rebuild)}."
        options = [
            Option(f"{verb} the {listed}. Choose this if no other file has those keys.", "replace"),
            Option(keeping, "accept"),
        ]
    else:
        effect = (
            f"Writes the rest of the correction. Take out the {listed} yourself, or put back what another file said."
        )
        options = [Option(effect, "accept")]
    names = [file.name for batch in batches for file in batch.files]
    keys = ", ".join(withdrawn.first_keys) + (", …" if withdrawn.rows > len(withdrawn.first_keys) else "")
    text = f"{first_few(names)} has been corrected, and no longer has the key of {listed} that it brought: {keys}."
    return Question(_subject("withdrawn", batches), text, options, "accept", batches)


def changed_in_every_row(names: Sequence[str], digests: Sequence[str], rows: int) -> Question:
    listed = counted(rows, "row")
    options = [
        Option(f"Takes its {listed} for a correction. A destination that only adds rows then asks in turn.", "replace"),
        Option(f"Loads its {listed} as a new delivery, beside the old one.", "accept"),
        Option("If deliveries always reuse their names, give the file reused_names = true."),
    ]
    text = f"{first_few(names)} has no row or key in common with the file that was loaded under that name."
    return Question(repr(("every row", names, digests)), text, options)


def rows_of_an_edited_source(batches: Sequence[Batch], rebuild: Sequence[str]) -> Question:
    """`rebuild` is the command that builds the kept table anew."""
    source = batches[0].source
    options = [
        Option(f"To read them as {source} does now, build the table anew with {spelled(rebuild)}.", is_safe=True),
        Option(f"Takes what was read then, {_rows(batches)}.", "accept"),
    ]
    text = f"{source} has been edited since it read the {_rows(batches)} that the rollback took out."
    return Question(repr(("edited", [batch.id for batch in batches])), text, options)


def changed_rows(batches: Sequence[Batch]) -> Question:
    """A kept table has replaced rows that a destination below it has had."""
    old = counted(sum(batch.lost_rows for batch in batches), "old row")
    options = [Option(f"Goes on, and leaves the {old} for you to take out.", "add")]
    if rows_in(batches):
        options = [
            Option(f"Adds the {_rows(batches)} that it hasn't had, and leaves the {old} for you to take out.", "add"),
            _give_up(batches),
        ]
    text = f"It has had {old} that a correction or a rollback has since changed or removed."
    return Question(_subject("changed", batches), text, options, "add", batches)


def may_have_them(
    batches: Sequence[Batch], why: str, difference: Difference | None = None, *, setting: Sequence[str] = ()
) -> Question:
    options = []
    if difference:
        missing = counted(difference.missing, "row")
        why += f" Of these, the table lacks {missing if difference.missing else 'none'}."
        effect = f"Adds the {missing} of which it has no copy. One that it has with other values is then there twice."
        if difference.unfilled:
            why += f" It has {counted(difference.unfilled, 'row')} with nulls in its last columns, which may have been added since."
            effect = f"{effect if difference.missing else 'Adds nothing.'} The nulls stay."
        if difference.others:
            why += f" It also has {counted(difference.others, 'other row')}."
        options.append(Option(effect, "add"))
    # A whole kept table's batch names only the files that it took last.
    is_a_whole_table = any(batch.from_start and "." in batch.source for batch in batches)
    if not is_a_whole_table and (names := [file.name for batch in batches for file in batch.files]):
        why += f" The rows in question are from {first_few(names)}."
    if not difference and any(batch.has_everything for batch in batches):
        why += " Any rows that are new since its last run are among them."
    options.append(_give_up(batches))
    options.append(Option(f"Adds the {_rows(batches)}, also any that it has already.", "again"))
    if not difference and _are_new(batches):
        why += _NEW_TO_THE_LEDGERS
        options.reverse()
    if _are_in_order(batches):
        options += _saying_how_far(setting, has_files=any(batch.files for batch in batches))
    return Question(_subject("may have", batches[:1]), why, options, "again", batches)


def _are_new(batches: Sequence[Batch]) -> bool:
    """Whether no ledger has had the rows, which a destination so most likely hasn't either."""
    return bool(batches) and all(
        batch.kind == "read"
        and not (batch.is_known or batch.from_start or batch.corrects or batch.requeued or batch.lost_rows)
        # Below a kept table, only the files' roles show a correction.
        and all(file.role == "new" for file in batch.files)
        for batch in batches
    )


def _are_in_order(batches: Sequence[Batch]) -> bool:
    """Whether the rows that a destination has had of them would be the first ones, unlike late or corrected rows."""
    are_new = (file.role == "new" for batch in batches for file in batch.files)
    return all(are_new) and all(batch.kind == "read" and not batch.corrects for batch in batches)


def twice_in_a_file(batches: Sequence[Batch], setting: Sequence[str] = ()) -> Question:
    options = [
        Option(
            f"Gives up the {_rows(batches)}, which is right if the files have them. Any other rows of the day are written.",
            "skip",
        ),
        Option(f"Adds the {_rows(batches)}. Those that are in a file already are then there twice.", "again"),
    ]
    text = f"This day's file, or an earlier one's, may already have rows that {batches[-1].source} now gives it."
    if _are_new(batches):
        text += _NEW_TO_THE_LEDGERS
        options.reverse()
    if _are_in_order(batches):
        options += _saying_how_far(setting, has_files=any(batch.files for batch in batches))
    return Question(_subject("twice", batches), text, options, "again", batches)


def unknown_file(path: str, batches: Sequence[Batch]) -> Question:
    options = [
        Option(
            "Move the file aside, and run again. Any of these rows that it has are then in both files.",
        ),
        Option(f"Writes {_rows(batches)} over it, which drops all that it holds.", "accept"),
        _give_up(batches),
    ]
    text = f"{path} has rows of earlier runs that are no longer kept here, and writing it would drop them."
    return Question(f"unknown {path}", text, options, None, batches)


def other_rows_for_a_day(day: date, digests: Sequence[str], rows: int, *, is_a_table: bool) -> Question:
    listed = counted(rows, "row")
    options = [
        Option(f"Keeps the rows that it has of {day}, and gives up the {listed}.", "skip"),
        Option(f"Adds the {listed} too. Any that it has repeat.", "again"),
    ]
    if is_a_table:
        options.append(Option('To let a run replace its day, use mode = "replace" with `by`.'))
    text = f"An earlier run has made this write for {day}, and these rows may differ from those."
    return Question(repr(("day", day, digests)), text, options, "again")


def overlapping_append(digest: str, rows: int) -> Question:
    options = [
        Option('To keep the table equal to these rows, set mode = "sync".'),
        Option('To add all rows on every run, set mode = "append".'),
        Option(f"Adds these {counted(rows, 'row')} this once. Those that it has repeat.", "again"),
    ]
    text = "The table has no `mode`, and its last append had some of these rows."
    return Question(f"overlap {digest}", text, options, "again")


def earlier_day(
    day: date,
    latest: date,
    changed: int,
    batches: Sequence[Batch],
    *,
    has_history: bool = False,
    has_adding_readers: bool = False,
) -> Question:
    listed = counted(changed, "row")
    last = max([day, *(batch.dates[1] for batch in batches if batch.dates)])
    options = [
        _set_newest(batches),
        Option(f"Puts its values over the {listed}.", "again"),
        Option(
            f"Leaves the table as it is, and gives up {f'the {_rows(batches)}' if batches else 'these rows'} of {in_words([(day, last)])}.",
            "skip",
        ),
    ]
    if has_history:
        del options[0]
    if not batches:
        in_order = ("--date", f"{day}..{latest}", "--again")
        effect = f"Loads {day}, which changes {listed}, and then each day up to {latest} again."
        if has_adding_readers:
            effect += " The appends, requests and dated files below it get every change of those days a second time."
        options.insert(0, Option(effect, run=in_order, is_safe=not has_adding_readers))
    text = f"The rows of {day} would change {listed} in a table that has had {latest}."
    if corrected := [file.name for batch in batches for file in batch.corrects]:
        text += f" They correct {first_few(corrected)}. If no later file has those keys, its values are the right ones."
    return Question(_subject(f"earlier {day} {latest}", batches), text, options, "again", batches)


def earlier_file(names: Sequence[str], changed: int, batches: Sequence[Batch]) -> Question:
    listed = counted(changed, "row")
    options = [
        _set_newest(batches),
        Option(f"Puts its values over the {listed}, also where a later file has changed them.", "again"),
        _give_up(batches),
    ]
    text = (
        f"{first_few(names)} has been corrected, and would change {listed}. Its old form isn't at hand to compare with."
    )
    return Question(_subject("earlier file", batches), text, options, "again", batches)


def stray_copy(changed: int, batches: Sequence[Batch]) -> Question:
    listed = counted(changed, "row")
    options = [
        Option("Leaves the table as it is. Choose this if the file is only a copy.", "skip"),
        Option(f"Puts its values over the {listed}. Choose this if it is a new delivery.", "again"),
    ]
    names = first_few([file.name for batch in batches for file in batch.files])
    text = f"{names} has the content of an earlier file, and would change {listed} back."
    return Question(_subject("stray", batches), text, options, "again", batches)


def older_forms(changed: int) -> Question:
    listed = counted(changed, "row")
    options = [
        Option("Leaves the table as it is. A key that it lacks then comes with its next change.", "skip"),
        Option(f"Puts the kept table's values over the {listed}.", "again"),
    ]
    text = f"The kept table comes from a backup, and differs in {listed}. Where an update is quarantined, it has the older form."
    return Question("older forms", text, options, "again")


def rows_in_no_order(changed: int, batches: Sequence[Batch]) -> Question:
    listed = counted(changed, "row")
    options = [
        _set_newest(batches),
        Option(f"Puts their values over the {listed}.", "again"),
        _give_up(batches),
    ]
    text = f"The requeued rows would change {listed}. Other rows with their keys have passed, and may be later ones."
    return Question(_subject("no order", batches), text, options, "again", batches)


def for_a_table_with_readers(question: Question) -> Question:
    """A row that a kept table changes goes on to the destinations below it, which the choice has to say."""
    more = " The appends, requests and dated files below it get each as a change, beside the forms that they have."
    options = [
        replace(option, effect=option.effect + more) if option.answer == "again" else option
        for option in question.options
    ]
    return replace(question, options=options)


def lacking_columns(columns: Sequence[str], gaps: Mapping[str, str], rows: int) -> Question:
    options = [
        Option(
            "Mend the delivery or, if its source has renamed the column, give it its old name in the SQL. Then run again.",
            is_safe=True,
        ),
        Option(
            f"Writes the {counted(rows, 'row')} all the same, with nulls in any column of the table that they lack."
            " Choose this if you have renamed it there too.",
            "accept",
        ),
    ]
    where = f" ({gaps[columns[0]]})" if columns[0] in gaps else ""
    text = f"The last rows that it got had the {'columns' if columns[1:] else 'column'} {first_few(columns)}, which these rows lack{where}."
    return Question(repr(("columns", columns)), text, options, None)


def empty_source(source: str, day: date, present: int) -> Question:
    listed = counted(present, "row")
    options = [
        Option(f"Mend what {source} reads, and run again.", is_safe=True),
        Option(f"Goes on this once, which removes or closes all {listed}.", "accept"),
        Option(f"If {source} may be empty, say so with a `min_rows` check of 0."),
    ]
    return Question(
        f"empty {source} {day}", f"{source} read no rows, so the table would lose all its {listed}.", options
    )


def no_keys(source: str, present: int) -> Question:
    listed = counted(present, "row")
    options = [
        Option(f"Mend what {source} reads, and run again.", is_safe=True),
        Option(f"Goes on this once, which removes or closes all {listed}.", "accept"),
    ]
    return Question(
        f"no keys {present}", f"{source} has no keys at all, so the table would lose its {listed}.", options
    )


def mass_deletion(absent: int, present: int) -> Question:
    options = [
        Option("If they aren't meant to be gone, mend the source, and run again.", is_safe=True),
        Option(f"Removes or closes the {counted(absent, 'row')}.", "accept"),
    ]
    text = f"The keys of {absent:,} of the table's {present:,} rows are gone, which is more than half."
    return Question(f"deleting from {present}", text, options, loss=absent)


def lost_partitions(folders: Sequence[str], *, are_its_own: bool) -> Question:
    listed = counted(len(folders), "partition")
    options = [
        Option(f"Removes the {listed}. Choose this if their rows are gone, or are in other partitions now.", "replace"),
        Option(f"Leaves the {listed} for good. Any of their rows that have moved are then there twice.", "accept"),
    ]
    if are_its_own:
        options.append(Option('To remove such partitions on every run, set mode = "sync".'))
        options.append(Option("If each run has only some of the partitions, set only_new = true."))
    else:
        options.append(Option("If others write partitions there too, set shared = true."))
    whose = "that it has written" if are_its_own else "that it has no record of writing"
    text = f"There are no rows now for {listed} {whose}: {first_few(folders)}."
    return Question(repr(("partitions", sorted(folders))), text, options)


def shrinking_table(present: int, rows: int, missing_days: Days, loading: Sequence[str]) -> Question:
    text = "The tables above it have started from nothing or from a backup"
    text += f", and have {counted(rows, 'row')} where it has {present:,}." if rows < present else "."
    by_hand = _FROM_A_BACKUP
    if missing_days:
        text += f" They lack {in_words(missing_days)}, which it has had."
        by_hand = f"Load those days into them{f' with {spelled(loading)}' if loading else ''}, or restore a backup. Then run again."
    options = [
        Option(by_hand, is_safe=True),
        Option(f"Goes on, which leaves it {counted(rows, 'current row')} in place of {present:,}.", "accept"),
    ]
    return Question(repr(("shrinking", present, missing_days)), text, options, loss=max(present - rows, 0))


def skipped_days(days: Days, loading: Sequence[str]) -> Question:
    options = [
        Option(f"Load those days first with {spelled(loading)}, and run again.", is_safe=True),
        Option(
            "Goes on without their rows. An upsert or a history can't take them in their order afterwards.", "accept"
        ),
    ]
    return Question(repr(("skipped", days)), f"It lacks {in_words(days)}, which it had before state was lost.", options)


def rows_of_a_lost_history(removed: int, missing_files: Sequence[str]) -> Question:
    loss = f"the rows of {first_few(missing_files)}" if missing_files else counted(removed, "row")
    options = [
        Option(_FROM_A_BACKUP, is_safe=True),
        Option(f"Goes on, and removes or writes over {loss}.", "accept"),
    ]
    text = f"The tables above it have started from nothing or from a backup, so it would lose {loss}."
    if not missing_files:
        text += " That counts rows which would change. Their source may have purged them, or they may be quarantined."
    return Question(repr(("lost history", missing_files)), text, options, loss=removed)


def lost_history(table: str) -> Question:
    options = [
        Option(_FROM_A_BACKUP, is_safe=True),
        Option("Goes on from the history as it is. The lost versions are removed here, or else stay open.", "accept"),
    ]
    text = f"The history in {table} has started from nothing or from a backup, so it may lack versions that this has."
    return Question(f"lost history of {table}", text, options)


def losing_reset(losses: Sequence[str], before: int, after: int, options: Sequence[str], cause: ResetLoss) -> Question:
    rebuild = (*options, "--reset", "--again")
    size = f"with {counted(after, 'row')} in place of {before:,}"
    text = f"Built anew, the table would lose {', and '.join(losses)}."
    if cause == "only deletes":
        effect = f"Builds the table anew, {size}. The source no longer has those keys, so any run removes them."
        return Question("reset", text, [Option(effect, run=rebuild, is_safe=True)], "again")
    going_on = Option("Run without --reset, which leaves the table's rows.", is_safe=True)
    if cause == "quarantine":
        text += " Some rows are quarantined as their source has them now, and only the table has their last good form."
        going_on = Option("Mend those rows at their source, or the check, and run with --reset again.", is_safe=True)
    elif cause == "deletes":
        going_on = Option(
            "Run without --reset, which removes the keys that are gone, and leaves the other rows as they are."
        )
    return Question(
        "reset", text, [going_on, Option(f"Builds the table anew all the same, {size}.", run=rebuild)], "again"
    )


def lost_rows_above(label: str, had: str, lost: int) -> Question:
    listed = counted(lost, "row")
    options = [
        Option("If that table is to have them again, run its job until it has, and then this one.", is_safe=True),
        Option(
            f"Goes on from the table as it is. That leaves the {listed} delivered, and any that return count as new.",
            "accept",
        ),
    ]
    text = f"{label} no longer has {listed} that this node has had, as after a rollback or a correction."
    return Question(f"lost above {had}", text, options)


def null_values(column: str, rows: int) -> Question:
    listed = counted(rows, "row")
    options = [
        Option(
            f"At the source, give them a {column} after the watermark, as a new row would have, and run again.",
            is_safe=True,
        ),
        Option(f"If they aren't wanted, add `AND {column} IS NOT NULL` to the query."),
        Option(f"Goes on without the {listed}, which only upserts get.", "accept"),
    ]
    return Question(f"nulls {rows}", f"{column} is null in {listed}, which the watermark never finds.", options)


def late_rows(column: str, first: str, rows: int) -> Question:
    listed = counted(rows, "row")
    options = [
        Option(f"At the source, give them a {column} after the watermark, and run again.", is_safe=True),
        Option(f"Goes on without the {listed}, which only upserts get.", "accept"),
    ]
    text = (
        f"{listed} turned up behind the lookback, the first at {column} = {first}. Rows with the same values were"
        " loaded before, and they can't be told apart. A longer `lookback` finds such rows from now on."
    )
    return Question(f"late {first} {rows}", text, options)
