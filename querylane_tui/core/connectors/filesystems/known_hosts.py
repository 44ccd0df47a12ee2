"""Checks a server's host key against OpenSSH's `known_hosts`. paramiko takes only one plain key for each name."""

import base64
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import paramiko
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

AUTHORITY = "@cert-authority"
_REVOKED = "@revoked"


class _Entry(NamedTuple):
    marker: str
    kind: str
    key: str
    """In base 64."""


class UnknownHost(Exception):
    """The text has the key's kind and fingerprint."""


class ChangedHostKey(Exception):
    """The text has the new key's fingerprint."""


class KnownHost:
    def __init__(self, file: str, host: str, port: int) -> None:
        """Raises ValueError if the file can't be read."""
        self._host = host.lower()
        name = self._host if port == 22 else f"[{self._host}]:{port}"
        try:
            with open(file, encoding="utf-8-sig", errors="replace") as lines:
                self._entries = [entry for line in lines for entry in _entry_for(name, line)]
        except FileNotFoundError:
            self._entries = []
        except OSError as error:
            raise ValueError(f"Can't read {file}: {error.strerror}.") from None

    def knows(self, algorithm: str) -> bool:
        """Whether a key of this kind could be checked, so that the server should be asked for it first."""
        if "-cert-" in algorithm:
            return any(entry.marker == AUTHORITY for entry in self._entries)
        kind = "ssh-rsa" if algorithm.startswith("rsa-") else algorithm
        return any(entry.kind == kind and not entry.marker for entry in self._entries)

    def check(self, key: paramiko.PKey) -> None:
        """Raises UnknownHost, ChangedHostKey or ValueError."""
        authority = self._authority_of(key)
        if {key.get_base64(), authority} & self._keys(_REVOKED):
            raise ValueError("Its host key has been revoked.")
        if key.get_base64() in self._keys("") or authority in self._keys(AUTHORITY):
            return
        if self._keys(""):
            raise ChangedHostKey(key.fingerprint)
        raise UnknownHost(f"{key.get_name()} {key.fingerprint}")

    def _keys(self, marker: str) -> set[str]:
        return {entry.key for entry in self._entries if entry.marker == marker}

    def _authority_of(self, key: paramiko.PKey) -> str | None:
        """Returns the key that has signed the server's certificate, if that is valid now and for this host."""
        if key.public_blob is None:
            return None
        text = f"{key.public_blob.key_type} {base64.b64encode(key.public_blob.key_blob).decode()}"
        with suppress(ValueError, InvalidSignature, UnsupportedAlgorithm):
            certificate = serialization.load_ssh_public_identity(text.encode())
            assert isinstance(certificate, serialization.SSHCertificate)
            certificate.verify_cert_signature()
            is_for_a_host = certificate.type == serialization.SSHCertificateType.HOST
            is_current = certificate.valid_after <= time.time() < certificate.valid_before
            names = [name.decode().lower() for name in certificate.valid_principals]
            is_for_this_host = not names or any(_fits(self._host, name) for name in names)
            if is_for_a_host and is_current and is_for_this_host and not certificate.critical_options:
                signer = certificate.signature_key()
                return (
                    signer.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
                    .split()[1]
                    .decode()
                )
        return None


def _entry_for(name: str, line: str) -> Iterator[_Entry]:
    words = line.split()
    marker = words.pop(0) if words and words[0].startswith("@") else ""
    if len(words) >= 3 and not words[0].startswith("#") and _is_named(name, words[0]):
        yield _Entry(marker, words[1], words[2])


def _is_named(name: str, patterns: str) -> bool:
    if patterns.startswith("|1|"):
        with suppress(ValueError, AssertionError):
            return paramiko.HostKeys.hash_host(name, patterns) == patterns
        return False
    fitting = [pattern for pattern in patterns.lower().split(",") if _fits(name, pattern.removeprefix("!"))]
    return bool(fitting) and not any(pattern.startswith("!") for pattern in fitting)


def _fits(name: str, pattern: str) -> bool:
    """Only `*` and `?` are wildcards. Brackets belong to a name with a port."""
    return re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), name) is not None
