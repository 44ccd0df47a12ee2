"""A job's books in one environment: the batches that it has read, and what each export has had of them."""

from datetime import date
from typing import Any, Literal

from msgspec import Struct

OutletKind = Literal["append", "upsert", "request", "whole"]
"""`whole` is a file or a `replace`, where each write takes the place of the last."""


FILES_NAMED = 100
A_FILE = "the file "
"""Before the name of its last file, in a batch's position."""


class Watermark(Struct, frozen=True):
    column: str
    kind: str
    """number, date, moment or text"""
    text: str


class Window(Struct, frozen=True):
    """The stretch behind a watermark that the next run reads again."""

    column: str
    since: Watermark | None
    """What the query is given. None is the parameter's own start."""
    seen: str | None = None
    """The result that has the fingerprints of the rows loaded from that stretch."""
    identity: list[str] = []
    """The columns by which those fingerprints tell one row from another."""


class LoadedFile(Struct, frozen=True):
    name: str
    digest: str
    stamp: str
    """Its size, times and inode. While they are the same, it needn't be read to know its digest."""
    is_sampled: bool = False
    """Whether its batch's sample has enough of its rows to recognise them by."""


class Sample(Struct, frozen=True):
    """Fingerprints of some of the rows that a batch's files had."""

    columns: tuple[str, ...]
    fingerprints: list[str]


class Advance(Struct):
    """How far one execution has read, by parameter."""

    watermarks: dict[str, Watermark] = {}
    windows: dict[str, Window] = {}
    files: dict[str, list[LoadedFile]] = {}
    samples: list[Sample] = []


class Batch(Struct, kw_only=True):
    """Rows of one node that each export below it is to get once."""

    id: str
    node: str
    kind: Literal["read", "edited", "requeued"]
    run: int
    date: date
    variables: dict[str, Any]
    result: str
    outputs: list[str]
    """The node's outputs in that result."""
    tables: dict[str, str]
    """For each output that the batch has rows of, their table in that result."""
    rows: int
    """In all its tables."""
    rejected: int = 0
    """Of those, the ones that were quarantined."""
    position: str = ""
    """Its watermarks or last file, in words."""
    from_start: bool = False
    """Whether it was read without earlier progress, and so may repeat what a destination has."""
    has_everything: bool = False
    """Whether it is all that the node had to read, and so takes the place of its earlier batches."""
    is_vouched_for: bool = False
    """Whether it starts where the user said that the destinations are."""
    start: str = ""
    """The watermarks that it starts from, in the words of `position`."""
    files: list[str] = []
    """The first FILES_NAMED of its files, by name."""
    corrected: list[str] = []
    """Its files that have the name of a loaded one, and may share rows with it."""
    origin: list[str] = []
    """For requeued rows, the batches that would bring them through again."""

    @property
    def size(self) -> int:
        """Its rows, as a user would count them."""
        return self.rows - self.rejected or self.rows


class Feed(Struct, kw_only=True):
    """An incremental node whose progress has been recorded."""

    params: list[str] = []
    """The watermarks and file parameters that the progress is of."""
    windows: dict[str, Window] = {}
    last: str | None = None
    """Its latest batch."""
    overrides: dict[str, str] = {}
    """The `--var` values that chose that batch's rows."""
    is_set_by_hand: bool = False


class Reading(Struct, kw_only=True):
    """What becomes a node's progress once its batch is taken."""

    advance: Advance
    feed: Feed
    run: int
    resets: bool = False


class Held(Struct, kw_only=True):
    """Rows that were taken out of a batch, and wait for the user."""

    node: str
    output: str
    """The one that they left."""
    result: str
    table: str
    outputs: list[str]
    rows: int
    run: int
    execution: str
    """The name under which that run has the result."""
    accounts: list[str] = []
    """The ids of those that went without them."""
    origin: list[str] = []
    """The batches that they came from."""
    is_outside_the_batch: bool = False
    """Whether they were taken out as it was read, and so don't come through again with it."""


class Attempt(Struct, kw_only=True):
    """A write that is recorded before it begins, so that the next run knows to ask how it ended."""

    token: str
    date: date
    variables: dict[str, Any]
    destination: str
    rows: int = 0
    batches: list[str] = []
    place: str = ""
    held: list[Held] = []
    digest: str = ""
    """Of the rows, where there are no batches to know them by."""
    in_ledger: bool = False
    draft: str = ""
    """The stamp of a file that is about to be renamed into place."""
    outbox: str | None = None
    """The frozen requests, in the results folder."""
    accepted: int = 0
    """How many of those the server has accepted."""


class Account(Struct, kw_only=True):
    """What one write of an export has delivered, and is owed."""

    id: str
    export: str
    kind: OutletKind
    destination: str
    """A digest that is the same on every date."""
    sources: list[str] = []
    owed: list[str] = []
    """Batches, the oldest first."""
    filed: dict[str, list[str]] = {}
    """For each of the latest files that it wrote, the batches in it."""
    attempt: Attempt | None = None
    has_delivered: bool = False
    token: str = ""
    """Of its last write that the ledger has."""
    writes: int = 0
    """How many of its writes the ledger has counted."""
    trusts_the_ledger: bool = False
    """Whether the user has settled a write by hand, so that the ledger may differ once."""
    lacks_earlier_rows: bool = False
    may_have_next_rows: int | None = None
    """A run from before the books were kept, which may have written rows that will be read again."""
    completed: dict[date, str] = {}
    """For each date whose run hasn't succeeded yet, the digest of the rows that were written."""
    succeeded: list[tuple[date, date]] = []
    """The first and last of each stretch of dates that it has appended in a successful run."""


class Books(Struct):
    feeds: dict[str, Feed] = {}
    batches: dict[str, Batch] = {}
    accounts: dict[str, Account] = {}
    """By `export:parameter`."""
    held: list[Held] = []
    readings: dict[str, Reading] = {}
    """Of the nodes whose batch a write has begun with."""
    is_upgraded: bool = False
    """Whether the job has runs from before the books were kept, and none since."""

    def owed_to(self, export: str) -> list[Batch]:
        ids = (id for account in self.accounts.values() if account.export == export for id in account.owed)
        return [self.batches[id] for id in dict.fromkeys(ids)]

    def held_at(self, node: str) -> int:
        return sum(held.rows for held in self.held if held.node == node)

    def tidy(self) -> None:
        """Drops the batches that nothing refers to."""
        needed = {feed.last for feed in self.feeds.values()}
        needed |= {reading.feed.last for reading in self.readings.values()}
        for account in self.accounts.values():
            needed.update(account.owed, *account.filed.values())
        self.batches = {id: batch for id, batch in self.batches.items() if id in needed}

    def results(self) -> set[str]:
        """The files that must stay."""
        found: set[str | None] = {batch.result for batch in self.batches.values()}
        found |= {held.result for held in self.held}
        for feed in (*self.feeds.values(), *(reading.feed for reading in self.readings.values())):
            found |= {window.seen for window in feed.windows.values()}
        for account in self.accounts.values():
            if account.attempt:
                found |= {account.attempt.outbox, *(held.result for held in account.attempt.held)}
        return {result for result in found if result}
