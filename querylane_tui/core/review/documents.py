"""A review as Markdown for a pull request, or as a page. Every name and value stays text in both."""

import html
import re
from collections.abc import Callable, Iterator, Sequence

from querylane_tui.core.analysis.difference import Difference, RowSample
from querylane_tui.core.review.findings import Findings
from querylane_tui.core.wording import inert

_LONGEST_CELL = 80
_STYLE = (
    "body{font:15px system-ui;max-width:70em;margin:2em auto;padding:0 1em;color-scheme:light dark}"
    "table{border-collapse:collapse;margin:.5em 0}td,th{border:1px solid #8886;padding:.2em .6em;text-align:left}"
    "del{color:#c33}strong{color:#282}"
)


class _Markdown:
    def text(self, value: str) -> str:
        """A backslash doesn't keep `@name` or `#12` from becoming a link, but a code span does."""
        value = inert(value)
        if re.search(r"[@#]\w|://|www\.", value):
            fence = "`" * (max(map(len, re.findall("`+", value)), default=0) + 1)
            return f"{fence} {value} {fence}".replace("|", "\\|")
        return re.sub(r"([\\`*_\[\]<>|~&$!#])", r"\\\1", value)

    def change(self, old: str, new: str) -> str:
        return f"<del>{old}</del> → <strong>{new}</strong>"

    def heading(self, level: int, text: str) -> str:
        return f"{'#' * level} {self.text(text)}"

    def paragraph(self, text: str) -> str:
        return self.text(text.strip())

    def table(self, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
        lines = [list(map(self.text, headings)), ["---"] * len(headings), *rows]
        return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


class _Html(_Markdown):
    def text(self, value: str) -> str:
        return html.escape(inert(value))

    def heading(self, level: int, text: str) -> str:
        return f"<h{level}>{self.text(text)}</h{level}>"

    def paragraph(self, text: str) -> str:
        return f"<p>{self.text(text)}</p>"

    def table(self, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
        head = "".join(f"<th>{self.text(each)}</th>" for each in headings)
        body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
        return f"<table><tr>{head}</tr>{body}</table>"


def _blocks(findings: Findings, markup: _Markdown) -> Iterator[str]:
    yield markup.heading(2, findings.verdict)
    if findings.found:
        yield markup.table(Findings.HEADINGS, [list(map(markup.text, each.row)) for each in findings.found])
    yield from map(markup.paragraph, findings.footnotes)
    for finding in findings.found:
        blocks = [markup.paragraph(text) for _, text in finding.remarks()]
        for _, part in finding.difference.parts() if finding.difference else ():
            if isinstance(part, str):
                blocks.append(markup.paragraph(part))
            elif part.examples:
                blocks.append(_examples(finding.difference, part, markup))
        if blocks:
            yield from (markup.heading(3, finding.name), *blocks)


def _examples(difference: Difference, rows: RowSample, markup: _Markdown) -> str:
    def shown(value: str | None) -> str:
        if value is None:
            return "<em>null</em>"
        return markup.text(value if len(value) <= _LONGEST_CELL else f"{value[: _LONGEST_CELL - 1]}…")

    positions = difference.shown_positions(rows)
    cells = [
        [shown(now[n]) if then[n] == now[n] else markup.change(shown(then[n]), shown(now[n])) for n in positions]
        for then, now in zip(rows.before or rows.examples, rows.examples, strict=True)
    ]
    return markup.table([difference.names[n] for n in positions], cells)


def _markdown(findings: Findings) -> str:
    return "\n\n".join(_blocks(findings, _Markdown())) + "\n"


def _page(findings: Findings) -> str:
    body = "\n".join(_blocks(findings, _Html()))
    return f'<!doctype html>\n<meta charset="utf-8">\n<title>Review</title>\n<style>{_STYLE}</style>\n{body}\n'


FORMATS: dict[str, Callable[[Findings], str]] = {".md": _markdown, ".html": _page}
