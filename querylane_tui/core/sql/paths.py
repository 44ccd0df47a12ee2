"""Paths into nested values: `address.city`, `items[0].rows`, `[2].id`."""

import re
from typing import Annotated

from pydantic import AfterValidator

ValuePath = tuple[str | int, ...]
_PATH = re.compile(r"(?:[^.\[\]]+|\[\d{1,9}\])(?:\.[^.\[\]]+|\[\d{1,9}\])*", re.ASCII)
_STEP = re.compile(r"\[(-?\d+)\]|([^.\[\]]+)", re.ASCII)
DEEPEST = 64


def parse_path(text: str, *, from_either_end: bool = False) -> ValuePath:
    """Splits a path into its keys and list positions. Raises ValueError."""
    if not _PATH.fullmatch(text.replace("[-", "[") if from_either_end else text):
        raise ValueError(f"'{text}' isn't a path like items, data.results or items[0].rows.")
    path = tuple(int(index) if index else key for index, key in _STEP.findall(text))
    if len(path) > DEEPEST:
        raise ValueError(f"A path has at most {DEEPEST} steps.")
    return path


def _is_a_path(text: str) -> str:
    parse_path(text)
    return text


def _is_a_path_from_either_end(text: str) -> str:
    parse_path(text, from_either_end=True)
    return text


PathText = Annotated[str, AfterValidator(_is_a_path)]
PathFromEitherEnd = Annotated[str, AfterValidator(_is_a_path_from_either_end)]
