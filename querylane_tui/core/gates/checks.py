"""The kinds of result check. A kind is one class, and one entry in CHECK_KINDS."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field as Setting
from pydantic import field_validator

from querylane_tui.core.engines.base import Allowed, Field, Rows
from querylane_tui.core.gates.patterns import translate
from querylane_tui.core.settings import Name, Names, Settings
from querylane_tui.core.wording import counted

FieldName = Annotated[Name, Setting(title="Field", description="A column, or a path such as address.city")]
FieldNames = Annotated[Names, Setting(title="Fields", description="Columns, or paths such as address.city")]
RowCount = Annotated[int, Setting(title="Rows", ge=0)]


class Check(Settings):
    label: ClassVar[str]
    purpose: ClassVar[str]

    kind: str
    on_fail: Literal["stop", "warn"] = "stop"
    output: Name | None = None

    @property
    def field_names(self) -> Sequence[str]:
        return ()

    @property
    def title(self) -> str:
        return f"{self.label} ({', '.join(self.field_names)})"


class TableCheck(Check):
    """Judges the result as a whole, so it has no failing rows."""

    def judge(self, rows: Rows, total: int) -> tuple[bool, str]:
        """Whether it passed, and what was found."""
        raise NotImplementedError


class RowCheck(Check):
    """Judges each row whose fields all have a value. These share one scan of the result."""

    skips_empty: ClassVar[bool] = True
    complaint: ClassVar[str]

    def failing(self, rows: Rows, fields: Sequence[Field], judged: str) -> str:
        """The condition that a failing row meets."""
        raise NotImplementedError


class MinRows(TableCheck):
    label = "Minimum rows"
    purpose = "Fails when there are fewer rows"
    rows: RowCount

    @property
    def title(self) -> str:
        return f"{self.label} ({self.rows:,})"

    def judge(self, rows: Rows, total: int) -> tuple[bool, str]:
        return total >= self.rows, f"{counted(total, 'row')}, and the minimum is {self.rows:,}"


class MaxRows(TableCheck):
    label = "Maximum rows"
    purpose = "Fails when there are more rows"
    rows: RowCount

    @property
    def title(self) -> str:
        return f"{self.label} ({self.rows:,})"

    def judge(self, rows: Rows, total: int) -> tuple[bool, str]:
        return total <= self.rows, f"{counted(total, 'row')}, and the maximum is {self.rows:,}"


class FieldsPresent(TableCheck):
    label = "Fields present"
    purpose = "Fails when a field is in no row"
    fields: FieldNames

    @property
    def field_names(self) -> Sequence[str]:
        return self.fields

    def judge(self, rows: Rows, total: int) -> tuple[bool, str]:
        absent = [name for name in self.fields if rows.field(name) is None]
        return not absent, not_in_the_result(absent) or "Every field is there"


class NotEmpty(RowCheck):
    label = "Not empty"
    purpose = "Fails when a field is null, missing or blank"
    complaint = "with an empty field"
    skips_empty = False
    fields: FieldNames

    @property
    def field_names(self) -> Sequence[str]:
        return self.fields

    def failing(self, rows: Rows, fields: Sequence[Field], judged: str) -> str:
        return " OR ".join(field.is_empty() for field in fields)


class Unique(RowCheck):
    label = "Unique"
    purpose = "Fails when rows share the combination of fields"
    complaint = "sharing a value"
    fields: FieldNames

    @property
    def field_names(self) -> Sequence[str]:
        return self.fields

    def failing(self, rows: Rows, fields: Sequence[Field], judged: str) -> str:
        return rows.shares(fields, judged)


class OneFieldCheck(RowCheck):
    field: FieldName

    @property
    def field_names(self) -> Sequence[str]:
        return [self.field]


class AllowedValues(OneFieldCheck):
    label = "Allowed values"
    purpose = "Fails when a value isn't listed"
    complaint = "with a value that isn't allowed"
    values: Annotated[list[Allowed], Setting(title="Values", min_length=1, description="Upper and lower case differ")]

    def failing(self, rows: Rows, fields: Sequence[Field], judged: str) -> str:
        return f"NOT {fields[0].is_one_of(self.values)}"


class MatchesPattern(OneFieldCheck):
    label = "Matches pattern"
    purpose = "Fails when a value doesn't match"
    complaint = "not matching the pattern"
    pattern: Annotated[str, Setting(title="Pattern", description="A JavaScript regular expression, such as ^[A-Z]+$")]

    @field_validator("pattern")
    @classmethod
    def _is_javascript(cls, pattern: str) -> str:
        try:
            translate(pattern)
        except ValueError as error:
            raise ValueError(f"Not a valid JavaScript pattern: {str(error).strip()}.") from None
        return pattern

    def failing(self, rows: Rows, fields: Sequence[Field], judged: str) -> str:
        return f"NOT {fields[0].matches(translate(self.pattern))}"


CHECK_KINDS: dict[str, type[Check]] = {
    "min_rows": MinRows,
    "max_rows": MaxRows,
    "fields_present": FieldsPresent,
    "not_empty": NotEmpty,
    "unique": Unique,
    "allowed_values": AllowedValues,
    "matches_pattern": MatchesPattern,
}


def not_in_the_result(names: Sequence[str]) -> str:
    return "; ".join(f"Field {name} is not in the result" for name in names)
