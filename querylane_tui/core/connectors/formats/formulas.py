"""Text in a CSV file that a spreadsheet would run when the file is opened."""

import re
from typing import Literal

from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import literal

Formulas = Literal["keep", "escape"]
OPTION = "FORMULAS"
"""The key under which a writer finds the setting, among the options of COPY."""

_CALL = r"""(?:[\w."'$ ()]*[-+*/&^=])* *[A-Za-z_][\w.]*\("""
_LINK_TO_A_PROGRAM = r".*\|.*!"
_SUM = r"(?:[\d.]+ *[+*^&]|\$?[A-Z]{1,3}\$?\d+ *[-+*/^&:]) *[\w$(]"
FORMULA = rf"(?s)^\s*(?:=[^=]|[-+@](?:{_CALL}|{_LINK_TO_A_PROGRAM}|{_SUM}))"
"""Leaves out numbers, phone numbers, and ordinary text such as `- milk` or `@ana`. Python, RE2 and Java share its syntax."""
_ADVICE = (
    'which a spreadsheet would run as a formula. Set `formulas` (with -o, --formulas) to "escape", which puts \' before'
    ' it, or to "keep". An .xlsx file needs neither.'
)


def guarded_sql(value: str, column: str, formulas: str | None) -> str:
    """Returns SQL for a text value that is escaped if it is a formula, or that then fails."""
    if formulas == "keep":
        return value
    refusal = f"error({literal(f'Column {column} has ')} || left({value}, 40) || {literal(f', {_ADVICE}')})"
    instead = f"'''' || {value}" if formulas else refusal
    # Few values start with a sign, and only those are matched.
    may_be_one = f"({value} < 'A' AND regexp_matches({value}, {literal(FORMULA)}))"
    return f"CASE WHEN {may_be_one} THEN {instead} ELSE {value} END"


def refusal_of(column: str, value: str) -> NodeError:
    return NodeError(f"Column {column} has {value[:40]}, {_ADVICE}")


def guarded_name(column: str, formulas: str | None) -> str:
    """Raises NodeError."""
    if formulas == "keep" or not re.match(FORMULA, column[:200]):
        return column
    if formulas is None:
        raise NodeError(f"A column is named {column[:40]}, {_ADVICE}")
    return f"'{column}"
