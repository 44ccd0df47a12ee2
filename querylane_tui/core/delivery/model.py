"""What a run delivers with: its writers, their writes, and what the user has said. `store/deliveries.py` has the records."""

from datetime import date
from typing import Literal, NamedTuple

from msgspec import Struct

from querylane_tui.core.connectors.journal import LostPartitions
from querylane_tui.store.deliveries import Batch, WriteKind


class _Capabilities(NamedTuple):
    can_be_repeated: bool
    """Whether making a write twice leaves the same as making it once."""
    replaces: Literal["nothing", "rows", "groups", "all"]


_CAPABILITIES: dict[WriteKind, _Capabilities] = {
    "append": _Capabilities(can_be_repeated=False, replaces="nothing"),
    "request": _Capabilities(can_be_repeated=False, replaces="nothing"),
    "upsert": _Capabilities(can_be_repeated=True, replaces="rows"),
    "groups": _Capabilities(can_be_repeated=True, replaces="groups"),
    "whole": _Capabilities(can_be_repeated=True, replaces="all"),
}


class Writer(Struct, frozen=True, kw_only=True):
    """One write statement of an export, or a kept table. The rules ask what it can do, and not what it is."""

    name: str
    """`node:parameter`"""
    node: str
    number: int = 0
    """The write's position among its export's writes."""
    kind: WriteKind
    address: str = ""
    """A digest of where it writes, which is the same on every date."""
    code: str = ""
    table: str = ""
    """The name of its table in a database, the same on every date."""
    sources: tuple[str, ...] = ()
    """The sources whose batches it takes: incremental nodes, and kept tables' new rows."""
    has_a_ledger: bool = False
    """Whether the destination can confirm what it has had."""
    is_kept_table: bool = False
    is_dated: bool = False
    """Whether it writes to another place on each run date."""
    loads_by_date: bool = False
    """Whether the run date chooses its rows."""
    is_shared: bool = False
    has_history: bool = False
    closes_keys: bool = False
    """Whether it removes or closes the rows that its input lacks, without replacing them all."""
    newest: str = ""
    """The column that says which of a key's rows wins, if the order of the batches doesn't."""
    lacks_a_mode: bool = False
    """Whether it appends only because that is the default."""
    syncs_a_table: bool = False
    copied_input: str = ""
    """The input that a sync writes just as it is, so that the last one says what the table has."""
    on_lost_partitions: LostPartitions = "leave"
    key: tuple[str, ...] = ()

    @property
    def can_be_repeated(self) -> bool:
        return _CAPABILITIES[self.kind].can_be_repeated

    @property
    def replaces(self) -> str:
        return _CAPABILITIES[self.kind].replaces

    @property
    def is_a_table(self) -> bool:
        return bool(self.table) or self.is_kept_table

    @property
    def keeps_earlier_rows(self) -> bool:
        return self.is_a_table and self.replaces != "all"

    @property
    def removes_rows(self) -> bool:
        """Whether a table or a folder of partitions loses the rows that its input lacks."""
        return self.closes_keys or self.on_lost_partitions == "ask" or (self.is_a_table and self.replaces == "all")

    @property
    def gathers_a_day(self) -> bool:
        """Whether it makes a file of all the batches of each run date."""
        return self.replaces == "all" and self.is_dated

    @property
    def would_double_rows(self) -> bool:
        """Whether rows that it gets a second time are there twice."""
        return not self.can_be_repeated or self.gathers_a_day

    @property
    def needs_every_batch(self) -> bool:
        """Whether it is wrong without the earlier batches. A request or a file can start on any day."""
        return self.is_a_table and self.replaces != "all" and bool(self.sources)

    @property
    def minds_the_order(self) -> bool:
        """Whether an earlier day would put its values over a later one's."""
        leaves_out_earlier_days = self.has_history and not self.sources
        return self.replaces == "rows" and not (leaves_out_earlier_days or self.newest)


class Write(Struct, frozen=True, kw_only=True):
    """The batches of one write."""

    batches: tuple[Batch, ...]
    """Those whose rows it has. A dated file's begin with the ones that it holds already."""
    settles: tuple[Batch, ...]
    """The pending batches that it settles, with those that it makes needless."""
    without: tuple[tuple[str, Batch], ...] = ()
    """The ids of some of them, each with the old form of a corrected file, whose rows are to be taken out."""
    corrected: tuple[str, ...] = ()
    """The files of which the destination has had another form."""
    had: tuple[Batch, ...] | None = None
    """The rows that it has had in their place, if those are known."""
    file: str = ""
    """A digest of the file or table that the write replaces."""
    filed: tuple[Batch, ...] = ()
    """All that the file is then made from, also what corrections take the place of."""

    @property
    def latest(self) -> Batch:
        """The batch whose date and variables the write is made with."""
        return self.batches[-1]

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(batch.id for batch in self.batches)

    @property
    def content(self) -> tuple[object, ...]:
        """Is equal for two writes that are made from the same rows."""
        return self.ids, *((id, rows.id) for id, rows in self.without)

    @property
    def dates(self) -> tuple[date, date] | None:
        dated = [batch.dates for batch in self.batches if batch.dates]
        if not dated:
            return None
        return min(first for first, _ in dated), max(last for _, last in dated)


class Withdrawn(NamedTuple):
    """The keys that only the old form of a corrected file has."""

    rows: int
    first_keys: tuple[str, ...]


class RunFlags(Struct, frozen=True, kw_only=True):
    """How a run was started."""

    again: frozenset[str] = frozenset()
    """The nodes that are to write their rows once more."""
    reset: frozenset[str] = frozenset()
    """The nodes that start anew."""
    accept: bool = False
    is_debug: bool = False
    is_fresh: bool = False
    is_partial: bool = False
    is_scheduled: bool = False
    is_a_retry: bool = False
    names_its_date: bool = False
    backfill_until: date | None = None
    variables: dict[str, str] = {}
    """Those that were given for this run alone."""
