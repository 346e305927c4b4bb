"""Layers in which an indexer selects the keys of each query, as in DeepSeek V3.2 and GLM-5."""

from attnbench.plan.model_configs.config import Config, ConfigValue

INDEXED = ("indexed_attention", "deepseek_sparse_attention")
INDEXER_CAVEAT = "the indexer that selects the keys, whose choice is drawn at random here"


def top_k_of(config: Config, kind: str) -> ConfigValue | None:
    """A latent model's config that lists no types of layer has the indexer in all of them."""
    is_in_all = not config.values.get("layer_types") or config.model_type == "glm5_next_text"  # which calls them full
    is_indexed = kind in INDEXED or (is_in_all and config.count("kv_lora_rank"))
    if is_indexed and (found := config.count("index_topk")):
        config.asked.update(
            key for key in config.values if key.startswith(("indexer_", "index_topk_", "index_head_dim"))
        )
        return found
    return None
