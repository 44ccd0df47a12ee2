"""Every kind of file system that a connection can name."""

from querylane_tui.core.connectors.filesystems.folder import FOLDER

FILE_SYSTEMS = [FOLDER]
