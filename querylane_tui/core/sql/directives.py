"""Reads the directives of a node's SQL. Pure text work: it needs neither DuckDB nor the rest of the project."""

import re
from typing import Literal, cast, get_args

from querylane_tui.core.problems import unknown
from querylane_tui.core.sql.dialect import DUCKDB, Dialect
from querylane_tui.core.sql.parameters import NAME, parse_param
from querylane_tui.core.sql.scanner import Token
from querylane_tui.core.sql.script import BARE_OUTPUT, BUILT_IN_NAMES, MESSAGE_EXAMPLE, Block, NodeKind, Script

DIRECTIVES = {
    "kind": "source, transform or export",
    "label": "a name to show",
    "description": "what the node does",
    "input": "a table from another node",
    "param": "name: type = default",
    "output": "name, then one query",
    "message": "then level and message",
    "test": "name: error or warning, then failing rows",
}
DIRECTIVE = re.compile(r"--+\s*@\s*(\w+)\s*(.*?)\s*")
_QUOTED_REF = re.compile(r"""[eErR]?['"`][%_\s]*\{\{\s*(\w+)\s*\}\}[%_\s]*['"`]""")


def parse_script(text: str, file: str, dialect: Dialect = DUCKDB) -> Script:
    """Never raises: what is wrong is in `problems`."""
    script = Script(file, dialect)
    bare = block = Block("output", BARE_OUTPUT, 1)
    code: list[str] = []
    declared: dict[str, int] = {}
    previous: Token | None = None
    for token in dialect.scan(text):
        match = DIRECTIVE.fullmatch(token.text.rstrip()) if token.kind == "comment" else None
        alone = previous is None or (previous.kind == "space" and (previous.start == 0 or "\n" in previous.text))
        previous = token
        if match and alone:
            try:
                block = _apply(script, match[1], match[2], token.line, declared) or block
            except ValueError as error:
                script.complain(token.line, str(error))
            if match[1] in ("label", "description"):
                continue
        elif match and match[1].lower() in DIRECTIVES:
            script.complain(token.line, f"Put `-- @{match[1]}` alone on its line, or it has no effect.")
        elif token.kind == "unclosed":
            script.complain(token.line, f"This {'comment' if token.text[0] == '/' else 'quote'} is never closed.")
        if token.kind != "space":
            code.append(token.text)
        block.tokens.append(token)
    script.code = "\n".join(code)
    if not script.problems:  # after a misread directive, the rest would only be its echoes
        _settle_blocks(script, bare)
        _check_declarations(script)
    if not script.problems:
        for block in script.blocks:
            _check_refs(script, block)
    return script


def _apply(script: Script, directive: str, rest: str, line: int, declared: dict[str, int]) -> Block | None:
    """Takes one directive into the script. Returns the block that it starts, if any."""

    def declare(name: str, namespace: str = "") -> str:
        if not re.fullmatch(NAME, name):
            raise ValueError(f"`-- @{directive}` needs one name of letters, digits and _, not '{name}'.")
        if (first := declared.setdefault(namespace + name.lower(), line)) != line:
            raise ValueError(f"'{name}' is already declared on line {first}.")
        return name

    block = None
    match directive:
        case "kind":
            declare("kind", "@")
            if rest not in get_args(NodeKind):
                raise ValueError(unknown("kind", rest, get_args(NodeKind)))
            script.kind = cast(NodeKind, rest)
        case "label":
            script.label = rest
        case "description":
            script.description = f"{script.description} {rest}".strip()
        case "input":
            script.inputs[declare(rest)] = line
        case "param":
            param = parse_param(rest, line)
            script.params[declare(param.name)] = param
        case "output":
            native = re.fullmatch(r"(\S+)\s+on\s+(\S+)", rest)
            block = Block(
                "output", declare(native[1] if native else rest), line, connection=native[2] if native else None
            )
        case "message":
            if rest:
                raise ValueError(f"`-- @message` takes nothing after it. A query goes below: {MESSAGE_EXAMPLE}")
            block = Block("message", str(1 + sum(other.role == "message" for other in script.blocks)), line)
        case "test":
            name, colon, severity = (part.strip() for part in rest.partition(":"))
            if colon and severity not in ("error", "warning"):
                raise ValueError(unknown("severity", severity, ("error", "warning")))
            block = Block("test", declare(name, "test:"), line, cast(Literal["error", "warning"], severity or "error"))
        case _:
            raise ValueError(unknown("directive", f"@{directive}", (f"@{name}" for name in DIRECTIVES)))
    if block:
        script.blocks.append(block)
    return block


