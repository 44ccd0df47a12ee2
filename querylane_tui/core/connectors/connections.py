"""Connection settings, and which of their values are secrets."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import Field, PlainValidator, model_validator

from querylane_tui.core.connectors.credentials import credential_in, keys_in, login_in
from querylane_tui.core.problems import unknown
from querylane_tui.core.redaction import Redactor
from querylane_tui.core.settings import Key, Settings

NEVER_SECRET = ("host", "port", "database", "user")
TLS_MODES = ("disable", "prefer", "require", "verify-ca", "verify-full")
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


def _tls_mode(value: Any) -> "str | Indirect":
    if isinstance(value, str) and value not in TLS_MODES:
        raise ValueError(unknown("value", value, TLS_MODES))
    return _value(value)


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
    host: Annotated[Value, Field(title="Host", description="By default, localhost; or a socket's path")] = "localhost"
    port: Annotated[Any, PlainValidator(_port), Field(title="Port")] = None
    database: Annotated[Value, Field(title="Database")] = None
    user: Annotated[Value, Field(title="User")] = None
    password: Annotated[Value, Field(title="Password")] = None
    sslmode: Annotated[Any, PlainValidator(_tls_mode), Field(title="TLS", description=", ".join(TLS_MODES))] = None
    sslrootcert: Annotated[Value, Field(title="CA file")] = None
    sslcert: Annotated[Value, Field(title="Certificate file")] = None
    sslkey: Annotated[Value, Field(title="Key file")] = None


def _postgres_host() -> str | None:
    """As for psql, but for localhost in place of a socket. A service's host is libpq's to find."""
    return os.environ.get("PGHOST") or (None if os.environ.get("PGSERVICE") else "localhost")


class PostgresServer(Server):
    host: Annotated[
        Value,
        Field(
            title="Host",
            description="By default, PGHOST or localhost; or a socket's path",
            default_factory=_postgres_host,
        ),
    ]


class DatabaseFile(ConnectionSettings):
    path: Annotated[Value, Field(title="Path")]

    @model_validator(mode="before")
    @classmethod
    def _takes_database_for_path(cls, table: dict[str, Any]) -> dict[str, Any]:
        return {"path" if key == "database" and "path" not in table else key: value for key, value in table.items()}


class Http(ConnectionSettings):
    url: Annotated[Value, Field(title="URL")]
    token: Annotated[Value, Field(title="Bearer token")] = None
    headers: Annotated[
        dict[str, Value], Field(title="Headers", description="Such as X-Key = env:KEY", default_factory=dict)
    ]
    sslrootcert: Annotated[Value, Field(title="CA file")] = None


class Folder(ConnectionSettings):
    root: Annotated[Value, Field(title="Folder")]


class Spark(ConnectionSettings):
    url: Annotated[Value, Field(title="URL")]
    token: Annotated[Value, Field(title="Bearer token")] = None
    warehouse: Annotated[
        Value, Field(title="Warehouse", description="A folder that the cluster can write: s3://…, or a path")
    ] = None
    catalog: Annotated[Value, Field(title="Catalog", description="Of its tables, if not the default one")] = None
    sslrootcert: Annotated[Value, Field(title="CA file")] = None


ENGINES = ("spark",)
"""The types that a job can run on."""
DATABASES = ("postgres", "mysql", "sqlite", "duckdb", *ENGINES)
CONNECTION_TYPES: dict[str, type[ConnectionSettings]] = {
    "postgres": PostgresServer,
    "mysql": Server,
    "sqlite": DatabaseFile,
    "duckdb": DatabaseFile,
    "spark": Spark,
    "http": Http,
    "folder": Folder,
}


@dataclass(frozen=True, repr=False)
class Connection:
    """A connection with its indirect values read."""

    name: str
    type: str
    root: Path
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
                secrets |= {text, text.strip(), *_other_forms(key, text, root)}
            secrets |= _credentials_inside(key, text)
        return cls(name, settings.type, root, values, frozenset(secrets), unreadable)

    @property
    def is_database(self) -> bool:
        return self.type in DATABASES

    def get(self, key: str) -> str | None:
        return self.values.get((key,))

    def redact(self, text: str) -> str:
        return Redactor(self.secrets)(text)

    def path(self, key: str) -> str | None:
        return _absolute(self.root, text) if (text := self.get(key)) else None

    @property
    def headers(self) -> dict[str, str]:
        bearer = {"Authorization": f"Bearer {token.strip()}"} if (token := self.get("token")) else {}
        return bearer | {str(key[1]): value.strip() for key, value in self.values.items() if key[0] == "headers"}


def holds_a_secret(key: Key, text: str) -> bool:
    """Whether a value typed into a form must be kept out of the project's files. In doubt, it must."""
    if key[0] == "headers":
        return str(key[1]).lower() not in ("accept", "content-type", "user-agent")
    return key[0] in ALWAYS_SECRET or (
        key[0] == "url" and bool(re.search(r"[@?]|token=|/[^/]*[\w-]{20}", text.partition("://")[2]))
    )


def _absolute(root: Path, path: str) -> str:
    return str(root / os.path.expanduser(path))


def _other_forms(key: Key, secret: str, root: Path) -> list[str]:
    """How a secret path or URL looks once it is tidied or taken apart."""
    if key[0] in ("root", "path"):
        return [_absolute(root, secret)]
    if key[0] != "url":
        return []
    parts = re.split(r"[?&#]", re.sub(r"^\w+://[^/?]*", "", secret.strip()))
    pieces = [unquote(part.partition("=")[2] or part) for part in parts]
    return [*(piece for piece in pieces if len(piece) >= 12), *keys_in(secret, is_secret=True)]


def _credentials_inside(key: Key, text: str) -> set[str]:
    """The part of a value that a server may echo by itself: the password in a URL, the token after `Bearer`."""
    if key[0] == "headers" and str(key[1]).lower().endswith("authorization"):
        return credential_in(text)
    return login_in(text) if key == ("url",) else set()
