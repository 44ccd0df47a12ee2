"""A change to a project's files: applied only if they are as they were read, and undone the same way."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from querylane_tui.core.problems import BadRequest
from querylane_tui.core.project.toml_file import read_text
from querylane_tui.store.files import write_atomically

if TYPE_CHECKING:
    from querylane_tui.core.editing.toml_editor import TomlEditor


class ChangedOutside(BadRequest):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} has changed on disk since, so it was left as it is.")


def text_on_disk(root: Path, name: str) -> str | None:
    """Returns a file's text, or None if there is no such file. Raises InvalidProject."""
    if not (root / name).exists():
        return None
    return read_text(root, name)


class Change:
    """The texts of some files before and after, by their path in the project. None stands for no file."""

    def __init__(self, root: Path, summary: str = "") -> None:
        self.root = root
        self.summary = summary
        self.before: dict[str, str | None] = {}
        self.after: dict[str, str | None] = {}

    def read(self, name: str) -> str | None:
        if name not in self.before:
            self.before[name] = text_on_disk(self.root, name)
        return self.after.get(name, self.before[name])

    def write(self, name: str, text: str | None) -> None:
        self.read(name)
        self.after[name] = text

    @contextmanager
    def toml(self, name: str) -> Iterator["TomlEditor"]:
        from querylane_tui.core.editing.toml_editor import TomlEditor  # tomlkit isn't needed to start

        editor = TomlEditor(name, self.read(name) or "")
        unedited = editor.text
        yield editor
        if editor.text != unedited:
            self.write(name, editor.text)

    def apply(self) -> None:
        """Writes the files. Raises ChangedOutside or OSError."""
        for name in self.after:
            if text_on_disk(self.root, name) != self.before[name]:
                raise ChangedOutside(name)
        # Delete last, so that a moved file is never gone before its copy is there.
        for name, text in sorted(self.after.items(), key=lambda item: item[1] is None):
            path = self.root / name
            if text is not None:
                write_atomically(path, _in_the_style_of(path, text))
                continue
            path.unlink(missing_ok=True)
            with suppress(OSError):  # a folder that isn't empty stays
                for folder in Path(name).parents[:-2]:
                    (self.root / folder).rmdir()

    def inverse(self) -> "Change":
        undo = Change(self.root, self.summary)
        undo.before = dict(self.after)
        undo.after = {name: self.before[name] for name in self.after}
        return undo


def _in_the_style_of(path: Path, text: str) -> bytes:
    """Keeps a file's BOM and Windows line ends, so that a save shows in git as the lines that changed."""
    old = path.read_bytes() if path.exists() else b""
    if b"\r\n" in old:
        text = text.replace("\n", "\r\n")
    if old.startswith(codecs.BOM_UTF8):
        return text.encode("utf-8-sig")
    return text.encode()
