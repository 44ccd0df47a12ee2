"""Which parts of JSON become structs and lists, and which stay JSON."""

from collections.abc import Iterator, Mapping
from typing import Any

from querylane_tui.core.local.names import unique_names

DEEPEST_TYPED = 20
MOST_TYPED_LISTS = 6
"""Each list inside another doubles the cost of typing all that is in it."""
MOST_NESTED_KEYS = 500
_SURELY_IDS = 100
MOST_NESTED_VALUES = 2000
_FEWEST_IDS = 20
Structure = Any
"""The shape of JSON as `json_group_structure` gives it: a dict, a list of one shape, or the name of a type."""


def column_shapes(structure: Mapping[str, Structure]) -> dict[str, Structure]:
    if _is_keyed_by_ids(structure):
        return {key: shape if isinstance(shape, str) else "JSON" for key, shape in structure.items()}
    return {key: _simplified(shape, 1, 0) for key, shape in structure.items()}


def _simplified(shape: Structure, depth: int, lists: int) -> Structure:
    """Replaces with JSON the parts of a shape that a struct can't hold well."""
    if isinstance(shape, str):
        return shape
    if depth > DEEPEST_TYPED:
        return "JSON"
    if isinstance(shape, list):
        return [_simplified(shape[0], depth + 1, lists + 1)] if lists < MOST_TYPED_LISTS else "JSON"
    if len(shape) > MOST_NESTED_KEYS or _is_keyed_by_ids(shape) or unique_names(list(shape)) != list(shape):
        return "JSON"
    simplified = {key: _simplified(each, depth + 1, lists) for key, each in shape.items()}
    return simplified if _values_in(simplified) <= MOST_NESTED_VALUES else "JSON"


def _is_keyed_by_ids(shape: Mapping[str, Structure]) -> bool:
    """Whether a large object holds records and little else. As a struct, each row would have room for every record."""
    records = sum(not isinstance(each, str) for each in shape.values())
    is_large = records >= _SURELY_IDS or (records >= _FEWEST_IDS and _values_in(shape) > MOST_NESTED_KEYS)
    return is_large and records >= 0.9 * len(shape)


def _values_in(shape: Structure) -> int:
    if isinstance(shape, str):
        return 1
    return sum(map(_values_in, shape if isinstance(shape, list) else shape.values()))


def paths_in(shape: Structure) -> Iterator[str]:
    if isinstance(shape, list):
        yield from paths_in(shape[0])
    elif isinstance(shape, dict):
        for key, inner in shape.items():
            yield key
            yield from (f"{key}.{path}" for path in paths_in(inner))


def with_text_leaves(shape: Structure) -> Structure:
    if isinstance(shape, list):
        return [with_text_leaves(shape[0])]
    if isinstance(shape, dict):
        return {key: with_text_leaves(each) for key, each in shape.items()}
    if shape in ("JSON", "BOOLEAN"):
        return shape
    return "VARCHAR"
