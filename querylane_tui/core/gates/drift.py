"""Checks of whether today is like before."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import Field as Setting

from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.gates.check import CheckContext, FieldName, TableCheck, required_field
from querylane_tui.core.gates.conditions import newest_of
from querylane_tui.core.quantities import Allowance, Duration, rows_allowed, seconds_in
from querylane_tui.core.wording import counted
from querylane_tui.store.records import Column, Output

_SECONDS_TO_ASK = 60
"""The engine reads its clock a little after we do, which must not fail a date that is exactly at the limit."""


class Fresh(TableCheck):
    label = "Fresh"
    purpose = "Fails when the newest date or time is too old"
    needs_its_fields = True
    field: FieldName
    within: Annotated[Duration, Setting(title="Within", description="Such as 90m, 24h or 7d")]

    @property
    def field_names(self) -> Sequence[str]:
        return [self.field]

    def judge(self, rows: Rows, total: int, context: CheckContext) -> tuple[bool, str]:
        if not total:
            return False, "There is no value"
        # A typo such as 2206 would otherwise keep the check passing for good.
        now = datetime.now(UTC)
        horizon = now + timedelta(days=1)
        within: float = seconds_in(self.within)
        span = self.within
        if context.as_of:
            horizon = min(horizon, context.as_of + timedelta(days=2))
            # The value's age is counted up to now, and the run date began this much earlier.
            within += (now - context.as_of).total_seconds() + _SECONDS_TO_ASK
            span += " of the run date"
        newest = newest_of(rows, required_field(rows, self.field), horizon)
        left_out = ""
        if newest.beyond_horizon:
            left_out = f"; {counted(newest.beyond_horizon, 'value')} more than a day ahead left out"
        if newest.text is None:
            return False, f"There is no value{left_out}"
        if newest.age <= within:
            return True, f"The newest is {newest.text}, within {span}{left_out}"
        if context.as_of:
            return False, f"The newest is {newest.text}, more than {self.within} before the run date{left_out}"
        return False, f"The newest is {newest.text}, older than {self.within}{left_out}"


class DriftCheck(TableCheck):
    """A check that compares the result with the last published one."""

    def judge(self, rows: Rows, total: int, context: CheckContext) -> tuple[bool, str]:
        if context.before is None:
            return True, "Nothing published to compare with"
        columns = [Column(context.redact(each.name), context.redact(each.type)) for each in rows.layout()]
        passed, detail = self.compare(context.before, Output(total, columns))
        if not passed and context.accept:
            return True, f"{detail}; accepted"
        return passed, detail

    def compare(self, before: Output, now: Output) -> tuple[bool, str]:
        raise NotImplementedError


class RowChange(DriftCheck):
    label = "Row change"
    purpose = "Fails when the row count moves too far"
    max: Annotated[Allowance, Setting(title="Maximum", description="20%, or a number of rows")]

    @property
    def subject(self) -> str:
        return str(self.max)

    def compare(self, before: Output, now: Output) -> tuple[bool, str]:
        change = now.rows - before.rows
        detail = f"{counted(now.rows, 'row')}, and {before.rows:,} were last published"
        if before.rows:
            detail += f" ({change / before.rows:+.1%})"
        return abs(change) <= rows_allowed(self.max, before.rows), detail


class SameColumns(DriftCheck):
    label = "Same columns"
    purpose = "Fails when a column comes, goes or changes type"

    def compare(self, before: Output, now: Output) -> tuple[bool, str]:
        types = {column.name: column.type for column in now.columns}
        widened = [
            Column(column.name, types[column.name]) if _only_grew(column.type, types.get(column.name, "")) else column
            for column in before.columns
        ]
        changes = column_changes(widened, now.columns)
        return not changes, "; ".join(changes) or "As last published"


def _only_grew(before: str, now: str) -> bool:
    """Whether a decimal has only got more digits.

    A reader sizes a decimal by its values, so a longer value isn't a new type.
    """
    old, new = (re.fullmatch(r"DECIMAL\((18|38),(\d+)\)", type) for type in (before, now))
    return bool(old and new and int(new[1]) >= int(old[1]) and int(new[2]) >= int(old[2]))


def column_changes(before: Sequence[Column], now: Sequence[Column]) -> list[str]:
    old, new = ({each.name: each.type for each in columns} for columns in (before, now))
    return [
        *(f"{name} was added" for name in new if name not in old),
        *(f"{name} was dropped" for name in old if name not in new),
        *(f"{name} was {old[name]} and is {type}" for name, type in new.items() if old.get(name, type) != type),
    ]
