"""Which columns of its tables each column of a query is made from."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.lineage import Node, lineage
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import build_scope

from querylane_tui.core.sql.compiler import Query

logging.getLogger("sqlglot").disabled = True  # it would write over the app
_IS_WRITTEN = "is_written"
_OPAQUE: dict[type[exp.Expr], str] = {
    exp.Pivot: "PIVOT and UNPIVOT aren't traced",
    exp.Columns: "COLUMNS() isn't traced",
    exp.PositionalColumn: "columns by position aren't traced",
}


class CannotTell(Exception):
    """A query's lineage can't be worked out. The text says why."""


@dataclass
class Origin:
    name: str
    line: int
    sql: str
    reads: set[tuple[str, str]] = field(default_factory=set)
    """The table and column of each input value, with tables named as in the node."""
    is_whole: bool = True
    """Whether `reads` is complete."""


def origins(query: Query, tables: Mapping[str, Sequence[str]], dialect: str) -> list[Origin]:
    """Returns the origin of each of the query's columns, in order.

    `tables` gives the columns of the tables that are known. Raises CannotTell.
    """
    try:
        return _origins(query, tables, dialect)
    except (SqlglotError, ValueError, LookupError, RecursionError) as error:
        raise CannotTell("its SQL is beyond what is traced") from error


def _origins(query: Query, tables: Mapping[str, Sequence[str]], dialect: str) -> list[Origin]:
    tree = sqlglot.parse_one(query.sql, dialect)
    for table in tree.find_all(exp.Table):
        if table.name.startswith("{{") and not table.db:  # how a dialect without a `temp` schema names them
            table.set("db", exp.to_identifier("temp"))
            table.set("this", exp.to_identifier(table.name[2:-2]))
    for kind, why in _OPAQUE.items():
        if tree.find(kind):
            raise CannotTell(why)
    if any(each.args.get("by_name") for each in tree.find_all(exp.SetOperation)):
        raise CannotTell("UNION BY NAME isn't traced")
    if any(each.args.get("recursive") for each in tree.find_all(exp.With)):
        raise CannotTell("recursive queries aren't traced")
    for select in tree.find_all(exp.Select):
        _spell_out_windows(select)
    _spell_out_dot_calls(tree)
    for coalesce in tree.find_all(exp.Coalesce):
        coalesce.meta[_IS_WRITTEN] = True
    schema: dict[str, object] = {}
    if tables:
        schema["temp"] = {name: dict.fromkeys(columns, "unknown") for name, columns in tables.items()}
    tree = qualify(
        tree,
        dialect=dialect,
        schema=schema,
        validate_qualify_columns=False,
        allow_partial_qualification=True,
        identify=False,
    )
    if not isinstance(tree, exp.Query) or any(each.is_star for each in tree.find_all(exp.Select)):
        raise CannotTell("the columns behind its * aren't known")
    for select in tree.find_all(exp.Select):
        if len(set(select.named_selects)) < len(select.selects):
            raise CannotTell("two of its columns have one name")
    _leave_out_what_only_chooses(tree)
    known = {(table.lower(), name.lower()): (table, name) for table, names in tables.items() for name in names}
    roots = lineage(None, tree, schema, dialect=dialect, scope=build_scope(tree), trim_selects=False, copy=False)
    found = []
    for name, root in roots.items():
        lines = [each.meta["line"] for each in root.expression.walk() if "line" in each.meta]
        origin = Origin(name, query.lines[min(lines, default=1) - 1], _as_written(root.expression, dialect))
        _gather(root, known, origin, dialect)
        found.append(origin)
    return found


def _spell_out_windows(select: exp.Select) -> None:
    """Puts each definition of a WINDOW clause where it is used, since sqlglot doesn't follow its name."""
    defined = select.args.get("windows") or []
    by_name = {window.name.lower(): window for window in defined}
    used = (window for item in select.selects for window in item.find_all(exp.Window) if window.parent_select is select)
    # A definition may build on an earlier one.
    for window in (*defined, *used) if defined else ():
        base = by_name.get(window.alias.lower())
        if base is None or base is window:
            continue
        window.set("alias", None)
        if partitions := base.args.get("partition_by"):
            window.set("partition_by", [each.copy() for each in partitions])
        for part in ("order", "spec"):
            if base.args.get(part):
                window.set(part, base.args[part].copy())


