"""Calls a URL now and then, so that a monitor which misses the calls can tell that the daemon has died."""

import asyncio
import time

from querylane_tui.core.connectors.indirect import Indirect
from querylane_tui.core.project.project import Project
from querylane_tui.core.quantities import seconds_in
from querylane_tui.daemon.timetable import Say

_SECONDS_TO_ANSWER = 10


class Heartbeat:
    def __init__(self, say: Say) -> None:
        self._say = say
        self._last: float | None = None
        self._call: asyncio.Task[None] | None = None
        self._trouble = ""

    def beat(self, project: Project) -> None:
        """Starts a call, if one is due."""
        settings = project.settings
        if settings.heartbeat is None or (self._call and not self._call.done()):
            return
        if self._last is None or time.monotonic() - self._last >= seconds_in(settings.heartbeat_every):
            self._last = time.monotonic()
            self._call = asyncio.create_task(self._logged(project, settings.heartbeat))

    async def _logged(self, project: Project, url: str | Indirect) -> None:
        try:
            address = await asyncio.to_thread(url.read, project.root) if isinstance(url, Indirect) else url
            trouble = await _trouble_calling(address)
        except ValueError as error:
            trouble = str(error)
        if trouble and trouble != self._trouble:
            self._say("error", f"The heartbeat didn't arrive. {trouble}")
        elif self._trouble and not trouble:
            self._say("info", "The heartbeat arrives again")
        self._trouble = trouble


async def _trouble_calling(url: str) -> str:
    """The answer never quotes the URL, which is a secret."""
    import httpx

    try:
        async with (
            asyncio.timeout(_SECONDS_TO_ANSWER),
            httpx.AsyncClient(follow_redirects=True, timeout=None) as client,
            client.stream("GET", url.strip()) as reply,
        ):
            return "" if reply.is_success else f"The server answered {reply.status_code}."
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, UnicodeError):
        return "`heartbeat` isn't a URL that starts with http:// or https://."
    except (httpx.HTTPError, OSError) as error:
        return f"The call failed with {type(error).__name__}."
