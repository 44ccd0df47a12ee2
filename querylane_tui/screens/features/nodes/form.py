"""A node's inputs and parameters, as fields made from its directives and from the resources' models."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from querylane_tui.core.analysis.snapshot import JobView, Snapshot
from querylane_tui.core.connectors.formats.registry import can_be_read
from querylane_tui.core.connectors.resource_settings import RESOURCE_MODELS
from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.editing.edits import new_name_complaint
from querylane_tui.core.editing.nearby_files import nearby_files
from querylane_tui.core.problems import unknown
from querylane_tui.core.project.arguments import Arguments, resolve_arguments, resolve_value, with_variables
from querylane_tui.core.project.connection_types import connection_types_for
from querylane_tui.core.project.job import Node
from querylane_tui.core.project.models import Chart, NodeSettings
from querylane_tui.core.project.results import Results
from querylane_tui.core.settings import InvalidSettings, Key, Settings, parse
from querylane_tui.core.sql.parameters import Param
from querylane_tui.screens.shared.charts import columns_for
from querylane_tui.screens.shared.form import Texts
from querylane_tui.screens.shared.naming import free_name
from querylane_tui.screens.shared.trial_form import TrialForm
from querylane_tui.store.records import Column
from querylane_tui.widgets.form_fields import FormField, as_text, fields_of, read_fields, shown_value, split_list
from querylane_tui.widgets.preview import preview_text
from querylane_tui.widgets.theme import status, text


class NodeChoice(NamedTuple):
    name: str
    table: dict[str, Any]
    """The keys to set in the node's table. None removes a key."""


_VARIABLE = re.compile(r"\s*\{\{\s*var\.(.+?)\s*\}\}\s*")


