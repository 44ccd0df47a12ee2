"""What checks mean on every engine: which column a name is, and what a listed value or a bound stands for."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import MAX_PREC, ROUND_CEILING, ROUND_FLOOR, Context, Decimal

from querylane_tui.core.engines.base import Allowed, Bound
from querylane_tui.core.gates.paths import Path, parse_path
from querylane_tui.core.gates.patterns import WHITE_SPACE

BLANKS = "[" + "".join(rf"\x{{{low:X}}}-\x{{{high:X}}}" for low, high in WHITE_SPACE) + "]*"


def position_of(name: str, names: Sequence[str]) -> int | None:
    """Like SQL, falls back to another letter case."""
    if name in names:
        return names.index(name)
    return next((index for index, other in enumerate(names) if other.lower() == name.lower()), None)


def meanings_of(field: str) -> list[Path]:
    """A field is the column or key of that name, else a path."""
    meanings: list[Path] = [(field,)]
    if not field.isidentifier():
        with suppress(ValueError):
            meanings.append(parse_path(field))
    return meanings


def starts_of(path: Path, names: Sequence[str]) -> Iterator[tuple[int, Path]]:
    """Each column that a start of the path names, dots and all, with the rest of the path. The longest first."""
    for length in range(len(path), 0, -1):
        keys = [step for step in path[:length] if isinstance(step, str)]
        if len(keys) == length and (index := position_of(".".join(keys), names)) is not None:
            yield index, path[length:]


def allowed_texts(values: Sequence[Allowed], *, for_floats: bool) -> list[str]:
    texts = [*map(_allowed_text, values), *(str(value) for value in values if isinstance(value, Decimal))]
    if for_floats:  # 1e+16 is how a double spells 10000000000000000
        numbers = [float(value) for value in values if not isinstance(value, str | bool) and -1e308 < value < 1e308]
        texts += [text for number in numbers if "e" in (text := repr(number))]
    return list(dict.fromkeys(texts))


def _allowed_text(value: Allowed) -> str:
    if isinstance(value, Decimal):
        text = format(value, "f")
        return text.rstrip("0").rstrip(".") if "." in text else text
    return str(value).lower() if isinstance(value, bool) else str(value)


def meant_bound(bound: Bound, family: str) -> Bound:
    """Text that spells a number or a date is one. Raises ValueError or InvalidOperation."""
    if not isinstance(bound, str):
        return bound
    # By the alphabet, 1000 is below 500.
    if (family == "number" and Decimal(bound).is_finite()) or re.fullmatch(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?", bound):
        return Decimal(bound)
    if re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", bound):
        parsed = datetime.fromisoformat(bound)
        return parsed.date() if len(bound) == len("2026-12-31") else parsed
    return bound


def beyond_decimal(value: str, digits: int, places: int, operator: str, bound: int | Decimal) -> str:
    """Gives the bound the column's own type, since engines drop digits, or fail, to compare two wide decimals."""
    way = ROUND_CEILING if operator == "<" else ROUND_FLOOR
    nearest = Decimal(bound).quantize(Decimal(1).scaleb(-places), way, Context(prec=MAX_PREC))
    if nearest.copy_abs() >= 10 ** (digits - places):
        return "true" if (nearest > 0) == (operator == "<") else "false"
    return f"{value} {operator} CAST('{nearest:f}' AS DECIMAL({digits}, {places}))"
