"""Short texts that stand for rows, in SQL that every engine reads."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from querylane_tui.core.engines.rows import Rows
from querylane_tui.core.engines.values import Value
from querylane_tui.core.sql.macros import Macro, with_bodies
from querylane_tui.core.sql.scanner import Token, nesting, scan
from querylane_tui.core.sql.script import Block
from querylane_tui.core.sql.volatility import CLOCKS, VOLATILE_FUNCTIONS

_ITEM_STARTS = {",", "SELECT"}


def fingerprint(rows: Rows, columns: Sequence[str]) -> str:
    """Returns SQL for a digest of these columns.

    It doesn't depend on their order, the scale of their numbers, or the run's time zone.
    """
    values = rows.values()
    parts = [f"coalesce(md5({_steady_text(values[name])}), '-')" for name in sorted(columns)]
    return f"""md5(concat({", ".join(["''", *parts])}))"""


def steady_columns(rows: Rows, block: Block, macros: Sequence[Macro]) -> list[str]:
    """Returns the columns that are the same each time a row is read: all but those that the query fills from the clock
    or by chance.
    """
    code = [token for token in with_bodies(block.tokens, macros) if token.is_code]
    volatile = set()
    for index, token in enumerate(code[:-1]):
        ends_an_item = code[index + 1].keyword in (",", "FROM") and token.kind in ("word", "quoted")
        if ends_an_item and _is_volatile_before(code, index + 1):
            volatile.add(token.text.strip('"`').lower())

    # A column without an alias is named by its expression, or by its function.
    called = {
        token.keyword for token, after in pairwise(code) if token.keyword in VOLATILE_FUNCTIONS and after.text == "("
    }
    unnamed = called | (CLOCKS & {token.text.upper() for token in code})
    return [
        name
        for name in rows.values()
        if name.lower() not in volatile
        and unnamed.isdisjoint(token.text.upper() for token in with_bodies(scan(name), macros))
    ]


def likely_identity(columns: Collection[str], declared: Sequence[Sequence[str]]) -> list[str]:
    """Returns the columns that stay the same when a row is edited: a declared key, or else an id.

    It is empty if there is neither.
    """
    names = {name.lower(): name for name in columns}
    first = next(iter(names), "")
    if first.endswith(("_id", "uuid", "_key")):
        guesses = [["id"], [first]]
    else:
        guesses = [["id"]]
    for key in (*declared, *guesses):
        if all(name.lower() in names for name in key):
            return [names[name.lower()] for name in key]
    return []


def is_a_sure_key(identity: Sequence[str], declared: Sequence[Sequence[str]]) -> bool:
    """Whether the identity is known to be a key. A first column such as `customer_id` may only refer to one."""
    return [name.lower() for name in identity] in (["id"], *([name.lower() for name in key] for key in declared))


def _steady_text(value: Value) -> str:
    if value.family == "moment":
        return f"CAST({value.seconds} AS STRING)"
    return value.comparable_text


def _is_volatile_before(code: Sequence[Token], end: int) -> bool:
    """Whether the item of a select list that ends here calls the clock or chance."""
    depth = 0
    for index in reversed(range(end)):
        token = code[index]
        depth -= nesting(token)
        if depth < 0 or (depth == 0 and token.keyword in _ITEM_STARTS):
            return False
        is_the_date = token.kind == "ref" and token.name.startswith("run_date")
        is_a_call = token.keyword in VOLATILE_FUNCTIONS and code[index + 1].text == "("
        if is_the_date or is_a_call or token.text.upper() in CLOCKS:
            return True
    return False
