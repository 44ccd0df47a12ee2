"""One request: its address, its credentials, its redirects and its retries."""

import asyncio
import json
import re
import threading
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Self

import httpx
from socksio import SOCKSError

from querylane_tui.core.connectors.credentials import credential_in, keys_in, login_in
from querylane_tui.core.connectors.http.proxies import proxy_for
from querylane_tui.core.connectors.http.replies import Reply, reported_error
from querylane_tui.core.connectors.resources import Request
from querylane_tui.core.connectors.tls import context_trusting
from querylane_tui.core.problems import Cancelled, NodeError, PassingTrouble
from querylane_tui.core.redaction import Redactor
from querylane_tui.core.sql.paths import parse_path

PAUSES = (0.5, 1, 2, 4)
LONGEST_RETRY_AFTER = 300
_TROUBLE = (httpx.HTTPError, httpx.InvalidURL, OSError, SOCKSError)
_NEVER_SENT = (httpx.ConnectError, httpx.UnsupportedProtocol, httpx.LocalProtocolError, httpx.ProxyError, SOCKSError)
_MOST_REDIRECTS = 10
_LONGEST_EXCERPT = 200
_PASSING_TROUBLE = {408, 429, 500, 502, 503, 504}


class MayHaveLanded(PassingTrouble):
    """A write got no answer that says it was refused."""


class _WorthRetrying(PassingTrouble):
    def __init__(self, text: str, retry_after: float | None = None) -> None:
        super().__init__(text)
        self.retry_after = retry_after


