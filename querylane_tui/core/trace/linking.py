"""Makes the graph of a query. Each link is a variant of a part of the query that also shows what a row was made from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from querylane_tui.core.local.names import position_of
from querylane_tui.core.problems import NodeError
from querylane_tui.core.trace.graph import Link, Vertex, columns
from querylane_tui.core.trace.syntax import Scope, Syntax, Tree, parts_of, without_alias, without_ctes

_NOT_TRACED = {
    "RECURSIVE_CTE_NODE": "a recursive query",
    "PIVOT": "a PIVOT or UNPIVOT",
    "TABLE_FUNCTION": "a table function",
}


@dataclass(frozen=True)
class _Place:
    """What a part of the query can see."""

    scope: Scope = ()
    ctes: Mapping[str, Vertex] = field(default_factory=dict)


@dataclass(frozen=True)
class _Level:
    """A vertex, and a SELECT that ends in its columns. More can be added to the select list."""

    vertex: Vertex
    select: Tree
    first: int
    """The position of the vertex's first column."""

    @property
    def end(self) -> int:
        return self.first + len(self.vertex.types)


class Linker:
    """Its methods raise NodeError or Cancelled."""

    def __init__(self, syntax: Syntax, tables: Mapping[str, Vertex]) -> None:
        """`tables` has those of the node, which its queries call `temp.name`."""
        self._syntax = syntax
        self._tables = tables
        self._false = syntax.item("false")

    def graph_of(self, sql: str) -> Vertex:
        return self._query(self._syntax.parse(sql), _Place())

    def _query(self, query: Tree, place: _Place) -> Vertex:
        place = self._with_its_ctes(query, place)
        query = without_ctes(query)
        if query["type"] == "RECURSIVE_CTE_NODE":
            return self._opaque(Vertex([]), query, place, _NOT_TRACED[query["type"]])
        vertex = Vertex(self._syntax.types(self._syntax.sql(query, place.scope)), is_a_query=True)
        try:
            if query["type"] == "SET_OPERATION_NODE":
                self._link_branches(vertex, query, place)
            elif any(self._read_by(query, place)):
                self._link_a_select(vertex, query, place)
        except NodeError:
            return self._opaque(Vertex(vertex.types), query, place, "SQL that can't be taken apart")
        return vertex

    def _with_its_ctes(self, query: Tree, place: _Place) -> _Place:
        ctes = query["cte_map"]["map"]
        known = dict(place.ctes)
        for number, cte in enumerate(ctes):
            before = _Place((*place.scope, ctes[:number]), dict(known))
            known[cte["key"].lower()] = self._query(cte["value"]["query_node"], before)
        return _Place((*place.scope, ctes), known)

    def _named(self, table: Tree, place: _Place) -> Vertex | None:
        if table.get("schema_name") == "temp":
            return self._tables.get(table["table_name"])
        return place.ctes.get(table["table_name"].lower())

    def _read_by(self, tree: Tree, place: _Place) -> Iterator[Vertex]:
        for part in parts_of(tree):
            if part.get("type") == "BASE_TABLE" and (vertex := self._named(part, place)):
                yield vertex
            # A table macro takes its table as an argument.
            elif part.get("type") == "COLUMN_REF" and part["column_names"][:1] == ["temp"]:
                yield from filter(None, map(self._tables.get, part["column_names"][1:2]))

    def _opaque(self, vertex: Vertex, tree: Tree, place: _Place, what: str) -> Vertex:
        vertex.obstacles += ((each, f"it is read in {what}") for each in self._read_by(tree, place))
        return vertex

    def _link_branches(self, vertex: Vertex, query: Tree, place: _Place) -> None:
        syntax = self._syntax
        kind = query["setop_type"]
        names = syntax.names(syntax.sql(query, place.scope))
        # The rows that EXCEPT takes away have no part in those that are left.
        for branch in query["children"][: 1 if kind == "EXCEPT" else None]:
            inner = self._query(branch, place)
            sql = syntax.sql(branch, place.scope)
            own = syntax.names(sql)
            positions = [position_of(name, own) for name in names] if kind == "UNION_BY_NAME" else range(len(own))
            values = ("NULL" if position is None else f"pairs.c{position}" for position in positions)
            outer = [f"CAST({value} AS {type})" for value, type in zip(values, vertex.types, strict=True)]
            vertex.links.append(Link(_numbered(sql, len(own)), outer, columns(0, len(own)), inner))

    def _link_a_select(self, vertex: Vertex, query: Tree, place: _Place) -> None:
        # DISTINCT and LIMIT only leave rows out, and the rows that are traced are among those that are left.
        select: Tree = query | {"modifiers": [], "from_table": _with_aliases(query["from_table"])}
        vertex, select = self._before_its_limit(vertex, select, query["modifiers"], place)
        levels = [_Level(vertex, select, 0)]
        if partitions := _partitions_in(select):
            levels = [self._partition(levels[0], each, place) for each in partitions]
        if self._is_grouped(select, place):
            levels = [group for level in levels for group in self._groups(level, select, place)]
        for level in levels:
            self._link_sources(level, select["from_table"], place, is_optional=False)
        self._link_subqueries(vertex, levels, select, place)

    def _before_its_limit(
        self, vertex: Vertex, select: Tree, modifiers: list[Tree], place: _Place
    ) -> tuple[Vertex, Tree]:
        """Returns a vertex that also has the values by which LIMIT or DISTINCT ON chose, and its SELECT.

        Without those, a row that was left out could pass for an equal one that wasn't.
        """
        syntax = self._syntax
        names = syntax.names(syntax.sql(select, place.scope))
        keys = _keys_of_a_choice(modifiers)
        hidden = [key for key in keys if _position_among(names, key) is None]
        if not hidden:
            return vertex, select
        wide = _with_items(select, hidden)
        every, chosen = (syntax.sql(wide | {"modifiers": each}, place.scope) for each in ([], modifiers))
        inner = Vertex(syntax.types(every))
        width = len(inner.types)
        compared = {_position_among(names, key) for key in keys} - {None} | set(range(len(names), width))
        same = " AND ".join(f"pairs.c{n} IS NOT DISTINCT FROM chosen.c{n}" for n in compared)
        pairs = f"SELECT * FROM {_numbered(every, width)} SEMI JOIN {_numbered(chosen, width, 'chosen')} ON {same}"
        vertex.links.append(Link(_numbered(pairs, width), columns(0, len(names)), columns(0, width), inner))
        return inner, wide

    def _link(
        self, level: _Level, items: Sequence[Tree], to: Vertex | None, place: _Place, *, is_optional: bool = False
    ) -> Vertex:
        """Links a level's rows to the values of these items. Without `to`, those make a new vertex."""
        sql = self._syntax.sql(_with_items(level.select, items), place.scope)
        types = self._syntax.types(sql)
        to = to or Vertex(types[level.end :])
        inner = columns(level.end, len(types))
        level.vertex.links.append(
            Link(_numbered(sql, len(types)), columns(level.first, level.end), inner, to, is_optional)
        )
        return to

    def _partition(self, level: _Level, keys: Sequence[Tree], place: _Place) -> _Level:
        """A window function's value is made from all the rows of its partition, also those that QUALIFY leaves out."""
        partitions = self._link(level, keys, None, place)
        return _Level(partitions, _with_items(level.select | {"qualify": None}, keys), level.end)

    def _is_grouped(self, select: Tree, place: _Place) -> bool:
        if select["group_expressions"] or select["having"] or select["aggregate_handling"] == "FORCE_AGGREGATES":
            return True
        # Only an aggregate, which may be inside a macro, makes a row out of none.
        return self._syntax.has_rows(
            self._syntax.sql(select | {"where_clause": self._false, "qualify": None}, place.scope)
        )

    def _groups(self, level: _Level, select: Tree, place: _Place) -> Iterator[_Level]:
        """Yields a level for each grouping set."""
        syntax = self._syntax
        aliases = self._aliases_in_use(select, place)
        if select["aggregate_handling"] == "FORCE_AGGREGATES":
            keys = [
                without_alias(each)
                for each in select["select_list"]
                if self._is_of_one_row(each, aliases, select, place)
            ]
        else:
            keys = [_resolved(key, select["select_list"]) for key in select["group_expressions"]]
        sets = select["group_sets"] if len(select["group_sets"]) > 1 else [range(len(keys))]
        for members in sets:
            own = [keys[number] for number in members]
            grouped = level.select
            if len(sets) > 1:
                grouped = grouped | {"qualify": None} | self._only_the_set(grouped, keys, members)
            groups = self._link(_Level(level.vertex, grouped, level.first), own, None, place)
            # A select list can't be empty.
            rows = syntax.select([self._false, *aliases, *own], select["from_table"], select["where_clause"])
            yield _Level(groups, rows, 1 + len(aliases))

    def _only_the_set(self, select: Tree, keys: Sequence[Tree], members: Sequence[int]) -> Tree:
        """Returns a HAVING that leaves the rows of one grouping set."""
        mask = sum(1 << place for place, number in enumerate(reversed(range(len(keys)))) if number not in members)
        condition = self._syntax.item(f"grouping(x) = {mask}")
        condition["left"]["children"] = list(keys)
        if select["having"]:
            condition = self._syntax.item("x AND y") | {"children": [select["having"], condition]}
        return {"having": condition}

    def _aliases_in_use(self, select: Tree, place: _Place) -> list[Tree]:
        """Returns the items of a grouped select that WHERE, GROUP BY or another item may call by their alias."""
        clauses = [select["select_list"], select["where_clause"], select["group_expressions"]]
        used = {part["column_names"][0].lower() for part in parts_of(clauses) if part.get("type") == "COLUMN_REF"}
        every_column = self._syntax.select([self._syntax.item("*")], select["from_table"])
        used -= {name.lower() for name in self._syntax.names(self._syntax.sql(every_column, place.scope))}
        aliases: list[Tree] = []
        for item in select["select_list"]:
            if item["alias"].lower() in used and self._is_of_one_row(item, aliases, select, place):
                aliases.append(item)
        return aliases

    def _is_of_one_row(self, item: Tree, aliases: Sequence[Tree], select: Tree, place: _Place) -> bool:
        if any(part.get("class") == "WINDOW" for part in parts_of(item, into_subqueries=False)):
            return False
        of_no_rows = self._syntax.select([*aliases, without_alias(item)], select["from_table"], self._false)
        try:
            return not self._syntax.has_rows(self._syntax.sql(of_no_rows, place.scope))
        except NodeError:  # it has an aggregate beside a column
            return False

    def _link_sources(self, level: _Level, source: Tree, place: _Place, *, is_optional: bool) -> None:
        if source["type"] == "JOIN":
            self._link_a_join(level, source, place, is_optional=is_optional)
        elif not any(self._read_by(source, place)):
            return
        elif inner := self._vertex_of(source, place):
            self._link(level, [self._syntax.every_column_of(_alias_of(source))], inner, place, is_optional=is_optional)
        else:
            self._opaque(level.vertex, source, place, _NOT_TRACED.get(source["type"], "a lateral subquery"))

    def _link_a_join(self, level: _Level, join: Tree, place: _Place, *, is_optional: bool) -> None:
        kind = join["join_type"]
        self._link_sources(level, join["left"], place, is_optional=is_optional or kind in ("RIGHT", "FULL"))
        if kind == "SEMI":
            left = [self._syntax.every_column_of(alias) for alias in _aliases_in(join["left"])]
            pairs = self._syntax.select(left, join | {"join_type": "INNER"})
            self._link_sources(
                _Level(self._link(level, left, None, place), pairs, 0), join["right"], place, is_optional=False
            )
        # An anti join's row is there for the lack of any on its right.
        elif kind != "ANTI":
            self._link_sources(level, join["right"], place, is_optional=is_optional or kind in ("LEFT", "FULL"))

    def _vertex_of(self, source: Tree, place: _Place) -> Vertex | None:
        if source["type"] == "BASE_TABLE":
            return self._named(source, place)
        return self._standing_alone(source, place) if source["type"] == "SUBQUERY" else None

    def _standing_alone(self, holder: Tree, place: _Place) -> Vertex | None:
        """Returns None for a subquery that refers to the query around it."""
        try:
            return self._query(holder["subquery"]["node"], place)
        except NodeError:
            return None

    def _link_subqueries(self, vertex: Vertex, levels: Sequence[_Level], select: Tree, place: _Place) -> None:
        clauses = list(parts_of(select, into_subqueries=False))
        filters = _conditions_in(select["where_clause"])
        denied = [each["children"][0] for each in filters if each["type"] == "OPERATOR_NOT"]
        for subquery in (each for each in clauses if each.get("class") == "SUBQUERY"):
            kind = subquery["subquery_type"]
            is_equality = kind == "ANY" and subquery["comparison_type"] == "COMPARE_EQUAL"
            # DuckDB has `x >= ALL (…)` as `NOT x < ANY (…)`, in which every row has a say.
            is_all = kind == "ANY" and not is_equality and subquery in denied
            # As in an anti join, the row is there for the lack of others.
            is_a_lack = kind != "SCALAR" and subquery in denied and not is_all
            if is_a_lack or not any(self._read_by(subquery["subquery"], place)):
                continue
            inner = self._standing_alone(subquery, place)
            if inner and is_equality and subquery in filters and len(inner.types) == 1:
                for level in levels:
                    self._link(level, [subquery["child"]], inner, place)
            elif inner and (kind == "SCALAR" or is_all):
                whole = self._link(_Level(vertex, select, 0), [], None, place)
                sql = _numbered(self._syntax.sql(subquery["subquery"]["node"], place.scope), len(inner.types))
                whole.links.append(Link(sql, [], columns(0, len(inner.types)), inner))
            else:
                what = (
                    "a subquery that is only a part of a condition" if inner else "a subquery that is run for each row"
                )
                self._opaque(vertex, subquery["subquery"], place, what)


