"""Small things that open over a screen: a list to pick from, a line to type, a text to read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar

from rich.cells import cell_len
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.await_complete import AwaitComplete
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Input

from querylane_tui.widgets.bars import Hint, KeyBar, Line
from querylane_tui.widgets.form_row import Options, TextInput
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.reader import Reader
from querylane_tui.widgets.theme import fitted, status, text

T = TypeVar("T")
_MOST_OPTIONS_LISTED = 2000
"""Typing narrows a longer list."""
_WIDEST_COLUMN_OF_LABELS = 32
"""Beside longer labels, the details stand at the right edge, so that they stay in view."""


class Dialog(ModalScreen[T | None]):
    """A screen that opens over the workspace. Esc closes it with None."""

    DEFAULT_CSS = """
    Dialog { align: center top; background: $background 70%; }
    Dialog:ansi { background: transparent; }
    Dialog > .frame {
        width: 80; max-width: 100%; height: auto; max-height: 100%; padding: 0 1; margin: 1 0 0 0;
        background: $background; border: heavy $primary; border-title-style: bold; border-title-color: $foreground;
    }
    Dialog > .frame.large { width: 100%; height: 1fr; }
    Dialog.wide > .frame { width: 110; }
    Dialog.wide > .frame.large { width: 100%; }
    Dialog > KeyBar { dock: bottom; background: $background; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "close"), Binding("ctrl+q", "app.quit")]
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (140, "wide")]  # noqa: RUF012
    _when_uncovered: Callable[[], object] | None = None

    def framed(self, title: str, *children: Widget, hints: Sequence[Hint] = (), large: bool = False) -> ComposeResult:
        frame = Vertical(*children, classes="frame large" if large else "frame")
        frame.border_title = Content(text(title).plain)
        yield from (frame, KeyBar(hints, [("Esc", "Close", None)]))

    def dismiss(self, result: T | None = None) -> AwaitComplete:
        """Closes the dialog once. A second call, as from work that ends just after Esc, would close the screen below."""
        if self not in self.app.screen_stack:
            return AwaitComplete()
        # Textual would close the dialog that has opened above this one.
        if self is not self.app.screen:
            self._when_uncovered = partial(self.dismiss, result)
            return AwaitComplete()
        return super().dismiss(result)

    def on_screen_resume(self) -> None:
        if self._when_uncovered:
            self._when_uncovered()

    def action_close(self) -> None:
        self.dismiss(None)


@dataclass
class Option:
    label: str
    value: Any
    detail: str = ""
    disabled: str | None = None
    """Why the option can't be chosen now."""
    below: str = ""


class Picker(Dialog[Any]):
    """A list to choose from. Typing narrows it."""

    DEFAULT_CSS = "Picker Options { height: auto; max-height: 16; }"

    def __init__(self, title: str, options: Sequence[Option], *, question: str = "", start: int = 0) -> None:
        super().__init__()
        self._title = title
        self._question = question
        self._options = options
        self._start = start
        self._list = Options(classes="driven")

    @property
    def _hints(self) -> list[Hint]:
        return [("↑↓", "Move", None), ("Enter", "Choose", None)]

    def compose(self) -> ComposeResult:
        yield from self.framed(
            self._title,
            Line(text(self._question, lines=True)),
            TextInput(placeholder="Type to narrow"),
            self._list,
            hints=self._hints,
        )

    def on_mount(self) -> None:
        self._narrow("")

    def on_input_changed(self, event: Input.Changed) -> None:
        self._narrow(event.value)

    def on_input_submitted(self) -> None:
        self.on_listing_chosen()

    def on_listing_chosen(self) -> None:
        if self._list.current:
            self.dismiss(self._list.value)

    def on_key(self, event: events.Key) -> None:
        by = {"up": -1, "down": 1, "tab": 1, "shift+tab": -1, "pageup": -10, "pagedown": 10}.get(event.key)
        if by:
            event.stop()
            self._list.action_move(by)

    def _narrow(self, typed: str) -> None:
        words = typed.lower().split()
        found = [
            each
            for each in self._options
            if all(word in f"{each.label} {each.detail} {each.below}".lower() for word in words)
        ]
        if words:
            found.sort(key=lambda each: _distance(each.label.lower(), " ".join(words)))
        entries = []
        listed = found[: max(_MOST_OPTIONS_LISTED, self._start + 1)]
        width = max((cell_len(option.label) for option in listed), default=0)
        for option in listed:
            label = text((option.label, "dim" if option.disabled else ""))
            detail = text((option.disabled or option.detail, "dim"))
            if width <= _WIDEST_COLUMN_OF_LABELS:
                entries.append(Entry(text(fitted(label, width + 2), detail), option.value))
            else:
                entries.append(Entry(label, option.value, detail))
            if option.below:
                entries.append(Entry(text("  ", (option.below, "dim")), selectable=False))
        if not words:
            self._list.show(entries or [Entry(Text(), selectable=False)], self._start)
        else:
            self._list.show(entries or [Entry(text(("Nothing matches.", "dim")), selectable=False)])


