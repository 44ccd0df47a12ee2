"""What could be typed next in a node's SQL, or in the console."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from querylane_tui.core.editing.query_scope import QueryScope, Tables
from querylane_tui.core.sql.dialect import DUCKDB, Dialect
from querylane_tui.core.sql.directives import DIRECTIVES, parse_script
from querylane_tui.core.sql.keywords import KEYWORDS
from querylane_tui.core.sql.macros import Macro
from querylane_tui.core.sql.node_kinds import NODE_KINDS
from querylane_tui.core.sql.parameters import PARAM_TYPES
from querylane_tui.core.sql.script import BUILT_IN_NAMES
from querylane_tui.core.sql.structure import expects_a_table, unquoted
from querylane_tui.store.records import Column

_MOST = 50
_NAME = r'(?:\w+|"[^"]*"|`[^`]*`|\{\{\s*\w+\s*\}\})'
_QUALIFIED_WORD = re.compile(rf"((?:{_NAME}\.)*)(\w*)$")
_LONGEST_NAME = 300


@dataclass(frozen=True)
class Completion:
    label: str
    detail: str
    insert: str
    declaration: str = ""
    """A directive that the text needs once this is inserted."""
    wiring: tuple[str, str] | None = None
    """The input that the directive declares and what it is to read, if its name doesn't say."""


@dataclass(frozen=True)
class Vocabulary:
    tables: Tables = field(default_factory=dict)
    nodes: Sequence[str] = ()
    """The nodes that could become inputs."""
    connections: Mapping[str, str] = field(default_factory=dict)
    """The database connection that each name stands for."""
    functions: Sequence[str] = ()
    reserved: Sequence[str] = ()
    is_console: bool = False
    macros: Sequence[Macro] = ()
    variables: Sequence[str] = ()
    foreign_nodes: Sequence[str] = ()
    """Those of other jobs that could become inputs, as `job/node`."""
    descriptions: Mapping[str, str] = field(default_factory=dict)
    """Those of the tables' columns, by the column's name in lower case."""


def complete(
    text: str, offset: int, known: Vocabulary, *, dialect: Dialect = DUCKDB, asked: bool = False
) -> tuple[int, list[Completion]]:
    """Returns how many characters before `offset` to replace, and what with.

    Unless `asked`, an empty word gets suggestions only after a dot, or where a table comes next.
    """
    line = text[:offset].rpartition("\n")[2][-_LONGEST_NAME:]
    *before, last = dialect.scan(text[:offset] + "x")
    if last.kind == "comment":
        return _in_a_directive(line, known)
    if last.kind == "unclosed":
        return 0, []
    match = re.search(r"\{\{(\s*)(\w*)$", line)
    if match:
        start = "" if match[1] else " "
        end = "" if text[offset:].partition("\n")[0].lstrip().startswith("}}") else " }}"
        return _matching(match[2], _refs(text, known, dialect, start, end))
    match = _QUALIFIED_WORD.search(line)
    assert match
    qualifier = tuple(unquoted(token) for token in dialect.scan(match[1]) if token.text != ".")
    typed = match[2]
    if last.kind == "number" or match[0][:1].isdigit():
        return 0, []
    if expects_a_table([token for token in before if token.start < offset - len(match[0])]):
        scope = QueryScope(text, offset, known.tables, dialect)
        return _matching(typed, _tables(qualifier, text, scope, known, dialect))
    if not (typed or asked or qualifier):
        return 0, []
    scope = QueryScope(text, offset, known.tables, dialect)
    if qualifier:
        return _matching(typed, _columns(scope.columns_of(qualifier), known, dialect))
    found = list(_columns(scope.columns(), known, dialect))
    found += [Completion(alias, "table", f"{_spelled(alias, known, dialect)}.") for alias in scope.aliases()]
    found += _macros(known, as_tables=False)
    if len(typed) > 1 or asked:
        for word in sorted(KEYWORDS, key=lambda word: (len(word), word)):
            found.append(Completion(word, "", word.lower() if typed.islower() else word))
        found += [Completion(name, "function", f"{name}(") for name in known.functions]
    return _matching(typed, found)


def place_for(declaration: str, text: str) -> int:
    """Returns the line, from 0, at which a directive goes: after those at the top that are of its kind or come first."""
    earlier = ("kind", "label", "description", declaration.split()[1].removeprefix("@"))
    place = 0
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("--"):
            break
        if re.match(rf"\s*--+\s*@\s*({'|'.join(earlier)})\b", line):
            place = number
    return place


