"""Adding jobs and nodes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from querylane_tui.core.editing import edits
from querylane_tui.core.editing.nearby_files import nearby_files
from querylane_tui.core.editing.new_queries import NewNode, node_reading
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.layout import node_file
from querylane_tui.core.project.loader import chart_script
from querylane_tui.core.project.replacing import likely_destinations, usual_write_mode
from querylane_tui.core.project.toml_file import TomlFile
from querylane_tui.core.settings import InvalidSettings
from querylane_tui.core.sql.script import Script
from querylane_tui.core.wording import counted
from querylane_tui.screens.features.nodes.form import NodeForm
from querylane_tui.screens.features.nodes.templates import load_template
from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.dialogs import Option, Picker, TickList
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.form import Form, Texts
from querylane_tui.screens.shared.naming import ask_name, first_job, free_name
from querylane_tui.screens.shared.requests import AddLinkedNode, FeatureRequest, GoToLine
from querylane_tui.widgets.form_fields import FormField
from querylane_tui.widgets.node_tree import Item

_USUAL_NAMES = {
    "read_file": "data",
    "read_http": "api",
    "read_http_for_each": "details",
    "read_table": "rows",
    "write_file": "export",
    "write_http": "send",
    "write_table": "load",
}
"""The name that a new node is offered, by its built-in template."""


class Adding(Feature):
    async def handle(self, request: FeatureRequest) -> None:
        if isinstance(request, AddLinkedNode):
            await self._add_linked(request.template, None, request.params, request.name)

    @Action("add_node", "Add node", "outside", "a", footer={"nodes": 90})
    async def add_node(self) -> None:
        if self.state.view is None:
            self.state.start_at(None)
        parent = self._parent()
        picker = Picker("Add node", self._options(parent), start=1 if parent else 0)
        match await self.shell.ask(picker):
            case "sql":
                await self._add_query(parent)
            case "files":
                await self._add_readers()
            case "python":
                await self._add_python(parent)
            case "macro":
                await self._add_macro()
            case "chart":
                await self._add_configured("Add chart", "chart", chart_script(["x"]), {"chart": {}}, parent)
            case "connection":
                await self.shell.perform("add_connection")
            case "read_table":
                await self.shell.perform("browse")
            case str(template):
                await self._add_linked(template, parent, self._usual_params(template, parent))

    @Action("add_job", "Add job", "outside", "A")
    async def add_job(self) -> None:
        name = await ask_name(self.shell, "job", "", self.state.snapshot.jobs)
        if name:
            self.state.apply(edits.add_job(self.state.root, name), Item("job", name))
            self.shell.say(f"Press {self.state.key('add_node')} to add its first node.")

    def _parent(self) -> str | None:
        """Returns the output that a new node would read."""
        node = self.state.node
        if node is None or node.chart or not node.script.outputs:
            return None
        if len(node.script.outputs) == 1:
            return node.name
        return f"{node.name}.{node.script.outputs[-1]}"

    def _options(self, parent: str | None) -> list[Option]:
        no_parent = None if parent else "select a node with rows first"
        job = self._target_job()
        own_templates = [name for name in self.state.snapshot.templates if name not in _USUAL_NAMES]
        return [
            Option("Read a file", "read_file", "CSV, JSON, Parquet, Excel"),
            Option("SQL query", "sql", f"reads {parent}" if parent else "blank"),
            Option("Read several files", "files", "a node for each"),
            Option("Read a database table", "read_table", "PostgreSQL, MySQL, SQLite, DuckDB"),
            Option("Read an HTTP API", "read_http"),
            Option("Read an HTTP API for each row", "read_http_for_each", f"of {parent}", no_parent),
            Option("Export to a file", "write_file", f"writes {parent}", no_parent),
            Option("Export to a database table", "write_table", f"writes {parent}", no_parent),
            Option("Export to an HTTP API", "write_http", f"sends {parent}", no_parent),
            Option("Chart", "chart", f"draws {parent}", no_parent),
            Option("Python", "python", "for what SQL can't do", "only on this machine" if job.engine else None),
            *(Option(f"Template {name}", name, load_template(self.state, name).description) for name in own_templates),
            Option("Connection", "connection", "a database, an API or a folder"),
            Option("Macro", "macro", "SQL that every query can call"),
        ]

    def _usual_params(self, template: str, parent: str | None) -> dict[str, object] | None:
        if parent and template == "write_file":
            return {"destination": f"out/{parent}.csv"}
        if parent and template == "write_table":
            table = {"name": parent.rpartition(".")[2], **usual_write_mode(self._target_job(), parent)}
            databases = likely_destinations(self._target_job(), self.state.snapshot.environment)
            if databases:
                table["connection"] = databases[0]
            return {"table": table}
        return None

    def _target_job(self) -> Job:
        """Returns the selected job or, in an empty project, the job that the first node will make."""
        if self.state.view:
            return self.state.view.job
        return first_job()

    async def _add_query(self, parent: str | None) -> None:
        job = self._target_job()

        def checked_name(texts: Texts) -> str:
            name = texts["name"].strip()
            complaint = edits.new_name_complaint("A node", name, job.nodes)
            if complaint:
                raise InvalidSettings({("name",): complaint})
            return name

        field = FormField("name", "Name", free_name("query", job.nodes), "Its SQL comes next")
        name = await self.shell.ask(Form("Add SQL query", [field], checked_name))
        if name:
            node = NewNode(sql="SELECT 1 AS id")
            if parent:
                node = node_reading(job, job.nodes[parent.partition(".")[0]].readable[parent])
            change = edits.add_node(self.state.root, job.name, name, node.table, node.code)
            self.state.apply(change, Item("node", job.name, name))
            await self.shell.request(GoToLine(None))

    async def _add_readers(self) -> None:
        state = self.state
        files = nearby_files(state.root, "")
        if not files:
            raise BadRequest("The project's folder has no data files. “Read a file” takes any path.")
        ticked = await self.shell.ask(TickList("Read several files", [Option(file, file) for file in files]))
        if not ticked:
            return
        job = self._target_job()
        paths: dict[str, str] = {}
        for file in ticked:
            paths[free_name(Path(file).name.split(".")[0], {**job.nodes, **paths})] = file
        state.apply(edits.add_readers(state.root, job.name, paths), Item("node", job.name, next(iter(paths))))
        self.shell.say(f"Added {counted(len(paths), 'node')}. {state.key('run_job')} runs the job.")

    async def _add_python(self, parent: str | None) -> None:
        job = self._target_job()
        name = await ask_name(self.shell, "node", free_name("python", job.nodes), job.nodes)
        if not name:
            return
        code = 'def run():\n    return [{"id": 1}]\n'
        table = {}
        if parent:
            code = "# @input rows\ndef run(rows):\n    return rows\n"
            table = {"inputs": {"rows": parent}}
        change = edits.add_node(self.state.root, job.name, name, table, code, node_file(job.name, name, ".py"))
        self.state.apply(change, Item("node", job.name, name))
        await self.shell.request(GoToLine(None))

    async def _add_macro(self) -> None:
        name = await ask_name(self.shell, "macro", "", self.state.snapshot.project.macros.by_name)
        if name:
            change = edits.add_macro(self.state.root, name)
            self.state.apply(change, Item("macros", name=next(iter(change.after))))
            await self.shell.request(GoToLine(None))

    async def _add_linked(
        self, template: str, parent: str | None, params: Mapping[str, object] | None, name: str | None = None
    ) -> None:
        name = name or _USUAL_NAMES.get(template, template)
        script = load_template(self.state, template)
        await self._add_configured(
            f"Add node: {template}", name, script, {"template": template, "params": params}, parent
        )

    async def _add_configured(
        self, title: str, name: str, script: Script, table: dict[str, Any], parent: str | None
    ) -> None:
        state = self.state
        job = self._target_job()
        node = Node(free_name(name, job.nodes), TomlFile(job.file.name), script, job.engine, job.engine_type)
        start = next((f"params.{param}.path" for param in script.params), None)
        if "chart" in table:
            start = "chart.kind"
        first_input = list(script.inputs)[:1]
        wired = table | {"inputs": dict.fromkeys(first_input, parent or "")}
        choice = await self.shell.ask(
            NodeForm(title, state.snapshot, state.view, node, wired, state.results, start=start)
        )
        if choice:
            change = edits.add_node(state.root, job.name, choice.name, table | choice.table)
            state.apply(change, Item("node", job.name, choice.name))
            self.shell.show_tab("nodes")
            self.shell.say(f"Added {choice.name}. {self.state.key('run_node')} runs it.")
