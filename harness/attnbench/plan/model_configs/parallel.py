"""`--tp`: one card's share of the heads, as vLLM divides them."""

from attnbench.errors import InputError
from attnbench.plan.model_configs.config import Found
from attnbench.plan.model_configs.structure import Layer, Model


def keep_one_share(model: Model, cards: int) -> None:
    if unfit := next((layer for layer in model.layers if not _divides(layer, cards)), None):
        heads, kv_heads = _counts(unfit)
        possible = [n for n in range(1, min(heads, 256) + 1) if all(_divides(layer, n) for layer in model.layers)]
        raise InputError(
            f"--tp {cards} does not divide its {heads} heads and {kv_heads} K/V heads evenly. "
            f"Choose from: {', '.join(map(str, possible))}."
        )
    for layer in model.layers:
        shares = {name: _share(layer.properties[name], cards) for name in ("heads", "kv_heads")}
        layer.properties = layer.properties | shares
    if any("alibi" in layer.properties for layer in model.layers):
        model.caveats.append("a card has its part of the whole model's ALiBi slopes")


def _counts(layer: Layer) -> tuple[int, int]:
    return layer.properties["heads"].value, layer.properties["kv_heads"].value


def _divides(layer: Layer, cards: int) -> bool:
    heads, kv_heads = _counts(layer)
    return heads % cards == 0 and (kv_heads % cards == 0 or cards % kv_heads == 0)


def _share(whole: Found, cards: int) -> Found:
    how = "divided among" if whole.value >= cards else "replicated on"
    return Found(max(1, whole.value // cards), f"{whole.value}, {how} {cards} cards; {whole.origin}")
