"""The masks of a model's layers."""

import json

from attnbench.errors import InputError
from attnbench.plan.model_configs.config import Config, ConfigValue
from attnbench.plan.model_configs.sparse import INDEXED, top_k_of

FULL = ("full_attention", "attention", "global")
SLIDING = ("sliding_attention", "local")
_CHUNKED = "chunked_attention"


def is_causal(config: Config) -> ConfigValue:
    if found := _bidirectional(config):
        return ConfigValue(False, found.origin)
    if found := config.switch("is_causal"):
        return found
    if not config.family.causal and (found := config.is_on("is_decoder")):
        return found
    if config.is_known:
        return ConfigValue(
            config.family.causal, f"{config.model_type} is {'a decoder' if config.family.causal else 'an encoder'}"
        )
    classes = str(config.whole.get("architectures"))
    if "CausalLM" in classes or "LMHead" in classes:
        return ConfigValue(True, "architectures")
    if "MaskedLM" in classes or "ForCTC" in classes:
        return ConfigValue(False, "architectures")
    if any(key in config.values for key in ("type_vocab_size", "patch_size", "tubelet_size", "conv_stride")):
        return ConfigValue(False, "assumed, as its keys are an encoder's")
    return ConfigValue(True, "assumed, as nothing says that it is an encoder")


def mask_of(config: Config, kind: str, reason: str, causal: ConfigValue) -> ConfigValue | None:
    """transformers' window counts the query's own key, and so does `window:W`."""
    size = _window(config) if kind in SLIDING else config.count("attention_chunk_size") if kind == _CHUNKED else None
    if size and causal.value:
        return ConfigValue(f"{'window' if kind in SLIDING else 'documents'}:{size.value}", f"{size.origin}; {reason}")
    if size and kind in SLIDING:
        # These give the window's whole width. Elsewhere it is the distance to either side.
        is_width = config.model_type in ("modernbert", "t5gemma2_text") or _bidirectional(config)
        reach = size.value // 2 if is_width else size.value
        left = (size.value - 1) // 2 if config.model_type == "t5gemma2_text" else reach
        return ConfigValue(
            f"band:{left}:{reach}", f"{'half of ' if is_width else ''}{size.origin} to each side; {reason}"
        )
    if size or not (kind in (*FULL, *SLIDING, _CHUNKED) or (kind in INDEXED and top_k_of(config, kind))):
        return None
    switch = config.switch("use_sliding_window")
    off = f"; no window, by {switch.origin}" if switch and not switch.value else ""
    return ConfigValue("causal" if causal.value else "none", causal.origin + off)


def _bidirectional(config: Config) -> ConfigValue | None:
    if config.whole.get("model_type") == "paligemma":  # there it means only the prompt
        return None
    if (found := config.find("use_bidirectional_attention")) and found.value in ("all", "vision"):
        return found if found.value == "all" else None
    return config.is_on("use_bidirectional_attention")


def _window(config: Config) -> ConfigValue | None:
    if config.model_type == "modernbert":
        return config.count("local_attention")
    if (switch := config.switch("use_sliding_window")) and not switch.value:
        config.asked.add("sliding_window")
        return None
    if config.is_known and config.family.sliding == "no" and "layer_types" not in config.values:
        return None
    keys = ["sliding_window", "sliding_window_size", *(key for key in config.family.defaults if key == "window_size")]
    found = config.find(*keys)
    return config.count(*keys) if found and found.value not in (0, -1) else None


def layer_types(config: Config) -> ConfigValue | None:
    """The type of each layer, if the config lists them."""
    if listed := config.find("layer_types", "attention_layers"):
        if not isinstance(listed.value, list) or not all(isinstance(kind, str) for kind in listed.value):
            raise InputError(f"{listed.origin} is {json.dumps(listed.value)[:80]}. Make it a list of names.")
        return listed
    if ratios := config.listed("compress_ratios"):
        # In DeepSeek V4 every layer has the window, and one with a ratio also attends to keys pooled by that ratio.
        # Entries past the last layer belong to the layers for multi-token prediction.
        depth = config.count("num_hidden_layers")
        own = ratios.value[: depth.value if depth else None]
        return ConfigValue(["compressed_attention" if ratio else SLIDING[0] for ratio in own], ratios.origin)
    return None


def layer_kinds(config: Config) -> tuple[list[str], str]:
    """Returns each layer's kind if the config lists them, and else each kind once.

    It also returns the reason for the kinds that are not full attention.
    """
    config.asked.update(("sliding_window_pattern", "_sliding_window_pattern", "max_window_layers"))
    if listed := layer_types(config):
        return listed.value, f"in the layers that {listed.origin} names"
    if config.count("attention_chunk_size"):
        return [FULL[0], _CHUNKED], "in some layers"
    if not _window(config):
        return [FULL[0]], ""
    both = [FULL[0], SLIDING[0]]
    if pattern := config.find("sliding_window_pattern", "_sliding_window_pattern", "global_attn_every_n_layers"):
        return both[:1] if pattern.value == 1 else both, f"in some layers, by {pattern.origin}"
    if config.family.sliding == "late":
        first, layers = config.find("max_window_layers"), config.count("num_hidden_layers")
        if first and layers and type(first.value) is int:
            present = {FULL[0]: first.value > 0, SLIDING[0]: first.value < layers.value}
            return [kind for kind in both if present[kind]], f"from layer {first.value} on, by max_window_layers"
    if config.family.sliding == "all":
        return both[1:], "in every layer"
    return both, "in some layers" if config.is_known else "assumed to be in some layers"
