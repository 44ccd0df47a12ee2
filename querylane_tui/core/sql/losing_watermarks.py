"""Finds the queries that must lose rows to their watermark."""

from collections.abc import Iterator, Sequence

from querylane_tui.core.sql.parameters import Param
from querylane_tui.core.sql.scanner import Token, nesting
from querylane_tui.core.sql.script import Script

_TRUNCATING = {
    *("DATE", "DATE_TRUNC", "DATETRUNC", "TRUNC", "TO_DATE", "STRFTIME", "DATE_FORMAT", "TO_CHAR"),
    *("YEAR", "SUBSTR", "SUBSTRING", "LEFT", "FLOOR", "TIME_BUCKET"),
}
_BETWEEN_CONDITIONS = {"WHERE", "AND", "OR", "ON", "HAVING", "SELECT", "ORDER", "GROUP", "LIMIT", "UNION"}


def losing_watermarks(script: Script) -> Iterator[tuple[int, str]]:
    """Yields a line and a complaint for each."""
    watermarks = {name: param for name, param in script.params.items() if param.type == "watermark"}
    for block in script.blocks if watermarks else ():
        if block.role != "output" or block.is_python:
            continue
        code = [token for token in block.tokens if token.is_code]
        for index, token in enumerate(code):
            param = watermarks.get(token.name) if token.kind == "ref" else None
            sides = param and _sides_of_the_comparison(code, index)
            if not (param and sides):
                continue
            compared, operator = sides
            if operator == ">" and _truncates(compared, param, code):
                yield (
                    token.line,
                    f"This cuts {param.argument} short, so `>` skips the rows that come later with the same short value."
                    f" Compare {param.argument} itself with the watermark, or use `>=`.",
                )
            limit = _limit_without_its_order(code, index, {_name(compared[-1]), (param.argument or "").lower()})
            if limit:
                yield (
                    limit.line,
                    f"The watermark would pass the rows that this LIMIT cuts off. Add ORDER BY {param.argument} before it.",
                )


def _sides_of_the_comparison(code: Sequence[Token], value: int) -> tuple[Sequence[Token], str] | None:
    """Returns what is said to be greater than the watermark, and `>` or `>=`."""
    for step, sign in ((-1, ">"), (1, "<")):
        operator = next((index for index in _outwards(code, value, step) if code[index].keyword.startswith(sign)), None)
        if operator is None:
            continue
        is_in_two_tokens = code[operator + 1].keyword == "=" if operator + 1 < len(code) else False
        start = operator + 1 if is_in_two_tokens and step > 0 else operator
        side = [code[index] for index in sorted(_outwards(code, start, step))]
        if side:
            return side, ">=" if is_in_two_tokens or "=" in code[operator].keyword else ">"
    return None


def _outwards(code: Sequence[Token], start: int, step: int) -> Iterator[int]:
    """Yields the positions beside `start`, in one direction, as far as the end of its condition."""
    index = start + step
    while 0 <= index < len(code) and code[index].keyword not in _BETWEEN_CONDITIONS:
        yield index
        index += step


def _truncates(compared: Sequence[Token], param: Param, code: Sequence[Token]) -> bool:
    column = (param.argument or "").lower()
    names = [_name(token) for token in compared]
    is_cut = column in names and any(token.keyword in _TRUNCATING and _name(token) != column for token in compared)
    # Where the output's column is the short value too, the lookback reads its whole day again.
    is_an_alias = any(
        (before.keyword, word.keyword, _name(name)) in ((")", "AS", column), ("DATE", "AS", column))
        for before, word, name in zip(code, code[1:], code[2:], strict=False)
    )
    return is_cut and not is_an_alias and not param.lookback


def _limit_without_its_order(code: Sequence[Token], value: int, columns: set[str]) -> Token | None:
    """Returns a LIMIT of the watermark's own query, or of one around it, that doesn't follow its order."""
    depth = 0
    lowest = 0
    is_in_order = False
    for index in range(value, len(code)):
        depth += nesting(code[index])
        lowest = min(lowest, depth)
        if depth > lowest:
            continue
        if code[index].keyword == "ORDER":
            is_in_order = _is_ascending_in(code[index + 2 :], columns)
        if code[index].keyword in ("LIMIT", "FETCH") and not is_in_order:
            return code[index]
    return None


def _is_ascending_in(order: Sequence[Token], columns: set[str]) -> bool:
    first = []
    for token in order:
        if token.keyword in (",", "LIMIT", "FETCH", "OFFSET"):
            break
        first.append(token)
    names_it = any(_name(token) in columns or token.text.isdecimal() for token in first)
    return names_it and all(token.keyword != "DESC" for token in first)


def _name(token: Token) -> str:
    return token.text.strip('"`').lower()
