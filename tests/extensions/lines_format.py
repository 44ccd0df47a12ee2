"""An example of a file format: plain text, with a row for each line."""

from querylane_tui.core.connectors.formats.base import FileFormat
from querylane_tui.core.connectors.formats.writing import copy_to
from querylane_tui.core.sql.quoting import literal


class Lines(FileFormat):
    name = "lines"
    suffixes = (".lines",)
    read_options = frozenset({"encoding"})

    def read(self, files):
        selects = []
        for file in files.files:
            path = literal(str(files.as_text(file).path))
            columns = r"unnest(regexp_extract_all(content, '[^\r\n]+')) AS line"
            if files.filename:
                columns += f", {literal(file.name)} AS filename"
            selects.append(f"SELECT {columns} FROM read_text({path})")
        files.note_read(["lines"])
        return " UNION ALL ".join(selects)

    def write(self, cursor, query, path, options):
        return copy_to(cursor, "line", query, path, {"FORMAT": "csv", "HEADER": "false", "QUOTE": "''"} | options)
