"""OAuth2's client credentials grant. A connection's nodes share one token, which is kept only in memory."""

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote_plus, urlencode

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.credentials import basic_login, credential_in
from querylane_tui.core.connectors.http.replies import Refusal, Reply
from querylane_tui.core.problems import NodeError
from querylane_tui.core.redaction import keep_secret

_MARGIN_SECONDS = 30
Post = Callable[[str, Mapping[str, str], bytes], Reply]
"""Sends headers and a body to a URL. Raises NodeError."""


class _Token(NamedTuple):
    text: str
    renew_at: float


def access_token(connection: Connection, post: Post, refused: str | None = None) -> str:
    """Returns a token that isn't about to expire, and isn't the one that was just refused. Raises NodeError."""
    with connection.lock:
        token: _Token | None = connection.memory.get("token")
        if token is None or token.text == refused or time.monotonic() >= token.renew_at:
            token = _new_token(connection, post)
            connection.memory["token"] = token
        return token.text


def _new_token(connection: Connection, post: Post) -> _Token:
    asked_at = time.monotonic()
    document = _ask(connection, post).document
    text = document.get("access_token") if isinstance(document, dict) else None
    if not isinstance(document, dict) or not isinstance(text, str) or not text.strip():
        # The rest of the reply may hold a token under another name.
        code = f" It says: {document['error']}." if isinstance(document, dict) and "error" in document else ""
        raise NodeError(f"The token server of {connection.name} gave no access_token.{code}")
    keep_secret(text)
    lifetime = math.inf
    with suppress(TypeError, ValueError):
        lifetime = float(document.get("expires_in", lifetime))
    return _Token(text, asked_at + lifetime - min(_MARGIN_SECONDS, lifetime / 2))


def _ask(connection: Connection, post: Post) -> Reply:
    """The standard has the client log in with a header, but some servers take its secret only in the form."""
    settings = connection.table("oauth")
    client = {name: settings[name].strip() for name in ("client_id", "client_secret")}
    form = {"grant_type": "client_credentials"} | {
        name: settings[name] for name in ("scope", "audience") if name in settings
    }
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    login = basic_login(*map(quote_plus, client.values()))
    keep_secret(*credential_in(login))
    if not connection.memory.get("logs_in_by_form"):
        try:
            return post(settings["token_url"], headers | {"Authorization": login}, urlencode(form).encode())
        except Refusal as refusal:
            if refusal.status not in (400, 401):
                raise
    reply = post(settings["token_url"], headers, urlencode(form | client).encode())
    connection.memory["logs_in_by_form"] = True
    return reply
