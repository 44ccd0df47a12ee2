"""Tries each node's SQL and checks against the columns that can be known without a run or a network."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from querylane_tui.core.analysis.known_columns import ColumnFinder, Known, Unknown, from_examples
from querylane_tui.core.connectors.resources import SourceFiles
from querylane_tui.core.connectors.write_modes import VALID_FROM, VALID_TO
from querylane_tui.core.engines.base import Binder, NewBinder
from querylane_tui.core.engines.rows import CheckMismatch, Rows
from querylane_tui.core.examples.given import Added, add_missing_columns, missing_column, near_miss, not_named_in
from querylane_tui.core.examples.reading import Example
from querylane_tui.core.gates.check import Check, RowCheck, reasons_column
from querylane_tui.core.gates.checks import References
from querylane_tui.core.local.names import position_of
from querylane_tui.core.problems import MacroError, NodeError, Problem, unknown
from querylane_tui.core.project.job import Job, Source
from querylane_tui.core.run.execution.provenance import passes_columns_on
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.sql.compiler import Step
from querylane_tui.store.records import Column


@dataclass
class Findings:
    problems: list[Problem] = field(default_factory=list)
    unchecked: dict[str, list[str]] = field(default_factory=dict)
    """For each reason, the nodes that it kept from being tried in full, as `job/node`."""


class ProjectBinder:
    """Takes jobs in order of need."""

    def __init__(self, new_binder: NewBinder, finder: ColumnFinder) -> None:
        self._new_binder = new_binder
        self._finder = finder
        self._outputs: dict[Source, Known | Unknown] = {}
        """By `job/node` and output."""

    def bind(self, job: Job, tasks: Iterable[Task], examples: Sequence[Example]) -> Findings:
        findings = Findings()
        for task in tasks:
            node = task.node
            label = f"{job.name}/{node.name}"
            own_examples = [example for example in examples if example.node is node]
            binding = _NodeBinding(task, label)
            if job.engine:
                binding.doubt = f"Only {job.engine} could bind them"
            elif not task.problems:
                self._bind(binding, job, own_examples)
            findings.problems += binding.problems + binding.example_problems
            if binding.doubt and not binding.problems:
                findings.unchecked.setdefault(binding.doubt, []).append(label)
            for name in (*node.script.outputs, *node.added_outputs):
                found = binding.tables.get(name) or Unknown(binding.doubt or f"{label} has a problem")
                if isinstance(found, Unknown) and not binding.problems:
                    found = self._finder.of_output(job, node, name, own_examples) or found
                self._outputs[Source(label, name)] = found
        return findings

    def _bind(self, binding: "_NodeBinding", job: Job, examples: Sequence[Example]) -> None:
        task = binding.task
        node = task.node
        for name, source in node.all_inputs.items():
            binding.tables[name] = self._output(job, source)
        for to, source in (node.referred | node.foreign_referred).items():
            binding.referred[to] = self._output(job, source)
        for name in {name for step in task.steps for name in step.query.tables} & node.script.params.keys():
            found = binding.tables[name] = self._finder.of_resource(job, task, name)
            resource = task.arguments.resources[name]
            if isinstance(found, Unknown) and found.is_a_mistake and isinstance(resource, SourceFiles):
                binding.problems.append(resource.place().problem(f"{found.why}."))
        for name, found in binding.tables.items():
            if isinstance(found, Known) and found.is_all and not found.is_from_json:
                binding.example_problems += _given_but_not_there(examples, name, found)
            if isinstance(found, Unknown):
                binding.tables[name] = from_examples(examples, name, found.why) or found
        try:
            with self._new_binder(task.arguments.macros) as binder:
                binding.bind(binder)
        except MacroError as error:
            binding.problems.append(error.problem)

    def _output(self, job: Job, source: Source) -> Known | Unknown:
        label = source.node if "/" in source.node else f"{job.name}/{source.node}"
        return self._outputs.get(Source(label, source.output), Unknown(f"{label} has a problem"))


@dataclass
class _NodeBinding:
    task: Task
    label: str
    tables: dict[str, Known | Unknown] = field(default_factory=dict)
    """The node's inputs, resources and outputs."""
    referred: dict[str, Known | Unknown] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    example_problems: list[Problem] = field(default_factory=list)
    doubt: str = ""
    """Why something wasn't tried, or only against some of its columns."""
    _declared: dict[str, list[Column]] = field(default_factory=dict)

    def bind(self, binder: Binder) -> None:
        node = self.task.node
        for step in sorted(self.task.steps, key=lambda step: step.block.role != "output"):
            found = self._bind_step(step, binder)
            if step.block.role == "output":
                self._add_output(step.block.name, found)
        if self.problems:
            return
        for index, check in enumerate(node.checks):
            for key, complaint in self._complaints(check, binder):
                self.problems.append(node.place("checks", index, key).problem(complaint))

    def _add_output(self, name: str, found: Known | Unknown) -> None:
        node = self.task.node
        self.tables[name] = found
        if isinstance(found, Unknown):
            return
        for rejected in (each for each, output in node.rejected.items() if output == name):
            reasons = Column(reasons_column(found.names), "VARCHAR")
            self.tables[rejected] = replace(found, columns=[*found.columns, reasons])
        if node.keep and name == node.kept_output:
            for column in (*(node.keep.key or ()), *(node.keep.by or ())):
                self.problems += [node.place("keep").problem(each) for each in self._about_a_column(column, found)]
            times = [Column(each, "TIMESTAMPTZ") for each in (VALID_FROM, VALID_TO) if node.keep.mode == "history"]
            doubt = f"The table of {self.label} may have columns from earlier runs"
            self.tables[name] = replace(
                found, columns=[*found.columns, *times], doubt=found.doubt or doubt, is_all=False
            )
            self.tables[node.new_output] = self.tables[name]

    def _bind_step(self, step: Step, binder: Binder) -> Known | Unknown:
        if step.needs_data_for_its_columns:
            return self._doubting(Unknown(f"Only a run shows the columns of {self.label}"))
        read = {name: self.tables.get(name, Unknown(self.doubt)) for name in sorted(step.query.tables)}
        known = {name: each for name, each in read.items() if isinstance(each, Known)}
        for each in read.values():
            if isinstance(each, Unknown):
                return self._doubting(each)
        found: list[Column] | NodeError = []

        def attempt(added: Added) -> str | None:
            nonlocal found
            try:
                for name, table in known.items():
                    self._declare(
                        binder, name, [*table.columns, *(Column(each, '"NULL"') for each in added.get(name, ()))]
                    )
                found = binder.columns_of(step.query)
            except NodeError as error:
                found = error
                return str(error)
            return None

        partial = {name: table.names for name, table in known.items() if not table.is_all}
        added = add_missing_columns(partial, attempt)
        doubt = next((table.doubt for table in known.values() if table.doubt), "")
        is_guessed = any(added.values()) or any(table.has_guessed_types for table in known.values())
        self._blame_near_misses(step, added, known)
        if isinstance(found, NodeError):
            if is_guessed and (partial or not missing_column(str(found))):
                return self._doubting(Unknown(doubt))
            self.problems.append(self.task.node.place_in_code(found.line or step.block.line).problem(str(found)))
            return Unknown(f"{self.label} has a problem")
        if is_guessed:
            self.doubt = self.doubt or doubt
        has_a_star = passes_columns_on([token for token in step.block.tokens if token.is_code])
        is_from_json = has_a_star and any(table.is_from_json for table in known.values())
        is_all = not (partial and has_a_star)
        return Known(found, is_all, is_guessed, is_from_json, doubt if is_guessed or not is_all else "")

    def _blame_near_misses(self, step: Step, added: Added, known: Mapping[str, Known]) -> None:
        unused = not_named_in(step.block.tokens, [each for table in known.values() for each in table.names])
        for name in (name for names in added.values() for name in names):
            complaint = _about_a_near_miss(name, unused)
            if complaint:
                lines = (each.line for each in step.block.tokens if each.text.strip('"').lower() == name.lower())
                self.problems.append(self.task.node.place_in_code(next(lines, step.block.line)).problem(complaint))

    def _doubting(self, unknown: Unknown) -> Unknown:
        self.doubt = self.doubt or unknown.why
        return unknown

    def _declare(self, binder: Binder, name: str, columns: list[Column]) -> None:
        if self._declared.get(name) != columns:
            binder.declare(name, columns)
            self._declared[name] = columns

    def _complaints(self, check: Check, binder: Binder) -> Iterator[tuple[str, str]]:
        """Yields the key of each setting that doesn't fit the columns, and why."""
        node = self.task.node
        name = check.output or node.checkable[0]
        table = self.tables.get(name, Unknown(self.doubt))
        if isinstance(table, Unknown):
            self._doubting(table)
            return
        if node.settings.rows_from:
            self.doubt = self.doubt or "Only a run shows the rows at a `rows_from`"
            return
        key = "fields" if "fields" in check.model_fields_set else "field"
        for path in check.field_names:
            yield from ((key, each) for each in self._about_a_column(path, table))
        other = self.referred.get(check.to) if isinstance(check, References) else None
        if isinstance(check, References) and isinstance(other, Known):
            for path in check.to_fields or check.fields:
                yield from (("to", f"{check.to}: {each}") for each in self._about_a_column(path, other))
        if check.expressions:
            self._declare(binder, name, table.columns)
            yield from self._about_expressions(check, binder.rows(name), table)

    def _about_a_column(self, path: str, table: Known) -> Iterator[str]:
        """Judges the column at the start of a path. What is inside a value can differ from row to row."""
        starts = {path[: edge.start()].strip('"').lower() for edge in re.finditer(r"[.\[]|$", path)}
        if not starts.isdisjoint(map(str.lower, table.names)) or path.startswith(("[", "$")):
            return
        # In JSON, a key that no row has today isn't a mistake.
        if table.is_all and not table.is_from_json:
            yield unknown("column", path, table.names)
        elif complaint := _about_a_near_miss(path, table.names):
            yield complaint
        else:
            self.doubt = self.doubt or table.doubt

    def _about_expressions(self, check: Check, rows: Rows, table: Known) -> Iterator[tuple[str, str]]:
        for key, sql in check.expressions.items():
            try:
                if isinstance(check, RowCheck):
                    rows.condition(sql)
                else:
                    rows.types_of(f"SELECT {rows.dialect.expression(sql)} FROM {rows.source}")
            except (CheckMismatch, NodeError) as error:
                column = missing_column(str(error))
                if column:
                    yield from (
                        (key, each) for each in self._about_a_column(column, replace(table, is_from_json=False))
                    )
                elif not table.has_guessed_types:
                    yield key, f"{key}: {' '.join(str(error).split())}"


def _about_a_near_miss(name: str, known: Sequence[str]) -> str | None:
    meant = near_miss(name, known)
    return meant and f"Unknown column '{name}'. Did you mean '{meant}'? If both are columns, give both in an example."


def _given_but_not_there(examples: Sequence[Example], table: str, known: Known) -> Iterator[Problem]:
    for example in examples:
        for index, row in enumerate(example.settings.given.get(table, ())):
            for name in (name for name in row if position_of(name, known.names) is None):
                yield example.place("given", table, index, name).problem(unknown("column", name, known.names))
