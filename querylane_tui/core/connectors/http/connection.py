"""The `http` type of connection."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from querylane_tui.core.connectors.connections import ConnectionSettings, ConnectionType, ConnectionValue
from querylane_tui.core.settings import Settings


class OAuthSettings(Settings):
    token_url: ConnectionValue
    client_id: ConnectionValue
    client_secret: ConnectionValue
    scope: ConnectionValue = None
    audience: ConnectionValue = None


class HttpSettings(ConnectionSettings):
    url: Annotated[ConnectionValue, Field(title="URL")]
    token: Annotated[ConnectionValue, Field(title="Bearer token")] = None
    headers: Annotated[
        dict[str, ConnectionValue], Field(title="Headers", description="Such as X-Key = env:KEY", default_factory=dict)
    ]
    user: Annotated[ConnectionValue, Field(title="User")] = None
    password: Annotated[ConnectionValue, Field(title="Password")] = None
    oauth: Annotated[
        OAuthSettings | None,
        Field(title="OAuth2", description="token_url = …, client_id = …, client_secret = env:NAME"),
    ] = None
    secrets: Annotated[
        dict[str, ConnectionValue],
        Field(
            title="Secrets",
            description="Such as key = env:KEY, for {{ secret.key }} in a request",
            default_factory=dict,
        ),
    ]
    sslrootcert: Annotated[ConnectionValue, Field(title="CA file")] = None

    @model_validator(mode="after")
    def _logs_in_one_way(self) -> Self:
        ways = {"'token'": self.token, "'user' and 'password'": self.user or self.password, "'oauth'": self.oauth}
        given = [name for name, value in ways.items() if value]
        if len(given) > 1:
            raise ValueError(f"Log in with {' or with '.join(given)}, and not both.")
        return self


class HttpType(ConnectionType):
    resource_types = ("request",)


HTTP = HttpType("http", HttpSettings)
