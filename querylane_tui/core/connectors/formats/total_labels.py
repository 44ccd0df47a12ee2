"""The words that mark a row of totals."""

import re

_WORDS = (
    "totals?|sum|summe|gesamt(?:summe|betrag|ergebnis)?|total[et]|totaal|totaux|totales|summa|suma|somme|soma|i alt|yhteensä"
    "|(?<=overall )result"
    "|razem|celkem|összesen|toplam|итого|всего|разом|合计|总计|合計|総計|합계"
)
LABEL = re.compile(rf"(?i)\W*(?:\w+ )?(?:{_WORDS})(?:\W+\w+){{0,6}}\W*|All")
"""Matches what may be the label of a total. `All` is pandas'."""
PLAIN_LABEL = re.compile(
    rf"(?i)\W*(?:(?:grand|overall|net|sub|account|portfolio|report|period) ?)?(?:{_WORDS})(?: (?:for|of|amounts?|général)\b.*|: .*)?\W*"
)
"""Matches a label that can't be a name. `Total Recall` may be one."""
STATISTIC = re.compile(r"(?i)\W*(?:average|avg|mean|median|min(?:imum)?|max(?:imum)?|count)\W*")
SUBTOTAL = re.compile(rf"(?i)\b(?:sub-?|zwischen)?(?:{_WORDS}|ergebnis)\b")
