"""What the runner, the gates and the app ask of an engine. Conditions are SQL that only their own engine reads."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path as FilePath
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.resources import Resource
from querylane_tui.core.connectors.tickets import Ticket
from querylane_tui.core.engines.arrangement import Arrangement
from querylane_tui.core.gates.paths import Path
from querylane_tui.core.gates.patterns import Pattern
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.compiler import Query, Step
from querylane_tui.store.records import Column, Output, Provenance, Row

if TYPE_CHECKING:
    from querylane_tui.core.connectors.delivery import Delivery
    from querylane_tui.core.engines.duck.cursor import Cursor

SAMPLE_ROWS = 5
Bound = int | Decimal | date | str
Allowed = str | bool | int | Decimal
Cells = tuple[str | None, ...]
LONGEST_CELL = 120


class Table(NamedTuple):
    """One table of a stored result."""

    result: str
    name: str


class Evidence(NamedTuple):
    """Failing rows, kept whole in a table of the node's result."""

    table: str
    rows: int
    samples: list[Row]


@dataclass(frozen=True)
class Work:
    """All that one node execution may touch."""

    inputs: Mapping[str, Table]
    result: str | None = None
    resources: Mapping[str, Resource] = field(default_factory=dict)
    columns: dict[str, list[Column]] = field(default_factory=dict)
    """Of what it reads outside: as they were last time, for a batch that doesn't show them. The session updates it."""
    provenance: dict[str, Provenance] = field(default_factory=dict)
    """Of its files and requests. The session adds each as it reads it."""


class Newest(NamedTuple):
    """A field's latest date or time, up to a horizon."""

    text: str | None
    age: float
    """In seconds."""
    beyond_horizon: int
    """How many values were left out."""


class PathLeadsNowhere(Exception):
    """`rows_from` found nothing in some row."""


class NotEvaluated(Exception):
    """A check could not be judged. The text says why."""


class Misfit(NotEvaluated):
    """A check's settings don't fit the data, which fails the node whatever its `on_fail`."""


class Inspector(Protocol):
    """Judges a job without running it or reaching anything. Methods raise NodeError for what is refused."""

    def inspect_step(self, step: Step, resources: Mapping[str, Resource]) -> None: ...
    def inspect_expression(self, expression: str) -> None: ...
    def inspect_pattern(self, pattern: Pattern) -> None: ...
    def inspect_resource(self, resource: Resource) -> None: ...
    def inspect_engine(self, connection: Connection) -> None: ...
    def bind(
        self, steps: Sequence[Step], inputs: Mapping[str, list[Column]]
    ) -> Iterator[tuple[Step, list[Column] | NodeError]]:
        """The columns of each step that it can tell from those of the inputs, or why the step doesn't fit them."""

    def vocabulary(self) -> tuple[list[str], list[str]]:
        """Functions, the shortest first, and reserved words."""

    def close(self) -> None: ...


class Value(Protocol):
    """A column, as SQL. `family` is number, moment, varchar or another word of the engine's."""

    @property
    def sql(self) -> str: ...
    @property
    def family(self) -> str: ...
    @property
    def is_whole(self) -> bool:
        """Whether it is an integer, or a date without a time."""

    @property
    def text(self) -> str:
        """As `show` prints it."""

    @property
    def comparable_text(self) -> str:
        """A number without the zeros that end its fraction, so that `1.0` is `1`."""

    @property
    def seconds(self) -> str:
        """Of a moment, since 1970."""

    def is_empty(self) -> str: ...
    def is_nan(self) -> str: ...


class Field(Protocol):
    def is_empty(self) -> str: ...
    def is_null(self) -> str: ...
    def is_nan(self) -> str: ...
    def is_one_of(self, values: Sequence[Allowed]) -> str: ...
    def matches(self, pattern: Pattern) -> str: ...
    def is_outside(self, low: Bound | None, high: Bound | None) -> str: ...
    def newest(self, horizon: datetime) -> Newest: ...


