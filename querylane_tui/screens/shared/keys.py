"""The keys of actions: as Textual binds them, as the user has changed them, and as they are shown."""

from collections.abc import Iterable, Mapping, Sequence

from textual.binding import Binding

from querylane_tui.screens.shared.actions import SCOPES, Action
from querylane_tui.screens.shared.state import WorkspaceState
from querylane_tui.widgets.bars import Hint

_KEY_NAMES = {
    "circumflex_accent": "^",
    "tilde": "~",
    "question_mark": "?",
    "exclamation_mark": "!",
    "colon": ":",
    "comma": ",",
    "at": "@",
    "semicolon": ";",
    "asterisk": "*",
    "number_sign": "#",
    "percent_sign": "%",
    "equals_sign": "=",
    "full_stop": ".",
    "ampersand": "&",
    "minus": "-",
    "vertical_line": "|",
    "slash": "/",
    "plus": "+",
    "less_than_sign": "<",
    "greater_than_sign": ">",
    "left_square_bracket": "[",
    "right_square_bracket": "]",
    "escape": "Esc",
    "ctrl+pageup": "Ctrl+PgUp",
    "ctrl+pagedown": "Ctrl+PgDn",
    "ctrl+@": "Ctrl+Space",
    "ctrl+underscore": "Ctrl+/",
}


class Keys:
    """Every action with its current keys."""

    def __init__(self, actions: Iterable[Action], chosen: Mapping[str, Sequence[str]]) -> None:
        self.actions = {action.id: action for action in actions}
        self.chosen = dict(chosen)
        """The keys that the user has given to actions, by id."""

    def of(self, action: Action) -> Sequence[str]:
        """Returns an action's keys. A key that the user gave to one action is taken from the others."""
        if action.id in self.chosen:
            return self.chosen[action.id]
        taken = {key for keys in self.chosen.values() for key in keys}
        return [key for key in action.all_keys if key not in taken]

    def meant_by(self, id: str, state: WorkspaceState) -> Action:
        """Returns the action that the keys of this one run now."""
        action = self.actions[id]
        if state.is_in_console and action.in_the_console:
            return self.actions[action.in_the_console]
        return action

    def in_words(self, action: Action) -> str:
        return " ".join(map(key_name, self.of(action)))

    def names(self) -> dict[str, str]:
        """Returns each action's first key or, if it has none, the way to it through the palette."""
        names = {}
        for id, action in self.actions.items():
            keys = self.of(action)
            in_text = [key for key in keys if not _is_typed(key)]
            for name, usable in ((id, keys), (f"{id}.in_text", in_text)):
                names[name] = key_name(usable[0]) if usable else f"“{action.label}” in Commands"
        return names

    def hint(self, id: str, *, in_text: bool = False) -> Hint:
        """Returns the handiest key that works here, and a short label, for a footer."""
        action = self.actions[id]
        usable = [key for key in self.of(action) if not (in_text and _is_typed(key))]
        name = key_name(usable[0]) if usable else ""
        if name.startswith("Ctrl+"):
            name = "^" + name.removeprefix("Ctrl+").lower()
        return name, action.short or action.label, id

    def default_bindings(self, *scopes: str) -> list[Binding]:
        """Returns the bindings of these scopes with their default keys. `keymap` has the user's changes."""
        bindings = []
        for action in self.actions.values():
            if action.scope in scopes:
                for id, keys in _by_binding(action, action.all_keys).items():
                    has_priority = id != action.id
                    bindings.append(Binding(keys, f"screen.do('{action.id}')", id=id, priority=has_priority))
        return bindings

    def keymap(self) -> dict[str, str]:
        """Returns what `App.set_keymap` takes."""
        keymap: dict[str, str] = {}
        for action in self.actions.values():
            if list(self.of(action)) != action.all_keys:
                keymap |= _by_binding(action, self.of(action))
        return keymap


def _by_binding(action: Action, keys: Sequence[str]) -> dict[str, str]:
    """Divides an action's keys between its bindings.

    Keys that work everywhere must come before the editor's own, and letters must not. A keymap can't change a
    binding's priority, so such an action has one binding of each sort.
    """
    keys = ["comma" if key == "," else key for key in keys]
    bindings = {action.id: keys}
    if action.scope == "everywhere":
        bindings[action.id] = [key for key in keys if _is_typed(key)]
        bindings[f"{action.id}.priority"] = [key for key in keys if not _is_typed(key)]
    # A binding can't be left without a key, so it gets one that no terminal sends.
    return {id: ",".join(own) or f"unbound_{id}" for id, own in bindings.items()}


def _is_typed(key: str) -> bool:
    """Whether a text field takes this key as text."""
    return key == "space" or len(key_name(key)) == 1


def key_name(key: str) -> str:
    if key in _KEY_NAMES:
        return _KEY_NAMES[key]
    if len(key) == 1:
        return key
    return key.title()


def key_reference(actions: Sequence[Action]) -> str:
    """Returns the tables of the manual's page on keys."""
    lines = []
    for scope, title in SCOPES.items():
        lines += [f"### {title}", "", "| Keys | Action | Id |", "|---|---|---|"]
        for action in actions:
            if action.scope == scope:
                keys = " ".join(f"`{key_name(key)}`" for key in action.all_keys).replace("|", "\\|")
                lines.append(f"| {keys} | {action.label} | `{action.id}` |")
        lines.append("")
    return "\n".join(lines)
