"""The messages for a breach of the access contract, which every engine's inspector uses."""

from collections.abc import Sequence

HOW_TO_WRITE = "Only an export writes: `-- @kind export`, then COPY (…) TO {{ destination }}."
HOW_TO_READ_FILES = "Declare it in a source (`-- @kind source`, `-- @param path: file`) and read {{ path }}."


def undeclared_table(path: Sequence[str]) -> str:
    *schema, name = path
    written = ".".join(path)
    if not schema and name.isidentifier():
        return f"'{name}' isn't a CTE. To read another node, declare `-- @input {name}` and write {{{{ {name} }}}}."
    if not schema or name.lower() in (
        "csv",
        "tsv",
        "json",
        "jsonl",
        "parquet",
        "xlsx",
        "xls",
        "ods",
        "gz",
        "zip",
        "zst",
    ):
        return f"The file '{written}' can't be read directly. {HOW_TO_READ_FILES}"
    return f"The table {written} isn't declared. A node reads its `-- @input`s and outputs, each as {{{{ name }}}}."


def undeclared_function(name: str) -> str:
    return f"{name}() isn't allowed: it can reach outside the node. Read a declared input or file as {{{{ name }}}}."
