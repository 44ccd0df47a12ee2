"""What history holds. These shapes are also the `--json` output, so fields are added, never renamed."""

import posixpath
from collections.abc import Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

T = TypeVar("T")
Level = Literal["info", "warning", "error"]
NodeStatus = Literal["pending", "running", "success", "failed", "blocked", "skipped", "cancelled"]
RunStatus = Literal["running", "success", "failed", "stopped", "cancelled", "interrupted", "skipped"]
Trigger = Literal["manual", "schedule"]
Row = dict[str, Any]

to_json = msgspec.json.Encoder(decimal_format="number").encode


def from_json(data: str | bytes, shape: type[T]) -> T:
    """Decodes with exact digits: a sample's `12.50` stays `12.50`."""
    return msgspec.json.Decoder(shape, float_hook=Decimal).decode(data)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


class Message(Struct):
    level: Level
    message: str


class Column(Struct):
    name: str
    type: str


class Reading(Struct, frozen=True, array_like=True, omit_defaults=True):
    """How the text of one column was turned into values."""

    kind: str
    """text, number, boolean, date, instant, time or duration"""
    convention: str = ""
    """The decimal mark, or the order of day and month. A sheet's entry has its name here, and JSON's its first keys."""
    delimiter: str = ""
    """That of the files which had the convention."""
    currency: str = ""
    is_plain: bool = True
    """Whether a cast would read the text the same way."""
    nulls: int = 0
    """For text, how many words the `null` setting had."""
    name: str = ""
    """The column's name, if that has capitals."""
    has_long_codes: bool = False
    """Whether it had whole numbers of so many digits that a spreadsheet would shorten them."""
    has_long_years: bool = False
    """Whether its dates ended in a year of four digits."""
    has_cents: bool = False
    """Whether its first numbers all had two decimal places."""


Readings = dict[str, Reading]
"""By the column's name, in lower case."""


class Provenance(Struct):
    """What checks must know about where a table's columns came from."""

    from_json: bool = False
    """Whether all the table's values were read from JSON, where a nested key may come and go."""
    keys_are_columns: bool = False
    """Whether the table's columns are the JSON's own keys, and so may come and go too."""
    gaps: dict[str, str] = {}
    """For each field that only some of a glob's files have, the files that lack it."""


class Output(Struct):
    rows: int
    columns: list[Column]
    seconds: float = 0.0
    quarantined: bool = False
    """Whether these are the rows that checks took out of another output."""
    provenance: Provenance | None = None
    is_new_rows: bool = False
    """Whether these are the rows that the run added to a kept table, or changed in it."""


class TableChange(Struct):
    """What one run did to a kept or a synced table, in rows."""

    added: int = 0
    changed: int = 0
    removed: int = 0

    def __bool__(self) -> bool:
        return bool(self.added or self.changed or self.removed)

    def __add__(self, other: "TableChange") -> "TableChange":
        return TableChange(self.added + other.added, self.changed + other.changed, self.removed + other.removed)

    @property
    def summary(self) -> str:
        counts = {"added": self.added, "changed": self.changed, "removed": self.removed}
        return ", ".join(f"{rows:,} {verb}" for verb, rows in counts.items() if rows) or "nothing new"


class TestResult(Struct):
    name: str
    severity: Literal["error", "warning"]
    passed: bool
    failing_rows: int
    samples: list[Row] = []
    line: int | None = None
    evidence: str | None = None
    """The table of the result file that holds every failing row."""

    @property
    def level(self) -> str:
        if self.passed:
            return "passed"
        return self.severity

    @property
    def summary(self) -> str:
        if self.failing_rows:
            noun = "row" if self.failing_rows == 1 else "rows"
            return f"Test {self.name} failed: {self.failing_rows:,} {noun}"
        if self.passed:
            return f"Test {self.name}"
        return f"Test {self.name} could not run"


class Measurement(Struct):
    """What a `usual` check measured, and what it expected."""

    value: float
    expected: float | None = None
    low: float | None = None
    high: float | None = None
    """The range, unless the check was still learning."""
    is_a_new_level: bool = False
    """Whether the value was outside the range, and later runs are to be judged by it."""


