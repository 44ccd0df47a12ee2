"""Follows one watermark through a node's execution: what was loaded before, how far it gets, where it starts next."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from querylane_tui.core.engines.base import Rows, Session, Value
from querylane_tui.core.engines.comparisons import position_of
from querylane_tui.core.gates.check import rejected_name
from querylane_tui.core.problems import NodeError, unknown
from querylane_tui.core.project.arguments import value_of
from querylane_tui.core.run import lookback
from querylane_tui.core.run.fingerprints import AGGREGATES, likely_identity, steady_columns, why_not_row_by_row
from querylane_tui.core.run.overlap import Marking, Sifted, edited_table, sift
from querylane_tui.core.run.preparation import Task
from querylane_tui.core.sql.compiler import Step
from querylane_tui.core.sql.parameters import Param
from querylane_tui.core.sql.scanner import Token, scan
from querylane_tui.core.sql.script import Block
from querylane_tui.core.sql.statements import compile_block
from querylane_tui.core.wording import counted
from querylane_tui.store.books import Watermark, Window
from querylane_tui.store.records import NodeReport, Output

_BEFORE_A_CONDITION = {"WHERE", "AND", "("}
_AFTER_A_CONDITION = {"", "AND", "ORDER", ")"}
_COMPARISON = re.compile(r"(\S+) (?:\S+ \. )?\S+ (> =|>=|>)$")
_NULL_PROBE = "#nulls"
_ONLY_A_LABEL = "doesn't choose its rows by it"


def seen_table(param: str) -> str:
    """Its name in a result, and among the next execution's inputs."""
    return f"#seen:{param}"


