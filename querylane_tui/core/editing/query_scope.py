"""The tables and columns that the query at a cursor can name."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from querylane_tui.core.sql.dialect import Dialect
from querylane_tui.core.sql.directives import DIRECTIVE
from querylane_tui.core.sql.scanner import Token, nesting
from querylane_tui.core.sql.structure import Cte, TableReference, ctes_in, select_list, tables_in, unquoted
from querylane_tui.store.records import Column

TablePath = tuple[str, ...]
Tables = Mapping[TablePath, Sequence[Column]]
"""The columns of each known table, by the parts of its name. They are empty until a database has been asked."""


class QueryScope:
    def __init__(self, text: str, offset: int, known: Tables, dialect: Dialect) -> None:
        self._known = {_lowered(path): columns for path, columns in known.items()}
        # A connection's table can be named without its schema.
        self._known |= {(path[0], path[2]): columns for path, columns in self._known.items() if len(path) == 3}
        self._offset = offset
        self._tokens = _statement_around(list(dialect.scan(text)), offset)
        self._ctes = ctes_in(self._tokens)
        self._cte_columns: dict[Cte, list[Column]] = {}

    def cte_names(self) -> list[str]:
        return [unquoted(cte.name) for cte in self._ctes if cte.body.stop <= self._offset]

    def aliases(self) -> list[str]:
        return [table.alias for table in self._nearest_first() if table.alias]

    def columns(self) -> list[Column]:
        """Returns those of the query's tables or, until it has any, those of the tables that it could read."""
        tables = next(filter(None, map(list, self._levels())), [])
        found = [column for table in tables for column in self._columns_in(table)]
        if tables:
            return found
        return [column for columns in self._known.values() for column in columns]

    def columns_of(self, qualifier: Sequence[str]) -> Sequence[Column]:
        """Returns the columns of the table that has this alias or this name."""
        wanted = _lowered(qualifier)
        for table in self._nearest_first():
            if _answers_to(table, wanted):
                return self._columns_in(table)
        return self._known.get(wanted, ())

    def _nearest_first(self) -> Iterator[TableReference]:
        for level in self._levels():
            yield from level

    def _levels(self) -> Iterator[Iterator[TableReference]]:
        """Yields the tables inside each bracket around the cursor, from the innermost out, without those of CTEs."""
        starts = [0]
        for index, token in enumerate(self._tokens):
            if token.start >= self._offset:
                break
            if nesting(token) > 0:
                starts.append(index + 1)
            elif nesting(token) < 0 and len(starts) > 1:
                starts.pop()
        elsewhere = [cte.body for cte in self._ctes if self._offset not in cte.body and self._offset != cte.body.stop]
        for start in reversed(starts):
            inside = _until_closed(self._tokens[start:])
            yield (each for each in tables_in(inside) if not any(each.tokens[0].start in body for body in elsewhere))

    def _columns_in(self, table: TableReference) -> Sequence[Column]:
        first = table.tokens[0]
        for cte in reversed(self._ctes):
            is_called_so = first.kind != "ref" and _lowered(table.path) == _lowered([unquoted(cte.name)])
            if is_called_so and cte.body.stop <= first.start:
                if cte not in self._cte_columns:
                    self._cte_columns[cte] = list(self._selected_by(cte))
                return self._cte_columns[cte]
        return self._known.get(_lowered(table.path), ())

    def _selected_by(self, cte: Cte) -> Iterator[Column]:
        body = [token for token in self._tokens if cte.body.start < token.start < cte.body.stop - 1]
        tables = list(tables_in(body))
        types = {column.name.lower(): column.type for table in tables for column in self._columns_in(table)}
        for item in select_list(body):
            words = [token.keyword for token in item if token.keyword != "DISTINCT"]
            if words[:1] == ["*"]:
                yield from (column for table in tables for column in self._columns_in(table))
            elif words[1:3] == [".", "*"]:
                meant = (table for table in tables if _answers_to(table, _lowered([unquoted(item[0])])))
                yield from (column for table in meant for column in self._columns_in(table))
            elif item[-1].kind in ("word", "quoted") and item[-1].keyword != "END":
                name = unquoted(item[-1])
                is_passed_on = len(words) == 1 or words[-2] == "."
                yield Column(name, types.get(name.lower(), "") if is_passed_on else "")


def _answers_to(table: TableReference, name: TablePath) -> bool:
    if table.alias:
        return name == (table.alias.lower(),)
    return _lowered(table.path)[-len(name) :] == name


def _statement_around(tokens: Sequence[Token], offset: int) -> list[Token]:
    """A statement ends at a semicolon, and at a directive."""

    def is_a_border(token: Token) -> bool:
        return token.keyword == ";" or (token.kind == "comment" and bool(DIRECTIVE.match(token.text)))

    found: list[Token] = []
    for is_border, group in groupby(tokens, is_a_border):
        part = list(group)
        if part[0].start >= offset and (found or is_border or part[0].start > offset):
            break
        found = [] if is_border else part
    return found


def _until_closed(tokens: Sequence[Token]) -> Sequence[Token]:
    depth = 0
    for index, token in enumerate(tokens):
        depth += nesting(token)
        if depth < 0:
            return tokens[:index]
    return tokens


def _lowered(path: Sequence[str]) -> TablePath:
    return tuple(map(str.lower, path))
