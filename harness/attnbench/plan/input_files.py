"""From `--inputs` to cases: each file fixes a shape, and gives defaults for the rest."""

import re
from pathlib import Path
from typing import Any

from attnbench.errors import InputError, located
from attnbench.operators.grid import expand, flag, parse_axis
from attnbench.operators.softmax.input_files import SUFFIXES, path_of
from attnbench.problem.definitions import Grid
from attnbench.problem.dtypes import LARGEST
from attnbench.problem.tensors import inputs_of


def with_input_files(grid: Grid) -> list[Grid]:
    """A grid for each file that it names."""
    if not any(given := grid.get("inputs", [])):
        return [grid]
    drawn = [grid | {"inputs": [None]}] * (None in given)
    return drawn + [_filled(grid, file) for spelling in filter(None, given) for file in _files(spelling)]


def _files(spelling: str) -> list[str]:
    if not (folder := path_of(spelling)).is_dir():
        return [spelling]
    names = [path.name for path in folder.glob("[!.]*") if path.suffix.lower() in SUFFIXES]
    if not names:
        raise InputError(f"{spelling} holds no .safetensors or .npz file. Fill it with `attnbench capture`.")
    names.sort(key=lambda name: re.sub("[0-9]+", lambda digits: digits[0].zfill(9), name))
    return [str(Path(spelling, name)) for name in names]


def _filled(grid: Grid, spelling: str) -> Grid:
    from attnbench.operators.softmax.inputs.file import read_input_file

    file = read_input_file(spelling)
    with located(spelling):
        fixed, defaults = _fixed_by(file.arrays), {"dtype": [_dtype_of(file.arrays)]}
        for name, text in file.settings.items():
            with located(f"its {name}"):
                defaults[name] = parse_axis(name, [text])
        if defaults.get("mask", [""])[0].startswith("custom") and "mask" not in grid:
            raise InputError("its mask names code, and nothing in such a file is run. If you trust it, give --mask.")
        for name, value in fixed.items():
            if grid.get(name, [value]) != [value]:
                raise InputError(f"it fixes {name} as {value}. Remove {flag(name)}.")
        filled = defaults | grid | {name: [value] for name, value in fixed.items()} | {"inputs": [spelling]}
        largest = {name: float(abs(array).max()) for name, array in file.arrays.items()}
        for case in expand([filled], ""):
            for tensor in inputs_of(case):
                if (size := largest.get(tensor.name, 0)) > LARGEST[
                    dtype := tensor.stored_dtype(case)
                ] * tensor.encoding.scale:
                    remedy = "Save -30000 for a hidden key" if tensor.name == "bias" else "Use a wider dtype"
                    raise InputError(f"{tensor.name} reaches {size:.3g}, which is too large for {dtype}. {remedy}.")
    return filled


def _fixed_by(arrays: dict[str, Any]) -> dict[str, Any]:
    fixed: dict[str, Any] = dict(zip(("batch", "heads", "seq", "head_dim"), arrays["q"].shape, strict=True))
    fixed |= zip(("kv_heads", "kv_seq", "value_dim"), arrays["v"].shape[1:], strict=True)
    for name, size in fixed.items():
        with located(name):
            parse_axis(name, [size])
    if "bias" in arrays:
        fixed["bias"] = "full" if len(arrays["bias"]) > 1 else "heads"
    return fixed | ({"sinks": True} if "sinks" in arrays else {})


def _dtype_of(arrays: dict[str, Any]) -> str:
    dtype, *others = {arrays[name].dtype.name for name in "qkv"}
    return "float32" if others or dtype == "float64" else dtype
