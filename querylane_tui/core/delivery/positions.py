"""A position says which rows a destination has had, in terms that outlive the history: files, values and days.

It is derived from the delivery log, and each write stores it in the destination's ledger.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from querylane_tui.core.connectors.journal import PAGE, LedgerEntry
from querylane_tui.core.delivery.days import union, without_days
from querylane_tui.core.delivery.log import DeliveryLog
from querylane_tui.core.delivery.model import Writer
from querylane_tui.core.delivery.other_jobs import foreign_days, foreign_files
from querylane_tui.core.problems import NodeError
from querylane_tui.core.project.arguments import value_of
from querylane_tui.core.project.job import Job, node_of
from querylane_tui.store.deliveries import A_VERSION, Batch, Begun, Calendar, Days, FileId, Quarantined, Reach

_PAGE_BYTES = 20_000
"""A ledger's row must fit MySQL's TEXT, so a long list of files is spread over several."""


class Position(Struct, frozen=True, omit_defaults=True):
    files: dict[str, list[FileId]] = {}
    """By stream, which is `node.parameter`, or `job/node.parameter` above another job's kept table."""
    reaches: dict[str, Reach] = {}
    calendar: Calendar = Calendar()
    kept_days: Days = []
    """The days of the kept tables that it reads whole."""
    quarantined: int = 0
    """The number of rows that were waiting for it."""
    pages: int = 0
    given_up: dict[str, list[str]] = {}
    """For each kept table above it, the latest loaded files that the table goes without, or has in an older form."""
    branch: str = ""
    """See `Destination`."""
    replaced_rows: int = 0
    """The number of rows that the kept tables above it had ever changed or removed."""


def tables_above(job: Job, node: str) -> list[str]:
    return [name for name in job.feeders([node]) if job.nodes[name].keep]


def streams_of(job: Job, node: str) -> list[str]:
    """Returns the incremental parameters whose rows reach an export or a kept table, directly or through kept tables."""
    sources = (source for name in (node, *tables_above(job, node)) for source in job.sources_taken_by(name))
    nodes = [job.nodes[source] for source in sorted(set(sources)) if source in job.nodes]
    return [f"{each.name}.{tracked.partition('(')[0]}" for each in nodes for tracked in each.tracked]


def is_of_files(job: Job, stream: str) -> bool:
    name, _, param = stream.partition(".")
    node = job.nodes[name]
    return param in node.tracked and param not in node.followed


def kept_days(log: DeliveryLog, writer: Writer) -> Days:
    dated = [name for name in tables_above(log.job, writer.node) if log.kept[name].loads_by_date]
    foreign = [] if writer.sources else foreign_days(log, writer.node)
    return union(foreign, *(log.facts.days_of(name) for name in dated))


def skipped_days(log: DeliveryLog, table: Writer, today: date) -> Days:
    """Returns the days since a kept table's last that its readers have had, in a history that is lost."""
    # A reader of the whole table asks by itself, which is early enough unless the days must come in order.
    readers = [
        each
        for each in log.writers
        if log.destination(each).expected_days and (each.sources or table.replaces == "rows")
    ]
    expected = [
        log.destination(each).expected_days for each in readers if table.node in tables_above(log.job, each.node)
    ]
    own = log.destination(table).calendar.days
    others = [(today, date.max), *([(date.min, own[-1][1])] if own else [])]
    return without_days(union(*expected), sorted(others)) if expected else []


def on_its_way(log: DeliveryLog, writer: Writer) -> list[Batch]:
    """Returns the batches that are pending for the destination, and then those for the kept tables above it."""
    return [batch for each in _with_the_tables_above(log, writer) for batch in log.pending(each)]


def _with_the_tables_above(log: DeliveryLog, writer: Writer) -> list[Writer]:
    return [writer, *(log.kept[name] for name in tables_above(log.job, writer.node))]


def reach_of(log: DeliveryLog, stream: str) -> Reach | None:
    """Returns how far a watermark has come, with what this run has read."""
    node, _, param = stream.partition(".")
    mark = log.watermarks.get(node, {}).get(param)
    return log.source(node).reaches.get(param) or (Reach(mark) if mark else None)


