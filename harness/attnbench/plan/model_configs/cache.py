"""The number format in which a quantised checkpoint keeps its KV cache."""

from attnbench.plan.model_configs.config import Config, ConfigValue


def cache_dtype(config: Config) -> ConfigValue | None:
    """Such as fp8, int8 or nvfp4. Quantised weights alone say nothing of the cache."""
    if not (settings := config.table("quantization_config")):
        return None
    settings = settings.table("quantization") or settings  # as ModelOpt may nest them
    if not (found := settings.find("kv_cache_scheme", "kv_cache_quant_algo")) or not found.value:
        return None
    if isinstance(scheme := found.value, dict):
        kind = "fp" if scheme.get("type") == "float" else scheme.get("type", "int")
        return ConfigValue(f"{kind}{scheme.get('num_bits', 8)}", found.origin)
    return ConfigValue(str(scheme).lower(), found.origin)
