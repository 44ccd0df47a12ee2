"""Follows a request from its first page to its last. An end that can't be told from a loss of rows is an error."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import httpx

from querylane_tui.core.connectors.http.client import Client
from querylane_tui.core.connectors.http.overlap import LastRowKey, pushed_over
from querylane_tui.core.connectors.http.pages import MISSING, Number, Page, as_json, read_page, value_at, without_rows
from querylane_tui.core.connectors.http.replies import Refusal
from querylane_tui.core.problems import NodeError, TransientError
from querylane_tui.core.sql.paths import parse_path
from querylane_tui.store.records import to_json

_NOTHING = (MISSING, None, "", False)
_POINTS_ONWARD = re.compile(r"(?i)(has|is)?[-_]?(next|more)[-_]?(page)?[-_]?(cursor|token|url|uri|link)?")
_FLAGS = {"true": True, "1": True, "false": False, "0": False, "none": False}


class LostPlace(TransientError):
    """The server may have moved past a page that never arrived. Only starting again surely gives every row."""


class _Ask(NamedTuple):
    url: httpx.URL
    body: bytes | None


class Pager:
    """Its methods raise NodeError or Cancelled."""

    def __init__(self, client: Client, notes: list[str]) -> None:
        self._client = client
        self._settings = client.settings
        self._notes = notes
        self._counter = self._settings.page or self._settings.offset
        self._token: Any = None
        """The cursor of the latest request."""
        self._last_row = LastRowKey.of(self._settings)

    def pages(self) -> Iterator[Page]:
        ask: _Ask | None = self._first()
        asked: set[_Ask] = set()
        seen: dict[bytes, int] = {}
        last: Page | None = None
        while ask:
            page = self._fetch(ask, last)
            if page is None or self._is_a_repeat(page, seen, cursor_stayed=ask in asked):
                return
            following = self._following(ask, page)
            if self._last_row and following == ask:
                self._require_the_end(self._last_row, page, last)
                following = None
            if self._may_have_skipped(page, ask, following, asked):
                raise LostPlace(
                    f"{self._client.title}: Page {page.number} was lost, and asking again may have skipped it."
                )
            asked.add(ask)
            # A scroll's cursor stays while its rows move on. Any other way back would repeat rows.
            if following in asked and not (following == ask and self._settings.cursor):
                raise self._error(f"Page {page.number} leads back to an earlier one.")
            if following and page.number == self._settings.max_pages:
                raise self._error(f"Page {page.number} isn't the last. Raise `max_pages` if that is right.")
            yield self._without_overlap(page, last)
            ask = following
            last = page

    def _first(self) -> _Ask:
        url = self._client.first
        if self._counter:
            url = url.copy_set_param(self._counter, url.params.get(self._counter, "1" if self._settings.page else "0"))
        body = self._settings.body
        if body is None and self._settings.cursor and self._settings.cursor.place == "body":
            body = {}
        if body is None:
            return _Ask(url, None)
        return _Ask(url, body.encode() if isinstance(body, str) else to_json(body))

    def _fetch(self, ask: _Ask, last: Page | None) -> Page | None:
        """Returns None for a 404 after the last page. For a token or a link, it more likely means that one has expired."""
        try:
            reply = self._client.send(*ask)
        except Refusal as refusal:
            may_be_the_end = (self._counter or self._last_row) and not self._settings.more
            if refusal.status == 404 and last and may_be_the_end:
                self._end_at_a_404(last)
                return None
            if last:
                raise NodeError(f"{str(refusal).rstrip('.')}. That was page {last.number + 1}.") from None
            raise
        return read_page(self._client, reply, last.number + 1 if last else 1)

    def _end_at_a_404(self, last: Page) -> None:
        sign = _sign_of_more(last.document)
        if sign and value_at(last.document, sign) is True:
            raise self._error(f"Page {last.number + 1} wasn't found (404), though `{sign}` said that there is more.")
        self._notes.append("A page that wasn't found (404) was taken as the end.")

    def _without_overlap(self, page: Page, last: Page | None) -> Page:
        if not (last and last.rows and page.rows):
            return page
        repeated = []
        if self._last_row:
            if self._last_row.may_have_hidden_rows(last.rows, page.rows):
                raise self._error(
                    f"Rows of page {last.number} share their cursor, so the next page may have passed over some. "
                    "Page by a value that is unique."
                )
            repeated = self._last_row.repeated(last.rows, page.rows)
        elif self._counter:
            repeated = pushed_over(last.rows, page.rows)
        return without_rows(page, self._settings.select, repeated)

    def _is_a_repeat(self, page: Page, seen: dict[bytes, int], *, cursor_stayed: bool) -> bool:
        """Whether a cursor that stays has given the last page once more. Any other repeat is an error."""
        cursor = self._settings.cursor
        parameter = cursor.param if cursor else self._counter
        if self._last_row or not (parameter and page.rows):
            return False
        first = seen.setdefault(hashlib.sha256(repr(page.rows).encode()).digest(), page.number)
        if first == page.number:
            return False
        if cursor_stayed and 1 < first == page.number - 1 and not self._settings.more:
            return True
        # Pages of equal rows may be right, as long as a token moves on.
        if cursor and not cursor_stayed and self._cursor_moves(page):
            return False
        raise self._error(f"Page {page.number} repeats an earlier one. Is `{parameter}` the right parameter?")

    def _cursor_moves(self, page: Page) -> bool:
        assert self._settings.cursor
        return bool(value_at(page.document, self._settings.cursor.path) != self._token)

    def _require_the_end(self, key: LastRowKey, page: Page, last: Page | None) -> None:
        """The page ends with the id that was asked for. Only a short page that holds nothing else is surely the last."""
        cursor = self._settings.cursor
        assert cursor and page.rows
        if not key.is_the_same_throughout(page.rows):
            raise self._error(f"Page {page.number} repeats an earlier one. Is `{cursor.param}` the right parameter?")
        is_short = len(page.rows) == 1 or (last is not None and len(page.rows) < len(last.rows or ()))
        if self._has_more(page) or not is_short:
            raise self._error(
                f"Paging can't get past page {page.number}: all its rows have the value at {cursor.path}. "
                "Page by a value that is unique, or ask for larger pages."
            )

    def _may_have_skipped(self, page: Page, ask: _Ask, following: _Ask | None, asked: set[_Ask]) -> bool:
        """A scroll's server keeps the place itself, so asking again after a lost reply gives the page after it."""
        if self._counter or self._last_row or page.number == 1 or not page.reply.follows_a_lost_one:
            return False
        if following:
            return following == ask
        # At the second page, no token or link has yet been seen to move.
        return ask in asked or page.number == 2

    def _following(self, ask: _Ask, page: Page) -> _Ask | None:
        has_more = self._has_more(page)
        if has_more is False:
            return None
        following = (
            self._by_counter(ask, page, has_more) if self._counter else self._by_link_or_cursor(ask, page, has_more)
        )
        if has_more and following is None:
            raise self._error(f"Page {page.number} says that there is more, and not where. Check `cursor` or `next`.")
        return following

    def _has_more(self, page: Page) -> bool | None:
        if not self._settings.more:
            return None
        flag = value_at(page.document, self._settings.more)
        if flag is MISSING and page.rows == []:
            return False
        if str(flag).lower() not in _FLAGS:
            raise self._error(f"Page {page.number} has no true or false at {self._settings.more}.")
        return _FLAGS[str(flag).lower()]

    def _by_counter(self, ask: _Ask, page: Page, has_more: bool | None) -> _Ask | None:
        assert self._counter
        reached = ask.url.params[self._counter]
        if not reached.isdecimal() or page.rows is None:
            raise self._error(f"Counting pages needs JSON replies, and a whole number in `{self._counter}`.")
        if not page.rows and not (has_more and self._settings.page):
            return None
        step = 1 if self._settings.page else len(page.rows)
        return ask._replace(url=ask.url.copy_set_param(self._counter, int(reached) + step))

    def _by_link_or_cursor(self, ask: _Ask, page: Page, has_more: bool | None) -> _Ask | None:
        cursor = self._settings.cursor
        path = cursor.path if cursor else self._settings.next
        found = value_at(page.document, path) if path else page.reply.next_link
        is_from_a_list = "[-" in (path or "")
        if found in _NOTHING and is_from_a_list and page.rows:
            raise self._error(f"Page {page.number} has rows, and nothing at {path}.")
        if found is MISSING and page.number == 1 and not is_from_a_list:
            self._refuse_a_sign_of_more(page, path or "")
            self._notes.append(f"The reply has no {path}, so it was taken as the only page.")
        if found in _NOTHING:
            if not path and page.number == 1:
                self._refuse_to_stop_unasked(page)
            return None
        if cursor:
            following = self._with_cursor(found)
            has_ended = following == ask and not page.rows
            return None if has_ended else following
        try:
            return ask._replace(url=page.reply.url.join(found))
        except (httpx.InvalidURL, TypeError):
            raise self._error(f"What is at {path or 'the Link header'} isn't a URL.") from None

    def _refuse_a_sign_of_more(self, page: Page, path: str) -> None:
        """A last page may lack the path. One that points onward under another name shows that the path is wrong."""
        for holder in (page.document, value_at(page.document, path.rpartition(".")[0] or None)):
            sign = _sign_of_more(holder)
            if sign:
                raise self._error(f"Page 1 has nothing at {path}, but its `{sign}` shows that there is more.")

    def _refuse_to_stop_unasked(self, page: Page) -> None:
        """The request has no paging, so a reply that points onward beside its rows would be cut short."""
        select = self._settings.select
        if not (select and page.rows) or self._settings.more or self._settings.max_pages == 1:
            return
        sign = _sign_of_more(page.document)
        if sign and sign != parse_path(select)[0]:
            raise self._error(
                f"The reply's `{sign}` shows that there are more pages. To read them, set `next`, `cursor`, `page` or `offset`. "
                "To read only the first, set max_pages = 1."
            )

    def _with_cursor(self, token: Any) -> _Ask:
        cursor = self._settings.cursor
        assert cursor
        self._token = token
        first = self._first()
        if cursor.place == "query":
            text = token if isinstance(token, str) else as_json(token)
            return first._replace(url=first.url.copy_set_param(cursor.param, str(text)))
        try:
            body = json.loads(first.body or b"{}", parse_float=Number, parse_int=Number)
            *parents, last = parse_path(cursor.param)
            holder = body
            for step in parents:
                holder = holder[step] if isinstance(step, int) else holder.setdefault(step, {})
            holder[last] = token
        except (ValueError, TypeError, LookupError, AttributeError):
            raise self._error(f"The body isn't a JSON object that can take the cursor at {cursor.param}.") from None
        return first._replace(body=as_json(body).encode())

    def _error(self, text: str) -> NodeError:
        return NodeError(f"{self._client.title}: {text}")


def _sign_of_more(holder: object) -> str | None:
    """Returns a key such as `has_more` or `next_cursor` whose value points to another page."""
    for key, value in holder.items() if isinstance(holder, dict) else ():
        if _POINTS_ONWARD.fullmatch(key) and value and _FLAGS.get(str(value).lower(), True):
            return str(key)
    return None
