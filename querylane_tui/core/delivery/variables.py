"""Variables in the delivery log: those that a batch keeps, and a `--var` that would make progress pass rows unseen."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date
from typing import Any

from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.job import Job, Node
from querylane_tui.core.project.placeholders import names_in
from querylane_tui.core.project.project import Environment
from querylane_tui.store.records import from_json, to_json

_CHOOSING = {"WHERE", "HAVING", "QUALIFY", "ON", "LIMIT", "OFFSET", "FROM", "JOIN"}


def as_stored(environment: Environment) -> dict[str, Any]:
    """Returns the environment's variables as JSON has them.

    One that holds a secret, or that JSON can't hold, is left to the run that needs it.
    """
    stored = {}
    for name, value in environment.variables.items():
        with suppress(ValueError):  # infinity, or text that isn't Unicode
            text = to_json(value).decode()
            if environment.redactor(text) == text:
                stored[name] = from_json(text, object)
    return stored


def as_they_were(stored: Mapping[str, Any], today: Mapping[str, Any]) -> dict[str, Any]:
    """Restores a batch's variables. JSON has no dates, so today's value says which text is one."""
    variables = {**today, **stored}
    for name, value in stored.items():
        usual = today.get(name)
        if isinstance(usual, date) and isinstance(value, str):
            with suppress(ValueError):
                variables[name] = type(usual).fromisoformat(value)
    return variables


def choosing_overrides(job: Job, source: str, overrides: Mapping[str, str]) -> dict[str, str]:
    """Returns the overrides that can decide which of the source's rows arrive, and where.

    One that only labels rows can't.
    """
    # A node that reads only whole kept tables sees every row again on the next run.
    below = (name for name in job.nodes if source in job.feeders([name]) and job.sources_of(name))
    nodes = [job.nodes[name] for name in (source, *below)]
    chosen_by = {variable for node in nodes for variable in _choosing_variables(node)}
    return {name: value for name, value in overrides.items() if name in chosen_by}


def refuse_other_choice(source: str, before: Mapping[str, str], now: Mapping[str, str]) -> None:
    """Raises BadRequest if the overrides differ from those of the source's last batch."""
    for name in sorted(before.keys() | now.keys()):
        if before.get(name) != now.get(name):
            if name in before:
                last = f"with --var {name}={before[name]}"
            else:
                last = f"without --var {name}"
            raise BadRequest(
                f"{source} last loaded {last}, which decides which rows arrive. With another value, its progress"
                " would pass rows that never do. To try a value, add --debug."
                " If every run will have it from now on, add --accept."
            )


def _choosing_variables(node: Node) -> Iterator[str]:
    in_the_sql = (name for name in node.script.built_ins_used if name.startswith("var."))
    yield from (name.removeprefix("var.") for name in in_the_sql if _stands_in_a_condition(node, name))
    for name, param in node.script.params.items():
        given = node.settings.params.get(name, param.default)
        is_outside = param.rules.in_sql is None
        in_a_resource = any(name in names_in(other) for other in _resource_values(node))
        if is_outside or in_a_resource or param.type == "watermark" or _stands_in_a_condition(node, name):
            yield from _variables_in(given)
            yield from (each.removeprefix("var.") for each in names_in(given) if each.startswith("var."))


def _resource_values(node: Node) -> list[Any]:
    params = node.script.params.items()
    return [node.settings.params.get(name, param.default) for name, param in params if param.rules.in_sql is None]


def _stands_in_a_condition(node: Node, param: str) -> bool:
    """Whether the parameter is used anywhere but in the list of a query's only SELECT, where it could only be a label."""
    for block in node.script.blocks:
        if block.role not in ("output", "write"):
            continue
        words = [token.keyword for token in block.tokens]
        for index, token in enumerate(block.tokens):
            is_a_label = words.count("SELECT") == 1 and _CHOOSING.isdisjoint(words[:index])
            if token.kind == "ref" and token.name == param and not is_a_label:
                return True
    return False


def _variables_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and list(value) == ["var"]:
        yield str(value["var"])
    elif isinstance(value, dict):
        yield from _variables_in(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _variables_in(item)
