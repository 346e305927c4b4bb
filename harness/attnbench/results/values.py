"""From a cell's text to its value, in the spelling that attnbench wrote."""

import functools
import unicodedata
from collections.abc import Callable
from typing import Any

from attnbench.errors import InputError, unknown
from attnbench.operators.registry import PROPERTIES
from attnbench.results.cells import from_cell
from attnbench.results.columns import COLUMNS, LIST_SEPARATOR, plain_text
from attnbench.results.spreadsheets.numbers import Notation
from attnbench.results.spreadsheets.words import truth, utc_stamp

DATES = ("started_at", "committed_at")
_NO_FIGURE = ("na", "n/a", "#n/a", "nan", "<na>", "null", "none")
_UNBOUNDED = ("inf", "+inf", "infinity", "nan")
_LONG = ("flops", "moved_bytes")  # a spreadsheet saves these as 5.49756E+11
_LOWER_CASE = ("case_id", "plugin_digest", "plan_digest", "timer", "mask_path", "framework")
# These name files and options, and must go on matching them.
_VERBATIM = ("backend", "variant", "baseline", "plugin", "environment", "options")
_ABOVE_ZERO = ("time_ms", "timeout_s", "value_dim", *(name for name, one in PROPERTIES.items() if one.always_in_id))


def cell_parser(name: str, notation: Notation, day_first: bool | None) -> Callable[[str], Any]:
    """Returns a parser for the cells of one column. Most of them repeat, and each text is parsed once."""

    @functools.cache
    def parse(cell: str) -> Any:
        text = from_cell(name, cell.strip())
        if name not in COLUMNS:  # a user's own
            return text or None
        try:
            value = _value(name, text, notation, day_first) if text else None
            if value is None and COLUMNS[name].filled:
                raise InputError("it has no value. Restore it, or delete the line.")
        except InputError as error:
            raise InputError(f"column {name}: {error}") from None
        return value

    return parse


def _value(name: str, text: str, notation: Notation, day_first: bool | None) -> Any:
    kind = COLUMNS[name].kind
    if kind in (int, float):
        number = _number(name, text, notation)
        if number is not None and number <= 0 and name in _ABOVE_ZERO:
            raise InputError(f"{text!r} is not above 0. If it was rounded, save the sheet with all its digits.")
        return number
    if text == "NA" and not COLUMNS[name].filled:  # as R saves an empty column
        return None
    if kind is bool:
        return truth(text)
    if name in DATES:
        return utc_stamp(text, day_first)
    if name == "kernel_ms":  # a spreadsheet takes a list of one for a number, and writes it in its own way
        return LIST_SEPARATOR.join(f"{notation.real(part.strip()):.6g}" for part in text.split("|"))
    word = _text(name, text)
    return kind(word) if word else None


def _number(name: str, text: str, notation: Notation) -> float | None:
    column = COLUMNS[name]
    if column.unbounded and text.lower() in _UNBOUNDED:
        return float(text)
    if text.lower() in _NO_FIGURE:
        return None
    if column.kind is float:
        return notation.real(text)
    if name in PROPERTIES and text.endswith(("k", "K")):
        return PROPERTIES[name].parse(text)
    return notation.whole(text, may_be_rounded=name in _LONG)


def _text(name: str, text: str) -> str | None:
    if not (text := plain_text(text).strip()):
        return None
    if name in PROPERTIES and (parse_stored := PROPERTIES[name].parse_stored):
        return parse_stored(text)
    if name not in _VERBATIM:
        text = unicodedata.normalize("NFC", text).replace("\xa0", " ")
    if name in PROPERTIES:
        return PROPERTIES[name].parse(unicodedata.normalize("NFKC", text))
    allowed = COLUMNS[name].values
    if allowed or name in _LOWER_CASE or (name == "variant" and text.lower() == "default"):
        text = text.lower()
    if allowed and text not in allowed:
        raise unknown("value", text, allowed)
    return text
