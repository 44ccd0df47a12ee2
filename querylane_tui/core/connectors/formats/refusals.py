"""Tells an API's refusal from a record, where one JSON object stands in the place of rows."""

import re

_KEY = re.compile(
    r"(?i)(error_?)?(s|message|code|description|details?)?|status_?(code)?|title|type|ok|success|request_?id"
    r"|documentation_url|note|information"
)
_AN_ERROR_STATUS = re.compile(r"[45]\d\d")
_COME_BACK_LATER = re.compile(r"(?i)rate.?limit|call frequency|too many requests|quota|try again|api.?key")


def is_a_refusal(document: object) -> bool:
    """Whether it has only an error's keys, and one of their values says that the request failed."""
    if not isinstance(document, dict) or not all(map(_KEY.fullmatch, document)):
        return False
    if any(map(document.get, ("error", "errors", "documentation_url"))):
        return True
    values = [str(value) for value in document.values()]
    return any(_AN_ERROR_STATUS.fullmatch(value) or _COME_BACK_LATER.search(value) for value in values)
