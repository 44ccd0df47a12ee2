"""Turns the names of relations in dbt's compiled SQL into `{{ inputs }}`. Every other word stays as it is."""

import re
from collections.abc import Callable, Mapping, Sequence

from querylane_tui.core.sql.directives import DIRECTIVE
from querylane_tui.core.sql.scanner import Token, nesting, scan
from querylane_tui.core.sql.structure import unquoted

EPHEMERAL = "__dbt__cte__"
"""What dbt puts before the name of an ephemeral model, when it pastes the model in as a CTE."""
Words = tuple[str, ...]


def words_of(relation: str) -> Words:
    """Returns what is equal for two spellings of one relation."""
    return tuple(_word(token) for token in scan(relation) if token.is_code)


def with_refs(sql: str, relations: Mapping[Words, str], name_of: Callable[[str], str]) -> str:
    """`relations` has the id of each relation, and `name_of` gives the name by which the node knows one."""
    tokens = _without_ephemeral_ctes(list(scan(sql)))
    code = [index for index, token in enumerate(tokens) if token.is_code]
    words = [_word(tokens[index]) for index in code]
    lengths = sorted({len(each) for each in relations}, reverse=True)
    texts = [_inert(token) for token in tokens]
    position = 0
    while position < len(code):
        found = next((each for n in lengths if (each := tuple(words[position : position + n])) in relations), None)
        if found is None:
            position += 1
            continue
        start, end = code[position], code[position + len(found) - 1]
        texts[start : end + 1] = [f"{{{{ {name_of(relations[found])} }}}}", *[""] * (end - start)]
        position += len(found)
    return _tidied(tokens, texts)


def _word(token: Token) -> str:
    if token.kind in ("word", "quoted"):
        return unquoted(token).lower()
    return token.text


def _inert(token: Token) -> str:
    """Keeps a comment such as `-- @author` from being read as a directive."""
    if token.kind == "comment" and DIRECTIVE.fullmatch(token.text.rstrip()):
        return token.text.replace("@", "", 1)
    return token.text


def _without_ephemeral_ctes(tokens: list[Token]) -> list[Token]:
    while True:
        code = [index for index, token in enumerate(tokens) if token.is_code]
        words = [tokens[index].keyword for index in code]
        first = 2 if words[1:2] == ["RECURSIVE"] else 1
        if words[:1] != ["WITH"] or not "".join(words[first : first + 1]).startswith(EPHEMERAL.upper()):
            return tokens
        depth = 0
        for last in range(first + 2, len(code)):
            depth += nesting(tokens[code[last]])
            if not depth:
                break
        else:
            return tokens
        if words[last + 1 : last + 2] == [","]:
            del tokens[code[first] : code[min(last + 2, len(code) - 1)]]
        else:
            del tokens[code[0] : code[last] + 1]


def _tidied(tokens: Sequence[Token], texts: Sequence[str]) -> str:
    """Takes out the empty lines that Jinja leaves behind. One stays after a CTE, and before a comment."""
    parts = []
    depth = 0
    for index, (token, text) in enumerate(zip(tokens, texts, strict=True)):
        depth += nesting(token)
        if token.kind == "space" and text.count("\n") > 1:
            before = "".join(each.text for each in tokens[max(index - 2, 0) : index])
            is_after_a_cte = depth == 0 and before.endswith((")", "),"))
            is_before_a_comment = any(not each.is_code for each in tokens[index + 1 : index + 2])
            text = ("\n\n" if is_after_a_cte or is_before_a_comment else "\n") + text.rpartition("\n")[2]
        parts.append(re.sub(r"[ \t\r]+\n", "\n", text) if token.kind == "space" else text)
    return "".join(parts).strip()
