"""What a model's attention does, and its cases do not."""

import json
import re

from attnbench.plan.model_configs.cache import cache_dtype
from attnbench.plan.model_configs.config import Config

# Keys that change attention, and that nothing here may have read.
_TELLING = re.compile(
    "window|alibi_bias_max|sink|blocksparse|index_topk|relative_att|inverse_layer|cross_attention|head_dim$|_heads_per_"
    "|local_radius|linear_attn|dual_attention|^block_size$"
)
_DROPOUT = ("attention_dropout", "attention_probs_dropout_prob", "attn_pdrop")


def caveats_of(config: Config) -> list[str]:
    """Call it once the config is read, since it names the keys that were not."""
    caveats = [config.family.caveat] if config.family.caveat else []
    if config.family.bias:
        config.asked.update(("relative_attention_num_buckets", "relative_attention_max_distance"))
    caveats += [
        f"{key} is {json.dumps(value)[:40]}"
        for key, value in config.values.items()
        if value and key not in config.asked and _TELLING.search(key) and (key, value) != ("alibi_bias_max", 8)
    ]
    # T5 has one rate for all its dropout.
    if (rate := config.find("dropout_rate") if config.family.bias else config.find(*_DROPOUT)) and rate.value:
        caveats.append(f"dropout of {json.dumps(rate.value)[:40]} in training ({rate.origin})")
    if (stored := cache_dtype(config)) and stored.value != "fp8":
        caveats.append(f"the cache is quantised to {stored.value[:40]} ({stored.origin})")
    if str(kind := config.values.get("position_embedding_type")).startswith("relative"):
        caveats.append(f"position_embedding_type is {kind}")
    if config.model_type == "falcon" and config.is_on("alibi"):
        caveats.append("falcon multiplies ALiBi's slopes by the scale")
    if config.whole.get("model_type") == "paligemma":
        caveats.append("the prompt is bidirectional, as with --mask prefix-lm:P")
    if config.values.get("use_bidirectional_attention") == "vision":
        caveats.append("an image's tokens see each other")
    if config.section or "vision_config" in config.whole:
        caveats.append("any part but the text model")
    return caveats
