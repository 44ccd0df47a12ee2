"""The JUnit XML that CI services show: a suite for each node, with a case for it and each gate, or for each example."""

import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from querylane_tui.store.files import write_atomically
from querylane_tui.store.records import CheckResult, NodeReport, Run, TestResult, to_json

if TYPE_CHECKING:
    from querylane_tui.core.examples.running import Outcome

_NOT_IN_XML = "[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"


def write_report(path: Path, title: str, outcomes: Sequence[tuple[str, Run | None]]) -> None:
    """Writes the report. For a job without a run, it says that the run didn't start or didn't end."""
    root = Element("testsuites", name=title)
    for job, run in outcomes:
        for name, report in run.nodes.items() if run else ():
            suite = SubElement(root, "testsuite", name=f"{job}.{name}", time=str(report.seconds))
            _add_node(suite, report)
        cause = _failure_of_the_run_itself(run)
        if cause:
            suite = SubElement(root, "testsuite", name=job)
            SubElement(_case(suite, "Run"), "error", message=cause)
    _write(path, root)


def write_examples(path: Path, outcomes: "Sequence[Outcome] | None") -> None:
    """Writes a suite for each node. Without outcomes, it says that the examples didn't start or didn't end."""
    root = Element("testsuites", name="examples")
    if outcomes is None:
        suite = SubElement(root, "testsuite", name="examples")
        SubElement(_case(suite, "Run"), "error", message="The examples didn't start, or didn't end. See the output.")
    for name, own in groupby(outcomes or (), lambda each: f"{each.example.job.name}.{each.example.node.name}"):
        suite = SubElement(root, "testsuite", name=name)
        for outcome in own:
            case = _case(suite, outcome.example.settings.name)
            place = outcome.example.place()
            case.attrib |= {"time": str(outcome.seconds), "file": place.file, "line": str(place.line)}
            lines = [" | ".join(row) for each in outcome.differences for row in (each.head, *each.rows)]
            if outcome.error:
                SubElement(case, "error", message=outcome.error).text = "\n".join(outcome.notes)
            elif outcome.differences:
                summary = " ".join(each.summary for each in outcome.differences)
                SubElement(case, "failure", message=summary).text = "\n".join([*lines, *outcome.notes])
    _write(path, root)


def _write(path: Path, root: Element) -> None:
    for each in (root, *root):
        for total, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            each.set(total, str(len(each.findall(f".//{tag}"))))
    indent(root)
    text = re.sub(_NOT_IN_XML, "\ufffd", tostring(root, encoding="unicode"))
    write_atomically(path, f'<?xml version="1.0" encoding="utf-8"?>\n{text}\n'.encode())


def _failure_of_the_run_itself(run: Run | None) -> str | None:
    if run is None:
        return "The run didn't start, or didn't end. See its output."
    if run.status == "cancelled":
        return run.error or "The run was cancelled."
    return run.error


def _case(suite: Element, name: str) -> Element:
    return SubElement(suite, "testcase", name=name, classname=suite.attrib["name"])


def _add_node(suite: Element, report: NodeReport) -> None:
    gates: list[tuple[str, TestResult | CheckResult]] = [(f"Test {test.name}", test) for test in report.tests]
    gates += [(check.title, check) for check in report.checks]
    own = _case(suite, "Run")
    own.set("time", str(report.seconds))
    if report.status not in ("success", "failed"):
        SubElement(own, "skipped", message=report.status)
    elif report.error is not None and report.error not in (gate.summary for _, gate in gates):
        SubElement(own, "error", message=report.error)
    if report.messages:
        SubElement(own, "system-out").text = "\n".join(f"{each.level}: {each.message}" for each in report.messages)
    for name, gate in gates:
        case = _case(suite, name)
        samples = [to_json(row).decode() for row in gate.samples]
        if gate.level == "error":
            SubElement(case, "failure", message=gate.summary).text = "\n".join(samples)
        elif gate.level == "warning":
            SubElement(case, "system-out").text = "\n".join([f"warning: {gate.summary}", *samples])
