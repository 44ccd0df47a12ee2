"""Which proxy a request goes through. httpx's own reading of NO_PROXY fails on ordinary entries such as `[::1]`."""

import ipaddress
import re
from urllib.request import getproxies

import httpx

_ENTRY = re.compile(r"(?:(?P<scheme>\w+)://)?(?:\[(?P<bracketed>[^]]+)\]|(?P<name>[^:]+))(?::(?P<port>\d+))?")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def proxy_for(url: httpx.URL) -> str | None:
    """Returns the proxy that the environment names for this URL.

    Raises ValueError for a kind of proxy that can't be used.
    """
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    exceptions = re.split(r"[,\s]+", proxies.get("no", "").lower())
    if not proxy or any(_covers(entry, url) for entry in exceptions):
        return None
    scheme, _, address = proxy.rpartition("://")
    scheme = {"": "http", "socks": "socks5"}.get(scheme.lower(), scheme.lower())
    if scheme not in ("http", "https", "socks5", "socks5h"):
        raise ValueError(f"The environment names a {scheme} proxy. Use an http, https or socks5 one, or set NO_PROXY")
    return f"{scheme}://{address}"


def _covers(entry: str, url: httpx.URL) -> bool:
    host = entry
    parts = _ENTRY.fullmatch(entry)
    if parts:  # a bare IPv6 address doesn't match
        host = parts["bracketed"] or parts["name"]
        if parts["port"] and int(parts["port"]) != (url.port or _DEFAULT_PORTS.get(url.scheme)):
            return False
        if parts["scheme"] not in (None, "all", url.scheme):
            return False
    try:
        return ipaddress.ip_address(url.host) in ipaddress.ip_network(host, strict=False)
    except ValueError:
        domain = host.lstrip("*.")
        return host == "*" or (bool(domain) and f".{url.host}".endswith(f".{domain}"))
