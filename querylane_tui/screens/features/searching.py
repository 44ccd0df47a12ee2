"""Searching all of the project's SQL and checks."""

from collections.abc import Iterator
from contextlib import suppress

from querylane_tui.core.editing.changes import text_on_disk
from querylane_tui.core.problems import InvalidProject
from querylane_tui.core.project.layout import template_file
from querylane_tui.screens.shared.actions import Action
from querylane_tui.screens.shared.dialogs import Option, Picker
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.requests import GoToLine
from querylane_tui.widgets.node_tree import Item


class Searching(Feature):
    @Action("search_project", "Search all SQL and checks", "outside", "asterisk", short="Search")
    async def search(self) -> None:
        chosen = await self.shell.ask(Picker("Search all SQL and checks", list(self._lines())))
        if chosen:
            item, line = chosen
            self.state.select(item)
            await self.shell.request(GoToLine(line))

    def _lines(self) -> Iterator[Option]:
        state = self.state
        for file, item in self._files().items():
            code = state.drafts.texts.get(file)
            with suppress(InvalidProject):
                code = code or text_on_disk(state.root, file)
            place = file.removeprefix("jobs/")
            for number, line in enumerate((code or "").split("\n"), 1):
                if line.strip():
                    yield Option(line.strip(), (item, number), f"{place}:{number}")

    def _files(self) -> dict[str, Item]:
        """Returns the files that hold SQL or checks, each with the item that opens it."""
        snapshot = self.state.snapshot
        files = {}
        for name, view in snapshot.jobs.items():
            for node in view.job.nodes.values():
                if node.has_own_code:
                    files[node.script.file] = Item("node", name, node.name)
            files[view.job.file.name] = Item("job", name)
        files |= {file: Item("macros", name=file) for file in snapshot.macro_files}
        return files | {template_file(name): Item("template", name=name) for name in snapshot.templates}
