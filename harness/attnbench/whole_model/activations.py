"""Runs a transformers model on some text, and saves the attention inputs of its layers."""

from typing import Any

import torch

from attnbench.errors import InputError
from attnbench.integrations.calls import AttentionCall, Inexpressible
from attnbench.integrations.capture import CaptureFolder
from attnbench.integrations.transformers_calls import TransformersCalls, intercepted
from attnbench.integrations.transformers_interface import Attention
from attnbench.whole_model import building

_USUAL_LAYERS = 5


def capture_model(
    name: str, text: str, folder: CaptureFolder, *, layers: list[int], tokens: int, dtype: str, device: str
) -> tuple[int, int]:
    """Returns the numbers of tokens and of attention layers. Without `layers`, a few are spread over the model."""
    model, ids = building.with_weights(name, dtype, device), building.token_ids(name, text)[:, :tokens].to(device)
    ids = ids[:, : getattr(model.config, "max_position_embeddings", None)]
    calls = TransformersCalls("eager")
    seen: list[AttentionCall] = []

    def wrap(attention: Attention) -> Attention:
        def recording(*arguments: Any, **keywords: Any) -> Any:
            seen.append(calls.describe(*arguments, **keywords))
            return attention(*arguments, **keywords)

        return recording

    try:
        with torch.no_grad(), intercepted(wrap):
            model(input_ids=ids, **({"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}))
        if not seen:
            raise InputError(f"{building.NO_INTERFACE} If it calls SDPA, run it under `with attnbench.capture(DIR):`.")
        if beyond := [layer for layer in layers if layer >= len(seen)]:
            raise InputError(f"--layers {beyond[0]}: the model's attention layers are 0 to {len(seen) - 1}.")
        spread = (n * (len(seen) - 1) // (_USUAL_LAYERS - 1) for n in range(_USUAL_LAYERS))
        for layer in sorted(set(layers or spread)):
            folder.save(f"layer-{layer:02}", seen[layer])
    except Inexpressible as error:
        raise InputError(f"its attention cannot be captured: {error}.") from None
    return ids.shape[1], len(seen)
