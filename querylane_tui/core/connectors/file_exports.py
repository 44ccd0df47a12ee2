"""`COPY … TO {{ destination }}`: chooses the format, and writes a draft for the delivery to put in place."""

import shutil
from pathlib import Path

from querylane_tui.core.connectors.delivery import Delivery
from querylane_tui.core.connectors.formats.base import FileFormat
from querylane_tui.core.connectors.formats.formulas import OPTION
from querylane_tui.core.connectors.formats.registry import FORMATS, format_of, unclear_format
from querylane_tui.core.connectors.journal import Journal
from querylane_tui.core.connectors.resources import Destination
from querylane_tui.core.local.cursor import Cursor
from querylane_tui.core.problems import NodeError
from querylane_tui.core.sql.compiler import Query, Step
from querylane_tui.core.sql.scanner import nesting, scan
from querylane_tui.core.wording import counted
from querylane_tui.store.files import draft_of, replacing


def write_file(cursor: Cursor, step: Step, destination: Destination, delivery: Delivery, journal: Journal) -> list[str]:
    """Writes the step's rows to the destination's draft. Returns notes for the Log."""
    name = destination.settings.path
    options = parse_options(step.options)
    by_suffix = format_of(name)
    if by_suffix and FORMATS[by_suffix].has_sheets:
        return _write_sheet(cursor, step.query, options, destination, delivery, journal)
    draft = delivery.draft(destination, journal)
    # Where the destination is a link, the draft has the name of the file that it leads to.
    format = FORMATS.get(_take_format(draft, options) or "")
    if format is None or format.has_sheets:
        raise NodeError(unclear_format(draft.name))
    try:
        rows = format.write(cursor, step.query, draft, with_formulas(options, format, destination.settings.formulas))
    except NodeError as error:
        raise NodeError(str(error).replace(str(draft), name), error.line) from error
    return [f"Wrote {counted(rows, 'row')} to {name}."]


def save_table(
    cursor: Cursor, table: str, target: Path, scratch: Path, format: str | None = None, formulas: str | None = None
) -> int:
    """Saves a table to a file, for a cursor that can reach only `scratch`. Returns the number of rows."""
    format = format or format_of(target)
    if format is None:
        raise NodeError(unclear_format(target.name))
    written = scratch / "export" / target.name
    written.parent.mkdir(exist_ok=True)
    rows = FORMATS[format].write(
        cursor, Query(f"FROM {table}", (1,)), written, with_formulas({}, FORMATS[format], formulas)
    )
    with replacing(draft_of(target)) as draft:
        shutil.move(written, draft)
    return rows


def with_formulas(options: dict[str, str], format: FileFormat, formulas: str | None) -> dict[str, str]:
    """Returns a copy of the options with the `formulas` setting, for a format that has that."""
    return options | ({OPTION: formulas} if formulas and format.name in ("csv", "tsv") else {})


def _write_sheet(
    cursor: Cursor,
    query: Query,
    options: dict[str, str],
    destination: Destination,
    delivery: Delivery,
    journal: Journal,
) -> list[str]:
    if set(options) - {"FORMAT", "HEADER"}:
        raise NodeError("An Excel export takes no options. Its `sheet` is a setting of the destination.")
    sheet = destination.settings.sheet
    cursor.run_around('CREATE OR REPLACE TEMP TABLE "#sheet" AS ', query)
    rows, as_text = delivery.workbook(destination, journal).add_sheet(sheet, cursor, 'temp."#sheet"')
    where = destination.settings.path
    if sheet:
        where += f", sheet {sheet}"
    notes = [f"Wrote {counted(rows, 'row')} to {where}."]
    if as_text:
        notes.append(f"Values of {', '.join(as_text)} that Excel would change are written as text.")
    return notes


def _take_format(path: Path, options: dict[str, str]) -> str | None:
    """Removes DuckDB's FORMAT and ARRAY options. Returns the format that they name, or else the suffix's."""
    given = options.pop("FORMAT", "").strip("'\" ").lower()
    array = options.pop("ARRAY", None)
    by_suffix = format_of(path)
    if array is not None:
        return "jsonl" if array.lower() in ("false", "0") else "json"
    if not given or (given, by_suffix) in (("csv", "tsv"), ("json", "json")):
        return by_suffix
    # In DuckDB, FORMAT json means one object a line.
    if given == "json":
        return "jsonl"
    return given


def parse_options(options: Query | None) -> dict[str, str]:
    """Returns the SQL of each COPY option's value, by the option's name in upper case."""
    if options is None:
        return {}
    found: dict[str, str] = {}
    name = None
    depth = 0
    for token in scan(options.sql):
        depth += nesting(token)
        if token.keyword == "," and not depth:
            name = None
        elif name is None and token.is_code:
            name = token.text.strip('"').upper()
            found[name] = ""
        elif name and token.is_code:
            found[name] += token.text + " "
    return {name: value.strip() for name, value in found.items()}
