"""The secrets inside a URL or a header, in each form that a server may echo them."""

import base64
import re
from contextlib import suppress
from urllib.parse import parse_qsl, unquote, urlsplit

_NAME_OF_A_SECRET = re.compile(r"(?i)key|token|secret|pass|pwd|sig|auth|code|credential")
_SHORTEST_ALONE = 4
"""Shorter values aren't masked by themselves, because that would shred ordinary text."""


def login_in(url: str) -> set[str]:
    """Returns a URL's password, and the Basic credential that is made from it."""
    found = {unquote(token) for token in re.findall(r";token=([^;]*)", url)}
    with suppress(ValueError):
        parts = urlsplit(url.strip())
        user = unquote(parts.username or "")
        password = unquote(parts.password or "")
        if user or password:
            found.add(base64.b64encode(f"{user}:{password}".encode()).decode().rstrip("="))
            found.add(password)
            # Some APIs take their key as the user.
            if not password and len(user) > 8:
                found.add(user)
    return found - {""}


def keys_in(url: str, *, is_secret: bool) -> set[str]:
    """Returns the query's values that are named like a key.

    For a URL that is a secret, it adds those that look like one.
    """
    found = set()
    for name, value in parse_qsl(url.strip().partition("?")[2].partition("#")[0], max_num_fields=None):
        looks_like_a_key = len(value) >= 6 and not value.isalpha() and not value.isdecimal()
        is_a_key = bool(_NAME_OF_A_SECRET.search(name)) or (is_secret and looks_like_a_key)
        if is_a_key or is_secret:
            found.add(f"{name}={value}")
        if is_a_key and len(value) >= _SHORTEST_ALONE:
            found.add(value)
    return found


def credential_in(authorization: str) -> set[str]:
    """Returns what follows `Bearer` or `Basic`, and the password inside a Basic credential."""
    *scheme, credential = authorization.split() or [""]
    found = {credential}
    if [word.lower() for word in scheme] == ["basic"]:
        with suppress(ValueError):
            found.add(base64.b64decode(credential).decode().partition(":")[2])
    return found - {""}


def basic_login(user: str, password: str) -> str:
    """Returns the value of an Authorization header."""
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
