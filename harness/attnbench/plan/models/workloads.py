"""A model's cases: prefill, training and decoding."""

from dataclasses import dataclass
from typing import Any

from attnbench.errors import located
from attnbench.plan.models.attention import Attention, attention_of
from attnbench.plan.models.config import Config, Found
from attnbench.plan.models.location import load_config
from attnbench.plan.scenario import Scenario
from attnbench.problem.grid import Grid, expand, flag, parse_axis
from attnbench.problem.properties import PROPERTIES


@dataclass(frozen=True)
class Sizes:
    prompt: int
    cache: int
    longest: int  # to which both grow, so that a window hides some keys
    training_tokens: int
    batch: int  # of decoding, and the most in training


_UNKNOWN_TYPE = (
    "This model type is not known here: its keys are assumed to mean what they usually do, "
    "and defaults that only its code has are not seen."
)
_ON_A_CPU = Sizes(prompt=256, cache=1024, longest=0, training_tokens=256, batch=1)
_ON_A_CARD = Sizes(prompt=4096, cache=8192, longest=16384, training_tokens=8192, batch=16)


def read_model(spelling: str, device_kind: str, overrides: Grid) -> Scenario:
    with located(f"--model {spelling}"):
        name, values = load_config(spelling)
        config = Config(values)
        attention = attention_of(config)
        shared = _shared_grid(attention, overrides)
        workloads = _workloads(attention, _ON_A_CPU if device_kind == "cpu" else _ON_A_CARD, overrides)
        grids = [shared | overrides | grid for grid in workloads.values()]
        expand(grids, "float32")  # so that a case that cannot be is reported with the model
    remarks = [*_what_was_read(attention, overrides), *_what_is_run(attention, workloads, overrides)]
    if not config.is_known:
        remarks.append(_UNKNOWN_TYPE)
    title = f"Read {spelling} ({config.model_type or 'no model_type'}):"
    return Scenario(name, grids=grids, remarks=[title, *(f"  {remark}" for remark in remarks)])


def _shared_grid(attention: Attention, overrides: Grid) -> Grid:
    grid = {"mask": [mask.value for mask in attention.masks]}
    for name, found in attention.properties.items():
        if name not in overrides:
            with located(f"{found.origin} (override it with {flag(name)})"):
                grid[name] = parse_axis(name, [found.value])
    if attention.properties["kv_heads"].value == attention.properties["heads"].value:
        grid.pop("kv_heads", None)  # so that it follows --heads
    return grid


def _workloads(attention: Attention, sizes: Sizes, overrides: Grid) -> dict[str, Grid]:
    def fitted(usual: int) -> list[int]:
        length = max(usual, min(2 * _widest_window(attention), sizes.longest))
        return [min(length, attention.longest.value) if attention.longest else length]

    phases = overrides.get("phase", ["fwd", "fwdbwd"])
    decodes = attention.is_causal and "fwd" in phases
    prompts = overrides.get("seq", fitted(sizes.prompt))
    if decodes:
        prompts = [length for length in prompts if length > 1]  # one token is the decoding case
    workloads: dict[str, Grid] = {}
    if prompts:
        # Where there is a cache, --kv-seq is its length, and a prompt sees itself.
        lengths: Grid = {"seq": prompts, "kv_seq": [None] if decodes else overrides.get("kv_seq", [None])}
        if "fwd" in phases:
            workloads["prefill" if attention.is_causal else "inference"] = {"batch": [1], "phase": ["fwd"], **lengths}
        if training := [phase for phase in phases if phase != "fwd"]:
            batch = max(1, min(sizes.training_tokens // max(prompts), sizes.batch))
            workloads["training"] = {"batch": [batch], "phase": training, **lengths}
    if decodes:
        cache = overrides.get("kv_seq") or ("seq" in overrides and prompts) or fitted(sizes.cache)
        workloads["decoding"] = {"batch": [sizes.batch], "phase": ["fwd"], "seq": [1], "kv_seq": cache}
    return {name: grid | {"batch": overrides.get("batch", grid["batch"])} for name, grid in workloads.items()}


def _widest_window(attention: Attention) -> int:
    return max(int(mask.value.partition(":")[2] or 0) for mask in attention.masks)


def _what_was_read(attention: Attention, overrides: Grid) -> list[str]:
    found = [*attention.properties.items(), *(("mask", mask) for mask in attention.masks)]
    lines = []
    for name, item in sorted(found, key=lambda entry: list(PROPERTIES).index(entry[0])):
        replaced = f"; replaced by {flag(name)}" if name in overrides else ""
        lines.append(_line(name, item.value, item.origin + replaced))
    if "dtype" not in attention.properties and "dtype" not in overrides:
        lines.append(_line("dtype", "", "not in the config, so as is usual on the device; choose with --dtype"))
    longest = attention.longest or Found("", "not in the config, so no limit is assumed")
    lines.append(_line("longest", longest.value, longest.origin))
    return lines


def _line(name: str, value: Any, origin: str) -> str:
    text = f"{value:g}" if isinstance(value, float) else str(value).lower()
    return f"{name:<9} {text:<12} {origin}"


def _what_is_run(attention: Attention, workloads: dict[str, Grid], overrides: Grid) -> list[str]:
    lines = []
    for name, grid in workloads.items():
        sizes = [f"{axis} {','.join(map(str, grid[axis]))}" for axis in PROPERTIES if grid.get(axis, [None]) != [None]]
        lines.append(f"{name:<9} {', '.join(sizes)}")
    keys = [length for grid in workloads.values() for length in (*grid["seq"], *grid["kv_seq"]) if length]
    if attention.longest and max(keys) > attention.longest.value:
        lines.append(f"{max(keys)} tokens are more than the model's {attention.longest.value}.")
    training = ",".join(phase for phase in overrides.get("phase", []) if phase != "fwd")
    if training and "decoding" in workloads and 1 in overrides.get("seq", []):
        lines.append(
            f"Not in these cases: {training} at seq 1, since decoding is forward only. "
            f"For that, pass --phase {training} without fwd."
        )
    window = _widest_window(attention)
    if "mask" not in overrides and any(1 < length <= window for length in keys):
        lines.append(f"Up to {window} keys, the window hides none. For its effect, pass a longer --seq.")
    followed = tuple(f"pass {flag(name)} {str(value).lower()}" for name in overrides for value in overrides[name])
    return lines + [f"Not in these cases: {caveat}." for caveat in attention.caveats if not caveat.endswith(followed)]
