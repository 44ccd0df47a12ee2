"""What a `file`, `destination`, `request` or `table` value can say. Titled settings appear in the app's forms."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from querylane_tui.core.gates.paths import PathText
from querylane_tui.core.settings import Name, Names, Settings

Format = Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx"]
_FORMATS: dict[str, Format] = {
    **dict.fromkeys([".csv", ".txt", ".dat"], "csv"),
    **dict.fromkeys([".tsv", ".tab"], "tsv"),
    **dict.fromkeys([".json", ".geojson"], "json"),
    **dict.fromkeys([".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
}


_SHEET_SETTINGS = {"skip", "header", "date_format", "first_year", "decimal", "null", "types", "totals"}
_SETTINGS_OF_FORMAT: dict[str | None, set[str]] = {
    **dict.fromkeys(["csv", "tsv"], _SHEET_SETTINGS | {"delimiter", "encoding", "quotes"}),
    **{name: {"select", "encoding", "date_format", "first_year", "types"} for name in ("json", "jsonl")},
    "xlsx": _SHEET_SETTINGS | {"sheet"},
    "parquet": {"types"},
}
_OF_ANY_FORMAT = set().union(*_SETTINGS_OF_FORMAT.values())


def format_of(path: Path) -> Format | None:
    return _FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


def _as_a_separator(delimiter: Any) -> Any:
    if delimiter in ('"', "\n", "\r", "\0"):
        raise ValueError("A quote or a line end can't separate columns.")
    return "\t" if delimiter in ("\\t", "tab") else delimiter


def _is_an_encoding(name: str) -> str:
    try:
        b"a".decode(name, "ignore")
    except LookupError:
        raise ValueError(f"Unknown encoding '{name}'. Try utf-8, utf-16, cp1252, cp1250 or shift_jis.") from None
    return name


_Delimiter = Annotated[str, Field(min_length=1, max_length=1), BeforeValidator(_as_a_separator)]
_Encoding = Annotated[Name, AfterValidator(_is_an_encoding)]
_Year = Annotated[int, Field(ge=1000, le=9900)]
_Shared = Annotated[bool, Field(title="Shared", description="Other environments write there too")]
_Totals = Literal["leave_out", "keep"]


class FileSettings(Settings):
    path: Annotated[Name, Field(title="Path", description="A file, or a glob such as in/*.csv")]
    connection: Annotated[Name | None, Field(title="Folder connection")] = None
    format: Annotated[Format | None, Field(title="Format", description="By default, from the file's suffix")] = None
    delimiter: Annotated[_Delimiter | None, Field(title="Delimiter")] = None
    encoding: Annotated[_Encoding | None, Field(title="Encoding", description="Such as cp1250 or shift_jis")] = None
    skip: Annotated[int | None, Field(title="Rows to skip", ge=0, description="Above the header")] = None
    header: Annotated[bool | None, Field(title="Has a header")] = None
    sheet: Annotated[Name | None, Field(title="Sheet")] = None
    date_format: Annotated[Name | None, Field(title="Date format", description="Such as %d/%m/%Y")] = None
    first_year: Annotated[
        _Year | None, Field(title="First year", description="With 1950, two-digit years are 1950 to 2049")
    ] = None
    decimal: Annotated[Literal[".", ","] | None, Field(title="Decimal mark")] = None
    null: Annotated[Names | None, Field(title="Null words", description="Such as NA")] = None
    types: Annotated[dict[str, Name], Field(title="Types", description="Such as zip = VARCHAR", default_factory=dict)]
    totals: Annotated[_Totals, Field(title="A last row of totals")] = "leave_out"
    select: Annotated[PathText | None, Field(title="Select", description="A path in the JSON, such as items")] = None
    only: Annotated[
        Literal["new", "newest"] | None, Field(title="Only", description="Those not loaded before, or the latest")
    ] = None
    if_missing: Annotated[Literal["fail", "skip"], Field(title="With no file")] = "fail"
    filename: Annotated[bool, Field(title="Add a filename column")] = False
    quotes: Annotated[
        bool | None, Field(title="Quotes are special", description="If not, they are part of the text")
    ] = None

    @model_validator(mode="after")
    def _settings_fit_the_format(self) -> Self:
        format = self.format or format_of(Path(self.path))
        if format and (idle := (self.model_fields_set & _OF_ANY_FORMAT) - _SETTINGS_OF_FORMAT[format]):
            raise ValueError(f"'{min(idle)}' has no effect on a {format} file.")
        return self

    @classmethod
    def relevant(cls, typed: Mapping[str, str]) -> set[str]:
        format = format_of(Path(typed["path"]))
        names = {"path", "connection"} | _SETTINGS_OF_FORMAT.get(typed["format"] or format, set())
        names |= {"format"} if format is None and "." in typed["path"] else set()
        return names | ({"only", "if_missing", "filename"} if re.search(r"[*?{]", typed["path"]) else set())


class DestinationSettings(Settings):
    path: Annotated[Name, Field(title="Path", description="Its suffix gives the format: .csv, .parquet, .json, …")]
    connection: Annotated[Name | None, Field(title="Folder connection")] = None
    sheet: Annotated[Name | None, Field(title="Sheet", max_length=31)] = None
    overwrite: Annotated[bool, Field(title="Overwrite", description="Delete what the folder holds, and then write")] = (
        False
    )
    shared: _Shared = False

    @model_validator(mode="after")
    def _can_be_written(self) -> Self:
        format = format_of(Path(self.path))
        if self.path.lower().endswith(".gz") and format in ("parquet", "xlsx"):
            raise ValueError(f"A {format} file is compressed already. Leave out the .gz.")
        if self.sheet and (format != "xlsx" or re.search(r"[][:*?/\\]|^'|'$", self.sheet)):
            raise ValueError("Only an .xlsx file has a 'sheet', and its name can't hold [ ] : * ? / or \\.")
        return self

    @classmethod
    def relevant(cls, typed: Mapping[str, str]) -> set[str]:
        names = {"path", "connection", "shared"} | (
            {"overwrite"} if "://" in typed["path"] or typed["overwrite"] == "true" else set()
        )
        return names | ({"sheet"} if format_of(Path(typed["path"])) == "xlsx" else set())


class PageCursor(Settings):
    path: PathText
    param: Name


_Plain = str | int | bool | Decimal
_Upper = BeforeValidator(lambda text: text.upper() if isinstance(text, str) else text)
_FOR_WRITING = {"batch", "each", "shared"}
AS_FOR_FILES = _SETTINGS_OF_FORMAT["csv"]
"""The settings of a request that say how its replies are read."""
_FOR_READING = {"select", "next", "page", "offset", "cursor", "body", "max_pages"} | AS_FOR_FILES


class RequestSettings(Settings):
    url: Annotated[str, Field(title="URL", description="Whole, or after the connection's URL")] = ""
    connection: Annotated[Name | None, Field(title="HTTP connection", description="It holds the token")] = None
    method: Annotated[Literal["GET", "POST", "PUT", "PATCH", "DELETE"] | None, _Upper, Field(title="Method")] = None
    select: Annotated[
        PathText | None, Field(title="Select", description="The path of the rows, such as data.items")
    ] = None
    query: Annotated[
        dict[str, _Plain | list[_Plain]], Field(title="Query", description="Such as limit = 100", default_factory=dict)
    ]
    headers: Annotated[
        dict[str, str], Field(title="Headers", description="Secret ones belong in the connection", default_factory=dict)
    ]
    next: Annotated[PathText | None, Field(title="Next page's URL", description="Its path in the reply")] = None
    page: Annotated[Name | None, Field(title="Page parameter", description="Counted up until a page is empty")] = None
    offset: Annotated[Name | None, Field(title="Offset parameter", description="Raised by each page's rows")] = None
    cursor: Annotated[
        PageCursor | None, Field(title="Cursor", description="Such as path = meta.next, param = after")
    ] = None
    body: Annotated[Any, Field(title="Body", description="JSON")] = None
    batch: Annotated[int, Field(title="Rows a request", ge=1)] = 500
    each: Annotated[bool, Field(title="One object a row", description="As a chat webhook wants")] = False
    errors_are_data: Annotated[
        bool, Field(title="Errors are data", description='A reply with "errors" or "ok": false doesn\'t fail the node')
    ] = False
    timeout: Annotated[int | Decimal, Field(title="Timeout", description="Seconds for one request", gt=0)] = 60
    shared: _Shared = False
    max_megabytes: Annotated[int, Field(ge=1)] = 200
    max_pages: Annotated[int, Field(ge=1)] = 10_000
    types: dict[str, Name] = Field(default_factory=dict)
    date_format: Name | None = None
    first_year: _Year | None = None
    encoding: _Encoding | None = None
    delimiter: _Delimiter | None = None
    quotes: bool | None = None
    skip: Annotated[int | None, Field(ge=0)] = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    null: Names | None = None
    totals: _Totals = "leave_out"

    @field_validator("body")
    @classmethod
    def _holds_no_secret(cls, body: Any) -> Any:
        if source := next(_indirect_values(body), None):
            raise ValueError(
                f"A body can't take {{ {source} = … }}, which would be sent as it is written. Put the secret in the"
                " connection's token, headers or url. If the API really wants that key, write the body as JSON text."
            )
        return body

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if len(paging := [name for name in ("next", "page", "offset", "cursor") if getattr(self, name)]) > 1:
            raise ValueError(f"Choose one of {' and '.join(map(repr, paging))}.")
        return self

    @classmethod
    def idle_in(cls, kind: str) -> set[str]:
        return _FOR_READING if kind == "export" else _FOR_WRITING


def _indirect_values(value: Any) -> Iterator[str]:
    """`env` or `file`, for each table inside the value that is written as a connection's secret is."""
    if isinstance(value, dict) and list(value) in (["env"], ["file"]) and isinstance(next(iter(value.values())), str):
        yield from value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _indirect_values(item)


