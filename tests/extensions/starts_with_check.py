"""An example of a kind of check."""

from typing import Annotated

from pydantic import Field

from querylane_tui.core.gates.check import OneFieldCheck


class StartsWith(OneFieldCheck):
    label = "Starts with"
    purpose = "Fails when a value doesn't start with the prefix"
    complaint = "without the prefix"
    prefix: Annotated[str, Field(title="Prefix", min_length=1)]

    def failing(self, rows, fields, judged, context):
        return f"left({fields[0].text}, {len(self.prefix)}) <> {rows.dialect.literal(self.prefix)}"
