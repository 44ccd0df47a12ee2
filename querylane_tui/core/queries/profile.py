"""Runs a node as a preview does, and finds where its time goes."""

import time
from collections.abc import Iterator

from msgspec import Struct

from querylane_tui.core.engines.base import Engine, Operator, SessionScope, StoredTable
from querylane_tui.core.engines.registry import LOCAL_ENGINE
from querylane_tui.core.queries.preview import Preview
from querylane_tui.core.run.execution.node import NodeExecution
from querylane_tui.core.wording import duration

_DEEPEST_INDENT = 16


class TimedOutput(Struct):
    name: str
    rows: int
    seconds: float
    operators: list[Operator]


class TimedCheck(Struct):
    title: str
    failing_rows: int
    seconds: float


class Timings(Struct):
    seconds: float
    outputs: list[TimedOutput]
    checks: list[TimedCheck]
    cautions: list[str]

    HEADINGS = ("Step", "Rows", "Time", "Detail")

    def table(self) -> Iterator[tuple[str, str, str, str]]:
        for output in self.outputs:
            rest = "" if output.operators else "No operators are known of what runs outside DuckDB"
            yield f"Output {output.name}", f"{output.rows:,}", duration(output.seconds), rest
            for each in output.operators:
                rows = "" if each.counted_rows is None else f"{each.rows:,}"
                yield (
                    f"{' ' * (2 + min(each.depth, _DEEPEST_INDENT))}{each.name}",
                    rows,
                    duration(each.seconds),
                    each.detail,
                )
        for check in self.checks:
            yield "Check", f"{check.failing_rows:,} failing", duration(check.seconds), check.title

    @property
    def footnote(self) -> str:
        return (
            f"The node took {duration(self.seconds)}, and published nothing. An operator's time is that of all threads together."
            + (" A run judges checks together, which is quicker than their sum." if self.checks[1:] else "")
        )


class Profile(Preview):
    _checks: list[TimedCheck]

    def timings(self) -> Timings:
        """Raises NodeError, BadRequest or Cancelled."""
        self.operators = {}
        self._checks = []
        answer = self.ask()
        report = answer.execution.report
        redact = self.environment.redactor
        outputs = [
            TimedOutput(name, report.outputs[name].rows, report.outputs[name].seconds, self.operators.get(name, []))
            for name in report.main_outputs
        ]
        for operator in (each for output in outputs for each in output.operators):
            operator.detail = redact(operator.detail)
        for check in self._checks:
            check.title = redact(check.title)
        return Timings(report.seconds, outputs, self._checks, list(answer.cautions))

    def _inspect(self, evaluation: NodeExecution, engine: Engine) -> None:
        """Judges each check once more, by itself."""
        result = evaluation.result
        if not (result and result.endswith(LOCAL_ENGINE.suffix)):
            return
        tables = evaluation.inputs | {name: StoredTable(result, name) for name in evaluation.report.outputs}
        with engine.session(SessionScope(tables, macros=evaluation.scope({}).macros)) as session:
            for table, checks in evaluation.checks.items():
                for number, check in checks.items():
                    if found := evaluation.check_results.get(number):
                        started = time.monotonic()
                        evaluation.check_runner(session).judge(table, {number: check})
                        self._checks.append(TimedCheck(found.title, found.failing_rows, time.monotonic() - started))
