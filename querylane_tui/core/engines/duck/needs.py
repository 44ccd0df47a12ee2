"""Which columns and rows of a database's table a query needs, read off DuckDB's own syntax tree."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import duckdb

from querylane_tui.core.connectors.databases.narrowing import Condition, Need
from querylane_tui.core.engines.duck.access import Tree, parsing_instance, syntax_tree_of

_OPERATORS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_STEADY_FUNCTIONS = {"+", "-", "*", "trunc", "to_years", "to_months", "to_weeks", "to_days", "to_hours", "to_minutes"}
_PLAIN_JOINS = {"INNER", "LEFT", "RIGHT", "FULL", "OUTER"}
_DEEPEST_CHAIN = 20


def need_of(sql: str, path: Sequence[str]) -> Need:
    """If in doubt, the query needs everything."""
    with closing(parsing_instance().cursor()) as parser:
        root = syntax_tree_of(parser, sql)
        if root["error"]:
            return Need()
        wanted = [part.lower() for part in path]
        uses = [each for each in _trees(root) if each.get("type") == "BASE_TABLE" and _path(each) == wanted]
        names = [_names_read(root, table, 0) for table in uses]
        conditions = _conditions(root, uses[0], parser) if len(uses) == 1 else []
    if not uses or None in names:
        return Need(None, tuple(conditions))
    return Need(frozenset(name for each in names for name in each or ()), tuple(conditions))


def _trees(root: Any) -> Iterator[Tree]:
    pending = [root]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
            pending += item.values()
        elif isinstance(item, list):
            pending += item


def _path(table: Tree) -> list[str]:
    return [part.lower() for part in table["qualified_name"]["path"]]


def _alias(table: Tree) -> str:
    return str(table.get("alias") or table.get("table_name") or "").lower()


def _joined(source: Tree) -> list[Tree]:
    """Returns a FROM clause's tables and joins."""
    if source.get("type") == "JOIN":
        return [source, *_joined(source["left"]), *_joined(source["right"])]
    return [source]


def _reader_of(root: Tree, table: Tree) -> Tree | None:
    """Returns the SELECT that has the table in its FROM clause under the columns' own names."""
    selects = (each for each in _trees(root) if each.get("type") == "SELECT_NODE")
    select = next((each for each in selects if any(part is table for part in _joined(each["from_table"]))), None)
    if select is None or "column_name_alias" in table:
        return None
    # A join in brackets can have an alias, which then stands for the columns of all its tables.
    joins = [part for part in _joined(select["from_table"]) if part["type"] == "JOIN"]
    return None if any("alias" in join or join["ref_type"] == "NATURAL" for join in joins) else select


def _names_read(root: Tree, table: Tree, depth: int) -> set[str] | None:
    """Returns every word that could name a column of the table, or None if the query reads columns without naming them."""
    select = _reader_of(root, table)
    if select is None or depth > _DEEPEST_CHAIN:
        return None
    inside = {key: part for key, part in select.items() if key not in ("cte_map", "from_table", "select_list")}
    from_parts = [part for part in _joined(select["from_table"]) if part is not table]
    own_stars = [each for each in select["select_list"] if each["type"] == "STAR" and not each.get("columns")]
    parts = [*_trees([inside, select["select_list"]]), *_others_in(from_parts)]
    for part in parts:
        is_a_star = part.get("type") in ("STAR", "POSITIONAL_REFERENCE") and not any(part is each for each in own_stars)
        called = _path(part)[:-1] if part.get("class") == "FUNCTION" else part.get("column_names", [])
        is_the_whole_row = _alias(table) in [name.lower() for name in called[-1:]]
        if is_a_star or is_the_whole_row:
            return None
    names = {word.lower() for part in parts for word in _words(part)}
    if not own_stars:
        return names
    later = _names_read_of(root, select, depth) if _only_passes_rows_on(select) else None
    return None if later is None else names | later


def _others_in(from_parts: Sequence[Tree]) -> Iterator[Tree]:
    """Yields the parts of joins' conditions, and of the other tables, which may refer to ours."""
    for part in from_parts:
        yield from _trees(
            {key: each for key, each in part.items() if part["type"] != "JOIN" or key not in ("left", "right")}
        )


