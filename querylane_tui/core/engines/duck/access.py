"""The access contract, held by reading a query's syntax tree. The engine's lock is the second line.

The tree is DuckDB's own, so what is inspected here is exactly what would run.
"""

import json
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import duckdb

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.resources import Resource
from querylane_tui.core.engines.duck import binding
from querylane_tui.core.local.spares import new_instance
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.access import HOW_TO_READ_FILES, HOW_TO_WRITE, undeclared_function, undeclared_table
from querylane_tui.core.sql.compiler import Query, Step, query_around
from querylane_tui.core.sql.dialect import DUCKDB, FILE_FUNCTIONS
from querylane_tui.core.sql.macros import Macro, taken
from querylane_tui.core.sql.patterns import Pattern
from querylane_tui.core.sql.scanner import nesting, scan

PURE_TABLE_FUNCTIONS = frozenset(
    {"range", "generate_series", "unnest", "repeat", "repeat_row", "json_each", "json_tree", "summary"}
    | {"pg_timezone_names", "icu_calendar_names", "duckdb_keywords", "test_all_types", "pragma_version"}
)
_FUNCTIONS_OF_A_TABLE = frozenset({"histogram", "histogram_values"})
_REFUSED_FUNCTIONS = frozenset({"json_serialize_plan", "write_log", "getenv"})
_READING_NODES = frozenset({"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"})
_BEFORE_A_QUERY = {"(", ")", "UNION", "ALL", "DISTINCT", "NAME", "EXCEPT", "INTERSECT", "SUMMARIZE", "DESCRIBE", "SHOW"}
Tree = dict[str, Any]


@cache
def parsing_instance() -> duckdb.DuckDBPyConnection:
    """Returns the process's one instance for parsing, which runs no user's SQL."""
    instance = new_instance()
    instance.execute("SET enable_external_access = false; SET threads = 1")
    return instance


class DuckInspector:
    def __init__(self) -> None:
        self._parser = parsing_instance().cursor()
        self._accepted: set[Query] = set()
        self._macros: set[str] = set()
        # DuckDB takes expressions 1,000 deep, which is several times that in JSON.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 10_000))

    def inspect_step(self, step: Step, resources: Mapping[str, Resource]) -> None:
        if not (step.native or step.block.is_python):
            self.inspect(step.query)
        if step.options:
            self.inspect_options(step.options)

    def inspect_macro(self, macro: Macro) -> None:
        if macro.name in self._macros:
            return
        if self._is_built_in(macro.name):
            raise NodeError(taken(macro.name), macro.place.line)
        for query in macro.queries():
            self.inspect(query)
        self._macros.add(macro.name)

    def _is_built_in(self, function: str) -> bool:
        try:
            # Without quotes, a word of the grammar, such as `coalesce`, shows too.
            self._parser.execute(f"DESCRIBE SELECT {DUCKDB.readable_name(function)}()")
        except duckdb.Error as error:
            return not isinstance(error, duckdb.CatalogException)
        return True

    def _is_a_table_macro(self, tree: Tree) -> bool:
        return (
            tree.get("type") == "TABLE_FUNCTION" and tree["function"].get("function_name", "").lower() in self._macros
        )

    def inspect_options(self, options: Query) -> None:
        self.inspect(Query(f"WITH rows AS (COPY (SELECT 1) TO 'x' ({options.sql})) SELECT 1", options.lines), copy=True)

    def inspect(self, query: Query, *, copy: bool = False) -> None:
        if query in self._accepted:  # nodes that link one template often have the same SQL
            return
        parsed = self._parse_any(query.sql)
        if parsed["error"]:
            raise _refusal(query, parsed)
        if len(parsed["statements"]) != 1:
            raise NodeError("A block holds one statement.", query.lines[0])
        for tree, ctes in _walk(parsed["statements"][0]):
            if (copy and tree.get("type") == "COPY_QUERY_NODE") or self._is_a_table_macro(tree):
                continue
            complaint = _judge(tree, ctes, query)
            if complaint:
                raise NodeError(complaint, query.line_at(tree.get("query_location") or _first_location(tree)))
        self._accepted.add(query)

    def tables_read_by(self, query: Query) -> list[tuple[tuple[str, ...], int]]:
        """Inspects a query outside any node, and returns the name and line of each table that it reads."""
        parsed = self._parse_any(query.sql)
        if parsed.get("error_type") == "not implemented":
            raise NodeError("Only a query can run here, and it can change nothing.", query.lines[0])
        if parsed["error"]:
            raise _refusal(query, parsed)
        if len(parsed["statements"]) != 1:
            raise NodeError("Give one query at a time.", query.lines[0])
        found = []
        for tree, ctes in _walk(parsed["statements"][0]):
            complaint = _judge(tree, ctes, query)
            if complaint is None or self._is_a_table_macro(tree):
                continue
            line = query.line_at(tree.get("query_location") or _first_location(tree))
            path = _table_of(tree)
            if path is None:
                raise NodeError(_outside_a_node(tree), line)
            found.append((tuple(path), line))
        return found

    def syntax_tree(self, sql: str) -> object | None:
        parsed = self._parse_any(sql)
        if parsed["error"]:
            return None
        for tree, _ in _walk(parsed):
            for key in [key for key in tree if "location" in key]:
                del tree[key]
        return parsed

    def inspect_expression(self, expression: str) -> None:
        self.inspect(query_around(expression, DUCKDB))

    def inspect_pattern(self, pattern: Pattern) -> None:
        """DuckDB can judge every pattern exactly."""

    def inspect_resource(self, resource: Resource) -> None:
        """DuckDB can use every resource that resolves."""

    def inspect_engine(self, connection: Connection) -> None:
        """DuckDB has no settings to inspect."""

    bind = staticmethod(binding.bind)
    vocabulary = staticmethod(binding.vocabulary)

    def close(self) -> None:
        self._parser.close()

    def _parse_any(self, sql: str) -> Tree:
        parsed = syntax_tree_of(self._parser, sql)
        if parsed.get("error_type") == "not implemented":
            return syntax_tree_of(self._parser, _pivots_as_selects(sql))
        return parsed


