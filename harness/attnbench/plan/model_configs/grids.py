"""The grids of a model's workloads, without the cases that an option rules out."""

import itertools
import math

from attnbench.errors import InputError, located
from attnbench.operators.grid import MOST_CASES, expand, flag, parse_axis
from attnbench.plan.model_configs.structure import Layer
from attnbench.plan.model_configs.workloads import ModelWorkload
from attnbench.problem.definitions import Grid
from attnbench.problem.dtypes import QUANTISED


def grids_of(
    workloads: list[ModelWorkload], overrides: Grid, left_out: list[str]
) -> tuple[list[tuple[Grid, int]], list[ModelWorkload]]:
    """Each grid with its number of layers, and the workloads that have a case left. Raises if none has."""
    grids: list[tuple[Grid, int]] = []
    kept = []
    objections: list[tuple[str, str]] = []
    for workload in workloads:
        own, errors = [], []
        for layer in workload.layers:
            grid = _read(layer, workload.cached, overrides) | overrides | workload.grid
            grid |= _dropout(layer, grid, left_out)
            for part in _parts(grid):
                if error := _objection(part):
                    errors.append(error)
                else:
                    own.append((part, layer.count))
        grids += own
        kept += [workload] if own else []
        objections += [(f"some of {workload.name}" if own else workload.name, error) for error in errors]
    if not grids:
        has_bias = "bias" in workloads[0].layers[0].properties and "bias" not in overrides
        raise InputError(objections[0][1] + (" To remove the model's own bias, pass --bias none." if has_bias else ""))
    distinct = {repr(grid): grid for grid, _ in grids}  # --mask makes layers alike
    expand(list(distinct.values()), "float32")  # so that a case that cannot be is reported with the model
    # An objection's first sentence is its cause. Its remedy is for a case that was asked for.
    left_out += [f"{name}, since {error.split('. ')[0].rstrip('.')}" for name, error in objections]
    return grids, kept


def _read(layer: Layer, cached: bool, overrides: Grid) -> Grid:
    properties = layer.properties | (layer.cached if cached else {})
    grid = {}
    for name, found in properties.items():
        if name not in overrides:
            with located(f"{found.origin} (override it with {flag(name)})"):
                grid[name] = parse_axis(name, [found.value])
    if properties["kv_heads"].value == properties["heads"].value and "latent" not in properties:
        grid.pop("kv_heads", None)  # so that it follows --heads
    if None in overrides.get("bias", ()):
        grid.pop("bias_gradient", None)
    return grid


def _dropout(layer: Layer, grid: Grid, left_out: list[str]) -> Grid:
    """The config's dropout, if the grid is for training and can have it."""
    if not layer.dropout or "dropout" in grid or "fwd" in grid["phase"]:
        return {}
    with located(f"{layer.dropout.origin} (override it with --dropout)"):
        found = {"dropout": parse_axis("dropout", [layer.dropout.value])}
    try:
        expand([grid | found], "float32")
    except InputError as error:
        left_out.append(f"dropout of {layer.dropout.value} in training, since {str(error).split('. ')[0].rstrip('.')}")
        return {}
    return found


def _parts(grid: Grid) -> list[Grid]:
    """Its single cases, if some of them are to be left out."""
    if math.prod(map(len, grid.values())) > MOST_CASES or not _objection(grid):
        return [grid]
    return [{name: [value] for name, value in zip(grid, one, strict=True)} for one in itertools.product(*grid.values())]


def _objection(grid: Grid) -> str | None:
    """Returns why a serving case is left out. Other cases are never left out, since the user must fix those."""
    is_plain = not any(any(grid.get(name, ())) for name in ("requests", "page_size", "latent", "kv_dtype"))
    if is_plain and QUANTISED not in grid.get("dtype", ()):
        return None
    try:
        expand([grid], "float32")
    except InputError as error:
        return str(error)
    return None
