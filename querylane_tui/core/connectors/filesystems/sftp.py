"""A folder on an SFTP server."""

import posixpath
import secrets
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO, Literal

from pydantic import Field, PlainValidator

from querylane_tui.core.connectors.connections import Connection, ConnectionSettings, ConnectionValue
from querylane_tui.core.connectors.filesystems.base import (
    CheckCancelled,
    FileStatus,
    FileSystemType,
    changed_while_read,
    partition_folders,
)
from querylane_tui.core.connectors.filesystems.globs import matches
from querylane_tui.core.connectors.filesystems.remote import ServerFiles
from querylane_tui.core.connectors.indirect import Indirect, parse_port
from querylane_tui.core.problems import NodeError, needing_extra

if TYPE_CHECKING:
    from paramiko import SFTPAttributes, SFTPClient

_READS_IN_FLIGHT = 64
_DEEPEST = 50


class SftpSettings(ConnectionSettings):
    host: Annotated[ConnectionValue, Field(title="Host")]
    port: Annotated[str | Indirect | None, PlainValidator(parse_port), Field(title="Port")] = None
    user: Annotated[ConnectionValue, Field(title="User")] = None
    root: Annotated[ConnectionValue, Field(title="Folder")] = None
    password: Annotated[ConnectionValue, Field(title="Password")] = None
    key: Annotated[ConnectionValue, Field(title="Key file")] = None
    passphrase: Annotated[ConnectionValue, Field(title="Key's passphrase")] = None
    known_hosts: Annotated[
        ConnectionValue, Field(title="Known hosts", description="By default, ~/.ssh/known_hosts")
    ] = None
    upload: Annotated[
        Literal["renamed", "direct"] | None,
        Field(title="Upload", description="direct is for a server that forbids renaming"),
    ] = None


class SftpFolder(ServerFiles):
    shows_unfinished_files = True
    shows_every_change = False

    def __init__(self, connection: Connection) -> None:
        super().__init__(connection)
        self._root = (connection.get("root") or ".").removeprefix("~/")

    @property
    def root(self) -> str:
        return f"{self.connection.get('host')}:{self._root}"

    def address(self, name: str) -> str:
        get = self.connection.get
        return f"sftp://{get('user')}@{get('host')}:{get('port') or 22}/{posixpath.normpath(self._path(name))}".removesuffix(
            "/."
        )

    def files_from(self, start: str, pattern: Sequence[str]) -> Iterator[tuple[str, FileStatus]]:
        pending = [start[: start.rfind("/") + 1]]
        with self._asking(f"list {pending[0] or self.root}") as sftp:
            while pending:
                folder = pending.pop()
                for name, facts in self._entries(sftp, folder):
                    parts = f"{folder}{name}".split("/")
                    if stat.S_ISREG(facts.st_mode or 0):
                        yield folder + name, _status(facts)
                    elif _is_a_folder(facts) and matches(parts, pattern, as_a_start=True):
                        if len(parts) > _DEEPEST:
                            raise NodeError(f"{self.connection.name}: {parts[0]} has a link that leads in a circle.")
                        pending.append(f"{folder}{name}/")

    def children(self, folder: str) -> list[str]:
        with self._asking(f"list {folder or self.root}") as sftp:
            sftp.stat(self._path(folder))  # a folder that isn't there is an error here, and not just empty
            return sorted(f"{name}/" if _is_a_folder(facts) else name for name, facts in self._entries(sftp, folder))

    def is_folder(self, name: str) -> bool:
        with self._asking(f"look at {name or self.root}") as sftp:
            facts = _facts(sftp, self._path(name))
        return facts is not None and _is_a_folder(facts)

    def status(self, name: str) -> FileStatus | None:
        with self._asking(f"look at {name}") as sftp:
            facts = _facts(sftp, self._path(name))
            if facts is None:
                self._require_root(sftp)
        return _status(facts) if facts and stat.S_ISREG(facts.st_mode or 0) else None

    def download(self, name: str, status: FileStatus, target: BinaryIO, check_cancelled: CheckCancelled) -> None:
        path = self._path(name)
        with self._asking(f"read {name}") as sftp:
            try:
                size = sftp.getfo(
                    path, target, lambda *_: check_cancelled(), max_concurrent_prefetch_requests=_READS_IN_FLIGHT
                )
            except FileNotFoundError:
                raise changed_while_read(name) from None
            # Some servers take a file away once it has been read.
            after = _facts(sftp, path)
        if size != status.size or (after and _status(after) != status):
            raise changed_while_read(name)

    def upload(self, draft: Path, name: str, check_cancelled: CheckCancelled) -> None:
        with self.staging(name, draft, check_cancelled):
            pass

    @contextmanager
    def staging(self, name: str, content: Path, check_cancelled: CheckCancelled) -> Iterator[None]:
        if self.connection.get("upload") == "direct":
            yield
            self._put_directly(name, content, check_cancelled)
            return
        path = self._path(name)
        folder, file = posixpath.split(path)
        # Whoever watches for `*.csv` sees neither the start nor the end of this name.
        unfinished = posixpath.join(folder, f".{file[:100]}.querylane-{secrets.token_hex(4)}")
        try:
            with self._asking(f"write {name}") as sftp:
                self._require_root(sftp)
                _make_folders(sftp, folder)
                old = _facts(sftp, path)
                if old and not stat.S_ISREG(old.st_mode or 0):
                    raise NodeError(f"{self.connection.name}: Can't write {name}: it isn't a regular file.")
                with _as_a_drop_box_might(sftp):
                    sftp.put(str(content), unfinished, lambda *_: check_cancelled())
            yield
            with self._asking(f"write {name}") as sftp, _as_a_drop_box_might(sftp):
                if old:
                    _replace(sftp, unfinished, path, stat.S_IMODE(old.st_mode or 0))
                else:
                    sftp.rename(unfinished, path)
        except BaseException:
            with suppress(NodeError), self._asking(f"write {name}") as sftp:
                sftp.remove(unfinished)
            raise

    def _put_directly(self, name: str, content: Path, check_cancelled: CheckCancelled) -> None:
        """A drop box may refuse every question, and take the file away as soon as it is closed."""
        path = self._path(name)
        with self._asking(f"write {name}") as sftp:
            with suppress(PermissionError):
                self._require_root(sftp)
                _make_folders(sftp, posixpath.dirname(path))
            # A part of the file would be taken for the whole, so this isn't cancelled once it has begun.
            check_cancelled()
            try:
                sftp.put(str(content), path, confirm=False)
            except OSError:
                with suppress(OSError):
                    sftp.remove(path)
                raise

    def remove(self, name: str) -> None:
        with self._asking(f"remove {name}") as sftp:
            with suppress(FileNotFoundError):
                sftp.remove(self._path(name))
            with suppress(OSError):
                for folder in partition_folders(name):
                    sftp.rmdir(self._path(folder))

    def _entries(self, sftp: "SFTPClient", folder: str) -> Iterator[tuple[str, "SFTPAttributes"]]:
        """Yields what is in a folder, with links followed."""
        try:
            entries = sftp.listdir_attr(self._path(folder))
        except FileNotFoundError:
            self._require_root(sftp)
            return
        for entry in (each for each in entries if "/" not in each.filename):
            path = self._path(folder + entry.filename)
            facts = _facts(sftp, path) if stat.S_ISLNK(entry.st_mode or 0) else _with_its_type(sftp, path, entry)
            if facts:
                yield entry.filename, facts

    def _require_root(self, sftp: "SFTPClient") -> None:
        """With a mistyped root, every night would find nothing to read, and write where nobody looks."""
        if _facts(sftp, self._root) is None:
            raise NodeError(f"{self.connection.name}: Its `root`, {self._root}, isn't on the server.")

    def _path(self, name: str) -> str:
        return posixpath.join(self._root, name)

    @contextmanager
    def _asking(self, purpose: str) -> Iterator["SFTPClient"]:
        with needing_extra("sftp"):
            from querylane_tui.core.connectors.filesystems.sftp_sessions import session

        with session(self.connection.opened(), f"{self.connection.name}: Can't {purpose}") as sftp:
            yield sftp


