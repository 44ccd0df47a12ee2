"""Reads CSV, TSV and Excel files, which all become sheets of text before they are typed."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from querylane_tui.core.connectors.formats.delimited import DelimitedFile, Sheet
from querylane_tui.core.connectors.formats.file_set import DataFile, FileSet
from querylane_tui.core.connectors.formats.memory import Memory
from querylane_tui.core.connectors.formats.options import ALL_SHEETS
from querylane_tui.core.connectors.formats.tables import Miscounted, SheetTable
from querylane_tui.core.connectors.formats.totals import without_totals
from querylane_tui.core.problems import NodeError
from querylane_tui.core.wording import counted

if TYPE_CHECKING:
    from querylane_tui.core.connectors.formats.workbook_reading import WorkbookFile


def read_sheets(files: FileSet) -> str:
    opened = [each for file in files.files for each in _open(files, file)]
    try:
        return _select(files, [file.as_it_is() for file in opened])
    except (NodeError, Miscounted) as error:
        # An error with a cause is DuckDB's, and means that some row is irregular.
        if isinstance(error, NodeError) and error.__cause__ is None:
            raise
        return _select(files, [file.tidied() for file in opened])


def _open(files: FileSet, file: DataFile) -> "Sequence[DelimitedFile | WorkbookFile]":
    check_cancelled = files.cursor.check_cancelled
    memory = Memory(files.readings, files.options)
    if file.format in ("xlsx", "xls", "ods"):
        from querylane_tui.core.connectors.formats.workbook_reading import WorkbookFile, sheets_of

        settings = [files.options]
        if files.options.sheet == ALL_SHEETS:
            names = sheets_of(file.name, file.path, files.new_scratch_file, check_cancelled)
            settings = [files.options.model_copy(update={"sheet": name}) for name in names]
        return [
            WorkbookFile(file.name, file.path, each, memory, files.new_scratch_file, check_cancelled)
            for each in settings
        ]
    is_tsv = file.format == "tsv"
    return [
        DelimitedFile(files.as_text(file), files.options, memory, is_tsv, files.new_scratch_file(), check_cancelled)
    ]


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
    is_by_sheet = files.options.sheet == ALL_SHEETS
    titles = [f"{sheet.description} of {sheet.name}" if is_by_sheet else sheet.name for sheet in sheets]
    files.note_gaps(
        {title: set(each.header.names) - each.header.unnamed for title, each in zip(titles, sheets, strict=True)}
    )
    return select
