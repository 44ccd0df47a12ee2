"""One reply, read as far as paging needs."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from querylane_tui.core.connectors.formats.refusals import is_a_refusal
from querylane_tui.core.connectors.formats.registry import FORMATS, format_to_read
from querylane_tui.core.connectors.http.client import Client
from querylane_tui.core.connectors.http.replies import Reply
from querylane_tui.core.connectors.resource_settings import RequestSettings
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.paths import parse_path

MISSING = object()
_PACKED = {b"\x1f\x8b": ".gz", b"PK\x03\x04": ".zip", b"\x28\xb5\x2f\xfd": ".zst", b"\xfd7zXZ": ".xz"}


class NoRows(NodeError):
    """The reply has nothing where `select` leads."""

    def __init__(self, text: str, document: object) -> None:
        super().__init__(text)
        self.document = document


class Number(str):
    """A number of a reply, as it is written there."""


@dataclass(frozen=True)
class Page:
    number: int
    reply: Reply
    format: str | None
    """It is None for a zip, whose file has its own."""
    content: bytes
    encoding: str | None
    document: object = None
    rows: list[object] | None = None
    """The rows of a JSON page. Other formats aren't parsed until they are saved."""
    is_a_list: bool = True
    """Whether the rows are a list, and not one record."""

    @property
    def suffix(self) -> str:
        """That of its compression, if it has any."""
        return "" if self.format and FORMATS[self.format].is_compressed else _packing_of(self.reply)


def _packing_of(reply: Reply) -> str:
    # Text can start as bzip2 does.
    if reply.body.startswith(b"BZh") and reply.body[4:10] == b"1AY&SY":
        return ".bz2"
    return next((suffix for start, suffix in _PACKED.items() if reply.body.startswith(start)), "")


def read_page(client: Client, reply: Reply, number: int) -> Page:
    settings = client.settings
    format = settings.format or _format_of(reply)
    if _packing_of(reply) == ".zip" and not FORMATS[format].is_compressed:
        return Page(number, reply, settings.format, reply.body, settings.encoding)
    if FORMATS[format].is_compressed or _packing_of(reply):
        _refuse_an_error_in_place_of_a_file(client, reply)
        return Page(number, reply, format, reply.body, None if FORMATS[format].is_compressed else settings.encoding)
    content, encoding = _in_utf8(client, reply, settings.encoding)
    if format != "json":
        _refuse_an_error_in_place_of_a_file(client, reply)
        return Page(number, reply, format, content, encoding)
    document = _parse(client, reply, content)
    client.refuse_reported_error(document)
    if not (settings.select or settings.errors_are_data) and is_a_refusal(document):
        raise NodeError(
            f"{client.title}: The reply has a refusal in the place of rows.{client.excerpt(reply)}"
            " If it is a record, set `errors_are_data` to true."
        )
    rows = _rows_of(client, reply, document, settings)
    found = value_at(document, settings.select)
    if found is MISSING:
        content = b""
    is_a_list = found is MISSING or isinstance(found, list | None)
    return Page(number, reply, format, content or b"[]", encoding, document, rows, is_a_list)


def without_rows(page: Page, select: str | None, places: Sequence[int]) -> Page:
    """Returns a JSON page without the rows at these places, which are in order."""
    if not places:
        return page
    document = json.loads(page.content, parse_float=Number, parse_int=Number)
    rows = value_at(document, select)
    for place in reversed(places):
        del rows[place]
    return replace(page, content=as_json(document).encode(), rows=rows)


