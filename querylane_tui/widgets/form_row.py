"""One field of a form: its label, its control, what is wrong with it, and what it could be."""

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.message import Message
from textual.widget import Widget
from textual.widgets import Input

from querylane_tui.widgets.bars import Line
from querylane_tui.widgets.form_fields import FormField, as_text, split_list
from querylane_tui.widgets.listing import Entry, Listing
from querylane_tui.widgets.textual_internals import InertInput
from querylane_tui.widgets.theme import fitted, status, text

_OPTIONS_SHOWN = 7


class TextInput(InertInput):
    DEFAULT_CSS = """
    TextInput, TextInput:focus { border: none; height: 1; padding: 0; background: $panel; width: 1fr; background-tint: transparent; }
    TextInput:ansi { text-style: underline; }
    TextInput:ansi > .input--cursor { text-style: reverse; color: ansi_default; background: ansi_default; }
    TextInput:ansi > .input--selection { text-style: bold; }
    """

    def __init__(self, value: str = "", *, password: bool = False, placeholder: str = "") -> None:
        super().__init__(value, placeholder, password=password, compact=True)
        self.cursor_blink = False


class Choice(Widget, can_focus=True):
    DEFAULT_CSS = """
    Choice { height: 1; width: 1fr; }
    Choice:focus { color: $primary; text-style: bold; }
    """

    def __init__(self, field: FormField) -> None:
        super().__init__()
        self.choices = field.choices or {}
        if field.text in self.choices:
            self.value = field.text
        else:
            self.value = next(iter(self.choices))
        self._typed = ""

    def typed_towards(self, character: str) -> str:
        """The choice that the letters typed so far begin; a letter that leads nowhere starts afresh."""
        values = list(self.choices)
        at = values.index(self.value)
        for typed, start in ((self._typed + character.lower(), at + (not self._typed)), (character.lower(), at + 1)):
            for value in values[start:] + values:
                if self.choices[value].lower().startswith(typed):
                    self._typed = typed
                    return value
        return self.value

    def render(self) -> Text:
        return text(("‹ ", "dim"), self.choices[self.value].partition("\t")[0], (" ›", "dim"))


class Options(Listing, can_focus=False):
    pass


class FormRow(Vertical):
    DEFAULT_CSS = """
    FormRow { height: auto; }
    FormRow > Horizontal { height: 1; }
    FormRow .label { width: auto; }
    FormRow > Options { display: none; }
    """

    class Changed(Message):
        pass

    class Submitted(Message):
        pass

    def __init__(self, field: FormField, label_width: int) -> None:
        super().__init__()
        self.field = field
        self.touched = False
        self.control: Choice | TextInput
        if field.choices:
            self.control = Choice(field)
        else:
            self.control = TextInput(field.text, password=field.hidden_text)
        self._label = Line(fitted(text(field.label), label_width), classes="label")
        self._note = Line()
        self._options = Options(classes="driven")
        self._note.styles.margin = self._options.styles.margin = (0, 0, 0, label_width)
        self._complaint: str | None = None
        self._caution: str | None = None

    def compose(self) -> ComposeResult:
        yield from (Horizontal(self._label, self.control), self._note, self._options)

    @property
    def text(self) -> str:
        return self.control.value

    def fill(self, value: str) -> None:
        self.control.value = value
        if isinstance(self.control, TextInput):
            self.control.cursor_position = len(value)
        else:
            self.control.refresh()
            self._changed()

    def complain(self, complaint: str | None) -> None:
        self._complaint = complaint
        self.redraw()

    def offer(self) -> None:
        """Puts the cursor on the first suggestion, so that another Enter takes it."""
        self._options.action_move(0 if self._options.cursor is not None else 1)

    def caution(self, caution: str | None) -> None:
        """Something worth knowing that doesn't keep the form from being saved."""
        self._caution = caution
        self.redraw()

    def redraw(self) -> None:
        focused = self.screen.focused is self.control
        if self._complaint or self._caution:
            self._note.show(
                text(
                    status("error", f"✗ {self._complaint}")
                    if self._complaint
                    else status("warning", f"⚠ {self._caution}")
                )
            )
        else:
            self._note.show(text((self.field.help, "dim")) if focused else None)
        entries = self._entries() if focused else []
        values = [entry.value for entry in entries]
        if isinstance(self.control, Choice):
            kept = self.text
        else:
            kept = self._options.value
        self._options.show(entries, values.index(kept) if kept in values else None)
        self._options.display = bool(entries)
        self._options.styles.height = min(len(entries), _OPTIONS_SHOWN)

    def on_descendant_focus(self) -> None:
        self.redraw()
        self.call_after_refresh(self.scroll_visible, animate=False)

    def on_descendant_blur(self) -> None:
        self.redraw()

    def on_input_changed(self, event: Input.Changed) -> None:
        event.stop()
        self._options.cursor = None
        if self.touched or event.value != self.field.text:
            self._changed()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        if not self._take_option():
            self.post_message(self.Submitted())

    def on_listing_moved(self, event: Listing.Moved) -> None:
        event.stop()
        if isinstance(self.control, Choice):
            self.fill(event.value)

    def on_listing_chosen(self, event: Listing.Chosen) -> None:
        event.stop()
        self._take_option()

    def on_key(self, event: events.Key) -> None:
        key = event.key
        control = self.control
        if isinstance(control, Choice):
            values = list(control.choices)
            at = values.index(control.value)
            if key in ("up", "left", "down", "right"):
                self.fill(values[(at + (-1 if key in ("up", "left") else 1)) % len(values)])
            elif event.is_printable:
                self.fill(control.typed_towards(event.character or ""))
            elif key == "enter":
                self.post_message(self.Submitted())
            else:
                return
        elif key == "down" and self._options.display:
            self._options.action_move(1)
        elif key == "up" and self._options.cursor:
            self._options.action_move(-1)
        elif key == "tab" and self._options.display:
            if self._options.cursor is None and self._word:
                if self._options.entries[0].value.lower().startswith(self._word.lower()):
                    self._options.cursor = 0
                else:
                    self._options.cursor = None
            if not self._take_option():
                return
        else:
            return
        event.stop()
        event.prevent_default()

    @property
    def _word(self) -> str:
        return (self.text.rpartition(",")[2] if self.field.many else self.text).strip()

    def _entries(self) -> list[Entry]:
        if isinstance(self.control, Choice):
            labels = {value: label.partition("\t") for value, label in self.control.choices.items()}
            width = max(len(name) for name, _, _ in labels.values())
            return [
                Entry(text(name.ljust(width + 2), (detail, "dim")), value)
                for value, (name, _, detail) in labels.items()
            ]
        word = self._word.lower()
        known = []
        if self.field.suggest:
            known = list(self.field.suggest(self._word))
        taken = split_list(self.text) if self.field.many else []
        if self._word in known:  # a finished word: for a list, offer the next
            word = ""
            known = known if self.field.many else []
        matching = [each for each in known if word in each.lower() and each not in taken]
        return [
            Entry(text(each), each)
            for each in sorted(matching, key=lambda each: not each.lower().startswith(word))[:200]
        ]

    def _take_option(self) -> bool:
        if self._options.value is None or not self._options.display or isinstance(self.control, Choice):
            return False
        value = self._options.value
        self._options.cursor = None
        if self.field.many:
            items = split_list(self.text)
            unfinished = self._word and self.field.suggest and self._word not in self.field.suggest(self._word)
            value = as_text([*(items[:-1] if unfinished else items), value])
        self.fill(value)
        return True

    def _changed(self) -> None:
        self.touched = True
        self.redraw()
        self.post_message(self.Changed())
