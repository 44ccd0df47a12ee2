"""Whether a value comes through a cast unchanged. Every engine rounds silently, so we check before casting."""

from collections.abc import Mapping
from typing import NamedTuple

import duckdb
from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.local.values import (
    DEEPEST_LAMBDA,
    FLOATS,
    INSTANTS,
    INTEGERS,
    LISTS,
    NUMBERS,
    kind_of,
    member_sql,
    members,
)
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import literal

PLAIN_NUMBER = r"-?(0|[1-9]\d*)(\.\d+)?"
THOUSANDS_OR_A_FRACTION = r"-?[1-9]\d{0,2}\.\d{3}"
_CLOCK = r"\d:\d\d(:\d\d(\.\d+)?)?\s*"
_ZONED = rf"{_CLOCK}[-+A-Za-z]"
_WITH_A_ZONES_NAME = rf"{_CLOCK}[A-Za-z]"
_WITH_A_SURE_NAME = rf"{_CLOCK}(Z|UTC|GMT|[A-Za-z]+/\S+)\s*$"
"""An abbreviation isn't sure: DuckDB takes `BST` for the time of Bangladesh."""


def survives(value: str, source: DuckDBPyType, target: DuckDBPyType, depth: int = 0) -> str:
    """Returns the condition that a value, which isn't null, is unchanged by a cast to `target`."""
    cast = f"TRY_CAST({value} AS {target})"
    if source == target or source.id == "null" or (kind_of(target) == "varchar" and source.id != "blob"):
        return "true"
    if source.id in LISTS and target.id in LISTS and depth < DEEPEST_LAMBDA:
        item = f"item{depth}"
        each = _member_survives(item, members(source)[0][1], members(target)[0][1], depth + 1)
        return f"len(list_filter({value}, lambda {item}: {item} IS NOT NULL AND NOT coalesce({each}, false))) = 0"
    if source.id == "struct" and target.id == "struct":
        return _struct_survives(value, source, target, depth)
    if source.id in ("varchar", "enum"):
        return f"{cast} IS NOT NULL AND {_text_survives(f'CAST({value} AS VARCHAR)', cast, target)}"
    if source.id in INSTANTS and target.id not in INSTANTS:
        return "false"  # The local time that it would become depends on the machine's zone.
    return f"(TRY_CAST({cast} AS {source}) = {value} OR TRY_CAST(CAST({cast} AS VARCHAR) AS {source}) = {value})"


def _member_survives(value: str, source: DuckDBPyType, target: DuckDBPyType, depth: int) -> str:
    """Inside another value, an object would become DuckDB's own text for it, which isn't JSON."""
    if kind_of(target) == "varchar" and source.id in LISTS | {"struct", "map"}:
        return "false"
    return survives(value, source, target, depth)


def _struct_survives(value: str, source: DuckDBPyType, target: DuckDBPyType, depth: int) -> str:
    """A cast matches a struct's fields by name, and drops those that the target lacks."""
    target_types = {name.lower(): type for name, type in members(target)}
    conditions = []
    for index, (name, type) in enumerate(members(source)):
        field = member_sql(value, source, index)
        if name.lower() in target_types:
            conditions.append(
                f"({field} IS NULL OR {_member_survives(field, type, target_types[name.lower()], depth)})"
            )
        else:
            conditions.append(f"{field} IS NULL")
    return f"({' AND '.join(conditions)})"


def _text_survives(text: str, cast: str, target: DuckDBPyType) -> str:
    def trimmed(number: str) -> str:
        return rf"regexp_replace(regexp_replace({number}, '(\.\d*[1-9])0+$|\.0+$', '\1'), '^(-?)\.', '\10.')"

    if target.id in NUMBERS:
        same = f"{trimmed(text)} = {trimmed(f'CAST({cast} AS VARCHAR)')}"
        if target.id in FLOATS:
            return f"({same} OR lower({text}) IN ('infinity', '-infinity', 'nan'))"
        if target.id in INTEGERS:
            return f"{same} AND NOT regexp_full_match({text}, '{THOUSANDS_OR_A_FRACTION}')"
        return same
    if target.id == "date" or target.id.startswith("timestamp"):
        digits = 9 if target.id.endswith("_ns") else 6
        finer = rf"regexp_matches({text}, '\.\d{{{digits}}}\d*[1-9]')"
        if target.id in INSTANTS:
            whole = (
                f"(NOT regexp_matches({text}, '{_WITH_A_ZONES_NAME}') OR regexp_matches({text}, '{_WITH_A_SURE_NAME}'))"
            )
        else:
            whole = f"TRY_CAST({text} AS TIMESTAMP) = {cast} AND NOT regexp_matches({text}, '{_ZONED}')"
        return f"{whole} AND NOT {finer}"
    return "true"


class CastProof(NamedTuple):
    """What to ask about one column before it is cast."""

    value: str
    survives: str
    """The condition that the value is unchanged."""
    target: str
    """The type or column that the value goes into, for the error message."""


def refuse_changes(cursor: Cursor, source: str, proofs: Mapping[str, CastProof], advice: str = "") -> None:
    """Scans the rows once, and raises NodeError for the first column in which a value would change."""
    doubtful = {name: proof for name, proof in proofs.items() if proof.survives != "true"}
    if not doubtful:
        return
    examples = [
        f"any_value(CASE WHEN {value} IS NOT NULL AND NOT coalesce({kept}, false) THEN CAST({value} AS VARCHAR) END)"
        for value, kept, _ in doubtful.values()
    ]
    found = cursor.one(f"SELECT {', '.join(examples)} FROM {source}")
    for name, example in zip(doubtful, found, strict=True):
        if example is not None:
            raise NodeError(f"{would_change(name, example, doubtful[name].target)} {advice}".rstrip())


def would_change(column: str, value: str, holder: str) -> NodeError:
    if len(value) < 1000:
        shown = literal(value)
    else:
        shown = f"a value of {len(value):,} characters"
    return NodeError(f"Column {column} has {shown}, which {holder} can't hold unchanged.")


def declared_cast(cursor: Cursor, source: str, name: str, value: str, declared: str) -> str:
    """Returns SQL that casts the value to the type that the user asked for.

    Raises NodeError if any value would change.
    """
    try:
        type = duckdb.sqltype(declared)
    except duckdb.Error:
        raise NodeError(f"types: '{declared}' isn't a DuckDB type.") from None
    [(_, current)] = cursor.describe(f"SELECT {value} FROM {source}")
    if current.id == "varchar" and type.id in NUMBERS:  # whoever asks for a number means `007` to be 7
        value = rf"regexp_replace(trim({value}), '^\+?(-?)0*(\d)', '\1\2')"
        value = _percentage_as_a_fraction(value)
    refuse_changes(cursor, source, {name: CastProof(value, survives(value, current, type), str(type))})
    return f"CAST({value} AS {type})"


def _percentage_as_a_fraction(text: str) -> str:
    """Reads `12.5%` as 0.125, as a spreadsheet does. `1,250%` could be either of two numbers, so it stays as it is."""
    percentage = r"(-?\d{1,15}(?:\.\d{1,16}|,\d\d?)?)[ \x{A0}]?%"
    number = f"CAST(replace(regexp_extract({text}, '^{percentage}$', 1), ',', '.') AS DECIMAL(34, 16))"
    fraction = rf"regexp_replace(CAST({number} * 0.01 AS VARCHAR), '\.?0+$', '')"
    return f"CASE WHEN regexp_full_match({text}, '{percentage}') THEN {fraction} ELSE {text} END"
