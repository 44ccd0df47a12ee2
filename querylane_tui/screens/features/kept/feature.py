"""The actions on a kept table."""

from querylane_tui.core.delivery.summary import TableState, TableVersion, table_states
from querylane_tui.core.editing import edits
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Job
from querylane_tui.core.run.state import corrections
from querylane_tui.core.run.state.rollback import rollback
from querylane_tui.core.wording import counted
from querylane_tui.screens.features.kept.form import KeepForm
from querylane_tui.screens.shared.actions import Action, Need
from querylane_tui.screens.shared.dialogs import Confirmation, Option, Picker
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.links import open_line
from querylane_tui.screens.shared.needs import A_NODE
from querylane_tui.widgets.log_entries import LogLine

_HAS_ROWS = Need(
    "Exports and charts have no rows of their own to keep",
    lambda state: state.node and not state.node.is_export and not state.node.chart,
)
_DROP = "drop"


class KeptTables(Feature):
    @Action("keep", "Keep the node's rows from run to run", "outside", "P", needs=(A_NODE, _HAS_ROWS), short="Keep")
    async def set_keep(self) -> None:
        state = self.state
        item = state.selected
        node = self.node
        if not node.script.outputs:
            raise BadRequest("This node has no output yet.")
        columns = {name: columns for name, (_, columns) in state.checkable_tables().items()}
        has_a_table = self._table_of(self.job, node.name) is not None
        choice = await self.shell.ask(KeepForm(self.job, node, dict(columns), has_a_table=has_a_table))
        if choice:
            state.apply(edits.configure_node(state.root, state.job_at(item), node, {"keep": choice.table}))
            if choice.table:
                self.shell.say(f"From its next run on, {node.name} keeps its rows.")

    @Action(
        "versions",
        "Open an earlier version of the kept table, or roll back",
        "outside",
        "v",
        needs=(A_NODE,),
        short="Versions",
        footer={"nodes": 105, "data": 15},
        offered_when=lambda state: state.node and state.node.keep,
    )
    async def choose_a_version(self) -> None:
        job = self.job
        name = self.node.name
        table = self._table_of(job, name)
        if table is None:
            raise BadRequest(f"{name} has no kept table. {self.state.key('keep')} makes it keep its rows.")
        options = [_option(table, version) for version in table.versions]
        options.append(Option("Drop the table", _DROP, "with all its versions"))
        match await self.shell.ask(Picker(f"Versions of {name}", options)):
            case TableVersion() as version:
                await self._act_on(job, table, version)
            case str():
                await self._drop(job, name)

    async def _act_on(self, job: Job, table: TableState, version: TableVersion) -> None:
        if version.run == table.run:
            await self._open(job, table.node, version.run)
            return
        options = [
            Option("Open it", "open"),
            Option("Roll back to it", "keep", "what came later can be loaded again"),
            Option("Roll back, and forget what came later", "forget"),
        ]
        choice = await self.shell.ask(Picker(f"{table.node} after run {version.run}", options))
        if choice == "open":
            await self._open(job, table.node, version.run)
        elif choice:
            await self._roll_back(job, version.run, forgets=choice == "forget")

    async def _open(self, job: Job, node: str, run: int) -> None:
        execution = self.state.store.history.execution(run, node)
        if execution and execution.basis.version:
            line = LogLine("", "", node, run, execution.basis.version.output)
            await open_line(self.state, self.shell, line, job.name)

    async def _roll_back(self, job: Job, run: int, *, forgets: bool) -> None:
        state = self.state
        environment = state.snapshot.environment
        with corrections.opened_log(job, environment, state.store) as log:
            report = rollback(log, run, forgets=forgets, only_tells=True)
        options = [Option("Leave them as they are", False), Option("Roll back", True)]
        if not await self.shell.ask(
            Confirmation(f"Roll back the tables of {job.name}?", options, question="\n".join(report))
        ):
            return
        with corrections.opened_log(job, environment, state.store) as log:
            rollback(log, run, forgets=forgets)
        state.pinned = None
        state.chosen_table = None
        state.reload()
        self.shell.say(f"The tables of {job.name} are as they were after run {run}.")

    async def _drop(self, job: Job, name: str) -> None:
        state = self.state
        options = [Option("Keep it", False), Option("Drop it", True, "only a backup can bring it back")]
        if await self.shell.ask(Confirmation(f"Drop the table of {name}?", options)):
            with corrections.opened_log(job, state.snapshot.environment, state.store) as log:
                said = corrections.drop(log, name)
            state.pinned = None
            state.reload()
            self.shell.say(said)

    def _table_of(self, job: Job, name: str) -> TableState | None:
        store = self.state.store
        facts = store.progress(self.state.snapshot.environment.name, job.name).deliveries()
        return next((table for table in table_states(facts, store.history) if table.node == name), None)


def _option(table: TableState, version: TableVersion) -> Option:
    label = f"#{version.run}  {version.date}  {counted(version.rows, 'row')}"
    if version.run == table.run:
        label += ", in force"
    elif version.is_undone:
        label += ", rolled back"
    return Option(label, version, version.change.summary)