def _settle_blocks(script: Script, bare: Block) -> None:
    """Names the bare query, and cuts each block down to its one statement."""
    if first := next((token for token in bare.tokens if token.is_code and token.text != ";"), None):
        bare.line = first.line
        if script.outputs:
            script.complain(bare.line, "This query needs a name: put `-- @output name` above it.")
        elif BARE_OUTPUT in map(str.lower, script.names) and script.kind != "export":
            script.complain(bare.line, f"'{BARE_OUTPUT}' is taken: put `-- @output name` above this query.")
        script.blocks.insert(0, bare)
    if not script.outputs:
        needs = "a write, such as COPY (…) TO {{ destination }}" if script.kind == "export" else "a query"
        script.complain(1, f"This node needs {needs}.")
    for block in script.blocks:
        if block.role == "output" and script.kind == "export":
            block.role = "write"
        code = [index for index, token in enumerate(block.tokens) if token.is_code and token.text != ";"]
        if not code:
            example = f" Try: {MESSAGE_EXAMPLE}" if block.role == "message" else ""
            script.complain(block.line, f"{block.title} has no query below it.{example}")
            continue
        block.tokens = block.tokens[code[0] : code[-1] + 1]
        end = next((index for index, token in enumerate(block.tokens) if token.keyword == ";"), None)
        if end is not None:
            second = next(token for token in block.tokens[end:] if token.is_code and token.text != ";")
            script.complain(
                second.line,
                "A block holds one statement. Put `-- @output name`, `-- @message` or `-- @test name` above this one.",
            )


def _check_declarations(script: Script) -> None:
    connections = [param.name for param in script.params.values() if param.type == "connection"]
    for block in script.blocks:
        if block.connection and script.kind != "source":
            script.complain(block.line, "Only a source runs a query on a connection: add `-- @kind source`.")
        elif block.connection and block.connection not in connections:
            advice = f" Declare it: `-- @param {block.connection}: connection`."
            script.complain(block.line, unknown("connection parameter", block.connection, connections) + advice)
    for param in script.params.values():
        rules = param.rules
        if rules.node_kinds and script.kind not in rules.node_kinds:
            kinds = " or ".join(f"`-- @kind {kind}`" for kind in rules.node_kinds)
            script.complain(param.line, f"A {param.type} parameter needs {kinds}.")
        elif param.argument and rules.argument.endswith("input") and param.argument not in script.inputs:
            script.complain(param.line, unknown("input", param.argument, script.inputs))
        elif param.argument and rules.argument.endswith("connection") and param.argument not in connections:
            script.complain(param.line, unknown("connection parameter", param.argument, connections))


def _check_refs(script: Script, block: Block) -> None:
    names = [*script.names, *BUILT_IN_NAMES]
    unready = set(script.outputs) - set(script.outputs_visible_to(block))
    for token in block.tokens:
        if token.kind == "ref" and token.name not in names and not script.built_in(token):
            hint = f" Declare it with `-- @input {token.name}` or `-- @param {token.name}: text`."
            script.complain(
                token.line, unknown("name", token.name, names) + (hint if token.name.isidentifier() else "")
            )
        elif token.kind == "ref" and token.name in unready:
            script.complain(token.line, f"An output reads only the outputs above it, and '{token.name}' isn't one.")
        elif token.kind in ("string", "quoted") and (match := _QUOTED_REF.fullmatch(token.text)) and match[1] in names:
            script.complain(
                token.line,
                f"{token.text} is plain text, not the value. Write {{{{ {match[1]} }}}} without quotes, and join text to it with ||.",
            )
