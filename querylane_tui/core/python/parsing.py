"""Reads a Python node's directives and the signature of its `run`. It never executes the code."""

import ast
import io
import re
import tokenize
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from difflib import get_close_matches
from pathlib import PurePosixPath

from querylane_tui.core.problems import unknown
from querylane_tui.core.sql.directives import DIRECTIVES, apply_directive, check_declarations
from querylane_tui.core.sql.scanner import Token
from querylane_tui.core.sql.script import BARE_OUTPUT, BUILT_IN_NAMES, Block, Program, Script

DIRECTIVE = re.compile(r"#+\s*@\s*(\w+)\s*(.*?)\s*")
MESSAGE = "message"
"""The name under which `run` can ask for a function that emits messages."""
ReadFile = Callable[[str], str | None]
"""Returns the text at a path in the project, or None if there is no such file."""

_SIGN_OF_A_NODE = re.compile(rf"^((async\s+)?def\s+run\b|#+\s*@\s*({'|'.join(DIRECTIVES)})\b)", re.MULTILINE)
_ONLY_IN_SQL = {
    "message": f'In Python, give `run` the argument {MESSAGE}, and call {MESSAGE}("warning", "some text").',
    "test": "A test is SQL. Use a check in job.toml, or put the test in a node below.",
}


def is_python(file: str) -> bool:
    return file.lower().endswith(".py")


def looks_like_a_node(text: str) -> bool:
    """Any other Python file is a module, for nodes to import."""
    return bool(_SIGN_OF_A_NODE.search(text))


def import_folders(file: str) -> list[PurePosixPath]:
    """Returns the folders of the project from which a node can import: its own, and each one above it but `jobs`."""
    return [folder for folder in PurePosixPath(file).parents if folder.as_posix() != "jobs"]


def parse_python(text: str, file: str, read: ReadFile) -> Script:
    """Mistakes are in the script's `problems`. Raises InvalidProject only if `read` does."""
    script = Script(file)
    try:
        module = _parse(text)
    except SyntaxError as error:
        script.complain(error.lineno or 1, f"Not valid Python: {error.msg}.")
        return script
    code = _take_directives(script, text)
    runs = [each for each in module.body if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)]
    run = next((each for each in reversed(runs) if each.name == "run"), None)
    if run is None:
        script.complain(1, "A Python node needs `def run(...)`. To make the file a module, start its name with _.")
    if run is None or script.problems:
        return script
    script.modules = _local_modules(module, file, read)
    script.code = "\n".join([*code, *script.modules.values()])
    arguments = _arguments_of(run, script)
    _settle_blocks(script, run.lineno, arguments)
    check_declarations(script)
    _check_resources(script)
    emits_messages = MESSAGE in arguments and MESSAGE not in script.names
    script.program = Program(file, text, run.lineno, arguments, tuple(script.outputs), emits_messages)
    script.problems = [replace(each, text=each.text.replace("`-- @", "`# @")) for each in script.problems]
    return script


def _parse(text: str) -> ast.Module:
    """Raises SyntaxError."""
    with warnings.catch_warnings(action="ignore"):  # one would write over the app
        try:
            return ast.parse(text)
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError(str(error) or "it is nested too deeply") from None


def _take_directives(script: Script, text: str) -> list[str]:
    """Returns the lines of the text, without those of the label and the description."""
    lines: dict[int, str] = dict(enumerate(text.split("\n"), 1))
    declared: dict[str, int] = {}
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        match = DIRECTIVE.fullmatch(token.string) if token.type == tokenize.COMMENT else None
        # Any other word after the @ is a decorator that has been commented out.
        if not match or not get_close_matches(match[1].lower(), DIRECTIVES, cutoff=0.75):
            continue
        line, column = token.start
        try:
            if token.line[:column].strip():
                raise ValueError(f"Put `# @{match[1]}` alone on its line, or it has no effect.")
            if match[1] in _ONLY_IN_SQL:
                raise ValueError(_ONLY_IN_SQL[match[1]])
            apply_directive(script, match[1], match[2], line, declared)
        except ValueError as error:
            script.complain(line, str(error).replace("`-- @", "`# @"))
        if match[1] in ("label", "description"):
            del lines[line]
    return list(lines.values())


