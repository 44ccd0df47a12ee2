"""The lines at the top and the bottom of a screen."""

from collections.abc import Sequence

from rich.style import Style
from rich.text import Text
from textual.events import Click
from textual.widget import Widget

from querylane_tui.widgets.theme import fitted, text

Hint = tuple[str, str, str | None]
"""A key's name, what it does, and the id of the action for a click."""


class Line(Widget):
    """Text that is redrawn only when it changes, so that an idle app sends nothing."""

    DEFAULT_CSS = "Line { height: auto; }"

    def __init__(self, content: Text | None = None, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self.content = content or Text()
        self.display = bool(content)

    def show(self, content: Text | None) -> None:
        if (content or Text()) != self.content:
            self.content = content or Text()
            self.display = bool(content)
            self.refresh(layout=True)

    def render(self) -> Text:
        return self.content


class TopBar(Widget):
    DEFAULT_CSS = "TopBar { height: 1; padding: 0 1; }"
    _sides = (Text(), Text())

    def show(self, left: Text, right: Text) -> None:
        if (left, right) != self._sides:
            self._sides = (left, right)
            self.refresh()

    def render(self) -> Text:
        left, right = self._sides
        right = fitted(right, min(right.cell_len, max(self.size.width - left.cell_len - 1, self.size.width - 22)))
        return fitted(left, self.size.width - right.cell_len) + right


class KeyBar(Widget):
    """The keys that matter here: as many of the first hints as fit, and all of the last."""

    DEFAULT_CSS = "KeyBar { height: 1; padding: 0 1; }"

    def __init__(self, first: Sequence[Hint] = (), last: Sequence[Hint] = ()) -> None:
        super().__init__()
        self._hints = (first, last)
        self._said: Text | None = None

    def say(self, said: Text | None) -> None:
        """Shows a line in place of the keys. None brings the keys back."""
        if said != self._said:
            self._said = said
            self.refresh()

    def show(self, first: Sequence[Hint], last: Sequence[Hint] = ()) -> None:
        if (first, last) != self._hints:
            self._hints = (first, last)
            self.refresh()

    def render(self) -> Text:
        if self._said:
            return fitted(self._said, self.size.width)
        first, last = ([_drawn(hint) for hint in hints] for hints in self._hints)
        while first and sum(each.cell_len for each in first + last) - 2 > self.size.width:
            first.pop()
        return fitted(text(*first, *last)[:-2], self.size.width)

    async def on_click(self, event: Click) -> None:
        action = event.style.meta.get("action")
        if action:
            await self.run_action(f"screen.do('{action}')")


def _drawn(hint: Hint) -> Text:
    key, label, action = hint
    drawn = text((key, "bold blue"), f" {label}  ")
    drawn.stylize(Style(meta={"action": action}))
    return drawn