class NodeForm(TrialForm[NodeChoice]):
    def __init__(
        self,
        title: str,
        snapshot: Snapshot,
        view: JobView | None,
        node: Node,
        table: Mapping[str, Any],
        results: Results,
        *,
        start: str | None = None,
    ) -> None:
        """A node that isn't in the job yet gets a field for its name too."""
        self._snapshot = snapshot
        self._view = view
        self._node = node
        self._results = results
        self._table: dict[str, dict[str, Any]] = {
            key: _table_or_empty(table.get(key)) for key in ("inputs", "params", "chart")
        }
        self._others = dict(view.job.nodes) if view else {}
        self._is_new = node.name not in self._others
        self._is_chart = "chart" in table
        self._groups: dict[str, list[FormField]] = {}
        fields = list(self._input_fields())
        if self._is_chart:
            fields += self._chart_fields()
        else:
            fields += self._param_fields()
        if node.is_export:
            self._exports = [name for name, other in self._others.items() if other.is_export and name != node.name]
        else:
            self._exports = []
        if self._exports:
            fields.append(
                FormField(
                    "after",
                    "After",
                    as_text(table.get("after")),
                    "Exports that are written first",
                    suggest=lambda typed: self._exports,
                    many=True,
                )
            )
        self._names_itself = self._is_new and any(param.type == "file" for param in node.script.params.values())
        if self._is_new:
            fields.insert(1 if self._names_itself else 0, FormField("name", "Name", node.name))
        super().__init__(title, fields, self._choice, start=start)

    def relevant(self) -> Collection[str]:
        hidden = set()
        for prefix, fields in self._groups.items():
            texts = {each.name: self.texts[f"{prefix}.{each.name}"] for each in fields}
            useful = self._model(prefix).relevant(texts)
            # A table always needs a connection. Anything else is offered one only if the project has one that fits.
            if "name" not in texts and not self._connections_for(prefix):
                useful.discard("connection")
            hidden |= {f"{prefix}.{name}" for name, typed in texts.items() if name not in useful and not typed}
        return self.rows.keys() - hidden

    def look_ahead(self, result: NodeChoice | None) -> None:
        self.stop_trial()
        for row in self.rows.values():
            row.caution(None)
        if self._names_itself:
            self._name_after_the_file()
        files = self._files_to_preview(result) if result else None
        if files is None:
            self.outlook.show(None)
            return
        trial = self.new_trial(self._results)
        redact = self._snapshot.environment.redactor
        self.background.do(
            lambda: trial.preview(files),
            lambda found: self.outlook.show(preview_text(found, min(self.size.width, 80) - 4, redact)),
            lambda error: self._show_obstacle(redact(error)),
        )

    def _name_after_the_file(self) -> None:
        """Keeps the name in step with the path, until the user types a name of their own."""
        name = self.rows["name"]
        if name.text != name.field.text:
            return
        path = next(row.text for key, row in self.rows.items() if key.endswith(".path"))
        wish = Path(path).name.split(".")[0] if can_be_read(path) else self._node.name
        name.field.text = free_name(wish.strip("*?") or "files", self._others)
        name.fill(name.field.text)

    def _files_to_preview(self, choice: NodeChoice) -> SourceFiles | None:
        """Only files on this machine are previewed, because nothing may be sent to a server unasked."""
        if not self._node.is_source:
            return None
        node = replace(self._node, settings=NodeSettings(params=choice.table.get("params") or {}))
        resources = resolve_arguments(node, self._snapshot.environment).resources.values()
        return next(
            (each for each in resources if isinstance(each, SourceFiles) and not each.filesystem.is_remote), None
        )

    def _show_obstacle(self, error: str) -> None:
        """Shows why a file can't be previewed.

        The form can still be saved, since the file may be there by the time the job runs.
        """
        self.outlook.show(text(status("warning", "⚠ " + re.sub(r"^\S*:\d+: (?=No file)", "", error))))
        named = {key for key in self.rows if re.search("`{0}`|\\b{0} = ".format(key.rpartition(".")[2]), error)}
        self.unfold(named)
        for key, row in self.rows.items():
            row.caution("This can settle it" if key in named else None)

    def _sources(self) -> list[str]:
        below = set()
        if self._view and not self._is_new:
            below = self._view.job.descendants([self._node.name])
        others = [each for name, each in self._others.items() if name != self._node.name and name not in below]
        own = [name for each in others for name in each.readable]
        if self._view is None:
            return own
        return [*own, *self._snapshot.readable_from(self._view.job)]

    def _columns(self, input: str | None) -> list[str]:
        return [column.name for column in self._typed_columns(input)]

    def _typed_columns(self, input: str | None) -> list[Column]:
        """Returns the last known columns of one input, or of them all."""
        found = []
        for name in [input] if input else self._node.script.inputs:
            parent, _, output = self.texts[f"inputs.{name}"].strip().partition(".")
            state = self._view.states.get(parent) if self._view else None
            state = state or self._snapshot.states_by_path.get(parent)
            execution = state and (state.published or state.failure)
            if not execution:
                continue
            for key, stored in execution.report.outputs.items():
                if output in ("", key):
                    found += stored.columns
        return found

    def _input_fields(self) -> Iterator[FormField]:
        for name in self._node.script.inputs:
            wired = self._table["inputs"].get(name, name if name in self._others else "")
            yield FormField(
                f"inputs.{name}",
                f"Input {name}",
                str(wired),
                "The node that it reads",
                suggest=lambda typed: self._sources(),
            )

    def _chart_fields(self) -> Iterator[FormField]:
        for each in self._group("chart", self._table["chart"]):
            yield each if each.choices else replace(each, suggest=partial(self._chart_columns, each.name))

    def _chart_columns(self, field: str, typed: str) -> list[str]:
        return columns_for(field.removeprefix("chart."), self._typed_columns(None))

    def _param_fields(self) -> Iterator[FormField]:
        for name, param in self._node.script.params.items():
            value = shown_value(self._table["params"].get(name))
            if param.type in RESOURCE_MODELS:
                yield from self._resource_fields(param, value)
            else:
                yield self._plain_field(param, as_text(value))

    def _plain_field(self, param: Param, value: str) -> FormField:
        key = f"params.{param.name}"
        suggest = self._suggester(param)
        if param.type in ("choice", "boolean"):
            choices = {}
            if param.default is not None:
                choices[""] = f"{as_text(param.default)} (default)"
            choices |= {each: each for each in [*suggest(""), value] if each}
            return FormField(key, param.name, value, choices=choices)
        help = param.type
        if param.default is not None:
            help += f"; if left empty, {as_text(param.default)}"
        return FormField(key, param.name, value, help, suggest=suggest, many=param.type.startswith("list"))

    def _resource_fields(self, param: Param, value: object) -> Iterator[FormField]:
        key = f"params.{param.name}"
        main = next(iter(RESOURCE_MODELS[param.type].model_fields))
        table = value if isinstance(value, dict) else {main: value}
        for field in self._group(key, table):
            setting = field.name.removeprefix(f"{key}.")
            if setting == "connection":
                field.suggest = lambda typed: self._connections_for(key)
            elif setting in ("key", "partition_by"):
                field.suggest = lambda typed: self._columns(None)
            elif setting == "path" and param.type == "file":
                field.suggest = partial(self._files_nearby, key)
                field.is_path = True
            if setting == main and len(self._node.script.params) > 1:
                field.label = param.name
            yield field

    def _files_nearby(self, prefix: str, typed: str) -> list[str]:
        if self.texts[f"{prefix}.connection"].strip():
            return []
        return nearby_files(self._snapshot.project.root, typed)

    def _suggester(self, param: Param) -> Callable[[str], Sequence[str]]:
        environment = self._snapshot.environment
        fixed = {
            "choice": param.choices,
            "boolean": ["true", "false"],
            "connection": list(environment.connections),
        }.get(param.type, [])
        variables = [shown_value({"var": name}) for name in environment.variables]
        return lambda typed: [*fixed, *(self._columns(param.argument) if "column" in param.type else []), *variables]

    def _connections_for(self, prefix: str) -> list[str]:
        param = self._node.script.params.get(prefix.removeprefix("params."))
        types = connection_types_for(param.type) if param else []
        return [name for name, each in self._snapshot.environment.connections.items() if each.type.name in types]

    def _model(self, prefix: str) -> type[Settings]:
        if prefix == "chart":
            return Chart
        return RESOURCE_MODELS[self._node.script.params[prefix.removeprefix("params.")].type]

    def _group(self, prefix: str, values: Mapping[str, Any]) -> list[FormField]:
        model = self._model(prefix)
        self._groups[prefix] = fields_of(model, values, without=model.unused_in(is_export=self._node.is_export))
        return [replace(each, name=f"{prefix}.{each.name}") for each in self._groups[prefix]]

    def _choice(self, texts: Texts) -> NodeChoice:
        complaints: dict[Key, str] = {}
        name = texts.get("name", self._node.name).strip()
        complaint = new_name_complaint("A node", name, self._others)
        if self._is_new and complaint:
            complaints["name",] = complaint
        settings: dict[str, Any] = {"inputs": {}, "params": {}}
        for input in self._node.script.inputs:
            wired = texts[f"inputs.{input}"].strip()
            sources = self._sources()
            if wired not in sources and wired != self._table["inputs"].get(input):
                if wired:
                    complaints[f"inputs.{input}",] = unknown("node", wired, sources)
                else:
                    complaints[f"inputs.{input}",] = "Choose the node that it reads."
            elif wired != input or input in self._table["inputs"]:
                settings["inputs"][input] = wired
        keys = ["chart"] if self._is_chart else [f"params.{each}" for each in self._node.script.params]
        for key in keys:
            try:
                value = self._group_value(key, texts) if key in self._groups else self._param_value(key, texts[key])
            except InvalidSettings as invalid:
                for at, words in invalid.complaints.items():
                    field = f"{key}.{at[0]}" if at else ""
                    complaints[field,] = words
            except ValueError as error:
                complaints[key,] = str(error)
            else:
                if key == "chart":
                    settings["chart"] = value
                elif value is not None:
                    settings["params"][key.removeprefix("params.")] = value
        if self._exports:
            settings["after"] = split_list(texts["after"])
            for each in set(settings["after"]) - set(self._exports):
                complaints["after",] = unknown("export", each, self._exports)
        if complaints:
            raise InvalidSettings(complaints)
        return NodeChoice(name, {key: value or None for key, value in settings.items()})

    def _others_typed(self, texts: Texts) -> Arguments:
        params = self._node.script.params.items()
        return Arguments(
            {
                name: texts[f"params.{name}"].strip() or each.default
                for name, each in params
                if each.type not in RESOURCE_MODELS
            }
        )

    def _param_value(self, key: str, typed: str) -> Any:
        param = self._node.script.params[key.removeprefix("params.")]
        if not typed and param.default is None:
            raise ValueError("This needs a value.")
        if not typed:
            return None
        value = _variable_or(typed, split_list(typed) if param.type.startswith("list") else typed)
        if typed == self.rows[key].field.text and param.name in self._table["params"]:
            value = self._table["params"][param.name]
        accepted = param.accept(with_variables(value, self._snapshot.environment, {}))
        if param.type == "connection" and accepted not in self._snapshot.environment.connections:
            raise ValueError(unknown("connection", accepted, self._snapshot.environment.connections))
        if isinstance(value, dict):
            return value
        return accepted

    def _group_value(self, prefix: str, texts: Texts) -> Any:
        """Returns the value of the chart, or of a resource parameter. Raises ValueError."""
        if prefix == "chart":
            values = self._group_table(prefix, texts, self._table["chart"])
            values = {key: value for key, value in values.items() if key in Chart.relevant(values)}
            parse(Chart, values)
            return values
        param = self._node.script.params[prefix.removeprefix("params.")]
        values = self._group_table(prefix, texts, _table_or_empty(self._table["params"].get(param.name)))
        if not values and param.default is not None:
            return None
        resolve_value(self._node, param, values, self._snapshot.environment, self._others_typed(texts))
        if list(values) == ["path"]:
            return values["path"]
        return values

    def _group_table(self, prefix: str, texts: Texts, before: Mapping[str, Any]) -> dict[str, Any]:
        """Reads a group's fields. The settings that the form has no field for stay as they were."""
        fields = self._groups[prefix]
        own_texts = {each.name: texts[f"{prefix}.{each.name}"] for each in fields}
        values = {key: _variable_or(item, item) for key, item in read_fields(fields, own_texts, before).items()}
        return values | {key: item for key, item in before.items() if key not in own_texts}


def _variable_or(typed: Any, value: Any) -> Any:
    match = None
    if isinstance(typed, str):
        match = _VARIABLE.fullmatch(typed)
    if match:
        return {"var": match[1]}
    return value


def _table_or_empty(value: object) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    return {}
