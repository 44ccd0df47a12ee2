"""A node's inputs and parameters, as fields made from its directives and from the resources' models."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from querylane_tui.core.analysis.snapshot import JobView, Snapshot
from querylane_tui.core.connectors.formats.registry import format_of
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
from querylane_tui.screens.form import Texts
from querylane_tui.screens.trial_form import TrialForm
from querylane_tui.widgets.form_fields import FormField, as_text, fields_of, read_fields, shown_value, split_list
from querylane_tui.widgets.looks import status, text
from querylane_tui.widgets.preview import preview_text

if TYPE_CHECKING:
    pass

NodeChoice = tuple[str, dict[str, Any]]
"""The node's name, and the keys of its table to set."""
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
            key: table[key] if isinstance(table.get(key), dict) else {} for key in ("inputs", "params", "chart")
        }
        self._others = dict(view.job.nodes) if view else {}
        self._is_new = node.name not in self._others
        self._is_chart = "chart" in table
        self._groups: dict[str, list[FormField]] = {}
        fields = [*self._input_fields(), *(self._chart_fields() if self._is_chart else self._param_fields())]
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
            useful = self._model(prefix).relevant(texts) - (
                set() if self._connections_for(prefix) or "name" in texts else {"connection"}
            )
            hidden |= {f"{prefix}.{name}" for name, typed in texts.items() if name not in useful and not typed}
        return self.rows.keys() - hidden

    def look_ahead(self, result: NodeChoice | None) -> None:
        self.stop_trial()
        for row in self.rows.values():
            row.caution(None)
        if self._names_itself and (name := self.rows["name"]).text == name.field.text:
            path = next(row.text for key, row in self.rows.items() if key.endswith(".path"))
            name.field.text = free_name(
                Path(path).name.split(".")[0] if format_of(Path(path)) else self._node.name, self._others
            )
            name.fill(name.field.text)
        node = None
        if result:
            node = replace(self._node, settings=NodeSettings(params=result[1].get("params") or {}))
        resources = {}
        if node and node.is_source:
            resources = resolve_arguments(node, self._snapshot.environment).resources
        resources = {
            name: each for name, each in resources.items() if isinstance(each, SourceFiles)
        }  # nothing is sent unasked
        if not resources:
            self.outlook.show(None)
            return
        trial = self.new_trial(self._results)
        redact = self._snapshot.environment.redactor
        self.background.do(
            lambda: trial.preview(next(iter(resources.values()))),
            lambda found: self.outlook.show(preview_text(found, min(self.size.width, 80) - 4, redact)),
            lambda error: self._show_obstacle(redact(error)),
        )

    def _show_obstacle(self, error: str) -> None:
        """It doesn't keep the form from being saved: the file may be there by the time the job runs."""
        self.outlook.show(text(status("warning", "⚠ " + re.sub(r"^\S*:\d+: (?=No file)", "", error))))
        for key, row in self.rows.items():
            row.caution("This can settle it" if f"`{key.rpartition('.')[2]}`" in error else None)

    def _sources(self) -> list[str]:
        below = set()
        if self._view and not self._is_new:
            below = self._view.job.descendants([self._node.name])
        others = [each for name, each in self._others.items() if name != self._node.name and name not in below]
        return [name for each in others for name in each.readable]

    def _columns(self, input: str | None) -> list[str]:
        found = []
        for name in [input] if input else self._node.script.inputs:
            parent, _, output = self.texts[f"inputs.{name}"].strip().partition(".")
            state = self._view.states.get(parent) if self._view else None
            outputs = {}
            if state and (execution := state.published or state.failure):
                outputs = execution.report.outputs
            found += [column.name for key, each in outputs.items() if output in ("", key) for column in each.columns]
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
            yield each if each.choices else replace(each, suggest=lambda typed: self._columns(None))

    def _param_fields(self) -> Iterator[FormField]:
        for name, param in self._node.script.params.items():
            key = f"params.{name}"
            value = shown_value(self._table["params"].get(name))
            if param.type not in RESOURCE_MODELS:
                if param.default is None:
                    default = ""
                else:
                    default = f"; if left empty, {as_text(param.default)}"
                suggest = self._suggester(param)
                if param.type in ("choice", "boolean"):
                    if param.default is None:
                        unset = {}
                    else:
                        unset = {"": f"{as_text(param.default)} (default)"}
                    yield FormField(
                        key,
                        name,
                        as_text(value),
                        choices=unset | {each: each for each in filter(None, [*suggest(""), as_text(value)])},
                    )
                    continue
                yield FormField(
                    key,
                    name,
                    as_text(value),
                    f"{param.type}{default}",
                    suggest=suggest,
                    many=param.type.startswith("list"),
                )
                continue
            main = next(iter(RESOURCE_MODELS[param.type].model_fields))
            for each in self._group(key, value if isinstance(value, dict) else {main: value}):
                if each.name == f"{key}.connection":
                    each.suggest = partial(lambda prefix, typed: self._connections_for(prefix), key)
                elif each.name == f"{key}.key":
                    each.suggest = lambda typed: self._columns(None)
                elif each.name == f"{key}.path" and param.type == "file":
                    each.suggest = lambda typed: nearby_files(self._snapshot.project.root, typed)
                if each.name == f"{key}.{main}" and len(self._node.script.params) > 1:
                    each.label = name
                yield each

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
        if self._is_new and (complaint := new_name_complaint("A node", name, self._others)):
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
        for key in ["chart"] if self._is_chart else [f"params.{each}" for each in self._node.script.params]:
            try:
                if key in self._groups:
                    value = self._group_value(key, texts)
                else:
                    value = self._param_value(key, texts[key])
                if value is not None:
                    (settings if key == "chart" else settings["params"])[key.removeprefix("params.")] = value
            except InvalidSettings as invalid:
                complaints |= {(f"{key}.{at[0]}" if at else "",): words for at, words in invalid.complaints.items()}
            except ValueError as error:
                complaints[key,] = str(error)
        if self._exports:
            settings["after"] = split_list(texts["after"])
            for each in set(settings["after"]) - set(self._exports):
                complaints["after",] = unknown("export", each, self._exports)
        if complaints:
            raise InvalidSettings(complaints)
        return name, {key: value or None for key, value in settings.items()}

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
        fields = self._groups[prefix]
        name = prefix.removeprefix("params.")
        if prefix == "chart":
            before = self._table["chart"]
        else:
            before = self._table["params"].get(name)
        untitled = {}
        if isinstance(before, dict):
            untitled = {key: item for key, item in before.items() if key not in {each.name for each in fields}}
        values = read_fields(
            fields,
            {each.name: texts[f"{prefix}.{each.name}"] for each in fields},
            before if isinstance(before, dict) else {},
        )
        values = {key: _variable_or(item, item) for key, item in values.items()} | untitled
        if not values and prefix != "chart" and self._node.script.params[name].default is not None:
            return None
        if prefix == "chart" and values.get("kind") == "histogram":
            values.pop("y", None)
        if prefix == "chart":
            parse(Chart, values)
        else:
            resolve_value(
                self._node,
                self._node.script.params[name],
                values,
                self._snapshot.environment,
                self._others_typed(texts),
            )
        if list(values) == ["path"]:
            return values["path"]
        return values


def _variable_or(typed: Any, value: Any) -> Any:
    match = None
    if isinstance(typed, str):
        match = _VARIABLE.fullmatch(typed)
    if match:
        return {"var": match[1]}
    return value


def free_name(wish: str, taken: Collection[str]) -> str:
    stem = re.sub(r"\W+", "_", wish).strip("_").lower()[:40] or "node"
    lowered = {name.lower() for name in taken}
    return next(
        name
        for number in range(1, len(taken) + 2)
        if (name := stem if number == 1 else f"{stem}_{number}") not in lowered
    )
