"""Whether a value comes through a cast unchanged. Every engine rounds silently, so we ask first."""

import duckdb
from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.engines.duck.values import FLOATS, INSTANTS, LISTS, NUMBERS, kind_of, members
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import literal

PLAIN_NUMBER = r"-?(0|[1-9]\d*)(\.\d+)?"
_ZONED = r"\d:\d\d(:\d\d(\.\d+)?)? ?(Z|UTC|[-+]\d[\d:]*)$"


def survives(value: str, source: DuckDBPyType, target: DuckDBPyType, depth: int = 0) -> str:
    """The condition, for a value that isn't null."""
    cast = f"TRY_CAST({value} AS {target})"
    if source == target or source.id == "null" or (kind_of(target) == "varchar" and source.id != "blob"):
        return "true"
    if source.id in LISTS and target.id in LISTS:
        item = f"item{depth}"
        each = survives(item, members(source)[0][1], members(target)[0][1], depth + 1)
        return f"len(list_filter({value}, lambda {item}: {item} IS NOT NULL AND NOT coalesce({each}, false))) = 0"
    if source.id in ("varchar", "enum"):
        return f"{cast} IS NOT NULL AND {_text_survives(f'CAST({value} AS VARCHAR)', cast, target)}"
    if source.id in INSTANTS and target.id not in INSTANTS:
        return "false"  # which clock's time it would become depends on the machine
    return f"(TRY_CAST({cast} AS {source}) = {value} OR TRY_CAST(CAST({cast} AS VARCHAR) AS {source}) = {value})"


def _text_survives(text: str, cast: str, target: DuckDBPyType) -> str:
    def trimmed(number: str) -> str:
        return rf"regexp_replace(regexp_replace({number}, '(\.\d*[1-9])0+$|\.0+$', '\1'), '^(-?)\.', '\10.')"

    if target.id in NUMBERS:
        same = f"{trimmed(text)} = {trimmed(f'CAST({cast} AS VARCHAR)')}"
        return f"({same} OR lower({text}) IN ('infinity', '-infinity', 'nan'))" if target.id in FLOATS else same
    if target.id == "date" or target.id.startswith("timestamp"):
        digits = 9 if target.id.endswith("_ns") else 6
        finer = rf"regexp_matches({text}, '\.\d{{{digits}}}\d*[1-9]')"
        whole = (
            "true"
            if target.id in INSTANTS
            else f"TRY_CAST({text} AS TIMESTAMP) = {cast} AND NOT regexp_matches({text}, '{_ZONED}')"
        )
        return f"{whole} AND NOT {finer}"
    return "true"


def refuse_changes(cursor: Cursor, source: str, conditions: dict[str, tuple[str, str, str]]) -> None:
    """By column: its SQL, the condition that it survives, and what would hold it. One scan. Raises NodeError."""
    asked = {name: parts for name, parts in conditions.items() if parts[1] != "true"}
    misfits = [
        f"any_value(CASE WHEN {value} IS NOT NULL AND NOT coalesce({kept}, false) THEN CAST({value} AS VARCHAR) END)"
        for value, kept, _ in asked.values()
    ]
    for (name, (_, _, holder)), lost in zip(
        asked.items(), cursor.one(f"SELECT {', '.join(misfits)} FROM {source}") if asked else (), strict=True
    ):
        if lost is not None:
            raise would_change(name, lost, holder)


def would_change(column: str, value: str, holder: str) -> NodeError:
    shown = literal(value) if len(value) < 1000 else f"a value of {len(value):,} characters"
    return NodeError(f"Column {column} has {shown}, which {holder} can't hold unchanged.")


def declared_cast(cursor: Cursor, source: str, name: str, value: str, declared: str) -> str:
    """The value as the type that the user asked for. Raises NodeError if any value would change."""
    try:
        type = duckdb.sqltype(declared)
    except duckdb.Error:
        raise NodeError(f"types: '{declared}' isn't a DuckDB type.") from None
    [(_, current)] = cursor.describe(f"SELECT {value} FROM {source}")
    if current.id == "varchar" and type.id in NUMBERS:  # whoever asks for a number means `007` to be 7
        value = rf"regexp_replace(trim({value}), '^\+?(-?)0*(\d)', '\1\2')"
        value = _percentage_as_a_fraction(value)
    refuse_changes(cursor, source, {name: (value, survives(value, current, type), str(type))})
    return f"CAST({value} AS {type})"


def _percentage_as_a_fraction(text: str) -> str:
    """`12.5%` is 0.125, as in a spreadsheet. `1,250%` could be either of two numbers, and stays as it is."""
    percentage = r"(-?\d{1,15}(?:\.\d{1,16}|,\d\d?)?)[ \x{A0}]?%"
    number = f"CAST(replace(regexp_extract({text}, '^{percentage}$', 1), ',', '.') AS DECIMAL(34, 16))"
    fraction = rf"regexp_replace(CAST({number} * 0.01 AS VARCHAR), '\.?0+$', '')"
    return f"CASE WHEN regexp_full_match({text}, '{percentage}') THEN {fraction} ELSE {text} END"
