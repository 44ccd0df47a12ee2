"""Gives the app one key at a time.

A slow link delivers many keys in one packet. Textual would send them all to whatever has the focus
now, and let letters overtake the keys that have bindings. Here a key waits until the one before it
has had all its effects, a dialog that it opened included.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from textual import events
from textual.app import App
from textual.message_pump import MessagePump

from querylane_tui.widgets.textual_internals import task_of

_PATIENCE_SECONDS = 2


class KeyQueue:
    def __init__(self, app: App[Any], deliver: Callable[[events.Event], Awaitable[None]]) -> None:
        self.ready = asyncio.Event()
        self._app = app
        self._deliver = deliver
        self._screen: object = None
        self._waiting: asyncio.Queue[events.Event] = asyncio.Queue()

    def put(self, event: events.Event) -> None:
        self._waiting.put_nowait(event)

    async def drained(self) -> None:
        await self._waiting.join()

    async def serve(self) -> None:
        while True:
            event = await self._waiting.get()
            if not self.ready.is_set() or self._app.screen is not self._screen:
                await self.ready.wait()
                await self._settle()
            self._app.call_later(self._deliver, event)
            await self._reach(self._app)
            await self._settle()
            self._screen = self._app.screen
            self._waiting.task_done()

    async def _settle(self) -> None:
        """Follows the key up from the focused widget, until a whole trip changes neither the screen nor the focus."""
        before = None
        while self._app.screen_stack:
            screen = self._app.screen
            focused = self._app.focused
            if before == (screen, focused):
                return
            before = screen, focused
            for node in (focused or screen).ancestors_with_self:
                await self._reach(node)
            await asyncio.sleep(0)
            await self._reach(self._app)

    async def _reach(self, node: MessagePump) -> None:
        """Returns when the node has handled all that it was sent before, or has closed."""
        reached = asyncio.Event()
        if not node.call_later(reached.set):
            return

        def on_closing(task: object) -> None:
            reached.set()

        task = task_of(node)
        if task:
            task.add_done_callback(on_closing)
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await reached.wait()
        if task:
            task.remove_done_callback(on_closing)
