"""The arguments of one call of PyTorch's SDPA."""

import contextlib
import functools
from typing import Any, NamedTuple

import torch

from attnbench.integrations import masks
from attnbench.integrations.calls import AttentionCall, Inexpressible, describe

_LARGEST_GROUP = 128  # query heads for each KV head


class SdpaArguments(NamedTuple):
    query: Any
    key: Any
    value: Any
    attn_mask: Any = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False

    def describe(self, cache: masks.MaskCache | None = None) -> AttentionCall:
        """Raises `Inexpressible` if no case computes it."""
        q, k, v, mask = map(_plain, self[:4])
        recognise = cache.recognise if cache else masks.recognise
        read = functools.partial(
            describe, is_causal=self.is_causal, scale=self.scale, dropout=self.dropout_p, recognise=recognise
        )
        if shape := self.unpacked_shape():
            with contextlib.suppress(Inexpressible):
                call = read(q.reshape(shape), k, v, mask)
                if call.case.mask.kind in ("left-padding", "window"):  # as packed rows, it would need a bias
                    return call
        return read(q, k, v, mask)

    def unpacked_shape(self) -> tuple[int, ...] | None:
        """Returns q's shape as one token of GQA, if the call may be that.

        To decode a padded batch, transformers packs the query heads of each KV head into rows, which share the mask.
        """
        q, k, _, mask = self[:4]
        if type(mask) is not torch.Tensor or self.is_causal or any(x.is_nested or x.ndim != 4 for x in (q, k, mask)):
            return None
        batch, heads, rows, head_dim = q.shape
        is_packed = 1 < rows <= _LARGEST_GROUP and rows != k.shape[2] and heads == k.shape[1]
        is_packed = is_packed and mask.shape[1:3] == (1, 1) and q.stride(2) == head_dim
        return (batch, heads * rows, 1, head_dim) if is_packed else None

    def signature(self) -> tuple[Any, ...]:
        """Returns everything that determines the case, apart from the mask's contents. It takes a few microseconds."""
        tensors = (
            type(x) if x is None or x.is_nested else (x.shape, x.stride(), x.dtype, x.device, x.requires_grad)
            for x in self[:4]
        )
        return (*tensors, *self[4:])


def _plain(x: Any) -> Any:
    """In the dispatcher, a subclass computes as a plain tensor does, unless it defines `__torch_dispatch__`."""
    is_plain = x is None or type(x) is torch.Tensor
    return x if is_plain or torch._C._dispatch_keys(x).has(torch._C.DispatchKey.Python) else x.as_subclass(torch.Tensor)
