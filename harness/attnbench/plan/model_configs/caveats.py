"""What a model's attention does, and its cases do not."""

import json
import re

from attnbench.plan.model_configs.cache import cache_dtype
from attnbench.plan.model_configs.config import Config
from attnbench.plan.model_configs.families import undeclared_changes
from attnbench.problem.dtypes import QUANTISED

# Patterns of the keys that change attention. The user is told of each such key that nothing has read.
_CHANGES_ATTENTION = re.compile(
    "|".join(
        [
            # Which keys a query sees
            "window|local_radius|local_attention|local_transformer|local_block|^block_size$|^context_size$|left_chunk",
            "attention_context|look_ahead|look_backward|prefix_lm|uses_sequence_id|^mem_len$|dual_attention",
            # Sparse, pooled or approximate keys
            "blocksparse|sparse_att|sparse_config|index_topk|indexer_|compress_ra|random_blocks|attention_type$",
            "index_kpool$|^attn_type$|aggregation_stride|query_stride|channel_attention",
            # What is added to the scores, or done to them
            "alibi_bias_max|sinks?(_bias|_init|_size|_token.*)?$|inverse_layer|logit_cap|attn_logit|entity_aware",
            "relative_att|relative_pos|relative_bias|rel_pos|position_bias_|position_buckets|bias_max_distance",
            # Layers of another kind or shape
            "linear_attn|cross_attention|cross_attn|cross_layer|cross_num|attn_layer_|full_attn_idx|fullatt_block",
            "full_attention_(interval|layers)|global_att|hybrid_override|^(layers_)?block_types?$",
            "(?<!rope_)head_dim$|_heads_per_|head_ratio|key_value_attention_heads|key_value_groups|query_groups",
        ]
    )
)
_HARMLESS = [
    ("alibi_bias_max", 8),
    ("attention_type", "original_full"),
    ("shared_expert_sink", True),
    ("max_relative_positions", -1),
]


def caveats_of(config: Config) -> list[str]:
    """Call it once the config is read, since it names the keys that were not."""
    caveats = [config.family.caveat] if config.family.caveat else []
    caveats += undeclared_changes(config.model_type)
    if config.family.bias:
        config.asked.update(("relative_attention_num_buckets", "relative_attention_max_distance"))
    caveats += [
        f"{key} is {json.dumps(value)[:40]}"
        for key, value in config.values.items()
        if value and key not in config.asked and _CHANGES_ATTENTION.search(key) and (key, value) not in _HARMLESS
    ]
    if (stored := cache_dtype(config)) and stored.value != QUANTISED:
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
