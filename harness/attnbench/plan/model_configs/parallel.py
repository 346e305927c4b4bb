"""`--tp`: one GPU's share of the heads, as vLLM divides them."""

from attnbench.errors import InputError
from attnbench.plan.model_configs.config import ConfigValue
from attnbench.plan.model_configs.structure import Layer, Model


def keep_one_share(model: Model, gpus: int) -> None:
    if unfit := next((layer for layer in model.layers if not _divides(layer, gpus)), None):
        heads, kv_heads = _counts(unfit)
        possible = [n for n in range(1, min(heads, 256) + 1) if all(_divides(layer, n) for layer in model.layers)]
        raise InputError(
            f"--tp {gpus} does not divide its {heads} heads and {kv_heads} KV heads evenly. "
            f"Choose from: {', '.join(map(str, possible))}."
        )
    for layer in model.layers:
        shares = {name: _share(layer.properties[name], gpus) for name in ("heads", "kv_heads")}
        layer.properties = layer.properties | shares
    if any("alibi" in layer.properties for layer in model.layers):
        model.caveats.append("a GPU has its part of the whole model's ALiBi slopes")


def _counts(layer: Layer) -> tuple[int, int]:
    return layer.properties["heads"].value, layer.properties["kv_heads"].value


def _divides(layer: Layer, gpus: int) -> bool:
    heads, kv_heads = _counts(layer)
    return heads % gpus == 0 and (kv_heads % gpus == 0 or gpus % kv_heads == 0)


def _share(whole: ConfigValue, gpus: int) -> ConfigValue:
    how = "divided among" if whole.value >= gpus else "replicated on"
    return ConfigValue(max(1, whole.value // gpus), f"{whole.value}, {how} {gpus} GPUs; {whole.origin}")