def _spell_out_dot_calls(tree: exp.Expr) -> None:
    """Turns `name.upper()` into `upper(name)`, since sqlglot takes the name for a schema's."""
    calls = [each for each in tree.find_all(exp.Dot, bfs=False) if isinstance(each.expression, exp.Anonymous)]
    # The innermost call of a chain comes first.
    for dot in reversed(calls):
        if isinstance(dot.find_ancestor(exp.Table, exp.Select), exp.Table):
            continue
        value = dot.this.transform(_as_a_column)
        dot.replace(exp.Anonymous(this=dot.expression.this, expressions=[value, *dot.expression.expressions]))


def _as_a_column(part: exp.Expr) -> exp.Expr:
    """Before a dot call, sqlglot has made bare names of the columns."""
    if isinstance(part, exp.Dot) and all(isinstance(each, exp.Identifier) for each in (part.this, part.expression)):
        return exp.Column(this=part.expression, table=part.this)
    is_a_field = isinstance(part.parent, exp.Dot) and part.arg_key == "expression"
    if isinstance(part, exp.Identifier) and not (is_a_field or isinstance(part.parent, exp.Column | exp.Lambda)):
        return exp.Column(this=part.copy())
    return part


def _leave_out_what_only_chooses(tree: exp.Query) -> None:
    """The right side of EXCEPT gives no value, and neither does that of USING, unless its rows may stand alone."""
    for coalesce in list(tree.find_all(exp.Coalesce)):
        select = coalesce.parent_select
        sides = {join.side for join in select.args.get("joins") or ()} if select else set()
        if not coalesce.meta.get(_IS_WRITTEN) and sides.isdisjoint({"RIGHT", "FULL"}):
            coalesce.replace(coalesce.this)
    for operation in list(tree.find_all(exp.Except)):
        nulls = (exp.alias_(exp.null(), f"c{number}") for number in range(len(operation.this.selects)))
        operation.set("expression", exp.select(*nulls))


def _as_written(projection: exp.Expr, dialect: str) -> str:
    """Returns a column's expression without the names that qualifying added, unless they tell two columns apart."""
    tables: dict[str, set[str]] = {}
    for column in projection.find_all(exp.Column):
        tables.setdefault(column.name, set()).add(column.table)

    def plain(part: exp.Expr) -> exp.Expr:
        if isinstance(part, exp.Column) and len(tables.get(part.name, ())) < 2:
            return exp.Column(this=part.this)
        return part

    shown = projection.unalias().transform(plain)
    for alias in [each for each in shown.find_all(exp.Alias) if each.alias.startswith("_col_")]:
        alias.replace(alias.this)
    for table in (each for each in shown.find_all(exp.Table) if each.db == "temp"):
        table.set("db", None)
    return shown.sql(dialect, identify=False)


def _gather(root: Node, known: Mapping[tuple[str, str], tuple[str, str]], origin: Origin, dialect: str) -> None:
    pending = [root]
    seen = set()
    while pending:
        step = pending.pop()
        if id(step) in seen:
            continue
        seen.add(id(step))
        part = step.expression
        if isinstance(part, exp.Table) and part.db.lower() == "temp":
            column = known.get((part.name.lower(), exp.to_column(step.name, dialect=dialect).name.lower()))
            if column:
                origin.reads.add(column)
            else:
                origin.is_whole = False
        elif isinstance(part, exp.Table | exp.Placeholder | exp.Select) or part.find(exp.TableColumn):
            origin.is_whole = False  # for a name that it can't find, sqlglot offers the whole SELECT
        else:
            pending += step.downstream
            origin.is_whole &= bool(step.downstream) or not part.find(exp.Column)
