"""Adding, changing and removing jobs, nodes and checks."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from querylane_tui.core.editing import edits
from querylane_tui.core.editing.changes import Change
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.layout import job_file, template_file, template_names
from querylane_tui.core.project.loader import JobLoader, chart_script
from querylane_tui.core.project.toml_file import TomlFile
from querylane_tui.core.settings import InvalidSettings
from querylane_tui.core.sql.dialect import DUCKDB
from querylane_tui.core.sql.script import Script
from querylane_tui.screens.check_form import CheckForm
from querylane_tui.screens.desk import Done
from querylane_tui.screens.dialogs import Option, Picker, Prompt
from querylane_tui.screens.form import Form, Texts
from querylane_tui.screens.node_form import NodeForm, free_name
from querylane_tui.screens.presenting import ADD_CHECK
from querylane_tui.store.renaming import rename_job, rename_node
from querylane_tui.widgets.form_fields import FormField
from querylane_tui.widgets.node_tree import Item

if TYPE_CHECKING:
    from querylane_tui.screens.workspace import Workspace

FIRST_JOB = "main"
_BUILT_IN = {
    "read_file": "data",
    "read_http": "api",
    "read_table": "rows",
    "write_file": "export",
    "write_http": "send",
    "write_table": "load",
}


class Authoring:
    def __init__(self, workspace: "Workspace") -> None:
        self._workspace = workspace
        self._desk = workspace.desk

    @property
    def _job(self) -> Job:
        assert self._desk.view
        return self._desk.view.job

    @property
    def _node(self) -> Node:
        assert self._desk.node
        return self._desk.node

    def apply(
        self, change: Change, then_select: Item | None = None, also_undo: Callable[[], object] | None = None
    ) -> None:
        change.apply()
        self._desk.done.append(Done(change, self._desk.selected, also_undo))
        self._desk.refusal = None
        self._desk.reload()
        self._workspace.select(then_select or self._desk.selected)

    def do_undo(self) -> None:
        change, selected, also_undo = self._desk.done[-1]
        change.inverse().apply()
        if also_undo:
            also_undo()
        self._desk.done.pop()
        self._desk.selected = selected
        self._workspace.reload()
        self._workspace.say(f"Undone: {change.summary}")

    async def do_add_job(self) -> None:
        name = await self._ask_name("A job", "", list(self._desk.snapshot.jobs))
        if name:
            self.apply(edits.add_job(self._desk.root, name), Item("job", name))
            self._workspace.say("Press a to add its first node.")

    async def do_add_node(self) -> None:
        desk = self._desk
        if desk.view is None:
            desk.start_at(None)
        parent = self._parent()
        no_parent = None if parent else "select a node with rows first"
        options = [
            Option("Read a file", "read_file", "CSV, JSON, Parquet, Excel"),
            Option("SQL query", "sql", f"reads {parent}" if parent else "blank"),
            Option("Read a database table", "read_table", "PostgreSQL, MySQL, SQLite, DuckDB"),
            Option("Read an HTTP API", "read_http"),
            Option("Export to a file", "write_file", f"writes {parent}", no_parent),
            Option("Export to a database table", "write_table", f"writes {parent}", no_parent),
            Option("Export to an HTTP API", "write_http", f"sends {parent}", no_parent),
            Option("Chart", "chart", f"draws {parent}", no_parent),
            *(
                Option(f"Template {name}", name, self._template(name).description)
                for name in desk.snapshot.templates
                if name not in _BUILT_IN
            ),
            Option("Connection", "connection", "a database, an API or a folder"),
        ]
        match await self._workspace.ask(Picker("Add node", options, start=1 if parent else 0)):
            case "sql":
                await self._add_query(parent)
            case "chart":
                await self._add_configured("Add chart", "chart", chart_script(["x"]), {"chart": {}}, parent)
            case "connection":
                await self._workspace.connecting.do_add_connection()
            case "read_table":
                await self._workspace.connecting.do_browse()
            case str(template):
                await self.add_linked(template, parent)

    async def add_linked(
        self, template: str, parent: str | None, params: Mapping[str, Any] | None = None, name: str | None = None
    ) -> None:
        databases = [key for key, each in self._desk.snapshot.environment.connections.items() if each.is_database]
        if template == "write_file" and parent:
            params = {"destination": f"out/{parent}.csv"}
        elif template == "write_table" and parent:
            params = {
                "table": {"name": parent.rpartition(".")[2]} | ({"connection": databases[0]} if databases else {})
            }
        table = {"template": template, "params": params}
        await self._add_configured(
            f"Add node: {template}", name or _BUILT_IN.get(template, template), self._template(template), table, parent
        )

    async def do_settings(self, start: str | None = None) -> None:
        desk = self._desk
        job = self._job
        node = self._node
        if not node.script.inputs and not node.script.params:
            raise BadRequest("This node has no inputs or parameters. Declare them in its code.")
        form = NodeForm(
            f"Settings of {node.name}", desk.snapshot, desk.view, node, node.table, desk.results, start=start
        )
        choice = await self._workspace.ask(form)
        if choice:
            self.apply(edits.configure_node(desk.root, job, node, choice[1]))

    async def do_add_check(self, index: int = ADD_CHECK) -> None:
        desk = self._desk
        job = self._job
        node = self._node
        before = {}
        if index != ADD_CHECK and isinstance(node.check_tables[index], dict):
            before = node.check_tables[index]
        choice = await self._workspace.ask(
            CheckForm(node, before, desk.results, desk.checkable_tables(), desk.referable_tables())
        )
        if choice:
            self.apply(
                edits.set_check(
                    desk.root, job, node, None if index == ADD_CHECK else index, choice.table, choice.rows_from
                )
            )
            self._workspace.show_tab("checks", focus=self._workspace.upper.has_focus_within)

    def do_delete_check(self) -> None:
        index = self._workspace.lists["checks"].value
        self.apply(
            edits.set_check(self._desk.root, self._job, self._node, index, None, self._node.table.get("rows_from"))
        )
        self._workspace.say("Deleted the check. u undoes it.")

    async def do_rename(self) -> None:
        desk = self._desk
        item = self._desk.selected
        taken = list(self._job.nodes if desk.node else desk.snapshot.jobs)
        name = await self._ask_name("A node" if desk.node else "A job", item.name or item.job or "", taken)
        if name and await self._save_job():
            # Its books go with it, or everything would be loaded again.
            job = self._job.name
            if desk.node:
                old = desk.node.name
                move = partial(rename_node, desk.store, job)
                change = edits.rename_node(desk.root, self._job, self._node, name)
                renamed = item._replace(name=name)
            else:
                old = job
                move = partial(rename_job, desk.store)
                change = edits.move_job(desk.root, job, name)
                renamed = Item("job", name)
            move(old, name)
            try:
                self.apply(change, renamed, also_undo=partial(move, name, old))
            except BaseException:
                move(name, old)
                raise

    async def do_duplicate(self) -> None:
        name = await self._ask_name("A node", free_name(self._node.name, self._job.nodes), list(self._job.nodes))
        if name and await self._save_job():
            self.apply(
                edits.duplicate_node(self._desk.root, self._job, self._node, name), Item("node", self._job.name, name)
            )

    async def do_delete(self) -> None:
        if self._desk.selected.kind == "connection":
            return await self._workspace.connecting.delete()
        desk = self._desk
        job = self._job
        what, readers = (self._node.name, job.children[self._node.name]) if desk.node else (f"the job {job.name}", [])
        question = ""
        if readers:
            question = f"It is read by {', '.join(readers)}."
        options = [Option("Delete", True, "u undoes it while the app is open"), Option("Keep", False)]
        if (
            await self._workspace.ask(Picker(f"Delete {what}?", options, question=question, start=bool(readers)))
            and await self._save_job()
        ):
            self.apply(
                edits.delete_node(desk.root, self._job, self._node)
                if desk.node
                else edits.move_job(desk.root, job.name, None)
            )
            self._workspace.say(f"Deleted {what}. u undoes it.")
        return None

    async def do_link(self) -> None:
        desk = self._desk
        ask = self._workspace.ask
        names = template_names(desk.root)
        options = [
            Option("Make a template of this code", ""),
            *(Option(name, name, self._template(name).description) for name in names),
        ]
        template = await ask(Picker(f"Link {self._node.name} to", options))
        if template is None or not await self._save_job():
            return
        job = self._job
        node = self._node
        if node.chart:
            raise BadRequest("A chart has no code to share.")
        if not template:
            template = await self._ask_name("A template", node.name, names)
            if template:
                self.apply(edits.link_template(desk.root, job, node, template, {}))
                self._workspace.say(f"Its code is now {template_file(template)}.")
            return
        linked = Node(node.name, job.file, self._template(template), job.engine)
        if not (linked.script.inputs or linked.script.params):
            self.apply(edits.link_template(desk.root, job, node, template, {"inputs": None, "params": None}))
        elif choice := await ask(
            NodeForm(f"Link {node.name} to {template}", desk.snapshot, desk.view, linked, node.table, desk.results)
        ):
            self.apply(edits.link_template(desk.root, job, node, template, choice[1]))

    async def do_detach(self) -> None:
        if await self._save_job():
            self.apply(edits.detach_template(self._desk.root, self._job, self._node))
            self._workspace.say("It has its own copy of the code now. u undoes it.")

    def _parent(self) -> str | None:
        """The output that a new node would read."""
        node = self._desk.node
        if node is None or node.chart or not node.script.outputs:
            return None
        if len(node.script.outputs) == 1:
            return node.name
        return f"{node.name}.{node.script.outputs[-1]}"

    @property
    def _engine(self) -> str | None:
        if not self._desk.view:
            return None
        return self._desk.view.job.engine

    def _template(self, name: str) -> Script:
        return JobLoader(self._desk.root).template(
            name, self._desk.view.job.engine_type.dialect if self._desk.view else DUCKDB
        )

    def _target(self) -> tuple[str, list[str]]:
        """The job to add to, and the names that are taken in it."""
        if self._desk.view:
            return self._job.name, list(self._job.nodes)
        return FIRST_JOB, []

    async def _add_query(self, parent: str | None) -> None:
        job, taken = self._target()

        def named(texts: Texts) -> str:
            name = texts["name"].strip()
            complaint = edits.new_name_complaint("A node", name, taken)
            if complaint:
                raise InvalidSettings({("name",): complaint})
            return name

        field = FormField("name", "Name", free_name("query", taken), "Its SQL comes next")
        name = await self._workspace.ask(Form("Add SQL query", [field], named))
        if not name:
            return
        input = (parent or "").rpartition(".")[2]
        if input.isidentifier() and input != "result":
            input = input
        else:
            input = "source"
        if parent:
            sql = f"-- @input {input}\n\nSELECT *\nFROM {{{{ {input} }}}}\n"
        else:
            sql = "SELECT 1 AS id\n"
        wiring = {}
        if parent and parent != input:
            wiring = {"inputs": {input: parent}}
        self.apply(edits.add_node(self._desk.root, job, name, wiring, sql), Item("node", job, name))
        self._workspace.show_tab("code")
        editor = self._workspace.editing.view.editor
        editor.move_cursor(editor.document.end)

    async def _add_configured(
        self, title: str, name: str, script: Script, table: dict[str, Any], parent: str | None
    ) -> None:
        desk = self._desk
        job, taken = self._target()
        node = Node(free_name(name, taken), TomlFile(job_file(job)), script, self._engine)
        if "chart" in table:
            start = "chart.kind"
        else:
            start = next((f"params.{param}.path" for param in script.params), None)
        wired = table | {"inputs": dict.fromkeys(list(script.inputs)[:1], parent or "")}
        choice = await self._workspace.ask(
            NodeForm(title, desk.snapshot, desk.view, node, wired, desk.results, start=start)
        )
        if choice:
            self.apply(edits.add_node(desk.root, job, choice[0], table | choice[1]), Item("node", job, choice[0]))
            self._workspace.show_tab("nodes")
            self._workspace.say(f"Added {choice[0]}. r runs it.")

    async def _ask_name(self, what: str, suggested: str, taken: list[str]) -> str | None:
        label = f"Name of the {what.removeprefix('A ')}"
        name = await self._workspace.ask(
            Prompt(label, suggested, lambda name: edits.new_name_complaint(what, name.strip(), taken))
        )
        return name and name.strip()

    async def _save_job(self) -> bool:
        """Files that are about to be moved or copied must hold what the user sees."""
        return await self._workspace.editing.save(
            [self._job.file.name, *(node.script.file for node in self._job.nodes.values())]
        )
