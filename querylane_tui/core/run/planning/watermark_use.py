"""How a node's SQL uses a watermark, which decides whether it can look back and what must be remembered."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from msgspec.structs import replace as replace_fields

from querylane_tui.core.problems import NodeError, unknown
from querylane_tui.core.project.placeholders import names_in
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.sql.aggregates import AGGREGATES, why_not_row_by_row
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.sql.parameters import Param
from querylane_tui.core.sql.scanner import Token, scan
from querylane_tui.core.sql.statements import compile_block
from querylane_tui.store.records import Output

ONLY_A_LABEL = "doesn't choose its rows by it"
_BEFORE_A_CONDITION = {"WHERE", "AND", "("}
_AFTER_A_CONDITION = {"", "AND", "ORDER", "GROUP", "LIMIT", ")"}
_COMPARISON = re.compile(r"(\S+) ((?:\S+ \. )?(\S+)) (> =|>=|>)$")


class _Comparison(NamedTuple):
    """`column > {{ since }}`, with the positions of its parts among the block's tokens."""

    column: str
    start: int
    operator: int
    value: int


class WatermarkUse:
    def __init__(self, task: Task, param: Param) -> None:
        self._task = task
        self._param = param
        self._column = (param.argument or "").lower()
        self._script = task.node.script
        self._blocks = {block.name: block for block in self._script.blocks if block.role == "output"}

    def may_follow(self, output: str) -> bool:
        """Whether the watermark may follow this output. It may not if only a later output's query uses it."""
        names = list(self._blocks)
        return bool(self._positions(output)) or not any(map(self._positions, names[names.index(output) + 1 :]))

    def followed(self, outputs: Mapping[str, Output]) -> str:
        """Returns the output that the watermark follows. Raises NodeError."""
        columns = {name: [each.name.lower() for each in outputs[name].columns] for name in self._blocks}
        having = [name for name, names in columns.items() if self._column in names]
        if not having:
            known = [name for names in columns.values() for name in names]
            raise NodeError(
                f"The watermark needs it in an output. {unknown('column', self._param.argument or '', known)}"
            )
        using = [name for name in having if self._positions(name)]
        rivals = [each for each in self._watermarks() if (each.argument or "").lower() == self._column]
        if using[1:] or (not using and having[1:] and rivals[1:]):
            raise NodeError(
                f"{self._param.name} could follow {' or '.join(using or having)}."
                " Give each its own watermark, and use it in that query."
            )
        return (using or having)[0]

    def no_lookback_reason(self, output: str, *, is_deduplicated: bool) -> str | None:
        """Says why looking back would change this output's rows, or bring rows that nothing drops.

        Returns None if it is safe.
        """
        block = self._blocks[output]
        positions = self._positions(output)
        words = [token.keyword for token in block.tokens]
        if positions and words.count("SELECT") == 1 and {"FROM", "WHERE"}.isdisjoint(words[: positions[-1]]):
            return ONLY_A_LABEL
        given = [self._task.arguments.values[name] for name in self._task.arguments.resources]
        if not any(map(self._positions, self._blocks)) and self._param.name not in names_in(given):
            return ONLY_A_LABEL
        others = [step for step in self._task.steps if step.block.role == "output" and step.block.name != output]
        decides_others = any(
            self._positions(step.block.name) or not (positions or reads_only(step, self._script.outputs))
            for step in others
        )
        if decides_others or not is_deduplicated:
            return "isn't the only one that the watermark decides"
        if len(positions) > 1:
            return "uses it more than once"
        names = {token.name for token in block.tokens if token.kind == "ref"}
        if sum(param.name in names for param in self._watermarks()) > 1:
            return "has another watermark too"
        # Only its author knows whether a Python function gives the same rows when it is asked for a few more.
        if block.is_python and self._param.lookback:
            return None
        return why_not_row_by_row(block, self._task.arguments.macros)

    def is_plain(self, output: str) -> bool:
        """Whether every row of the output has the column at or after the value that the query was given."""
        block = self._blocks[output]
        comparison = self._comparison(output)
        has_other_ways = any(token.keyword in ("OR", "UNION", "LEFT", "FULL") for token in block.tokens)
        is_its_column = comparison is not None and comparison.column == self._column
        return (
            is_its_column
            and not has_other_ways
            and why_not_row_by_row(block, self._task.arguments.macros) != AGGREGATES
        )

    def is_row_by_row(self, output: str) -> bool:
        """Whether the query gives each row whatever other rows it reads."""
        block = self._blocks[output]
        has_a_union = any(token.keyword == "UNION" for token in block.tokens)
        return not has_a_union and why_not_row_by_row(block, self._task.arguments.macros) != AGGREGATES

    def is_in_the_sql(self, output: str) -> bool:
        return bool(self._positions(output)) and not self._blocks[output].is_python

    def can_be_probed(self, output: str) -> bool:
        """Whether the query has `column > {{ since }}`, in whose place other conditions can be put."""
        return self._comparison(output) is not None

    def can_be_watched(self, output: str) -> bool:
        """Whether a row that the query gives for an earlier stretch is one that it would have given then."""
        comparison = self._comparison(output)
        words = [token.keyword for token in self._blocks[output].tokens if token.is_code]
        chooses_among_rows = "OVER" in words or ("DISTINCT", "ON") in pairwise(words)
        return comparison is not None and comparison.column == self._column and not chooses_among_rows

    def limit(self, output: str) -> int | None:
        """Returns the query's LIMIT, if it has one."""
        code = [token for token in self._blocks[output].tokens if token.is_code]
        words = [token.keyword for token in code]
        if "LIMIT" not in words[:-1]:
            return None
        number = code[words.index("LIMIT") + 1]
        if number.kind == "ref":
            text = str(self._task.arguments.values.get(number.name))
        else:
            text = number.text
        if not text.isdecimal():
            return None
        return int(text)

    def nulls(self, output: str) -> Step:
        """Returns the query of the rows that have no value."""
        return self._with_condition(output, lambda column, comparison: [*column, *self._sql(" IS NULL")], {})

    def ties(self, output: str, value: Any) -> Step:
        """Returns the query of the rows with just this value, without its LIMIT."""
        return self._with_condition(
            output, lambda column, comparison: [*column, *self._sql(" = "), self._ref("#value")], {"#value": value}
        )

    def behind(self, output: str, since: Any, columns: Sequence[str] = ()) -> Step:
        """Returns the query of the rows after `since` that the node's own query leaves out, or of some of their columns."""

        def condition(column: list[Token], comparison: list[Token]) -> list[Token]:
            is_after = [*column, *self._sql(" > "), self._ref("#value")]
            return [*is_after, *self._sql(" AND NOT ("), *comparison, *self._sql(")")]

        return self._with_condition(output, condition, {"#value": since, "#columns": list(columns)})

    def everything(
        self, output: str, start: Any, columns: Sequence[str] = (), among: tuple[str, Sequence[Any]] | None = None
    ) -> Step:
        """Returns the query of all rows from the start on, also those without a value. `among` is a column's values."""

        def condition(column: list[Token], comparison: list[Token]) -> list[Token]:
            is_wanted = [*comparison[:-1], self._ref("#value")]
            return [*self._sql("("), *is_wanted, *self._sql(" OR "), *column, *self._sql(" IS NULL)")]

        values = {"#value": start, "#columns": list(columns)}
        if among:
            values |= {"#column": among[0], "#among": list(among[1])}
        return self._with_condition(output, condition, values)

    def _with_condition(
        self, output: str, condition: Callable[[list[Token], list[Token]], list[Token]], values: Mapping[str, Any]
    ) -> Step:
        """`condition` is given the tokens of the column and of the whole comparison, whose place it takes."""
        block = self._blocks[output]
        tokens = block.tokens
        found = self._comparison(output)
        assert found
        rest = tokens[found.value + 1 :]
        code = [index for index, token in enumerate(rest) if token.is_code]
        for index, number in pairwise(code):
            if rest[index].keyword == "LIMIT":
                rest = [*rest[:index], *rest[number + 1 :]]
                break
        replacement = condition(tokens[found.start : found.operator], tokens[found.start : found.value + 1])
        query = [*tokens[: found.start], *replacement, *rest]
        if values.get("#columns"):
            query = [
                *self._sql("SELECT "),
                self._ref("#columns"),
                *self._sql(" FROM ("),
                *query,
                *self._sql("\n) AS q"),
            ]
        among = values.get("#among")
        if among:
            is_among = [self._ref("#column"), *self._sql(" IN "), self._ref("#among")]
            query = [*self._sql("SELECT * FROM ("), *query, *self._sql("\n) AS q WHERE "), *is_among]
        list_type = "list<text>" if among and isinstance(among[0], str) else "list<number>"
        params = {
            "#column": Param("#column", "column", None, None, block.line),
            "#among": Param("#among", list_type, None, None, block.line),
            "#value": replace_fields(self._param, name="#value"),
            "#columns": Param("#columns", "list<column>", None, None, block.line),
        }
        script = replace(self._script, params=self._script.params | params)
        arguments = self._task.arguments
        return compile_block(script, replace(block, tokens=query), {**arguments.values, **arguments.today, **values})

    def _sql(self, text: str) -> list[Token]:
        return [token._replace(line=self._param.line) for token in scan(text)]

    def _ref(self, name: str) -> Token:
        return Token("ref", f"{{{{ {name} }}}}", self._param.line, 0)

    def _positions(self, output: str) -> list[int]:
        """Returns the parameter's positions among the block's tokens."""
        tokens = self._blocks[output].tokens
        return [n for n, token in enumerate(tokens) if token.kind == "ref" and token.name == self._param.name]

    def _watermarks(self) -> list[Param]:
        return [param for param in self._script.params.values() if param.type == "watermark"]

    def _comparison(self, output: str) -> _Comparison | None:
        tokens = self._blocks[output].tokens
        positions = self._positions(output)
        if len(positions) != 1:
            return None
        code = [index for index, token in enumerate(tokens) if token.is_code]
        words = [tokens[index].keyword or tokens[index].text for index in code]
        at = code.index(positions[0])
        match = _COMPARISON.search(" ".join(words[max(at - 6, 0) : at]))
        if (
            not match
            or match[1] not in _BEFORE_A_CONDITION
            or "".join(words[at + 1 : at + 2]) not in _AFTER_A_CONDITION
        ):
            return None
        operator = at - len(match[4].split())
        start = operator - len(match[2].split())
        return _Comparison(match[3].strip('"`').lower(), code[start], code[operator], positions[0])


def reads_only(step: Step, tables: Collection[str]) -> bool:
    """Whether all the step's rows come from these tables."""
    query = step.query
    return bool(query.tables) and query.tables <= set(tables) and not (step.native or query.files or query.remote)
