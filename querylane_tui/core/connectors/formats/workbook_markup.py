"""What a workbook's XML says and its cells' values don't: zero-padded codes, merged cells, and formulas."""

import posixpath
import re
import unicodedata
import zipfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

from xlsxwriter.utility import xl_cell_to_rowcol, xl_col_to_name, xl_rowcol_to_cell

from querylane_tui.core.connectors.formats.text import copy_stream
from querylane_tui.core.wording import counted

Position = tuple[int, int]
_FORMAT_PART = re.compile(r'"[^"]*"|\\.|.')
_FORMULA = re.compile(rb"[<:]f[ >/]")
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+\d+):([A-Z]+\d+)""")
_LONGEST_TAG = 64
_OF_A_COLUMN = re.compile(
    r"(?:ROUND\()?(?:SUM\(|AVERAGE\(|SUBTOTAL\(\d+,)(?P<column>[A-Z]+)\d+:(?P=column)\d+\)(?:,\d\))?"
    r"|SUBTOTAL\(\d+,[\w.]*\[.*\]\)"
)
_ADDITION = re.compile(r"(?:SUM\(|\+)?[A-Z]+\d+(?:[+,][A-Z]+\d+)+\)?")


@dataclass
class Markup:
    padding: dict[Position, str] = field(default_factory=dict)
    """The number formats such as `00000` or `000-00-0000`, by row and column."""
    currencies: Collection[str] = ()
    """The signs in the formats of the workbook's cells."""
    signs: defaultdict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    """Those of each column's numbers, if the workbook has several."""
    uncomputed: str | None = None
    """Says which formulas have no result."""
    summing_rows: set[int] = field(default_factory=set)
    """The rows in which a formula sums up its own column."""
    merged: list[tuple[Position, int]] = field(default_factory=list)
    """For each cell that spans several rows, its position and its last row."""


def repack(path: Path, copy: Path, check_cancelled: Callable[[], None]) -> None:
    """Copies a workbook into a new zip.

    Some programs give a part different times in the zip's two headers, which calamine refuses.
    """
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as target:
        for name in dict.fromkeys(source.namelist()):
            with source.open(name) as part, target.open(name, "w", force_zip64=True) as written:
                copy_stream(part, written, check_cancelled)


def padded(number: int, format: str) -> str:
    """Formats a number as Excel shows it: the digits fill the format's zeros from the right."""
    parts = _FORMAT_PART.findall(format)
    places = parts.count("0")
    digits = str(number).zfill(places)
    # The first zero takes any digits that are too many.
    fillings = iter([digits[: len(digits) - places + 1], *digits[len(digits) - places + 1 :]])
    return "".join(next(fillings) if part == "0" else part.removeprefix("\\").strip('"') for part in parts)


def _is_a_code(format: str) -> bool:
    """Whether the format pads with zeros, as `00000`, `000-00-0000` and `"INV-"0000` do, and has no other placeholder."""
    parts = _FORMAT_PART.findall(format)
    is_only_text = all(len(part) > 1 or part in "0-() " for part in parts)
    return is_only_text and any(pair == ("0", "0") for pair in pairwise(parts))


def _currencies_in(format: str) -> list[str]:
    """In `[$€-407]` and `[$-409]`, the first `$` only opens a locale. A ledger's `Dr` and `Cr` count as signs too."""
    signs = [sign for sign in format.replace("[$", "[") if unicodedata.category(sign) == "Sc"]
    return signs + re.findall(r'" ?([DC]r)"', format)


def part_of_sheet(path: Path, sheet: str) -> str:
    with zipfile.ZipFile(path) as book:
        return _Parts(book).of_sheet(sheet)


def read_markup(name: str, path: Path, sheet: str, check_cancelled: Callable[[], None]) -> Markup:
    markup = Markup()
    with zipfile.ZipFile(path) as book:
        parts = _Parts(book)
        every_format = parts.number_formats()
        formats = {style: code for style, code in every_format.items() if _is_a_code(code)}
        markup.currencies = {sign for code in every_format.values() for sign in _currencies_in(code)}
        cells = parts.of_sheet(sheet)
        signs = {style: _currencies_in(code) for style, code in every_format.items() if len(markup.currencies) > 1}
        has_formulas, markup.merged = _formulas_and_merges(book, cells)
        if not (formats or signs or has_formulas):
            return markup
        uncomputed: list[Position] = []
        results: set[str] = set()
        for position, cell in _cells(book, cells, check_cancelled):
            format = formats.get(cell.get("s", "0"))
            if format:
                markup.padding[position] = format
            if cell.findtext("{*}v") and cell.get("t", "n") == "n":
                markup.signs[position[1]].update(signs.get(cell.get("s", "0"), ()))
            if cell.find("{*}f") is not None:
                if _sums_its_column(cell.findtext("{*}f") or "", position, markup.summing_rows):
                    markup.summing_rows.add(position[0])
                result = cell.findtext("{*}v")
                if result or cell.get("t") == "inlineStr" or (result == "" and cell.get("t") == "str"):
                    results.add(result or "")
                else:
                    uncomputed.append(position)
        if uncomputed:
            formulas = counted(len(uncomputed), "formula")
            markup.uncomputed = f"{name} has {formulas} with no result, from {xl_rowcol_to_cell(*uncomputed[0])}."
        elif results == {"0"} and parts.computes_on_opening:
            markup.uncomputed = f"Every formula in {name} has the result 0, and it seems never to have been computed."
    return markup


