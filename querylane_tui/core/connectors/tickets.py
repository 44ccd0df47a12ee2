"""What a writer asks of the books, and tells them, around one write."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol


class Entry(NamedTuple):
    """A row of a database's ledger: the last append of one export."""

    account: str
    project: str
    environment: str
    job: str
    export: str
    target: str
    """The table's name, the same on every date."""
    token: str
    writes: int
    reached: str


@dataclass(frozen=True)
class TableFacts:
    """What a table can say before rows are appended to it."""

    name: str
    entries: Sequence[Entry] | None
    """None where there can be no ledger."""
    is_empty: Callable[[], bool]
    has_some_of_the_rows: Callable[[], bool]


class Ticket(Protocol):
    """Methods raise NodeError for a write that must not be made."""

    token: str
    needs_a_ledger: bool

    @property
    def entry(self) -> Entry:
        """What the ledger is to say once the rows are in."""

    def admit(self, rows: int, digest: Callable[[], str]) -> bool:
        """False if these rows are there already. `digest` doesn't depend on their order."""

    def review(self, table: TableFacts) -> None: ...

    def freeze(self) -> Path:
        """Where to put the requests, before `begin`."""

    def begin(self, *, in_ledger: bool = False, draft: Path | None = None) -> None:
        """Just before the step that can't be taken back."""

    def accepted(self, requests: int) -> None: ...

    def landed(self) -> None: ...

    def look_at(self, file: Path) -> None:
        """The write has landed if this file is its draft, and else hasn't."""

    def refused(self) -> None:
        """After `begin`, when it is certain that nothing arrived."""
