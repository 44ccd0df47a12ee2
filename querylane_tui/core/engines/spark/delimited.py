"""CSV at a URL. Spark's reader repairs and guesses silently, so every line is proven well formed and every type exact."""

import re
from collections.abc import Collection, Sequence

from querylane_tui.core.connectors.formats.proof import exact_type
from querylane_tui.core.connectors.formats.spellings import BOOLEAN, DECIMAL, ISO_DATES
from querylane_tui.core.connectors.resources import RemoteFiles
from querylane_tui.core.engines.spark.cluster import Cluster
from querylane_tui.core.engines.spark.dialect import identifier, literal
from querylane_tui.core.local.names import unique_names
from querylane_tui.core.problems import EngineLost, NodeError
from querylane_tui.core.wording import counted

_DATE, _TIMESTAMP, _, _INSTANT = ISO_DATES
_TYPES = {"BOOLEAN": BOOLEAN, "number": DECIMAL, "DATE": _DATE, "TIMESTAMP_NTZ": _TIMESTAMP, "TIMESTAMP": _INSTANT}
_ADVICE = "At a URL a CSV is UTF-8, with one header line and then a line a row."


def read_delimited(
    cluster: Cluster, source: RemoteFiles, delimiter: str, folder_keys: Collection[str], notes: list[str]
) -> str:
    """Reads CSV at a URL, and returns a view of its typed rows. Raises NodeError."""
    name = source.settings.path
    url = source.url
    options = {"header": "true", "sep": delimiter, "escape": '"', "mode": "FAILFAST", "inferSchema": "false"}
    try:
        header = cluster.described(lambda spark: spark.read.options(**options).csv(url)).columns
    except EngineLost:
        raise
    except NodeError as error:
        raise NodeError(f"{name}: {str(error).rstrip('.')}. {_ADVICE}") from error
    if not header:
        raise NodeError(f"{name} has no header.")
    if len(header) == 1 and not source.settings.delimiter and re.search("[,;\t|]", header[0]):
        raise NodeError(f"{name} has another delimiter. Set `delimiter`.")
    if header[-1].lower() in folder_keys:
        raise NodeError(
            f"{name}: Folders like {header[-1]}=… give a column only to Parquet. Name the files with a glob."
        )
    lines, headers = _count_lines(cluster, source, header, delimiter)
    schema = ", ".join(f"c{n} STRING" for n in range(len(header)))
    texts = cluster.view(lambda spark: spark.read.schema(schema).options(**options).csv(url))
    nulls = ", ".join(map(literal, ["", *(source.settings.null or ())]))
    values = [f"if(c{n} IN ({nulls}), NULL, c{n})" for n in range(len(header))]
    aggregates = [aggregate for value in values for aggregate in _aggregates(value)]
    [(rows, *answers)] = cluster.rows(
        f"SELECT count(*), {', '.join(f'{each} AS a{n}' for n, each in enumerate(aggregates))} FROM {texts}"
    )
    if lines - rows != headers:
        raise NodeError(f"{name}: every file must start with the same header, once, with no name in it twice.")
    each = len(answers) // len(header)
    names = unique_names([re.sub(r"^_c\d+$", "", column.lstrip("\ufeff").strip()) for column in header])
    typed = {column: _typed(values[n], answers[n * each : (n + 1) * each]) for n, column in enumerate(names)}
    as_text = [column for column, sql in typed.items() if sql in values]
    if as_text:
        notes.append(f"Left as text, since not every value is a plain number or an ISO date: {', '.join(as_text)}.")
    picked = (f"{sql} AS {identifier(column)}" for column, sql in typed.items())
    filled = "true"
    if header[1:]:
        filled = " OR ".join(f"c{n} <> ''" for n in range(len(header)))
    return cluster.view_of(f"SELECT {', '.join(picked)} FROM {texts} WHERE {filled}")


def _count_lines(cluster: Cluster, source: RemoteFiles, header: Sequence[str], delimiter: str) -> tuple[int, int]:
    """Counts all the lines, and those that are the header. Raises NodeError for a line that isn't a whole row."""
    between = _escaped(delimiter)
    cells = (
        "" if re.fullmatch(r"_c\d+", name) else _escaped(name.lstrip("\ufeff").replace('"', "\0")) for name in header
    )
    top = between.join(f'"?{cell}"?' for cell in cells).replace(_escaped("\0"), '""?')
    # Each quoted value becomes a NUL. One pattern for the whole row would overflow Java's stack on a long one.
    quoted = literal(rf'(\A|{between})"[^"]*"')
    stray = literal(rf'(\A|{between})"|\x00[^{between}]')
    flat = rf"""regexp_replace(replace(line, '""', ''), {quoted}, '$1\u0000')"""
    is_a_row = f"NOT {flat} RLIKE {stray} AND length({flat}) - length(replace({flat}, {literal(delimiter)}, '')) = {len(header) - 1}"
    bare = r"regexp_replace(value, '\\A\\x{FEFF}|\\r\\z', '') AS line"
    lines = cluster.view(lambda spark: spark.read.text(source.url).selectExpr(bare).where("trim(line) <> ''"))
    is_header = "line RLIKE " + literal(rf"\A{top}\z")
    [(total, headers, foreign, broken)] = cluster.rows(
        rf"SELECT count(*), count_if({is_header}), count_if(line RLIKE '[\\x{{FFFD}}\\x00]'),"
        f" min(if({is_a_row}, NULL, line)) FROM {lines}"
    )
    if foreign:
        raise NodeError(f"{source.settings.path} isn't UTF-8 text. {_ADVICE}")
    if broken is not None:
        if len(broken) < 1000:
            shown = broken
        else:
            shown = f"one of {len(broken):,} characters"
        raise NodeError(
            f"{source.settings.path} has a line that isn't a row of {counted(len(header), 'value')}: {shown}\n{_ADVICE}"
        )
    return total, headers or 0


def _escaped(text: str) -> str:
    return "".join(rf"\x{{{ord(character):X}}}" for character in text)


def _aggregates(value: str) -> list[str]:
    """Returns the aggregates that count the values, count those that fit each type, and give the sizes of the numbers."""
    fits = []
    for type, spelling in _TYPES.items():
        shape = literal(rf"\A(?:{spelling.pattern})\z".replace(r"\d", "[0-9]"))
        if type == "number":
            is_valid = "true"
        else:
            is_valid = f"try_cast({value} AS {type}) IS NOT NULL"
        fits.append(f"count_if(CASE WHEN {value} RLIKE {shape} THEN {is_valid} ELSE false END)")
    point = f"instr(concat({value}, '.'), '.')"
    sizes = [f"max({point} - if(startswith({value}, '-'), 2, 1))", f"max(length({value}) - {point})"]
    return [f"count({value})", *fits, *sizes, f"count_if({point} > 19 AND try_cast({value} AS BIGINT) IS NULL)"]


def _typed(value: str, answers: Sequence[int | None]) -> str:
    filled, *fits, digits, places, beyond = (answer or 0 for answer in answers)
    type = next((type for type, fit in zip(_TYPES, fits, strict=True) if filled and fit == filled), None)
    if type == "number":
        type = exact_type(digits, max(places, 0), beyond)
    if type:
        return f"CAST({value} AS {'DECIMAL(38, 0)' if type == 'HUGEINT' else type})"
    return value