def syntax_tree_of(parser: duckdb.DuckDBPyConnection, sql: str) -> Tree:
    serialize = "SELECT json_serialize_sql(?, skip_null := true, skip_empty := true, skip_default := true)"
    [(text,)] = parser.execute(serialize, [sql]).fetchall()
    return dict(json.loads(text))


def _refusal(query: Query, parsed: Tree) -> NodeError:
    message = parsed["error_message"]
    if message.startswith("Max expression depth"):
        return NodeError(
            "The query is nested too deeply. Split it into outputs, or use a list with IN.", query.lines[0]
        )
    if "Only SELECT statements" in message:
        first = next(token for token in scan(query.sql) if token.kind == "word").keyword
        what = "A statement that writes" if first == "WITH" else first
        return NodeError(f"{what} isn't allowed here: a block is one read-only query. {HOW_TO_WRITE}", query.lines[0])
    if "position" in parsed:
        line = query.line_at(int(parsed["position"]))
    else:
        line = query.lines[0]
    return NodeError(message[0].upper() + message[1:].split("\n")[0], line)


def _walk(root: Tree) -> Iterator[tuple[Tree, frozenset[str]]]:
    """Yields every object in the tree, with the CTE names that are in scope there."""
    stack: list[tuple[Any, frozenset[str]]] = [(root, frozenset())]
    while stack:
        item, ctes = stack.pop()
        if isinstance(item, list):
            stack += [(child, ctes) for child in reversed(item)]
        elif isinstance(item, dict):
            yield item, ctes
            children = []
            for cte in item.get("cte_map", {}).get("map", []):
                children.append((cte["value"], ctes))
                ctes |= {cte["key"].lower()}
            for key, child in item.items():
                if key == "right" and item.get("type") == "RECURSIVE_CTE_NODE":
                    children.append((child, ctes | {item["cte_name"].lower()}))
                elif key != "cte_map" and isinstance(child, dict | list):
                    children.append((child, ctes))
            stack += reversed(children)


def _first_location(tree: Tree) -> int:
    return min((part["query_location"] for part, _ in _walk(tree) if "query_location" in part), default=0)


