"""What differs: a node's rows from those of another run or environment, or the whole project from what is published."""

from collections.abc import Iterator
from contextlib import closing
from textwrap import wrap
from typing import TYPE_CHECKING

from rich.text import Text

from querylane_tui.core.problems import BadRequest
from querylane_tui.core.wording import counted, local_time
from querylane_tui.screens.features.results.difference_lines import difference_lines, review_lines
from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.dialogs import Option, Picker, Viewer
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.needs import A_JOB_WITH_NODES, A_NODE
from querylane_tui.screens.shared.saving import text_difference
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.waiting import Waiting, wait_for_trial
from querylane_tui.store.records import Execution
from querylane_tui.widgets.theme import text

if TYPE_CHECKING:
    from querylane_tui.core.review.findings import Findings

_RUNS_OFFERED = 30
_WIDEST_SQL = 72


def _has_two_results(state: WorkspaceState) -> bool:
    failure = state.node_state.failure
    has_other_rows = state.answer or state.pinned or (failure and failure.result)
    return bool(state.node_state.published and has_other_rows)


class Comparing(Feature):
    @Action(
        "review",
        "Review what the edits, saved or not, would change",
        "everywhere",
        "shift+f9",
        "tilde",
        needs=(A_JOB_WITH_NODES,),
        short="Review",
        footer={"nodes": 20, "code": 20},
        offered_when=lambda state: state.drafts.by_file or state.node_state.state == "stale",
    )
    async def review(self) -> None:
        from querylane_tui.core.review.reviewing import Review
        from querylane_tui.core.review.text import as_text

        state = self.state
        environment = state.snapshot.environment
        others = [name for name in state.snapshot.project.overrides if state.store.history.runs(None, name, limit=1)]
        publications = state.store.history.publications(environment.name, self.job.name).values()
        has_its_own_rows = any(each.published and not each.published.basis.lender for each in publications)
        if others and others != [environment.name]:
            others.sort(key=lambda name: (name == environment.name) != has_its_own_rows)
            name = await self.shell.ask(Picker("Review against", [Option(each, each) for each in others]))
            if name is None:
                return
            environment = state.snapshot.project.environment(name)
        review = Review(environment, state.store, self.job.name, state.drafts.texts)

        def work() -> "Findings":
            with closing(review):
                return review.findings()

        title = f"Review against {environment.name}"
        for findings in await self.shell.ask(Waiting(title, work, review.interrupt)) or ():
            shown = Text("\n").join(review_lines(findings))
            await self.shell.ask(Viewer(title, shown, as_text(findings), wraps=False))

    @Action(
        "compare",
        "Compare the node's rows with those of any run or environment",
        "outside",
        "V",
        needs=(A_NODE,),
        short="Compare",
        footer={"nodes": 20, "data": 10, "log": 20},
        offered_when=_has_two_results,
    )
    async def compare(self) -> None:
        from querylane_tui.core.analysis.versions import differences

        state = self.state
        node = self.node
        options = list(self._comparisons())
        if not options:
            raise BadRequest(f"{node.name} has no other rows to compare with: rejected, debug, previewed or elsewhere.")
        chosen = options[0].value
        if len(options) > 1:
            chosen = await self.shell.ask(Picker(f"Compare {node.name}", options))
        if chosen is None:
            return
        heading, old, new = chosen
        title = f"Compare {node.name}"
        found = await wait_for_trial(state, self.shell, title, lambda trial: differences(trial.compare, node, old, new))
        if not found:
            return
        lines = [text((heading, "bold"))]
        for name, difference in found.items():
            difference.redact(state.snapshot.project.redactor)
            lines += [text((name, "bold"))] if len(found) > 1 else []
            lines += difference_lines(difference)
        before, after = (_sql_of(side) for side in (old, new))
        if before != after:
            lines += [
                Text(),
                text(("The executed SQL differs", "bold")),
                text_difference(before, after, "before", "after"),
            ]
        await self.shell.ask(Viewer(title, Text("\n").join(lines), wraps=False))

    def _comparisons(self) -> Iterator[Option]:
        """Yields the rows at hand first, then other environments, then the earlier runs whose rows are kept."""
        from querylane_tui.core.queries.answer import NO_RUN

        state = self.state
        history = state.store.history
        job, node = self.job.name, self.node.name
        here = state.snapshot.environment.name
        published = state.node_state.published
        if not (published and published.result):
            raise BadRequest(f"{node} has no published rows to compare with.")

        def against_the_published(other: Execution) -> Option:
            subject = "The preview" if other.run == NO_RUN else f"Run {other.run}"
            heading = f"{subject} against the published run {published.run}"
            return Option(subject, (heading, published, other), _described(other))

        at_hand = state.latest_execution()
        if at_hand and at_hand.result and at_hand.report.outputs and at_hand.run != published.run:
            yield against_the_published(at_hand)
        for name in (name for name in state.snapshot.project.overrides if name != here):
            other = history.published(name, job, node)
            if other and other.result:
                yield Option(name, (f"{here} against {name}", other, published), _described(other))
        for run in history.runs(job, here, _RUNS_OFFERED):
            other = history.execution(run.id, node)
            is_listed = run.id in (published.run, at_hand and at_hand.run)
            if other is None or is_listed or not (other.result and other.report.outputs):
                continue
            if run.debug or other.report.status != "success":
                yield against_the_published(other)
            else:
                heading = f"The published run {published.run} against run {run.id}"
                yield Option(f"Run {run.id}", (heading, other, published), _described(other))


def _sql_of(execution: Execution) -> str:
    lines = (line for statement in execution.report.statements for line in statement.sql.splitlines())
    return "\n".join(part for line in lines for part in wrap(line, _WIDEST_SQL))


def _described(execution: Execution) -> str:
    report = execution.report
    facts = [counted(output.rows, "row") for output in report.outputs.values()][:1]
    if report.status == "failed":
        facts.append("rejected")
    if report.started_at:
        facts.append(local_time(report.started_at, "%b %d %H:%M"))
    return " · ".join(facts)