class Client:
    """Sends the requests of one `request` value. Methods block, and raise NodeError or Cancelled."""

    def __init__(self, request: Request, cancelled: threading.Event, *, writes: bool) -> None:
        settings = request.settings
        connection = request.connection
        usual_method = "POST" if writes or settings.body is not None else "GET"
        self.method = settings.method or usual_method
        # Show the URL as the user wrote it, without any login. A connection's own address may be a secret.
        shown = [re.sub(r"://[^/]*@", "://", settings.url.partition("?")[0])]
        if connection:
            shown.append(connection.name)
        self.title = f"{self.method} " + " on ".join(filter(None, shown))
        self._settings = settings
        self._cancelled = cancelled
        self._writes = writes
        self.idempotency_key: str | None = None
        """The key for the next request, unless its settings have their own."""
        self._has_connection = connection is not None
        try:
            if connection:
                self._home = httpx.URL(connection.get("url") or "")
                self.first = self._address(settings.url)
            else:
                self._home = httpx.URL(settings.url)
                self.first = self._home
            if settings.query:
                self.first = self.first.copy_merge_params({key: _plain(value) for key, value in settings.query.items()})
            self._own_headers = httpx.Headers(settings.headers, encoding="utf-8")
            self._home_headers = httpx.Headers(connection.headers if connection else {}, encoding="utf-8")
            authority = connection and connection.path("sslrootcert")
            if authority:
                self._trusted = context_trusting(authority)
            else:
                self._trusted = httpx.create_ssl_context()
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
        """Returns a successful reply, trying again where that is safe."""
        for pause in PAUSES:
            try:
                return self._send_once(url, body)
            except _WorthRetrying as failure:
                seconds = pause if failure.retry_after is None else failure.retry_after
            if self._cancelled.wait(seconds):
                raise Cancelled
        return self._send_once(url, body)

    def _send_once(self, url: httpx.URL, body: bytes | None) -> Reply:
        try:
            reply = self._follow(url, body)
        except _TROUBLE as error:
            raise self._no_reply(error) from error
        if reply.status < 300 or (self._writes and reply.status == 303):
            return reply
        raise self._bad_status(reply)

    def _no_reply(self, error: Exception) -> NodeError:
        if isinstance(error, TimeoutError):
            cause = f"No complete reply within {self._settings.timeout} s"
        else:
            cause = _cause(error)
        text = f"{self.title}: {cause}."
        if self._writes and not isinstance(error, _NEVER_SENT):
            return MayHaveLanded(text)
        may_pass = isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError | TimeoutError)
        if may_pass and "CERTIFICATE" not in cause:
            return _WorthRetrying(text)
        return NodeError(text)

    def _bad_status(self, reply: Reply) -> NodeError:
        retry_after = _retry_after(reply.headers)
        text = f"{self.title}: {reply.status} {httpx.codes.get_reason_phrase(reply.status)}."
        if retry_after:
            text += f" It asks us to wait {retry_after:.0f} s."
        text += self.excerpt(reply)
        # A server that limits our rate hasn't acted on the request, so even a write can be sent again.
        is_throttled = reply.status == 429 or (reply.status in (403, 503) and retry_after is not None)
        may_pass = is_throttled or (not self._writes and reply.status in _PASSING_TROUBLE)
        if may_pass and (retry_after or 0) <= LONGEST_RETRY_AFTER:
            return _WorthRetrying(text, retry_after)
        if self._writes and reply.status >= 500 and not is_throttled:
            return MayHaveLanded(text)
        if may_pass or reply.status >= 500:
            return PassingTrouble(text)
        return NodeError(text)

    def probe(self) -> str:
        """Tests the connection with one GET.

        An API's own address often has nothing to give, so only a refusal of our credentials is a failure.
        """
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
        if not words:
            return ""
        return f" The reply: {words}"

    def refuse_reported_error(self, document: object) -> None:
        """Raises NodeError if the reply's JSON reports an error. A status of 200 doesn't mean success to every API."""
        if self._settings.errors_are_data:
            return
        error = reported_error(document)
        if error is None:
            return
        key, details = error
        if self._settings.select and key == parse_path(self._settings.select)[0]:
            return
        said = self._shortened(json.dumps(details, ensure_ascii=False))
        text = f"{self.title}: The reply reports an error: {said} If `{key}` is only data here, set `errors_are_data` to true."
        # GraphQL's `errors` can come with a partial success.
        if self._writes and key.lower() == "errors":
            raise MayHaveLanded(text)
        raise NodeError(text)

    def _shortened(self, text: str) -> str:
        words = " ".join(self._redact(text).split())
        if len(words) > _LONGEST_EXCERPT:
            return words[:_LONGEST_EXCERPT] + "…"
        return words

    def _address(self, url: str) -> httpx.URL:
        """Returns a request's whole URL.

        A relative one goes after the connection's path, with or without a leading slash.
        """
        given = httpx.URL(url)
        if given.is_absolute_url:
            return given
        path, own = (each.raw_path.partition(b"?")[0] for each in (self._home, given))
        if given.path.strip("/"):
            path = path.rstrip(b"/") + b"/" + own.lstrip(b"/")
        joined = self._home.copy_with(raw_path=path)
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
                method = "GET"
                body = None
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
        if body is not None:
            headers["Content-Type"] = "application/json"
        if self.idempotency_key:
            headers["Idempotency-Key"] = self.idempotency_key
        at_home = _origin(url) == _origin(self._home)
        if at_home:
            headers.update(self._home_headers)
        if _origin(url) == _origin(self.first):
            headers.update(self._own_headers)
        if at_home and self._home.userinfo:
            url = url.copy_with(userinfo=self._home.userinfo)
        missing = {
            key: value
            for key, value in self._home.params.items()
            if at_home and self._has_connection and key not in url.params
        }
        if missing:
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
    if isinstance(value, list):
        return [str(_plain(each)) for each in value]
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _cause(error: BaseException) -> str:
    if isinstance(error, httpx.LocalProtocolError):  # its text quotes the header
        return "A header holds a line break or another character that can't be sent"
    if isinstance(error, httpx.ProxyError | SOCKSError):
        return f"The proxy didn't connect us: {str(error).rstrip('.')}"
    # httpx wraps the system's error, which says more.
    while isinstance(error, httpx.ConnectError | OSError) or not str(error):
        inner = error.__cause__ or error.__context__
        if inner is None:
            break
        error = inner
    return (str(error) or "The connection was lost").rstrip(".")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    header = headers.get("retry-after", "").strip()
    try:
        if header.replace(".", "", 1).isdecimal():
            return float(header)
        return max((parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds(), 0)
    except (ValueError, TypeError):
        return None
