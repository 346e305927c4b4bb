"""What transformers knows of each model type, and a config therefore leaves unsaid."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal


@dataclass(frozen=True)
class Family:
    causal: bool = True
    # Which layers have the window, unless `layer_types` says. "late" is from `max_window_layers` on.
    sliding: Literal["no", "all", "some", "late"] = "no"
    defaults: dict[str, Any] = field(default_factory=dict)  # for keys that are absent
    sizes: tuple[int, int, int] | None = None  # hidden size, heads and length, which only a text_config omits
    scaled: bool = True  # whether the scores are divided by the root of head_dim
    caveat: str | None = None


def _qwen(sliding: Literal["all", "some", "late"], **defaults: Any) -> Family:
    usual = {"use_sliding_window": False, "sliding_window": 4096, "max_window_layers": 28, "num_hidden_layers": 32}
    return Family(sliding=sliding, defaults=usual | defaults, sizes=(4096, 32, 32768))


_GEMMA_2 = {"num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096}
_QWEN_VL = replace(
    _qwen("late", num_key_value_heads=8, max_window_layers=80, num_hidden_layers=80), sizes=(8192, 64, 32768)
)
_RELATIVE = "the model adds a learnt relative-position term to the scores"
_ENCODERS = "bert roberta xlm-roberta camembert distilbert albert electra vit dinov2 wav2vec2"

FAMILIES = {
    "llama": Family(sizes=(4096, 32, 2048)),
    "llama4_text": Family(
        defaults={"num_key_value_heads": 8, "head_dim": 128, "attention_chunk_size": 8192}, sizes=(5120, 40, 131072)
    ),
    "mistral": Family(
        sliding="all", defaults={"num_key_value_heads": 8, "sliding_window": 4096}, sizes=(4096, 32, 131072)
    ),
    "mixtral": Family(sliding="all", defaults={"num_key_value_heads": 8}, sizes=(4096, 32, 131072)),
    "qwen2": _qwen("late", num_key_value_heads=32),
    "qwen3": _qwen("late", num_key_value_heads=32, head_dim=128),
    "qwen2_moe": replace(_qwen("some", num_key_value_heads=16), sizes=(2048, 16, 32768)),
    "qwen3_moe": replace(_qwen("all", num_key_value_heads=4), sizes=(2048, 32, 32768)),
    **dict.fromkeys(["qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text"], _QWEN_VL),
    "qwen3_vl_text": Family(defaults={"num_key_value_heads": 32, "head_dim": 128}, sizes=(4096, 32, 128000)),
    "gemma": Family(defaults={"num_key_value_heads": 16, "head_dim": 256}, sizes=(3072, 16, 8192)),
    "gemma2": Family(sliding="some", defaults=_GEMMA_2 | {"attn_logit_softcapping": 50.0}, sizes=(2304, 8, 8192)),
    "gemma3_text": Family(sliding="some", defaults=_GEMMA_2, sizes=(2304, 8, 131072)),
    "gemma3n_text": Family(
        sliding="some",
        defaults={"num_key_value_heads": 2, "head_dim": 256, "sliding_window": 512},
        scaled=False,
        sizes=(2048, 8, 32768),
    ),
    "gpt_oss": Family(
        sliding="some",
        defaults={"num_key_value_heads": 8, "head_dim": 64, "sliding_window": 128},
        caveat="the model adds a learnt sink to each head's softmax; for that, pass --sinks true",
    ),
    "cohere2": Family(sliding="some", defaults={"sliding_window": 4096}),
    "phi3": Family(sliding="all"),
    "starcoder2": Family(sliding="all", defaults={"num_key_value_heads": 2}),
    "granite": Family(defaults={"attention_multiplier": 1.0}),
    "gpt_neo": Family(sliding="some", defaults={"window_size": 256}, scaled=False),
    "gpt_bigcode": Family(defaults={"multi_query": True}),
    "falcon": Family(defaults={"multi_query": True}),
    "bloom": Family(defaults={"alibi": True}),
    "mpt": Family(defaults={"alibi": True}),
    **dict.fromkeys(["gpt2", "gptj", "gpt_neox", "opt", "phi", "olmo2"], Family()),
    **dict.fromkeys(_ENCODERS.split(), Family(causal=False)),
    **dict.fromkeys(["mpnet", "deberta", "deberta-v2"], Family(causal=False, caveat=_RELATIVE)),
    "modernbert": Family(causal=False, caveat="the model's local layers have a window to both sides"),
}

# The type of a text_config that does not name its own.
TEXT_TYPES = {
    "llava": "llama",
    "llama4": "llama4_text",
    "gemma3": "gemma3_text",
    "gemma3n": "gemma3n_text",
    "paligemma": "gemma",
    "qwen2_vl": "qwen2_vl_text",
    "qwen2_5_vl": "qwen2_5_vl_text",
    "qwen3_vl": "qwen3_vl_text",
}
