"""Reads the directives of a node's SQL. Pure text work: it needs neither DuckDB nor the rest of the project."""

import re
from typing import Literal, cast

from querylane_tui.core.problems import unknown
from querylane_tui.core.sql.dialect import DUCKDB, Dialect
from querylane_tui.core.sql.node_kinds import NODE_KINDS
from querylane_tui.core.sql.parameters import NAME, parse_param
from querylane_tui.core.sql.scanner import Token
from querylane_tui.core.sql.script import BARE_OUTPUT, BUILT_IN_NAMES, MESSAGE_EXAMPLE, VARIABLE, Block, Script
from querylane_tui.core.wording import one_of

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
_QUOTED_REF = re.compile(r"""[eErR]?['"`][%_\s]*\{\{\s*([\w.]+)\s*\}\}[%_\s]*['"`]""")


def parse_script(text: str, file: str, dialect: Dialect = DUCKDB) -> Script:
    """Reads a node's SQL file. It never raises: mistakes are in the script's `problems`."""
    script = Script(file, dialect)
    bare = block = Block("output", BARE_OUTPUT, 1)
    code: list[str] = []
    declared: dict[str, int] = {}
    previous: Token | None = None
    for token in dialect.scan(text):
        match = _directive_in(token)
        alone = match and _starts_its_line(previous)
        previous = token
        if match and alone:
            try:
                block = apply_directive(script, match[1], match[2], token.line, declared) or block
            except ValueError as error:
                script.complain(token.line, str(error))
            if match[1] in ("label", "description"):
                continue
        elif match and match[1].lower() in DIRECTIVES:
            script.complain(token.line, f"Put `-- @{match[1]}` alone on its line, or it has no effect.")
        elif token.kind == "unclosed":
            what = "comment" if token.text[0] == "/" else "quote"
            script.complain(token.line, f"This {what} is never closed.")
        if token.kind != "space":
            code.append(token.text)
        block.tokens.append(token)
    script.code = "\n".join(code)
    # After a misread directive, further complaints would only follow from the first.
    if not script.problems:
        _settle_blocks(script, bare)
        check_declarations(script)
    if not script.problems:
        for block in script.blocks:
            _check_refs(script, block)
    return script


def apply_directive(script: Script, directive: str, rest: str, line: int, declared: dict[str, int]) -> Block | None:
    """Takes one directive into the script. Returns the block that it starts, if any."""

    def declare(name: str, namespace: str = "") -> str:
        if not re.fullmatch(NAME, name):
            raise ValueError(f"`-- @{directive}` needs one name of letters, digits and _, not '{name}'.")
        first = declared.setdefault(namespace + name.lower(), line)
        if first != line:
            raise ValueError(f"'{name}' is already declared on line {first}.")
        return name

    block = None
    match directive:
        case "kind":
            declare("kind", "@")
            if rest not in NODE_KINDS:
                raise ValueError(unknown("kind", rest, NODE_KINDS))
            script.kind = NODE_KINDS[rest]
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
            if native:
                block = Block("output", declare(native[1]), line, connection=native[2])
            else:
                block = Block("output", declare(rest), line)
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
    first = next((token for token in bare.tokens if token.is_code and token.text != ";"), None)
    if first:
        bare.line = first.line
        if script.outputs:
            script.complain(bare.line, "This query needs a name: put `-- @output name` above it.")
        elif BARE_OUTPUT in map(str.lower, script.names) and not script.kind.writes_outside:
            script.complain(bare.line, f"'{BARE_OUTPUT}' is taken: put `-- @output name` above this query.")
        script.blocks.insert(0, bare)
    if not script.outputs:
        if script.kind.writes_outside:
            needs = "a write, such as COPY (…) TO {{ destination }}"
        else:
            needs = "a query"
        script.complain(1, f"This node needs {needs}.")
    for block in script.blocks:
        if block.role == "output" and script.kind.writes_outside:
            block.role = "write"
        code = [index for index, token in enumerate(block.tokens) if token.is_code and token.text != ";"]
        if not code:
            complaint = f"{block.title} has no query below it."
            if block.role == "message":
                complaint += f" Try: {MESSAGE_EXAMPLE}"
            script.complain(block.line, complaint)
            continue
        block.tokens = block.tokens[code[0] : code[-1] + 1]
        end = next((index for index, token in enumerate(block.tokens) if token.text == ";"), None)
        if end is not None:
            second = next(token for token in block.tokens[end:] if token.is_code and token.text != ";")
            script.complain(
                second.line,
                "A block holds one statement. Put `-- @output name`, `-- @message` or `-- @test name` above this one.",
            )


def _directive_in(token: Token) -> re.Match[str] | None:
    if token.kind != "comment":
        return None
    return DIRECTIVE.fullmatch(token.text.rstrip())


def _starts_its_line(previous: Token | None) -> bool:
    if previous is None:
        return True
    return previous.kind == "space" and (previous.start == 0 or "\n" in previous.text)


def check_declarations(script: Script) -> None:
    connections = [param.name for param in script.params.values() if param.type == "connection"]
    for block in script.blocks:
        if block.connection and not script.kind.reads_outside:
            script.complain(block.line, "Only a source runs a query on a connection: add `-- @kind source`.")
        elif block.connection and block.connection not in connections:
            advice = f" Declare it: `-- @param {block.connection}: connection`."
            script.complain(block.line, unknown("connection parameter", block.connection, connections) + advice)
    for param in script.params.values():
        rules = param.rules
        if rules.is_resource and param.type not in script.kind.resource_types:
            kinds = [f"`-- @kind {kind.name}`" for kind in NODE_KINDS.values() if param.type in kind.resource_types]
            script.complain(param.line, f"A {param.type} parameter needs {one_of(kinds)}.")
        elif param.argument and rules.argument.endswith("input") and param.argument not in script.inputs:
            script.complain(param.line, unknown("input", param.argument, script.inputs))
        elif param.argument and rules.argument.endswith("connection") and param.argument not in connections:
            script.complain(param.line, unknown("connection parameter", param.argument, connections))


def _check_refs(script: Script, block: Block) -> None:
    names = [*script.names, *BUILT_IN_NAMES]
    later_outputs = set(script.outputs) - set(script.outputs_visible_to(block))
    for token in block.tokens:
        if token.kind == "ref" and token.name not in names and not script.built_in(token):
            complaint = unknown("name", token.name, names)
            if token.name.isidentifier():
                complaint += f" Declare it with `-- @input {token.name}` or `-- @param {token.name}: text`."
            elif called := re.match(r"""(?:ref|source)\s*\(.*?(\w+)['"]\s*\)""", token.name):
                complaint = (
                    f"A node reads another as an input: write `-- @input {called[1]}` at the top,"
                    f" and {{{{ {called[1]} }}}} in the place of {token.text}."
                )
            script.complain(token.line, complaint)
        elif token.kind == "ref" and token.name in later_outputs:
            script.complain(token.line, f"An output reads only the outputs above it, and '{token.name}' isn't one.")
        elif token.kind in ("string", "quoted"):
            quoted = _QUOTED_REF.fullmatch(token.text)
            if quoted and (quoted[1] in names or quoted[1].startswith(VARIABLE)):
                advice = f"Write {{{{ {quoted[1]} }}}} without quotes, and join text to it with ||."
                script.complain(token.line, f"{token.text} is plain text, not the value. {advice}")
