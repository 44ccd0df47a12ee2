"""`state set`: says by hand how far a source has been loaded."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from fnmatch import fnmatchcase
from functools import partial
from posixpath import dirname

from msgspec.structs import replace

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.delivery.choices import spelled
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.positions import is_after, is_beyond, only_stream_of, reach_of, streams_of
from querylane_tui.core.delivery.reconciling import lacking_files
from querylane_tui.core.problems import BadRequest, unknown
from querylane_tui.core.project.arguments import resolve_arguments, value_of
from querylane_tui.core.project.job import Node, node_of
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.incremental.followed import stored_version
from querylane_tui.core.run.incremental.new_files import digests_of
from querylane_tui.core.run.state.corrections import save_a_correction
from querylane_tui.core.wording import counted
from querylane_tui.store.deliveries import A_VERSION, Batch, FileId, Gap, LoadedFile, Reach, Read, Watermark

UP_TO = ".."
"""The prefix that means a file and all the files whose names come before it."""
_BY_HAND = "by-hand"


def set_progress(log: DeliveryLog, target: str, value: str) -> str:
    """Sets `node` or `node.parameter` to a watermark, or to a glob of the files that count as loaded. Raises BadRequest."""
    name, _, param = target.partition(".")
    node = log.job.node(name)
    if not node.tracked and (stream := only_stream_of(log, name)):
        return _set_what_it_has_had(log, name, stream, value)
    params = [tracked.partition("(")[0] for tracked in node.tracked]
    if not params:
        raise BadRequest(f"{name} has no watermark, and doesn't read only new files.")
    if not param and len(params) > 1:
        raise BadRequest(f"Name one: {', '.join(f'{name}.{each}' for each in params)}.")
    param = param or params[0]
    if param not in params:
        raise BadRequest(unknown("parameter", param, params))
    tracked = node.tracked[params.index(param)]
    source = log.source(name)
    known = {*(source.params if log.reads_from_start(name) else node.tracked), tracked}
    # The ledgers have yet to hear of these files.
    read = Read(node=name, run=log.last_run() + 1)
    if param in node.followed or node.script.params[param].type == "watermark":
        before = log.watermarks.get(name, {}).get(param)
        reach, said = (
            _version(log, node, param, value) if param in node.followed else _value(node, param, value, before)
        )
        if before and _is_set_back(before, reach.watermark):
            # Rows will be read again, as after a reset.
            known.remove(tracked)
        windows = {each: window for each, window in source.windows.items() if each != param}
        source = replace(source, windows=windows, reaches=source.reaches | {param: reach})
        read = replace(read, watermarks={param: reach.watermark})
        has_had = partial(_is_within, f"{name}.{param}", reach)
    else:
        files = _files(node, param, value, log.environment)
        read = replace(read, files={param: files})
        has_had = partial(_is_among, {each.file.name for each in files})
        said = f"Marked {counted(len(files), 'file')} of {name} as loaded."
        said += f" The last is {max(each.file.name for each in files)}."
    log.advance(replace(read, source=replace(source, params=sorted(known))))
    _take_the_users_word(log, name, has_had)
    save_a_correction(log)
    return said


def _set_what_it_has_had(log: DeliveryLog, export: str, stream: str, value: str) -> str:
    """Settles which of the rows in question one export has had, and leaves the source's others as they are."""
    name, _, param = stream.partition(".")
    node = log.job.nodes[name]
    writers = log.writers_of(export)
    if all(writer in writers for writer in log.writers if stream in streams_of(log.job, writer.node)):
        return set_progress(log, stream, value)
    if not any(_is_in_doubt(log, writer) for writer in writers):
        raise BadRequest(f"No rows of {name} are in question for {export}. Nothing was changed.")
    if node.script.params[param].type == "watermark":
        _set_its_last_value(log, writers, stream, value)
        said = (
            f"{export} counts as having had every row up to {value}, also any that came late, and gets the later ones."
        )
    else:
        names = _set_its_files(log, writers, stream, value)
        said = (
            f"{export} counts as having had {counted(len(names), 'file')}, the last {max(names)}, and gets the others."
        )
    # Only its own questions are settled.
    log.facts.questions = {key: each for key, each in log.facts.questions.items() if each.node != export}
    log.save()
    return said


