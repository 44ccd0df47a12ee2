"""The Settings tab: a node's inputs, parameters and progress, or a job's schedule."""

from collections.abc import Iterator
from typing import NamedTuple

from rich.text import Text

from querylane_tui.core.editing import edits
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Node
from querylane_tui.core.wording import counted
from querylane_tui.screens.features.nodes.form import NodeForm
from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.needs import A_NODE
from querylane_tui.screens.shared.shell import Shell
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.screens.shared.summaries import file_caption, remark, schedule_in_words
from querylane_tui.screens.shared.tabs import Tab
from querylane_tui.widgets.form_fields import as_text, shown_value
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.theme import fitted, status, text


class _Setting(NamedTuple):
    opens: str
    """The id of the action that Enter runs, or the form's field that it opens."""
    label: str
    value: Text


class NodeSettingsTab(Feature):
    def __init__(self, state: WorkspaceState, shell: Shell) -> None:
        super().__init__(state, shell)
        self._list = Listing(id="settings")

    def tabs(self) -> list[Tab]:
        return [Tab("upper", self._list, self._title, self._draw_list, enter_label="Edit", choose=self._open)]

    @Action(
        "settings",
        "Edit the node's inputs and parameters",
        "outside",
        "p",
        needs=(A_NODE,),
        short="Settings",
        footer={"nodes": 150},
    )
    async def edit(self) -> None:
        await self._edit(start=None)

    async def _open(self, event: Listing.Chosen) -> None:
        if event.value in self.shell.keys.actions:
            await self.shell.perform(event.value)
        else:
            await self._edit(start=event.value)

    async def _edit(self, start: str | None) -> None:
        state = self.state
        job = self.job
        node = self.node
        if not node.script.inputs and not node.script.params:
            raise BadRequest("This node has no inputs or parameters. Declare them in its code.")
        title = f"Settings of {node.name}"
        choice = await self.shell.ask(
            NodeForm(title, state.snapshot, state.view, node, node.table, state.results, start=start)
        )
        if choice:
            state.apply(edits.configure_node(state.root, job, node, choice.table))

    def _title(self) -> Text | None:
        if self.state.view:
            return text("Settings")
        return None

    def _draw_list(self) -> Text:
        entries = self._node_entries() if self.state.node else self._job_entries()
        self._list.show_about(self.state.selected, list(entries))
        return file_caption(self.state)

    def _job_entries(self) -> Iterator[Entry]:
        schedule = self.job.schedule
        when = schedule_in_words(schedule) if schedule else text(("None", "dim"))
        if self.state.snapshot.daemon:
            daemon = text("Running")
        elif schedule and schedule.enabled:
            daemon = text(status("warning", "Not running, so the schedule won't fire"))
        else:
            daemon = text(("Not running", "dim"))
        yield from _aligned(
            [
                _Setting("schedule", "Schedule", when),
                _Setting("daemon", "Daemon", daemon),
                _Setting("notifications", "Notifications", text(("For scheduled runs", "dim"))),
            ]
        )

    def _node_entries(self) -> Iterator[Entry]:
        node = self.node
        settings = [*_declared(node), *self._progress()]
        yield from _aligned([*settings, *_keeping(node)])
        if not settings:
            yield remark("No inputs or parameters. Declare them in the code: -- @input name, -- @param name: text")
        about = [node.script.label, node.script.description]
        if node.settings.template:
            about.append(f"Template {node.settings.template}")
        if any(about):
            yield remark(" · ".join(filter(None, about)))

    def _progress(self) -> Iterator[_Setting]:
        """Yields how far the node has loaded, and the rows that wait at it."""
        state = self.state
        node = self.node
        progress = state.store.progress(state.snapshot.environment.name, self.job.name)
        for name, mark in progress.watermarks().get(node.name, {}).items():
            yield _Setting("progress", f"{name} is now", text(status("info", mark.text), (f" in {mark.column}", "dim")))
        for name in node.script.params:
            files = [file.name for file in progress.files(node.name, name)]
            if files:
                loaded = text(status("info", counted(len(files), "file")), (f", last {files[-1]}", "dim"))
                yield _Setting("progress", "Loaded", loaded)
        for label, rows in (("Pending", state.node_state.pending_rows), ("Quarantined", state.node_state.waiting_rows)):
            if rows:
                yield _Setting("progress", label, text(status("warning", counted(rows, "row"))))


def _declared(node: Node) -> Iterator[_Setting]:
    for name in node.script.inputs:
        yield _Setting(f"inputs.{name}", f"Input {name}", text(node.settings.inputs.get(name, name)))
    if node.chart:
        yield from (_Setting(f"chart.{key}", key, text(as_text(value))) for key, value in node.chart if value)
    else:
        yield from (_Setting(f"params.{name}", name, _param_value(node, name)) for name in node.script.params)
    if node.after:
        yield _Setting("after", "After", text(", ".join(node.after)))


def _keeping(node: Node) -> Iterator[_Setting]:
    if node.keep:
        columns = ", ".join(node.keep.key or node.keep.by or ())
        yield _Setting("keep", "Keep", text(node.keep.mode, (f" by {columns}" if columns else "", "dim")))
    elif not node.is_export and not node.chart:
        yield _Setting("keep", "Keep", text(("Only the last run's rows", "dim")))


def _param_value(node: Node, name: str) -> Text:
    if name in node.settings.params:
        return text(as_text(shown_value(node.settings.params[name])))
    default = node.script.params[name].default
    if default is None:
        return text(status("error", "needs a value"))
    return text((f"{as_text(default)} (default)", "dim"))


def _aligned(settings: list[_Setting]) -> Iterator[Entry]:
    width = min(max((len(each.label) for each in settings), default=0) + 2, 24)
    for each in settings:
        yield Entry(each.value, each.opens, lead=fitted(text((each.label, "blue")), width))
