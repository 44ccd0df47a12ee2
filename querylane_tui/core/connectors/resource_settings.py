"""What a `file`, `destination`, `request` or `table` value can say. Titled settings appear in the app's forms."""

import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from querylane_tui.core.connectors.formats.formulas import Formulas
from querylane_tui.core.connectors.formats.options import Delimiter, Encoding, LeaveOutOrKeep, ReadOptions, Year
from querylane_tui.core.connectors.formats.registry import (
    FORMATS,
    can_be_read,
    format_of,
    format_to_read,
    written_formats,
)
from querylane_tui.core.connectors.indirect import is_indirect
from querylane_tui.core.connectors.write_modes import WriteMode, why_not_synced
from querylane_tui.core.quantities import Duration
from querylane_tui.core.settings import Name, Names, OneOf, Settings
from querylane_tui.core.sql.paths import PathFromEitherEnd, PathText, parse_path

_Shared = Annotated[bool, Field(title="Shared", description="Other environments write there too")]
"""Settings that few files need, so a form doesn't offer them."""


class _FileLocation(Settings):
    path: Annotated[Name, Field(title="Path", description="A file, or a glob such as in/*.csv")]
    connection: Annotated[Name | None, Field(title="Folder connection")] = None
    format: Annotated[
        str | None, OneOf(FORMATS.keys), Field(title="Format", description="By default, from the file's suffix")
    ] = None


# A form lists the fields of the last base first.
class FileSettings(ReadOptions, _FileLocation):
    rare = {*ReadOptions.model_fields, "if_missing", "filename", "reused_names"} - {"sheet", "select"}

    only: Annotated[
        Literal["new", "newest"] | None, Field(title="Only", description="Those not loaded before, or the latest")
    ] = None
    if_missing: Annotated[Literal["fail", "skip"], Field(title="With no file")] = "fail"
    filename: Annotated[bool, Field(title="Add a filename column")] = False
    reused_names: Annotated[
        bool, Field(title="Names are reused", description="New content under a loaded name is a new delivery")
    ] = False

    member: Annotated[Name | None, Field(title="File in the zip", description="A name or a glob")] = None
    settle: Duration = "10s"
    """How long a recent file on SFTP is watched, in case it is still being uploaded."""

    @model_validator(mode="after")
    def _settings_fit_the_format(self) -> Self:
        if self.reused_names and self.only != "new":
            raise ValueError("""'reused_names' is for only = "new".""")
        format = self.format or format_to_read(self.path)
        if format:
            unused = (self.model_fields_set & ReadOptions.model_fields.keys()) - FORMATS[format].read_options
            if unused:
                raise ValueError(f"'{min(unused)}' has no effect on a {format} file.")
        return self

    @classmethod
    def relevant(cls, typed: Mapping[str, str]) -> set[str]:
        names = {"path", "connection"}
        by_suffix = format_to_read(typed["path"])
        format = typed["format"] or by_suffix
        if format and format in FORMATS:
            names |= FORMATS[format].read_options
        if typed["path"].lower().endswith(".zip"):
            names.add("member")
        if not can_be_read(typed["path"]) and "." in typed["path"]:
            names.add("format")
        if re.search(r"[*?{]", typed["path"]):
            names |= {"only", "if_missing", "filename"}
        if typed.get("only") == "new":
            names |= {"only", "reused_names"}
        return names


def _has_sheets(path: str) -> bool:
    format = format_of(path)
    return format is not None and FORMATS[format].has_sheets


