"""Formats SQL a statement at a time. One is changed only if the engine reads the same syntax tree in it afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from querylane_tui.core.engines.base import Inspector
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.sql.dialect import Dialect
from querylane_tui.core.sql.directives import parse_script
from querylane_tui.core.sql.layout import laid_out
from querylane_tui.core.sql.scanner import Token, nesting
from querylane_tui.core.sql.structure import end_of, statements_in, trimmed

_DEEPEST = 60


@dataclass
class Formatted:
    text: str
    left_alone: list[int]
    """The first lines of the statements that stay as they were, since they couldn't be shown to mean the same."""


def format_node(text: str, dialect: Dialect, inspector: Inspector) -> Formatted:
    """Raises BadRequest."""
    script = parse_script(text, "", dialect)
    for problem in script.problems:
        raise BadRequest(f"Fix line {problem.line} first: {problem.text}")
    return _format(text, [(block.tokens, bool(block.connection)) for block in script.blocks], dialect, inspector)


def format_statements(text: str, dialect: Dialect, inspector: Inspector) -> Formatted:
    statements = [
        (trimmed(tokens), any(token.kind == "comment" and "@on" in token.text for token in tokens))
        for tokens in statements_in(list(dialect.scan(text)))
    ]
    return _format(text, statements, dialect, inspector)


def _format(
    text: str, statements: Sequence[tuple[Sequence[Token], bool]], dialect: Dialect, inspector: Inspector
) -> Formatted:
    """Each statement comes with whether it is in a database's own dialect, for which there is no parser here."""
    formatted = Formatted(text, [])
    for tokens, is_native in reversed(statements):
        new = None if is_native else _safely_laid_out(tokens, dialect, inspector)
        if new is None:
            formatted.left_alone.insert(0, tokens[0].line)
        else:
            formatted.text = formatted.text[: tokens[0].start] + new + formatted.text[end_of(tokens[-1]) :]
    return formatted


def _safely_laid_out(tokens: Sequence[Token], dialect: Dialect, inspector: Inspector) -> str | None:
    before = _tree(tokens, dialect, inspector)
    if before is None or max(accumulate(map(nesting, tokens))) > _DEEPEST:
        return None
    # Upper case would rename a column that is called like a keyword.
    for with_upper_case in (True, False):
        text = laid_out(tokens, with_upper_case=with_upper_case)
        after = list(dialect.scan(text))
        if _words(after) == _words(tokens) and _tree(after, dialect, inspector) == before:
            return text
    return None


def _words(tokens: Sequence[Token]) -> list[str]:
    """Returns all that isn't space, with the comments, which no syntax tree has."""
    return [token.keyword or token.text.rstrip() for token in tokens if token.kind != "space"]


def _tree(tokens: Sequence[Token], dialect: Dialect, inspector: Inspector) -> object | None:
    sql = ""
    previous = ""
    for token in tokens:
        if token.kind != "ref":
            sql += token.text
        elif previous in ("TO", "INTERVAL", "SAMPLE"):
            sql += dialect.literal(token.name)
        else:
            sql += dialect.identifier(token.name)
        if token.is_code:
            previous = token.keyword
    if tokens[0].keyword in ("COPY", "INSERT"):
        sql = f"WITH written AS ({sql}\n) SELECT 1"
    return inspector.syntax_tree(sql)
