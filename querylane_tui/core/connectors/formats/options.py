"""The settings that say how a file is read. Each format takes some of them."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from querylane_tui.core.settings import Name, Names, Settings
from querylane_tui.core.sql.paths import PathText


def _as_a_separator(delimiter: object) -> object:
    if delimiter in ('"', "\n", "\r", "\0"):
        raise ValueError("A quote or a line end can't separate columns.")
    if delimiter in ("\\t", "tab"):
        return "\t"
    return delimiter


def _is_an_encoding(name: str) -> str:
    try:
        b"a".decode(name, "ignore")
    except LookupError:
        raise ValueError(f"Unknown encoding '{name}'. Try utf-8, utf-16, cp1252, cp1250 or shift_jis.") from None
    return name


Delimiter = Annotated[str, Field(min_length=1, max_length=1), BeforeValidator(_as_a_separator)]


Encoding = Annotated[Name, AfterValidator(_is_an_encoding)]


Year = Annotated[int, Field(ge=1000, le=9900)]


ALL_SHEETS = "*"
LeaveOutOrKeep = Literal["leave_out", "keep"]


class ReadOptions(Settings):
    delimiter: Annotated[Delimiter | None, Field(title="Delimiter")] = None
    encoding: Annotated[Encoding | None, Field(title="Encoding", description="Such as cp1250 or shift_jis")] = None
    skip: Annotated[int | None, Field(title="Rows to skip", ge=0, description="Above the header")] = None
    header: Annotated[bool | None, Field(title="Has a header")] = None
    sheet: Annotated[Name | None, Field(title="Sheet", description="Its name, its number, or * for all")] = None
    date_format: Annotated[Name | None, Field(title="Date format", description="Such as %d/%m/%Y")] = None
    first_year: Annotated[
        Year | None, Field(title="First year", description="With 1950, two-digit years are 1950 to 2049")
    ] = None
    decimal: Annotated[Literal[".", ","] | None, Field(title="Decimal mark")] = None
    null: Annotated[Names | None, Field(title="Null words", description="Such as NA")] = None
    types: Annotated[dict[str, Name], Field(title="Types", description="Such as zip = VARCHAR", default_factory=dict)]
    totals: Annotated[LeaveOutOrKeep | None, Field(title="A last row of totals")] = None
    notes: Annotated[LeaveOutOrKeep | None, Field(title="Rows of notes or units")] = None
    select: Annotated[PathText | None, Field(title="Select", description="A path in the JSON, such as items")] = None
    short_rows: Annotated[
        Literal["fill"] | None, Field(title="Short rows", description="Even two that look like one broken row")
    ] = None
    formulas: Annotated[
        Literal["as_saved"] | None, Field(title="Formulas", description="Even those that were never computed")
    ] = None
    escape: Annotated[
        Literal["backslash"] | None, Field(title="Escape", description='If a quote in a value is \\" and not ""')
    ] = None
    quotes: Annotated[
        bool | None, Field(title="Quotes are special", description="If not, they are part of the text")
    ] = None


def is_text_type(type: str) -> bool:
    return type.upper() in ("VARCHAR", "TEXT", "STRING")
