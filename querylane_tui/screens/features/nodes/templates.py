"""Linking a node to a template, and detaching it."""

from querylane_tui.core.editing import edits
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.layout import template_file, template_names
from querylane_tui.core.project.loader import JobLoader
from querylane_tui.core.python.parsing import is_python
from querylane_tui.core.sql.dialect import DUCKDB
from querylane_tui.core.sql.script import Script
from querylane_tui.screens.features.nodes.form import NodeForm
from querylane_tui.screens.shared.actions import Action, Need
from querylane_tui.screens.shared.dialogs import Option, Picker
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.naming import ask_name
from querylane_tui.screens.shared.needs import A_NODE
from querylane_tui.screens.shared.saving import save_job
from querylane_tui.screens.shared.state import WorkspaceState

_A_TEMPLATE = Need("This node has no template", lambda state: state.node and state.node.settings.template)


def load_template(state: WorkspaceState, name: str) -> Script:
    """Reads a template in the selected job's dialect."""
    dialect = state.view.job.engine_type.dialect if state.view else DUCKDB
    return JobLoader(state.root).template(name, dialect)


class Templates(Feature):
    @Action("link", "Link to a template, or make one", "nodes", "t", needs=(A_NODE,))
    async def link(self) -> None:
        state = self.state
        item = state.selected
        names = template_names(state.root)
        options = [Option("Make a template of this code", "")]
        options += [Option(name, name, load_template(state, name).description) for name in names]
        template = await self.shell.ask(Picker(f"Link {item.name} to", options))
        if template is None or not await save_job(state, self.shell, item):
            return
        job = state.job_at(item)
        node = state.node_at(item)
        if node.chart:
            raise BadRequest("A chart has no code to share.")
        if not template and is_python(node.script.file):
            raise BadRequest("A template is SQL. To share Python, put it in a module, and import that.")
        if template:
            await self._link_to(job, node, template)
        else:
            await self._make_template(job, node, names)

    @Action("detach", "Detach from its template", "nodes", "U", needs=(A_NODE, _A_TEMPLATE))
    async def detach(self) -> None:
        state = self.state
        item = state.selected
        if await save_job(state, self.shell, item):
            state.apply(edits.detach_template(state.root, state.job_at(item), state.node_at(item)))
            self.shell.say(f"It has its own copy of the code now. {state.key('undo')} undoes it.")

    async def _make_template(self, job: Job, node: Node, taken: list[str]) -> None:
        name = await ask_name(self.shell, "template", node.name, taken)
        if name:
            self.state.apply(edits.link_template(self.state.root, job, node, name, {}))
            self.shell.say(f"Its code is now {template_file(name)}.")

    async def _link_to(self, job: Job, node: Node, template: str) -> None:
        state = self.state
        script = load_template(state, template)
        table = dict.fromkeys(["inputs", "params"])
        if script.inputs or script.params:
            linked = Node(node.name, job.file, script, job.engine, job.engine_type)
            title = f"Link {node.name} to {template}"
            choice = await self.shell.ask(
                NodeForm(title, state.snapshot, state.snapshot.jobs[job.name], linked, node.table, state.results)
            )
            if not choice:
                return
            table = choice.table
        state.apply(edits.link_template(state.root, job, node, template, table))
