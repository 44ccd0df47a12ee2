"""Colours for SQL, Python and TOML, line by line."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal

from rich.text import Text

from querylane_tui.core.python.parsing import DIRECTIVE as PYTHON_DIRECTIVE
from querylane_tui.core.python.parsing import is_python
from querylane_tui.core.sql.dialect import DUCKDB, Dialect
from querylane_tui.core.sql.directives import DIRECTIVE
from querylane_tui.core.sql.keywords import KEYWORDS
from querylane_tui.widgets.theme import text

Spans = dict[int, list[tuple[int, int, str]]]
Language = Literal["sql", "python", "toml"]
_LONGEST_COLOURED = 200_000
_SQL_STYLES = {
    "comment": "dim",
    "block_comment": "dim",
    "string": "green",
    "unclosed": "green",
    "ref": "bold cyan",
    "number": "yellow",
}
_PYTHON_STYLES = {
    "Comment": "dim",
    "Keyword": "bold blue",
    "Operator.Word": "bold blue",
    "Literal.String": "green",
    "Literal.Number": "yellow",
    "Name.Function": "bold cyan",
}
_TOML = re.compile(r"""(#.*)|("(?:[^"\\\n]|\\.)*"|'[^'\n]*')|(^\s*\[.*?\]+)|([\w-]+(?=\s*=))""", re.MULTILINE)
_TOML_STYLES = ("", "dim", "green", "bold magenta", "blue")


def language_of(file: str) -> Language:
    if is_python(file):
        return "python"
    return "toml" if file.endswith(".toml") else "sql"


def spans_of(code: str, dialect: Dialect, language: Language = "sql") -> Spans:
    """Returns where each style starts and ends, by line from 0."""
    if len(code) > _LONGEST_COLOURED:
        return {}
    if language == "sql":
        return _by_line(code, _sql(code, dialect))
    if language == "python":
        return _by_line(code, _python(code))
    pieces = ((match.start(), match[0], _TOML_STYLES[match.lastindex or 0]) for match in _TOML.finditer(code))
    return _by_line(code, pieces)


def highlighted(sql: str) -> Text:
    shown = text(sql, lines=True, longest=len(sql))
    for start, piece, style in _sql(shown.plain[:_LONGEST_COLOURED]):
        shown.stylize(style, start, start + len(piece))
    return shown


def _sql(code: str, dialect: Dialect = DUCKDB) -> Iterator[tuple[int, str, str]]:
    for token in dialect.scan(code):
        if token.kind == "comment" and DIRECTIVE.match(token.text):
            yield token.start, token.text, "magenta"
        elif token.keyword in KEYWORDS:
            yield token.start, token.text, "bold blue"
        elif token.kind in _SQL_STYLES:
            yield token.start, token.text, _SQL_STYLES[token.kind]


def _python(code: str) -> Iterator[tuple[int, str, str]]:
    from pygments.lexers.python import PythonLexer

    for start, kind, piece in PythonLexer().get_tokens_unprocessed(code):
        style = next((style for name, style in _PYTHON_STYLES.items() if str(kind).startswith(f"Token.{name}")), None)
        if style == "dim" and PYTHON_DIRECTIVE.match(piece):
            style = "magenta"
        if style:
            yield start, piece, style


def _by_line(code: str, pieces: Iterable[tuple[int, str, str]]) -> Spans:
    spans: Spans = defaultdict(list)
    row = 0
    seen = 0
    for start, piece, style in pieces:
        row += code.count("\n", seen, start)
        seen = start
        column = start - code.rfind("\n", 0, start) - 1
        for offset, line in enumerate(piece.split("\n")):
            spans[row + offset].append((column, column + len(line), style))
            column = 0
    return spans
