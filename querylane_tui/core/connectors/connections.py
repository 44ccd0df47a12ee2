"""What every type of connection shares: its settings, their values in one environment, and which values are secrets."""

import os
import re
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import quote, unquote

from pydantic import PlainValidator, model_validator

from querylane_tui.core.connectors.credentials import basic_login, credential_in, keys_in, login_in
from querylane_tui.core.connectors.indirect import Indirect, parse_value
from querylane_tui.core.problems import NodeError
from querylane_tui.core.redaction import Redactor, keep_secret
from querylane_tui.core.settings import Key, Settings

NEVER_SECRET = ("host", "port", "database", "user", "bucket", "region")
ALWAYS_SECRET = ("password", "passphrase", "token", "secret_key", "session_token")
_FROM_A_COMMAND = (*ALWAYS_SECRET, "url", "user", "access_key", "key", "headers", "secrets", "oauth")
"""The keys that aren't needed until the connection is used."""
_NOT_SECRET_IN_OAUTH = ("scope", "audience")
_OPEN_FOR_SECONDS = 300


ConnectionValue = Annotated[str | Indirect | None, PlainValidator(parse_value)]


class ConnectionSettings(Settings):
    type: str

    @model_validator(mode="after")
    def _runs_commands_only_for_secrets(self) -> Self:
        for key, value in self.entries():
            if isinstance(value, Indirect) and value.source == "command" and key[0] not in _FROM_A_COMMAND:
                raise ValueError(f"'{key[0]}' can't come from a command, which runs only when the connection is used.")
        return self

    def entries(self) -> Iterator[tuple[Key, str | Indirect]]:
        for name, value in self:
            if isinstance(value, dict | Settings):
                yield from (((name, key), item) for key, item in dict(value).items() if item is not None)
            elif value is not None:
                yield (name,), value

    def completed(self, values: Mapping[Key, str]) -> Mapping[Key, str]:
        """Returns the values with those that follow from them, such as the parts of a URL. Raises ValueError."""
        return values


@dataclass(frozen=True)
class ConnectionType:
    """One value of a connection's `type`. Databases and file systems add to it."""

    name: str
    settings: type[ConnectionSettings]
    resource_types: ClassVar[tuple[str, ...]]
    """The parameter types that can name such a connection."""


