"""Numbers and times as people read them."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime


def counted(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def one_of(choices: Iterable[str]) -> str:
    """Joins choices as a sentence does: `a, b or c`."""
    *others, last = choices
    if not others:
        return last
    return f"{', '.join(others)} or {last}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest} s"
    return f"{minutes // 60} h {minutes % 60} min"


def compact(number: int) -> str:
    """Shortens a number for a narrow column: `812`, `12k`, `1.2M`."""
    for size, suffix in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if number >= max(size, 10_000):
            if number < 10 * size:
                return f"{number * 10 // size / 10:g}{suffix}"
            return f"{number // size}{suffix}"
    return str(number)


def rounded(value: float) -> str:
    """Writes a measured number with the digits that matter."""
    if 100 <= abs(value) < 1e15:
        return f"{value:,.0f}"
    return f"{value:.3g}"


def local_time(moment: str, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromisoformat(moment).astimezone().strftime(pattern)


def coming_time(moment: datetime) -> str:
    """Formats a future time: `06:00` within a day, and with its day after that."""
    days = (moment - datetime.now(UTC)).days
    if days < 1:
        pattern = "%H:%M"
    elif days < 6:
        pattern = "%a %H:%M"
    else:
        pattern = "%d %b"
    return moment.astimezone().strftime(pattern)


def age(moment: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= size:
            return f"{int(seconds // size)} {unit} ago"
    return "just now"


def inert(text: str, *, lines: bool = False) -> str:
    """Replaces control characters with visible symbols, so that the text can't steer a terminal."""
    if text.isprintable():
        return text
    return text.translate(_SYMBOLS_KEEPING_LINES if lines else _SYMBOLS)


_SYMBOLS: dict[int, str] = {
    **{code: chr(0x2400 + code) for code in range(0x20)},
    **dict.fromkeys([*range(0x7F, 0xA0), 0x2028, 0x2029, *range(0x202A, 0x202F), *range(0x2066, 0x206A)], "\ufffd"),
    **dict.fromkeys(range(0xD800, 0xE000), "\ufffd"),
    ord("\n"): "↵",
    ord("\t"): "→",
}
_SYMBOLS_KEEPING_LINES = _SYMBOLS | {ord("\n"): "\n", ord("\t"): "    "}

STATUS_SYMBOLS = {
    "pending": "·",
    "running": "▶",
    "success": "✓",
    "failed": "✗",
    "stopped": "■",
    "blocked": "⊘",
    "skipped": "–",
    "cancelled": "⊗",
    "interrupted": "↯",
}


def first_few(names: Sequence[str], most: int = 5) -> str:
    listed = ", ".join(names[:most])
    if len(names) > most:
        return f"{listed} and {len(names) - most:,} more"
    return listed
