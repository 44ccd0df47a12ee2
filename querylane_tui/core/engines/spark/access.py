"""The access contract in Spark SQL, and what else a cluster can't do exactly. It needs no cluster.

The tree is sqlglot's and not the server's, so a query that it can't read is refused.
"""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

import sqlglot
from sqlglot import exp
from sqlglot.dialects.spark import Spark
from sqlglot.errors import ParseError, SqlglotError

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.formats.registry import format_of
from querylane_tui.core.connectors.resources import RemoteFiles, RemoteFolder, Resource
from querylane_tui.core.engines.duck.access import DuckInspector
from querylane_tui.core.engines.spark.dialect import SPARK, marker
from querylane_tui.core.engines.spark.patterns import portable
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.access import HOW_TO_READ_FILES, HOW_TO_WRITE, undeclared_function, undeclared_table
from querylane_tui.core.sql.compiler import Query, Step, query_around
from querylane_tui.core.sql.macros import Macro
from querylane_tui.core.sql.patterns import Pattern
from querylane_tui.core.sql.statements import bind_native
from querylane_tui.store.records import Column

logging.getLogger("sqlglot").disabled = True  # it would write over the app
_PURE_TABLE_FUNCTIONS = frozenset(
    {"range", "generate_series", "stack", "json_tuple", "sql_keywords", "collations"}
    | {name + outer for name in ("explode", "posexplode", "inline", "variant_explode") for outer in ("", "_outer")}
)
_REFUSED_FUNCTIONS = frozenset(
    {"identifier", "reflect", "try_reflect", "java_method", "secret", "try_secret", "http_request"}
)
_QUERY_STARTS = ("SELECT", "WITH", "VALUES", "FROM", "TABLE", "(")
_SETTINGS_AT_A_URL = {"path", "connection", "format", "delimiter", "null"}
_SPECIAL_IN_A_URL = re.compile(r"[][{}*?\\%#]")


class SparkInspector:
    def __init__(self, engine: str) -> None:
        self._engine = engine

    def inspect_step(self, step: Step, resources: Mapping[str, Resource]) -> None:
        if not step.native:
            inspect(step.query)
        elif getattr(resources[step.block.connection or ""], "name", None) == self._engine:
            inspect_native(bind_native(step, "?", SPARK.identifier)[0], step.block.tokens[0].line)
        if step.options and isinstance(resources[step.target or ""], RemoteFolder):
            raise NodeError("COPY to a URL takes no options. Its suffix gives the format.", step.options.lines[0])
        if step.options:
            with closing(DuckInspector()) as local:
                local.inspect_options(step.options)

    def inspect_macro(self, macro: Macro) -> None:
        raise NodeError(f"{macro.name}() is a DuckDB macro, and this job runs on {self._engine}.")

    def inspect_expression(self, expression: str) -> None:
        inspect(query_around(expression, SPARK))

    def inspect_pattern(self, pattern: Pattern) -> None:
        portable(pattern)

    def inspect_resource(self, resource: Resource) -> None:
        if isinstance(resource, RemoteFiles):
            format = resource.settings.format or format_of(resource.url)
            if format not in ("parquet", "csv", "tsv", "jsonl"):
                raise NodeError(
                    "The cluster reads parquet, csv, tsv and jsonl. If the name doesn't say which, set `format`."
                )
            idle = resource.settings.model_fields_set - _SETTINGS_AT_A_URL
            if idle:
                raise NodeError(f"'{min(idle)}' is for a file on this machine. The cluster can't apply it to a URL.")
        elif isinstance(resource, RemoteFolder):
            if not re.search(r"://.*/[^/]+\.(parquet|csv|tsv|jsonl)/?$", resource.url):
                raise NodeError("The cluster writes a folder of files. End its name in .parquet, .csv, .tsv or .jsonl.")
            _refuse_special(resource.url, "A destination's URL")

    def inspect_engine(self, connection: Connection) -> None:
        if not connection.unreadable:
            warehouse = connection.get("warehouse")
            if not warehouse:
                raise NodeError(
                    f"To run a job, {connection.name} needs a `warehouse`: a folder that the cluster can write."
                )
            if not re.match(r"/|[A-Za-z][\w+.-]*://", warehouse):
                raise NodeError("A warehouse is a URL or a whole path, as the cluster sees it.")
            _refuse_special(warehouse, "A warehouse")
            if not (connection.get("url") or "").startswith("sc://"):
                raise NodeError(f"The url of {connection.name} must look like sc://host:15002.")

    def bind(
        self, steps: Sequence[Step], inputs: Mapping[str, list[Column]], macros: Sequence[Macro]
    ) -> Iterator[tuple[Step, list[Column] | NodeError]]:
        """Yields nothing. Only the cluster could tell the columns, and it isn't asked at each keystroke."""
        return iter(())

    def syntax_tree(self, sql: str) -> object | None:
        try:
            return sqlglot.parse_one(sql, read="spark")
        except SqlglotError:
            return None

    def vocabulary(self) -> tuple[list[str], list[str]]:
        """Returns no functions, which only the server could name.

        Every keyword counts as reserved, since backticks are always safe.
        """
        return [], [word for word in Spark.Tokenizer.KEYWORDS if word.isalpha()]

    def close(self) -> None:
        """There is nothing to close."""


