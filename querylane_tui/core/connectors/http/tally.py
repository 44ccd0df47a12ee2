"""Counts the rows that have arrived against what the replies say that there are."""

from querylane_tui.core.connectors.http.pages import Page, as_json, value_at
from querylane_tui.core.connectors.http.signs import Signs, Stated
from querylane_tui.core.wording import counted


class Tally:
    def __init__(self, *, believes_totals: bool) -> None:
        self.rows = 0
        self.pages = 0
        """The number of pages that had rows."""
        self.total: Stated | None = None
        """The least that any page has stated, since rows may be deleted while they are read."""
        self.last_page: Stated | None = None
        self.has_shrunk = False
        self._believes_totals = believes_totals
        self._last_rows = 0
        self._seen: set[int] = set()

    def add(self, page: Page, signs: Signs) -> None:
        rows = page.rows or []
        # Past the end, some APIs state a total of nothing.
        if self._believes_totals and signs.rows_inside is None and (rows or page.rows is None or page.number == 1):
            self._note_total(signs.total)
            self.last_page = signs.pages
        self.rows += len(rows)
        self.pages += page.rows != []
        self._last_rows = len(rows)

    def _note_total(self, total: Stated | None) -> None:
        # Some APIs count only for the first page, and say 0 on the others.
        if total is None or (self.total and not total.number):
            return
        if self.total and total.number < self.total.number:
            counts_the_rest = self.total.number - total.number == self._last_rows > 1
            is_of_the_page = not total.is_sure and self.total.number == self._last_rows
            self.has_shrunk |= not (counts_the_rest or is_of_the_page)
        self.total = min(total, self.total or total)

    def remember(self, page: Page) -> None:
        self._seen.update(map(_fingerprint, page.rows or ()))

    def has_seen_any(self, page: Page) -> bool:
        return not self._seen.isdisjoint(map(_fingerprint, page.rows or ()))

    @property
    def is_complete(self) -> bool:
        """Whether the replies have said how much there is, and that has arrived."""
        is_stated = bool(self.total and self.total.is_sure) or self.last_page is not None
        return is_stated and self.shortfall is None

    def is_confirmed_by(self, document: object) -> bool:
        """Whether a reply without rows bears out the number that has arrived, which so wasn't one page's."""
        if self.total is None:
            return False
        is_empty = document == {} and self.total.number == self.rows
        return is_empty or value_at(document, self.total.where) == str(self.rows)

    @property
    def shortfall(self) -> str | None:
        if self.total and self.rows < self.total.number:
            return f"The reply's `{self.total.where}` says {counted(self.total.number, 'row')}, and {self.rows:,} came."
        has_one_empty_page = self.last_page and self.last_page.number == 1
        # A list's total counts for more than its pages, some of which may be empty.
        if self.last_page and self.pages < self.last_page.number and not (has_one_empty_page or self._has_a_total):
            pages = counted(self.last_page.number, "page")
            return f"The reply's `{self.last_page.where}` says {pages}, and {self.pages:,} came."
        return None

    @property
    def _has_a_total(self) -> bool:
        return bool(self.total and self.total.is_sure)


def _fingerprint(row: object) -> int:
    """A row may change between two requests, and its id doesn't."""
    return hash(as_json(row.get("id", row) if isinstance(row, dict) else row))
