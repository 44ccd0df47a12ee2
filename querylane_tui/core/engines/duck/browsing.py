"""Reads a stored result, beside any number of writers and other readers."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from querylane_tui.core.engines.duck.attachments import Attachments, files_of
from querylane_tui.core.engines.duck.cursor import Cursor, open_instance
from querylane_tui.core.engines.duck.values import row_json_sql, row_text_sql
from querylane_tui.core.sql.quoting import identifier

Cells = tuple[str | None, ...]


class StoredTable:
    """Methods raise NodeError. The file stays readable while this is open, even if retention removes it."""

    def __init__(self, file: Path, table: str) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="querylane-"))
        self._instance = open_instance(self.scratch / "spill", folders=[self.scratch], files=files_of(file))
        self.cursor = Cursor(self._instance)
        try:
            self.table = f"{Attachments(self._instance).read(file)}.{identifier(table)}"
            self.columns = self.cursor.describe(f"FROM {self.table}")
            self.rows: int = self.cursor.one(f"SELECT count(*) FROM {self.table}")[0]
        except BaseException:
            self.close()
            raise

    def texts(self, limit: int | None = None) -> Iterator[list[Cells]]:
        return self.cursor.stream(f"SELECT {row_text_sql(self.columns)} FROM {self._first(limit)}")

    def json_rows(self, limit: int | None = None) -> Iterator[list[str]]:
        for batch in self.cursor.stream(f"SELECT {row_json_sql(self.columns)} FROM {self._first(limit)}"):
            yield [text for (text,) in batch]

    def close(self) -> None:
        self.cursor.close()
        self._instance.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _first(self, limit: int | None) -> str:
        return f'{self.table} AS "#"' + ("" if limit is None else f" LIMIT {limit}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
