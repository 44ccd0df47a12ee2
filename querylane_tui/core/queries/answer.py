"""The rows that a query outside any run has given."""

from collections.abc import Sequence
from dataclasses import dataclass

from querylane_tui.core.engines.base import StoredTable
from querylane_tui.store.records import Execution

NO_RUN = -1
"""What an answer has in the place of a run's number."""


@dataclass(frozen=True)
class Answer:
    execution: Execution
    table: str
    title: str
    """What part of the SQL was run. It is empty for a whole query or a whole output."""
    cautions: Sequence[str] = ()
    """What the reader must know to trust the rows, such as that a result which was read is stale."""
    is_partial: bool = False
    """Whether these are only the first rows."""
    has_gates_to_try: bool = False
    """Whether asking for all the rows would also tell what messages, tests and checks say."""
    query: str = ""
    """For an answer of the console, its query."""

    @property
    def stored(self) -> StoredTable:
        return StoredTable.of(self.execution, self.table)
