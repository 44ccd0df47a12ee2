"""The handle by which a run is cancelled or stepped. Use it from the run's event loop."""

import asyncio


class Control:
    """The handle by which a run is cancelled or stepped."""

    def __init__(self, *, stepping: bool = False) -> None:
        self.cancelled = asyncio.Event()
        self.stepping = stepping
        self.expired = False
        self._go_on = asyncio.Event()

    def cancel(self) -> None:
        self.cancelled.set()
        self._go_on.set()

    def expire(self) -> None:
        """Ends the run as a cancel does, but as a failure."""
        self.expired = not self.cancelled.is_set()
        self.cancel()

    def step(self) -> None:
        self._go_on.set()

    def resume(self) -> None:
        self.stepping = False
        self._go_on.set()

    def pause(self) -> None:
        if self.stepping and not self.cancelled.is_set():
            self._go_on.clear()

    async def until_told(self) -> None:
        await self._go_on.wait()
