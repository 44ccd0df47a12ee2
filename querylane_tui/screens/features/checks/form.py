"""Add check, and edit one. Its fields come from the check kinds' models."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from querylane_tui.core.analysis.trials import macros_of
from querylane_tui.core.engines.base import Inspector, StoredTable, macro_problems
from querylane_tui.core.gates.check import Check, RowCheck
from querylane_tui.core.gates.checks import CHECK_KINDS
from querylane_tui.core.project.job import Node
from querylane_tui.core.project.models import NodeSettings
from querylane_tui.core.project.results import Results
from querylane_tui.core.run.planning.preparation import check_complaints
from querylane_tui.core.settings import InvalidSettings, parse
from querylane_tui.screens.shared.form import Texts
from querylane_tui.screens.shared.trial_form import TrialForm
from querylane_tui.widgets.form_fields import FormField, fields_of, read_fields, split_list
from querylane_tui.widgets.theme import status, text

if TYPE_CHECKING:
    from querylane_tui.core.analysis.trials import CheckTrial

NOT_IN_THE_LAST_RUN = "Not in the last run of the step"
ON_FAIL = {"stop": "Stop the job", "warn": "Warn", "quarantine": "Quarantine the rows\tThey go to a second output"}
_REFINEMENTS = ("where", "tolerance", "hint")
_FIELD_INPUTS = ("field", "fields")


@dataclass
class CheckChoice:
    table: dict[str, Any]
    check: Check
    rows_from: str | None


class CheckForm(TrialForm[CheckChoice]):
    def __init__(
        self,
        node: Node,
        before: Mapping[str, Any],
        results: Results,
        tables: Mapping[str, tuple[StoredTable, Sequence[str]]],
        others: Mapping[str, StoredTable],
        *,
        is_new: bool,
    ) -> None:
        """`tables` has the last rows and columns of each table that can be checked.

        `others` has the last rows of other nodes.
        """
        self._others = others
        self._inspector: Inspector | None = None
        self._node = node
        self._before = before
        self._results = results
        self._tables = tables
        self._known: Sequence[str] | None = None
        self._own = {kind: fields_of(model, before) for kind, model in CHECK_KINDS.items()}
        settings = {each.name: copy(each) for fields in self._own.values() for each in fields}
        for name in _FIELD_INPUTS:
            settings[name].suggest = lambda typed: self._known_fields()
        settings["to"].suggest = lambda typed: list(others)
        refinements = [settings.pop(name) for name in _REFINEMENTS]
        for each in refinements:
            each.is_rare = True
        kinds = {kind: f"{model.label}\t{model.purpose}" for kind, model in CHECK_KINDS.items()}
        outputs = {name: name for name in node.checkable} or {"": ""}
        what_is_checked = "Input" if node.is_export else "Output"
        fields = [
            FormField("kind", "Check", str(before.get("kind", "not_empty")), choices=kinds),
            FormField("output", what_is_checked, str(before.get("output", "")), choices=outputs),
            *settings.values(),
            FormField("on_fail", "When it fails", str(before.get("on_fail", "stop")), choices=ON_FAIL),
            *refinements,
            FormField(
                "rows_from",
                "Rows from",
                str(node.table.get("rows_from", "")),
                "For all the node's checks: a path to rows inside the result",
            ),
        ]
        verb = "Add" if is_new else "Edit"
        super().__init__(f"{verb} check on {node.name}", fields, self._choice)

    def relevant(self) -> Collection[str]:
        names = {"kind", "on_fail", "rows_from", *(each.name for each in self._own[self.texts["kind"]])}
        if len(self._node.checkable) > 1:
            names.add("output")
        return names

    def look_ahead(self, result: CheckChoice | None) -> None:
        self.stop_trial()
        texts = self.texts
        # Kinds share the row of a setting that has one name, so that its text stays when the kind changes.
        for own in self._own[texts["kind"]]:
            self.rows[own.name].describe(own.label, own.help)
        if texts["output"] not in self._tables:
            self.outlook.show(text(("Run the node, and this form suggests its fields and tries the check.", "dim")))
            return
        trial = self.new_trial(self._results)
        table = self._tables[texts["output"]][0]
        named = self._named_fields()
        try:
            rows_from = self._rows_from(texts)
        except ValueError:
            return
        fields = [name for names in named.values() for name in names]
        self.background.do(
            lambda: trial.check(table, rows_from, fields, result.check if result else None, self._others),
            lambda found: self._show_trial(found, named, rows_from),
            lambda error: self.outlook.show(text(status("error", error))),
        )

    def doubt(self, result: CheckChoice) -> str | None:
        check = result.check
        skips_absent_fields = isinstance(check, RowCheck) and check.skips_empty and not check.needs_its_fields
        known = {name.lower() for name in self._known_fields()}
        if not known or result.rows_from or not skips_absent_fields:
            return None
        for name in check.field_names:
            if name.isidentifier() and name.lower() not in known:
                return f"While {name} isn't in the result, this check has nothing to judge, and doesn't pass."
        return None

    def _known_fields(self) -> Sequence[str]:
        """Returns the fields that the last trial found or, until there has been one, the result's columns."""
        if self._known is None:
            return self._columns()
        return self._known

    def _columns(self) -> Sequence[str]:
        if self.texts["output"] in self._tables:
            return self._tables[self.texts["output"]][1]
        return ()

    def _named_fields(self) -> dict[str, list[str]]:
        typed = {"field": [self.texts["field"].strip()], "fields": split_list(self.texts["fields"])}
        return {key: list(filter(None, names)) for key, names in typed.items() if key in self.relevant()}

    def _show_trial(self, trial: "CheckTrial", named: Mapping[str, list[str]], rows_from: str | None) -> None:
        self._known = trial.fields
        for key, names in (dict(named) | {"rows_from": [rows_from or ""]}).items():
            absent = [name for name in names if name in trial.absent]
            self.rows[key].caution(f"{NOT_IN_THE_LAST_RUN}: {', '.join(absent)}" if absent else None)
        found = trial.result
        if found:
            if found.passed:
                verdict = status("success", "✓ Would pass now")
            else:
                verdict = status("failed", "✗ Would fail now")
            self.outlook.show(text(verdict, f": {found.detail}"))
        else:
            self.outlook.show(None)

    def _rows_from(self, texts: Texts) -> str | None:
        path = texts["rows_from"].strip()
        if not path:
            return None
        return parse(NodeSettings, {"rows_from": path}).rows_from

    def _choice(self, texts: Texts) -> CheckChoice:
        kind = texts["kind"]
        table = {"kind": kind} | read_fields(self._own[kind], texts, self._before)
        if len(self._node.checkable) > 1:
            table["output"] = texts["output"]
        if texts["on_fail"] != "stop" or "on_fail" in self._before:
            table["on_fail"] = texts["on_fail"]
        if texts["on_fail"] == "quarantine" and (self._node.is_export or texts["rows_from"].strip()):
            raise InvalidSettings({("on_fail",): "Exports, and nodes with Rows from, can't quarantine."})
        check = parse(CHECK_KINDS[kind], table)
        if check.expressions or check.patterns:
            self._refuse_what_cannot_run(check)
        return CheckChoice(table, check, self._rows_from(texts))

    def _refuse_what_cannot_run(self, check: Check) -> None:
        self._inspector = self._inspector or self._node.inspector()
        for problem in macro_problems(macros_of(check, self._results.project), self._inspector):
            raise InvalidSettings({(next(iter(check.expressions)),): str(problem)})
        for key, complaint in check_complaints(check, self._inspector).items():
            raise InvalidSettings({(key,): complaint})

    def on_unmount(self) -> None:
        if self._inspector:
            self._inspector.close()