def as_json(value: Any) -> str:
    """Writes a parsed reply, or a part of one, with every number as it came."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(as_json, value))}]"
    if isinstance(value, Number | Decimal):
        return str(value)
    return json.dumps(value, default=str)


def _format_of(reply: Reply) -> str:
    content_type = reply.headers.get("content-type", "").lower()
    for name, each in FORMATS.items():
        if any(part in content_type for part in each.content_types):
            return name
    by_name = format_to_read(reply.file_name) or "json"
    # An API's address may end in anything, and a login page may stand where a file should.
    is_no_table = "json" in content_type or "html" in content_type or reply.body.lstrip().startswith((b"[{", b"{"))
    if is_no_table and FORMATS[by_name].family != "json":
        return "json"
    return by_name


def _refuse_an_error_in_place_of_a_file(client: Client, reply: Reply) -> None:
    """An error is short, and may come under the content type that the rows would have had."""
    if reply.body[:200].lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise NodeError(f"{client.title}: Expected a file, but the reply is HTML.{client.excerpt(reply)}")
    if len(reply.body) < 2**16:
        client.refuse_reported_error(reply.document)


def _in_utf8(client: Client, reply: Reply, named: str | None) -> tuple[bytes, str | None]:
    """Returns the body as UTF-8, and its encoding. That is None if neither the request nor the reply names one."""
    encoding = named or reply.encoding
    if encoding is None:
        return reply.body, None
    try:
        return reply.body.decode(encoding).removeprefix("\ufeff").encode(), "utf_8"
    except (UnicodeError, LookupError):
        raise NodeError(f"{client.title}: The reply isn't {encoding} text throughout. Set `encoding`.") from None


def _parse(client: Client, reply: Reply, content: bytes) -> Any:
    try:
        return json.loads(content or "[]", parse_float=Number, parse_int=Number)
    except UnicodeError:
        raise NodeError(f"{client.title}: The reply isn't UTF-8, and doesn't say what it is. Set `encoding`.") from None
    except (ValueError, RecursionError):
        if reply.body.lstrip().startswith(b"<"):
            what = "HTML"
        else:
            what = "cut short or isn't JSON"
        raise NodeError(f"{client.title}: Expected JSON, but the reply is {what}.{client.excerpt(reply)}") from None


def value_at(document: Any, path: str | None) -> Any:
    if isinstance(document, dict) and path in document:  # such as `@odata.nextLink`
        return document[path]
    try:
        for step in parse_path(path, from_either_end=True) if path else ():
            document = None if document is None else document[step]
    except (KeyError, IndexError, TypeError):
        return MISSING
    return document


def _counts_nothing(document: object) -> bool:
    """Whether the reply has only a count of 0, as Gmail's `{"resultSizeEstimate": 0}` has."""
    if not isinstance(document, dict) or len(document) != 1:
        return False
    [(name, value)] = document.items()
    if name == "meta":
        return _counts_nothing(value)
    return value == "0" and re.search("(?i)size|count|total", name) is not None


def _only_points_onward(document: object, settings: RequestSettings) -> bool:
    """Whether the reply has the way to the next page, and nothing in which rows could be."""
    path = settings.cursor.path if settings.cursor else settings.next
    if not (path and isinstance(document, dict)) or any(isinstance(each, dict | list) for each in document.values()):
        return False
    return value_at(document, path) not in (MISSING, None, "")


def _rows_of(client: Client, reply: Reply, document: Any, settings: RequestSettings) -> Any:
    rows = value_at(document, settings.select) if reply.body else []
    # Some APIs leave an empty list out of the object that would hold it.
    parent = (settings.select or "").rpartition(".")[0]
    if rows is MISSING and ((parent and value_at(document, parent) == {}) or _counts_nothing(document)):
        return []
    if rows is MISSING and _only_points_onward(document, settings):
        return []
    if rows is MISSING:
        raise NoRows(f"{client.title}: Path {settings.select} is not in the reply.{client.excerpt(reply)}", document)
    if (settings.page or settings.offset) and not isinstance(rows, list | None):
        raise NodeError(
            f"{client.title}: To tell an empty page, `select` must lead to the list of rows.{client.excerpt(reply)}"
        )
    if isinstance(rows, list):
        return rows
    if rows is None:
        return []
    return [rows]
