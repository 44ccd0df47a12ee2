"""Turns a block and its parameter values into the SQL that runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.quoting import literal, node_table
from querylane_tui.core.sql.scanner import Token, nesting
from querylane_tui.core.sql.script import Block, Script

# Unless told, these type a column by its first rows and drop columns that only later files have.
_WHOLE_INPUT = {"sample_size": "-1", "union_by_name": "true"}
FILE_FUNCTIONS: dict[str, dict[str, str]] = {
    **dict.fromkeys(["read_csv", "read_csv_auto"], _WHOLE_INPUT),
    **dict.fromkeys(["read_json", "read_json_auto", "read_ndjson", "read_ndjson_auto"], _WHOLE_INPUT),
    **{name: {"union_by_name": "true"} for name in ("read_parquet", "parquet_scan")},
    **{name: {} for name in ("read_json_objects", "read_json_objects_auto", "read_ndjson_objects")},
    **{name: {} for name in ("read_text", "read_blob", "sniff_csv")},
    **{f"parquet_{name}": {} for name in ("schema", "metadata", "file_metadata", "kv_metadata")},
}
_SPLITTING_OPTIONS = {"PARTITION_BY", "PER_THREAD_OUTPUT", "FILE_SIZE_BYTES", "ROW_GROUPS_PER_FILE", "APPEND"}


@dataclass(frozen=True)
class Query:
    sql: str
    lines: tuple[int, ...]
    """For each line of `sql`, the line of the file that it came from."""
    tables: frozenset[str] = frozenset()
    """The inputs, outputs and resources that it reads as tables."""
    files: frozenset[str] = frozenset()
    """The files that it hands to one of DuckDB's own readers."""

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


@dataclass
class _Call:
    function: str
    words: set[str] = field(default_factory=set)


def compile_block(script: Script, block: Block, values: Mapping[str, Any]) -> Step:
    """Raises NodeError."""
    if block.role == "write":
        return _compile_write(script, block, values)
    return Step(block, _render(script, block.tokens, values))


def _compile_write(script: Script, block: Block, values: Mapping[str, Any]) -> Step:
    tokens = block.tokens
    usage = "An export's statement is COPY (query) TO {{ name }}, where name is a `destination` parameter."
    depth, top = 0, []
    for index, token in enumerate(tokens):
        if depth == 0 and token.is_code:
            top.append(index)
        depth += nesting(token)
    words = [tokens[index].keyword or tokens[index].kind for index in top]
    if words[:4] not in (["COPY", "(", "TO", "ref"], ["COPY", "ref", "TO", "ref"]) or words[4:] not in (
        [],
        ["("],
        ["WITH", "("],
    ):
        raise NodeError(usage, tokens[0].line)
    target = script.params.get(tokens[top[3]].name)
    if target is None or target.rules.node_kind != "export":
        raise NodeError(usage, tokens[top[3]].line)
    rows = [tokens[0]._replace(text="FROM "), tokens[top[1]]] if words[1] == "ref" else tokens[top[1] : top[2]]
    options = tokens[top[-1] + 1 : -1] if words[4:] else []
    for token in options:
        if token.keyword in _SPLITTING_OPTIONS:
            raise NodeError(f"{token.keyword} isn't allowed: an export is one file that appears whole.", token.line)
    return Step(
        block, _render(script, rows, values), target.name, _render(script, options, values) if options else None
    )


def _render(script: Script, tokens: Sequence[Token], values: Mapping[str, Any]) -> Query:
    parts: list[str] = []
    lines = [tokens[0].line]
    tables: set[str] = set()
    files: set[str] = set()
    calls = [_Call("")]
    previous = ""
    for token in tokens:
        text = token.text
        if token.kind == "ref":
            param = script.params.get(token.name)
            if param and param.rules.to_sql:
                text = param.rules.to_sql(values[param.name])
            elif param and param.type == "file" and calls[-1].function in FILE_FUNCTIONS:
                text = f"getvariable({literal(param.name)})"
                files.add(param.name)
            elif param is None or param.rules.node_kind == "source":
                text = node_table(token.name)
                tables.add(token.name)
            else:
                raise NodeError(f"{token.text} is a {param.type}, which can't stand here.", token.line)
            if parts and not parts[-1].endswith((" ", "\n", "(", "[", ".")):
                text = " " + text  # `e{{ x }}` must not become an escape string
        elif token.text == "(":
            calls.append(_Call(previous))
        elif token.text == ")" and len(calls) > 1:
            call = calls.pop()
            defaults = FILE_FUNCTIONS.get(call.function, {})
            added = [f"{name} = {value}" for name, value in defaults.items() if name not in call.words]
            text = ("" if previous in (",", "(") or not added else ", ") + ", ".join(added) + ")"
        elif parts and previous == "{{}}" and token.is_code and token.kind != "symbol" and parts[-1].strip():
            text = " " + text
        if token.is_code:
            previous = "{{}}" if token.kind == "ref" else token.keyword.lower()
            calls[-1].words.add(previous)
        parts.append(text)
        lines += [token.line + (0 if token.kind == "ref" else n) for n in range(1, text.count("\n") + 1)]
    return Query("".join(parts), tuple(lines), frozenset(tables), frozenset(files))
