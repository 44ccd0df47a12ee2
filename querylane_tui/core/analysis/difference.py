"""What a comparison of two results has found, and its words."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from querylane_tui.core.engines.base import Cells
from querylane_tui.core.wording import counted
from querylane_tui.store.records import Column, to_json


@dataclass
class RowSample:
    """A number of rows, and the first few of them."""

    count: int = 0
    examples: list[Cells] = field(default_factory=list)
    before: list[Cells] = field(default_factory=list)
    """For changed rows, what each example was."""


@dataclass
class ColumnChanges:
    added: list[str]
    removed: list[str]
    retyped: dict[str, tuple[str, str]]
    """The old type and the new."""
    are_reordered: bool = False

    @classmethod
    def between(cls, before: Sequence[Column], now: Sequence[Column]) -> "ColumnChanges":
        old, new = ({each.name: each.type for each in columns} for columns in (before, now))
        retyped = {name: (old[name], type) for name, type in new.items() if old.get(name, type) != type}
        are_reordered = [name for name in old if name in new] != [name for name in new if name in old]
        return cls(
            [name for name in new if name not in old], [name for name in old if name not in new], retyped, are_reordered
        )

    @property
    def in_words(self) -> list[str]:
        return [
            *(f"{name} was added" for name in self.added),
            *(f"{name} was dropped" for name in self.removed),
            *(f"{name} was {old} and is {new}" for name, (old, new) in self.retyped.items()),
            *(["They are in another order"] if self.are_reordered else []),
        ]


@dataclass
class Difference:
    columns: ColumnChanges
    added: RowSample = field(default_factory=RowSample)
    removed: RowSample = field(default_factory=RowSample)
    changed: RowSample = field(default_factory=RowSample)
    changed_columns: dict[str, int] = field(default_factory=dict)
    """The number of changed values in each column."""
    last_digits: dict[str, int] = field(default_factory=dict)
    """The number of floating-point values in each column that differ only in their last digits."""
    names: list[str] = field(default_factory=list)
    """The columns of the examples."""
    key: list[int] = field(default_factory=list)
    """The positions among them of those that a changed row is known by."""
    bare: frozenset[int] = frozenset()
    """The positions of those that are numbers or truth values on both sides, and are shown without quotes."""

    @classmethod
    def of_whole_tables(
        cls, old_rows: int, old: Sequence[Column], new_rows: int, new: Sequence[Column]
    ) -> "Difference":
        """For an output that only one side has."""
        return cls(ColumnChanges.between(old, new), RowSample(new_rows), RowSample(old_rows))

    def forget_the_rows(self) -> None:
        """Leaves only what differs in the columns, for two sides that were made from different rows."""
        self.added, self.removed, self.changed = RowSample(), RowSample(), RowSample()
        self.changed_columns, self.last_digits = {}, {}

    def __bool__(self) -> bool:
        return self.is_more_than_rounding or bool(self.last_digits)

    @property
    def is_more_than_rounding(self) -> bool:
        return bool(self.added.count or self.removed.count or self.changed.count or self.columns.in_words)

    @property
    def samples(self) -> dict[str, RowSample]:
        return {"added": self.added, "removed": self.removed, "changed": self.changed}

    @property
    def summary(self) -> str:
        """The rows' part, in one line."""
        return ", ".join(f"{rows.count:,} {what}" for what, rows in self.samples.items() if rows.count)

    @property
    def column_summary(self) -> str:
        columns = self.columns
        marked = [
            *(name for name in self.changed_columns if name not in columns.retyped),
            *(f"+{name}" for name in columns.added),
            *(f"-{name}" for name in columns.removed),
            *(f"{name} ({new})" for name, (_, new) in columns.retyped.items()),
            *(f"{name} (last digits)" for name in self.last_digits if name not in self.changed_columns),
            *(["another order"] if columns.are_reordered else []),
        ]
        return ", ".join(marked)

    def as_json(self) -> dict[str, Any]:
        columns = self.columns
        return {
            "rows": {what: rows.count for what, rows in self.samples.items()},
            "changed_columns": self.changed_columns,
            "last_digits": self.last_digits,
            "reordered_columns": columns.are_reordered,
            "columns": {"added": columns.added, "removed": columns.removed, "retyped": list(columns.retyped)},
        }

    def parts(self) -> Iterator[tuple[str, "str | RowSample"]]:
        """Yields each line and each sample with its role: heading, added, removed or changed."""
        if not self:
            yield "heading", "The columns and the rows are the same"
        if self.columns.in_words:
            yield (
                "heading",
                "Columns changed. Rows are compared on those that both sides have" if self.names else "Its columns",
            )
        yield from (("changed", f"  {change}") for change in self.columns.in_words)
        if self.changed_columns:
            yield "heading", f"Changed values: {_with_counts(self.changed_columns)}"
        if self.last_digits:
            yield "heading", f"Only the last digits differ: {_with_counts(self.last_digits)}"
        for what, rows in self.samples.items():
            if rows.count:
                more = f", such as these {len(rows.examples)}" if rows.count > len(rows.examples) > 0 else ""
                yield "heading", f"{counted(rows.count, 'row')} {what}{more}"
                yield what, rows

    def redact(self, redact: Callable[[str], str]) -> None:
        for sample in self.samples.values():
            for rows in (sample.examples, sample.before):
                rows[:] = [tuple(cell and redact(cell) for cell in row) for row in rows]
        columns = self.columns
        for names in (self.names, columns.added, columns.removed):
            names[:] = map(redact, names)
        columns.retyped = {redact(name): (redact(old), redact(new)) for name, (old, new) in columns.retyped.items()}
        self.changed_columns = {redact(name): count for name, count in self.changed_columns.items()}
        self.last_digits = {redact(name): count for name, count in self.last_digits.items()}

    def shown_positions(self, rows: RowSample) -> list[int]:
        """A changed row shows its key, and the columns that changed in any of the examples."""
        every = range(len(self.names))
        if not rows.before:
            return list(every)
        pairs = list(zip(rows.before, rows.examples, strict=True))
        return list(dict.fromkeys([*self.key, *(n for n in every if any(then[n] != now[n] for then, now in pairs))]))

    def lines(self) -> Iterator[tuple[str, str]]:
        """Yields the parts, with each example in words."""
        for role, part in self.parts():
            if isinstance(part, str):
                yield role, part
            elif role == "changed":
                yield from (
                    (role, f"  ~ {self._change(*pair)}") for pair in zip(part.before, part.examples, strict=True)
                )
            else:
                sign = "+" if role == "added" else "-"
                yield from ((role, f"  {sign} {self._shown(row, range(len(row)))}") for row in part.examples)

    def _change(self, then: Cells, now: Cells) -> str:
        moved = (f"{self._shown(then, [n])} → {self._value(now, n)}" for n in range(len(now)) if then[n] != now[n])
        return ", ".join(filter(None, [self._shown(now, self.key), *moved]))

    def _shown(self, cells: Cells, among: Sequence[int]) -> str:
        return ", ".join(f"{self.names[n]}: {self._value(cells, n)}" for n in among)

    def _value(self, cells: Cells, n: int) -> str:
        cell = cells[n]
        return cell if cell and n in self.bare else to_json(cell).decode()


def _with_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())
