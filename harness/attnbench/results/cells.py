"""From rows to the text of their cells, none of which a spreadsheet takes for a formula."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any

from attnbench.operators.registry import PROPERTIES
from attnbench.results.columns import COLUMNS, Row

# A spreadsheet would run a cell that starts with one of the first four. The fifth keeps the escape reversible.
_NEEDS_QUOTE = ("=", "+", "-", "@", "'")
# A user's own column is changed as little as can be: -1.5 and 'tis stay as they are.
_FORMULA = re.compile(r"(?![+-][0-9.,]*(?:[eE][+-]?[0-9]+)?%?\Z)[\s']*[=+@-]")


def to_cell(column: str, value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return repr(value) if column in PROPERTIES else f"{value:.6g}"  # a case is never rounded
    text = str(value)
    if column not in COLUMNS:
        return "'" + text if _FORMULA.match(text) else text
    return "'" + text if COLUMNS[column].kind is str and text.lstrip().startswith(_NEEDS_QUOTE) else text


def from_cell(column: str, text: str) -> str:
    """The text without the quote that `to_cell` put in front."""
    return text.removeprefix("'") if column in COLUMNS or _FORMULA.match(text[1:]) else text


def columns_of(rows: Iterable[Row]) -> list[str]:
    """The format's columns, then those that a user added to any of the rows."""
    layouts = dict.fromkeys(map(tuple, rows))
    return list(dict.fromkeys([*COLUMNS, *(column for layout in layouts for column in layout)]))


def csv_lines(rows: Iterable[Row], columns: list[str]) -> Iterator[bytes]:
    yield csv_line(to_cell(column, column) for column in columns)
    yield from (row_line(row, columns) for row in rows)


def row_line(row: Row, columns: list[str]) -> bytes:
    return csv_line(to_cell(column, row.get(column)) for column in columns)


def csv_line(cells: Iterable[str]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue().encode()
