"""Unpacks a reply's body. httpx stops after gzip's first member, and doesn't notice a stream that is cut short."""

import gzip
import io
import zlib

import httpx


def unpacked(body: bytes, encoding: str, limit: int) -> bytes:
    """Returns at most one byte more than the limit. Raises httpx.HTTPError."""
    encoding = encoding.strip().lower()
    try:
        if body and encoding in ("gzip", "x-gzip"):
            return gzip.GzipFile(fileobj=io.BytesIO(body)).read(limit + 1)
        if body and encoding == "deflate":
            return _inflated(body, limit)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise httpx.RemoteProtocolError(f"The reply's {encoding} is cut short or damaged") from error
    if encoding in ("br", "zstd", "compress"):
        raise httpx.DecodingError(f"The reply is compressed as {encoding}. Take `Accept-Encoding` out of `headers`")
    return body


def _inflated(body: bytes, limit: int) -> bytes:
    # Some servers leave out zlib's header.
    has_a_header = body[0] & 0x0F == zlib.DEFLATED and int.from_bytes(body[:2]) % 31 == 0
    stream = zlib.decompressobj(zlib.MAX_WBITS if has_a_header else -zlib.MAX_WBITS)
    content = stream.decompress(body, limit + 1)
    if len(content) <= limit and not stream.eof:
        raise EOFError
    return content
