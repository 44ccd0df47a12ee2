"""The `http` type of connection."""

from typing import Annotated

from pydantic import Field

from querylane_tui.core.connectors.connections import ConnectionSettings, ConnectionType, ConnectionValue


class HttpSettings(ConnectionSettings):
    url: Annotated[ConnectionValue, Field(title="URL")]
    token: Annotated[ConnectionValue, Field(title="Bearer token")] = None
    headers: Annotated[
        dict[str, ConnectionValue], Field(title="Headers", description="Such as X-Key = env:KEY", default_factory=dict)
    ]
    sslrootcert: Annotated[ConnectionValue, Field(title="CA file")] = None


class HttpType(ConnectionType):
    resource_types = ("request",)


HTTP = HttpType("http", HttpSettings)
