"""What there is to say about a scheduled run. Its texts come from history, so they hold no secret."""

import re

from querylane_tui.core.wording import inert
from querylane_tui.store.records import Run
from querylane_tui.store.schedules import Notice

STOPPED = "Scheduled run stopped by a result check"
WARNED = "Scheduled run finished with check warnings: {}"
FAILED = "Scheduled run failed"
RECOVERED = "Scheduled run recovered"
_LONGEST_CAUSE = 400


def notice_of(run: Run) -> Notice | None:
    nodes = run.nodes.items()
    if run.status == "stopped":
        title = STOPPED
        causes = [f"{name}: {check.summary}" for name, node in nodes for check in node.checks if check.stops]
    elif run.status == "success":
        causes = [f"{name}: {summary}" for name, node in nodes for summary in node.failed_gates]
        title = WARNED.format(len(causes))
    elif run.status == "skipped":
        return None
    else:
        title = FAILED
        causes = [f"{name}: {node.error}" for name, node in nodes if node.error is not None]
        causes = [*filter(None, [run.error]), *causes, f"The run was {run.status}."]
    if not causes:
        return None
    cause = " ".join(causes[0].split())
    if len(cause) > _LONGEST_CAUSE:
        cause = cause[:_LONGEST_CAUSE] + "…"
    return Notice(title, inert(f"{run.job}: {cause}"), run.job, run.id)


def trouble_of(run: Run) -> str:
    """Says what is wrong with a run, without the counts and values that differ from night to night."""
    found: list[str] = []
    for name, node in run.nodes.items():
        gates = [check.title for check in node.checks if not check.passed]
        gates += (f"Test {test.name}" for test in node.tests if not test.passed)
        found += (f"{name}: {gate}" for gate in gates)
        if node.error is not None and node.error not in node.failed_gates:
            found.append(f"{name}: {_without_values(node.error)}")
    if run.status == "success" and not found:
        return ""
    return "\n".join([run.status, _without_values(run.error or ""), *sorted(found)])


def _without_values(error: str) -> str:
    return re.sub(r"\d+(?:[,.]\d+)*|'[^']*'", "#", error.partition(" The reply:")[0])[:_LONGEST_CAUSE]
