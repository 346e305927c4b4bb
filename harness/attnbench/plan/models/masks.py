"""The masks of a model's layers."""

import json

from attnbench.errors import InputError
from attnbench.plan.models.config import Config, Found

_FULL = ("full_attention", "attention", "global")
_SLIDING = ("sliding_attention", "local")
_CHUNKED = "chunked_attention"


def is_causal(config: Config) -> Found:
    if found := config.is_on("use_bidirectional_attention"):
        return Found(False, found.origin)
    if found := config.switch("is_causal"):
        return found
    if not config.family.causal and (found := config.is_on("is_decoder")):
        return found
    if config.is_known:
        return Found(
            config.family.causal, f"{config.model_type} is {'a decoder' if config.family.causal else 'an encoder'}"
        )
    classes = str(config.whole.get("architectures"))
    if "CausalLM" in classes or "LMHead" in classes:
        return Found(True, "architectures")
    if "MaskedLM" in classes:
        return Found(False, "architectures")
    if "type_vocab_size" in config.values or "patch_size" in config.values:
        return Found(False, "assumed, as its keys are an encoder's")
    return Found(True, "assumed, as nothing says that it is an encoder")


def masks_of(config: Config, causal: Found, caveats: list[str]) -> list[Found]:
    """One for each kind of layer. transformers' window counts the query's own key, and so does `window:W`."""
    full = Found("causal" if causal.value else "none", causal.origin)
    if (switch := config.switch("use_sliding_window")) and not switch.value:
        full = Found(full.value, f"{full.origin}; no window, by {switch.origin}")
    window, chunk = _window(config), config.count("attention_chunk_size")
    kinds, reason = _layer_kinds(config, window, chunk)
    masks = []
    for kind in kinds:
        size = window if kind in _SLIDING else chunk if kind == _CHUNKED else None
        if size and causal.value:
            spelling = f"{'window' if kind in _SLIDING else 'documents'}:{size.value}"
            masks.append(Found(spelling, f"{size.origin}; {reason}"))
        elif size:
            caveats.append(f"the {kind} layers have a window to both sides")
        elif kind in (*_FULL, *_SLIDING, _CHUNKED):
            masks.append(full)
        else:
            caveats.append(f"the model also has layers of type {kind}")
    if not masks:
        raise InputError(f"no mask here fits its layers ({', '.join(kinds)}). Give the shape with case options.")
    return list(dict.fromkeys(masks))


def _window(config: Config) -> Found | None:
    if (switch := config.switch("use_sliding_window")) and not switch.value:
        config.asked.add("sliding_window")
        return None
    if config.is_known and config.family.sliding == "no" and "layer_types" not in config.values:
        return None
    keys = ["sliding_window", "sliding_window_size", *(key for key in config.family.defaults if key == "window_size")]
    found = config.find(*keys)
    return config.count(*keys) if found and found.value not in (0, -1) else None


def _layer_kinds(config: Config, window: Found | None, chunk: Found | None) -> tuple[list[str], str]:
    """With the reason for the layers that are not full."""
    config.asked.update(("sliding_window_pattern", "_sliding_window_pattern", "max_window_layers"))
    if listed := config.find("layer_types", "attention_layers"):
        if not isinstance(listed.value, list) or not all(isinstance(kind, str) for kind in listed.value):
            raise InputError(f"{listed.origin} is {json.dumps(listed.value)[:80]}. Make it a list of names.")
        return sorted(set(listed.value)), f"in the layers that {listed.origin} names"
    if chunk:
        return [_FULL[0], _CHUNKED], "in some layers"
    if not window:
        return [_FULL[0]], ""
    both = [_FULL[0], _SLIDING[0]]
    if pattern := config.find("sliding_window_pattern", "_sliding_window_pattern"):
        return both[:1] if pattern.value == 1 else both, f"in some layers, by {pattern.origin}"
    if config.family.sliding == "late":
        first, layers = config.find("max_window_layers"), config.count("num_hidden_layers")
        if first and layers and type(first.value) is int:
            present = {_FULL[0]: first.value > 0, _SLIDING[0]: first.value < layers.value}
            return [kind for kind in both if present[kind]], f"from layer {first.value} on, by max_window_layers"
    if config.family.sliding == "all":
        return both[1:], "in every layer"
    return both, "in some layers" if config.is_known else "assumed to be in some layers"