class CheckResult(Struct):
    kind: str
    on_fail: str
    passed: bool
    failing_rows: int
    samples: list[Row]
    detail: str
    title: str
    stops: bool
    evidence: str | None = None
    hint: str | None = None
    can_be_accepted: bool = False
    """Whether the check stops only because of a change, which `run --accept` takes as the new normal."""
    columns: list[str] = []
    """The columns of its failing rows that the check is about."""
    measurement: Measurement | None = None

    @property
    def level(self) -> str:
        if self.passed:
            return "passed"
        if self.stops:
            return "error"
        return "warning"

    @property
    def summary(self) -> str:
        if self.hint and not self.passed:
            return f"{self.title}: {self.detail}. {self.hint}"
        return f"{self.title}: {self.detail}"


class Statement(Struct):
    """SQL as it was executed, and the block of the node's file that it came from."""

    origin: str
    line: int
    sql: str


class Choice(Struct):
    """One way on, for a node that has stopped for a decision."""

    command: list[str] | None
    """The arguments of querylane-tui, or None if the step is by hand."""
    effect: str
    safe: bool
    """Whether, by itself, it loses and repeats no row anywhere."""


class NodeReport(Struct, kw_only=True):
    """One execution of one node."""

    status: NodeStatus = "pending"
    error: str | None = None
    warnings: int = 0
    outputs: dict[str, Output] = {}
    messages: list[Message] = []
    messages_omitted: int = 0
    tests: list[TestResult] = []
    checks: list[CheckResult] = []
    notes: list[str] = []
    started_at: str | None = None
    seconds: float = 0.0
    error_line: int | None = None
    sources: dict[str, list[Column]] = {}
    """The columns that each file, request or query had, where its values decided them."""
    checked: dict[str, Output] = {}
    """What the node's drift checks judged. For an export, or with `rows_from`, that isn't an output."""
    steady_fields: dict[str, list[str]] = {}
    """For each checked table, the optional fields that were in every row when it last had rows."""
    message_lines: list[int] = []
    """For each kept message, the line of its block."""
    statements: list[Statement] = []
    owed: int = 0
    """The number of batches that an export or a kept table had yet to get. The name is that of its JSON key."""
    kept: TableChange | None = None
    synced: TableChange | None = None
    may_pass: bool = False
    """Whether it failed only of trouble that may pass by itself, such as a server that is down."""
    choices: list[Choice] = []
    reused: bool = False
    """Whether a stored result was taken, in place of computing the node."""
    why_computed: str | None = None
    """For a node that wasn't reused, why not."""

    @property
    def change(self) -> TableChange | None:
        """What a node that has succeeded did to its table."""
        if self.status != "success":
            return None
        return self.synced if self.kept is None else self.kept

    @property
    def main_outputs(self) -> list[str]:
        return [name for name, output in self.outputs.items() if not (output.quarantined or output.is_new_rows)]

    @property
    def stopped(self) -> bool:
        return any(check.stops for check in self.checks)

    @property
    def was_refused_by_a_gate(self) -> bool:
        levels = [each.level for each in self.tests] + [each.level for each in self.messages]
        return self.stopped or "error" in levels

    @property
    def failed_gates(self) -> list[str]:
        return [test.summary for test in self.tests if not test.passed] + [
            check.summary for check in self.checks if not check.passed
        ]

    def skip(self, why: str) -> None:
        self.status = "skipped"
        self.notes.append(why)

    def warn(self, text: str) -> None:
        self.warnings += 1
        self.messages.append(Message("warning", text))
        self.message_lines.append(0)  # it belongs to no line

    def fail(
        self, error: str, line: int | None = None, *, may_pass: bool = False, choices: Sequence[Choice] = ()
    ) -> None:
        """Keeps the first cause, as later ones often follow from it."""
        self.status = "failed"
        self.may_pass = may_pass and (self.may_pass or self.error is None)
        if self.error is None:
            self.error = error
            self.error_line = line
            self.choices = list(choices)


