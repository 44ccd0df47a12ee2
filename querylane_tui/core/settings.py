"""The base of every model that a user writes in TOML, and its errors in the user's words."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from querylane_tui.core.problems import nearest, unknown

Key = tuple[str | int, ...]
Name = Annotated[str, Field(min_length=1)]
Names = Annotated[list[Name], BeforeValidator(lambda one: [one] if isinstance(one, str) else one), Field(min_length=1)]

_EXPECTED = {
    "string_type": "Expected text in quotes.",
    "int_type": "Expected a whole number, without quotes.",
    "bool_type": "Expected true or false, without quotes.",
    "list_type": "Expected a list in [ ].",
    "dict_type": "Expected a table.",
    "model_type": "Expected a table.",
    "too_short": "It can't be empty.",
    "string_too_short": "It can't be empty.",
}


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, defer_build=True)

    @classmethod
    def relevant(cls, typed: Mapping[str, str]) -> set[str]:
        """The settings that a form should offer, given the texts typed so far."""
        return set(cls.model_fields)

    @classmethod
    def idle_in(cls, kind: str) -> set[str]:
        """The settings that mean nothing in this kind of node."""
        return set()


S = TypeVar("S", bound=Settings)


class InvalidSettings(ValueError):
    def __init__(self, complaints: Mapping[Key, str]) -> None:
        self.complaints = complaints
        super().__init__(" ".join(keyed(key, text) for key, text in complaints.items()))


def keyed(key: Key, text: str) -> str:
    """The complaint, led by its key unless it names it already."""
    name = next((part for part in reversed(key) if isinstance(part, str)), None)
    return text if name is None or f"'{name}'" in text or f"{name} '" in text else f"{name}: {text}"


def parse(model: type[S], data: Any) -> S:
    """Raises InvalidSettings, with one complaint for each mistake."""
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        errors = invalid.errors()
    keys = list(model.model_fields)
    meant = {nearest(str(error["loc"][-1]), keys) for error in errors if error["type"] == "extra_forbidden"}
    complaints: dict[Key, str] = {}
    for error in errors:
        key = _within(data, error["loc"])
        if error["type"] == "missing" and error["loc"][-1] not in meant:
            complaints[error["loc"]] = f"The key '{error['loc'][-1]}' is missing."
        elif error["type"] != "missing":
            complaints.setdefault(key, _explain(error, model))
    raise InvalidSettings(complaints)


def parse_variant(models: Mapping[str, type[S]], tag: str, what: str, data: Any) -> S:
    """Parses a table whose `tag` key says which model it is."""
    if not isinstance(data, dict):
        raise InvalidSettings({(): "Expected a table."})
    if tag not in data:
        typo = nearest(tag, data)
        missing = f"The key '{tag}' is missing. Choose from: {', '.join(models)}."
        raise InvalidSettings({(typo or tag,): unknown("key", typo, [tag]) if typo else missing})
    if not isinstance(data[tag], str) or data[tag] not in models:
        raise InvalidSettings({(tag,): unknown(what, str(data[tag]), models)})
    return parse(models[data[tag]], data)


def _within(data: Any, location: Key) -> Key:
    """The part of an error's location that is in the data. The rest names members of a union."""
    for length, part in enumerate(location):
        if not (part in data if isinstance(data, dict) else isinstance(data, list) and isinstance(part, int)):
            return location[:length]
        data = data[part]
    return location


def _keys_at(model: type[Settings], location: Key) -> list[str]:
    for part in location:
        annotation = model.model_fields[str(part)].annotation
        model = next(
            each
            for each in (annotation, *get_args(annotation))
            if isinstance(each, type) and issubclass(each, Settings)
        )
    return list(model.model_fields)


def _explain(error: ErrorDetails, model: type[Settings]) -> str:
    kind = error["type"]
    if kind == "extra_forbidden":
        return unknown("key", str(error["loc"][-1]), _keys_at(model, error["loc"][:-1]))
    if kind == "literal_error":
        choices = str(error["ctx"]["expected"]).replace(" or ", ", ").replace("'", "").split(", ")
        return unknown("value", str(error["input"]), choices)
    if kind == "value_error":
        return str(error["ctx"]["error"])
    return _EXPECTED.get(kind, error["msg"].replace("Input should", "It must") + ".")