def reach_before(log: DeliveryLog, stream: str, lacking: Sequence[Batch]) -> Reach | None:
    """Returns how far a destination has come that has had all of a stream but these batches."""
    reach = reach_of(log, stream)
    # A batch of late rows alone starts where it ends, so of two equal reaches the earlier batch's counts.
    for batch in reversed(lacking):
        if stream in batch.start and not is_beyond(batch.start[stream], reach):
            reach = batch.start[stream]
    return reach


def only_stream_of(log: DeliveryLog, export: str) -> str | None:
    """Returns the stream whose one value or list of files can say what an export has had. A table speaks for itself."""
    writers = log.writers_of(export)
    if any(writer.is_a_table for writer in writers):
        return None
    sources = {source for writer in writers for source in writer.sources}
    node = log.job.nodes.get(sources.pop()) if len(sources) == 1 else None
    if node is None or len(node.tracked) != 1 or node.followed or log.job.sources_of(node.name):
        return None
    return f"{node.name}.{node.tracked[0].partition('(')[0]}"


def is_beyond(one: Reach | None, other: Reach | None) -> bool:
    if one is None or other is None:
        return one is not None
    if one.watermark.kind == A_VERSION:
        return int(one.watermark.text) > int(other.watermark.text)
    ours, theirs = (value_of(each.greatest or each.watermark) for each in (one, other))
    return is_after(ours, theirs) or (not is_after(theirs, ours) and set(one.future) > set(other.future))


def is_after(one: Any, other: Any) -> bool:
    """Compares two watermark values. A watermark's start is often text, while its later values are dates or times."""
    if isinstance(one, str) and isinstance(other, str):
        return one > other
    if isinstance(one, int | Decimal):
        return bool(one > Decimal(other))
    return _moment(one) > _moment(other)


def _moment(value: Any) -> datetime:
    """Parses a time. One without a zone is on this machine's clock."""
    try:
        moment = datetime.fromisoformat(str(value))
        if moment.tzinfo:
            return moment.astimezone().replace(tzinfo=None)
        return moment
    except (ValueError, OverflowError):
        return datetime.min


def ledger_entries(log: DeliveryLog, writer: Writer, begun: Begun, own: LedgerEntry | None) -> list[LedgerEntry]:
    """Returns the ledger's rows that change with this write. `own` is the destination's row so far."""
    destination = log.destination(writer)
    earlier = position_in(own) if own and destination.recorded_through >= 0 else None
    through = destination.recorded_through if earlier else -1
    lacking = [batch for batch in on_its_way(log, writer) if batch.id not in begun.batches]
    lacking_files = {file.form for batch in lacking for file in batch.files}
    written = {file.form for id in begun.batches if id in log.facts.batches for file in log.facts.batches[id].files}
    files = dict(earlier.files) if earlier else {}
    reaches = {}
    for stream in streams_of(log.job, writer.node):
        if is_of_files(log.job, stream):
            loaded = _files_since(log, stream, through, begun.batches)
            had = [file for file in loaded if file.form in written or file.form not in lacking_files]
            files[stream] = list(dict.fromkeys([*files.get(stream, ()), *had]))
        elif reach := reach_before(log, stream, lacking):
            reaches[stream] = reach
    if writer.removes_rows and not writer.sources:
        for stream, loaded in foreign_files(log, writer.node, through).items():
            files[stream] = list(dict.fromkeys([*files.get(stream, ()), *loaded]))
    entry = LedgerEntry(
        account=destination.account,
        project=log.environment.project.name,
        environment=log.environment.name,
        job=log.job.name,
        export=writer.node,
        target=writer.table,
        token=begun.token,
        writes=destination.writes + 1,
        reached="",
    )
    *full, last = _in_pages(files)
    first = earlier.pages if earlier else 0
    pages = [
        entry._replace(
            account=f"{entry.account}:{number}", token=entry.account, writes=PAGE, reached=_text(Position(each))
        )
        for number, each in enumerate(full, first)
    ]
    waiting = count_quarantined(log, writer, begun.quarantined)
    calendar = begun.calendar
    # The columns of a very wide table are remembered only in the history.
    if len(msgspec.json.encode((calendar.columns, calendar.untyped, calendar.readings))) > _PAGE_BYTES // 2:
        calendar = replace(calendar, columns=[], untyped=[], readings={})
    position = Position(
        last,
        reaches,
        calendar,
        kept_days(log, writer),
        waiting,
        first + len(pages),
        _given_up(log, writer),
        destination.branch,
        count_replaced(log, writer),
    )
    return [*pages, entry._replace(reached=_text(position))]


