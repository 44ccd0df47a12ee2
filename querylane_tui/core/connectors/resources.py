"""Resources: a parameter value that names something outside, with its connection applied."""

import glob
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from querylane_tui.core.connectors.connections import Connection
from querylane_tui.core.gates.paths import PathText
from querylane_tui.core.problems import NodeError, Place
from querylane_tui.core.settings import Name, Names, Settings, parse
from querylane_tui.store.files import draft_of

Format = Literal["csv", "tsv", "json", "jsonl", "parquet", "xlsx"]
_FORMATS: dict[str, Format] = {
    **dict.fromkeys([".csv", ".txt", ".psv", ".dat"], "csv"),
    **dict.fromkeys([".tsv", ".tab"], "tsv"),
    **dict.fromkeys([".json", ".geojson"], "json"),
    **dict.fromkeys([".jsonl", ".ndjson"], "jsonl"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".xlsx", ".xlsm"], "xlsx"),
}


def format_of(path: Path) -> Format | None:
    return _FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


class FileSettings(Settings):
    path: Annotated[Name, Field(title="Path", description="A file, or a glob such as in/*.csv")]
    connection: Annotated[Name | None, Field(title="Folder connection")] = None
    format: Annotated[Format | None, Field(title="Format", description="By default, from the file's suffix")] = None
    delimiter: Annotated[str | None, Field(title="Delimiter", min_length=1, max_length=1)] = None
    encoding: Annotated[Name | None, Field(title="Encoding", description="Such as cp1250 or shift_jis")] = None
    skip: Annotated[int | None, Field(title="Rows to skip", ge=0, description="Above the header")] = None
    header: Annotated[bool | None, Field(title="Has a header")] = None
    sheet: Annotated[Name | None, Field(title="Sheet")] = None
    date_format: Annotated[Name | None, Field(title="Date format", description="Such as %d/%m/%Y")] = None
    decimal: Annotated[Literal[".", ","] | None, Field(title="Decimal mark")] = None
    null: Annotated[Names | None, Field(title="Null words", description="Such as NA")] = None
    types: Annotated[dict[str, Name], Field(title="Types", description="Such as zip = VARCHAR", default_factory=dict)]
    select: Annotated[PathText | None, Field(title="Select", description="A path in the JSON, such as items")] = None

    @field_validator("delimiter", mode="before")
    @classmethod
    def _is_a_separator(cls, delimiter: Any) -> Any:
        if delimiter in ('"', "\n", "\r", "\0"):
            raise ValueError("A quote or a line end can't separate columns.")
        return "\t" if delimiter in ("\\t", "tab") else delimiter

    @field_validator("encoding")
    @classmethod
    def _is_an_encoding(cls, name: str) -> str:
        try:
            b"a".decode(name, "ignore")
        except LookupError:
            raise ValueError(f"Unknown encoding '{name}'. Try utf-8, utf-16, cp1252, cp1250 or shift_jis.") from None
        return name


class DestinationSettings(Settings):
    path: Annotated[Name, Field(title="Path", description="Its suffix gives the format: .csv, .parquet, .json, …")]
    connection: Annotated[Name | None, Field(title="Folder connection")] = None


@dataclass(frozen=True)
class SourceFiles:
    settings: FileSettings
    base: Path
    place: Callable[[], Place]

    def find(self) -> list[Path]:
        """The file of that name, else the files that it matches as a glob, by name."""
        name = os.path.expanduser(self.settings.path)  # Path.expanduser raises for `~$book.xlsx`
        if os.path.isfile(self.base / name):  # Path.is_file raises for a folder that is closed to us
            return [self.base / name]
        matches = glob.glob(name, root_dir=self.base, recursive=True)  # Path.glob takes hidden files too
        return [path for match in sorted(matches) if (path := self.base / match).is_file()]

    def missing(self) -> str:
        if os.path.isdir(self.base / self.settings.path):
            return f"{self.settings.path} is a folder. Name a file, or use a glob such as {self.settings.path.rstrip('/')}/*.csv."
        return f"No file matches {self.settings.path} in {self.base}."

    @cached_property
    def required(self) -> list[Path]:
        """Found once, so that every part of a run means the same files."""
        if not (found := self.find()):
            raise NodeError(str(self.place().problem(self.missing())))
        return found


@dataclass(frozen=True)
class Destination:
    settings: DestinationSettings
    base: Path

    @property
    def path(self) -> Path:
        return self.base / os.path.expanduser(self.settings.path)

    @cached_property
    def draft(self) -> Path:
        return draft_of(self.path)


Resource = SourceFiles | Destination
RESOURCE_MODELS: dict[str, type[Settings]] = {"file": FileSettings, "destination": DestinationSettings}
_SHEET_SETTINGS = {"skip", "header", "date_format", "decimal", "null", "types"}
_SETTINGS_OF_FORMAT: dict[str | None, set[str]] = {
    **dict.fromkeys(["csv", "tsv"], _SHEET_SETTINGS | {"delimiter", "encoding"}),
    **{name: {"select", "encoding", "date_format", "types"} for name in ("json", "jsonl")},
    "xlsx": _SHEET_SETTINGS | {"sheet"},
    "parquet": {"types"},
}


def relevant_settings(
    model: type[Settings], typed: Mapping[str, str], connections: Mapping[str, Connection]
) -> set[str]:
    """The settings that a form should offer, given those typed so far."""
    names = set(model.model_fields) - (set() if connections else {"connection"})
    if model is FileSettings:
        format = format_of(Path(typed["path"]))
        unclear = {"format"} if format is None and "." in typed["path"] else set()
        return names & {"path", "connection", *unclear, *_SETTINGS_OF_FORMAT.get(typed["format"] or format, ())}
    return names


def resolve_resource(
    kind: str,
    value: Any,
    root: Path,
    connect: Callable[[str | None, str], Connection | None],
    place: Callable[[], Place],
) -> Resource:
    """`connect` gives the connection of a name, or the parameter's own, if it is of the type. Raises ValueError."""
    table = {"path": value} if isinstance(value, str) else value
    settings = parse(FileSettings, table) if kind == "file" else parse(DestinationSettings, table)
    if "\0" in settings.path:
        raise ValueError("A path can't hold a NUL character.")
    folder = connect(settings.connection, "folder")
    base = root / os.path.expanduser(folder.get("root") or "") if folder else root
    return SourceFiles(settings, base, place) if isinstance(settings, FileSettings) else Destination(settings, base)
