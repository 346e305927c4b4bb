"""The columns of a shape list that say how a program uses each case."""

from typing import Any

from attnbench.errors import InputError, located
from attnbench.results.cells import from_cell
from attnbench.results.columns import COLUMNS
from attnbench.results.spreadsheets.numbers import Notation

COUNTS = ("calls", "distinct_shapes")
TIMES = ("program_ms", "program_s", "startup_s", "left_out_s")
WEIGHTS = (*COUNTS, *TIMES, "program_backend", "called_from")
_MOST_CALLS = 10**15


def take_weights(cells: dict[str, str], notation: Notation) -> dict[str, Any]:
    """Removes these columns from a row's cells, and returns their values."""
    values: dict[str, Any] = {}
    for name in (name for name in WEIGHTS if name in cells):
        with located(f"column {name}"):
            values[name] = _value(name, cells.pop(name), notation)
    return values


def _value(name: str, text: str, notation: Notation) -> Any:
    if COLUMNS[name].kind is str:
        return from_cell(name, text)
    value = notation.whole(text) if name in COUNTS else notation.real(text)
    if not 0 <= value <= _MOST_CALLS:
        raise InputError(f"{text!r} is out of range. Give a number from 0 to 10^15.")
    return value