class DestinationSettings(Settings):
    rare = ("only_new", "shared", "formulas")

    path: Annotated[Name, Field(title="Path", description="Its suffix gives the format: .csv, .parquet, .json, …")]
    connection: Annotated[Name | None, Field(title="Folder connection")] = None
    sheet: Annotated[Name | None, Field(title="Sheet", max_length=31)] = None
    overwrite: Annotated[bool, Field(title="Overwrite", description="Delete what the folder holds, and then write")] = (
        False
    )
    partition_by: Annotated[
        Names | None, Field(title="Partition by", description="The path is then a folder, with one for each value")
    ] = None
    format: Annotated[str | None, OneOf(written_formats), Field(title="Format", description="By default, Parquet")] = (
        None
    )
    mode: Annotated[
        Literal["sync"] | None, Field(title="Mode", description="A sync also removes the partitions that have no rows")
    ] = None
    only_new: Annotated[bool, Field(title="Only new rows", description="It is meant to hold just the latest batch")] = (
        False
    )
    formulas: Annotated[
        Formulas | None, Field(title="Formulas", description="For text that a spreadsheet would run")
    ] = None
    shared: _Shared = False

    @property
    def partition_file(self) -> str:
        """The name of the one file in each partition."""
        format = FORMATS[self.format or format_of(self.path) or "parquet"]
        is_zipped = self.path.lower().endswith(".gz")
        return f"data{format.suffixes[0]}{'.gz' if is_zipped else ''}"

    def why_not_below(self, source: str, *, is_dated: bool) -> str | None:
        if self.mode:
            return why_not_synced(source)
        if self.only_new or (is_dated and not self.partition_by):
            return None
        if not self.partition_by:
            return (
                f"{source} reads only new rows, so each run would push the last one's rows out of this file."
                " Put {{ run_date }} in its name. If it is to hold just the latest, set only_new = true."
            )
        return (
            f"{source} reads only new rows, so replacing a partition would drop its earlier ones. Export a table that"
            " keeps them. If each batch has all the rows of its partitions, set only_new = true."
        )

    @model_validator(mode="after")
    def _can_be_written(self) -> Self:
        if self.format and not self.partition_by:
            raise ValueError("'format' is for a destination with 'partition_by'. A file's suffix gives its format.")
        if self.mode and (self.only_new or not self.partition_by):
            raise ValueError("""mode = "sync" is for a destination with 'partition_by', and without 'only_new'.""")
        if self.partition_by and FORMATS[format_of(self.partition_file) or ""].has_sheets:
            raise ValueError("Partitions can't be workbooks.")
        format = format_of(self.path)
        if format and FORMATS[format].is_compressed and self.path.lower().endswith(".gz"):
            raise ValueError(f"A {format} file is compressed already. Leave out the .gz.")
        if self.sheet and (not _has_sheets(self.path) or re.search(r"[][:*?/\\]|^'|'$", self.sheet)):
            raise ValueError("Only an .xlsx file has a 'sheet', and its name can't hold [ ] : * ? / or \\.")
        return self

    @classmethod
    def relevant(cls, typed: Mapping[str, str]) -> set[str]:
        names = {"path", "connection", "only_new", "shared"}
        if typed["path"] and "." not in typed["path"].rpartition("/")[2]:
            names.add("partition_by")
        if typed["partition_by"]:
            names |= {"format", "mode"}
        if "://" in typed["path"] or typed["overwrite"] == "true":
            names.add("overwrite")
        if typed["formulas"] or (typed["format"] or format_of(typed["path"])) in ("csv", "tsv"):
            names.add("formulas")
        if _has_sheets(typed["path"]):
            names.add("sheet")
        return names


class PageCursor(Settings):
    path: PathFromEitherEnd
    param: Name
    place: Annotated[Literal["query", "body"], Field(alias="in")] = "query"


def _in_upper_case(method: object) -> object:
    if isinstance(method, str):
        return method.upper()
    return method


_HOW_TO_SEND_A_SECRET = "Put a secret in the connection's `secrets`, and write {{ secret.NAME }} here."
_Plain = str | int | bool | Decimal
_Upper = BeforeValidator(_in_upper_case)
_FOR_WRITING = {"batch", "each", "shared"}
AS_FOR_FILES = FORMATS["csv"].read_options
"""The settings of a request that say how its replies are read."""
_FOR_PAGING = {"next", "page", "offset", "cursor", "more", "total", "max_pages"}
_FOR_READING = {
    "select",
    "body",
    "format",
    "sheet",
    "member",
    "formulas",
    "for_each",
    "at_once",
    "if_missing",
    *_FOR_PAGING,
    *AS_FOR_FILES,
}


