"""The form of a chart of any rows, and the columns that suit each of its fields."""

import re
from collections.abc import Collection, Sequence
from functools import partial

from querylane_tui.core.project.models import Chart
from querylane_tui.core.settings import parse
from querylane_tui.screens.shared.form import Form, Texts
from querylane_tui.store.records import Column
from querylane_tui.widgets.form_fields import fields_of, read_fields

_NUMBERS = re.compile(r"(?i)u?(tiny|small|big|huge)?int(eger)?|long|short|double|float|decimal\([\d, ]+\)")


def columns_for(field: str, columns: Sequence[Column]) -> list[str]:
    numbers = [column.name for column in columns if _NUMBERS.fullmatch(column.type)]
    others = [column.name for column in columns if column.name not in numbers]
    return numbers if field == "y" else [*others, *numbers]


class ChartForm(Form[Chart]):
    enter_label = "Draw"

    def __init__(self, columns: Sequence[Column], chosen: str, before: Chart | None) -> None:
        """Without a chart from before, it proposes one of the chosen column, or else of the last with numbers."""
        numbers = columns_for("y", columns)
        y = [chosen] if chosen in numbers and chosen != columns[0].name else numbers[-1:]
        x = next((column for column in columns if column.name not in y), None)
        proposal = {"kind": "histogram", "x": chosen}
        if x:
            is_continuous = x.name in numbers or x.type.upper().startswith(("DATE", "TIMESTAMP"))
            proposal = {"kind": "line" if is_continuous else "bar", "x": x.name}
        self._fields = fields_of(Chart, before.model_dump() if before else {**proposal, "y": y})
        for each in (each for each in self._fields if not each.choices):
            each.suggest = partial(lambda name, typed: columns_for(name, columns), each.name)
        super().__init__("Chart of these rows", self._fields, self._chart)

    def relevant(self) -> Collection[str]:
        return Chart.relevant(self.texts)

    def _chart(self, texts: Texts) -> Chart:
        return parse(Chart, read_fields([each for each in self._fields if each.name in self.relevant()], texts, {}))
