"""Logs in to an SFTP server whose host key is known, and keeps the session for the next operation."""

import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import paramiko

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.filesystems.base import AccessDenied
from querylane_tui.core.connectors.filesystems.known_hosts import ChangedHostKey, KnownHost, UnknownHost
from querylane_tui.core.connectors.filesystems.sftp_login import Login
from querylane_tui.core.problems import NodeError, TransientError

_CONNECT_SECONDS = 15
_REPLY_SECONDS = 60
_IDLE_SECONDS = 90
_REFUSAL_SECONDS = 30
_REFUSED = "It refused the user, or its password or key."
_LOST = (paramiko.SSHException, paramiko.SFTPError, EOFError, ConnectionError, TimeoutError)

# Its threads would write over the app.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
logging.getLogger("paramiko").propagate = False


class _Session(NamedTuple):
    settings: object
    ssh: paramiko.Transport
    sftp: paramiko.SFTPClient
    used_at: float

    @property
    def is_alive(self) -> bool:
        return self.ssh.is_active() and not self.sftp.sock.closed


_idle: list[_Session] = []
_refusals: list[tuple[object, float, str]] = []
"""The settings whose login was refused, when, and why. Servers lock an account that fails often, so a run asks once."""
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
            kind = AccessDenied if isinstance(error, PermissionError) else NodeError
            raise kind(f"{heading}: {error.strerror or error}.") from error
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


class _Transport(paramiko.Transport):
    def __init__(self, address: tuple[str, int], known: KnownHost) -> None:
        super().__init__(socket.create_connection(address, _CONNECT_SECONDS))
        self._known = known

    @property
    def preferred_keys(self) -> tuple[str, ...]:
        """A server has keys of several kinds, and shows the first that we ask for."""
        return tuple(sorted(super().preferred_keys, key=lambda algorithm: not self._known.knows(algorithm)))


def _logged_in(connection: Connection) -> _Session:
    """Raises NodeError."""
    heading = f"Can't connect to {connection.name}"
    host = (connection.get("host") or "").strip()
    port = connection.get("port") or "22"
    known_hosts = connection.path("known_hosts") or os.path.expanduser("~/.ssh/known_hosts")
    if refusal := _recent_refusal(connection):
        raise NodeError(refusal)
    try:
        with ExitStack() as on_failure:
            known = KnownHost(known_hosts, host, int(port))
            login = Login(connection)
            ssh = _Transport((host, int(port)), known)
            on_failure.callback(ssh.close)
            ssh.start_client(timeout=_CONNECT_SECONDS)
            known.check(ssh.get_remote_server_key())
            login.log_in(ssh)
            sftp = paramiko.SFTPClient.from_transport(ssh)
            assert sftp
            sftp.sock.settimeout(_REPLY_SECONDS)
            on_failure.pop_all()
        return _Session(_settings_of(connection), ssh, sftp, 0)
    except (UnknownHost, ChangedHostKey, paramiko.SSHException, EOFError, OSError, ValueError) as error:
        scanning = f"ssh-keyscan -p {port} {host} >> {known_hosts}"
        if not Path(known_hosts).parent.exists():
            scanning = f"mkdir -p {Path(known_hosts).parent} && {scanning}"
        explained = _explained(error, heading, known_hosts, scanning)
        if isinstance(error, paramiko.AuthenticationException):
            with _turn:
                _refusals.append((_settings_of(connection), time.monotonic(), str(explained)))
        raise explained from None


def _recent_refusal(connection: Connection) -> str | None:
    with _turn:
        _refusals[:] = [each for each in _refusals if time.monotonic() - each[1] < _REFUSAL_SECONDS]
        return next((text for settings, _, text in _refusals if settings == _settings_of(connection)), None)


def _explained(error: Exception, heading: str, known_hosts: str, scan: str) -> NodeError:
    match error:
        case UnknownHost():
            return NodeError(
                f"{heading}: Its host key isn't known. It is {error}. If its owner confirms that, run: {scan}"
            )
        case ChangedHostKey():
            return NodeError(
                f"{heading}: Its host key has changed to {error}, so it may be another server, and nothing"
                f" was sent. If its owner confirms the new key, replace the old one in {known_hosts}."
            )
        case paramiko.AuthenticationException():
            return NodeError(f"{heading}: {error if str(error).startswith('It ') else _REFUSED}")
        case ValueError():
            return NodeError(f"{heading}: {error}")
    return TransientError(f"{heading}: {str(getattr(error, 'strerror', None) or error).rstrip('.') or 'It hung up'}.")
