"""Renames a column in one query's text: where the query reads it, or where it gives it out."""

from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Literal, NamedTuple

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import Scope, traverse_scope, walk_in_scope

from querylane_tui.core.sql.dialect import Dialect
from querylane_tui.core.sql.lineage import CannotTell
from querylane_tui.core.sql.script import Block
from querylane_tui.core.sql.structure import unquoted

Holding = Literal["renamed", "another"] | None
"""Whether a table has the renamed column, another of that name, or none."""


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def edited(text: str, edits: set[Edit]) -> str:
    for edit in sorted(edits, reverse=True):
        text = text[: edit.start] + edit.text + text[edit.end :]
    return text


class ColumnUses:
    """Its methods raise CannotTell."""

    def __init__(self, block: Block, dialect: Dialect, old: str, new: str, tables: Mapping[str, Holding]) -> None:
        self._code = [token for token in block.tokens if token.is_code and token.text != ";"]
        self._old = old.lower()
        self._spelled_old, self._new = dialect.readable_name(old), dialect.readable_name(new)
        self._tables = tables
        # The first word of `ORDER BY` or `GROUP BY` is no name.
        words = (
            token for token, after in zip_longest(self._code, self._code[1:]) if not (after and after.keyword == "BY")
        )
        names = {unquoted(token).lower() for token in words if token.kind in ("word", "quoted")}
        self._uses_the_new_name = new.lower() in names - {self._old}
        self._outputs: dict[int, Holding] = {}
        self.edits: set[Edit] = set()
        self.cautions: set[str] = set()
        """What else the new name changes."""
        sql = ""
        for token in self._code:
            # A ref becomes a name of the same length, so that positions are those of the file.
            sql = sql.ljust(token.start) + (
                dialect.identifier(f"{{{token.name}}}") if token.kind == "ref" else token.text
            )
        try:
            self._scopes = traverse_scope(sqlglot.parse_one(sql, dialect.name))
        except (SqlglotError, ValueError, RecursionError) as error:
            raise CannotTell("its SQL is beyond what is traced") from error

    def follow(self) -> Holding:
        """Notes an edit for each use of the renamed column, and returns what the query's own rows hold."""
        if not self._scopes:
            raise CannotTell("its SQL is beyond what is traced")
        if self._uses_the_new_name:
            raise CannotTell("it uses the new name for something else")
        for scope in self._scopes:
            self._outputs[id(scope.expression)] = self._follow(scope)
        return self._outputs[id(self._scopes[-1].expression)]

    def rename_its_output(self, *, is_in_an_input: bool = False) -> None:
        """Notes the edits that give the query's column its new name. An input's column of that name would outrank it."""
        try:
            self.follow()
            is_done = not is_in_an_input and self._rename_in_the_select_list(self._scopes[-1])
        except CannotTell:
            is_done = False
        if not is_done:
            start, end = self._code[0].start, self._code[-1].start + len(self._code[-1].text)
            self.edits = {Edit(start, start, f"SELECT *{self._renaming} FROM (\n"), Edit(end, end, "\n)")}

    @property
    def _renaming(self) -> str:
        return f" RENAME ({self._spelled_old} AS {self._new})"

    def _rename_in_the_select_list(self, scope: Scope) -> bool:
        select = scope.expression
        if not isinstance(select, exp.Select):
            return False
        named = next((each for each in select.selects if each.output_name.lower() == self._old), None)
        stars = [star for each in select.selects if (star := _star_of(each)) and self._behind(scope, each)]
        if isinstance(named, exp.Alias):
            self._rename(named.args["alias"])
            for column, name in self._columns(scope):
                if self._means_the_alias(scope, column, name):
                    self._rename(name)
        elif isinstance(named, exp.Column):
            self._append(named.this, f" AS {self._new}")
        elif not named and len(stars) == 1 and "end" in stars[0].meta and not any(stars[0].args.values()):
            self._append(stars[0], self._renaming)
        return bool(self.edits)

    def _follow(self, scope: Scope) -> Holding:
        query = scope.expression
        if isinstance(query, exp.SetOperation):
            left, right = (self._outputs.get(id(each.unnest())) for each in (query.left, query.right))
            if query.args.get("by_name") and {left, right} == {"renamed", "another"}:
                raise CannotTell("UNION BY NAME pairs it with another column")
            held = left or (right if query.args.get("by_name") else None)
            order = query.args.get("order")
            for column in order.find_all(exp.Column) if order and held == "renamed" else ():
                if column.name.lower() == self._old:
                    self._rename(column.this)
            return held
        if "renamed" in self._sources(scope).values():
            self._follow_joins(scope)
        renamed = set()
        for column, name in self._columns(scope):
            if self._meaning(scope, column, name) == "renamed" and not self._means_the_alias(scope, column, name):
                self._rename(name)
                renamed.add(id(column))
                self._note_names_made_of(scope, column)
        self._note_whole_rows(scope)
        self._refuse_methods(scope)
        held_by_each = {self._held_by(scope, each, renamed) for each in getattr(query, "selects", ())} - {None}
        if len(held_by_each) > 1:
            raise CannotTell("it gives out two columns of that name")
        return held_by_each.pop() if held_by_each else None

    def _refuse_methods(self, scope: Scope) -> None:
        """In `name.upper()`, the parser doesn't take the name for a column."""
        for dot in walk_in_scope(scope.expression):
            if not (isinstance(dot, exp.Dot) and isinstance(dot.expression, exp.Func)):
                continue
            names = [each for each in dot.this.walk() if isinstance(each, exp.Identifier)]
            if any(each.name.lower() == self._old and not each.find_ancestor(exp.Column) for each in names):
                raise CannotTell("a function is called on it with a dot")

    def _note_names_made_of(self, scope: Scope, column: exp.Column) -> None:
        if isinstance(column.parent, exp.Struct) or (column.parent and column.parent.name.lower() == "struct_pack"):
            self.cautions.add("A struct gets the new name as its key.")
        for each in getattr(scope.expression, "selects", ()):
            is_unnamed = each is not column and not (each.alias or _star_of(each))
            if is_unnamed and scope is self._scopes[-1] and any(part is column for part in each.walk()):
                self.cautions.add("A column without an alias is named after it, and so gets another name.")

    def _note_whole_rows(self, scope: Scope) -> None:
        tables = {alias for each in _outward(scope) for alias, held in self._sources(each).items() if held == "renamed"}
        for column in walk_in_scope(scope.expression):
            if isinstance(column, exp.Column) and not column.table and column.name.strip("{}").lower() in tables:
                self.cautions.add(f"If {column.name} stands for the whole row there, its JSON, text or hash changes.")

    def _follow_joins(self, scope: Scope) -> None:
        if any(isinstance(each, exp.Columns | exp.Pivot) for each in walk_in_scope(scope.expression)):
            raise CannotTell("COLUMNS() and PIVOT aren't followed")
        # Where FROM comes first, the joins belong to its table.
        for join in (each for each in walk_in_scope(scope.expression) if isinstance(each, exp.Join)):
            names = [each for each in join.args.get("using") or () if each.name.lower() == self._old]
            if (names or join.method == "NATURAL") and "another" in self._sources(scope).values():
                raise CannotTell("it is joined by its name to another column")
            for name in names:
                self._rename(name.find(exp.Identifier))

    def _held_by(self, scope: Scope, projection: exp.Expr, renamed: set[int]) -> Holding:
        star = _star_of(projection)
        if star is None:
            if projection.output_name.lower() != self._old:
                return None
            return "renamed" if id(projection) in renamed else "another"
        held = self._behind(scope, projection)
        for replaced in star.args.get("replace") or ():
            if held == "renamed" and replaced.alias.lower() == self._old:
                self._rename(replaced.args["alias"])
        renames = star.args.get("rename") or ()
        if any(each.alias.lower() == self._old for each in renames):
            return "another"
        gone = [*(star.args.get("except_") or ()), *(each.this for each in renames)]
        return None if any(each.name.lower() == self._old for each in gone) else held

    def _behind(self, scope: Scope, star: exp.Expr) -> Holding:
        sources = self._sources(scope)
        if isinstance(star, exp.Column):
            return sources.get(star.table.lower())
        held = set(self._selected(scope).values()) - {None}
        if len(held) > 1:
            raise CannotTell("its * gives out two columns of that name")
        return held.pop() if held else None

    def _selected(self, scope: Scope) -> dict[str, Holding]:
        """Leaves out the tables of semi and anti joins."""
        aliases = {alias.strip("{}").lower() for alias in scope.selected_sources}
        return {alias: held for alias, held in self._sources(scope).items() if alias in aliases}

    def _sources(self, scope: Scope) -> dict[str, Holding]:
        found: dict[str, Holding] = {}
        for alias, (node, source) in _joined(scope).items():
            if isinstance(source, Scope):
                held = self._outputs.get(id(source.expression))
                listed = source.outer_columns
            else:
                held = self._tables.get(source.name.strip("{}"))
                listed = []
            listed = getattr(node, "alias_column_names", None) or listed
            if listed and held == "renamed":
                raise CannotTell("a list of column names stands for it")
            found[alias.strip("{}").lower()] = "another" if self._old in map(str.lower, listed) else held
        return found

    def _columns(self, scope: Scope) -> Iterator[tuple[exp.Column, exp.Expr]]:
        """Yields each use of the name, with the part that is the column's. What follows that is a struct's key."""
        aliases = {alias for each in _outward(scope) for alias in self._sources(each)}
        for column in walk_in_scope(scope.expression):
            if isinstance(column, exp.Column):
                parts = column.parts
                name = parts[1] if len(parts) > 1 and parts[0].name.lower() in aliases else parts[0]
                if name.name.lower() == self._old:
                    yield column, name

    def _meaning(self, scope: Scope, column: exp.Column, name: exp.Expr) -> Holding:
        qualifier = "" if column.parts[0] is name else column.parts[0].name.lower()
        owner = column.find_ancestor(exp.Column)
        if not qualifier and owner and owner.is_star:
            qualifier = owner.table.lower()
        for each in _outward(scope):
            sources = self._sources(each)
            if qualifier in sources:
                return sources[qualifier]
            # A semi or anti join's table is in reach only of that join's condition.
            join = column.find_ancestor(exp.Join)
            if not (join and join.parent_select is each.expression):
                sources = self._selected(each)
            if not qualifier and any(sources.values()):
                return "renamed" if "renamed" in sources.values() else "another"
        return None

    def _means_the_alias(self, scope: Scope, column: exp.Column, name: exp.Expr) -> bool:
        select = scope.expression
        has_the_alias = any(each.alias.lower() == self._old for each in getattr(select, "selects", ()))
        if not has_the_alias or column.parts[0] is not name:
            return False
        is_sorted_by = isinstance(column.parent, exp.Ordered) and column.parent.parent is select.args.get("order")
        is_after_grouping = isinstance(column.find_ancestor(exp.Having, exp.AggFunc, exp.Select), exp.Having)
        return is_sorted_by or is_after_grouping or self._meaning(scope, column, name) is None

    def _rename(self, name: exp.Expr) -> None:
        if "start" not in name.meta:
            raise CannotTell("its SQL is beyond what is traced")
        self.edits.add(Edit(name.meta["start"], name.meta["end"] + 1, self._new))

    def _append(self, name: exp.Expr, text: str) -> None:
        self.edits.add(Edit(name.meta["end"] + 1, name.meta["end"] + 1, text))


def _joined(scope: Scope) -> dict[str, tuple[exp.Expr, exp.Table | Scope]]:
    """Returns the scope's tables by their aliases. The parser's own list lacks those of semi and anti joins."""
    return {alias: (node, scope.sources[alias]) for alias, node in scope.references if alias in scope.sources}


def _star_of(projection: exp.Expr) -> exp.Star | None:
    inner = projection.this if isinstance(projection, exp.Column) else projection
    return inner if isinstance(inner, exp.Star) else None


def _outward(scope: Scope) -> Iterator[Scope]:
    """Yields the scope, and those whose tables a correlated subquery can see."""
    yield scope
    if scope.parent and (scope.is_subquery or scope.is_udtf or scope.can_be_correlated) and not scope.is_cte:
        yield from _outward(scope.parent)
