"""Whether a query makes a column anew, going by its words."""

import re

from querylane_tui.core.sql.scanner import nesting
from querylane_tui.core.sql.script import Block

_TYPE = r"[^():]+(?:\([^()]*\))?"


def computes(block: Block, column: str) -> bool:
    """Whether the outer select list gives this name to anything but the column itself, or a cast of it."""
    name = re.escape(column.upper())
    itself = rf"(?:\S+ \. )?{name}"
    is_itself = re.compile(rf"{itself}(?: :+(?: :)? {_TYPE})?|(?:TRY_)?CAST \( {itself} AS {_TYPE} \)")
    items = (re.fullmatch(rf"(.*) AS {name}", item) for item in _select_items(block))
    return any(item and not is_itself.fullmatch(item[1]) for item in items)


def _select_items(block: Block) -> list[str]:
    """Returns each item as its words in upper case, also those inside a REPLACE after a star."""
    items: list[list[str]] = []
    depth = 0
    is_listing = False
    is_replacing = False
    code = [token for token in block.tokens if token.is_code]
    for position, token in enumerate(code):
        depth += nesting(token)
        word = token.text.strip('"`').upper()
        opens_a_replace = (
            word == "(" and code[position - 1].keyword == "REPLACE" and code[position - 2].keyword in ("*", ")")
        )
        if depth == 0 and token.keyword in ("SELECT", "FROM", ";"):
            is_listing = token.keyword == "SELECT"
            items.append([])
        elif is_listing and depth == 1 and opens_a_replace:
            is_replacing = True
            items.append([])
        elif is_listing and is_replacing and depth == 0:
            is_replacing = False
            items.append([])
        elif is_listing and depth == is_replacing and token.keyword in (",", "DISTINCT"):
            items.append([])
        elif is_listing:
            items[-1].append(word)
    return [" ".join(words) for words in items]
