"""Makes a node of the console's query, or of the rows that the grid's condition leaves."""

from querylane_tui.core.editing import edits
from querylane_tui.core.editing.new_queries import NewNode, jobs_that_could_have, node_of_query, node_reading
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Job, Source
from querylane_tui.screens.shared.actions import Action, Need
from querylane_tui.screens.shared.dialogs import Option, Picker
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.naming import ask_name, first_job, free_name
from querylane_tui.widgets.node_tree import Item

_A_QUERY = Need(
    "Write a query in the console, or filter a node's rows by a condition",
    lambda state: state.is_in_console or state.row_condition,
)


class NodesFromQueries(Feature):
    @Action(
        "make_node",
        "Make a node of the query or the filter",
        "everywhere",
        "ctrl+n",
        needs=(_A_QUERY,),
        short="Make node",
        footer={"code": 15, "data": 6},
        offered_when=lambda state: not ((shown := state.shown_table()) and shown.standing == "failing"),
    )
    async def make_node(self) -> None:
        state = self.state
        if state.row_text and (self.shell.tab.id == "data" or not state.is_in_console):
            raise BadRequest(f"A node can't take the text filter. Clear it, or use a condition: {state.key('where')}")
        made = await self._of_the_query() if state.is_in_console else self._of_the_filter()
        if made is None:
            return
        job, node = made
        name = await ask_name(self.shell, "node", free_name("query", job.nodes), job.nodes)
        if name:
            state.apply(edits.add_node(state.root, job.name, name, node.table, node.code), Item("node", job.name, name))
            self.shell.show_tab("nodes")
            self.shell.say(f"Added {name} to {job.name}. {state.key('run_node')} runs it.")

    def _of_the_filter(self) -> tuple[Job, NewNode]:
        shown = self.state.shown_table()
        assert shown
        source = Source(self.node.name, shown.table)
        if source not in self.node.readable.values():
            raise BadRequest("Another node can read only this node's outputs, and these rows are none of them.")
        return self.job, node_reading(self.job, source, self.state.row_condition)

    async def _of_the_query(self) -> tuple[Job, NewNode] | None:
        from querylane_tui.core.queries.console import ConsoleQuery, resolve

        state = self.state
        cursor = self.shell.cursor_in_code()
        query = ConsoleQuery.at(state.console.text, cursor, takes_ctes=False)
        condition = state.row_condition if self.shell.tab.id == "data" else ""
        if condition and state.answer:
            query = ConsoleQuery.whole(state.answer.query).filtered(condition)
        reads = resolve(query, state.snapshot.catalog, state.snapshot.environment)
        jobs = {name: view.job for name, view in state.snapshot.jobs.items()}
        choices = jobs_that_could_have(reads, list(jobs.values())) or [first_job()]
        job: Job | None = choices[0]
        if len(choices) > 1:
            job = await self.shell.ask(Picker("Add it to the job", [Option(each.name, each) for each in choices]))
        if job is None:
            return None
        return job, node_of_query(query, reads, job, jobs)