class TableSettings(Settings):
    name: Annotated[Name, Field(title="Table", description="table, or schema.table")]
    connection: Annotated[Name | None, Field(title="Connection")] = None
    mode: Annotated[Literal["append", "replace", "upsert"], Field(title="Mode", description="By default, append")] = (
        "append"
    )
    key: Annotated[Names | None, Field(title="Key", description="The columns that an upsert goes by")] = None
    only_new: Annotated[
        bool, Field(title="Only new rows", description="A replace is meant to leave just the latest batch")
    ] = False
    shared: _Shared = False

    @field_validator("name")
    @classmethod
    def _has_one_or_two_parts(cls, name: str) -> str:
        if not 0 < len(parts := name_parts(name)) <= 2 or not all(parts):
            raise ValueError('Write it as table or schema.table, with "quotes" around a part that holds a dot.')
        return name

    @model_validator(mode="after")
    def _has_a_key_if_it_needs_one(self) -> Self:
        if (self.mode == "upsert") != bool(self.key):
            raise ValueError("An upsert needs a 'key'." if not self.key else """A 'key' is for mode = "upsert".""")
        if self.only_new and self.mode != "replace":
            raise ValueError("""'only_new' is for mode = "replace".""")
        return self

    @classmethod
    def idle_in(cls, kind: str) -> set[str]:
        return set() if kind == "export" else {"mode", "key", "only_new", "shared"}


def name_parts(name: str) -> list[str]:
    parts = re.findall(r'(?:^|\.)("(?:[^"]|"")*"(?=\.|$)|[^.]*)', name)
    return [part[1:-1].replace('""', '"') if len(part) > 1 and part[0] == part[-1] == '"' else part for part in parts]


RESOURCE_MODELS: dict[str, type[Settings]] = {
    "file": FileSettings,
    "destination": DestinationSettings,
    "request": RequestSettings,
    "table": TableSettings,
}
