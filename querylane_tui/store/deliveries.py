"""The delivery log of one job in one environment: what was read, and what each destination has had of it.

Only facts are stored. What is pending is a query. Each record is a JSON document, so a field is never renamed.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date, datetime, timedelta
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from querylane_tui.store.records import Readings, Version

WriteKind = Literal["append", "upsert", "request", "whole", "groups"]
"""How a write treats rows.

`whole` is a file or a `replace`, where each write takes the place of the last. `groups` is a `replace` with `by`.
`history` counts as an upsert, since it too goes by a key and can be repeated.
"""
BatchKind = Literal["reread", "requeued", "edited", "copy", "read"]
"""A batch has rows that were loaded before and read again, quarantined, edited, delivered a second time, or new."""
EmptiedDay = tuple[str, date]
"""A column, and one of its days."""
Stretch = tuple[date, date]
"""A first and a last day."""
Days = list[Stretch]
"""Stretches in order."""

OUTBOX_SUFFIX = ".outbox"
LOADED_SUFFIX = ".loaded"
"""Ends the name of a loaded file's copy, which is kept to compare a correction with."""
LEDGER_SUFFIX = ".ledger"
"""Ends the name of a file that describes a kept table."""
QUARANTINE_MARK = ".quarantined"
UPGRADED = "upgraded"
"""Stands for the batch or the attempt of what an earlier release has recorded."""
"""Is in the name of a result that holds only quarantined rows."""
A_VERSION = "version"
"""The kind of a watermark on another job's kept table. Its column is `job/node`, and its text the version's run."""
REQUEUED = "requeued-"
"""Begins the id of a batch of requeued rows, whose rest is the id of those rows."""
ANY_ROWS = "any"
"""The digest of a write that the user has settled, whatever rows the job gives now."""
NO_ROWS = "none"
UNKNOWN_ROWS = "unknown"
LOST_RUN = -1
"""Stands for a run of a history that is lost."""


class Watermark(Struct, frozen=True):
    column: str
    kind: str
    """number, date, moment, text or A_VERSION"""
    text: str


class Reach(Struct, frozen=True, omit_defaults=True):
    """The rows that a watermark has loaded, as far as their values tell."""

    watermark: Watermark
    """Every row up to this value."""
    future: tuple[str, ...] = ()
    """The rows with these values too, as short digests. A watermark never passes the present."""
    greatest: Watermark | None = None
    """Where those are too many to list, as for a clock in another zone, every row up to this value."""
    recent_since: Watermark | None = None
    recent: str = ""
    """A digest of the keys of the rows after `recent_since`. It shows whether any have turned up there since."""
    recent_rows: int = 0
    """The number of those keys."""
    result: str = ""
    """For a version of a kept table, the name of its file. Unlike a run's id, that is never used twice."""
    rows: int = 0
    """The number of rows that have passed so far. It shows whether a second read finds them all."""


class Window(Struct, frozen=True):
    """The stretch behind a watermark that the next run reads again."""

    column: str
    since: Watermark | None
    """The value that the query is given. None means the parameter's own start."""
    seen: str | None = None
    """The result that has the fingerprints of the rows loaded from that stretch."""
    identity: list[str] = []
    """The columns by which those fingerprints tell one row from another."""
    watched: str | None = None
    """The result that has the keys of the rows loaded from the longer stretch, which is watched for late rows."""
    watched_since: Watermark | None = None
    """Where that stretch begins. None means the parameter's own start."""
    nulls: str | None = None
    """The result that has the rows without a value."""
    keys: str | None = None
    """The result that has all the keys which the source had, for a destination with `deletes`."""
    is_from_a_ledger: bool = False
    """Whether only the source's `Reach` says which rows of the stretch were loaded."""


class FileId(NamedTuple):
    """One form of a loaded file."""

    name: str
    digest: str
    batch: str = ""
    """The batch that first loaded it."""
    day: str = ""
    """That batch's run date."""
    role: Literal["new", "copy", "correction"] = "new"

    @property
    def form(self) -> tuple[str, str]:
        return self.name, self.digest


class LoadedFile(Struct, frozen=True):
    file: FileId
    stamp: str
    """The file's size, times and inode. While these stay the same, the file needn't be read again for its digest."""