def _words(tree: Tree) -> Iterator[str]:
    for key, value in tree.items():
        if key not in ("class", "type"):
            yield from (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str))


def _only_passes_rows_on(select: Tree) -> bool:
    has_groups = select["aggregate_handling"] != "STANDARD_HANDLING" or "group_expressions" in select
    return select["from_table"]["type"] != "JOIN" and "modifiers" not in select and not has_groups


def _names_read_of(root: Tree, select: Tree, depth: int) -> set[str] | None:
    """Follows a `SELECT *` to those who read it, if it is a CTE or a subquery in a FROM clause."""
    readers = None
    for tree in _trees(root):
        if tree.get("type") == "SUBQUERY" and "class" not in tree and tree["subquery"]["node"] is select:
            readers = [tree]
        for cte in tree.get("cte_map", {}).get("map", []):
            if cte["value"].get("query_node") is select and "aliases" not in cte["value"]:
                tables = (each for each in _trees(root) if each.get("type") == "BASE_TABLE")
                readers = [each for each in tables if _path(each) == [cte["key"].lower()]]
    # A CTE that no FROM clause names may be an argument of a function.
    if not readers:
        return None
    found = [_names_read(root, reader, depth + 1) for reader in readers]
    if None in found:
        return None
    return {name for names in found for name in names or ()}


def _conditions(root: Tree, table: Tree, parser: duckdb.DuckDBPyConnection) -> list[Condition]:
    """Returns the parts of the WHERE clause that every row of the table must meet to count."""
    select = _reader_of(root, table)
    if select is None or "where_clause" not in select:
        return []
    parts = _joined(select["from_table"])
    joins = [part for part in parts if part["type"] == "JOIN"]
    is_plain = all(join["ref_type"] in ("REGULAR", "CROSS") and join["join_type"] in _PLAIN_JOINS for join in joins)
    if not is_plain or any("sample" in part for part in (select, *parts)):
        return []
    found = []
    for column, operator, operands in _comparisons(select["where_clause"]):
        *qualifier, name = (part.lower() for part in column.get("column_names", [""]))
        is_ours = qualifier == [_alias(table)] or (not qualifier and not joins)
        # An outer join makes nulls of the rows that a filter would have left out.
        if not (name and is_ours) or (operator == "IS NULL" and joins):
            continue
        values = _values_of(operands, parser)
        if values is not None:
            found.append(Condition(name, operator, values))
    return found


def _comparisons(where: Tree) -> Iterator[tuple[Tree, str, list[Tree]]]:
    kind = where["type"]
    if kind == "CONJUNCTION_AND":
        for child in where["children"]:
            yield from _comparisons(child)
    elif kind in _OPERATORS and where["class"] == "COMPARISON":
        operator = _OPERATORS[kind]
        yield where["left"], operator, [where["right"]]
        yield where["right"], _MIRRORED.get(operator, operator), [where["left"]]
    elif kind == "COMPARE_BETWEEN":
        yield where["input"], "BETWEEN", [where["lower"], where["upper"]]
    elif kind == "COMPARE_IN":
        yield where["children"][0], "IN", where["children"][1:]
    elif kind in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
        yield where["children"][0], kind.removeprefix("OPERATOR_").replace("_", " "), []


def _is_steady(expression: Tree) -> bool:
    """Whether it is made of nothing but constants."""
    for part in _trees(expression):
        is_a_known_function = part.get("class") == "FUNCTION" and part["function_name"] in _STEADY_FUNCTIONS
        if part.get("class") not in (None, "CONSTANT", "CAST", "TYPE") and not is_a_known_function:
            return False
    return True


def _values_of(operands: Sequence[Tree], parser: duckdb.DuckDBPyConnection) -> tuple[Any, ...] | None:
    if not operands:
        return ()
    if not all(map(_is_steady, operands)):
        return None
    query = syntax_tree_of(parser, "SELECT 1")
    query["statements"][0]["node"]["select_list"] = operands
    try:
        [(sql,)] = parser.execute("SELECT json_deserialize_sql(?)", [json.dumps(query)]).fetchall()
        [values] = parser.execute(sql).fetchall()
    except duckdb.Error:
        return None
    # Python would cut nanoseconds off.
    return None if any("_NS" in str(column[1]) for column in parser.description or ()) else values
