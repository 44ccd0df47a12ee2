"""Renaming a job, a node or a column, with all that names it."""

from collections.abc import Callable, Iterator
from functools import partial

from querylane_tui.core.analysis.snapshot import Snapshot
from querylane_tui.core.editing import edits
from querylane_tui.core.editing.changes import Change
from querylane_tui.core.editing.renaming_inputs import keep_results_valid, rename_input
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Node, Source
from querylane_tui.core.wording import counted
from querylane_tui.screens.features.nodes.uses import UseList
from querylane_tui.screens.shared.actions import Action, Need
from querylane_tui.screens.shared.dialogs import Prompt
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.naming import ask_name
from querylane_tui.screens.shared.needs import A_NODE, A_NODE_OR_JOB
from querylane_tui.screens.shared.saving import files_of_job, save_drafts
from querylane_tui.store.renaming import rename_job, rename_node
from querylane_tui.widgets.node_tree import Item

_OF_A_RUN = Need("Run the node first, so that its columns are known", lambda state: state.tables() and not state.reply)


class Renaming(Feature):
    @Action("rename", "Rename", "nodes", "n,f2", needs=(A_NODE_OR_JOB,), footer={"nodes": 170})
    async def rename(self) -> None:
        state = self.state
        item = state.selected
        if state.node:
            old = self.node.name
            new = await ask_name(self.shell, "node", old, self.job.nodes)
        else:
            old = self.job.name
            new = await ask_name(self.shell, "job", old, state.snapshot.jobs)
        if not new or not await self._save_with_its_readers(item):
            return
        job = state.job_at(item)
        every_job = [view.job for view in state.snapshot.jobs.values()]
        if item.kind == "node":
            change = edits.rename_node(state.root, job, state.node_at(item), new, every_job)
            self._rename_inputs(change, item, new)
            self._apply(change, item, item._replace(name=new), partial(rename_node, state.store, job.name))
        else:
            change = edits.move_job(state.root, old, new, every_job)
            self._apply(change, item, Item("job", new), partial(rename_job, state.store))

    @Action(
        "rename_column",
        "Rename the column, here and in all that reads it",
        "columns",
        "n,f2",
        needs=(A_NODE, _OF_A_RUN),
        short="Rename",
        footer={"columns": 30},
    )
    async def rename_column(self) -> None:
        from querylane_tui.core.editing.renaming_columns import ColumnRename

        state = self.state
        item = state.selected
        shown = state.shown_table()
        old = self.shell.tab.pointer().column
        if not (shown and old):
            raise BadRequest("Choose a column first.")
        new = (await self.shell.ask(Prompt(f"Rename {old} to", old)) or "").strip()
        if new in ("", old) or not await self._save_with_its_readers(item):
            return
        if state.node_state.state != "valid":
            raise BadRequest(f"{item.name} may have other columns by now. Run it first.")
        rename = ColumnRename(state.snapshot, state.job_at(item), Source(item.name or "", shown.table), old, new)
        if await self.shell.ask(UseList(f"Rename {old} to {new}?", rename.uses)):
            state.apply(rename.change)
            files = counted(len(rename.change.after), "file")
            self.shell.say(
                f"Renamed {old} in {files}. {state.key('review')} reviews it, and {state.key('undo')} undoes it."
            )

    async def _save_with_its_readers(self, item: Item) -> bool:
        jobs = [view.job for view in self.state.snapshot.jobs.values()]
        touched = [job for job in jobs if any(each.name == item.job for each in (job, *job.needs()))]
        return await save_drafts(self.state, self.shell, [file for job in touched for file in files_of_job(job)])

    def _rename_inputs(self, change: Change, item: Item, new: str) -> None:
        old = item.name or ""
        for view in self.state.snapshot.jobs.values():
            label = old if view.job.name == item.job else f"{item.job}/{old}"
            for reader in view.job.nodes.values():
                if old in reader.all_inputs and reader.all_inputs[old].node == label:
                    rename_input(change, view.job, reader, view.states[reader.name], old, new)

    def _apply(self, change: Change, old: Item, new: Item, move: Callable[[str, str], object]) -> None:
        """The delivery log goes with the name, or everything would be loaded again."""
        state = self.state
        before = state.snapshot
        names = [item.name or item.job or "" for item in (old, new)]

        def undo() -> None:
            move(*reversed(names))
            keep_results_valid(_pairs(after, before, new, old), before.environment, state.store)

        move(*names)
        try:
            state.apply(change, new, also_undo=undo)
        except BaseException:
            move(*reversed(names))
            raise
        after = state.snapshot
        keep_results_valid(_pairs(before, after, old, new), after.environment, state.store)
        state.reload()


def _pairs(before: Snapshot, after: Snapshot, old: Item, new: Item) -> Iterator[tuple[str, Node, Node]]:
    """Yields each node that reads others as it was and as it is, after the name that its job now has."""
    for name, view in before.jobs.items():
        job = (new.job or "") if name == old.job else name
        nodes = after.jobs[job].job.nodes if job in after.jobs else {}
        for node in view.job.nodes.values():
            if node.name in nodes and (node.parents or node.foreign_parents):
                yield job, node, nodes[node.name]
