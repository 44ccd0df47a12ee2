"""The benchmark pipelines as dbt and SQLMesh projects. Each stores every node and evaluates every check."""

import json
import subprocess
import sysconfig
from pathlib import Path

import _duckdb

from benchmarks.measuring import peer, process
from benchmarks.workloads import violations, write_files

_DBT_TESTS = {"not_empty": "not_null", "unique": "unique"}


def dbt2():
    """Returns a function that makes a measurement of dbt 2, on the very DuckDB that we use.

    dbt 2 loads a libduckdb.so, and an empty library that links to the Python module and to libpython serves as one.
    """
    folder = peer("dbt2", "--only-binary", ":all:", "dbt-core==2.0.0a4")
    libpython = Path(sysconfig.get_config_var("LIBDIR"), sysconfig.get_config_var("INSTSONAME"))
    link = ["cc", "-shared", "-x", "c", "/dev/null", "-x", "none", "-Wl,--no-as-needed", _duckdb.__file__, libpython]
    subprocess.run([*link, "-o", folder / "libduckdb.so"], check=True)
    libraries = {"LD_LIBRARY_PATH": f"{folder}:{libpython.parent}:{Path(_duckdb.__file__).parent}"}
    offline = ("--no-send-anonymous-usage-stats", "--no-version-check")
    return lambda *arguments, cwd: process(folder / "dbt", *arguments, *offline, cwd=cwd, env=libraries)


def write_dbt(folder, stages, data):
    project = {"name": "bench", "profile": "bench", "models": {"+materialized": "table"}}
    output = {"type": "duckdb", "path": "lake.duckdb", "threads": 2}
    files, models = {}, []
    for stage in stages:
        files[f"models/{stage.name}.sql"] = stage.query.format(_ref(stage.parent) if stage.parent else repr(str(data)))
        columns = []
        for check in stage.checks:
            if check["kind"] in _DBT_TESTS:
                columns.append({"name": check["fields"][0], "data_tests": [_DBT_TESTS[check["kind"]]]})
            elif check["kind"] == "allowed_values":
                test = {"accepted_values": {"arguments": {"values": check["values"]}}}
                columns.append({"name": check["field"], "data_tests": [test]})
            else:
                files[f"tests/{stage.name}_{check['kind']}.sql"] = violations(check, _ref(stage.name))
        models.append({"name": stage.name, "columns": columns})
    settings = {
        "dbt_project.yml": project | {"flags": {"send_anonymous_usage_stats": False}},
        "profiles.yml": {"bench": {"target": "dev", "outputs": {"dev": output}}},
        "models/schema.yml": {"version": 2, "models": models},
    }
    return write_files(folder, files | {name: json.dumps(each) for name, each in settings.items()})


def write_sqlmesh(folder, stages, data):
    config = {
        "gateways": {"local": {"connection": {"type": "duckdb", "database": "lake.duckdb"}}},
        "model_defaults": {"dialect": "duckdb"},
        "disable_anonymized_analytics": True,
    }
    files = {"config.yaml": json.dumps(config)}
    for stage in stages:
        names = [f"is_{check['kind']}" for check in stage.checks]
        for name, check in zip(names, stage.checks, strict=True):
            files[f"audits/{name}.sql"] = f"AUDIT (name {name});\n{violations(check, '@this_model')}"
        audits = f", audits ({', '.join(names)})" if names else ""
        query = stage.query.format(f"bench.{stage.parent}" if stage.parent else f"read_parquet('{data}')")
        files[f"models/{stage.name}.sql"] = f"MODEL (name bench.{stage.name}, kind FULL{audits});\n{query}"
    return write_files(folder, files)


def _ref(name):
    return f"{{{{ ref('{name}') }}}}"
