"""A form that can't be saved with a bad value, and says so at the field."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widget import Widget

from querylane_tui.core.settings import InvalidSettings
from querylane_tui.core.wording import counted
from querylane_tui.screens.shared.dialogs import Dialog
from querylane_tui.widgets.background import Background
from querylane_tui.widgets.bars import Hint, KeyBar, Line
from querylane_tui.widgets.form_fields import FormField
from querylane_tui.widgets.form_row import Choice, FormRow
from querylane_tui.widgets.theme import status, text

T = TypeVar("T")
Texts = Mapping[str, str]


class Form(Dialog[T]):
    DEFAULT_CSS = """
    Form VerticalScroll { height: auto; max-height: 70vh; scrollbar-size: 0 1; }
    Form .outlook { max-height: 9; margin-top: 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+s", "save"),
        Binding("ctrl+q", "quit"),
        Binding("ctrl+o", "unfold"),
        Binding("tab,down", "go(1)"),
        Binding("shift+tab,up", "go(-1)"),
    ]

    hints: Sequence[Hint] = ()
    enter_label = "Save"

    def __init__(
        self, title: str, fields: Sequence[FormField], build: Callable[[Texts], T], *, start: str | None = None
    ) -> None:
        """`build` makes the result from the fields' texts, or raises InvalidSettings keyed by their names."""
        super().__init__()
        width = min(max(len(each.label) for each in fields) + 2, 24)
        self.rows = {each.name: FormRow(each, width) for each in fields}
        self.outlook = Line(classes="outlook")
        """Below the fields: what saving would lead to."""
        self.background = Background(self)
        self._title = title
        self._build = build
        self._start = start
        self._insisted = False
        self._doubted: Texts | None = None
        self._opened_with: Texts = {}
        self._is_closing = False
        self._is_valid = False
        self._general = Line()
        self._folded = {each.name for each in fields if each.is_rare and not each.text and each.name != start}
        self._more = Line()

    @property
    def texts(self) -> Texts:
        return {name: row.text for name, row in self.rows.items()}

    def relevant(self) -> Collection[str]:
        """Returns the fields to show now."""
        return self.rows

    def look_ahead(self, result: T | None) -> None:
        """Is called after each change, with what would be saved, or with None if the form isn't valid."""

    def doubt(self, result: T) -> str | None:
        """Returns what the user should hear once before saving something valid, if anything."""
        return None

    def compose(self) -> ComposeResult:
        yield from self.framed(
            self._title, VerticalScroll(*self.rows.values(), can_focus=False), self._more, self._general, self.outlook
        )

    def on_mount(self) -> None:
        self._opened_with = self.texts
        self.on_form_row_changed()
        if self._start in self.rows:
            self.set_focus(self.rows[self._start].control)

    def on_unmount(self) -> None:
        self.background.close()

    def rearrange(self, fields: Sequence[FormField]) -> None:
        """Puts these fields last, in this order and under these labels. What was typed in them stays."""
        box = self.query_one(VerticalScroll)
        for each in fields:
            row = self.rows.pop(each.name)
            self.rows[each.name] = row
            row.describe(each.label, each.help)
            if row is not box.children[-1]:
                box.move_child(row, after=box.children[-1])

    def on_form_row_changed(self) -> None:
        self._is_closing = False
        self.unfold(())
        self.look_ahead(self._attempt()[0])

    def unfold(self, names: Iterable[str]) -> None:
        """Shows the fields that are relevant, and from now on these rare ones among them."""
        self._folded -= set(names)
        relevant = set(self.relevant())
        for name, row in self.rows.items():
            row.display = name in relevant and name not in self._folded
        hidden = len(relevant & self._folded)
        self._more.show(text((f"Ctrl+O shows {counted(hidden, 'more setting')}", "dim")) if hidden else None)

    def action_unfold(self) -> None:
        self.unfold(self.rows)

    def on_form_row_redrawn(self) -> None:
        enter = self.enter_label
        if any(row.would_pick for row in self.rows.values()):
            enter = "Take it"
        elif self._enter_moves_on:
            enter = "Next field"
        hints = [*self.hints, ("Tab", "Complete, or next", None), ("Enter", enter, None), ("↑↓", "Choose", None)]
        for bar in self.query(KeyBar):
            bar.show(hints, [("Esc", "Close", None)])

    def on_form_row_submitted(self) -> None:
        self._attempt()
        if self._enter_moves_on:
            self.action_go(1)
        else:
            self.action_save()

    @property
    def _enter_moves_on(self) -> bool:
        return not self._is_valid and isinstance(self.focused, Choice) and self.focused is not self._controls[-1]

    @property
    def _controls(self) -> list[Widget]:
        return [row.control for row in self.rows.values() if row.display]

    def action_go(self, by: int) -> None:
        """Moves to another field. Textual's own focus order goes by a layout that may not have caught up with the keys."""
        controls = self._controls
        position = 0
        if self.focused in controls:
            position = (controls.index(self.focused) + by) % len(controls)
        self.set_focus(controls[position])

    def insist(self) -> T | None:
        """Returns the result. If the form isn't valid, it returns None and puts the cursor at the first bad field."""
        self._insisted = True
        self._is_closing = False
        result, wrong = self._attempt()
        for row in wrong[:1]:
            self.set_focus(row.control)
            row.redraw()
            row.offer()
        return result

    def action_save(self) -> None:
        result = self.insist()
        if result is None:
            return
        doubt = self.doubt(result)
        if doubt and self._doubted != self.texts:
            self._doubted = self.texts
            self._general.show(text(status("warning", f"⚠ {doubt} Enter saves it all the same.")))
        else:
            self.dismiss(result)

    def action_close(self) -> None:
        if self._is_closing or self.texts == self._opened_with:
            self.dismiss(None)
        else:
            self._is_closing = True
            self._general.show(text(status("warning", "⚠ Discard what you entered? Esc again does. Ctrl+S saves it.")))

    def action_quit(self) -> None:
        if self._is_closing or self.texts == self._opened_with:
            self.app.exit()
        else:
            self.action_close()

    def _named_in(self, complaint: str) -> str:
        """Returns the field at which to show a complaint about several settings, which is the first that it quotes."""
        return next((name for name in self.rows if f"'{name.rpartition('.')[2]}'" in complaint), "")

    def _attempt(self) -> tuple[T | None, list[FormRow]]:
        """Builds the result, and shows the complaints. Returns the result, and the rows that are wrong."""
        result = None
        complaints = {}
        try:
            result = self._build(self.texts)
        except InvalidSettings as invalid:
            for key, words in invalid.complaints.items():
                field = str(key[0]) if key and key[0] else self._named_in(words)
                complaints[field] = words
        self._is_valid = result is not None
        if self._insisted and not self._folded.isdisjoint(complaints):
            self.unfold(complaints)
        wrong = []
        for name, row in self.rows.items():
            row_complaint = None
            if name in complaints and row.display:
                wrong.append(row)
                row_complaint = complaints.pop(name)
                if row_complaint.endswith("is missing."):
                    row_complaint = "This needs a value."
            # Until the user tries to save, only the fields that they have filled in are judged.
            is_judged = self._insisted or (row.touched and row.text)
            row.complain(row_complaint if is_judged else None)
        if complaints and self._insisted:
            self._general.show(text(status("error", "✗ " + " ".join(complaints.values()))))
        else:
            self._general.show(None)
        return result, wrong