class Rows(Protocol):
    """The rows that a node's checks judge, or that the app sums up in SQL that every engine reads."""

    @property
    def source(self) -> str:
        """What follows FROM."""

    @property
    def order(self) -> str:
        """The ORDER BY that gives them as they were stored, if it takes one."""

    @property
    def position(self) -> str:
        """For a select list that reads only `source`: a number that grows with their stored order."""

    def values(self) -> Mapping[str, Value]: ...
    def first(self, count: int) -> str:
        """As `source`, for only so many of them."""

    def every(self, stride: int) -> str:
        """As `source`, for one row in so many."""

    def ask(self, select: str) -> list[tuple[Any, ...]]: ...
    def stage(self, select: str) -> str:
        """A name for the query's rows."""

    def field(self, name: str) -> Field | None:
        """None if the field is in no row."""

    def is_optional(self, name: str) -> bool:
        """Whether the field is at a place that its type doesn't promise: a JSON or map key, or a list position."""

    def field_names(self) -> list[str]: ...

    def layout(self) -> list[Column]: ...

    def condition(self, expression: str) -> str:
        """The user's own, which has been inspected. Raises Misfit."""

    def lacks(self, own: Sequence[Any], fields: Sequence[Any]) -> str:
        """True for a row, of another table, whose `fields` no row here has as its `own`."""

    def marked(self, conditions: Sequence[str]) -> tuple["Rows", dict[str, str]]:
        """The same rows with each condition evaluated once, and what stands for it there."""

    def shares(self, fields: Sequence[Any], among: str) -> str:
        """True for a row whose combination of `fields` another row `among` these has too."""

    def count(self, conditions: Sequence[str]) -> list[int]:
        """How many rows meet each condition, in one scan."""

    def keep(self, name: str, condition: str) -> Evidence: ...


class Session(Protocol):
    """One node's time with the engine. Methods raise NodeError or Cancelled."""

    notes: list[str]

    def columns(self, table: str) -> list[str]: ...
    def compute(self, step: Step) -> Output: ...
    def finds_rows(self, step: Step) -> bool:
        """Whether the query has any. They aren't kept."""

    def columns_of(self, query: Query) -> list[str]: ...
    def stream(self, query: Query, positions: Sequence[int]) -> Iterator[list[tuple[Any, ...]]]:
        """Batches of the columns at these positions. A value is text, None, or else a list of its type's name."""

    def greatest(self, output: str, column: str, above: Any, among: str) -> tuple[str, str] | None:
        """The kind and text of the column's greatest value among some rows, if it is above this one."""

    def store(self, name: str, select: str) -> Output:
        """Keeps the rows of a query in the engine's own SQL, in their order, in place of any of that name."""

    def keep(self, name: str, query: Query) -> Evidence: ...
    def rows(self, table: str, path: Path | None) -> Rows: ...
    def split(self, output: str, rejected: str, rows: Any, reasons: Sequence[tuple[str, str]]) -> dict[str, Output]:
        """Stores the output's `rows` anew as two outputs. A row that meets a reason's condition is rejected."""

    def write(self, step: Step, delivery: "Delivery", ticket: Ticket) -> None: ...


class Engine(Protocol):
    """Lives for one run."""

    suffix: str
    """Of its files in the results folder."""
    nodes_at_once: int
    """As many as its memory allows."""

    def divide_memory(self, shares: int) -> None:
        """Each node with resources takes a share, and all others one together. Only ever lower the number."""

    def session(self, work: Work) -> AbstractContextManager[Session]:
        """When the block ends without an error, the result is complete, on disk, and never changes again."""

    def discard(self, result: str) -> None:
        """At once, since it may be what filled the disk that history needs."""

    def delivery(self) -> "Delivery": ...

    def local_cursor(self) -> AbstractContextManager["Cursor"]:
        """On this machine, for a connector that works outside any node and must still be cancellable."""

    def interrupt(self) -> None:
        """Makes every session, running or not yet open, raise Cancelled. Safe from any thread."""

    def close(self) -> None: ...


class Browser(Protocol):
    """A stored table, sorted, filtered and read in pieces. It stays readable while it is open. Methods raise NodeError."""

    layout: list[Column]
    numeric: list[bool]
    total: int
    rows: int
    """As arranged."""

    def arrange(self, arrangement: Arrangement) -> None: ...
    def page(self, rows: range, columns: range, longest: int | None = LONGEST_CELL) -> list[Cells]: ...
    def find(self, text: str, after: int) -> tuple[int, int] | None:
        """The row and column of the next match, going round to the top."""

    def texts(self, limit: int | None = None) -> Iterator[list[Cells]]: ...
    def json_rows(self, limit: int | None = None) -> Iterator[list[str]]: ...
    def shown(self) -> Rows: ...
    def statistics(self) -> list[Cells]:
        """For each column: nulls, distinct values (estimated in a large result), least, greatest and mean."""

    def export(self, target: FilePath) -> int: ...
    def interrupt(self) -> None:
        """Safe from any thread."""

    def close(self) -> None: ...
