"""Finds the token that a problem is about."""

import re

_ADVICE = re.compile(r"Candidate|Did you mean|Choose from|Declare it|Write ")
_QUOTED = re.compile(r"""\"([^"]+)"|'([^']+)'|(\{\{.*?\}\})|(\w+)\(\)|with name (\w+)|^([\w.]+\.\w+) """)


def blamed_columns(line: str, problem: str) -> range:
    """Returns where the line has the last word that the problem quotes or, failing that, all of the line's text."""
    complaint = _ADVICE.split(problem)[0]
    for match in reversed(list(_QUOTED.finditer(complaint))):
        word = match[match.lastindex or 0]
        pattern = re.escape(word)
        if re.fullmatch(r"\w(.*\w)?", word):
            pattern = rf"(?<!\w){pattern}(?!\w)"
        found = re.search(pattern, line, re.IGNORECASE)
        if found:
            return range(*found.span())
    return range(len(line) - len(line.lstrip()), len(line))