class RequestSettings(Settings):
    rare = (
        "method",
        "query",
        "headers",
        "next",
        "page",
        "offset",
        "cursor",
        "more",
        "body",
        "format",
        "per_second",
        "batch",
        "each",
        "errors_are_data",
        "timeout",
        "shared",
    )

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
    more: Annotated[PathText | None, Field(title="Has more", description="The path of a flag in the reply")] = None
    body: Annotated[Any, Field(title="Body", description="JSON")] = None
    format: Annotated[
        str | None,
        OneOf(FORMATS.keys),
        Field(title="Format", description="By default, from the content type or the name"),
    ] = None
    per_second: Annotated[int | Decimal | None, Field(title="Requests a second", description="At most", gt=0)] = None
    for_each: Name | None = None
    at_once: Annotated[int, Field(ge=1, le=32)] = 4
    if_missing: Literal["fail", "skip"] = "fail"
    sheet: Name | None = None
    batch: Annotated[int, Field(title="Rows a request", ge=1)] = 500
    each: Annotated[bool, Field(title="One object a row", description="As a chat webhook wants")] = False
    errors_are_data: Annotated[
        bool, Field(title="Errors are data", description='A reply with "errors" or "ok": false doesn\'t fail the node')
    ] = False
    timeout: Annotated[int | Decimal, Field(title="Timeout", description="Seconds for one request", gt=0)] = 60
    shared: _Shared = False
    total: bool = True
    """Whether a total that a reply states is the number of its list's rows."""
    max_megabytes: Annotated[int, Field(ge=1)] = 200
    max_pages: Annotated[int, Field(ge=1)] = 10_000
    types: dict[str, Name] = Field(default_factory=dict)
    date_format: Name | None = None
    first_year: Year | None = None
    encoding: Encoding | None = None
    delimiter: Delimiter | None = None
    quotes: bool | None = None
    skip: Annotated[int | None, Field(ge=0)] = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    null: Names | None = None
    totals: LeaveOutOrKeep | None = None
    notes: LeaveOutOrKeep | None = None
    escape: Literal["backslash"] | None = None
    short_rows: Literal["fill"] | None = None
    formulas: Literal["as_saved"] | None = None
    member: Name | None = None

    @field_validator("body")
    @classmethod
    def _holds_no_secret(cls, body: Any) -> Any:
        source = next(_indirect_values(body), None)
        if source:
            raise ValueError(
                f"A body can't take {{ {source} = … }}, which would be sent as it is written. {_HOW_TO_SEND_A_SECRET}"
                " If the API really wants that key, write the body as JSON text."
            )
        return body

    @field_validator("query", "headers", mode="before")
    @classmethod
    def _hold_no_secret(cls, table: Any) -> Any:
        if isinstance(table, dict) and any(map(is_indirect, table.values())):
            raise ValueError(_HOW_TO_SEND_A_SECRET)
        return table

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        paging = [name for name in ("next", "page", "offset", "cursor") if getattr(self, name)]
        if len(paging) > 1:
            raise ValueError(f"Choose one of {' and '.join(map(repr, paging))}.")
        if re.fullmatch(r"(?i)page[_\[]?(no|num|number)?\]?", self.offset or ""):
            raise ValueError(f'An offset is raised by rows, and would skip pages. Write page = "{self.offset}".')
        if self.cursor and self.cursor.place == "body":
            parse_path(self.cursor.param)
        return self

    @classmethod
    def unused_in(cls, *, is_export: bool) -> set[str]:
        if is_export:
            return _FOR_READING
        return _FOR_WRITING


def _indirect_values(value: object) -> Iterator[str]:
    """Yields `env` or `file` for each table inside the value that is written as a connection's secret is."""
    if isinstance(value, dict):
        is_indirect = list(value) in (["env"], ["file"]) and isinstance(next(iter(value.values())), str)
        if is_indirect:
            yield from value
        else:
            yield from _indirect_values(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _indirect_values(item)


class _TableAddress(Settings):
    name: Annotated[Name, Field(title="Table", description="table, or schema.table")]
    connection: Annotated[Name | None, Field(title="Connection")] = None


class TableSettings(WriteMode, _TableAddress):
    rare = ("newest", "deletes", "only_new", "new_columns", "shared")

    new_columns: Annotated[
        Literal["fail", "add"], Field(title="New columns", description="Those that the table lacks")
    ] = "fail"
    shared: _Shared = False

    @field_validator("name")
    @classmethod
    def _has_one_or_two_parts(cls, name: str) -> str:
        parts = name_parts(name)
        if not 0 < len(parts) <= 2 or not all(parts):
            raise ValueError('Write it as table or schema.table, with "quotes" around a part that holds a dot.')
        return name

    @classmethod
    def unused_in(cls, *, is_export: bool) -> set[str]:
        if is_export:
            return set()
        return {*WriteMode.model_fields, "new_columns", "shared"}


def name_parts(name: str) -> list[str]:
    """Splits `schema.table` at its dots, and takes the quotes off each part."""
    parts = []
    for part in re.findall(r'(?:^|\.)("(?:[^"]|"")*"(?=\.|$)|[^.]*)', name):
        if len(part) > 1 and part[0] == part[-1] == '"':
            part = part[1:-1].replace('""', '"')
        parts.append(part)
    return parts


RESOURCE_MODELS: dict[str, type[Settings]] = {
    "file": FileSettings,
    "destination": DestinationSettings,
    "request": RequestSettings,
    "table": TableSettings,
}
