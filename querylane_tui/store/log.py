"""The JSON log, shared by every process of a project."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from querylane_tui.store.locks import hold
from querylane_tui.store.records import now, to_json

ROTATE_AT_BYTES = 64 * 2**20
ROTATED_FILES_KEPT = 5


class JsonLog:
    def __init__(self, folder: Path, rotate_at: int = ROTATE_AT_BYTES) -> None:
        self.path = folder / "querylane.jsonl"
        self.echo: int | None = None
        """A file descriptor that gets each line too."""
        self._rotate_at = rotate_at
        folder.mkdir(exist_ok=True)
        self.path.touch()

    def write(self, context: Mapping[str, object], entries: Iterable[Mapping[str, object]]) -> None:
        """Appends a line for each entry, in one write, so the lines of different runs never mix."""
        logger = self._logger.bind(timestamp=now(), **context)
        lines = b"".join(logger.msg(**entry) + b"\n" for entry in entries)
        # Echo one line at a time, because a pipe keeps a short write whole.
        with suppress(OSError):
            if self.echo is not None:
                for line in lines.splitlines(keepends=True):
                    os.write(self.echo, line)
        with hold(self.path.parent / ".lock"):
            with self.path.open("a+b") as file:
                if file.tell():
                    file.seek(-1, 2)
                    if file.read(1) != b"\n":  # A killed writer left its last line open.
                        file.write(b"\n")
                file.write(lines)
                full = file.tell() >= self._rotate_at
            if full:
                self._rotate()

    @cached_property
    def _logger(self) -> Any:
        import structlog  # It takes 0.1 s to import, which a run without messages needn't pay.

        render = structlog.processors.JSONRenderer(lambda entry, default: to_json(entry))
        return structlog.BoundLogger(structlog.ReturnLogger(), processors=[render], context={})

    def _rotate(self) -> None:
        names = [self.path, *(self.path.with_suffix(f".jsonl.{n}") for n in range(1, ROTATED_FILES_KEPT + 1))]
        for newer, older in reversed(list(pairwise(names))):
            if newer.exists():
                newer.replace(older)
        self.path.touch()
