"""The machine's time zone."""

import io
import os
import struct
import time
from contextlib import suppress
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

_TZIF_HEADER = b"TZif2" + bytes(15) + struct.pack(">6l", 0, 0, 0, 0, 0, 0)


def local_zone() -> tzinfo:
    """Returns the machine's zone.

    `TZ` may hold a POSIX rule such as `UTC0` or `CET-1CEST,M3.5.0,M10.5.0/3`, which names no zone file.
    """
    from tzlocal import get_localzone

    with suppress(LookupError, ValueError, OSError):
        return get_localzone()
    with suppress(ValueError):
        rule = os.environ.get("TZ", "").removeprefix(":")
        if rule:
            # A zone file may consist of nothing but such a rule.
            return ZoneInfo.from_file(io.BytesIO(2 * _TZIF_HEADER + f"\n{rule}\n".encode()), key=rule)
    return datetime.now().astimezone().tzinfo or UTC


def adopt_zone(zone: str) -> None:
    """Sets this process's zone. Call it before anything has asked for the zone. Empty text means the machine's own."""
    os.environ.pop("TZ", None)
    if zone:
        os.environ["TZ"] = zone
    time.tzset()
