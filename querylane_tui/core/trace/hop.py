"""One step of a trace: between an output's rows and those of the tables that its query reads."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from querylane_tui.core.engines.base import Session
from querylane_tui.core.engines.rows import Evidence
from querylane_tui.core.local.names import position_of
from querylane_tui.core.run.incremental.fingerprints import steady_columns
from querylane_tui.core.run.planning.preparation import Task
from querylane_tui.core.sql.compiler import Query, Step
from querylane_tui.core.sql.quoting import identifier
from querylane_tui.core.sql.volatility import varying_word
from querylane_tui.core.trace.following import Values, downward, upward
from querylane_tui.core.trace.graph import Vertex
from querylane_tui.core.trace.linking import Linker
from querylane_tui.core.trace.syntax import Syntax

_CHANCE = re.compile(r"(?i)rand|sample|setseed|nextval")
_GOES_BY_ORDER = re.compile(
    r"(?i)\b(string_agg|group_concat|listagg|list|array_agg|json_group_\w+|approx_\w+|mode|any_value|arbitrary"
    r"|first|last|arg_?m(?:in|ax)\w*|m(?:in|ax)_by)\s*\("
)
"""These aggregates may give another value when their rows come in another order."""


class CannotFollow(Exception):
    """The text says why."""


@dataclass(frozen=True)
class Found:
    rows: Evidence
    """They are in the session's result, unless there are none."""
    why: str = ""


def keep(session: Session, name: str, select: str) -> Evidence:
    return session.keep(name, Query(select, (1,) * (select.count("\n") + 1)))


def rows_among(session: Session, table: str, values: Values, columns: list[str], *, roughly: bool = False) -> str:
    """Returns a query of the table's rows that have the values in these columns."""
    listed = [f"stored.{identifier(name)}" for name in columns]
    return f"SELECT stored.* FROM {values.among(f'{session.source(table)} AS stored', listed, roughly=roughly)}"


def every_row(session: Session, table: str, columns: list[str] | None = None) -> str:
    return f"SELECT {', '.join(map(identifier, columns or session.columns(table)))} FROM {session.source(table)}"


class Hop:
    """The session has the tables that the query read. Its methods raise CannotFollow, NodeError or Cancelled."""

    def __init__(self, session: Session, task: Task, step: Step, made: str) -> None:
        """`made` names a table with the columns that the output has as it is stored."""
        self._session = session
        self._names = session.columns_of(step.query)
        self._made = made
        syntax = Syntax(session, session.rows(made, None))
        _refuse_what_varies(syntax, task, step)
        self._tables = {name: Vertex(syntax.types(every_row(session, name))) for name in sorted(step.query.tables)}
        self._syntax = syntax
        self._sql = step.query.sql
        self._macros = [macro.definition.sql for macro in task.arguments.macros]
        self._top = Linker(syntax, self._tables).graph_of(step.query.sql)
        stored = session.columns(made)
        # Where two columns have one name, the stored ones have others.
        is_renamed = len({name.lower() for name in self._names}) < len(self._names)
        positions = range(len(self._names)) if is_renamed else (position_of(name, stored) for name in self._names)
        # The query is run again with the date that it had.
        tokens = [each for each in step.block.tokens if not (each.kind == "ref" and each.name.startswith("run_date"))]
        steady = steady_columns(session.rows(made, None), replace(step.block, tokens=tokens), task.arguments.macros)
        self._stored_names = [None if position is None else stored[position] for position in positions]
        self._ignored = {number for number, name in enumerate(self._stored_names) if name not in steady}
        if len(self._ignored) == len(self._names):
            raise CannotFollow("none of its columns would come out the same again")

    @property
    def ignores_a_column(self) -> bool:
        return bool(self._ignored)

    def upward(self, chosen: str) -> dict[str, Found]:
        """Returns, by table, the rows that those of `chosen` were made from."""
        session = self._session
        listed = ", ".join(identifier(name) if name else "NULL" for name in self._stored_names)
        reached = upward(session, self._top, f"SELECT {listed} FROM {session.source(chosen)}", self._ignored)
        found = {}
        for name, vertex in self._tables.items():
            own = reached.get(vertex)
            select = f"{every_row(session, name)} WHERE false"
            if own and own.parts:
                select = rows_among(session, name, Values(session, own.parts), session.columns(name))
            found[name] = Found(keep(session, f"#from:{name}", select), own.why if own else "")
        return found

    def downward(self, starts: Mapping[str, str], outputs: Mapping[str, str]) -> dict[str, Found]:
        """Returns the rows that have a part of those in `starts`, which is by the name of the table that they are in.

        `outputs` has the tables to look in, by any name: the query's own, and that of its quarantined rows.
        """
        session = self._session
        reached = downward(
            session, self._top, {self._tables[name]: every_row(session, rows) for name, rows in starts.items()}
        )
        values = Values(session, reached.parts, self._ignored) if reached.parts else None
        columns = [name or "" for name in self._stored_names]
        why = reached.why or self._why_some_may_be_missed(values, outputs.values(), columns)
        found = {}
        for name, table in outputs.items():
            select = f"{every_row(session, table)} WHERE false"
            if values:
                select = rows_among(session, table, values, columns, roughly=True)
            found[name] = Found(keep(session, f"#to:{name}", select), why)
        return found

    def _why_some_may_be_missed(self, values: Values | None, tables: Iterable[str], columns: list[str]) -> str:
        """Rows are found by their values, so one whose aggregate comes out otherwise would seem to be dropped."""
        aggregate = _GOES_BY_ORDER.search(" ".join([self._sql, *self._macros]))
        if aggregate is None:
            return ""
        query = self._syntax.parse(self._sql)
        if query["type"] == "SELECT_NODE":
            inner = self._syntax.sql(query | {"select_list": [self._syntax.item("1")]}, ())
            is_only_outermost = not _GOES_BY_ORDER.search(" ".join([inner, *self._macros]))
            sources = (
                (f"{self._session.source(table)} AS t{n}", [f"t{n}.{identifier(name)}" for name in columns])
                for n, table in enumerate(tables)
            )
            if is_only_outermost and (values is None or values.are_all_in(sources, roughly=True)):
                return ""
        return f"{aggregate[1]}() may give another value when the query is run again"


def _refuse_what_varies(syntax: Syntax, task: Task, step: Step) -> None:
    """A column that only shows the time or a new id is left out when rows are compared, and does no harm."""
    macros = [macro.definition.sql for macro in task.arguments.macros]
    if (
        any(token.keyword in ("PIVOT", "PIVOT_WIDER") for token in step.block.tokens)
        and step.needs_data_for_its_columns
    ):
        raise CannotFollow("it is a PIVOT")
    query = syntax.parse(step.query.sql)
    word = varying_word(step.query.sql, "duckdb")
    if word and not _CHANCE.search(word) and query["type"] == "SELECT_NODE":
        word = varying_word(syntax.sql(query | {"select_list": [syntax.item("1")]}, ()), "duckdb")
    word = word or next(filter(None, (varying_word(sql, "duckdb") for sql in macros)), None)
    if word:
        raise CannotFollow(f"it uses {word}, which may give something else each time")
    if any(re.search(r"(?i)\bover\s*\(", sql) for sql in macros):
        raise CannotFollow("a macro of its has a window function")