class Run(Struct, kw_only=True):
    id: int
    job: str
    environment: str
    branch: str | None
    trigger: Trigger
    debug: bool
    status: RunStatus
    warnings: int
    started_at: str
    finished_at: str | None
    error: str | None = None
    """Why the run ended, when no node is to blame."""
    run_date: date | None = None
    """The day that the run was for. Runs from before history recorded it have none."""
    is_whole: bool = True
    """Whether it was a run of the job, and not of selected nodes."""
    nodes: dict[str, NodeReport] = {}

    @property
    def is_for_another_day(self) -> bool:
        return self.run_date not in (None, datetime.fromisoformat(self.started_at).astimezone().date())

    @property
    def seconds(self) -> float | None:
        if self.finished_at is None:
            return None
        return (datetime.fromisoformat(self.finished_at) - datetime.fromisoformat(self.started_at)).total_seconds()


class Segment(Struct, frozen=True):
    """A stored table that holds some of a kept table's rows."""

    file: str
    """The name of its result, in the job's results folder."""
    table: str
    rows: int | None
    """The number of rows that it was stored with, if that is known."""
    number: int = 0
    """What the list of removed rows calls it."""
    removed: int = 0
    """The number of its rows that later runs have replaced or removed."""

    @property
    def live_rows(self) -> int:
        return (self.rows or 0) - self.removed


class Version(Struct, frozen=True):
    """A kept table at one moment: the rows of some segments, without those that have been removed since."""

    output: str
    segments: tuple[Segment, ...]
    """The segments, the oldest first. The last has all the columns. There are none once the version has expired."""
    removals: Segment | None = None
    """The table that lists the removed rows."""
    proven: tuple[str, ...] = ()
    """Digests of the checks that every row has passed."""
    added_columns: tuple[str, ...] = ()
    """Those that it has gained since it was built, in order. Its earlier rows have null there."""

    @property
    def rows(self) -> int:
        return sum(segment.live_rows for segment in self.segments)

    def results(self, beside: str) -> set[str]:
        """Returns the results that hold the version, given any other result of its job."""
        files = {segment.file for segment in (*self.segments, self.removals) if segment}
        return {result_beside(beside, file) for file in files}


def result_beside(result: str, file: str) -> str:
    """In a rehearsal, `file` may be a path from there."""
    return posixpath.normpath(f"{result.rpartition('/')[0]}/{file}")


class Basis(Struct, omit_defaults=True):
    """What a result was made from, and what its rows are called. See `core/run/reuse/`."""

    digests: dict[str, str | None] = {}
    """Those of the node's ingredients."""
    parents: dict[str, int] = {}
    """The run of each parent's result."""
    run_date: date | None = None
    """The run's date, if the node uses it."""
    version: Version | None = None
    """For a node with `keep`, what its table is made of."""
    zone: str | None = None
    """That of the job's schedule."""
    zone_in_effect: str = ""
    """That of its SQL: the schedule's, or else the machine's."""
    lender: str = ""
    """For a run with `--from`, that environment."""
    restarts: bool = False
    """Whether the run made an incremental source read from its start."""
    token: str = ""
    """It is random, and names the rows that no earlier result has had."""
    inputs: dict[str, str] = {}
    """The name of the rows of each output that it read, by `node.output`."""
    rows: dict[str, str] = {}
    """The name of each output's rows, if they are an earlier result's."""
    fingerprints: dict[str, str] = {}
    """For each output whose rows have been compared, their fingerprint."""
    recipe: dict[str, str | None] = {}
    """If the result may be reused, the digests that must be equal besides `digests`."""
    stamp: str = ""
    """The size and time of the result's file."""
    read_with: str = ""
    """For a source of files, a digest of how its earlier deliveries were read."""
    readings: dict[str, Readings] = {}
    """How it has read them, with this one."""


class Execution(Struct):
    run: int
    report: NodeReport
    basis: Basis
    result: str | None
    """The file of its tables, relative to the results folder. It is None once retention has removed the file."""

    def rows_of(self, output: str) -> str:
        """Returns a name that two outputs share only if they have the same rows."""
        return self.basis.rows.get(output) or f"{self.basis.token or self.result} {output}"


class Publication(Struct):
    published: Execution | None = None
    failure: Execution | None = None
    """The latest attempt, if it failed."""
