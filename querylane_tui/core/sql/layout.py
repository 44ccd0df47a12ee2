"""Lays out one statement: a clause to a line, and what doesn't fit indented. Only space and keywords' case change."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from querylane_tui.core.sql.keywords import KEYWORDS
from querylane_tui.core.sql.scanner import Token, nesting

WIDTH = 80
_INDENT = "    "
_LONGEST_INLINE_QUERY = 44
_OPERATOR_CHARACTERS = set("=<>!|+-*/%~^&@:")
_SPACED_OPERATORS = {"=", "==", "<", ">", "<=", ">=", "<>", "!=", "||", "/", "//", "%", "+", "-", "*"}
_QUERY_STARTS = {"SELECT", "WITH", "FROM", "PIVOT", "UNPIVOT"}
_JOIN_WORDS = {"LEFT", "RIGHT", "FULL", "INNER", "OUTER", "CROSS", "NATURAL", "SEMI", "ANTI", "ASOF", "POSITIONAL"}
_CLAUSES = {"SELECT", "FROM", "WHERE", "HAVING", "QUALIFY", "WINDOW", "LIMIT", "UNION", "EXCEPT", "INTERSECT"}
_HEAD_WORDS = {"BY", "ALL", "DISTINCT"}
_ALSO_FUNCTIONS = {"LEFT", "RIGHT", "REPLACE"}


@dataclass
class _Piece:
    """A token or, if it has `closing`, a pair of brackets with the pieces inside."""

    text: str
    kind: str
    is_spaced: bool
    """Whether a space stands before it."""
    starts_its_line: bool
    inside: list["_Piece"] = field(default_factory=list)
    closing: str = ""

    @property
    def word(self) -> str:
        if self.kind in ("word", "symbol"):
            return self.text.upper()
        return ""

    @property
    def is_query(self) -> bool:
        return self.text == "(" and _is_query(self.inside)


def laid_out(tokens: Sequence[Token], *, with_upper_case: bool) -> str:
    """The tokens' brackets must be in balance."""
    pieces = list(_pieces(tokens))
    _space(pieces)
    if with_upper_case:
        _raise_keywords(pieces)
    return "\n".join(_query(_nested(pieces), ""))


def _pieces(tokens: Sequence[Token]) -> Iterator[_Piece]:
    space = ""
    last = None
    for token in tokens:
        if token.kind == "space":
            space = token.text
            continue
        is_an_operator = token.kind == "symbol" and token.text in _OPERATOR_CHARACTERS
        if is_an_operator and last and last.kind == "operator" and not space:
            last.text += token.text
            continue
        kind: str = "operator" if is_an_operator else token.kind
        if nesting(token):
            kind = "open" if nesting(token) > 0 else "close"
        last = _Piece(token.text.rstrip() if kind == "comment" else token.text, kind, bool(space), "\n" in space)
        space = ""
        yield last


def _space(pieces: Sequence[_Piece]) -> None:
    for before, piece, after in zip(pieces, pieces[1:], [*pieces[2:], None], strict=False):
        if piece.kind == "comment" or before.text == ",":
            piece.is_spaced = piece.kind != "close"
        elif piece.text == "," or piece.kind == "close" or before.kind == "open":
            piece.is_spaced = False
        elif piece.text == "(" and before.word in KEYWORDS - _ALSO_FUNCTIONS - {"CAST", "COLUMNS", "ANY"}:
            piece.is_spaced = True
        elif after and piece.kind == "operator" and piece.text in _SPACED_OPERATORS and _is_an_operand(before):
            piece.is_spaced = True
            after.is_spaced = True


def _is_an_operand(piece: _Piece) -> bool:
    if piece.kind == "word":
        return piece.word not in KEYWORDS - {"END", "NULL", "TRUE", "FALSE"}
    return piece.kind in ("string", "quoted", "ref", "number", "close")


def _raise_keywords(pieces: Sequence[_Piece]) -> None:
    for before, piece, after in zip([None, *pieces], pieces, [*pieces[1:], None], strict=False):
        is_a_name = (before and before.word in (".", "AS")) or (after and after.text == ".")
        is_a_call = piece.word in _ALSO_FUNCTIONS and after and after.text == "(" and not after.is_spaced
        if piece.word in KEYWORDS | _JOIN_WORDS and not is_a_name and not is_a_call:
            piece.text = piece.word


def _nested(pieces: Sequence[_Piece]) -> list[_Piece]:
    open_pairs = [_Piece("", "open", False, False)]
    for piece in pieces:
        if piece.kind == "close":
            open_pairs.pop().closing = piece.text
            continue
        open_pairs[-1].inside.append(piece)
        if piece.kind == "open":
            open_pairs.append(piece)
    return open_pairs[0].inside


def _is_query(pieces: Sequence[_Piece]) -> bool:
    return next((piece.word for piece in pieces if "comment" not in piece.kind), "") in _QUERY_STARTS


def _inline(pieces: Sequence[_Piece]) -> str | None:
    """Returns the pieces as one line, or None if they need several."""
    line = ""
    for piece in pieces:
        inside = _inline(piece.inside)
        if inside is None or piece.kind == "comment":
            return None
        if piece.is_query and len(inside) > _LONGEST_INLINE_QUERY:
            return None
        if line and piece.is_spaced:
            line += " "
        line += piece.text + inside + piece.closing
    return line


