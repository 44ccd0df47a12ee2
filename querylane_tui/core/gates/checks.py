"""The kinds of result check. A kind is one class, and one entry in CHECK_KINDS."""

from collections.abc import Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Annotated, Self

from pydantic import BeforeValidator, field_validator, model_validator
from pydantic import Field as Setting

from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.engines.values import Bound, Value
from querylane_tui.core.gates.check import (
    Check,
    CheckContext,
    EarlierRows,
    FieldNames,
    OneFieldCheck,
    RowCheck,
    TableCheck,
    not_in_the_result,
    required_field,
)
from querylane_tui.core.gates.conditions import Allowed, is_missing_from, is_one_of, is_outside
from querylane_tui.core.gates.drift import Fresh, RowChange, SameColumns
from querylane_tui.core.gates.usual import Usual
from querylane_tui.core.settings import Name, Names
from querylane_tui.core.sql.patterns import Pattern, translate
from querylane_tui.core.wording import counted

RowCount = Annotated[int, Setting(title="Rows", ge=0)]


class MinRows(TableCheck):
    label = "Minimum rows"
    purpose = "Fails when there are fewer rows"
    rows: RowCount

    @property
    def subject(self) -> str:
        return f"{self.rows:,}"

    def judge(self, rows: Rows, total: int, context: CheckContext) -> tuple[bool, str]:
        return total >= self.rows, f"{counted(total, 'row')}, and the minimum is {self.rows:,}"


class MaxRows(TableCheck):
    label = "Maximum rows"
    purpose = "Fails when there are more rows"
    rows: RowCount

    @property
    def subject(self) -> str:
        return f"{self.rows:,}"

    def judge(self, rows: Rows, total: int, context: CheckContext) -> tuple[bool, str]:
        return total <= self.rows, f"{counted(total, 'row')}, and the maximum is {self.rows:,}"


class FieldsPresent(TableCheck):
    label = "Fields present"
    purpose = "Fails when a field is in no row, or a file lacks it"
    fields: FieldNames

    @property
    def field_names(self) -> Sequence[str]:
        return self.fields

    def judge(self, rows: Rows, total: int, context: CheckContext) -> tuple[bool, str]:
        absent = [name for name in self.fields if rows.field(name) is None]
        complaints = context.gaps_in(self)
        if absent:
            complaints.insert(0, not_in_the_result(absent))
        return not complaints, "; ".join(complaints) or "Every field is there"


class NotEmpty(RowCheck):
    label = "Not empty"
    purpose = "Fails when a field is null, missing, blank or NaN"
    complaint = "with an empty field"
    skips_empty = False
    reads_only_its_row = True
    fields: FieldNames

    @property
    def field_names(self) -> Sequence[str]:
        return self.fields

    def failing(self, rows: Rows, fields: Sequence[Value], judged: str, context: CheckContext) -> str:
        conditions = [condition for field in fields for condition in (field.is_empty(), field.is_nan())]
        return " OR ".join(condition for condition in conditions if condition != "false")


class Unique(RowCheck):
    label = "Unique"
    purpose = "Fails when rows share the combination of fields"
    complaint = "sharing a value"
    fields: FieldNames

    @property
    def field_names(self) -> Sequence[str]:
        return self.fields

    def failing(self, rows: Rows, fields: Sequence[Value], judged: str, context: CheckContext) -> str:
        shares = rows.shares(fields, judged)
        if context.earlier is None:
            return shares
        return f"{shares} OR {self._is_among(context.earlier, rows, fields)}"

    def _is_among(self, earlier: EarlierRows, rows: Rows, fields: Sequence[Value]) -> str:
        """Returns the condition that a row which stays in the kept table has the same fields."""
        kept = earlier.rows
        kept_fields = [field for field in map(kept.field, self.fields) if field]
        if len(kept_fields) < len(fields):
            return "false"
        stays = "true"
        if earlier.replaced_by:
            kept_key = [required_field(kept, name, "the kept table") for name in earlier.replaced_by]
            new_key = [required_field(rows, name) for name in earlier.replaced_by]
            stays = is_missing_from(kept, kept_key, rows, new_key)
        if self.where:
            stays = f"{stays} AND {kept.condition(self.where)}"
        return f"NOT ({is_missing_from(rows, fields, kept, kept_fields, stays)})"


class AllowedValues(OneFieldCheck):
    label = "Allowed values"
    purpose = "Fails when a value isn't listed"
    complaint = "with a value that isn't allowed"
    reads_only_its_row = True
    values: Annotated[list[Allowed], Setting(title="Values", min_length=1, description="Upper and lower case differ")]

    def failing(self, rows: Rows, fields: Sequence[Value], judged: str, context: CheckContext) -> str:
        return f"NOT {is_one_of(rows, fields[0], self.values)}"


