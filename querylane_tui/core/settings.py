"""The base of every model that a user writes in TOML, and its errors in the user's words."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, GetCoreSchemaHandler, ValidationError
from pydantic_core import CoreSchema, ErrorDetails, core_schema

from querylane_tui.core.problems import nearest, unknown

Key = tuple[str | int, ...]
Name = Annotated[str, Field(min_length=1)]


def _as_list(value: object) -> object:
    if isinstance(value, str):
        return [value]
    return value


Names = Annotated[list[Name], BeforeValidator(_as_list), Field(min_length=1)]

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
    rare: ClassVar[Collection[str]] = ()
    """The settings that a form shows only on request, or once they have a value."""

    @classmethod
    def relevant(cls, typed: Mapping[str, str]) -> set[str]:
        """Returns the settings that a form should offer, given the texts typed so far."""
        return set(cls.model_fields)

    @classmethod
    def unused_in(cls, *, is_export: bool) -> set[str]:
        """Returns the settings that have no effect in an export, or those that have none in a source."""
        return set()


@dataclass(frozen=True)
class OneOf:
    """Annotates a text setting whose choices come from a registry, and so can't be a `Literal`."""

    choices: Callable[[], Iterable[str]]

    def __get_pydantic_core_schema__(self, source: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self._validate)

    def _validate(self, value: object) -> object:
        if value not in list(self.choices()):
            raise ValueError(unknown("value", str(value), self.choices()))
        return value


S = TypeVar("S", bound=Settings)


class InvalidSettings(ValueError):
    def __init__(self, complaints: Mapping[Key, str]) -> None:
        self.complaints = complaints
        super().__init__(" ".join(keyed(key, text) for key, text in complaints.items()))


def keyed(key: Key, text: str) -> str:
    """Puts the key's name before a complaint, unless the complaint names it already."""
    name = next((part for part in reversed(key) if isinstance(part, str)), None)
    if name is None or f"'{name}'" in text or f"{name} '" in text:
        return text
    return f"{name}: {text}"


def parse(model: type[S], data: Any) -> S:
    """Validates a table against a model. Raises InvalidSettings, with one complaint for each mistake."""
    try:
        return model.model_validate(data)
    except ValidationError as invalid:
        errors = invalid.errors()
    keys = _keys_at(model, ())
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
        if typo:
            raise InvalidSettings({(typo,): unknown("key", typo, [tag])})
        raise InvalidSettings({(tag,): f"The key '{tag}' is missing. Choose from: {', '.join(models)}."})
    if not isinstance(data[tag], str) or data[tag] not in models:
        raise InvalidSettings({(tag,): unknown(what, str(data[tag]), models)})
    return parse(models[data[tag]], data)


def _within(data: Any, location: Key) -> Key:
    """Returns the part of an error's location that exists in the data. The rest names members of a union."""
    for length, part in enumerate(location):
        is_a_key = isinstance(data, dict) and part in data
        is_an_index = isinstance(data, list) and isinstance(part, int)
        if not (is_a_key or is_an_index):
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
    return [field.alias or name for name, field in model.model_fields.items()]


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
