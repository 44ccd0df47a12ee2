"""Turns what a report says into HTML, with as much detail as fits."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import jinja2
from markupsafe import Markup

from querylane_tui.core.analysis.health import STRIP_SYMBOLS
from querylane_tui.core.problems import InvalidProject
from querylane_tui.core.project.layout import PACKAGE_DATA
from querylane_tui.core.project.project import Project
from querylane_tui.core.redaction import Redactor
from querylane_tui.core.report import charts, drawings
from querylane_tui.core.report.gathering import Gate, Page, urgency
from querylane_tui.core.wording import counted, duration, inert, local_time
from querylane_tui.store.records import to_json

MOST_BYTES = 4_900_000
_LONGEST_TEXT = 600
_LONGEST_CELL = 120
_ONLY_COUNTS = re.compile(
    r"[\d,]+ rows?\b.*|Field .* is not in .*|Nothing published.*|As last published|could not run|"
)


@dataclass(frozen=True)
class Detail:
    """The most of each thing that a page has."""

    jobs: int = 1000
    nodes: int = 10_000
    gates: int = 200
    columns: int = 300
    sample_rows: int = 5
    messages: int = 10
    boxes: int = 300
    lists_sound_nodes: bool = True


_FROM_FULL_TO_BRIEF = (
    Detail(),
    Detail(lists_sound_nodes=False, columns=50),
    Detail(nodes=20, gates=10, columns=0, sample_rows=2, messages=3, boxes=30, lists_sound_nodes=False),
    Detail(nodes=0, gates=1, boxes=0, lists_sound_nodes=False),
    Detail(jobs=100, nodes=0, gates=1, boxes=0, lists_sound_nodes=False),
)


def render(page: Page, project: Project, *, with_rows: bool) -> bytes:
    template = _templates(_redactor(project)).get_template("report.html")
    for detail in _FROM_FULL_TO_BRIEF:
        parts = template.generate(
            page=page,
            project=project.name,
            written=f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}",
            with_rows=with_rows,
            most=detail,
            is_shortened=detail != Detail(),
        )
        html = _unless_too_large(parts)
        if html:
            return html
    raise AssertionError("The briefest page has a bounded size.")


def _unless_too_large(parts: Iterator[str]) -> bytes | None:
    html = bytearray()
    for part in parts:
        html += part.encode()
        if len(html) > MOST_BYTES:
            return None
    return bytes(html)


def _redactor(project: Project) -> Redactor:
    """History was redacted when it was written. This also covers the project's files, and secrets that came later."""
    secrets: set[str] = set()
    for name in project.overrides:
        with suppress(InvalidProject):
            secrets.update(secret for each in project.environment(name).connections.values() for secret in each.secrets)
    return Redactor(secrets)


def _templates(redact: Redactor) -> jinja2.Environment:
    def shown(value: object, longest: int = _LONGEST_TEXT) -> object:
        """Every value passes through here, before it is escaped."""
        if not isinstance(value, str) or isinstance(value, Markup):
            return value
        text = redact(value[: 100 * _LONGEST_TEXT])
        if len(text) > longest:
            text = text[:longest] + "…"
        return inert(text, lines=True)

    def cell(value: object) -> object:
        return shown(value if isinstance(value, str) else to_json(value).decode(), _LONGEST_CELL)

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(PACKAGE_DATA / "report"),
        autoescape=True,
        finalize=shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"cell": cell, "counted": counted, "duration": duration, "local_time": local_time}
    templates.filters["worst_first"] = lambda items: sorted(items, key=lambda item: urgency(item.state))
    templates.globals |= {
        "drawings": drawings,
        "chart_width": charts.WIDTH,
        "strip_symbols": STRIP_SYMBOLS,
        "without_data": _without_data,
    }
    return templates


def _without_data(gate: Gate) -> str:
    """Returns a gate's finding if that has only counts and names. Others can quote a value."""
    if _ONLY_COUNTS.fullmatch(gate.detail):
        return gate.detail
    return "Passed" if gate.level == "passed" else "Failed"
