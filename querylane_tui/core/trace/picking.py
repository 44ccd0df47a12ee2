"""Where a trace starts if the user points at a failing row."""

from collections.abc import Collection

from querylane_tui.core.gates.check import rejected_name
from querylane_tui.core.project.job import Node, Source
from querylane_tui.store.records import NodeReport


def source_of_failing_rows(node: Node, report: NodeReport, evidence: str, columns: Collection[str]) -> Source:
    """Returns the output in which a check's or a test's failing rows are to be found."""
    sources = node.checked_sources
    check = next((each for each in report.checks if each.evidence == evidence), None)

    def shared_columns(name: str) -> tuple[bool, int]:
        output = report.outputs.get(name)
        own = [column.name in columns for column in output.columns] if output else []
        return all(own), sum(own)

    declared = [each.output for each in node.checks if check and each.title == check.title and each.output]
    name = declared[0] if declared else max(sources, key=shared_columns)
    if check and check.on_fail == "quarantine" and rejected_name(name) in report.outputs and not check.stops:
        return Source(node.name, rejected_name(name))
    return sources[name]
