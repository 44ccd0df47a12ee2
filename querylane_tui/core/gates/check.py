"""What every kind of check has, and what it is given to judge with."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime
from typing import Annotated, ClassVar, Literal

from msgspec import Struct, field
from pydantic import Field as Setting
from pydantic import field_validator

from querylane_tui.core.engines.rows import CheckMismatch, Rows
from querylane_tui.core.engines.values import Value
from querylane_tui.core.local.names import unique_names
from querylane_tui.core.quantities import Allowance, rows_allowed
from querylane_tui.core.settings import Name, Names, Settings
from querylane_tui.core.sql.patterns import Pattern
from querylane_tui.core.sql.scanner import scan
from querylane_tui.core.sql.volatility import is_volatile
from querylane_tui.store.history import PastReport
from querylane_tui.store.records import Output

FieldName = Annotated[Name, Setting(title="Field", description="A column, or a path such as address.city")]
FieldNames = Annotated[Names, Setting(title="Fields", description="Columns, or paths such as address.city")]
QUARANTINE_TOLERANCE = "50%"


class EarlierRows(Struct, frozen=True):
    """The table that quarantined rows are kept out of, as it was before them."""

    rows: Rows
    replaced_by: Sequence[str]
    """The columns by which a new row takes the place of earlier ones."""


class CheckContext(Struct, frozen=True):
    """What a check may know besides the rows that it judges."""

    referred: Callable[[str], Rows]
    """Returns the rows that a `to` names."""
    before: Output | None
    """The same rows as they were last published."""
    accept: bool
    """Whether the user has accepted today's changes as the new normal."""
    redact: Callable[[str], str]
    """The redaction that `before` went through on its way to history."""
    gaps: Mapping[str, str]
    """For each field that only some of a glob's files have, the files that lack it."""

    earlier: EarlierRows | None = None
    as_of: datetime | None = None
    """The start of the run date, if that day is past."""
    run_date: date = field(default_factory=date.today)
    past: Callable[[], Iterable[PastReport]] = tuple
    """Returns the node's earlier reports, the newest first."""

    def gaps_in(self, check: "Check") -> list[str]:
        """Returns a complaint for each field with a gap that the check uses."""
        return [f"Field {name} is not in {files}" for name, files in self.gaps.items() if check.mentions(name)]


class Check(Settings):
    """The settings of one check. A new kind extends TableCheck, RowCheck or OneFieldCheck."""

    label: ClassVar[str]
    """The kind's name, as people read it."""
    purpose: ClassVar[str]
    """The line that explains the kind in the app's form."""
    needs_its_fields: ClassVar[bool] = False
    """Whether a field that isn't there stops the job, whatever `on_fail` says."""

    kind: str
    on_fail: Literal["stop", "warn", "quarantine"] = "stop"
    output: Name | None = None
    hint: Annotated[Name | None, Setting(title="Hint", description="What to do about a failure")] = None

    @property
    def field_names(self) -> Sequence[str]:
        return ()

    @property
    def expressions(self) -> dict[str, str]:
        """The user's SQL in the check, by the name of its setting."""
        return {}

    @property
    def patterns(self) -> dict[str, Pattern]:
        return {}

    @property
    def subject(self) -> str:
        return ", ".join(self.field_names)

    @property
    def title(self) -> str:
        if self.subject:
            return f"{self.label} ({self.subject})"
        return self.label

    def mentions(self, column: str) -> bool:
        """Whether the check uses the column: as a field, as the start of one, or as a word of its SQL."""
        name = re.escape(column)
        if any(re.match(rf"(?i){name}($|[.\[])", field) for field in self.field_names):
            return True
        code = ""
        for expression in self.expressions.values():
            for token in scan(f"{expression}\n"):
                is_a_name = token.is_code and token.kind != "string"
                code += token.text.strip('"`') if is_a_name else " "
        return bool(re.search(rf"(?i)(?<![\w.]){name}(?!\w)", code))

    @property
    def can_stop(self) -> bool:
        """Whether the check could stop the job.

        Even one that only warns does, if its settings or its SQL don't fit the data.
        """
        return self.on_fail != "warn" or self.needs_its_fields or bool(self.expressions)


