"""The names of the tables that a node's SQL reads, as far as its text shows."""

from collections.abc import Iterator, Sequence

from querylane_tui.core.sql.scanner import Token
from querylane_tui.core.sql.script import Script


def tables_named_in(script: Script) -> Iterator[list[str]]:
    """Yields the parts of each name after FROM or JOIN, without a connection's `{{ db }}`. A CTE's name is left out."""
    for block in script.blocks:
        code = [token for token in block.tokens if token.is_code]
        triples = zip(code, code[1:], code[2:], strict=False)
        ctes = {_name(name).lower() for name, word, opening in triples if (word.keyword, opening.text) == ("AS", "(")}
        for index in (index for index, token in enumerate(code) if token.keyword in ("FROM", "JOIN")):
            parts = _dotted_name(code, index + 1)
            if parts and not (len(parts) == 1 and parts[0].lower() in ctes):
                yield parts


def _dotted_name(code: Sequence[Token], start: int) -> list[str]:
    parts = []
    for index in range(start, len(code), 2):
        if code[index].kind in ("word", "quoted"):
            parts.append(_name(code[index]))
        if index + 1 == len(code) or code[index + 1].text != ".":
            break
    return parts


def _name(token: Token) -> str:
    return token.text.strip('"`')
