"""Finds the constants in compiled SQL that dbt's variables gave, and puts `{{ var.name }}` in their place.

The variable gets the very constant that it replaces, so the SQL that runs is the same. The manifest has no values
of variables, so one is found by the line that it stands in.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from querylane_tui.core.dbt.manifest import Manifest
from querylane_tui.core.dbt.plan import Plan, PlannedNode
from querylane_tui.core.sql.scanner import scan

Constant = str | bool | int | Decimal
_USE = re.compile(r"""('?)\{\{-?\s*var\(\s*['"]([A-Za-z]\w*)['"]\s*(?:,[^(){}]*)?\)\s*-?\}\}\1""")
_EXPRESSION = re.compile(r"\{\{.*?\}\}")
_END_OF_A_LINE = re.compile(r"\n|\{%|%\}|\{#|#\}")
_TEXT = r"'(?:[^']|'')*'"
_BARE = r"(?i:true|false)\b|(?:0|[1-9]\d*)(?:\.\d+)?(?![\w.])"
_FEWEST_SIGNS = 6
"""A line with less beside its variable could be any line."""


class _Use(NamedTuple):
    variable: str
    start: int
    end: int
    value: Constant


def carry_over_variables(plan: Plan, manifest: Manifest) -> None:
    """A variable that has given two values, as in two packages, stays a constant."""
    nodes = [node for node in plan.distinct_nodes if node.origin.compiled_code and not node.is_python]
    uses = {node: _uses_in(node.code, manifest.code_behind(node.origin)) for node in nodes}
    values: dict[str, dict[str, Constant]] = {}
    for use in (use for found in uses.values() for use in found):
        values.setdefault(use.variable, {})[repr(use.value)] = use.value
    plan.variables = {name: next(iter(found.values())) for name, found in sorted(values.items()) if len(found) == 1}
    for node, found in uses.items():
        _replace(node, found, plan.variables)
    _remark_on_other_uses(plan, manifest, uses)


def _replace(node: PlannedNode, uses: Sequence[_Use], variables: Mapping[str, Constant]) -> None:
    for use in sorted(uses, key=lambda use: -use.start):
        if use.variable in variables:
            node.code = f"{node.code[: use.start]}{{{{ var.{use.variable} }}}}{node.code[use.end :]}"


def _uses_in(sql: str, sources: Sequence[str]) -> list[_Use]:
    constants = {token.start for token in scan(sql) if token.kind in ("string", "number", "word")}
    found = set()
    for variable, pattern in (each for source in sources for each in _patterns_in(source)):
        # A line that looks the same without the variable may be the one that was compiled.
        if any(pattern.search(_USE.sub("…", source)) for source in sources):
            continue
        matches = (match for match in pattern.finditer(sql) if match.start("value") in constants)
        found |= {_Use(variable, *match.span("value"), _constant(match["value"])) for match in matches}
    claims = Counter(use.start for use in found)
    return [use for use in found if claims[use.start] == 1]


def _patterns_in(source: str) -> Iterator[tuple[str, re.Pattern[str]]]:
    """Yields each variable that stands for a whole constant, with a pattern of its line once that is compiled."""
    for use in _USE.finditer(source):
        before = _END_OF_A_LINE.split(source[: use.start()])[-1]
        after = _END_OF_A_LINE.split(source[use.end() :])[0]
        is_in_a_text = _EXPRESSION.sub("", before).count("'") % 2 == 1
        is_in_a_word = re.match(r"""[\w."]""", before[-1:]) or re.match(r"""[\w."]""", after)
        signs = len("".join(_EXPRESSION.sub("", before + after).split()))
        if signs >= _FEWEST_SIGNS and not (is_in_a_text or is_in_a_word):
            value = _TEXT if use[1] else _BARE
            yield (
                use[2],
                re.compile(rf"{_as_a_pattern(before)}\s*(?<![\w.])(?P<value>{value})\s*{_as_a_pattern(after)}"),
            )


def _as_a_pattern(jinja: str) -> str:
    """Any white space stands for any other, and an expression for a short stretch of anything."""
    pieces = (r"\s*".join(map(re.escape, piece.split())) for piece in _EXPRESSION.split(jinja))
    return r"(?s:.{0,200}?)".join(pieces).removeprefix(r"(?s:.{0,200}?)").removesuffix(r"(?s:.{0,200}?)")


def _constant(text: str) -> Constant:
    if text.startswith("'"):
        return text[1:-1].replace("''", "'")
    if text.isalpha():
        return text.lower() == "true"
    return Decimal(text) if "." in text else int(text)


def _remark_on_other_uses(plan: Plan, manifest: Manifest, uses: Mapping[PlannedNode, Sequence[_Use]]) -> None:
    """Whoever changes a variable must know where it has no effect."""
    for name in plan.variables:
        call = re.compile(rf"""\bvar\(\s*['"]{name}['"]""")
        for node, found in uses.items():
            sources = manifest.code_behind(node.origin)
            calls = sum(len(call.findall(source)) for source in sources)
            if calls > sum(use.variable == name for use in found):
                plan.remark(node.origin, f"may also depend on the variable {name} where that is no longer a variable.")