def _arguments_of(run: ast.FunctionDef | ast.AsyncFunctionDef, script: Script) -> tuple[str, ...]:
    """Returns the names that `run` is to be given, and complains where it and the directives disagree."""
    signature = run.args
    declared = script.inputs | {name: param.line for name, param in script.params.items()}
    offered = [*declared, *BUILT_IN_NAMES, MESSAGE]
    taken = [each.arg for each in (*signature.args, *signature.kwonlyargs)]
    required = [each.arg for each in signature.args[: len(signature.args) - len(signature.defaults)]]
    required += [
        each.arg for each, default in zip(signature.kwonlyargs, signature.kw_defaults, strict=True) if not default
    ]
    if signature.posonlyargs:
        script.complain(run.lineno, "`run` gets its arguments by name, so take the / out.")
    for name in required:
        if name not in offered:
            advice = f" Declare it with `# @input {name}` or `# @param {name}: text`."
            script.complain(run.lineno, unknown("name", name, offered) + advice)
    if not script.problems and not signature.kwarg:
        for name in declared.keys() - taken:
            script.complain(declared[name], f"`run` has no argument {name}. Add it, or take this line out.")
    return tuple(name for name in dict.fromkeys(offered) if name in declared or name in taken)


def _settle_blocks(script: Script, line: int, arguments: tuple[str, ...]) -> None:
    for block in script.blocks:
        if script.kind.writes_outside:
            script.complain(block.line, "An export has no outputs.")
        elif block.connection:
            script.complain(block.line, "Only SQL runs on a connection. Take the `on` out.")
    if not script.blocks:
        if BARE_OUTPUT in map(str.lower, script.names) and not script.kind.writes_outside:
            script.complain(line, f"'{BARE_OUTPUT}' is taken: name what `run` returns with `# @output name`.")
        script.blocks.append(Block("write" if script.kind.writes_outside else "output", BARE_OUTPUT, line))
    for block in script.blocks:
        block.line = line
        block.is_python = True
        block.tokens = [Token("ref", f"{{{{ {name} }}}}", line, 0) for name in arguments]


def _check_resources(script: Script) -> None:
    if not script.kind.writes_outside:
        return
    destinations = [param for param in script.params.values() if param.type == "destination"]
    for param in destinations[1:]:
        script.complain(param.line, "A Python export writes one destination. Add a node for this one.")
    for param in script.params.values():
        if param.type in ("request", "table"):
            advice = f"Write a {param.type} from a SQL export, or take the settings as a connection."
            script.complain(param.line, f"A Python export can't take a {param.type}. {advice}")


def _local_modules(node: ast.Module, file: str, read: ReadFile) -> dict[str, str]:
    """Returns the text of each of the project's modules that the node imports, at first or second hand, by its path."""
    found: dict[str, str] = {}
    folders = import_folders(file)
    pending = [(node, file)]
    while pending:
        module, importer = pending.pop()
        for path in _files_imported_by(module, PurePosixPath(importer), folders):
            text = None if path in found or path == file else read(path)
            if text is None:
                continue
            found[path] = text
            try:
                pending.append((_parse(text), path))
            except SyntaxError:
                continue  # importing it will say so
    return dict(sorted(found.items()))


def _files_imported_by(module: ast.Module, importer: PurePosixPath, folders: list[PurePosixPath]) -> Iterator[str]:
    """Yields each path at which something that the module imports could be."""
    for statement in ast.walk(module):
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            continue
        starts = folders
        package = []
        if isinstance(statement, ast.ImportFrom):
            package = statement.module.split(".") if statement.module else []
            if statement.level:
                starts = list(importer.parents)[statement.level - 1 : statement.level]
        for alias in statement.names:
            parts = [*package, *alias.name.split(".")]
            for stem in (start.joinpath(*parts[:length]) for start in starts for length in range(1, len(parts) + 1)):
                yield from (f"{stem}.py", f"{stem}/__init__.py")
