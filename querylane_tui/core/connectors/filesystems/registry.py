"""Every kind of file system that a connection can name. A server's library is imported only when it is reached."""

from querylane_tui.core.connectors.filesystems.folder import FOLDER
from querylane_tui.core.connectors.filesystems.s3 import S3
from querylane_tui.core.connectors.filesystems.sftp import SFTP

FILE_SYSTEMS = [FOLDER, S3, SFTP]