def _judge(tree: Tree, ctes: frozenset[str], query: Query) -> str | None:
    kind = tree.get("type")
    if not isinstance(kind, str):
        return None
    if kind.endswith("_NODE") and kind not in _READING_NODES:
        return f"{kind.split('_')[0]} isn't allowed inside a query. {HOW_TO_WRITE}"
    if kind == "BASE_TABLE":
        return _judge_table(tree["qualified_name"]["path"], ctes, query)
    if kind == "SHOW_REF" and "query" not in tree:
        return "A node sees only what it declares, so there is nothing to SHOW. Try DESCRIBE SELECT * FROM {{ name }}."
    if kind == "TABLE_FUNCTION":
        return _judge_table_function(tree["function"], ctes, query)
    if kind == "FUNCTION" and tree["function_name"].lower() in _REFUSED_FUNCTIONS:
        return f"{tree['function_name']}() isn't allowed: it reaches outside the node."
    return None


def _table_of(tree: Tree) -> list[str] | None:
    """Returns the name of the table that this part of a tree reads, if it reads one."""
    if tree["type"] == "BASE_TABLE":
        return list(tree["qualified_name"]["path"])
    call = tree.get("function", {})
    if call.get("function_name", "").lower() in _FUNCTIONS_OF_A_TABLE:
        return next((argument.get("column_names") for argument in _arguments(call)), None)
    return None


def _outside_a_node(refused: Tree) -> str:
    """Says why a part of a tree is refused, to someone who isn't writing a node."""
    function = refused.get("function", refused).get("function_name")
    if function:
        return f"{function}() isn't allowed here. A query reads published results, the tables of connections, and files as in FROM 'data/a.csv'."
    if refused["type"] == "SHOW_REF":
        return (
            "There is nothing to SHOW. `querylane-tui status JOB` lists the nodes, and DESCRIBE job.node their columns."
        )
    return f"{refused['type'].split('_')[0]} isn't allowed inside a query, which can change nothing."


def _judge_table(path: list[str], ctes: frozenset[str], query: Query) -> str | None:
    *schema, name = path
    if (schema == ["temp"] and name in query.tables) or (schema in ([], ["recurring"]) and name.lower() in ctes):
        return None
    if any(path == [f"@{connection}", *table] for connection, table in query.remote):
        return None
    return undeclared_table(path)


def _judge_table_function(call: Tree, ctes: frozenset[str], query: Query) -> str | None:
    name = call.get("function_name", "").lower()
    first = (call.get("arguments") or [{}])[0].get("expression", {})
    if name in PURE_TABLE_FUNCTIONS:
        return None
    if name in _FUNCTIONS_OF_A_TABLE and "column_names" in first:
        return _judge_table(first["column_names"], ctes, query)
    if name not in FILE_FUNCTIONS:
        return undeclared_function(name)
    if first.get("function_name") == "list_value":
        paths = _arguments(first)
    else:
        paths = [first]
    for path in paths:
        if path.get("function_name") != "getvariable" or not {_text(part) for part in _arguments(path)} <= query.files:
            what = repr(_text(path)) if _text(path) else "this file"
            return f"{name}() can't read {what}. {HOW_TO_READ_FILES}"
    return None


def _arguments(call: Tree) -> list[Tree]:
    return [argument["expression"] for argument in call.get("arguments", [])]


def _text(constant: Tree) -> str:
    return str(constant.get("literal", {}).get("text", ""))


def _pivots_as_selects(sql: str) -> str:
    """Respells `PIVOT t ON a USING b` as `FROM t SELECT a, b`.

    DuckDB can't serialize a PIVOT whose columns depend on the data. This spelling has the same
    tables, expressions and lines, which is all that the inspection needs.
    """
    tokens = list(scan(sql))
    texts = [token.text for token in tokens]
    code = [index for index, token in enumerate(tokens) if token.is_code]
    for position, start in enumerate(code):
        if tokens[start].keyword not in ("PIVOT", "PIVOT_WIDER"):
            continue
        if position and tokens[code[position - 1]].keyword not in _BEFORE_A_QUERY:
            continue
        depth = 0
        on = None
        using = None
        for index in code[position + 1 :]:
            word = tokens[index].keyword
            depth += nesting(tokens[index])
            if depth < 0 or (depth == 0 and word in ("UNION", "EXCEPT", "INTERSECT")):
                break
            if depth == 0 and word == "ON":  # the last one: any before it belong to joins
                on = index
                using = None
            elif depth == 0 and word == "USING":
                using = index
        if on is not None:
            texts[start] = "FROM "
            texts[on] = "SELECT "
            if using is not None:
                texts[using] = ","
    return "".join(texts)
