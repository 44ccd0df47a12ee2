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
_ONLY_READS = "isn't allowed here: a query on a connection only reads."
_USAGE = (
    "An export's statement is COPY (query) TO {{ name }}, where name is a destination, request or table,"
    " or INSERT INTO {{ connection }}.schema.table query."
)


def compile_block(script: Script, block: Block, values: Mapping[str, Any]) -> Step:
    """Turns a block into a step that an engine can run. Raises NodeError."""
    if block.is_python:
        return _python(script, block)
    if block.connection:
        return _native(script, block, values)
    if block.role != "write":
        return Step(block, render(script, block.tokens, values))
    if block.tokens[0].keyword == "INSERT":
        return _insert(script, block, values)
    return _copy(script, block, values)


def bind_native(step: Step, placeholder: str, quote: Callable[[str], str]) -> tuple[str, list[Any]]:
    """Returns a native query's text for a driver, and the values to bind to it."""
    parts: list[str] = []
    bound: list[Any] = []
    for kind, value in step.native:
        if kind == "names":
            parts.append(", ".join(map(quote, value)))
        elif kind == "value" and isinstance(value, list):
            parts.append(f"({', '.join([_MARK] * len(value))})")
            bound += value
        elif kind == "value":
            parts.append(_MARK)
            bound.append(value)
        else:
            parts.append(value)
    text = "".join(parts)
    if bound and placeholder == "%s":
        text = text.replace("%", "%%")
    return text.replace(_MARK, placeholder), bound


def _python(script: Script, block: Block) -> Step:
    """Returns a step without SQL, whose query only says what the function is given."""
    types = {name: param.type for name, param in script.params.items()}
    fetched = [name for name, type in types.items() if type in ("request", "table")]
    files = [name for name, type in types.items() if type == "file"]
    target = next((name for name, type in types.items() if type == "destination"), None)
    return Step(block, Query("", (block.line,), frozenset([*script.inputs, *fetched]), frozenset(files)), target)


def _top_level(tokens: Sequence[Token]) -> list[int]:
    depth = 0
    top = []
    for index, token in enumerate(tokens):
        if depth == 0 and token.is_code:
            top.append(index)
        depth += nesting(token)
    return top


def _copy(script: Script, block: Block, values: Mapping[str, Any]) -> Step:
    tokens = block.tokens
    top = _top_level(tokens)
    words = [tokens[index].keyword or tokens[index].kind for index in top]
    starts_well = words[:4] in (["COPY", "(", "TO", "ref"], ["COPY", "ref", "TO", "ref"])
    ends_well = words[4:] in ([], ["("], ["WITH", "("])
    if not (starts_well and ends_well):
        raise NodeError(_USAGE, tokens[0].line)
    target = script.params.get(tokens[top[3]].name)
    if target is None or target.type not in ("destination", "request", "table"):
        raise NodeError(_USAGE, tokens[top[3]].line)
    if words[1] == "ref":
        rows = [tokens[0]._replace(text="SELECT * FROM "), tokens[top[1]]]
    else:
        rows = tokens[top[1] : top[2]]
    options = tokens[top[-1] + 1 : -1] if words[4:] else []
    for token in options:
        if target.type != "destination":
            raise NodeError(f"COPY to a {target.type} takes no options; its settings are in the parameter.", token.line)
        if token.keyword in _SPLITTING_OPTIONS:
            advice = "an export is one file that appears whole. For folders, give the destination `partition_by`."
            raise NodeError(f"{token.keyword} isn't allowed: {advice}", token.line)
    # Whichever engine makes the rows, the options are those of the writer on this machine.
    settings = None
    if options:
        settings = render(replace(script, dialect=DUCKDB), options, values)
    return Step(block, render(script, rows, values), target.name, settings)


def _insert(script: Script, block: Block, values: Mapping[str, Any]) -> Step:
    tokens = block.tokens
    code = [index for index, token in enumerate(tokens) if token.is_code]
    target = None
    if len(code) > 2 and tokens[code[1]].keyword == "INTO":
        target = script.param_of(tokens[code[2]])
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
        columns = None if words[1] == "NAME" else []
        rest = rest[2:]
    if not rest:
        raise NodeError(_USAGE, tokens[0].line)
    return Step(block, render(script, tokens[rest[0] :], values), target.name, table=table, columns=columns)


def _native(script: Script, block: Block, values: Mapping[str, Any]) -> Step:
    """Compiles a query in another database's dialect.

    We can't parse it. So its transaction is read-only, and the words that would get around that are refused.
    """
    first = block.tokens[0]
    if first.keyword not in _QUERY_STARTS:
        raise NodeError(f"{first.text} {_ONLY_READS}", first.line)
    pieces: list[tuple[str, Any]] = []
    shown: list[str] = []
    for token in block.tokens:
        _refuse_writing_word(block, token)
        pieces.append(_native_piece(script, token, values))
        param = script.param_of(token)
        if param and param.rules.in_sql:
            shown.append(spelled(script, token, values))
        else:
            shown.append(token.text)
    return Step(block, Query("".join(shown), (first.line,)), native=pieces)


def _refuse_writing_word(block: Block, token: Token) -> None:
    # MySQL runs the text inside these comments.
    is_executable_comment = token.kind == "block_comment" and token.text.startswith(("/*!", "/*M!"))
    if token.keyword != "INTO" and _MARK not in token.text and not is_executable_comment:
        return
    complaint = f"{token.text[:4]} {_ONLY_READS}"
    if any(each.line == token.line and "#" in each.text for each in block.tokens):
        complaint += " If it is in a comment, start that with `--`."
    raise NodeError(complaint, token.line)


def _native_piece(script: Script, token: Token, values: Mapping[str, Any]) -> tuple[str, Any]:
    if token.kind != "ref":
        return "text", token.text
    built_in = built_in_value(script, token, values)
    if built_in == []:
        raise NodeError(f"{token.text} is an empty list, which this database can't take.", token.line)
    if built_in is not None:
        return "value", built_in
    param = script.param_of(token)
    if param is None or param.rules.is_resource:
        raise NodeError(f"{token.text} isn't on the connection. Read it in another output, without `on`.", token.line)
    if values[param.name] == []:
        raise NodeError(f"{token.text} is an empty list, which this database can't take.", token.line)
    if param.rules.in_sql == "names":
        return "names", name_of(script, token, values)
    if param.rules.in_sql == "expression":
        return "text", spelled(script, token, values)
    return "value", values[param.name]
