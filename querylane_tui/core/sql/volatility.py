"""SQL whose value can change while its rows stay the same."""

import re

from querylane_tui.core.sql.scanner import scan

CLOCKS = {"CURRENT_TIMESTAMP", "CURRENT_DATE", "CURRENT_TIME", "LOCALTIMESTAMP", "LOCALTIME", "UTC_TIMESTAMP", "'NOW'"}
VOLATILE_FUNCTIONS = {
    *("NOW", "TODAY", "CLOCK_TIMESTAMP", "STATEMENT_TIMESTAMP", "TRANSACTION_TIMESTAMP", "GET_CURRENT_TIMESTAMP"),
    *("SYSDATE", "CURDATE", "RANDOM", "RAND", "UUID", "GEN_RANDOM_UUID", "ROW_NUMBER"),
}
_MORE_THAT_READ_THE_CLOCK = {
    "AGE",
    "AGO",
    "UNIX_TIMESTAMP",
    "CURRENT_LOCALTIMESTAMP",
    "CURRENT_LOCALTIME",
    "GET_CURRENT_TIME",
}


def is_volatile(expression: str) -> bool:
    """Whether an expression may read the clock or a random number. If in doubt, it may."""
    words = {token.text.upper() for token in scan(f"{expression}\n")}
    return not words.isdisjoint(CLOCKS | VOLATILE_FUNCTIONS | _MORE_THAT_READ_THE_CLOCK)


_KEYWORDS = CLOCKS - {"'NOW'"} | {"SAMPLE", "TABLESAMPLE", "TIMETZ"}
"""A TIMETZ takes the offset that its zone has today."""
_FUNCTIONS = {
    *(VOLATILE_FUNCTIONS - {"ROW_NUMBER"}),
    *_MORE_THAT_READ_THE_CLOCK,
    *("UUIDV4", "UUIDV7", "SETSEED", "NEXTVAL", "CURRVAL", "SETVAL", "SLEEP_MS", "PG_SLEEP", "STATS", "VECTOR_TYPE"),
    *("TXID_CURRENT", "CURRENT_CONNECTION_ID", "CURRENT_QUERY", "CURRENT_QUERY_ID", "CURRENT_TRANSACTION_ID"),
    *("CURRENT_SETTING", "PG_TIMEZONE_NAMES", "PG_CONF_LOAD_TIME", "PG_POSTMASTER_START_TIME", "RESERVOIR_QUANTILE"),
}
_SPARKS = {
    *("RANDN", "RANDSTR", "UNIFORM", "SHUFFLE", "MONOTONICALLY_INCREASING_ID", "SPARK_PARTITION_ID", "CURRENT_USER"),
    *(
        "INPUT_FILE_NAME",
        "CURRENT_TIMEZONE",
        "AES_ENCRYPT",
        "REFLECT",
        "TRY_REFLECT",
        "JAVA_METHOD",
        "TO_UNIX_TIMESTAMP",
    ),
}
_WORD = re.compile(r"""(\w+)["`]?(?=\s*(\(|/\*|--)?)""")
_NAMED_DAY = re.compile(r"(?i)'\s*(now|today|tomorrow|yesterday)\s*'")


def varying_word(sql: str, dialect: str) -> str | None:
    """Returns a word by which a query may give other rows from the same tables. One in a comment or a text counts too."""
    is_spark = dialect != "duckdb"
    previous = ""
    for word, is_called in _WORD.findall(sql):
        name = word.upper()
        # `sample` is a usual name for a column or a table.
        is_a_keyword = name in _KEYWORDS and (name != "SAMPLE" or previous == "USING")
        if is_a_keyword or (is_called and (name in _FUNCTIONS or (is_spark and name in _SPARKS))):
            return f"{word}()" if is_called == "(" and not is_a_keyword else word
        previous = name
    named_day = _NAMED_DAY.search(sql) if is_spark else None
    return named_day[0] if named_day else None