class Follower:
    def __init__(
        self,
        task: Task,
        param: Param,
        reached: Watermark | None,
        window: Window | None,
        keys: Sequence[Sequence[str]],
        warn: Callable[[str], None],
    ) -> None:
        """`keys` are the column lists that the job declares to be a row's key."""
        self.output: str | None = None
        """The one that it follows, once that is computed."""
        self.sifted = Sifted()
        self._task = task
        self._param = param
        self._column = param.argument or ""
        self._before = reached if reached and reached.column == self._column else None
        self._window = window if window and window.column == self._column else None
        self._keys = keys
        self._warn = warn
        self._dialect = task.node.script.dialect
        self._blocks = [block for block in task.node.script.blocks if block.role == "output"]
        self._marking: Marking | None = None

    def notice(self, session: Session, step: Step, report: NodeReport) -> None:
        """After each output is computed, and before anything is made from it. Raises NodeError."""
        name = step.block.name
        names = [column.name for column in report.outputs[name].columns]
        position = position_of(self._column, names)
        later = self._blocks[self._blocks.index(step.block) + 1 :]
        if self.output or position is None or (not self._uses(step.block) and any(map(self._uses, later))):
            return
        self.output = name
        rows = session.rows(name, None)
        identity = likely_identity(names, self._keys)
        if self._window and self._window.seen and set(names) >= set(self._window.identity):
            identity = self._window.identity or identity * self._is_forgotten(session)
        self._marking = Marking(names[position], identity, steady_columns(rows, step.block))
        if self._window and self._window.seen and report.outputs[name].rows:
            seen = session.rows(seen_table(self._param.name), None)
            self.sifted = sift(session, name, seen, self._marking, self._dialect)
        if self.sifted.new:
            self.sifted.new.seconds = report.outputs[name].seconds
            report.outputs[name] = self.sifted.new

    def finish(self, session: Session, report: NodeReport, result: str) -> tuple[Watermark | None, Window]:
        """The watermark if it moves, and the next run's window. Raises NodeError."""
        start = self._task.arguments.today.get(self._param.name, self._task.arguments.values[self._param.name])
        window = self._window or Window(self._column, self._before)
        has_rows = any(output.rows for output in report.outputs.values())
        output = self._followed(report.outputs) if has_rows else self.output
        if output is None:
            return None, window
        hindrance = self._hindrance(output)
        tables = [table for table in (output, rejected_name(output)) if table in report.outputs]
        tables = [table for table in tables if report.outputs[table].rows]
        mark = self._greatest(session, tables, value_of(self._before) if self._before else start, hindrance, report)
        reached = mark or self._before
        since = window.since
        if reached:
            ties = self._comparison(output) is not None
            wanted = reached if hindrance else lookback.behind(reached, self._param, steps_over_ties=ties)
            # Never further back than now: of what was loaded before that, nothing is remembered.
            since = wanted if lookback.is_after(value_of(wanted), start) else since
        self._say(report, mark, start, hindrance)
        if not hindrance:
            self._look_for_nulls(session, output, report)
        tables += [edited_table(output)] if self.sifted.edited else []
        if hindrance == _ONLY_A_LABEL:
            return mark, Window(self._column, since)
        if not tables or self._marking is None:
            return mark, Window(self._column, since, window.seen, window.identity)
        self._remember(session, tables, since, keeps_ties=hindrance != AGGREGATES)
        return mark, Window(self._column, since, result, list(self._marking.identity))

    def _is_forgotten(self, session: Session) -> bool:
        """Keys made with another identity wouldn't match, so it can change only while nothing is remembered."""
        return session.rows(seen_table(self._param.name), None).count(["true"]) == [0]

    def _uses(self, block: Block) -> int:
        return sum(token.kind == "ref" and token.name == self._param.name for token in block.tokens)

    def _followed(self, outputs: Mapping[str, Output]) -> str:
        column = self._column.lower()
        columns = {block.name: [each.name.lower() for each in outputs[block.name].columns] for block in self._blocks}
        having = [name for name, names in columns.items() if column in names]
        if not having:
            known = [name for names in columns.values() for name in names]
            raise NodeError(f"The watermark needs it in an output. {unknown('column', self._column, known)}")
        using = [block.name for block in self._blocks if block.name in having and self._uses(block)]
        rivals = [each for each in self._watermarks() if (each.argument or "").lower() == column]
        if using[1:] or (not using and having[1:] and rivals[1:]):
            raise NodeError(
                f"{self._param.name} could follow {' or '.join(using or having)}."
                " Give each its own watermark, and use it in that query."
            )
        return (using or having)[0]

    def _watermarks(self) -> list[Param]:
        return [param for param in self._task.node.script.params.values() if param.type == "watermark"]

    def _hindrance(self, output: str) -> str | None:
        """Why rows that are read again couldn't all be recognised and dropped."""
        block = next(block for block in self._blocks if block.name == output)
        uses = sum(map(self._uses, self._blocks))
        names = {token.name for token in block.tokens if token.kind == "ref"}
        reading_outside = [
            step.block.name
            for step in self._task.steps
            if step.block.role == "output" and not reads_only(step, self._task.node.script.outputs)
        ]
        if self._is_a_label(block):
            return _ONLY_A_LABEL
        if output != self.output or uses != self._uses(block) or (not uses and reading_outside != [output]):
            return "isn't the only one that the watermark decides"
        if uses > 1 or sum(param.name in names for param in self._watermarks()) > 1:
            return "uses a watermark more than once"
        return why_not_row_by_row(block)

    def _is_a_label(self, block: Block) -> bool:
        """Whether it stands only in the select list, as in `updated_at > {{ since }} AS is_new`."""
        words = [token.keyword for token in block.tokens]
        used = [n for n, token in enumerate(block.tokens) if token.kind == "ref" and token.name == self._param.name]
        return bool(used) and words.count("SELECT") == 1 and {"FROM", "WHERE"}.isdisjoint(words[: used[-1]])

    def _comparison(self, output: str) -> tuple[Block, int] | None:
        """The output's block, and where the `>` of a plain `column > {{ since }}` is among its tokens."""
        block = next(block for block in self._blocks if block.name == output)
        code = [index for index, token in enumerate(block.tokens) if token.is_code]
        words = [block.tokens[index].keyword or block.tokens[index].text for index in code]
        for n, index in enumerate(code):
            token = block.tokens[index]
            if (
                token.kind != "ref"
                or token.name != self._param.name
                or "".join(words[n + 1 : n + 2]) not in _AFTER_A_CONDITION
            ):
                continue
            before = " ".join(words[max(n - 6, 0) : n])
            match = _COMPARISON.search(before)
            if match and match[1] in _BEFORE_A_CONDITION:
                return block, code[n - len(match[2].split())]
        return None

    def _greatest(
        self, session: Session, tables: Sequence[str], above: Any, hindrance: str | None, report: NodeReport
    ) -> Watermark | None:
        # Quarantined rows have been dealt with, unless it may be this very value that is wrong with them.
        is_suspect = any(
            check.on_fail == "quarantine" and check.mentions(self._column) for check in self._task.node.checks
        )
        # A clock without a zone may be this machine's or UTC. Without a look back, only a plain mistake is ahead.
        now = min(datetime.now(UTC).replace(tzinfo=None), datetime.now())
        tomorrow = now + timedelta(days=1)
        mark = None
        for table in tables:
            rows = session.rows(table, None)
            value = self._value(rows)
            self._inspect(rows, value, tomorrow, report)
            if is_suspect and report.outputs[table].quarantined:
                continue
            is_ahead = self._is_ahead(value, tomorrow if hindrance else now)
            if found := session.greatest(table, self._column, above, f"NOT ({is_ahead})"):
                mark = Watermark(self._column, *found)
                try:
                    if mark.kind == "text" and re.match(r"\d{4}-\d\d-\d\d", str(above)):
                        datetime.fromisoformat(mark.text)
                    above = value_of(mark)
                except ValueError:
                    raise NodeError(
                        f"The greatest {self._column} is {mark.text}, which can't follow {above} as a watermark."
                    ) from None
        return mark

    def _value(self, rows: Rows) -> Value:
        values = rows.values()
        return list(values.values())[position_of(self._column, list(values)) or 0]

    def _is_ahead(self, value: Value, moment: datetime) -> str:
        if value.family == "moment":
            return f"{value.seconds} > {moment.replace(tzinfo=UTC).timestamp()}"
        if value.family == "varchar":
            later = f"replace({value.text}, 'T', ' ') > '{moment.isoformat(' ')}'"
            return f"{value.text} LIKE '____-__-__%' AND {value.text} < ':' AND {later}"
        return "false"

    def _inspect(self, rows: Rows, value: Value, tomorrow: datetime, report: NodeReport) -> None:
        """Raises NodeError for text that sorts otherwise than the numbers that it spells."""
        nulls, ahead = rows.count([f"{value.sql} IS NULL", self._is_ahead(value, tomorrow)])
        if nulls:
            self._warn(f"{self._column} is null in {counted(nulls, 'row')}, which the watermark can't follow.")
        if ahead:
            report.notes.append(
                f"{self._column} is in the future in {counted(ahead, 'row')}, which the watermark won't pass yet."
            )
        start = self._before.text if self._before else str(self._task.arguments.values[self._param.name])
        if value.family != "varchar" or start.strip("0123456789"):
            return
        has_other_characters = f"translate({value.text}, '0123456789', '') <> ''"
        [(others, shortest, longest, least)] = rows.ask(
            f"SELECT count_if({has_other_characters}), min(length({value.text})), max(length({value.text})),"
            f" min({value.text}) FROM {rows.source}"
        )
        if others or not least:
            return
        # Eight digits or more are a date or a time, such as 20261231, and won't gain another.
        is_padded = least.startswith("0") or longest >= 8 or (start.startswith("0") and len(start) == longest)
        if shortest != longest or not is_padded:
            raise NodeError(
                f"{self._column} is text of digits, in which 100 comes before 99, so the watermark would skip rows."
                " Cast it to a number in the query."
            )

    def _look_for_nulls(self, session: Session, output: str, report: NodeReport) -> None:
        """`column > mark` is never true of a null, so such a row would go unloaded and unseen."""
        comparison = self._comparison(output)
        if comparison is None:
            return
        block, operator = comparison
        used = next(n for n, token in enumerate(block.tokens) if token.kind == "ref" and token.name == self._param.name)

        def tokens(sql: str) -> list[Token]:
            return [token._replace(line=block.line) for token in scan(sql)]

        query = [*block.tokens[:operator], *tokens(" IS NULL "), *block.tokens[used + 1 :]]
        probe = replace(
            block, name=_NULL_PROBE, tokens=[*tokens("SELECT 1 AS found FROM ("), *query, *tokens("\n) AS q LIMIT 1")]
        )
        arguments = self._task.arguments
        if not session.finds_rows(compile_block(self._task.node.script, probe, arguments.values | arguments.today)):
            return
        self._warn(
            f"Rows whose {self._column} is null are never loaded. Fill it with coalesce(), or add"
            f" `AND {self._column} IS NOT NULL` if they aren't wanted."
        )

    def _remember(
        self, session: Session, tables: Collection[str], since: Watermark | None, *, keeps_ties: bool
    ) -> None:
        """Stores the fingerprints of the loaded rows that the next run may read again."""
        assert self._marking
        if since and not any(map(self._uses, self._blocks)):  # a URL may give the server only its day
            since = lookback.earlier(since, 86400)
        bound = self._dialect.literal(value_of(since)) if since else None

        def may_return(value: str) -> str:
            return f"{value} IS NULL OR {value} {'>=' if keeps_ties else '>'} {bound}" if bound else "true"

        selects = []
        for table in tables:
            rows = session.rows(table, None)
            selects.append(
                f"SELECT {self._marking.select(rows)} FROM {rows.source} WHERE {may_return(self._value(rows).sql)}"
            )
        if self.sifted.remembered:
            seen = session.rows(seen_table(self._param.name), None)
            if seen.values()["seen_value"].family == self._value(rows).family:
                selects.append(
                    f"SELECT seen_value, seen_key, seen_row FROM {self.sifted.remembered} WHERE {may_return('seen_value')}"
                )
        session.store(seen_table(self._param.name), " UNION ALL ".join(selects))

    def _say(self, report: NodeReport, mark: Watermark | None, start: Any, hindrance: str | None) -> None:
        name = self._param.name
        before = self._before.text if self._before else start
        report.notes.append(f"{name} goes from {before} to {mark.text}." if mark else f"{name} stays at {before}.")
        if hindrance:
            report.notes.append(f"{name} doesn't look back for late rows, because the query {hindrance}.")
        if self.sifted.repeated:
            report.notes.append(f"Looked back to {start}, and left out {counted(self.sifted.repeated, 'loaded row')}.")
        if self.sifted.edited:
            edited = counted(self.sifted.edited.rows, "loaded row")
            report.notes.append(f"{edited} changed without a new {self._column}. Only an upsert gets such a change.")


def reads_only(step: Step, tables: Collection[str]) -> bool:
    """Whether all its rows come from these tables."""
    query = step.query
    return bool(query.tables) and query.tables <= set(tables) and not (step.native or query.files or query.remote)
