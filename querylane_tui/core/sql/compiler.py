"""Turns a block and its parameter values into the SQL that runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from msgspec import Struct

from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.dialect import Dialect
from querylane_tui.core.sql.parameters import as_list
from querylane_tui.core.sql.quoting import literal
from querylane_tui.core.sql.scanner import Token, scan
from querylane_tui.core.sql.script import Block, Script

_A_REF = "{{}}"


@dataclass(frozen=True)
class Query:
    sql: str
    lines: tuple[int, ...]
    """For each line of `sql`, the line of the file that it came from."""
    tables: frozenset[str] = frozenset()
    """The inputs, outputs and resources that the query reads as tables."""
    files: frozenset[str] = frozenset()
    """The file parameters that the query hands to one of DuckDB's own readers."""
    remote: frozenset[tuple[str, tuple[str, ...]]] = frozenset()
    """The tables that the query reads through a connection parameter."""
    as_schemas: frozenset[tuple[tuple[str, ...], str]] = frozenset()
    """The inputs and resources that a query outside a node calls `schema.table` or `table`, each after that name."""
    as_catalogs: frozenset[tuple[tuple[str, ...], str]] = frozenset()
    """Those that it calls `catalog.table` or `catalog.schema.table`."""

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
    """The table of an INSERT."""
    columns: Sequence[str] | None = None
    """The columns that an INSERT lists. It is None for BY NAME."""
    native: Sequence[tuple[str, Any]] = ()
    """The pieces of a query that runs on a connection: its text, names and values."""

    @property
    def needs_data_for_its_columns(self) -> bool:
        query = self.query
        if self.block.is_python or self.native or query.files or query.remote or query.as_catalogs:
            return True
        return "PIVOT" in query.sql.upper() and any(token.keyword.startswith("PIVOT") for token in scan(query.sql))


class _Call(Struct):
    """A bracket that is still open: the word before it, and the words inside it so far."""

    function: str
    words: set[str] = set()


def name_of(script: Script, token: Token, values: Mapping[str, Any]) -> list[str]:
    """Returns the names that a word, a quoted name or a parameter stands for. Raises NodeError."""
    param = script.param_of(token)
    if param and param.rules.in_sql == "names":
        return as_list(values[param.name])
    if token.kind == "word":
        return [token.text]
    if token.kind == "quoted":
        quote = token.text[0]
        return [token.text[1:-1].replace(quote * 2, quote)]
    raise NodeError(f"Expected a name, and found {token.text}", token.line)


def built_in_value(script: Script, token: Token, values: Mapping[str, Any]) -> Any:
    """Returns the value of a built-in name such as `{{ run_date }}`, or None for any other token."""
    name, format = script.built_in(token) or ("", "")
    if format:
        return values[name].strftime(format)
    return values.get(name)


def table_after(script: Script, tokens: Sequence[Token], index: int, values: Mapping[str, Any]) -> tuple[str, ...]:
    """Reads the `.table` or `.schema.table` that follows a connection. Raises NodeError."""
    following = list(islice((token for token in islice(tokens, index + 1, None) if token.is_code), 4))
    parts: list[str] = []
    while following[1:] and following[0].keyword == ".":
        parts += name_of(script, following[1], values)[:1]
        following = following[2:]
    if not parts:
        raise NodeError(f"A connection needs a table after it: {tokens[index].text}.schema.table", tokens[index].line)
    return tuple(parts)


def spelled(script: Script, token: Token, values: Mapping[str, Any], after: str = "") -> str:
    """Returns a parameter's value as SQL. Raises NodeError."""
    try:
        return script.dialect.parameter(script.params[token.name], values[token.name], after)
    except ValueError as error:
        raise NodeError(f"Parameter '{token.name}': {error}", token.line) from None


def render(script: Script, tokens: Sequence[Token], values: Mapping[str, Any]) -> Query:
    """Replaces each `{{ name }}` among the tokens with SQL. Raises NodeError."""
    return _Renderer(script, tokens, values).render()


class _Renderer:
    def __init__(self, script: Script, tokens: Sequence[Token], values: Mapping[str, Any]) -> None:
        self._script = script
        self._dialect = script.dialect
        self._tokens = tokens
        self._values = values
        self._tables: set[str] = set()
        self._files: set[str] = set()
        self._remote: set[tuple[str, tuple[str, ...]]] = set()
        self._parts: list[str] = []
        self._calls = [_Call("")]
        self._previous_word = ""

    def render(self) -> Query:
        lines = [self._tokens[0].line]
        for index, token in enumerate(self._tokens):
            text = self._text_of(index, token)
            self._parts.append(text)
            if token.is_code:
                self._previous_word = _A_REF if token.kind == "ref" else token.keyword.lower()
                self._calls[-1].words.add(self._previous_word)
            line_ends = text.count("\n")
            if token.kind == "ref":
                lines += [token.line] * line_ends
            else:
                lines += range(token.line + 1, token.line + 1 + line_ends)
        sql = "".join(self._parts)
        return Query(sql, tuple(lines), frozenset(self._tables), frozenset(self._files), frozenset(self._remote))

    def _text_of(self, index: int, token: Token) -> str:
        if token.kind == "ref":
            sql = self._ref(index, token)
            # Without the space, `e{{ x }}` would become an escape string.
            if self._parts and not self._parts[-1].endswith((" ", "\n", "(", "[", ".")):
                return " " + sql
            return sql
        if token.kind in ("comment", "block_comment"):
            return self._dialect.comment(token.text)
        if token.text == "(":
            self._calls.append(_Call(self._previous_word))
        elif token.text == ")" and len(self._calls) > 1:
            return self._default_arguments(self._calls.pop()) + ")"
        elif self._previous_word == _A_REF and token.is_code and token.kind != "symbol" and self._parts[-1].strip():
            return " " + token.text
        return token.text

    def _ref(self, index: int, token: Token) -> str:
        script = self._script
        param = script.params.get(token.name)
        built_in = built_in_value(script, token, self._values)
        if isinstance(built_in, list):
            of_text = all(isinstance(each, str) for each in built_in)
            return self._dialect.listed(built_in, of_text=of_text, after=self._previous_word)
        if built_in is not None:
            return self._dialect.literal(built_in)
        if param and param.rules.in_sql:
            return spelled(script, token, self._values, self._previous_word)
        if param and param.type == "file" and self._calls[-1].function in self._dialect.file_functions:
            self._files.add(param.name)
            return f"getvariable({literal(param.name)})"
        if param and not script.kind.reads_outside:
            raise NodeError(f"{token.text} is a {param.type}, which can't stand here.", token.line)
        if param and param.type == "connection":
            self._remote.add((param.name, table_after(script, self._tokens, index, self._values)))
            return self._dialect.catalog(param.name)
        self._tables.add(token.name)
        return self._dialect.table(self._tokens, index)

    def _default_arguments(self, call: _Call) -> str:
        """Returns the safe settings for a file reader, leaving out those that the user has given."""
        defaults = self._dialect.file_functions.get(call.function, {})
        added = ", ".join(f"{name} = {value}" for name, value in defaults.items() if name not in call.words)
        if added and self._previous_word not in (",", "("):
            return ", " + added
        return added


def query_around(expression: str, dialect: Dialect) -> Query:
    """Wraps an expression in a SELECT, so that it can be inspected. Raises NodeError."""
    try:
        sql = f"SELECT {dialect.expression(expression)}"
    except ValueError as error:
        raise NodeError(str(error)) from None
    return Query(sql, (1,) * (sql.count("\n") + 1))
