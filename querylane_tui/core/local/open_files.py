"""How many result files one instance may keep open."""

import resource
from contextlib import suppress
from functools import cache

_MOST_ATTACHED = 250
"""An attached file costs memory too."""


@cache
def room_for_results() -> int:
    """Raises the limit on open files if the system lets us, and leaves most of it for other instances and files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 4 * _MOST_ATTACHED
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard))
        return resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4
    return _MOST_ATTACHED
