"""Splits node SQL into tokens, so that strings and comments are never mistaken for code."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

TokenKind = Literal[
    "space", "comment", "block_comment", "string", "quoted", "ref", "word", "number", "symbol", "unclosed"
]

_LETTER = r"(?:[A-Za-z_]|[^\x00-\x7f\s])"
_TAG = rf"(?:{_LETTER}(?:{_LETTER}|[0-9])*)?"


def lexicon_of(string: str, quoted: str, opening: str) -> re.Pattern[str]:
    """Builds a dialect's token pattern from its patterns for a string, a quoted name, and the start of either."""
    return re.compile(
        rf"""(?P<space>[\s\ufeff\u200b]+)
          | (?P<comment>--[^\n\r]*)
          | (?P<block_comment>/\*)
          | (?P<string>{string})
          | (?P<quoted>{quoted})
          | (?P<unclosed>(?:{opening}).*)
          | (?P<ref>\{{\{{[^{{}}\n]*\}}\}})
          | (?P<number>[0-9][0-9_]*(?:\.[0-9_]*)?(?:[eE][-+]?[0-9]+)?)
          | (?P<word>{_LETTER}(?:{_LETTER}|[0-9$])*+)
          | (?P<symbol>.)""",
        re.VERBOSE | re.DOTALL,
    )


_DUCKDB = lexicon_of(
    string=rf"[eE]'(?:[^'\\]|\\.|'')*+' | '(?:[^']|'')*+' | \$(?P<tag>{_TAG})\$.*?\$(?P=tag)\$",
    quoted=r'"(?:[^"]|"")*+"',
    opening=rf"""[eE]?' | " | \${_TAG}\$""",
)
_BLOCK_DIRECTIVE = re.compile(r"--+\s*@\s*(?:output\s+\S+\s+(?P<on>on)\s|(?:output|message|test)\b)")
_BACKTICKS = re.compile(r"`(?:[^`\n]|``)*+`")
_HASH_COMMENT = re.compile(r"#(?!>|-[\s']|\d)[^\n\r]*")
_COMMENT_EDGE = re.compile(r"/\*|\*/")


class Token(NamedTuple):
    kind: TokenKind
    text: str
    line: int
    start: int

    @property
    def is_code(self) -> bool:
        return self.kind not in ("space", "comment", "block_comment")

    @property
    def keyword(self) -> str:
        """The text of a word or a symbol in upper case. It is empty for a string, a quoted name or a comment."""
        if self.kind in ("word", "symbol"):
            return self.text.upper()
        return ""

    @property
    def name(self) -> str:
        """The name inside a `{{ ref }}`."""
        return self.text[2:-2].strip()


def scan(sql: str, lexicon: re.Pattern[str] = _DUCKDB, *, is_native: bool = False) -> Iterator[Token]:
    """Splits SQL into tokens that cover every character.

    `is_native` says that the text starts in another database's dialect.
    """
    position = 0
    line = 1
    while match := lexicon.match(sql, position):
        kind: TokenKind = match.lastgroup  # type: ignore[assignment]
        end = match.end()
        if kind == "block_comment":
            kind, end = _block_comment(sql, position)
        elif kind == "comment":
            directive = _BLOCK_DIRECTIVE.match(match[0])
            if directive:
                is_native = directive["on"] is not None
        elif is_native and kind == "symbol":
            kind, end = _native_token(sql, position) or (kind, end)
        text = sql[position:end]
        yield Token(kind, text, line, position)
        line += text.count("\n")
        position = end


def _native_token(sql: str, start: int) -> tuple[TokenKind, int] | None:
    """Returns the kind and end of a name in backticks, or of MySQL's `#` comment.

    Elsewhere `#` is an operator, and which database a connection is depends on the environment.
    So it starts a comment only where an operator can't be meant.
    """
    name = _BACKTICKS.match(sql, start)
    if name:
        return "quoted", name.end()
    comment = _HASH_COMMENT.match(sql, start)
    if not comment:
        return None
    before = sql[sql.rfind("\n", 0, start) + 1 : start].strip()
    has_an_open_quote = any(token.kind == "unclosed" for token in scan(comment[0])) or comment[0].count("`") % 2
    if before[-1:] in ("", ";", ",", "(") or has_an_open_quote:
        return "comment", comment.end()
    return None


def _block_comment(sql: str, start: int) -> tuple[TokenKind, int]:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(sql, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return "block_comment", edge.end()
    return "unclosed", len(sql)


def nesting(token: Token) -> int:
    """Returns 1 for an opening bracket, -1 for a closing one, and 0 for any other token."""
    return (token.keyword in ("(", "[", "{")) - (token.keyword in (")", "]", "}"))
