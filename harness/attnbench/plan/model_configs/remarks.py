"""What the user is told of a model: each value with its source, and what is run."""

from typing import Any

from attnbench.operators.grid import flag
from attnbench.operators.registry import PROPERTIES
from attnbench.plan.model_configs.config import ConfigValue
from attnbench.plan.model_configs.structure import Model
from attnbench.plan.model_configs.workloads import ModelWorkload, widest_window
from attnbench.problem.definitions import Grid
from attnbench.problem.properties import lengths_of

_UNKNOWN_TYPE = (
    "This model type is not known here: its config keys are assumed to have their usual meanings, "
    "and defaults that only its code has are not seen."
)


def remarks_on(model: Model, workloads: list[ModelWorkload], overrides: Grid, left_out: list[str]) -> list[str]:
    return [
        *_properties(model, overrides),
        *_lengths(model),
        *map(_workload, workloads),
        *_warnings(model, workloads, overrides),
        *(f"Not in these cases: {what}." for what in dict.fromkeys([*left_out, *model.caveats])),
        *([] if model.is_known else [_UNKNOWN_TYPE]),
    ]


def _properties(model: Model, overrides: Grid) -> list[str]:
    lines = []
    for name in PROPERTIES:
        replaced = f"; replaced by {flag(name)}" if name in overrides else ""
        for cached in (False, True):
            having: dict[str, tuple[ConfigValue, list[str]]] = {}
            for layer in model.layers:
                if found := (layer.cached if cached else layer.properties).get(name):
                    having.setdefault(repr(found.value), (found, []))[1].append(layer.name)
            for found, names in having.values():
                # A mask's origin names its layers already.
                is_plain = len(names) == len(model.layers) or (name == "mask" and not model.cross)
                where = ([] if is_plain else list(dict.fromkeys(names))) + (["on the cache"] if cached else [])
                start = f"{', '.join(where)}: " if where else ""
                lines.append(value_line(name, found.value, start + found.origin + replaced))
    for found in {repr(layer.dropout): layer.dropout for layer in model.layers if layer.dropout}.values():
        replaced = "; replaced by --dropout" if "dropout" in overrides else ""
        lines.append(value_line("dropout", found.value, f"in training: {found.origin}{replaced}"))
    if any("dtype" not in layer.properties for layer in model.main.layers[:1]) and "dtype" not in overrides:
        lines.append(value_line("dtype", "", "not in the config, so the device's default is used; choose with --dtype"))
    return lines


def _lengths(model: Model) -> list[str]:
    if tokens := model.main.tokens:
        lines = [value_line("tokens", tokens.value, f"{tokens.origin}; choose with --seq")]
    else:
        longest = model.main.longest or ConfigValue("", "not in the config, so no limit is assumed; choose with --seq")
        lines = [value_line("longest", longest.value, longest.origin)]
    if model.cross:
        context = model.context.tokens or model.context.longest or ConfigValue("", "not in the config")
        lines.append(value_line("context", context.value, f"{context.origin}; choose with --kv-seq"))
    return lines


def value_line(name: str, value: Any, origin: str) -> str:
    text = f"{value:g}" if isinstance(value, float) else str(value).lower()
    return f"{name:<9} {text:<12} {origin}"


def _workload(workload: ModelWorkload) -> str:
    grid = workload.grid
    sizes = [f"{axis} {','.join(map(str, grid[axis]))}" for axis in PROPERTIES if grid.get(axis, [None]) != [None]]
    return f"{workload.name:<9} {', '.join(sizes)}"


def _warnings(model: Model, workloads: list[ModelWorkload], overrides: Grid) -> list[str]:
    lines = []
    for stack in (model.context, model.main):
        if not (keys := [length for one in workloads if one.layers is stack.layers for length in _keys(one.grid)]):
            continue
        if stack.longest and max(keys) > stack.longest.value:
            lines.append(f"{max(keys)} tokens are more than the model's {stack.longest.value}.")
        if stack.tokens and "seq" not in overrides and stack is model.main and max(keys) < stack.tokens.value:
            lines.append(f"These cases are shorter than the model's. For those, pass --seq {stack.tokens.value}.")
        window = widest_window(stack)
        if "mask" not in overrides and any(1 < length <= window for length in keys):
            lines.append(f"Up to {window} keys, the window hides none. For its effect, pass a longer --seq.")
    training = ",".join(phase for phase in overrides.get("phase", []) if phase != "fwd")
    if training and any(one.cached for one in workloads) and 1 in overrides.get("seq", []):
        lines.append(
            f"Not in these cases: {training} at seq 1, since decoding is forward only. "
            f"For that, pass --phase {training} without fwd."
        )
    return lines


def _keys(grid: Grid) -> list[int]:
    if "requests" in grid:
        return [lengths_of(spelling)["kv_seq"] for spelling in grid["requests"]]
    return [length for length in (*grid["seq"], *grid["kv_seq"]) if length]