def count_quarantined(log: DeliveryLog, writer: Writer, also: Iterable[Quarantined] = ()) -> int:
    """Counts the rows that wait for a destination, or for the kept tables above it."""
    on_the_way = {log.destination(each).id for each in _with_the_tables_above(log, writer)}
    waiting = [each for each in log.facts.quarantined.values() if on_the_way.intersection(each.destinations)]
    return sum({each.id: each.rows for each in (*waiting, *also)}.values())


def count_replaced(log: DeliveryLog, writer: Writer) -> int:
    return sum(log.destination(log.kept[name]).replaced_rows for name in tables_above(log.job, writer.node))


def _given_up(log: DeliveryLog, writer: Writer) -> dict[str, list[str]]:
    given_up: dict[str, list[str]] = {}
    room = _PAGE_BYTES // 2
    for table in tables_above(log.job, writer.node):
        for name in reversed(log.destination(log.kept[table]).skipped_files):
            room -= len(json.dumps(name))
            if room > 0:
                given_up[table] = [name, *given_up.get(table, ())]
    return given_up


def has_lost_a_file(log: DeliveryLog, writer: Writer) -> bool:
    """Whether a kept table above it goes without a file, or may have had an old form of one."""
    tables = tables_above(log.job, writer.node)
    if not tables:
        return False
    if any(log.destination(log.kept[name]).skipped_files for name in tables):
        return True
    streams = (stream for stream in streams_of(log.job, writer.node) if is_of_files(log.job, stream))
    return any(file.role == "correction" for stream in streams for file in _files_since(log, stream, -1, ()))


def _files_since(log: DeliveryLog, stream: str, run: int, batches: Sequence[str]) -> list[FileId]:
    node, _, param = stream.partition(".")
    files = log.progress.files(node, param, after_run=run)
    read = log.tentative_read(node)
    if read:
        files += (each.file for each in read.files.get(param, ()) if each.file.batch)
    # A batch that was pending has files of a run that the ledger has gone past.
    known = {file.form for file in files}
    for batch in (log.facts.batches[id] for id in batches if id in log.facts.batches):
        if node_of(batch.source) == node or "." in batch.source:
            files += (file for file in batch.files if file.form not in known)
    return files


def _in_pages(files: dict[str, list[FileId]]) -> Iterator[dict[str, list[FileId]]]:
    page: dict[str, list[FileId]] = {}
    size = 0
    for stream, each in files.items():
        for file in each:
            if size > _PAGE_BYTES:
                yield page
                page, size = {}, 0
            page.setdefault(stream, []).append(file)
            size += len(json.dumps(file))
    yield page


def _text(position: Position) -> str:
    """Returns JSON in ASCII, which a column of any character set holds."""
    return json.dumps(msgspec.to_builtins(position), separators=(",", ":"))


def position_in(entry: LedgerEntry) -> Position | None:
    """Returns None for a row that an earlier release wrote, which has only words. Raises NodeError."""
    if not (entry.reached or "").startswith("{"):
        return None
    try:
        position = msgspec.json.decode(entry.reached, type=Position)
        for reach in position.reaches.values():
            is_beyond(reach, reach)
    except (msgspec.DecodeError, ValueError, KeyError, ArithmeticError) as error:
        raise _damaged(entry, str(error)) from error
    return position


def whole_position(entry: LedgerEntry, pages: Sequence[LedgerEntry]) -> Position | None:
    """Returns a row's position with the files of its pages. Raises NodeError."""
    position = position_in(entry)
    if position is None:
        return None
    by_account = {page.account: page for page in pages}
    files: dict[str, list[FileId]] = {}
    for number in range(position.pages):
        page = by_account.get(f"{entry.account}:{number}")
        part = page and position_in(page)
        if not part:
            raise _damaged(entry, f"the row {entry.account}:{number} is missing")
        for stream, each in part.files.items():
            files.setdefault(stream, []).extend(each)
    for stream, each in position.files.items():
        files.setdefault(stream, []).extend(each)
    return replace(position, files=files)


def _damaged(entry: LedgerEntry, why: str) -> NodeError:
    return NodeError(
        f"The ledger's row {entry.account} can't be read: {why}. Put it back from a backup, or delete it."
        " The run then compares the rows with the table."
    )
