"""A node's parameter values in one environment."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from typing import Any

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.resource_settings import RESOURCE_MODELS
from querylane_tui.core.connectors.resources import Resource
from querylane_tui.core.problems import Place, Problem, unknown
from querylane_tui.core.project.job import Node
from querylane_tui.core.project.placeholders import fill_resource
from querylane_tui.core.project.project import Environment
from querylane_tui.core.project.resolving import ResourceContext, resolve_resource
from querylane_tui.core.sql.macros import Macro, Macros, calls_in
from querylane_tui.core.sql.parameters import Param, as_a_constant
from querylane_tui.core.sql.quoting import Scalar
from querylane_tui.core.sql.script import BUILT_IN_NAMES, VARIABLE
from querylane_tui.store.deliveries import Watermark


def _number(text: str) -> int | Decimal:
    if text.lstrip("-").isdecimal():
        return int(text)
    return Decimal(text)


_WATERMARK_KINDS: dict[str, Callable[[str], Scalar]] = {
    "number": _number,
    "date": date.fromisoformat,
    "moment": datetime.fromisoformat,
    "text": str,
}


@dataclass(repr=False)
class Arguments:
    """A node's parameter values, and what they name."""

    values: dict[str, Any] = field(default_factory=dict)
    """The values as the project gives them. A watermark's value is where it starts."""
    today: dict[str, Any] = field(default_factory=dict)
    """The values that differ from run to run: the watermarks reached, and the built-in names that the node uses."""
    resources: dict[str, Resource] = field(default_factory=dict)
    variables: dict[str, Any] = field(default_factory=dict)
    """The variables that the values came from."""
    connections: dict[str, Connection] = field(default_factory=dict)
    engine: Connection | None = None
    macros: list[Macro] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    missing_secrets: list[Problem] = field(default_factory=list)


def resolve_arguments(
    node: Node, environment: Environment, watermarks: Mapping[str, Watermark] | None = None
) -> Arguments:
    arguments = Arguments()
    for name in sorted(node.script.built_ins_used):
        try:
            arguments.today[name] = built_in_value(name, environment, arguments.variables)
        except ValueError as error:
            refs = (token for block in node.script.blocks for token in block.tokens if token.kind == "ref")
            line = next(token.line for token in refs if token.name.partition(":")[0].strip() == name)
            arguments.problems.append(node.place_in_code(line).problem(str(error)))
    try:
        arguments.engine = environment.engine(node.engine)
    except ValueError as error:
        arguments.problems.append(node.job_file.place("engine").problem(f"engine: {error}"))
        return arguments
    if arguments.engine:
        arguments.connections[arguments.engine.name] = arguments.engine
    for name, mark in (watermarks or {}).items():
        own = node.script.params.get(name)
        if own and (own.type, own.argument) == ("watermark", mark.column):
            arguments.today[name] = value_of(mark)
    # Resources go last, because one may use a connection, or hold a value, that is declared below it.
    for param in sorted(node.script.params.values(), key=lambda param: param.type in RESOURCE_MODELS):
        try:
            resolve_value(node, param, node.settings.params.get(param.name, param.default), environment, arguments)
        except ValueError as error:
            arguments.problems.append(place_of(node, param).problem(f"Parameter '{param.name}': {error}"))
    for name in arguments.connections:
        arguments.missing_secrets += environment.broken.get(name, [])
    if environment.project.macros.by_name:
        _add_macros(node, environment.project.macros, arguments)
    return arguments


def _add_macros(node: Node, macros: Macros, arguments: Arguments) -> None:
    expressions = [sql for check in node.checks for sql in check.expressions.values()]
    expressions += [value for name, value in arguments.values.items() if node.script.params[name].type == "expression"]
    queries = [block.tokens for block in node.script.blocks if not block.connection]
    queries += [list(node.script.dialect.scan(sql)) for sql in expressions]
    calls = {name for tokens in queries for name in calls_in(tokens)}
    arguments.macros = macros.behind(calls)
    if node.engine and arguments.macros:
        macro = macros.by_name[min(calls & macros.by_name.keys())]
        uses = (
            token.line for block in node.script.blocks for token in block.tokens if token.text.lower() == macro.name
        )
        line = next(uses, None)
        place = node.place_in_code(line) if line else node.place()
        complaint = f"{macro.name}() is a DuckDB macro, at {macro.place}, and this job runs on {node.engine}."
        arguments.problems.append(place.problem(complaint))
    arguments.problems += [problem for macro in arguments.macros for problem in macro.problems]


def value_of(mark: Watermark) -> Any:
    """Parses a stored watermark. Raises ValueError."""
    return _WATERMARK_KINDS[mark.kind](mark.text)


def built_in_value(name: str, environment: Environment, used: dict[str, Any]) -> Any:
    """Returns the value of `run_date`, `environment` or `var.name` in SQL. Notes a variable in `used`. Raises ValueError."""
    if not name.startswith(VARIABLE):
        return {"run_date": environment.run_date, "environment": environment.name}[name]
    variable = name.removeprefix(VARIABLE)
    value = with_variables({"var": variable}, environment, used)
    return as_a_constant(variable, value, environment.project.declared_variables(environment.name).get(variable))


def place_of(node: Node, param: Param) -> Place:
    if param.name in node.settings.params or (node.settings.template and param.default is None):
        return node.place("params", param.name)
    return node.place_in_code(param.line)


def resolve_value(node: Node, param: Param, given: Any, environment: Environment, arguments: Arguments) -> None:
    """Adds one parameter to `arguments`. Raises ValueError."""

    def use(name: str) -> Connection:
        if name not in environment.connections:
            raise ValueError(unknown("connection", name, environment.connections))
        return arguments.connections.setdefault(name, environment.connections[name])

    def connect(name: str | None) -> Connection | None:
        name = name or arguments.values.get(param.argument or "")
        if not name:
            return None
        return use(name)

    def lookup(name: str) -> Any:
        if name.startswith("var."):
            return with_variables({"var": name.removeprefix("var.")}, environment, arguments.variables)
        own = {key: each for key, each in arguments.values.items() if node.script.params[key].rules.in_sql}
        if name in own:
            return arguments.today.get(name, own[name])
        if name in BUILT_IN_NAMES:
            return arguments.today.setdefault(name, built_in_value(name, environment, arguments.variables))
        raise ValueError(
            unknown("name", name, [*own, *BUILT_IN_NAMES, *(f"var.{each}" for each in environment.variables)])
        )

    if given is None:
        raise ValueError(f"It needs a value. Set it in job.toml: params = {{ {param.name} = … }}.")
    value = param.accept(with_variables(given, environment, arguments.variables))
    arguments.values[param.name] = value
    if param.type == "connection":
        arguments.resources[param.name] = use(value)
    elif param.rules.is_resource:
        table = fill_resource(param.type, value, lookup)
        place = partial(place_of, node, param)
        engine = environment.engine(node.engine)
        context = ResourceContext(
            environment.project.root, node.is_export, engine, connect, place, list(node.script.inputs)
        )
        arguments.resources[param.name] = resolve_resource(param.type, table, context)


def with_variables(value: Any, environment: Environment, used: dict[str, Any]) -> Any:
    if isinstance(value, list):
        return [with_variables(item, environment, used) for item in value]
    if not isinstance(value, dict):
        return value
    if list(value) != ["var"]:
        return {key: with_variables(item, environment, used) for key, item in value.items()}
    name = str(value["var"])
    if name not in environment.variables:
        raise ValueError(unknown("variable", name, environment.variables))
    return used.setdefault(name, environment.variables[name])
