"""`FROM {{ request }}`: every page, saved as a file for the product's reader."""

import hashlib
import json
from pathlib import Path
from typing import Any

import httpx

from querylane_tui.core.connectors.files.reading import FileReader
from querylane_tui.core.connectors.http.client import Client
from querylane_tui.core.connectors.http.replies import Reply
from querylane_tui.core.connectors.resource_settings import AS_FOR_FILES, FileSettings, Format, RequestSettings
from querylane_tui.core.connectors.resources import Request, SourceFiles
from querylane_tui.core.engines.duck.cursor import Cursor
from querylane_tui.core.gates.paths import parse_path
from querylane_tui.core.problems import NodeError, Place
from querylane_tui.core.wording import counted
from querylane_tui.store.records import Provenance, to_json

_MISSING = object()
_FORMATS: dict[str, Format] = {"csv": "csv", "tab-separated": "tsv", "ndjson": "jsonl", "jsonl": "jsonl"}


def read_request(cursor: Cursor, request: Request, folder: Path, notes: list[str]) -> tuple[str, Provenance]:
    """Returns a query of the typed rows. Raises NodeError."""
    settings = request.settings
    folder.mkdir(parents=True)
    body = (
        None
        if settings.body is None
        else settings.body.encode()
        if isinstance(settings.body, str)
        else to_json(settings.body)
    )
    seen: set[object] = set()
    with Client(request, cursor.cancelled, writes=False) as client:
        url: httpx.URL | None = client.first
        if counter := settings.page or settings.offset:
            url = client.first.copy_set_param(counter, client.first.params.get(counter, "1" if settings.page else "0"))
        pages = 0
        while url:
            if url in seen or pages == settings.max_pages:
                cause = (
                    "leads back to an earlier one"
                    if url in seen
                    else "isn't the last. Raise `max_pages` if that is right"
                )
                raise NodeError(f"{client.title}: Page {pages} {cause}.")
            reply = client.send(url, body)
            format = next(
                (name for mark, name in _FORMATS.items() if mark in reply.headers.get("content-type", "").lower()),
                "json",
            )
            content, encoding = _in_utf8(client, reply, settings.encoding)
            document = _parse(client, reply, content) if format == "json" else None
            # An error is short, and may come under the content type that the rows would have had.
            client.refuse_reported_error(reply.document if format != "json" and len(content) < 2**16 else document)
            rows = _rows_of(client, reply, document, settings) if format == "json" else None
            if counter and rows and (digest := hashlib.sha256(repr(rows).encode()).digest()) in seen:
                raise NodeError(
                    f"{client.title}: Page {pages + 1} repeats an earlier one. Is `{counter}` the right parameter?"
                )
            seen |= {url, digest} if counter and rows else {url}
            if (
                not pages
                and (path := settings.next or (settings.cursor and settings.cursor.path))
                and _at(document, path) is _MISSING
            ):
                notes.append(f"The reply has no {path}, so it was taken as the only page.")
            if rows or not pages or format != "json":
                (folder / f"page {pages + 1:07}").write_bytes(content or b"[]" * (format == "json"))
                blank = not reply.body
            pages += 1
            url = _next_url(client, url, reply, document, rows, settings)
    reading = FileSettings.model_construct(
        path="page *",
        format=format,
        select=None if blank else settings.select,
        encoding=encoding,
        **{name: getattr(settings, name) for name in AS_FOR_FILES - {"encoding"}},
    )
    reader_notes: list[str] = []
    select = FileReader(
        cursor, SourceFiles(reading, folder, lambda: Place("", 0)), folder / "read", reader_notes
    ).select()
    notes += [f"Read {counted(pages, 'page')} from {client.title}.", *reader_notes[1:]]
    is_json = format in ("json", "jsonl")
    return select, Provenance(from_json=is_json, keys_are_columns=is_json)


def _in_utf8(client: Client, reply: Reply, told: str | None) -> tuple[bytes, str | None]:
    """The body and its encoding, which is None if neither the request nor the reply says."""
    encoding = told or reply.encoding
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
        what = "HTML" if reply.body.lstrip().startswith(b"<") else "cut short or isn't JSON"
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
    return rows if isinstance(rows, list) else [] if rows is None else [rows]


def _next_url(
    client: Client, url: httpx.URL, reply: Reply, document: Any, rows: list[Any] | None, settings: RequestSettings
) -> httpx.URL | None:
    if counter := settings.page or settings.offset:
        if not url.params[counter].isdecimal() or rows is None:
            raise NodeError(f"{client.title}: Counting pages needs JSON replies, and a whole number in `{counter}`.")
        return (
            url.copy_set_param(counter, int(url.params[counter]) + (1 if settings.page else len(rows)))
            if rows
            else None
        )
    if settings.cursor:
        token = _at(document, settings.cursor.path)
        return (
            None if token in (_MISSING, None, "", False) else client.first.copy_set_param(settings.cursor.param, token)
        )
    link = _at(document, settings.next) if settings.next else reply.next_link
    if link in (_MISSING, None, "", False):
        return None
    try:
        return reply.url.join(link)
    except (httpx.InvalidURL, TypeError):
        raise NodeError(f"{client.title}: What is at {settings.next or 'the Link header'} isn't a URL.") from None
