"""Parameter types: how one is declared, which values it takes, and what it means in SQL."""

import json
import re
from collections.abc import Callable, Iterable
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct

from querylane_tui.core.problems import unknown
from querylane_tui.core.quantities import seconds_in
from querylane_tui.core.sql.scanner import Token, nesting

NAME = r"[^\W\d]\w*"
_DECLARATION = re.compile(rf"({NAME})\s*:\s*([\w<> ]+?)\s*(?:\((.*?)\))?\s*(?:=\s*(.*))?")
_LOOKBACK = re.compile(r"(.*?)\s*,\s*(\w+)\s*=\s*(.*)")
_NUMBER = re.compile(r"[-+]?\d{1,100}(\.\d{1,100})?([eE][-+]?\d{1,3})?", re.ASCII)


class Param(Struct, frozen=True):
    name: str
    type: str
    argument: str | None
    """The text in the type's brackets: choices, an input, or a connection parameter."""
    default: Any
    """The default value, or None if the parameter is required."""
    line: int
    lookback: str | int | Decimal | None = None
    """How far a watermark looks back: a duration, or a number."""

    @property
    def rules(self) -> "ParamType":
        return PARAM_TYPES[self.type]

    @property
    def choices(self) -> list[str]:
        return [choice.strip() for choice in (self.argument or "").split("|")]

    def accept(self, value: Any) -> Any:
        """Converts a value to the parameter's type.

        Text is parsed, because `--var` gives only text. Raises ValueError.
        """
        accepted = self.rules.accept(value)
        if self.type == "choice" and accepted not in self.choices:
            raise ValueError(unknown("choice", accepted, self.choices))
        return accepted


class ParamType(Struct, frozen=True):
    accept: Callable[[Any], Any]
    in_sql: Literal["value", "list", "names", "expression"] | None
    """What a value becomes in SQL. It is None for a connection or a resource."""
    argument: Literal["none", "column", "choices", "input", "optional input", "optional connection"] = "none"

    @property
    def is_resource(self) -> bool:
        """Whether a value names something outside the project."""
        return self.in_sql is None


def as_list(value: Any) -> list[Any]:
    """Returns the items of a list value, or a single value as a list of one."""
    if isinstance(value, list):
        return list(value)
    return [value]


def describe(value: Any) -> str:
    if isinstance(value, Decimal):
        text = format(value, "f")
    else:
        text = json.dumps(value, default=str, ensure_ascii=False)
    if len(text) < 500:
        return text
    return "a long value"


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"Expected text in quotes, not {describe(value)}.")
    if not value.isascii() and re.search("[\ud800-\udfff]", value):
        raise ValueError("The text isn't valid Unicode.")
    return value


def _name(value: Any) -> str:
    if not _text(value) or "\0" in value:
        raise ValueError("Expected a name.")
    return str(value)


def _number(value: Any) -> int | Decimal:
    text = str(value).strip()
    if not isinstance(value, str | int | float | Decimal) or not _NUMBER.fullmatch(text):
        raise ValueError(f"Expected a number, not {describe(value)}.")
    if text.lstrip("+-").isdigit():
        return int(text)
    return Decimal(text)


def _boolean(value: Any) -> bool:
    if not isinstance(value, bool | str) or str(value).lower() not in ("true", "false"):
        raise ValueError(f"Expected true or false, not {describe(value)}.")
    return str(value).lower() == "true"


def _date(value: Any) -> date:
    try:
        if isinstance(value, date | str) and not isinstance(value, datetime):
            return date.fromisoformat(str(value))
    except ValueError:
        pass
    raise ValueError(f"Expected a date like 2026-12-31, not {describe(value)}.")