def _distance(label: str, typed: str) -> tuple[bool, ...]:
    """Ranks an option that has all the typed words. Those with them in their label come first."""
    words = typed.split()
    starts = [any(own.startswith(word) for own in label.split()) for word in words]
    return label != typed, not label.startswith(typed), not all(starts), not label.startswith(words[0])


class Confirmation(Picker):
    """A choice between an option whose value is True and one whose value is False, which one key makes."""

    DEFAULT_CSS = "Confirmation TextInput { display: none; }"
    AUTO_FOCUS = ""
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "answer(True)"),
        Binding("n", "answer(False)"),
        Binding("enter", "choose"),
    ]

    @property
    def _hints(self) -> list[Hint]:
        labels = {option.value: option.label for option in self._options}
        return [("y", labels[True], None), ("n", labels[False], None)]

    def action_answer(self, answer: bool) -> None:
        self.dismiss(answer)

    def action_choose(self) -> None:
        self.on_listing_chosen()


class TickList(Dialog[list[Any]]):
    """A list of which to take several. It closes with their values."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("space", "tick"), Binding("a", "all")]

    def __init__(self, title: str, options: Sequence[Option]) -> None:
        super().__init__()
        self._title = title
        self._options = options
        self._ticked: set[int] = set()
        self._list = Listing()

    def compose(self) -> ComposeResult:
        hints = [("Space", "Tick", None), ("a", "All or none", None), ("Enter", "Add the ticked", None)]
        yield from self.framed(self._title, self._list, hints=hints, large=True)

    def on_mount(self) -> None:
        self._show(0)

    def action_tick(self) -> None:
        self._ticked ^= {self._list.value}
        self._show(self._list.value + 1)

    def action_all(self) -> None:
        self._ticked = set() if self._ticked else set(range(len(self._options)))
        self._show(self._list.value)

    def on_listing_chosen(self) -> None:
        if self._ticked:
            self.dismiss([self._options[index].value for index in sorted(self._ticked)])
        else:
            self.action_tick()

    def _show(self, cursor: int) -> None:
        entries = []
        for index, option in enumerate(self._options):
            box = status("success", "[x] ") if index in self._ticked else "[ ] "
            entries.append(Entry(text(option.label, (f"  {option.detail}", "dim")), index, lead=text(box)))
        self._list.show(entries, cursor)


class Prompt(Dialog[str]):
    """One line at the bottom, which hides nothing above it."""

    DEFAULT_CSS = """
    Prompt { align: left bottom; background: transparent; }
    Prompt > Line, Prompt > Horizontal { background: $background; padding: 0 1; }
    Prompt > Horizontal { height: 1; }
    Prompt > Horizontal > Line { width: auto; }
    """

    def __init__(self, label: str, value: str = "", examine: Callable[[str], str | None] = lambda text: None) -> None:
        """`examine` hears every change, and returns what is wrong with the text."""
        super().__init__()
        self._label = label
        self._value = value
        self._examine = examine
        self._complaint = Line()

    def compose(self) -> ComposeResult:
        yield from (self._complaint, Horizontal(Line(text((f"{self._label}: ", "bold blue"))), TextInput(self._value)))

    def on_input_changed(self, event: Input.Changed) -> None:
        complaint = None
        if event.value != self._value:
            complaint = self._examine(event.value)
        self._complaint.show(text(status("error", f"✗ {complaint}")) if complaint else None)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        complaint = self._examine(event.value)
        if complaint:
            self._complaint.show(text(status("error", f"✗ {complaint}")))
        else:
            self.dismiss(event.value)


class Viewer(Dialog[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("y,ctrl+c", "copy"), Binding("q,enter", "close")]

    def __init__(self, title: str, shown: Text, raw: str | None = None, *, wraps: bool = True) -> None:
        super().__init__()
        self._wraps = wraps
        self._title = title
        self._shown = shown
        self._raw = shown.plain if raw is None else raw

    def compose(self) -> ComposeResult:
        yield from self.framed(
            self._title,
            Reader(self._shown, wraps=self._wraps),
            hints=[("↑↓", "Scroll", None), ("y", "Copy", None)],
            large=True,
        )

    def action_copy(self) -> None:
        self.app.copy_to_clipboard(self._raw)
        self.query_one(KeyBar).say(text("Copied. Esc closes."))
