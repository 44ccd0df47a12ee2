"""What it means when a checked field isn't there: a lost column, or a JSON key that this time no row has."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from querylane_tui.core.engines.rows import CheckMismatch, PathLeadsNowhere, Rows
from querylane_tui.core.problems import EngineLost, NodeError
from querylane_tui.core.sql.scanner import scan
from querylane_tui.store.records import Provenance

# Where no column has one of these names, an engine quietly gives it a value of its own.
_PSEUDO_COLUMNS = {"user", "current_user", "session_user", "current_role", "current_catalog", "current_schema", "rowid"}
_CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}


@dataclass
class FieldPresence:
    """Answers those questions for one checked table."""

    rows: Rows
    provenance: Provenance
    is_nested: bool
    """Whether `rows_from` found these rows inside the table."""
    steady_before: Collection[str]
    """The fields that the last published execution recorded as being in every row."""
    published_rows: Callable[[], Rows | None]

    def is_optional(self, name: str) -> bool:
        if self.provenance.keys_are_columns or self.rows.is_optional(name):
            return True
        column, *inside = re.split(r"[.\[]", name)
        is_inside_a_value = self.is_nested or (bool(inside) and self.rows.field(column) is not None)
        return self.provenance.from_json and is_inside_a_value

    def was_in_every_row(self, name: str) -> bool:
        """Whether the last published result had the field in every row.

        If it is now in none, it has been renamed or lost.
        """
        return name in self.steady_before or (self._before is not None and _is_in_every_row(self._before, name))

    def steady(self, names: Sequence[str], total: int) -> list[str]:
        """Returns the optional fields that are in every row, for the next run.

        A result without rows passes on what the last one knew.
        """
        optional = [name for name in dict.fromkeys(names) if self.is_optional(name)]
        if total:
            return [name for name in optional if _is_in_every_row(self.rows, name)]
        return [name for name in optional if self.was_in_every_row(name)]

    @cached_property
    def _before(self) -> Rows | None:
        try:
            return self.published_rows()
        except EngineLost:
            raise
        except (NodeError, PathLeadsNowhere):
            return None


def _is_in_every_row(rows: Rows, name: str) -> bool:
    try:
        field = rows.field(name)
    except CheckMismatch:
        return False
    if field is None:
        return False
    total, nulls = rows.count(["true", field.is_null()])
    return total > 0 and nulls == 0


def lost_columns(expression: str, rows: Rows) -> list[str]:
    """Returns the columns that the SQL names and the table lacks, among those that an engine wouldn't complain about."""
    return [name for name in dict.fromkeys(_ambiguous_names(expression)) if rows.field(name) is None]


def _ambiguous_names(expression: str) -> Iterator[str]:
    tokens = [token for token in scan(expression) if token.is_code and token.text != "`"]
    texts = ["", *(token.text for token in tokens), "", ""]
    for index, token in enumerate(tokens):
        name = token.text.strip('"')
        is_a_column = name.lower() in _PSEUDO_COLUMNS or (token.kind == "quoted" and name.lower() in _CLOCK_WORDS)
        is_a_member_or_call = texts[index] == "." or texts[index + 2] == "("
        # `lambda user: …` and `user -> …` declare the name, and `{user: 1}` is a key.
        is_declared = re.search(rf"(?i)\b{re.escape(name)}\s*(:(?!:)|->(?!>))", expression)
        if is_a_column and not is_a_member_or_call and not is_declared:
            yield name
