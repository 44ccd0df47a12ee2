"""Proves to an SFTP server who we are: by a key, a password, or both. Nothing is ever asked on the terminal."""

import getpass
import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from querylane_tui.core.connectors.connections import Connection

_KEY_TYPES = (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey)
_USUAL_KEYS = ("id_ed25519", "id_ecdsa", "id_rsa")
_PASSWORD = re.compile(r"(?i)passwor[dt]|kennwort|contraseña|mot de passe|wachtwoord|senha")
_SECOND_FACTOR = re.compile(r"(?i)one.?time|\botp\b|\bcode\b|token|factor|\bnew\b")


class Login:
    def __init__(self, connection: Connection) -> None:
        """Raises ValueError for a key that can't be used."""
        self._user = connection.get("user") or getpass.getuser()
        self._password = connection.get("password")
        self._key = None
        self._unanswered: str | None = None
        text = _text_of_the_key(connection)
        if text:
            self._key = _private_key(text, None) or self._unlocked(text, connection.get("passphrase"))

    def _unlocked(self, text: str, passphrase: str | None) -> paramiko.PKey:
        # A password that unlocks the key is no business of the server's.
        if passphrase is None:
            passphrase, self._password = self._password, None
        if passphrase is None:
            raise ValueError("`key` needs its `passphrase`, or isn't in a format of OpenSSH or OpenSSL.")
        key = _private_key(text, passphrase)
        if key is None:
            raise ValueError("`key` isn't in a format of OpenSSH or OpenSSL, or that isn't its passphrase.")
        return key

    def log_in(self, transport: paramiko.Transport) -> None:
        """Raises paramiko.AuthenticationException, or ValueError if there is nothing to log in with."""
        if self._key is None and self._password is None:
            self._by_the_users_own_keys(transport)
            return
        steps = [self._by_key] if self._key else []
        steps += [self._by_password] if self._password is not None else []
        try:
            self._take(steps, transport)
        except paramiko.BadAuthenticationType:  # the server wants them the other way round
            if len(steps) == 1:
                raise
            self._take(steps[::-1], transport)
        if not transport.is_authenticated():
            wanted = (
                f"asks '{self._unanswered[:60]}'"
                if self._unanswered
                else "wants a password and a key, or a second factor"
            )
            raise paramiko.AuthenticationException(f"It {wanted}.")

    def _take(self, steps: Sequence[Callable[[paramiko.Transport], None]], transport: paramiko.Transport) -> None:
        for step in steps:
            if not transport.is_authenticated():
                step(transport)

    def _by_key(self, transport: paramiko.Transport) -> None:
        assert self._key
        transport.auth_publickey(self._user, self._key)

    def _by_password(self, transport: paramiko.Transport) -> None:
        try:
            transport.auth_password(self._user, self._password or "", fallback=False)
        except paramiko.BadAuthenticationType as refusal:
            if "keyboard-interactive" not in refusal.allowed_types:
                raise
            self._by_prompts(transport)

    def _by_prompts(self, transport: paramiko.Transport) -> None:
        answers = [self._password or ""]

        def answer(title: str, instructions: str, prompts: list[tuple[str, bool]]) -> list[str]:
            """The password goes only to a prompt that asks for it, and only once."""
            given = []
            for prompt, _ in prompts:
                if answers and _PASSWORD.search(prompt) and not _SECOND_FACTOR.search(prompt):
                    given.append(answers.pop())
                else:
                    self._unanswered = self._unanswered or prompt.strip()
                    given.append("")
            return given

        try:
            transport.auth_interactive(self._user, answer)
        except paramiko.AuthenticationException:
            if self._unanswered is None:
                raise

    def _by_the_users_own_keys(self, transport: paramiko.Transport) -> None:
        agent = paramiko.Agent()
        try:
            keys = [*agent.get_keys(), *_keys_in_the_home_folder()]
            if not keys:
                raise ValueError("It needs a `password` or a `key`.")
            for key in keys:
                with suppress(paramiko.AuthenticationException):
                    transport.auth_publickey(self._user, key)
                if transport.is_authenticated():
                    return
            raise paramiko.AuthenticationException
        finally:
            agent.close()


def _keys_in_the_home_folder() -> Iterator[paramiko.PKey]:
    for name in _USUAL_KEYS:
        with suppress(OSError, UnicodeError):
            if key := _private_key((Path.home() / ".ssh" / name).read_text(), None):
                yield key


def _text_of_the_key(connection: Connection) -> str | None:
    """`key` is a file's path, or the key itself. Raises ValueError."""
    text = connection.get("key")
    if text is None or "PRIVATE KEY" in text:
        return text
    try:
        text = Path(connection.path("key") or "").read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        raise ValueError(f"Can't read `key`: {getattr(error, 'strerror', 'it is not text')}.") from None
    if "PRIVATE KEY" not in text:
        raise ValueError("`key` isn't a private key. A file that ends in .pub is the public one.")
    return text


def _private_key(text: str, passphrase: str | None) -> paramiko.PKey | None:
    # paramiko doesn't read PKCS#8, which is what OpenSSL writes.
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = serialization.load_pem_private_key(text.encode(), passphrase.encode() if passphrase else None)
        form = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
        text, passphrase = key.private_bytes(*form).decode(), None
    for kind in _KEY_TYPES:
        with suppress(paramiko.SSHException, ValueError, IndexError):
            return kind.from_private_key(io.StringIO(f"{text.strip()}\n"), passphrase)
    return None
