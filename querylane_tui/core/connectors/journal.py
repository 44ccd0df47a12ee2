"""What a connector asks of the delivery log, and tells it, around one write."""

from collections.abc import Callable, Sequence
from datetime import date, datetime
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from querylane_tui.store.records import TableChange

Action = Literal["write", "write_missing", "skip"]
"""`write_missing` leaves out the rows that the destination has."""

LostPartitions = Literal["remove", "ask", "leave"]
LAST_ROWS = "#last-rows"
SOURCE_KEYS = "#source-keys"


class LedgerEntry(NamedTuple):
    """A row of a ledger: what one export has written to its table."""

    account: str
    project: str
    environment: str
    job: str
    export: str
    target: str
    """The table's name, which is the same on every date."""
    token: str
    writes: int
    """It is PAGE for a row that only holds older files of another row."""
    reached: str


PAGE = -1


class Difference(NamedTuple):
    """How some rows differ from those that a destination has had."""

    missing: int
    """The rows that it lacks."""
    others: int
    """Its rows that aren't among them."""
    unfilled: int = 0
    """The rows that it has, but with nulls in its last columns, which may have been added since."""


class TableFacts(Struct, frozen=True, kw_only=True):
    """What a table can say before it is written. Each function asks the database, and is called only if needed."""

    name: str
    exists: bool
    entries: Sequence[LedgerEntry] | None = None
    """The ledger's rows, or None where there can be no ledger."""
    is_empty: Callable[[], bool]
    count: Callable[[], int]
    has_some_of_the_rows: Callable[[], bool] = lambda: True
    difference: Callable[[], Difference | None] = lambda: None
    """Compares every row, unless the table can't be read."""
    count_overwritten: Callable[[], int] = lambda: 0
    """Returns how many of its rows an upsert would change."""
    count_absent: Callable[[], tuple[int, int] | None] = lambda: None
    """Returns how many of its rows `deletes` would remove or close, and how many it has."""


class Offer(Struct, frozen=True):
    """The rows of one write."""

    rows: int
    digest: Callable[[], str]
    """Returns text that is equal for the same rows in any order."""
    table: TableFacts | None = None
    keys: int | None = None
    """For a batch with `deletes`, how many keys its source has."""
    columns: Sequence[str] = ()
    """For a table, the names of those that the rows have."""
    untyped: Sequence[str] = ()
    """What `Journal.untyped` is after this write."""


class Journal(Protocol):
    """Records one write in the delivery log."""

    token: str
    takes_batches: bool
    is_trial: bool
    """Whether a sync is only to find its difference."""
    is_fresh: bool
    """Whether a sync is to trust no record of what it has written."""
    has_keys: bool
    """Whether the session has the input SOURCE_KEYS."""
    copied_input: str
    """For a sync that writes an input just as it is, the name of that input."""
    owner: str
    """Names the export, the same on every machine."""
    on_lost_partitions: LostPartitions
    untyped: Sequence[str]
    """The columns that the export has made as text only because they had no value, and that have had none since."""
    last_columns: Sequence[str]
    """Those that the export last wrote to its table."""

    def vouches_for_the_last_rows(self, entries: Sequence[LedgerEntry]) -> bool:
        """Whether the session has the input LAST_ROWS, and this ledger says that they were the table's last write."""

    def synced(self, change: TableChange) -> None:
        """Notes the difference of a sync, for the report."""

    def loaded_files(self) -> list[str]:
        """Returns the names of the files that the rows are made from, for a destination that has no ledger."""

    def confirm_losses(
        self, count_removed: Callable[[], int], earlier_files: Sequence[str] = (), *, changed: int = 0
    ) -> None:
        """Raises NodeError if the rows' sources have started from nothing, and may lack what the destination has.

        `count_removed` counts the rows that a sync would take out, and `earlier_files` are those of its last write.
        `changed` rows are lost too, if their values are made from rows that may be missing.
        """

    def may_remove(self, partitions: Sequence[str], *, are_its_own: bool) -> bool:
        """Returns the user's word on partitions that have no rows now. Raises NodeError while there is none."""

    def admit(self, offer: Offer) -> Action:
        """Says what to do with the rows. Raises NodeError for a write that must not be made."""

    def ledger_entries(self, entries: Sequence[LedgerEntry]) -> list[LedgerEntry]:
        """Returns the rows to put into a ledger that has these, in the write's own transaction."""

    def valid_from(self) -> datetime:
        """Returns the time from which the changes of a write in the mode `history` hold."""

    def day_to_empty(self, column: str, days: Sequence[date] | None) -> date | None:
        """Notes the days of a `replace` with `by`, and returns the day that a write without rows stands for, if any.

        `days` has up to two of the rows' values, or is None if the replace isn't by one column of dates.
        """

    def freeze(self) -> Path:
        """Returns the file in which to save the requests. Call it before `begin`."""

    def begin(self, *, in_ledger: bool = False, draft: str = "") -> None:
        """Records the intent to write, just before the step that can't be undone. `draft` is a file's fingerprint."""

    def accepted(self, requests: int) -> None:
        """Records how many requests the server has accepted."""

    def landed(self) -> None:
        """Records that the write has taken effect."""

    def look_at(self, fingerprint: str) -> None:
        """Ends a file's write. It has taken effect if the destination now has the draft's fingerprint."""

    def refused(self) -> None:
        """Records, after `begin`, that nothing arrived."""
