"""Takes a query apart and puts it together with DuckDB's own parser, so that no dialect is lost on the way."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from querylane_tui.core.engines.base import Session
from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.compiler import Query
from querylane_tui.core.sql.quoting import identifier, literal

Tree = dict[str, Any]
"""A node of the syntax tree, as `json_serialize_sql` gives it."""
Scope = tuple[list[Tree], ...]
"""The CTEs that a query can see, by WITH clause, the outermost first."""


class Syntax:
    """Its methods raise NodeError or Cancelled."""

    def __init__(self, session: Session, asked: Rows) -> None:
        """`asked` is any table of the session, through which queries are run."""
        self._session = session
        self._rows = asked
        self._wrapper = self.parse("FROM (SELECT 1)")

    def parse(self, sql: str) -> Tree:
        [(text,)] = self._rows.ask(f"SELECT json_serialize_sql({literal(sql)})")
        parsed = json.loads(text)
        if parsed["error"]:
            raise NodeError(parsed["error_message"])
        return dict(parsed["statements"][0]["node"])

    def item(self, sql: str) -> Tree:
        return dict(self.parse(f"SELECT {sql}")["select_list"][0])

    def every_column_of(self, alias: str) -> Tree:
        return self.item(f"{identifier(alias)}.*")

    def select(self, items: Sequence[Tree], source: Tree, where: Tree | None = None) -> Tree:
        return self._wrapper | {"select_list": list(items), "from_table": source, "where_clause": where}

    def sql(self, query: Tree, scope: Scope) -> str:
        """Returns the query with the CTEs that it needs."""
        for ctes in filter(None, reversed(scope)):
            subquery = self._wrapper["from_table"]["subquery"] | {"node": query}
            source = self._wrapper["from_table"] | {"subquery": subquery}
            query = self._wrapper | {"cte_map": {"map": ctes}, "from_table": source}
        statement = json.dumps({"error": False, "statements": [{"node": query}]})
        return str(self._rows.ask(f"SELECT json_deserialize_sql({literal(statement)})")[0][0])

    def types(self, sql: str) -> list[str]:
        return self._rows.types_of(sql)

    def names(self, sql: str) -> list[str]:
        return self._session.columns_of(Query(sql, (1,) * (sql.count("\n") + 1)))

    def has_rows(self, sql: str) -> bool:
        return bool(self._rows.ask(f"SELECT 1 FROM ({sql}) LIMIT 1"))


def parts_of(tree: Any, *, into_subqueries: bool = True) -> Iterator[Tree]:
    """Yields the tree and every node inside it."""
    waiting = [tree]
    while waiting:
        part = waiting.pop()
        if isinstance(part, list):
            waiting += reversed(part)
        elif isinstance(part, dict):
            yield part
            waiting += (value for key, value in reversed(part.items()) if into_subqueries or key != "subquery")


def without_ctes(query: Tree) -> Tree:
    return query | {"cte_map": {"map": []}}


def without_alias(item: Tree) -> Tree:
    return item | {"alias": ""}
