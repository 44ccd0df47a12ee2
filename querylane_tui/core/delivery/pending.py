"""What a destination is to get next, as a pure function of the delivery log."""

from collections.abc import Callable, Collection, Sequence
from itertools import groupby

from msgspec.structs import replace

from querylane_tui.core.delivery.model import Write, Writer
from querylane_tui.store.deliveries import Batch, Deliveries, Destination, KeptTable


def next_writes(
    writer: Writer,
    destination: Destination,
    pending: Sequence[Batch],
    facts: Deliveries,
    file_of: Callable[[Batch], str],
) -> list[Write]:
    """Returns the writes that settle the pending batches, the oldest first.

    A batch waits while another of the writer's sources has had nothing to read since.
    """
    current = without_superseded(pending)
    groups = _complete_groups(current, writer.sources)
    if writer.replaces == "all":
        by_file: dict[str, list[Batch]] = {}
        for group in groups:
            by_file.setdefault(file_of(group[-1]), []).extend(group)
        writes = [file_with(writer, destination, facts, file, batches) for file, batches in by_file.items()]
        written = {id for write in writes for id in write.ids}
        writes = [_without_returning_rows(write, written) for write in writes]
    else:
        # An upsert loses nothing by getting both forms in turn, unless the first is what a rollback took back.
        undone = {id for version in facts.tables.get(writer.node, KeptTable()).versions for id in version.taken}
        writes = _with_corrections_applied(
            groups,
            lambda old: not writer.can_be_repeated or not undone.isdisjoint(old.ids),
            in_place=writer.can_be_repeated,
        )
        # An upsert too gets only what a correction changes, since later files may have changed the other rows.
        if not writer.can_be_repeated or writer.replaces == "rows":
            writes = [_with_earlier_forms(write, destination) for write in writes]
        if writer.replaces == "rows":
            writes = list(map(_with_rows_taken_out_above, writes))
        if writer.minds_the_order:
            writes = _with_lost_forms_in_place(writes, destination)
    superseded = [batch for batch in pending if batch not in current] if len(current) < len(pending) else []
    for number, write in enumerate(writes):
        needless = [old for old in superseded if any(_supersedes(new, old) for new in write.settles)]
        writes[number] = replace(write, settles=(*needless, *write.settles))
    corrections = {batch.id: batch for batch in (*facts.batches.values(), *pending) if batch.waiting_rows}
    return [_without_corrected_rows(write, corrections.values()) for write in writes]


def _with_lost_forms_in_place(writes: Sequence[Write], destination: Destination) -> list[Write]:
    """A table that catches up takes a corrected file, whose old form is gone, before the days that followed it."""
    ordered: list[Write] = []
    for write in writes:
        place = len(ordered)
        old_forms = write.latest.corrects
        if write.dates and old_forms and all(destination.skipped_files.get(file.name) is False for file in old_forms):
            later = (n for n, each in enumerate(ordered) if each.dates and each.dates[0] > write.dates[1])
            place = next(later, place)
        ordered.insert(place, write)
    return ordered


def _without_corrected_rows(write: Write, corrections: Collection[Batch]) -> Write:
    """Takes out the requeued rows whose file has been corrected since. The correction has them, as they are now."""
    without = [
        (batch.id, correction.waiting_rows)
        for batch in write.batches
        for correction in corrections
        if correction.waiting_rows and correction.corrects[0].batch in batch.loaded_in and correction.run >= batch.run
    ]
    return replace(write, without=(*write.without, *without))


def without_superseded(batches: Sequence[Batch]) -> list[Batch]:
    """Drops the batches whose rows are also in a later batch that has everything."""
    complete = [batch for batch in batches if batch.has_everything]
    return [batch for batch in batches if not any(_supersedes(later, batch) for later in complete)]


def _supersedes(later: Batch, earlier: Batch) -> bool:
    """A later batch lacks the earlier one's rows if one of those files has since been taken away."""
    if not (later.has_everything and later.source == earlier.source and later.run > earlier.run):
        return False
    is_a_whole_table = "." in later.source
    return is_a_whole_table or {file.name for file in later.files} >= {file.name for file in earlier.files}


def _complete_groups(pending: Sequence[Batch], sources: Sequence[str]) -> list[list[Batch]]:
    # Requeued rows have the node of their check as their source.
    if len(sources) == 1 and all(batch.source in sources or batch.kind == "requeued" for batch in pending):
        return [[batch] for batch in pending]
    groups: list[list[Batch]] = []
    gathered: list[Batch] = []
    for _, of_one_turn in groupby(pending, lambda batch: batch.turn):
        batches = list(of_one_turn)
        # Rows that several sources loaded together are read again together.
        reread = [batch for batch in batches if batch.kind == "reread"]
        if len({batch.source for batch in reread}) > 1:
            groups.append(reread)
            batches = [batch for batch in batches if batch.kind != "reread"]
        for batch in batches:
            if batch.kind == "read" and not batch.corrects:
                gathered.append(batch)
            else:
                groups.append([batch])
        have_read = {batch.source for batch in gathered}
        # A batch of a node that no longer feeds the writer mustn't wait in silence.
        if gathered and (have_read >= set(sources) or not have_read <= set(sources)):
            groups.append(gathered)
            gathered = []
    return groups


