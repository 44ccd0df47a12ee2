"""A run as the JUnit XML that CI services show: a suite for each node, and a case for it and each of its gates."""

import re
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from querylane_tui.store.files import write_atomically
from querylane_tui.store.records import CheckResult, NodeReport, Run, TestResult, to_json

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
