"""Whether a folder is on this machine's own disk, or is shared with other machines."""

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from querylane_tui.store.errors import StoreError

_SHARED = re.compile(
    r"nfs4?|cifs|smb3|smbfs|afpfs|ceph|lustre|gpfs|beegfs|ocfs2|gfs2|fuse\.(glusterfs|ceph-fuse|juicefs)"
)
_WITHOUT_LOCKS = re.compile(r"afs|davfs|webdav|fuse\.(sshfs|rclone|s3fs|gcsfuse|goofys|blobfuse2?|mountpoint-s3)")
_LOCAL_LOCKS = re.compile(r"\b(nolocks?|locallocks|nobrl|local_lock=(all|flock|posix))\b")
_LINUX_MOUNT = re.compile(r"^\S+ (\S+) (\S+) (\S+)", re.MULTILINE)
_MACOS_MOUNT = re.compile(r" on (/.*) \((\w+)(.*)\)$", re.MULTILINE)


def is_on_a_network(folder: Path) -> bool:
    """Whether the folder is shared with other machines. Raises StoreError if a lock there wouldn't hold for them."""
    real = folder.resolve()
    holding = [mount for mount in _mounts() if real.is_relative_to(mount[0])]
    if not holding:
        return False
    _, kind, options = max(reversed(holding), key=lambda mount: len(mount[0]))  # the last one hides the others
    is_shared = _SHARED.fullmatch(kind) is not None
    if _WITHOUT_LOCKS.fullmatch(kind) or (is_shared and _LOCAL_LOCKS.search(options)):
        raise StoreError(
            f"{folder} is on a network file system ({kind}) whose locks other machines don't see, so history could be damaged."
            " Move that folder to a local disk, and leave a symbolic link in its place."
        )
    return is_shared


def _mounts() -> list[tuple[str, str, str]]:
    """Returns the path, kind and options of each mounted file system."""
    with suppress(OSError):
        if sys.platform == "darwin":
            return _MACOS_MOUNT.findall(
                subprocess.run(["/sbin/mount"], capture_output=True, text=True, check=False).stdout
            )
        listed = _LINUX_MOUNT.findall(Path("/proc/self/mounts").read_text(errors="surrogateescape"))
        return [(path.replace("\\040", " "), kind, options) for path, kind, options in listed]
    return []