def _keys_of_a_choice(modifiers: Sequence[Tree]) -> list[Tree]:
    """Returns what decides which rows are left out. With a plain DISTINCT, or ORDER BY ALL, that is all that they show."""
    distinct_on = [each["distinct_on_targets"] for each in modifiers if each["type"] == "DISTINCT_MODIFIER"]
    if not all(distinct_on) or not (distinct_on or any("limit" in each for each in modifiers)):
        return []
    keys = [order["expression"] for each in modifiers for order in each.get("orders", ())]
    return [key for key in (*keys, *(key for each in distinct_on for key in each)) if key["class"] != "STAR"]


def _position_among(names: Sequence[str], key: Tree) -> int | None:
    """Returns the column that a key of ORDER BY names, if it names one of the select list."""
    if key["class"] == "CONSTANT" and key["literal"]["kind"] == "INTEGER":
        return int(key["literal"]["text"]) - 1
    if key["class"] == "COLUMN_REF" and len(key["column_names"]) == 1:
        return position_of(key["column_names"][0], list(names))
    return None


def _numbered(sql: str, width: int, name: str = "pairs") -> str:
    return f"({sql}) AS {name}({', '.join(f'c{number}' for number in range(width))})"


def _with_items(select: Tree, items: Sequence[Tree]) -> Tree:
    return select | {"select_list": [*select["select_list"], *items]}