def _facts(sftp: "SFTPClient", path: str) -> "SFTPAttributes | None":
    try:
        return _with_its_type(sftp, path, sftp.stat(path))
    except FileNotFoundError:
        return None


def _with_its_type(sftp: "SFTPClient", path: str, facts: "SFTPAttributes") -> "SFTPAttributes":
    """Some servers give a mode without its type. Only a folder can then be listed."""
    if not stat.S_IFMT(facts.st_mode or 0):
        try:
            # A few of them list a file as itself.
            is_a_folder = sftp.listdir(path) != [posixpath.basename(path)]
        except OSError:
            is_a_folder = False
        facts.st_mode = (facts.st_mode or 0) | (stat.S_IFDIR if is_a_folder else stat.S_IFREG)
    return facts


@contextmanager
def _as_a_drop_box_might(sftp: "SFTPClient") -> Iterator[None]:
    """Adds advice to a refusal."""
    try:
        yield
    except OSError as error:
        if sftp.sock.closed or isinstance(error, ConnectionError | TimeoutError):
            raise
        advice = 'If the server forbids hidden names or renaming, give the connection upload = "direct"'
        raise OSError(f"{error.strerror or error}. {advice}") from error


def _is_a_folder(facts: "SFTPAttributes") -> bool:
    return stat.S_ISDIR(facts.st_mode or 0)


def _status(facts: "SFTPAttributes") -> FileStatus:
    return FileStatus(facts.st_size or 0, (facts.st_mtime or 0) * 10**9, "-")


def _make_folders(sftp: "SFTPClient", folder: str) -> None:
    if folder not in ("", ".", "/") and _facts(sftp, folder) is None:
        _make_folders(sftp, posixpath.dirname(folder))
        sftp.mkdir(folder)


def _replace(sftp: "SFTPClient", new: str, path: str, mode: int) -> None:
    """Plain SFTP can't rename onto a file. Without OpenSSH's extension, the file is absent for a moment, but never partial."""
    with suppress(OSError):  # many servers keep permissions to themselves
        sftp.chmod(new, mode)
    with suppress(OSError):
        sftp.posix_rename(new, path)
        return
    aside = f"{new}-old"
    sftp.rename(path, aside)
    try:
        sftp.rename(new, path)
    except OSError:
        sftp.rename(aside, path)
        raise
    with suppress(OSError):
        sftp.remove(aside)


SFTP = FileSystemType("sftp", SftpSettings, SftpFolder)
