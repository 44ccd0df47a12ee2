"""Durations, sizes and shares, as people write them."""

import re
from decimal import Decimal
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

TIME_UNITS = {"s": ("second", 1), "m": ("minute", 60), "h": ("hour", 3600), "d": ("day", 86400)}


def seconds_in(duration: str) -> int:
    """Returns the seconds in a duration such as `15m`. Raises ValueError."""
    match = re.fullmatch(r"([0-9]{1,5}) ?([smhd])", duration.strip())
    if not match or not int(match[1]):
        raise ValueError(f"'{duration}' isn't a duration like 30s, 15m, 2h or 1d.")
    return int(match[1]) * TIME_UNITS[match[2]][1]


def bytes_in(size: str) -> int:
    """Returns the bytes in a size such as `4GB`. Raises ValueError."""
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([MGT])(I?)B?", size.strip().upper())
    if not match:
        raise ValueError(f"'{size}' isn't a size like 800MB, 4GB or 1.5GiB.")
    number, prefix, is_binary = match.groups()
    base = 1024 if is_binary else 1000
    power = {"M": 2, "G": 3, "T": 4}[prefix]
    return int(Decimal(number) * base**power)


def rows_allowed(allowance: int | str, total: int) -> Decimal:
    """Returns how many of `total` rows an allowance such as 10 or "2%" stands for."""
    if isinstance(allowance, int):
        return Decimal(allowance)
    return Decimal(allowance.strip("% ")) * total / 100


def _is_a_duration(text: str) -> str:
    seconds_in(text)
    return text


def _is_an_allowance(value: Any) -> Any:
    if (type(value) is int and value >= 0) or re.fullmatch(r" *[0-9]{1,6}(\.[0-9]+)? ?% *", str(value)):
        return value
    raise ValueError(f'{value} is neither a number of rows, like 10, nor a share, like "2%".')


Duration = Annotated[str, AfterValidator(_is_a_duration)]
Allowance = Annotated[int | str, BeforeValidator(_is_an_allowance)]
