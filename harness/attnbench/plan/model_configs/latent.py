"""Multi-head latent attention (MLA), which has one shape in prefill and another in decoding from its KV cache."""

import math

from attnbench.errors import InputError
from attnbench.plan.model_configs.config import Config, ConfigValue
from attnbench.plan.model_configs.structure import Properties


def latent_shapes(config: Config, heads: ConfigValue, rank: ConfigValue) -> tuple[Properties, Properties]:
    """A prompt expands k and v for each head. Decoding folds that into q and the result, and keeps the scale."""
    config.asked.update(("head_dim", "qk_head_dim"))  # transformers derives these, and its head_dim is the rotary part
    plain, value = _size(config, "qk_nope_head_dim"), _size(config, "v_head_dim")
    if not ((rotary := config.find("qk_rope_head_dim")) and type(rotary.value) is int and rotary.value == 0):
        rotary = _size(config, "qk_rope_head_dim")  # a model without rotary embeddings has 0
    prompt = {
        "kv_heads": ConfigValue(heads.value, "the same as heads, once the latent vector is expanded"),
        "head_dim": ConfigValue(plain.value + rotary.value, f"{plain.origin} + {rotary.origin}"),
        "value_dim": value,
        "scale": _scale(config, plain.value + rotary.value),
    }
    cached = {
        "kv_heads": ConfigValue(1, "the latent vector"),
        "head_dim": ConfigValue(rank.value + rotary.value, f"{rank.origin} + {rotary.origin}"),
        "value_dim": rank,
        "latent": ConfigValue(True, rank.origin),
    }
    return prompt, cached


def _size(config: Config, key: str) -> ConfigValue:
    if not (found := config.count(key)):
        raise InputError(f"it has latent attention (kv_lora_rank), but no {key}. Add it.")
    return found


def _scale(config: Config, head_dim: int) -> ConfigValue:
    plain = ConfigValue(head_dim**-0.5, f"{head_dim} ** -0.5")
    rope = config.table("rope_scaling", "rope_parameters")
    if not rope or not rope.values.get("mscale_all_dim"):
        return plain
    kind, factor, weight = rope.find("rope_type", "type"), rope.number("factor"), rope.number("mscale_all_dim")
    if not (kind and factor and weight) or kind.value == "default" or factor.value <= 1:
        return plain
    mscale = 1 + 0.1 * weight.value * math.log(factor.value)
    return ConfigValue(
        plain.value * mscale**2, f"{plain.origin}, times the square of YaRN's {mscale:.4g}; {weight.origin}"
    )
