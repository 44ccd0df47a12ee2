import asyncio
from contextlib import asynccontextmanager

import pytest
from textual import events
from textual.keys import _character_to_key

from querylane_tui.app import QuerylaneApp
from querylane_tui.screens.features.code.feature import CodeEditor
from querylane_tui.screens.features.nodes.tree import Tree

CHARACTERS = {"enter": "\r", "tab": "\t", "space": " "}


class User:
    """Drives the app as a terminal would, and reads its screen as text."""

    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app

    @property
    def workspace(self):
        return self.app.workspace

    @property
    def editor(self):
        return self.workspace.feature(CodeEditor).view.editor

    @property
    def tree(self):
        return self.workspace.feature(Tree).view

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    async def press(self, *keys):
        """All in one packet. A word that starts with `=` is typed."""
        for key in keys:
            for each in key[1:] if key.startswith("=") else [key]:
                character = each if len(each) == 1 else CHARACTERS.get(each)
                self.app.post_message(events.Key(_character_to_key(each) if len(each) == 1 else each, character))
        await self.settle()

    async def paste(self, text):
        self.app.post_message(events.Paste(text))
        await self.settle()

    async def settle(self):
        """Fails if the app crashes or stops taking keys."""
        arrived = asyncio.Event()
        self.app.call_later(arrived.set)
        async with asyncio.timeout(60):
            for event in (arrived.wait, self.app.keys.drained):
                waits = [asyncio.ensure_future(each()) for each in (event, self.app._exception_event.wait)]
                for waiting in (await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED))[1]:
                    waiting.cancel()
                if self.app._exception:
                    raise self.app._exception
        await self.pilot.pause()

    async def until(self, condition):
        """The limit only ends a test that would otherwise hang."""
        try:
            async with asyncio.timeout(30):
                while not condition():
                    await self.pilot.pause()
        except TimeoutError:
            pytest.fail(f"Gave up waiting. The screen:\n{self.screen}")

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.screen for text in texts))

    async def run(self, key="f9"):
        await self.press(key)
        await self.until(lambda: self.workspace.state.run is None)
        await self.settle()


@pytest.fixture
def opened(box):
    @asynccontextmanager
    async def open_app(place=None, size=(100, 36), **options):
        async with QuerylaneApp(place or box.root, **options).run_test(size=size) as pilot:
            await pilot.app.keys.ready.wait()
            yield User(pilot)

    return open_app
