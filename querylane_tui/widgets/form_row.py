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
_EMPTY = "┄" * 12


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
        """Returns the choice that starts with the letters typed so far. A letter that leads nowhere starts afresh."""
        values = list(self.choices)
        current = values.index(self.value)
        letter = character.lower()
        # A further letter may stay on the current choice, and a first letter moves on to the next that has it.
        attempts = [(letter, current + 1)]
        if self._typed:
            attempts.insert(0, (self._typed + letter, current))
        for typed, start in attempts:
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
    FormRow TextInput:blur { background: transparent; }
    FormRow TextInput > .input--placeholder { color: $faint; }
    """

    class Changed(Message):
        pass

    class Submitted(Message):
        pass

    class Redrawn(Message):
        pass

    def __init__(self, field: FormField, label_width: int) -> None:
        super().__init__()
        self.field = field
        self.touched = False
        self.control: Choice | TextInput
        if field.choices:
            self.control = Choice(field)
        else:
            self.control = TextInput(field.text, password=field.hidden_text, placeholder=_EMPTY)
        self._label = Line(fitted(text(field.label), label_width), classes="label")
        self._label_width = label_width
        self._note = Line()
        self._options = Options(classes="driven")
        for below in (self._note, self._options):
            below.styles.margin = (0, 0, 0, label_width)
        self._complaint: str | None = None
        self._caution: str | None = None

    def compose(self) -> ComposeResult:
        yield from (Horizontal(self._label, self.control), self._note, self._options)

    @property
    def text(self) -> str:
        return self.control.value

    @property
    def would_pick(self) -> bool:
        """Whether Enter takes a suggestion, and doesn't save."""
        return isinstance(self.control, TextInput) and self._options.display and self._options.value is not None

    def fill(self, value: str) -> None:
        self.control.value = value
        if isinstance(self.control, TextInput):
            self.control.cursor_position = len(value)
        else:
            self.control.refresh()
            self._changed()

    def describe(self, label: str, help: str) -> None:
        self.field.label = label
        self.field.help = help
        self._label.show(fitted(text(label), self._label_width))

    def complain(self, complaint: str | None) -> None:
        self._complaint = complaint
        self.redraw()

    def offer(self) -> None:
        """Puts the cursor on the first suggestion, so that another Enter takes it."""
        self._options.action_move(0 if self._options.cursor is not None else 1)

    def caution(self, caution: str | None) -> None:
        """Shows a warning, which doesn't keep the form from being saved."""
        self._caution = caution
        self.redraw()

    def redraw(self) -> None:
        focused = self.screen.focused is self.control
        if self._complaint:
            self._note.show(text(status("error", f"✗ {self._complaint}")))
        elif self._caution:
            self._note.show(text(status("warning", f"⚠ {self._caution}")))
        elif focused:
            self._note.show(text((self.field.help, "dim")))
        else:
            self._note.show(None)
        entries = self._entries() if focused else []
        values = [entry.value for entry in entries]
        if isinstance(self.control, Choice):
            kept = self.text
        else:
            kept = self._options.value
        self._options.show(entries, values.index(kept) if kept in values else None)
        self._options.display = bool(entries)
        self._options.styles.height = min(len(entries), _OPTIONS_SHOWN)
        self.post_message(self.Redrawn())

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
        self.post_message(self.Redrawn())

    def on_listing_chosen(self, event: Listing.Chosen) -> None:
        event.stop()
        self._take_option()

    def on_key(self, event: events.Key) -> None:
        if isinstance(self.control, Choice):
            is_taken = self._key_in_choice(self.control, event)
        else:
            is_taken = self._key_in_text(event.key)
        if is_taken:
            event.stop()
            event.prevent_default()

    def _key_in_choice(self, choice: Choice, event: events.Key) -> bool:
        values = list(choice.choices)
        current = values.index(choice.value)
        if event.key in ("up", "left"):
            self.fill(values[current - 1])
        elif event.key in ("down", "right"):
            self.fill(values[(current + 1) % len(values)])
        elif event.is_printable:
            self.fill(choice.typed_towards(event.character or ""))
        elif event.key == "enter":
            self.post_message(self.Submitted())
        else:
            return False
        return True

    def _key_in_text(self, key: str) -> bool:
        options = self._options
        if key == "down" and options.display:
            options.action_move(1)
            return True
        if key == "up" and options.cursor:
            options.action_move(-1)
            return True
        if key == "tab" and options.display:
            word = self._word.lower()
            is_the_only_path = self.field.is_path and len(options.entries) == 1
            is_meant = is_the_only_path or (word and options.entries[0].value.lower().startswith(word))
            if options.cursor is None and is_meant:
                options.cursor = 0
            return self._take_option()
        return False

    @property
    def _word(self) -> str:
        """The word that is being typed, which in a list is the last item."""
        if self.field.many:
            return self.text.rpartition(",")[2].strip()
        return self.text.strip()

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
        # After a finished word, only a list has more to offer.
        if self._word in known:
            if not self.field.many:
                return []
            word = ""
        matching = [each for each in known if word in each.lower() and each not in taken]
        return [
            Entry(text(("↳ ", "dim"), (each, "dim italic")), each)
            for each in sorted(matching, key=lambda each: not each.lower().startswith(word))[:200]
        ]

    def _take_option(self) -> bool:
        if not self.would_pick:
            return False
        value = self._options.value
        self._options.cursor = None
        if self.field.many:
            items = split_list(self.text)
            is_unfinished = self._word and self.field.suggest and self._word not in self.field.suggest(self._word)
            if is_unfinished:
                items = items[:-1]
            value = as_text([*items, value])
        self.fill(value)
        return True

    def _changed(self) -> None:
        self.touched = True
        self.redraw()
        self.post_message(self.Changed())
