"""Help, the palette, themes, and changing keys."""

from textwrap import wrap

from rich.text import Text
from textual import events
from textual.app import ComposeResult

from querylane_tui.core.preferences import save_preference
from querylane_tui.screens.shared.actions import EVERY_TAB, SCOPES, Action
from querylane_tui.screens.shared.dialogs import Dialog, Option, Picker, Viewer
from querylane_tui.screens.shared.feature import Feature
from querylane_tui.screens.shared.keys import key_name
from querylane_tui.widgets.bars import Line
from querylane_tui.widgets.theme import THEMES, text

_KEYS_WIDTH = 16
_LABEL_WIDTH = 57
_ABOUT_THE_APP = ("help", "theme", "rebind", "vim_keys", "notifications", "quit")
_LEGEND = """\
Symbols
  ✓ valid   ↻ stale   ○ never run   ✗ failed   ⊘ blocked   – skipped
  ▶ running   ! invalid   ⚠ warnings   * unsaved

Directives, each alone on a line
  -- @input name               another node's rows, used as {{ name }}
  -- @param name: text = "x"   a value, used as {{ name }}
  -- @output name              names the query below it
  -- @message                  a query of level and message follows
  -- @test name: warning       a query of failing rows follows
"""


class KeyCatcher(Dialog[str]):
    def __init__(self, action: Action) -> None:
        super().__init__()
        self._action = action

    def compose(self) -> ComposeResult:
        yield from self.framed("Change a key", Line(text(f"Press the new key for: {self._action.label}")))

    def on_key(self, event: events.Key) -> None:
        event.stop()
        self.dismiss(None if event.key == "escape" else event.key)


class Help(Feature):
    @Action("help", "Keys and help", "everywhere", "f1", "question_mark", short="Keys")
    async def show_keys(self) -> None:
        keys = self.shell.keys
        here = self.shell.tab.id
        lines = [text(("Arrows or j k move, Enter opens, Tab goes to the next pane, Esc goes back.", "dim")), Text()]
        for scope in sorted(SCOPES, key=lambda scope: scope != here):
            lines.append(text((SCOPES[scope], "bold")))
            for action in keys.actions.values():
                if action.scope == scope:
                    first, *rest = wrap(action.label, _LABEL_WIDTH)
                    lines.append(text("  ", (keys.in_words(action).ljust(_KEYS_WIDTH), "blue"), first))
                    lines += (text("  ", " " * _KEYS_WIDTH, line) for line in rest)
            lines.append(Text())
        await self.shell.ask(Viewer("Keys", Text("\n").join([*lines, text(_LEGEND, lines=True)])))

    @Action("palette", "All commands", "everywhere", "ctrl+p", "colon", short="Commands")
    async def show_palette(self) -> None:
        keys = self.shell.keys
        here = self.shell.tab.id
        actions = [action for action in keys.actions.values() if action.id != "palette"]
        options = [Option(each.label, each, keys.in_words(each), each.why_not(self.state)) for each in actions]

        def rank(option: Option) -> tuple[object, ...]:
            """What the footer would offer here comes first, and the app's own settings last."""
            action: Action = option.value
            position = action.footer.get(here) or action.footer.get(EVERY_TAB)
            is_offered = position and not option.disabled and action.offered_when(self.state)
            is_about_the_app = action.id in _ABOUT_THE_APP
            return bool(option.disabled), is_about_the_app, not is_offered, position or 0, action.scope != here

        options.sort(key=rank)
        chosen = await self.shell.ask(Picker("Commands", options))
        if chosen:
            await self.shell.perform(chosen.id)

    @Action("theme", "Switch theme", "outside", "T")
    async def switch_theme(self) -> None:
        app = self.shell.screen.app
        names = [theme.name for theme in THEMES]
        options = [Option(name, name) for name in names]
        options[names.index("terminal")].detail = "the terminal's own colours"
        following = (names.index(app.theme) + 1) % len(names)
        name = await self.shell.ask(Picker("Theme", options, start=following))
        if name:
            app.theme = name
            save_preference(("theme",), name)

    @Action("rebind", "Change a key", "outside")
    async def change_a_key(self) -> None:
        keys = self.shell.keys
        options = [Option(each.label, each, keys.in_words(each)) for each in keys.actions.values()]
        action = await self.shell.ask(Picker("Change the key of", options))
        if not action:
            return
        key = await self.shell.ask(KeyCatcher(action))
        if not key:
            return
        losers = [each.label for each in keys.actions.values() if each is not action and key in keys.of(each)]
        save_preference(("keys", action.id), [key])
        keys.chosen[action.id] = [key]
        self.shell.screen.app.set_keymap(keys.keymap())
        self.state.key_names = keys.names()
        said = f"{action.label}: {key_name(key)}"
        if losers:
            said += f", which is no longer the key of {' or '.join(losers)}"
        self.shell.say(said)
