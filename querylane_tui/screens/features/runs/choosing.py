"""The dialog for a node that has stopped for a decision."""

from collections.abc import Sequence
from datetime import date

from querylane_tui.core.run.request import parse_days
from querylane_tui.core.run.state import corrections
from querylane_tui.screens.shared.actions import Action, Need
from querylane_tui.screens.shared.dialogs import Option, Picker
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.needs import NO_RUN
from querylane_tui.screens.shared.requests import StartRun
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.store.records import Choice
from querylane_tui.widgets.node_tree import Item


def _asking_nodes(state: WorkspaceState) -> list[str]:
    states = state.view.states.items() if state.view else ()
    return [name for name, each in states if each.failure and each.failure.report.choices]


class Choosing(Feature):
    @Action(
        "choose",
        "Choose how the node goes on",
        "outside",
        "exclamation_mark",
        needs=(
            NO_RUN,
            Need("No node of this job has stopped for a decision", lambda state: bool(_asking_nodes(state))),
        ),
        short="Choose",
        footer={"nodes": 5, "log": 5},
    )
    async def choose(self) -> None:
        state = self.state
        job = self.job
        asking = _asking_nodes(state)
        if state.selected.name not in asking:
            state.select(Item("node", job.name, asking[0]))
        name = self.node.name
        failure = state.node_state.failure
        assert failure
        choices = list(enumerate(failure.report.choices, 1))
        lines = [failure.report.error or "", *(f"{number}. {choice.effect}" for number, choice in choices)]
        options = [Option("Decide later", None)]
        options += (
            Option(f"{number}. {_label(each.command)}", each, _verdict(each))
            for number, each in choices
            if each.command
        )
        choice: Choice | None = await self.shell.ask(
            Picker(f"{name} needs a decision", options, question="\n".join(lines))
        )
        if choice is None or choice.command is None:
            return
        if choice.command[0] == "run":
            await self.shell.request(_run_of(choice.command))
            return
        with corrections.opened_log(job, state.snapshot.environment, state.store) as log:
            corrections.choose(log, *choice.command[-2:])
        run = state.store.history.run(failure.run, with_successes=False)
        await self.shell.request(
            StartRun(select=() if run and run.is_whole else (name,), date=run.run_date if run else None)
        )


def _label(command: Sequence[str]) -> str:
    if command[0] == "run":
        return "Run"
    return command[-1].partition(":")[0].replace("-", " ").capitalize()


def _verdict(choice: Choice) -> str:
    if choice.safe:
        return "safe"
    risks = {"Skip": "may lose rows", "Again": "may repeat or overwrite rows"}
    return risks.get(_label(choice.command or ["run"]), "may lose or repeat rows")


def _run_of(command: Sequence[str]) -> StartRun:
    def value_of(option: str) -> str:
        return command[command.index(option) + 1]

    days: tuple[date | None, date | None] = parse_days(value_of("--date")) if "--date" in command else (None, None)
    return StartRun(
        (value_of("-s"),), date=days[0], last_date=days[1], again="--again" in command, reset="--reset" in command
    )
