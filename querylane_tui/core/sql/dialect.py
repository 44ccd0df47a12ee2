"""How an engine's SQL is read and written. The base class is DuckDB's, and another engine overrides what differs."""

from collections.abc import Iterator, Sequence
from typing import Any

from querylane_tui.core.sql import quoting
from querylane_tui.core.sql.keywords import KEYWORDS, RESERVED
from querylane_tui.core.sql.parameters import Param, accept_expression, as_list, expression_sql
from querylane_tui.core.sql.scanner import Token, scan

# By default, DuckDB's readers type a column by its first rows and drop columns that only later files have.
_WHOLE_INPUT = {"sample_size": "-1", "union_by_name": "true"}
FILE_FUNCTIONS: dict[str, dict[str, str]] = {
    **dict.fromkeys(["read_csv", "read_csv_auto"], _WHOLE_INPUT),
    **dict.fromkeys(["read_json", "read_json_auto", "read_ndjson", "read_ndjson_auto"], _WHOLE_INPUT),
    **{name: {"union_by_name": "true"} for name in ("read_parquet", "parquet_scan")},
    **{name: {} for name in ("read_json_objects", "read_json_objects_auto", "read_ndjson_objects")},
    **{name: {} for name in ("read_text", "read_blob", "sniff_csv")},
    **{f"parquet_{name}": {} for name in ("schema", "metadata", "file_metadata", "kv_metadata")},
}


class Dialect:
    name = "duckdb"
    """The name by which sqlglot knows the dialect."""
    file_functions = FILE_FUNCTIONS
    semi_join = "SEMI JOIN"
    anti_join = "ANTI JOIN"
    instant = "TIMESTAMPTZ"
    """The type of a time with a zone."""

    def scan(self, sql: str) -> Iterator[Token]:
        return scan(sql)

    def identifier(self, name: str) -> str:
        return quoting.identifier(name)

    def readable_name(self, name: str) -> str:
        """Returns a name for SQL that the user will read, with quotes only if it may need them."""
        if name.isidentifier() and name.upper() not in KEYWORDS | RESERVED:
            return name
        return self.identifier(name)

    def literal(self, value: quoting.Scalar) -> str:
        return quoting.literal(value)

    def listed(self, items: Sequence[quoting.Scalar], *, of_text: bool, after: str) -> str:
        """Returns a list constant. `after` is the word before the list, in lower case."""
        if items:
            return quoting.literal(items)
        if of_text:
            return "[]::VARCHAR[]"
        return "[]::INTEGER[]"

    def expression(self, text: str) -> str:
        """Puts the user's expression in brackets that it can't get out of. Raises ValueError."""
        return expression_sql(accept_expression(text, self.scan(text)))

    def comparable(self, value: str, type_name: str) -> str:
        """Returns SQL for a value of this type that can be compared and grouped."""
        return value

    def comment(self, text: str) -> str:
        return text

    def table(self, tokens: Sequence[Token], index: int) -> str:
        """Returns the SQL for the `{{ name }}` of an input, an output or a resource."""
        name = tokens[index].name
        qualifies_a_column = index + 1 < len(tokens) and tokens[index + 1].text == "."
        if qualifies_a_column:
            # DuckDB doesn't accept `temp.t.*`.
            return quoting.identifier(name)
        return quoting.node_table(name)

    def catalog(self, connection_param: str) -> str:
        return self.identifier(f"@{connection_param}")

    def parameter(self, param: Param, value: Any, after: str = "") -> str:
        """Returns a parameter's value as SQL. Raises ValueError."""
        match param.rules.in_sql:
            case "names":
                return ", ".join(map(self.identifier, as_list(value)))
            case "list":
                return self.listed(value, of_text=param.type == "list<text>", after=after)
            case "expression":
                return self.expression(value)
        return self.literal(value)


DUCKDB = Dialect()
