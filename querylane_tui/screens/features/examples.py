"""Recording a node's rows as an example."""

import asyncio
from typing import TYPE_CHECKING

from querylane_tui.core.editing.changes import text_on_disk
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.layout import examples_file
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.wording import counted
from querylane_tui.screens.shared.actions import Action, Need
from querylane_tui.screens.shared.feature import Feature

if TYPE_CHECKING:
    from querylane_tui.core.editing.recording import Recording

_A_QUERY = Need("Select a node that has code", lambda state: state.node and not state.node.chart)


class Examples(Feature):
    @Action(
        "record_example",
        "Record the node's rows as an example",
        "outside",
        "equals_sign",
        needs=(_A_QUERY,),
        short="Example",
        footer={"data": 8},
        offered_when=lambda state: state.answer and state.node,
    )
    async def record(self) -> None:
        from querylane_tui.core.editing.recording import GIVEN_ROWS, record_example

        state = self.state
        item = state.selected
        drafts = state.drafts.texts
        snapshot = state.snapshot
        states = snapshot.jobs[self.job.name].states | snapshot.states_by_path
        file = examples_file(self.job.name, self.node.name)
        if state.answer and state.answer.title:
            raise BadRequest(f"An example is of the whole node, and these rows are of {state.answer.title}.")
        number = (text_on_disk(state.root, file) or "").count("[[example]]") + 1
        name = f"recorded example {number}"

        def work() -> "Recording":
            job = JobLoader(state.root, drafts).load(item.job or "")
            environment = snapshot.environment.with_drafts(drafts)
            return record_example(job, job.node(item.name or ""), name, states, environment, state.results)

        recording = await asyncio.to_thread(work)
        state.apply(recording.change)
        given = "" if recording.is_of_all_rows else f" from the first {GIVEN_ROWS} rows of each input"
        self.shell.say(f"Recorded {counted(recording.rows, 'row')}{given} in {file}. {state.key('undo')} undoes it.")
