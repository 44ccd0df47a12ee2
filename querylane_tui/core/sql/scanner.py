"""Splits node SQL into tokens, so that strings and comments are never mistaken for code."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple, cast

Kind = Literal["space", "comment", "block_comment", "string", "quoted", "ref", "word", "number", "symbol", "unclosed"]

_LETTER = r"(?:[A-Za-z_]|[^\x00-\x7f\s])"
_TAG = rf"(?:{_LETTER}(?:{_LETTER}|[0-9])*)?"


def lexicon_of(string: str, quoted: str, opening: str) -> re.Pattern[str]:
    """From the patterns of a string, of a quoted name, and of how either starts."""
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
_COMMENT_EDGE = re.compile(r"/\*|\*/")


class Token(NamedTuple):
    kind: Kind
    text: str
    line: int
    start: int

    @property
    def is_code(self) -> bool:
        return self.kind not in ("space", "comment", "block_comment")

    @property
    def keyword(self) -> str:
        """Upper-case text for a word or a symbol, and nothing for a token whose text is the user's."""
        return self.text.upper() if self.kind in ("word", "symbol") else ""

    @property
    def name(self) -> str:
        """The name inside a `{{ ref }}`."""
        return self.text[2:-2].strip()


def scan(sql: str, lexicon: re.Pattern[str] = _DUCKDB) -> Iterator[Token]:
    """Every character of `sql` is in exactly one token."""
    position, line = 0, 1
    while match := lexicon.match(sql, position):
        kind, end = cast(Kind, match.lastgroup), match.end()
        if kind == "block_comment":
            kind, end = _block_comment(sql, position)
        text = sql[position:end]
        yield Token(kind, text, line, position)
        line += text.count("\n")
        position = end


def _block_comment(sql: str, start: int) -> tuple[Kind, int]:
    depth = 0
    for edge in _COMMENT_EDGE.finditer(sql, start):
        depth += 1 if edge[0] == "/*" else -1
        if depth == 0:
            return "block_comment", edge.end()
    return "unclosed", len(sql)


def nesting(token: Token) -> int:
    """How a token changes the depth of brackets."""
    return (token.keyword in ("(", "[", "{")) - (token.keyword in (")", "]", "}"))