def _sums_its_column(formula: str, position: Position, summing_rows: Collection[int]) -> bool:
    """Whether the formula is a total of other rows of its column, or adds up such totals."""
    formula = formula.replace("$", "").replace(" ", "").upper()
    if found := _OF_A_COLUMN.fullmatch(formula):
        return found["column"] in (None, xl_col_to_name(position[1]))
    if not (summing_rows and _ADDITION.fullmatch(formula)):
        return False
    addends = map(xl_cell_to_rowcol, re.findall(r"[A-Z]+\d+", formula))
    return all(row in summing_rows and column == position[1] for row, column in addends)


class _Parts:
    def __init__(self, book: zipfile.ZipFile) -> None:
        self._book = book
        self._names = {name.lower().replace("\\", "/"): name for name in book.namelist()}
        main = next(target for kind, target in self._related("").values() if kind == "officeDocument")
        self._workbook = self._parsed(main)
        self._targets = self._related(main)

    @property
    def computes_on_opening(self) -> bool:
        return any(each.get("fullCalcOnLoad") in ("1", "true") for each in self._workbook.iterfind("{*}calcPr"))

    def of_sheet(self, name: str) -> str:
        sheet = next(each for each in self._workbook.iterfind("{*}sheets/{*}sheet") if each.get("name") == name)
        id = next(value for key, value in sheet.attrib.items() if key.endswith("}id"))
        return self._names[self._targets[id][1].lower()]

    def number_formats(self) -> dict[str, str]:
        """Returns the format of each cell style that has one of its own, by the style's number."""
        path = next((target for kind, target in self._targets.values() if kind == "styles"), "")
        if path.lower() not in self._names:
            return {}
        styles = self._parsed(path)
        codes = {
            each.get("numFmtId"): each.get("formatCode", "").partition(";")[0]
            for each in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        by_style = enumerate(codes.get(each.get("numFmtId"), "") for each in styles.iterfind("{*}cellXfs/{*}xf"))
        return {str(style): code for style, code in by_style if code}

    def _related(self, part: str) -> dict[str, tuple[str, str]]:
        """Returns the kind and the path of each part that this part refers to, by id."""
        folder, name = posixpath.split(part)
        related = {}
        for each in self._parsed(posixpath.join(folder, "_rels", f"{name}.rels")):
            target = posixpath.normpath(posixpath.join(folder, each.get("Target", ""))).lstrip("/")
            related[each.get("Id", "")] = each.get("Type", "").rpartition("/")[2], target
        return related

    def _parsed(self, part: str) -> ElementTree.Element:
        return ElementTree.fromstring(self._book.read(self._names[part.lower()]))


def _formulas_and_merges(book: zipfile.ZipFile, part: str) -> tuple[bool, list[tuple[Position, int]]]:
    """Searches the sheet's bytes. That is far quicker than parsing, which most sheets then don't need."""
    has_formulas = False
    last_rows: dict[Position, int] = {}
    with book.open(part) as xml:
        end = b""
        while chunk := xml.read(2**20):
            text = end + chunk
            has_formulas = has_formulas or _FORMULA.search(text) is not None
            for first, last in _MERGED.findall(text):
                last_rows[xl_cell_to_rowcol(first.decode())] = xl_cell_to_rowcol(last.decode())[0]
            end = chunk[-_LONGEST_TAG:]
    return has_formulas, [(position, row) for position, row in last_rows.items() if row > position[0]]


def _cells(
    book: zipfile.ZipFile, part: str, check_cancelled: Callable[[], None]
) -> Iterator[tuple[Position, ElementTree.Element]]:
    """Yields each cell with its position. A row or a cell that doesn't say where it is follows the one before it."""
    row = -1
    with book.open(part) as xml:
        for _, element in ElementTree.iterparse(xml):
            if element.tag.rpartition("}")[2] != "row":
                continue
            check_cancelled()
            row = int(element.get("r", row + 2)) - 1
            column = -1
            for cell in element.iterfind("{*}c"):
                reference = cell.get("r")
                if reference:
                    row, column = xl_cell_to_rowcol(reference)
                else:
                    column += 1
                yield (row, column), cell
            element.clear()
