"""Seeds and sources, as nodes that read a file or a table."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from querylane_tui.core.connectors.formats.registry import format_of
from querylane_tui.core.dbt.database import built_types, database_file
from querylane_tui.core.dbt.manifest import DbtNode
from querylane_tui.core.dbt.plan import Plan, PlannedNode, free_name, plain_name
from querylane_tui.core.sql.dialect import DUCKDB
from querylane_tui.core.sql.scanner import scan

_DUCKDB_READERS = {"csv": "read_csv", "tsv": "read_csv", "json": "read_json", "jsonl": "read_json"}
_A_READER = re.compile(r"READ_(CSV|JSON|NDJSON|PARQUET)\w*|PARQUET_SCAN")


@dataclass
class SourceMaker:
    plan: Plan
    dbt_folder: Path
    target: Path

    def seed(self, node: PlannedNode) -> None:
        seed = node.origin
        file = self._seed_file(seed)
        if file is None:
            self.plan.leave(node, "its file isn't there.")
            return
        path = f"seeds/{node.name}.csv"
        self.plan.seeds[path] = file
        # dbt takes every line after the first for a row, and the word null for a null.
        settings: dict[str, Any] = {
            "path": path,
            "skip": 0,
            "header": True,
            "totals": "keep",
            "notes": "keep",
            "null": ["null", "NULL", "Null"],
        }
        if seed.config.get("delimiter") not in (None, ","):
            settings["delimiter"] = seed.config["delimiter"]
        # The types of every model below a seed depend on those that dbt gave it.
        types = built_types(self.dbt_folder, seed)
        if not types:
            self.plan.remark(
                seed, "isn't in dbt's database, so its types are inferred anew, and may differ from dbt's."
            )
        types = types or seed.config.get("column_types") or {}
        # dbt rounds a value to its column's type, which our reader refuses to do.
        rounded = {name: type for name, type in types.items() if re.match("(?i)dec|numeric|float|real|double", type)}
        if types:
            settings["types"] = types | dict.fromkeys(rounded, "VARCHAR")
        _read(node, "path", "file", settings)
        if rounded:
            quoted = {DUCKDB.readable_name(name): type for name, type in rounded.items()}
            casts = ", ".join(f"CAST({name} AS {type}) AS {name}" for name, type in quoted.items())
            node.code = f"SELECT * REPLACE ({casts}) FROM {{{{ path }}}}"

    def files_in_a_model(self, node: PlannedNode) -> None:
        """Makes a parameter of each path that the model gives to one of DuckDB's readers."""
        tokens = list(scan(node.code))
        code = [index for index, token in enumerate(tokens) if token.is_code]
        texts = [token.text for token in tokens]
        params: dict[str, dict[str, str]] = {}
        for function, bracket, argument in zip(code, code[1:], code[2:], strict=False):
            if not (_A_READER.fullmatch(tokens[function].keyword) and tokens[bracket].text == "("):
                continue
            if tokens[argument].kind != "string" or "://" in tokens[argument].text:
                self.plan.leave(node, f"it gives {tokens[function].text} more than a file's path.")
                return
            path = tokens[argument].text[1:-1].replace("''", "'")
            name = free_name("file", [*node.inputs, *params])
            params[name] = {"path": self._from_the_target(self.dbt_folder / os.path.expanduser(path))}
            texts[argument] = f"{{{{ {name} }}}}"
        if params:
            node.code = "".join(texts)
            node.directives += ["kind source", *(f"param {name}: file" for name in params)]
            node.table["params"] = params

    def source(self, node: PlannedNode) -> None:
        source = node.origin
        tokens = [token for token in scan(source.relation_name or "") if token.is_code]
        if any((limit or {}).get("count") for limit in (source.freshness or {}).values() if isinstance(limit, dict)):
            self.plan.remark(source, "has a freshness rule. The check `fresh` does that.")
        if len(tokens) == 1 and tokens[0].kind == "string" and "://" not in tokens[0].text:
            path = tokens[0].text[1:-1].replace("''", "'")
            _read(node, "path", "file", {"path": self._from_the_target(self.dbt_folder / os.path.expanduser(path))})
            # dbt leaves the file to DuckDB's own reader, whose types differ from ours.
            reader = _DUCKDB_READERS.get(format_of(path) or "")
            if reader:
                node.code = f"SELECT * FROM {reader}({{{{ path }}}})"
        elif tokens and all(token.kind in ("word", "quoted") or token.text == "." for token in tokens):
            name = ".".join(DUCKDB.readable_name(part) for part in (source.schema, source.table_name) if part)
            _read(node, "table", "table", {"connection": self._connection(source), "name": name})
        else:
            # The location isn't copied, since a URL may hold a key.
            _read(node, "path", "file", {"path": "…"})
            self.plan.leave(node, "its external_location is more than a file's path.")

    def _connection(self, source: DbtNode) -> str:
        name = plain_name(source.database or "warehouse")
        if name in self.plan.connections:
            return name
        file = database_file(self.dbt_folder, source)
        path: str | dict[str, str] = {"env": f"{name.upper()}_PATH"}
        if file:
            path = self._from_the_target(file)
        else:
            self.plan.remark(source, f"is in the database {name}. Set its connection in querylane.toml.")
        self.plan.connections[name] = {"type": "duckdb", "path": path}
        return name

    def _seed_file(self, seed: DbtNode) -> Path | None:
        path = PurePosixPath(seed.original_file_path.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts or not re.fullmatch(r"[\w-]*", seed.package_name):
            return None
        places = (self.dbt_folder / "dbt_packages" / seed.package_name / path, self.dbt_folder / path)
        return next((place for place in places if place.is_file()), None)

    def _from_the_target(self, path: Path) -> str:
        return os.path.relpath(path, self.target)


def _read(node: PlannedNode, param: str, type: str, settings: dict[str, Any]) -> None:
    node.directives += ["kind source", f"param {param}: {type}"]
    node.code = f"SELECT * FROM {{{{ {param} }}}}"
    node.table["params"] = {param: settings}
