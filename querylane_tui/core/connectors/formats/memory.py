"""Reads a source's delivery as its earlier ones were read. One night's values alone could suggest something else."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from querylane_tui.core.connectors.formats.cuts import WITH_CENTS
from querylane_tui.core.connectors.formats.options import ReadOptions
from querylane_tui.core.connectors.formats.proof import TextColumn
from querylane_tui.core.connectors.formats.spellings import DECIMAL, INTEGER, Spelling, cell_spellings, or_in_iso_form
from querylane_tui.core.local.names import unique_names
from querylane_tui.core.problems import NodeError
from querylane_tui.core.wording import first_few
from querylane_tui.store.records import Reading

_IN_WORDS = {
    "boolean": "true or false",
    "number": "numbers",
    "date": "dates or times without a zone",
    "instant": "times with a zone",
    "time": "times of day",
    "duration": "durations",
    "text": "text",
}
# No column's entry is, or starts with, one of these, since those are in lower case.
_TWIN = "Key "
_MIXED = "Mixed "
_SHEET = "Sheet"
_OTHER_SHEETS = "Other sheets"
_KEYS = "Keys"
_LAYOUTS = "Layouts"
_CURRENCIES = "Currencies"
_MOST_KEYS = 10
NAME_OF_A_VERSION = re.compile(
    r"(?:(?<![A-Za-z])(?i:version|release|revision|firmware|ver|wbs|outline|icd[-_ ]?9?)|[a-z]Version)"
    r"(?i:[ _]?(?:no|number|code))?\W*$"
)
_CONVENTIONS = {
    ".": "a decimal point",
    ",": "a decimal comma",
    "%d/%m": "the day first",
    "%m/%d": "the month first",
}


def has_long_codes(column: TextColumn) -> bool:
    return any(len(value) > 11 and value.isdecimal() for value in column.seen)


def _kind_of(spelling: Spelling) -> str:
    return "number" if spelling.family in ("exact", "float") else spelling.family


class Memory:
    """`readings` has how each column was read, by its name in lower case. `note` updates it."""

    def __init__(self, readings: dict[str, Reading], settings: ReadOptions) -> None:
        self._readings = readings
        self._settings = settings
        self._nulls = len(settings.null or ())
        self._declared = {name.lower() for name in settings.types}

    @property
    def names(self) -> set[str]:
        """Those of the columns that have had a value, in lower case."""
        return {name for name in self._readings if name == name.lower()}

    def _earlier(self, name: str) -> Reading | None:
        reading = self._readings.get(name.lower())
        # A word that has since been listed in `null` may have been all that kept the column text.
        is_outdated = reading is not None and reading.kind == "text" and reading.nulls < self._nulls
        return None if is_outdated or name.lower() in self._declared else reading

    def candidates(self, name: str, spellings: Sequence[Spelling]) -> Sequence[Spelling]:
        """Text stays text, since `9` beside `9.5` would become `9.0`."""
        earlier = self._earlier(name)
        if earlier and earlier.kind == "text":
            # The user has since said how its dates are written.
            return [each for each in spellings if each.date_format and each.date_format == self._settings.date_format]
        if earlier and earlier.kind == "date":
            # Files that come together needn't be alike, and an ISO date has only one reading.
            return [
                *spellings,
                *(or_in_iso_form(each) for each in spellings if each.date_format and each.type == "DATE"),
            ]
        return spellings

    def currency(self, name: str) -> str:
        earlier = self._earlier(name)
        return earlier.currency if earlier else ""

    def require_a_known_header(self, names: Sequence[str], file: str = "It") -> None:
        """For a delivery without rows, whose one line may be a record, an error, or a header that is cut short."""
        known = self.names
        given = {name.lower() for name in names}
        last = names[-1].lower()
        is_cut = last not in known and any(name.startswith(last) for name in known - given)
        if known and self._settings.header is None and (is_cut or known.isdisjoint(given)):
            raise NodeError(
                f"{file} has only the line '{', '.join(names)[:80]}', which isn't the header of earlier deliveries."
                " Mend the file or take it away. If that line does name the columns, set `header` to true."
                ' If it says that there is no data, set `notes` to "leave_out".'
            )

    def note_sheet(self, file: str, first: str, others: Sequence[str]) -> None:
        """Raises NodeError if a sheet has been put in front of the one that was read before."""
        earlier = self._readings.get(_SHEET)
        if earlier and earlier.convention in others:
            raise NodeError(
                f"The first sheet of {file} is {first}, and earlier deliveries were read from {earlier.convention},"
                ' which it has too. Set `sheet` to the right name, or to "1" for whichever comes first.'
            )
        self._readings[_SHEET] = Reading("sheet", first)

    def has_gained_sheets(self, others: Sequence[str]) -> bool:
        """Notes the other sheets of a workbook, and returns whether they are more than the last delivery had."""
        earlier = self._readings.get(_OTHER_SHEETS)
        self._readings[_OTHER_SHEETS] = Reading("sheets", str(len(others)))
        return earlier is not None and len(others) > int(earlier.convention)

    def require_known_keys(self, file: str, keys: Sequence[str]) -> None:
        """Raises NodeError for JSON that has nothing in common with the last delivery, as an error or a wrapper has."""
        earlier = self._readings.get(_KEYS)
        known = earlier.convention.split("\n") if earlier else []
        if keys and known and {key.lower() for key in keys}.isdisjoint(known):
            raise NodeError(
                f"{file} has the keys {first_few(keys)}, and none of those of the last delivery, such as {known[0]}."
                " If the rows are inside, set `select`. If its layout has changed for good, run with --reset."
            )

    def note_keys(self, keys: Sequence[str]) -> None:
        if keys:
            self._readings[_KEYS] = Reading("keys", "\n".join(key.lower() for key in keys[:_MOST_KEYS]))

    def note_layouts(self, layouts: Mapping[str, str]) -> None:
        """Raises NodeError if columns that are known only by their position may have moved. `layouts` is by file."""
        earlier = self._readings.get(_LAYOUTS)
        known = earlier.convention.split("\0") if earlier else []
        for file, layout in layouts.items():
            if known and layout not in known:
                raise NodeError(
                    f"{file} has {layout[:80]}, where earlier deliveries had {known[0][:80]}, and no names show which"
                    " column is which. Mend the file or, if its layout has changed for good, run with --reset."
                )
        if layouts and not known:
            self._readings[_LAYOUTS] = Reading("layouts", "\0".join(dict.fromkeys(layouts.values())))

    def note_currencies(self, file: str, signs: Collection[str]) -> None:
        """For the signs in a workbook's number formats, which its values lack. Raises NodeError for a new one."""
        earlier = self._readings.get(_CURRENCIES)
        known = earlier.currency.split() if earlier else []
        if known and not self._declared and not set(known).issuperset(signs):
            raise NodeError(
                f"{file} shows amounts in {first_few(sorted(signs))}, and earlier deliveries in {first_few(known)}."
                " If that is meant, give those columns a type with `types`."
            )
        if signs:
            self._readings[_CURRENCIES] = Reading("currencies", currency=" ".join(sorted({*known, *signs})))

    def had_long_codes(self, name: str) -> bool:
        earlier = self._earlier(name)
        return earlier is not None and earlier.has_long_codes

    def had_cents(self, name: str) -> bool:
        earlier = self._earlier(name)
        return earlier is not None and earlier.has_cents

    def had_a_type(self, name: str) -> bool:
        earlier = self._readings.get(name.lower())
        return name.lower() in self._declared or (earlier is not None and earlier.kind != "text")

    def had_numbers(self, name: str) -> bool:
        earlier = self._earlier(name)
        return earlier is not None and earlier.kind == "number"

    def was_text(self, name: str) -> bool:
        earlier = self._earlier(name)
        return earlier is not None and earlier.kind == "text"

    def stays_json(self, name: str, *, is_mixed: bool) -> bool:
        """A key whose first values were of mixed kinds is JSON for good, so that `"A1"` never turns into `A1`."""
        if is_mixed and name.lower() not in self._readings:
            self._readings[_MIXED + name.lower()] = Reading("json")
        return _MIXED + name.lower() in self._readings and name.lower() not in self._declared

    def convention(self, name: str, delimiter: str | None = None) -> str | None:
        """Files with another delimiter come from another program, which may have other habits. None stands for any."""
        earlier = self._earlier(name)
        return earlier.convention or None if earlier and delimiter in (None, earlier.delimiter) else None

    def names_of(self, keys: Sequence[str]) -> list[str]:
        """Returns the column of each JSON key or header cell. Those that have come together and differ only in case keep their own."""
        uses = Counter(key.lower() for key in keys)
        # The key that had the column before its twin came keeps it.
        in_order = sorted(keys, key=lambda key: not self._has_had(key))
        self._readings |= {_TWIN + key: Reading("key") for key in in_order if uses[key.lower()] > 1}
        twins = [name.removeprefix(_TWIN) for name in self._readings if name.startswith(_TWIN)]
        every = list(dict.fromkeys([*twins, *keys]))
        names = dict(zip(every, unique_names(every), strict=True))
        return [names[key] for key in keys]

    def _has_had(self, key: str) -> bool:
        earlier = self._readings.get(key.lower())
        return earlier is not None and key == (earlier.name or key.lower())

    def note(self, column: TextColumn, delimiter: str = "") -> None:
        """Raises NodeError if the column can't be read as it was."""
        if not column.seen or column.name.lower() in self._declared:
            return
        now = self._reading_of(column, delimiter)
        earlier = self._earlier(column.name)
        if earlier and earlier.kind != "text":
            self._require_the_same(column, earlier, now)
            if now.kind == "text":
                return
            now = replace(now, currency=now.currency or earlier.currency, is_plain=now.is_plain and earlier.is_plain)
            now = replace(now, has_cents=now.has_cents and earlier.has_cents)
            if not now.convention and earlier.convention:
                now = replace(now, convention=earlier.convention, delimiter=earlier.delimiter)
        self._readings[column.name.lower()] = now if column.name.islower() else replace(now, name=column.name)

    def _reading_of(self, column: TextColumn, delimiter: str) -> Reading:
        spelling = column.spelling
        if spelling is None:
            return Reading("text", nulls=self._nulls)
        kind = _kind_of(spelling)
        # Where the values fit either convention, they say nothing about it.
        # Neither do a workbook's number cells, which aren't spelled at all.
        is_silent = column.rival or (delimiter == "cells" and spelling is DECIMAL)
        convention = "" if is_silent else spelling.convention or ""
        is_plain = not (spelling.note or column.currency)
        reading = Reading(kind, convention, delimiter if convention else "", column.currency, is_plain)
        has_cents = kind == "number" and all(map(WITH_CENTS.fullmatch, column.seen))
        has_long_years = (spelling.date_format or "").endswith("%Y")
        return replace(
            reading,
            has_long_codes=spelling is INTEGER and has_long_codes(column),
            has_long_years=has_long_years,
            has_cents=has_cents,
        )

    def _value_of_another_kind(self, column: TextColumn, kind: str) -> str | None:
        """A file that fails for such values mustn't pass because a good one is read with it."""
        spellings = cell_spellings(self._settings)
        for value in column.seen:
            kinds = {_kind_of(each) for each in spellings if each.looks_right(value)}
            if kinds and kind not in kinds:
                return value
        return None

    def _require_the_same(self, column: TextColumn, earlier: Reading, now: Reading) -> None:
        name = column.name
        anew = f'To keep it as text, set types = {{ "{name}" = "VARCHAR" }}. A kept table then needs `--reset`.'
        # A stray word among plain values is for a check to find. No cast reads `1.234,5` or `31/12/2026` rightly.
        misfit = self._value_of_another_kind(column, earlier.kind) if now.kind == "text" else None
        if now.kind == "text" and earlier.is_plain and not (misfit or NAME_OF_A_VERSION.search(name)):
            return
        if now.kind != earlier.kind:
            words = (value for value in column.seen if now.kind == "text" and not any(map(str.isdigit, value)))
            example = misfit or next(words, None) or column.spoiler or column.seen[0]
            is_a_word = now.kind == "text" and not any(map(str.isdigit, example))
            advice = "If that means no value, list it in `null`. " if is_a_word else "If the file is wrong, mend it. "
            if (earlier.kind, now.kind) == ("instant", "date"):
                anew = (
                    "Have its source write the zone. If these are times of the job's own zone,"
                    f' set types = {{ "{name}" = "TIMESTAMPTZ" }}.'
                )
            elif earlier.kind == "date" and example.isdecimal():
                anew = f"If the cells have lost their date format, give it back in the spreadsheet. {anew}"
            raise NodeError(
                f"Column {name} had {_IN_WORDS[earlier.kind]} in earlier deliveries, and now has '{example[:40]}'. {advice}{anew}"
            )
        if earlier.currency and now.currency not in ("", earlier.currency):
            raise NodeError(
                f"Column {name} had amounts in {earlier.currency} in earlier deliveries, and now has {now.currency}."
                f' To keep the signs, set types = {{ "{name}" = "VARCHAR" }}. A kept table then needs `--reset`.'
            )
        has_short_years = column.spelling is not None and (column.spelling.date_format or "").endswith("%y")
        # With more rows, the others would show that the last is cut.
        if earlier.has_long_years and has_short_years and len(column.seen) == 1 and not self._settings.date_format:
            raise NodeError(
                f"Column {name} had years of four digits in earlier deliveries, and now has only {column.seen[0]}, so"
                " the file may be cut. If it is whole, write the year out, or set `date_format`."
            )
        setting = "decimal" if now.kind == "number" else "date_format"
        has_changed = earlier.convention and now.convention not in ("", earlier.convention)
        if has_changed and earlier.delimiter == now.delimiter and not getattr(self._settings, setting):
            raise NodeError(
                f"Column {name} had {_CONVENTIONS[earlier.convention]} in earlier deliveries, and now has"
                f" {_CONVENTIONS[now.convention]}. If its source has changed for good, set `{setting}`."
                " That holds for every file still to be loaded, so first load those in the old form alone."
            )
