"""SQL whose value can change while its rows stay the same."""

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
