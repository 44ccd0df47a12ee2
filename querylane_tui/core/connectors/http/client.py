"""One request: its address, its credentials, its redirects and its retries."""

import asyncio
import json
import re
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import httpx
from socksio import SOCKSError

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.credentials import credential_in, keys_in, login_in
from querylane_tui.core.connectors.http.blanks import as_written, blanks_in, filled
from querylane_tui.core.connectors.http.bodies import unpacked
from querylane_tui.core.connectors.http.oauth import access_token
from querylane_tui.core.connectors.http.pacing import Pace
from querylane_tui.core.connectors.http.proxies import proxy_for
from querylane_tui.core.connectors.http.replies import Refusal, Reply, reported_error
from querylane_tui.core.connectors.resource_settings import RequestSettings
from querylane_tui.core.connectors.resources import Request
from querylane_tui.core.connectors.tls import context_trusting
from querylane_tui.core.problems import Cancelled, NodeError, TransientError
from querylane_tui.core.redaction import Redactor
from querylane_tui.core.sql.paths import parse_path

PAUSES = (0.5, 1, 2, 4)
LONGEST_RETRY_AFTER = 300
_TROUBLE = (httpx.HTTPError, httpx.InvalidURL, OSError, SOCKSError)
_NEVER_SENT = (httpx.ConnectError, httpx.UnsupportedProtocol, httpx.LocalProtocolError, httpx.ProxyError, SOCKSError)
_MOST_REDIRECTS = 10
_LONGEST_EXCERPT = 200
_PASSING_TROUBLE = {408, 429, 500, 502, 503, 504}


class MayHaveLanded(TransientError):
    """A write got no answer that says it was refused."""


class _WorthRetrying(TransientError):
    def __init__(self, text: str, retry_after: float | None = None, *, may_have_been_served: bool) -> None:
        super().__init__(text)
        self.may_have_been_served = may_have_been_served
        self.retry_after = retry_after


