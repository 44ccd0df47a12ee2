"""An example of a kind of check."""

from typing import Annotated

from pydantic import Field

from querylane_tui.core.gates.check import OneFieldCheck


class MaxLength(OneFieldCheck):
    label = "Maximum length"
    purpose = "Fails when a value has more characters"
    complaint = "with a value that is too long"
    characters: Annotated[int, Field(title="Characters", ge=0)]

    def failing(self, rows, fields, judged, context):
        return f"length({fields[0].text}) > {self.characters}"
