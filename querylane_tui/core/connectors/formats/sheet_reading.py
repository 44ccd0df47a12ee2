"""Reads CSV, TSV and Excel files, which all become sheets of text before they are typed."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from querylane_tui.core.connectors.formats.delimited import DelimitedFile, Sheet
from querylane_tui.core.connectors.formats.file_set import DataFile, FileSet
from querylane_tui.core.connectors.formats.memory import Memory
from querylane_tui.core.connectors.formats.tables import Miscounted, SheetTable
from querylane_tui.core.connectors.formats.totals import without_totals
from querylane_tui.core.problems import NodeError
from querylane_tui.core.wording import counted

if TYPE_CHECKING:
    from querylane_tui.core.connectors.formats.workbook_reading import WorkbookFile


def read_sheets(files: FileSet) -> str:
    opened = [_open(files, file) for file in files.files]
    try:
        return _select(files, [file.as_it_is() for file in opened])
    except (NodeError, Miscounted) as error:
        # An error with a cause is DuckDB's, and means that some row is irregular.
        if isinstance(error, NodeError) and error.__cause__ is None:
            raise
        return _select(files, [file.tidied() for file in opened])


def _open(files: FileSet, file: DataFile) -> "DelimitedFile | WorkbookFile":
    check_cancelled = files.cursor.check_cancelled
    memory = Memory(files.readings, files.options)
    if file.format in ("xlsx", "xls", "ods"):
        from querylane_tui.core.connectors.formats.workbook_reading import WorkbookFile

        return WorkbookFile(file.name, file.path, files.options, memory, files.new_scratch_file, check_cancelled)
    is_tsv = file.format == "tsv"
    return DelimitedFile(files.as_text(file), files.options, memory, is_tsv, files.new_scratch_file(), check_cancelled)


def _select(files: FileSet, sheets: Sequence[Sheet]) -> str:
    if files.options.totals != "keep":
        is_expected = files.options.totals == "leave_out"
        sheets = [
            without_totals(sheet, files.new_scratch_file, files.cursor.check_cancelled, is_expected=is_expected)
            for sheet in sheets
        ]
    memory = Memory(files.readings, files.options)
    memory.note_layouts({sheet.name: sheet.header.layout for sheet in sheets if sheet.header.layout})
    try:
        table = SheetTable(
            files.cursor,
            sheets,
            files.options_for(name for each in sheets for name in each.header.names),
            memory,
            filename=files.filename,
        )
        select = table.select()
    except NodeError as error:
        raise NodeError(f"{files.pattern}: {error}") from error.__cause__
    files.note_read([sheet.description for sheet in sheets])
    titled = [sheet for sheet in sheets if sheet.header.above]
    files.note_first_few(
        [f"Skipped {counted(sheet.header.above, 'row')} above the table in {sheet.name}." for sheet in titled]
    )
    files.note_first_few([note for sheet in sheets for note in sheet.notes])
    files.notes += table.notes
    files.note_gaps({sheet.name: set(sheet.header.names) - sheet.header.unnamed for sheet in sheets})
    return select
