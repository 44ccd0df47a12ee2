"""What the runner, the gates and the app ask of an engine."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.journal import Journal
from querylane_tui.core.connectors.resources import Resource
from querylane_tui.core.engines.arrangement import Arrangement
from querylane_tui.core.engines.rows import Evidence, Rows
from querylane_tui.core.problems import NodeError, Problem
from querylane_tui.core.python.call import Call
from querylane_tui.core.sql.compiler import Query, Step
from querylane_tui.core.sql.macros import Macro
from querylane_tui.core.sql.paths import ValuePath
from querylane_tui.core.sql.patterns import Pattern
from querylane_tui.core.sql.quoting import Scalar
from querylane_tui.store.records import Column, Execution, Output, Provenance, Readings, Segment, Version

if TYPE_CHECKING:
    from querylane_tui.core.connectors.delivery import Delivery
    from querylane_tui.core.local.cursor import Cursor

Cells = tuple[str | None, ...]
LONGEST_CELL = 120
SMALL_BELOW_ROWS = 100_000
"""DuckDB scans fewer rows than this on one thread in any case."""
IN_MEMORY = ":memory:"
"""The name of a result that ends with its session."""


class StoredTable(NamedTuple):
    """One table of a stored result."""

    result: str
    name: str
    version: Version | None = None
    """What the table is made of, if it is spread over several results."""

    @classmethod
    def of(cls, execution: Execution, name: str) -> "StoredTable":
        version = execution.basis.version
        if version and version.output != name:
            version = None
        return cls(execution.result or "", name, version)

    @property
    def results(self) -> set[str]:
        if self.version:
            return self.version.results(self.result)
        return {self.result}

    def without_rows(self) -> "StoredTable":
        """Returns a table that has the same columns, and no rows."""
        shape = Segment(self.result.rpartition("/")[2], self.name, 0)
        if self.version:
            shape = Segment(self.version.segments[-1].file, self.version.segments[-1].table, 0)
        return self._replace(version=Version(self.name, (shape,)))


class Numbered(NamedTuple):
    """A stored table with one more column, which tells its rows apart."""

    source: str
    """What follows FROM, without an alias."""
    columns: list[str]
    rows: int


@dataclass
class Operator:
    """One step of a query's plan, as it ran."""

    depth: int
    name: str
    detail: str
    rows: int
    seconds: float

    @property
    def counted_rows(self) -> int | None:
        """DuckDB counts no rows for operators that only hand them on."""
        return None if self.name in ("store", "union", "cte", "statistics") else self.rows


@dataclass(frozen=True)
class SessionScope:
    """All that one node execution may touch."""

    inputs: Mapping[str, StoredTable]
    result: str | None = None
    resources: Mapping[str, Resource] = field(default_factory=dict)
    columns: dict[str, list[Column]] = field(default_factory=dict)
    """The columns of each thing that the node reads outside, as they were last time.

    They serve for a batch that doesn't show its columns. The session updates them.
    """
    provenance: dict[str, Provenance] = field(default_factory=dict)
    """What is known about the columns of each file and request. The session adds each as it reads it."""
    macros: Sequence[Macro] = ()
    readings: dict[str, Readings] = field(default_factory=dict)
    """How earlier deliveries of each file and request were read. The session adds what it finds."""
    call: Call | None = None
    """For a Python node, its function and the values for it."""
    on_message: Callable[[str, str, int], None] = lambda level, text, line: None
    """Takes each message of a Python node."""
    given: Mapping[str, str] = field(default_factory=dict)
    """A query of DuckDB's for each input or resource whose rows are made up, as in an example."""
    is_small: bool = False
    """Whether its queries are expected to have too few rows to gain from more threads."""
    operators: dict[str, list[Operator]] | None = None
    """If it is given, an engine that can profile a query adds those of each output."""


class Binder(Protocol):
    """Tries one node's queries on empty tables, without running them. Methods raise NodeError."""

    def declare(self, name: str, columns: Sequence[Column]) -> None: ...
    def columns_of(self, query: Query) -> list[Column]: ...
    def rows(self, name: str) -> Rows: ...


NewBinder = Callable[[Sequence[Macro]], AbstractContextManager[Binder]]


class Staging(NamedTuple):
    """Room on this machine for files that a node fetches before its session begins."""

    new_folder: Callable[[], Path]
    check_cancelled: Callable[[], None]


class Inspector(Protocol):
    """Judges a job without running it or reaching anything. Methods raise NodeError for what is refused."""

    def inspect_step(self, step: Step, resources: Mapping[str, Resource]) -> None: ...
    def inspect_macro(self, macro: Macro) -> None:
        """Queries may call a macro once it has come through. An error's line is in the macro's file."""

    def inspect_expression(self, expression: str) -> None: ...
    def inspect_pattern(self, pattern: Pattern) -> None: ...
    def inspect_resource(self, resource: Resource) -> None: ...
    def inspect_engine(self, connection: Connection) -> None: ...
    def bind(
        self, steps: Sequence[Step], inputs: Mapping[str, list[Column]], macros: Sequence[Macro]
    ) -> Iterator[tuple[Step, list[Column] | NodeError]]:
        """Yields the columns of each step that can be worked out from the inputs' columns, or why the step doesn't fit
        them.
        """

    def syntax_tree(self, sql: str) -> object | None:
        """Returns a value that is equal for two queries that differ only in layout, or None if it doesn't parse."""

    def vocabulary(self) -> tuple[list[str], list[str]]:
        """Returns the engine's functions, the shortest first, and its reserved words."""

    def close(self) -> None: ...


