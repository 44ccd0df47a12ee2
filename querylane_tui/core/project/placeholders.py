"""`{{ run_date:%Y%m%d }}`, `{{ var.region }}` and the like, inside a path, a URL or another setting."""

import glob
import re
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from typing import Any

from querylane_tui.core.connectors.http.blanks import KINDS, blank, in_json_text, url_segment

Lookup = Callable[[str], Any]
"""Returns the value of a name. Raises ValueError."""
_PLACEHOLDER = re.compile(r"\{\{\s*([^{}:]*?)\s*(?::([^{}]*?))?\s*\}\}")


def fill_resource(type: str, value: Any, lookup: Lookup) -> dict[str, Any]:
    """Returns a resource's table with its placeholders filled. Raises ValueError.

    Whatever a value holds, it stays one path segment or one escaped value.
    """
    main = {"request": "url", "table": "name"}.get(type, "path")
    escapes: dict[str, Callable[[str], str]] = {
        "path": _glob_segment if type == "file" else _one_segment,
        "url": url_segment,
        "name": _one_word,
        "body": in_json_text,
    }

    def replacement(match: re.Match[str], escape: Callable[[str], str]) -> str:
        kind, dot, _ = match[1].partition(".")
        if type == "request" and dot and kind in KINDS:
            if match[2]:
                raise ValueError(f"{match[0]} takes no format. Make the text in the node that has the rows.")
            return blank(match[1])
        text = _text(match, lookup, escape)
        if "\0" in text:
            raise ValueError(f"{match[0]} holds a NUL character.")
        return text

    def filled(item: Any, escape: Callable[[str], str]) -> Any:
        if isinstance(item, dict):
            return {key: filled(inner, str) for key, inner in item.items()}
        if isinstance(item, list):
            return [filled(inner, str) for inner in item]
        if isinstance(item, str):
            return _PLACEHOLDER.sub(lambda match: replacement(match, escape), item)
        return item

    table = {main: value} if isinstance(value, str) else value
    wanted = (main, "query", "headers", "body", "sheet")
    return {key: filled(item, escapes.get(key, str)) if key in wanted else item for key, item in table.items()}


def names_in(value: Any) -> set[str]:
    """Returns the names in a setting's placeholders, however deep they are."""
    if isinstance(value, dict):
        return names_in(list(value.values()))
    if isinstance(value, list):
        return {name for item in value for name in names_in(item)}
    if not isinstance(value, str):
        return set()
    return {match[1] for match in _PLACEHOLDER.finditer(value)}


def _text(match: re.Match[str], lookup: Lookup, escape: Callable[[str], str]) -> str:
    value = lookup(match[1])
    format = match[2]
    if format and not isinstance(value, date):
        raise ValueError(f"{match[0]}: Only a date or a time takes a format.")
    if format:
        # A slash in the format is the user's own, so it stays a separator.
        return "/".join(map(escape, value.strftime(format).split("/")))
    if isinstance(value, list | dict):
        raise ValueError(f"{match[0]} is a list or a table, which can't stand inside text.")
    if isinstance(value, date):
        return escape(value.isoformat())
    if isinstance(value, Decimal):
        return escape(f"{value:f}")
    if isinstance(value, bool):
        return escape(str(value).lower())
    return escape(str(value))


def _one_segment(text: str) -> str:
    if text in ("", ".", "..") or re.search(r"^~|[/\\\0]", text):
        raise ValueError(f"'{text}' would lead to another folder. A value in a path must be one plain name.")
    return text


def _glob_segment(text: str) -> str:
    return glob.escape(_one_segment(text))


def _one_word(text: str) -> str:
    if re.search('[."]', text):
        raise ValueError(f"'{text}' would name another schema. A value in a table's name can't hold a dot or a quote.")
    return text
