"""How many layers of each kind a model has. That number is the weight of the kind's cases."""

from attnbench.plan.model_configs.config import Config
from attnbench.plan.model_configs.masks import FULL, layer_kinds

_DEPTH = ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "depth", "decoder_layers")
# One layer in each period is full.
_PERIODS = {"gemma2": 2, "gpt_oss": 2, "cohere2": 4, "llama4_text": 4, "gemma3n_text": 5}
_PERIODS |= dict.fromkeys(["gemma3_text", "gemma4_text", "gemma4_unified_text", "mimo_v2_flash"], 6)


def depth_of(config: Config) -> int:
    """Returns the number of layers, or 1 if the config does not give it."""
    sublayers = 2 if config.model_type == "longcat_flash" else 1
    return sublayers * config.count_or_zero(*_DEPTH) + config.count_or_zero("num_single_layers") or 1


def layers_of_kind(config: Config, kind: str) -> int:
    """Counts the layers of one kind in a config that does not list its layers.

    Without a known pattern, the kinds are taken to alternate.
    """
    depth = depth_of(config)
    if len(layer_kinds(config)[0]) == 1:
        return depth
    if period := config.count_or_zero("global_attn_every_n_layers"):  # the first of each period is full
        full = -(-depth // period)
    elif config.family.sliding == "late" and (first := config.count_or_zero("max_window_layers")):
        full = first
    elif config.model_type == "qwen2_moe":  # every second of its early layers has the window
        full = depth - -(-min(depth, config.count_or_zero("max_window_layers")) // 2)
    else:
        period = config.count_or_zero("sliding_window_pattern", "_sliding_window_pattern", "no_rope_layer_interval")
        full = depth // (period or _PERIODS.get(config.model_type, 2))
        full += config.model_type == "mimo_v2_flash"  # its first layer is full too
    return max(1, full if kind in FULL else depth - full)