class TableCheck(Check):
    """A check of the result as a whole, which has no failing rows."""

    @field_validator("on_fail")
    @classmethod
    def _cannot_quarantine(cls, choice: str) -> str:
        if choice == "quarantine":
            raise ValueError(f"{cls.label} has no failing rows to quarantine.")
        return choice

    def judge(self, rows: Rows, total: int, context: CheckContext) -> tuple[bool, str]:
        """Returns whether the check passed, and what was found. Raises CheckMismatch."""
        raise NotImplementedError


class RowCheck(Check):
    """A check of each row. The row checks of a table share one scan."""

    skips_empty: ClassVar[bool] = True
    """Whether rows with an empty field are left unjudged."""
    complaint: ClassVar[str]
    """The words after the number of failing rows, as in `3 rows out of range`."""
    skip_reason: ClassVar[str] = "with an empty field"
    reads_only_its_row: ClassVar[bool] = False

    where: Annotated[Name | None, Setting(title="Only where", description="SQL, such as status = 'paid'")] = None
    tolerance: Annotated[Allowance | None, Setting(title="Tolerance", description="Rows that may fail: 10, or 2%")] = (
        None
    )

    @field_validator("tolerance")
    @classmethod
    def _is_at_most_all(cls, tolerance: int | str) -> int | str:
        if isinstance(tolerance, str) and rows_allowed(tolerance, 100) > 100:
            raise ValueError("A share of the rows is at most 100%.")
        return tolerance

    @property
    def expressions(self) -> dict[str, str]:
        if not self.where:
            return {}
        return {"where": self.where}

    @property
    def title(self) -> str:
        if self.where:
            return f"{super().title} where {' '.join(self.where.split())}"
        return super().title

    @property
    def allowance(self) -> int | str:
        if self.tolerance is None:
            if self.on_fail == "quarantine":
                return QUARANTINE_TOLERANCE
            return 0
        return self.tolerance

    @property
    def has_volatile_sql(self) -> bool:
        return any(map(is_volatile, self.expressions.values()))

    @property
    def judges_each_row_alone(self) -> bool:
        """Whether a row's verdict depends on nothing but that row, so that a kept table's old rows needn't be judged again."""
        return self.reads_only_its_row and not self.has_volatile_sql

    def skipped(self, rows: Rows, fields: Sequence[Value]) -> str | None:
        """Returns the condition for the rows that aren't judged, if there are such rows."""
        if not self.skips_empty:
            return None
        return " OR ".join(field.is_empty() for field in fields)

    def failing(self, rows: Rows, fields: Sequence[Value], judged: str, context: CheckContext) -> str:
        """Returns the SQL condition that a failing row meets.

        `judged` is the condition for the rows that count. For each of those the result must be true or false, since
        a null wouldn't be counted. Raises NotEvaluated.
        """
        raise NotImplementedError


class OneFieldCheck(RowCheck):
    field: FieldName

    @property
    def field_names(self) -> Sequence[str]:
        return [self.field]


def not_in_the_result(names: Sequence[str]) -> str:
    return "; ".join(f"Field {name} is not in the result" for name in names)


def required_field(rows: Rows, name: str, whose: str = "the result") -> Value:
    field = rows.field(name)
    if field is None:
        raise CheckMismatch(f"Field {name} is not in {whose}")
    return field


def referred_table(to: str) -> str:
    """Returns the name, among a node's inputs, of the rows that a check's `to` names."""
    return f"to:{to}"


def rejected_name(output: str) -> str:
    return f"{output}_rejected"


def reasons_column(columns: Iterable[str]) -> str:
    """Returns the name of the column that says why a row was quarantined."""
    return unique_names([*columns, "reasons"])[-1]