class Source(Struct, frozen=True, kw_only=True):
    """An incremental node that has progress."""

    params: list[str] = []
    """The watermarks and file parameters that the progress is of."""
    windows: dict[str, Window] = {}
    reaches: dict[str, Reach] = {}
    last: str | None = None
    """The id of the node's latest batch."""
    result: str | None = None
    """The name of its latest result file that has no rows which are still to be loaded."""
    overrides: dict[str, str] = {}
    """The `--var` values that chose that batch's rows."""
    copies: dict[str, int] = {}
    """The size of each loaded file of which a copy is kept, by digest, the oldest first."""
    members: list[str] = []
    """The digests of the files in its latest zips, the oldest first."""


class Read(Struct, frozen=True, kw_only=True):
    """What one execution of an incremental node has read, and the progress that it has once a write takes that."""

    node: str
    run: int
    batches: tuple[str, ...] = ()
    source: Source | None = None
    """It is None for rows that were read again, which move nothing."""
    watermarks: dict[str, Watermark] = {}
    files: dict[str, list[LoadedFile]] = {}
    resets: bool = False


class Batch(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Rows of one source, which each of some destinations is to get once."""

    id: str
    source: str
    """An incremental node, or a kept table's new rows as `node.output`."""
    kind: BatchKind
    run: int
    turn: int
    """Orders the batches. It is the run that first loaded the rows."""
    date: date
    variables: dict[str, Any]
    result: str
    outputs: list[str]
    """The node's outputs in that result."""
    tables: dict[str, str]
    """For each output that has rows in the batch, the table of that result which holds them."""
    rows: int
    """The number of rows in all its tables."""
    rejected: int = 0
    """The number of those rows that were quarantined."""
    destinations: tuple[str, ...] = ()
    read_at: datetime | None = None
    """When the rows were read, unless they were read for another day."""

    # The batch's position. A kept table's new rows have that of the batches which they were made from.
    files: tuple[FileId, ...] = ()
    start: dict[str, Reach | None] = {}
    """How far each watermark was before it, by `node.parameter`."""
    end: dict[str, Reach] = {}
    dates: Stretch | None = None
    """The first and the last day that the rows are about, going by their files' names or by the run date."""

    origins: tuple[str, ...] = ()
    """What requeued rows and a kept table's new rows were made from: the ids of batches, or else a run date."""
    requeued: str = ""
    """The id of the batch of requeued rows that it is, or that it has all of."""
    loaded_in: tuple[str, ...] = ()
    """For requeued rows, the batches in which their files were loaded."""
    first_turn: int = 0
    """For requeued rows, the turn of the batch that they were first quarantined from."""
    from_start: bool = False
    """Whether it was read without earlier progress, and so may repeat what a destination has."""
    has_everything: bool = False
    """Whether it holds all that the source had to read, and so replaces the source's earlier batches."""
    had_by: tuple[str, ...] = ()
    """The destinations that have had these rows: those below a kept table, and any that lost their quarantined ones.

    For a correction, it is those that still have the rows which have come back.
    """
    doubted_by: tuple[str, ...] = ()
    """The destinations that may have had its rows, or an earlier form of them, in writes that aren't recorded."""
    is_known: bool = False
    """Whether it holds rows that an earlier batch has had too."""
    corrects: tuple[FileId, ...] = ()
    """The earlier forms of its files."""
    old_form: "Batch | None" = None
    """The rows of those earlier forms, if they are still known. A kept table's are those that a correction took out."""
    every_form: "Batch | None" = None
    """`old_form` with the rows that have come back from forms before it, if any have. Both are in one result."""
    withdraws: bool = False
    """Whether a key that only `old_form` has is meant to be gone. Under a path's one fixed name, it may be left out."""
    waiting_rows: "Batch | None" = None
    """The rows of those forms that were in quarantine, which `old_form` lacks. The batch takes their place."""
    lost_rows: int = 0
    """For a kept table's new rows, how many rows that its readers have had they take the place of."""
    opens_its_day: bool = False
    """Whether a kept table made it from a run date that it hadn't had."""
    emptied: EmptiedDay | None = None
    """The column and the day of rows that a kept table has lost, with none in their place."""
    rollback: Literal["", "undone", "redone"] = ""
    """Whether a rollback has taken it back, and whether the table has since made those rows anew."""

    @property
    def size(self) -> int:
        """The number of rows, as a user would count them."""
        return self.rows - self.rejected or self.rows


class Quarantined(Struct, frozen=True, kw_only=True):
    """Rows that were quarantined from a batch, and wait for the user to requeue or forget them."""

    id: str
    node: str
    output: str
    """The output that the rows were taken out of."""
    result: str
    table: str
    outputs: list[str]
    rows: int
    run: int
    execution: str
    """The name under which that run shows the rows."""
    destinations: tuple[str, ...] = ()
    """Those that were written without these rows."""
    origins: tuple[str, ...] = ()
    """The batches that the rows came from."""
    loaded_in: tuple[str, ...] = ()
    """The batches in which their files were loaded, however often the rows have been requeued or read since."""
    doubted_by: tuple[str, ...] = ()
    """The destinations below a kept table that may have had the rows, in a history that is lost."""
    first_turn: int = 0
    """The turn of the batch that they were first quarantined from, however often they have been requeued since."""
    is_outside_the_batch: bool = False
    """Whether the rows were taken out as the batch was read, and so don't come through again with it."""


class Written(NamedTuple):
    """The last write for one run date that had no batch."""

    attempt: str
    """Names the runs that tried it. It is empty where the date alone identifies the write."""
    digest: str


class Calendar(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a destination has had, apart from batches. Its ledger holds the same."""

    days: Days = []
    """The run dates that it has had."""
    written: dict[date, Written] = {}
    """The writes of the latest of those days, the oldest first."""
    latest: date | None = None
    """The last day that any of its rows were about."""
    continued_at: datetime | None = None
    """When the last run began that added a batch to a day which it had had, unless a new day has followed."""
    valid_from: datetime | None = None
    """The time of the last change in the mode `history`."""
    day_offsets: list[int] = []
    """Days between the `by` column and the run date. One value means that the column follows the run date."""
    requeued: list[str] = []
    """The latest batches of requeued rows. A restored backup would offer those rows a second time."""
    columns: list[str] = []
    """Those that a table which keeps its earlier rows was last given."""
    untyped: list[str] = []
    """The columns that it has made as text only because they had no value, and that have had none since."""
    readings: dict[str, dict[str, Readings]] = {}
    """How the sources above a table have read their columns, by node and parameter."""

    def day_of_rows(self, run_date: date) -> date | None:
        """Returns the day that the `by` column has for a run date, if it follows that."""
        return run_date + timedelta(days=self.day_offsets[0]) if len(self.day_offsets) == 1 else None


class Input(NamedTuple):
    result: str
    table: str
    version: Version | None = None


class Begun(Struct, frozen=True, kw_only=True):
    """A write that is recorded before it begins, so that the next run knows to ask how it ended."""

    token: str
    date: date
    variables: dict[str, Any]
    address: str
    rows: int = 0
    batches: tuple[str, ...] = ()
    """The pending batches that it settles."""
    calendar: Calendar = Calendar()
    """The destination's calendar once the write has landed."""
    file: tuple[str, tuple[str, ...]] | None = None
    """For a write that replaces a file or a table, a digest of its address and the batches that it then holds."""
    quarantined: tuple[Quarantined, ...] = ()
    input: Input | None = None
    """The rows that it writes, if the next write is to be compared with them."""
    recorded_through: int | None = None
    """Is set if the destination's ledger records the write. See `Destination`."""
    draft: str = ""
    """The fingerprint of a draft file that is about to replace the destination."""
    outbox: str | None = None
    """The file of frozen requests, in the results folder."""
    accepted: int = 0
    """The number of those requests that the server has accepted."""


class Gap(Struct, frozen=True, kw_only=True):
    """Rows that a node has loaded, which a destination lacks and no pending batch holds."""

    files: tuple[FileId, ...] | None = None
    """The files that it lacks, as corrections where it has had another form. None means all."""
    since: Reach | None = None
    """How far it has come, if it has had any of a watermark's rows."""
    is_wanted: bool = False
    """Whether it is known that the destination is to get them."""


class Losses(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a destination may lack since state was lost. It is settled before its next write."""

    quarantined: int = 0
    """The number of quarantined rows that waited for it then."""
    file: str = ""
    """The path of a dated file that is missing, or older than the last rows which the ledgers had on its day."""
    replaced_rows: int = 0
    """The number of rows that the kept tables above have replaced since its ledger's last write."""
    keys: bool = False
    """Whether it is to get all of a restored kept table, once that has caught up."""


class Destination(Struct, frozen=True, kw_only=True):
    """One write statement of an export, or a kept table."""

    id: str
    name: str
    """`node:parameter`"""
    node: str
    kind: WriteKind
    address: str
    """A digest of where it is, which is the same on every date."""
    code: str = ""
    """A digest of a Python export's code. Nothing else says where its rows go."""
    is_kept_table: bool = False
    sources: tuple[str, ...] = ()
    has_rows: bool = False
    calendar: Calendar = Calendar()
    begun: Begun | None = None
    gaps: dict[str, Gap] = {}
    """By node."""
    files: dict[str, tuple[str, ...]] = {}
    """The batches in each of the latest files that it has written, by a digest of the file's address."""
    skipped_files: dict[str, bool] = {}
    """The files that it was spared, and whether it has an earlier form of each."""
    input: Input | None = None
    """See `Begun`."""
    replaced_rows: int = 0
    """For a kept table, the number of rows that it has ever changed or removed."""

    account: str = ""
    """What its ledger calls it."""
    token: str = ""
    """The token of the last write that its ledger has."""
    writes: int = 0
    """The number of writes that its ledger has counted."""
    branch: str = ""
    """Names its writes since it last went on from its ledger. After a restore, two branches use the same numbers."""
    earlier_branches: dict[str, int] = {}
    """For each branch that led to this one, the number of its last write that did."""
    forgotten_write: int = 0
    """The last of those writes whose rows are no longer kept."""
    recorded_through: int = -1
    """Its ledger has all the files that this run and earlier ones loaded."""
    doubted_since: int | None = None
    """The run that found state to be lost, until it is settled what the destination has had."""
    doubted_days: Days = []
    """The run dates that other destinations' ledgers had then, and that it may so have had too."""
    expected_days: Days = []
    """The days that the kept tables above it had before state was lost."""
    expected_files: tuple[FileId, ...] = ()
    """The files that other jobs' kept tables above it had then, and that they lacked afterwards."""
    losses: Losses = Losses()
    unrecorded_run: int | None = None
    """A run that may have written rows which will be read again. It is 0 if history lacks that run."""


class Delivery(Struct, frozen=True):
    """That a batch is no longer pending for a destination."""

    has_landed: bool
    """Whether it was written, and not skipped."""
    write: int = 0
    """The number of that write in the destination's ledger."""


class KeptVersion(Struct, frozen=True, kw_only=True):
    """A run that changed a kept table. The run's execution has the segments."""

    run: int
    parent: int
    """The run of the version that it was built on, 0 if there was no table yet, or LOST_RUN."""
    date: date
    mode: str
    taken: tuple[str, ...] = ()
    """The batches that went into it."""
    passed_on: tuple[str, ...] = ()
    """The batches of its new rows."""
    calendar: Calendar = Calendar()


class KeptTable(Struct, frozen=True, kw_only=True):
    current: int = 0
    """The run of the version in force, or 0 after a rollback to before the first."""
    versions: tuple[KeptVersion, ...] = ()
    """The versions that can be read and returned to, in order of run. Those that a rollback undid are among them."""
    undone_run: int = 0
    """The version that its readers had reached, from a rollback until the table has gone forward again."""

    def version(self, run: int) -> KeptVersion | None:
        return next((version for version in self.versions if version.run == run), None)

    def line_to(self, run: int) -> list[KeptVersion]:
        """Returns this version and the kept ones that it was built on, the oldest first."""
        line = []
        version = self.version(run)
        while version:
            line.append(version)
            version = self.version(version.parent)
        return line[::-1]


class Asked(Struct, frozen=True, kw_only=True):
    """A question that a node has stopped for."""

    node: str
    run: int
    answers: list[str]
    """Those that it takes."""
    rows: int = 0
    batches: tuple[str, ...] = ()
    """The batches that it is about."""
    answer: str = ""


class JobDays(Struct, frozen=True, kw_only=True):
    """What concerns the job as a whole."""

    days: Days = []
    """The run dates for which every node has succeeded."""
    given_up: Days = []
    unfinished: dict[date, str] = {}
    """For each date whose work has begun and not ended, the name of that attempt."""
    is_upgraded: bool = False
    """Whether the job has runs from before there was a delivery log, and none since."""
    is_restored: bool = False
    """Whether it comes from a backup, and no run has read the ledgers since."""


class Deliveries(Struct):
    """The records, by kind and key. A record never changes, so a copy of these tables is a snapshot."""

    sources: dict[str, Source] = {}
    reads: dict[str, Read] = {}
    """The reads that a write has begun with."""
    batches: dict[str, Batch] = {}
    destinations: dict[str, Destination] = {}
    deliveries: dict[str, Delivery] = {}
    """By `delivery_key`."""
    quarantined: dict[str, Quarantined] = {}
    tables: dict[str, KeptTable] = {}
    questions: dict[str, Asked] = {}
    job: dict[str, JobDays] = {}
    """At most one, under an empty key."""

    def copy(self) -> "Deliveries":
        return Deliveries(*(dict(getattr(self, kind)) for kind in self.__struct_fields__))

    @property
    def whole_job(self) -> JobDays:
        return self.job.get("", JobDays())

    @property
    def has_days(self) -> bool:
        return bool(self.whole_job.days) or any(each.calendar.days for each in self.destinations.values())

    def of_node(self, node: str) -> list[Destination]:
        return [each for each in self.destinations.values() if each.node == node]

    def delivery(self, destination: str, batch: str) -> Delivery | None:
        return self.deliveries.get(delivery_key(destination, batch))

    def has_landed(self, destination: str, batch: str) -> bool:
        delivery = self.delivery(destination, batch)
        return delivery is not None and delivery.has_landed

    def is_pending(self, destination: str, batch: Batch) -> bool:
        return destination in batch.destinations and not batch.rollback and not self.delivery(destination, batch.id)

    def pending(self, destination: str) -> list[Batch]:
        """Returns the batches that the destination has yet to get, the oldest first."""
        return sorted((batch for batch in self.batches.values() if self.is_pending(destination, batch)), key=turn_of)

    def pending_at(self, node: str) -> list[Batch]:
        found = {batch.id: batch for each in self.of_node(node) for batch in self.pending(each.id)}
        return sorted(found.values(), key=turn_of)

    def quarantined_at(self, node: str | None = None) -> int:
        """Counts the waiting rows of one node, or of all. Those that wait for several destinations apart count once."""
        counts: dict[str, Counter[str]] = {}
        for each in (each for each in self.quarantined.values() if node in (None, each.node)):
            counts.setdefault(each.node, Counter()).update(dict.fromkeys(each.destinations or ("",), each.rows))
        return sum(max(by_destination.values()) for by_destination in counts.values())

    def days_of(self, node: str) -> Days:
        """Returns the run dates that an export or a kept table has had. Of several writes, the last one counts."""
        destinations = self.of_node(node)
        return destinations[-1].calendar.days if destinations else []

    def results(self) -> set[str]:
        """Returns the result files that the log refers to, which retention must keep."""
        found: set[str | None] = {each.result for each in self.quarantined.values()}
        for batch in self.batches.values():
            found |= {batch.result, batch.old_form.result if batch.old_form else None}
        for source in self._every_source():
            for window in source.windows.values():
                found |= {window.seen, window.watched, window.nulls, window.keys}
        for destination in self.destinations.values():
            begun = destination.begun
            for input in (destination.input, begun and begun.input):
                if input:
                    found |= {input.result, *(input.version.results(input.result) if input.version else ())}
            if begun:
                found |= {begun.outbox, *(each.result for each in begun.quarantined)}
        return {result for result in found if result}

    def copies(self) -> set[str]:
        """Returns the names of the copies of loaded files, in the job's results folder."""
        return {digest + LOADED_SUFFIX for source in self._every_source() for digest in source.copies}

    def _every_source(self) -> Iterator[Source]:
        yield from self.sources.values()
        yield from (read.source for read in self.reads.values() if read.source)


_KINDS_IN_ORDER = ("reread", "requeued", "edited", "copy", "read")
LAST_KIND = len(_KINDS_IN_ORDER) - 1


def turn_of(batch: Batch) -> tuple[int, int]:
    """Returns a sort key that puts older batches first, and a run's new rows after its other ones."""
    return batch.turn, _KINDS_IN_ORDER.index(batch.kind)


def delivery_key(destination: str, batch: str) -> str:
    return f"{destination} {batch}"


def rows_in(batches: Iterable[Batch]) -> int:
    return sum(batch.size for batch in batches)


def age_of(rows: Quarantined) -> int:
    """Returns a sort key that puts the rows which were read earlier first. An earlier release stored only their run."""
    return rows.first_turn or rows.run
