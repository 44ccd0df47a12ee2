"""Whether a query sums its rows up or limits them, going by its words."""

from collections.abc import Collection, Sequence

from querylane_tui.core.sql.macros import Macro, with_bodies
from querylane_tui.core.sql.scanner import Token, nesting
from querylane_tui.core.sql.script import Block

AGGREGATES = "aggregates"
FROM_PYTHON = "comes from Python, and the parameter sets no `lookback`"
_LIMITING = {"LIMIT", "FETCH", "TOP", "QUALIFY", "SAMPLE", "TABLESAMPLE"}
_SUMMING = {"SUM", "COUNT", "AVG", "MIN", "LIST", "ARRAY_AGG", "STRING_AGG", "COUNT_IF", "MEDIAN", "GROUP_CONCAT"}
_PICKING = {"ARG_MAX", "MAX_BY", "ANY_VALUE"}
"""These choose one of a key's rows, as an upsert does."""


def why_not_row_by_row(block: Block, macros: Sequence[Macro]) -> str | None:
    """Says whether the query limits or sums up its rows. Such a query gives different rows when it reads a few more."""
    if block.is_python:
        return FROM_PYTHON
    depth = 0
    code = [token for token in with_bodies(block.tokens, macros) if token.is_code]
    for token, following in zip(code, [*code[1:], None], strict=True):
        depth += nesting(token)
        after = following.keyword if following else ""
        if token.keyword in _LIMITING and (token.keyword not in ("TOP", "SAMPLE") or after[:1] in ("", "(")):
            return f"has a {token.keyword}"
        is_an_aggregate = token.keyword in {*_SUMMING, *_PICKING, "MAX"} and after == "(" and depth == 0
        if is_an_aggregate or (token.keyword, after) == ("GROUP", "BY"):
            return AGGREGATES
    return None


def sums_up(block: Block, whole_inputs: Collection[str]) -> bool:
    """Whether the query makes one figure of several rows. A subquery that reads only `whole_inputs` doesn't count."""
    code = [token for token in block.tokens if token.is_code]
    words = [token.keyword for token in code]
    summing = _SUMMING if _PICKING.intersection(words) else {*_SUMMING, "MAX"}
    for index, word in enumerate(words[:-1]):
        if word not in summing or words[index + 1] != "(":
            continue
        end = closing_bracket(code, index + 2)
        if words[end + 1 : end + 2] == ["OVER"]:
            continue
        names = {token.name for token in code[index : closing_bracket(code, index)] if token.kind == "ref"}
        if not (names and names <= set(whole_inputs)):
            return True
    return False


def closing_bracket(code: Sequence[Token], start: int) -> int:
    """Returns the position of the bracket that closes the one which is open at `start`, or else the end."""
    depth = 0
    for index in range(start, len(code)):
        depth += nesting(code[index])
        if depth < 0:
            return index
    return len(code)
