"""What could be typed next in a node's SQL."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from querylane_tui.core.sql.dialect import DUCKDB, Dialect
from querylane_tui.core.sql.directives import DIRECTIVES, parse_script
from querylane_tui.core.sql.node_kinds import NODE_KINDS
from querylane_tui.core.sql.parameters import PARAM_TYPES
from querylane_tui.core.sql.script import BUILT_IN_NAMES
from querylane_tui.store.records import Column

KEYWORDS = frozenset(
    """ALL AND ANTI ANY AS ASC ASOF BETWEEN BY CASE CAST COLUMNS COPY CROSS DESC DESCRIBE DISTINCT ELSE END EXCEPT EXCLUDE
    EXISTS FALSE FILTER FROM FULL GROUP HAVING ILIKE IN INNER INSERT INTERSECT INTERVAL INTO IS JOIN LAMBDA LATERAL LEFT
    LIKE LIMIT NOT NULL NULLS OFFSET ON OR ORDER OUTER OVER PARTITION PIVOT QUALIFY RECURSIVE REPLACE RIGHT SAMPLE SELECT
    SEMI SUMMARIZE THEN TO TRUE UNION UNPIVOT USING VALUES WHEN WHERE WINDOW WITH""".split()  # noqa: SIM905
)
_MOST = 50


@dataclass(frozen=True)
class Completion:
    label: str
    detail: str
    insert: str


@dataclass(frozen=True)
class Vocabulary:
    columns: Mapping[str, Sequence[Column]]
    nodes: Sequence[str] = ()
    functions: Sequence[str] = ()
    reserved: Sequence[str] = ()


def complete(
    text: str, offset: int, known: Vocabulary, *, dialect: Dialect = DUCKDB, asked: bool = False
) -> tuple[int, list[Completion]]:
    """Returns how many characters before `offset` to replace, and what with.

    Unless `asked`, an empty word gets no suggestions.
    """
    line = text[:offset].rpartition("\n")[2]
    rest = text[offset:].partition("\n")[0]
    *_, last = dialect.scan(text[:offset] + "x")
    if last.kind == "comment":
        return _in_a_directive(line, known)
    if last.kind == "unclosed":
        return 0, []
    match = re.search(r"\{\{(\s*)(\w*)$", line)
    if match:
        script = parse_script(text, "", dialect)
        kinds = dict.fromkeys(script.inputs, "input") | {name: each.type for name, each in script.params.items()}
        close = "" if rest.lstrip().startswith("}}") else " }}"
        names = (
            kinds
            | dict.fromkeys(script.outputs, "output")
            | {name: "built in" for name in BUILT_IN_NAMES if name not in kinds}
        )
        return _matching(
            match[2],
            (Completion(name, kind, f"{'' if match[1] else ' '}{name}{close}") for name, kind in names.items()),
        )
    match = re.search(r"(\.?)(\w*)$", line)
    assert match
    dotted, typed = match.groups()
    if (
        last.kind == "number"
        or typed[:1].isdigit()
        or not (typed or asked or (dotted and re.search(r"[^\d\s]\.$", line)))
    ):
        return 0, []
    found = [
        Completion(
            column.name,
            column.type.lower(),
            column.name if _is_plain(column.name, known) else dialect.identifier(column.name),
        )
        for columns in known.columns.values()
        for column in columns
    ]
    if not dotted and (len(typed) > 1 or asked):
        found += [
            Completion(word, "", word.lower() if typed.islower() else word)
            for word in sorted(KEYWORDS, key=lambda w: (len(w), w))
        ]
        found += [Completion(name, "function", f"{name}(") for name in known.functions]
    return _matching(typed, found)


def _in_a_directive(line: str, known: Vocabulary) -> tuple[int, list[Completion]]:
    choices: dict[str, Iterable[Completion]] = {
        "": (Completion(name, usage, name if name == "message" else f"{name} ") for name, usage in DIRECTIVES.items()),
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


def _is_plain(name: str, known: Vocabulary) -> bool:
    return name.isidentifier() and name.upper() not in KEYWORDS and name.upper() not in known.reserved


def _matching(typed: str, suggestions: Iterable[Completion]) -> tuple[int, list[Completion]]:
    found: dict[str, Completion] = {}
    for each in suggestions:
        if each.label.lower().startswith(typed.lower()):
            found.setdefault(each.label, each)
    if any(each.insert.lower() == typed.lower() for each in found.values()):
        return 0, []  # a finished word: the list would only be in the way
    return len(typed), list(found.values())[:_MOST]
