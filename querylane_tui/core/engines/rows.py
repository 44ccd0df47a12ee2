"""The rows that checks judge, or that the app sums up. An engine supplies the SQL that differs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, ClassVar, NamedTuple

from querylane_tui.core.engines.values import JointType, Value
from querylane_tui.core.local.names import position_of
from querylane_tui.core.problems import EngineLost, NodeError
from querylane_tui.core.sql.dialect import Dialect
from querylane_tui.core.sql.paths import ValuePath, parse_path
from querylane_tui.core.sql.patterns import Pattern
from querylane_tui.store.records import Column, Row

SAMPLE_ROWS = 5


class Evidence(NamedTuple):
    """Failing rows, kept whole in a table of the node's result."""

    table: str
    rows: int
    samples: list[Row]


class Newest(NamedTuple):
    """A field's latest date or time, up to a horizon."""

    text: str | None
    age: float
    """Its age in seconds."""
    beyond_horizon: int
    """How many later values were left out."""


class PathLeadsNowhere(Exception):
    """`rows_from` found nothing in some row."""


class NotEvaluated(Exception):
    """A check could not be judged. The text says why."""


class CheckMismatch(NotEvaluated):
    """A check's settings don't fit the data, which fails the node whatever its `on_fail`."""


class Rows(ABC):
    """Conditions are SQL that only the engine which made them reads. Methods raise NodeError or Cancelled."""

    dialect: ClassVar[Dialect]
    order: str
    """The ORDER BY that gives the rows as they were stored, if the engine needs one."""
    position: str
    """The SQL of a number that grows with the stored order, for a select list that reads only `source`."""

    is_in_order = False
    """Whether every query gets the rows in one order, so that a POSITIONAL JOIN pairs them alike."""

    def __init__(self, source: str) -> None:
        self.source = source
        """What follows FROM in a query of the rows."""
        self._valid_conditions: set[str] = set()

    def field(self, name: str) -> Value | None:
        """Finds a field by its name or its path. Returns None if it is in no row."""
        for value in self._candidates(name):
            if value.exists is None or self.any(value.exists):
                return value
        return None

    def is_optional(self, name: str) -> bool:
        """Whether the field is at a place that its type doesn't promise: a JSON or map key, or a list position."""
        return any(value.exists for value in self._candidates(name))

    def locate(self, path: ValuePath) -> Value | None:
        """Follows a path. Its start may name a column with dots in it, and the longest such start wins."""
        columns = self.values()
        names = list(columns)
        for length in range(len(path), 0, -1):
            keys = [step for step in path[:length] if isinstance(step, str)]
            position = position_of(".".join(keys), names)
            if len(keys) < length or position is None:
                continue
            value = columns[names[position]].follow(path[length:])
            if value:
                return value
        return None

    def inside(self, path: ValuePath) -> "Rows":
        """Returns the rows that `rows_from` finds at this path. Raises PathLeadsNowhere."""
        rows = self
        if isinstance(path[0], int):
            rows = self.row_at(path[0])
            path = path[1:]
            if not rows.total():
                raise PathLeadsNowhere
            if not path:
                return rows
        try:
            value = rows.locate(path)
        except CheckMismatch as mismatch:
            raise NodeError(str(mismatch)) from None
        if value is None or value.family == "null":
            if rows.total():
                raise PathLeadsNowhere
            return rows
        if rows.any(value.is_nothing()):
            raise PathLeadsNowhere
        return rows.unnested(value)

    def condition(self, expression: str) -> str:
        """Returns the user's expression, which has been inspected, as a condition. Raises CheckMismatch."""
        sql = self.dialect.expression(expression)
        if sql in self._valid_conditions:
            return sql
        try:
            types = self.types_of(f"SELECT {sql} FROM {self.source} WHERE {sql} IS NULL")
        except EngineLost:
            raise
        except NodeError as error:
            raise CheckMismatch(" ".join(str(error).split())) from error
        if types != ["BOOLEAN"]:
            raise CheckMismatch(f"{expression} must be true or false, and is {', '.join(types)}")
        self._valid_conditions.add(sql)
        return sql

    def total(self) -> int:
        return self.count(["true"])[0]

    def any(self, condition: str) -> bool:
        return bool(self.ask(f"SELECT 1 FROM {self.source} WHERE {condition} LIMIT 1"))

    def fingerprint(self, first_rows: int | None = None) -> str:
        """Returns a digest of a stored table's types, values and order, or empty text if it can have none."""
        return ""

    def is_surely_a_key(self, value: Value) -> bool:
        """Whether a quick test shows that a column has no null and no repeated value."""
        return False

    def exact_text(self, field: Value) -> str:
        """Returns the SQL of the field's comparable text. Raises CheckMismatch if it might differ from what DuckDB gives."""
        return field.comparable_text

    def is_listed(self, field: Value, texts: Sequence[str]) -> str:
        """Returns the condition that the field's text is one of these. Raises CheckMismatch."""
        return field.has_text_among(texts)

    def _candidates(self, name: str) -> Iterator[Value]:
        """Yields what a field's name could mean: the column or key of that name, and then the path that it spells."""
        paths: list[ValuePath] = [(name,)]
        if not name.isidentifier():
            with suppress(ValueError):
                paths.append(parse_path(name))
        return filter(None, map(self.locate, paths))

    @abstractmethod
    def values(self) -> Mapping[str, Value]:
        """Returns the columns, by name."""

    @abstractmethod
    def layout(self) -> list[Column]: ...

    @abstractmethod
    def field_names(self) -> list[str]:
        """Returns the columns and the paths inside them, for a form to suggest."""

    @abstractmethod
    def first(self, count: int) -> str:
        """Returns a `source` of only the first rows."""

    @abstractmethod
    def every(self, stride: int) -> str:
        """Returns a `source` of one row in every `stride`."""

    @abstractmethod
    def row_at(self, position: int) -> "Rows": ...

    @abstractmethod
    def unnested(self, value: Value) -> "Rows":
        """Returns a row for each item of a list, or for the value itself. The keys of an object become columns."""

    @abstractmethod
    def ask(self, select: str) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def types_of(self, select: str) -> list[str]:
        """Returns the names of the types of a query's columns, without running it."""

    @abstractmethod
    def stage(self, select: str) -> str:
        """Returns a name by which later queries can read this query's rows."""

    @abstractmethod
    def count(self, conditions: Sequence[str]) -> list[int]:
        """Counts the rows that meet each condition, in one scan."""

    @abstractmethod
    def keep(self, name: str, condition: str) -> Evidence:
        """Stores the rows that meet the condition, in a table of the node's result."""

    @abstractmethod
    def marked(self, conditions: Sequence[str]) -> tuple["Rows", dict[str, str]]:
        """Evaluates each condition once. Returns the rows with the verdicts, and the column that holds each verdict."""

    @abstractmethod
    def lacks(self, keys: Sequence[str], other: "Rows", other_keys: Sequence[str], among: str) -> str:
        """Returns the condition that no row of `other` which meets `among` has this row's keys."""

    @abstractmethod
    def shares(self, fields: Sequence[Value], among: str) -> str:
        """Returns the condition that another row which meets `among` has the same combination of fields."""

    @abstractmethod
    def matches(self, field: Value, pattern: Pattern) -> str:
        """Returns the condition that the field's text matches the pattern. Raises NotEvaluated."""

    @abstractmethod
    def newest(self, field: Value, horizon: datetime) -> Newest:
        """Finds the latest value of a field of moments, leaving out those after the horizon."""

    @abstractmethod
    def joint_types(self, kept: Value, new: Value) -> Iterator[JointType]:
        """Yields the types to try for a kept column and its new values: its own, and then wider ones that aren't text."""

    @abstractmethod
    def digest(self) -> str:
        """Reads every value, and returns a digest that is the same for the same rows in any order."""
