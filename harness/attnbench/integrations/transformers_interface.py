"""Adds an attention implementation to transformers, and gives each model the kind of mask that it was written for."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import transformers

from attnbench.integrations.cases import Inexpressible

Attention = Callable[..., Any]  # from (module, query, key, value, attention_mask, **keywords) to (out in BSHD, weights)

_names: set[str] = set()
_eager_configs: set[type] = set()


def add_implementation(name: str, attention: Attention) -> None:
    """Registers a mask function under the same name, since a model would otherwise pass no mask at all."""
    transformers.AttentionInterface.register(name, attention)
    transformers.AttentionMaskInterface.register(name, _mask)
    _names.add(name)
    _examine_models()


def gets_eager_masks(config: Any) -> bool:
    """SDPA's masks are boolean, and left out where they are only causal. A model made for `eager` misreads both."""
    return type(config) in _eager_configs


def _mask(*arguments: Any, **keywords: Any) -> Any:
    kind = "eager" if gets_eager_masks(keywords.get("config")) else "sdpa"
    return transformers.AttentionMaskInterface()[kind](*arguments, **keywords)


@functools.cache
def _examine_models() -> None:
    """transformers asks whether a model supports one of its own implementations, but lets it take any other."""
    choose = transformers.PreTrainedModel.get_correct_attn_implementation

    def examine_and_choose(model: Any, requested_attention: str | None, *arguments: Any, **keywords: Any) -> Any:
        if requested_attention in _names:
            if not _uses_the_interface(type(model)):
                raise Inexpressible(
                    f"{type(model).__name__} computes its own attention, without transformers' AttentionInterface, so "
                    "no backend can be registered in it. Use the `eager` implementation for it"
                )
            # Some models turn SDPA down only because it lacks sinks or a softcap.
            if not (model._supports_sdpa or (model._supports_flash_attn and model._supports_attention_backend)):
                _eager_configs.add(type(model.config))
        return choose(model, requested_attention, *arguments, **keywords)

    transformers.PreTrainedModel.get_correct_attn_implementation = examine_and_choose


def _uses_the_interface(model_class: Any) -> bool:
    """transformers' own test reads the source, and so turns down a model that is defined in a notebook."""
    modules = {one.__module__ for one in model_class.__mro__} - {transformers.PreTrainedModel.__module__}
    if any(name.endswith("_ATTENTION_CLASSES") for name in vars(sys.modules.get(model_class.__module__, sys))):
        return False  # it chooses a class of its own by the implementation's name
    imports_it = any(hasattr(sys.modules.get(name), "ALL_ATTENTION_FUNCTIONS") for name in modules)
    return imports_it or model_class._can_set_attn_implementation()
