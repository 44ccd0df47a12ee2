"""What a review has found."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from querylane_tui.core.analysis.difference import ColumnChanges, Difference
from querylane_tui.core.redaction import Redactor
from querylane_tui.core.run.planning.staleness import CHANGES
from querylane_tui.core.wording import counted, first_few
from querylane_tui.store.records import CheckResult, NodeReport, TestResult

_WARNINGS_SHOWN = 5
_NO_DATA = "It fails. The message is left out, since it could quote data."


@dataclass
class PlannedWrite:
    """What an export would write."""

    to: str
    rows: int
    mode: str
    is_of_a_batch: bool = False
    """Whether the rows are the last batch, which it has had. Only later ones would be written."""
    new_columns: list[str] = field(default_factory=list)
    """Those that its table must have for the write to succeed, and that its input didn't have."""

    @property
    def summary(self) -> str:
        rows = counted(self.rows, "row")
        if self.is_of_a_batch:
            return f"Would {self.mode} {self.to} from its next batch on."
        return f"Would {self.mode} {self.to}: {rows}{', of which only the difference is written' if self.mode == 'sync' else ''}."


@dataclass
class Finding:
    """One output that differs, or one node that fails or writes."""

    name: str
    """`job/node`, or `job/node.output` where the node has several."""
    report: NodeReport
    difference: Difference = field(default_factory=lambda: Difference(ColumnChanges([], [], {})))
    is_the_first: bool = True
    """Whether it is the node's first finding, which alone shows its error and its gates."""
    edit: str | None = None
    reach: str = ""
    writes: list[PlannedWrite] = field(default_factory=list)
    new_warnings: list[str] = field(default_factory=list)
    more_warnings: int = 0
    """The number of new ones whose text isn't kept."""
    known_failures: frozenset[str] = frozenset()
    """The titles of the gates that the published result didn't pass either."""

    @classmethod
    def of(cls, job: str, node: str, report: NodeReport, differences: Mapping[str, Difference]) -> list["Finding"]:
        """Returns one for each output, or one for a node that has none."""
        findings = [
            cls(f"{job}/{node}.{output}" if len(differences) > 1 else f"{job}/{node}", report, each, not number)
            for number, (output, each) in enumerate(differences.items())
        ]
        return findings or [cls(f"{job}/{node}", report)]

    @property
    def failed_gates(self) -> list[CheckResult | TestResult]:
        return failed_gates_of(self.report) if self.is_the_first else []

    @property
    def new_failures(self) -> list[CheckResult | TestResult]:
        return [
            each for each in self.failed_gates if title_of(each) not in self.known_failures or each.level == "error"
        ]

    @property
    def is_worth_showing(self) -> bool:
        return self.changes_something or bool(self.reach)

    @property
    def changes_something(self) -> bool:
        has_failed = self.is_the_first and self.report.status in ("failed", "blocked")
        return bool(
            self.difference
            or has_failed
            or (self.edit == "It is gone" and not self.reach)
            or self.new_failures
            or self.new_warnings
            or self.writes
        )

    @property
    def outcome(self) -> str:
        """For the table's second column."""
        report = self.report
        if report.status != "success":
            return "stops the job" if report.stopped else {"failed": "fails"}.get(report.status, report.status)
        if any(each.new_columns for each in self.writes):
            return "may fail"
        if self.writes and self.writes[0].is_of_a_batch:
            return "new, takes batches" if self.edit == "It is new" else "later batches differ"
        if self.writes and self.writes[0].mode == "sync" and not self.writes[0].rows:
            return "would empty its table"
        if self.writes and self.writes[0].mode == "sync":
            return f"would hold {counted(self.writes[0].rows, 'row')}"
        if self.writes:
            return f"would write {counted(sum(each.rows for each in self.writes), 'row')}"
        if self.new_failures or self.new_warnings:
            return "warns"
        if self.edit:
            return {"It is new": "new", "It is gone": "removed", CHANGES["files"]: "its files differ"}.get(
                self.edit, "edited"
            )
        return "follows"

    @property
    def row(self) -> tuple[str, str, str, str]:
        rows = self.difference.summary or ("same so far" if self.reach else "")
        return self.name, self.outcome, rows, self.difference.column_summary

    def remarks(self) -> Iterator[tuple[str, str]]:
        """Yields what there is to say before the difference, each with its level."""
        if self.edit and self.is_the_first:
            yield "note", f"{self.edit}."
        if self.reach:
            yield "note", self.reach
        if self.is_the_first and self.report.error and self.report.error not in self.report.failed_gates:
            yield "error", self.report.error
        for gate in self.failed_gates:
            yield (
                gate.level,
                f"{'Still failing' if title_of(gate) in self.known_failures else 'Newly failing'}: {gate.summary}",
            )
        yield from (("warning", f"New warning: {text}") for text in self.new_warnings[:_WARNINGS_SHOWN])
        if more := self.more_warnings + len(self.new_warnings[_WARNINGS_SHOWN:]):
            yield "warning", f"And {counted(more, 'more new warning')}."
        for write in self.writes:
            yield "note", write.summary
            if write.is_of_a_batch and self.edit:
                yield "note", "If that is a new table, it first gets the earlier rows, or asks."
            if write.new_columns:
                columns = first_few(write.new_columns)
                yield (
                    "warning",
                    f'That fails unless the table has the column {columns}, or the export says new_columns = "add".',
                )

    def as_json(self) -> dict[str, Any]:
        report = self.report
        failed_checks = [check for check in report.checks if not check.passed]
        return {
            "status": report.status,
            "error": report.error,
            "checks": failed_checks,
            "tests": [test for test in report.tests if not test.passed],
            **self.difference.as_json(),
            "edit": self.edit,
            "reach": self.reach or None,
            "writes": self.writes,
            "new_warnings": self.new_warnings,
        }