def macro_problems(macros: Iterable[Macro], inspector: Inspector) -> list[Problem]:
    """Inspects macros in the order of `Macros.behind`, leaving out those that call a broken one."""
    problems = []
    broken: set[str] = set()
    for macro in macros:
        found = list(macro.problems)
        is_on_sound_ground = broken.isdisjoint(macro.calls)
        try:
            if is_on_sound_ground and not found:
                inspector.inspect_macro(macro)
        except NodeError as error:
            found.append(Problem(macro.place.file, error.line or macro.place.line, str(error)))
        if found or not is_on_sound_ground:
            broken.add(macro.name)
        problems += found
    return problems


class Session(Protocol):
    """One node's use of the engine. Methods raise NodeError or Cancelled."""

    notes: list[str]

    def columns(self, table: str) -> list[str]: ...
    def compute(self, step: Step) -> Output:
        """Runs an output's query, and stores its rows in the node's result."""

    def stage_rows(self, name: str, step: Step) -> int:
        """Runs an output's query, and holds its rows as `stage` does."""

    def columns_of(self, query: Query) -> list[str]: ...
    def stream(self, query: Query, positions: Sequence[int]) -> Iterator[list[tuple[Any, ...]]]:
        """Yields batches of the columns at these positions.

        A value is text, None, or a list that holds the name of its type.
        """

    def greatest(self, output: str, column: str, above: Scalar, among: str) -> tuple[str, str] | None:
        """Returns the kind and text of the column's greatest value among the rows that meet `among`, if it is above
        `above`.
        """

    def store(self, name: str, select: str) -> Output:
        """Stores the rows of a query in the engine's own SQL, in their order, replacing any table of that name."""

    def stage(self, name: str, select: str) -> int:
        """Holds a query's rows under a name until the session ends, without storing them. Returns their number."""

    def bind(self, name: str, table: StoredTable) -> None:
        """Makes a name stand for a table from now on, in the node's SQL and for its checks."""

    def source(self, table: str) -> str:
        """Returns what follows FROM in the engine's own SQL, without an alias. It may have hidden columns."""

    def numbered(self, table: StoredTable) -> Numbered:
        """Opens a table that is in one result, which may be the session's own."""

    def keep(self, name: str, query: Query) -> Evidence:
        """Stores a test's failing rows in the node's result."""

    def rows(self, table: str, path: ValuePath | None) -> Rows: ...
    def split(self, output: str, rejected: str, rows: Rows, is_rejected: str | None, reasons: str) -> dict[str, Output]:
        """Stores the output's `rows` anew as two outputs, and returns those that changed.

        `is_rejected` is None if no row is. `reasons` is the select-list item that the rejected rows gain.
        """

    def write(self, step: Step, delivery: "Delivery", journal: Journal) -> None: ...


class Engine(Protocol):
    """Runs the nodes of one run."""

    nodes_at_once: int
    """How many nodes the engine's memory allows to run side by side."""

    def divide_memory(self, shares: int) -> None:
        """Splits the memory into shares: one for each node with resources, and one for all others together.

        Only ever lower the number.
        """

    def session(self, work: SessionScope) -> AbstractContextManager[Session]:
        """Opens a node's session.

        When the block ends without an error, the result is complete, on disk, and never changes again.
        """

    def discard(self, result: str) -> None:
        """Deletes an unpublished result now, to free space for the history write."""

    def staging(self) -> AbstractContextManager[Staging]:
        """Its folders are deleted when the block ends."""

    def delivery(self) -> "Delivery": ...

    def zone_and_calendar(self) -> tuple[str, str]:
        """Returns those of its local SQL, which are the machine's unless the job names a zone."""

    def local_cursor(self) -> AbstractContextManager["Cursor"]:
        """Opens a cursor on this machine, for a connector that works outside any node and must still be cancellable."""

    def progress(self) -> dict[int, float]:
        """Returns how far each thread's query has come, from 0 to 1, where that is known. It is safe from any thread."""

    def interrupt(self) -> None:
        """Makes every session, running or not yet open, raise Cancelled. It is safe from any thread."""

    def close(self) -> None: ...


class Browser(Protocol):
    """A stored table, sorted, filtered and read in pieces. It stays readable while it is open. Methods raise NodeError."""

    layout: list[Column]
    numeric: list[bool]
    total: int
    rows: int
    """The number of rows that the arrangement leaves."""

    def arrange(self, arrangement: Arrangement) -> None: ...
    def page(self, rows: range, columns: range, longest: int | None = LONGEST_CELL) -> list[Cells]: ...
    def find(self, text: str, after: int) -> tuple[int, int] | None:
        """Returns the row and column of the next match, wrapping round to the top."""

    def condition_for(self, row: int) -> str:
        """Returns the condition, for a trace, that only this row and its copies meet, in any time zone."""

    def texts(self, limit: int | None = None) -> Iterator[list[Cells]]: ...
    def json_rows(self, limit: int | None = None) -> Iterator[list[str]]: ...
    def shown(self) -> Rows: ...
    def statistics(self) -> list[Cells]:
        """Returns each column's nulls, distinct values (estimated in a large result), least, greatest and mean."""

    def export(
        self, target: Path, format: str | None = None, limit: int | None = None, formulas: str | None = None
    ) -> int:
        """Saves the rows, by default in the format of the target's suffix. Returns their number."""

    def interrupt(self) -> None:
        """Stops the running query. It is safe from any thread."""

    def close(self) -> None: ...
