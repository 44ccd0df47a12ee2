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
        found = list(re.finditer(pattern, line, re.IGNORECASE))
        # A sign such as a comma is in a line many times, and the one that was just typed is the last.
        if found:
            return range(*found[0 if re.match(r"\w", word) else -1].span())
    return range(len(line) - len(line.lstrip()), len(line))
