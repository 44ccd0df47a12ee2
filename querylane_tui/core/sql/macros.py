"""The `CREATE MACRO` statements that a project's queries share."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from msgspec import Struct

from querylane_tui.core.problems import NodeError, Place, Problem
from querylane_tui.core.sql.compiler import Query
from querylane_tui.core.sql.keywords import KEYWORDS, RESERVED
from querylane_tui.core.sql.scanner import Token, nesting, scan
from querylane_tui.core.sql.structure import unquoted

_USAGE = "A file in macros/ holds only statements like `CREATE MACRO name(a, b) AS a + b;`."
_OPTIONAL_WORDS = {"OR", "REPLACE", "TEMP", "TEMPORARY", "IF", "NOT", "EXISTS"}


class Overload(Struct, frozen=True):
    parameters: Sequence[Token]
    """The list, with its brackets."""
    body: Sequence[Token]
    is_table: bool


@dataclass(eq=False)
class Macro:
    name: str
    """In lower case."""
    place: Place
    overloads: list[Overload] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @cached_property
    def tokens(self) -> list[Token]:
        return [token for each in self.overloads for token in (*each.parameters, *each.body)]

    @cached_property
    def calls(self) -> set[str]:
        return calls_in(self.tokens)

    @property
    def code(self) -> list[str]:
        """What the macro means, whatever its layout and comments. Its users are stale when this changes."""
        return [self.name, *(token.text for token in self.tokens if token.is_code)]

    @property
    def signature(self) -> str:
        return " or ".join(" ".join(_text(each.parameters).split()) for each in self.overloads)

    @property
    def is_table(self) -> bool:
        return any(each.is_table for each in self.overloads)

    @cached_property
    def definition(self) -> Query:
        """What follows the name in the statement that makes the macro. Brackets hold each body to what was inspected."""
        tokens: list[Token] = []
        for each in self.overloads:
            first = each.parameters[0]
            opening = " AS TABLE (" if each.is_table else " AS ("
            tokens += [_ours(", " if tokens else "", first), *each.parameters, _ours(opening, first)]
            tokens += [*each.body, _ours(")", each.body[-1])]
        return _as_a_query(tokens)

    def queries(self) -> Iterator[Query]:
        """Yields each body and each default value as a query, for the access contract."""
        for each in self.overloads:
            if each.is_table:
                yield _as_a_query(each.body)
            expressions = [*_defaults(each.parameters), *([] if each.is_table else [each.body])]
            for tokens in expressions:
                yield _as_a_query([_ours("SELECT (", tokens[0]), *tokens, _ours(")", tokens[-1])])


class Macros:
    def __init__(self, texts: Mapping[str, str]) -> None:
        """`texts` has the text of each file, by its path in the project. Mistakes end up in `problems`."""
        self.by_name: dict[str, Macro] = {}
        self.loose_problems: list[Problem] = []
        """The problems that belong to no macro."""
        for file, text in texts.items():
            for statement in _split(list(scan(text)), ";"):
                self._add(file, statement)
        for macro in self.by_name.values():
            self._refuse_a_cycle(macro)

    @property
    def problems(self) -> list[Problem]:
        return [*self.loose_problems, *(problem for macro in self.by_name.values() for problem in macro.problems)]

    def behind(self, calls: Iterable[str]) -> list[Macro]:
        """Returns the macros among these names and all that those call, each after the ones that it needs."""
        ordered: dict[str, Macro] = {}
        begun: set[str] = set()
        pending = sorted(self.by_name.keys() & set(calls), reverse=True)
        while pending:
            macro = self.by_name[pending[-1]]
            if macro.name in begun:
                ordered.setdefault(pending.pop(), macro)
            else:
                begun.add(macro.name)
                pending += sorted((self.by_name.keys() & macro.calls) - begun, reverse=True)
        return list(ordered.values())

    def _add(self, file: str, statement: Sequence[Token]) -> None:
        try:
            name, rest = _name_and_rest(statement)
        except NodeError as error:
            self.loose_problems.append(Problem(file, error.line or 1, str(error)))
            return
        place = Place(file, name.line)
        macro = self.by_name.setdefault(unquoted(name).lower(), Macro(unquoted(name).lower(), place))
        if macro.overloads or macro.problems:
            macro.problems.append(place.problem(f"{macro.name}() is already made at {macro.place}."))
            return
        if macro.name.upper() in KEYWORDS | RESERVED:
            macro.problems.append(place.problem(taken(macro.name)))
        try:
            macro.overloads = _overloads(rest or [name])
        except NodeError as error:
            macro.problems.append(Problem(file, error.line or name.line, str(error)))

    def _refuse_a_cycle(self, macro: Macro) -> None:
        if macro not in self.behind(macro.calls):
            return
        between = [f"{each.name}()" for each in self.behind(macro.calls - {macro.name}) if macro.name in each.calls]
        way = ""
        if macro.name not in macro.calls:
            way = f", through {between[0]}"
        macro.problems.append(macro.place.problem(f"{macro.name}() calls itself{way}, which a macro can't."))


def taken(name: str) -> str:
    return f"DuckDB has its own {name}. Give the macro another name."


def calls_in(tokens: Iterable[Token]) -> set[str]:
    """Returns the names, in lower case, that stand before a bracket."""
    code = (token for token in tokens if token.is_code)
    return {unquoted(name).lower() for name, after in pairwise(code) if _is_a_name(name) and after.text == "("}


def with_bodies(tokens: Iterable[Token], macros: Sequence[Macro]) -> list[Token]:
    """Puts the code of each macro before its name, for the rules that judge a query by its words.

    `macros` are in the order of `Macros.behind`.
    """
    code: dict[str, dict[str, Macro]] = {}
    for macro in macros:
        needed = {name: each for called in macro.calls for name, each in code.get(called, {}).items()}
        code[macro.name] = needed | {macro.name: macro}
    found = []
    for token in tokens:
        if _is_a_name(token):
            overloads = (each for macro in code.get(unquoted(token).lower(), {}).values() for each in macro.overloads)
            found += [part for each in overloads for part in each.body]
        found.append(token)
    return found


def _is_a_name(token: Token) -> bool:
    return token.kind in ("word", "quoted")


def _name_and_rest(statement: Sequence[Token]) -> tuple[Token, Sequence[Token]]:
    """Raises NodeError."""
    code = [index for index, token in enumerate(statement) if token.is_code and token.keyword not in _OPTIONAL_WORDS]
    words = [statement[index].keyword for index in code[:2]]
    if words not in (["CREATE", "MACRO"], ["CREATE", "FUNCTION"]) or not code[2:] or not _is_a_name(statement[code[2]]):
        if _text(statement).startswith(("{%", "{#")):
            raise NodeError(f"This is Jinja, which isn't read here. {_USAGE}", statement[0].line)
        raise NodeError(_USAGE, statement[0].line)
    return statement[code[2]], _trimmed(statement[code[2] + 1 :])


def _overloads(tokens: Sequence[Token]) -> list[Overload]:
    """Raises NodeError."""
    _refuse_loose_ends(tokens)
    found = []
    while tokens:
        if tokens[0].text != "(":
            raise NodeError(f"A macro has a plain name, and then its parameters in brackets. {_USAGE}", tokens[0].line)
        parameters = tokens[: _end_of_brackets(tokens)]
        rest = _trimmed(tokens[len(parameters) :])
        body = _trimmed(rest[1:])
        is_table = bool(body) and body[0].keyword == "TABLE"
        if is_table:
            body = _trimmed(body[1:])
        if not body or rest[0].keyword != "AS":
            raise NodeError(f"The parameters need AS and a body after them. {_USAGE}", parameters[-1].line)
        end = _end_of_body(body, is_table=is_table)
        if not end:
            raise NodeError(_USAGE, body[0].line)
        found.append(Overload(parameters, _trimmed(body[:end]), is_table))
        tokens = _trimmed(body[end + 1 :])
    return found


def _refuse_loose_ends(tokens: Sequence[Token]) -> None:
    depth = 0
    for token in tokens:
        depth += nesting(token)
        if token.kind == "unclosed":
            raise NodeError("This quote or comment is never closed.", token.line)
        if token.kind == "ref":
            raise NodeError(
                f"{token.text} is for a node's SQL. Pass the value to the macro as an argument.", token.line
            )
        if token.keyword == "CREATE":
            raise NodeError("The statement before this one needs a ; at its end.", token.line)
        if depth < 0:
            raise NodeError("This bracket closes nothing.", token.line)
    if depth:
        raise NodeError("A bracket of this macro is never closed.", tokens[0].line)


def _end_of_brackets(tokens: Sequence[Token]) -> int:
    depth = 0
    for index, token in enumerate(tokens, 1):
        depth += nesting(token)
        if not depth:
            return index
    return len(tokens)


def _end_of_body(tokens: Sequence[Token], *, is_table: bool) -> int:
    """Returns the position of the comma that starts another overload. A query must be in brackets to have one."""
    comma = next(_positions_of(",", tokens), len(tokens))
    if is_table and (tokens[0].text != "(" or _trimmed(tokens[_end_of_brackets(tokens) : comma])):
        return len(tokens)
    return comma


def _defaults(parameters: Sequence[Token]) -> Iterator[Sequence[Token]]:
    for parameter in _split(parameters[1:-1], ","):
        start = next((index for index, token in enumerate(parameter) if token.keyword in ("=", "DEFAULT")), None)
        if start is not None:
            value = parameter[start + 1 :]
            if value and value[0].text == ">":
                value = value[1:]
            yield value or parameter


def _positions_of(separator: str, tokens: Sequence[Token]) -> Iterator[int]:
    depth = 0
    for index, token in enumerate(tokens):
        depth += nesting(token)
        if token.keyword == separator and (separator == ";" or not depth):
            yield index


def _split(tokens: Sequence[Token], separator: str) -> list[Sequence[Token]]:
    edges = [-1, *_positions_of(separator, tokens), len(tokens)]
    return list(filter(None, (_trimmed(tokens[start + 1 : end]) for start, end in pairwise(edges))))


def _trimmed(tokens: Sequence[Token]) -> Sequence[Token]:
    code = [index for index, token in enumerate(tokens) if token.is_code]
    if not code:
        return []
    return tokens[code[0] : code[-1] + 1]


def _ours(text: str, beside: Token) -> Token:
    return Token("space", text, beside.line + beside.text.count("\n"), beside.start)


def _text(tokens: Iterable[Token]) -> str:
    return "".join(token.text for token in tokens)


def _as_a_query(tokens: Sequence[Token]) -> Query:
    """Keeps each token on the line that it has in its file."""
    parts = []
    line = tokens[0].line
    for token in tokens:
        parts += ["\n" * (token.line - line), token.text]
        line = max(line, token.line) + token.text.count("\n")
    return Query("".join(parts), tuple(range(tokens[0].line, line + 1)))
