"""The tables of `querylane.toml` and `job.toml`.

A table inside another stays raw here and is parsed by itself, so that one mistake spoils only its own part.
"""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from querylane_tui.core.connectors.connections import ConnectionValue
from querylane_tui.core.connectors.write_modes import KeptMode, WriteMode
from querylane_tui.core.quantities import Duration, bytes_in
from querylane_tui.core.settings import Name, Names, Settings
from querylane_tui.core.sql.paths import PathText

TomlTable = dict[str, Any]
DEFAULT_ENVIRONMENT = "dev"
LEAST_MEMORY = 500 * 10**6


class EnvironmentSettings(Settings):
    variables: TomlTable = Field(default_factory=dict)
    connections: dict[str, TomlTable] = Field(default_factory=dict)


class ProjectSettings(EnvironmentSettings):
    name: Name | None = None
    default_environment: Name = DEFAULT_ENVIRONMENT
    environments: dict[str, TomlTable] = Field(default_factory=dict)
    memory_limit: str | None = None
    memory_budget: str | None = None
    runs_at_once: Annotated[int, Field(ge=1, le=1000)] | None = None
    heartbeat: ConnectionValue = None
    heartbeat_every: Duration = "1m"
    keep_runs: Annotated[int, Field(ge=1, le=10**9)] = 5000

    @field_validator("memory_limit", "memory_budget")
    @classmethod
    def _is_enough(cls, size: str) -> str:
        if bytes_in(size) < LEAST_MEMORY:
            raise ValueError("A run needs at least 500MB.")
        return size

    @property
    def memory_bytes(self) -> int | None:
        if not self.memory_limit:
            return None
        return bytes_in(self.memory_limit)


class JobSettings(Settings):
    engine: Name | None = None
    schedule: TomlTable | None = None
    nodes: TomlTable = Field(default_factory=dict)


class Chart(Settings):
    kind: Annotated[Literal["line", "bar", "scatter", "histogram"], Field(title="Chart")]
    x: Annotated[Name, Field(title="X", description="The column along the bottom")]
    y: Annotated[Names | None, Field(title="Y", description="Columns of numbers; a histogram has none")] = None
    series: Annotated[Name | None, Field(title="Series", description="A column, with a line or bar for each value")] = (
        None
    )

    @classmethod
    def relevant(cls, typed: Mapping[str, str]) -> set[str]:
        return {"kind", "x"} if typed.get("kind") == "histogram" else set(cls.model_fields)

    @model_validator(mode="after")
    def _has_its_axes(self) -> Self:
        if self.kind == "histogram" and self.y:
            raise ValueError("A histogram takes no 'y'.")
        if self.kind != "histogram" and not self.y:
            raise ValueError(f"A {self.kind} chart needs 'y'.")
        if self.series and len(self.y or ()) != 1:
            raise ValueError("A chart with 'series' has one column as its 'y'.")
        return self


class Keep(WriteMode):
    """A node's `keep`: how each run's rows go into its table."""

    mode: Annotated[KeptMode, Field(title="Mode")]
    output: Name | None = None

    @model_validator(mode="after")
    def _replaces_a_part(self) -> Self:
        if self.mode == "replace" and not self.by:
            raise ValueError("""With mode = "replace", it needs 'by'. Without `keep`, each run replaces all rows.""")
        return self


class NodeSettings(Settings):
    template: Name | None = None
    tags: Names | None = None
    inputs: dict[str, Name] = Field(default_factory=dict)
    params: TomlTable = Field(default_factory=dict)
    checks: list[Any] = Field(default_factory=list)
    rows_from: PathText | None = None
    after: Names | None = None
    shared: bool = False
    chart: TomlTable | None = None
    keep: TomlTable | None = None
    columns: dict[str, str] = Field(default_factory=dict)
    """A description of each column that has one."""

    def description_of(self, column: str) -> str:
        return next((text for name, text in self.columns.items() if name.lower() == column.lower()), "")
