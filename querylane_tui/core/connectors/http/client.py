"""One request: its address, its credentials, its redirects and its retries."""

import asyncio
import json
import re
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Self

import httpx
from socksio import SOCKSError

from querylane_tui.core.connectors.credentials import credential_in, keys_in, login_in
from querylane_tui.core.connectors.http.proxies import proxy_for
from querylane_tui.core.connectors.http.replies import Reply, reported_error
from querylane_tui.core.connectors.resources import Request
from querylane_tui.core.connectors.tls import context_trusting
from querylane_tui.core.gates.paths import parse_path
from querylane_tui.core.problems import Cancelled, NodeError
from querylane_tui.core.redaction import Redactor

PAUSES = (0.5, 1, 2, 4)
LONGEST_RETRY_AFTER = 300
_TROUBLE = (httpx.HTTPError, httpx.InvalidURL, OSError, SOCKSError)
_NEVER_SENT = (httpx.ConnectError, httpx.UnsupportedProtocol, httpx.LocalProtocolError, httpx.ProxyError, SOCKSError)
_MOST_REDIRECTS = 10
_LONGEST_EXCERPT = 200
_PASSING_TROUBLE = {408, 429, 500, 502, 503, 504}


class MayHaveLanded(NodeError):
    """A write got no answer that says it was refused."""