def _list_of(accept: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    def accept_list(value: Any) -> list[Any]:
        if isinstance(value, str) and value.lstrip().startswith("["):
            items = parse_json(value)
        else:
            items = value
        if not isinstance(items, list):
            raise ValueError(f"Expected a list in [ ], not {describe(value)}.")
        return [accept(item) for item in items]

    return accept_list


def as_a_constant(name: str, value: Any, declared: Any) -> Any:
    """Returns a variable's value for `{{ var.name }}`. The text of a `--var` takes the declared type. Raises ValueError."""
    try:
        return _accept_like(value if declared is None else declared)(value)
    except ValueError as error:
        raise ValueError(f"Variable '{name}': {error}") from None


def _accept_like(example: Any) -> Callable[[Any], Any]:
    match example:
        case bool():
            return _boolean
        case int() | float() | Decimal():
            return _number
        case datetime():
            return lambda value: datetime.fromisoformat(str(value))
        case date():
            return _date
        case str():
            return _text
        case list():
            return _list_of(_accept_like(example[0]) if example else lambda item: _accept_like(item)(item))
    raise ValueError("In SQL, a variable must be text, a number, true or false, a date, or a list of those.")


def _columns(value: Any) -> list[str]:
    names = _list_of(_name)(value)
    if not names:
        raise ValueError("Expected at least one column.")
    return names


def accept_expression(text: str, tokens: Iterable[Token]) -> str:
    """Checks that the text is one SQL expression, which can't reach outside its brackets. Raises ValueError."""
    depth = 0
    code = False
    for token in tokens:
        depth += nesting(token)
        code = code or token.is_code
        if depth < 0 or token.kind in ("unclosed", "ref") or token.keyword == ";":
            found = token.text if token.kind == "ref" else token.text[:1]
            raise ValueError(f"Expected one SQL expression, but found {found}")
    if depth or not code:
        raise ValueError("Expected one SQL expression, with every bracket closed.")
    return text


def expression_sql(expression: str) -> str:
    if "--" in expression:
        return f"({expression}\n)"
    return f"({expression})"


def _watermark(value: Any) -> Any:
    if isinstance(value, date):
        return value
    if isinstance(value, str):
        return _text(value)
    return _number(value)


def _lookback(name: str, value: Any) -> str | int | Decimal:
    if name != "lookback":
        raise ValueError(unknown("setting", name, ["lookback"]))
    if isinstance(value, str):
        seconds_in(value)
        return value
    if _number(value) < 0:
        raise ValueError("A lookback can't be negative.")
    return _number(value)


def _resource(value: Any) -> Any:
    if not isinstance(value, str | dict):
        raise ValueError(f"Expected text or a table of settings, not {describe(value)}.")
    return value


PARAM_TYPES: dict[str, ParamType] = {
    "text": ParamType(_text, "value"),
    "number": ParamType(_number, "value"),
    "boolean": ParamType(_boolean, "value"),
    "date": ParamType(_date, "value"),
    "choice": ParamType(_text, "value", "choices"),
    "list<text>": ParamType(_list_of(_text), "list"),
    "list<number>": ParamType(_list_of(_number), "list"),
    "identifier": ParamType(_name, "names"),
    "column": ParamType(_name, "names", "input"),
    "list<column>": ParamType(_columns, "names", "optional input"),
    "expression": ParamType(_text, "expression", "input"),
    "watermark": ParamType(_watermark, "value", "column"),
    "connection": ParamType(_name, None, "none"),
    "file": ParamType(_resource, None, "optional connection"),
    "destination": ParamType(_resource, None, "optional connection"),
    "request": ParamType(_resource, None, "optional connection"),
    "table": ParamType(_resource, None, "optional connection"),
}


def parse_json(text: str) -> Any:
    try:
        return json.loads(text, parse_float=Decimal)
    except (json.JSONDecodeError, RecursionError):
        raise ValueError(f'{text[:80]} is not JSON. Write text as "text", and a list as ["a", "b"].') from None


def parse_param(text: str, line: int) -> Param:
    """Reads `name: type = default`. Raises ValueError."""
    match = _DECLARATION.fullmatch(re.sub(r"<\s*column\s*\((\w+)\)\s*>", r"<column>(\1)", text, count=1))
    if not match:
        raise ValueError("Write a parameter as `-- @param name: type` or `-- @param name: type = default`.")
    name = match[1]
    type_name = match[2].replace(" ", "")
    argument = (match[3] or "").strip()
    default = match[4]
    if type_name not in PARAM_TYPES:
        raise ValueError(unknown("parameter type", type_name, PARAM_TYPES))
    lookback = None
    settings = _LOOKBACK.fullmatch(argument)
    if type_name == "watermark" and settings:
        argument = settings[1]
        lookback = _lookback(settings[2], parse_json(settings[3]))
    needs = PARAM_TYPES[type_name].argument
    if needs == "none" and argument:
        raise ValueError(f"The type {type_name} takes nothing in brackets.")
    if needs in ("choices", "input", "column") and not argument:
        example = "a|b" if needs == "choices" else needs
        raise ValueError(f"Write this type as {type_name}({example}).")
    if default is None:
        return Param(name, type_name, argument or None, None, line, lookback)
    param = Param(name, type_name, argument or None, parse_json(default), line, lookback)
    param.accept(param.default)
    return param
