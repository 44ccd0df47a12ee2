"""Turns a block and its parameter values into the SQL that runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.dialect import Dialect
from querylane_tui.core.sql.quoting import literal
from querylane_tui.core.sql.scanner import Token
from querylane_tui.core.sql.script import Block, Script


@dataclass(frozen=True)
class Query:
    sql: str
    lines: tuple[int, ...]
    """For each line of `sql`, the line of the file that it came from."""
    tables: frozenset[str] = frozenset()
    """The inputs, outputs and resources that it reads as tables."""
    files: frozenset[str] = frozenset()
    """The files that it hands to one of DuckDB's own readers."""
    remote: frozenset[tuple[str, tuple[str, ...]]] = frozenset()
    """The tables that it reads through a connection parameter."""

    def line_at(self, byte: int) -> int:
        return self.lines[self.sql.encode()[: max(byte, 0)].count(b"\n")]


@dataclass(frozen=True)
class Step:
    """A block, ready to run. A write's query selects the rows that go to `target`."""

    block: Block
    query: Query
    target: str | None = None
    options: Query | None = None
    """The user's own COPY options."""
    table: tuple[str, ...] = ()
    columns: Sequence[str] | None = None
    """For an INSERT: its table, and the columns that it lists; None for BY NAME."""
    native: Sequence[tuple[str, Any]] = ()
    """For a query on a connection: its pieces of text, names and values."""


@dataclass
class _Call:
    function: str
    words: set[str] = field(default_factory=set)


def name_of(script: Script, token: Token, values: Mapping[str, Any]) -> list[str]:
    """The names that a word, a quoted name or a parameter stands for. Raises NodeError."""
    param = script.params.get(token.name) if token.kind == "ref" else None
    if param and param.type in ("identifier", "column", "list<column>"):
        return list(value) if isinstance(value := values[param.name], list) else [value]
    if token.kind not in ("word", "quoted"):
        raise NodeError(f"Expected a name, and found {token.text}", token.line)
    return [token.text if token.kind == "word" else token.text[1:-1].replace(token.text[0] * 2, token.text[0])]


def built_in_value(script: Script, token: Token, values: Mapping[str, Any]) -> Any:
    """None for any other token."""
    name, format = script.built_in(token) or ("", "")
    return values[name].strftime(format) if format else values.get(name)


def table_after(script: Script, tokens: Sequence[Token], index: int, values: Mapping[str, Any]) -> tuple[str, ...]:
    """The `.table` or `.schema.table` after a connection. Raises NodeError."""
    following = list(islice((token for token in islice(tokens, index + 1, None) if token.is_code), 4))
    parts: list[str] = []
    while following[1:] and following[0].keyword == ".":
        parts += name_of(script, following[1], values)[:1]
        following = following[2:]
    if not parts:
        raise NodeError(f"A connection needs a table after it: {tokens[index].text}.schema.table", tokens[index].line)
    return tuple(parts)


def spelled(script: Script, token: Token, values: Mapping[str, Any], after: str = "") -> str:
    """A parameter's value as SQL. Raises NodeError."""
    try:
        return script.dialect.parameter(script.params[token.name], values[token.name], after)
    except ValueError as error:
        raise NodeError(f"Parameter '{token.name}': {error}", token.line) from None


def render(script: Script, tokens: Sequence[Token], values: Mapping[str, Any]) -> Query:
    parts: list[str] = []
    lines = [tokens[0].line]
    tables: set[str] = set()
    files: set[str] = set()
    remote: set[tuple[str, tuple[str, ...]]] = set()
    calls = [_Call("")]
    previous, dialect = "", script.dialect
    for index, token in enumerate(tokens):
        text = token.text
        if token.kind == "ref":
            param = script.params.get(token.name)
            if (value := built_in_value(script, token, values)) is not None:
                text = dialect.literal(value)
            elif param and param.rules.in_sql:
                text = spelled(script, token, values, previous)
            elif param and param.type == "file" and calls[-1].function in dialect.file_functions:
                text = f"getvariable({literal(param.name)})"
                files.add(param.name)
            elif param and param.type == "connection" and script.kind == "source":
                text = dialect.catalog(param.name)
                remote.add((param.name, table_after(script, tokens, index, values)))
            elif param is None or script.kind == "source":
                text = dialect.table(tokens, index)
                tables.add(token.name)
            else:
                raise NodeError(f"{token.text} is a {param.type}, which can't stand here.", token.line)
            if parts and not parts[-1].endswith((" ", "\n", "(", "[", ".")):
                text = " " + text  # `e{{ x }}` must not become an escape string
        elif token.kind in ("comment", "block_comment"):
            text = dialect.comment(text)
        elif token.text == "(":
            calls.append(_Call(previous))
        elif token.text == ")" and len(calls) > 1:
            call = calls.pop()
            defaults = dialect.file_functions.get(call.function, {})
            added = [f"{name} = {value}" for name, value in defaults.items() if name not in call.words]
            text = ("" if previous in (",", "(") or not added else ", ") + ", ".join(added) + ")"
        elif parts and previous == "{{}}" and token.is_code and token.kind != "symbol" and parts[-1].strip():
            text = " " + text
        if token.is_code:
            previous = "{{}}" if token.kind == "ref" else token.keyword.lower()
            calls[-1].words.add(previous)
        parts.append(text)
        lines += [token.line + (0 if token.kind == "ref" else n) for n in range(1, text.count("\n") + 1)]
    return Query("".join(parts), tuple(lines), frozenset(tables), frozenset(files), frozenset(remote))


def query_around(expression: str, dialect: Dialect) -> Query:
    """For inspecting it. Raises NodeError."""
    try:
        sql = f"SELECT {dialect.expression(expression)}"
    except ValueError as error:
        raise NodeError(str(error)) from None
    return Query(sql, (1,) * (sql.count("\n") + 1))
