"""What every kind of check has, and what it is given to judge with."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import Field as Setting
from pydantic import field_validator

from querylane_tui.core.engines.base import Field, Misfit, Rows
from querylane_tui.core.gates.patterns import Pattern
from querylane_tui.core.quantities import Allowance, rows_allowed
from querylane_tui.core.settings import Name, Names, Settings
from querylane_tui.core.sql.scanner import scan
from querylane_tui.store.records import Output

FieldName = Annotated[Name, Setting(title="Field", description="A column, or a path such as address.city")]
FieldNames = Annotated[Names, Setting(title="Fields", description="Columns, or paths such as address.city")]
QUARANTINE_TOLERANCE = "50%"


@dataclass(frozen=True)
class Surroundings:
    referred: Callable[[str], Rows]
    """The rows that a `to` names."""
    before: Output | None
    """These rows as they were last published."""
    accept: bool
    redact: Callable[[str], str]
    """What `before` went through on its way to history."""
    gaps: Mapping[str, str]
    """For each field that only some of a glob's files have, the files that lack it."""

    def gaps_in(self, check: "Check") -> list[str]:
        """A complaint for each such field that the check uses."""
        return [f"Field {name} is not in {files}" for name, files in self.gaps.items() if check.mentions(name)]


class Check(Settings):
    label: ClassVar[str]
    purpose: ClassVar[str]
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
        """The user's SQL, by setting."""
        return {}

    @property
    def patterns(self) -> dict[str, Pattern]:
        return {}

    @property
    def subject(self) -> str:
        return ", ".join(self.field_names)

    @property
    def title(self) -> str:
        return f"{self.label} ({self.subject})" if self.subject else self.label

    def mentions(self, column: str) -> bool:
        """As a field or the start of one, or as a word of its SQL."""
        name = re.escape(column)
        if any(re.match(rf"(?i){name}($|[.\[])", field) for field in self.field_names):
            return True
        code = "".join(
            token.text.strip('"`') if token.is_code and token.kind != "string" else " "
            for expression in self.expressions.values()
            for token in scan(f"{expression}\n")
        )
        return bool(re.search(rf"(?i)(?<![\w.]){name}(?!\w)", code))

    @property
    def can_stop(self) -> bool:
        """Even a check that only warns stops the job if its settings or its SQL don't fit the data."""
        return self.on_fail != "warn" or self.needs_its_fields or bool(self.expressions)


class TableCheck(Check):
    """Judges the result as a whole, so it has no failing rows."""

    @field_validator("on_fail")
    @classmethod
    def _cannot_quarantine(cls, choice: str) -> str:
        if choice == "quarantine":
            raise ValueError(f"{cls.label} has no failing rows to quarantine.")
        return choice

    def judge(self, rows: Rows, total: int, around: Surroundings) -> tuple[bool, str]:
        """Whether it passed, and what was found. Raises Misfit."""
        raise NotImplementedError


class RowCheck(Check):
    """Judges each row whose fields all have a value. These share one scan of the result."""

    skips_empty: ClassVar[bool] = True
    complaint: ClassVar[str]
    skip_reason: ClassVar[str] = "with an empty field"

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
        return {"where": self.where} if self.where else {}

    @property
    def title(self) -> str:
        return super().title + (f" where {' '.join(self.where.split())}" if self.where else "")

    @property
    def allowance(self) -> int | str:
        return (
            (QUARANTINE_TOLERANCE if self.on_fail == "quarantine" else 0) if self.tolerance is None else self.tolerance
        )

    def skipped(self, rows: Rows, fields: Sequence[Field]) -> str | None:
        return " OR ".join(field.is_empty() for field in fields) if self.skips_empty else None

    def failing(self, rows: Rows, fields: Sequence[Field], judged: str, around: Surroundings) -> str:
        """The condition that a failing row meets. Raises NotEvaluated."""
        raise NotImplementedError


class OneFieldCheck(RowCheck):
    field: FieldName

    @property
    def field_names(self) -> Sequence[str]:
        return [self.field]


def not_in_the_result(names: Sequence[str]) -> str:
    return "; ".join(f"Field {name} is not in the result" for name in names)


def required_field(rows: Rows, name: str, whose: str = "the result") -> Field:
    if (field := rows.field(name)) is None:
        raise Misfit(f"Field {name} is not in {whose}")
    return field


def rejected_name(output: str) -> str:
    return f"{output}_rejected"
