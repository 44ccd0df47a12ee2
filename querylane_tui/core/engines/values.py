"""A value inside a row, as the SQL that an engine writes for it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import date
from decimal import MAX_PREC, ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import ClassVar, NamedTuple, Self

from querylane_tui.core.sql.dialect import Dialect
from querylane_tui.core.sql.paths import ValuePath
from querylane_tui.core.sql.patterns import WHITE_SPACE

Bound = int | Decimal | date | str

BLANKS = "[" + "".join(rf"\x{{{low:X}}}-\x{{{high:X}}}" for low, high in WHITE_SPACE) + "]*"
LAST_DIGITS = {"DOUBLE": 1e-12, "FLOAT": 1e-6}
"""The share by which two sums may differ, only for the order in which their terms were added."""


class Cast(NamedTuple):
    """A value in another type."""

    sql: str
    is_exact: str
    """The condition that the value, if it isn't null, is unchanged."""


class JointType(NamedTuple):
    """A type that a kept column and its new values might both take."""

    name: str
    kept: Cast | None
    """The cast of the column, or None if it has this type already."""
    new: Cast


class Value(ABC):
    """A column, or a field inside one. Its `is_…()` and `has_…()` methods return SQL conditions."""

    dialect: ClassVar[Dialect]
    sql: str
    exists: str | None
    """The condition under which a row has the value, if its type doesn't promise that: in JSON, a map or a list."""

    @property
    @abstractmethod
    def family(self) -> str:
        """`number`, `moment`, `varchar` or another word of the engine's. Values of one family compare as they are."""

    @property
    @abstractmethod
    def type_name(self) -> str:
        """The type by DuckDB's name for it, where DuckDB has the type."""

    @property
    @abstractmethod
    def decimal_size(self) -> tuple[int, int] | None:
        """The digits and decimal places of a DECIMAL."""

    @property
    @abstractmethod
    def is_whole(self) -> bool:
        """Whether the value is an integer, or a date without a time."""

    @property
    @abstractmethod
    def is_float(self) -> bool:
        """Whether the value is a floating-point number."""

    @property
    @abstractmethod
    def text(self) -> str:
        """The SQL of the value as `show` prints it."""

    @property
    @abstractmethod
    def comparable_text(self) -> str:
        """The SQL of that text without the zeros that end a number's fraction, so that `1.0` is `1`."""

    @property
    @abstractmethod
    def key(self) -> str:
        """The SQL of something that is equal for values which count as the same. Raises CheckMismatch."""

    @property
    @abstractmethod
    def seconds(self) -> str:
        """The SQL of a moment's seconds since 1970."""

    @property
    @abstractmethod
    def null(self) -> str:
        """The SQL of a null of the value's type."""

    @abstractmethod
    def member(self, step: str | int) -> Self | None:
        """Returns the value at one key or list position, or None if the type has no such place. Raises CheckMismatch."""

    @abstractmethod
    def is_blank(self) -> str:
        """Matches `text` against BLANKS. The condition is null for a null."""

    @abstractmethod
    def moment_keys(self, other: "Value") -> tuple[str, str]:
        """Returns the SQL of two moments in one type. A time without a zone is on this machine's clock."""

    def follow(self, path: ValuePath) -> Self | None:
        value = self
        for step in path:
            inner = value.member(step)
            if inner is None:
                return None
            value = inner
        return value

    def compare(self, operator: str, bound: Bound) -> str:
        """Returns the comparison of the value with a number or a time."""
        return f"{self.sql} {operator} {self.dialect.literal(bound)}"

    def is_null(self) -> str:
        return f"({self.sql} IS NULL)"

    def is_nothing(self) -> str:
        """As `is_null`, but an engine that has JSON counts JSON's own null too."""
        return self.is_null()

    def is_empty(self) -> str:
        if self.family not in ("varchar", "enum", "json"):
            return self.is_null()
        # Most text starts with a visible ASCII character, which spares it the regular expression.
        return f"(CASE WHEN {self.text} BETWEEN '!' AND '~' THEN false ELSE coalesce({self.is_blank()}, true) END)"

    def is_nan(self) -> str:
        if self.is_float:
            return f"coalesce(isnan({self.sql}), false)"
        return "false"

    def has_text_among(self, texts: Sequence[str]) -> str:
        listed = ", ".join(map(self.dialect.literal, texts))
        forms = dict.fromkeys([self.text, self.comparable_text])
        return "(" + " OR ".join(f"{form} IN ({listed})" for form in forms) + ")"


def beyond_decimal(value: str, digits: int, places: int, operator: str, bound: int | Decimal) -> str:
    """Returns the condition that a decimal is below (`<`) or above (`>`) a bound.

    The bound is given the column's own type, since engines drop digits, or fail, when they compare two wide decimals.
    """
    rounding = ROUND_CEILING if operator == "<" else ROUND_FLOOR
    nearest = Decimal(bound).quantize(Decimal(1).scaleb(-places), rounding, Context(prec=MAX_PREC))
    if nearest.copy_abs() < 10 ** (digits - places):
        return f"{value} {operator} CAST('{nearest:f}' AS DECIMAL({digits}, {places}))"
    # The type can't hold the bound, so every value is on the same side of it.
    if (nearest > 0) == (operator == "<"):
        return "true"
    return "false"
