"""Every use of a private name of Textual's. Check this module when upgrading Textual."""

import asyncio
from collections.abc import Iterable
from typing import TypeVar

from rich.text import Text
from textual.app import App
from textual.binding import Binding, BindingsMap
from textual.dom import DOMNode
from textual.message_pump import MessagePump
from textual.widgets import Input, TextArea

from querylane_tui.core.wording import inert

T = TypeVar("T")


def add_bindings(node: DOMNode, bindings: Iterable[Binding]) -> None:
    """Binds keys on one widget, ahead of its own. Textual's public way is for a whole class."""
    node._bindings = BindingsMap.merge([BindingsMap(bindings), node._bindings])


def task_of(node: MessagePump) -> asyncio.Task[object] | None:
    """Returns the task that handles a widget's messages, or None if it hasn't started."""
    return node._task


class SelfColouringTextArea(TextArea):
    """A text area whose subclass colours the lines itself, in `get_line`."""

    def text_changed(self) -> None:
        """Is called after each edit, before the lines are drawn again."""

    def forget_drawn_lines(self) -> None:
        self._line_cache.clear()

    def _build_highlight_map(self) -> None:
        self.text_changed()
        self.forget_drawn_lines()


class InertInput(Input):
    """A text field that shows control characters as symbols, and keeps them in its value."""

    @property
    def _value(self) -> Text:
        shown = super()._value
        shown.plain = inert(shown.plain)
        return shown


class AppWithOwnCrashReport(App[T], inherit_bindings=False):
    """Textual's own report of a crash prints local variables, which may hold secrets."""

    def report_crash(self, error: Exception) -> Text:
        raise NotImplementedError

    def _handle_exception(self, error: Exception) -> None:
        report = self.report_crash(error)
        self._return_code = 1
        self._exception = self._exception or error
        self._exception_event.set()
        self.panic(report)
