"""Duplicating and deleting jobs and nodes, and undoing any change to the project."""

from querylane_tui.core.editing import edits
from querylane_tui.screens.shared.actions import Action, Need
from querylane_tui.screens.shared.dialogs import Confirmation, Option
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.naming import ask_name, free_name
from querylane_tui.screens.shared.needs import A_NODE
from querylane_tui.screens.shared.requests import DeleteConnection
from querylane_tui.screens.shared.saving import save_job
from querylane_tui.widgets.node_tree import Item

_SOMETHING_TO_UNDO = Need("There is nothing to undo", lambda state: state.undo_steps)
_SOMETHING_TO_DELETE = Need(
    "Select a node, a job or a connection first", lambda state: state.view or state.selected.kind == "connection"
)


class Changing(Feature):
    @Action(
        "undo",
        "Undo the last change to the project",
        "outside",
        "u",
        needs=(_SOMETHING_TO_UNDO,),
        short="Undo",
        footer={"nodes": 140},
    )
    def undo(self) -> None:
        state = self.state
        step = state.undo_steps[-1]
        step.change.inverse().apply()
        if step.also_undo:
            step.also_undo()
        state.undo_steps.pop()
        state.selected = step.selected
        state.reload()
        self.shell.say(f"Undone: {step.change.summary}")

    @Action("duplicate", "Duplicate node", "nodes", "plus", needs=(A_NODE,))
    async def duplicate(self) -> None:
        state = self.state
        item = state.selected
        name = await ask_name(self.shell, "node", free_name(self.node.name, self.job.nodes), self.job.nodes)
        if name and await save_job(state, self.shell, item):
            change = edits.duplicate_node(state.root, state.job_at(item), state.node_at(item), name)
            state.apply(change, Item("node", item.job, name))

    @Action("delete", "Delete", "nodes", "d,delete", needs=(_SOMETHING_TO_DELETE,), footer={"nodes": 180})
    async def delete(self) -> None:
        state = self.state
        item = state.selected
        if item.kind == "connection":
            await self.shell.request(DeleteConnection(item.name or ""))
            return
        is_a_node = state.node is not None
        what = f"the job {self.job.name}"
        readers = state.snapshot.readers_of(self.job.name, item.name)
        if is_a_node:
            what = self.node.name
            readers = [*self.job.children[what], *readers]
        if not await self._confirm_deleting(what, readers) or not await save_job(state, self.shell, item):
            return
        job = state.job_at(item)
        if is_a_node:
            state.apply(edits.delete_node(state.root, job, state.node_at(item)))
        else:
            state.apply(edits.move_job(state.root, job.name, None))
        self.shell.say(f"Deleted {what}. {state.key('undo')} undoes it.")

    async def _confirm_deleting(self, what: str, readers: list[str]) -> bool:
        options = [
            Option("Delete", True, f"{self.state.key('undo')} undoes it while the app is open"),
            Option("Keep", False),
        ]
        picker = Confirmation(f"Delete {what}?", options)
        if readers:
            picker = Confirmation(f"Delete {what}?", options, question=f"It is read by {', '.join(readers)}.", start=1)
        return bool(await self.shell.ask(picker))
