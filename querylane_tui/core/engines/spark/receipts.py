"""A result on a cluster has a receipt in the results folder: what history points to, and all that retention goes by.

Its first line is written before any row, so whatever a killed run left can be found. Its second makes it whole.
"""

import os
from pathlib import Path

import msgspec
from msgspec import Struct

from querylane_tui.core.problems import NodeError
from querylane_tui.store.files import sync

SUFFIX = ".spark"


class Part(Struct):
    """One table of a result."""

    folder: str
    schema: str
    """The schema, as Spark writes it in JSON."""
    rows: int
    is_sorted: bool


class Receipt(Struct):
    connection: str
    folder: str
    """The folder in the warehouse that was made for this result alone."""
    written_as: str
    """The receipt's own path, by which a copy of the project knows that the rows aren't its own."""
    session: str | None = None
    """The id of a session that may still be writing. A server goes on when its client is killed."""
    parts: dict[str, Part] | None = None
    """The result's tables, or None while a write may be under way."""

    @classmethod
    def read(cls, file: Path) -> "Receipt":
        try:
            *_, last, _ = file.read_bytes().split(b"\n")
            return msgspec.json.decode(last, type=cls)
        except (OSError, ValueError) as error:
            raise NodeError(
                f"A stored result can't be read; run its node again. {file.name} is missing or damaged."
            ) from error

    def is_a_copy(self, file: Path) -> bool:
        return os.path.exists(self.written_as) and not file.samefile(self.written_as)

    def forget_session(self, file: Path) -> None:
        self.session = None
        self.add_to(file)

    def add_to(self, file: Path) -> None:
        with file.open("ab") as receipt:
            receipt.write(msgspec.json.encode(self) + b"\n")
            receipt.flush()
            os.fsync(receipt.fileno())
        sync(file.parent)
