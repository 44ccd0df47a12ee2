"""The settings of database connections."""

import os
from typing import Annotated, Any

from pydantic import Field, PlainValidator, model_validator

from querylane_tui.core.connectors.connections import ConnectionSettings, ConnectionValue, Indirect, parse_value
from querylane_tui.core.problems import unknown

TLS_MODES = ("disable", "prefer", "require", "verify-ca", "verify-full")


def _port(value: object) -> str | Indirect:
    if isinstance(value, dict):
        return parse_value(value)
    if not (str(value).isdecimal() and 0 < int(str(value)) < 65536):
        raise ValueError("Expected a number from 1 to 65535.")
    return str(value)


def _tls_mode(value: object) -> str | Indirect:
    if isinstance(value, str) and value not in TLS_MODES:
        raise ValueError(unknown("value", value, TLS_MODES))
    return parse_value(value)


class Server(ConnectionSettings):
    host: Annotated[ConnectionValue, Field(title="Host", description="By default, localhost; or a socket's path")] = (
        "localhost"
    )
    port: Annotated[str | Indirect | None, PlainValidator(_port), Field(title="Port")] = None
    database: Annotated[ConnectionValue, Field(title="Database")] = None
    user: Annotated[ConnectionValue, Field(title="User")] = None
    password: Annotated[ConnectionValue, Field(title="Password")] = None
    sslmode: Annotated[
        str | Indirect | None, PlainValidator(_tls_mode), Field(title="TLS", description=", ".join(TLS_MODES))
    ] = None
    sslrootcert: Annotated[ConnectionValue, Field(title="CA file")] = None
    sslcert: Annotated[ConnectionValue, Field(title="Certificate file")] = None
    sslkey: Annotated[ConnectionValue, Field(title="Key file")] = None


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
