"""A bucket of S3, or of any store that speaks its protocol."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal, Self

from pydantic import Field, model_validator

from querylane_tui.core.connectors.connections import Connection, ConnectionSettings, ConnectionValue
from querylane_tui.core.connectors.filesystems.base import (
    CHUNK_BYTES,
    MISSING,
    CheckCancelled,
    FileStatus,
    FileSystemType,
    changed_while_read,
)
from querylane_tui.core.connectors.filesystems.remote import ServerFiles
from querylane_tui.core.problems import NodeError, needing_extra

PART_BYTES = 16 * 2**20
_MOST_PARTS = 10_000
_DIGEST = "querylane-digest"
"""The key of the metadata by which a later run knows an object that we wrote, without downloading it."""


class S3Settings(ConnectionSettings):
    bucket: Annotated[ConnectionValue, Field(title="Bucket")]
    root: Annotated[ConnectionValue, Field(title="Folder")] = None
    endpoint: Annotated[ConnectionValue, Field(title="Endpoint", description="A URL, for a store that isn't AWS")] = (
        None
    )
    region: Annotated[ConnectionValue, Field(title="Region")] = None
    access_key: Annotated[ConnectionValue, Field(title="Access key")] = None
    secret_key: Annotated[ConnectionValue, Field(title="Secret key")] = None
    session_token: ConnectionValue = None
    sslrootcert: Annotated[ConnectionValue, Field(title="CA file")] = None
    addressing: Annotated[
        Literal["path", "virtual"] | None,
        Field(title="Addressing", description="virtual puts the bucket in the host name"),
    ] = None

    @model_validator(mode="after")
    def _can_be_reached(self) -> Self:
        if (self.access_key is None) != (self.secret_key is None):
            raise ValueError("Give both 'access_key' and 'secret_key', or neither.")
        if isinstance(self.bucket, str) and "/" in self.bucket:
            raise ValueError("'bucket' is only its name. A folder in it goes in 'root'.")
        if isinstance(self.endpoint, str) and not self.endpoint.startswith(("http://", "https://")):
            raise ValueError("'endpoint' starts with https:// or http://.")
        return self


class Bucket(ServerFiles):
    downloads_at_once = 8
    has_content_versions = True
    has_empty_folders = False

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._bucket = (connection.get("bucket") or "").strip()
        root = (connection.get("root") or "").strip("/")
        self._prefix = f"{root}/" if root else ""

    @property
    def root(self) -> str:
        return f"s3://{self._bucket}/{self._prefix}".rstrip("/")

    def address(self, name: str) -> str:
        server = (self.connection.get("endpoint") or "s3:/").rstrip("/")
        return f"{server}/{self._bucket}/{self._prefix}{name}".rstrip("/")

    def expand(self, path: str) -> str:
        return super().expand(path).lstrip("/")

    def files_from(self, start: str, pattern: Sequence[str]) -> Iterator[tuple[str, FileStatus]]:
        is_in_one_folder = len(pattern) == start.count("/") + 1 and pattern[-1] != "**"
        for page in self._pages(start, by_folder=is_in_one_folder):
            for each in page.get("Contents", ()):
                # Consoles make an empty object whose name ends in a slash, to show a folder.
                if not each["Key"].endswith("/"):
                    yield each["Key"].removeprefix(self._prefix), _status(each.get("Size", 0), each)

    def children(self, folder: str) -> list[str]:
        names = []
        for page in self._pages(folder, by_folder=True):
            names += [each["Prefix"] for each in page.get("CommonPrefixes", ())]
            names += [each["Key"] for each in page.get("Contents", ())]
        return sorted(filter(None, (name.removeprefix(self._prefix + folder) for name in names)))

    def is_folder(self, name: str) -> bool:
        with self._asking(f"list {name or self.root}") as s3:
            found = s3.list_objects_v2(
                Bucket=self._bucket, Prefix=f"{self._prefix}{name}/" if name else self._prefix, MaxKeys=1
            )
        return not name or bool(found.get("Contents"))

    def status(self, name: str) -> FileStatus | None:
        head = self._head(name)
        if head is None or {"ContentLength", "ETag", "LastModified"} <= head.keys():
            return _status(head["ContentLength"], head) if head else None
        # A store that unpacks an object on its way out doesn't give its length, which a listing has.
        return next((status for found, status in self.files_from(name, name.split("/")) if found == name), None)

    def fingerprint(self, name: str) -> str:
        head = self._head(name)
        if head is None:
            return MISSING
        metadata = {key.lower(): value for key, value in head.get("Metadata", {}).items()}
        return str(metadata.get(_DIGEST, head.get("ETag", "")))

    def download(self, name: str, status: FileStatus, target: BinaryIO, check_cancelled: CheckCancelled) -> None:
        with self._asking(f"read {name}") as s3:
            try:
                reply = s3.get_object(Bucket=self._bucket, Key=self._prefix + name)
            except s3.exceptions.NoSuchKey:
                raise changed_while_read(name) from None
            # One reply is of one version of the object, so only that version needs to be the listed one.
            with closing(reply["Body"]) as body:
                if "ETag" in reply and _status(0, reply).version != status.version:
                    raise changed_while_read(name)
                size = 0
                for chunk in body.iter_chunks(CHUNK_BYTES):
                    check_cancelled()
                    size += target.write(chunk)
        # Without a length, only the listing shows a reply to be cut short. An unpacked one is longer.
        if "ContentLength" not in reply and size < status.size:
            raise changed_while_read(name)
        if "ETag" not in reply and self.status(name) != status:
            raise changed_while_read(name)

    def upload(self, draft: Path, name: str, check_cancelled: CheckCancelled) -> None:
        if draft.stat().st_size > PART_BYTES:
            with self.staging(name, draft, check_cancelled):
                return
        metadata = {_DIGEST: self.draft_fingerprint(draft)}
        with self._asking(f"write {name}") as s3:
            s3.put_object(Bucket=self._bucket, Key=self._prefix + name, Metadata=metadata, **_body(draft.read_bytes()))

    @contextmanager
    def staging(self, name: str, content: Path, check_cancelled: CheckCancelled) -> Iterator[None]:
        """An upload in parts stays unseen until it is completed."""
        place = {"Bucket": self._bucket, "Key": self._prefix + name}
        metadata = {_DIGEST: self.draft_fingerprint(content)}
        part_bytes = max(PART_BYTES, content.stat().st_size // _MOST_PARTS + 1)
        with self._asking(f"write {name}") as s3:
            place["UploadId"] = s3.create_multipart_upload(**place, Metadata=metadata)["UploadId"]
        try:
            parts: list[dict[str, Any]] = []
            with self._asking(f"write {name}") as s3, content.open("rb") as file:
                while (chunk := file.read(part_bytes)) or not parts:
                    check_cancelled()
                    number = len(parts) + 1
                    reply = s3.upload_part(**place, PartNumber=number, **_body(chunk))
                    parts.append({"PartNumber": number, "ETag": reply["ETag"]})
            yield
            with self._asking(f"write {name}") as s3:
                s3.complete_multipart_upload(**place, MultipartUpload={"Parts": parts})
        except BaseException:
            # Nobody sees the parts, but they would be paid for.
            with suppress(NodeError), self._asking(f"write {name}") as s3:
                s3.abort_multipart_upload(**place)
            raise

    def remove(self, name: str) -> None:
        with self._asking(f"remove {name}") as s3:
            s3.delete_object(Bucket=self._bucket, Key=self._prefix + name)

    def _head(self, name: str) -> dict[str, Any] | None:
        with self._asking(f"read {name}") as s3:
            try:
                return dict(s3.head_object(Bucket=self._bucket, Key=self._prefix + name))
            except s3.exceptions.ClientError as error:
                if error.response["Error"]["Code"] in ("404", "NoSuchKey"):
                    return None
                # The reply to a HEAD has no room for a cause. A listing's has.
                s3.list_objects_v2(Bucket=self._bucket, Prefix=self._prefix + name, MaxKeys=1)
                raise

    def _pages(self, start: str, *, by_folder: bool) -> Iterator[dict[str, Any]]:
        settings = {"Bucket": self._bucket, "Prefix": self._prefix + start} | ({"Delimiter": "/"} if by_folder else {})
        with self._asking(f"list {start or self.root}") as s3:
            yield from s3.get_paginator("list_objects_v2").paginate(**settings)

    @contextmanager
    def _asking(self, purpose: str) -> Iterator[Any]:
        with needing_extra("s3"):
            from querylane_tui.core.connectors.filesystems import s3_client

        with s3_client.explaining(f"{self.connection.name}: Can't {purpose}"):
            yield s3_client.client_of(self.connection.opened())


def _status(size: int, facts: dict[str, Any]) -> FileStatus:
    """A listing gives milliseconds and a header doesn't, so only the seconds count."""
    seconds = int(facts["LastModified"].timestamp()) if "LastModified" in facts else 0
    version = facts.get("ETag", "").removeprefix("W/").strip('"')
    return FileStatus(size, seconds * 10**9, version or f"{size}-{seconds}")


def _body(content: bytes) -> dict[str, object]:
    """A bucket with Object Lock takes no upload without its MD5."""
    digest = hashlib.md5(content, usedforsecurity=False).digest()
    return {"Body": content, "ContentMD5": base64.b64encode(digest).decode()}


S3 = FileSystemType("s3", S3Settings, Bucket)
