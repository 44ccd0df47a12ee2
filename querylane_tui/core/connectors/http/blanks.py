"""`{{ secret.NAME }}` and `{{ row.COLUMN }}` in a request, which are filled in only as it is sent.

Until then each is its name between two NULs. No other value may hold a NUL, so none can pose as a blank.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

from querylane_tui.core.connectors.resource_settings import RequestSettings
from querylane_tui.store.records import to_json

KINDS = ("secret", "row")
_BLANK = re.compile("\0((?:secret|row)\\.[^\0]+)\0")
_SETTINGS = ("url", "query", "headers", "body")


def blank(name: str) -> str:
    return f"\0{name}\0"


def as_written(text: str) -> str:
    return _BLANK.sub(r"{{ \1 }}", text)


def blanks_in(settings: RequestSettings, kind: str, names: tuple[str, ...] = _SETTINGS) -> list[str]:
    """Returns the secrets or the columns that these settings name."""
    found: list[str] = []
    for name in names:
        _map_texts(getattr(settings, name), lambda text: found.extend(_BLANK.findall(text)))
    return list(dict.fromkeys(each.partition(".")[2] for each in found if each.startswith(f"{kind}.")))


def filled(settings: RequestSettings, values: Mapping[str, Any]) -> RequestSettings:
    """`values` are by a blank's whole name. Raises ValueError."""

    def fill(text: str, escape: Callable[[str], str] = str) -> str:
        return _BLANK.sub(lambda match: escape(_text(values[match[1]])), text)

    def fill_json(text: str) -> Any:
        """A value that is nothing but a blank keeps its type."""
        whole = _BLANK.fullmatch(text)
        return values[whole[1]] if whole else fill(text)

    body = settings.body
    changes = {
        "url": fill(settings.url, url_segment),
        "query": _map_texts(settings.query, fill),
        "headers": _map_texts(settings.headers, fill),
        "body": fill(body, in_json_text) if isinstance(body, str) else _map_texts(body, fill_json),
    }
    return settings.model_copy(update=changes)


def url_segment(text: str) -> str:
    # Quoting leaves dots alone, so these two must be refused.
    if text in (".", ".."):
        raise ValueError(f"'{text}' would lead to another folder. A value in a path must be one plain name.")
    return quote(text, safe="")


def in_json_text(text: str) -> str:
    return json.dumps(text)[1:-1]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def _map_texts(value: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(value, dict):
        return {key: _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
