"""The kinds of layer in a stack, which may differ in mask and in shape."""

from collections.abc import Iterator
from dataclasses import replace

from attnbench.errors import InputError
from attnbench.plan.model_configs.attention import layer_of
from attnbench.plan.model_configs.config import Config, ConfigValue
from attnbench.plan.model_configs.counts import layers_of_kind
from attnbench.plan.model_configs.masks import FULL, SLIDING, layer_kinds, layer_types, mask_of
from attnbench.plan.model_configs.sparse import INDEXER_CAVEAT
from attnbench.plan.model_configs.structure import Layer

Changes = dict[str, ConfigValue]  # by the config's usual keys

_SHAPE = ("num_attention_heads", "num_key_value_heads", "head_dim", "v_head_dim")


def layers_of(config: Config, causal: ConfigValue, caveats: list[str]) -> list[Layer]:
    layers: dict[str, Layer] = {}
    unfit = set()
    for own, kind, reason, count in _each_layer(config):
        if mask := mask_of(own, kind, reason, causal):
            layer = layer_of(own, kind, mask)
            values = [(name, found.value) for name, found in (*layer.properties.items(), *layer.cached.items())]
            layers.setdefault(repr(values), replace(layer, count=0)).count += count
        else:
            unfit.add(kind)
    if not layers:
        raise InputError(
            f"no built-in mask fits its layers ({', '.join(sorted(unfit))}). Give the shape with case options."
        )
    caveats += [unread_layers(kind) for kind in sorted(unfit)]
    caveats += [INDEXER_CAVEAT] * any("top_k" in layer.properties for layer in layers.values())
    return sorted(layers.values(), key=lambda layer: layer.name)


def unread_layers(kind: str) -> str:
    return f"the model also has layers of type {kind}"


def _each_layer(config: Config) -> Iterator[tuple[Config, str, str, int]]:
    """The config as a layer sees it, the layer's kind, the reason for that, and how many layers are like it."""
    numbered = _by_number(config)
    if layer_types(config):
        kinds, reason = layer_kinds(config)
        for number, kind in enumerate(kinds):
            yield config.changed(_by_kind(config, kind) | numbered.get(number, {})), kind, reason, 1
        return
    depth = config.count("num_hidden_layers") if numbered else None
    usual: list[Changes] = [] if depth and len(numbered) >= depth.value else [{}]
    for changes in (*usual, *numbered.values()):
        kinds, reason = layer_kinds(config.changed(changes))
        for kind in kinds:
            count = 1 if changes else max(1, layers_of_kind(config, kind) - len(numbered) // len(kinds))
            yield config.changed(_by_kind(config, kind) | changes), kind, reason, count


def _by_number(config: Config) -> dict[int, Changes]:
    numbered: dict[int, Changes] = {}
    for key in _SHAPE[:2]:
        if listed := config.listed(f"{key}_per_layer"):
            for number, value in enumerate(listed.value):
                numbered.setdefault(number, {})[key] = ConfigValue(value, listed.origin)
    if table := config.table("per_layer_config"):
        for label in table.values:
            if not (label.isdecimal() and len(label) < 9):
                raise InputError(f"per_layer_config has the key {label[:40]!r}. Make it a layer's number.")
            if own := table.table(label):
                changes = {key: own.find(key) or ConfigValue(None, key) for key in own.values}
                numbered.setdefault(int(label), {}).update(changes)
    return numbered


def _by_kind(config: Config, kind: str) -> Changes:
    changes: dict[str, ConfigValue | None] = {}
    if kind in SLIDING:
        changes = {key: config.count(f"swa_{key}") for key in _SHAPE}
        changes["num_attention_heads"] = changes["num_attention_heads"] or config.count("num_sliding_attention_heads")
        if config.model_type == "mimo_v2_flash" and (usual := config.count("num_key_value_heads")):
            doubled = ConfigValue(2 * usual.value, f"twice {usual.origin}")
            changes["num_key_value_heads"] = changes["num_key_value_heads"] or doubled
    elif kind in FULL and "per_layer_config" not in config.values:  # which transformers saves in place of these
        changes["head_dim"] = config.count("global_head_dim")
        if config.is_on("attention_k_eq_v"):
            changes["num_key_value_heads"] = config.count("num_global_key_value_heads")
    if (other := config.table("attention_other_setting")) and other.values.get("attention_type") == kind:
        changes["num_attention_heads"] = other.count("num_attention_heads")
    return {key: found for key, found in changes.items() if found}