class MatchesPattern(OneFieldCheck):
    label = "Matches pattern"
    purpose = "Fails when a value doesn't match"
    complaint = "not matching the pattern"
    reads_only_its_row = True
    pattern: Annotated[str, Setting(title="Pattern", description="A JavaScript regular expression, such as ^[A-Z]+$")]

    @field_validator("pattern")
    @classmethod
    def _is_javascript(cls, pattern: str) -> str:
        try:
            translate(pattern)
        except ValueError as error:
            raise ValueError(f"Not a valid JavaScript pattern: {str(error).strip()}.") from None
        return pattern

    @property
    def patterns(self) -> dict[str, Pattern]:
        return {"pattern": translate(self.pattern)}

    def failing(self, rows: Rows, fields: Sequence[Value], judged: str, context: CheckContext) -> str:
        return f"NOT {rows.matches(fields[0], translate(self.pattern))}"


def _is_a_bound(value: object) -> object:
    if (
        isinstance(value, bool)
        or not isinstance(value, Bound)
        or (isinstance(value, Decimal) and not value.is_finite())
    ):
        raise ValueError("Expected a number, a date, a time or text.")
    return value


Limit = Annotated[int | Decimal | datetime | date | str, BeforeValidator(_is_a_bound)]


class Between(OneFieldCheck):
    label = "Between"
    purpose = "Fails when a value is out of range"
    complaint = "out of range"
    reads_only_its_row = True
    needs_its_fields = True
    min: Annotated[Limit | None, Setting(title="Minimum")] = None
    max: Annotated[Limit | None, Setting(title="Maximum")] = None

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("Give 'min', 'max' or both.")
        if isinstance(self.min, int | Decimal) and isinstance(self.max, int | Decimal) and self.min > self.max:
            raise ValueError("'min' is above 'max'.")
        return self

    @property
    def subject(self) -> str:
        subject = self.field
        if self.min is not None:
            subject = f"{self.min} ≤ {subject}"
        if self.max is not None:
            subject = f"{subject} ≤ {self.max}"
        return subject

    def failing(self, rows: Rows, fields: Sequence[Value], judged: str, context: CheckContext) -> str:
        return is_outside(rows, fields[0], self.min, self.max)


class Condition(RowCheck):
    label = "Condition"
    purpose = "Fails when SQL is false for a row"
    complaint = "where it is false"
    skip_reason = "where it is null"
    reads_only_its_row = True
    sql: Annotated[Name, Setting(title="SQL", description="Such as shipped >= placed")]

    @property
    def expressions(self) -> dict[str, str]:
        return {"sql": self.sql} | super().expressions

    @property
    def subject(self) -> str:
        return " ".join(self.sql.split())

    def skipped(self, rows: Rows, fields: Sequence[Value]) -> str:
        return f"{rows.condition(self.sql)} IS NULL"

    def failing(self, rows: Rows, fields: Sequence[Value], judged: str, context: CheckContext) -> str:
        return f"{rows.condition(self.sql)} IS FALSE"


class References(RowCheck):
    label = "References"
    purpose = "Fails when a key isn't in another node"
    complaint = "with a key that isn't there"
    needs_its_fields = True
    fields: FieldNames
    to: Annotated[Name, Setting(title="To", description="A node, or node.output")]
    to_fields: Annotated[Names | None, Setting(title="Its fields", description="If they have other names there")] = None

    @model_validator(mode="after")
    def _pairs_its_fields(self) -> Self:
        if self.to_fields and len(self.to_fields) != len(self.fields):
            raise ValueError("'to_fields' needs one for each of 'fields'.")
        return self

    @property
    def field_names(self) -> Sequence[str]:
        return self.fields

    @property
    def subject(self) -> str:
        return f"{', '.join(self.fields)} → {self.to}"

    def failing(self, rows: Rows, fields: Sequence[Value], judged: str, context: CheckContext) -> str:
        other = context.referred(self.to)
        other_fields = [required_field(other, name, self.to) for name in self.to_fields or self.fields]
        return is_missing_from(rows, fields, other, other_fields)


CHECK_KINDS: dict[str, type[Check]] = {
    "min_rows": MinRows,
    "max_rows": MaxRows,
    "fields_present": FieldsPresent,
    "not_empty": NotEmpty,
    "unique": Unique,
    "allowed_values": AllowedValues,
    "matches_pattern": MatchesPattern,
    "between": Between,
    "condition": Condition,
    "references": References,
    "fresh": Fresh,
    "row_change": RowChange,
    "same_columns": SameColumns,
    "usual": Usual,
}