class Client:
    """Methods block, and raise NodeError or Cancelled."""

    def __init__(self, request: Request, cancelled: threading.Event, *, writes: bool) -> None:
        settings, connection = request.settings, request.connection
        self.method = settings.method or ("POST" if writes or settings.body is not None else "GET")
        # As the user wrote it, since a connection's own address may be a secret, and without any login.
        address = re.sub(r"://[^/]*@", "://", settings.url.partition("?")[0])
        self.title = f"{self.method} " + " on ".join(filter(None, [address, connection.name if connection else None]))
        self._settings, self._cancelled, self._writes = settings, cancelled, writes
        self.idempotency_key: str | None = None
        """For the next request, unless its settings have their own."""
        self._has_connection = connection is not None
        try:
            self._home = httpx.URL(connection.get("url") or "") if connection else httpx.URL(settings.url)
            self.first = self._address(settings.url) if connection else self._home
            self.first = (
                self.first.copy_merge_params({key: _plain(value) for key, value in settings.query.items()})
                if settings.query
                else self.first
            )
            self._own_headers = httpx.Headers(settings.headers, encoding="utf-8")
            self._home_headers = httpx.Headers(connection.headers if connection else {}, encoding="utf-8")
            authority = connection and connection.path("sslrootcert")
            self._trusted = context_trusting(authority) if authority else httpx.create_ssl_context()
        except OSError as error:
            raise NodeError(f"{self.title}: Can't use `sslrootcert`: {error.strerror}.") from error
        except (httpx.InvalidURL, ValueError) as error:
            raise NodeError(f"{self.title}: {error}") from error
        secrets = {
            *(connection.secrets if connection else ()),
            *credential_in(self._own_headers.get("authorization", "")),
        }
        for url in map(str, (self._home, self.first)):
            secrets |= login_in(url) | keys_in(url, is_secret=False)
        self._redact = Redactor(secrets)
        self._by_proxy: dict[str | None, httpx.AsyncClient] = {}
        self._loop = asyncio.Runner()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._loop:
            for http in self._by_proxy.values():
                self._loop.run(http.aclose())

    def send(self, url: httpx.URL, body: bytes | None) -> Reply:
        """Returns only a successful reply."""
        for pause in (*PAUSES, None):
            try:
                reply = self._follow(url, body)
            except _TROUBLE as error:
                cause = (
                    f"No complete reply within {self._settings.timeout} s"
                    if isinstance(error, TimeoutError)
                    else _cause(error)
                )
                hopeless = (
                    not isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError | TimeoutError)
                    or "CERTIFICATE" in cause
                )
                if self._writes and not isinstance(error, _NEVER_SENT):
                    raise MayHaveLanded(f"{self.title}: {cause}.") from error
                if pause is None or hopeless:
                    raise NodeError(f"{self.title}: {cause}.") from error
            else:
                if reply.status < 300 or (self._writes and reply.status == 303):
                    return reply
                asked = _retry_after(reply.headers)
                refused = reply.status == 429 or (reply.status in (403, 503) and asked is not None)
                if (
                    pause is None
                    or not (refused or (not self._writes and reply.status in _PASSING_TROUBLE))
                    or (asked or 0) > LONGEST_RETRY_AFTER
                ):
                    failure = MayHaveLanded if self._writes and reply.status >= 500 and not refused else NodeError
                    wait = f" It asks us to wait {asked:.0f} s." if asked else ""
                    raise failure(
                        f"{self.title}: {reply.status} {httpx.codes.get_reason_phrase(reply.status)}.{wait}{self.excerpt(reply)}"
                    )
                pause = pause if asked is None else asked
            if self._cancelled.wait(pause):
                raise Cancelled
        raise AssertionError

    def probe(self) -> str:
        """One GET. An API's own address often has nothing to give, so only a refusal of our credentials is a failure."""
        try:
            reply = self._follow(self.first, None)
        except _TROUBLE as error:
            raise NodeError(f"{_cause(error)}.") from error
        answer = f"The server answered {reply.status} {httpx.codes.get_reason_phrase(reply.status)}."
        if reply.status in (401, 403):
            raise NodeError(answer)
        return answer

    def excerpt(self, reply: Reply) -> str:
        words = self._shortened(reply.body[:100_000].decode(reply.encoding or "utf-8", errors="replace"))
        return f" The reply: {words}" if words else ""

    def refuse_reported_error(self, document: Any) -> None:
        """A status of 200 doesn't mean success to every API."""
        error = None if self._settings.errors_are_data else reported_error(document)
        selected = parse_path(self._settings.select)[0] if self._settings.select else None
        if error is None or error[0] == selected:
            return
        key, said = error[0], self._shortened(json.dumps(error[1], ensure_ascii=False))
        failure = MayHaveLanded if self._writes and key.lower() == "errors" else NodeError
        raise failure(
            f"{self.title}: The reply reports an error: {said} If `{key}` is only data here, set `errors_are_data` to true."
        )

    def _shortened(self, text: str) -> str:
        words = " ".join(self._redact(text).split())
        return words[:_LONGEST_EXCERPT] + "…" if len(words) > _LONGEST_EXCERPT else words

    def _address(self, url: str) -> httpx.URL:
        """A relative URL goes after the connection's path, with or without a leading slash."""
        given = httpx.URL(url)
        if given.is_absolute_url:
            return given
        path, own = (each.raw_path.partition(b"?")[0] for each in (self._home, given))
        joined = self._home.copy_with(
            raw_path=path.rstrip(b"/") + b"/" + own.lstrip(b"/") if given.path.strip("/") else path
        )
        return joined.copy_with(query=b"&".join(filter(None, [self._home.query, given.query])) or None)

    def _follow(self, url: httpx.URL, body: bytes | None) -> Reply:
        method = self.method
        for _ in range(_MOST_REDIRECTS):
            reply = self._loop.run(self._unless_cancelled(method, url, body))
            if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
                return reply
            url = url.join(reply.headers["location"])
            if self._writes and (reply.status < 307 or _origin(url) != _origin(self.first)):
                return reply  # following would drop the rows, or hand them to someone else
            if reply.status == 303:
                method, body = "GET", None
        raise NodeError(f"{self.title}: More than {_MOST_REDIRECTS} redirects.")

    async def _unless_cancelled(self, method: str, url: httpx.URL, body: bytes | None) -> Reply:
        exchange = asyncio.ensure_future(
            asyncio.wait_for(self._exchange(method, url, body), float(self._settings.timeout))
        )
        while not exchange.done():
            await asyncio.wait([exchange], timeout=0.05)
            if self._cancelled.is_set() and exchange.cancel():
                await asyncio.wait([exchange])
                raise Cancelled
        return exchange.result()

    async def _exchange(self, method: str, url: httpx.URL, body: bytes | None) -> Reply:
        headers = httpx.Headers(
            {"User-Agent": "querylane-tui", "Accept": "application/json, */*;q=0.5"}, encoding="utf-8"
        )
        headers.update({"Content-Type": "application/json"} if body is not None else {})
        headers.update({"Idempotency-Key": self.idempotency_key} if self.idempotency_key else {})
        at_home = _origin(url) == _origin(self._home)
        headers.update(self._home_headers if at_home else {})
        headers.update(self._own_headers if _origin(url) == _origin(self.first) else {})
        if at_home and self._home.userinfo:
            url = url.copy_with(userinfo=self._home.userinfo)
        if missing := {
            key: value
            for key, value in self._home.params.items()
            if at_home and self._has_connection and key not in url.params
        }:
            url = url.copy_merge_params(missing)
        http = self._http_for(url)
        http.cookies.clear()  # a cookie knows no port, so it could cross to another origin
        async with http.stream(method, url, headers=headers, content=body) as response:
            received = bytearray()
            async for chunk in response.aiter_bytes():
                received += chunk
                if len(received) > self._settings.max_megabytes * 2**20:
                    raise NodeError(
                        f"{self.title}: The reply is larger than {self._settings.max_megabytes} MB. Page it, or raise `max_megabytes`."
                    )
            return Reply(url, response.status_code, response.headers, bytes(received), response.charset_encoding)

    def _http_for(self, url: httpx.URL) -> httpx.AsyncClient:
        try:
            proxy = proxy_for(url)
            if proxy not in self._by_proxy:
                transport = httpx.AsyncHTTPTransport(verify=self._trusted, proxy=proxy)
                self._by_proxy[proxy] = httpx.AsyncClient(timeout=None, transport=transport)
        except httpx.InvalidURL:  # its text could quote the proxy's password
            raise NodeError(f"{self.title}: The proxy that the environment names isn't a URL.") from None
        except ValueError as error:
            raise NodeError(f"{self.title}: {error}.") from error
        return self._by_proxy[proxy]


def _plain(value: object) -> str | list[str]:
    return (
        [str(_plain(each)) for each in value]
        if isinstance(value, list)
        else str(value).lower()
        if isinstance(value, bool)
        else str(value)
    )


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _cause(error: BaseException) -> str:
    if isinstance(error, httpx.LocalProtocolError):  # its text quotes the header
        return "A header holds a line break or another character that can't be sent"
    if isinstance(error, httpx.ProxyError | SOCKSError):
        return f"The proxy didn't connect us: {str(error).rstrip('.')}"
    while (inner := error.__cause__ or error.__context__) and isinstance(error, httpx.ConnectError | OSError) | (
        not str(error)
    ):
        error = inner
    return (str(error) or "The connection was lost").rstrip(".")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    told = headers.get("retry-after", "").strip()
    try:
        return (
            float(told)
            if told.replace(".", "", 1).isdecimal()
            else max((parsedate_to_datetime(told) - datetime.now(UTC)).total_seconds(), 0)
        )
    except (ValueError, TypeError):
        return None
