"""What every type of connection shares: its settings, their values in one environment, and which values are secrets."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, ClassVar
from urllib.parse import unquote

from pydantic import PlainValidator

from querylane_tui.core.connectors.credentials import credential_in, keys_in, login_in
from querylane_tui.core.problems import unknown
from querylane_tui.core.redaction import Redactor
from querylane_tui.core.settings import Key, Settings

NEVER_SECRET = ("host", "port", "database", "user")
ALWAYS_SECRET = ("password", "token")


@dataclass(frozen=True)
class Indirect:
    """A value that is kept outside the project's files: `{ env = "NAME" }` or `{ file = "path" }`."""

    source: str
    name: str

    def read(self, root: Path) -> str:
        """Reads the value. Raises ValueError."""
        if self.source == "env":
            if self.name not in os.environ:
                raise ValueError(f"The environment variable {self.name} isn't set.")
            return os.environ[self.name]
        try:
            return (root / os.path.expanduser(self.name)).read_text(encoding="utf-8-sig").rstrip("\n")
        except (OSError, ValueError) as error:
            raise ValueError(f"Can't read {self.name}: {getattr(error, 'strerror', 'it is not UTF-8 text')}.") from None


def parse_value(value: object) -> str | Indirect:
    if isinstance(value, str):
        return value
    expected = 'Expected text in quotes, { env = "NAME" } or { file = "path" }.'
    if not isinstance(value, dict) or len(value) != 1:
        raise ValueError(expected)
    [(source, name)] = value.items()
    if not isinstance(name, str):
        raise ValueError(expected)
    if source not in ("env", "file"):
        raise ValueError(unknown("key", source, ("env", "file")))
    return Indirect(source, name)


ConnectionValue = Annotated[str | Indirect | None, PlainValidator(parse_value)]


class ConnectionSettings(Settings):
    type: str

    def entries(self) -> Iterator[tuple[Key, "str | Indirect"]]:
        for name, value in self:
            if isinstance(value, dict):
                yield from (((name, key), item) for key, item in value.items())
            elif value is not None:
                yield (name,), value


@dataclass(frozen=True)
class ConnectionType:
    """One value of a connection's `type`. Databases and file systems add to it."""

    name: str
    settings: type[ConnectionSettings]
    resource_types: ClassVar[tuple[str, ...]]
    """The parameter types that can name such a connection."""


@dataclass(frozen=True, repr=False)
class Connection:
    """A connection whose indirect values have been read."""

    name: str
    type: ConnectionType
    root: Path
    values: Mapping[Key, str]
    secrets: frozenset[str]
    unreadable: Mapping[Key, str]
    """Why each missing value is missing."""

    @classmethod
    def resolve(cls, name: str, type: ConnectionType, settings: ConnectionSettings, root: Path) -> "Connection":
        values: dict[Key, str] = {}
        unreadable: dict[Key, str] = {}
        secrets: set[str] = set()
        for key, value in settings.entries():
            try:
                text = value.read(root) if isinstance(value, Indirect) else value
            except ValueError as error:
                unreadable[key] = str(error)
                continue
            values[key] = text
            if key[0] in ALWAYS_SECRET or (isinstance(value, Indirect) and key[0] not in NEVER_SECRET):
                secrets |= {text, text.strip(), *_other_forms(key, text, root)}
            secrets |= _credentials_inside(key, text)
        return cls(name, type, root, values, frozenset(secrets), unreadable)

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
    def headers(self) -> dict[str, str]:
        token = self.get("token")
        bearer = {}
        if token:
            bearer = {"Authorization": f"Bearer {token.strip()}"}
        return bearer | {str(key[1]): value.strip() for key, value in self.values.items() if key[0] == "headers"}


def holds_a_secret(key: Key, text: str) -> bool:
    """Whether a value typed into a form must be kept out of the project's files. If in doubt, it must."""
    if key[0] == "headers":
        return str(key[1]).lower() not in ("accept", "content-type", "user-agent")
    if key[0] == "url":
        after_scheme = text.partition("://")[2]
        return bool(re.search(r"[@?]|token=|/[^/]*[\w-]{20}", after_scheme))
    return key[0] in ALWAYS_SECRET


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
