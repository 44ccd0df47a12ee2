"""Renames a node's column there, and in all that reads it below: SQL, checks, charts and exports' settings."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from querylane_tui.core.analysis.snapshot import Snapshot
from querylane_tui.core.editing.changes import Change
from querylane_tui.core.editing.column_uses import ColumnUses, Edit, Holding, edited
from querylane_tui.core.editing.edits import code_of
from querylane_tui.core.editing.toml_editor import as_toml
from querylane_tui.core.local.names import position_of
from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Job, Node, Source
from querylane_tui.core.project.layout import examples_file
from querylane_tui.core.project.selection import in_order_of_need
from querylane_tui.core.settings import Key
from querylane_tui.core.sql.directives import parse_script
from querylane_tui.core.sql.lineage import CannotTell
from querylane_tui.core.sql.structure import unquoted

_NAMING_SETTINGS = ("key", "by", "newest", "partition_by")


class Use(NamedTuple):
    place: str
    text: str
    is_left_to_the_user: bool = False


class ColumnRename:
    """Works out the change, and doesn't apply it. Raises BadRequest."""

    def __init__(self, snapshot: Snapshot, job: Job, start: Source, old: str, new: str) -> None:
        self.change = Change(snapshot.project.root, f"rename the column {old}")
        self.uses: list[Use] = []
        self._snapshot = snapshot
        self._old, self._new = old, new
        self._start = Source(f"{job.name}/{start.node}", start.output)
        self._renamed: set[Source] = set()
        _refuse_a_fixed_name(job.nodes[start.node], start.output)
        for each in in_order_of_need(view.job for view in snapshot.jobs.values()):
            for node in each.nodes.values():
                self._visit(each, node)
        for view in snapshot.jobs.values():
            for node in view.job.nodes.values():
                self._rename_in_references(view.job, node)

    def _visit(self, job: Job, node: Node) -> None:
        label = f"{job.name}/{node.name}"
        tables = {name: self._holding(_in_the_project(job.name, source)) for name, source in node.all_inputs.items()}
        if label != self._start.node and "renamed" not in tables.values():
            return
        read = [_in_the_project(job.name, each) for each in node.all_inputs.values() if label != self._start.node]
        for source in (*read, *(Source(label, name) for name in node.script.outputs)):
            if self._old.lower() != self._new.lower() and self._has(source, self._new):
                raise BadRequest(f"{source.node} has a column {self._new} already. Choose another name.")
        try:
            self._rename_in_code(label, node, tables)
        except CannotTell as why:
            self.uses.append(
                Use(
                    label,
                    f"It is left as it is, and may fail or give other rows, since {why}.",
                    is_left_to_the_user=True,
                )
            )
        for output in (*node.script.outputs, *node.rejected):
            if tables.get(node.rejected.get(output, output)) == "renamed":
                self._renamed.add(Source(label, output))
                self._refuse_waiting_rows(label)
        for key, value in self._settings_of(node, tables):
            self._set(job, node, key, value)
        if node.is_export and not node.has_own_code:
            self.uses.append(
                Use(label, f"It will write {self._new}, so whatever takes its rows must expect that name.", True)
            )
        examples = examples_file(job.name, node.name)
        if self._old.lower() in (self.change.read(examples) or "").lower():
            self.uses.append(Use(examples, f"Its examples name {self._old}.", is_left_to_the_user=True))

    def _refuse_waiting_rows(self, label: str) -> None:
        state = self._snapshot.states_by_path.get(label)
        if state and state.waiting_rows:
            raise BadRequest(f"First requeue or forget the rows that wait at {label}: they have the old name.")

    def _rename_in_code(self, label: str, node: Node, tables: dict[str, Holding]) -> None:
        """Adds the node's outputs to `tables`. Raises CannotTell."""
        if node.script.program:
            raise CannotTell("it is Python")
        if node.chart:
            return
        before = text = code_of(self.change.root, node)
        order = sorted(range(len(node.script.blocks)), key=lambda number: node.script.blocks[number].role != "output")
        for number in order:

            def uses_in(
                text: str, old: str, new: str, tables: Mapping[str, Holding], number: int = number
            ) -> ColumnUses:
                block = parse_script(text, node.script.file, node.script.dialect).blocks[number]
                return ColumnUses(block, node.script.dialect, old, new, tables)

            block = node.script.blocks[number]
            held: Holding = "another" if self._has(Source(label, block.name), self._old) else None
            if Source(label, block.name) == self._start and block.role == "output":
                uses = uses_in(text, self._old, self._new, tables)
                inputs = (_in_the_project(label.partition("/")[0], each) for each in node.all_inputs.values())
                uses.rename_its_output(is_in_an_input=any(self._has(each, self._new) for each in inputs))
                text, held = edited(text, uses.edits), "renamed"
            elif any(tables.get(token.name) == "renamed" for token in block.tokens if token.kind == "ref"):
                uses = uses_in(text, self._old, self._new, tables)
                held = uses.follow()
                text = edited(text, uses.edits)
                self.uses += (Use(label, each, is_left_to_the_user=True) for each in sorted(uses.cautions))
                # A kept table has its earlier rows under the old name.
                if held == "renamed" and block.name == node.kept_output:
                    now: dict[str, Holding] = {name: "another" for name, each in tables.items() if each == "renamed"}
                    uses = uses_in(text, self._new, self._old, now)
                    uses.rename_its_output()
                    text, held = edited(text, uses.edits), "another"
            if block.role == "output":
                tables[block.name] = held
        if text != before and not node.has_own_code:
            raise CannotTell("its template names the column")
        if text != before:
            self.change.write(node.script.file, text)
            known = set(before.splitlines())
            lines = enumerate(text.splitlines(), 1)
            self.uses += (Use(f"{node.script.file}:{n}", line.strip()) for n, line in lines if line not in known)

    def _settings_of(self, node: Node, tables: Mapping[str, Holding]) -> Iterator[tuple[Key, Any]]:
        """Yields each setting that may name the column, with its value afterwards."""
        for index, check in enumerate(node.check_tables):
            if isinstance(check, dict) and tables.get(check.get("output") or node.checkable[0]) == "renamed":
                yield from ((("checks", index, key), self._named(check.get(key))) for key in ("field", "fields"))
                for key in ("sql", "where", "metric"):
                    yield ("checks", index, key), self._in_an_expression(node, check.get(key))
        if any(tables.get(name) == "renamed" for name in node.script.outputs):
            yield ("columns",), {self._named(name): text for name, text in node.settings.columns.items()} or None
            yield ("rows_from",), self._named(node.table.get("rows_from"))
        for key in ("x", "y", "series") if node.chart else ():
            yield ("chart", key), self._named(node.table["chart"].get(key))
        for name, param in node.script.params.items():
            given = node.settings.params.get(name)
            if "column" in param.type and tables.get(param.argument or next(iter(node.script.inputs), "")) == "renamed":
                yield ("params", name), self._named(given)
            elif isinstance(given, dict) and node.is_export and not node.has_own_code:
                yield from ((("params", name, key), self._named(given.get(key))) for key in _NAMING_SETTINGS)

    def _rename_in_references(self, job: Job, node: Node) -> None:
        """Without `to_fields`, a check looks for its own fields' names in the other node."""
        referred = node.referred | node.foreign_referred
        for index, check in enumerate(node.check_tables):
            if not (isinstance(check, dict) and check.get("to") in referred):
                continue
            theirs = check.get("to_fields") or check.get("fields")
            if _in_the_project(job.name, referred[check["to"]]) in self._renamed:
                theirs = self._named(theirs)
            with self.change.toml(job.file.name) as toml:
                own = toml.get(("nodes", node.name, "checks", index, "fields"))
            if "to_fields" in check or theirs != own:
                self._set(job, node, ("checks", index, "to_fields"), theirs)

    def _set(self, job: Job, node: Node, key: Key, value: Any) -> None:
        with self.change.toml(job.file.name) as toml:
            if value is not None and toml.get(("nodes", node.name, *key)) != value:
                toml.set(("nodes", node.name, *key), value)
                named = ".".join(str(part) for part in key if not isinstance(part, int))
                self.uses.append(Use(job.file.name, f"{node.name}: {named} = {as_toml(value)}"))

    def _named(self, value: Any) -> Any:
        """Renames a column's name, or the start of a path, also in a list."""
        if isinstance(value, list):
            return [self._named(each) for each in value]
        size = len(self._old)
        if isinstance(value, str) and value[:size].lower() == self._old.lower() and value[size : size + 1] in ".[":
            return self._new + value[size:]
        return value

    def _in_an_expression(self, node: Node, sql: object) -> str | None:
        if not isinstance(sql, str):
            return None
        dialect = node.script.dialect
        code = [token for token in dialect.scan(sql) if token.is_code]
        edits = set()
        for number, token in enumerate(code):
            before, after = ("".join(each.text for each in code[max(n, 0) : n + 1]) for n in (number - 1, number + 1))
            is_the_name = token.kind in ("word", "quoted") and unquoted(token).lower() == self._old.lower()
            if is_the_name and before != "." and after != "(":
                edits.add(Edit(token.start, token.start + len(token.text), dialect.readable_name(self._new)))
        return edited(sql, edits)

    def _holding(self, source: Source) -> Holding:
        if source in self._renamed:
            return "renamed"
        return "another" if self._has(source, self._old) else None

    def _has(self, source: Source, column: str) -> bool:
        state = self._snapshot.states_by_path.get(source.node)
        latest = state and (state.published or state.failure)
        output = latest.report.outputs.get(source.output) if latest else None
        return output is not None and position_of(column, [each.name for each in output.columns]) is not None


def _refuse_a_fixed_name(node: Node, output: str) -> None:
    if node.keep or node.is_incremental:
        raise BadRequest(f"Rename it in a node below: {node.name} has stored rows or progress.")
    if not node.has_own_code or node.script.program or output not in node.script.outputs:
        raise BadRequest(f"Rename it in a node below: {node.name} has no SQL of its own for it.")


def _in_the_project(job: str, source: Source) -> Source:
    return source if "/" in source.node else Source(f"{job}/{source.node}", source.output)
