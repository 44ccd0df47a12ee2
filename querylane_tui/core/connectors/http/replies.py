"""What a reply says: its text, its next page, and whether it reports an error."""

import codecs
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import httpx

# RFC 8288: a target in angle brackets, then parameters, whose quoted values may hold any character.
_PARAMETER = re.compile(r"""\s*;\s*([^\s=;,]*)\s*(?:=\s*("(?:[^"\\]|\\.)*"|[^;,]*))?""")
_LINK = re.compile(rf"<([^>]*)>((?:{_PARAMETER.pattern})*+)")


@dataclass(frozen=True)
class Reply:
    url: httpx.URL
    status: int
    headers: httpx.Headers
    body: bytes
    charset: str | None

    @property
    def next_link(self) -> str | None:
        for link in _LINK.finditer(self.headers.get("link", "")):
            relations = [value for name, value in _PARAMETER.findall(link[2]) if name.lower() == "rel"]
            if relations and "next" in relations[0].strip("\"' ").lower().split():
                return link[1].strip()
        return None

    @property
    def encoding(self) -> str | None:
        """Python's name for the charset. None leaves it to the reader of files, as for one without a label."""
        try:
            name = codecs.lookup(self.charset or "").name
        except LookupError:
            return None
        if name not in ("iso8859-1", "ascii"):
            return name
        # Many servers say these by default, whatever they send, and browsers take both for Windows-1252.
        with suppress(UnicodeError):
            self.body.decode()
            return "utf-8"
        return "cp1252"


def reported_error(document: Any) -> str | None:
    """The key by which a reply with a good status says that the request failed."""
    if not isinstance(document, dict):
        return None
    errors = document.get("errors")
    if errors and isinstance(errors, list | dict | bool):  # GraphQL, JSON:API, Elasticsearch
        return "errors"
    if document.get("error") and (len(document) == 1 or "jsonrpc" in document):
        return "error"
    return next((key for key in ("ok", "success") if document.get(key) is False), None)