class Client:
    """Sends the requests of one `request` value. Methods block, and raise NodeError or Cancelled."""

    def __init__(self, request: Request, cancelled: threading.Event, *, writes: bool, pace: Pace | None = None) -> None:
        """A request that is made for each row needs `aim` before each."""
        settings = request.settings
        connection = request.connection and request.connection.opened()
        usual_method = "POST" if writes or settings.body is not None or _pages_in_its_body(settings) else "GET"
        self.method = settings.method or usual_method
        self.idempotency_key: str | None = None
        """The key for the next request, unless its settings have their own."""
        self.title = self._title_of(settings, connection)
        self.settings = settings
        """With the blanks filled in."""
        self.has_a_secret_body = bool(blanks_in(settings, "secret", ("body",)))
        self._request = request
        self._connection = connection
        self._cancelled = cancelled
        self._writes = writes
        self._pace = pace or Pace(float(settings.per_second or 0), cancelled)
        self._token: str | None = None
        try:
            self._home_headers = httpx.Headers(connection.headers if connection else {}, encoding="utf-8")
            authority = connection and connection.authority
            self._trusted = context_trusting(authority) if authority else httpx.create_ssl_context()
        except OSError as error:
            raise NodeError(f"{self.title}: Can't use `sslrootcert`: {error.strerror}.") from error
        if not request.for_each:
            self.aim({})
        self._by_proxy: dict[str | None, httpx.AsyncClient] = {}
        self._loop = asyncio.Runner()

    def aim(self, row: Mapping[str, Any]) -> None:
        """Fills in the request's blanks, from this row and from the connection's secrets."""
        connection = self._connection
        written = self._request.settings
        values = {f"row.{name}": value for name, value in row.items()}
        values |= {
            f"secret.{name}": value for name, value in (connection.table("secrets") if connection else {}).items()
        }
        self.title = self._title_of(written, connection)
        if row:
            self.title += f" for {', '.join(f'{name} = {value}' for name, value in row.items())}"
        try:
            self.settings = settings = filled(written, values)
            self._home = httpx.URL((connection.get("url") or "") if connection else settings.url)
            self.first = self._address(settings.url) if connection else self._home
            if settings.query:
                self.first = self.first.copy_merge_params({key: _plain(value) for key, value in settings.query.items()})
            self._own_headers = httpx.Headers(settings.headers, encoding="utf-8")
        except (httpx.InvalidURL, ValueError) as error:
            raise NodeError(f"{self.title}: {error}") from error
        if blanks_in(written, "secret") and _origin(self.first) != _origin(self._home):
            raise NodeError(f"{self.title}: A connection's secrets go only to its own server.")
        secrets = {
            *(connection.secrets if connection else ()),
            *credential_in(self._own_headers.get("authorization", "")),
        }
        for url in map(str, (self._home, self.first)):
            secrets |= login_in(url) | keys_in(url, is_secret=False)
        self._redact = Redactor(secrets)

    def _title_of(self, settings: RequestSettings, connection: Connection | None) -> str:
        # Show the URL as the user wrote it, without any login. A connection's own address may be a secret.
        shown = [re.sub(r"://[^/]*@", "://", as_written(settings.url).partition("?")[0])]
        if connection:
            shown.append(connection.name)
        return f"{self.method} " + " on ".join(filter(None, shown))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with self._loop:
            for http in self._by_proxy.values():
                self._loop.run(http.aclose())

    def send(self, url: httpx.URL, body: bytes | None) -> Reply:
        """Returns a successful reply, trying again where that is safe."""
        one_was_lost = False
        for pause in PAUSES:
            try:
                return replace(self._send_once(url, body), follows_a_lost_one=one_was_lost)
            except _WorthRetrying as failure:
                one_was_lost |= failure.may_have_been_served
                self._pace.hold(pause if failure.retry_after is None else failure.retry_after)
        return replace(self._send_once(url, body), follows_a_lost_one=one_was_lost)

    def _send_once(self, url: httpx.URL, body: bytes | None) -> Reply:
        try:
            reply = self._logged_in(url, body)
        except _TROUBLE as error:
            raise self._no_reply(error) from error
        if not self._writes:
            self._refuse_a_part(reply)
        if reply.status < 300 or (self._writes and reply.status == 303):
            return reply
        raise self._bad_status(reply)

    def _refuse_a_part(self, reply: Reply) -> None:
        if reply.status == 202:
            raise TransientError(f"{self.title}: 202 Accepted, so the result isn't ready yet.{self.excerpt(reply)}")
        # A range of rows that states their total is judged by that.
        if reply.status == 206 and not reply.range_total and self.settings.max_pages != 1:
            raise NodeError(f"{self.title}: 206 Partial Content. To take that part as it is, set max_pages = 1.")

    def probe_page(self, url: httpx.URL, body: bytes | None) -> Reply | None:
        """Asks for a page that may not exist. Returns None for any error status, since some servers answer 500."""
        try:
            reply = self._logged_in(url, body)
        except _TROUBLE:
            return self.send(url, body)
        if reply.status in (429, 502, 503, 504):
            return self.send(url, body)
        return reply if reply.status == 200 else None

    def _logged_in(self, url: httpx.URL, body: bytes | None) -> Reply:
        self._pace.wait()
        if not (self._connection and self._connection.table("oauth")):
            return self._follow(url, body)
        self._token = access_token(self._connection, self._post_to_the_token_server)
        reply = self._follow(url, body)
        # A server may end a token early. It hasn't acted on the request then, so even a write can be sent again.
        if reply.status == 401 and _origin(reply.url) == _origin(self._home):
            self._token = access_token(self._connection, self._post_to_the_token_server, refused=self._token)
            self._pace.wait()
            return self._follow(url, body)
        return reply

    def _post_to_the_token_server(self, url: str, headers: Mapping[str, str], body: bytes) -> Reply:
        assert self._connection
        settings = RequestSettings(
            url=url.strip(), method="POST", headers=dict(headers), query={}, timeout=self.settings.timeout
        )
        with Client(Request(settings, None), self._cancelled, writes=False) as client:
            client.title = f"Asking for a token for {self._connection.name}"
            client.has_a_secret_body = True
            client._trusted = self._trusted
            client._redact = self._redact
            try:
                return client.send(client.first, body)
            except _WorthRetrying as failure:  # it has had its tries
                raise TransientError(str(failure)) from None

    def _no_reply(self, error: Exception) -> NodeError:
        if isinstance(error, TimeoutError):
            cause = f"No complete reply within {self.settings.timeout} s"
        else:
            cause = _cause(error)
        text = f"{self.title}: {cause}."
        if self._writes and not isinstance(error, _NEVER_SENT):
            return MayHaveLanded(text)
        may_pass = isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError | TimeoutError)
        if may_pass and "CERTIFICATE" not in cause:
            return _WorthRetrying(text, may_have_been_served=not isinstance(error, _NEVER_SENT))
        return NodeError(text)

    def _bad_status(self, reply: Reply) -> NodeError:
        retry_after = reply.retry_after
        text = f"{self.title}: {reply.status} {httpx.codes.get_reason_phrase(reply.status)}."
        if retry_after:
            text += f" It asks us to wait {retry_after:.0f} s."
        text += self.excerpt(reply)
        # A server that limits our rate hasn't acted on the request, so even a write can be sent again.
        is_throttled = reply.status == 429 or (reply.status in (403, 503) and retry_after is not None)
        may_pass = is_throttled or (not self._writes and reply.status in _PASSING_TROUBLE)
        if may_pass and (retry_after or 0) <= LONGEST_RETRY_AFTER:
            return _WorthRetrying(text, retry_after, may_have_been_served=not is_throttled)
        # A server may redirect once it has taken the rows, as after a form.
        if self._writes and (reply.status >= 500 or reply.status in (301, 302)) and not is_throttled:
            return MayHaveLanded(text)
        if may_pass or reply.status >= 500:
            return TransientError(text)
        return Refusal(text, reply.status)

    def probe(self) -> str:
        """Tests the connection with one GET.

        An API's own address often has nothing to give, so only a refusal of our credentials is a failure.
        """
        try:
            reply = self._logged_in(self.first, None)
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
        if self.settings.errors_are_data:
            return
        error = reported_error(document)
        if error is None:
            return
        key, details = error
        if self.settings.select and key == parse_path(self.settings.select)[0]:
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
            asyncio.wait_for(self._exchange(method, url, body), float(self.settings.timeout))
        )
        while not exchange.done():
            await asyncio.wait([exchange], timeout=0.05)
            if self._cancelled.is_set() and exchange.cancel():
                await asyncio.wait([exchange])
                raise Cancelled
        return exchange.result()

    async def _exchange(self, method: str, url: httpx.URL, body: bytes | None) -> Reply:
        headers = httpx.Headers(
            {"User-Agent": "querylane-tui", "Accept": "application/json, */*;q=0.5", "Accept-Encoding": "gzip"},
            encoding="utf-8",
        )
        if body is not None:
            headers["Content-Type"] = "application/json"
        if self.idempotency_key:
            headers["Idempotency-Key"] = self.idempotency_key
        at_home = _origin(url) == _origin(self._home)
        if body is not None and self.has_a_secret_body and not at_home:
            raise NodeError(f"{self.title}: It leads to another server, which the secret in its body doesn't go to.")
        if at_home and self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        if at_home:
            headers.update(self._home_headers)
        if _origin(url) == _origin(self.first):
            headers.update(self._own_headers)
        if at_home and self._home.userinfo:
            url = url.copy_with(userinfo=self._home.userinfo)
        missing = {
            key: value
            for key, value in self._home.params.items()
            if at_home and self._connection and key not in url.params
        }
        if missing:
            url = url.copy_merge_params(missing)
        http = self._http_for(url)
        http.cookies.clear()  # a cookie knows no port, so it could cross to another origin
        async with http.stream(method, url, headers=headers, content=body) as response:
            limit = self.settings.max_megabytes * 2**20
            received = bytearray()
            async for chunk in response.aiter_raw():
                received += chunk
                self._require_room(len(received))
            content = unpacked(bytes(received), response.headers.get("content-encoding", ""), limit)
            self._require_room(len(content))
            return Reply(url, response.status_code, response.headers, content, response.charset_encoding)

    def _require_room(self, size: int) -> None:
        most = self.settings.max_megabytes
        if size > most * 2**20:
            raise NodeError(f"{self.title}: The reply is larger than {most} MB. Page it, or raise `max_megabytes`.")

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


def _pages_in_its_body(settings: RequestSettings) -> bool:
    return settings.cursor is not None and settings.cursor.place == "body"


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
        return "The token or a header holds a line break, as a command's second line would, or another character that can't be sent"
    if isinstance(error, httpx.ProxyError | SOCKSError):
        return f"The proxy didn't connect us: {str(error).rstrip('.')}"
    # httpx wraps the system's error, which says more.
    while isinstance(error, httpx.ConnectError | OSError) or not str(error):
        inner = error.__cause__ or error.__context__
        if inner is None:
            break
        error = inner
    return (str(error) or "The connection was lost").rstrip(".")
