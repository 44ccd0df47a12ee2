"""Themes, and the one way that text gets onto the screen."""

from rich.style import Style
from rich.terminal_theme import TerminalTheme
from rich.text import Text
from textual.theme import Theme

from querylane_tui.core.wording import inert

LONGEST_SHOWN = 2000
Part = str | tuple[str, str | Style] | Text

STYLES = {
    **dict.fromkeys(["success", "valid", "ok"], "green"),
    **dict.fromkeys(["failed", "stopped", "error", "interrupted", "rejected", "late"], "red"),
    **dict.fromkeys(["warning", "warnings", "stale", "cancelled", "paused", "quarantined"], "yellow"),
    **dict.fromkeys(["running", "info", "debug"], "cyan"),
    **dict.fromkeys(["blocked", "skipped", "pending", "none", "never", "note", "sql"], "dim"),
}


def text(*parts: Part, lines: bool = False, longest: int = LONGEST_SHOWN) -> Text:
    """Joins strings and (string, style) pairs. No string is read as markup, and none can hold a control character."""
    joined = Text(end="")
    for part in parts:
        if isinstance(part, Text):
            joined.append_text(part)
            continue
        words, style = (part, "") if isinstance(part, str) else part
        if len(words) > longest:
            words = words[:longest] + "…"
        joined.append(inert(words, lines=lines), style)
    return joined


def status(word: str, shown: str | None = None) -> Part:
    """Returns a status word, or other text, in that word's colour."""
    if shown is None:
        shown = word
    return shown, STYLES.get(word, "")


def fitted(line: Text, width: int, *, right: bool = False) -> Text:
    """Cuts or pads a line to this width."""
    line = line.copy()
    if width > 0:
        line.truncate(width, overflow="ellipsis")
    else:
        line.truncate(0, overflow="crop")
    if right:
        line.pad_left(width - line.cell_len)
    else:
        line.pad_right(width - line.cell_len)
    return line


def _palette(background: str, foreground: str, colours: str) -> TerminalTheme:
    back, fore, *normal = (tuple(bytes.fromhex(each)) for each in (background, foreground, *colours.split()))
    return TerminalTheme(back, fore, normal)  # type: ignore[arg-type]


# Text is styled with the eight terminal colours, and each theme says what they look like.
DARK_PALETTE = _palette("14171c", "d5dae2", "14171c f47f7f 8fd08a e9c46a 7cb4f5 cf9cf0 6fcfd6 d5dae2")
LIGHT_PALETTE = _palette("fbfaf7", "23272e", "23272e b8232b 1d7330 8a5a00 1759b8 8036b8 0a6e7a fbfaf7")


def _theme(
    name: str, background: str, foreground: str, primary: str, faint: str, field: str, red: str, yellow: str
) -> Theme:
    variables = {"faint": faint, "field": field, "scrollbar": faint, "scrollbar-background": background}
    return Theme(
        name,
        primary=primary,
        foreground=foreground,
        background=background,
        surface=background,
        panel=field,
        error=red,
        warning=yellow,
        dark=name != "light",
        ansi=name == "terminal",
        variables=variables | (_TERMINAL if name == "terminal" else {}),
    )


_TERMINAL = {
    **dict.fromkeys(
        ["ansi-background", "ansi-foreground", "input-cursor-foreground", "input-cursor-background"], "ansi_default"
    ),
    **dict.fromkeys(["input-selection-background", "input-selection-foreground"], "ansi_default"),
    "input-cursor-text-style": "reverse",
    "scrollbar": "ansi_bright_black",
}
THEMES = [
    _theme("dark", "#14171c", "#d5dae2", "#7cb4f5", "#525a68", "#242a34", "#f47f7f", "#e9c46a"),
    _theme("light", "#fbfaf7", "#23272e", "#1759b8", "#9aa0aa", "#e9e7e0", "#b8232b", "#8a5a00"),
    _theme(
        "terminal",
        "ansi_default",
        "ansi_default",
        "ansi_cyan",
        "ansi_default",
        "ansi_default",
        "ansi_red",
        "ansi_yellow",
    ),
]
