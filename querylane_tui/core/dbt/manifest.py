"""The parts of dbt's `manifest.json` that an import reads."""

import json
import re
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from querylane_tui.core.problems import BadRequest, InvalidProject, Problem
from querylane_tui.core.wording import first_few

VERSIONS = range(10, 13)
"""The manifest versions of dbt 1.6 and later."""
LARGEST_MANIFEST = 500 * 10**6
MAKES_ROWS = ("model", "seed", "snapshot", "source")


class Dependencies(Struct):
    nodes: list[str] = []
    macros: list[str] = []


class DbtColumn(Struct):
    name: str
    data_type: str | None = None
    constraints: list[dict[str, Any]] = []
    description: str | None = None


class GenericTest(Struct):
    name: str
    namespace: str | None = None
    kwargs: dict[str, Any] = {}


class DbtNode(Struct):
    """A model, a seed, a snapshot, a source or a test."""

    unique_id: str
    name: str
    resource_type: str
    package_name: str = ""
    path: str = ""
    original_file_path: str = ""
    relation_name: str | None = None
    database: str | None = None
    schema: str | None = None
    alias: str | None = None
    identifier: str | None = None
    source_name: str = ""
    version: str | int | float | None = None
    latest_version: str | int | float | None = None
    constraints: list[dict[str, Any]] = []
    language: str | None = None
    raw_code: str | None = None
    compiled_code: str | None = None
    description: str | None = None
    tags: list[str] = []
    columns: dict[str, DbtColumn] = {}
    config: dict[str, Any] = {}
    freshness: dict[str, Any] | None = None
    depends_on: Dependencies = field(default_factory=Dependencies)
    test_metadata: GenericTest | None = None
    attached_node: str | None = None

    @property
    def table_name(self) -> str:
        return self.identifier or self.alias or self.name


class Fixture(Struct):
    input: str = ""
    rows: list[dict[str, Any]] | str | None = None
    format: str = "dict"


class UnitTest(Struct):
    name: str
    original_file_path: str = ""
    given: list[Fixture] = []
    expect: Fixture = field(default_factory=Fixture)
    overrides: dict[str, dict[str, Any] | None] | None = None
    depends_on: Dependencies = field(default_factory=Dependencies)


class DbtMacro(Struct):
    macro_sql: str = ""
    depends_on: Dependencies = field(default_factory=Dependencies)


class Metadata(Struct):
    dbt_schema_version: str
    adapter_type: str | None = None
    project_name: str | None = None
    invocation_id: str | None = None


class _Head(Struct):
    metadata: Metadata


class Manifest(Struct):
    metadata: Metadata
    nodes: dict[str, DbtNode]
    sources: dict[str, DbtNode] = {}
    macros: dict[str, DbtMacro] = {}
    unit_tests: dict[str, UnitTest] = {}
    exposures: dict[str, Any] = {}
    metrics: dict[str, Any] = {}
    semantic_models: dict[str, Any] = {}
    saved_queries: dict[str, Any] = {}
    functions: dict[str, Any] = {}

    def macros_behind(self, node: DbtNode) -> set[str]:
        """Returns the bare names of the macros that a node calls, at first or second hand."""
        return {id.rpartition(".")[2] for id in self._macro_ids_behind(node)}

    def depends_on_the_command(self, node: DbtNode) -> bool:
        """Whether `dbt compile` may give the node other SQL than `dbt build` runs."""
        return any(re.search(r"flags\.WHICH|invocation_args_dict", code) for code in self.code_behind(node))

    def code_behind(self, node: DbtNode) -> list[str]:
        """Returns the node's Jinja, and that of the macros behind it."""
        macros = (self.macros[id].macro_sql for id in self._macro_ids_behind(node) if id in self.macros)
        return [node.raw_code or "", *macros]

    def _macro_ids_behind(self, node: DbtNode) -> set[str]:
        found: set[str] = set()
        pending = list(node.depends_on.macros)
        while pending:
            id = pending.pop()
            if id not in found and id in self.macros:
                pending += self.macros[id].depends_on.macros
            found.add(id)
        return found


def read_manifest(path: Path) -> Manifest:
    """Raises BadRequest or InvalidProject."""
    if not path.is_file():
        raise BadRequest(f"There is no {path}. Run `dbt build --full-refresh` in the dbt project first.")

    def refusal(text: str, line: int = 1) -> InvalidProject:
        return InvalidProject(Problem(str(path), line, text))

    if path.stat().st_size > LARGEST_MANIFEST:
        raise refusal(f"A manifest may have at most {LARGEST_MANIFEST // 10**6} MB.")
    content = path.read_bytes()

    def line_of(key: str) -> int:
        return content.count(b"\n", 0, max(content.find(f'"{key}"'.encode()), 0)) + 1

    try:
        data = json.loads(content)
        metadata = msgspec.convert(data, _Head).metadata
        version = re.search(r"/manifest/v(\d{1,4})\.json$", metadata.dbt_schema_version)
        if not version or int(version[1]) not in VERSIONS:
            known = f"Versions {VERSIONS[0]} to {VERSIONS[-1]} are read, which dbt 1.6 and later write."
            name = metadata.dbt_schema_version.partition("/dbt/")[2] or metadata.dbt_schema_version
            raise refusal(f"The manifest's version is unknown: {name}. {known}", line_of("dbt_schema_version"))
        if metadata.adapter_type != "duckdb":
            advice = "SQL is never translated, so compile the project with dbt-duckdb."
            raise refusal(f"The manifest is for {metadata.adapter_type}. {advice}", line_of("adapter_type"))
        manifest = msgspec.convert(data, Manifest)
    except json.JSONDecodeError as error:
        raise refusal(f"Not valid JSON: {error.msg}.", error.lineno) from None
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise refusal(f"This isn't a manifest of dbt's: {error}.") from None
    for node in manifest.nodes.values():
        if node.resource_type in ("model", "snapshot") and node.compiled_code is None:
            raise refusal(f"{node.name} isn't compiled. Run `dbt build --full-refresh`, with no selection.")
    doubtful = [node.name for node in manifest.nodes.values() if manifest.depends_on_the_command(node)]
    if doubtful and not _is_of_a_build(path, manifest):
        raise refusal(
            f"{first_few(doubtful)} may have other SQL when dbt builds it, and this manifest isn't known to be from a"
            " build. Run `dbt build --full-refresh`, and import with its run_results.json beside the manifest."
        )
    return manifest


def _is_of_a_build(path: Path, manifest: Manifest) -> bool:
    try:
        results = json.loads(path.with_name("run_results.json").read_bytes())
        is_the_same_call = results["metadata"]["invocation_id"] == manifest.metadata.invocation_id
        return bool(is_the_same_call and results["args"]["which"] in ("build", "run"))
    except (OSError, ValueError, KeyError, TypeError):
        return False
