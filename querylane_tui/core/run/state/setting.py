"""`state set`: says by hand how far a source has been loaded."""

import re
from collections.abc import Callable
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from fnmatch import fnmatchcase
from functools import partial

from msgspec.structs import replace

from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.positions import is_after, is_beyond, streams_of
from querylane_tui.core.problems import BadRequest, unknown
from querylane_tui.core.project.arguments import resolve_arguments, value_of
from querylane_tui.core.project.job import Node, node_of
from querylane_tui.core.project.project import Environment
from querylane_tui.core.run.incremental.followed import stored_version
from querylane_tui.core.run.incremental.new_files import digests_of
from querylane_tui.core.run.state.corrections import save_a_correction
from querylane_tui.core.wording import counted
from querylane_tui.store.deliveries import A_VERSION, Batch, FileId, LoadedFile, Reach, Read, Watermark

UP_TO = ".."
"""The prefix that means a file and all the files whose names come before it."""
_BY_HAND = "by-hand"


def set_progress(log: DeliveryLog, target: str, value: str) -> str:
    """Sets `node` or `node.parameter` to a watermark, or to a glob of the files that count as loaded. Raises BadRequest."""
    name, _, param = target.partition(".")
    node = log.job.node(name)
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
    log.advance(replace(read, source=replace(source, params=sorted(known))))
    _take_the_users_word(log, name, has_had)
    save_a_correction(log)
    return said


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


def _files(node: Node, param: str, pattern: str, environment: Environment) -> list[LoadedFile]:
    source = resolve_arguments(node, environment).resources.get(param)
    listing = {}
    if isinstance(source, SourceFiles):
        listing = source.listing
    names = [name for name in listing if name == pattern or fnmatchcase(name, pattern)]
    if pattern.startswith(UP_TO) and not names:
        names = [name for name in listing if name <= pattern.removeprefix(UP_TO)]
    if not names or not isinstance(source, SourceFiles):
        raise BadRequest(unknown("file", pattern, list(listing)[-20:]))
    # A server's files aren't downloaded just for this. If one is touched later, it counts as changed.
    digests = {name: "" if source.filesystem.is_remote else digests_of(source, name)[0] for name in names}
    return [LoadedFile(FileId(name, digests[name], _BY_HAND), listing[name].stamp) for name in names]
