"""Carries what is known about a source's columns to the outputs that are made from it."""

from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

from querylane_tui.core.engines.base import Session
from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.sql.scanner import Token
from querylane_tui.store.records import Provenance

_BEFORE_A_STAR = {"SELECT", "DISTINCT", ",", "."}
_SPREADING_FUNCTIONS = {"UNNEST", "COLUMNS"}
_FILLING_WORDS = {"COALESCE", "IFNULL", "NVL", "IF", "CASE"}


def provenance_of(
    step: Step, dialect: str, tables: Mapping[str, Provenance], resources: Collection[str], session: Session
) -> Provenance | None:
    """Returns the provenance of the output that this step has just computed.

    `tables` has that of the node's other tables.
    """
    names = step.query.tables | step.query.files
    read = {name: tables[name] for name in sorted(names) if name in tables}
    if not read:
        return None
    code = [token for token in step.block.tokens if token.is_code]
    from_json = len(read) == len(names) and not step.query.remote and all(each.from_json for each in read.values())
    from_json = from_json and not step.block.is_python
    keys_are_columns = from_json and all(each.keys_are_columns for each in read.values()) and passes_columns_on(code)
    filled_in = _filled_in(code)
    gaps = {}
    for name, provenance in read.items():
        for field, files in provenance.gaps.items():
            if field.partition(".")[0].lower() in filled_in:
                continue
            for column in (field, *_made_from(field, step.query.sql, dialect)):
                if _has_gap(session.rows(step.block.name, None), column, reads_the_files=name in resources):
                    gaps[column] = files
    if from_json or gaps:
        return Provenance(from_json, keys_are_columns, gaps)
    return None


def passes_columns_on(code: Sequence[Token]) -> bool:
    """Whether the data, and not the query, decides which columns there are."""
    words = [token.keyword for token in code]
    has_a_star = any(word == "*" and before in _BEFORE_A_STAR for before, word in pairwise(words))
    return has_a_star or "SELECT" not in words or not _SPREADING_FUNCTIONS.isdisjoint(words)


def _filled_in(code: Sequence[Token]) -> set[str]:
    """Returns the columns whose gap the query may close, as `coalesce(amount, amt) AS amount` does."""
    if _FILLING_WORDS.isdisjoint(token.keyword for token in code):
        return set()
    return {token.text.strip('"`').lower() for before, token in pairwise(code) if before.keyword == "AS"}


def _made_from(field: str, sql: str, dialect: str) -> list[str]:
    """Returns the names that the query gives to the field, or to what it computes from the field without filling it."""
    import sqlglot
    from sqlglot import exp

    try:
        aliases = list(sqlglot.parse_one(sql, dialect).find_all(exp.Alias))
    except (sqlglot.errors.SqlglotError, RecursionError):
        return []
    passing = [alias for alias in aliases if not alias.find(exp.Coalesce, exp.Case, exp.If)]
    names = [field]
    for name in names:  # it grows, so that a name is followed through subqueries
        last_part = name.rpartition(".")[2].lower()
        for alias in passing:
            if alias.alias not in names and any(each.name.lower() == last_part for each in alias.find_all(exp.Column)):
                names.append(alias.alias)
    return names[1:]


def _has_gap(rows: Rows, name: str, *, reads_the_files: bool) -> bool:
    """Whether the output still has the gap.

    It hasn't if the query left the column out, or if a later node left out the rows that lack it.
    """
    field = rows.field(name)
    if field is None:  # it may be inside a list, which `rows_from` opens
        return "." in name and rows.field(name.partition(".")[0]) is not None
    return reads_the_files or rows.count([field.is_null()]) != [0]
