"""The form for a node's `keep`."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from querylane_tui.core.local.names import position_of
from querylane_tui.core.problems import unknown
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.models import Keep
from querylane_tui.core.project.replacing import why_not_in_this_mode
from querylane_tui.core.settings import InvalidSettings, parse
from querylane_tui.screens.shared.form import Form, Texts
from querylane_tui.widgets.form_fields import FormField, fields_of, read_fields
from querylane_tui.widgets.theme import text

_OFF = "off"
_MODES = {
    "append": "append\tAdd each run's rows",
    "upsert": "upsert\tReplace the rows with the same key, and add the rest",
    "replace": "replace\tReplace whole groups, such as a day",
    "history": "history\tKeep each key's changes, with their times",
    _OFF: "off\tHold only the last run's rows",
}


@dataclass
class KeepChoice:
    table: dict[str, Any] | None


class KeepForm(Form[KeepChoice]):
    def __init__(self, job: Job, node: Node, columns: dict[str, Sequence[str]], *, has_a_table: bool) -> None:
        """`columns` has those of each output that has had rows."""
        given = node.table.get("keep")
        self._before = given if isinstance(given, dict) else {}
        self._node = node
        self._columns = columns
        self._why_not = partial(why_not_in_this_mode, job, node.name)
        self._takes_batches = bool(job.sources_taken_by(node.name))
        self._has_a_table = has_a_table
        self._settings = fields_of(Keep, self._before, without=["mode"])
        for each in self._settings:
            if each.name in ("key", "by"):
                each.suggest = lambda typed: self._known_columns()
        outputs = {name: name for name in node.script.outputs}
        fields = [
            FormField("mode", "Keep", str(self._before.get("mode", "append")), choices=_MODES),
            FormField("output", "Output", str(self._before.get("output", "")), choices=outputs),
            *self._settings,
        ]
        super().__init__(f"Keep the rows of {node.name}", fields, self._choice)

    def relevant(self) -> Collection[str]:
        shown = Keep.relevant(self.texts)
        if len(self._node.script.outputs) == 1 or self.texts["mode"] == _OFF:
            shown.discard("output")
        if not self._takes_batches:
            shown.discard("only_new")
        else:
            shown.discard("deletes")
        return shown

    def look_ahead(self, result: KeepChoice | None) -> None:
        output = self.texts["output"]
        if result and result.table:
            words = f"{output} is the whole table, and {output}_new has what each run adds or changes."
            self.outlook.show(text((words, "dim")))
        else:
            self.outlook.show(None)

    def doubt(self, result: KeepChoice) -> str | None:
        if result.table is None and self._has_a_table:
            return "The table stays, and the node won't run until you drop it among its versions."
            was_history = self._before.get("mode") == "history"
            if result.table and self._has_a_table and was_history != (result.table["mode"] == "history"):
                return "The table can't change to or from history. The node won't run until you drop it among its versions."
        return None

    def _known_columns(self) -> Sequence[str]:
        return self._columns.get(self.texts["output"], ())

    def _choice(self, texts: Texts) -> KeepChoice:
        if texts["mode"] == _OFF:
            return KeepChoice(None)
        shown = self.relevant()
        table = {"mode": texts["mode"]}
        table |= read_fields([each for each in self._settings if each.name in shown], texts, self._before)
        if "output" in shown:
            table["output"] = texts["output"]
        for name in ("key", "by"):
            if name in shown:
                self._require_columns(name, table.get(name) or [])
        keep = parse(Keep, table)
        complaint = self._why_not(keep)
        if complaint:
            raise InvalidSettings({("only_new",): complaint})
        return KeepChoice(table)

    def _require_columns(self, setting: str, names: Sequence[str]) -> None:
        known = self._known_columns()
        if not names:
            raise InvalidSettings({(setting,): "Name at least one column."})
        for name in names:
            if known and position_of(name, known) is None:
                raise InvalidSettings({(setting,): unknown("column", name, known)})