def failed_gates_of(report: NodeReport) -> list[CheckResult | TestResult]:
    gates: list[CheckResult | TestResult] = [*report.tests, *report.checks]
    return [each for each in gates if not each.passed]


def title_of(gate: CheckResult | TestResult) -> str:
    return gate.title if isinstance(gate, CheckResult) else f"Test {gate.name}"


@dataclass
class Findings:
    against: str
    found: list[Finding] = field(default_factory=list)
    """In run order, from the edits down to the exports."""
    same: list[str] = field(default_factory=list)
    """The edited nodes that give the same rows."""
    behind: list[str] = field(default_factory=list)
    """The nodes that weren't tried, though their inputs have other rows by now, as after a reset or a rollback."""
    failed: list[str] = field(default_factory=list)
    """The nodes that the last run failed at, on rows that were never published and so weren't tried."""
    pending: list[str] = field(default_factory=list)
    """The exports and kept tables that have yet to get some rows."""
    asking: list[str] = field(default_factory=list)
    """The exports that the last run stopped at for a choice."""
    in_another_zone: list[str] = field(default_factory=list)
    """The jobs that last ran in another time zone than this process has."""

    HEADINGS = ("Node", "What", "Rows", "Columns")

    @property
    def status(self) -> str:
        reports = [each.report for each in self.found]
        if any(report.stopped for report in reports):
            return "stopped"
        return "failed" if any(report.status == "failed" for report in reports) else "success"

    @property
    def verdict(self) -> str:
        changing = [each for each in self.found if each.changes_something]
        if self.found and not changing:
            return f"No published row in {self.against} changes, but later runs may differ."
        if not self.found and (self.behind or self.pending):
            return f"No edit changes a published row in {self.against}, but its next run has work left."
        if not self.found:
            return f"The project as it is now changes no published row in {self.against}."
        if self.status == "stopped":
            can_be_accepted = any(check.can_be_accepted for each in self.found for check in each.report.checks)
            advice = " If the change is meant, add `--accept` to see what follows." if can_be_accepted else ""
            return f"A check would stop the run in {self.against}.{advice}"
        if self.status == "failed":
            return f"The run would fail in {self.against}."
        nodes = counted(len({each.name.partition(".")[0] for each in changing}), "node")
        return f"{nodes} would change in {self.against}."

    @property
    def footnotes(self) -> list[str]:
        lists = {
            "Edited, with the same rows": self.same,
            "Not tried, though the next run brings them newer rows": self.behind,
            "Failed in the last run, and any rows that only that run has read weren't tried": self.failed,
            "With pending rows, which the next run writes or asks about": self.pending,
            "Stopped for a choice in the last run": self.asking,
            "Tried in the time zone of the last run, and not in yours": self.in_another_zone,
        }
        return [f"{title}: {', '.join(names)}." for title, names in lists.items() if names]

    def as_json(self) -> dict[str, Any]:
        nodes = {each.name: each.as_json() for each in self.found}
        return {"against": self.against, "nodes": nodes, "behind": self.behind}

    def redact(self, redactor: Redactor) -> None:
        for finding in self.found:
            redactor.report(finding.report)
            finding.difference.redact(redactor)
            for write in finding.writes:
                write.to = redactor(write.to)
            finding.new_warnings = list(map(redactor, finding.new_warnings))

    def leave_out_data(self) -> None:
        """Leaves counts and names. An error, and the detail of a check without failing rows, may quote a value."""
        for finding in self.found:
            for sample in finding.difference.samples.values():
                sample.examples, sample.before = [], []
            finding.new_warnings = ["Its text is left out."] * len(finding.new_warnings)
            report = finding.report
            for test in report.tests:
                test.samples = []
            for check in report.checks:
                check.samples, check.measurement = [], None
                check.detail = counted(check.failing_rows, "row") if check.failing_rows else "not passed"
            if report.error:
                place = f" (line {report.error_line})" if report.error_line else ""
                refusals = (each.summary for each in failed_gates_of(report) if each.level == "error")
                report.error = next(refusals, _NO_DATA + place)
