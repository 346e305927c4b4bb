"""The calls that transformers' models make through its `AttentionInterface`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from attnbench.integrations.calls import AttentionCall, Inexpressible, describe
from attnbench.integrations.masks import HIDDEN, MaskCache
from attnbench.integrations.transformers_interface import Attention, gets_eager_masks

# Models hand all their own keywords down to attention. These ones cannot change its result.
_HARMLESS = frozenset(
    {
        *("output_attentions", "output_hidden_states", "output_router_logits", "return_dict", "use_cache"),
        *("labels", "shift_labels", "num_items_in_batch", "logits_to_keep"),  # for the loss
        *("input_ids", "token_type_ids", "position_ids", "cache_position", "seq_idx"),  # used by earlier layers
        *("max_length_q", "max_length_k", "deterministic"),  # hints for flash-attn
    }
)


class TransformersCalls:
    """Reads calls whose mask was made for `sdpa`, or for `eager`. Only `sdpa` leaves out a plain causal mask."""

    def __init__(self, implementation: str = "sdpa") -> None:
        self._implies_causal = implementation != "eager"
        self._masks = MaskCache()

    def describe(
        self,
        module: Any,
        query: Any,
        key: Any,
        value: Any,
        attention_mask: Any = None,
        *,
        dropout: float = 0.0,
        scaling: float | None = None,
        is_causal: bool | None = None,
        position_bias: Any = None,
        softcap: float | None = None,
        s_aux: Any = None,
        indices: Any = None,
        sliding_window: int | None = None,
        cu_seq_lens_q: Any = None,
        cu_seq_lens_k: Any = None,
        **others: Any,
    ) -> AttentionCall:
        """Raises `Inexpressible` for any other keyword that could change the result."""
        unknown = [name for name, given in others.items() if given is not None and name not in _HARMLESS]
        if attention_mask is None:  # otherwise the mask holds the window and the sequences' bounds
            if sliding_window and sliding_window < key.shape[2]:
                unknown.append("sliding_window")
            if any(bounds is not None and len(bounds) > 2 for bounds in (cu_seq_lens_q, cu_seq_lens_k)):
                unknown.append("cu_seq_lens_q")
        if unknown:
            raise Inexpressible(
                f"{type(module).__name__} passes {', '.join(f'`{name}`' for name in unknown)} to its attention, which "
                "attnbench cannot apply, and which could change the result. Use the `eager` or `sdpa` implementation"
            )
        if not self._implies_causal:  # `eager` never reads `indices`: its mask has the selected keys
            indices = None
        elif indices is not None and attention_mask is not None:
            attention_mask = _without_selection(attention_mask, indices)
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        is_causal = is_causal and self._implies_causal and not gets_eager_masks(getattr(module, "config", None))
        return describe(
            query,
            key,
            value,
            attention_mask,
            is_causal=bool(is_causal and attention_mask is None and query.shape[2] > 1),
            scale=scaling,
            dropout=dropout,
            softcap=softcap,
            bias=position_bias,
            sinks=s_aux,
            indices=indices,
            recognise=self._masks.recognise,
        )


def _without_selection(mask: Any, indices: Any) -> Any:
    """Returns a causal mask in place of one that only repeats `indices`, as recent sparse models pass both.

    That mask would reach a plugin as a dense bias, which no sparse kernel takes.
    """
    if mask.ndim != 4 or indices.ndim != 3 or mask.shape[:3] != (len(indices), 1, indices.shape[1]):
        return mask
    seq, kv_seq = mask.shape[2:]
    places = indices.long().where((indices >= 0) & (indices < kv_seq), kv_seq)  # one more column takes the padding
    chosen = mask.new_zeros((len(indices), seq, kv_seq + 1), dtype=torch.bool).scatter_(2, places, True)
    chosen = chosen[:, None, :, :kv_seq]
    repeats = mask == chosen if mask.dtype == torch.bool else torch.where(chosen, mask == 0, mask <= HIDDEN)
    causal = chosen.new_ones(1, 1, seq, kv_seq).tril(kv_seq - seq)
    return causal if repeats.all() and not (chosen & ~causal).any() else mask


@contextlib.contextmanager
def intercepted(wrap: Callable[[Attention], Attention]) -> Iterator[None]:
    """Within the block, models call `wrap(attention)` in place of their attention function, `eager` included."""
    from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS as functions

    look_up = functions.get_interface
    functions.get_interface = lambda name, default: wrap(look_up(name, default))
    try:
        yield
    finally:
        del functions.get_interface
