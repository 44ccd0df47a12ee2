"""The console's text and its past queries, which last from one start to the next."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from querylane_tui.core.queries.credentials import without_credentials
from querylane_tui.store.files import draft_of, replacing
from querylane_tui.store.locks import hold
from querylane_tui.store.records import from_json, now, to_json

QUERIES_KEPT = 1000
_LONGEST_KEPT = 100_000


class PastQuery(Struct, frozen=True):
    text: str
    at: str


class _Stored(Struct):
    text: str = ""
    queries: list[PastQuery] = []
    """The oldest first."""


class ConsoleHistory:
    """Methods that write raise OSError."""

    def __init__(self, state_folder: Path) -> None:
        self._file = state_folder / "console.json"
        self._lock = state_folder / "locks" / "console"
        self._written_text: str | None = None
        self._text: str | None = None

    @property
    def text(self) -> str:
        """What the console's editor holds."""
        if self._text is None:
            self._text = self._read().text
            self._written_text = self._text
        return self._text

    @text.setter
    def text(self, text: str) -> None:
        self._text = text

    def queries(self) -> list[PastQuery]:
        """Returns the past queries, the latest first."""
        return self._read().queries[::-1]

    def remember(self, query: str, redact: Callable[[str], str]) -> None:
        query = without_credentials(redact(query))
        with hold(self._lock):
            stored = self._read()
            others = [each for each in stored.queries if each.text != query]
            if len(query) <= _LONGEST_KEPT:
                stored.queries = [*others, PastQuery(query, now())][-QUERIES_KEPT:]
            self._write(stored)

    def flush(self, redact: Callable[[str], str]) -> None:
        if self._text is None or self._text == self._written_text:
            return
        with hold(self._lock):
            self._write(_Stored(without_credentials(redact(self._text)), self._read().queries))
        self._written_text = self._text

    def _read(self) -> _Stored:
        with suppress(OSError, msgspec.DecodeError):
            return from_json(self._file.read_bytes(), _Stored)
        return _Stored()

    def _write(self, stored: _Stored) -> None:
        with replacing(draft_of(self._file)) as draft:
            draft.touch(0o600)
            draft.write_bytes(to_json(stored))
