"""Unsaved text and the user's place, kept on disk so that a dropped connection loses neither."""

import hashlib
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from querylane_tui.store.files import write_atomically
from querylane_tui.store.records import from_json, to_json


class Draft(Struct, frozen=True):
    file: str
    base: str | None
    """The file's text when the editing began."""
    text: str


class Bookmark(Struct, frozen=True):
    environment: str | None = None
    job: str | None = None
    node: str | None = None


class Drafts:
    def __init__(self, state_folder: Path) -> None:
        self._folder = state_folder / "drafts"
        self._bookmark = state_folder / "bookmark.json"
        self._unwritten: set[str] = set()
        self.by_file: dict[str, Draft] = {}
        for path in self._folder.glob("*.json"):
            with suppress(OSError, msgspec.DecodeError):
                draft = from_json(path.read_bytes(), Draft)
                self.by_file[draft.file] = draft
        self.bookmark = Bookmark()
        with suppress(OSError, msgspec.DecodeError):
            self.bookmark = from_json(self._bookmark.read_bytes(), Bookmark)
        self._written_bookmark = self.bookmark

    @property
    def texts(self) -> dict[str, str]:
        return {file: draft.text for file, draft in self.by_file.items()}

    def put(self, draft: Draft) -> None:
        if draft.text == (draft.base or ""):
            self.drop(draft.file)
        else:
            self.by_file[draft.file] = draft
            self._unwritten.add(draft.file)

    def drop(self, file: str) -> None:
        if self.by_file.pop(file, None):
            self._unwritten.add(file)

    def flush(self) -> None:
        """Writes the changes to disk. Raises OSError."""
        for file in list(self._unwritten):
            path = self._folder / f"{hashlib.sha256(file.encode(errors='replace')).hexdigest()[:24]}.json"
            if file in self.by_file:
                write_atomically(path, to_json(self.by_file[file]))
            else:
                path.unlink(missing_ok=True)
            self._unwritten.discard(file)
        if self.bookmark != self._written_bookmark:
            write_atomically(self._bookmark, to_json(self.bookmark))
            self._written_bookmark = self.bookmark
