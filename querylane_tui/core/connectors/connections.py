"""Connection settings, and which of their values are secrets."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote, urlsplit

from pydantic import Field, PlainValidator

from querylane_tui.core.problems import unknown
from querylane_tui.core.settings import Key, Settings

NEVER_SECRET = ("host", "port", "database", "user")
ALWAYS_SECRET = ("password", "token")


@dataclass(frozen=True)
class Indirect:
    """`{ env = "NAME" }` or `{ file = "path" }`."""

    source: str
    name: str

    def read(self, root: Path) -> str:
        """Raises ValueError."""
        if self.source == "env":
            if self.name not in os.environ:
                raise ValueError(f"The environment variable {self.name} isn't set.")
            return os.environ[self.name]
        try:
            return (root / os.path.expanduser(self.name)).read_text(encoding="utf-8-sig").rstrip("\n")
        except (OSError, ValueError) as error:
            raise ValueError(f"Can't read {self.name}: {getattr(error, 'strerror', 'it is not UTF-8 text')}.") from None


def _value(value: Any) -> "str | Indirect":
    if isinstance(value, str):
        return value
    if not isinstance(value, dict) or len(value) != 1 or not isinstance(name := next(iter(value.values())), str):
        raise ValueError('Expected text in quotes, { env = "NAME" } or { file = "path" }.')
    if (source := next(iter(value))) not in ("env", "file"):
        raise ValueError(unknown("key", source, ("env", "file")))
    return Indirect(source, name)


def _port(value: Any) -> "str | Indirect":
    if isinstance(value, dict):
        return _value(value)
    if not (str(value).isdecimal() and 0 < int(value) < 65536):
        raise ValueError("Expected a number from 1 to 65535.")
    return str(value)


Value = Annotated[Any, PlainValidator(_value)]


class ConnectionSettings(Settings):
    type: str

    def entries(self) -> Iterator[tuple[Key, "str | Indirect"]]:
        for name, value in self:
            if isinstance(value, dict):
                yield from (((name, key), item) for key, item in value.items())
            elif value is not None:
                yield (name,), value


class Server(ConnectionSettings):
    host: Value = "localhost"
    port: Annotated[Any, PlainValidator(_port)] = None
    database: Value = None
    user: Value = None
    password: Value = None


class DatabaseFile(ConnectionSettings):
    path: Value


class Http(ConnectionSettings):
    url: Value
    token: Value = None
    headers: dict[str, Value] = Field(default_factory=dict)


class Folder(ConnectionSettings):
    root: Value


CONNECTION_TYPES: dict[str, type[ConnectionSettings]] = {
    "postgres": Server,
    "mysql": Server,
    "sqlite": DatabaseFile,
    "duckdb": DatabaseFile,
    "http": Http,
    "folder": Folder,
}


@dataclass(frozen=True, repr=False)
class Connection:
    """A connection with its indirect values read."""

    name: str
    type: str
    values: Mapping[Key, str]
    secrets: frozenset[str]
    unreadable: Mapping[Key, str]
    """Why each missing value is missing."""

    @classmethod
    def resolve(cls, name: str, settings: ConnectionSettings, root: Path) -> "Connection":
        values: dict[Key, str] = {}
        unreadable: dict[Key, str] = {}
        secrets: set[str] = set()
        for key, value in settings.entries():
            try:
                values[key] = text = value.read(root) if isinstance(value, Indirect) else value
            except ValueError as error:
                unreadable[key] = str(error)
                continue
            if key[0] in ALWAYS_SECRET or (isinstance(value, Indirect) and key[0] not in NEVER_SECRET):
                secrets |= {text, text.strip()}
            secrets |= _credentials_inside(key, text)
        return cls(name, settings.type, values, frozenset(secrets), unreadable)

    def get(self, key: str) -> str | None:
        return self.values.get((key,))


def _credentials_inside(key: Key, text: str) -> set[str]:
    """The part of a value that a server may echo by itself: the password in a URL, the token after `Bearer`."""
    if key[0] == "headers" and str(key[1]).lower().endswith("authorization"):
        return set(text.split()[-1:])
    try:
        return {unquote(urlsplit(text).password or "")} if key == ("url",) else set()
    except ValueError:
        return set()
