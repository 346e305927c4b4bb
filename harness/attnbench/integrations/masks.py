"""Finds the named mask that equals a model's dense attention mask."""

import collections
import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from attnbench.errors import InputError
from attnbench.operators.softmax.masks import parse_mask

HIDDEN = -30000.0  # its weight is nothing, and float16 holds it


def recognise(mask: Any, seq: int, kv_seq: int) -> tuple[str, Any]:
    """Returns the mask's spelling, and a bias for whatever that spelling leaves out.

    The mask is SDPA's: either true where a key is visible, or added to the scores.
    """
    mask = mask.reshape(*[1] * (4 - mask.ndim), *mask.shape)[..., :kv_seq]
    mask = mask.expand(-1, -1, seq, kv_seq)
    seen, bias = mask, None
    if mask.dtype != torch.bool:
        seen = mask > HIDDEN
        bias = added if (added := mask.where(seen, 0)).requires_grad or added.any() else None
    shapes = [[-1 if n == axis else 1 for n in range(4)] for axis in range(4)]
    indices = [torch.arange(size, device=seen.device).view(to) for size, to in zip(seen.shape, shapes, strict=True)]
    for spelling in _candidates(seen):
        with contextlib.suppress(InputError):  # it cannot be at these lengths
            if (parse_mask(spelling, seq, kv_seq).visible(*indices) == seen).all():
                return spelling, bias
    # Rows that see nothing are padding. Left at HIDDEN throughout, they would only weaken the check.
    hiding = torch.where(seen | ~seen.any(-1, keepdim=True), 0.0, HIDDEN)
    is_causal = not (seen & ~parse_mask("causal", seq, kv_seq).visible(*indices)).any()
    return "causal" if is_causal else "none", hiding if bias is None else hiding + bias


def empty_rows_of(mask: Any) -> Any:
    """Returns the queries that see no key, with an axis of 1 in place of the keys."""
    return ~(mask if mask.dtype == torch.bool else mask > HIDDEN).any(-1, keepdim=True)


def and_causal(mask: Any, seq: int, kv_seq: int) -> Any:
    """Returns the mask with SDPA's `is_causal` applied on top."""
    causal = torch.ones(seq, kv_seq, dtype=torch.bool, device=mask.device).tril()
    return mask & causal if mask.dtype == torch.bool else mask.where(causal, HIDDEN)


class MaskCache:
    """Remembers the last two masks, since a model's layers share one or two.

    It compares their contents. A tensor's version counter misses writes under `inference_mode` and through `.data`.
    """

    def __init__(self) -> None:
        self._recent: collections.deque[tuple[object, Any, tuple[str, Any]]] = collections.deque(maxlen=2)

    def recognise(self, mask: Any, seq: int, kv_seq: int) -> tuple[str, Any]:
        if mask.requires_grad:  # its bias belongs to one autograd graph
            return recognise(mask, seq, kv_seq)
        key = (seq, kv_seq, mask.dtype, mask.device, torch.is_inference_mode_enabled())
        for known_key, known_mask, found in tuple(self._recent):
            if known_key == key and torch.equal(known_mask, mask):
                return found
        found = recognise(mask, seq, kv_seq)
        self._recent.appendleft((key, mask.clone(), found))
        return found


def _candidates(seen: Any) -> Iterator[str]:
    yield from ("none", "causal", "causal-top-left")
    seq, kv_seq = seen.shape[2:]
    first, count = seen[0, 0].byte().argmax(-1), seen[0, 0].sum(-1)
    position = torch.arange(kv_seq - seq, kv_seq, device=seen.device)
    left, right = int((position - first).max()), int((first + count - 1 - position).max())
    yield f"window:{left + 1}"
    yield f"band:{left}:{right}"
    yield ":".join(map(str, ["padding", *seen[:, 0, 0].sum(-1).tolist()]))
    yield ":".join(map(str, ["left-padding", *seen[:, 0, -1].sum(-1).tolist()]))
    yield ":".join(map(str, ["documents", *first.unique_consecutive(return_counts=True)[1].tolist()]))
