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
    sinks: bool = False
    bias: bool = False  # whether self-attention has a learnt one
    class_tokens: int = 1  # beside an image's patches
    caveat: str | None = None


def _qwen(sliding: Literal["all", "some", "late"], **defaults: Any) -> Family:
    usual = {"use_sliding_window": False, "sliding_window": 4096, "max_window_layers": 28, "num_hidden_layers": 32}
    return Family(sliding=sliding, defaults=usual | defaults, sizes=(4096, 32, 32768))


def _hybrid_qwen(hidden_size: int, **defaults: Any) -> Family:
    heads = {"linear_num_key_heads": 16, "linear_num_value_heads": 32}
    dims = {"head_dim": 256, "linear_key_head_dim": 128, "linear_value_head_dim": 128}
    return Family(defaults=heads | dims | defaults, sizes=(hidden_size, 16, 32768))


_GEMMA_2 = {"num_key_value_heads": 4, "head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096}
_QWEN_VL = replace(
    _qwen("late", num_key_value_heads=8, max_window_layers=80, num_hidden_layers=80), sizes=(8192, 64, 32768)
)
_RELATIVE = "the model adds a learnt relative-position term to the scores"
_ENCODERS = """
    bert roberta xlm-roberta xlm-roberta-xl camembert distilbert albert electra ernie megatron-bert roformer longformer
    esm eurobert nomic_bert jina_embeddings_v3 data2vec-text vit dinov2 clip_vision_model tipsv2_text_model
    wav2vec2 hubert data2vec-audio unispeech unispeech-sat sew audio-spectrogram-transformer
    voxtral_encoder glmasr_encoder lasr_encoder
"""
_RELATIVE_ENCODERS = "mpnet deberta deberta-v2 wavlm wav2vec2-bert wav2vec2-conformer beit"
_SIGLIP = {"hidden_size": 768, "num_attention_heads": 12, "patch_size": 16}
_LATENT = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
_TWO_STACKS = {"is_encoder_decoder": True}
_GEMMA_4 = {"num_key_value_heads": 4, "head_dim": 256, "global_head_dim": 512, "sliding_window": 512}

WITHOUT_ATTENTION = ("mamba", "mamba2", "falcon_mamba", "rwkv", "xlstm", "fnet", "resnet", "convnext", "convnextv2")
# Their configs have heads and sizes, but their attention is an approximation or another operation.
WITHOUT_SOFTMAX_ATTENTION = ("yoso", "nystromformer", "mra", "reformer", "autoformer", "informer")

# What the code of some other model types does to attention, although no key of their configs says so.
_UNDECLARED = {
    "the model has attention sinks, as with --sinks true": ("flint granite_swa granitemoe_swa hy_v4 hy_v4_vl_text"),
    "the model does not scale its scores, as with --scale 1": (
        "dia dia_encoder dia_decoder diffusion_gemma_text gemma4_vision pix2struct_text_model "
        "pix2struct_vision_model pop2piano udop"
    ),
    "the model scales its scores by (head_dim / 2) ** -0.5": "zamba zamba2",
    "the model scales its scores by 1 / head_dim": "inkling_text",
    _RELATIVE: "inkling_text inkling2_text inkling2_loop_text data2vec-vision speecht5 xlnet",
    "the model subtracts one attention result from another (differential attention)": "diffllama",
}


def undeclared_changes(model_type: str) -> list[str]:
    return [change for change, types in _UNDECLARED.items() if model_type in types.split()]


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
        sinks=True,
    ),
    "gemma4_text": Family(sliding="some", defaults=_GEMMA_4, scaled=False, sizes=(2304, 8, 131072)),
    "gemma4_unified_text": Family(sliding="some", defaults={"global_head_dim": 512}, scaled=False),
    "mimo_v2_flash": Family(
        sliding="some",
        defaults={"num_key_value_heads": 4, "head_dim": 192, "v_head_dim": 128, "add_swa_attention_sink_bias": True},
    ),
    "deepseek_v2": Family(defaults=_LATENT),
    "deepseek_v3": Family(defaults=_LATENT, sizes=(7168, 128, 4096)),
    "deepseek_v32": Family(defaults=_LATENT | {"index_topk": 2048}),
    "glm_moe_dsa": Family(defaults=_LATENT | {"index_topk": 2048, "qk_nope_head_dim": 192, "v_head_dim": 256}),
    "deepseek_v4": Family(
        sliding="all",
        defaults={"num_key_value_heads": 1, "head_dim": 512, "sliding_window": 128, "compress_ratios": [128, 4]},
        sinks=True,
        caveat="the model uses one tensor as both K and V",
    ),
    "qwen3_next": _hybrid_qwen(2048, num_key_value_heads=2, num_hidden_layers=48),
    "qwen3_5_text": _hybrid_qwen(4096, num_key_value_heads=4, num_hidden_layers=32),
    "qwen3_5_moe_text": _hybrid_qwen(2048, num_key_value_heads=2, num_hidden_layers=40),
    "kimi_linear": Family(defaults=_LATENT | {"linear_num_heads": 32, "linear_head_dim": 128, "num_hidden_layers": 27}),
    "glm5_next_text": Family(
        defaults=_LATENT
        | {"qk_nope_head_dim": 256, "qk_rope_head_dim": 0, "v_head_dim": 256, "index_topk": 2048}
        | {"linear_num_heads": 64, "linear_head_dim": 128, "num_hidden_layers": 45},
        sizes=(4096, 64, 1048576),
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
    **dict.fromkeys(_RELATIVE_ENCODERS.split(), Family(causal=False, caveat=_RELATIVE)),
    "modernbert": Family(
        causal=False, sliding="some", defaults={"local_attention": 128, "global_attn_every_n_layers": 3}
    ),
    "embedding_gemma2_text": Family(causal=False, sliding="some", scaled=False),
    "openai_privacy_filter": Family(causal=False, sliding="all", sinks=True),
    "videomae": Family(causal=False, class_tokens=0),
    "deit": Family(causal=False, class_tokens=2),
    "ijepa": Family(causal=False, class_tokens=0),
    "siglip_vision_model": Family(causal=False, defaults=_SIGLIP | {"image_size": 224}, class_tokens=0),
    "siglip2_vision_model": Family(causal=False, defaults=_SIGLIP | {"num_patches": 256}, class_tokens=0),
    **dict.fromkeys(["siglip_text_model", "siglip2_text_model"], Family(causal=False, sizes=(768, 12, 64))),
    **dict.fromkeys(["bart", "mbart", "marian", "pegasus", "m2m_100"], Family(defaults=_TWO_STACKS)),
    "whisper": Family(defaults=_TWO_STACKS | {"max_source_positions": 1500, "max_target_positions": 448}),
    **dict.fromkeys(
        ["t5", "mt5", "umt5", "switch_transformers", "longt5"],
        Family(causal=False, defaults=_TWO_STACKS | {"d_kv": 64, "dropout_rate": 0.1}, scaled=False, bias=True),
    ),
}

# The type of a text_config that does not name its own.
TEXT_TYPES = {
    "llava": "llama",
    "llama4": "llama4_text",
    "gemma3": "gemma3_text",
    "gemma3n": "gemma3n_text",
    "gemma4": "gemma4_text",
    "paligemma": "gemma",
    "siglip": "siglip_text_model",
    "siglip2": "siglip2_text_model",
    "qwen2_vl": "qwen2_vl_text",
    "qwen2_5_vl": "qwen2_5_vl_text",
    "qwen3_vl": "qwen3_vl_text",
    "glm5_next": "glm5_next_text",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
}