def _set_its_last_value(log: DeliveryLog, writers: Sequence[Writer], stream: str, value: str) -> None:
    name, _, param = stream.partition(".")
    loaded = reach_of(log, stream)
    mark = _watermark(log.job.nodes[name], param, value, loaded.watermark if loaded else None)
    if loaded is None or is_beyond(Reach(mark), loaded):
        raise _not_loaded(log, name, f"as far as {value}", value)
    # Nothing says how many rows came up to this value, so none can count as gone since.
    reach = Reach(mark, rows=loaded.rows)
    for writer in writers:
        may_be_behind = bool(log.destination(writer).losses.file)
        if _settle(log, writer, partial(_is_within, stream, reach)) or may_be_behind:
            _note_a_gap(log, writer, name, Gap(since=reach, is_wanted=True))


def _set_its_files(log: DeliveryLog, writers: Sequence[Writer], stream: str, pattern: str) -> set[str]:
    """Returns the names of those that it has had."""
    name, _, param = stream.partition(".")
    recorded = log.progress.files(name, param)
    loaded = lacking_files(recorded, ())
    loaded_names = {file.name for file in loaded}
    names = set(_matching(pattern, sorted(loaded_names | set(_listed(log.job.nodes[name], param, log.environment)))))
    if unread := names - {file.name for file in recorded}:
        raise _not_loaded(log, name, min(unread), pattern)
    for writer in writers:
        may_be_behind = bool(log.destination(writer).losses.file)
        split = _settle(log, writer, partial(_is_among, names))
        had_or_coming = names | {file.name for batch in log.pending(writer) for file in batch.files}
        in_question = loaded if may_be_behind else [file for batch in split for file in batch.files]
        if lacking := tuple(file for file in in_question if file.name not in had_or_coming):
            _note_a_gap(log, writer, name, Gap(files=lacking, is_wanted=True))
    return names


def _not_loaded(log: DeliveryLog, source: str, what: str, value: str) -> BadRequest:
    for_all = spelled(log.commands.state("set", source, value))
    return BadRequest(f"{source} hasn't loaded {what}. Only if every one of its exports has had that, use {for_all}.")


def _is_in_doubt(log: DeliveryLog, writer: Writer) -> bool:
    destination = log.destination(writer)
    is_doubted = any(batch.from_start or destination.id in batch.doubted_by for batch in log.pending(writer))
    return is_doubted or destination.doubted_since is not None or bool(destination.losses.file)


def _settle(log: DeliveryLog, writer: Writer, has_had: Callable[[Batch], bool | None]) -> list[Batch]:
    """Returns the batches of which it has had only a part, and whose rest is to be read again."""
    destination = log.destination(writer)
    # Requeued rows and corrections are out of the order that a value or a name speaks of.
    pending = [batch for batch in log.pending(writer) if batch.rows and not (batch.requeued or batch.corrects)]
    for batch in pending:
        # A name doesn't say which form of a corrected file it has had, so the run asks about that.
        if has_had(batch) and any(file.role == "correction" for file in batch.files):
            log.add([replace(batch, doubted_by=(*batch.doubted_by, destination.id))])
        elif has_had(batch) is False:
            log.add([replace(batch, doubted_by=tuple(id for id in batch.doubted_by if id != destination.id))])
        else:
            log.skip(destination, [batch], has_had_them=True)
    log.update(destination, doubted_since=None, doubted_days=[])
    log.note_losses(writer, file="")
    return [batch for batch in pending if has_had(batch) is None]


def _note_a_gap(log: DeliveryLog, writer: Writer, source: str, gap: Gap) -> None:
    log.move_to_its_address(writer, log.gaps(writer) | {source: gap})


