"""What a config says about one layer's attention."""

from attnbench.errors import InputError
from attnbench.plan.model_configs.cache import cache_dtype
from attnbench.plan.model_configs.config import Config, ConfigValue
from attnbench.plan.model_configs.latent import latent_shapes
from attnbench.plan.model_configs.masks import SLIDING
from attnbench.plan.model_configs.sparse import top_k_of
from attnbench.plan.model_configs.structure import Layer
from attnbench.problem.dtypes import QUANTISED

_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads", "decoder_attention_heads")
_KV_HEADS = ("num_key_value_heads", "num_kv_heads", "n_kv_heads", "n_head_kv", "kv_n_heads", "multi_query_group_num")
_HIDDEN = ("true_hidden_size", "hidden_size", "n_embd", "n_embed", "d_model", "dim")
_DROPOUT = ("attention_dropout", "attention_probs_dropout_prob", "attn_pdrop")
_HEAD_DIM = ("head_dim", "attention_head_dim", "kv_channels", "d_kv", "d_head", "dim_head")


def layer_of(config: Config, name: str, mask: ConfigValue) -> Layer:
    heads = config.count(*_HEADS)
    if not heads:
        raise InputError(
            f"it has none of {', '.join(_HEADS)}, so the model may have no attention. "
            "Add the key, or give a transformer's config.json."
        )
    if rank := config.count("kv_lora_rank"):
        shape, cached = latent_shapes(config, heads, rank)
    else:
        optional = {"value_dim": config.count("v_head_dim"), "scale": _scale(config)}
        shape = {"kv_heads": _kv_heads(config, heads), "head_dim": config.count(*_HEAD_DIM) or _divided(config, heads)}
        shape, cached = shape | {key: found for key, found in optional.items() if found}, {}
    if top_k := top_k_of(config, name):  # sparse kernels take the latent form in training and prefill too
        shape, cached = shape | cached | {"top_k": top_k}, {}
    others = {
        "dtype": config.anywhere("dtype", "torch_dtype"),
        "softcap": config.number("attn_logit_softcapping"),
        "alibi": config.is_on("alibi") or config.is_on("use_alibi"),
        "sinks": config.is_on("add_swa_attention_sink_bias") if name in SLIDING else None,
    }
    if config.family.sinks:
        others["sinks"] = ConfigValue(True, f"{config.model_type} learns one for each head")
    if config.family.bias:
        others["bias"] = ConfigValue("heads", f"{config.model_type} learns a bias by relative position")
        others["bias_gradient"] = ConfigValue(True, "in training")
    if (stored := cache_dtype(config)) and stored.value == QUANTISED:
        cached["kv_dtype"] = stored
    properties = {"heads": heads, "mask": mask} | shape | {key: found for key, found in others.items() if found}
    rate = config.find("dropout_rate") if config.family.bias else config.find(*_DROPOUT)  # T5 has one rate for all
    return Layer(name, properties, cached, dropout=rate if rate and rate.value else None)


def _divided(config: Config, heads: ConfigValue) -> ConfigValue:
    hidden = config.count("embed_dim") if config.model_type == "qwen2_vl_vision" else config.count(*_HIDDEN)
    if not hidden:
        raise InputError(f"it has neither head_dim nor any of {', '.join(_HIDDEN)}. Add one.")
    if hidden.value % heads.value:
        raise InputError(
            f"{hidden.origin} ({hidden.value}) is not a multiple of the {heads.value} heads. Add head_dim."
        )
    return ConfigValue(hidden.value // heads.value, f"{hidden.value} / heads; {hidden.origin}")


def _kv_heads(config: Config, heads: ConfigValue) -> ConfigValue:
    if (single := config.is_on("multi_query")) and not config.is_on("new_decoder_architecture"):
        return ConfigValue(1, single.origin)
    if (kind := config.find("attn_type")) and kind.value == "multiquery_attention":
        return ConfigValue(1, kind.origin)
    return config.count(*_KV_HEADS) or ConfigValue(
        heads.value, "the same as heads, since the config gives no other number"
    )


def _scale(config: Config) -> ConfigValue | None:
    if not config.family.scaled:
        return ConfigValue(1.0, f"{config.model_type} does not scale its scores")
    if found := config.number("query_pre_attn_scalar"):
        return ConfigValue(found.value**-0.5, f"{found.value:g} ** -0.5; {found.origin}")
    if (found := config.switch("scale_attn_weights")) and not found.value:
        return ConfigValue(1.0, found.origin)
    return config.number("attention_multiplier", "softmax_scale")
