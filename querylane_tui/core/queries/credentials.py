"""Masks the secrets in typed SQL that the project doesn't know."""

import re
from collections.abc import Sequence

from querylane_tui.core.redaction import MASK
from querylane_tui.core.sql.scanner import Token, scan

_NAME = r"(?:\w{0,40}(?:password|secret|_token|api_?key)|passwd|pwd|secret_?\w{0,40}key)"
_BEFORE_A_SECRET = re.compile(
    rf"""(?ix) (?: ^ | \s ) (?: "?{_NAME}"? (?:\ :)? (?:\ =)? | '(?:{_NAME}|token)'\ : | token | identified\ by ) $"""
)
"""Matches the code before a string, with one space between its tokens."""
_INSIDE_TEXT = re.compile(
    rf"""(?ix)
      (://[^/\s:@']*:) [^/\s']+ (?=@)
    | (\b(?:{_NAME}|token)\s*=\s*'') (?:(?!'').)+
    | (\b(?:{_NAME}|token)=) [^\s&;']+
    | ("(?:{_NAME}|token)"\s*:\s*") [^"']+
    | (\bbearer\s+) [\w.~+/=-]{{8,}}
    | (^--.*\b{_NAME}\s*=?\s*') [^']+
    """
)


def without_credentials(sql: str) -> str:
    """A string that is all secret loses its quotes too, so that the query fails and doesn't find other rows."""
    texts = []
    code: list[Token] = []
    for token in scan(sql):
        text = token.text
        if token.kind in ("string", "unclosed") and text != "''" and _announces_a_secret(code[-3:]):
            text = MASK if token.kind == "string" else re.sub(r"^.*", MASK, text)
        elif token.kind in ("string", "unclosed", "comment", "block_comment", "quoted"):
            text = _INSIDE_TEXT.sub(lambda match: match[match.lastindex or 0] + MASK, text)
        texts.append(text)
        if token.is_code:
            code.append(token)
    return "".join(texts)


def _announces_a_secret(before: Sequence[Token]) -> bool:
    return bool(_BEFORE_A_SECRET.search(" ".join(token.text[:100] for token in before)))