def _with_corrections_applied(
    groups: Sequence[Sequence[Batch]], can_replace: Callable[[Write], bool], *, in_place: bool
) -> list[Write]:
    """Puts each correction in the place of its old form, where the destination has yet to get that too.

    Unless it must be `in_place`, as where later files change the same keys, one that is alone goes in its own turn.
    """
    writes: list[Write] = []
    for group in groups:
        write = Write(batches=tuple(group), settles=tuple(group))
        for number, earlier in enumerate(writes if group[0].corrects else ()):
            mended = _corrected_by(earlier, group[0]) if can_replace(earlier) else None
            if mended and len(mended.batches) == 1 and not in_place:
                del writes[number]
                writes.append(mended)
                break
            if mended:
                writes[number] = mended
                break
        else:
            writes.append(write)
    waiting = {batch.id for write in writes for batch in write.batches}
    return [_without_returning_rows(write, waiting) for write in writes]


def _corrected_by(write: Write, correction: Batch) -> Write | None:
    """Returns the write with the correction in the place of its old form, if it has that and they can be told apart."""
    old_forms = {file.form for file in correction.corrects}
    for old in write.batches:
        forms = {file.form for file in old.files}
        if not old_forms or old.source != correction.source or not old_forms <= forms:
            continue
        batches = [*write.batches, correction]
        without = write.without
        if old_forms == forms:
            batches.remove(old)
            without = tuple((correction.id if id == old.id else id, rows) for id, rows in without)
        elif correction.old_form:
            without = (*without, (old.id, correction.old_form))
        else:
            return None
        return replace(write, batches=tuple(batches), without=without, settles=(*write.settles, correction))
    return None


def _without_returning_rows(write: Write, ids: set[str]) -> Write:
    """Drops requeued rows whose own batch is written too, since they come through again with that batch."""
    batches = tuple(batch for batch in write.batches if not _comes_with(batch, ids))
    if len(batches) == len(write.batches):
        return write
    filed = tuple(batch for batch in write.filed if not _comes_with(batch, ids))
    return replace(write, batches=batches or (replace(write.latest, tables={}, rows=0),), filed=filed)


def _comes_with(batch: Batch, ids: set[str]) -> bool:
    return batch.kind == "requeued" and batch.is_known and ids >= set(batch.origins)


def _with_earlier_forms(write: Write, destination: Destination) -> Write:
    """Notes the corrections of whose files the destination has had another form."""
    corrected = []
    had: list[Batch] | None = []
    for number, batch in enumerate(write.settles):
        # A name that goes back to an earlier content has that form twice, and only the first can have been delivered.
        unsent = {file.form for earlier in write.settles[:number] for file in earlier.files}
        names = [file.name for file in batch.corrects if file.form not in unsent]
        present = [name for name in names if destination.skipped_files.get(name, True)]
        corrected += present
        has_just_that_form = present == names and destination.skipped_files.keys().isdisjoint(names)
        old_form = _old_form_at(batch, destination)
        if present and had is not None and old_form and has_just_that_form:
            had.append(old_form)
        elif present:
            had = None
    if not corrected:
        return write
    return replace(write, corrected=tuple(corrected), had=tuple(had) if had else None)


def _old_form_at(batch: Batch, destination: Destination) -> Batch | None:
    return batch.every_form if batch.every_form and destination.id in batch.had_by else batch.old_form


def corrections_bringing_rows_back(writes: Sequence[Write]) -> list[Batch]:
    """Returns the corrections that would deliver rows which an earlier form has had too."""
    return [
        batch
        for write in writes
        for batch in write.settles
        if batch.every_form and batch.old_form in (*(write.had or ()), *(rows for _, rows in write.without))
    ]


def _with_rows_taken_out_above(write: Write) -> Write:
    """A kept table passes a correction on as its new rows, beside the old ones that it took out."""
    had = tuple(batch.old_form for batch in write.settles if batch.old_form and not batch.corrects)
    return replace(write, had=had) if had else write


def file_with(writer: Writer, destination: Destination, facts: Deliveries, file: str, new: Sequence[Batch]) -> Write:
    """Returns the write of a file that is to have these batches, beside those of its day that it has."""
    filed = []
    if writer.gathers_a_day:
        filed = [facts.batches[id] for id in destination.files.get(file, ()) if id in facts.batches]
    every = without_superseded([*(each for each in filed if each not in new), *new])
    # What a kept table makes anew after a rollback takes the place of what it had made of the same rows.
    every = [batch for batch in every if not (batch.rollback and any(_is_made_anew(batch, later) for later in every))]
    write = Write(batches=(), settles=(), file=file, filed=tuple(every))
    for batch in every:
        mended = _corrected_by(write, batch)
        if mended:
            write = _without_its_requeued_rows(mended, batch)
        else:
            write = _beside_the_others(write, batch, writer, destination, is_new=batch in new)
    return _without_returning_rows(replace(write, settles=tuple(new)), set(write.ids))


def _without_its_requeued_rows(write: Write, correction: Batch) -> Write:
    """A correction that stands in its old form's place also has the rows that were requeued from that."""
    old_form = correction.old_form
    requeued = (
        each for each in write.batches if each.kind == "requeued" and correction.corrects[0].batch in each.loaded_in
    )
    without = [(each.id, old_form) for each in requeued if old_form and each.source == correction.source]
    return replace(write, without=(*write.without, *without))


def _beside_the_others(write: Write, batch: Batch, writer: Writer, destination: Destination, *, is_new: bool) -> Write:
    """Of a correction to an earlier day's file, this day's gets only the rows that the other lacks."""
    write = replace(write, batches=(*write.batches, batch))
    names = tuple(file.name for file in batch.corrects if destination.skipped_files.get(file.name, True))
    if not (names and writer.gathers_a_day):
        return write
    if old_form := _old_form_at(batch, destination):
        return replace(write, without=(*write.without, (batch.id, old_form)))
    return replace(write, corrected=(*write.corrected, *names)) if is_new else write


def _is_made_anew(old: Batch, new: Batch) -> bool:
    return bool(old.rollback) and new.run > old.run and not set(old.origins).isdisjoint(new.origins)
