"""The settings of database connections."""

import os
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar
from urllib.parse import unquote, urlsplit

from pydantic import Field, PlainValidator, model_validator

from querylane_tui.core.connectors.connections import ConnectionSettings, ConnectionValue
from querylane_tui.core.connectors.indirect import Indirect, parse_port, parse_value
from querylane_tui.core.problems import unknown
from querylane_tui.core.settings import Key

TLS_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_MYSQL_TLS_MODES = {
    "DISABLED": "disable",
    "PREFERRED": "prefer",
    "REQUIRED": "require",
    "VERIFY_CA": "verify-ca",
    "VERIFY_IDENTITY": "verify-full",
}
_OTHER_NAMES = {"dbname": "database", "ssl-mode": "sslmode", "ssl-ca": "sslrootcert", "ssl_ca": "sslrootcert"}


def _tls_mode(value: object) -> str | Indirect:
    if isinstance(value, str) and value not in TLS_MODES:
        raise ValueError(unknown("value", value, TLS_MODES))
    return parse_value(value)


class Server(ConnectionSettings):
    schemes: ClassVar[tuple[str, ...]] = ("mysql", "mariadb")
    takes_several_hosts: ClassVar[bool] = False
    takes_other_parameters: ClassVar[bool] = False
    """Whether a URL's query may have more than our own keys, for the driver to judge."""

    host: Annotated[ConnectionValue, Field(title="Host", description="By default, localhost; or a socket's path")] = (
        "localhost"
    )
    port: Annotated[str | Indirect | None, PlainValidator(parse_port), Field(title="Port")] = None
    database: Annotated[ConnectionValue, Field(title="Database")] = None
    user: Annotated[ConnectionValue, Field(title="User")] = None
    password: Annotated[ConnectionValue, Field(title="Password")] = None
    sslmode: Annotated[
        str | Indirect | None, PlainValidator(_tls_mode), Field(title="TLS", description=", ".join(TLS_MODES))
    ] = None
    sslrootcert: Annotated[ConnectionValue, Field(title="CA file")] = None
    sslcert: Annotated[ConnectionValue, Field(title="Certificate file")] = None
    sslkey: Annotated[ConnectionValue, Field(title="Key file")] = None
    url: Annotated[ConnectionValue, Field(title="URL", description="In place of the above, which outrank it")] = None

    def completed(self, values: Mapping[Key, str]) -> Mapping[Key, str]:
        if ("url",) not in values:
            return values
        usual = {key: text for key, text in values.items() if key[0] not in self.model_fields_set}
        own = {key: text for key, text in values.items() if key not in usual and key != ("url",)}
        return usual | self._parts_of(values["url",].strip()) | own

    def _parts_of(self, url: str) -> dict[Key, str]:
        """No complaint quotes the URL, since the part that is wrong may be the password."""
        complaint = f"Write it as {self.schemes[0]}://user:password@host:port/database, with @ / ? # in a password as %40 %2F %3F %23."
        try:
            first, *others = _one_url_a_host(url) if self.takes_several_hosts else [url]
            parts = urlsplit(first)
            servers = [(each.hostname or "", each.port) for each in (parts, *map(urlsplit, others))]
        except ValueError:
            raise ValueError(complaint) from None
        # SQLAlchemy's URLs name a driver after a plus.
        if parts.scheme.partition("+")[0] not in self.schemes or "#" in url or "@" in parts.path:
            raise ValueError(complaint)
        named = {"host": ",".join(host for host, _ in servers), "user": parts.username, "password": parts.password}
        if any(port for _, port in servers):
            named["port"] = ",".join(str(port or 5432) for _, port in servers)
        named["database"] = parts.path.removeprefix("/")
        found: dict[Key, str] = {(name,): unquote(str(part)) for name, part in named.items() if part}
        for name, _, value in (pair.partition("=") for pair in parts.query.split("&") if pair):
            name = _OTHER_NAMES.get(name, name)
            if name in type(self).model_fields.keys() - {"type", "url"}:
                found[name,] = _MYSQL_TLS_MODES.get(value, unquote(value)) if name == "sslmode" else unquote(value)
            elif "@" in f"{name}{value}":
                raise ValueError(complaint)
            elif self.takes_other_parameters:
                found["parameters", name] = unquote(value)
            elif name != "charset":  # it is always UTF-8
                raise ValueError(f"Its query has {name}, which isn't a setting here.")
        _tls_mode(found.get(("sslmode",), TLS_MODES[0]))
        for port in found.get(("port",), "1").split(",") if self.takes_several_hosts else [found.get(("port",), "1")]:
            parse_port(port)
        return found


def _one_url_a_host(url: str) -> list[str]:
    """libpq tries the hosts of `postgresql://a:5432,b:5433/shop` in turn. Python's parser takes only one."""
    found = re.fullmatch(r"(\w[\w+]*://(?:[^/?#]*@)?)([^/?#]*)(.*)", url, re.DOTALL)
    return [found[1] + host + found[3] for host in found[2].split(",")] if found else [url]


def _postgres_host() -> str | None:
    """Returns the host that psql would use, but with localhost in place of a socket.

    For a service, libpq finds the host.
    """
    if os.environ.get("PGHOST"):
        return os.environ["PGHOST"]
    if os.environ.get("PGSERVICE"):
        return None
    return "localhost"


class PostgresServer(Server):
    schemes = ("postgresql", "postgres")
    takes_several_hosts = True
    takes_other_parameters = True

    host: Annotated[
        ConnectionValue,
        Field(
            title="Host",
            description="By default, PGHOST or localhost; or a socket's path",
            default_factory=_postgres_host,
        ),
    ]


class DatabaseFile(ConnectionSettings):
    path: Annotated[ConnectionValue, Field(title="Path")]

    @model_validator(mode="before")
    @classmethod
    def _takes_database_for_path(cls, table: dict[str, Any]) -> dict[str, Any]:
        return {"path" if key == "database" and "path" not in table else key: value for key, value in table.items()}
