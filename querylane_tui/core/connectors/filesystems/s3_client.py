"""botocore's client for a connection, and its errors in the user's words."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import botocore
import botocore.session
from botocore import exceptions
from botocore.config import Config

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.connectors.filesystems.base import AccessDenied
from querylane_tui.core.problems import NodeError, TransientError
from querylane_tui.core.redaction import keep_secret

ATTEMPTS = 4
_CONNECT_SECONDS = 10
_ADVICE = {
    "SignatureDoesNotMatch": "The secret key is wrong",
    "InvalidAccessKeyId": "The server doesn't know the access key",
    "NoSuchBucket": "There is no such bucket",
    "AccessDenied": "Access is denied",
    "403": "Access is denied",
}
_PASSING = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
)


def client_of(connection: Connection) -> Any:
    with connection.lock:
        if "s3" not in connection.memory:
            connection.memory["s3"] = _new_client(connection)
        return connection.memory["s3"]


def _new_client(connection: Connection) -> Any:
    """A connection that names its keys or its endpoint contacts nothing else: no metadata service, and no STS."""
    names = ("endpoint", "region", "access_key", "secret_key", "session_token")
    endpoint, region, access_key, secret_key, session_token = (
        (connection.get(name) or "").strip() or None for name in names
    )
    session = botocore.session.Session()
    # Parsing the times is most of the work of a long listing.
    session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_time)
    settings: dict[str, Any] = {}
    if endpoint and not access_key:
        access_key, secret_key, session_token = _keys_on_this_machine(session)
        if not access_key:
            settings["signature_version"] = botocore.UNSIGNED
    if endpoint or access_key:
        settings |= {"ignore_configured_endpoint_urls": True, "defaults_mode": "legacy"}
        session.set_config_variable("csm_enabled", False)
    addressing = connection.get("addressing") or ("path" if endpoint else None)
    if addressing:
        settings["s3"] = {"addressing_style": addressing}
    config = Config(
        **settings,
        connect_timeout=_CONNECT_SECONDS,
        retries={"mode": "standard", "total_max_attempts": ATTEMPTS},
        # Many stores other than AWS refuse the newer checksums.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    return session.create_client(
        "s3",
        endpoint_url=endpoint,
        region_name=region or session.get_config_variable("region") or "us-east-1",
        aws_access_key_id=access_key,
        aws_secret_access_key=secret_key,
        aws_session_token=session_token,
        verify=connection.authority,
        config=config,
    )


def _keys_on_this_machine(session: botocore.session.Session) -> tuple[str | None, str | None, str | None]:
    """Looks in AWS's environment variables and in its credentials file."""
    chain = session.get_component("credential_provider")
    for provider in (each for each in chain.providers if each.METHOD in ("env", "shared-credentials-file")):
        keys = provider.load()
        if keys:
            keep_secret(keys.secret_key, keys.token or "")
            return keys.access_key, keys.secret_key, keys.token
    return None, None, None


def _time(text: str) -> datetime:
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError):
            return parse(text)
    return datetime.fromtimestamp(0, UTC)  # `Expires: 0` is how uploaders say "at once"


@contextmanager
def explaining(heading: str) -> Iterator[None]:
    try:
        yield
    except exceptions.ClientError as error:
        code = error.response["Error"].get("Code", "")
        cause = _ADVICE.get(code) or error.response["Error"].get("Message") or "The server refused"
        status = error.response["ResponseMetadata"].get("HTTPStatusCode", 0)
        kind = TransientError if status >= 500 or status in (408, 429) else NodeError
        if code in ("AccessDenied", "403"):
            kind = AccessDenied
        raise kind(f"{heading}: {cause.rstrip('.')} ({code}).") from None
    except exceptions.SSLError as error:
        raise NodeError(f"{heading}: {error}. For an authority of your own, set `sslrootcert`.") from None
    except exceptions.NoCredentialsError:
        raise NodeError(f"{heading}: There are no keys. Set `access_key` and `secret_key`.") from None
    except _PASSING as error:
        raise TransientError(f"{heading}: {str(error).rstrip('.')}.") from None
    except (exceptions.BotoCoreError, ValueError) as error:
        raise NodeError(f"{heading}: {' '.join(str(error).split()).rstrip('.')}.") from None
