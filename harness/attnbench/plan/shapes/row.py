"""From the cells of one row of a shape list to its case."""

from pathlib import Path
from typing import Any

from attnbench.errors import InputError, located
from attnbench.operators.registry import DEFAULTS, PROPERTIES
from attnbench.operators.softmax.input_files import path_of
from attnbench.problem.definitions import Grid
from attnbench.problem.properties import lengths_of
from attnbench.results.spreadsheets.numbers import Notation
from attnbench.results.spreadsheets.words import truth

_TYPES = {name: described.type for name, described in PROPERTIES.items()} | {"window": int, "causal": bool}
NUMERIC = [name for name, kind in _TYPES.items() if kind in (int, float)]
_CAN_BE_OFF = ["window", *(name for name, default in DEFAULTS.items() if default is None)]
_OFF = ("none", "null", "no", "off", "false", "na", "n/a", "-")
_NUMBER_OFF = ("0", "0.0", "0,0", "-1")  # as libraries spell "no window" and "no softcap"
_POWERS_OF_TWO = [str(2**n) for n in range(10)]


def grid_of(cells: dict[str, str], notation: Notation, folder: Path) -> Grid:
    """The cells are by property, and none is empty."""
    values: dict[str, Any] = {}
    for name, text in cells.items():
        with located(f"column {name}"):
            is_unquantised = name == "kv_dtype" and text.lower() == cells.get("dtype", "").lower()
            values[name] = None if is_unquantised else _value(name, text, notation)
    causal, window = values.pop("causal", None), values.pop("window", None)
    if mask := _mask(values.get("mask"), causal, window):
        kind, *arguments = mask.split(":")
        if kind == "custom" and arguments:  # its file is found from the list's folder
            arguments[0] = str(folder / Path(arguments[0]).expanduser())
        values["mask"] = ":".join([kind, *arguments])
    if values.get("score_mod"):
        values["score_mod"] = str(folder / Path(values["score_mod"]).expanduser())
    if values.get("inputs"):
        values["inputs"] = str(folder / path_of(values["inputs"]))
    implied = lengths_of(values.get("requests"))  # a result file repeats them
    return {name: [value] for name, value in values.items() if name not in implied or value != implied[name]}


def _value(name: str, text: str, notation: Notation) -> Any:
    text = text.removeprefix("'")
    if _TYPES[name] is bool:
        return truth(text)
    if name in _CAN_BE_OFF and (text.lower() in _OFF or (name in NUMERIC and text in _NUMBER_OFF)):
        return None
    parse = PROPERTIES["seq" if name == "window" else name].parse
    if _TYPES[name] is int and "," in text and all(part.strip() in _POWERS_OF_TWO for part in text.split(",")):
        raise InputError(f"{text!r} could be a list, or one number. Give each value a row, or write plain digits.")
    if _TYPES[name] is int and not text.lower().endswith("k"):
        return parse(notation.whole(text))
    return parse(notation.real(text) if _TYPES[name] is float and not text.isalpha() else text)


def _mask(mask: str | None, causal: bool | None, window: int | None) -> str | None:
    if window:
        if causal is False or mask not in (None, "causal", "window", f"window:{window}"):
            raise InputError("a window is causal, and the row's mask is not. Give the mask in one column.")
        return f"window:{window}"
    if causal is None:
        return mask
    if mask and mask.startswith(("causal", "window")) != causal:
        raise InputError(f"mask is {mask}, but causal is {str(causal).lower()}. Give the mask in one column.")
    return mask or ("causal" if causal else "none")