def _with_aliases(source: Tree, path: str = "#") -> Tree:
    """A subquery needs a name, for its columns to be selected."""
    if source["type"] == "JOIN":
        return source | {side: _with_aliases(source[side], f"{path}{side[0]}") for side in ("left", "right")}
    return source if source["type"] == "EMPTY" or _alias_of(source) else source | {"alias": path}


def _alias_of(source: Tree) -> str:
    return str(source["alias"] or source.get("table_name") or source.get("function", {}).get("function_name", ""))


def _aliases_in(source: Tree) -> list[str]:
    if source["type"] != "JOIN":
        return [_alias_of(source)]
    sides = ["left"] if source["join_type"] in ("SEMI", "ANTI") else ["left", "right"]
    return [alias for side in sides for alias in _aliases_in(source[side])]


def _partitions_in(select: Tree) -> list[list[Tree]]:
    parts = parts_of([select["select_list"], select["qualify"]], into_subqueries=False)
    by_their_text = {}
    for window in (part for part in parts if part.get("class") == "WINDOW"):
        text = repr(
            [
                (key, value)
                for part in parts_of(window["partitions"])
                for key, value in part.items()
                if isinstance(value, str) or key == "column_names"
            ]
        )
        by_their_text[text] = window["partitions"]
    return list(by_their_text.values())


def _resolved(key: Tree, items: Sequence[Tree]) -> Tree:
    """Returns the expression that a number in GROUP BY stands for. Raises NodeError."""
    if key["class"] != "CONSTANT" or key["literal"]["kind"] != "INTEGER":
        return key
    before = items[: int(key["literal"]["text"])]
    if any(part.get("class") == "STAR" for item in before for part in parts_of(item, into_subqueries=False)):
        raise NodeError("A number in GROUP BY counts the columns of a *.")
    return without_alias(before[-1])


def _conditions_in(where: Tree | None) -> list[Tree]:
    """Returns those that must all hold."""
    if where and where["type"] == "CONJUNCTION_AND":
        return [each for child in where["children"] for each in _conditions_in(child)]
    return [where] if where else []
