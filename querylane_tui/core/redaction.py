"""Takes secrets out of text before it is stored, logged or shown."""

import json
import re
import threading
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from querylane_tui.store.records import NodeReport

MASK = "***"
_REVEALING_LENGTH = 8


_late_secrets: frozenset[str] = frozenset()
_adding = threading.Lock()


def keep_secret(*secrets: str) -> None:
    """Has every Redactor of this process mask these too. It is for what a command or a token server has just given."""
    global _late_secrets
    with _adding:
        _late_secrets |= set(secrets)


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = frozenset(secrets)

    @property
    def _pattern(self) -> re.Pattern[str] | None:
        return _pattern_of(self._secrets, _late_secrets)

    def __call__(self, text: str) -> str:
        pattern = self._pattern
        if pattern:
            return pattern.sub(MASK, text)
        return text

    def value(self, value: Any) -> Any:
        """Redacts the keys and leaves of JSON-like data."""
        if isinstance(value, dict):
            return {self(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if value is None or isinstance(value, bool):
            return value
        masked = self(str(value))
        if masked == str(value):
            return value
        return masked

    def report(self, report: NodeReport) -> None:
        """Redacts, in place, every part of a report that can hold data or SQL."""
        if self._pattern is None:
            return
        report.error = report.error and self(report.error)
        report.notes = [self(note) for note in report.notes]
        for choice in report.choices:
            choice.effect = self(choice.effect)
            choice.command = choice.command and [self(word) for word in choice.command]
        for message in report.messages:
            message.message = self(message.message)
        for statement in report.statements:
            statement.sql = self(statement.sql)
        outputs = (*report.outputs.values(), *report.checked.values())
        for columns in (*(output.columns for output in outputs), *report.sources.values()):
            for column in columns:
                column.name = self(column.name)
                column.type = self(column.type)
        for output in outputs:
            if output.provenance:
                output.provenance.gaps = self.value(output.provenance.gaps)
        for test in report.tests:
            test.samples = self.value(test.samples)
        for check in report.checks:
            check.hint = check.hint and self(check.hint)
            check.title, check.detail, check.samples = self(check.title), self(check.detail), self.value(check.samples)
            check.columns = self.value(check.columns)


@lru_cache(maxsize=32)
def _pattern_of(own: frozenset[str], late: frozenset[str]) -> re.Pattern[str] | None:
    longest_first = sorted((secret for secret in own | late if secret.strip()), key=len, reverse=True)
    patterns = [_text_pattern(secret) for secret in longest_first]
    for secret in longest_first:
        if len(secret) > _REVEALING_LENGTH:
            patterns += _shortened_patterns(secret)
    return re.compile("|".join(patterns)) if patterns else None


def _shortened_patterns(secret: str) -> list[str]:
    """Matches what is left of a secret after an engine's error message has cut it short with `...`."""
    start = _text_pattern(secret[:_REVEALING_LENGTH])
    end = _text_pattern(secret[-_REVEALING_LENGTH:])
    middle = f".{{0,{len(secret)}}}?"
    return [rf"{start}{middle}(?=\.\.\.)", rf"(?<=\.\.\.){middle}{end}"]


def _text_pattern(text: str) -> str:
    return "".join(map(_character_pattern, text))


def _character_pattern(character: str) -> str:
    """Matches a character however it is escaped, since encoders differ in which ones they leave alone."""
    if character.isascii() and character.isalnum():
        return character
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    encoded = [
        "".join(f"%{byte:02x}" for byte in character.encode(errors="replace")),
        "".join(f"\\u{u}" for u in units),
    ]
    plain = {
        character,
        json.dumps(character, ensure_ascii=False)[1:-1],
        {" ": "+", "/": "\\/", "'": "''"}.get(character, character),
    }
    choices = [f"(?i:{_at_any_depth(form)})" for form in encoded]
    choices += map(_at_any_depth, sorted(plain, key=len, reverse=True))
    return f"(?:{'|'.join(choices)})"


def _at_any_depth(form: str) -> str:
    """Matches an escape also where it was escaped again, as when a server quotes our JSON or URL inside its own."""
    if form == "%" or form == "\\":
        return re.escape(form)
    return re.escape(form).replace("\\\\", "\\\\{1,8}").replace("%", "%(?:25){0,2}")
