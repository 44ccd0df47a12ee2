"""`FROM {{ request }}`: every page, saved as a file for the product's reader."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from querylane_tui.core.connectors.file_sources import FileReader
from querylane_tui.core.connectors.filesystems.folder import LocalFolder
from querylane_tui.core.connectors.formats.registry import FORMATS
from querylane_tui.core.connectors.http.client import Client
from querylane_tui.core.connectors.http.replies import Reply
from querylane_tui.core.connectors.resource_settings import AS_FOR_FILES, FileSettings, RequestSettings
from querylane_tui.core.connectors.resources import Request, SourceFiles
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.problems import NodeError, Place
from querylane_tui.core.sql.paths import parse_path
from querylane_tui.core.wording import counted
from querylane_tui.store.records import Provenance, to_json

_MISSING = object()


@dataclass(frozen=True)
class _Page:
    number: int
    reply: Reply
    format: str
    content: bytes
    encoding: str | None
    document: object = None
    rows: list[object] | None = None
    """The rows of a JSON page. Other formats aren't parsed until they are saved."""


def read_request(cursor: Cursor, request: Request, folder: Path, notes: list[str]) -> tuple[str, Provenance]:
    """Fetches every page. Returns a query of the typed rows, and what is known of their columns. Raises NodeError."""
    settings = request.settings
    folder.mkdir(parents=True)
    with Client(request, cursor.cancelled, writes=False) as client:
        for page in _pages(client, settings, notes):
            if page.rows != [] or page.number == 1:
                (folder / f"page {page.number:07}").write_bytes(page.content)
                last_saved = page
    file_settings = FileSettings.model_construct(
        path="page *",
        format=page.format,
        select=settings.select if last_saved.reply.body else None,
        encoding=page.encoding,
        **{name: getattr(settings, name) for name in AS_FOR_FILES - {"encoding"}},
    )
    reader_notes: list[str] = []
    files = SourceFiles(file_settings, LocalFolder(folder), lambda: Place("", 0))
    reader = FileReader(cursor, files, folder / "read", reader_notes)
    select = reader.select()
    # The reader's first note names the saved pages, which mean nothing to the user.
    notes += [f"Read {counted(page.number, 'page')} from {client.title}.", *reader_notes[1:]]
    return select, Provenance(reader.provenance.from_json, reader.provenance.keys_are_columns)


def _pages(client: Client, settings: RequestSettings, notes: list[str]) -> Iterator[_Page]:
    body = _encoded(settings.body)
    counter = settings.page or settings.offset
    url: httpx.URL | None = client.first
    if counter:
        start = "1" if settings.page else "0"
        url = client.first.copy_set_param(counter, client.first.params.get(counter, start))
    seen_urls: set[httpx.URL] = set()
    seen_rows: set[bytes] = set()
    while url:
        fetched = len(seen_urls)
        if url in seen_urls:
            raise NodeError(f"{client.title}: Page {fetched} leads back to an earlier one.")
        if fetched == settings.max_pages:
            raise NodeError(f"{client.title}: Page {fetched} isn't the last. Raise `max_pages` if that is right.")
        seen_urls.add(url)
        page = _read_page(client, client.send(url, body), fetched + 1, settings)
        if counter and page.rows:
            digest = hashlib.sha256(repr(page.rows).encode()).digest()
            if digest in seen_rows:
                raise NodeError(
                    f"{client.title}: Page {page.number} repeats an earlier one. Is `{counter}` the right parameter?"
                )
            seen_rows.add(digest)
        link_path = settings.cursor.path if settings.cursor else settings.next
        if page.number == 1 and link_path and _at(page.document, link_path) is _MISSING:
            notes.append(f"The reply has no {link_path}, so it was taken as the only page.")
        yield page
        url = _next_url(client, url, page.reply, page.document, page.rows, settings)


def _encoded(body: object) -> bytes | None:
    if body is None:
        return None
    if isinstance(body, str):
        return body.encode()
    return to_json(body)


def _read_page(client: Client, reply: Reply, number: int, settings: RequestSettings) -> _Page:
    content_type = reply.headers.get("content-type", "").lower()
    named = (name for name, each in FORMATS.items() if any(part in content_type for part in each.content_types))
    format = next(named, "json")
    content, encoding = _in_utf8(client, reply, settings.encoding)
    if format != "json":
        # An error is short, and may come under the content type that the rows would have had.
        if len(content) < 2**16:
            client.refuse_reported_error(reply.document)
        return _Page(number, reply, format, content, encoding)
    document = _parse(client, reply, content)
    client.refuse_reported_error(document)
    rows = _rows_of(client, reply, document, settings)
    return _Page(number, reply, format, content or b"[]", encoding, document, rows)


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
        return json.loads(content or "[]", parse_float=str, parse_int=str)
    except UnicodeError:
        raise NodeError(f"{client.title}: The reply isn't UTF-8, and doesn't say what it is. Set `encoding`.") from None
    except (ValueError, RecursionError):
        if reply.body.lstrip().startswith(b"<"):
            what = "HTML"
        else:
            what = "cut short or isn't JSON"
        raise NodeError(f"{client.title}: Expected JSON, but the reply is {what}.{client.excerpt(reply)}") from None


def _at(document: Any, path: str | None) -> Any:
    if isinstance(document, dict) and path in document:  # such as `@odata.nextLink`
        return document[path]
    try:
        for step in parse_path(path) if path else ():
            document = None if document is None else document[step]
    except (KeyError, IndexError, TypeError):
        return _MISSING
    return document


def _rows_of(client: Client, reply: Reply, document: Any, settings: RequestSettings) -> Any:
    rows = _at(document, settings.select) if reply.body else []
    if rows is _MISSING:
        raise NodeError(f"{client.title}: Path {settings.select} is not in the reply.{client.excerpt(reply)}")
    if (settings.page or settings.offset) and not isinstance(rows, list | None):
        raise NodeError(f"{client.title}: To tell an empty page, `select` must lead to the list of rows.")
    if isinstance(rows, list):
        return rows
    if rows is None:
        return []
    return [rows]


def _next_url(
    client: Client, url: httpx.URL, reply: Reply, document: Any, rows: list[Any] | None, settings: RequestSettings
) -> httpx.URL | None:
    counter = settings.page or settings.offset
    if counter:
        if not url.params[counter].isdecimal() or rows is None:
            raise NodeError(f"{client.title}: Counting pages needs JSON replies, and a whole number in `{counter}`.")
        if not rows:
            return None
        return url.copy_set_param(counter, int(url.params[counter]) + (1 if settings.page else len(rows)))
    if settings.cursor:
        token = _at(document, settings.cursor.path)
        if token in (_MISSING, None, "", False):
            return None
        return client.first.copy_set_param(settings.cursor.param, token)
    if settings.next:
        link = _at(document, settings.next)
    else:
        link = reply.next_link
    if link in (_MISSING, None, "", False):
        return None
    try:
        return reply.url.join(link)
    except (httpx.InvalidURL, TypeError):
        raise NodeError(f"{client.title}: What is at {settings.next or 'the Link header'} isn't a URL.") from None
