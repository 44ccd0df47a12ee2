"""Numbers and times as people read them."""

from datetime import UTC, datetime


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def compact(number: int) -> str:
    """`812`, `12k`, `1.2M`."""
    for size, suffix in ((10**9, "G"), (10**6, "M"), (10**3, "k")):
        if number >= max(size, 10_000):
            return f"{number * 10 // size / 10:g}{suffix}" if number < 10 * size else f"{number // size}{suffix}"
    return str(number)


def local_time(moment: str, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    return datetime.fromisoformat(moment).astimezone().strftime(pattern)


def coming_time(moment: datetime) -> str:
    """`06:00` within a day, else with the day."""
    days = (moment - datetime.now(UTC)).days
    return moment.astimezone().strftime("%H:%M" if days < 1 else "%a %H:%M" if days < 6 else "%d %b")


def age(moment: str) -> str:
    seconds = (datetime.now(UTC) - datetime.fromisoformat(moment)).total_seconds()
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if seconds >= size:
            return f"{int(seconds // size)} {unit} ago"
    return "just now"


def inert(text: str, *, lines: bool = False) -> str:
    """Text that can't steer a terminal: control characters become visible symbols."""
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
