"""How Spark SQL is read and spelled."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from itertools import pairwise

from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql import quoting
from querylane_tui.core.sql.compiler import Query
from querylane_tui.core.sql.dialect import Dialect
from querylane_tui.core.sql.parameters import accept_expression
from querylane_tui.core.sql.scanner import Token, lexicon_of, scan

_LEXICON = lexicon_of(
    string=r"""[rR]'[^']*+' | [rR]"[^"]*+" | '(?:[^'\\]|\\.)*+' | "(?:[^"\\]|\\.)*+" """,
    quoted=r"`(?:[^`]|``)*+`",
    opening=r"""[rR]?['"] | `""",
)
_HINT = re.compile(r"/\*\+[\w\s,.()]*\*/")
_REORDERING = {"JOIN", "GROUP", "DISTINCT", "UNION", "EXCEPT", "INTERSECT", "OVER"}
_AFTER_A_TABLE = {
    *("", ",", ")", "|", "WHERE", "GROUP", "HAVING", "WINDOW", "QUALIFY", "ORDER", "SORT", "CLUSTER", "DISTRIBUTE"),
    *("JOIN", "INNER", "LEFT", "RIGHT", "FULL", "CROSS", "NATURAL", "SEMI", "ANTI", "LATERAL", "ON", "USING"),
    *("LIMIT", "OFFSET", "UNION", "EXCEPT", "MINUS", "INTERSECT", "SELECT"),
}


def identifier(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def literal(value: quoting.Scalar) -> str:
    if isinstance(value, str):
        # Servers differ on what `''` means, and Spark fills in `${env:HOME}` unless it is told not to.
        return "'" + re.sub(r"[\\'$\x00-\x1f]", _escaped, value) + "'"
    if isinstance(value, datetime):
        return f"{'TIMESTAMP' if value.tzinfo else 'TIMESTAMP_NTZ'} '{value.isoformat(' ')}'"
    return quoting.literal(value)


def _escaped(character: re.Match[str]) -> str:
    if character[0] in "\\'":
        return "\\" + character[0]
    return f"\\u{ord(character[0]):04X}"


def marker(name: str) -> str:
    """Returns what stands for `{{ name }}` until a session knows the table.

    No CTE is called so, and none can hide it.
    """
    return identifier(f"{{{{{name}}}}}")


class SparkDialect(Dialect):
    name = "spark"
    semi_join = "LEFT SEMI JOIN"
    anti_join = "LEFT ANTI JOIN"
    instant = "TIMESTAMP"
    file_functions: dict[str, dict[str, str]] = {}  # noqa: RUF012

    def scan(self, sql: str) -> Iterator[Token]:
        return scan(sql, _LEXICON)

    def identifier(self, name: str) -> str:
        return identifier(name)

    def literal(self, value: quoting.Scalar) -> str:
        return literal(value)

    def comparable(self, value: str, type_name: str) -> str:
        if re.search(r"\bMAP[(<]|\bVARIANT\b", type_name):
            return f"to_json({value})"
        return value

    def listed(self, items: Sequence[quoting.Scalar], *, of_text: bool, after: str) -> str:
        values = ", ".join(map(literal, items))
        type = "STRING" if of_text else "INT"
        if after == "in":
            if items:
                return f"({values})"
            return f"(SELECT CAST(NULL AS {type}) WHERE false)"
        if items:
            return f"array({values})"
        return f"CAST(array() AS ARRAY<{type}>)"

    def expression(self, text: str) -> str:
        tokens = list(self.scan(text))
        accept_expression(text, tokens)
        return "(" + "".join(each.text if each.is_code else " " for each in tokens) + ")"

    def comment(self, text: str) -> str:
        """Drops a comment unless it is a hint.

        Spark ends a comment by its own rules, and so could run what we took for one.
        """
        if _HINT.fullmatch(text):
            return text
        return " " + "\n" * text.count("\n")

    def table(self, tokens: Sequence[Token], index: int) -> str:
        name = tokens[index].name
        if _following(tokens, index) == ".":
            return identifier(name)
        return self.aliased(marker(name), name, tokens, index)

    def aliased(self, table: str, name: str, tokens: Sequence[Token], index: int) -> str:
        """Gives the table that ends at `index` an alias, so that `name.column` works, unless the user has given it one."""
        before = next((tokens[n].keyword for n in range(index - 1, -1, -1) if tokens[n].is_code), "")
        has_no_alias = _following(tokens, index) in _AFTER_A_TABLE and before != "TABLE"
        if has_no_alias:
            return f"{table} AS {identifier(name)}"
        return table

    def catalog(self, connection_param: str) -> str:
        return marker(connection_param)


SPARK = SparkDialect()


def _following(tokens: Sequence[Token], index: int) -> str:
    return next((tokens[n].text.upper() for n in range(index + 1, len(tokens)) if tokens[n].is_code), "")


def is_sorted(sql: str, reads_sorted_rows: bool) -> bool:
    """Whether a query's rows have an order to keep. Keeping one costs each reader a sort, so most results have none."""
    code = [token.keyword for token in SPARK.scan(sql) if token.is_code]
    words = {word for before, word in pairwise(["", *code]) if before not in ("IS", "NOT")}
    if reads_sorted_rows and not words & _REORDERING:
        return True
    depth = 0
    outer = next((n for n, word in enumerate(code) if word != "("), 0)
    for word, following in pairwise(code):
        depth += (word == "(") - (word == ")")
        if (word, following) == ("ORDER", "BY") and depth <= outer:
            return True
    return False


def refuse_names_as_text(query: Query, columns: Callable[[], Iterable[str]]) -> None:
    """Raises NodeError for a string that is a column's name.

    In SQL from DuckDB, `"amount"` would quietly become the same word in every row.
    """
    strings = [token for token in SPARK.scan(query.sql) if token.text.startswith('"')]
    if not strings:
        return
    names = {name.lower() for name in columns()}
    for token in strings:
        name = token.text[1:-1]
        if name.lower() in names:
            advice = f"Write {identifier(name)} for the column, or {literal(name)} for the text."
            raise NodeError(f"On Spark {token.text} is text. {advice}", query.lines[token.line - 1])
