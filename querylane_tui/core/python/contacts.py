"""Notes whether a Python export has reached anything, so that one which couldn't connect is safe to call again."""

import socket
import sys
from typing import Any

contacts: list[str] = []
_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.posix_spawn", "os.fork", "socket.sendto")


def watch_contacts() -> None:
    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in _STARTS_A_PROGRAM or event == "socket.connect":
            contacts.append(event)

    # An attempt counts as a contact from its start, and is taken back if it is known to have failed.
    def connect(self: socket.socket, address: Any) -> None:
        before = len(contacts)
        try:
            plain_connect(self, address)
        except BlockingIOError:  # it goes on in the background
            raise
        except OSError:
            del contacts[before : before + 1]
            raise

    plain_connect = socket.socket.connect
    socket.socket.connect = connect  # type: ignore[method-assign, assignment]
    sys.addaudithook(audit)


def is_a_failure_to_connect(error: BaseException | None) -> bool:
    """HTTP libraries wrap the error in one of their own."""
    while error:
        if isinstance(error, ConnectionError | socket.gaierror):
            return True
        error = error.__cause__ or error.__context__
    return False
