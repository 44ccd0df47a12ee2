"""What a reply says: its text, its next page, and whether it reports an error."""

import codecs
import json
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from email.utils import parsedate_to_datetime

import httpx

from querylane_tui.core.problems import NodeError

# RFC 8288: a target in angle brackets, then parameters, whose quoted values may hold any character.
_PARAMETER = re.compile(r"""\s*;\s*([^\s=;,]*)\s*(?:=\s*("(?:[^"\\]|\\.)*"|[^;,]*))?""")
_LINK = re.compile(rf"<([^>]*)>((?:{_PARAMETER.pattern})*+)")
_RANGE_OF_ROWS = re.compile(r"(?!bytes)(?:\w+ )?(?:\d+-\d+|\*)/(\d{1,18})")
_SECONDS = re.compile(r"\d+(?:\.\d*)?", re.ASCII)
_FAILED = re.compile(r"(?i)fail(ed|ure)?|(\w+_)?(error|denied|limit)|invalid_\w+")
_GRAPHQL = {"data", "errors", "extensions"}
_NUMBER = re.compile(r"-?[\d.]+(?:[eE][-+]?\d+)?")
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949", "big5": "cp950"}
"""For each of these labels, the wider encoding that servers really send and browsers read."""


class Refusal(NodeError):
    """The server answered with a status that another try wouldn't change."""

    def __init__(self, text: str, status: int) -> None:
        super().__init__(text)
        self.status = status


@dataclass(frozen=True)
class Reply:
    url: httpx.URL
    status: int
    headers: httpx.Headers
    body: bytes
    charset: str | None
    follows_a_lost_one: bool = False
    """Whether the server may have answered an earlier try, whose reply didn't reach us."""

    @property
    def next_link(self) -> str | None:
        for link in _LINK.finditer(self.headers.get("link", "")):
            # Of a parameter that is given twice, the first counts.
            given = {name.lower(): value.strip("\"' ").lower() for name, value in _PARAMETER.findall(link[2])[::-1]}
            # Sentry links onward from its last page too, and says that nothing is there.
            if "next" in given.get("rel", "").split() and given.get("results") != "false":
                return link[1].strip()
        return None

    @property
    def range_total(self) -> str | None:
        """The total of a `Content-Range` that counts rows, and not bytes."""
        found = _RANGE_OF_ROWS.fullmatch(self.headers.get("content-range", ""))
        return found[1] if found else None

    @property
    def retry_after(self) -> float | None:
        """The seconds that the server asks us to wait."""
        header = self.headers.get("retry-after", "").strip()
        if _SECONDS.fullmatch(header):
            return float(header)
        with suppress(ValueError, TypeError):
            return max(parsedate_to_datetime(header).timestamp() - time.time(), 0)
        for prefix in ("x-ratelimit-", "x-rate-limit-", "ratelimit-"):
            reset = self.headers.get(f"{prefix}reset", "").strip()
            is_used_up = self.status == 429 or self.headers.get(f"{prefix}remaining", "").strip() == "0"
            if is_used_up and _SECONDS.fullmatch(reset):
                return _seconds_until(float(reset))
        return None

    @property
    def file_name(self) -> str:
        """The name that the server gives the download, or else the last part of its URL."""
        header = Message()
        header["content-disposition"] = self.headers.get("content-disposition", "")
        return header.get_filename() or self.url.path.rpartition("/")[2]

    @property
    def document(self) -> object:
        """The reply as JSON, whatever its content type says, or None if it isn't one JSON value."""
        try:
            return json.loads(self.body.decode(self.encoding or "utf-8", errors="replace").removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            return None

    @property
    def encoding(self) -> str | None:
        """Python's name for the charset. It is None if the reply names none, and the file reader then decides."""
        try:
            name = codecs.lookup(self.charset or "").name
        except LookupError:
            return None
        if name not in ("iso8859-1", "ascii"):
            return _SUPERSETS.get(name, name)
        # Many servers say these by default, whatever they send, and browsers take both for Windows-1252.
        with suppress(UnicodeError):
            self.body.decode()
            return "utf-8"
        return "cp1252"


def _seconds_until(reset: float) -> float:
    """APIs give a rate limit's end in seconds from now, or as a time in seconds or milliseconds since 1970."""
    if reset < 10**9:
        return reset
    moment = reset / 1000 if reset > 10**12 else reset
    return max(moment - time.time(), 0) + 1


def reported_error(document: object) -> tuple[str, object] | None:
    """If a reply with a good status says that the request failed, returns the key that says so, and its value."""
    if isinstance(document, list):  # only a batch of GraphQL or JSON-RPC replies; any other list is rows
        is_a_batch = all(isinstance(each, dict) and ("jsonrpc" in each or each.keys() <= _GRAPHQL) for each in document)
        if not is_a_batch:
            return None
        return next(filter(None, map(reported_error, document)), None)
    if not isinstance(document, dict):
        return None
    is_a_record = "id" in document and "jsonrpc" not in document  # such as a task, with its own error
    for key, value in document.items():
        is_a_count = type(value) in (int, float) or (isinstance(value, str) and _NUMBER.fullmatch(value))
        if value and not is_a_count and (key.lower() == "errors" or (key.lower() == "error" and not is_a_record)):
            return key, value
        if value and len(document) == 1 and re.fullmatch("(?i)error.?message", key):
            return key, value
    # A job's own status may be "error" too, so it counts only beside a list that is empty.
    says_why = _FAILED.fullmatch(str(document.get("status"))) or document.get("error_message")
    if says_why and not is_a_record and [] in document.values():
        return "status" if "status" in document else "error_message", document
    is_an_error_code = any(re.fullmatch(r"[45]\d{2,5}", str(document.get(key))) for key in ("code", "statusCode"))
    if is_an_error_code and not is_a_record and any(value in (None, [], {}) for value in document.values()):
        return "code" if "code" in document else "statusCode", document
    if document.get("message") == "NOTOK":
        return "message", document
    denials = (key for key in document if key.lower() in ("ok", "success") and document[key] is False)
    return next(((key, document) for key in denials), None)
