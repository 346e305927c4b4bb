"""What a config says about its model's attention."""

import json
import re
from dataclasses import dataclass

from attnbench.errors import InputError
from attnbench.plan.models.config import Config, Found
from attnbench.plan.models.masks import is_causal, masks_of

_HEADS = ("num_attention_heads", "n_head", "n_heads", "num_heads")
_KV_HEADS = ("num_key_value_heads", "num_kv_heads", "n_kv_heads", "n_head_kv", "kv_n_heads", "multi_query_group_num")
_HIDDEN = ("hidden_size", "n_embd", "n_embed", "d_model", "dim")
_HEAD_DIM = ("head_dim", "attention_head_dim", "kv_channels")
_LONGEST = ("max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length", "seq_length", "n_ctx")
_BY_HAND = "Give the shape with case options in place of --model"

# Keys that change attention, and that nothing here may have read.
_TELLING = re.compile(
    "window|alibi_bias_max|sink|blocksparse|index_topk|relative_att|inverse_layer|cross_attention|head_dim$|_heads_per_"
)


@dataclass
class Attention:
    properties: dict[str, Found]  # by their names in a case
    masks: list[Found]
    is_causal: bool
    longest: Found | None
    caveats: list[str]  # what the model does, and the cases do not


def attention_of(config: Config) -> Attention:
    _refuse_other_kinds(config)
    heads = config.count(*_HEADS)
    if not heads:
        raise InputError(f"it has none of {', '.join(_HEADS)}. Add the key, or give a transformer's config.json.")
    head_dim = config.count(*_HEAD_DIM) or _divided(config, heads)
    properties = {
        "heads": heads,
        "kv_heads": _kv_heads(config, heads),
        "head_dim": head_dim,
        "value_dim": config.count("v_head_dim"),
        "dtype": _dtype(config),
        "scale": _scale(config),
        "softcap": config.number("attn_logit_softcapping"),
        "alibi": config.is_on("alibi") or config.is_on("use_alibi"),
    }
    caveats = [config.family.caveat] if config.family.caveat else []
    causal = is_causal(config)
    masks = masks_of(config, causal, caveats)
    found = {name: value for name, value in properties.items() if value}
    return Attention(found, masks, causal.value, _longest(config), caveats + _further_caveats(config, found))


def _refuse_other_kinds(config: Config) -> None:
    if config.find("kv_lora_rank"):
        sizes = [config.count(*keys) for keys in (_HEADS, ["qk_nope_head_dim"], ["qk_rope_head_dim"], ["v_head_dim"])]
        example = ""
        if len(values := [size.value for size in sizes if size]) == 4:
            heads, plain, rotary, value = values
            example = f": its prefill is --heads {heads} --head-dim {plain + rotary} --value-dim {value} --mask causal"
        raise InputError(f"it has latent attention (MLA), whose cache is not k and v. {_BY_HAND}{example}.")
    if config.is_on("is_encoder_decoder") or config.whole.get("is_encoder_decoder"):
        raise InputError(f"it is an encoder-decoder, with three kinds of attention. {_BY_HAND}.")
    if found := config.find("per_layer_config", "global_head_dim", "num_key_value_heads_per_layer"):
        raise InputError(f"its layers differ in shape ({found.origin}). List them in a file, and use --shapes.")


def _divided(config: Config, heads: Found) -> Found:
    hidden = config.count(*_HIDDEN)
    if not hidden:
        raise InputError(f"it has neither head_dim nor any of {', '.join(_HIDDEN)}. Add one.")
    if hidden.value % heads.value:
        raise InputError(f"{hidden.origin} ({hidden.value}) is no multiple of the {heads.value} heads. Add head_dim.")
    return Found(hidden.value // heads.value, f"{hidden.value} / heads; {hidden.origin}")


def _kv_heads(config: Config, heads: Found) -> Found:
    if (single := config.is_on("multi_query")) and not config.is_on("new_decoder_architecture"):
        return Found(1, single.origin)
    if (kind := config.find("attn_type")) and kind.value == "multiquery_attention":
        return Found(1, kind.origin)
    return config.count(*_KV_HEADS) or Found(heads.value, "as heads, since the config gives no other number")


def _dtype(config: Config) -> Found | None:
    keys = ("dtype", "torch_dtype")
    return config.find(*keys) or next((Found(config.whole[key], key) for key in keys if config.whole.get(key)), None)


def _scale(config: Config) -> Found | None:
    if not config.family.scaled:
        return Found(1.0, f"{config.model_type} does not scale its scores")
    if found := config.number("query_pre_attn_scalar"):
        return Found(found.value**-0.5, f"{found.value:g} ** -0.5; {found.origin}")
    if (found := config.switch("scale_attn_weights")) and not found.value:
        return Found(1.0, found.origin)
    return config.number("attention_multiplier", "softmax_scale")


def _longest(config: Config) -> Found | None:
    if all(type(config.values.get(key)) is int for key in ("image_size", "patch_size")):
        image, patch = config.count("image_size"), config.count("patch_size")
        if image and patch:
            return Found((image.value // patch.value) ** 2 + 1, "image_size / patch_size, squared, and a class token")
    found = config.count(*_LONGEST)
    if found and config.model_type in ("roberta", "xlm-roberta", "camembert", "mpnet") and found.value > 2:
        return Found(found.value - 2, f"{found.origin}, whose first two are reserved")
    return found


def _further_caveats(config: Config, properties: dict[str, Found]) -> list[str]:
    caveats = [
        f"{key} is {json.dumps(value)[:40]}"
        for key, value in config.values.items()
        if value and key not in config.asked and _TELLING.search(key) and (key, value) != ("alibi_bias_max", 8)
    ]
    if str(kind := config.values.get("position_embedding_type")).startswith("relative"):
        caveats.append(f"position_embedding_type is {kind}")
    if config.model_type == "falcon" and "alibi" in properties:
        caveats.append("falcon multiplies ALiBi's slopes by the scale")
    if config.whole.get("model_type") == "paligemma":
        caveats.append("the prompt is bidirectional, as with --mask prefix-lm:P")
    if config.section or "vision_config" in config.whole:
        caveats.append("any part but the text model")
    return caveats