def _take_the_users_word(log: DeliveryLog, name: str, has_had: Callable[[Batch], bool | None]) -> None:
    """The destinations below count as having just what is now loaded. `has_had` is None for a part of a batch."""
    for writer in log.writers:
        if name not in map(node_of, streams_of(log.job, writer.node)):
            continue
        destination = log.destination(writer)
        log.move_to_its_address(writer, {node: gap for node, gap in log.gaps(writer).items() if node != name})
        log.update(destination, unrecorded_run=None)
        if destination.doubted_since is None:
            continue
        pending = [batch for batch in log.pending(writer) if batch.rows]
        log.skip(destination, list(filter(has_had, pending)), has_had_them=True)
        if None not in map(has_had, pending):
            log.update(destination, doubted_since=None)


def _is_among(names: set[str], batch: Batch) -> bool | None:
    found = {file.name in names for file in batch.files}
    return found.pop() if len(found) == 1 else None


def _is_within(stream: str, reach: Reach, batch: Batch) -> bool | None:
    if stream not in batch.end:
        return None
    if not is_beyond(batch.end[stream], reach):
        return True
    return None if is_beyond(reach, batch.start.get(stream)) else False


def _is_set_back(before: Watermark, mark: Watermark) -> bool:
    if mark.kind == A_VERSION:
        return before.column == mark.column and int(before.text) > int(mark.text)
    return is_after(value_of(before), value_of(mark))


def _version(log: DeliveryLog, node: Node, param: str, value: str) -> tuple[Reach, str]:
    label = node.foreign_inputs[param].node
    table = stored_version(log, label, int(value)) if value.isdecimal() and len(value) < 18 else None
    if table is None:
        job = label.partition("/")[0]
        raise BadRequest(f"{label} has no version of run {value}. `querylane-tui state {job}` lists them.")
    reach = Reach(Watermark(label, A_VERSION, str(int(value))), result=table.result.rpartition("/")[2])
    return reach, f"The next run of {node.name} reads what {label} has gained since run {value}."


def _value(node: Node, param: str, text: str, before: Watermark | None) -> tuple[Reach, str]:
    said = f"The next run of {node.name} reads what is after {text}. Rows up to that value count as loaded."
    return Reach(_watermark(node, param, text, before)), said


def _watermark(node: Node, param: str, text: str, before: Watermark | None) -> Watermark:
    declared = node.script.params[param]
    start = node.settings.params.get(param, declared.default)
    column = declared.argument or ""
    if isinstance(start, int | Decimal) or (before and before.kind == "number"):
        kind = "number"
    elif before and before.kind != "text":
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            kind = "date"
        else:
            kind = "moment"
    else:
        kind = "text"  # as its start is given, which each database reads as its column's type
    mark = Watermark(column, kind, text)
    try:
        value_of(mark)
        if isinstance(start, date) or (kind == "text" and re.match(r"\d{4}-\d\d-\d\d", str(start))):
            datetime.fromisoformat(text)
    except (ValueError, InvalidOperation):
        raise BadRequest(f"{param} can't be {text}. Write it as {before.text if before else start} is.") from None
    return mark


def _listed(node: Node, param: str, environment: Environment) -> Mapping[str, object]:
    source = resolve_arguments(node, environment).resources.get(param)
    return source.listing if isinstance(source, SourceFiles) else {}


def _matching(pattern: str, files: Sequence[str]) -> list[str]:
    names = [name for name in files if name == pattern or fnmatchcase(name, pattern)]
    last = pattern.removeprefix(UP_TO)
    # Without its folder, a name would sort before all the files or after them.
    if last != pattern and not names and dirname(last) in map(dirname, files):
        names = [name for name in files if name <= last]
    if not names:
        raise BadRequest(unknown("file", last, files[-20:]))
    return names


def _files(node: Node, param: str, pattern: str, environment: Environment) -> list[LoadedFile]:
    source = resolve_arguments(node, environment).resources.get(param)
    if not isinstance(source, SourceFiles):
        raise BadRequest(unknown("file", pattern, []))
    listing = source.listing
    names = _matching(pattern, list(listing))
    # A server's files aren't downloaded just for this. If one is touched later, it counts as changed.
    digests = {name: "" if source.filesystem.is_remote else digests_of(source, name)[0] for name in names}
    return [LoadedFile(FileId(name, digests[name], _BY_HAND), listing[name].stamp) for name in names]