def _refs(text: str, known: Vocabulary, dialect: Dialect, start: str, end: str) -> Iterator[Completion]:
    script = parse_script(text, "", dialect)
    kinds = dict.fromkeys(script.inputs, "input") | {name: each.type for name, each in script.params.items()}
    kinds |= dict.fromkeys(script.outputs, "output")
    for name, kind in kinds.items():
        if not known.is_console:
            yield Completion(name, kind, f"{start}{name}{end}")
    for node in known.nodes:
        if node.isidentifier() and node.lower() not in map(str.lower, kinds):
            yield Completion(node, "node, as a new input", f"{start}{node}{end}", f"-- @input {node}")
    taken = {name.lower() for name in (*kinds, *known.nodes, *BUILT_IN_NAMES)}
    for reference in known.foreign_nodes:
        names = (re.sub(r"\W", "_", each) for each in (reference.partition("/")[2], reference))
        if free := next((each for each in names if each.isidentifier() and each.lower() not in taken), None):
            detail = "another job's node, as a new input"
            yield Completion(reference, detail, f"{start}{free}{end}", f"-- @input {free}", (free, reference))
    for name in BUILT_IN_NAMES:
        yield Completion(name, "built in", f"{start}{name}{end}")
    for name in known.variables:
        yield Completion(f"var.{name}", "variable", f"{start}var.{name}{end}")


def _tables(
    qualifier: Sequence[str], text: str, scope: QueryScope, known: Vocabulary, dialect: Dialect
) -> Iterator[Completion]:
    if not qualifier:
        yield from (Completion(name, "CTE", _spelled(name, known, dialect)) for name in scope.cte_names())
    if not qualifier and not known.is_console:
        refs = _refs(text, known, dialect, "{{ ", " }}")
        yield from (each for each in refs if each.label not in BUILT_IN_NAMES and not each.label.startswith("var."))
        yield from _macros(known, as_tables=True)
        return
    start = tuple(map(str.lower, qualifier))
    for path, columns in known.tables.items():
        rest = path[len(start) :]
        if rest and tuple(map(str.lower, path[: len(start)])) == start:
            spelled = ".".join(_spelled(name, known, dialect) for name in rest)
            yield Completion(".".join(rest), ", ".join(column.name for column in columns[:12]), spelled)
    if not qualifier:
        for name in known.connections:
            yield Completion(name, "connection", f"{_spelled(name, known, dialect)}.")
        yield from _macros(known, as_tables=True)


def _macros(known: Vocabulary, *, as_tables: bool) -> Iterator[Completion]:
    for macro in known.macros:
        if macro.is_table == as_tables:
            yield Completion(macro.name, f"macro {macro.signature}", f"{DUCKDB.readable_name(macro.name)}(")


def _columns(columns: Iterable[Column], known: Vocabulary, dialect: Dialect) -> Iterator[Completion]:
    for column in columns:
        detail = filter(None, [column.type.lower(), known.descriptions.get(column.name.lower())])
        yield Completion(column.name, " · ".join(detail), _spelled(column.name, known, dialect))


def _in_a_directive(line: str, known: Vocabulary) -> tuple[int, list[Completion]]:
    directives = {"on": "a connection, for a query in its own dialect"} if known.is_console else DIRECTIVES
    choices: dict[str, Iterable[Completion]] = {
        "": (Completion(name, usage, name if name == "message" else f"{name} ") for name, usage in directives.items()),
        r"on\s+": (Completion(name, "connection", name) for name in known.connections),
        r"kind\s+": (Completion(kind, "", kind) for kind in NODE_KINDS),
        r"input\s+": (Completion(node, "node", node) for node in known.nodes if node.isidentifier()),
        r"param\s+\w+\s*:\s*": (Completion(type, "", type) for type in PARAM_TYPES),
        r"test\s+\w+\s*:\s*": (Completion(severity, "", severity) for severity in ("error", "warning")),
    }
    for before, suggestions in choices.items():
        match = re.fullmatch(rf"\s*--\s*@{before}([\w<]*)", line)
        if match:
            return _matching(match[1], suggestions)
    return 0, []


def _spelled(name: str, known: Vocabulary, dialect: Dialect) -> str:
    if name.upper() in known.reserved:
        return dialect.identifier(name)
    return dialect.readable_name(name)


def _matching(typed: str, suggestions: Iterable[Completion]) -> tuple[int, list[Completion]]:
    """A table is also found by the last part of its name, so that nobody needs to type its job."""
    wanted = typed.lower()
    found: dict[str, Completion] = {}
    for each in suggestions:
        label = each.label.lower()
        if label.startswith(wanted) or re.split("[./]", label)[-1].startswith(wanted):
            found.setdefault(each.label, each)
    if any(each.insert.lower() in (wanted, f"{wanted}.") for each in found.values()):
        return 0, []  # a finished word: the list would only be in the way
    return len(typed), list(found.values())[:_MOST]
