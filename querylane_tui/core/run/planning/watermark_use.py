"""How a node's SQL uses a watermark, which decides whether it can look back and what must be remembered."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from querylane_tui.core.problems import NodeError, unknown
from querylane_tui.core.project.placeholders import names_in
from querylane_tui.core.run.incremental.fingerprints import AGGREGATES, why_not_row_by_row
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.sql.parameters import Param
from querylane_tui.core.sql.scanner import Token, scan
from querylane_tui.core.sql.statements import compile_block
from querylane_tui.store.records import Output

ONLY_A_LABEL = "doesn't choose its rows by it"
_BEFORE_A_CONDITION = {"WHERE", "AND", "("}
_AFTER_A_CONDITION = {"", "AND", "ORDER", "GROUP", "LIMIT", ")"}
_COMPARISON = re.compile(r"(\S+) (?:\S+ \. )?(\S+) (> =|>=|>)$")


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
        is_its_column = comparison is not None and comparison[0] == self._column
        return (
            is_its_column
            and not has_other_ways
            and why_not_row_by_row(block, self._task.arguments.macros) != AGGREGATES
        )

    def is_compared(self, output: str) -> bool:
        """Whether the query has `column > {{ since }}`, with no arithmetic on either side."""
        return self._comparison(output) is not None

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

    def is_ordered(self, output: str) -> bool:
        return any(token.keyword == "ORDER" for token in self._blocks[output].tokens)

    def null_probe(self, output: str) -> Step | None:
        """Returns the query with `IS NULL` in place of the comparison, limited to one row."""
        block = self._blocks[output]
        comparison = self._comparison(output)
        if comparison is None:
            return None

        def tokens(sql: str) -> list[Token]:
            return [token._replace(line=block.line) for token in scan(sql)]

        query = [*block.tokens[: comparison[1]], *tokens(" IS NULL "), *block.tokens[self._positions(output)[0] + 1 :]]
        probe = replace(
            block, name="#nulls", tokens=[*tokens("SELECT 1 AS found FROM ("), *query, *tokens("\n) AS q LIMIT 1")]
        )
        arguments = self._task.arguments
        return compile_block(self._script, probe, arguments.values | arguments.today)

    def _positions(self, output: str) -> list[int]:
        """Returns the parameter's positions among the block's tokens."""
        tokens = self._blocks[output].tokens
        return [n for n, token in enumerate(tokens) if token.kind == "ref" and token.name == self._param.name]

    def _watermarks(self) -> list[Param]:
        return [param for param in self._script.params.values() if param.type == "watermark"]

    def _comparison(self, output: str) -> tuple[str, int] | None:
        """Returns the column that is compared with the watermark, and the operator's position among the block's tokens."""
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
        return match[2].strip('"`').lower(), code[at - len(match[3].split())]


def reads_only(step: Step, tables: Collection[str]) -> bool:
    """Whether all the step's rows come from these tables."""
    query = step.query
    return bool(query.tables) and query.tables <= set(tables) and not (step.native or query.files or query.remote)