def _fits(pieces: Sequence[_Piece], indent: str) -> bool:
    line = _inline(pieces)
    return line is not None and len(indent + line) <= WIDTH


def _split(pieces: Sequence[_Piece], starts_a_part: Callable[[int], bool]) -> list[list[_Piece]]:
    """A comment at the end of a line stays with that line, and one on a line of its own with what follows."""
    parts: list[list[_Piece]] = [[]]
    is_due = False
    for index, piece in enumerate(pieces):
        is_due = is_due or starts_a_part(index)
        if is_due and parts[-1] and (piece.kind != "comment" or piece.starts_its_line):
            above: list[_Piece] = []
            while parts[-1] and parts[-1][-1].kind == "comment" and parts[-1][-1].starts_its_line:
                above.insert(0, parts[-1].pop())
            parts.append(above)
        is_due = is_due and bool(parts[-1]) and piece.kind == "comment" and not piece.starts_its_line
        parts[-1].append(piece)
    return [part for part in parts if part]


def _items(pieces: Sequence[_Piece]) -> list[list[_Piece]]:
    return _split(pieces, lambda index: index > 0 and pieces[index - 1].text == ",")


def _query(pieces: Sequence[_Piece], indent: str) -> list[str]:
    words = ["", *(piece.word for piece in pieces), ""]

    def starts_a_clause(index: int) -> bool:
        before, word, after = words[index : index + 3]
        if before in (".", "AS") or (before, word) == ("DISTINCT", "FROM"):
            return False
        if word == "JOIN" or (word in _JOIN_WORDS and (after == "JOIN" or after in _JOIN_WORDS)):
            return before not in _JOIN_WORDS
        return word in _CLAUSES or (word in ("GROUP", "ORDER") and after == "BY")

    return [line for clause in _split(pieces, starts_a_clause) for line in _clause(clause, indent)]


def _clause(pieces: Sequence[_Piece], indent: str) -> list[str]:
    first = pieces[0]
    if first.kind == "comment":
        return [indent + first.text, *(_clause(pieces[1:], indent) if pieces[1:] else ())]
    if first.word == "WITH":
        return [line for item in _items(pieces) for line in _expression(item, indent, opens_queries=True)]
    if _fits(pieces, indent):
        return _expression(pieces, indent)
    head = 1
    while head < len(pieces) and pieces[head].word in _HEAD_WORDS:
        head += 1
    items = _items(pieces[head:])
    if first.word in ("SELECT", "GROUP", "ORDER", "WINDOW") and items and items[0][0].word != "ON":
        lines = _expression(pieces[:head], indent)
        return lines + [line for item in items for line in _expression(item, indent + _INDENT)]
    [start, *conditions] = _conditions(pieces)
    lines = _expression(start, indent)
    return lines + [line for condition in conditions for line in _expression(condition, indent + _INDENT)]


def _conditions(pieces: Sequence[_Piece]) -> list[list[_Piece]]:
    """Splits before each ON, AND and OR, apart from those of a BETWEEN or inside a CASE."""
    starts = set()
    cases = 0
    is_in_between = False
    for index, piece in enumerate(pieces):
        cases += (piece.word == "CASE") - (piece.word == "END")
        if piece.word in ("ON", "AND", "OR") and not cases and not is_in_between:
            starts.add(index)
        if piece.word in ("BETWEEN", "AND"):
            is_in_between = piece.word == "BETWEEN"
    return _split(pieces, starts.__contains__)


def _expression(pieces: Sequence[_Piece], indent: str, *, opens_queries: bool = False) -> list[str]:
    """Fills a line, and breaks it only at a comment, inside a long CASE and inside brackets that don't fit."""
    code = [piece for piece in pieces if piece.kind != "comment"]
    breaks_cases = not _fits(code, indent)
    lines = [indent]
    margin = indent
    for piece in pieces:
        if breaks_cases and piece.word == "END":
            margin = margin.removesuffix(_INDENT) if margin != indent else margin
        is_a_branch = breaks_cases and piece.word in ("WHEN", "ELSE", "END")
        if is_a_branch or (piece.kind == "comment" and piece.starts_its_line):
            if not lines[-1].strip():
                lines.pop()
            lines.append(margin)
        if lines[-1].strip() and piece.is_spaced:
            lines[-1] += " "
        is_opened = piece.inside and (not _fits([piece], lines[-1]) or (opens_queries and piece.is_query))
        if is_opened:
            lines[-1] += piece.text
            lines += [*_inside(piece.inside, margin + _INDENT), margin + piece.closing]
        else:
            lines[-1] += _inline([piece]) or piece.text
        if piece.kind == "comment":
            lines.append(margin)
        if breaks_cases and piece.word == "CASE":
            margin += _INDENT
    return [line for line in lines if line.strip()]


def _inside(pieces: Sequence[_Piece], indent: str) -> list[str]:
    if _is_query(pieces):
        return _query(pieces, indent)
    parts = [list(pieces)]
    if not _fits(pieces, indent):
        parts = [part for item in _items(pieces) for part in _conditions(item)]
    return [line for part in parts for line in _expression(part, indent)]
