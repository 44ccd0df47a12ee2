"""Values inside a row, found by path, and the conditions that checks ask of them."""

from collections.abc import Sequence
from dataclasses import dataclass

from duckdb.sqltypes import DuckDBPyType

from querylane_tui.core.engines.base import Allowed
from querylane_tui.core.engines.comparisons import BLANKS, allowed_texts, position_of
from querylane_tui.core.engines.duck.values import (
    FLOATS,
    INTEGERS,
    LISTS,
    NUMBERS,
    kind_of,
    member_sql,
    members,
    text_sql,
)
from querylane_tui.core.gates.paths import Path
from querylane_tui.core.gates.patterns import HALF_OFFSET
from querylane_tui.core.sql.quoting import literal

JSON = DuckDBPyType("JSON")


@dataclass(frozen=True)
class Value:
    sql: str
    type: DuckDBPyType
    exists: str | None = None
    """The condition under which a row has it, where the type doesn't promise that: JSON, maps, list positions."""

    def follow(self, path: Path) -> "Value | None":
        """None if the type has no such place."""
        value: Value | None = self
        for step in path:
            value = value and value.opened()._step(step)
        return value and value.opened()

    def opened(self) -> "Value":
        return Value(f"CAST({self.sql} AS JSON)", JSON, self.exists) if self.type.id == "variant" else self

    def _step(self, step: str | int) -> "Value | None":
        kind = kind_of(self.type)
        if kind == "json":
            key = str(step).replace("\\", "\\\\").replace('"', '\\"')
            path = f"$[{step}]" if isinstance(step, int) else f'$."{key}"'
            sql = f"json_extract({self.sql}, {literal(path)})"
            return Value(sql, JSON, f"{sql} IS NOT NULL")
        if isinstance(step, int):
            return (
                Value(f"({self.sql})[{step + 1}]", members(self.type)[0][1], f"len({self.sql}) > {step}")
                if kind in LISTS
                else None
            )
        if kind == "map" and members(self.type)[0][1].id == "varchar":
            return Value(
                f"({self.sql})[{literal(step)}]", members(self.type)[1][1], f"map_contains({self.sql}, {literal(step)})"
            )
        if kind == "struct" and (index := position_of(step, [name for name, _ in members(self.type)])) is not None:
            return Value(member_sql(self.sql, self.type, index), members(self.type)[index][1], self.exists)
        return None

    @property
    def text(self) -> str:
        # A collation on the column must not make `a` equal to `A`.
        return f"({text_sql(self.sql, self.type)} COLLATE C)"

    @property
    def key(self) -> str:
        """Equal for values that Unique counts as the same."""
        return self.comparable_text if kind_of(self.type) == "json" else self.sql

    @property
    def family(self) -> str:
        """Values of one family compare as they are."""
        kind = kind_of(self.type)
        return "number" if kind in NUMBERS else "moment" if kind == "date" or kind.startswith("timestamp") else kind

    @property
    def is_whole(self) -> bool:
        return self.type.id in INTEGERS or self.type.id == "date"

    @property
    def seconds(self) -> str:
        return f"epoch({self.sql})"

    def is_empty(self) -> str:
        if kind_of(self.type) not in ("varchar", "json", "enum"):
            return f"({self.sql} IS NULL)"
        text = self.text  # most text starts with a visible ASCII character, which spares it the regex
        return f"(CASE WHEN {text} BETWEEN '!' AND '~' THEN false ELSE coalesce(regexp_full_match({text}, '{BLANKS}'), true) END)"

    def is_nan(self) -> str:
        if kind_of(self.type) == "json":
            return f"coalesce(lower(CAST({self.sql} AS VARCHAR)) IN ('nan', '-nan'), false)"
        return f"coalesce(isnan({self.sql}), false)" if self.type.id in FLOATS else "false"

    def is_one_of(self, values: Sequence[Allowed]) -> str:
        kind = kind_of(self.type)
        listed = ", ".join(map(literal, allowed_texts(values, for_floats=kind in FLOATS or kind == "json")))
        spellings = dict.fromkeys([self.text, self.comparable_text])
        return "(" + " OR ".join(f"{text} IN ({listed})" for text in spellings) + ")"

    @property
    def comparable_text(self) -> str:
        kind = kind_of(self.type)
        trimmed = rf"regexp_replace({self.text}, '(\.\d*[1-9])0+$|\.0+$', '\1')"
        if kind == "json":
            return f"CASE WHEN json_type({self.sql}) = 'DOUBLE' THEN {trimmed} ELSE {self.text} END"
        return trimmed if kind in FLOATS | {"decimal"} else self.text

    @property
    def text_in_halves(self) -> str:
        """The text as `patterns.split_halves` gives it."""
        code = "(unicode(letter) - 65536)"
        halves = f"chr({0xD800 + HALF_OFFSET} + {code} // 1024) || chr({0xDC00 + HALF_OFFSET} + {code} % 1024)"
        letters = f"regexp_extract_all({self.text}, '(?s).')"
        split = f"array_to_string(list_transform({letters}, lambda letter: if({code} < 0, letter, {halves})), '')"
        has_long = (
            rf"strlen({self.text}) <> length({self.text}) AND regexp_matches({self.text}, '[\x{{10000}}-\x{{10FFFF}}]')"
        )
        return f"CASE WHEN {has_long} THEN {split} ELSE {self.text} END"
