"""Logs in to an SFTP server whose host key is known, and keeps the session for the next operation."""

import io
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import paramiko
from paramiko.hostkeys import InvalidHostKey

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.problems import NodeError, TransientError

_CONNECT_SECONDS = 15
_REPLY_SECONDS = 60
_IDLE_SECONDS = 90
_REFUSAL_SECONDS = 30
_REFUSED = "It refused the user, or its password or key, or it asks for a second factor."
_KEY_TYPES = (paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey)
_LOST = (paramiko.SSHException, paramiko.SFTPError, EOFError, ConnectionError, TimeoutError)

# Its threads would write over the app.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
logging.getLogger("paramiko").propagate = False


class _Session(NamedTuple):
    settings: object
    ssh: paramiko.SSHClient
    sftp: paramiko.SFTPClient
    used_at: float

    @property
    def is_alive(self) -> bool:
        transport = self.ssh.get_transport()
        return bool(transport and transport.is_active()) and not self.sftp.sock.closed


_idle: list[_Session] = []
_refusals: list[tuple[object, float]] = []
"""The settings whose login was refused, and when. Servers lock an account that fails often, so a run asks once."""
_turn = threading.Lock()


@contextmanager
def session(connection: Connection, heading: str) -> Iterator[paramiko.SFTPClient]:
    """Turns the errors inside the block into NodeError. A session that has had one isn't used again."""
    own = _idle_session(connection) or _logged_in(connection)
    try:
        yield own.sftp
    except BaseException as error:
        is_lost = isinstance(error, _LOST) or not own.is_alive
        own.ssh.close()
        if isinstance(error, (*_LOST, OSError)) and is_lost:
            raise TransientError(f"{heading}: The connection was lost.") from error
        if isinstance(error, OSError):
            raise NodeError(f"{heading}: {error.strerror or error}.") from error
        if isinstance(error, UnicodeError):
            raise NodeError(f"{heading}: A name there isn't UTF-8.") from error
        raise
    with _turn:
        _idle.append(own._replace(used_at=time.monotonic()))


def _settings_of(connection: Connection) -> object:
    return connection.root, connection.values


def _idle_session(connection: Connection) -> _Session | None:
    with _turn:
        for each in list(_idle):
            # A firewall forgets a quiet connection without a word.
            if not each.is_alive or time.monotonic() - each.used_at > _IDLE_SECONDS:
                _idle.remove(each)
                each.ssh.close()
            elif each.settings == _settings_of(connection):
                _idle.remove(each)
                return each
    return None


class _UnknownHost(Exception):
    pass


class _RefuseUnknownHosts(paramiko.MissingHostKeyPolicy):
    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        raise _UnknownHost(f"{key.get_name()} {key.fingerprint}")


def _logged_in(connection: Connection) -> _Session:
    """Raises NodeError."""
    heading = f"Can't connect to {connection.name}"
    host = (connection.get("host") or "").strip()
    port = connection.get("port") or "22"
    known_hosts = connection.path("known_hosts") or os.path.expanduser("~/.ssh/known_hosts")
    ssh = paramiko.SSHClient()
    if _was_just_refused(connection):
        raise NodeError(f"{heading}: {_REFUSED}")
    try:
        ssh.set_missing_host_key_policy(_RefuseUnknownHosts())
        _load_host_keys(ssh, known_hosts)
        key = _private_key(connection)
        password = None if key else connection.get("password")
        is_told_how = bool(key or password)
        ssh.connect(
            host,
            int(port),
            connection.get("user"),
            password,
            key,
            timeout=_CONNECT_SECONDS,
            allow_agent=not is_told_how,
            look_for_keys=not is_told_how,
        )
        sftp = ssh.open_sftp()
        sftp.sock.settimeout(_REPLY_SECONDS)
        return _Session(_settings_of(connection), ssh, sftp, 0)
    except (_UnknownHost, paramiko.SSHException, EOFError, OSError, ValueError) as error:
        ssh.close()
        if isinstance(error, paramiko.AuthenticationException):
            with _turn:
                _refusals.append((_settings_of(connection), time.monotonic()))
        scan = f"ssh-keyscan -p {port} {host} >> {known_hosts}"
        raise _explained(error, heading, known_hosts, scan) from None


def _was_just_refused(connection: Connection) -> bool:
    with _turn:
        _refusals[:] = [(settings, at) for settings, at in _refusals if time.monotonic() - at < _REFUSAL_SECONDS]
        return any(settings == _settings_of(connection) for settings, _ in _refusals)


def _explained(error: Exception, heading: str, known_hosts: str, scan: str) -> NodeError:
    match error:
        case _UnknownHost():
            return NodeError(
                f"{heading}: Its host key isn't known. It is {error}. If its owner confirms that, run: {scan}"
            )
        case paramiko.BadHostKeyException():
            return NodeError(
                f"{heading}: Its host key has changed to {error.key.fingerprint}, so it may be another server, and nothing"
                f" was sent. If its owner confirms the new key, replace the old one in {known_hosts}."
            )
        case paramiko.AuthenticationException():
            return NodeError(f"{heading}: {_REFUSED}")
        case ValueError():
            return NodeError(f"{heading}: {error}")
    if "No authentication methods" in str(error):
        return NodeError(f"{heading}: It needs a `password` or a `key`.")
    return TransientError(f"{heading}: {str(getattr(error, 'strerror', None) or error).rstrip('.') or 'It hung up'}.")


def _load_host_keys(ssh: paramiko.SSHClient, file: str) -> None:
    """Raises ValueError."""
    try:
        ssh.load_system_host_keys(file)
    except FileNotFoundError:
        return  # no host is known then, and the refusal says how to add this one
    except OSError as error:
        raise ValueError(f"Can't read {file}: {error.strerror}.") from None
    except InvalidHostKey:
        raise ValueError(
            f"{file} has a line that can't be read, such as @cert-authority. Give `known_hosts` a file of plain keys."
        ) from None


def _private_key(connection: Connection) -> paramiko.PKey | None:
    """`key` is a file's path, or the key itself. Raises ValueError."""
    text = connection.get("key")
    if text is None:
        return None
    try:
        if "PRIVATE KEY" not in text:
            with open(connection.path("key") or "", encoding="utf-8") as file:
                text = file.read()
    except (OSError, UnicodeError) as error:
        raise ValueError(f"Can't read `key`: {getattr(error, 'strerror', 'it is not text')}.") from None
    for kind in _KEY_TYPES:
        with suppress(paramiko.SSHException, ValueError, IndexError):
            return kind.from_private_key(io.StringIO(f"{text.strip()}\n"), connection.get("password"))
    if "PRIVATE KEY" not in text:
        raise ValueError("`key` isn't a private key. A file that ends in .pub is the public one.")
    if connection.get("password") is None:
        raise ValueError("`key` needs its passphrase as `password`, or isn't in OpenSSH's format.")
    raise ValueError("`key` isn't a private key in OpenSSH's format, or `password` isn't its passphrase.")
