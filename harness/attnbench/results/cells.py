"""Between a row's values and the text of its cells."""

import csv
import io
from collections.abc import Iterable
from typing import Any

from attnbench.results.columns import COLUMNS

# A spreadsheet would run a cell that starts with one of the first four. The fifth keeps the escape reversible.
_NEEDS_QUOTE = ("=", "+", "-", "@", "'")
_EXACT = ("scale", "softcap", "logit_gain")  # part of the case, so never rounded


def to_cell(column: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return repr(value) if column in _EXACT else f"{value:.6g}"
    text = str(value)
    return "'" + text if COLUMNS.get(column) is str and text.lstrip().startswith(_NEEDS_QUOTE) else text


def from_cell(column: str, text: str) -> Any:
    kind = COLUMNS.get(column)
    if not text or kind is None:
        return text or None
    if kind is bool:
        return ("false", "true").index(text.lower()) == 1
    if kind is int:
        return int(text.removesuffix(".0"))  # as pandas saves a column with gaps
    return text.removeprefix("'") if kind is str else float(text)


def csv_line(cells: Iterable[str]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue().encode()
