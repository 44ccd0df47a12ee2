"""dbt's tests. One becomes a check where a kind of check means the same, and a `-- @test` of its own SQL otherwise."""

import re
from typing import Any

from querylane_tui.core.dbt.compiled_sql import with_refs
from querylane_tui.core.dbt.manifest import DbtNode
from querylane_tui.core.dbt.plan import Plan, PlannedNode, free_name
from querylane_tui.core.sql.script import BARE_OUTPUT

_ANY_ROW = "!=0"
_COUNT = "count(*)"


def add_test(test: DbtNode, plan: Plan) -> None:
    read = list(dict.fromkeys(plan.nodes[id] for id in test.depends_on.nodes if id in plan.nodes))
    if not read or any(node.is_left for node in read):
        plan.remark(test, "is a test that was left out, since it reads no node that was imported.")
    elif _add_as_a_check(test, read, plan) or _add_as_sql(test, read, plan):
        plan.tests += 1


def _tested_node(test: DbtNode, plan: Plan) -> PlannedNode | None:
    """dbt attaches no test to a source, which shows only in the Jinja that names the tested relation."""
    model = str(test.test_metadata.kwargs.get("model")) if test.test_metadata else ""
    source = re.search(r"source\('(.+?)', '(.+?)'\)", model)
    if not source:
        return plan.nodes.get(test.attached_node or "")
    ids = (id for id in test.depends_on.nodes if id.startswith("source.") and id.endswith(f".{source[1]}.{source[2]}"))
    return plan.nodes.get(next(ids, ""))


def _thresholds(test: DbtNode) -> dict[str, str]:
    """Returns, by severity, the condition on the number of failures."""
    warns = str(test.config.get("warn_if", _ANY_ROW))
    fails = str(test.config.get("error_if", _ANY_ROW))
    if str(test.config.get("severity", "error")).lower() == "warn":
        return {"warning": warns}
    if _tight(fails) in (_ANY_ROW, ">0", _tight(warns)):
        return {"error": fails}
    return {"error": fails, "warning": warns}


def _tight(sql: str) -> str:
    return "".join(sql.split()).lower()


def _fails_on_any_row(test: DbtNode) -> bool:
    counts_rows = _tight(str(test.config.get("fail_calc", _COUNT))) == _COUNT
    return counts_rows and all(_tight(each) in (_ANY_ROW, ">0") for each in _thresholds(test).values())


def _add_as_a_check(test: DbtNode, read: list[PlannedNode], plan: Plan) -> bool:
    where = test.config.get("where")
    host = _tested_node(test, plan)
    if host is None or not _fails_on_any_row(test) or re.search(r"(?i)\{[{%]|\bselect\b", str(where)):
        return False
    check = _check_of(test, host, [node for node in read if node is not host])
    if check is None:
        return False
    if where:
        check["where"] = where
    if "error" not in _thresholds(test):
        check["on_fail"] = "warn"
    if host.output != BARE_OUTPUT:
        check["output"] = host.output
    host.checks.append(check)
    return True


def _check_of(test: DbtNode, host: PlannedNode, others: list[PlannedNode]) -> dict[str, Any] | None:
    generic = test.test_metadata
    # A project's own macro of the same name may mean anything.
    if generic is None or not any(re.fullmatch(r"macro\.dbt(_utils)?\.test_\w+", id) for id in test.depends_on.macros):
        return None
    arguments = generic.kwargs
    column = _column(arguments.get("column_name"))
    values = arguments.get("values")
    expression = arguments.get("expression")
    match generic.name:
        case "unique" if column:
            return {"kind": "unique", "fields": [column]}
        case "not_null" if column:
            # `not_empty` would also refuse blank text and NaN.
            return {"kind": "condition", "sql": f"{arguments['column_name']} IS NOT NULL"}
        case "accepted_values" if column and _are_plain(values, is_quoted=arguments.get("quote", True)):
            return {"kind": "allowed_values", "field": column, "values": values}
        case "relationships" if column and len(others) == 1 and host not in others[0].ancestors():
            field = _column(arguments.get("field"))
            if field is None:
                return None
            host.referred.append(others[0])
            check = {"kind": "references", "fields": [column], "to": others[0].reference}
            return check | ({"to_fields": [field]} if field != column else {})
        case "expression_is_true" if not arguments.get("column_name") and not others and isinstance(expression, str):
            if not re.search(r"(?i)\{[{%]|\b(select|over)\b", expression):
                return {"kind": "condition", "sql": expression.strip()}
    return None


def _column(written: Any) -> str | None:
    """Returns a column's name, or None for an expression."""
    match = re.fullmatch(r'([^\W\d]\w*)|"([^"]+)"', written) if isinstance(written, str) else None
    if match is None:
        return None
    return match[1] or match[2]


def _are_plain(values: Any, *, is_quoted: Any) -> bool:
    if not isinstance(values, list) or not values:
        return False
    return all(isinstance(each, int) or (is_quoted and isinstance(each, str) and "{" not in each) for each in values)


def _add_as_sql(test: DbtNode, read: list[PlannedNode], plan: Plan) -> bool:
    """Puts the test in a node that none of the others it reads is below, so that no cycle comes of it."""
    above = {each for node in read for each in node.ancestors()}
    hosts = [node for node in read if node not in above and not node.is_python]
    if not hosts or test.compiled_code is None:
        why = "isn't compiled" if hosts else "would have to be in a Python node"
        plan.remark(test, f"is a test that was left out, since it {why}.")
        return False
    tested = _tested_node(test, plan)
    host = tested if tested in hosts else hosts[-1]
    sql = with_refs(test.compiled_code, plan.relations, lambda id: host.input_for(plan.nodes[id])).removesuffix(";")
    for severity, threshold in _thresholds(test).items():
        query = sql
        if not _fails_on_any_row(test):
            failures = f"SELECT {test.config.get('fail_calc', _COUNT)} AS failures FROM (\n{sql}\n)"
            query = f"SELECT * FROM ({failures}) WHERE failures {threshold}"
        name = free_name(test.name[:60].rstrip("_"), re.findall(r"-- @test (\w+)", host.code))
        host.code += f"\n\n-- @test {name}: {severity}\n{query}"
    return True