def is_plain(location: str) -> bool:
    """Whether every server takes the location as it is, and none as a glob or an escape."""
    return not _SPECIAL_IN_A_URL.search(location)


def _refuse_special(location: str, what: str) -> None:
    if not is_plain(location):
        raise NodeError(f"{what} can't hold [ ] {{ }} * ? \\ % or #, which servers read in different ways.")


def inspect_native(sql: str, first_line: int = 1) -> None:
    """Inspects a query on the connection, which may read any table there. Raises NodeError."""
    _refuse_by_words(Query(sql, tuple(range(first_line, first_line + sql.count("\n") + 1))))


def inspect(query: Query) -> None:
    """Holds a query to the access contract. Raises NodeError."""
    _refuse_by_words(query)
    for part in _parse(query).walk():
        complaint = _judge(part, query)
        if complaint:
            lines = [each.meta["line"] for each in part.walk() if "line" in each.meta]
            raise NodeError(complaint, query.lines[min(lines, default=1) - 1])


def _refuse_by_words(query: Query) -> None:
    code = [token for token in SPARK.scan(query.sql) if token.is_code]
    if code[0].keyword not in _QUERY_STARTS:
        raise NodeError(
            f"{code[0].text} isn't allowed here: a block is one read-only query. {HOW_TO_WRITE}", query.lines[0]
        )
    depth = 0
    for token, following in zip(code, [*code[1:], code[-1]], strict=True):
        name = token.text.strip("`").lower()
        line = query.lines[token.line - 1]
        depth += (token.keyword == "(") - (token.keyword == ")")
        if depth < 0 or token.keyword == ";" or token.kind == "unclosed":
            raise NodeError(f"Syntax error at {token.text[:1]}", line)
        if token.kind != "string" and name in _REFUSED_FUNCTIONS and following.keyword == "(":
            raise NodeError(f"{name}() isn't allowed: it reaches outside the node.", line)
        if token.keyword == "USING" and following.kind == "string":
            raise NodeError("A query can't run a script: it reaches outside the node.", line)


def _parse(query: Query) -> exp.Expr:
    """Parses a query without the contents of its strings and hints, where two parsers are likeliest to differ."""
    parts = []
    previous = ""
    for token in SPARK.scan(query.sql):
        line_ends = "\n" * token.text.count("\n")
        if token.kind == "string":
            # Strings that stand side by side are one string.
            if previous != "string":
                parts.append("'00'")
            parts.append(line_ends)
        elif token.keyword == "TABLE" and previous != ".":  # sqlglot would take `TABLE t` for a column and its alias
            parts.append("SELECT * FROM")
        else:
            parts.append(token.text if token.is_code else f" {line_ends}")
        if token.is_code:
            previous = token.keyword or token.kind
    try:
        return sqlglot.parse_one("".join(parts), "spark")
    except ParseError as error:
        found = error.errors[0] if error.errors else {}
        line = query.lines[min(found.get("line") or 1, len(query.lines)) - 1]
        raise NodeError(
            f"This isn't Spark SQL that can be inspected, at or near {found.get('highlight') or 'its start'}", line
        ) from None
    except (SqlglotError, RecursionError, ValueError, LookupError, TypeError):
        raise NodeError("This isn't Spark SQL that can be inspected. Split it into outputs.", query.lines[0]) from None


def _judge(part: exp.Expr, query: Query) -> str | None:
    if isinstance(part, exp.DML | exp.DDL | exp.Into | exp.Command | exp.MultitableInserts):
        return f"A statement that writes isn't allowed here: a block is one read-only query. {HOW_TO_WRITE}"
    call = part.this
    if isinstance(part, exp.Table | exp.Lateral) and isinstance(call, exp.Func):
        name = (call.name if isinstance(call, exp.Anonymous) else call.sql("spark").partition("(")[0]).lower()
        is_pure = isinstance(call, exp.GenerateSeries) or name in _PURE_TABLE_FUNCTIONS
        if is_pure and not part.args.get("db"):
            return None
        return undeclared_function(name)
    if isinstance(part, exp.Table):
        return _judge_table(part, query)
    return None


def _judge_table(table: exp.Table, query: Query) -> str | None:
    path = [part.name for part in table.parts]
    first = SPARK.identifier(path[0]) if path else ""
    if len(path) == 1 and (first in map(marker, query.tables) or path[0].lower() in _ctes_seen_by(table)):
        return None
    if any((first, *path[1:]) == (marker(connection), *name) for connection, name in query.remote):
        return None
    if len(path) == 2 and path[0].lower() in ("parquet", "csv", "json", "orc", "text", "delta", "avro", "binaryfile"):
        return f"The file '{path[1]}' can't be read directly. {HOW_TO_READ_FILES}"
    return undeclared_table(path or [table.sql("spark")])


def _ctes_seen_by(table: exp.Expr) -> set[str]:
    """Returns the CTEs in scope at a table.

    A CTE sees only those before it: its own name, or a later one, would be a table of the catalog.
    """
    names: set[str] = set()
    child = table
    while child.parent is not None:
        parent = child.parent
        visible = []
        if isinstance(parent, exp.With):
            position = child.index or 0
            if parent.args.get("recursive"):
                position += 1
            visible = parent.expressions[:position]
        elif not isinstance(child, exp.With) and parent.args.get("with_"):
            visible = parent.args["with_"].expressions
        names |= {cte.alias.lower() for cte in visible}
        child = parent
    return names
