"""`FROM {{ request }}`: every page, saved as a file for the product's reader."""

import threading
from dataclasses import dataclass, field
from pathlib import Path

from querylane_tui.core.connectors.file_sources import FileReader
from querylane_tui.core.connectors.filesystems.folder import LocalFolder
from querylane_tui.core.connectors.http.blanks import blanks_in
from querylane_tui.core.connectors.http.client import Client
from querylane_tui.core.connectors.http.each_row import RowRequests
from querylane_tui.core.connectors.http.pages import Page
from querylane_tui.core.connectors.http.paging import LostPlace, Pager
from querylane_tui.core.connectors.resource_settings import AS_FOR_FILES, FileSettings, RequestSettings
from querylane_tui.core.connectors.resources import Request, SourceFiles
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.problems import NodeError, Place
from querylane_tui.core.wording import counted, one_of
from querylane_tui.store.records import Provenance, Readings

_FILE = "#file"
_RESTARTS = 2


@dataclass
class _SavedPages:
    folder: Path
    count: int = 0
    stated_rows: int = 0
    """What the headers say of replies that aren't JSON, whose rows are counted only once they are read."""
    formats: set[str | None] = field(default_factory=set)
    encoding: str | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)

    def fetch(self, client: Client, notes: list[str], prefix: str = "page") -> None:
        for _ in range(_RESTARTS):
            try:
                return self._fetch_once(client, notes, prefix)
            except LostPlace:
                notes.append("A reply was lost, or the list changed between two pages, so reading started again.")
                for saved in self.folder.glob(f"{prefix} *"):
                    saved.unlink()
        return self._fetch_once(client, notes, prefix)

    def _fetch_once(self, client: Client, notes: list[str], prefix: str) -> None:
        count = 0
        pager = Pager(client, notes)
        for page in pager.pages():
            count += 1
            if page.rows != []:
                self._save(page, prefix)
        with self.lock:
            self.count += count
            if page.rows is None and pager.tally.total:
                self.stated_rows += pager.tally.total.number

    def _save(self, page: Page, prefix: str) -> None:
        (self.folder / f"{prefix} {page.number:07}{page.suffix}").write_bytes(page.content)
        self.formats.add(page.format)
        self.encoding = page.encoding


def read_request(
    cursor: Cursor, request: Request, folder: Path, notes: list[str], readings: Readings, rows: str | None = None
) -> tuple[str, Provenance]:
    """Fetches every page. Returns a query of the typed rows, and what is known of their columns. Raises NodeError.

    For a request that is made for each row, `rows` is what follows FROM in a query of those.
    """
    (folder / "pages").mkdir(parents=True)
    pages = _SavedPages(folder / "pages")
    paging_notes: list[str] = []
    requests = None
    with Client(request, cursor.cancelled, writes=False) as client:
        if rows is None:
            pages.fetch(client, paging_notes)
        else:
            requests = RowRequests(cursor, rows, blanks_in(request.settings, "row"))
            notes += requests.make(request, lambda each, prefix: pages.fetch(each, paging_notes, prefix))
    notes += [*dict.fromkeys(paging_notes), f"Read {counted(pages.count, 'page')} from {client.title}."]
    reader_notes: list[str] = []
    files = SourceFiles(
        _as_files(request.settings, pages, is_for_rows=bool(requests)), LocalFolder(pages.folder), lambda: Place("", 0)
    )
    reader = FileReader(cursor, files, folder / "read", reader_notes, readings, filename_as=_FILE, are_replies=True)
    select = reader.select()
    # The reader's first note names the saved pages, which mean nothing to the user.
    notes += reader_notes[1:]
    if pages.stated_rows:
        _require_the_stated_rows(cursor, select, pages.stated_rows, client.title)
    if requests:
        select = requests.beside_their_rows(select, _FILE)
    return select, Provenance(reader.provenance.from_json, reader.provenance.keys_are_columns)


def _require_the_stated_rows(cursor: Cursor, select: str, stated: int, title: str) -> None:
    (rows,) = cursor.one(f"SELECT count(*) FROM ({select})")
    if rows < stated:
        raise NodeError(
            f"{title}: The reply's headers say {counted(stated, 'row')}, and {rows:,} came."
            " To take it as it is, set max_pages = 1."
        )


def _as_files(settings: RequestSettings, pages: _SavedPages, *, is_for_rows: bool) -> FileSettings:
    select = settings.select
    if not pages.formats:
        (pages.folder / "page 0").write_bytes(b"[]")
        pages.formats.add("json")
        select = None
    if len(pages.formats) > 1:
        raise NodeError(
            f"The replies aren't all of one format. Set `format`: {one_of(sorted(each or 'zip' for each in pages.formats))}."
        )
    [format] = pages.formats
    return FileSettings.model_construct(
        path="*",
        format=format,
        select=select,
        encoding=pages.encoding,
        sheet=settings.sheet,
        member=settings.member,
        formulas=settings.formulas,
        filename=is_for_rows,
        **{name: getattr(settings, name) for name in AS_FOR_FILES - {"encoding"}},
    )
