"""The blocks that aren't a plain query: an export's write, and a query in another database's dialect."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.compiler import Query, Step, built_in_value, name_of, render, spelled, table_after
from querylane_tui.core.sql.dialect import DUCKDB
from querylane_tui.core.sql.scanner import Token, nesting
from querylane_tui.core.sql.script import Block, Script

_SPLITTING_OPTIONS = {"PARTITION_BY", "PER_THREAD_OUTPUT", "FILE_SIZE_BYTES", "ROW_GROUPS_PER_FILE", "APPEND"}
_QUERY_STARTS = {"SELECT", "WITH", "VALUES", "TABLE", "FROM", "PIVOT", "UNPIVOT", "SUMMARIZE", "DESCRIBE", "SHOW", "("}
_MARK = "\0"
_USAGE = (
    "An export's statement is COPY (query) TO {{ name }}, where name is a destination, request or table,"
    " or INSERT INTO {{ connection }}.schema.table query."
)


def compile_block(script: Script, block: Block, values: Mapping[str, Any]) -> Step:
    """Raises NodeError."""
    if block.connection:
        return _native(script, block, values)
    if block.role != "write":
        return Step(block, render(script, block.tokens, values))
    return (_insert if block.tokens[0].keyword == "INSERT" else _copy)(script, block, values)


def bind_native(step: Step, placeholder: str, quote: Callable[[str], str]) -> tuple[str, list[Any]]:
    """A native query's text for a driver, and the values that it binds."""
    parts: list[str] = []
    bound: list[Any] = []
    for kind, value in step.native:
        if kind == "names":
            parts.append(", ".join(map(quote, value)))
        elif kind == "value":
            items = value if isinstance(value, list) else [value]
            marks = ", ".join([_MARK] * len(items))
            parts.append(f"({marks})" if isinstance(value, list) else marks)
            bound += items
        else:
            parts.append(value)
    text = "".join(parts)
    return (text.replace("%", "%%") if bound and placeholder == "%s" else text).replace(_MARK, placeholder), bound


def _top_level(tokens: Sequence[Token]) -> list[int]:
    depth, top = 0, []
    for index, token in enumerate(tokens):
        if depth == 0 and token.is_code:
            top.append(index)
        depth += nesting(token)
    return top


def _copy(script: Script, block: Block, values: Mapping[str, Any]) -> Step:
    tokens = block.tokens
    top = _top_level(tokens)
    words = [tokens[index].keyword or tokens[index].kind for index in top]
    if words[:4] not in (["COPY", "(", "TO", "ref"], ["COPY", "ref", "TO", "ref"]) or words[4:] not in (
        [],
        ["("],
        ["WITH", "("],
    ):
        raise NodeError(_USAGE, tokens[0].line)
    target = script.params.get(tokens[top[3]].name)
    if target is None or target.type not in ("destination", "request", "table"):
        raise NodeError(_USAGE, tokens[top[3]].line)
    rows = [tokens[0]._replace(text="SELECT * FROM "), tokens[top[1]]] if words[1] == "ref" else tokens[top[1] : top[2]]
    options = tokens[top[-1] + 1 : -1] if words[4:] else []
    for token in options:
        if target.type != "destination":
            raise NodeError(f"COPY to a {target.type} takes no options; its settings are in the parameter.", token.line)
        if token.keyword in _SPLITTING_OPTIONS:
            raise NodeError(f"{token.keyword} isn't allowed: an export is one file that appears whole.", token.line)
    # Whichever engine makes the rows, the options are those of the writer on this machine.
    settings = render(replace(script, dialect=DUCKDB), options, values) if options else None
    return Step(block, render(script, rows, values), target.name, settings)


def _insert(script: Script, block: Block, values: Mapping[str, Any]) -> Step:
    tokens = block.tokens
    code = [index for index, token in enumerate(tokens) if token.is_code]
    named = len(code) > 2 and tokens[code[1]].keyword == "INTO" and tokens[code[2]].kind == "ref"
    target = script.params.get(tokens[code[2]].name) if named else None
    if target is None or target.type != "connection":
        raise NodeError(_USAGE, tokens[0].line)
    table = table_after(script, tokens, code[2], values)
    rest = code[3 + 2 * len(table) :]
    words = [tokens[index].keyword for index in rest]
    columns: list[str] | None = []
    if words[:1] == ["("] and ")" in words and words[1] not in _QUERY_STARTS:
        listed = [tokens[index] for index in rest[1 : words.index(")")] if tokens[index].keyword != ","]
        columns = [name for token in listed for name in name_of(script, token, values)]
        rest = rest[words.index(")") + 1 :]
    elif words[:2] in (["BY", "NAME"], ["BY", "POSITION"]):
        columns, rest = None if words[1] == "NAME" else [], rest[2:]
    if not rest:
        raise NodeError(_USAGE, tokens[0].line)
    return Step(block, render(script, tokens[rest[0] :], values), target.name, table=table, columns=columns)


def _native(script: Script, block: Block, values: Mapping[str, Any]) -> Step:
    """We can't parse it, so its transaction is read-only, and what would get around that is refused by its words."""
    if block.tokens[0].keyword not in _QUERY_STARTS:
        raise NodeError(
            f"{block.tokens[0].text} isn't allowed here: a query on a connection only reads.", block.tokens[0].line
        )
    pieces: list[tuple[str, Any]] = []
    shown: list[str] = []
    for token in block.tokens:
        param = script.params.get(token.name) if token.kind == "ref" else None
        if (
            token.keyword == "INTO"
            or _MARK in token.text
            or (token.kind == "block_comment" and token.text.startswith(("/*!", "/*M!")))
        ):
            has_a_hash = any(each.line == token.line and "#" in each.text for each in block.tokens)
            advice = " If it is in a comment, start that with `--`." * has_a_hash
            raise NodeError(
                f"{token.text[:4]} isn't allowed here: a query on a connection only reads.{advice}", token.line
            )
        if token.kind != "ref":
            pieces.append(("text", token.text))
        elif (value := built_in_value(script, token, values)) is not None:
            pieces.append(("value", value))
        elif param is None or not param.rules.in_sql:
            raise NodeError(
                f"{token.text} isn't on the connection. Read it in another output, without `on`.", token.line
            )
        elif values[param.name] == []:
            raise NodeError(f"{token.text} is an empty list, which this database can't take.", token.line)
        elif param.type in ("identifier", "column", "list<column>"):
            pieces.append(("names", name_of(script, token, values)))
        else:
            pieces.append(
                ("text", spelled(script, token, values))
                if param.type == "expression"
                else ("value", values[param.name])
            )
        shown.append(spelled(script, token, values) if param and param.rules.in_sql else token.text)
    return Step(block, Query("".join(shown), (block.tokens[0].line,)), native=pieces)
