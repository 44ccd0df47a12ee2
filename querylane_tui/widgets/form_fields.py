"""Form fields, made from the same models that read the TOML, and the text that stands for each value."""

import csv
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from querylane_tui.core.settings import InvalidSettings, OneOf, Settings


@dataclass
class FormField:
    name: str
    label: str
    text: str = ""
    help: str = ""
    choices: Mapping[str, str] | None = None
    """For a field with a few fixed values, the label of each."""
    suggest: Callable[[str], Sequence[str]] | None = None
    """Returns suggestions for the word that is being typed."""
    many: bool = False
    """Whether it is a list, with commas."""
    is_path: bool = False
    hidden_text: bool = False
    is_rare: bool = False
    read: Callable[[str], Any] = field(default=str)
    """Turns the field's text, which is never empty here, into its value. Raises ValueError."""


def split_list(text: str) -> list[str]:
    items = []
    for item in next(csv.reader([text], skipinitialspace=True), []):
        # Spaces count only inside quotes.
        if f'"{item}"' not in text:
            item = item.rstrip()
        if item.strip():
            items.append(item)
    return items


def as_text(value: Any) -> str:
    if isinstance(value, dict):
        items = list(value.values())
        if len(items) == 1 and isinstance(items[0], dict):
            return as_text(items[0])
        return ", ".join(f"{key} = {as_text(item)}" for key, item in value.items())
    if isinstance(value, list):
        return ", ".join(map(_list_item, value))
    if isinstance(value, Decimal):
        return format(value, "f")
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)


def shown_value(value: Any) -> Any:
    """Returns a value with each `{ var = "x" }` in it spelt as the form spells it."""
    if isinstance(value, dict):
        if list(value) == ["var"]:
            return f"{{{{ var.{value['var']} }}}}"
        return {key: shown_value(item) for key, item in value.items()}
    return value


def _list_item(value: Any) -> str:
    text = as_text(value)
    if "," in text or '"' in text or text != text.strip():
        return '"' + text.replace('"', '""') + '"'
    return text


def fields_of(model: type[Settings], values: Mapping[str, Any], *, without: Collection[str] = ()) -> list[FormField]:
    """Returns a field for each of a model's settings that has a title."""
    fields = []
    for name, info in model.model_fields.items():
        if info.title and name not in without:
            made = FormField(
                name, info.title, as_text(values.get(name)), info.description or "", is_rare=name in model.rare
            )
            _suit_to_type(made, info.annotation, required=info.is_required(), default=info.default)
            for each in info.metadata:
                if isinstance(each, OneOf):
                    made.choices = {"": "automatic"} | {choice: choice for choice in each.choices()}
            fields.append(made)
    return fields


def read_fields(fields: Sequence[FormField], texts: Mapping[str, str], before: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the values of the filled fields. An untouched field keeps its value exactly. Raises InvalidSettings."""
    values = {}
    for each in fields:
        text = texts[each.name]
        try:
            if each.name in before and text == each.text:
                values[each.name] = before[each.name]
            elif text.strip():
                values[each.name] = each.read(text)
        except ValueError as error:
            raise InvalidSettings({(each.name,): str(error)}) from None
    return values


def _suit_to_type(made: FormField, annotation: Any, *, required: bool, default: Any) -> None:
    while get_origin(annotation) in (Annotated, Union, UnionType):
        if {int, str} <= set(get_args(annotation)):
            made.read = _number_or_text
            return
        annotation = next(each for each in get_args(annotation) if each is not NoneType)
    origin = get_origin(annotation)
    if required:
        unset = {}
    elif default is None:
        unset = {"": "automatic"}
    else:
        unset = {"": f"{as_text(default)} (default)"}
    if origin is Literal:
        made.choices = unset | {choice: choice for choice in get_args(annotation)}
    elif annotation is bool:
        made.choices = unset | {"true": "yes", "false": "no"}
        made.read = lambda text: text == "true"
    elif annotation is int:
        made.read = _whole_number
    elif origin is list:
        made.many = True
        made.read = split_list
    elif origin is dict or (isinstance(annotation, type) and issubclass(annotation, Settings)):
        made.many = True
        made.read = _pairs


def _whole_number(text: str) -> int:
    try:
        return int(text.replace(",", ""))
    except ValueError:
        raise ValueError("Expected a whole number.") from None


def _number_or_text(text: str) -> int | Decimal | str:
    text = text.strip()
    if not re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", text):
        return text
    if "." in text:
        return Decimal(text)
    return int(text)


def _pairs(text: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in re.split(r",(?=[^,=]*=)", text)]  # a value may hold commas: DECIMAL(9,2)
    if not all(equals for _, equals, _ in pairs):
        raise ValueError("Write each as name = value, with commas between.")
    return {name.strip(): value.strip() for name, _, value in pairs}
