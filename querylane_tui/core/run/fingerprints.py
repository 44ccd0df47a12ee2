"""Short texts that stand for rows, in SQL that every engine reads."""

from collections.abc import Collection, Sequence

from querylane_tui.core.engines.base import Rows
from querylane_tui.core.sql.scanner import nesting
from querylane_tui.core.sql.script import Block

AGGREGATES = "aggregates"
_VOLATILE = {
    *("NOW", "TODAY", "CURRENT_TIMESTAMP", "CURRENT_DATE", "CURRENT_TIME", "LOCALTIMESTAMP", "LOCALTIME", "'NOW'"),
    *("CLOCK_TIMESTAMP", "STATEMENT_TIMESTAMP", "TRANSACTION_TIMESTAMP", "GET_CURRENT_TIMESTAMP", "UNIX_TIMESTAMP"),
    *("SYSDATE", "CURDATE", "UTC_TIMESTAMP", "RANDOM", "RAND", "UUID", "GEN_RANDOM_UUID", "ROW_NUMBER"),
}
_ITEM_STARTS = {",", "SELECT"}
_LIMITING = {"LIMIT", "FETCH", "TOP", "QUALIFY", "SAMPLE", "TABLESAMPLE"}
_AGGREGATING = {"SUM", "COUNT", "AVG", "MIN", "MAX", "ARG_MAX", "ANY_VALUE", "LIST", "ARRAY_AGG", "STRING_AGG"}


def fingerprint(rows: Rows, columns: Sequence[str]) -> str:
    """Of these columns' values, whatever their order and the scale of their numbers."""
    values = rows.values()
    parts = [f"coalesce(md5({values[name].comparable_text}), '-')" for name in sorted(columns)]
    return f"""md5(concat({", ".join(["''", *parts])}))"""


def steady_columns(rows: Rows, block: Block) -> list[str]:
    """All but those that the query fills from the clock or by chance, which differ each time that a row is read."""
    code = [token for token in block.tokens if token.is_code]
    volatile = set()
    for index, token in enumerate(code[1:], 1):
        if code[index - 1].keyword == "AS" and _is_volatile_before(block, index - 1):
            volatile.add(token.text.strip('"`').lower())
    return [name for name in rows.values() if name.lower() not in volatile]


def why_not_row_by_row(block: Block) -> str | None:
    """A query that limits or sums up its rows gives others when it reads a few more."""
    depth = 0
    code = [token for token in block.tokens if token.is_code]
    for token, following in zip(code, [*code[1:], None], strict=True):
        depth += nesting(token)
        after = following.keyword if following else ""
        if token.keyword in _LIMITING and (token.keyword not in ("TOP", "SAMPLE") or after[:1] in ("", "(")):
            return f"has a {token.keyword}"
        is_an_aggregate = token.keyword in _AGGREGATING and after == "(" and depth == 0
        if is_an_aggregate or (token.keyword, after) == ("GROUP", "BY"):
            return AGGREGATES
    return None


def likely_identity(columns: Collection[str], declared: Sequence[Sequence[str]]) -> list[str]:
    """The columns that stay the same when a row is edited: a declared key, else an id. None if there is neither."""
    names = {name.lower(): name for name in columns}
    first = next(iter(names), "")
    guesses = [["id"], [first]] if first.endswith(("_id", "uuid", "_key")) else [["id"]]
    for key in (*declared, *guesses):
        if all(name.lower() in names for name in key):
            return [names[name.lower()] for name in key]
    return []


def _is_volatile_before(block: Block, alias: int) -> bool:
    depth = 0
    for token in reversed([token for token in block.tokens if token.is_code][:alias]):
        depth -= nesting(token)
        if depth < 0 or (depth == 0 and token.keyword in _ITEM_STARTS):
            return False
        is_the_date = token.kind == "ref" and token.name.startswith("run_date")
        if is_the_date or token.text.upper() in _VOLATILE:
            return True
    return False