@dataclass(frozen=True, repr=False)
class Connection:
    """A connection whose variables and files have been read. Its commands run only in `opened`."""

    name: str
    type: ConnectionType
    root: Path
    values: Mapping[Key, str]
    """For a command that hasn't run, this has text that stands for the command."""
    secrets: frozenset[str]
    unreadable: Mapping[Key, str]
    """Why each missing value is missing."""
    waits_for: ConnectionSettings | None = None
    """The settings, if they have commands that haven't run."""
    memory: dict[str, Any] = field(default_factory=dict, compare=False)
    """What the nodes that use the connection share, such as a token."""
    lock: threading.RLock = field(default_factory=threading.RLock, compare=False)
    """Held to change `memory`."""

    @classmethod
    def resolve(
        cls, name: str, type: ConnectionType, settings: ConnectionSettings, root: Path, *, runs_commands: bool = False
    ) -> "Connection":
        values: dict[Key, str] = {}
        unreadable: dict[Key, str] = {}
        secrets: set[str] = set()
        waiting = set()
        for key, value in settings.entries():
            try:
                if isinstance(value, Indirect) and value.source == "command" and not runs_commands:
                    value.program(root)
                    values[key] = repr(value)
                    waiting.add(key)
                    continue
                values[key] = value.read(root) if isinstance(value, Indirect) else value
            except ValueError as error:
                unreadable[key] = str(error)
                continue
            secrets |= _secrets_in(key, values[key], root, is_indirect=isinstance(value, Indirect))
        if ("url",) not in waiting:
            try:
                values = dict(settings.completed(values))
            except ValueError as error:
                unreadable["url",] = str(error)
                # What looks like its password may be one letter of it, and masks would show which.
                secrets -= login_in(values["url",])
        secrets |= {values[key] for key in (("password",), ("passphrase",)) if key in values.keys() - waiting}
        if "request" in type.resource_types and values.keys() & {("user",), ("password",)}:
            user, password = (values.get((key,), "") for key in ("user", "password"))
            secrets |= login_in(f"http://{quote(user, safe='')}:{quote(password, safe='')}@host")
        return cls(name, type, root, values, frozenset(secrets), unreadable, settings if waiting else None)

    def opened(self) -> "Connection":
        """Returns the connection with what its commands give. Raises NodeError."""
        if self.waits_for is None:
            return self
        with self.lock:
            opened, at = self.memory.get("opened", (None, 0))
            # What a command gives may be a token that expires.
            if opened is None or time.monotonic() - at > _OPEN_FOR_SECONDS:
                opened = self.resolve(self.name, self.type, self.waits_for, self.root, runs_commands=True)
                keep_secret(*opened.secrets)
                for key, cause in opened.unreadable.items():
                    raise NodeError(f"Connection {self.name}, {key[-1]}: {cause}")
                self.memory["opened"] = opened, time.monotonic()
        assert isinstance(opened, Connection)
        return opened

    @property
    def is_database(self) -> bool:
        return "table" in self.type.resource_types

    def get(self, key: str) -> str | None:
        return self.values.get((key,))

    def redact(self, text: str) -> str:
        return Redactor(self.secrets)(text)

    def path(self, key: str) -> str | None:
        text = self.get(key)
        if not text:
            return None
        return _absolute(self.root, text)

    @property
    def authority(self) -> str | None:
        """The file of `sslrootcert`. It is None for `system`, as it is without the setting."""
        return None if self.get("sslrootcert") == "system" else self.path("sslrootcert")

    def table(self, name: str) -> dict[str, str]:
        """Returns a setting that has several values, such as `headers`."""
        return {str(key[1]): value for key, value in self.values.items() if key[0] == name and key[1:]}

    @property
    def headers(self) -> dict[str, str]:
        token = self.get("token")
        login = {}
        if token:
            login = {"Authorization": f"Bearer {token.strip()}"}
        elif self.get("user") is not None or self.get("password") is not None:
            login = {"Authorization": basic_login(self.get("user") or "", self.get("password") or "")}
        return login | {name: value.strip() for name, value in self.table("headers").items()}


def holds_a_secret(key: Key, text: str) -> bool:
    """Whether a value typed into a form must be kept out of the project's files. If in doubt, it must."""
    if key[0] == "headers":
        return str(key[1]).lower() not in ("accept", "content-type", "user-agent")
    if key[0] == "url":
        after_scheme = text.partition("://")[2]
        return bool(re.search(r"[@?]|token=|/[^/]*[\w-]{20}", after_scheme))
    return _is_always_secret(key) or "PRIVATE KEY" in text


def _is_always_secret(key: Key) -> bool:
    return key[0] in (*ALWAYS_SECRET, "secrets") or key == ("oauth", "client_secret")


def _secrets_in(key: Key, text: str, root: Path, *, is_indirect: bool) -> set[str]:
    is_public = key[0] in NEVER_SECRET or (key[0] == "oauth" and key[1] in _NOT_SECRET_IN_OAUTH)
    found = _credentials_inside(key, text)
    if _is_always_secret(key) or (is_indirect and not is_public):
        found |= {text, text.strip(), *_other_forms(key, text, root)}
    return found


def _absolute(root: Path, path: str) -> str:
    return str(root / os.path.expanduser(path))


def _other_forms(key: Key, secret: str, root: Path) -> list[str]:
    """Returns the forms that a secret path or URL takes once it is tidied or taken apart."""
    if key[0] in ("root", "path"):
        return [_absolute(root, secret)]
    if key[0] != "url":
        return []
    parts = re.split(r"[?&#]", re.sub(r"^\w+://[^/?]*", "", secret.strip()))
    pieces = [unquote(part.partition("=")[2] or part) for part in parts]
    return [*(piece for piece in pieces if len(piece) >= 12), *keys_in(secret, is_secret=True)]


def _credentials_inside(key: Key, text: str) -> set[str]:
    """Returns the parts of a value that a server may echo alone: the password in a URL, the token after `Bearer`."""
    if key[0] == "headers" and str(key[1]).lower().endswith("authorization"):
        return credential_in(text)
    if key == ("url",):
        return login_in(text)
    return set()
