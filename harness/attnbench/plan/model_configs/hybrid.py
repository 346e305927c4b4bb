"""The linear attention layers of a hybrid model. They run at the lengths of its softmax layers."""

from dataclasses import dataclass

from attnbench.errors import InputError, located
from attnbench.operators.grid import flag, parse_axis
from attnbench.operators.registry import OPERATORS
from attnbench.plan.model_configs.config import Config, ConfigValue
from attnbench.plan.model_configs.counts import depth_of
from attnbench.plan.model_configs.masks import FULL, layer_types
from attnbench.plan.model_configs.remarks import value_line
from attnbench.plan.model_configs.structure import Properties
from attnbench.plan.model_configs.workloads import ModelWorkload
from attnbench.problem.definitions import Grid
from attnbench.problem.dtypes import QUANTISED
from attnbench.problem.properties import OPERATOR

LINEAR = "linear_attention"
_QWEN = ("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text")
_QWEN_KEYS = {
    "heads": "linear_num_value_heads",
    "qk_heads": "linear_num_key_heads",
    "head_dim": "linear_key_head_dim",
    "value_dim": "linear_value_head_dim",
}
_FIRST_SOFTMAX_LAYER = {"kimi_linear": 5, "glm5_next_text": 4}  # of the kda models, by default; then every fourth
_DEEPEST = 10_000


@dataclass
class LinearLayers:
    operator: str
    properties: Properties
    kinds: ConfigValue  # of every layer, as `layer_types` lists them

    @property
    def count(self) -> int:
        return self.kinds.value.count(LINEAR)

    @property
    def are_all(self) -> bool:
        return self.count == len(self.kinds.value)

    def kinds_for_lengths(self) -> ConfigValue:
        """The workloads come from the softmax layers, so a model without any gets a placeholder layer."""
        return ConfigValue([*self.kinds.value, *FULL[: self.are_all]], self.kinds.origin)

    def keep_one_share(self, gpus: int) -> None:
        for name in self.properties.keys() & {"heads", "qk_heads"}:
            whole = self.properties[name]
            if whole.value % gpus:
                raise InputError(f"--tp {gpus} does not divide {whole.origin} ({whole.value}). Choose a divisor of it.")
            origin = f"{whole.value}, divided among {gpus} GPUs; {whole.origin}"
            self.properties[name] = ConfigValue(whole.value // gpus, origin)

    def own(self, options: Grid) -> Grid:
        """The options that apply to these layers."""
        names = {one.name for one in OPERATORS[self.operator].properties} - {"operator"}
        return {name: values for name, values in options.items() if name in names}

    def grids(self, workloads: list[ModelWorkload], options: Grid, left_out: list[str]) -> list[Grid]:
        """Inference carries a state from call to call, and training does not."""
        shape, options = {"operator": [self.operator]}, self.own(options)
        for name, found in self.properties.items():
            if name not in options:
                with located(f"{found.origin} (override it with {flag(name)})"):
                    shape[name] = parse_axis(name, [found.value])
        if QUANTISED in options.get("dtype", ()):
            left_out.append(f"the {self.operator} layers in fp8, which they do not have")
            options["dtype"] = [dtype for dtype in options["dtype"] if dtype != QUANTISED]
        grids = [shape | {"state": [one.grid["phase"] == ["fwd"]]} | options | self.own(one.grid) for one in workloads]
        return [grid for grid in grids if all(grid.values())]

    def remarks(self, options: Grid) -> list[str]:
        lines = [value_line("operator", self.operator, f"in {self.count} layers, by {self.kinds.origin}")]
        for name, found in self.properties.items():
            replaced = f"; replaced by {flag(name)}" if name in options else ""
            lines.append(value_line(name, found.value, f"{self.operator}: {found.origin}{replaced}"))
        return lines


def linear_layers_of(config: Config) -> LinearLayers | None:
    """Returns None unless the model is a hybrid whose linear layers are known."""
    if config.model_type in _QWEN:
        operator, sizes = "gdn", {name: config.count(key) for name, key in _QWEN_KEYS.items()}
        interval = config.count("full_attention_interval") or ConfigValue(4, "the default interval")
        derived = _kinds(config, ConfigValue(range(interval.value, _DEEPEST, interval.value), interval.origin))
    elif first := _FIRST_SOFTMAX_LAYER.get(config.model_type):
        own = config.table("linear_attn_config") or Config({})
        heads = own.count("num_heads") or config.count("linear_num_heads")
        operator, sizes = "kda", {"heads": heads, "head_dim": own.count("head_dim") or config.count("linear_head_dim")}
        listed = own.listed("full_attn_layers") if config.model_type == "kimi_linear" else None
        derived = _kinds(config, listed or ConfigValue(range(first, _DEEPEST, 4), "the default"))
    else:
        return None
    if missing := [name for name, found in sizes.items() if not found]:
        raise InputError(f"it gives no {missing[0]} for its linear attention layers. Restore the key.")
    sizes["dtype"] = config.anywhere("dtype", "torch_dtype")
    layers = LinearLayers(operator, {name: x for name, x in sizes.items() if x}, layer_types(config) or derived)
    return layers if layers.count else None


def _kinds(config: Config, full: ConfigValue) -> ConfigValue:
    """`full` holds the numbers of the softmax layers, counted from 1."""
    numbers = range(1, min(depth_of(config), _DEEPEST) + 1)
    return ConfigValue([FULL[0] if number in full.value else LINEAR for number in numbers], full.origin)


def wanted_operators(linear: LinearLayers | None, options: Grid) -> list[str]:
    present = ([] if linear and linear.are_all else [OPERATOR.default]) + ([linear.operator] if linear else [])
    if absent := [name for name in options.get("operator", ()) if name not in present]:
        raise InputError(f"it has no {absent[0]} layers. Choose --operator from: {', '.join(present)}.")
    return options.get("operator", present)
